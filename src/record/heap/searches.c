// Bounds checks in the functions that search, measure and duplicate. Most are checked when they have
// returned, by how far they got.
#include <stdlib.h>
#include <strings.h>
#include <wchar.h>

#include "record/heap/bounds.h"

// clang-format off
#define FUNCTIONS(X) \
	X(memchr) X(memrchr) X(rawmemchr) X(memmem) X(memccpy) X(strrchr) X(strchrnul) X(strstr) \
	X(strcasestr) X(strspn) X(strcspn) X(strpbrk) X(strcasecmp) X(strncasecmp) X(strcoll) X(strdup) X(strndup) \
	X(wcslen) X(strlen) X(strnlen)
// clang-format on
FUNCTIONS(AS_NEXT)

void heap_searches_init(void)
{
	FUNCTIONS(AS_LOOK_UP)
}

// Reports only the first byte too many, since what lies beyond the block decided the rest; and nothing if a
// guard has just done so.
static __attribute__((noinline)) void reach_report(const void *start, size_t room, const char *function,
						   struct heap_call call)
{
	struct heap_block block;
	if (heap_block_find(&block, (uint64_t)start) &&
	    (block.span->kind == HEAP_SPAN_SMALL || !heap_run_of(&block)->was_touched))
		heap_access_check(start, room + 1, false, function, call);
}

HEAP_INLINE void reach_check(const void *start, size_t size, const char *function, struct heap_call call)
{
	size_t room = heap_room_at(start);
	if (UNLIKELY(size > room))
		reach_report(start, room, function, call);
}

#define REACHED(start, size) reach_check(start, size, __func__, HEAP_CALL)
#define REACHED_END(text) (heap_room_at(text) == SIZE_MAX ? (void)0 : REACHED(text, NEXT(strlen)(text) + 1))
#define WHOLE(text) (heap_room_at(text) == SIZE_MAX ? (void)0 : (void)LENGTH(text, SIZE_MAX))

INSIDE_EXPORT char *strrchr(const char *text, int letter)
{
	WHOLE(text);
	return NEXT(strrchr)(text, letter);
}

INSIDE_EXPORT char *strchr(const char *text, int letter)
{
	char *found = NEXT(strchrnul)(text, letter);
	REACHED(text, (size_t)(found - text) + 1);
	return *found == (char)letter ? found : NULL;
}

INSIDE_EXPORT void *memchr(const void *bytes, int byte, size_t size)
{
	size_t room = heap_room_at(bytes);
	void *found = NEXT(memchr)(bytes, byte, min_u64(size, room));
	if (LIKELY(found || size <= room))
		return found;
	READS(bytes, room + 1);
	return NEXT(memchr)(bytes, byte, size);
}

INSIDE_EXPORT void *memrchr(const void *bytes, int byte, size_t size)
{
	READS(bytes, size);
	return NEXT(memrchr)(bytes, byte, size);
}

INSIDE_EXPORT void *rawmemchr(const void *bytes, int byte)
{
	void *found = NEXT(rawmemchr)(bytes, byte);
	REACHED(bytes, (size_t)(found - bytes) + 1);
	return found;
}

INSIDE_EXPORT void *memmem(const void *bytes, size_t size, const void *sought, size_t sought_size)
{
	READS(bytes, size);
	READS(sought, sought_size);
	return NEXT(memmem)(bytes, size, sought, sought_size);
}

INSIDE_EXPORT void *memccpy(void *to, const void *from, int byte, size_t limit)
{
	const void *last = NEXT(memchr)(from, byte, limit);
	size_t size = last ? (size_t)(last - from) + 1 : limit;
	REACHED(from, size);
	WRITES(to, size);
	return NEXT(memccpy)(to, from, byte, limit);
}

INSIDE_EXPORT char *strchrnul(const char *text, int letter)
{
	char *found = NEXT(strchrnul)(text, letter);
	REACHED(text, (size_t)(found - text) + 1);
	return found;
}

#define FINDER(name, found_bytes) \
	INSIDE_EXPORT char *name(const char *text, const char *sought) \
	{ \
		size_t length = LENGTH(sought, SIZE_MAX); \
		char *found = NEXT(name)(text, sought); \
		if (found && length) \
			REACHED(text, (size_t)(found - text) + (found_bytes)); \
		else if (length) \
			REACHED_END(text); \
		return found; \
	}

FINDER(strstr, length)
FINDER(strcasestr, length)
FINDER(strpbrk, 1)

#define SPANNER(name) \
	INSIDE_EXPORT size_t name(const char *text, const char *letters) \
	{ \
		WHOLE(letters); \
		size_t length = NEXT(name)(text, letters); \
		REACHED(text, length + 1); \
		return length; \
	}

SPANNER(strspn)
SPANNER(strcspn)

// Neither may end, nor the two differ, within the room of both.
static void caseless_check(const char *first, const char *second, size_t limit, const char *function,
			   struct heap_call call)
{
	size_t first_room = heap_room_at(first), room = min_u64(first_room, heap_room_at(second));
	if (limit > room && NEXT(strncasecmp)(first, second, room) == 0 && NEXT(strnlen)(first, room) == room)
		heap_access_check(room == first_room ? first : second, room + 1, false, function, call);
}

INSIDE_EXPORT int strcasecmp(const char *first, const char *second)
{
	caseless_check(first, second, SIZE_MAX, __func__, HEAP_CALL);
	return NEXT(strcasecmp)(first, second);
}

INSIDE_EXPORT int strncasecmp(const char *first, const char *second, size_t limit)
{
	caseless_check(first, second, limit, __func__, HEAP_CALL);
	return NEXT(strncasecmp)(first, second, limit);
}

INSIDE_EXPORT int strcoll(const char *first, const char *second)
{
	WHOLE(first);
	WHOLE(second);
	return NEXT(strcoll)(first, second);
}

INSIDE_EXPORT size_t wcslen(const wchar_t *text)
{
	size_t count = NEXT(wcslen)(text);
	REACHED(text, (count + 1) * sizeof(*text));
	return count;
}

// The C library's own makes the block, in a tail call, so that its stack has no frame of this library's.
INSIDE_EXPORT char *strdup(const char *text)
{
	WHOLE(text);
	return NEXT(strdup)(text);
}

INSIDE_EXPORT char *strndup(const char *text, size_t limit)
{
	LENGTH(text, limit);
	return NEXT(strndup)(text, limit);
}
