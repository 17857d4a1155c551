// From what the user names to processes on hosts.
#pragma once

#include "debug/hosts.h"

struct target_request {
	char **operands;       // process ids, or a program's name
	const char *slurm_job; // "JOB" or "JOB.STEP"
	const char *hosts, *node_list_path;
	const char *ranks; // NULL for all
};

struct target {
	uint32_t rank, pid;
	struct host *host;
};

struct targets {
	VEC(struct target) list; // by rank
	char *program;		 // that of the lowest
	uint32_t job_size;	 // 0 if it is not known
};

// Starts an agent on this host, and on those that the request names.
bool targets_reach(struct hosts *hosts, const struct target_request *request, struct error *err);
// Processes that are not ranks are numbered from 0. Deinit the targets even if this fails.
bool targets_find(struct targets *targets, struct hosts *hosts, const struct target_request *request,
		  struct error *err);
void targets_deinit(struct targets *targets);
// Sends each host `request`, with its own `processes` added, and waits. Takes over the request.
void targets_ask(const struct targets *targets, struct hosts *hosts, json_t *request);
// The user's jobs: [{program, ranks, hosts, launcher, launcher_pid, slurm_job}].
json_t *targets_list_jobs(struct hosts *hosts);
