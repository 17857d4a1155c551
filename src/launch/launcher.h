// Getting a recorder into each rank of a launcher that runs under Assay. spool/job.h gives the steps.
#pragma once

#include <glib.h>

#include "base/error.h"
#include "launch/rank.h"
#include "spool/job.h"

// Tells recorders how to start `as-launcher`. `settings` are the recording command's name and its options.
// Returns a descriptor that must stay open, or -1 and an empty route.
int launcher_route_make(struct job_route *route, const char *folder, char *const *settings);
// Makes the job's folder, and the environment that the launcher is to have. If it fails, the launcher can
// still run in this environment, unrecorded.
bool launcher_prepare(const char *description_path, struct error *err);
// The same, for a folder and settings that are given. Each setting ends in a null byte.
bool launcher_hook(const char *job_folder, GBytes *settings, struct error *err);
void launcher_unhook(void);
// Removes a job's folder that has only files in it.
void launcher_folder_remove(const char *folder);
// Has the program that this process runs next load one of Assay's libraries, after the user's own.
bool launcher_preload(const char *library, struct error *err);

struct launcher_rank {
	char *folder;
	char **settings; // NULL if they could not be read
	char *path;	 // of the program
	char **command;
	// From a spawned rank's description; see launch/spawn.h.
	uint32_t parent_rank_end;
	bool lacks_gatherer;
};

// In `as-rank`: takes the hook out of the environment, and reads what the launcher's recording left. `words`
// are the arguments of `as-rank`, and stay the caller's.
bool launcher_rank_init(struct launcher_rank *rank, char **words, struct error *err);
// Numbers a spawned rank. Returns the job directory for its recording request, which is NULL if the ranks
// gather the job themselves, in *job_directory.
[[nodiscard]] bool launcher_rank_join(const struct launcher_rank *given, struct rank *rank,
				      const char **job_directory, struct error *err);
void launcher_rank_deinit(struct launcher_rank *rank);
