// C++'s replaceable `operator new` and `operator delete`, by their names in the Itanium ABI.
//
// When there is no memory, the C++ library's own operator is called, which tries the program's handler and
// throws. If the program replaces any operator, all go to that library, whose defaults call each other as the
// standard says.
#include <malloc.h>
#include <stdlib.h>

#include "record/heap/heap.h"

// X(name, family, whether its second argument is an alignment)
#define NEWS(X, stem, family) \
	X(stem, family, false) \
	X(stem##RKSt9nothrow_t, family, false) \
	X(stem##St11align_val_t, family, true) X(stem##St11align_val_tRKSt9nothrow_t, family, true)
#define DELETES(X, stem, family) \
	NEWS(X, stem, family) X(stem##m, family, false) X(stem##mSt11align_val_t, family, false)
#define ALL_NEWS(X) NEWS(X, _Znwm, HEAP_NEW) NEWS(X, _Znam, HEAP_NEW_ARRAY)
#define ALL_DELETES(X) DELETES(X, _ZdlPv, HEAP_NEW) DELETES(X, _ZdaPv, HEAP_NEW_ARRAY)

// Each has at most three arguments, all in general registers.
typedef void *operator_function(uint64_t first, uint64_t second, uint64_t third);

bool heap_operator_is_replaceable(const char *name)
{
#define AS_NAME(symbol, family, is_aligned) #symbol,
	static const char *const names[] = { ALL_NEWS(AS_NAME) ALL_DELETES(AS_NAME) };
	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (strcmp(name, names[i]) == 0)
			return true;
	return false;
}

// A C program may have opened the C++ library for a plug-in alone.
static operator_function *next_operator(void *_Atomic *kept, const char *name)
{
	static const char *const runtimes[] = { "libstdc++.so.6", "libc++abi.so.1", "libc++.so.1" };
	if (!*kept)
		*kept = dlsym(RTLD_NEXT, name);
	for (size_t i = 0; !*kept && i < COUNT_OF(runtimes); i++) {
		void *runtime = dlopen(runtimes[i], RTLD_LAZY | RTLD_NOLOAD);
		*kept = runtime ? dlsym(runtime, name) : NULL;
	}
	return *kept;
}

static inline bool is_checking(void)
{
	return (LIKELY(heap.mode == HEAP_CHECKING) || heap_start()) && !heap.lacks_operators;
}

// The C++ library's operator gets its block from malloc().
static void *family_set(void *pointer, enum heap_family family)
{
	struct heap_block block;
	if (is_checking() && heap_block_find(&block, (uint64_t)pointer)) {
		block.tag.family = family & 3;
		heap_tag_store(&block);
	}
	return pointer;
}

// With no C++ library to be found, the caller has one linked in, and its operators would have used malloc().
static void *new_forward(void *_Atomic *kept, const char *name, uint64_t size, uint64_t second,
			 uint64_t third, bool is_aligned)
{
	operator_function *next = next_operator(kept, name);
	void *pointer = next ? next(size, second, third) : is_aligned ? memalign(second, size) : malloc(size);
	if (!pointer && !strstr(name, "nothrow"))
		abort();
	return pointer;
}

#define AS_NEW(symbol, family, is_aligned) \
	INSIDE_EXPORT operator_function symbol; \
	void *symbol(uint64_t size, uint64_t second, uint64_t third) \
	{ \
		static void *_Atomic next; \
		void *pointer = !is_checking() ? NULL \
				: (is_aligned) ? heap_allocate(size, second, family, false, HEAP_CALL) \
					       : heap_allocate_plainly(size, family, HEAP_CALL); \
		return pointer \
			       ?: family_set(new_forward(&next, #symbol, size, second, third, is_aligned), \
					     family); \
	}

#define AS_DELETE(symbol, family, is_aligned) \
	INSIDE_EXPORT void symbol(void *pointer, uint64_t second, uint64_t third); \
	void symbol(void *pointer, uint64_t second, uint64_t third) \
	{ \
		static void *_Atomic next; \
		if (!is_checking() && next_operator(&next, #symbol)) \
			((operator_function *)next)((uint64_t)pointer, second, third); \
		else if (!is_checking()) \
			free(pointer); \
		else if (pointer) \
			heap_free(pointer, family, HEAP_CALL); \
	}

ALL_NEWS(AS_NEW)
ALL_DELETES(AS_DELETE)
