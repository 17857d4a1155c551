// The ranks that MPI_Comm_spawn starts. Each spawned job is numbered after the jobs before it, through a
// chain of symbolic links in the job directory, which are created atomically even on NFS:
//
//   world.N -> "ID OFFSET END"    the job ID has the ranks from OFFSET to END - 1
//   world.N.R                     rank R of that job has started
//
// Hydra gives a spawned job no id of its own, so a rank joins the first job with its ID that lacks its
// number.
//
// The launcher's hook reaches spawned ranks like any others. Where Assay comes after the launcher there is no
// hook, and the MPI wrappers put `assay as-rank` in front of the command; see spool/job.h.
#pragma once

#include "base/error.h"
#include "launch/rank.h"

// How a spawned rank joins its parent's recording.
struct spawn_description {
	char *job_directory;
	char **settings; // the recording command's name and options
	uint32_t parent_rank_end;
	bool has_gatherer; // otherwise the last rank to end saves the profile
};

// Has the wrappers of the next program pass the description to the ranks that it spawns.
void spawn_export_description(const struct spawn_description *description);
// Parses the argument of `as-rank`, and exports it again. The caller frees the directory and the settings.
bool spawn_import_description(struct spawn_description *description, const char *text);
// Enters this process's job in the chain. For a spawned job, adds its offset, which is at least `min_offset`
// and 1, to `rank`.
[[nodiscard]] bool spawn_assign_offset(struct rank *rank, const char *job_directory, uint32_t min_offset,
				       struct error *err);
void spawn_remove_chain(const char *job_directory);
