// Looking at a thread through /proc, which never disturbs it.
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/syscall.h>

#include "base/set.h"
#include "observe/family.h"
#include "observe/outside.h"

#define SYSCALL_TEXT_BYTES 256
#define CHECKPOINT_INTERVALS 16
#define MIN_CHECKPOINT_NS (16 * NS_PER_MS)
// A thread that has not run needs a checkpoint only so that a kill loses little.
#define IDLE_CHECKPOINT_FACTOR 16
// A program takes this much CPU time to load its recorder, at most.
#define RECORDER_START_NS (10 * NS_PER_MS)

void watch_wait_flush(struct observer *observer, struct observed_thread *thread)
{
	struct spool_sample *wait = thread->wait;
	if (!wait || !wait->count)
		return;
	spool_file_add(observer->spool, &wait->head);
	wait->count = 0;
	wait->weight_ns = 0;
}

static void usage_record(struct observer *observer, struct observed_thread *thread, uint64_t time_ns,
			 bool is_last)
{
	watch_wait_flush(observer, thread);
	struct spool_usage record = { spool_head(SPOOL_USAGE, sizeof(record), thread->tid, time_ns),
				      thread->usage, is_last, false };
	spool_file_add(observer->spool, &record.head);
	thread->checkpoint_ns = time_ns;
	thread->cpu_at_checkpoint_ns = thread->usage.cpu_ns;
}

static bool schedule_read(const struct observed_thread *thread, struct proc_usage *usage)
{
	char text[64];
	proc_reread(thread->schedstat_fd, text, sizeof(text));
	return proc_usage_parse_schedstat(text, usage);
}

static void cpus_follow(struct observer *observer, struct observed_thread *thread)
{
	cpu_set_t cpus;
	if (sched_getaffinity((pid_t)thread->tid, sizeof(cpus), &cpus) != 0 ||
	    CPU_EQUAL(&cpus, &thread->cpus))
		return;
	thread->cpus = cpus;
	g_autoptr(GString) set = g_string_new(NULL);
	for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &cpus))
			set_append(set, cpu);
	spool_file_add_cpus(observer->spool, thread->tid, set->str);
}

void watch_checkpoint(struct observer *observer, struct observed_thread *thread, bool is_last)
{
	thread->has_finished |= is_last;
	if (!observer->is_recording || thread->process->is_launcher || !schedule_read(thread, &thread->usage))
		return;
	if (observer->settings.job_size)
		cpus_follow(observer, thread);
	uint64_t now_ns = clock_now_ns();
	proc_usage_read_io(thread->task_fd, &thread->usage);
	proc_usage_read_stat(thread->task_fd, &thread->usage);
	proc_usage_read_status(thread->task_fd, &thread->usage);
	usage_record(observer, thread, now_ns, is_last);
}

void watch_stop_add(struct observer *observer, struct observed_thread *thread, uint64_t now_ns)
{
	struct proc_usage now;
	// A blocked thread that has not had a CPU was not told to stop, and is still in its wait.
	if (thread->has_finished || !schedule_read(thread, &now) ||
	    (thread->is_blocked && now.switches == thread->usage.switches))
		return;
	uint64_t busy_ns =
		excess_u64(now.cpu_ns + now.ready_ns, thread->usage.cpu_ns + thread->usage.ready_ns);
	uint64_t stopped_ns = excess_u64(now_ns, thread->seen_ns + busy_ns);
	if (!stopped_ns)
		return;
	struct spool_capture *capture = observer->capture;
	capture->tid = thread->tid;
	capture->stack.count = 0;
	capture->stack.is_complete = true;
	spool_capture_timed(capture, ACTIVITY_OTHER_WAIT, stopped_ns, now_ns,
			    observer->spool->pool->settings.interval_ns);
	spool_file_add(observer->spool, &capture->buffer.head);
	watch_checkpoint(observer, thread, false);
	thread->seen_ns = now_ns;
	thread->is_blocked = false;
}

// pthread_join waits for a word that holds the other thread's id to change.
static bool is_join(const struct observed_thread *thread, const struct arch_syscall *call)
{
	if (call->number != SYS_futex || call->argument[1] & FUTEX_PRIVATE_FLAG)
		return false;
	// The other thread may be too young for the observer to know it.
	uint32_t other = (uint32_t)call->argument[2];
	g_autofree char *folder = g_strdup_printf("../%u", other);
	return other > 2 && faccessat(thread->task_fd, folder, F_OK, 0) == 0; // a contended lock holds 2
}

static enum activity wait_activity(const struct observed_thread *thread, const struct arch_syscall *call)
{
	if (call->number < 0) // a page fault that reads the disk, or a stop
		return proc_state(thread->task_fd) == 'D' ? ACTIVITY_IO : ACTIVITY_OTHER_WAIT;
	return is_join(thread, call) ? ACTIVITY_JOIN : arch_syscall_wait(call);
}

static bool is_running(const char *syscall_text)
{
	return strcmp(syscall_text, "running\n") == 0;
}

// The text is "NUMBER ARGUMENT... SP PC", or "-1 SP PC" outside a call.
void watch_syscall_parse(const char *text, struct arch_syscall *call, struct arch_regs *regs)
{
	*call = (struct arch_syscall){ .number = -1 };
	if (*text == '-') {
		text += strcspn(text, " ");
	} else {
		call->number = (int64_t)proc_number(&text, 10);
		for (size_t i = 0; i < COUNT_OF(call->argument); i++)
			call->argument[i] = proc_number(&text, 16);
	}
	*regs = (struct arch_regs){ .known = 1U << ARCH_REG_SP | 1U << ARCH_REG_PC };
	regs->value[ARCH_REG_SP] = proc_number(&text, 16);
	regs->value[ARCH_REG_PC] = proc_number(&text, 16) - (call->number >= 0);
}

// The wait holds for as long as the thread is not given a CPU, so that count is read before its registers.
static void wait_begin(struct observer *observer, struct observed_thread *thread)
{
	char text[SYSCALL_TEXT_BYTES];
	if (!schedule_read(thread, &thread->usage) || !proc_reread(thread->syscall_fd, text, sizeof(text)) ||
	    is_running(text))
		return;
	struct arch_syscall call;
	struct arch_regs regs;
	watch_syscall_parse(text, &call, &regs);
	struct proc_usage after = {};
	if (!regs.value[ARCH_REG_SP]) { // a zombie
		watch_checkpoint(observer, thread, true);
		return;
	}
	struct spool_capture *capture = observer->capture;
	struct memory *memory = remote_open(observer, thread);
	if (observer->has_traced && g_hash_table_size(observer->threads) > 1)
		memory->max_scan_bytes = REMOTE_BRIEF_SCAN_BYTES; // another thread may be stopped meanwhile
	unwind_stack(thread->process->space, memory, &regs, &capture->stack, &capture->summary);
	remote_close(memory);
	// If the thread woke meanwhile, its stack changed under the walk.
	thread->is_blocked = schedule_read(thread, &after) && after.switches == thread->usage.switches;
	if (!thread->is_blocked && !capture->stack.is_complete)
		return;
	spool_capture_sample(capture, wait_activity(thread, &call), 0, 0);
	thread->wait = g_memdup2(&capture->buffer, capture->buffer.head.size);
	thread->wait->count = 0;
}

static bool has_recorder(const struct observed_thread *thread)
{
	g_autofree char *path = g_strdup_printf("/proc/%u/maps", thread->tid), *maps = NULL;
	return !g_file_get_contents(path, &maps, NULL, NULL) || !*maps || strstr(maps, SPOOL_POOL_NAME);
}

static bool blocks_samples(const struct observed_thread *thread)
{
	char status[PROC_STATUS_BYTES];
	return proc_read(thread->task_fd, "status", status, sizeof(status)) &&
	       (proc_labelled(status, "\nSigBlk:", 16) & proc_labelled(status, "\nSigPnd:", 16)) >>
			       (SAMPLER_SIGNAL - 1) &
		       1;
}

// A thread that uses the CPU and sends no samples may have gone on to a program without a recorder, or have
// blocked its signal.
static void recorder_check(struct observer *observer, struct observed_thread *thread)
{
	if (!thread->samples_itself || !thread->has_shown_life)
		schedule_read(thread, &thread->usage);
	uint64_t patience_ns = RECORDER_START_NS +
			       (thread->samples_itself ? 2 * observer->spool->pool->settings.interval_ns : 0);
	if (!thread->has_shown_life && thread->usage.cpu_ns < thread->cpu_at_sign_ns + patience_ns)
		return;
	if (!thread->has_shown_life &&
	    (!thread->samples_itself || blocks_samples(thread) || !has_recorder(thread))) {
		thread->is_sampled_outside = true;
		if (!thread->process->lacks_recorder && !has_recorder(thread))
			family_mark_without_recorder(observer, thread->process);
	}
	thread->cpu_at_sign_ns = thread->usage.cpu_ns;
	thread->has_shown_life = false;
}

static uint64_t checkpoint_period_ns(const struct observer *observer)
{
	return max_u64(MIN_CHECKPOINT_NS, CHECKPOINT_INTERVALS * observer->spool->pool->settings.interval_ns);
}

void watch_wait_end(struct observer *observer, struct observed_thread *thread, uint64_t stale_ns)
{
	if (thread->is_blocked && thread->seen_ns > thread->checkpoint_ns + stale_ns)
		usage_record(observer, thread, thread->seen_ns, false);
	watch_wait_flush(observer, thread);
	g_clear_pointer(&thread->wait, g_free);
	thread->is_blocked = false;
}

// Returns false if the thread is gone.
static bool state_read(struct observer *observer, struct observed_thread *thread, uint64_t weight_ns)
{
	watch_wait_end(observer, thread, checkpoint_period_ns(observer));
	char text[SYSCALL_TEXT_BYTES];
	if (thread->syscall_fd < 0)
		thread->syscall_fd = openat(thread->task_fd, "syscall", O_RDONLY | O_CLOEXEC);
	if (!proc_reread(thread->syscall_fd, text, sizeof(text))) {
		char state = proc_state(thread->task_fd);
		if (state == 'S' && thread->is_unreadable)
			observer_note(
				observer,
				"The kernel hid some threads' stacks from Assay (set-uid, not dumpable, or "
				"kernel.yama.ptrace_scope above 1), so their waits have no line.");
		thread->is_unreadable = state == 'S';
		return state;
	}
	// A thread that the tracer has stopped, or has only just let go, also looks blocked.
	if (!is_running(text) &&
	    (!thread->is_sampled_outside || !strchr("Rt", proc_state(thread->task_fd) ?: 'X'))) {
		observer->quiet_passes = 0;
		if (thread->trace >= TRACE_ENTERING) // its blocked time is no longer all due to stops
			thread->blocked_clock_ns = 0;
		wait_begin(observer, thread);
		return true;
	}
	if (!thread->is_sampled_outside)
		recorder_check(observer, thread);
	if (thread->is_sampled_outside)
		tracer_sample(observer, thread, weight_ns);
	return true;
}

bool watch_pass(struct observer *observer, struct observed_thread *thread, uint64_t now_ns)
{
	struct proc_usage now;
	bool is_still = !thread->has_finished && thread->is_blocked && schedule_read(thread, &now) &&
			now.switches == thread->usage.switches;
	if (thread->process->stays_traced && !is_still)
		call_repair_note_sleep(thread);
	if (thread->has_finished || !observer->is_recording)
		return proc_state(thread->task_fd);
	uint64_t weight_ns = excess_u64(now_ns, thread->seen_ns);
	if (!is_still && !state_read(observer, thread, weight_ns))
		return false;
	thread->seen_ns = now_ns;
	if (thread->wait) {
		thread->wait->head.time_ns = now_ns;
		thread->wait->weight_ns += weight_ns;
		thread->wait->count++;
	}
	bool is_idle = is_still && thread->usage.cpu_ns == thread->cpu_at_checkpoint_ns;
	uint64_t period_ns = checkpoint_period_ns(observer) * (is_idle ? IDLE_CHECKPOINT_FACTOR : 1);
	// Nothing reports the last totals of a process without a recorder, and it may be short.
	if (thread->process->lacks_recorder && !is_idle)
		period_ns = min_u64(period_ns, (now_ns - thread->process->first_seen_ns) / 8);
	if (!thread->has_finished && now_ns >= thread->checkpoint_ns + period_ns) {
		uint64_t switches = thread->usage.switches;
		watch_checkpoint(observer, thread, false);
		thread->is_blocked &= switches == thread->usage.switches;
	}
	return true;
}
