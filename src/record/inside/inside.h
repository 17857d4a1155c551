// What the preloaded recorders share.
#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

#include "spool/pool.h"

#define INSIDE_EXPORT __attribute__((visibility("default")))

static inline void *inside_next(void *_Atomic *kept, const char *name)
{
	void *next = *kept;
	if (UNLIKELY(!next))
		*kept = next = dlsym(RTLD_NEXT, name);
	return next;
}

// The definition that this library's own hides, kept in the caller's `next_NAME`. Signal-safe after its first
// use.
#define INSIDE_NEXT(name) ((typeof(&(name)))inside_next(&next_##name, #name))

extern void *__libc_stack_end; // where the kernel left argc and argv
// The process that is recorded. The child of a vfork shares its memory, but is another.
extern pid_t inside_pid;

// What this process inherited. Set by inside_pool_open().
struct inside_start {
	bool is_traced;		  // by a debugger that is itself part of the recorded command
	uint64_t proc_bytes_read; // by the recorder, which the kernel counts as the program's
};

extern struct inside_start inside_start;

// NULL if this process is not to be recorded. If that is because it inherited a seccomp filter,
// `inside_is_detached` is set. In a launcher, it does not return.
struct spool_pool *inside_pool_open(void);
// The stack that a new thread gets. `attributes` may be NULL.
size_t inside_stack_size(const pthread_attr_t *attributes);

// detach.c
// A recorder detaches before the program installs a seccomp filter that forbids one of its system calls.
// From then on it must make no system call and read no clock, in any thread or forked child.
struct inside_recorder {
	struct spool_pool *pool;
	// Every system call that the recorder makes, besides those of record/inside and unwind.
	const int *system_calls;
	size_t system_call_count;
	// Called once, while system calls are still allowed. `inside_is_detached` is set, and no other thread
	// is between inside_enter() and inside_leave(). Afterwards, the program's signal actions are
	// restored. In the child of a raw clone(2), getpid() differs from `inside_pid`.
	void (*detach)(void);
	// Optional. Sees each call of syscall(3) or prctl(2) that failed with EFAULT. `caller_sp` is the
	// caller's stack pointer before the call, and `caller_fp` its frame pointer.
	void (*on_efault)(long number, const uint64_t arguments[6], uint64_t caller_sp, uint64_t caller_fp);
	// Optional. The recorder's fixed address range, which mlockall() leaves unlocked.
	uint64_t reserved_start, reserved_end;
};

extern struct inside_recorder inside_recorder; // zero until inside_register_recorder()
extern atomic_bool inside_is_detached;

void inside_register_recorder(const struct inside_recorder *recorder);
// Brackets recorder code that makes system calls. Returns false, and needs no inside_leave(), once detached.
// They nest, and are signal-safe. A death between them is reported as Assay's fault.
[[nodiscard]] bool inside_enter(void);
void inside_leave(void);
uint32_t inside_get_entry_depth(void);
// Stops recording from inside this process, and writes a SPOOL_DETACHED record.
void inside_detach(enum spool_detach_reason reason);

// environment.c
void inside_environment_remove_recorder(char *const *environment);
// Call it before an exec or a spawn. If this process can no longer read the recorder's library, as after a
// chroot or a change of user, it removes the library from `environment`, so that the loader prints no error.
void inside_environment_prepare_exec(char *const *environment);

// seccomp.c
// Whether a process that has `filter_count` filters may run the recorder of the pool at `pool_path`. It makes
// only system calls that the loader has just made.
bool inside_seccomp_are_filters_safe(const char *pool_path, uint32_t filter_count);

// signal_stack.c
// Gives the calling thread a signal stack of the recorder's, for whenever the program has no usable one.
// sigaltstack() hides it.
void inside_signal_stack_install(void *base, size_t size);
// Returns false if the stack must not be freed: the thread is running on it, or the recorder has detached.
bool inside_signal_stack_remove(void);
// Calls `function` on that stack, unless the thread has none or is already on it. No signal whose handler
// calls this may arrive meanwhile.
void inside_signal_stack_call(void (*function)(void *), void *argument);
// Has `signal` blocked during the program's SA_ONSTACK handlers, once it installs a signal stack that is too
// small for a second signal frame.
void inside_signal_stack_defer(int signal);
// The signals to add to the mask of such a handler.
uint64_t inside_signal_stack_get_deferred(void);

// fatal.c
// The signals for which the program has ever installed a handler, and those with SA_ONSTACK among them. Bit
// `signal - 1` is set before the handler is installed.
extern _Atomic uint64_t inside_handled_signals, inside_onstack_signals;
// `is_final` if the program has no handler. Returns true to go on as if there had been no signal.
typedef bool inside_fatal_watcher(const siginfo_t *info, void *context, bool is_final);
void inside_fatal_watch(inside_fatal_watcher *watcher);
// Restores the program's actions.
void inside_fatal_unwatch(void);
// The watcher is to see this signal every time, even in a program that handles it and goes on.
void inside_fatal_keep(int signal);
// Signal-safe. Watches again for the signals that were let through to the program's own handler.
void inside_fatal_rearm(void);

// As rt_sigaction(2) takes it. glibc's sigaction() refuses the signals that it keeps for itself.
struct inside_action {
	void (*handler)(int, siginfo_t *, void *);
	unsigned long flags;
	void (*restorer)(void);
	uint64_t mask;
};

// One that restarts system calls, uses the signal stack, and blocks every signal.
struct inside_action inside_action_make(void (*handler)(int, siginfo_t *, void *));
