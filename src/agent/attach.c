// Taking ranks into GDB, and letting them go.
#include <signal.h>

#include "agent/state.h"
#include "base/process.h"
#include "diagnose/diagnose.h"
#include "spool/heap_debugger.h"

static void attach_send(struct agent *agent, struct debuggee *rank)
{
	if (!rank->inferior && agent->gdb.inferior_count++) // GDB starts with one
		gdb_tell(agent, "-add-inferior");
	rank->inferior = rank->inferior ?: agent->gdb.inferior_count;
	rank->state = RANK_RUNNING;
	rank->goal.move = MOVE_CONTINUE;
	rank->goal.is_alone = false;
	rank->resumed_ns = 0;
	rank->cause = json_pack("{ss}", "reason", "attach");
	rank->token = gdb_send(agent, "-target-attach --thread-group i%u %u", rank->inferior, rank->pid);
}

static void attach_check(struct agent *agent, struct debuggee *rank)
{
	json_auto_t *result = gdb_await(agent, rank->token);
	const char *refusal = text_at(result, "msg");
	rank->token = 0;
	if (!refusal || rank->state != RANK_RUNNING)
		return;
	if (records_has_ended(rank)) {
		records_part(rank, json_pack("{ss}", "state", "exited"));
		return;
	}
	g_autofree char *why = strstr(refusal, "ptrace") ? diagnose_attach(rank->pid, EPERM) : NULL;
	records_part(rank,
		     json_pack("{ssso}", "state", "lost", "error",
			       message_text("cannot attach to process %u: %s", rank->pid, why ?: refusal)));
}

void attach_all(struct agent *agent)
{
	g_autofree char *fault = gdb_start(agent);
	VEC_EACH(rank, agent->ranks) {
		if ((*rank)->is_attaching && fault)
			records_part(*rank, json_pack("{ssso}", "state", "lost", "error", text_of(fault)));
		else if ((*rank)->is_attaching && (*rank)->state != RANK_RUNNING)
			attach_send(agent, *rank);
	}
	for (uint32_t i = 0; i < agent->ranks.count; i++)
		if (agent->ranks.at[i]->token)
			attach_check(agent, agent->ranks.at[i]);
	control_await_halts(agent);
}

// Each costs GDB a search at every library that is loaded, so only those that can be met are set.
void attach_guard(struct agent *agent)
{
	bool has_mpi = false, has_open_mpi = false, has_mpich = false, has_fortran = false,
	     has_checker = false;
	VEC_EACH(rank, agent->ranks) {
		g_autofree char *maps =
			(*rank)->state == RANK_STOPPED ? process_text((*rank)->pid, "maps") : NULL;
		if (!maps)
			continue;
		has_mpi |= strstr(maps, "/libmpi") || strstr(maps, "/libassay-mpi");
		has_open_mpi |= strstr(maps, "/libopen-pal") != NULL;
		has_mpich |= !has_open_mpi && strstr(maps, "/libmpi");
		has_fortran |= strstr(maps, "/libgfortran") || g_strcmp0((*rank)->start_point, "MAIN__") == 0;
		has_checker |= strstr(maps, "/" HEAP_LIBRARY) != NULL;
	}
	points_add_own(agent, "mpi-abort", "PMPI_Abort", has_mpi);
	if (has_open_mpi)
		points_add_own(agent, "mpi-error", "ompi_mpi_abort", true);
	if (has_mpich) {
		points_add_own(agent, "mpich-error", "MPIR_Err_return_comm", false);
		points_add_own(agent, "mpich-error", "MPIR_Err_return_win", false);
	}
	if (has_fortran)
		points_add_own(agent, "exit", "exit", true);
	if (has_checker)
		points_add_own(agent, "heap", "assay_heap_error", true);
	points_restore(agent);
}

json_t *attach_op_attach(struct agent *agent, const json_t *request)
{
	JSON_EACH(process, json_object_get(request, "processes")) {
		struct debuggee *found = NULL;
		VEC_EACH(rank, agent->ranks)
			found = (*rank)->pid == number_at(process, "pid") ? *rank : found;
		found = found
				?: agent_rank_add(agent, (uint32_t)number_at(process, "rank"),
						  (uint32_t)number_at(process, "pid"));
		found->is_attaching = found->state == RANK_APART;
		if (found->is_attaching)
			found->was_stopped_before_attach = recovery_has_job_control_stop(found);
	}
	attach_all(agent);
	attach_guard(agent);
	return NULL;
}

json_t *attach_op_detach(struct agent *agent, const json_t *request)
{
	control_pause(agent, request);
	for (uint32_t i = 0; i < agent->ranks.count; i++) {
		struct debuggee *rank = agent->ranks.at[i];
		if (!agent_is_meant(rank, request) ||
		    (!records_is_held(rank) && !rank->recovery.should_reattach))
			continue;
		points_forget_watches(agent, rank);
		// Until the result, the rank counts as traced, so that it is recovered if GDB does not
		// respond.
		rank->is_detaching = true;
		json_decref(gdb_ask(agent, "-target-detach --thread-group i%u", rank->inferior));
		rank->is_detaching = rank->recovery.should_reattach = false;
		if (text_is(rank->news, "state", "exited"))
			continue;
		recovery_continue_rank(rank);
		records_part(rank, json_pack("{ss}", "state", "detached"));
	}
	return NULL;
}

json_t *attach_op_kill(struct agent *agent, const json_t *request)
{
	VEC_EACH(rank, agent->ranks) {
		if ((*rank)->state == RANK_APART || !agent_is_meant(*rank, request))
			continue;
		kill((pid_t)(*rank)->pid, SIGKILL);
		if ((*rank)->state == RANK_STOPPED)
			gdb_tell(agent, "kill inferiors %u", (*rank)->inferior);
		records_part(*rank, json_pack("{ssss}", "state", "exited", "signal", "SIGKILL"));
	}
	return NULL;
}
