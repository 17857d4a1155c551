// The checker's start and end in a process.
#include <stdlib.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "record/heap/heap.h"

#define MAX_EXIT_FRAMES 12
#define EXIT_CODE_BYTES 64

struct heap heap;
static _Atomic pthread_t starter;

void heap_switch(bool is_on)
{
	heap.has_been_on |= is_on;
	heap.checks_calls = is_on && heap.poisons;
	heap.is_on = is_on;
}

static bool has_own_allocator(void)
{
	const char *definer = heap_next_definer("malloc");
	return heap_is_overridden("malloc") || heap_is_overridden("free") ||
	       !(job_is_named(definer, (const char *const[]){ "libc", "libc-2", NULL }));
}

static enum heap_mode start(void)
{
	heap_strings_init();
	heap_searches_init();
	heap_streams_init();
	heap_system_calls_init();
	heap_masks_init();
	heap_protection_init();
	heap_allocator_keep();
	heap_address_limit_init();
	heap.pool = heap_debugger_pool_make() ?: inside_pool_open();
	if (!heap.pool)
		return HEAP_FORWARDING;
	spool_pool_close_chunks(heap.pool, (uint32_t)inside_pid); // of the program before an exec
	heap_report_thread();
	heap.settings = heap.pool->heap.settings;
	heap.poisons = heap.settings.level != HEAP_LOW;
	heap.site_count = heap.first_own_site = HEAP_NO_SITE + 1;
	bool has_other = has_own_allocator();
	if (has_other || !heap_area_grow(HEAP_AREA_SITES, sizeof(struct heap_site))) {
		heap_report_process(has_other ? HEAP_OWN_ALLOCATOR : HEAP_NOT_ENTERED, true);
		return HEAP_FORWARDING;
	}
	heap.lacks_operators = !heap_operators_are_usual();
	heap_guards_init();
	heap_counters_init();
	heap_libc_rebind();
	heap_report_process(HEAP_RUNNING, true);
	heap_stacks_init();
	heap_switch(!heap.settings.starts_paused);
	return HEAP_CHECKING;
}

// Other libraries' constructors allocate before this one's has run.
bool heap_start(void)
{
	enum heap_mode mode = HEAP_UNSTARTED;
	if (environ && atomic_compare_exchange_strong(&heap.mode, &mode, HEAP_STARTING)) {
		int saved_errno = errno;
		starter = pthread_self();
		heap.mode = start();
		errno = saved_errno;
	}
	while (heap.mode == HEAP_STARTING && starter != pthread_self())
		heap_nap(100);
	return heap.mode == HEAP_CHECKING;
}

static thread_local bool is_forking __attribute__((tls_model("initial-exec")));

static void before_fork(void)
{
	is_forking = heap.mode == HEAP_CHECKING;
	if (!is_forking)
		return;
	heap_lock_all(true);
	heap.fork_count++;
}

static void after_fork_in_parent(void)
{
	if (is_forking)
		heap_unlock_all();
}

static void in_child(void)
{
	if (!is_forking)
		return;
	int saved_errno = errno;
	inside_pid = getpid();
	heap.is_forked = true;
	heap_threads_after_fork();
	heap_stacks_after_fork();
	heap_guards_after_fork();
	heap_use_after_fork();
	heap_report_after_fork();
	heap_unlock_all();
	heap_report_thread();
	heap_report_process(HEAP_RUNNING, true);
	heap_counters_after_fork();
	errno = saved_errno;
}

// The child of a vfork shares the heap, and is not its owner. An exec may fail, and the process go on.
void heap_finish(enum heap_state state, const struct arch_regs *regs)
{
	static _Atomic pid_t finished_pid;
	if (heap.mode != HEAP_CHECKING || getpid() != inside_pid || finished_pid == inside_pid)
		return;
	int saved_errno = errno, cancel_state;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	if (heap_lock_all(false)) {
		if (heap.has_been_on && !(heap.is_forked && state == HEAP_REPLACED))
			heap_sweep(UINT64_MAX, HEAP_AT_END, (struct heap_call){});
		bool searches = state == HEAP_FINISHED && !heap.is_debugged;
		const struct heap_loss *losses = searches ? heap_leaks_find(regs) : NULL;
		heap_use_finish();
		heap_report_repeats();
		heap_report_sites(losses);
		heap_world_resume();
		heap_report_process(!heap.has_been_on	  ? HEAP_NEVER_STARTED
				    : searches && !losses ? HEAP_UNSCANNED
							  : state,
				    false);
		heap_counters_set_superseded(true);
		finished_pid = state == HEAP_FINISHED ? inside_pid : finished_pid;
		heap_unlock_all();
	}
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}

void heap_resume(void)
{
	if (heap.mode != HEAP_CHECKING || getpid() != inside_pid || heap_holds_a_lock())
		return;
	int saved_errno = errno;
	heap_counters_set_superseded(false);
	heap_report_process(HEAP_RUNNING, false);
	errno = saved_errno;
}

// The frames below the program's call of the function lie over those of calls that have returned, whose stale
// pointers would hide leaks. So the search starts with the registers and the stack of that call.
static void finish_at_caller(void *function)
{
	ucontext_t context = {};
	struct arch_regs current;
	getcontext(&context);
	arch_regs_from_context(&current, &context);
	struct arch_regs regs = current;
	bool is_caller = false;
	for (int i = 0; i < MAX_EXIT_FRAMES && !is_caller; i++) {
		struct memory_own own;
		struct unwind_trail trail;
		heap_memory_init(&own, regs.value[ARCH_REG_SP]);
		is_caller = regs.value[ARCH_REG_PC] - (uint64_t)function < EXIT_CODE_BYTES;
		unwind_trail(&heap.space, &own.memory, &regs, 0, 2, &trail);
	}
	heap_finish(HEAP_FINISHED, is_caller ? &regs : &current);
}

static __attribute__((noinline)) void finish_from(void *function)
{
	if (heap.mode == HEAP_CHECKING && getpid() == inside_pid && !heap_holds_a_lock())
		heap_call_on_own_stack(finish_at_caller, function);
}

// Registered before main(), so it runs after every destructor.
static void at_exit(int status, void *exit_function)
{
	finish_from(exit_function);
}

static void at_quick_end(void)
{
	finish_from(quick_exit);
}

static __attribute__((constructor)) void process_begin(void)
{
	bool is_checking = heap_start();
	int saved_errno = errno;
	heap_exec_init();
	if (heap.pool)
		heap_register_recorder();
	errno = saved_errno;
	if (!is_checking)
		return;
	if (!heap_self)
		heap_thread_adopt();
	pthread_atfork(before_fork, after_fork_in_parent, in_child);
	on_exit(at_exit, dlsym(RTLD_NEXT, "exit"));
	at_quick_exit(at_quick_end);
	inside_fatal_watch(heap_fault_handle);
	inside_fatal_keep(SIGSEGV);
	errno = saved_errno;
}

// Shells and forked children leave this way, past the exit handlers.
INSIDE_EXPORT void _exit(int status)
{
	finish_from(_exit);
	for (;;)
		syscall(SYS_exit_group, status);
}

INSIDE_EXPORT void _Exit(int status) __attribute__((alias("_exit")));

static void recheck_modules(void *unused)
{
	struct memory_own own;
	memory_own_init(&own);
	spool_capture_recheck(&heap.space, &own.memory, true);
}

// Another library may come to lie where this one did.
INSIDE_EXPORT int dlclose(void *handle)
{
	static void *_Atomic next_dlclose;
	heap.space.trusts_residents = false;
	int failure = INSIDE_NEXT(dlclose)(handle);
	int saved_errno = errno;
	if (heap.mode == HEAP_CHECKING)
		heap_call_on_own_stack(recheck_modules, NULL);
	errno = saved_errno;
	heap.code_version += UINT64_C(1) << 48;
	return failure;
}
