#include "launch/heap_counters.h"

#include <signal.h>
#include <zlib.h>

// A run that loses Assay and its watchdog together lacks at most this time, or this fraction of its length.
#define MIN_SNAPSHOT_INTERVAL_NS (500 * NS_PER_MS)
#define SNAPSHOT_INTERVAL_DIVISOR 25

static void add_snapshot(struct heap_counter_reader *reader, struct spool_file *spool, uint32_t index,
			 uint32_t pid)
{
	const struct spool_heap_counters *page = &spool->pool->heap.counter_pages[index];
	size_t size = offsetof(struct spool_heap_counters, counters) +
		      MIN(page->used_bytes, sizeof(page->counters));
	struct spool_heap_counters copy = {};
	memcpy(&copy, page, size);
	uint64_t checksum = crc32_z(0, (const void *)&copy, size);
	if (copy.is_superseded || copy.head.tid != pid || !copy.used_bytes ||
	    checksum == reader->checksums[index] || copy.head.time_ns >= SPOOL_NUMBER_LIMIT)
		return;
	reader->checksums[index] = checksum;
	copy.head = spool_head(SPOOL_HEAP_COUNTERS, size, pid, copy.head.time_ns);
	copy.page_index = index;
	copy.snapshot_ns = clock_now_ns();
	spool_file_add(spool, &copy.head);
}

void heap_counters_collect(struct heap_counter_reader *reader, struct spool_file *spool, bool is_last_call)
{
	uint64_t now_ns = clock_now_ns();
	reader->start_ns = reader->start_ns ?: now_ns;
	bool is_due = is_last_call || now_ns >= reader->next_snapshot_ns;
	if (is_due)
		reader->next_snapshot_ns =
			now_ns + MAX(MIN_SNAPSHOT_INTERVAL_NS,
				     (now_ns - reader->start_ns) / SNAPSHOT_INTERVAL_DIVISOR);
	uint32_t live_pid = 0;
	for (uint32_t i = 1; i < HEAP_COUNTER_PAGES; i++) {
		_Atomic uint32_t *owner = &spool->pool->heap.counter_page_owners[i];
		uint32_t pid = *owner;
		if (!pid || pid > INT32_MAX)
			continue;
		bool has_ended = pid != live_pid && kill((pid_t)pid, 0) != 0 && errno == ESRCH;
		if (has_ended || is_due)
			add_snapshot(reader, spool, i, pid);
		if (has_ended)
			atomic_compare_exchange_strong(owner, &pid, 0);
		else
			live_pid = pid;
	}
}

GArray *heap_counters_get_owners(const struct spool_pool *pool)
{
	GArray *pids = g_array_new(false, false, sizeof(uint32_t));
	for (uint32_t i = 1; i < HEAP_COUNTER_PAGES; i++) {
		uint32_t pid = pool->heap.counter_page_owners[i];
		if (pid)
			g_array_append_val(pids, pid);
	}
	return pids;
}
