// What a process's threads tell each other after each burst: the lines that they keep writing, and whether
// they are using RAM. Threads are replayed apart, so the true order of their accesses is not known. A line
// counts as contested once two threads have used it by turns for several bursts.
#pragma once

#include "base/util.h"

struct sharing_use {
	uint32_t thread;
	uint64_t bytes;	 // one bit each
	double interval; // in cycles, between its writes
	uint64_t time_ns;
};

struct sharing *sharing_create(void);
void sharing_destroy(struct sharing *sharing);
// Notes `own` if it has bytes. Returns the latest of another thread's writes, which has no time if there are
// none.
struct sharing_use sharing_exchange(struct sharing *sharing, uint64_t line, struct sharing_use own);
// Returns the number of threads, with this one, that have used RAM lately.
uint32_t sharing_ram_users(struct sharing *sharing, uint32_t thread, bool uses_ram, uint64_t time_ns);
