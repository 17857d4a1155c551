// For burst.c, which feeds the model of a core, and burst_lines.c, which follows the lines meanwhile.
#pragma once

#include "hardware/predictor.h"
#include "simulate/replay.h"

#define BURST_MAX_ACCESSES 16
#define BURST_NO_STEP UINT32_MAX

// A slot of the first level.
struct burst_line {
	struct core_line core;
	uint32_t burst;		// the last that touched it; what follows is of that one
	uint32_t pair;		// plus 1, if it was fetched then
	uint64_t fetched;	// the count of instructions at that time
	uint64_t used, written; // bytes, one bit each
	uint32_t touches, writes;
};

struct burst_contest {
	struct core_contest core;
	uint64_t line, other_bytes, other_time_ns, turn_cpu_ns;
	uint32_t turns;
};

struct burst {
	struct replay *replay;
	uint32_t weight, number;
	uint64_t first_count, ram_misses;
	double first_cycle;

	// Choosing.
	uint64_t random, last_misses;
	double credit;

	// The next step to run, and its accesses so far.
	uint32_t step, access_count;
	struct core_access accesses[BURST_MAX_ACCESSES];
	uint64_t access_bytes[BURST_MAX_ACCESSES];

	struct index pair_by_key;
	uint32_t contest_count;
	struct burst_contest contests[256];
	struct core core;
	struct predictor predictor;
	uint32_t touched_count;
	uint16_t touched[CACHE_FIRST_SLOTS];
	struct burst_line lines[CACHE_FIRST_SLOTS];
};

// burst_lines.c
// Runs an access through the caches, and describes it for the core. Sets *bytes to those of its line that it
// uses.
void burst_lines_access(struct burst *burst, uint64_t address, uint32_t tag, struct core_access *access,
			uint64_t *bytes);
// Counts what the core made of it.
void burst_lines_count(struct burst *burst, const struct core_access *access, uint64_t bytes);
void burst_lines_stall(void *burst, const struct core_blame *blame, double cycles);
void burst_lines_end(struct burst *burst);

static inline uint64_t burst_ticks(const struct burst *burst, double cycles)
{
	return (uint64_t)(int64_t)(cycles * RESULTS_TICKS * burst->weight + 0.5);
}
