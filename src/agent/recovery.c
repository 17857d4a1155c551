// Keeping ranks alive when GDB cannot detach from them, because it is unresponsive or was killed.
//
// The kernel detaches a dead tracer's threads, but leaves its breakpoint instructions and debug registers in
// them, and delivers each SIGTRAP that the tracer had not yet collected with wait4(). Any of these kills the
// rank. So before an unresponsive GDB is killed, the ranks are stopped, their code is restored from their
// files, and GDB is made to call wait4() for each trapped thread. A new GDB then attaches to them.
#include <fcntl.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

#include "agent/state.h"
#include "arch/debug.h"
#include "base/proc.h"
#include "base/process.h"
#include "observe/outside.h"

#define STOP_TIMEOUT_NS (2 * NS_PER_S)
#define POLL_INTERVAL_US 1000
#define PAGEMAP_FILE_BACKED (UINT64_C(1) << 61)
#define PAGEMAP_PRESENT_OR_SWAPPED (UINT64_C(3) << 62)
#define MAPS_BUFFER_BYTES (16 << 10)

struct code_restorer {
	struct debuggee *rank;
	int memory_fd, pagemap_fd;
};

static GArray *list_threads(const struct debuggee *rank)
{
	return process_list(words_make("/proc/%u/task", rank->pid).text);
}

// The letter of proc(5), or 'X' for a thread that no longer exists.
static char get_thread_state(uint32_t tid)
{
	AUTO_CLOSE int task_fd = open(words_make("/proc/%u/task/%u", tid, tid).text, O_PATH | O_CLOEXEC);
	return (char)(proc_state(task_fd) ?: 'X');
}

// The signal of a ptrace stop that the tracer has not collected, or 0: the last field of `stat`.
static int get_uncollected_signal(uint32_t tid)
{
	g_autofree char *text = process_text(tid, words_make("task/%u/stat", tid).text);
	return text ? (int)g_ascii_strtoll(strrchr(text, ' ') ?: "", NULL, 10) : 0;
}

static bool is_thread_running(uint32_t tid)
{
	return !strchr("tTZX", get_thread_state(tid));
}

void recovery_stop_running_thread(const struct debuggee *rank)
{
	g_autoptr(GArray) tids = list_threads(rank);
	for (guint i = 0; i < tids->len; i++) {
		if (is_thread_running(g_array_index(tids, uint32_t, i))) {
			tgkill((pid_t)rank->pid, g_array_index(tids, pid_t, i), SIGSTOP);
			return;
		}
	}
}

bool recovery_has_job_control_stop(const struct debuggee *rank)
{
	g_autoptr(GArray) tids = list_threads(rank);
	for (guint i = 0; i < tids->len; i++) {
		g_autofree char *status = process_text(g_array_index(tids, uint32_t, i), "status");
		if (!status)
			continue;
		uint64_t pending =
			proc_labelled(status, "\nSigPnd:", 16) | proc_labelled(status, "\nShdPnd:", 16);
		if (strstr(status, "\nState:\tT") || pending >> (SIGSTOP - 1) & 1)
			return true;
	}
	return false;
}

void recovery_continue_rank(const struct debuggee *rank)
{
	if (!rank->was_stopped_before_attach && recovery_has_job_control_stop(rank))
		kill((pid_t)rank->pid, SIGCONT);
}

static void restore_page(struct code_restorer *restorer, uint64_t address, int file_fd, uint64_t file_offset)
{
	uint8_t current[PAGE_BYTES], original[PAGE_BYTES];
	ssize_t size = pread(file_fd, original, sizeof(original), (off_t)file_offset);
	if (size <= 0 || pread(restorer->memory_fd, current, sizeof(current), (off_t)address) < size)
		return;
	for (size_t i = 0; i < (size_t)size; i++) {
		size_t length = arch_get_breakpoint_size(current + i, (size_t)size - i);
		if (length && memcmp(current + i, original + i, length) != 0 &&
		    pwrite(restorer->memory_fd, original + i, length, (off_t)(address + i)) > 0)
			VEC_PUSH(restorer->rank->recovery.breakpoint_addresses, address + i);
	}
}

// Inserting a breakpoint makes a private copy of the page, so other pages need no comparison.
static void restore_mapping(const struct proc_mapping *mapping, void *owner)
{
	struct code_restorer *restorer = owner;
	if (!mapping->is_executable || mapping->is_writable || !mapping->inode)
		return;
	size_t page_count = (mapping->end - mapping->start) / PAGE_BYTES;
	g_autofree uint64_t *entries = g_new0(uint64_t, page_count);
	if (pread(restorer->pagemap_fd, entries, page_count * sizeof(*entries),
		  (off_t)(mapping->start / PAGE_BYTES * sizeof(*entries))) < 0)
		return;
	AUTO_CLOSE int file_fd = -1;
	for (size_t i = 0; i < page_count; i++) {
		if (!(entries[i] & PAGEMAP_PRESENT_OR_SWAPPED) || entries[i] & PAGEMAP_FILE_BACKED)
			continue;
		if (file_fd < 0)
			file_fd = remote_file_open(mapping->path, restorer->rank->pid);
		restore_page(restorer, mapping->start + i * PAGE_BYTES, file_fd,
			     mapping->file_offset + i * PAGE_BYTES);
	}
}

static void remove_breakpoints(struct debuggee *rank)
{
	AUTO_CLOSE int memory_fd = open(words_make("/proc/%u/mem", rank->pid).text, O_RDWR | O_CLOEXEC);
	AUTO_CLOSE int pagemap_fd =
		open(words_make("/proc/%u/pagemap", rank->pid).text, O_RDONLY | O_CLOEXEC);
	char buffer[MAPS_BUFFER_BYTES];
	proc_maps_read(words_make("/proc/%u/maps", rank->pid).text, buffer, sizeof(buffer), restore_mapping,
		       &(struct code_restorer){ rank, memory_fd, pagemap_fd });
}

// Returns the wait status of the stop, or 0 if there is none within STOP_TIMEOUT_NS.
static int wait_for_ptrace_stop(pid_t tid)
{
	int status = 0;
	for (uint64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS;
	     !waitpid(tid, &status, __WALL | WNOHANG) && clock_now_ns() < deadline_ns;)
		g_usleep(POLL_INTERVAL_US);
	return WIFSTOPPED(status) ? status : 0;
}

static int seize_thread(pid_t tid)
{
	if (ptrace(PTRACE_SEIZE, tid, NULL, NULL) != 0 || ptrace(PTRACE_INTERRUPT, tid, NULL, NULL) != 0)
		return 0;
	return wait_for_ptrace_stop(tid);
}

// Has GDB's thread `tracer_tid`, which the agent has seized, call wait4() for `tid`.
static void collect_trap(pid_t tracer_tid, uint32_t tid)
{
	uint64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS;
	// A step also ends before the instruction, at each signal that is pending for GDB.
	while (get_uncollected_signal(tid) == SIGTRAP && clock_now_ns() < deadline_ns &&
	       arch_prepare_wait_syscall(tracer_tid, (pid_t)tid, __WALL | WNOHANG) &&
	       ptrace(PTRACE_SINGLESTEP, tracer_tid, NULL, NULL) == 0 && wait_for_ptrace_stop(tracer_tid))
		;
}

// Each thread gets its own SIGSTOP, so that none executes an instruction after GDB's death.
static void stop_threads(const struct debuggee *rank)
{
	g_autoptr(GArray) tids = list_threads(rank);
	for (guint i = 0; i < tids->len; i++)
		tgkill((pid_t)rank->pid, g_array_index(tids, pid_t, i), SIGSTOP);
}

static void collect_traps(struct debuggee *rank, pid_t tracer_tid, uint64_t deadline_ns)
{
	g_autoptr(GArray) tids = list_threads(rank);
	for (guint i = 0; i < tids->len; i++) {
		uint32_t tid = g_array_index(tids, uint32_t, i);
		while (is_thread_running(tid) && clock_now_ns() < deadline_ns)
			g_usleep(POLL_INTERVAL_US);
		if (get_uncollected_signal(tid) != SIGTRAP)
			continue;
		collect_trap(tracer_tid, tid);
		VEC_PUSH(rank->recovery.trapped_tids, tid);
	}
}

void recovery_kill_gdb(struct agent *agent)
{
	pid_t tracer_tid = gdb_find_tracer(agent);
	bool is_seized = tracer_tid && seize_thread(tracer_tid);
	VEC_EACH(each, agent->ranks) {
		struct debuggee *rank = *each;
		if (!records_is_held(rank))
			continue;
		stop_threads(rank);
		remove_breakpoints(rank);
		rank->recovery.should_reattach = !rank->is_attaching && !rank->is_starting;
		rank->recovery.should_resume = rank->state == RANK_RUNNING &&
					       rank->goal.move == MOVE_CONTINUE && !rank->goal.is_alone &&
					       (!rank->cause || rank->is_paused);
	}
	uint64_t deadline_ns = clock_now_ns() + STOP_TIMEOUT_NS;
	VEC_EACH(rank, agent->ranks)
		if (is_seized && records_is_held(*rank))
			collect_traps(*rank, tracer_tid, deadline_ns);
	// `--gdb` may name a script, of which the tracer is a child.
	if (tracer_tid && tracer_tid != agent->gdb.pid) {
		kill(tracer_tid, SIGKILL);
		waitpid(tracer_tid, NULL, __WALL);
	}
	kill(agent->gdb.pid, SIGKILL);
}

// Moves a trapped thread back to its breakpoint's address. The rank then stays stopped, since a new GDB would
// step over that breakpoint.
static void rewind_trap(struct debuggee *rank, pid_t tid)
{
	uint64_t trap_address = arch_get_trap_address(tid);
	VEC_EACH(address, rank->recovery.breakpoint_addresses)
		if (*address == trap_address)
			arch_set_program_counter(tid, trap_address);
	rank->recovery.should_resume = false;
}

static void reset_thread(struct debuggee *rank, pid_t tid)
{
	int status = seize_thread(tid);
	if (!status)
		return;
	arch_clear_watchpoints(tid);
	VEC_EACH(trapped_tid, rank->recovery.trapped_tids)
		if (*trapped_tid == (uint32_t)tid)
			rewind_trap(rank, tid);
	// Detaching also ends single-stepping.
	bool is_signal_stop = !(status >> 16);
	ptrace(PTRACE_DETACH, tid, NULL, (long)(is_signal_stop ? WSTOPSIG(status) : 0));
}

void recovery_release_ranks(struct agent *agent)
{
	VEC_EACH(rank, agent->ranks)
		if (records_is_held(*rank))
			remove_breakpoints(*rank);
	VEC_EACH(each, agent->ranks) {
		struct debuggee *rank = *each;
		if (!records_is_held(rank))
			continue;
		g_autoptr(GArray) tids = list_threads(rank);
		for (guint i = 0; i < tids->len; i++)
			reset_thread(rank, g_array_index(tids, pid_t, i));
		VEC_FREE(rank->recovery.breakpoint_addresses);
		VEC_FREE(rank->recovery.trapped_tids);
		if (rank->recovery.should_reattach) {
			records_part(rank, NULL);
			continue;
		}
		recovery_continue_rank(rank);
		records_part(rank,
			     json_pack("{ssso}", "state", "lost", "error",
				       message_text("the GDB on %s has died; `attach` takes the rank back",
						    g_get_host_name())));
	}
}

void recovery_reattach_ranks(struct agent *agent)
{
	g_autoptr(GPtrArray) ranks = g_ptr_array_new(), resumed_ranks = g_ptr_array_new();
	VEC_EACH(rank, agent->ranks) {
		if ((*rank)->recovery.should_reattach)
			g_ptr_array_add(ranks, *rank);
		if ((*rank)->recovery.should_reattach && (*rank)->recovery.should_resume)
			g_ptr_array_add(resumed_ranks, *rank);
		(*rank)->recovery.should_reattach = false;
	}
	if (!ranks->len)
		return;
	if (agent_is_leaving(agent)) {
		for (guint i = 0; i < ranks->len; i++)
			recovery_continue_rank(ranks->pdata[i]);
		return;
	}
	// `is_starting` withholds the state event, which would report running ranks as stopped.
	for (guint i = 0; i < ranks->len; i++) {
		struct debuggee *rank = ranks->pdata[i];
		rank->is_attaching = rank->is_starting = true;
	}
	agent_send_note(
		agent,
		"the GDB on %s did not respond, and was restarted; its watchpoints and settings are lost",
		g_get_host_name());
	message_send(&agent->front, json_pack("{ss}", "event", "restart"));
	agent->is_cancelled = false;
	attach_all(agent);
	attach_guard(agent);
	for (guint i = 0; i < ranks->len; i++) {
		struct debuggee *rank = ranks->pdata[i];
		rank->is_starting = false;
		// A group stop that began before the attach would outlast the detach.
		if (!rank->was_stopped_before_attach && !text_is(rank->news, "state", "exited"))
			kill((pid_t)rank->pid, SIGCONT);
		if (rank->state == RANK_STOPPED && g_ptr_array_find(resumed_ranks, rank, NULL)) {
			control_resume(agent, rank, MOVE_CONTINUE, NULL);
			g_clear_pointer(&rank->news, json_decref);
		}
	}
}
