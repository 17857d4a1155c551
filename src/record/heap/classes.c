// The sizes of slots. Past the first few, there are a fixed number of them to each doubling.
#include "record/heap/heap.h"

#define SMALL_STEP_BITS 3
#define PAGE_STEP_BITS 2
#define SPAN_PAGES (HEAP_SPAN_BYTES / PAGE_BYTES)
#define SHARED_PAGE_CLASSES 16 // with 32 pages or fewer

// Steps count from 1. Each of the first 2^(bits + 1) is its own size.
static uint32_t step_of(uint64_t size, unsigned bits)
{
	unsigned shift = (unsigned)(63 - __builtin_clzll((size - 1) | 1U << bits)) - bits;
	return (uint32_t)((shift << bits) + ((size - 1) >> shift) + 1);
}

static uint64_t size_of(uint32_t step, unsigned bits)
{
	unsigned shift = (unsigned)excess_u64((step - 1) >> bits, 1);
	return (uint64_t)(step - (shift << bits)) << shift;
}

uint32_t heap_small_class(uint64_t slot_bytes)
{
	return step_of((slot_bytes + HEAP_ALIGNMENT - 1) / HEAP_ALIGNMENT, SMALL_STEP_BITS);
}

// A span starts with a guard page, and each slot ends with one.
uint32_t heap_page_class(enum heap_span_kind kind, uint64_t size)
{
	uint64_t pages = page_up(size) / PAGE_BYTES + 1;
	uint32_t step = step_of(pages, PAGE_STEP_BITS);
	if (step > SHARED_PAGE_CLASSES)
		step = SHARED_PAGE_CLASSES + step_of(pages / SPAN_PAGES + 1, PAGE_STEP_BITS);
	return HEAP_SMALL_CLASSES + (kind - 1) * HEAP_PAGE_CLASSES + step;
}

enum heap_span_kind heap_class_kind(uint32_t class)
{
	return class < HEAP_SMALL_CLASSES ? HEAP_SPAN_SMALL
					  : (class - HEAP_SMALL_CLASSES) / HEAP_PAGE_CLASSES + 1;
}

uint64_t heap_class_slot_bytes(uint32_t class)
{
	if (class < HEAP_SMALL_CLASSES)
		return size_of(class, SMALL_STEP_BITS) * HEAP_ALIGNMENT;
	uint32_t step = (class - HEAP_SMALL_CLASSES) % HEAP_PAGE_CLASSES;
	return step <= SHARED_PAGE_CLASSES
		       ? size_of(step, PAGE_STEP_BITS) * PAGE_BYTES
		       : size_of(step - SHARED_PAGE_CLASSES, PAGE_STEP_BITS) * HEAP_SPAN_BYTES - PAGE_BYTES;
}
