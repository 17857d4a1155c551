// Seeing fatal signals before the program does.
//
// The recorder's handler stands in front of the program's action for each fatal signal, on the thread's
// signal stack if it has one. It does not call the program's handler. It puts the program's action back and
// lets the signal happen again, so that the kernel delivers it, or dumps core, just as it would have.
#include <sys/syscall.h>

#include "record/inside/inside.h"
#include "spool/capture.h"

static const int fatal_signals[] = { SPOOL_CRASH_SIGNALS };
static struct sigaction program_actions[COUNT_OF(fatal_signals)];
static inside_fatal_watcher *_Atomic watcher;
static void *_Atomic next_sigaction, *_Atomic next_signal, *_Atomic next___sysv_signal;
static atomic_bool is_locked, is_watching;
static _Atomic unsigned let_through; // one bit a signal
static int kept_signal;

_Atomic uint64_t inside_handled_signals, inside_onstack_signals;

static void note_handler(int signal, sighandler_t handler, int flags)
{
	if (signal < 1 || signal >= NSIG || handler == SIG_DFL || handler == SIG_IGN)
		return;
	inside_handled_signals |= UINT64_C(1) << (signal - 1);
	if (flags & SA_ONSTACK)
		inside_onstack_signals |= UINT64_C(1) << (signal - 1);
}

static int position_of(int signal)
{
	for (int i = 0; watcher && i < (int)COUNT_OF(fatal_signals); i++)
		if (fatal_signals[i] == signal)
			return i;
	return -1;
}

static void on_fatal_signal(int signal, siginfo_t *info, void *context);

// Installs an action of the program's, with the signals that must wait on a small signal stack blocked.
static int install_program_action(int signal, const struct sigaction *action, struct sigaction *old)
{
	uint64_t deferred = inside_signal_stack_get_deferred();
	struct sigaction masked;
	if (deferred && action && action->sa_flags & SA_ONSTACK) {
		masked = *action;
		masked.sa_mask.__val[0] |= deferred; // sigaddset() refuses the signals that glibc reserves
		action = &masked;
	}
	return INSIDE_NEXT(sigaction)(signal, action, old);
}

static void front_install(int position)
{
	if (!is_watching)
		return;
	struct sigaction action = { .sa_sigaction = on_fatal_signal,
				    .sa_flags = SA_SIGINFO | SA_ONSTACK |
						(program_actions[position].sa_flags & SA_RESTART) };
	memset(&action.sa_mask, 0xff, sizeof(action.sa_mask)); // sigfillset() leaves out the sampling signal
	INSIDE_NEXT(sigaction)(fatal_signals[position], &action, NULL);
}

// Runs with the program's flags and mask, so the kernel has chosen the stack and blocked the signals for it.
static void on_kept_signal(int signal, siginfo_t *info, void *context)
{
	int saved_errno = errno, position = position_of(signal);
	struct sigaction *action = &program_actions[position];
	void (*handler)(int, siginfo_t *, void *) = action->sa_sigaction;
	if (action->sa_flags & (int)SA_RESETHAND)
		action->sa_handler = SIG_DFL;
	front_install(position);
	errno = saved_errno;
	if ((uintptr_t)handler > (uintptr_t)SIG_IGN)
		handler(signal, info, context);
}

static bool is_own(const struct sigaction *action)
{
	return action->sa_sigaction == on_fatal_signal || action->sa_sigaction == on_kept_signal;
}

static void on_fatal_signal(int signal, siginfo_t *info, void *context)
{
	int saved_errno = errno, position = position_of(signal);
	if (watcher(info, context, program_actions[position].sa_handler == SIG_DFL)) {
		errno = saved_errno;
		return;
	}
	struct sigaction action = program_actions[position];
	if (signal == kept_signal && action.sa_handler != SIG_DFL) {
		action.sa_sigaction = on_kept_signal;
		action.sa_flags &= ~(int)SA_RESETHAND;
	} else {
		let_through |= 1U << position;
	}
	install_program_action(signal, &action, NULL);
	// A faulting instruction runs again. Anything else is sent again, as it came.
	bool repeats = info->si_code > 0 && signal != SIGSYS &&
		       !(signal == SIGBUS && info->si_code == BUS_MCEERR_AO);
	if (!repeats)
		syscall(SYS_rt_tgsigqueueinfo, getpid(), syscall(SYS_gettid), signal, info);
	errno = saved_errno;
}

// Takes the action now in force as the program's, and stands in front of it. An ignored signal is left
// alone, because an exec would keep that but reset a handler.
static void watch(int position)
{
	struct sigaction action;
	INSIDE_NEXT(sigaction)(fatal_signals[position], NULL, &action);
	if (is_own(&action))
		return;
	program_actions[position] = action;
	if (action.sa_handler != SIG_IGN)
		front_install(position);
}

void inside_fatal_watch(inside_fatal_watcher *new_watcher)
{
	watcher = new_watcher;
	is_watching = true;
	(void)INSIDE_NEXT(signal);
	(void)INSIDE_NEXT(__sysv_signal);
	for (int i = 0; i < (int)COUNT_OF(fatal_signals); i++)
		watch(i);
}

void inside_fatal_unwatch(void)
{
	if (!atomic_exchange(&is_watching, false))
		return;
	for (size_t i = 0; i < COUNT_OF(fatal_signals); i++) {
		struct sigaction action;
		INSIDE_NEXT(sigaction)(fatal_signals[i], NULL, &action);
		if (is_own(&action))
			INSIDE_NEXT(sigaction)(fatal_signals[i], &program_actions[i], NULL);
	}
}

void inside_fatal_keep(int signal)
{
	kept_signal = signal;
}

void inside_fatal_rearm(void)
{
	if (LIKELY(!let_through) || atomic_exchange(&is_locked, true))
		return;
	unsigned signals = atomic_exchange(&let_through, 0);
	for (int i = 0; i < (int)COUNT_OF(fatal_signals); i++)
		if (signals >> i & 1)
			watch(i);
	is_locked = false;
}

INSIDE_EXPORT int sigaction(int signal, const struct sigaction *action, struct sigaction *old)
{
	int position = position_of(signal);
	if (action)
		note_handler(signal, action->sa_handler, action->sa_flags);
	if (install_program_action(signal, action, old) != 0)
		return -1;
	if (position >= 0 && old && is_own(old))
		*old = program_actions[position];
	if (old)
		old->sa_mask.__val[0] &= ~inside_signal_stack_get_deferred();
	if (position < 0 || !action || !inside_enter())
		return 0;
	// The child of a vfork, or a thread that meets another here, leaves the program's action in force.
	if (getpid() == inside_pid && !atomic_exchange(&is_locked, true)) {
		watch(position);
		is_locked = false;
	}
	inside_leave();
	return 0;
}

// The older calls do not go through sigaction(), and would show the recorder's handler.
static sighandler_t handler_replace(sighandler_t (*set)(int, sighandler_t), int signal, sighandler_t handler)
{
	int position = position_of(signal);
	note_handler(signal, handler, 0);
	sighandler_t old = set(signal, handler);
	if (position < 0 || old == SIG_ERR)
		return old;
	if (is_own(&(struct sigaction){ .sa_handler = old }))
		old = program_actions[position].sa_handler;
	struct sigaction action;
	sigaction(signal, NULL, &action);
	sigaction(signal, &action, NULL);
	return old;
}

INSIDE_EXPORT sighandler_t signal(int signal_number, sighandler_t handler)
{
	return handler_replace(INSIDE_NEXT(signal), signal_number, handler);
}

// What signal() stands for under -std=c11.
INSIDE_EXPORT sighandler_t __sysv_signal(int signal_number, sighandler_t handler)
{
	return handler_replace(INSIDE_NEXT(__sysv_signal), signal_number, handler);
}

// glibc's return trampoline has the frame information that lets a cancellation unwind through a handler.
// The kernel shows it for any signal that glibc has set, even to the action it already had.
struct inside_action inside_action_make(void (*handler)(int, siginfo_t *, void *))
{
	enum {
		HAS_RESTORER = 0x04000000
	};
	struct sigaction same;
	struct inside_action found;
	INSIDE_NEXT(sigaction)(SIGSEGV, NULL, &same);
	INSIDE_NEXT(sigaction)(SIGSEGV, &same, NULL);
	syscall(SYS_rt_sigaction, SIGSEGV, NULL, &found, sizeof(found.mask));
	return (struct inside_action){ handler,
				       (found.flags & HAS_RESTORER) | SA_SIGINFO | SA_RESTART | SA_ONSTACK,
				       found.restorer, UINT64_MAX };
}
