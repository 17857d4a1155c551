// Opening files whose names come from an option, a program or a profile.
#pragma once

#include <stddef.h>
#include <sys/stat.h>

#include "base/error.h"

#define FILE_MAX_TEXT_BYTES (16 << 20)

// Opens a regular file for reading, and fills `status`. Returns -1 and sets errno for anything else: a
// pipe or a device could block, or never end.
int file_open_regular(const char *path, struct stat *status);
// Reads a text file or pipe that an option names, such as a list of hosts. Fails if it has a NUL byte or over
// FILE_MAX_TEXT_BYTES. The caller frees the result.
[[nodiscard]] char *file_read_text(const char *path, struct error *err);
// Follows the symbolic links at the end of `path`, whose target need not exist. Stops at another user's link
// in a sticky directory, and at a name in /proc/PID/fd, for which it sets *is_descriptor. The caller frees
// the result.
char *file_resolve_links(const char *path, bool *is_descriptor);
// Whether the name ends as that of a source file does, in a common language.
bool file_has_source_suffix(const char *path);
// The part of a path after its last slash.
const char *file_base_name(const char *path);
// Returns false, and sets errno, unless all the bytes were written.
bool file_write_all(int fd, const void *bytes, size_t size);
