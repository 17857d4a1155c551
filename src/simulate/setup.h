// What is to be simulated.
#pragma once

#include "hardware/core.h"
#include "spool/trace.h"

enum setup_cache {
	SETUP_I1,
	SETUP_D1,
	SETUP_L2, // Cachegrind's model has none
	SETUP_LL,
	SETUP_CACHES,
};

struct setup_shape {
	uint64_t bytes; // 0 if there is no such cache
	uint32_t ways, line_bytes;
};

// All zeros simulates nothing.
struct setup {
	struct trace_settings trace;
	struct setup_shape caches[SETUP_CACHES];

	// For `assay memory`.
	struct core_shape core;
	double ghz;
	double foreign_lines; // that others bring into the last cache, in a cycle
	uint32_t tlb_entries;
	uint32_t last_caches; // that one process's threads are spread over
	uint32_t cpus, host_ranks;
	bool allows_huge_pages, gives_huge_pages; // on request, and without
	bool is_noisy;
};

static inline bool setup_simulates(const struct setup *setup)
{
	return setup->trace.has_accesses || setup->trace.has_branches;
}

// Cachegrind's model. `shapes` are by enum setup_cache, as in "32768,8,64", or NULL for this machine's.
bool setup_for_counting(struct setup *setup, bool has_caches, bool has_branches,
			char *const shapes[SETUP_CACHES], struct error *err);
void setup_for_memory(struct setup *setup, const struct machine *machine, uint32_t host_ranks);
