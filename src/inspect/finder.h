// Finding a job's processes on this host. Ranks are known by their environment, so no launcher is asked.
#pragma once

#include "inspect/message.h"

#define AGENT_COMMAND "as-agent"

// The query has one of:
//   `pids`: these processes and their descendants     `name`: the user's processes that run this program
//   `slurm_job`: "JOB" or "JOB.STEP"                   `job`: a `job` of an earlier answer
// or none, for all the user's ranks. If any that match are ranks, only ranks are given, one process for each.
// `asker` is a process to leave out.
//
// Gives [{pid, program}], and for a rank also `rank`, `size`, `job`, `launcher`, `launcher_pid` and
// `slurm_job`.
json_t *finder_find(const json_t *query);
// Whether the program at `path` only starts another, as shells and `numactl` do.
bool finder_is_wrapper(const char *path);
