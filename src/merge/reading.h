// For the files that read one thread's counts. The program could have written over them, so every position is
// checked.
#pragma once

#include "merge/tally.h"

struct reading {
	struct tally *tally;
	struct tally_process *process;
	const struct counts_process *code;
	const struct counts_thread *counts;
	const struct results *results; // NULL if nothing is simulated
	uint32_t thread, block_count, node_count;
};

// tally_thread.c
uint32_t reading_place(struct reading *reading, const struct counts_block *block, uint64_t pc);
uint32_t reading_entry_place(struct reading *reading, uint32_t block);
// The place of the call that ends just before `site` in the cache.
uint32_t reading_site_place(struct reading *reading, uint32_t site);
// A function's frame with no line of its own.
uint32_t reading_function_node(struct tally *tally, uint32_t parent, uint32_t function);
void reading_cost_add(struct reading *reading, uint32_t node, uint32_t metric, uint64_t value);
// Adds a value for each of the tally's events.
void reading_events_add(struct reading *reading, uint32_t node, const uint64_t *values);

// tally_contexts.c
void reading_contexts(struct reading *reading, bool is_one_of_many);

// tally_events.c
void tally_events_init(struct tally *tally, const struct setup *setup);
// Adds a row of the simulation's to a value for each event.
void tally_events_add(const struct tally *tally, const uint64_t *row, bool has_times, uint64_t *values);
// How much some values matter: their instructions, and the cycles that they lost.
uint64_t tally_events_weigh(const struct tally *tally, const uint64_t *values);

// tally_objects.c
void reading_objects(struct reading *reading, const struct results_objects *objects);
// Finds the node of every object now, before a flush makes their call sites meaningless.
void reading_resolve_objects(struct reading *reading, const struct results_objects *objects);
