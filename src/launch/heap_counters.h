// Copies the checker's counters from the pool to the spool, for the processes that may never report their
// counts.
#pragma once

#include "spool/file.h"

struct heap_counter_reader {
	uint64_t start_ns, next_snapshot_ns;
	uint64_t checksums[HEAP_COUNTER_PAGES]; // of each page's last snapshot
};

// Takes the last snapshot of processes that have ended, and frees their pages. Takes one of the others if it
// is due, or `is_last_call`.
void heap_counters_collect(struct heap_counter_reader *reader, struct spool_file *spool, bool is_last_call);
// The ids of the checked processes that may be running, as uint32_t.
GArray *heap_counters_get_owners(const struct spool_pool *pool);
