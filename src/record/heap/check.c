// Finding damage to fences and poison, and telling whose doing it is.
//
// A long overrun goes on through the slots that follow. Their damage is laid to the block where it began.
#include "record/heap/heap.h"

// Another thread may be freeing or reusing a block while it is looked at. Its damage counts only if it is
// seen this many times running, under the same tag.
#define CONFIRMATIONS 16

struct stretch {
	uint64_t low, high; // empty if there is no damage
};

void heap_fences_lay(const struct heap_block *block)
{
	heap_fill(heap_block_low(block), block->start, HEAP_FENCE);
	heap_fill(block->start + block->size, heap_block_high(block), HEAP_FENCE);
}

static struct stretch damage_within(uint64_t low, uint64_t high, uint8_t byte)
{
	if (heap_bytes_are(low, high, byte))
		return (struct stretch){};
	while (low < high && *(const volatile uint8_t *)low == byte)
		low++;
	while (low < high && *(const volatile uint8_t *)(high - 1) == byte)
		high--;
	return low < high ? (struct stretch){ low, high } : (struct stretch){};
}

// For a poisoned block, the two are the same.
static struct stretch front_damage(const struct heap_block *block)
{
	return block->tag.state == HEAP_POISONED
		       ? damage_within(heap_block_low(block), heap_block_poison_end(block), HEAP_POISON)
		       : damage_within(heap_block_low(block), block->start, HEAP_FENCE);
}

static struct stretch back_damage(const struct heap_block *block)
{
	return block->tag.state == HEAP_POISONED
		       ? front_damage(block)
		       : damage_within(block->start + block->size, heap_block_high(block), HEAP_FENCE);
}

static bool has_pattern(const struct heap_block *block)
{
	return block->tag.state == HEAP_LIVE || block->tag.state == HEAP_POISONED;
}

static bool is_damaged(const struct heap_block *block)
{
	for (int i = 0; i < CONFIRMATIONS; i++) {
		bool seems_so = front_damage(block).high ||
				(block->tag.state == HEAP_LIVE && back_damage(block).high);
		atomic_thread_fence(memory_order_acquire);
		if (!seems_so || *block->tag_at != block->tag.word)
			return false;
	}
	return true;
}

// Returns false if it was so already.
static bool mark_reported(const struct heap_block *block)
{
	union heap_tag before = block->tag, after = before;
	after.is_reported = true;
	return !before.is_reported && atomic_compare_exchange_strong(block->tag_at, &before.word, after.word);
}

void heap_damage_accept(uint64_t low, uint64_t high)
{
	struct heap_block block;
	for (; low < high && heap_holds(low); low += HEAP_NARROW_FENCE)
		if (heap_block_find(&block, low) && has_pattern(&block)) {
			mark_reported(&block);
			low = block.slot + block.span->slot_bytes - HEAP_NARROW_FENCE;
		}
}

// The nearest small slot with fences or poison, one way or the other, within the span.
static bool neighbour_find(const struct heap_block *block, int step, struct heap_block *neighbour)
{
	const struct heap_span *span = block->span;
	for (uint64_t number = heap_slot_number(span, block->slot);
	     span->kind == HEAP_SPAN_SMALL && (number += (uint64_t)step) < span->slot_count;) {
		heap_block_load(neighbour, span, number);
		if (has_pattern(neighbour))
			return true;
	}
	return false;
}

// Part of what is written may happen to equal the pattern, or be an element's padding.
static bool starts_damaged(const struct heap_block *block)
{
	return front_damage(block).low - block->slot < HEAP_NARROW_FENCE;
}

static bool ends_damaged(const struct heap_block *block)
{
	return heap_block_high(block) - back_damage(block).high < HEAP_NARROW_FENCE;
}

// Whether the damage at the end of a slot began within it, rather than coming down from the next.
static bool runs_out(const struct heap_block *block)
{
	return ends_damaged(block) && back_damage(block).low < block->start + block->size + HEAP_NARROW_FENCE;
}

// Where the damage that leaves a slot at its end stops. The slots that it crosses are marked.
static uint64_t overrun_follow(const struct heap_block *origin, uint64_t end)
{
	struct heap_block last = *origin, next;
	while (ends_damaged(&last) && neighbour_find(&last, 1, &next) && starts_damaged(&next)) {
		mark_reported(&next);
		end = (front_damage(&next).high + HEAP_NARROW_FENCE > next.start && back_damage(&next).high
			       ? back_damage(&next)
			       : front_damage(&next))
			      .high;
		last = next;
	}
	return end;
}

static void damage_report(const struct heap_block *block, enum heap_fault fault, struct stretch damage,
			  enum heap_finder finder, struct heap_call call)
{
	heap_report(&(struct heap_error){ fault, finder, block, damage.low, damage.high - damage.low, true },
		    call);
}

void heap_block_check(const struct heap_block *block, enum heap_finder finder, struct heap_call call)
{
	if (!has_pattern(block) || block->tag.is_reported || !is_damaged(block))
		return;
	struct heap_block origin = *block, other;
	while (starts_damaged(&origin) && neighbour_find(&origin, -1, &other) && runs_out(&other))
		origin = other;
	// What reaches the end of a fence but not its start is the next block's underrun.
	if (origin.slot == block->slot && !front_damage(block).high && !runs_out(block) &&
	    ends_damaged(block) && neighbour_find(block, 1, &other) && other.tag.state == HEAP_LIVE &&
	    starts_damaged(&other))
		origin = other;
	if (origin.slot != block->slot) {
		mark_reported(block);
		finder = finder == HEAP_AT_END ? finder : HEAP_IN_SWEEP;
	}
	if (!mark_reported(&origin))
		return;
	struct stretch front = front_damage(&origin), back = back_damage(&origin);
	bool is_freed = origin.tag.state == HEAP_POISONED;
	if (front.high && !is_freed) {
		if (starts_damaged(&origin) && neighbour_find(&origin, -1, &other) && ends_damaged(&other)) {
			mark_reported(&other);
			front.low = back_damage(&other).low;
		}
		damage_report(&origin, HEAP_UNDERRUN, front, finder, call);
	}
	if (back.high) {
		back.high = overrun_follow(&origin, back.high);
		damage_report(&origin, is_freed ? HEAP_USE_AFTER_FREE : HEAP_OVERRUN, back, finder, call);
	}
}

// The program may have protected the pages of its own block, and with them a fence. One that does so by a
// bare system call has asked for a page-aligned block.
static bool is_readable(const struct heap_block *block)
{
	if (!heap.has_protected_pages && (block->span->kind == HEAP_SPAN_SMALL || block->start % PAGE_BYTES ||
					  block->size % PAGE_BYTES == 0))
		return true;
	uint64_t low = heap_block_low(block), end = block->start + block->size, high = heap_block_high(block);
	if (block->tag.state == HEAP_POISONED)
		return memory_probe_local(low, heap_block_poison_end(block) - low);
	return memory_probe_local(low, block->start - low) && memory_probe_local(end, high - end);
}

void heap_sweep(uint64_t slot_count, enum heap_finder finder, struct heap_call call)
{
	static uint64_t position, number;
	if (!heap_lock_try(HEAP_LOCK_SPANS))
		return;
	for (slot_count = min_u64(slot_count, heap_slot_count()); slot_count;) {
		const struct heap_span *span = &heap_spans[position];
		for (; number < span->slot_count && slot_count; number++, slot_count--) {
			struct heap_block block;
			heap_block_load(&block, span, number);
			if (has_pattern(&block) && !block.tag.is_reported && is_readable(&block))
				heap_block_check(&block, finder, call);
		}
		if (slot_count) {
			position = (position + heap_span_length(span)) % (heap_used_bytes >> HEAP_SPAN_BITS);
			number = 0;
		}
	}
	heap_unlock(HEAP_LOCK_SPANS);
}
