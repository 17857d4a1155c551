// Makes a profile from the translator's counts. It works while the program runs: each thread is read when
// it ends, and its memory freed.
//
// The profile gets two trees. Calling contexts have each function's own events and calls. Under
// PROFILE_BY_LINE the same events appear again by line and instruction, without their callers.
//
// If there are too many contexts, each small subtree becomes one PROFILE_SMALL_CALLS node. Its calls are
// summed under PROFILE_BY_LINE, each below its line, so every function's own count, total and calls stay
// exact.
#pragma once

#include "merge/code.h"
#include "simulate/simulation.h"

#define TALLY_MAX_EVENTS 16

// Function names, with * and ? as wildcards. Each list ends in NULL, or is NULL.
struct tally_triggers {
	char **starts, **toggles;
};

// What a call is, wherever it is made from.
struct tally_call {
	uint32_t site, function;
	uint32_t summing_node; // for its contexts that are too small to keep; 0 until it has some
	uint32_t small; // its place among those of the thread that is being read, unless that holds another
			// call
	bool is_piece;	// it enters a piece that the compiler split from the caller, and so is not a call
	bool is_polling, is_openmp;
};

struct tally_process {
	VEC(struct places_module *) modules;
	VEC(uint32_t) entry_places; // by block; made at first use
	VEC(struct tally_call) calls;
	struct index call_by_key, place_by_site, node_by_object;
	uint32_t prepared_blocks;
};

struct tally_sum {
	uint32_t node;
	uint64_t values[TALLY_MAX_EVENTS];
};

struct tally {
	struct counts_pool *pool;
	int pool_fd;
	struct counts_limits limits; // as they were before tally_init() lifted them
	bool has_uncounted;	     // some code ran natively
	struct tally_triggers triggers;
	bool has_found_trigger, has_copied_pool;
	bool is_behind;	  // tally_step() has more to do at once
	bool details_all; // keeps even cold code without lines by instruction
	uint64_t start_ns;
	struct profile *profile;
	struct profile_builder builder;
	struct places places;
	struct code code;
	uint32_t module_count;
	struct index pausing;		 // functions that have run a `pause`
	struct tally_process *processes; // by area
	struct tally_row {
		uint32_t thread_plus_one, epoch;
	} *rows; // by area: where a thread's earlier generations went
	struct simulation simulation;
	// The first is instructions. With `has_times`, the next two are the cycles lost, and all cycles.
	struct tally_event {
		uint32_t metric, own_metric;
		unsigned columns; // of the simulation's that it sums, one bit each
	} events[TALLY_MAX_EVENTS];
	uint32_t event_count;
	bool has_times;
	// The events of the thread that is being read. A position that leads to no sum of its node is left
	// over.
	VEC(struct tally_sum) sums;
	VEC(uint32_t) sum_by_node;
	uint32_t calls, spin_instructions; // metrics
	uint64_t chunks, timed_chunks;
};

// Makes the pool, and starts the run's clock. Deinit it even if this fails.
bool tally_init(struct tally *tally, struct profile *profile, const struct tally_triggers *triggers,
		const struct setup *setup, struct error *err);
void tally_deinit(struct tally *tally);
// Answers the translator, and reads the threads that have ended.
void tally_step(struct tally *tally);
// Reads every thread as it stands, and completes the profile.
void tally_finish(struct tally *tally);
// Completes the profile with only the areas that have been read so far.
void tally_complete_without_areas(struct tally *tally);
// Reads every thread of a pool that holds a copy, taken at `taken_ns`, of a run that began at `start_ns`.
void tally_read_copied_pool(struct tally *tally, uint64_t start_ns, uint64_t taken_ns);
// The ids, as uint32_t, of the processes that are not known to have ended. One in another PID namespace has
// 0.
GArray *tally_list_live_pids(const struct tally *tally);
// Only answers the translator.
void tally_hold(struct tally *tally);
// From now on, only frees what the program is done with.
void tally_discard(struct tally *tally);

// For tally_thread.c. Opens the modules that the process in an area has loaded since the last call.
void tally_modules_follow(struct tally *tally, uint32_t area);

// tally_thread.c
// Looks up some of the code that a live thread has run, so that there is less to do when it ends.
void tally_thread_prepare(struct tally *tally, const struct counts_area *area,
			  const struct counts_thread *counts);
enum tally_read {
	TALLY_LAST_READ, // of this area
	TALLY_READ_BEFORE_FLUSH,
};
void tally_thread_read(struct tally *tally, const struct counts_area *area, enum tally_read read_kind);
