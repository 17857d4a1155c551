#include "base/proc.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>

size_t proc_reread(int fd, char *text, size_t size)
{
	ssize_t length = pread(fd, text, size - 1, 0);
	if (length < 0)
		length = 0;
	text[length] = '\0';
	return (size_t)length;
}

size_t proc_read(int dir_fd, const char *name, char *text, size_t size)
{
	AUTO_CLOSE int fd = openat(dir_fd, name, O_RDONLY | O_CLOEXEC);
	text[0] = '\0';
	return fd < 0 ? 0 : proc_reread(fd, text, size);
}

// strtoull reads the locale, and is not signal-safe.
uint64_t proc_number(const char **text, unsigned base)
{
	const char *at = *text + strspn(*text, " \t");
	if (at[0] == '0' && at[1] == 'x')
		at += 2;
	uint64_t value = 0;
	for (;; at++) {
		unsigned digit = *at >= 'a' ? (unsigned)(*at - 'a') + 10 : (unsigned)(*at - '0');
		if (digit >= base)
			break;
		value = value * base + digit;
	}
	*text = at;
	return value;
}

uint64_t proc_labelled(const char *text, const char *label, unsigned base)
{
	const char *at = strstr(text, label);
	if (!at)
		return 0;
	at += strlen(label);
	return proc_number(&at, base);
}

uint32_t proc_get_seccomp_filter_count(const char *status)
{
	return (uint32_t)(proc_labelled(status, "\nSeccomp_filters:", 10)
				  ?: proc_labelled(status, "\nSeccomp:", 10) != 0);
}

#define STAT_BYTES 640

// Reads `stat`, and returns the bracket that ends the name, which may hold brackets of its own.
static const char *stat_read(int task_fd, char text[STAT_BYTES])
{
	proc_read(task_fd, "stat", text, STAT_BYTES);
	const char *name = strchr(text, '('), *end = strrchr(text, ')');
	return name && end && end > name && end[1] ? end : NULL;
}

char proc_state(int task_fd)
{
	char text[STAT_BYTES];
	const char *name_end = stat_read(task_fd, text);
	return (char)(name_end ? name_end[2] : 0);
}

bool proc_usage_parse_schedstat(const char *text, struct proc_usage *usage)
{
	if (!*text)
		return false;
	usage->cpu_ns = proc_number(&text, 10);
	usage->ready_ns = proc_number(&text, 10);
	usage->switches = proc_number(&text, 10);
	return true;
}

void proc_usage_read_io(int task_fd, struct proc_usage *usage)
{
	char text[256];
	if (proc_read(task_fd, "io", text, sizeof(text))) {
		usage->read_bytes = proc_labelled(text, "rchar:", 10);
		usage->written_bytes = proc_labelled(text, "wchar:", 10);
	}
}

void proc_usage_read_stat(int task_fd, struct proc_usage *usage)
{
	enum {
		MINOR_FAULTS = 10,
		MAJOR_FAULTS = 12
	};
	char text[STAT_BYTES];
	const char *at = stat_read(task_fd, text);
	if (!at)
		return;
	const char *name = strchr(text, '(') + 1;
	memset(usage->name, 0, sizeof(usage->name));
	memcpy(usage->name, name, min_u64((uint64_t)(at - name), sizeof(usage->name) - 1));
	usage->faults = 0;
	for (int field = 3; field <= MAJOR_FAULTS && (at = strchr(at, ' ')); field++) {
		at++;
		if (field == MINOR_FAULTS || field == MAJOR_FAULTS)
			usage->faults += proc_number(&at, 10);
	}
}

void proc_usage_read_status(int task_fd, struct proc_usage *usage)
{
	char text[PROC_STATUS_BYTES];
	if (proc_read(task_fd, "status", text, sizeof(text))) {
		usage->waits = proc_labelled(text, "\nvoluntary_ctxt_switches:", 10);
		usage->resident_bytes = proc_labelled(text, "\nVmRSS:", 10) * 1024;
		usage->peak_resident_bytes = proc_labelled(text, "\nVmHWM:", 10) * 1024;
	}
}

// Parses "start-end perms offset device inode path".
static bool mapping_parse(const char *line, struct proc_mapping *out)
{
	out->start = proc_number(&line, 16);
	if (*line++ != '-')
		return false;
	out->end = proc_number(&line, 16);
	if (strnlen(line, 6) < 6)
		return false;
	out->is_readable = line[1] == 'r';
	out->is_writable = line[2] == 'w';
	out->is_executable = line[3] == 'x';
	line += 5;
	out->file_offset = proc_number(&line, 16);
	line = *line ? strchr(line + 1, ' ') : NULL;
	if (!line)
		return false;
	out->inode = proc_number(&line, 10);
	out->path = line + strspn(line, " ");
	return true;
}

// The kernel writes a newline in a path as "\012", and does not escape a backslash. So those four characters
// stand for themselves only if such a file exists.
static void unescape_newlines(char *line)
{
	static const char escape[] = "\\012";
	char *out = strstr(line, escape), *path = strchr(line, '/');
	struct stat file;
	if (!out || !path || syscall(SYS_newfstatat, AT_FDCWD, path, &file, 0) == 0)
		return;
	for (const char *in = out; *in; out++) {
		bool is_escape = strncmp(in, escape, strlen(escape)) == 0;
		*out = is_escape ? '\n' : *in;
		in += is_escape ? strlen(escape) : 1;
	}
	*out = '\0';
}

uint64_t proc_maps_read(const char *path, char *text, size_t text_size,
			void (*each)(const struct proc_mapping *, void *), void *owner)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	size_t kept = 0, total = 0;
	ssize_t size;
	while ((size = read(fd, text + kept, text_size - kept)) > 0) {
		total += (size_t)size;
		char *line = text, *end = line + kept + size;
		for (char *newline; (newline = memchr(line, '\n', (size_t)(end - line)));
		     line = newline + 1) {
			*newline = '\0';
			unescape_newlines(line);
			struct proc_mapping mapping;
			if (mapping_parse(line, &mapping))
				each(&mapping, owner);
		}
		kept = (size_t)(end - line) % text_size; // drops a line that fills the buffer
		memmove(text, line, kept);
	}
	return size == 0 ? total : 0;
}
