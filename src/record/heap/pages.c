// Blocks that have pages to themselves: the large, the guarded and the page-aligned.
//
// A page that is given back costs a fault to use again, which is more than most programs spend on it. So
// below the high level a freed block keeps its pages, closed: first in the quarantine, then among the warm
// slots.
#include <sys/mman.h>
#include <sys/syscall.h>

#include "bare_call.h"
#include "record/heap/heap.h"

#define QUARANTINE_SLOTS 65536
#define QUARANTINE_ADDRESS_BYTES (UINT64_C(4) << 30)
#define WARM_SLOTS 64
#define WARM_BYTES (UINT64_C(96) << 20)
#define SPARE_WARM_BYTES (UINT64_C(1) << 20)
#define DOUBTFUL_BYTES (UINT64_C(4) << 30)
#define MOVE_STEP_BYTES (UINT64_C(4) << 20)

// These are under HEAP_LOCK_PAGES.
static struct {
	uint64_t *slots;
	uint32_t first, count;
	uint64_t bytes, address_bytes;
} quarantine;
static struct {
	uint64_t slots[WARM_SLOTS]; // oldest first
	uint32_t count;
	_Atomic uint64_t bytes;
} warm;

static struct heap_block block_at(uint64_t slot)
{
	struct heap_block block;
	const struct heap_span *span = heap_span_of(slot);
	heap_block_load(&block, span, heap_slot_number(span, slot));
	return block;
}

static uint64_t held_bytes(const struct heap_block *block)
{
	return heap_run_of(block)->is_dirty ? block->span->slot_bytes - PAGE_BYTES : 0;
}

static uint64_t warm_remove(uint32_t position)
{
	uint64_t slot = warm.slots[position];
	memmove(warm.slots + position, warm.slots + position + 1, (--warm.count - position) * sizeof(slot));
	warm.bytes -= heap_span_of(slot)->slot_bytes;
	return slot;
}

// Drops the lock meanwhile.
static void warm_evict(void)
{
	struct heap_block block = block_at(warm_remove(0));
	heap_unlock(HEAP_LOCK_PAGES);
	heap_discard(block.slot, block.span->slot_bytes);
	heap_lock(HEAP_LOCK_PAGES);
	heap_run_of(&block)->is_dirty = false;
	heap_slots_give(block.span->class, &block.slot, 1);
}

static void evict_warm_slots(uint64_t kept_bytes)
{
	heap_lock(HEAP_LOCK_PAGES);
	while (warm.bytes > kept_bytes)
		warm_evict();
	heap_unlock(HEAP_LOCK_PAGES);
}

static uint64_t get_warm_limit(uint64_t coming_bytes)
{
	return excess_u64(heap.peak_bytes + heap.peak_bytes / 8, (uint64_t)heap.live_bytes + coming_bytes) +
	       SPARE_WARM_BYTES;
}

bool heap_pages_should_trim(void)
{
	return warm.bytes > get_warm_limit(0);
}

void heap_pages_trim(uint64_t coming_bytes)
{
	uint64_t limit_bytes = get_warm_limit(coming_bytes);
	if (warm.bytes > limit_bytes)
		evict_warm_slots(limit_bytes);
}

static uint64_t slot_take(uint32_t class)
{
	heap_lock(HEAP_LOCK_PAGES);
	uint64_t slot = 0;
	for (uint32_t i = warm.count; i-- && !slot;)
		if (heap_span_of(warm.slots[i])->class == class)
			slot = warm_remove(i);
	bool is_cold = !slot && heap_slots_take(class, &slot, 1);
	heap_unlock(HEAP_LOCK_PAGES);
	if (is_cold && heap_class_slot_bytes(class) > HEAP_SMALL_BYTES) {
		heap_pages_trim(heap_class_slot_bytes(class));
		heap_spans_trim();
	}
	return slot;
}

// Hold the lock, which may be dropped meanwhile.
static void slot_give(struct heap_block *block, struct heap_call call)
{
	if (block->tag.state == HEAP_POISONED) {
		heap_block_check(block, HEAP_AT_REUSE, call);
		block->tag.state = HEAP_FREED;
		heap_tag_store(block);
	}
	if (block->span->kind == HEAP_SPAN_STANDING) {
		heap_standing_give(block);
		return;
	}
	if (!heap_run_of(block)->is_dirty) {
		heap_slots_give(block->span->class, &block->slot, 1);
		return;
	}
	while (warm.count == WARM_SLOTS || warm.bytes > WARM_BYTES)
		warm_evict();
	warm.slots[warm.count++] = block->slot;
	warm.bytes += block->span->slot_bytes;
}

static uint64_t start_choose(const struct heap_block *block, const struct heap_order *order,
			     uint64_t alignment)
{
	uint64_t first = block->slot + (block->span->kind == HEAP_SPAN_PLAIN ? 2 * HEAP_WIDE_FENCE : 0);
	if (block->span->kind == HEAP_SPAN_PLAIN || order->may_grow || heap.settings.guards_before)
		return (first + alignment - 1) & -alignment;
	return (block->slot + block->span->slot_bytes - PAGE_BYTES - order->size) & -alignment;
}

static uint64_t alignment_of(const struct heap_order *order)
{
	return order->alignment ?: heap.settings.alignment;
}

static uint64_t slot_for(const struct heap_order *order, enum heap_span_kind kind)
{
	uint64_t lead_bytes = kind == HEAP_SPAN_PLAIN ? max_u64(alignment_of(order), 2 * HEAP_WIDE_FENCE)
						      : excess_u64(alignment_of(order), PAGE_BYTES);
	uint64_t room = order->size + lead_bytes + (order->may_grow ? order->size / 2 : 0);
	return slot_take(heap_page_class(kind, max_u64(room, 1)));
}

// `slot` may be 0, and `guard` NULL if nothing was spent on one.
static void *place(const struct heap_order *order, uint64_t slot, const struct heap_run *guard)
{
	if (!slot)
		return NULL;
	struct heap_block block = block_at(slot);
	enum heap_span_kind kind = block.span->kind;
	struct heap_run *run = heap_run_of(&block);
	if (heap_self->expected_slot == slot)
		heap_self->expected_slot = 0;
	bool is_open = kind == HEAP_SPAN_STANDING && !run->was_touched;
	if (UNLIKELY(run->was_touched))
		heap_guard_close(kind, slot, block.span->slot_bytes, false);
	run->was_touched = false;
	block.start = start_choose(&block, order, alignment_of(order));
	block.size = order->size;
	uint64_t first_page = heap_block_low(&block) & -PAGE_BYTES;
	if (!is_open && !heap_guard_open(kind, first_page, page_up(heap_block_high(&block)) - first_page)) {
		heap_lock(HEAP_LOCK_PAGES);
		slot_give(&block, (struct heap_call){});
		heap_unlock(HEAP_LOCK_PAGES);
		return NULL;
	}
	if (order->is_zeroed && run->is_dirty)
		heap_fill(block.start, block.start + block.size, 0);
	heap_fences_lay(&block);
	run->start = block.start;
	run->size = block.size;
	run->wasted_bytes = guard ? guard->wasted_bytes : 0;
	run->is_sample = guard && guard->is_sample;
	heap.guarded_blocks += kind != HEAP_SPAN_PLAIN;
	block.tag = order->tag;
	heap_tag_store(&block);
	return (void *)block.start;
}

// A span takes memory to describe, so the kernel is asked first about a size that it may well refuse.
static bool is_possible(uint64_t size)
{
	if (size < DOUBTFUL_BYTES)
		return true;
	int64_t mapped = arch_system_call(SYS_mmap, 0, size, PROT_READ | PROT_WRITE,
					  MAP_PRIVATE | MAP_ANONYMOUS, UINT64_MAX, 0);
	return mapped > 0 && arch_system_call(SYS_munmap, (uint64_t)mapped, size, 0, 0, 0, 0) == 0;
}

void *heap_pages_allocate(const struct heap_order *order, bool fits_small_slot)
{
	if (order->size >= HEAP_BYTES / 4 || order->alignment >= HEAP_BYTES / 4 || !is_possible(order->size))
		return NULL;
	void *pointer = heap_standing_suits(order) ? place(order, heap_standing_take(true), NULL) : NULL;
	if (pointer)
		return pointer;
	struct heap_run guard;
	enum heap_span_kind kind = heap_guard_take(order, &guard);
	if (kind != HEAP_SPAN_PLAIN && (pointer = place(order, slot_for(order, kind), &guard)))
		return pointer;
	heap_guard_return(kind, &guard);
	if (kind == HEAP_SPAN_MAPPED ||
	    (heap_standing_fits(order) && (pointer = place(order, heap_standing_take(false), NULL))))
		return pointer;
	if (order->guarding == HEAP_GUARD_ALWAYS)
		heap.unguarded_blocks++;
	return fits_small_slot ? NULL : place(order, slot_for(order, HEAP_SPAN_PLAIN), NULL);
}

static void evict_oldest_block(struct heap_call call)
{
	struct heap_block oldest = block_at(quarantine.slots[quarantine.first++ % QUARANTINE_SLOTS]);
	quarantine.count--;
	quarantine.bytes -= held_bytes(&oldest);
	quarantine.address_bytes -= oldest.span->slot_bytes;
	slot_give(&oldest, call);
}

static void quarantine_add(struct heap_block *block, struct heap_call call)
{
	quarantine.slots[(quarantine.first + quarantine.count++) % QUARANTINE_SLOTS] = block->slot;
	quarantine.bytes += held_bytes(block);
	quarantine.address_bytes += block->span->slot_bytes;
	while (quarantine.count >= QUARANTINE_SLOTS - 1 ||
	       quarantine.bytes > heap.settings.quarantine_bytes / 2 ||
	       (quarantine.count > 1 &&
		quarantine.address_bytes > heap_guard_address_room(QUARANTINE_ADDRESS_BYTES)))
		evict_oldest_block(call);
}

void heap_pages_flush_freed(void)
{
	heap_lock(HEAP_LOCK_PAGES);
	while (quarantine.count)
		evict_oldest_block((struct heap_call){});
	heap_unlock(HEAP_LOCK_PAGES);
	evict_warm_slots(0);
}

// Waits for a sweep that has read a block's tag from before its last change.
static void wait_for_sweep(void)
{
	heap_lock(HEAP_LOCK_SPANS);
	heap_unlock(HEAP_LOCK_SPANS);
}

void heap_pages_free(struct heap_block *block, struct heap_call call)
{
	enum heap_span_kind kind = block->span->kind;
	struct heap_run *run = heap_run_of(block);
	bool is_held = heap.poisons && heap.is_on && kind != HEAP_SPAN_STANDING;
	wait_for_sweep();
	// The program may have protected some of it, as it can in a block that glibc would unmap.
	if (kind == HEAP_SPAN_PLAIN && (block->start % PAGE_BYTES == 0 || heap.has_protected_pages) &&
	    block->size >= HEAP_SPAN_BYTES / 2)
		heap_guard_open(HEAP_SPAN_PROTECTED, block->slot, block->span->slot_bytes);
	run->is_dirty = kind == HEAP_SPAN_PLAIN || kind == HEAP_SPAN_STANDING ||
			(kind == HEAP_SPAN_PROTECTED && heap.settings.level != HEAP_HIGH);
	heap_guard_close(kind, block->slot, block->span->slot_bytes - (run->was_touched ? 0 : PAGE_BYTES),
			 run->is_dirty);
	heap_guard_return(kind, run);
	is_held &= held_bytes(block) <= heap.settings.quarantine_bytes / 2;
	if (is_held && kind == HEAP_SPAN_PLAIN) {
		heap_fill(heap_block_low(block), heap_block_poison_end(block), HEAP_POISON);
		block->tag.state = HEAP_POISONED;
		heap_tag_store(block);
	}
	heap_lock(HEAP_LOCK_PAGES);
	heap_standing_count_free();
	if (!heap_site_is_busy(block->tag.allocated_at))
		heap_sites[block->tag.allocated_at].page_frees++;
	quarantine.slots = quarantine.slots ?: heap_own_allocate(QUARANTINE_SLOTS * sizeof(uint64_t));
	(is_held && quarantine.slots ? quarantine_add : slot_give)(block, call);
	heap_unlock(HEAP_LOCK_PAGES);
}

bool heap_pages_resize(struct heap_block *block, uint64_t size, union heap_tag tag)
{
	enum heap_span_kind kind = block->span->kind;
	uint64_t room = block->slot + block->span->slot_bytes - PAGE_BYTES - block->start;
	if (size > room || size < room / 4 || heap_run_of(block)->wasted_bytes)
		return false;
	struct heap_block resized = *block;
	resized.size = size;
	uint64_t old_end = heap_block_high(block), new_end = heap_block_high(&resized);
	// A mapping that has been moved does not merge with a new one next to it, and must stay one to move
	// again.
	uint64_t low = heap_block_low(block);
	bool has_grown = kind == HEAP_SPAN_MAPPED && new_end > old_end &&
			 arch_system_call(SYS_mremap, low, old_end - low, new_end - low, 0, 0, 0) > 0;
	if (!has_grown && !heap_guard_open(kind, old_end, excess_u64(new_end, old_end)))
		return false;
	heap_lock(HEAP_LOCK_SPANS); // keeps sweeps out
	heap_fences_lay(&resized);
	heap_run_of(block)->size = size;
	resized.tag = tag;
	heap_tag_store(&resized);
	heap_unlock(HEAP_LOCK_SPANS);
	if (new_end < old_end && kind != HEAP_SPAN_PLAIN)
		heap_guard_close(kind, new_end, old_end - new_end, false);
	return true;
}

// Gives `block` the pages of `source`. Both tags have `is_reported`, so that no sweep reads their redzones.
static bool move_pages(const struct heap_block *block, const struct heap_block *source)
{
	uint64_t from = heap_block_low(source), to = heap_block_low(block),
		 size = heap_block_high(block) - to;
	int saved_errno = errno;
	bool has_moved =
		!heap_is_range_in_use(to, size) && mremap((void *)from, heap_block_high(source) - from, size,
							  MREMAP_MAYMOVE | MREMAP_FIXED, to) != MAP_FAILED;
	errno = saved_errno;
	return has_moved;
}

// The block keeps its offset in the page, so up to a page of redzone lies between its end and its guard.
void *heap_pages_remap(struct heap_block *source, const struct heap_order *order)
{
	if (source->span->kind != HEAP_SPAN_MAPPED || order->size >= HEAP_BYTES / 4 ||
	    (order->size > source->size && !is_possible(order->size - source->size)))
		return NULL;
	uint64_t slot =
		slot_take(heap_page_class(HEAP_SPAN_MAPPED, order->size + order->size / 2 + PAGE_BYTES));
	if (!slot)
		return NULL;
	struct heap_block block = block_at(slot), hidden = *source;
	union heap_tag free_tag = block.tag;
	struct heap_run *run = heap_run_of(&block);
	if (run->was_touched)
		heap_guard_close(HEAP_SPAN_MAPPED, slot, block.span->slot_bytes, false);
	run->was_touched = run->is_sample = false;
	run->start = block.start = slot + source->start % PAGE_BYTES;
	run->size = block.size = order->size;
	block.tag = order->tag;
	block.tag.is_reported = hidden.tag.is_reported = true;
	heap_tag_store(&block); // first, so that a leak search sees the contents at one address or the other
	heap_tag_store(&hidden);
	wait_for_sweep();
	if (!move_pages(&block, source)) {
		heap_tag_store(source);
		block.tag = free_tag;
		heap_tag_store(&block);
		heap_lock(HEAP_LOCK_PAGES);
		slot_give(&block, (struct heap_call){});
		heap_unlock(HEAP_LOCK_PAGES);
		return NULL;
	}
	heap_fences_lay(&block);
	block.tag = order->tag;
	heap_tag_store(&block);
	heap_guard_add_mapping();
	heap.guarded_blocks++;
	return (void *)block.start;
}

// Leaves the pages of `to` untouched where the source has only zeros.
static void copy_nonzero_pages(uint64_t to, uint64_t from, uint64_t size)
{
	for (uint64_t end = from + size, step; from < end; from += step, to += step) {
		step = min_u64(end, page_up(from + 1)) - from;
		if (!heap_bytes_are(from, from + step, 0))
			heap_copy(to, from, step);
	}
}

// A huge block goes a piece at a time, so that it is never in memory twice.
void heap_pages_move(uint64_t to, uint64_t from, uint64_t size)
{
	struct heap_block target;
	bool is_zeroed = heap_block_find(&target, to) && target.span->kind != HEAP_SPAN_SMALL &&
			 !heap_run_of(&target)->is_dirty;
	for (uint64_t done = 0, step; done < size; done += step) {
		step = min_u64(size - done, MOVE_STEP_BYTES);
		(is_zeroed ? copy_nonzero_pages : heap_copy)(to + done, from + done, step);
		uint64_t low = page_up(from + done), high = (from + done + step) & -PAGE_BYTES;
		if (size > MOVE_STEP_BYTES && low < high)
			heap_discard(low, high - low);
	}
}
