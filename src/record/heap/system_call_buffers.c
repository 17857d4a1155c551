// Finding and checking the buffers that a `struct heap_call_spec` describes.
#include <sys/socket.h>
#include <sys/uio.h>

#include "record/heap/system_calls.h"

struct buffer_check {
	const struct heap_call_spec *spec;
	struct heap_call call;
	bool is_after_call, has_faulted, has_overflow;
	uint64_t remaining_bytes; // of a transfer whose length is the call's result
};

// The distance from `address` to the first byte that is closed by a guard, or UINT64_MAX.
static uint64_t get_distance_to_guard(uint64_t address)
{
	struct heap_block block;
	if (!heap_block_find(&block, address) || block.span->kind < HEAP_SPAN_PROTECTED)
		return UINT64_MAX;
	bool is_open = block.tag.state == HEAP_LIVE && address >= (heap_block_low(&block) & -PAGE_BYTES);
	return is_open ? excess_u64(page_up(heap_block_high(&block)), address) : 0;
}

// Asking for more than fits is no error until more comes.
static uint64_t get_accessed_bytes(const struct buffer_check *check, struct heap_buffer_spec buffer,
				   uint64_t address, uint64_t size, uint64_t transferred_bytes)
{
	uint64_t distance = get_distance_to_guard(address);
	if (buffer.extent == HEAP_EXTENT_ALL)
		return size;
	if (buffer.extent == HEAP_EXTENT_UNKNOWN)
		return check->has_faulted && distance < size ? distance + 1 : 0;
	return check->has_faulted && distance < size ? size : transferred_bytes;
}

static void check_flat_buffer(struct buffer_check *check, struct heap_buffer_spec buffer, uint64_t address,
			      uint64_t size)
{
	uint64_t transferred_bytes =
		buffer.extent == HEAP_EXTENT_RESULT ? min_u64(size, check->remaining_bytes) : 0;
	check->remaining_bytes -= transferred_bytes;
	if (LIKELY(size <= heap_room_at((const void *)address)))
		return;
	check->has_overflow = true;
	if (check->is_after_call)
		heap_access_check((const void *)address,
				  get_accessed_bytes(check, buffer, address, size, transferred_bytes),
				  buffer.is_write, check->spec->name, check->call);
	else if (buffer.extent != HEAP_EXTENT_UNKNOWN)
		heap_open_guards(address, size);
}

// Checks a structure that points to further buffers, and returns whether it can be read.
static bool check_descriptor(struct buffer_check *check, uint64_t address, uint64_t size)
{
	struct heap_buffer_spec input = { .extent = HEAP_EXTENT_ALL };
	check_flat_buffer(check, input, address, size);
	const struct heap_thread *thread = heap_self;
	bool is_on_stack = thread && thread->stack_top - check->call.sp < thread->stack_bytes &&
			   address >= check->call.sp && address < thread->stack_top &&
			   size <= thread->stack_top - address;
	size_t block_bytes = heap_room_at((const void *)address);
	bool is_in_block = block_bytes != SIZE_MAX && size <= block_bytes && !heap.has_protected_pages;
	return is_on_stack || is_in_block || memory_probe_local(address, size);
}

static void check_iovec(struct buffer_check *check, struct heap_buffer_spec buffer, uint64_t address,
			uint64_t count)
{
	if (count > IOV_MAX || !check_descriptor(check, address, count * sizeof(struct iovec)))
		return;
	for (const struct iovec *piece = (const void *)address; count--; piece++)
		check_flat_buffer(check, buffer, (uint64_t)piece->iov_base, piece->iov_len);
}

static void check_message(struct buffer_check *check, struct heap_buffer_spec buffer,
			  const struct msghdr *message)
{
	struct heap_buffer_spec optional = { .extent = HEAP_EXTENT_UNKNOWN, .is_write = buffer.is_write };
	check_iovec(check, buffer, (uint64_t)message->msg_iov, message->msg_iovlen);
	check_flat_buffer(check, optional, (uint64_t)message->msg_name, message->msg_namelen);
	check_flat_buffer(check, optional, (uint64_t)message->msg_control, message->msg_controllen);
}

static void check_messages(struct buffer_check *check, struct heap_buffer_spec buffer, uint64_t address,
			   uint64_t count, uint64_t transferred_count)
{
	count = min_u64(count, IOV_MAX);
	if (!check_descriptor(check, address, count * sizeof(struct mmsghdr)))
		return;
	const struct mmsghdr *messages = (const void *)address;
	for (uint64_t i = 0; i < count; i++) {
		check->remaining_bytes = i < transferred_count ? messages[i].msg_len : 0;
		check_message(check, buffer, &messages[i].msg_hdr);
	}
}

// A count may be an `int`, whose register has an undefined upper half. So may the result.
static void check_buffers(struct buffer_check *check, const uint64_t *arguments, int32_t result)
{
	for (int i = 0; i < HEAP_CALL_BUFFERS && check->spec->buffers[i].layout; i++) {
		struct heap_buffer_spec buffer = check->spec->buffers[i];
		uint64_t address = arguments[buffer.address_index],
			 count = buffer.count_index == HEAP_NO_ARGUMENT
					 ? 0
					 : (uint32_t)arguments[buffer.count_index];
		// With this flag, recv() returns a length that it has not written.
		if (buffer.flags_index && arguments[buffer.flags_index] & MSG_TRUNC)
			buffer.extent = HEAP_EXTENT_UNKNOWN;
		check->remaining_bytes = result > 0 ? (uint64_t)result * buffer.element_bytes : 0;
		if (buffer.layout == HEAP_BUFFER_STRING && (!check->is_after_call || check->has_faulted))
			heap_check_string_argument((const char *)address, check->spec->name, check->call);
		else if (buffer.layout == HEAP_BUFFER_FLAT)
			check_flat_buffer(check, buffer, address,
					  buffer.fixed_bytes + count * buffer.element_bytes);
		else if (buffer.layout == HEAP_BUFFER_IOVEC)
			check_iovec(check, buffer, address, count);
		else if (buffer.layout == HEAP_BUFFER_MESSAGE &&
			 check_descriptor(check, address, sizeof(struct msghdr)))
			check_message(check, buffer, (const void *)address);
		else if (buffer.layout == HEAP_BUFFER_MESSAGES)
			check_messages(check, buffer, address, count, result > 0 ? (uint64_t)result : 0);
	}
}

void heap_check_kernel_access(const void *pointer, size_t size, bool is_write, const char *function,
			      struct heap_call call)
{
	if (LIKELY(size <= heap_room_at(pointer)))
		return;
	heap_access_check(pointer, size, is_write, function, call);
	heap_open_guards((uint64_t)pointer, size);
}

void heap_check_string_argument(const char *text, const char *function, struct heap_call call)
{
	size_t size = heap_room_at(text);
	if (size == SIZE_MAX ||
	    (heap.has_protected_pages && !memory_probe_local((uint64_t)text, min_u64(size, 1))) ||
	    strnlen(text, size) < size)
		return;
	heap_access_check(text, size + 1, false, function, call);
	heap_open_guards((uint64_t)text, size + PAGE_BYTES);
}

bool heap_check_before_call(const struct heap_call_spec *spec, const uint64_t *arguments,
			    struct heap_call call)
{
	if (!atomic_load_explicit(&heap.checks_calls, memory_order_relaxed))
		return false;
	struct buffer_check check = { spec, call };
	check_buffers(&check, arguments, 0);
	return check.has_overflow;
}

void heap_check_after_call(const struct heap_call_spec *spec, const uint64_t *arguments, int64_t result,
			   int error, struct heap_call call)
{
	struct buffer_check check = { spec, call, .is_after_call = true, .has_faulted = error == EFAULT };
	if (heap.checks_calls && (!error || check.has_faulted))
		check_buffers(&check, arguments, error ? 0 : (int32_t)result);
}
