// Running short of address space, under RLIMIT_AS or next to the program's own reservations.
//
// An allocation that the checker cannot make goes to glibc's allocator, unchecked. If that fails too, the
// program gets NULL. The report gives both, since the checker takes more address space than glibc would.
#include <malloc.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "bare_call.h"
#include "record/heap/bounds.h"

void heap_read_address_limit(void)
{
	struct rlimit limit = {};
	if (arch_system_call(SYS_prlimit64, 0, RLIMIT_AS, 0, (uint64_t)&limit, 0, 0) == 0)
		heap.address_limit_bytes = limit.rlim_cur;
}

void heap_release_address_space(void)
{
	if (heap.address_limit_bytes == RLIM_INFINITY)
		return;
	heap_pages_flush_freed();
	heap_spans_unmap_free();
}

void heap_record_failed_allocation(uint64_t size)
{
	if (heap.failed_allocation_bytes || size >= heap.address_limit_bytes ||
	    heap.address_limit_bytes == RLIM_INFINITY)
		return;
	heap.failed_allocation_bytes = size;
	heap_report_process(HEAP_RUNNING, false);
}

void *heap_allocate_unchecked(uint64_t size, uint64_t alignment, bool is_zeroed)
{
	void *pointer = heap_allocate_in_libc(size, alignment, is_zeroed);
	if (!pointer)
		heap_record_failed_allocation(size);
	else if (!heap.unchecked_blocks++)
		heap_report_process(HEAP_RUNNING, false);
	heap.has_unchecked_blocks |= pointer != NULL;
	return pointer;
}

static void apply_new_limit(void *unused)
{
	int saved_errno = errno;
	heap_read_address_limit();
	heap_release_address_space();
	errno = saved_errno;
}

// The child of a vfork shares the parent's memory, but has limits of its own.
static int handle_limit_change(int result, unsigned resource, const void *new_limit)
{
	if (result == 0 && resource == RLIMIT_AS && new_limit && heap.mode == HEAP_CHECKING &&
	    getpid() == inside_pid && !heap_holds_a_lock())
		heap_call_on_own_stack(apply_new_limit, NULL);
	return result;
}

#define DEFINE_LIMIT_FUNCTIONS(suffix) \
	static void *_Atomic next_setrlimit##suffix, *_Atomic next_prlimit##suffix; \
	INSIDE_EXPORT int setrlimit##suffix(__rlimit_resource_t resource, \
					    const struct rlimit##suffix *limit) \
	{ \
		KERNEL_READS(limit, sizeof(*limit)); \
		return handle_limit_change(INSIDE_NEXT(setrlimit##suffix)(resource, limit), resource, \
					   limit); \
	} \
	INSIDE_EXPORT int prlimit##suffix(pid_t pid, __rlimit_resource_t resource, \
					  const struct rlimit##suffix *limit, struct rlimit##suffix *old) \
	{ \
		KERNEL_READS(limit, sizeof(*limit)); \
		KERNEL_WRITES(old, sizeof(*old)); \
		return handle_limit_change(INSIDE_NEXT(prlimit##suffix)(pid, resource, limit, old), \
					   resource, limit); \
	}

DEFINE_LIMIT_FUNCTIONS()
DEFINE_LIMIT_FUNCTIONS(64)

// The child of a vfork must not enter the loader.
void heap_address_limit_init(void)
{
	(void)INSIDE_NEXT(setrlimit);
	(void)INSIDE_NEXT(setrlimit64);
	(void)INSIDE_NEXT(prlimit);
	(void)INSIDE_NEXT(prlimit64);
	heap.address_limit_bytes = RLIM_INFINITY;
	heap_read_address_limit();
}
