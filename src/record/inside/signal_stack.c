// The recorder's signal stack, and its coexistence with the program's.
//
// The kernel knows one signal stack a thread. The program's own replaces the recorder's, and then
// receives the frames of the recorder's signals too. So the recorder's handlers leave it at once, and are not
// nested in the program's handlers on a small one.
#include <sys/syscall.h>

#include "arch/frame.h"
#include "bare_call.h"
#include "record/inside/inside.h"

// A smaller stack may not hold one signal frame, so the recorder's is used in its place.
#define MIN_USABLE_BYTES (6 * 1024)
// A smaller stack may not hold a second frame.
#define MIN_NESTING_BYTES (64 * 1024)

static thread_local struct {
	stack_t recorder; // `ss_sp` is NULL if there is none
	stack_t hidden;	  // what the program has set, while the recorder's is in force
} stacks __attribute__((tls_model("initial-exec")));

static uint64_t deferrable_signals;
static _Atomic uint64_t deferred_signals;

static bool exchange_stack(const stack_t *stack, stack_t *old)
{
	return syscall(SYS_sigaltstack, stack, old) == 0;
}

static bool is_recorder_stack(const stack_t *stack)
{
	return stack->ss_sp && stack->ss_sp == stacks.recorder.ss_sp;
}

void inside_signal_stack_defer(int signal)
{
	deferrable_signals |= UINT64_C(1) << (signal - 1);
}

uint64_t inside_signal_stack_get_deferred(void)
{
	return deferred_signals;
}

static void defer_in_installed_handlers(void)
{
	if (atomic_exchange(&deferred_signals, deferrable_signals) == deferrable_signals)
		return;
	for (uint64_t signal = 1; signal < NSIG; signal++) {
		struct inside_action action = {};
		arch_system_call(SYS_rt_sigaction, signal, 0, (uint64_t)&action, sizeof(action.mask), 0, 0);
		if (!(action.flags & SA_ONSTACK) || (uintptr_t)action.handler <= (uintptr_t)SIG_IGN)
			continue;
		action.mask |= deferrable_signals;
		arch_system_call(SYS_rt_sigaction, signal, (uint64_t)&action, 0, sizeof(action.mask), 0, 0);
	}
}

// Acts on the stack that the program has just set.
static void follow_program_stack(void)
{
	stack_t current;
	if (!exchange_stack(NULL, &current) || is_recorder_stack(&current))
		return;
	bool is_usable = !(current.ss_flags & SS_DISABLE) && current.ss_size >= MIN_USABLE_BYTES;
	if (is_usable && current.ss_size < MIN_NESTING_BYTES)
		defer_in_installed_handlers();
	if (!is_usable && exchange_stack(&stacks.recorder, NULL))
		stacks.hidden = current;
}

void inside_signal_stack_install(void *base, size_t size)
{
	stacks.recorder = (stack_t){ .ss_sp = base, .ss_size = size };
	follow_program_stack();
}

bool inside_signal_stack_remove(void)
{
	stack_t current;
	if (!inside_enter())
		return false;
	bool is_removed = exchange_stack(NULL, &current) &&
			  (!is_recorder_stack(&current) || exchange_stack(&stacks.hidden, NULL));
	if (is_removed)
		stacks.recorder.ss_sp = NULL;
	inside_leave();
	return is_removed;
}

void inside_signal_stack_call(void (*function)(void *), void *argument)
{
	char *base = stacks.recorder.ss_sp;
	if (!base || (uintptr_t)__builtin_frame_address(0) - (uintptr_t)base < stacks.recorder.ss_size)
		function(argument);
	else
		arch_call_on_stack(function, argument, base + stacks.recorder.ss_size);
}

INSIDE_EXPORT int sigaltstack(const stack_t *stack, stack_t *old)
{
	if (!exchange_stack(stack, old))
		return -1;
	if (old && is_recorder_stack(old)) {
		int in_use = old->ss_flags & SS_ONSTACK;
		*old = stacks.hidden;
		old->ss_flags |= old->ss_flags & SS_DISABLE ? 0 : in_use;
	}
	if (stack && stacks.recorder.ss_sp && inside_enter()) {
		follow_program_stack();
		inside_leave();
	}
	return 0;
}
