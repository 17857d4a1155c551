// Where blocks lie, and how an address leads to one.
//
// The heap starts at a fixed address, and is cut into spans. A span holds equal slots, and a
// slot holds one block between two fences. All that is known of a block is kept elsewhere, so no stray write
// can mislead the checker: 8 bytes for a small block, and a `struct heap_run` for one that has pages to
// itself.
//
//   small slot:  fence | block | fence
//   page slot:   unused pages | fence | block | slack | guard page   (or the block first, to guard before it)
#pragma once

#include "spool/heap.h"

#define HEAP_INLINE static inline __attribute__((always_inline))

#define HEAP_SPAN_BITS 18
#define HEAP_SPAN_BYTES (UINT64_C(1) << HEAP_SPAN_BITS)

// The checker's own memory lies just below the lowest address of a position-independent program. Each area is
// mapped as it grows. The first is mapped at the start, so that mmap() puts a huge reservation below them
// all.
enum heap_area {
	HEAP_AREA_SITES,
	HEAP_AREA_SPANS,
	HEAP_AREA_STACKS,
	HEAP_AREA_OWN,
	HEAP_AREA_SITE_INDEX,
	HEAP_AREA_FRAMES,
	HEAP_AREA_WORK,
	HEAP_AREA_TAGS, // may grow up to HEAP_AREAS_END
	HEAP_AREA_COUNT,
};
#define HEAP_AREA(area) (UINT64_C(0x551000000000) + ((uint64_t)(area) << 34))
#define HEAP_AREAS_END UINT64_C(0x555500000000)

// Slots of up to HEAP_TINY_BYTES go in steps of 16, and have the narrow fence on each side.
#define HEAP_TINY_BYTES 256
#define HEAP_NARROW_FENCE 8
#define HEAP_WIDE_FENCE 32
#define HEAP_STANDING_FENCE 128
#define HEAP_STANDING_BYTES (2 * PAGE_BYTES)
#define HEAP_STANDING_SLOTS ((HEAP_SPAN_BYTES - PAGE_BYTES) / HEAP_STANDING_BYTES) // in a span
#define HEAP_SMALL_BYTES 32768
#define HEAP_LARGE_POISON_BYTES 8192
// Threads take small slots from different spans, so that their tags do not share cache lines.
#define HEAP_ARENAS 32
#define HEAP_SMALL_CLASSES 73
#define HEAP_PAGE_CLASSES 128 // for each kind

enum heap_span_kind {
	HEAP_SPAN_SMALL,
	HEAP_SPAN_PLAIN,     // no guards
	HEAP_SPAN_PROTECTED, // closed by mprotect(), which keeps a page's contents but spends the process's
			     // mappings
	HEAP_SPAN_MARKED,    // closed by MADV_GUARD_INSTALL, which does neither
	HEAP_SPAN_STANDING,  // protected, and cut up for good
	HEAP_SPAN_MAPPED,    // only a live block's pages are mapped
	HEAP_SPAN_KINDS,
};
#define HEAP_CLASSES (HEAP_SMALL_CLASSES + (HEAP_SPAN_KINDS - 1) * HEAP_PAGE_CLASSES)

enum heap_block_state {
	HEAP_UNUSED,
	HEAP_LIVE,
	HEAP_FREED,
	HEAP_POISONED, // freed, and filled with the poison
};

#define HEAP_SITE_BITS 21
#define HEAP_SITE_MASK ((1U << HEAP_SITE_BITS) - 1)

// A block's owner changes its tag before it spoils the fences or the poison, and after it has laid them.
union heap_tag {
	uint64_t word;
	struct {
		uint64_t state : 2;	  // enum heap_block_state
		uint64_t family : 2;	  // enum heap_family
		uint64_t is_reported : 1; // its damage is known
		uint64_t extra_alignment : 3;
		uint64_t spare_bytes : 14; // of a small slot, beyond the block's size
		uint64_t allocated_at : HEAP_SITE_BITS;
		uint64_t freed_at : HEAP_SITE_BITS; // while it is live, the leak search's mark
	};
};

struct heap_run {
	_Atomic uint64_t tag;
	uint64_t start, size;
	uint32_t freed_count;  // of all blocks with pages, when this standing slot's was freed
	uint16_t wasted_bytes; // by its guard, counted against the limit
	bool is_dirty : 1;     // some of the slot's pages may not be zeros
	bool is_sample : 1;
	bool was_touched; // a page was opened, to let a bad access through
};

#define HEAP_RUN_WORDS (sizeof(struct heap_run) / sizeof(uint64_t))

// A span that is longer than HEAP_SPAN_BYTES has one slot. Its later entries repeat its first. An entry
// without `tags` is for addresses that the checker has never used, where the program may have mappings.
struct heap_span {
	alignas(64) uint64_t start; // of the first slot
	uint64_t slot_bytes;
	uint64_t reciprocal; // 2^40 / slot_bytes, or 0
	_Atomic uint64_t *tags;
	uint64_t *free_bits;
	uint32_t next, previous; // among its class's spans with a free slot; positions plus 1
	uint16_t slot_count, free_count;
	uint16_t class;
	uint8_t kind, tag_words, fence_bytes, arena;
};

#define heap_spans ((struct heap_span *)HEAP_AREA(HEAP_AREA_SPANS))
extern __attribute__((visibility("hidden"))) _Atomic uint64_t heap_used_bytes; // the spans that exist

struct heap_block {
	const struct heap_span *span;
	_Atomic uint64_t *tag_at;
	union heap_tag tag;
	uint64_t slot, start, size;
};

static inline bool heap_holds(uint64_t address)
{
	return address - HEAP_START < atomic_load_explicit(&heap_used_bytes, memory_order_acquire);
}

static inline struct heap_span *heap_span_of(uint64_t address)
{
	return &heap_spans[(address - HEAP_START) >> HEAP_SPAN_BITS];
}

static inline bool heap_owns_address(uint64_t address)
{
	return heap_holds(address) && heap_span_of(address)->tags;
}

// Not below the span's `slot_count` if the address is in no slot.
static inline uint64_t heap_slot_number(const struct heap_span *span, uint64_t address)
{
	return (address - span->start) * span->reciprocal >> 40;
}

static inline struct heap_run *heap_run_of(const struct heap_block *block)
{
	return (struct heap_run *)block->tag_at;
}

HEAP_INLINE union heap_tag heap_tag_load(const struct heap_span *span, uint64_t number)
{
	return (union heap_tag){ atomic_load_explicit(
		span->tags + (span->kind == HEAP_SPAN_SMALL ? number : number * HEAP_RUN_WORDS),
		memory_order_acquire) };
}

HEAP_INLINE void heap_extent_find(const struct heap_span *span, uint64_t number, union heap_tag tag,
				  uint64_t *start, uint64_t *size)
{
	if (LIKELY(span->kind == HEAP_SPAN_SMALL)) {
		*start = span->start + number * span->slot_bytes + span->fence_bytes;
		*size = span->slot_bytes - tag.spare_bytes;
		if (UNLIKELY(tag.extra_alignment))
			*start += -*start & (((uint64_t)HEAP_ALIGNMENT << tag.extra_alignment) - 1);
	} else {
		*start = ((const struct heap_run *)span->tags)[number].start;
		*size = ((const struct heap_run *)span->tags)[number].size;
	}
}

HEAP_INLINE void heap_block_load(struct heap_block *block, const struct heap_span *span, uint64_t number)
{
	union heap_tag tag = heap_tag_load(span, number);
	block->span = span;
	block->tag_at = span->tags + number * span->tag_words;
	block->tag = tag;
	block->slot = span->start + number * span->slot_bytes;
	heap_extent_find(span, number, tag, &block->start, &block->size);
}

// The block, live or freed, whose slot holds `address`. Takes no lock.
HEAP_INLINE bool heap_block_find(struct heap_block *block, uint64_t address)
{
	if (!heap_holds(address))
		return false;
	const struct heap_span *span = heap_span_of(address);
	uint64_t number = heap_slot_number(span, address);
	if (UNLIKELY(number >= span->slot_count))
		return false;
	heap_block_load(block, span, number);
	return block->tag.state != HEAP_UNUSED;
}

static inline void heap_tag_store(const struct heap_block *block)
{
	atomic_store_explicit(block->tag_at, block->tag.word, memory_order_release);
}

// Where the block's fences begin and end. Next to a guard there may be none.
static inline uint64_t heap_block_low(const struct heap_block *block)
{
	enum heap_span_kind kind = block->span->kind;
	return kind == HEAP_SPAN_SMALL	    ? block->slot
	       : kind == HEAP_SPAN_PLAIN    ? block->start - 2 * HEAP_WIDE_FENCE
	       : kind == HEAP_SPAN_STANDING ? max_u64(block->slot, block->start - HEAP_STANDING_FENCE)
					    : block->start & -PAGE_BYTES;
}

static inline uint64_t heap_block_high(const struct heap_block *block)
{
	enum heap_span_kind kind = block->span->kind;
	uint64_t end = block->start + block->size;
	return kind == HEAP_SPAN_SMALL	    ? block->slot + block->span->slot_bytes
	       : kind == HEAP_SPAN_PLAIN    ? end + 2 * HEAP_WIDE_FENCE
	       : kind == HEAP_SPAN_STANDING ? min_u64(page_up(end), end + HEAP_STANDING_FENCE)
					    : page_up(end);
}

// Where a freed block's poison ends.
static inline uint64_t heap_block_poison_end(const struct heap_block *block)
{
	uint64_t high = heap_block_high(block);
	return block->span->kind == HEAP_SPAN_SMALL
		       ? high
		       : min_u64(high, heap_block_low(block) + HEAP_LARGE_POISON_BYTES);
}

// How many entries of `heap_spans` a span has.
static inline uint64_t heap_span_length(const struct heap_span *span)
{
	return (span->slot_bytes >> HEAP_SPAN_BITS) + 1;
}

// Every block that is or was in use. Hold HEAP_LOCK_SPANS.
#define HEAP_EACH_BLOCK(block) \
	for (const struct heap_span *span_ = heap_spans; span_ < heap_span_of(HEAP_START + heap_used_bytes); \
	     span_ += heap_span_length(span_)) \
		for (uint64_t number_ = 0; number_ < span_->slot_count; number_++) \
			if (heap_block_load(&(block), span_, number_), (block).tag.state != HEAP_UNUSED)
