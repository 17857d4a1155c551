// Bounds checks in the C library's functions. Each reports what it finds, and then does as it was asked.
//
// A function that may stop early is held only to the bytes that it needs.
#pragma once

#include <stdckdint.h>

#include "record/heap/heap.h"

#pragma GCC visibility push(hidden)

#define NEXT INSIDE_NEXT
#define AS_NEXT(name) static void *_Atomic next_##name;
// A signal's handler must not enter the loader, so each file looks its functions up at the start.
#define AS_LOOK_UP(name) (void)NEXT(name);

// How many bytes from here on are the program's. SIZE_MAX if that is not known.
HEAP_INLINE size_t heap_room_at(const void *pointer)
{
	uint64_t address = (uint64_t)pointer;
	if (!heap_holds(address) || !atomic_load_explicit(&heap.checks_calls, memory_order_relaxed))
		return SIZE_MAX;
	const struct heap_span *span = heap_span_of(address);
	uint64_t number = heap_slot_number(span, address), start, size;
	if (UNLIKELY(number >= span->slot_count))
		return SIZE_MAX;
	union heap_tag tag = heap_tag_load(span, number);
	if (UNLIKELY(tag.state != HEAP_LIVE))
		return tag.state == HEAP_UNUSED ? SIZE_MAX : 0;
	heap_extent_find(span, number, tag, &start, &size);
	return LIKELY(address - start <= size) ? size - (address - start) : 0;
}

// Reports an access that goes beyond its room.
void heap_access_check(const void *pointer, size_t size, bool is_write, const char *function,
		       struct heap_call call);
// The same for a buffer that the kernel is about to access. It also opens the guard. `pointer` may be NULL.
void heap_check_kernel_access(const void *pointer, size_t size, bool is_write, const char *function,
			      struct heap_call call);
// A string's length, up to `limit`, as a checked read.
size_t heap_length_of(const char *text, size_t limit, const char *function, struct heap_call call);

// Only in the function that the program called.
#define READS(pointer, size) heap_access_check(pointer, size, false, __func__, HEAP_CALL)
#define WRITES(pointer, size) heap_access_check(pointer, size, true, __func__, HEAP_CALL)
#define KERNEL_READS(pointer, size) heap_check_kernel_access(pointer, size, false, __func__, HEAP_CALL)
#define KERNEL_WRITES(pointer, size) heap_check_kernel_access(pointer, size, true, __func__, HEAP_CALL)
#define LENGTH(text, limit) heap_length_of(text, limit, __func__, HEAP_CALL)

// One that no block has, if it overflows.
static inline size_t heap_product(size_t count, size_t size)
{
	size_t product;
	return ckd_mul(&product, count, size) ? SIZE_MAX : product;
}

#pragma GCC visibility pop
