#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <glib.h>
#include <linux/magic.h>
#include <string.h>
#include <sys/statfs.h>

#include "base/private.h"
#include "base/util.h"

#define MAX_LINK_DEPTH 40 // as in the kernel

int file_open_regular(const char *path, struct stat *status)
{
	if (stat(path, status) != 0)
		return -1;
	if (S_ISREG(status->st_mode))
		return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	errno = S_ISDIR(status->st_mode) ? EISDIR : ENODEV;
	return -1;
}

char *file_read_text(const char *path, struct error *err)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	g_autoptr(GString) text = g_string_new(NULL);
	char buffer[16384];
	ssize_t size = -1;
	while (fd >= 0 && text->len <= FILE_MAX_TEXT_BYTES && (size = read(fd, buffer, sizeof(buffer))) > 0)
		g_string_append_len(text, buffer, size);
	if (size < 0)
		error_set(err, "cannot read %s: %s", path, strerror(errno));
	else if (text->len > FILE_MAX_TEXT_BYTES)
		error_set(err, "cannot read %s: it is over the limit of %d MB", path,
			  FILE_MAX_TEXT_BYTES >> 20);
	else if (strlen(text->str) != text->len)
		error_set(err, "%s is not plain text; save it as UTF-8", path);
	else
		return g_string_free(g_steal_pointer(&text), false);
	return NULL;
}

char *file_resolve_links(const char *path, bool *is_descriptor)
{
	char *resolved = g_strdup(path);
	for (int depth = 0; depth < MAX_LINK_DEPTH; depth++) {
		struct statfs file_system;
		g_autofree char *directory = g_path_get_dirname(resolved);
		g_autofree char *target = g_file_read_link(resolved, NULL);
		*is_descriptor =
			statfs(directory, &file_system) == 0 && file_system.f_type == PROC_SUPER_MAGIC;
		if (*is_descriptor || !target || private_is_foreign(resolved))
			break;
		g_free(resolved);
		resolved = g_path_is_absolute(target) ? g_strdup(target)
						      : g_build_filename(directory, target, NULL);
	}
	return resolved;
}

bool file_has_source_suffix(const char *path)
{
	return g_regex_match_simple(
		"\\.(c|cc|cpp|cxx|c\\+\\+|h|hh|hpp|hxx|inc|inl|tcc|cu|f|for|f77|f90|f95|f03|f08|s|asm|rs|go|zig|"
		"java|js|py|php|rb|pl|lua|sh)$",
		path, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

const char *file_base_name(const char *path)
{
	const char *slash = strrchr(path, '/');
	return slash ? slash + 1 : path;
}

bool file_write_all(int fd, const void *bytes, size_t size)
{
	for (ssize_t written; size; size -= (size_t)written, bytes = (const char *)bytes + written)
		if ((written = write(fd, bytes, size)) < 0)
			return false;
	return true;
}
