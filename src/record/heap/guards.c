// Making pages unreadable, within what the kernel and the host's memory allow.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "bare_call.h"
#include "record/heap/heap.h"

// From Linux 6.13.
#define GUARD_INSTALL 102
#define GUARD_REMOVE 103

// As glibc's, whose largest blocks are always mappings of their own.
#define MAPPED_FROM_BYTES (UINT64_C(32) << 20)
// A marked page takes a page-table entry, even if it is never touched.
#define MARKED_UP_TO_BYTES (UINT64_C(1) << 20)
#define USUAL_MAP_COUNT 65530
// Sampled blocks may waste this much, and a share of the heap.
#define SAMPLE_BYTES (UINT64_C(1) << 20)
#define SAMPLE_SHARE 32
#define MAPS_PER_BLOCK 2
// About what a guard costs from allocation to free. Busy sites' guards may take a share of the time.
#define GUARD_NS (10 * NS_PER_US)
#define GUARD_PAGE_NS 120
#define TIME_SHARE 25
// For a block this large, a guard costs less than fresh pages in another kind of slot would.
#define ALWAYS_AFFORDABLE_BYTES (UINT64_C(1) << 20)
#define SAVED_UP_NS (100 * NS_PER_MS)

static bool has_marks, has_mpi;
// A standing slot and its guard are then one mapping, and a row of them opens in one call.
static bool stands_on_marks;
static uint64_t max_standing_maps;
static _Atomic int64_t spare_maps, inherited_maps;
static int64_t map_allowance;
static _Atomic uint64_t wasted_bytes, sampled_bytes;

static bool advise(uint64_t address, uint64_t size, uint64_t advice)
{
	return arch_system_call(SYS_madvise, address, size, advice, 0, 0, 0) == 0;
}

static bool protect(uint64_t address, uint64_t size, uint64_t protection)
{
	return arch_system_call(SYS_mprotect, address, size, protection, 0, 0, 0) == 0;
}

// Guards take a quarter of the mappings. At the high level they take half, or without marks three quarters.
void heap_guards_init(void)
{
	char text[32];
	uint64_t limit = proc_read(AT_FDCWD, "/proc/sys/vm/max_map_count", text, sizeof(text))
				 ? proc_labelled(text, "", 10)
				 : USUAL_MAP_COUNT;
	has_marks = advise(HEAP_START, 0, GUARD_INSTALL);
	spare_maps = map_allowance = (int64_t)(limit / 4 *
					       (heap.settings.level != HEAP_HIGH ? 1
						: has_marks			 ? 2
										 : 3));
	max_standing_maps = limit / 2 / 8 * 7;
	has_mpi = job_rank(environ, 0);
}

// The mappings that a child inherits never join up again.
void heap_guards_after_fork(void)
{
	inherited_maps = map_allowance - spare_maps;
	heap.guarded_blocks = heap.unguarded_blocks = 0;
}

static bool maps_take(int64_t count)
{
	if (atomic_fetch_sub(&spare_maps, count) - inherited_maps > count)
		return true;
	spare_maps += count;
	return false;
}

// Other kinds of span round a block's size up, and stay mapped after it is freed. Under RLIMIT_AS they get
// only a fraction of the address space.
static bool should_map_separately(uint64_t size)
{
	uint64_t needed_bytes = heap_get_page_span_bytes() + size;
	return size >= MAPPED_FROM_BYTES ||
	       (size >= HEAP_SMALL_BYTES && heap_guard_address_room(needed_bytes) < needed_bytes &&
		spare_maps > inherited_maps);
}

static enum heap_span_kind kind_choose(uint64_t size)
{
	if (has_marks && heap.settings.level == HEAP_HIGH && size <= MARKED_UP_TO_BYTES)
		return HEAP_SPAN_MARKED;
	return maps_take(MAPS_PER_BLOCK) ? HEAP_SPAN_PROTECTED
	       : has_marks		 ? HEAP_SPAN_MARKED
					 : HEAP_SPAN_PLAIN;
}

static bool can_waste(uint64_t size, bool is_sample)
{
	return !size || (wasted_bytes + size <= heap_guard_address_room(heap.pool->heap.guard_limit_bytes) &&
			 (!is_sample ||
			  (int64_t)sampled_bytes < (int64_t)SAMPLE_BYTES + heap.live_bytes / SAMPLE_SHARE));
}

enum heap_span_kind heap_guard_take(const struct heap_order *order, struct heap_run *run)
{
	run->is_sample = order->guarding == HEAP_GUARD_SAMPLE;
	run->wasted_bytes =
		order->size < HEAP_SMALL_BYTES ? (uint16_t)(PAGE_BYTES - order->size % PAGE_BYTES) : 0;
	bool is_wanted = order->guarding != HEAP_GUARD_NEVER;
	enum heap_span_kind kind = HEAP_SPAN_PLAIN;
	if (should_map_separately(order->size)) {
		kind = HEAP_SPAN_MAPPED;
		heap_guard_add_mapping();
	} else if (is_wanted && can_waste(run->wasted_bytes, run->is_sample)) {
		kind = kind_choose(order->size);
	}
	if (kind == HEAP_SPAN_PLAIN)
		run->wasted_bytes = 0;
	wasted_bytes += run->wasted_bytes;
	if (run->is_sample)
		sampled_bytes += run->wasted_bytes;
	return kind;
}

void heap_guard_return(enum heap_span_kind kind, const struct heap_run *run)
{
	if (kind == HEAP_SPAN_PROTECTED)
		spare_maps += MAPS_PER_BLOCK;
	if (kind == HEAP_SPAN_MAPPED)
		spare_maps++;
	wasted_bytes -= run->wasted_bytes;
	if (run->is_sample)
		sampled_bytes -= run->wasted_bytes;
}

void heap_guard_add_mapping(void)
{
	spare_maps--;
}

// A loop with a large temporary array would otherwise spend most of its time in the kernel.
bool heap_guard_is_affordable(uint64_t size)
{
	static _Atomic uint64_t paid_ns;
	if (size >= ALWAYS_AFFORDABLE_BYTES)
		return true;
	uint64_t now_ns = clock_now_ns();
	if (now_ns < paid_ns)
		return false;
	paid_ns = max_u64(paid_ns, excess_u64(now_ns, SAVED_UP_NS)) +
		  TIME_SHARE * (GUARD_NS + size / PAGE_BYTES * GUARD_PAGE_NS);
	return true;
}

bool heap_guard_has_marks(void)
{
	return has_marks;
}

bool heap_guard_stand(uint32_t span_count)
{
	stands_on_marks = span_count ? stands_on_marks : has_marks;
	uint64_t maps = (HEAP_STANDING_SLOTS + 1) * (stands_on_marks ? 1 : MAPS_PER_BLOCK),
		 size = HEAP_STANDING_SLOTS * PAGE_BYTES;
	bool is_spare = stands_on_marks == has_marks && span_count * maps < max_standing_maps &&
			can_waste(size, false) && maps_take((int64_t)maps);
	wasted_bytes += is_spare ? size : 0;
	return is_spare;
}

// Mappings with different flags do not join, and this flag means nothing for memory that is in no file.
static bool standing_cut(uint64_t span)
{
	for (uint64_t i = 0, slot = span + PAGE_BYTES; i < HEAP_STANDING_SLOTS;
	     i++, slot += HEAP_STANDING_BYTES) {
		if (stands_on_marks && !advise(slot + PAGE_BYTES, PAGE_BYTES, GUARD_INSTALL))
			return has_marks = false;
		if (!stands_on_marks || i % 2 == 0)
			advise(slot, stands_on_marks ? HEAP_STANDING_BYTES : PAGE_BYTES, MADV_RANDOM);
	}
	return true;
}

static bool standing_open(uint64_t slot, uint64_t size)
{
	uint64_t end = slot + (size + PAGE_BYTES) / HEAP_STANDING_BYTES * HEAP_STANDING_BYTES;
	if (stands_on_marks)
		return protect(slot, end - slot, PROT_READ | PROT_WRITE);
	while (slot < end && protect(slot, PAGE_BYTES, PROT_READ | PROT_WRITE))
		slot += HEAP_STANDING_BYTES;
	return slot == end;
}

static bool is_protected(enum heap_span_kind kind)
{
	return kind == HEAP_SPAN_PROTECTED || kind == HEAP_SPAN_STANDING;
}

bool heap_guard_span_map(enum heap_span_kind kind, uint64_t address, uint64_t size)
{
	if (kind == HEAP_SPAN_MAPPED)
		return !heap_is_range_in_use(address, size);
	if (!heap_map(address, size, PROT_READ | PROT_WRITE, MAP_NORESERVE))
		return false;
	if (kind == HEAP_SPAN_PROTECTED) {
		// The pieces of a mapping join up again only if it was written to before it was cut.
		*(volatile char *)address = 0;
		advise(address, PAGE_BYTES, MADV_DONTNEED);
		spare_maps--;
	}
	bool is_closed = is_protected(kind)
				 ? protect(address, size, PROT_NONE) &&
					   (kind != HEAP_SPAN_STANDING || standing_cut(address))
				 : kind != HEAP_SPAN_MARKED || advise(address, size, GUARD_INSTALL);
	if (!is_closed) {
		has_marks &= kind != HEAP_SPAN_MARKED; // as after mlockall()
		arch_system_call(SYS_munmap, address, size, 0, 0, 0, 0);
	}
	return is_closed;
}

// A mapped block is charged as glibc's is, so the kernel refuses the same sizes.
bool heap_guard_open(enum heap_span_kind kind, uint64_t address, uint64_t size)
{
	return !size || (kind == HEAP_SPAN_MAPPED     ? heap_map(address, size, PROT_READ | PROT_WRITE, 0)
			 : kind == HEAP_SPAN_STANDING ? standing_open(address, size)
			 : kind == HEAP_SPAN_PROTECTED
				 ? protect(address, size, PROT_READ | PROT_WRITE)
				 : kind != HEAP_SPAN_MARKED || advise(address, size, GUARD_REMOVE));
}

bool heap_guard_lift(enum heap_span_kind kind, uint64_t page)
{
	if (kind != HEAP_SPAN_STANDING)
		return heap_guard_open(kind, page, PAGE_BYTES);
	return protect(page, PAGE_BYTES, PROT_READ | PROT_WRITE) &&
	       (!stands_on_marks || advise(page, PAGE_BYTES, GUARD_REMOVE));
}

void heap_guard_close(enum heap_span_kind kind, uint64_t address, uint64_t size, bool keeps_contents)
{
	if (kind == HEAP_SPAN_MAPPED) {
		int saved_errno = errno;
		munmap((void *)address, size);
		errno = saved_errno;
	} else if (kind == HEAP_SPAN_MARKED) {
		if (has_mpi)
			heap_discard(address, size);
		if (!advise(address, size, GUARD_INSTALL)) {
			heap_discard(address, size);
			advise(address, size, GUARD_INSTALL);
		}
	} else {
		if (!keeps_contents)
			heap_discard(address, size);
		bool is_on_mark = kind == HEAP_SPAN_STANDING && stands_on_marks;
		if (is_on_mark && size > PAGE_BYTES)
			advise(address + PAGE_BYTES, PAGE_BYTES, GUARD_INSTALL);
		if (is_protected(kind))
			protect(address, is_on_mark ? HEAP_STANDING_BYTES : size, PROT_NONE);
	}
}

uint64_t heap_guard_address_room(uint64_t wanted_bytes)
{
	return min_u64(wanted_bytes, heap.address_limit_bytes / 16);
}
