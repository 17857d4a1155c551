#include "launch/output.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "base/file.h"
#include "base/output_file.h"
#include "base/private.h"
#include "base/protected_files.h"
#include "profile/store.h"
#include "spool/record.h"

#define NEW_SUFFIX ".new"
#define UNFINISHED_SUFFIX OUTPUT_SPOOL_SUFFIX NEW_SUFFIX // of a profile while it is written
#define MAX_PROGRAM_BYTES 200
#define RESERVING_NS NS_PER_S

// Many NFS and Lustre mounts have no locks. Only a lock that is held counts.
static bool is_in_use(int fd)
{
	return flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

bool output_spool_is_in_use(const char *spool_path)
{
	AUTO_CLOSE int fd = open(spool_path, O_RDWR | O_CLOEXEC | O_NONBLOCK);
	return is_in_use(fd);
}

// Takes over `path`.
static void spool_open(struct output *output, char *path, int flags)
{
	g_free(output->path);
	g_free(output->spool_path);
	output->path = path;
	output->spool_path = g_strconcat(path, OUTPUT_SPOOL_SUFFIX, NULL);
	output->spool_fd = open(output->spool_path, O_RDWR | O_CLOEXEC | O_NOFOLLOW | flags, 0600);
}

static char *default_name(const char *program, const char *kind, unsigned number)
{
	const char *name = file_base_name(program);
	name += strspn(name, ".-");
	g_autofree char *suffix = number == 1 ? g_strdup("") : g_strdup_printf(".%u", number);
	return g_strdup_printf("%.*s.%s%s" OUTPUT_SUFFIX, MAX_PROGRAM_BYTES, *name ? name : "program", kind,
			       suffix);
}

static bool exists(const char *path, const char *suffix)
{
	struct stat status;
	g_autofree char *whole = g_strconcat(path, suffix, NULL);
	return lstat(whole, &status) == 0;
}

// The spool reserves the name. It goes only after the profile is there, so that is looked for second.
static void default_name_reserve(struct output *output, const char *program, const char *kind)
{
	for (unsigned number = 1;; number++) {
		char *path = default_name(program, kind, number);
		if (exists(path, "") || exists(path, OUTPUT_RANKS_SUFFIX) ||
		    exists(path, UNFINISHED_SUFFIX)) {
			g_free(path);
			continue;
		}
		spool_open(output, path, O_CREAT | O_EXCL);
		if (output->spool_fd < 0 ? errno != EEXIST : !exists(path, ""))
			return;
		output_abandon(output);
		fd_close(&output->spool_fd);
	}
}

// The spool goes beside the file that a symbolic link names.
static char *target_of(const char *path)
{
	return file_resolve_links(path, &(bool){});
}

bool output_names_check(const char *path, struct error *err)
{
	static const char *const suffixes[] = { "", OUTPUT_SPOOL_SUFFIX, OUTPUT_RANKS_SUFFIX,
						UNFINISHED_SUFFIX };
	for (size_t i = 0; i < COUNT_OF(suffixes); i++) {
		g_autofree char *name = g_strconcat(path, suffixes[i], NULL);
		if (private_is_foreign(name))
			return error_set(err, "%s belongs to another user", name);
	}
	return true;
}

// The spool is always a new file: others may be able to read an old one, or it may be a link. Fails with
// EEXIST if another recording has the name.
static void named_reserve(struct output *output, const char *path)
{
	spool_open(output, target_of(path), O_NONBLOCK);
	AUTO_CLOSE int old_fd = output->spool_fd;
	struct stat old;
	if (old_fd < 0 ? errno != ENOENT : !is_in_use(old_fd) && fstat(old_fd, &old) == 0 && old.st_nlink)
		unlink(output->spool_path);
	spool_open(output, target_of(path), O_CREAT | O_EXCL);
}

// A recording also removes what has the names of its spool and its unfinished profile.
static bool check_protected_files(const char *path, struct error *err)
{
	g_autofree char *target = target_of(path);
	g_autofree char *spool_path = g_strconcat(target, OUTPUT_SPOOL_SUFFIX, NULL);
	g_autofree char *unfinished_path = g_strconcat(target, UNFINISHED_SUFFIX, NULL);
	return protected_files_check_output(path, err) && protected_files_check_output(spool_path, err) &&
	       protected_files_check_output(unfinished_path, err);
}

bool output_init(struct output *output, const char *path, const char *program, const char *kind,
		 struct error *err)
{
	*output = (struct output){ .spool_fd = -1 };
	struct stat status;
	struct error cause;
	if (path && !output_names_check(path, &cause))
		return error_set(err, "cannot write %s: %s", path, cause.text);
	if (path && !check_protected_files(path, err))
		return false;
	output->is_stream = path && output_file_is_stream(path);
	if (path && g_file_test(path, G_FILE_TEST_IS_DIR))
		return error_set(err, "cannot write %s: %s", path, strerror(EISDIR));
	if (path && access(path, W_OK) != 0 && (output->is_stream || errno != ENOENT))
		return error_set(err, "cannot write %s: %s", path, strerror(errno));
	if (output->is_stream) {
		output->path = g_strdup(path);
		output->spool_fd = memfd_create("assay-spool", MFD_CLOEXEC);
	} else if (path) {
		named_reserve(output, path);
	} else {
		default_name_reserve(output, program, kind);
	}
	// Another may have found the new spool before it was locked.
	if (output->spool_fd < 0 ? errno == EEXIST
				 : is_in_use(output->spool_fd) ||
					   (output->spool_path && fstat(output->spool_fd, &status) == 0 &&
					    !status.st_nlink)) {
		fd_close(&output->spool_fd);
		return error_set(err, "cannot write %s: another recording is writing it", output->path);
	}
	if (output->spool_fd >= 0 && file_write_all(output->spool_fd, SPOOL_MAGIC, sizeof(SPOOL_MAGIC)))
		return true;
	error_set(err, "cannot write %s: %s%s", output->path, strerror(errno),
		  path ? "" : "; -o PATH names another place");
	output_abandon(output);
	return false;
}

// The rank that makes the folder has reserved the name, and is about to put the job's id in it.
static bool is_shared_by(const char *path, const char *id)
{
	g_autofree char *ranks = g_strconcat(path, OUTPUT_RANKS_SUFFIX, NULL),
			*own = g_build_filename(ranks, id, NULL);
	if (!output_names_check(path, &(struct error){}) ||
	    (!exists(own, "") && (exists(path, "") || exists(path, OUTPUT_SPOOL_SUFFIX))))
		return false;
	if (mkdir(ranks, 0700) == 0 || errno != EEXIST) {
		mkdir(own, 0700);
		return true;
	}
	for (uint64_t end_ns = clock_now_ns() + RESERVING_NS; clock_now_ns() < end_ns; g_usleep(1000)) {
		g_autoptr(GDir) jobs = g_dir_open(ranks, 0, NULL);
		if (!jobs || g_dir_read_name(jobs))
			break;
	}
	return exists(own, "");
}

void output_init_shared(struct output *output, const char *path, const char *program, const char *kind,
			const char *id)
{
	g_autofree char *name = NULL;
	for (unsigned number = 1; !path && (!name || !is_shared_by(name, id)); number++) {
		g_free(name);
		name = default_name(program, kind, number);
	}
	*output = (struct output){ .spool_fd = -1 };
	output_redirect(output, path ?: name);
}

void output_init_left(struct output *output, const char *path)
{
	*output = (struct output){};
	spool_open(output, g_strdup(path), O_NONBLOCK);
	flock(output->spool_fd, LOCK_EX | LOCK_NB); // so that a new recording does not take its name
}

void output_redirect(struct output *output, const char *path)
{
	g_free(output->path);
	output->path = target_of(path);
	output->is_stream = output_file_is_stream(path);
}

bool output_is_left(const char *path)
{
	return exists(path, OUTPUT_SPOOL_SUFFIX) || exists(path, OUTPUT_RANKS_SUFFIX);
}

char *output_path_of(const char *name)
{
	char *path = g_strdup(name);
	for (size_t end = strlen(path); end > 1 && path[end - 1] == '/';)
		path[--end] = '\0';
	if (g_str_has_suffix(path, OUTPUT_SPOOL_SUFFIX) || g_str_has_suffix(path, OUTPUT_RANKS_SUFFIX))
		*strrchr(path, '.') = '\0';
	return path;
}

char *output_job_folder(const struct output *output, const char *id)
{
	g_autofree char *folder =
		g_strconcat(output->is_stream ? "assay" : output->path, OUTPUT_RANKS_SUFFIX "/", id, NULL);
	g_autofree char *here = g_get_current_dir();
	return g_path_is_absolute(folder) ? g_steal_pointer(&folder) : g_build_filename(here, folder, NULL);
}

void output_deinit(struct output *output)
{
	fd_close(&output->spool_fd);
	g_free(output->path);
	g_free(output->spool_path);
}

bool output_spool_is_empty(const struct output *output)
{
	struct stat status;
	return fstat(output->spool_fd, &status) == 0 && S_ISREG(status.st_mode) &&
	       (size_t)status.st_size <= sizeof(SPOOL_MAGIC);
}

void output_abandon(struct output *output)
{
	if (!output->spool_path || output->spool_fd < 0 || output->keeps_spool)
		return;
	g_autofree char *unfinished = g_strconcat(output->spool_path, NEW_SUFFIX, NULL);
	unlink(unfinished);
	unlink(output->spool_path);
	g_clear_pointer(&output->spool_path, g_free); // the name may be another recording's by now
}

// Only the spool's holder writes its unfinished profile, so that has a fixed name.
static bool write_profile(const struct output *output, GBytes *bytes, struct error *err)
{
	if (output->is_stream)
		return output_file_write(output->path, bytes, err);
	g_autofree char *unfinished_path =
		output->spool_path ? g_strconcat(output->path, UNFINISHED_SUFFIX, NULL) : NULL;
	return output_file_replace(output->path, unfinished_path, bytes, err);
}

bool output_save(struct output *output, const struct profile *profile, struct error *err)
{
	g_autoptr(GBytes) bytes = profile_serialize(profile);
	struct error cause;
	profile_protect_sources(profile);
	if (write_profile(output, bytes, &cause)) {
		output_abandon(output);
		return true;
	}
	if (output_spool_is_empty(output))
		output_abandon(output);
	g_autofree char *fallback_path = g_strdup_printf("%s/assay-%08x%08x" OUTPUT_SUFFIX, g_get_tmp_dir(),
							 g_random_int(), g_random_int());
	if (!output_file_replace(fallback_path, NULL, bytes, err)) {
		if (!output_is_left(output->path))
			return error_set(err, "%s", cause.text);
		return error_set(err, "%s. The spool is kept; with disk space, run: assay merge %s",
				 cause.text, output->path);
	}
	error_set(err, "%s. The profile is in %s instead", cause.text, fallback_path);
	output_abandon(output);
	g_free(output->path);
	output->path = g_steal_pointer(&fallback_path);
	return false;
}
