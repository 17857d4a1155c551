// One thread's trace, run through the caches. For the files of this folder.
//
// Every access goes through the caches, so counts of misses are those of the whole run. For `assay memory`,
// some chunks also go through the model of a core (burst.c), and stand for those between them.
#pragma once

#include "hardware/cache.h"
#include "simulate/objects.h"
#include "simulate/setup.h"

// What the threads of a process share.
struct replay_process {
	const struct setup *setup;
	const struct counts_process *code;
	struct replay_last_cache {
		struct cache_outer cache;
		_Atomic uint64_t foreign_lines; // that others have brought in so far
	} *last_caches;
	_Atomic uint32_t thread_count;
	_Atomic uint64_t *timed_chunks; // of all processes

	// For `assay memory`.
	struct objects objects;
	struct map new_pages, huge_pages; // 1 where a page has yet to be touched, or is huge
	struct burst_operation *operations;
	struct sharing *sharing;
};

// Of the first level.
struct replay_miss {
	uint64_t address, line, clock;
	uint32_t tag, node;
};

struct replay {
	struct cache_first first;
	// By kind of entry: the distance to its last byte, and what it adds to the reads and, 32 bits up, the
	// writes.
	uint64_t last_bytes[UINT8_MAX + 1], increments[UINT8_MAX + 1];

	// Misses wait here while the outer levels' sets are fetched into the real caches.
	uint32_t waiting_count;
	struct replay_miss waiting[64];

	struct replay_process *process;
	const struct setup *setup;
	const struct counts_thread *counts;
	struct results *results;
	uint32_t number; // in its process
	uint32_t node;	 // by its position
	bool is_on, is_started;
	struct cache_outer second, tlb;
	struct replay_last_cache *last;
	uint64_t foreign_lines; // as of this thread's last chunk

	struct {
		uint64_t clock;
		uint32_t step;
		bool hits; // the last level
	} code_miss;	   // the latest at a block's start

	// As Cachegrind predicts branches.
	uint8_t branch_history, branch_counters[1 << 14];
	uint64_t branch_targets[1 << 9];

	struct {
		uint64_t sp, size; // `sp` is 0 unless it has yet to return
		uint32_t object;
	} allocation;
	struct {
		uint64_t word;
		uint32_t object;
	} small_globals[1024];
	uint32_t object_of_node[COUNTS_MAX_NODES];

	uint64_t second_misses; // they make a chunk matter more
	double entry_cycles;	// in the last chunk that was timed
	struct burst *burst;
	bool is_timing;
};

// What became of an access.
struct replay_outcome {
	uint32_t slot;
	uint32_t object; // 0 for a hit
	uint8_t level;
	bool misses_tlb, walks_to_ram;
};

// replay.c
struct replay_process *replay_process_create(const struct setup *setup, const struct counts_pool *pool,
					     uint32_t area, _Atomic uint64_t *timed_chunks);
void replay_process_destroy(struct replay_process *process);
struct replay *replay_create(struct replay_process *process, const struct counts_pool *pool, uint32_t area);
void replay_destroy(struct replay *replay);
// These drop what is keyed by a step, a context or a call site, for a flush of the code cache.
void replay_process_forget_code(struct replay_process *process);
void replay_forget_code(struct replay *replay);
// It writes an entry past the end.
void replay_chunk(struct replay *replay, struct trace_entry *entries, const struct trace_chunk *head);
// Moves what has been counted to `to`, or drops it if that is NULL. The contexts may then be numbered afresh.
void replay_move(struct replay *replay, struct results *to, bool wants_all);

// entries.c
// Deals with an entry that is no access, and returns the next.
const struct trace_entry *entries_follow(struct replay *replay, const struct trace_entry *entry);

// misses.c
// The outer levels see the access by the next misses_settle().
void misses_access(struct replay *replay, uint64_t address, uint32_t tag);
void misses_settle(struct replay *replay);
// For `assay memory`, with no miss waiting.
void misses_resolve(struct replay *replay, uint64_t address, uint32_t tag, struct replay_outcome *outcome);
uint32_t misses_object(struct replay *replay, uint64_t address);

// burst.c
struct burst *burst_create(struct replay *replay);
void burst_destroy(struct burst *burst);
struct burst_operation *burst_operations_create(void);
void burst_operations_destroy(struct burst_operation *operations);
// How many chunks the next one is to stand for, or 0 if it is not to be timed.
uint32_t burst_choose(struct burst *burst);
// `entries` run to a TRACE_END, and are what the burst may look ahead in. Returns their cycles.
double burst_chunk(struct burst *burst, const struct trace_entry *entries, uint32_t weight);
// One access of a gather or, with `is_alone`, of a `rep`.
void burst_access(struct burst *burst, uint64_t address, uint32_t tag, bool is_alone);
// Times what follows with this weight, which may be 0 for not at all. Returns the weight until then.
uint32_t burst_reweigh(struct burst *burst, uint32_t weight);

static inline uint64_t *replay_step_row(struct replay *replay, uint32_t step)
{
	struct results *results = replay->results;
	uint32_t *row = &results->row_of_step[step];
	if (UNLIKELY(!*row) && results->step_count + 1 < RESULTS_MAX_STEPS)
		results->step_of_row[ *row = ++results->step_count] = step;
	return results->steps[*row % RESULTS_MAX_STEPS];
}

static inline uint64_t *replay_object_row(struct replay *replay, uint32_t object)
{
	replay->results->object_count = MAX(replay->results->object_count, object + 1);
	return replay->results->objects[object];
}

static inline void replay_count_in(struct replay *replay, uint32_t node, uint32_t step, unsigned event,
				   uint64_t amount)
{
	if (!replay->is_on)
		return;
	replay_step_row(replay, step)[event] += amount;
	replay->results->nodes[node][event] += amount;
}

// For the step and the current context.
static inline void replay_count(struct replay *replay, uint32_t step, unsigned event, uint64_t amount)
{
	replay_count_in(replay, replay->node, step, event, amount);
}

static inline uint32_t replay_node_of(const struct trace_entry *entry)
{
	return (entry->tag >> 8) / (uint32_t)(sizeof(struct counts_node) / 8) % COUNTS_MAX_NODES;
}
