// Carrying out a `struct call_plan` in a traced thread.
//
// The thread is sent back to its system call instruction with the next call's arguments, and stops as it
// enters and leaves that call. At the end it gets its own registers back, with the result of all the calls. A
// repeated call has its whole timeout again, so the tracer interrupts it at the original deadline.
#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "observe/family.h"

// A thread that has used more CPU time since it was seen asleep may be in a later call.
#define MAX_WAKEUP_CPU_NS NS_PER_MS

struct sleep_state {
	bool is_asleep;
	uint64_t sleep_count, cpu_ns;
};

static struct sleep_state read_sleep_state(const struct observed_thread *thread)
{
	char text[PROC_STATUS_BYTES];
	struct proc_usage usage = {};
	proc_read(thread->task_fd, "schedstat", text, sizeof(text));
	proc_usage_parse_schedstat(text, &usage);
	proc_read(thread->task_fd, "status", text, sizeof(text));
	return (struct sleep_state){ .is_asleep = strstr(text, "\nState:\tS"),
				     .sleep_count = proc_labelled(text, "\nvoluntary_ctxt_switches:", 10),
				     .cpu_ns = usage.cpu_ns };
}

void call_repair_note_sleep(struct observed_thread *thread)
{
	struct sleep_state state = read_sleep_state(thread);
	if (state.is_asleep && state.sleep_count != thread->last_sleep.count)
		thread->last_sleep =
			(struct observed_sleep){ state.sleep_count, state.cpu_ns, clock_now_ns() };
}

// When the interrupted call began, or later. The stop is the one sleep since.
static uint64_t get_call_start_ns(const struct observed_thread *thread)
{
	const struct observed_sleep *last = &thread->last_sleep;
	struct sleep_state state = read_sleep_state(thread);
	bool is_same_call = last->seen_ns && state.sleep_count == last->count + 1 &&
			    state.cpu_ns < last->cpu_ns + MAX_WAKEUP_CPU_NS;
	return is_same_call ? last->seen_ns : clock_now_ns();
}

static uint32_t get_filter_count(int directory_fd, const char *name)
{
	char status[PROC_STATUS_BYTES];
	proc_read(directory_fd, name, status, sizeof(status));
	return proc_get_seccomp_filter_count(status);
}

// Leaves out the two signals that a write raises itself, and would raise again if it were finished.
bool call_repair_is_signal_ignored(const struct observed_thread *thread, int signal)
{
	char status[PROC_STATUS_BYTES];
	if (signal == SIGPIPE || signal == SIGXFSZ ||
	    !proc_read(thread->task_fd, "status", status, sizeof(status)))
		return false;
	uint64_t bit = UINT64_C(1) << (signal - 1);
	bool is_by_default = signal == SIGCHLD || signal == SIGWINCH || signal == SIGURG || signal == SIGCONT;
	return proc_labelled(status, "\nSigIgn:", 16) & bit ||
	       (is_by_default && !(proc_labelled(status, "\nSigCgt:", 16) & bit));
}

static bool start_next_call(struct observed_thread *thread)
{
	struct arch_syscall next;
	if (!call_plan_get_next(&thread->repair.plan, &next))
		return false;
	struct arch_ptrace_regs regs = thread->repair.regs;
	arch_ptrace_repeat(&regs, &next);
	ptrace(PTRACE_SETREGS, thread->tid, NULL, &regs);
	ptrace(PTRACE_SYSCALL, thread->tid, NULL, NULL);
	thread->trace = TRACE_ENTERING;
	return true;
}

bool call_repair_start(struct observed_thread *thread, struct arch_ptrace_regs *stopped,
		       enum call_interruption cause)
{
	struct arch_regs regs;
	arch_regs_from_ptrace(&regs, stopped);
	struct call_plan plan = { .pid = thread->process->pid,
				  .task_fd = thread->task_fd,
				  .call = arch_ptrace_syscall(stopped),
				  .stack_pointer = regs.value[ARCH_REG_SP] };
	int64_t result = plan.call.result;
	if (plan.call.number < 0 || !call_plan_make(&plan))
		return false;
	if (result == -KERNEL_ERESTART_RESTARTBLOCK &&
	    get_filter_count(thread->task_fd, "status") <= get_filter_count(AT_FDCWD, "/proc/self/status"))
		return false;
	// A running thread's stop meets a wait only as it begins, so that can start again.
	if (!plan.done && (cause == CALL_INTERRUPTED_BY_TRACER || !plan.timeout_ns)) {
		if (result == -EINTR || result == -KERNEL_ERESTART_RESTARTBLOCK) {
			arch_ptrace_set_result(stopped, -KERNEL_ERESTARTNOHAND);
			ptrace(PTRACE_SETREGS, thread->tid, NULL, stopped);
		}
		return false;
	}
	thread->repair = (struct call_repair){
		.plan = plan,
		.regs = *stopped,
		.deadline_ns = plan.timeout_ns ? get_call_start_ns(thread) + plan.timeout_ns : UINT64_MAX,
	};
	return start_next_call(thread);
}

static void finish(struct observed_thread *thread, struct arch_ptrace_regs *stopped, int64_t last_result)
{
	*stopped = thread->repair.regs;
	arch_ptrace_set_result(stopped, call_plan_get_result(&thread->repair.plan, last_result));
	ptrace(PTRACE_SETREGS, thread->tid, NULL, stopped);
	thread->trace = TRACE_ON;
}

bool call_repair_follow(struct observed_thread *thread, struct arch_ptrace_regs *stopped, int status)
{
	struct call_repair *repair = &thread->repair;
	int signal = WSTOPSIG(status), event = status >> 16;
	if (thread->trace == TRACE_ENTERING && signal == TRACE_SYSCALL_STOP) {
		thread->trace = TRACE_REPEATING;
		ptrace(PTRACE_SYSCALL, thread->tid, NULL, NULL);
		return true;
	}
	int64_t result = signal == TRACE_SYSCALL_STOP ? arch_ptrace_syscall(stopped).result : -EINTR;
	bool is_due_to_tracer = signal == TRACE_SYSCALL_STOP ||
				(event == PTRACE_EVENT_STOP && signal == SIGTRAP) ||
				(!event && call_repair_is_signal_ignored(thread, signal));
	bool is_unfinished = is_due_to_tracer && call_plan_advance(&repair->plan, result);
	bool has_expired = is_unfinished && clock_now_ns() >= repair->deadline_ns;
	if (is_unfinished && !has_expired && !repair->is_abandoned && start_next_call(thread))
		return true;
	finish(thread, stopped, has_expired ? repair->plan.timeout_result : result);
	if (is_unfinished && !has_expired && !repair->plan.done) { // abandoned: no later stop will restart it
		arch_ptrace_repeat(stopped, &repair->plan.call);
		ptrace(PTRACE_SETREGS, thread->tid, NULL, stopped);
	}
	return false;
}

uint64_t call_repair_enforce_deadline(const struct observed_thread *thread, uint64_t now_ns)
{
	if (thread->trace < TRACE_ENTERING)
		return UINT64_MAX;
	if (now_ns < thread->repair.deadline_ns)
		return thread->repair.deadline_ns;
	ptrace(PTRACE_INTERRUPT, thread->tid, NULL, NULL);
	return now_ns + NS_PER_MS; // the stop at the call's entry may replace this one
}
