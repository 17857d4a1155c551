// The C library's allocation functions, with glibc's answers at the edges.
#include <malloc.h>
#include <stdlib.h>

#include "assay.h"
#include "record/heap/bounds.h"

#define FUNCTIONS(X) \
	X(malloc) \
	X(calloc) \
	X(realloc) \
	X(free) X(posix_memalign) X(memalign) X(aligned_alloc) X(valloc) X(pvalloc) X(malloc_usable_size)
FUNCTIONS(AS_NEXT)

#define EARLY_BYTES 16384

// What the loader asks for before there is an allocator to use. Each block follows its size, and is never
// reused.
static alignas(HEAP_ALIGNMENT) uint64_t early[EARLY_BYTES / sizeof(uint64_t)];

void heap_allocator_keep(void)
{
	FUNCTIONS(AS_LOOK_UP)
}

void *heap_allocate_in_libc(uint64_t size, uint64_t alignment, bool is_zeroed)
{
	if (is_zeroed)
		return NEXT(calloc)(1, size);
	return alignment > HEAP_ALIGNMENT ? NEXT(memalign)(alignment, size) : NEXT(malloc)(size);
}

void heap_free_in_libc(void *pointer)
{
	NEXT(free)(pointer);
}

// In glibc before 2.38, aligned_alloc() is memalign().
const void *heap_allocator_own(const void *next)
{
#define AS_MATCH(name) \
	if (next == next_##name) \
		return name;
	FUNCTIONS(AS_MATCH)
	return NULL;
}

static inline bool is_checking(void)
{
	return LIKELY(atomic_load_explicit(&heap.mode, memory_order_acquire) == HEAP_CHECKING) ||
	       heap_start();
}

static bool is_early(const void *pointer)
{
	return (uint64_t)pointer - (uint64_t)early < sizeof(early);
}

static void *early_allocate(size_t size)
{
	static _Atomic size_t used_words;
	size_t words = (min_u64(size, sizeof(early)) + 2 * HEAP_ALIGNMENT) / HEAP_ALIGNMENT * 2,
	       first = atomic_fetch_add(&used_words, words);
	if (first >= COUNT_OF(early) - 1 || first + words > COUNT_OF(early))
		return NULL;
	early[first + 1] = size;
	return &early[first + 2];
}

INSIDE_EXPORT void *malloc(size_t size)
{
	if (is_checking())
		return heap_allocate_plainly(size, HEAP_MALLOC, HEAP_CALL);
	return heap.mode == HEAP_FORWARDING ? INSIDE_NEXT(malloc)(size) : early_allocate(size);
}

INSIDE_EXPORT void *calloc(size_t count, size_t size)
{
	if (is_checking())
		return heap_allocate(heap_product(count, size), 0, HEAP_MALLOC, true, HEAP_CALL);
	return heap.mode == HEAP_FORWARDING ? INSIDE_NEXT(calloc)(count, size)
					    : early_allocate(heap_product(count, size));
}

INSIDE_EXPORT void free(void *pointer)
{
	if (!pointer || UNLIKELY(is_early(pointer)))
		return;
	if (is_checking())
		heap_free(pointer, HEAP_MALLOC, HEAP_CALL);
	else if (!heap_owns_address((uint64_t)pointer))
		INSIDE_NEXT(free)(pointer);
}

INSIDE_EXPORT size_t malloc_usable_size(void *pointer)
{
	struct heap_block block;
	if (is_early(pointer))
		return ((const uint64_t *)pointer)[-1];
	if (is_checking() ? heap_is_unchecked_block(pointer) : !heap_owns_address((uint64_t)pointer))
		return INSIDE_NEXT(malloc_usable_size)(pointer);
	return heap_block_find(&block, (uint64_t)pointer) && block.tag.state == HEAP_LIVE &&
			       block.start == (uint64_t)pointer
		       ? block.size
		       : 0;
}

// For a block that cannot be freed: an early one, or one from before the checker detached.
static __attribute__((noinline)) void *copy_to_new_block(void *pointer, size_t size)
{
	void *moved = size ? malloc(size) : NULL;
	return moved ? memcpy(moved, pointer, min_u64(size, malloc_usable_size(pointer))) : NULL;
}

static __attribute__((noinline)) void *reallocate_unchecked(void *pointer, size_t size)
{
	void *moved = INSIDE_NEXT(realloc)(pointer, size);
	if (!moved && size)
		heap_record_failed_allocation(size);
	return moved;
}

INSIDE_EXPORT void *realloc(void *pointer, size_t size)
{
	if (UNLIKELY(is_early(pointer) ||
		     (heap.mode == HEAP_FORWARDING && heap_owns_address((uint64_t)pointer))))
		return copy_to_new_block(pointer, size);
	if (!is_checking())
		return heap.mode == HEAP_FORWARDING ? INSIDE_NEXT(realloc)(pointer, size)
						    : early_allocate(size);
	if (!pointer)
		return heap_allocate_plainly(size, HEAP_MALLOC, HEAP_CALL);
	if (heap_is_unchecked_block(pointer))
		return reallocate_unchecked(pointer, size);
	if (size)
		return heap_reallocate(pointer, size, HEAP_CALL);
	heap_free(pointer, HEAP_MALLOC, HEAP_CALL);
	return NULL;
}

// An alignment that is no power of two is rounded up.
static void *aligned_allocate(size_t alignment, size_t size, struct heap_call call)
{
	if (alignment > SIZE_MAX / 2 + 1) {
		errno = EINVAL;
		return NULL;
	}
	uint64_t power = heap.settings.alignment;
	while (power < alignment)
		power *= 2;
	return heap_allocate(size, power, HEAP_MALLOC, false, call);
}

INSIDE_EXPORT void *memalign(size_t alignment, size_t size)
{
	return is_checking() ? aligned_allocate(alignment, size, HEAP_CALL)
			     : INSIDE_NEXT(memalign)(alignment, size);
}

INSIDE_EXPORT void *aligned_alloc(size_t alignment, size_t size)
{
	if (!is_checking() ||
	    (next_aligned_alloc != next_memalign && (!alignment || alignment & (alignment - 1))))
		return INSIDE_NEXT(aligned_alloc)(alignment, size);
	return aligned_allocate(alignment, size, HEAP_CALL);
}

INSIDE_EXPORT int posix_memalign(void **result, size_t alignment, size_t size)
{
	if (!is_checking())
		return INSIDE_NEXT(posix_memalign)(result, alignment, size);
	if (alignment < sizeof(void *) || alignment & (alignment - 1))
		return EINVAL;
	void *pointer = aligned_allocate(alignment, size, HEAP_CALL);
	if (pointer)
		*result = pointer;
	return pointer ? 0 : ENOMEM;
}

INSIDE_EXPORT void *valloc(size_t size)
{
	return is_checking() ? aligned_allocate(PAGE_BYTES, size, HEAP_CALL) : INSIDE_NEXT(valloc)(size);
}

INSIDE_EXPORT void *pvalloc(size_t size)
{
	return is_checking() ? aligned_allocate(PAGE_BYTES, max_u64(page_up(size), size), HEAP_CALL)
			     : INSIDE_NEXT(pvalloc)(size);
}

// Programs read their own use from this, and the C library's heap is empty.
INSIDE_EXPORT struct mallinfo mallinfo(void)
{
	static void *_Atomic next_mallinfo;
	if (!is_checking())
		return ((struct mallinfo (*)(void))inside_next(&next_mallinfo, "mallinfo"))();
	return (struct mallinfo){ .arena = (int)heap_use_now(), .uordblks = (int)heap_use_now() };
}

#if __GLIBC_PREREQ(2, 33)
INSIDE_EXPORT struct mallinfo2 mallinfo2(void)
{
	static void *_Atomic next_mallinfo2;
	return is_checking() ? (struct mallinfo2){ .arena = heap_use_now(), .uordblks = heap_use_now() }
			     : NEXT(mallinfo2)();
}
#endif

// How the functions of assay.h get here. glibc ignores an option that it does not know.
INSIDE_EXPORT int mallopt(int option, int value)
{
	static void *_Atomic next_mallopt;
	if (option != ASSAY_HEAP_OPTION || !is_checking())
		return INSIDE_NEXT(mallopt)(option, value);
	heap_switch(value);
	return 1;
}
