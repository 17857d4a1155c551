// Correcting the state of ranks and threads where GDB's records are missing or incomplete.
#include "agent/state.h"
#include "base/process.h"

// GDB does not report that a stopped process was killed. Until it drops that inferior, it cannot insert
// breakpoints, and so resumes no rank; and resuming that one can block it for ever.
bool liveness_drop_if_dead(struct agent *agent, const struct debuggee *rank)
{
	if (!records_has_ended(rank))
		return false;
	gdb_tell(agent, "kill inferiors %u", rank->inferior);
	agent->gdb.last_drop_ns = clock_now_ns();
	return true;
}

void liveness_drop_dead_ranks(struct agent *agent, enum rank_state state)
{
	VEC_EACH(rank, agent->ranks)
		if ((*rank)->state == state && liveness_drop_if_dead(agent, *rank))
			records_part(*rank, json_pack("{ssss}", "state", "exited", "signal", "SIGKILL"));
}

void liveness_handle_failed_resume(struct agent *agent, struct debuggee *rank, uint32_t thread_id,
				   const char *error)
{
	if (error) {
		liveness_drop_dead_ranks(agent, RANK_STOPPED);
		liveness_drop_dead_ranks(agent, RANK_RUNNING);
	}
	struct thread *thread = records_thread_of(rank, thread_id);
	if (!thread)
		return;
	thread->is_running = thread->is_asked_to_stop = false;
	if (error && agent->gdb.last_drop_ns <= max_u64(rank->resumed_ns, thread->retry_ns)) {
		control_halt(rank, json_pack("{ssss}", "reason", "refused", "error", error));
		return;
	}
	// As after an interruption, the thread continues with what the user asked of it.
	thread->retry_ns = clock_now_ns();
	thread->is_stop_fresh = true;
	json_decref(thread->stop);
	thread->stop = json_pack("{ssss}", "reason", "signal-received", "signal-name", "0");
}

// Asks GDB which of the threads that the agent takes to be running have stopped without a record.
static void synchronize_threads(struct agent *agent, const char *error)
{
	json_auto_t *result = gdb_ask(agent, "-thread-info");
	JSON_EACH(entry, json_object_get(result, "threads")) {
		if (!text_is(entry, "state", "stopped"))
			continue;
		VEC_EACH(rank, agent->ranks) {
			const struct thread *thread = records_thread_of(*rank, number_at(entry, "id"));
			if (thread && thread->is_running && (*rank)->state == RANK_RUNNING &&
			    !(*rank)->is_attaching)
				liveness_handle_failed_resume(agent, *rank, thread->id, error);
		}
	}
}

// Whether the kernel has the rank's first thread in a ptrace stop, although GDB was to resume it.
static bool is_unexpectedly_stopped(const struct debuggee *rank)
{
	if (!rank->threads.count || rank->threads.at[0].number != 1 || !rank->threads.at[0].is_running)
		return false;
	g_autofree char *status = process_text(rank->pid, "status");
	return status && strstr(status, "\nState:\tt");
}

// A rank is suspect in two consecutive polls before the agent acts, so that GDB can report it first.
static void poll_ranks(struct agent *agent)
{
	liveness_drop_dead_ranks(agent, RANK_STOPPED);
	bool is_quiet = clock_now_ns() > agent->gdb.heard_ns + LIVENESS_POLL_INTERVAL_NS;
	VEC_EACH(each, agent->ranks) {
		struct debuggee *rank = *each;
		if (rank->state == RANK_RUNNING && rank->is_suspect && is_quiet) {
			agent->gdb.needs_thread_sync = true;
			if (liveness_drop_if_dead(agent, rank))
				records_part(rank, json_pack("{ss}", "state", "exited"));
		}
		rank->is_suspect = rank->state == RANK_RUNNING &&
				   (records_has_ended(rank) || is_unexpectedly_stopped(rank));
	}
}

void liveness_check(struct agent *agent)
{
	if (clock_now_ns() >= agent->next_liveness_poll_ns) {
		agent->next_liveness_poll_ns = clock_now_ns() + LIVENESS_POLL_INTERVAL_NS;
		poll_ranks(agent);
	}
	g_autofree char *error = g_steal_pointer(&agent->gdb.resume_error);
	bool needs_sync = agent->gdb.needs_thread_sync;
	agent->gdb.needs_thread_sync = false;
	if (needs_sync || error)
		synchronize_threads(agent, error);
}
