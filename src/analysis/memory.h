// What a run of `assay memory` lost: in all, in each data object, and by each way of accessing one.
#pragma once

#include "analysis/words.h"

// X(id, name in JSON)
#define MEMORY_PATTERNS(X) \
	X(SEQUENTIAL, "sequential") \
	X(STRIDED, "strided") \
	X(RANDOM, "random") \
	X(CHASING, "pointer-chasing") \
	X(FALSE_SHARING, "false-sharing") \
	X(TRUE_SHARING, "shared")

#define AS_PATTERN(id, name) MEMORY_##id,
enum memory_pattern {
	MEMORY_PATTERNS(AS_PATTERN) MEMORY_PATTERN_COUNT
};

// What the stalls are for: X(metric, words)
#define MEMORY_CAUSES(X) \
	X("l2_stall_cycles", "L2") \
	X("l3_stall_cycles", "L3") \
	X("ram_stall_cycles", "RAM") \
	X("tlb_stall_cycles", "TLB") \
	X("sharing_stall_cycles", "sharing")

struct memory_object {
	const char *kind;  // "heap", "mapping", "global", "stack" or "other"
	uint32_t location; // where it was allocated; a global's names it as a function
	const uint64_t *cost;
	uint64_t stall_cycles, blocks, bytes;
};

// One line's accesses to one object, in one pattern. They are from the timed bursts.
struct memory_access {
	uint32_t object, location;
	enum memory_pattern pattern;
	uint64_t stride_bytes; // 0 if there is none
	uint64_t stall_cycles, misses, lines, used_bytes;
	uint64_t most_stall_cycles; // of one of its instructions, whose stride it has
};

struct memory_run {
	const struct view *view;
	uint64_t cycles, stall_cycles;
	VEC(struct memory_object) objects; // each list has the greatest loss first
	VEC(struct memory_access) accesses;
};

// Its lists are empty for another kind of run.
void memory_run_init(struct memory_run *run, const struct view *view);
void memory_run_deinit(struct memory_run *run);
// Of the modelled run.
double memory_share(const struct memory_run *run, uint64_t cycles);
uint64_t memory_ns(const struct view *view, uint64_t cycles);
// In cycles; 0 if there are no loads.
double memory_load_latency(const struct view *view, const uint64_t *cost);
// Of each line that it fetches; negative if that is not known.
double memory_used_share(const struct memory_access *access);
const char *memory_pattern_name(enum memory_pattern pattern);

// "memory-bound 62% (L2 4%, L3 9%, RAM 49%); at most 2.6x faster if everything hit L1"
struct words memory_words_verdict(const struct memory_run *run);
// "1.2 s of 2 s (3,600,000,000 of 6,000,000,000 cycles); a load takes 9.1 cycles on average"
struct words memory_words_loss(const struct memory_run *run);
// "L2 4%, L3 9%, RAM 49%", as shares of `whole`.
struct words memory_words_causes(const struct view *view, const uint64_t *cost, uint64_t whole);
// "the 8 MB block from grid.c:12", "the global table"
struct words memory_words_object(const struct view *view, const struct memory_object *object);
// "strided by 8 KB, using 12% of each line"
struct words memory_words_access(const struct memory_access *access);
