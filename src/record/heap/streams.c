// Bounds checks in stdio's block transfers, which pass a large buffer straight to the kernel.
#include <stdio.h>

#include "record/heap/bounds.h"

#undef fread_unlocked
#undef fwrite_unlocked

size_t __fread_chk(void *to, size_t capacity, size_t size, size_t count, FILE *file);
size_t __fread_unlocked_chk(void *to, size_t capacity, size_t size, size_t count, FILE *file);

#define FUNCTIONS(X) \
	X(fread) X(fread_unlocked) X(__fread_chk) X(__fread_unlocked_chk) X(fwrite) X(fwrite_unlocked)
FUNCTIONS(AS_NEXT)

void heap_streams_init(void)
{
	FUNCTIONS(AS_LOOK_UP)
}

// Asking for more than fits is no error until more comes. Returns the number of bytes read.
static size_t read_past_block(typeof(fread) *read_function, void *to, size_t size, FILE *file,
			      const char *name, struct heap_call call)
{
	heap_open_guards((uint64_t)to, size);
	size_t read_bytes = read_function(to, 1, size, file);
	int saved_errno = errno;
	bool has_faulted = read_bytes < size && ferror(file) && errno == EFAULT;
	heap_access_check(to, has_faulted ? size : read_bytes, true, name, call);
	errno = saved_errno;
	return read_bytes;
}

// stdio allocates its buffers within these, so a call that fits is a tail call.
#define DEFINE_STREAM_FUNCTIONS(reader, writer) \
	INSIDE_EXPORT size_t reader(void *to, size_t size, size_t count, FILE *file) \
	{ \
		size_t total_bytes = heap_product(count, size); \
		if (total_bytes <= heap_room_at(to)) \
			return NEXT(reader)(to, size, count, file); \
		return read_past_block(NEXT(reader), to, total_bytes, file, __func__, HEAP_CALL) / size; \
	} \
	INSIDE_EXPORT size_t __##reader##_chk(void *to, size_t capacity, size_t size, size_t count, \
					      FILE *file) \
	{ \
		size_t total_bytes = heap_product(count, size); \
		if (total_bytes <= heap_room_at(to) || total_bytes > capacity) \
			return NEXT(__##reader##_chk)(to, capacity, size, count, file); \
		return read_past_block(NEXT(reader), to, total_bytes, file, #reader, HEAP_CALL) / size; \
	} \
	INSIDE_EXPORT size_t writer(const void *from, size_t size, size_t count, FILE *file) \
	{ \
		KERNEL_READS(from, heap_product(count, size)); \
		return NEXT(writer)(from, size, count, file); \
	}

DEFINE_STREAM_FUNCTIONS(fread, fwrite)
DEFINE_STREAM_FUNCTIONS(fread_unlocked, fwrite_unlocked)
