// Finishing what a killed recording left: its spool, its ranks' folder, or both.
#include "base/protected_files.h"
#include "launch/job_merge.h"
#include "launch/recording_lock.h"
#include "launch/session.h"
#include "profile/store.h"

// Watchdogs may be saving the recording at this moment.
#define WATCHDOG_TIMEOUT_NS (3 * NS_PER_S)
#define POLL_US 10000
// Of a profile whose spools were kept, and which a later merge of them replaces.
#define PROVISIONAL_FACT "is_provisional"

static char *find_job_directory(const char *output_path)
{
	g_autofree char *ranks_directory = g_strconcat(output_path, OUTPUT_RANKS_SUFFIX, NULL);
	return job_folder_find(ranks_directory);
}

bool recording_is_live(const char *output_path)
{
	g_autofree char *spool_path = g_strconcat(output_path, OUTPUT_SPOOL_SUFFIX, NULL);
	g_autofree char *job_directory = find_job_directory(output_path);
	return recording_lock_is_held(output_path, -1) || output_spool_is_in_use(spool_path) ||
	       (job_directory && job_folder_is_live(job_directory, false));
}

static bool try_take_over(const char *output_path, int *lock_fd)
{
	if (recording_is_live(output_path))
		return false;
	*lock_fd = recording_lock_acquire(output_path);
	if (!recording_lock_is_held(output_path, *lock_fd))
		return true;
	fd_close(lock_fd);
	return false;
}

bool recording_take_over(const char *output_path, int *lock_fd, struct error *err)
{
	uint64_t deadline_ns = clock_now_ns() + WATCHDOG_TIMEOUT_NS;
	while (!try_take_over(output_path, lock_fd)) {
		if (clock_now_ns() >= deadline_ns)
			return error_set(err, "it is still being recorded");
		// At random, so that two processes that have backed off together do not try together again.
		g_usleep((gulong)g_random_int_range(1, 2 * POLL_US));
	}
	return true;
}

static bool is_provisional(const char *profile_path)
{
	struct profile profile;
	profile_init(&profile);
	bool has_fact = profile_load(&profile, profile_path, &(struct error){}) &&
			profile_fact(&profile, PROVISIONAL_FACT);
	profile_deinit(&profile);
	return has_fact;
}

// Returns whether the files that were merged are all that the profile is made of.
static bool merge_left_files(struct profile *profile, const struct output *output, const char *job_directory,
			     struct error *err)
{
	bool has_spool = output->spool_fd >= 0
				 ? session_spool_merge(profile, output->spool_fd, NULL, NULL, err)
				 : error_set(err, "%s", strerror(errno));
	if (!job_directory)
		return true;
	job_folder_gather(job_directory, profile, NULL);
	uint32_t thread_count = profile->threads.count;
	if (!has_spool && profile->nodes.count && !is_provisional(output->path))
		job_merge_earlier(profile, output->path);
	job_conclude(profile, has_spool);
	error_set(err, "what its ranks left cannot be read");
	return profile->threads.count == thread_count;
}

static bool recover_output(struct recording *recording, struct output *output, const char *job_directory,
			   const char *other_path, const struct source_search *search, struct error *err)
{
	struct profile *profile = &recording->profile;
	protected_files_add(output->spool_path);
	if (other_path && !protected_files_check_output(other_path, err))
		return false;
	bool is_repeatable = merge_left_files(profile, output, job_directory, err);
	if (!profile->nodes.count)
		return false;
	// Another host may have the binaries that this one lacks.
	output->keeps_spool = is_repeatable && profile_fact_number(profile, "has_unresolved_modules");
	if (output->keeps_spool) {
		profile_fact_set(profile, PROVISIONAL_FACT, "1");
		profile_note_add(profile,
				 "The raw recording is kept: run `assay merge %s` where those binaries are.",
				 output->path);
	}
	if (other_path)
		output_redirect(output, other_path);
	// The files may be a stranger's, and so may the binaries whose sources they name.
	struct source_search confined_search = *search;
	confined_search.is_confined = true;
	bool is_saved = session_save(recording, output, &confined_search, err);
	if (job_directory && recording->path && !output->keeps_spool)
		job_folder_remove(job_directory);
	return is_saved;
}

bool recording_recover(struct recording *recording, const char *output_path, const char *other_path,
		       const struct source_search *search, struct error *err)
{
	*recording = (struct recording){};
	profile_init(&recording->profile);
	if (!output_names_check(output_path, err) || (other_path && !output_names_check(other_path, err)))
		return false;
	g_autofree char *job_directory = find_job_directory(output_path);
	if (job_directory && job_folder_is_live(job_directory, true))
		return error_set(err, "it is still being recorded");
	struct output output;
	output_init_left(&output, output_path);
	bool is_empty = job_directory ? !job_folder_has_recordings(job_directory) && output.spool_fd < 0
				      : output_spool_is_empty(&output);
	if (is_empty) {
		if (job_directory)
			job_folder_remove(job_directory);
		output_abandon(&output);
		error_set(err,
			  "it was killed before anything was recorded, so what it left has been removed");
	}
	bool is_saved =
		!is_empty && recover_output(recording, &output, job_directory, other_path, search, err);
	output_deinit(&output);
	return is_saved;
}
