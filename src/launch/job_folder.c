#include "launch/job_folder.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/file.h>

#include "base/file.h"
#include "base/output_file.h"
#include "base/private.h"
#include "base/text.h"
#include "base/words.h"
#include "launch/job_merge.h"
#include "launch/output.h"
#include "profile/store.h"
#include "spool/record.h"

#define CLAIM_NAME "merging"
#define ASIDE_SUFFIX ".spools"
#define UNLOCKED_SUFFIX ".new"
#define POLL_US 5000
// A claim is locked just after it is made. Where there are no locks, only its age tells that it was left
// behind.
#define UNLOCKED_CLAIM_NS (200 * NS_PER_MS)
#define UNLOCKABLE_CLAIM_NS (120 * NS_PER_S)
// A rank touches its file more often than this.
#define SILENCE_NS (3 * NS_PER_S)
#define MAX_ATTEMPTS 20

static bool is_foreign(const char *folder)
{
	g_autofree char *above = g_path_get_dirname(folder);
	return private_is_foreign(folder) ||
	       (g_str_has_suffix(above, OUTPUT_RANKS_SUFFIX) && private_is_foreign(above));
}

// The paths in a folder that end in `suffix`.
static GPtrArray *paths_in(const char *folder, const char *suffix)
{
	GPtrArray *paths = g_ptr_array_new_with_free_func(g_free);
	g_autoptr(GDir) names = is_foreign(folder) ? NULL : g_dir_open(folder, 0, NULL);
	for (const char *name; names && (name = g_dir_read_name(names));)
		if (g_str_has_suffix(name, suffix))
			g_ptr_array_add(paths, g_build_filename(folder, name, NULL));
	return paths;
}

#define EACH_PATH(path, folder, suffix) \
	g_autoptr(GPtrArray) path##s = paths_in(folder, suffix); \
	const char *path; \
	for (guint path##_at = 0; path##_at < path##s->len && (path = path##s->pdata[path##_at]); path##_at++)

enum lock {
	LOCK_IS_FREE,
	LOCK_IS_HELD,
	LOCK_IS_UNKNOWN,
};

static enum lock lock_of(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	return fd < 0 || flock(fd, LOCK_SH | LOCK_NB) == 0 ? LOCK_IS_FREE
	       : errno == EWOULDBLOCK			   ? LOCK_IS_HELD
							   : LOCK_IS_UNKNOWN;
}

static char *host_name(void)
{
	return g_strdelimit(g_strdup(g_get_host_name()), "/", '_');
}

static bool is_own_host(const char *host_folder)
{
	g_autofree char *host = host_name(), *name = g_strconcat(host, ".host", NULL);
	return strcmp(file_base_name(host_folder), name) == 0;
}

static bool host_is_live(const char *host_folder)
{
	EACH_PATH(path, host_folder, JOB_LIVE_SUFFIX)
	{
		enum lock lock = lock_of(path);
		struct job_file file;
		if (lock == LOCK_IS_HELD || (lock == LOCK_IS_UNKNOWN && is_own_host(host_folder) &&
					     job_file_parse(&file, path) && kill((pid_t)file.pid, 0) == 0))
			return true;
	}
	return false;
}

static bool folder_make(const char *path)
{
	if (mkdir(path, 0700) == 0)
		return true;
	if (errno != EEXIST)
		return false;
	bool is_taken = private_is_foreign(path);
	errno = EACCES;
	return !is_taken;
}

bool job_folder_make(const char *folder)
{
	g_autofree char *above = g_path_get_dirname(folder);
	return (!g_str_has_suffix(above, OUTPUT_RANKS_SUFFIX) || folder_make(above)) && folder_make(folder);
}

void job_member_init(struct job_member *member, const char *folder, const struct rank *rank)
{
	g_autofree char *host = host_name();
	*member = (struct job_member){ g_strdup(folder), g_strdup_printf("%s/%s.host", folder, host),
				       .fd = -1 };
	member->path = g_strdup_printf("%s/%u.%u.%d%s" JOB_LIVE_SUFFIX, member->host_folder, rank->number,
				       rank->job_size, getpid(),
				       rank->offset ? words_make(".%u", rank->offset).text : "");
}

bool job_member_join(struct job_member *member, struct error *err)
{
	g_autofree char *unlocked = g_strconcat(member->path, UNLOCKED_SUFFIX, NULL),
			*ranks_folder = g_path_get_dirname(member->folder);
	// A rank that has ended already may be removing these folders.
	for (int i = 0; member->fd < 0 && i < MAX_ATTEMPTS; i++) {
		if (job_folder_make(member->folder) && folder_make(member->host_folder))
			member->fd =
				open(unlocked, O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, 0600);
		if (member->fd < 0 && errno != ENOENT)
			break;
	}
	if (member->fd >= 0 &&
	    (flock(member->fd, LOCK_EX), file_write_all(member->fd, SPOOL_MAGIC, sizeof(SPOOL_MAGIC))) &&
	    rename(unlocked, member->path) == 0)
		return true;
	error_set(err, "%s: %s", ranks_folder, strerror(errno));
	if (member->fd >= 0)
		unlink(unlocked);
	if (!is_foreign(member->folder))
		rmdir(member->host_folder);
	return false;
}

void job_member_deinit(struct job_member *member)
{
	fd_close(&member->fd);
	g_free(member->folder);
	g_free(member->host_folder);
	g_free(member->path);
}

bool job_member_has_ended(const struct job_member *member)
{
	return access(member->path, F_OK) != 0;
}

static bool is_empty(const char *path)
{
	struct stat status;
	return stat(path, &status) == 0 && (size_t)status.st_size <= sizeof(SPOOL_MAGIC);
}

void job_member_end(struct job_member *member, bool has_room)
{
	g_autofree char *path =
		g_strdup_printf("%.*s%s", (int)(strlen(member->path) - strlen(JOB_LIVE_SUFFIX)), member->path,
				has_room ? JOB_DONE_SUFFIX : JOB_FULL_SUFFIX);
	g_autofree char *unlocked = g_strconcat(member->path, UNLOCKED_SUFFIX, NULL);
	if (member->fd < 0) // it was killed as it joined
		unlink(unlocked);
	if (is_empty(member->path))
		unlink(member->path);
	else
		rename(member->path, path);
}

int job_folder_claim(const char *folder)
{
	g_autofree char *path = g_build_filename(folder, CLAIM_NAME, NULL);
	for (uint64_t held_ns = clock_now_ns();; g_usleep(POLL_US)) {
		int fd = open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
		if (fd >= 0)
			flock(fd, LOCK_EX);
		if (fd >= 0 || errno != EEXIST)
			return fd;
		enum lock lock = lock_of(path);
		held_ns = lock == LOCK_IS_HELD ? clock_now_ns() : held_ns;
		if (clock_now_ns() >
			    held_ns + (lock == LOCK_IS_FREE ? UNLOCKED_CLAIM_NS : UNLOCKABLE_CLAIM_NS) &&
		    (held_ns = clock_now_ns(), unlink(path) != 0 && errno != ENOENT))
			return -1;
	}
}

// NFS keeps a removed file, under another name, for as long as it is open.
void job_folder_release(const char *folder, int fd)
{
	g_autofree char *path = g_build_filename(folder, CLAIM_NAME, NULL);
	fd_close(&fd);
	unlink(path);
}

static void host_files_add(GPtrArray *files, const char *host_folder)
{
	EACH_PATH(path, host_folder, "")
	if (job_file_parse(&(struct job_file){}, path))
		g_ptr_array_add(files, g_strdup(path));
}

static bool part_save(const struct job_member *member, const struct profile *profile)
{
	g_autofree char *host = host_name(), *path = g_strdup_printf("%s/%s.%08x" JOB_PART_SUFFIX,
								     member->folder, host, g_random_int());
	g_autoptr(GBytes) bytes = profile_serialize(profile);
	struct error err;
	if (output_file_write(path, bytes, &err))
		return true;
	text_print_error("%s; the ranks' spool files are kept instead", err.text);
	return false;
}

bool job_member_merge_host(struct job_member *member, GHashTable *pinned_fds)
{
	fd_close(&member->fd);
	if (host_is_live(member->host_folder))
		return false;
	int claim = job_folder_claim(member->host_folder);
	if (claim < 0 && errno != ENOENT)
		text_print_error(
			"cannot merge this host's ranks in %s: %s. If no profile is saved, run `assay merge`",
			member->host_folder, strerror(errno));
	if (claim < 0) // with ENOENT the part is made, but its maker may have been killed since
		return true;
	g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(g_free);
	host_files_add(files, member->host_folder);
	bool is_last = files->len && !host_is_live(member->host_folder);
	struct profile profile;
	profile_init(&profile);
	if (is_last)
		job_merge(&profile, files, pinned_fds);
	bool is_saved = is_last && profile.nodes.count && part_save(member, &profile);
	for (guint i = 0; is_saved && i < files->len; i++)
		unlink(files->pdata[i]);
	profile_deinit(&profile);
	job_folder_release(member->host_folder, claim);
	// Without room for a part, the spools stay, under a name that holds nobody up.
	g_autofree char *aside = g_strdup_printf("%s.%08x" ASIDE_SUFFIX, member->host_folder, g_random_int());
	if (is_last && !is_saved)
		rename(member->host_folder, aside);
	rmdir(member->host_folder);
	return true;
}

bool job_folder_has_hosts(const char *folder)
{
	g_autoptr(GPtrArray) hosts = paths_in(folder, ".host");
	return hosts->len;
}

// When one of another host's ranks last wrote, by the file system's clock.
static uint64_t last_written_ns(const char *folder)
{
	uint64_t last_ns = 0;
	EACH_PATH(host, folder, ".host")
	{
		EACH_PATH(path, host, "")
		{
			struct stat status;
			AUTO_CLOSE int fd = is_own_host(host) ? -1 : file_open_regular(path, &status);
			last_ns = max_u64(last_ns, fd >= 0 ? timespec_to_ns(status.st_mtim) : 0);
		}
	}
	return last_ns;
}

static bool is_claimed(const char *folder)
{
	g_autofree char *path = g_build_filename(folder, CLAIM_NAME, NULL);
	return lock_of(path) == LOCK_IS_HELD;
}

bool job_folder_is_live(const char *folder, bool doubts_locks)
{
	EACH_PATH(host, folder, ".host")
	if (host_is_live(host) || is_claimed(host))
		return true;
	if (is_claimed(folder))
		return true;
	uint64_t written_ns = doubts_locks ? last_written_ns(folder) : 0,
		 left_ns = min_u64(excess_u64(written_ns + SILENCE_NS, clock_read_ns(CLOCK_REALTIME)),
				   SILENCE_NS);
	g_usleep(left_ns / NS_PER_US);
	return left_ns && last_written_ns(folder) != written_ns;
}

// A folder of the user's own may have the name of the one above.
static bool is_job(const char *path)
{
	const char *name = file_base_name(path);
	return strlen(name) == RANK_ID_DIGITS && strspn(name, "0123456789abcdef") == RANK_ID_DIGITS;
}

char *job_folder_find(const char *ranks_folder)
{
	const char *newest = NULL;
	uint64_t newest_ns = 0;
	EACH_PATH(path, ranks_folder, "")
	{
		struct stat status;
		if (is_job(path) && stat(path, &status) == 0 && S_ISDIR(status.st_mode) &&
		    timespec_to_ns(status.st_mtim) >= newest_ns) {
			newest = path;
			newest_ns = timespec_to_ns(status.st_mtim);
		}
	}
	return g_strdup(newest);
}

// Those that are not `taken` yet, which they then are.
static GPtrArray *files_take(const char *folder, bool takes_live_hosts, GHashTable *taken)
{
	GPtrArray *files = g_ptr_array_new_with_free_func(g_free);
	EACH_PATH(path, folder, "")
	{
		if (g_str_has_suffix(path, JOB_PART_SUFFIX))
			g_ptr_array_add(files, g_strdup(path));
		else if (takes_live_hosts || g_str_has_suffix(path, ASIDE_SUFFIX))
			host_files_add(files, path);
	}
	for (guint i = files->len; i--;)
		if (!g_hash_table_add(taken, g_strdup(files->pdata[i])))
			g_ptr_array_remove_index_fast(files, i);
	return files;
}

bool job_folder_has_recordings(const char *folder)
{
	g_autoptr(GHashTable) taken = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GPtrArray) files = files_take(folder, true, taken);
	for (guint i = 0; i < files->len; i++)
		if (!is_empty(files->pdata[i]))
			return true;
	return false;
}

void job_folder_gather(const char *folder, struct profile *profile, GHashTable *taken)
{
	g_autoptr(GHashTable) own = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	g_autoptr(GPtrArray) files = files_take(folder, !taken, taken ?: own);
	if (files->len || !taken)
		job_merge(profile, files, NULL);
	// A guardian may have turned spools into a part meanwhile.
	g_autoptr(GPtrArray) later = files_take(folder, false, taken ?: own);
	if (later->len)
		job_merge(profile, later, NULL);
	profile_fact_set(profile, "job", "%s", file_base_name(folder));
}

// Follows no link, and goes no deeper than Assay's own files do.
static void tree_remove(const char *folder, int depth)
{
	if (unlink(folder) == 0 || !depth)
		return;
	EACH_PATH(path, folder, "")
	tree_remove(path, depth - 1);
	rmdir(folder);
}

void job_folder_tidy(const char *folder)
{
	g_autofree char *ranks_folder = g_path_get_dirname(folder);
	if (is_foreign(folder))
		return;
	EACH_PATH(aside, folder, ASIDE_SUFFIX)
	rmdir(aside);
	rmdir(folder);
	EACH_PATH(job, ranks_folder, "")
	if (is_job(job) && strcmp(job, folder) != 0 && !job_folder_is_live(job, false))
		tree_remove(job, 2);
	rmdir(ranks_folder);
}

void job_folder_remove(const char *folder)
{
	if (!is_foreign(folder))
		tree_remove(folder, 2);
	job_folder_tidy(folder);
}
