// Getting a recorder into the program.
#pragma once

#include "base/error.h"

// The path of one of Assay's own files, which the caller frees, or NULL.
char *preload_find(const char *name, struct error *err);
// A path of the same file that LD_PRELOAD, LD_AUDIT, a launcher's command line and a remote shell can all
// carry: `path` itself, or a link in the user's cache, or else one in /tmp, which serves this host alone.
// Takes over `path`. Returns NULL if that is NULL, or on failure.
char *preload_plain_path(char *path, struct error *err);
// The entry for LD_PRELOAD or LD_AUDIT that loads one of Assay's libraries, which the caller frees, or NULL.
//
// Every descendant of the program inherits it, whatever its C library. So it has the form
// `lib/assay/$PLATFORM/NAME`. glibc's 64-bit loader expands that to a link to the library, and its 32-bit
// loader to an empty stub. musl's loader does not expand it, and silently skips the missing file. A shell
// that expands the unset variable leaves the library's own path.
char *preload_get_loader_entry(const char *library, struct error *err);
// Adds one of Assay's libraries to LD_PRELOAD in `*environment`, which is from g_get_environ(), and tells
// it where the pool is.
bool preload_add(char ***environment, const char *library, int pool_fd, struct error *err);
// Takes what preload_add() added out of this process's environment.
void preload_remove(void);
// A path in the user's cache, whose folder is made. NULL if others could write there. The caller frees it.
char *preload_cache_path(const char *name);
