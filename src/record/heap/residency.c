// Finding the pages that have contents, so that the leak search skips reserved and untouched memory.
#include <linux/ioctl.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#include "bare_call.h"
#include "record/heap/heap.h"

// PAGEMAP_SCAN(2const), from Linux 6.7. It skips the holes in the page tables.
struct pagemap_scan {
	uint64_t size, flags, start, end, walk_end, regions, region_capacity, max_pages;
	uint64_t inverted_categories, required_categories, any_categories, returned_categories;
};
struct pagemap_region {
	uint64_t start, end, categories;
};
#define PAGEMAP_SCAN_REQUEST _IOWR('f', 16, struct pagemap_scan)
#define CATEGORY_PRESENT_OR_SWAPPED (UINT64_C(3) << 3)
#define ENTRY_PRESENT_OR_SWAPPED (UINT64_C(3) << 62)
#define CHUNK_PAGES 4096

// Returns the address up to which it has looked.
static uint64_t visit_by_ioctl(const struct heap_residency_query *query, uint64_t low, uint64_t high)
{
	static struct pagemap_region regions[256];
	while (low < high) {
		struct pagemap_scan scan = { .size = sizeof(scan),
					     .start = low,
					     .end = high,
					     .regions = (uint64_t)regions,
					     .region_capacity = COUNT_OF(regions),
					     .any_categories = CATEGORY_PRESENT_OR_SWAPPED };
		int64_t count = arch_system_call(SYS_ioctl, (uint64_t)query->pagemap_fd, PAGEMAP_SCAN_REQUEST,
						 (uint64_t)&scan, 0, 0, 0);
		if (count < 0 || scan.walk_end <= low)
			break;
		for (int64_t i = 0; i < count; i++)
			query->visit(regions[i].start, regions[i].end, query->context);
		low = scan.walk_end;
	}
	return low;
}

// mincore() is many times faster than reading `pagemap`, and needs no access to /proc. It does not see swap.
static bool is_chunk_empty(uint64_t low, uint64_t page_count)
{
	static uint8_t is_resident[CHUNK_PAGES];
	return arch_system_call(SYS_mincore, low, page_count * PAGE_BYTES, (uint64_t)is_resident, 0, 0, 0) ==
		       0 &&
	       heap_bytes_are((uint64_t)is_resident, (uint64_t)is_resident + page_count, 0);
}

static void visit_chunk_by_entries(const struct heap_residency_query *query, uint64_t low,
				   uint64_t page_count)
{
	static uint64_t entries[CHUNK_PAGES];
	int64_t size =
		arch_system_call(SYS_pread64, (uint64_t)query->pagemap_fd, (uint64_t)entries,
				 page_count * sizeof(*entries), low / PAGE_BYTES * sizeof(*entries), 0, 0);
	uint64_t known_count = size > 0 ? (uint64_t)size / sizeof(*entries) : 0;
	for (uint64_t i = 0; i < page_count; i++)
		if (i >= known_count || entries[i] & ENTRY_PRESENT_OR_SWAPPED)
			query->visit(low + i * PAGE_BYTES, low + (i + 1) * PAGE_BYTES, query->context);
}

void heap_visit_touched_pages(const struct heap_residency_query *query, uint64_t low, uint64_t high)
{
	low = visit_by_ioctl(query, low, high);
	struct sysinfo host = {};
	bool trusts_mincore = high > low + CHUNK_PAGES * PAGE_BYTES &&
			      arch_system_call(SYS_sysinfo, (uint64_t)&host, 0, 0, 0, 0, 0) == 0 &&
			      host.freeswap == host.totalswap;
	for (; low < high; low += CHUNK_PAGES * PAGE_BYTES) {
		uint64_t page_count = min_u64((high - low) / PAGE_BYTES, CHUNK_PAGES);
		if (!trusts_mincore || !is_chunk_empty(low, page_count))
			visit_chunk_by_entries(query, low, page_count);
	}
}
