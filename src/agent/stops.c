// Which of GDB's stops are the user's business.
#include "agent/state.h"
#include "spool/heap_debugger.h"

static json_t *cause_of(const char *reason)
{
	return json_pack("{ss}", "reason", reason);
}

static json_t *signal_judge(struct agent *agent, struct debuggee *rank, uint32_t thread, const json_t *stop)
{
	// The checker handles a touch of its guard, and then calls its breakpoint.
	if (text_is(stop, "signal-name", "SIGSEGV") &&
	    frames_variable(agent, rank, HEAP_LIBRARY, "assay_heap_answer")) {
		json_auto_t *address = gdb_ask(agent,
					       "-data-evaluate-expression --thread %u --frame 0 --language c "
					       "\"(long)$_siginfo._sifields._sigfault.si_addr\"",
					       thread);
		if (heap_debugger_holds(number_at(address, "value")) &&
		    number_at(address, "value") != rank->guard_address) {
			rank->guard_address = number_at(address, "value");
			return NULL;
		}
	}
	return json_pack("{ssss*ss*}", "reason", "signal", "signal", text_at(stop, "signal-name"), "text",
			 text_at(stop, "signal-meaning"));
}

// gfortran's library ends the program by exit(), at an error as at a plain STOP.
static json_t *exit_judge(struct agent *agent, struct debuggee *rank, uint32_t thread)
{
	json_auto_t *stack = frames_stack(agent, rank, thread);
	JSON_EACH(frame, stack) {
		const char *name = text_at(frame, "function");
		if (g_str_has_prefix(name, "_gfortran_stop_") || g_str_has_prefix(name, "_gfortran_exit_"))
			return NULL;
		if (g_str_has_prefix(name, "_gfortran_") ||
		    g_str_has_prefix(text_at(frame, "module") ?: "", "libgfortran"))
			if (!flag_at(json_array_get(stack, frame_at + 1), "is_system"))
				return cause_of("fortran-error");
	}
	return NULL;
}

// NULL for code in no file.
static const struct namer_module *caller_of(struct agent *agent, struct debuggee *rank, uint32_t thread)
{
	json_auto_t *callers = gdb_ask(agent, "-stack-list-frames --thread %u 1 1", thread);
	uint64_t address = number_at(json_array_get(json_object_get(callers, "stack"), 0), "addr");
	return namer_module_of(&agent->namer, frames_locate(agent, rank, address));
}

// A breakpoint on a function of MPI's is met in its wrapper, and then again in MPI.
static bool is_under_wrapper(struct agent *agent, struct debuggee *rank, uint32_t thread, const json_t *stop)
{
	if (!strstr(text_at(json_object_get(stop, "frame"), "func") ?: "", "MPI_"))
		return false;
	const struct namer_module *caller = caller_of(agent, rank, thread);
	return caller && strstr(caller->path, "/libassay-mpi");
}

// MPICH exports the functions that every error passes, but none that only a fatal one does. Once it has
// printed a fatal one, it calls fflush() and ends the job. So after an error, the rank's next fflush() tells.
static bool is_mpich_ending(struct agent *agent, struct debuggee *rank, uint32_t thread)
{
	const struct namer_module *caller = rank->has_mpi_error ? caller_of(agent, rank, thread) : NULL;
	rank->has_mpi_error = false;
	bool is_needed = false;
	VEC_EACH(other, agent->ranks)
		is_needed |= (*other)->has_mpi_error;
	json_auto_t *kind = json_string("mpich-flush");
	if (!is_needed)
		points_drop(agent, "kind", kind);
	return caller && caller->is_mpi;
}

static void trace_send(struct agent *agent, struct debuggee *rank, uint32_t thread, const json_t *stop,
		       const json_t *point)
{
	json_t *values = json_array();
	JSON_EACH(expression, json_object_get(point, "expressions")) {
		deadline_begin_evaluation(agent, rank, point);
		json_t *value = values_evaluate(agent, thread, 0, json_string_value(expression),
						text_at(json_object_get(stop, "frame"), "file"));
		deadline_end_evaluation(agent);
		json_object_set(value, "name", expression);
		json_array_append_new(values, value);
	}
	streams_relay(agent, false);
	message_send(&agent->front,
		     json_pack("{sssisOso}", "event", "trace", "rank", (int)rank->rank, "location",
			       json_object_get(point, "location"), "values", values));
}

static json_t *own_point_judge(struct agent *agent, struct debuggee *rank, uint32_t thread,
			       const json_t *point)
{
	if (text_is(point, "kind", "start"))
		return rank->is_starting && text_is(point, "location", rank->start_point) ? cause_of("start")
											  : NULL;
	if (text_is(point, "kind", "dlopen")) {
		libraries_follow(agent, rank);
		return NULL;
	}
	if (text_is(point, "kind", "exit"))
		return exit_judge(agent, rank, thread);
	if (text_is(point, "kind", "heap")) {
		rank->guard_address = 0;
		return heap_error_read(agent, rank);
	}
	if (text_is(point, "kind", "mpich-error")) {
		rank->has_mpi_error = points_add_own(agent, "mpich-flush", "fflush", false);
		return NULL;
	}
	if (rank->has_aborted ||
	    (text_is(point, "kind", "mpich-flush") && !is_mpich_ending(agent, rank, thread)))
		return NULL;
	rank->has_aborted = true;
	return cause_of(text_is(point, "kind", "mpi-abort") ? "mpi-abort" : "mpi-error");
}

static json_t *point_judge(struct agent *agent, struct debuggee *rank, uint32_t thread, const json_t *stop,
			   const char *number)
{
	json_auto_t *point = json_incref(json_object_get(agent->point_by_number, number));
	if (!point) // one that the user gave GDB
		return cause_of("breakpoint");
	if (json_is_null(point)) // deleted since
		return NULL;
	if (!number_at(point, "id"))
		return own_point_judge(agent, rank, thread, point);
	if (!agent_is_meant(rank, point) || is_under_wrapper(agent, rank, thread, stop))
		return NULL;
	if (text_is(point, "kind", "trace")) {
		trace_send(agent, rank, thread, stop, point);
		return NULL;
	}
	const json_t *value = json_object_get(stop, "value");
	json_t *cause = cause_of(!text_is(point, "kind", "watch") ? "breakpoint"
				 : text_at(stop, "wpnum")	  ? "watch-end"
								  : "watchpoint");
	put(cause, "point", integer_of(number_at(point, "id")));
	put(cause, "old", text_of(text_at(value, "old")));
	put(cause, "new", text_of(text_at(value, "new")));
	return cause;
}

json_t *stops_judge(struct agent *agent, struct debuggee *rank, uint32_t thread, const json_t *stop)
{
	const char *reason = text_at(stop, "reason") ?: "step",
		   *named = text_at(stop, "bkptno") ?: text_at(stop, "wpnum");
	if (strcmp(reason, "signal-received") == 0)
		return signal_judge(agent, rank, thread, stop);
	if (strcmp(reason, "breakpoint-hit") != 0 && !g_str_has_prefix(reason, "watchpoint-"))
		return cause_of("step");
	json_t *hits = json_object_get(stop, "hits"),
	       *cause = !json_array_size(hits) || text_at(stop, "wpnum")
				? point_judge(agent, rank, thread, stop, named ?: "")
				: NULL;
	JSON_EACH(number, hits) {
		json_t *own = point_judge(agent, rank, thread, stop, json_string_value(number));
		json_decref(cause ? own : NULL);
		cause = cause ?: own;
	}
	return cause;
}
