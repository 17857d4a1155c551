// Leaving a process that installs a seccomp filter which forbids one of the checker's system calls.
//
// New blocks then come from glibc's allocator. The checker's stay where they are, and freeing one does
// nothing.
#include <sys/syscall.h>

#include "record/heap/heap.h"

static const int system_calls[] = {
	SYS_access,  SYS_fstat,	    SYS_futex,	  SYS_getcwd,	SYS_getdents64, SYS_ioctl,
	SYS_kill,    SYS_lseek,	    SYS_mincore,  SYS_mprotect, SYS_mremap,	SYS_msync,
	SYS_munlock, SYS_prlimit64, SYS_readlink, SYS_sysinfo,	SYS_tgkill,	SYS_exit_group,
};

// No handler is left to let a bad access through.
static void open_all_guards(void)
{
	for (uint64_t offset = 0, size; offset < heap_used_bytes; offset += size) {
		const struct heap_span *span = heap_span_of(HEAP_START + offset);
		size = heap_span_length(span) * HEAP_SPAN_BYTES;
		if (span->slot_count && span->kind >= HEAP_SPAN_PROTECTED && span->kind != HEAP_SPAN_MAPPED) {
			heap_guard_open(HEAP_SPAN_PROTECTED, HEAP_START + offset, size);
			heap_guard_open(HEAP_SPAN_MARKED, HEAP_START + offset, size);
		}
	}
}

static void finish_and_forward(void *unused)
{
	heap_finish(HEAP_DETACHED, NULL);
	heap_switch(false);
	heap.mode = HEAP_FORWARDING;
	open_all_guards();
	// Alone, the program would have an arena by now, and might need no further system call for it.
	heap_free_in_libc(heap_allocate_in_libc(1, 0, false));
}

static void detach_checker(void)
{
	if (heap.mode == HEAP_CHECKING)
		heap_call_on_own_stack(finish_and_forward, NULL);
}

static void check_failed_system_call(long number, const uint64_t arguments[6], uint64_t sp, uint64_t fp)
{
	heap_check_faulted_system_call(number, arguments, (struct heap_call){ sp, fp });
}

void heap_register_recorder(void)
{
	inside_register_recorder(&(struct inside_recorder){ .pool = heap.pool,
							    .system_calls = system_calls,
							    .system_call_count = COUNT_OF(system_calls),
							    .detach = detach_checker,
							    .on_efault = check_failed_system_call,
							    .reserved_start = HEAP_AREA(0),
							    .reserved_end = HEAP_AREAS_END });
}
