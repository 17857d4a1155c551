// From the files in a job's folder to one profile.
#pragma once

#include "profile/profile.h"

#define JOB_LIVE_SUFFIX ".live"
#define JOB_DONE_SUFFIX ".done"
#define JOB_FULL_SUFFIX ".full"
#define JOB_PART_SUFFIX ".part"

// What the name of a rank's file tells.
struct job_file {
	const char *path;
	uint32_t rank, job_size, pid;
	bool is_full;
	uint32_t offset; // of a spawned job; `rank` and `job_size` include it
};

// Returns false if it is not a rank's.
bool job_file_parse(struct job_file *file, const char *path);
// Adds ranks' files and parts to `profile`, which may have no nodes yet. It has none after, if none could be
// read.
void job_merge(struct profile *profile, const GPtrArray *paths, GHashTable *pinned_fds);
// Adds the profile at `path`, if it has other ranks of the same job.
void job_merge_earlier(struct profile *profile, const char *path);
// Marks the profile as incomplete if it has a call of MPI_Comm_spawn and no spawned rank.
void job_check_spawned_ranks(struct profile *profile);
// Sets the facts that are of the whole job. Without a launcher's profile, its ranks tell how it ended.
void job_conclude(struct profile *profile, bool has_launcher);
