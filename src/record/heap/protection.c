// The program's own mprotect() of heap pages. After the first, the checker probes a page before it reads it.
#include <sys/mman.h>

#include "record/heap/bounds.h"

#define FUNCTIONS(X) X(mprotect) X(pkey_mprotect)
FUNCTIONS(AS_NEXT)

void heap_protection_init(void)
{
	FUNCTIONS(AS_LOOK_UP)
}

// Keeps a sweep from running between its probe and its read. Returns whether it took HEAP_LOCK_SPANS.
static bool begin_protection_change(const void *address)
{
	if (!heap_owns_address((uint64_t)address))
		return false;
	heap.has_protected_pages = true;
	if (heap_holds_a_lock())
		return false;
	heap_lock(HEAP_LOCK_SPANS);
	return true;
}

static int end_protection_change(bool has_lock, int result)
{
	if (has_lock)
		heap_unlock(HEAP_LOCK_SPANS);
	return result;
}

INSIDE_EXPORT int mprotect(void *address, size_t size, int protection)
{
	bool has_lock = begin_protection_change(address);
	return end_protection_change(has_lock, NEXT(mprotect)(address, size, protection));
}

INSIDE_EXPORT int pkey_mprotect(void *address, size_t size, int protection, int key)
{
	bool has_lock = begin_protection_change(address);
	return end_protection_change(has_lock, NEXT(pkey_mprotect)(address, size, protection, key));
}
