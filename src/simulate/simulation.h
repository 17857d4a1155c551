// Replays the traces of a program's threads while it runs, each on a thread of Assay's. results.h has the
// outcome.
#pragma once

#include "simulate/results.h"
#include "simulate/setup.h"

struct simulation {
	const struct setup *setup;
	struct counts_pool *pool;
	_Atomic uint64_t timed_chunks; // of all threads
	struct simulation_area *areas; // NULL if nothing is simulated
};

void simulation_init(struct simulation *simulation, const struct setup *setup, struct counts_pool *pool);
void simulation_deinit(struct simulation *simulation);
// Starts on a live thread's trace, if it needs that by now.
void simulation_follow(struct simulation *simulation, uint32_t area);
// Replays the rest of a thread's trace, as far as it goes now, and stops following it.
void simulation_finish(struct simulation *simulation, uint32_t area);
// Before an area is freed.
void simulation_forget(struct simulation *simulation, uint32_t area);
// For a flush of the code cache: first for the area of each thread, then for that of the process. The
// simulated caches and the data objects stay.
void simulation_forget_code(struct simulation *simulation, uint32_t area);
