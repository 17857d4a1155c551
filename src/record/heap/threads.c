// Each thread's own state. A thread frees memory until its last instruction, so nothing is done at its end: a
// new thread takes over the state of one that is found to be gone.
#include <sys/resource.h>
#include <sys/syscall.h>

#include "bare_call.h"
#include "record/heap/heap.h"

#define CACHE_BYTES (32 << 10)
#define PROBED_THREADS 4
#define SIGNAL_STACK_BYTES (128 << 10)
#define MAX_KNOWN_STACKS 4096
#define MIN_SHARE_BYTES (UINT64_C(128) << 10)
#define USUAL_SLOT_BYTES 48
#define MAX_MAIN_STACK_BYTES (UINT64_C(1) << 30)
#define ABANDONED UINT32_MAX // as a thread's id
#define UNBORN (UINT32_MAX - 1)

thread_local struct heap_thread *heap_self;

// These are under HEAP_LOCK_THREADS.
static uint32_t thread_count, stack_count;
static struct heap_thread *next_probed;
static struct heap_stack stacks[MAX_KNOWN_STACKS];

uint32_t heap_own_tid(void)
{
	return (uint32_t)arch_system_call(SYS_gettid, 0, 0, 0, 0, 0, 0);
}

uint64_t heap_get_signal_stack_top(uint64_t sp)
{
	stack_t stack = {};
	arch_system_call(SYS_sigaltstack, 0, (uint64_t)&stack, 0, 0, 0, 0);
	return sp - (uint64_t)stack.ss_sp < stack.ss_size ? (uint64_t)stack.ss_sp + stack.ss_size : 0;
}

static struct heap_thread *thread_reclaim(void)
{
	for (uint32_t i = 0; i < PROBED_THREADS && i < thread_count; i++) {
		struct heap_thread *thread = next_probed ?: heap.threads;
		next_probed = thread->next;
		if (thread->tid < UNBORN &&
		    (!thread->tid ||
		     arch_system_call(SYS_tgkill, (uint64_t)inside_pid, thread->tid, 0, 0, 0, 0) == -ESRCH))
			return thread;
	}
	return NULL;
}

// Half of the quarantine is for small blocks, and the threads share it.
static struct heap_thread *thread_create(void)
{
	uint64_t whole = heap.settings.quarantine_bytes / 2,
		 share = max_u64(whole / (thread_count + 1), min_u64(whole, MIN_SHARE_BYTES)), capacity = 16;
	while (capacity * USUAL_SLOT_BYTES < share && capacity < 1U << 30)
		capacity *= 2;
	struct heap_thread *thread = heap_own_allocate(sizeof(*thread) + capacity * sizeof(uint64_t));
	if (!thread || !heap_memos_grow(thread))
		return NULL;
	thread->quarantine =
		(struct heap_quarantine){ (uint64_t *)(thread + 1), .mask = (uint32_t)capacity - 1 };
	for (uint32_t class = 1; class < HEAP_SMALL_CLASSES; class++)
		thread->caches[class].capacity = (uint32_t)max_u64(
			min_u64(CACHE_BYTES / heap_class_slot_bytes(class), HEAP_CACHED_SLOTS), 4);
	thread->until_chores = 1;
	thread->random = thread_count;
	thread->number = (uint16_t)thread_count;
	heap_counters_add_thread(thread);
	thread->arena = thread_count % HEAP_ARENAS;
	thread->next = heap.threads;
	heap.threads = thread;
	heap.quarantine_share_bytes = share;
	heap.has_threads = thread_count++;
	return thread;
}

static struct heap_thread *thread_take(void)
{
	heap_lock(HEAP_LOCK_THREADS);
	struct heap_thread *thread = thread_reclaim() ?: thread_create();
	if (thread) {
		thread->tid = UNBORN;
		thread->stack_bytes = 0;
	}
	heap_unlock(HEAP_LOCK_THREADS);
	return thread;
}

// A signal frame takes several kilobytes, which a coroutine's stack or one that has overflowed does not have.
static void install_signal_stack(struct heap_thread *thread)
{
	thread->signal_stack = thread->signal_stack ?: heap_own_allocate(SIGNAL_STACK_BYTES);
	if (thread->signal_stack)
		inside_signal_stack_install(thread->signal_stack, SIGNAL_STACK_BYTES);
}

static void adopt_thread(void *unused)
{
	struct heap_thread *thread = heap_self = thread_take();
	if (!thread)
		return;
	thread->tid = heap_own_tid();
	install_signal_stack(thread);
	struct rlimit limit;
	if (thread->tid == (uint32_t)inside_pid && !heap.is_forked && getrlimit(RLIMIT_STACK, &limit) == 0) {
		thread->stack_top = (uint64_t)__libc_stack_end;
		thread->stack_bytes = min_u64(limit.rlim_cur, MAX_MAIN_STACK_BYTES);
	} else if (thread->tid != (uint32_t)inside_pid) {
		heap_report_thread();
	}
}

struct heap_thread *heap_thread_adopt(void)
{
	heap_call_on_own_stack(adopt_thread, NULL);
	return heap_self;
}

// The other threads may have been in the middle of anything.
void heap_threads_after_fork(void)
{
	for (struct heap_thread *thread = heap.threads; thread; thread = thread->next) {
		thread->tid = thread == heap_self ? heap_own_tid() : ABANDONED;
		thread->unchecked.allocations = thread->unchecked.allocated_bytes = 0;
	}
}

const struct heap_stack *heap_stacks_known(uint32_t *count)
{
	*count = stack_count;
	return stacks;
}

// glibc keeps the descriptor in the top page of the stack, and hands a finished thread's stack to the next.
static void stack_remember(const struct heap_thread *thread)
{
	heap_lock(HEAP_LOCK_THREADS);
	uint32_t i = 0;
	while (i < stack_count && stacks[i].top != thread->stack_top)
		i++;
	if (i < MAX_KNOWN_STACKS) {
		stacks[i] = (struct heap_stack){ thread->stack_top - thread->stack_bytes, thread->stack_top };
		stack_count += i == stack_count;
	}
	heap_unlock(HEAP_LOCK_THREADS);
}

static void *thread_main(void *argument)
{
	struct heap_thread *thread = heap_self = argument;
	thread->stack_top = (uint64_t)pthread_self();
	if (inside_enter()) {
		thread->tid = heap_own_tid();
		stack_remember(thread);
		install_signal_stack(thread);
		heap_report_thread();
		inside_leave();
	}
	argument = thread->argument;
	thread->argument = NULL;
	return thread->routine(argument);
}

INSIDE_EXPORT int pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*routine)(void *),
				 void *argument)
{
	static void *_Atomic next_pthread_create;
	struct heap_thread *thread =
		heap_start() && (heap_self || heap_thread_adopt()) ? thread_take() : NULL;
	if (!thread)
		return INSIDE_NEXT(pthread_create)(id, attributes, routine, argument);
	thread->routine = routine;
	thread->argument = argument;
	thread->stack_bytes = excess_u64(inside_stack_size(attributes), 2 * PAGE_BYTES);
	int failure = INSIDE_NEXT(pthread_create)(id, attributes, thread_main, thread);
	if (failure) {
		thread->argument = NULL;
		thread->tid = 0;
	}
	return failure;
}
