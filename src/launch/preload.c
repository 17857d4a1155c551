#include "launch/preload.h"

#include <fcntl.h>
#include <glib.h>

#include "base/file.h"
#include "base/private.h"
#include "spool/pool.h"

char *preload_find(const char *name, struct error *err)
{
	g_autofree char *program = g_file_read_link("/proc/self/exe", NULL),
			*relative = g_build_filename("../../lib/assay", name, NULL);
	g_autofree char *path = program ? g_canonicalize_filename(relative, program) : NULL;
	if (path && access(path, R_OK) == 0)
		return g_steal_pointer(&path);
	if (path)
		error_set(err, "Assay is not wholly installed: %s: %s", path, strerror(errno));
	else
		error_set(err, "Assay needs /proc, which is not mounted");
	return NULL;
}

static bool is_plain(const char *path)
{
	g_autofree char *escaped = g_uri_escape_string(path, "/+@", true);
	return strcmp(escaped, path) == 0;
}

// In a folder that is the user's alone, since the loader will run what the link leads to.
static char *link_make(const char *folder, const char *name, const char *target)
{
	g_autofree char *link = g_build_filename(folder, name, NULL);
	bool is_made = is_plain(link) && g_mkdir_with_parents(folder, 0700) == 0 &&
		       private_folder_check(folder) && (symlink(target, link) == 0 || errno == EEXIST);
	return is_made ? g_steal_pointer(&link) : NULL;
}

char *preload_plain_path(char *given, struct error *err)
{
	g_autofree char *path = given;
	if (!path || is_plain(path))
		return g_steal_pointer(&path);
	g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA1, path, -1),
			*link_name = g_strconcat(digest, "-", file_base_name(path), NULL),
			*cache = g_build_filename(g_get_user_cache_dir(), "assay", NULL),
			*local = g_strdup_printf("/tmp/assay-%u", geteuid());
	char *link = link_make(cache, link_name, path) ?: link_make(local, link_name, path);
	if (!link)
		error_set(err,
			  "the loader cannot take the path %s, and no link to it can be made in %s or %s",
			  path, cache, local);
	return link;
}

char *preload_get_loader_entry(const char *library, struct error *err)
{
	g_autofree char *path = preload_find(library, err);
	g_autofree char *directory = path ? preload_plain_path(g_path_get_dirname(path), err) : NULL;
	return directory ? g_build_filename(directory, "$PLATFORM", library, NULL) : NULL;
}

static bool describe_sandbox(int pool_fd, struct error *err)
{
	char status[PROC_STATUS_BYTES];
	proc_read(AT_FDCWD, "/proc/self/status", status, sizeof(status));
	struct spool_sandbox sandbox = {
		.observer_filter_count = proc_get_seccomp_filter_count(status),
		.observer_tracer_pid = (uint32_t)proc_labelled(status, "\nTracerPid:", 10),
	};
	return pwrite(pool_fd, &sandbox, sizeof(sandbox), offsetof(struct spool_pool, sandbox)) ==
		       sizeof(sandbox) ||
	       error_set(err, "cannot write to the recorder's shared memory: %s", strerror(errno));
}

bool preload_add(char ***environment, const char *library, int pool_fd, struct error *err)
{
	g_autofree char *path = preload_get_loader_entry(library, err);
	if (!path || !describe_sandbox(pool_fd, err))
		return false;
	// The user's libraries stay first: AddressSanitizer insists on that, and so do some allocators.
	const char *before = g_environ_getenv(*environment, "LD_PRELOAD");
	g_autofree char *list = before && *before ? g_strconcat(before, ":", path, NULL) : g_strdup(path);
	*environment = g_environ_setenv(*environment, "LD_PRELOAD", list, true);
	g_autofree char *pool = g_strdup_printf("/proc/%d/fd/%d", getpid(), pool_fd);
	*environment = g_environ_setenv(*environment, SPOOL_POOL_VARIABLE, pool, true);
	return true;
}

void preload_remove(void)
{
	g_auto(GStrv) libraries = g_strsplit(g_getenv("LD_PRELOAD") ?: "", ":", 0);
	g_autoptr(GString) rest = g_string_new(NULL);
	for (char **library = libraries; *library; library++)
		if (!g_str_has_prefix(file_base_name(*library), "libassay-"))
			g_string_append_printf(rest, "%s%s", rest->len ? ":" : "", *library);
	if (rest->len)
		g_setenv("LD_PRELOAD", rest->str, true);
	else
		g_unsetenv("LD_PRELOAD");
	g_unsetenv(SPOOL_POOL_VARIABLE);
}

char *preload_cache_path(const char *name)
{
	g_autofree char *folder = g_build_filename(g_get_user_cache_dir(), "assay", NULL);
	g_mkdir_with_parents(folder, 0700);
	return private_folder_check(folder) ? g_build_filename(folder, name, NULL) : NULL;
}
