// Bounds checks on the buffers of system calls. The kernel raises no signal at a guard page: the call fails
// with EFAULT or transfers less, and the error would go unseen.
//
// A call whose buffers all fit in their blocks is passed on as a tail call. For any other, the guard is
// opened first if the buffer's length is known, and the result then shows how far the kernel went.
#pragma once

#include "record/heap/bounds.h"

#pragma GCC visibility push(hidden)

#define HEAP_CALL_ARGUMENTS 6
#define HEAP_CALL_BUFFERS 4
#define HEAP_NO_ARGUMENT UINT8_MAX

enum heap_buffer_layout {
	HEAP_BUFFER_NONE,
	HEAP_BUFFER_STRING,
	HEAP_BUFFER_FLAT,
	HEAP_BUFFER_IOVEC,
	HEAP_BUFFER_MESSAGE,  // struct msghdr
	HEAP_BUFFER_MESSAGES, // struct mmsghdr
};

// How much of a buffer a successful call has accessed.
enum heap_buffer_extent {
	HEAP_EXTENT_ALL,
	HEAP_EXTENT_RESULT,  // as many elements as it returns
	HEAP_EXTENT_UNKNOWN, // so only EFAULT shows an error
};

// A flat buffer has `fixed_bytes`, and `element_bytes` for each that the argument `count_index` counts.
struct heap_buffer_spec {
	uint8_t layout, extent; // the enums above
	bool is_write;
	uint8_t address_index, count_index;
	uint8_t flags_index; // of recv(), or 0
	uint16_t element_bytes, fixed_bytes;
};

struct heap_call_spec {
	const char *name;
	int number; // of the system call, or -1
	struct heap_buffer_spec buffers[HEAP_CALL_BUFFERS];
};

// Reports bad strings. Returns whether any other buffer exceeds its block.
bool heap_check_before_call(const struct heap_call_spec *spec, const uint64_t *arguments,
			    struct heap_call call);
// `error` is the call's errno, or 0.
void heap_check_after_call(const struct heap_call_spec *spec, const uint64_t *arguments, int64_t result,
			   int error, struct heap_call call);

#pragma GCC visibility pop
