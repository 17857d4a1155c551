#include "launch/job_merge.h"

#include "base/file.h"
#include "base/set.h"
#include "launch/interim.h"
#include "launch/rank.h"
#include "merge/merge.h"
#include "profile/combine.h"
#include "profile/store.h"
#include "spool/mpi.h"

// Spools are mapped, and share one look-up of their code, this many at a time.
#define BATCH_SPOOLS 1024
#define DAMAGED_KEY "has_damaged_files"
#define SPAWNED_KEY "has_spawned_ranks"

struct merging {
	struct profile_combination combination;
	GHashTable *pinned_fds;
	uint32_t job_size, part_count, damaged_count;
	uint32_t offset; // of the ranks that are being added
	VEC(struct merge_input) batch;
};

bool job_file_parse(struct job_file *file, const char *path)
{
	const char *at = file_base_name(path);
	uint64_t numbers[3];
	for (size_t i = 0; i < COUNT_OF(numbers); i++) {
		at += i && *at == '.';
		if (!g_ascii_isdigit(*at))
			return false;
		numbers[i] = proc_number(&at, 10);
	}
	uint64_t offset = 0;
	if (*at == '.' && g_ascii_isdigit(at[1])) {
		at++;
		offset = proc_number(&at, 10);
	}
	*file = (struct job_file){ path,
				   (uint32_t)numbers[0],
				   (uint32_t)numbers[1],
				   (uint32_t)numbers[2],
				   strcmp(at, JOB_FULL_SUFFIX) == 0,
				   (uint32_t)offset };
	return numbers[0] < RANK_LIMIT && numbers[1] <= RANK_LIMIT && offset <= numbers[0] &&
	       (file->is_full || strcmp(at, JOB_LIVE_SUFFIX) == 0 || strcmp(at, JOB_DONE_SUFFIX) == 0);
}

// The wrappers number a peer within the rank's own job.
static void offset_peers(struct profile *part, uint32_t offset)
{
	VEC_EACH(thread, part->threads)
		VEC_EACH(row, thread->traffic.list)
			if (row->subject == MPI_OF_PEER && row->key != MPI_UNKNOWN_KEY)
				row->key += offset;
	profile_fact_set(part, SPAWNED_KEY, "1");
}

static void part_take(struct merging *merging, struct profile *part)
{
	if (merging->offset)
		offset_peers(part, merging->offset);
	profile_combination_add(&merging->combination, part);
	merging->part_count++;
	profile_deinit(part);
}

static void batch_merge(struct merging *merging)
{
	if (!merging->batch.count)
		return;
	struct profile part;
	profile_init(&part);
	merge_spools(&part, merging->batch.at, merging->batch.count, merging->job_size, merging->pinned_fds);
	part_take(merging, &part);
	VEC_EACH(input, merging->batch)
		spool_contents_deinit(&input->contents);
	VEC_FREE(merging->batch);
}

// A rank that was killed at once has left nothing but the magic number.
static void file_add(struct merging *merging, const struct job_file *file)
{
	struct stat status;
	struct error ignored;
	struct merge_input input = { .rank = file->rank,
				     .state = file->is_full ? PROFILE_RANK_NO_ROOM : NULL };
	AUTO_CLOSE int fd = file_open_regular(file->path, &status);
	if (fd < 0 ? errno == ENOENT : (size_t)status.st_size <= sizeof(SPOOL_MAGIC))
		return;
	if (file->rank != PROFILE_NONE && spool_contents_init(&input.contents, fd, NULL, &ignored)) {
		if (VEC_PUSH(merging->batch, input) + 1 == BATCH_SPOOLS)
			batch_merge(merging);
		return;
	}
	struct profile part;
	profile_init(&part);
	if (!(interim_is_in(fd) ? interim_read(fd, &part, &ignored)
				: profile_load(&part, file->path, &ignored))) {
		merging->damaged_count++;
		profile_deinit(&part);
		return;
	}
	if (file->rank != PROFILE_NONE)
		profile_rank_add(&part, file->rank, 0, input.state);
	part_take(merging, &part);
}

static int by_rank(const void *first, const void *second)
{
	const struct job_file *a = first, *b = second;
	return compare_u64(a->rank, b->rank) ?: strcmp(a->path, b->path);
}

static void merging_init(struct merging *merging, struct profile *profile, GHashTable *pinned_fds)
{
	struct profile own = *profile;
	*merging = (struct merging){ .pinned_fds = pinned_fds };
	profile_init(profile);
	profile_combination_init(&merging->combination, profile);
	if (own.nodes.count)
		part_take(merging, &own);
	else
		profile_deinit(&own);
}

// Whether this is the profile of an MPI program that had no launcher, and whose recorder had no MPI wrappers.
static bool is_unnumbered_singleton(const struct profile *profile)
{
	VEC_EACH(module, profile->modules)
		if (!profile->ranks.count && g_str_has_prefix(file_base_name(module->path), "libmpi"))
			return true;
	return false;
}

void job_merge(struct profile *profile, const GPtrArray *paths, GHashTable *pinned_fds)
{
	if (paths->len && is_unnumbered_singleton(profile)) // it has spawned the other ranks
		profile_rank_add(profile, 0, 0, NULL);
	struct merging merging;
	merging_init(&merging, profile, pinned_fds);
	VEC(struct job_file) files = {};
	for (guint i = 0; i < paths->len; i++) {
		struct job_file file;
		if (!job_file_parse(&file, paths->pdata[i]))
			file = (struct job_file){ paths->pdata[i], PROFILE_NONE };
		merging.job_size = MAX(merging.job_size, MAX(file.job_size, file.rank + 1));
		VEC_PUSH(files, file);
	}
	VEC_SORT(files, by_rank);
	VEC_EACH(file, files) {
		if (file->offset != merging.offset)
			batch_merge(&merging);
		merging.offset = file->offset;
		file_add(&merging, file);
	}
	VEC_FREE(files);
	batch_merge(&merging);
	if (merging.job_size > profile_fact_number(profile, "ranks"))
		profile_fact_set(profile, "ranks", "%u", merging.job_size);
	if (merging.damaged_count) {
		profile_fact_set(profile, DAMAGED_KEY, "1");
		profile_note_add(profile, "%u of the files that the ranks left could not be read.",
				 merging.damaged_count);
	}
	profile_combination_finish(&merging.combination);
	if (!merging.part_count)
		VEC_FREE(profile->nodes);
}

void job_merge_earlier(struct profile *profile, const char *path)
{
	struct profile earlier;
	struct error ignored;
	struct index pids = {};
	profile_init(&earlier);
	bool is_same = profile->ranks.count < profile_fact_number(profile, "ranks") &&
		       profile_load(&earlier, path, &ignored) &&
		       g_strcmp0(profile_fact(&earlier, "job"), profile_fact(profile, "job")) == 0;
	VEC_EACH(rank, profile->ranks)
		index_set(&pids, rank->number, 0, rank->pid);
	VEC_EACH(rank, earlier.ranks)
		is_same &= index_intern(&pids, rank->number, 0, rank->pid) == rank->pid;
	index_deinit(&pids);
	if (is_same) {
		struct merging merging;
		merging_init(&merging, profile, NULL);
		profile_combination_add(&merging.combination, &earlier);
		profile_combination_finish(&merging.combination);
	}
	profile_deinit(&earlier);
}

static void ending_take(struct profile *profile)
{
	const struct profile_rank *first = profile->ranks.at, *failed = first;
	VEC_EACH(rank, profile->ranks) {
		first = rank->number < first->number ? rank : first;
		failed = !failed->signal && !failed->exit_code ? rank : failed;
	}
	profile_fact_set(profile, "command", "%s", first->command);
	profile_fact_remove(profile, "signal");
	profile_fact_remove(profile, "exit_code");
	if (strcmp(failed->state, PROFILE_RANK_KILLED) != 0)
		profile_fact_set(profile, failed->signal ? "signal" : "exit_code", "%u",
				 failed->signal ?: failed->exit_code);
}

void job_check_spawned_ranks(struct profile *profile)
{
	if (profile_fact(profile, SPAWNED_KEY)) {
		profile_note_add(
			profile,
			"The ranks that MPI_Comm_spawn started are numbered after their parents. Messages between two jobs are not in the matrix.");
		return;
	}
	if (profile_fact(profile, "wanted_ranks"))
		return;
	VEC_EACH(function, profile->functions) {
		enum mpi_function found = mpi_function_find(function->name);
		if (found == MPI_FUNCTION_Comm_spawn || found == MPI_FUNCTION_Comm_spawn_multiple) {
			profile_fact_set(profile, "complete", "0");
			profile_note_add(
				profile,
				"The program called MPI_Comm_spawn, but no spawned rank was recorded. Put Assay before the launcher to record them.");
			return;
		}
	}
}

void job_conclude(struct profile *profile, bool has_launcher)
{
	if (!has_launcher && profile->ranks.count)
		ending_take(profile);
	uint32_t size = (uint32_t)min_u64(profile_fact_number(profile, "ranks"), RANK_LIMIT);
	g_autofree bool *is_there = g_new0(bool, size + 1);
	bool is_complete = !has_launcher || profile_fact_number(profile, "complete");
	is_complete &= !profile_fact(profile, DAMAGED_KEY);
	bool has_namesakes = false;
	VEC_EACH(rank, profile->ranks) {
		has_namesakes |= rank->number < size && is_there[rank->number];
		is_there[MIN(rank->number, size)] = true;
		is_complete &= strcmp(rank->state, PROFILE_RANK_COMPLETE) == 0;
	}
	const char *wanted = profile_fact(profile, "wanted_ranks");
	g_autoptr(GString) missing = g_string_new(NULL);
	for (uint32_t number = 0; number < size; number++)
		if (!is_there[number] && (!wanted || set_holds(wanted, number)))
			set_append(missing, number);
	profile_fact_remove(profile, "missing_ranks");
	if (missing->len)
		profile_fact_set(profile, "missing_ranks", "%s", missing->str);
	profile_fact_set(profile, "complete", "%d",
			 is_complete && !missing->len && (profile->ranks.count || profile->threads.count));
	if (has_namesakes)
		profile_note_add(profile, "This run had several jobs, launched in turn. "
					  "Their ranks of the same number are shown as one.");
	job_check_spawned_ranks(profile);
	if (!profile->ranks.count && !is_unnumbered_singleton(profile))
		profile_note_add(
			profile,
			"No rank was recorded%s. If the launcher did start some, put Assay after it: "
			"LAUNCHER assay %s -o FILE -- PROGRAM.",
			wanted ? " of those that --ranks chose" : "", profile_fact(profile, "kind"));
}
