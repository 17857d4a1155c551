// The library that `assay profile` preloads. It samples each thread while it runs; the observer, outside
// the process, sees the threads that are blocked.
//
// The program must behave as it does alone, which settles most of the design:
// - The clocks count CPU time, so a blocked thread gets no signal and no call fails with EINTR.
// - The signal is the one that glibc keeps for thread cancellation. Through glibc, a program can
//   neither catch, block nor wait for it, so none of the program's own signals is taken.
// - The handler takes no lock, allocates nothing and runs on a stack of its own.
// - No descriptor stays open.
#pragma once

#include <pthread.h>
#include <signal.h>

#include "record/inside/inside.h"
#include "spool/capture.h"
#include "spool/pool.h"

// The functions that this library hides and calls on to.
#define SAMPLER_HIDDEN(X) X(dlclose) X(pthread_cancel) X(pthread_create) X(ptrace)
#define AS_HIDDEN(name) SAMPLER_HIDDEN_##name,
enum sampler_hidden {
	SAMPLER_HIDDEN(AS_HIDDEN) SAMPLER_HIDDEN_COUNT
};

// The definition that this library's own hides. Signal-safe once the constructor has run.
#define SAMPLER_NEXT(name) ((typeof(&(name)))sampler_next(SAMPLER_HIDDEN_##name))
void *sampler_next(enum sampler_hidden function);

struct sampler_clock {
	int timer; // -1: none
	uint64_t timer_interval_ns;
	void *perf_page; // the mapping is what keeps the perf event alive
	uint64_t perf_interval_ns, perf_signal_ns;
	// The observer's interval when that was drawn, the samples since, and the thread's switches until
	// then.
	uint64_t drawn_for_ns, samples, switches;
	bool perf_failed, switches_often;
	uint64_t kernel_ns; // as of the last look
};

struct sampler_events {
	void *mappings[SPOOL_MAX_EVENTS]; // which keep them alive
	uint64_t interval_ns;		  // 0 while they are not wanted
};

struct sampler_thread {
	struct sampler_thread *previous, *next; // among the process's sampled threads
	struct spool_writer writer;
	struct sampler_clock clock;
	struct sampler_events events;
	uint64_t stack_top, stack_bytes;
	uint64_t probed_stack_bytes; // the deepest use at which the stack pointer was found readable
	uint64_t owed_ns;	     // time of samples that were skipped
	uint64_t min_weight_ns;	     // what the last stack's cost allows
	uint32_t creator_tid;
	void *(*routine)(void *);
	void *argument;
	struct spool_capture capture;
};

// A signal handler's arguments.
struct sampler_signal {
	const siginfo_t *info;
	void *context;
	bool has_interrupted_io_uring; // set while it is handled
};

struct sampler {
	struct spool_pool *pool; // NULL: this process is not recorded
	struct unwind_space space;
};

extern struct sampler sampler;
// NULL on a thread that is not sampled.
extern thread_local struct sampler_thread *sampler_self __attribute__((tls_model("initial-exec")));

// process.c
// Starts recording, once. Other libraries' constructors may call into this one before its own has run.
void sampler_start(void);

// binding.c
void sampler_bind_to_libc(void);

// thread.c
void sampler_threads_init(void);
// Samples the calling thread, which was the first of its process.
void sampler_thread_adopt(void);
void sampler_thread_restart_after_fork(void);
// Stops the clocks of all threads, none of which may be in recorder code.
void sampler_threads_detach(void);
// Stops sampling the calling thread. Signal-safe.
void sampler_thread_stop(bool ends_process, size_t unflushed_bytes);

// clock.c, all signal-safe. Only sampler_clock_stop() may be given another thread's clock.
void sampler_clock_start(struct sampler_clock *clock);
// Follows the interval that the observer has set.
void sampler_clock_adjust(struct sampler_clock *clock, const siginfo_t *info, uint64_t now_ns);
void sampler_clock_stop(struct sampler_clock *clock);
// The time that a signal stands for, given what the thread was doing. 0 if the other clock covers it.
uint64_t sampler_clock_weight(struct sampler_clock *clock, const siginfo_t *info, enum activity activity,
			      uint64_t now_ns);
// Kernel time since the last call, where the timer cannot see it. Otherwise 0.
uint64_t sampler_clock_unseen_kernel_ns(struct sampler_clock *clock);

// events.c, for the calling thread while the handler cannot be entered
// Writes what the events have sampled, and starts or stops them as the observer has set.
void sampler_events_follow(struct sampler_thread *thread, uint64_t now_ns);
void sampler_events_stop(struct sampler_events *events);

// sample.c
void sampler_handler_install(void);
// Puts off the thread's next sample in proportion to the cost of the unwind that has just read `memory`.
void sampler_charge_unwind(struct sampler_thread *thread, const struct memory *memory);
// The frame for an address in this process's code.
uint64_t sampler_frame_of(uint64_t address);
// The same for the handler, without looking for new modules.
uint64_t sampler_frame_known(uint64_t address);
// After a library has been closed.
void sampler_modules_recheck(void);
// Between these, the calling thread gets no signal. The time goes to the stack that resumes it.
uint64_t sampler_pause(void);
void sampler_resume(uint64_t paused_cpu_ns);
// Gives the calling thread's stack the time for which it let others have its CPU. It must be sampled.
void sampler_yield_report(uint64_t lost_ns);
// Reports the recorder's own reading of /proc, which the kernel counts as the thread's.
void sampler_own_reads_report(struct sampler_thread *thread);

// io_uring.c, for the sampling signal's handler
bool sampler_io_uring_is_interrupted(const struct sampler_signal *signal);
// Finishes that wait. It may unblock signals, so it is the handler's last action.
void sampler_io_uring_resume_wait(void *context);

// crash.c
inside_fatal_watcher sampler_crash_record;
