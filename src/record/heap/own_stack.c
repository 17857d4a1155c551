// The stacks on which the checker runs its slow paths.
//
// A caller's stack may be a coroutine's or a signal handler's, with room for glibc's allocator and no more.
// Unwinding alone takes several kilobytes. Threads share the stacks, so there are only as many as there have
// been threads in a slow path at one time.
#include <sys/syscall.h>

#include "bare_call.h"
#include "record/heap/heap.h"

#define STACK_BYTES (UINT64_C(256) << 10) // the lowest page is an unmapped guard
#define MAX_STACKS 4096
#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal) - 1))
// The kernel kills a process that raises one of these while it is blocked.
#define SYNCHRONOUS_SIGNALS \
	(SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGFPE) | \
	 SIGNAL_BIT(SIGSYS) | SIGNAL_BIT(SIGTRAP) | SIGNAL_BIT(SIGABRT))
// These report an event outside the process. No runtime uses them to suspend or preempt its threads.
#define NOTIFICATION_SIGNALS \
	(SIGNAL_BIT(SIGHUP) | SIGNAL_BIT(SIGINT) | SIGNAL_BIT(SIGQUIT) | SIGNAL_BIT(SIGTERM) | \
	 SIGNAL_BIT(SIGPIPE) | SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGTSTP) | \
	 SIGNAL_BIT(SIGWINCH))

static struct {
	alignas(LINE_BYTES) atomic_bool is_taken;
	bool is_mapped;
} stacks[MAX_STACKS];
static thread_local uint32_t preferred_index __attribute__((tls_model("initial-exec")));

static uint64_t get_stack_top(uint64_t index)
{
	return HEAP_AREA(HEAP_AREA_STACKS) + (index + 1) * STACK_BYTES;
}

uint64_t heap_get_own_stack_top(uint64_t sp)
{
	uint64_t index = (sp - HEAP_AREA(HEAP_AREA_STACKS)) / STACK_BYTES;
	return index < MAX_STACKS ? get_stack_top(index) : 0;
}

static void map_stack(uint32_t index)
{
	uint64_t size = STACK_BYTES - PAGE_BYTES;
	stacks[index].is_mapped = heap_map_unlocked(get_stack_top(index) - size, size);
}

// Returns the stack's index, or MAX_STACKS if there is none.
static uint32_t take_stack(void)
{
	for (uint32_t i = 0; i < MAX_STACKS; i++) {
		uint32_t index = (preferred_index + i) % MAX_STACKS;
		if (stacks[index].is_taken || atomic_exchange(&stacks[index].is_taken, true))
			continue;
		if (!stacks[index].is_mapped)
			map_stack(index);
		if (stacks[index].is_mapped)
			return preferred_index = index;
		stacks[index].is_taken = false;
		break;
	}
	return MAX_STACKS;
}

// A garbage collector's handler scans from the interrupted stack pointer to the top of the thread's stack.
// And with the stack pointer elsewhere, the kernel takes a signal stack that is in use to be free. Blocking
// costs two system calls, which most programs are spared.
static uint64_t get_signals_to_block(void)
{
	return ((inside_handled_signals & ~NOTIFICATION_SIGNALS) | inside_onstack_signals) &
	       ~SYNCHRONOUS_SIGNALS;
}

void heap_call_on_own_stack(void (*function)(void *), void *argument)
{
	uint64_t blocked = get_signals_to_block(), old_mask;
	uint64_t sp = (uint64_t)&old_mask;
	// GDB ends a backtrace at a caller whose frame lies below its callee's.
	bool should_stay =
		heap_get_own_stack_top(sp) || (heap.is_debugged && sp < HEAP_AREA(HEAP_AREA_STACKS));
	uint32_t index = should_stay ? MAX_STACKS : take_stack();
	if (index == MAX_STACKS)
		return function(argument);
	bool has_entered = inside_enter();
	bool has_blocked = blocked && arch_system_call(SYS_rt_sigprocmask, SIG_BLOCK, (uint64_t)&blocked,
						       (uint64_t)&old_mask, sizeof(blocked), 0, 0) == 0;
	arch_call_on_stack(function, argument, (void *)get_stack_top(index));
	atomic_store_explicit(&stacks[index].is_taken, false, memory_order_release);
	if (has_blocked)
		arch_system_call(SYS_rt_sigprocmask, SIG_SETMASK, (uint64_t)&old_mask, 0, sizeof(old_mask), 0,
				 0);
	if (has_entered)
		inside_leave();
}
