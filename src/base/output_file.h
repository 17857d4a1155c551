// The writer of every file that Assay produces. A regular file gets mode 0600 whatever the umask, and
// replaces an earlier one atomically, only once it is complete; see also base/protected_files.h. A device, a
// pipe or a descriptor such as /dev/stdout is written directly.
#pragma once

#include <glib.h>
#include <stdio.h>

#include "base/error.h"

struct output_file {
	FILE *stream;
	char *path;	      // as the caller gave it, for messages
	char *target_path;    // the file to replace; NULL if `stream` is written directly
	char *temporary_path; // NULL while the new file has no name
	bool is_in_memory;    // the directory allows no new file
};

// Follows symbolic links. After success, call output_file_commit() or output_file_discard().
[[nodiscard]] bool output_file_open(struct output_file *file, const char *path, struct error *err);
// For a name that the user did not give: a symbolic link at `path` is itself replaced. `temporary_path` may
// be NULL; a caller with exclusive use of one passes it, so that the next write removes what a killed one
// left.
[[nodiscard]] bool output_file_open_nofollow(struct output_file *file, const char *path,
					     const char *temporary_path, struct error *err);
// For a log that is written over a long time. If there is no earlier file, the new one gets its name now, so
// that it can be followed, and survives a kill.
void output_file_publish_early(struct output_file *file);
// Closes the stream and replaces the earlier file. If any write failed, fails and keeps the earlier file.
[[nodiscard]] bool output_file_commit(struct output_file *file, struct error *err);
// Closes the stream and keeps the earlier file.
void output_file_discard(struct output_file *file);

// Opens, writes and commits. Sets errno too if it fails.
[[nodiscard]] bool output_file_write(const char *path, GBytes *bytes, struct error *err);
// The same with output_file_open_nofollow().
[[nodiscard]] bool output_file_replace(const char *path, const char *temporary_path, GBytes *bytes,
				       struct error *err);
// Whether `path` would be written directly.
bool output_file_is_stream(const char *path);
