#include "launch/launcher.h"

#include <stdio.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/output_file.h"
#include "launch/job_folder.h"
#include "launch/preload.h"
#include "launch/spawn.h"

#define HOOK_LIBRARY "libassay-hook.so"
// Open MPI passes few variables to other hosts, but will start each rank through an agent: two `env`s, the
// first to set the hook and the second to meet it. The odd spelling marks the second as Assay's.
#define AGENT_START "/usr/bin/env "
#define AGENT_END "/usr/bin/./env"

static const char *const agent_variables[] = { "OMPI_MCA_orte_fork_agent", "PRTE_MCA_odls_base_exec_agent" };

int launcher_route_make(struct job_route *route, const char *folder, char *const *settings)
{
	int fd = memfd_create("assay-job", MFD_CLOEXEC);
	bool is_written = fd >= 0 && file_write_all(fd, folder, strlen(folder) + 1);
	for (; is_written && settings && *settings; settings++)
		is_written = file_write_all(fd, *settings, strlen(*settings) + 1);
	*route = (struct job_route){};
	if (!is_written) {
		fd_close(&fd);
		return -1;
	}
	snprintf(route->assay_path, sizeof(route->assay_path), "/proc/%d/exe", getpid());
	snprintf(route->description_path, sizeof(route->description_path), "/proc/%d/fd/%d", getpid(), fd);
	return fd;
}

static void variable_prepend(const char *name, const char *value, const char *separator)
{
	const char *before = g_getenv(name);
	g_autofree char *whole = g_strjoin(separator, value, before && *before ? before : NULL, NULL);
	g_setenv(name, whole, true);
}

// Drops what variable_prepend() added, which ends just before `rest`.
static void variable_restore(const char *name, const char *rest)
{
	g_autofree char *before = rest && *rest ? g_strdup(rest + 1) : NULL;
	if (before)
		g_setenv(name, before, true);
	else if (rest)
		g_unsetenv(name);
}

bool launcher_prepare(const char *description_path, struct error *err)
{
	preload_remove();
	g_autofree char *description = NULL;
	size_t size;
	if (!g_file_get_contents(description_path, &description, &size, NULL))
		return error_set(err, "the recording has ended");
	size_t folder_size = MIN(strlen(description) + 1, size);
	g_autoptr(GBytes) settings = g_bytes_new(description + folder_size, size - folder_size);
	return launcher_hook(description, settings, err);
}

bool launcher_hook(const char *job_folder, GBytes *settings, struct error *err)
{
	g_autofree char *settings_path = g_build_filename(job_folder, JOB_SETTINGS_NAME, NULL);
	if (!job_folder_make(job_folder))
		return error_set(err, "cannot write %s: %s", job_folder, strerror(errno));
	if (!output_file_write(settings_path, settings, err))
		return false;
	g_autofree char *hook = preload_plain_path(preload_find(HOOK_LIBRARY, err), err),
			*assay = hook ? preload_plain_path(g_file_read_link("/proc/self/exe", NULL), err)
				      : NULL,
			*folder = g_uri_escape_string(job_folder, "/", false);
	g_autofree char *entry = assay ? preload_get_loader_entry(HOOK_LIBRARY, err) : NULL;
	if (!entry)
		return false;
	// A remote shell would expand the variable in `entry`, so Open MPI's agent gets the plain path.
	const char *earlier = g_getenv("LD_AUDIT");
	g_autofree char *plain_list = g_strjoin(":", hook, earlier && *earlier ? earlier : NULL, NULL);
	variable_prepend("LD_AUDIT", entry, ":");
	g_unsetenv(JOB_SPAWN_VARIABLE); // the hook reaches spawned ranks too
	g_setenv(JOB_PROGRAM_VARIABLE, assay, true);
	g_setenv(JOB_FOLDER_VARIABLE, folder, true);
	g_autofree char *agent = g_strdup_printf(AGENT_START "LD_AUDIT=%s " JOB_PROGRAM_VARIABLE
							     "=%s " JOB_FOLDER_VARIABLE "=%s " AGENT_END,
						 plain_list, assay, folder);
	for (size_t i = 0; i < COUNT_OF(agent_variables); i++)
		variable_prepend(agent_variables[i], agent, " ");
	return true;
}

bool launcher_preload(const char *library, struct error *err)
{
	g_autofree char *path = preload_get_loader_entry(library, err), *list = NULL;
	if (!path)
		return false;
	const char *before = g_getenv("LD_PRELOAD");
	list = before && *before ? g_strconcat(before, ":", path, NULL) : g_strdup(path);
	return g_setenv("LD_PRELOAD", list, true);
}

void launcher_folder_remove(const char *folder)
{
	g_autoptr(GDir) entries = g_dir_open(folder, 0, NULL);
	for (const char *name; entries && (name = g_dir_read_name(entries));) {
		g_autofree char *path = g_build_filename(folder, name, NULL);
		unlink(path);
	}
	rmdir(folder);
}

void launcher_unhook(void)
{
	g_unsetenv(JOB_ANY_VARIABLE);
	g_unsetenv(JOB_PASSED_VARIABLE);
	variable_restore("LD_AUDIT", strchrnul(g_getenv("LD_AUDIT") ?: "", ':'));
	g_unsetenv(JOB_PROGRAM_VARIABLE);
	g_unsetenv(JOB_FOLDER_VARIABLE);
	for (size_t i = 0; i < COUNT_OF(agent_variables); i++) {
		const char *end = strstr(g_getenv(agent_variables[i]) ?: "", AGENT_END);
		variable_restore(agent_variables[i], end ? end + strlen(AGENT_END) : NULL);
	}
}

// Open MPI looks for a bare name under its --path, then in PATH, then in the working folder.
static char *program_find(const char *name)
{
	if (strchr(name, '/'))
		return g_strdup(name);
	g_auto(GStrv) folders = g_strsplit(g_getenv("OMPI_exec_path") ?: "", ":", 0);
	for (char **folder = folders; *folder; folder++) {
		g_autofree char *path = g_build_filename(**folder ? *folder : ".", name, NULL);
		if (g_file_test(path, G_FILE_TEST_IS_REGULAR) && access(path, X_OK) == 0)
			return g_steal_pointer(&path);
	}
	return g_find_program_in_path(name) ?: g_strconcat("./", name, NULL);
}

static bool init_spawned_rank(struct launcher_rank *rank, char **argv, struct error *err)
{
	struct spawn_description description = {};
	bool is_valid = spawn_import_description(&description, argv[0]);
	*rank = (struct launcher_rank){ .folder = description.job_directory,
					.settings = description.settings,
					.path = program_find(argv[2]),
					.command = argv + 2,
					.parent_rank_end = description.parent_rank_end,
					.lacks_gatherer = !description.has_gatherer };
	return is_valid || error_set(err, "the description from its parent: it is malformed");
}

bool launcher_rank_join(const struct launcher_rank *given, struct rank *rank, const char **job_directory,
			struct error *err)
{
	rank->is_spawned |= given->parent_rank_end > 0;
	rank->parent_job_id = given->lacks_gatherer ? file_base_name(given->folder) : NULL;
	*job_directory = given->lacks_gatherer ? NULL : given->folder;
	return spawn_assign_offset(rank, given->folder, given->parent_rank_end, err);
}

bool launcher_rank_init(struct launcher_rank *rank, char **words, struct error *err)
{
	if (strcmp(words[1], JOB_SPAWN_MARKER) == 0 && words[2])
		return init_spawned_rank(rank, words, err);
	*rank = (struct launcher_rank){ g_uri_unescape_string(g_getenv(JOB_FOLDER_VARIABLE) ?: "", NULL),
					NULL, g_strdup(words[0]), words + 1 };
	launcher_unhook();
	if (strcmp(words[1], AGENT_END) == 0 && words[2]) {
		g_free(rank->path);
		rank->path = program_find(*++rank->command);
	}
	g_autofree char *path = g_build_filename(rank->folder ?: "", JOB_SETTINGS_NAME, NULL), *text = NULL;
	size_t size;
	if (!g_file_get_contents(path, &text, &size, NULL) || !size)
		return error_set(err, "%s: %s", rank->folder,
				 strerror(access(path, R_OK) != 0 ? errno : ENODATA));
	GPtrArray *settings = g_ptr_array_new();
	for (const char *word = text; word < text + size; word += strlen(word) + 1)
		g_ptr_array_add(settings, g_strdup(word));
	g_ptr_array_add(settings, NULL);
	rank->settings = (char **)g_ptr_array_free(settings, false);
	return true;
}

void launcher_rank_deinit(struct launcher_rank *rank)
{
	g_free(rank->folder);
	g_free(rank->path);
	g_strfreev(rank->settings);
}
