// What the program sees of itself in /proc. To the kernel, this process runs the translator.
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/statfs.h>

#include "record/translator/address_map.h"

// The column at which /proc/PID/maps gives a mapping's name.
#define MAPS_NAME_COLUMN 73
#define MAPS_LINE_BYTES (4 * PATH_MAX + 128) // a newline in a name takes four bytes

static struct prctl_mm_map layout;

void proc_self_set_layout(const struct prctl_mm_map *program_layout)
{
	layout = *program_layout;
	proc_self_update_layout();
}

// Needs no privilege as long as the executable stays. A kernel without CONFIG_CHECKPOINT_RESTORE refuses it.
void proc_self_update_layout(void)
{
	layout.start_brk = BREAK_BASE;
	layout.brk = space_get_break();
	layout.exe_fd = UINT32_MAX;
	SYS(prctl, PR_SET_MM, PR_SET_MM_MAP, &layout, sizeof(layout));
}

// Whether `path`, relative to `directory_fd`, is the file `name` in this process's directory in /proc, or in
// that of one of its threads.
static bool is_own_file(int directory_fd, const char *path, const char *name)
{
	size_t length = strlen(path), name_length = strlen(name);
	if (length < name_length || strcmp(path + length - name_length, name) != 0 ||
	    (length > name_length && path[length - name_length - 1] != '/'))
		return false;
	// The sibling `stat` starts with the id of the process or thread.
	char sibling[PATH_MAX], text[16] = "";
	system_join(sibling, sizeof(sibling), path, NULL);
	system_join(sibling + length - name_length, sizeof(sibling) - (length - name_length), "stat", NULL);
	struct statfs file_system = {};
	int64_t path_fd = SYS(openat, directory_fd, sibling, O_PATH | O_CLOEXEC);
	SYS(fstatfs, path_fd, &file_system);
	SYS(close, path_fd);
	if (file_system.f_type != PROC_SUPER_MAGIC)
		return false;
	int64_t fd = SYS(openat, directory_fd, sibling, O_RDONLY | O_CLOEXEC);
	SYS(read, fd, text, sizeof(text) - 1);
	SYS(close, fd);
	const char *digits = text;
	uint64_t tid = system_parse_number(&digits, 10);
	// /proc may belong to another PID namespace, in which `self` still leads here.
	return SYS(tgkill, SYS(getpid), tid, 0) == 0 || system_skip_prefix(&path, "/proc/self/");
}

bool proc_self_is_exe(int directory_fd, const char *path)
{
	return strcmp(path, "/proc/self/exe") == 0 || is_own_file(directory_fd, path, "exe");
}

static int64_t read_program_link(uint64_t buffer, int size)
{
	if (size <= 0)
		return -EINVAL;
	uint64_t length = min_u64((uint64_t)size, strlen(translator.program_path));
	return system_write_guest(buffer, translator.program_path, length) ? (int64_t)length : -EFAULT;
}

// Skips a field of a line of /proc/PID/maps, and the spaces after it.
static char *skip_field(char *text)
{
	while (*text && *text != ' ')
		text++;
	while (*text == ' ')
		text++;
	return text;
}

static void set_mapping_name(char line[MAPS_LINE_BYTES], const char *name)
{
	size_t length = strlen(line);
	for (; length < MAPS_NAME_COLUMN; length++)
		line[length] = ' ';
	for (; *name; name++) {
		if (*name == '\n')
			length += strlen(memcpy(line + length, "\\012", sizeof("\\012")));
		else
			line[length++] = *name;
	}
	line[length] = '\0';
}

// Rewrites one line, without its newline. Returns false for a mapping of the translator's. Needs the lock.
static bool edit_maps_line(char line[MAPS_LINE_BYTES])
{
	const char *cursor = line;
	uint64_t start = system_parse_number(&cursor, 16);
	cursor += *cursor == '-';
	uint64_t end = system_parse_number(&cursor, 16);
	char *device = skip_field(skip_field(skip_field(line))), *name = skip_field(skip_field(device));
	if (strcmp(name, "/memfd:" PROGRAM_COPY_NAME " (deleted)") == 0) {
		char major_digits[SYSTEM_NUMBER_BYTES], minor_digits[SYSTEM_NUMBER_BYTES],
			inode[SYSTEM_NUMBER_BYTES];
		uint32_t major_number = translator.program_device >> 8 & 0xfff,
			 minor_number = (translator.program_device & 0xff) |
					(translator.program_device >> 12 & 0xfff00);
		system_join(device, PATH_MAX, major_number < 16 ? "0" : "",
			    system_format_number(major_digits, major_number, 16),
			    minor_number < 16 ? ":0" : ":",
			    system_format_number(minor_digits, minor_number, 16), " ",
			    system_format_number(inode, translator.program_inode, 10), " ", NULL);
		set_mapping_name(line, translator.program_path);
	} else if (!*name && start >= BREAK_BASE && start < space_get_break()) {
		set_mapping_name(line, "[heap]");
	}
	const struct address_range *range = address_map_find_next(start);
	// The kernel makes [vvar] and [vsyscall] without a system call of the program's.
	return (range && range->start < end) || strncmp(name, "[v", 2) == 0;
}

// Needs the lock.
static bool copy_maps(int64_t from_fd, int64_t to_fd)
{
	static char input[PAGE_BYTES], line[MAPS_LINE_BYTES], output[2 * MAPS_LINE_BYTES];
	size_t line_length = 0, output_length = 0;
	for (int64_t size; (size = SYS(read, from_fd, input, sizeof(input))) > 0;) {
		for (int64_t i = 0; i < size; i++) {
			if (input[i] != '\n') {
				line[line_length] = input[i];
				line_length += line_length + 1 < sizeof(line);
				continue;
			}
			line[line_length] = '\0';
			line_length = 0;
			if (!edit_maps_line(line))
				continue;
			system_join(output + output_length, sizeof(output) - output_length, line, "\n", NULL);
			output_length += strlen(output + output_length);
			if (output_length < sizeof(line))
				continue;
			if (SYS(write, to_fd, output, output_length) != (int64_t)output_length)
				return false;
			output_length = 0;
		}
	}
	return SYS(write, to_fd, output, output_length) == (int64_t)output_length;
}

// Makes `fd`, which is /proc/self/maps, a snapshot that has only the program's mappings.
static void replace_maps(int64_t fd)
{
	int64_t copy_fd = system_create_memfd("maps");
	if (copy_fd < 0)
		return;
	system_lock();
	bool is_copied = copy_maps(fd, copy_fd);
	system_unlock();
	if (is_copied)
		SYS(dup3, copy_fd, fd, SYS(fcntl, fd, F_GETFD) & FD_CLOEXEC ? O_CLOEXEC : 0);
	SYS(close, copy_fd);
	SYS(lseek, fd, 0, SEEK_SET);
}

// Where a system call that takes a path has its arguments.
struct path_syscall {
	uint16_t number;
	uint8_t directory, path;
	uint8_t flags; // NO_REGISTER if it always follows a link
	uint32_t no_follow_flag;
};

static const struct path_syscall *find_path_syscall(uint64_t number)
{
	static const struct path_syscall rows[] = {
		{ SYS_openat, RDI, RSI, RDX, O_NOFOLLOW },
		{ SYS_newfstatat, RDI, RSI, R10, AT_SYMLINK_NOFOLLOW },
		{ SYS_statx, RDI, RSI, RDX, AT_SYMLINK_NOFOLLOW },
		{ SYS_open, NO_REGISTER, RDI, RSI, O_NOFOLLOW },
		{ SYS_stat, NO_REGISTER, RDI, NO_REGISTER },
		{ SYS_readlink, NO_REGISTER, RDI, NO_REGISTER },
		{ SYS_readlinkat, RDI, RSI, NO_REGISTER },
	};
	for (size_t i = 0; i < COUNT_OF(rows); i++)
		if (rows[i].number == number)
			return &rows[i];
	return NULL;
}

// The calls that may follow the link `exe`. One with a small buffer or a bad address fails in the kernel.
static int64_t make_exe_syscall(struct thread *thread, const struct path_syscall *call)
{
	const uint64_t *regs = thread->regs;
	if (regs[RAX] == SYS_readlink)
		return read_program_link(regs[RSI], (int)regs[RDX]);
	if (regs[RAX] == SYS_readlinkat)
		return read_program_link(regs[RDX], (int)regs[R10]);
	if (call->flags != NO_REGISTER && regs[call->flags] & call->no_follow_flag)
		return syscalls_forward(thread, regs);
	return syscalls_forward_with(thread, call->path, (uint64_t)translator.program_path);
}

int64_t proc_self_make_syscall(struct thread *thread)
{
	const uint64_t *regs = thread->regs;
	const struct path_syscall *call = find_path_syscall(regs[RAX]);
	char path[PATH_MAX];
	if (!call || !system_read_guest_string(path, regs[call->path], sizeof(path)))
		return syscalls_forward(thread, regs);
	int directory_fd = call->directory == NO_REGISTER ? AT_FDCWD : (int)regs[call->directory];
	if (proc_self_is_exe(directory_fd, path))
		return make_exe_syscall(thread, call);
	int64_t result = syscalls_forward(thread, regs);
	if (result < 0 || (regs[RAX] != SYS_open && regs[RAX] != SYS_openat) || thread->group->is_detached)
		return result;
	// Writes to `mem` ignore the pages' protection.
	if (regs[call->flags] & O_ACCMODE && is_own_file(directory_fd, path, "mem"))
		space_check_all_code(thread);
	else if (!(regs[call->flags] & O_PATH) && is_own_file(directory_fd, path, "maps"))
		replace_maps(result);
	return result;
}
