// The processes and threads in the observer's view, and what its parts do to them.
#pragma once

#include "base/vec.h"
#include "observe/call_plan.h"
#include "observe/observer.h"

struct observed_process {
	uint32_t pid, thread_count;
	bool is_launcher;    // it and its children are left alone
	bool has_announced;  // by a recorder inside
	bool lacks_recorder; // so all its threads are sampled from outside
	bool is_detached;    // its recorder has stopped for good
	bool stays_traced;   // so that a crash is seen
	uint64_t first_seen_ns, next_scan_ns;
	struct unwind_space *space; // made at first use
	VEC(const void *) cfi_tables;
};

enum trace_state {
	TRACE_OFF,
	TRACE_ON,
	TRACE_SAMPLING, // told to stop
	TRACE_ENTERING, // on its way back into a call that the stop cut short
	TRACE_REPEATING,
};

#define TRACE_SYSCALL_STOP (SIGTRAP | 0x80)

// A system call that the tracer is completing, while the thread's state is TRACE_ENTERING or TRACE_REPEATING.
struct call_repair {
	struct call_plan plan;
	struct arch_ptrace_regs regs; // as the interrupted call left them
	uint64_t deadline_ns;
	bool is_abandoned; // the tracer cannot wait for it any longer
};

// A thread's `count`th voluntary context switch was over by `seen_ns`.
struct observed_sleep {
	uint64_t count, cpu_ns, seen_ns;
};

struct observed_thread {
	uint32_t tid;
	struct observed_process *process;
	int task_fd, schedstat_fd, syscall_fd;
	bool samples_itself, is_sampled_outside;
	bool has_finished;	 // its last usage is recorded
	bool is_unreadable;	 // /proc keeps its stack from us
	uint64_t cpu_at_sign_ns; // its CPU time when a recorder inside last showed life
	bool has_shown_life;

	cpu_set_t cpus; // as last added to the spool
	struct proc_usage usage;
	uint64_t seen_ns, checkpoint_ns;
	uint64_t cpu_at_checkpoint_ns, cpu_at_scan_ns;
	bool is_blocked;
	struct spool_sample *wait; // grows while the thread stays in one wait; NULL if that is not known

	enum trace_state trace;
	bool was_refused;	   // by the last attempt to trace it
	uint64_t interrupt_ns;	   // when it was last told to stop
	uint64_t blocked_clock_ns; // at its last sample: the time, less its CPU time and its waits for a CPU
	uint64_t trace_weight_ns;  // the time that its next sample stands for
	uint64_t used_stack_bytes; // how much of its stack the last sample needed
	struct observed_sleep last_sleep;
	struct call_repair repair;
};

// observer.c
// Tells the reader once. `text` must be a constant.
void observer_note(struct observer *observer, const char *text);

// family.c
void family_init(struct observer *observer);
void family_deinit(struct observer *observer);
struct observed_thread *family_find(struct observer *observer, uint32_t tid);
// Starts to follow a thread, unless it is known or gone.
struct observed_thread *family_add(struct observer *observer, uint32_t pid, uint32_t tid, bool is_older);
// Acts on a record from a recorder inside the program.
void family_hear(const struct spool_record *record, void *observer);
// Has the process sampled from outside from now on, and tells the reader.
void family_mark_without_recorder(struct observer *observer, struct observed_process *process);
void family_remove(struct observer *observer, struct observed_thread *thread);
// Looks for threads and children that have not announced themselves.
void family_scan(struct observer *observer, struct observed_process *process, bool is_older);

// remote.c
void remote_process_deinit(struct observed_process *process);
// The thread's memory, until remote_close(). One may be open at a time.
struct memory *remote_open(struct observer *observer, struct observed_thread *thread);
void remote_close(struct memory *memory);

// watch.c
// Looks at a thread. Returns false if it is gone.
bool watch_pass(struct observer *observer, struct observed_thread *thread, uint64_t now_ns);
// Records the thread's exact usage, and the wait that it is in.
void watch_checkpoint(struct observer *observer, struct observed_thread *thread, bool is_last);
// Accounts for the time since the thread was last seen, during which its job was stopped.
void watch_stop_add(struct observer *observer, struct observed_thread *thread, uint64_t now_ns);
// If the last checkpoint is older than `stale_ns`, adds one for when the thread was last seen waiting.
// Without it, what the thread does next would be spread over the wait.
void watch_wait_end(struct observer *observer, struct observed_thread *thread, uint64_t stale_ns);
void watch_wait_flush(struct observer *observer, struct observed_thread *thread);

// tracer.c
bool tracer_attach(struct observed_thread *thread);
// Asks a running thread to stop. The sample is taken when it has.
void tracer_sample(struct observer *observer, struct observed_thread *thread, uint64_t weight_ns);
void tracer_on_stop(struct observer *observer, uint32_t tid, int status);
// Asks a thread to stop, so that it can be let go. A system call that is being completed goes on, unless
// `abandons_repair`. Returns whether the thread is still traced.
bool tracer_let_go(struct observed_thread *thread, bool abandons_repair);

// stack_copy.c
// Copies a stopped thread's registers and stack, so that it can run on while they are unwound.
void stack_copy_take(struct observer *observer, struct observed_thread *thread,
		     const struct arch_ptrace_regs *stopped);
// Turns the oldest copy into a sample. Returns false if there is none.
bool stack_copy_unwind_next(struct observer *observer);

// call_repair.c
enum call_interruption {
	CALL_INTERRUPTED_BY_TRACER,
	CALL_INTERRUPTED_BY_IGNORED_SIGNAL, // which wakes a thread only if it is traced
};

// Notes when a thread that stays traced goes to sleep, since a timeout counts from then.
void call_repair_note_sleep(struct observed_thread *thread);
bool call_repair_is_signal_ignored(const struct observed_thread *thread, int signal);
// Undoes the effect of a stop on the call that the thread is leaving, if any. Returns true if it has resumed
// the thread.
bool call_repair_start(struct observed_thread *thread, struct arch_ptrace_regs *stopped,
		       enum call_interruption cause);
// Handles a stop during a repair. Returns true if it has resumed the thread. Otherwise the repair is over,
// and `stopped` holds the thread's own registers.
bool call_repair_follow(struct observed_thread *thread, struct arch_ptrace_regs *stopped, int status);
// Interrupts a repeated call whose time is up. Returns when to call it again, or UINT64_MAX.
uint64_t call_repair_enforce_deadline(const struct observed_thread *thread, uint64_t now_ns);
