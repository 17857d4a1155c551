// Which rank of which job this process is, by what its launcher put in the environment.
#pragma once

#include <stdint.h>

#define RANK_LIMIT (1U << 24)
#define RANK_ID_DIGITS 12 // hexadecimal

struct rank {
	uint32_t number;
	uint32_t job_size, host_size; // 0 if the launcher does not say
	bool is_first_on_host;	      // or may be
	// See launch/spawn.h. `number` and `job_size` include `offset`.
	bool is_spawned;
	uint32_t offset;
	const char *parent_job_id; // of the job directory that it joins in place of its own, or NULL
};

// Returns false if this is not a rank.
bool rank_identify(struct rank *rank);
// A short name that all of the job's ranks agree on, and another job's most likely do not. The caller frees
// it.
char *rank_job_id(void);
// The same two, for another process on this host.
bool rank_identify_other(struct rank *rank, char *const *environment, uint32_t pid);
char *rank_job_id_other(char *const *environment, uint32_t parent_pid);
