#include <fcntl.h>
#include <stdio.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "diagnose/diagnose.h"
#include "observe/family.h"
#include "observe/pins.h"
#include "observe/survivors.h"

#define MIN_PASS_NS NS_PER_MS
#define FLUSH_NS (100 * NS_PER_MS)
// The CPUs of a job are all busy, and a delay to one rank delays the rest. Its waits show inside MPI.
#define MIN_RANK_PASS_NS (8 * NS_PER_MS)
#define RANK_PASS_INTERVALS 3
// After this many passes that found no thread newly blocked, a rank is looked at only as its traffic is due.
#define QUIET_PASSES 16
// Ranks share a file system, which takes this many writes from them each FLUSH_NS.
#define JOB_FLUSHES 256
#define MAX_FLUSH_NS (2 * NS_PER_S)
#define TRAFFIC_INTERVALS 8
#define HOST_NS (250 * NS_PER_MS)
// What a rank keeps in memory when its spool cannot be written, before it stops recording.
#define MAX_RANK_PENDING_BYTES (2 << 20)
#define REDUCED_PENDING_BYTES (256 << 10)
#define REDUCED_INTERVAL_US 8000
#define MAX_IDLE_NS (100 * NS_PER_MS)
// The observer rests this many times as long as a pass takes: a few percent of one CPU at most.
#define REST_PER_PASS 25
// It rests less for a while after it has met a process that only it can sample.
#define YOUNG_REST_PER_PASS 3
#define YOUNG_PROCESS_NS (50 * NS_PER_MS)
// How long the end of a recording waits for a transfer that a sample interrupted, and then for threads to
// stop.
#define REPAIR_TIMEOUT_NS (30 * NS_PER_S)
#define DETACH_TIMEOUT_NS NS_PER_S

void observer_note(struct observer *observer, const char *text)
{
	if (g_hash_table_add(observer->notes, (void *)text))
		spool_file_add_note(observer->spool, "%s", text);
}

// Before Linux 5.10, and without this part of it, a CPU-time timer signals from the tick itself, which
// interrupts a system call that is about to block.
static bool timers_wait_for_user_mode(void)
{
	struct utsname kernel;
	uname(&kernel);
	const char *release = kernel.release;
	uint64_t major = proc_number(&release, 10);
	release += *release == '.';
	if (major * 1000 + proc_number(&release, 10) >= 5010)
		return true;
	g_autofree char *symbols = NULL;
	return g_file_get_contents("/proc/kallsyms", &symbols, NULL, NULL) &&
	       strstr(symbols, " posix_cpu_timers_work\n");
}

// A sample costs 10 to 30 microseconds, nearly all of it the interrupt. From 32 s on, each doubling of
// the run adds the same number of samples.
static uint64_t interval_at(const struct observer *observer, uint64_t now_ns)
{
	uint64_t elapsed_ms = excess_u64(now_ns, observer->spool->pool->settings.start_ns) / NS_PER_MS;
	uint64_t interval_us = elapsed_ms < 500	   ? 500
			       : elapsed_ms < 1500 ? 1000
			       : elapsed_ms < 8000 ? 4000
						   : 8000;
	if (observer->settings.job_size) // each rank adds samples
		interval_us = elapsed_ms < 400	  ? 1000
			      : elapsed_ms < 1200 ? 4000
			      : elapsed_ms < 3000 ? 8000
						  : 16000;
	if (observer->settings.reduces_memory)
		interval_us = REDUCED_INTERVAL_US;
	for (uint64_t ms = 32000; ms <= elapsed_ms; ms *= 2)
		interval_us *= 2;
	return max_u64(observer->settings.interval_ns ?: interval_us * NS_PER_US,
		       observer->settings.interval_per_thread_ns * g_hash_table_size(observer->threads));
}

void observer_init(struct observer *observer, struct spool_file *spool,
		   const struct observer_settings *settings)
{
	*observer = (struct observer){ .spool = spool,
				       .settings = *settings,
				       .module_fds = pins_create(),
				       .copy_budget_bytes = settings->job_size ? 0 : PINS_COPY_BUDGET_BYTES,
				       .notes = g_hash_table_new(NULL, NULL),
				       .capture = g_new0(struct spool_capture, 1) };
	family_init(observer);
	struct spool_settings *shared = &spool->pool->settings;
	struct timespec tick;
	clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
	shared->tick_ns = timespec_to_ns(tick);
	spool->pool->mpi.counter_limit = settings->reduces_memory ? MPI_FEW_COUNTERS : MPI_MAX_COUNTERS;
	shared->user_ticks_only = settings->clock == OBSERVER_CLOCK_USER_TICK || !timers_wait_for_user_mode();
	if (shared->user_ticks_only)
		observer_note(observer,
			      "This kernel's timers cannot safely interrupt system calls, so kernel time is "
			      "charged to the next line sampled, not always the one that caused it.");
}

// Blocked, SIGCONT still resumes this process, and stays pending to show that it did.
static sigset_t resumption_set(void)
{
	sigset_t set;
	sigemptyset(&set);
	sigaddset(&set, SIGCONT);
	return set;
}

void observer_start(struct observer *observer)
{
	struct rlimit descriptors;
	getrlimit(RLIMIT_NOFILE, &descriptors);
	descriptors.rlim_cur = descriptors.rlim_max;
	setrlimit(RLIMIT_NOFILE, &descriptors);
	sigset_t resumption = resumption_set();
	sigprocmask(SIG_BLOCK, &resumption, NULL);
	struct spool_file *spool = observer->spool;
	struct spool_settings *shared = &spool->pool->settings;
	const struct observer_settings *settings = &observer->settings;
	observer->start_ns = clock_now_ns();
	shared->start_ns = observer->start_ns + settings->start_after_ns;
	shared->stop_ns = settings->stop_after_ns ? observer->start_ns + settings->stop_after_ns : UINT64_MAX;
	shared->interval_ns = interval_at(observer, observer->start_ns);
	observer->is_recording = !settings->start_after_ns;
	struct spool_window window = { spool_head(SPOOL_WINDOW, sizeof(window), 0, observer->start_ns),
				       shared->start_ns, shared->stop_ns, clock_read_ns(CLOCK_REALTIME) };
	spool_file_add(spool, &window.head);
	spool_file_add_fact(spool, "tick_ns", "%" G_GUINT64_FORMAT, shared->tick_ns);
	spool_file_add_fact(spool, "first_interval_ns", "%" G_GUINT64_FORMAT, (uint64_t)shared->interval_ns);
}

void observer_deinit(struct observer *observer)
{
	family_deinit(observer);
	g_queue_clear_full(&observer->stack_copies, g_free);
	g_hash_table_destroy(observer->module_fds);
	g_hash_table_destroy(observer->notes);
	g_free(observer->capture);
}

void observer_follow_child(struct observer *observer, pid_t pid, bool is_traced)
{
	observer->root = (uint32_t)pid;
	observer->root_is_child = true;
	struct observed_thread *thread = family_add(observer, observer->root, observer->root, false);
	if (!thread)
		observer_note(observer, "Waits were not seen, because /proc does not show the program.");
	if (thread && is_traced) {
		thread->process->stays_traced = thread->is_sampled_outside = observer->has_traced = true;
		tracer_attach(thread);
	}
}

// Threads may come and go during the loop.
#define EACH_THREAD(thread, observer) \
	g_autoptr(GList) threads_now = g_hash_table_get_values((observer)->threads); \
	struct observed_thread *thread; \
	for (const GList *link = threads_now; link && (thread = link->data); link = link->next)

static void checkpoint_all(struct observer *observer)
{
	EACH_THREAD(thread, observer) {
		watch_wait_flush(observer, thread); // one that died with its process gives no checkpoint
		if (!thread->has_finished)
			watch_checkpoint(observer, thread, false);
		thread->seen_ns = clock_now_ns();
		thread->is_blocked = false;
	}
}

bool observer_attach(struct observer *observer, pid_t pid, struct error *err)
{
	observer->root = (uint32_t)pid;
	g_autofree char *path = g_strdup_printf("/proc/%d/status", pid), *status = NULL;
	struct observed_thread *thread = NULL;
	if (g_file_get_contents(path, &status, NULL, NULL)) {
		observer->root = (uint32_t)proc_labelled(status, "\nTgid:", 10);
		thread = family_add(observer, observer->root, (uint32_t)pid, true);
	}
	if (!thread || thread->has_finished)
		return error_set(err, "there is no process %d", pid);
	AUTO_CLOSE int memory_fd = openat(thread->task_fd, "mem", O_RDONLY | O_CLOEXEC);
	if (memory_fd < 0 || proc_labelled(status, "\nTracerPid:", 10)) {
		g_autofree char *why = diagnose_attach((uint32_t)pid, memory_fd < 0 ? errno : EPERM);
		return error_set(err, "cannot attach to process %d: %s", pid, why);
	}
	family_scan(observer, thread->process, true);
	checkpoint_all(observer);
	return true;
}

// Exits are looked at before they are reaped, while /proc still has the thread's totals.
static void children_reap(struct observer *observer)
{
	for (;;) {
		siginfo_t info = {};
		if (waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0 || !info.si_pid)
			return;
		uint32_t tid = (uint32_t)info.si_pid;
		struct observed_thread *thread = family_find(observer, tid);
		if (thread && info.si_code != CLD_TRAPPED) {
			spool_file_drain(observer->spool, family_hear, observer);
			if ((thread = family_find(observer, tid)))
				watch_checkpoint(observer, thread, true);
		}
		int status;
		if (waitpid(info.si_pid, &status, WNOHANG | __WALL) <= 0)
			continue;
		if (WIFSTOPPED(status)) {
			tracer_on_stop(observer, tid, status);
			continue;
		}
		if (thread)
			family_remove(observer, thread);
		if (tid == observer->root) {
			observer->has_ended = true;
			observer->status = status;
		}
	}
}

// Resumes the threads that are in a ptrace stop. It removes none, so it may be called within a loop over
// them.
static void resume_stopped_threads(struct observer *observer)
{
	// A program that takes signal after signal must not keep the observer here.
	for (guint left = observer->has_traced ? g_hash_table_size(observer->threads) : 0; left; left--) {
		siginfo_t info = {};
		if (waitid(P_ALL, 0, &info, WSTOPPED | WNOHANG | __WALL) != 0 || !info.si_pid)
			return;
		if (info.si_code == CLD_TRAPPED)
			tracer_on_stop(observer, (uint32_t)info.si_pid, W_STOPCODE(info.si_status));
	}
}

static void window_follow(struct observer *observer, uint64_t now_ns)
{
	const struct spool_settings *shared = &observer->spool->pool->settings;
	bool is_inside = now_ns >= shared->start_ns && now_ns < shared->stop_ns;
	if (is_inside == observer->is_recording)
		return;
	observer->is_recording = true;
	spool_file_add_traffic(observer->spool, is_inside);
	checkpoint_all(observer);
	observer->is_recording = is_inside;
}

static void processes_scan(struct observer *observer, uint64_t now_ns, uint64_t pass_ns)
{
	enum {
		PASSES_PER_SCAN = 8
	};
	g_autoptr(GList) processes = g_hash_table_get_values(observer->processes);
	for (const GList *link = processes; link; link = link->next) {
		struct observed_process *process = link->data;
		if (process->next_scan_ns && now_ns >= process->next_scan_ns)
			family_scan(observer, process, false);
		if (now_ns >= process->next_scan_ns)
			process->next_scan_ns =
				now_ns + min_u64(PASSES_PER_SCAN * pass_ns,
						 process->lacks_recorder
							 ? (now_ns - process->first_seen_ns) / 4
							 : UINT64_MAX);
	}
}

static bool root_is_gone(struct observer *observer)
{
	EACH_THREAD(thread, observer)
		if (thread->process->pid == observer->root && !thread->has_finished)
			return false;
	return true;
}

static void host_follow(struct observer *observer)
{
	struct host_memory now = host_memory_read(), *known = &observer->memory;
	if (!now.limit_bytes ||
	    (known->limit_bytes && (double)now.used_bytes / (double)now.limit_bytes <
					   1.01 * (double)known->used_bytes / (double)known->limit_bytes))
		return;
	*known = now;
	spool_file_add_fact(observer->spool, "memory_limit_bytes", "%" G_GUINT64_FORMAT, now.limit_bytes);
	spool_file_add_fact(observer->spool, "memory_used_bytes", "%" G_GUINT64_FORMAT, now.used_bytes);
}

static void mpi_follow(struct observer *observer)
{
	const struct mpi_pool *shared = &observer->spool->pool->mpi;
	spool_file_add_traffic(observer->spool, false);
	if (shared->world_size != observer->world_size)
		spool_file_add_fact(observer->spool, "ranks", "%u",
				    observer->world_size = shared->world_size);
	if (shared->lacks_counters)
		observer_note(
			observer,
			"A rank had too many MPI call sites, sizes and peers. Its totals are right, but the later "
			"calls are under [other sites], and in neither the histograms nor the matrix.");
	if (shared->lacks_requests)
		observer_note(
			observer,
			"A rank had too many MPI requests open at once, so the bytes of some nonblocking "
			"receives and persistent requests are missing.");
	if (shared->has_unsized_receives)
		observer_note(
			observer,
			"The bytes received by MPI_Isendrecv or a split collective read are an upper bound: "
			"the size of the buffer.");
	if (shared->lacks_abi)
		observer_note(
			observer,
			"Assay does not know this MPI's ABI, so its calls are counted and timed, but have no bytes.");
}

static void job_follow(struct observer *observer, uint64_t now_ns)
{
	uint64_t interval_ns = observer->spool->pool->settings.interval_ns;
	if (observer->is_recording && now_ns >= observer->next_traffic_ns) {
		mpi_follow(observer);
		observer->next_traffic_ns = now_ns + TRAFFIC_INTERVALS * interval_ns;
	}
	if (observer->is_recording && observer->settings.job_size && now_ns >= observer->next_host_ns) {
		host_follow(observer);
		observer->next_host_ns = now_ns + max_u64(HOST_NS, TRAFFIC_INTERVALS * interval_ns);
	}
}

static void flush(struct observer *observer, uint64_t now_ns)
{
	const struct observer_settings *settings = &observer->settings;
	struct spool_file *spool = observer->spool;
	if (settings->job_size && !spool->pending->len)
		futimens(spool->fd, NULL); // shows other hosts that the rank lives
	spool_file_flush(spool);
	observer->next_flush_ns =
		now_ns + min_u64(FLUSH_NS * (settings->job_size / JOB_FLUSHES + 1), MAX_FLUSH_NS);
	if (spool->pending->len > (settings->reduces_memory ? REDUCED_PENDING_BYTES
				   : settings->job_size	    ? MAX_RANK_PENDING_BYTES
							    : SIZE_MAX)) {
		observer_note(observer,
			      "The recording stopped early, because its folder ran out of space or quota.");
		spool->pool->settings.stop_ns = min_u64(spool->pool->settings.stop_ns, now_ns);
		observer->has_given_up = true;
	}
}

static void pass(struct observer *observer, uint64_t now_ns)
{
	struct spool_settings *shared = &observer->spool->pool->settings;
	shared->interval_ns = interval_at(observer, now_ns);
	uint64_t pass_ns = observer->settings.job_size
				   ? max_u64((observer->quiet_passes++ < QUIET_PASSES ? RANK_PASS_INTERVALS
										      : TRAFFIC_INTERVALS) *
						     shared->interval_ns,
					     observer->settings.ranks_per_cpu * MIN_RANK_PASS_NS)
				   : max_u64(shared->interval_ns, MIN_PASS_NS),
		 cpu_before_ns = clock_thread_cpu_ns();
	window_follow(observer, now_ns);
	job_follow(observer, now_ns);
	processes_scan(observer, now_ns, pass_ns);
	EACH_THREAD(thread, observer) {
		if (!watch_pass(observer, thread, now_ns))
			family_remove(observer, thread);
		resume_stopped_threads(observer);
	}
	observer->has_ended |= !observer->root_is_child && root_is_gone(observer);
	// One slow pass, which met a new program's libraries, must not leave a long gap.
	uint64_t cost_ns = clock_thread_cpu_ns() - cpu_before_ns;
	// Each pass may meet another short process, and be slow for that. A long rest would then miss them
	// all.
	uint64_t rest_per_pass = now_ns < observer->last_remote_process_ns + YOUNG_PROCESS_NS
					 ? YOUNG_REST_PER_PASS
					 : REST_PER_PASS;
	pass_ns = max_u64(pass_ns, min_u64(cost_ns, observer->pass_cost_ns) * rest_per_pass);
	observer->pass_cost_ns = cost_ns;
	// An uneven step cannot fall in with a program's own period.
	observer->next_pass_ns =
		now_ns + (observer->is_recording
				  ? (uint64_t)((double)pass_ns * g_random_double_range(0.5, 1.5))
				  : MAX_IDLE_NS);
	uint64_t edge_ns = now_ns < shared->start_ns ? shared->start_ns : shared->stop_ns;
	if (edge_ns > now_ns)
		observer->next_pass_ns = min_u64(observer->next_pass_ns, edge_ns);
}

static void enforce_deadlines(struct observer *observer)
{
	uint64_t now_ns = clock_now_ns();
	EACH_THREAD(thread, observer)
		observer->next_pass_ns =
			min_u64(observer->next_pass_ns, call_repair_enforce_deadline(thread, now_ns));
}

// Ctrl-Z stops Assay along with the program, so no pass sees the stop. Its time would go to the program's
// next wait.
static void stop_notice(struct observer *observer)
{
	sigset_t resumption = resumption_set();
	if (!observer->root_is_child || !observer->is_recording ||
	    sigtimedwait(&resumption, NULL, &(struct timespec){}) != SIGCONT)
		return;
	uint64_t now_ns = clock_now_ns();
	EACH_THREAD(thread, observer)
		watch_stop_add(observer, thread, now_ns);
}

uint64_t observer_step(struct observer *observer)
{
	stop_notice(observer);
	children_reap(observer);
	spool_file_drain(observer->spool, family_hear, observer);
	uint64_t now_ns = clock_now_ns();
	if (now_ns >= observer->next_pass_ns && (!observer->has_ended || observer->is_awaiting_survivors)) {
		pass(observer, now_ns);
		if (observer->has_traced)
			enforce_deadlines(observer);
	}
	while (stack_copy_unwind_next(observer))
		resume_stopped_threads(observer);
	if (now_ns >= observer->next_flush_ns)
		flush(observer, now_ns);
	return min_u64(observer->next_pass_ns, now_ns + MAX_IDLE_NS);
}

bool observer_is_past_window(const struct observer *observer)
{
	return !observer->is_recording && clock_now_ns() >= observer->spool->pool->settings.stop_ns;
}

static bool any_is_traced(struct observer *observer, bool abandons_repairs)
{
	bool is_traced = false;
	EACH_THREAD(thread, observer) {
		if (abandons_repairs && thread->trace >= TRACE_ENTERING && thread->repair.plan.done)
			observer_note(
				observer,
				"A transfer that a sample had interrupted was still blocked 30 s after the "
				"recording ended, so its call returned a partial count to the program.");
		is_traced |= tracer_let_go(thread, abandons_repairs);
	}
	return is_traced;
}

static bool any_is_repairing(struct observer *observer)
{
	EACH_THREAD(thread, observer)
		if (thread->trace >= TRACE_ENTERING)
			return true;
	return false;
}

// A thread cannot be let go in the middle of a repair, since its registers are not its own.
static void detach_all(struct observer *observer)
{
	uint64_t start_ns = clock_now_ns(), deadline_ns = start_ns + DETACH_TIMEOUT_NS;
	for (uint64_t now_ns = start_ns;
	     now_ns < deadline_ns && any_is_traced(observer, now_ns > start_ns + REPAIR_TIMEOUT_NS);
	     now_ns = clock_now_ns()) {
		if (now_ns <= start_ns + REPAIR_TIMEOUT_NS && any_is_repairing(observer))
			deadline_ns = now_ns + DETACH_TIMEOUT_NS;
		g_usleep(200);
		children_reap(observer);
	}
}

static void poll_while_awaiting(void *observer)
{
	observer_step(observer);
}

static void report_survivors(struct observer *observer)
{
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(uint32_t));
	EACH_THREAD(thread, observer)
		if (!thread->has_finished && !thread->process->is_launcher && proc_state(thread->task_fd))
			g_array_append_val(pids, thread->process->pid);
	observer->is_awaiting_survivors = true;
	g_autofree char *names = survivors_await(pids, poll_while_awaiting, observer);
	if (!names)
		return;
	spool_file_add_fact(observer->spool, SURVIVORS_KEY, "%s", names);
	spool_file_add_note(observer->spool, SURVIVORS_NOTE, names);
}

// A filter that the recorder did not see being installed can kill the return from the sampling signal's
// handler, which no count of entries covers.
static bool was_killed_by_unseen_filter(const struct observer *observer)
{
	const struct spool_sandbox *sandbox = &observer->spool->pool->sandbox;
	return observer->root_has_recorder && WIFSIGNALED(observer->status) &&
	       WTERMSIG(observer->status) == SIGSYS && !sandbox->has_unsafe_filter &&
	       !sandbox->safe_filter_count;
}

void observer_finish(struct observer *observer, bool is_cut_short)
{
	struct spool_pool *pool = observer->spool->pool;
	if (observer->root_is_child && !is_cut_short && !observer_is_past_window(observer))
		report_survivors(observer);
	spool_file_drain(observer->spool, family_hear, observer);
	checkpoint_all(observer);
	if (observer->is_recording)
		mpi_follow(observer);
	observer->is_recording = false;
	uint64_t end_ns = clock_now_ns();
	pool->settings.stop_ns = min_u64(pool->settings.stop_ns, end_ns); // for the processes that live on
	detach_all(observer);
	if (pool->root_entry_count || was_killed_by_unseen_filter(observer))
		spool_file_add_fact(observer->spool, SPOOL_ENDED_IN_RECORDER_KEY, "1");
	spool_file_add_fact(observer->spool, "last_interval_ns", "%" G_GUINT64_FORMAT,
			    (uint64_t)pool->settings.interval_ns);
	spool_file_add_end(observer->spool, observer->root, end_ns,
			   observer->root_is_child ? observer->status : 0,
			   is_cut_short || observer->has_given_up);
	spool_file_flush(observer->spool);
}
