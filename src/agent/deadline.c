// The limits on a command that GDB is executing, and their enforcement.
//
// A command that exceeds a limit, or is cancelled, is aborted in three stages: SIGINT to GDB; SIGSTOP to the
// rank, since a called function may block SIGINT; and a restart of GDB, some of whose loops never check for
// SIGINT.
#include <signal.h>

#include "agent/state.h"
#include "base/process.h"

#define CHECK_INTERVAL_NS (200 * NS_PER_MS)
#define ABORT_STAGE_NS NS_PER_S
#define ABORT_STAGE_COUNT 3
// A cancelled request may still complete within this time.
#define CANCEL_DELAY_NS NS_PER_S
// For the agent's own commands, measured from GDB's last output. Reading debug information can take minutes.
#define OWN_CANCEL_DELAY_NS (5 * NS_PER_S)
#define OWN_IDLE_TIMEOUT_NS (10 * NS_PER_S)
#define OWN_BUSY_TIMEOUT_NS (600 * NS_PER_S)
#define MAX_GROWTH_KB (UINT64_C(1) << 20)
#define MAX_ARRAY_GROWTH_KB (8 * MAX_GROWTH_KB)

void deadline_begin_evaluation(struct agent *agent, struct debuggee *rank, const json_t *request)
{
	agent->evaluation = (struct evaluation){
		.rank = rank,
		.start_ns = clock_now_ns(),
		.timeout_ns = number_at(request, "timeout_ns") ?: AGENT_DEFAULT_TIMEOUT_NS,
		.max_growth_kb = flag_at(request, "is_whole") ? MAX_ARRAY_GROWTH_KB : MAX_GROWTH_KB,
	};
}

void deadline_end_evaluation(struct agent *agent)
{
	agent->evaluation = (struct evaluation){};
}

bool deadline_is_cancelled(const struct agent *agent)
{
	return agent_is_leaving(agent) ||
	       (agent->is_cancelled && clock_now_ns() > agent->request_start_ns + CANCEL_DELAY_NS);
}

void deadline_init(struct deadline *deadline)
{
	uint64_t now_ns = clock_now_ns();
	*deadline = (struct deadline){ .start_ns = now_ns,
				       .active_ns = now_ns,
				       .next_check_ns = now_ns + CHECK_INTERVAL_NS };
}

static void check_evaluation(struct agent *agent, struct deadline *deadline, pid_t gdb_pid)
{
	const struct evaluation *evaluation = &agent->evaluation;
	uint64_t resident_kb = process_status((uint32_t)gdb_pid, "VmRSS");
	deadline->initial_resident_kb = deadline->initial_resident_kb ?: resident_kb;
	if (deadline_is_cancelled(agent))
		deadline->abort_reason = words_make("interrupted");
	else if (clock_now_ns() > evaluation->start_ns + evaluation->timeout_ns)
		deadline->abort_reason = words_make("timed out after %g s; --timeout sets the limit",
						    (double)evaluation->timeout_ns / NS_PER_S);
	else if (resident_kb > deadline->initial_resident_kb + evaluation->max_growth_kb)
		deadline->abort_reason = words_make("aborted after GDB had allocated %ju GB for it",
						    (uintmax_t)(evaluation->max_growth_kb >> 20));
}

// Whether GDB has used a CPU since the last check, or is waiting for one or for a disk.
static bool is_gdb_active(struct deadline *deadline, pid_t gdb_pid)
{
	clockid_t clock;
	uint64_t previous_cpu_ns = deadline->cpu_ns;
	deadline->cpu_ns = clock_getcpuclockid(gdb_pid, &clock) == 0 ? clock_read_ns(clock) : 0;
	g_autofree char *status = process_text((uint32_t)gdb_pid, "status");
	return deadline->cpu_ns != previous_cpu_ns ||
	       (status && (strstr(status, "\nState:\tD") || strstr(status, "\nState:\tR")));
}

static void check_own_command(struct agent *agent, struct deadline *deadline, pid_t tracer_pid)
{
	uint64_t now_ns = clock_now_ns(),
		 silent_ns = now_ns - max_u64(deadline->start_ns, agent->gdb.heard_ns);
	if (!tracer_pid || is_gdb_active(deadline, tracer_pid))
		deadline->active_ns = now_ns;
	uint64_t idle_ns = min_u64(silent_ns, now_ns - deadline->active_ns);
	if (deadline_is_cancelled(agent) && (silent_ns > OWN_CANCEL_DELAY_NS || idle_ns > CANCEL_DELAY_NS))
		deadline->abort_reason = words_make("interrupted");
	else if (silent_ns > OWN_BUSY_TIMEOUT_NS || idle_ns > OWN_IDLE_TIMEOUT_NS)
		deadline->abort_reason =
			words_make("GDB did not respond for %ju s", (uintmax_t)(silent_ns / NS_PER_S));
}

// A call in a breakpoint's condition may be in any rank that has not obeyed an interrupt.
static void stop_calling_threads(const struct agent *agent)
{
	VEC_EACH(rank, agent->ranks)
		if (agent->evaluation.rank ? *rank == agent->evaluation.rank
					   : (*rank)->state == RANK_RUNNING && (*rank)->cause)
			recovery_stop_running_thread(*rank);
}

bool deadline_enforce(struct agent *agent, struct deadline *deadline)
{
	if (clock_now_ns() < deadline->next_check_ns)
		return true;
	pid_t tracer_pid = gdb_find_tracer(agent), gdb_pid = tracer_pid ?: agent->gdb.pid;
	if (!deadline->abort_stage && agent->evaluation.rank)
		check_evaluation(agent, deadline, gdb_pid);
	else if (!deadline->abort_stage)
		check_own_command(agent, deadline, tracer_pid);
	bool is_aborting = *deadline->abort_reason.text;
	deadline->next_check_ns = clock_now_ns() + (is_aborting ? ABORT_STAGE_NS : CHECK_INTERVAL_NS);
	if (!is_aborting)
		return true;
	agent->abort_reason = deadline->abort_reason;
	if (!deadline->abort_stage)
		kill(gdb_pid, SIGINT);
	else if (deadline->abort_stage == 1)
		stop_calling_threads(agent);
	return deadline->abort_stage++ < ABORT_STAGE_COUNT;
}
