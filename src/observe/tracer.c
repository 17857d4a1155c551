// Sampling a running thread from outside, by ptrace(2).
//
// A thread is traced only for the moment of a sample, so its signals and its waits are its own the rest
// of the time. A static program that Assay started stays traced, so that its crash is seen.
//
// A stop can meet a thread that has just entered a system call, and the kernel takes it for a signal.
// The same goes for a signal that the program ignores, such as SIGCHLD, which wakes a thread only if it is
// traced. call_repair.c undoes both.
#include <elf.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "base/file.h"
#include "base/process.h"
#include "observe/family.h"
#include "observe/outside.h"
#include "symbols/elf_file.h"

#define PEEK_PATIENCE_NS (5 * NS_PER_S)

static bool is_32_bit_program(const char *path)
{
	struct stat status;
	uint8_t identity[EI_NIDENT];
	AUTO_CLOSE int fd = file_open_regular(path, &status);
	return read(fd, identity, sizeof(identity)) == sizeof(identity) &&
	       memcmp(identity, ELFMAG, SELFMAG) == 0 && identity[EI_CLASS] == ELFCLASS32;
}

bool observer_must_trace(const char *path)
{
	struct elf_file file;
	if (!elf_file_init_path(&file, path))
		return is_32_bit_program(path);
	const char *loader = elf_file_interpreter(&file);
	bool has_glibc_loader = g_str_has_prefix(file_base_name(loader ?: path), "ld-linux");
	elf_file_deinit(&file);
	return !has_glibc_loader;
}

bool tracer_attach(struct observed_thread *thread)
{
	long options = PTRACE_O_TRACESYSGOOD;
	if (thread->process->stays_traced)
		options |= PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACECLONE |
			   PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT;
	if (ptrace(PTRACE_SEIZE, thread->tid, NULL, options) != 0)
		return false;
	thread->trace = TRACE_ON;
	return true;
}

void tracer_sample(struct observer *observer, struct observed_thread *thread, uint64_t weight_ns)
{
	if (!thread->process
		     ->space) { // loading the modules takes long, so do it before any thread is stopped
		observer->last_remote_process_ns = clock_now_ns();
		struct memory *memory = remote_open(observer, thread);
		unwind_space_scan(thread->process->space, memory);
		remote_close(memory);
		if (proc_state(thread->task_fd) != 'R')
			return;
	}
	observer->has_traced = true;
	if (thread->trace == TRACE_OFF && !tracer_attach(thread)) {
		char state = proc_state(thread->task_fd);
		if (errno == EPERM && state == 'R' && thread->was_refused)
			observer_note(
				observer,
				"Some running threads were not sampled: Assay could not load its recorder "
				"into them, and ptrace was refused.");
		thread->was_refused = true; // a thread that is exiting is refused once
		return;
	}
	thread->was_refused = false;
	uint64_t now_ns = clock_now_ns();
	// A thread that has yet to stop, or whose call is being repaired, stays where its sample will find
	// it.
	thread->trace_weight_ns += weight_ns;
	if (thread->trace == TRACE_ON && ptrace(PTRACE_INTERRUPT, thread->tid, NULL, NULL) == 0) {
		thread->trace = TRACE_SAMPLING;
		thread->interrupt_ns = now_ns;
	}
}

bool tracer_let_go(struct observed_thread *thread, bool abandons_repair)
{
	thread->process->stays_traced = false;
	if (thread->trace >= TRACE_ENTERING && thread->repair.plan.done && !thread->has_finished &&
	    !abandons_repair) {
		call_repair_enforce_deadline(thread, clock_now_ns());
		return true;
	}
	thread->repair.is_abandoned = true;
	if (thread->trace != TRACE_OFF &&
	    (thread->has_finished || ptrace(PTRACE_INTERRUPT, thread->tid, NULL, NULL) != 0))
		thread->trace = TRACE_OFF;
	return thread->trace != TRACE_OFF;
}

static void resume(struct observed_thread *thread, long signal)
{
	thread->trace = thread->process->stays_traced ? TRACE_ON : TRACE_OFF;
	ptrace(thread->trace == TRACE_ON ? PTRACE_CONT : PTRACE_DETACH, thread->tid, NULL, signal);
}

// The size of the stack that a thread was given: that of the mapping which holds its first frame.
static uint64_t thread_stack_bytes(const struct observed_thread *thread, uint64_t outermost_sp)
{
	enum {
		MAX_ABOVE_BYTES = 64 << 10 // thread-local storage; the rest is a neighbouring mapping
	};
	g_autofree char *path = g_strdup_printf("/proc/%u/maps", thread->tid), *maps = NULL;
	g_file_get_contents(path, &maps, NULL, NULL);
	for (const char *at = maps; at && *at; at = strchr(at, '\n')) {
		at += *at == '\n';
		uint64_t start = proc_number(&at, 16);
		at += *at == '-';
		uint64_t end = proc_number(&at, 16);
		if (start < outermost_sp && outermost_sp <= end)
			return min_u64(end, outermost_sp + MAX_ABOVE_BYTES) - start;
	}
	return 0;
}

static void crash_take(struct observer *observer, struct observed_thread *thread,
		       const struct arch_ptrace_regs *stopped, int signal)
{
	static const int fatal[] = { SPOOL_CRASH_SIGNALS };
	size_t i = 0;
	while (i < COUNT_OF(fatal) && fatal[i] != signal)
		i++;
	siginfo_t info;
	struct rlimit stack;
	if (i == COUNT_OF(fatal) || ptrace(PTRACE_GETSIGINFO, thread->tid, NULL, &info) != 0 ||
	    prlimit((pid_t)thread->process->pid, RLIMIT_STACK, NULL, &stack) != 0)
		return;
	struct arch_regs regs;
	arch_regs_from_ptrace(&regs, stopped);
	struct memory *memory = remote_open(observer, thread);
	struct spool_capture *capture = observer->capture;
	memory->max_scan_bytes = REMOTE_BRIEF_SCAN_BYTES;
	uint64_t limit_bytes = stack.rlim_cur;
	if (signal == SIGSEGV && thread->tid != thread->process->pid) {
		unwind_stack(thread->process->space, memory, &regs, &capture->stack, &capture->summary);
		limit_bytes = thread_stack_bytes(thread, capture->summary.outermost_sp) ?: limit_bytes;
	}
	spool_capture_crash(capture, thread->process->space, memory, &regs, &info, limit_bytes);
	remote_close(memory);
	spool_file_add(observer->spool, &capture->buffer.head);
}

// Resumes a thread from any stop, once the call that the stop met is taken care of.
static void repair_and_resume(struct observed_thread *thread, struct arch_ptrace_regs *stopped, int status)
{
	int signal = WSTOPSIG(status), event = status >> 16;
	bool is_signal = !event && signal != TRACE_SYSCALL_STOP;
	bool is_in_call = arch_ptrace_syscall(stopped).number >= 0, is_resumed = false;
	if (event == PTRACE_EVENT_STOP && signal == SIGTRAP)
		is_resumed = call_repair_start(thread, stopped, CALL_INTERRUPTED_BY_TRACER);
	else if (is_signal && is_in_call && call_repair_is_signal_ignored(thread, signal))
		is_resumed = call_repair_start(thread, stopped, CALL_INTERRUPTED_BY_IGNORED_SIGNAL);
	else if (is_signal && is_in_call && arch_ptrace_syscall(stopped).result == -EINTR) {
		// If no handler runs, as for an ignored SIGPIPE, the call would not have been woken.
		arch_ptrace_set_result(stopped, -KERNEL_ERESTARTNOHAND);
		ptrace(PTRACE_SETREGS, thread->tid, NULL, stopped);
	}
	if (!is_resumed)
		resume(thread, is_signal ? signal : 0);
}

// A traced thread's new thread or child reports by itself. A child is let go at once, since one that stayed
// traced could not run a set-uid program or be debugged.
static struct observed_thread *stopped_thread(struct observer *observer, uint32_t tid)
{
	struct observed_thread *thread = family_find(observer, tid);
	g_autofree char *path = thread ? NULL : g_strdup_printf("/proc/%u/status", tid), *status = NULL;
	if (!thread && g_file_get_contents(path, &status, NULL, NULL))
		thread = family_add(observer, (uint32_t)proc_labelled(status, "\nTgid:", 10), tid, false);
	if (thread && (thread->process->stays_traced || !thread->samples_itself))
		thread->is_sampled_outside = true;
	return thread;
}

static void exec_follow(struct observer *observer, struct observed_thread *thread)
{
	g_autofree char *program = g_strdup_printf("/proc/%u/exe", thread->tid);
	thread->process->stays_traced &= observer_must_trace(program);
	if (!thread->has_finished)
		return;
	// Another thread has taken over its id, and brought totals of its own.
	thread->has_finished = thread->is_blocked = false;
	thread->seen_ns = clock_now_ns();
	struct spool_thread record = { .head = spool_head(SPOOL_THREAD, sizeof(record), thread->tid,
							  thread->seen_ns),
				       .pid = thread->process->pid,
				       .is_older = true };
	spool_file_add(observer->spool, &record.head);
	watch_checkpoint(observer, thread, false);
}

void tracer_on_stop(struct observer *observer, uint32_t tid, int status)
{
	struct observed_thread *thread = stopped_thread(observer, tid);
	struct arch_ptrace_regs stopped;
	int signal = WSTOPSIG(status), event = status >> 16;
	if (!thread || ptrace(PTRACE_GETREGS, tid, NULL, &stopped) != 0) {
		ptrace(PTRACE_DETACH, tid, NULL, (long)(event ? 0 : signal));
		return;
	}
	bool was_repairing = thread->trace >= TRACE_ENTERING;
	if (was_repairing && call_repair_follow(thread, &stopped, status))
		return;
	if (event == PTRACE_EVENT_STOP && signal != SIGTRAP && thread->process->stays_traced) {
		thread->trace = TRACE_ON;
		ptrace(PTRACE_LISTEN, tid, NULL, NULL); // the program is stopped, as by Ctrl-Z
		return;
	}
	bool is_signal = !event && signal != TRACE_SYSCALL_STOP;
	bool is_interrupt = event == PTRACE_EVENT_STOP && signal == SIGTRAP;
	if (event == PTRACE_EVENT_EXIT)
		while (stack_copy_unwind_next(observer))
			;
	// A signal's stop replaces the interrupt's.
	if ((is_interrupt || !event) &&
	    (thread->trace_weight_ns || (was_repairing && thread->blocked_clock_ns)) &&
	    observer->is_recording)
		stack_copy_take(observer, thread, &stopped);
	thread->trace_weight_ns = 0;
	if (is_signal) // a repair that it starts has no interrupt to measure from
		thread->blocked_clock_ns = 0;
	if (is_signal)
		crash_take(observer, thread, &stopped, signal);
	else if (event == PTRACE_EVENT_EXEC)
		exec_follow(observer, thread);
	else if (event == PTRACE_EVENT_EXIT)
		watch_checkpoint(observer, thread, true);
	if (was_repairing)
		resume(thread, is_signal ? signal : 0);
	else
		repair_and_resume(thread, &stopped, status);
	observer->next_pass_ns =
		min_u64(observer->next_pass_ns, call_repair_enforce_deadline(thread, clock_now_ns()));
}

struct peeking {
	struct tracer_peek *peeks;
	struct observed_thread *threads;
	size_t count, traced_count;
	tracer_looker *look;
};

static void peek_on_stop(struct peeking *peeking, struct observed_thread *thread, int status)
{
	struct tracer_peek *peek = &peeking->peeks[thread - peeking->threads];
	struct arch_ptrace_regs stopped;
	uint64_t start_ns = clock_now_ns();
	int signal = WSTOPSIG(status), event = status >> 16;
	if (!WIFSTOPPED(status) || ptrace(PTRACE_GETREGS, thread->tid, NULL, &stopped) != 0) {
		thread->trace = TRACE_OFF;
		return;
	}
	if (thread->trace >= TRACE_ENTERING) {
		if (!call_repair_follow(thread, &stopped, status))
			resume(thread, event || signal == TRACE_SYSCALL_STOP ? 0 : signal);
		return;
	}
	if (peek->refusal)
		peeking->look(peek, &stopped);
	peek->refusal = 0;
	repair_and_resume(thread, &stopped, status);
	peek->held_ns += clock_now_ns() - start_ns;
}

static void peeks_collect(struct peeking *peeking)
{
	int status;
	for (pid_t tid; (tid = waitpid(-1, &status, WNOHANG | __WALL)) > 0;) {
		struct observed_thread *thread = peeking->threads, *end = thread + peeking->count;
		while (thread < end && (thread->tid != (uint32_t)tid || thread->trace == TRACE_OFF))
			thread++;
		if (thread == end) { // it outlasted an earlier call's patience
			ptrace(PTRACE_DETACH, tid, NULL, (long)(status >> 16 ? 0 : WSTOPSIG(status) & 0x7f));
			continue;
		}
		peek_on_stop(peeking, thread, status);
		peeking->traced_count -= thread->trace == TRACE_OFF;
	}
}

static void peeks_await(struct peeking *peeking, const sigset_t *signals, uint64_t patience_ns)
{
	for (uint64_t end_ns = clock_now_ns() + patience_ns;
	     peeking->traced_count && clock_now_ns() < end_ns;) {
		uint64_t wake_ns = end_ns;
		for (size_t i = 0; i < peeking->count; i++)
			wake_ns = min_u64(wake_ns,
					  call_repair_enforce_deadline(&peeking->threads[i], clock_now_ns()));
		struct timespec rest = timespec_from_ns(excess_u64(wake_ns, clock_now_ns()));
		sigtimedwait(signals, NULL, &rest);
		peeks_collect(peeking);
	}
}

// A thread stops only once it has a CPU, which on a full host takes long. So all are asked before any is
// waited for.
void tracer_peek_all(struct tracer_peek *peeks, size_t count, tracer_looker *look)
{
	g_autofree struct observed_process *processes = g_new0(struct observed_process, count);
	g_autofree struct observed_thread *threads = g_new0(struct observed_thread, count);
	struct peeking peeking = { peeks, threads, count, 0, look };
	sigset_t signals, before;
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	sigprocmask(SIG_BLOCK, &signals, &before);
	for (size_t i = 0; i < count; i++) {
		processes[i].pid = (uint32_t)process_status(peeks[i].tid, "Tgid");
		threads[i] =
			(struct observed_thread){ peeks[i].tid, &processes[i], peeks[i].task_fd, -1, -1 };
		peeks[i].refusal = tracer_attach(&threads[i]) ? ETIMEDOUT : errno;
		if (threads[i].trace == TRACE_OFF)
			continue;
		ptrace(PTRACE_INTERRUPT, threads[i].tid, NULL, NULL);
		threads[i].trace = TRACE_SAMPLING;
		peeking.traced_count++;
		peeks_collect(&peeking);
	}
	peeks_await(&peeking, &signals, PEEK_PATIENCE_NS);
	for (size_t i = 0; i < count; i++)
		tracer_let_go(&threads[i], true);
	peeks_await(&peeking, &signals, PEEK_PATIENCE_NS);
	sigprocmask(SIG_SETMASK, &before, NULL);
}
