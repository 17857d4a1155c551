// Running and stopping ranks.

#include "agent/mi.h"
#include "agent/state.h"

#define HALT_PATIENCE_NS (10 * NS_PER_S)
#define IDLE_QUIET_NS (100 * NS_PER_MS)
#define IDLE_LONGEST_NS NS_PER_S

static void news_set(struct debuggee *rank, json_t *news)
{
	json_decref(rank->news);
	rank->news = news;
}

void control_halt(struct debuggee *rank, json_t *cause)
{
	if (!records_is_held(rank) || (rank->cause && !rank->is_paused)) {
		json_decref(cause);
		return;
	}
	json_decref(rank->cause);
	rank->cause = cause;
	rank->is_paused = false;
}

static uint64_t line_at(const json_t *stack, size_t frame)
{
	return number_at(json_array_get(stack, frame), "line");
}

// -exec-until would keep GDB from reading commands.
static char *until_command(const struct goal *goal, int64_t level)
{
	g_autofree char *until = g_strdup_printf("until %s &", goal->location ?: ""),
			*quoted = mi_quote(until);
	return g_strdup_printf("-interpreter-exec --thread %u --frame %jd console %s", goal->thread,
			       (intmax_t)level, quoted);
}

// The command that brings the current thread nearer to the goal, or NULL if it is there. The rank's stack
// must be fresh. A step never ends inside the system's libraries.
static char *command_choose(struct debuggee *rank, bool is_first)
{
	struct goal *goal = &rank->goal;
	size_t own = namer_stack_own(rank->stack);
	bool has_own = rank->depth && !flag_at(json_array_get(rank->stack, own), "is_system"),
	     was_on_detour = goal->is_on_detour;
	int64_t level = (int64_t)(rank->depth - goal->depth),
		own_level = has_own ? (int64_t)frames_level(rank, own) : 0;
	goal->is_on_detour = false;
	if (goal->move == MOVE_FINISH)
		return level >= 0 && was_on_detour ? g_strdup_printf("-exec-finish --thread %u --frame %jd",
								     goal->thread, (intmax_t)level)
						   : NULL;
	if (!has_own)
		return g_strdup_printf("-exec-continue --thread %u", goal->thread);
	int64_t inner = goal->move != MOVE_STEP && was_on_detour ? MAX(level, own_level) : own_level;
	if (goal->location && was_on_detour && level >= 0)
		return !is_first && !level &&
				       line_at(rank->stack, 0) ==
					       g_ascii_strtoull((strrchr(goal->location, ':') ?: ":") + 1,
								NULL, 10)
			       ? NULL
			       : until_command(goal, inner);
	if (inner > 0) {
		goal->is_on_detour = true;
		return g_strdup_printf("-exec-finish --thread %u --frame %jd", goal->thread,
				       (intmax_t)inner - 1);
	}
	if (!is_first && (!was_on_detour || level != 0 || line_at(rank->stack, 0) != goal->line))
		return NULL;
	return goal->move == MOVE_UNTIL
		       ? until_command(goal, 0)
		       : g_strdup_printf("-exec-%s --thread %u", goal->move == MOVE_STEP ? "step" : "next",
					 goal->thread);
}

static void thread_continue(struct agent *agent, const struct debuggee *rank, struct thread *thread)
{
	thread->is_running = true;
	if (!liveness_drop_if_dead(agent, rank))
		gdb_send_resume(agent, thread->id);
}

// Returns false if the goal is reached.
static bool goal_pursue(struct agent *agent, struct debuggee *rank, bool is_first)
{
	g_autofree char *command = command_choose(rank, is_first);
	struct thread *thread = records_thread_of(rank, rank->goal.thread);
	if (!command || !thread || liveness_drop_if_dead(agent, rank))
		return false;
	thread->is_running = true;
	rank->token = gdb_send(agent, "%s", command);
	return true;
}

// GDB refuses to finish the outermost frame, for one.
static void refusal_take(struct agent *agent, struct debuggee *rank)
{
	json_auto_t *result = gdb_await(agent, rank->token);
	rank->token = 0;
	if (text_at(result, "msg"))
		liveness_handle_failed_resume(agent, rank, rank->goal.thread, text_at(result, "msg"));
}

static void refusals_take(struct agent *agent)
{
	for (uint32_t i = 0; i < agent->ranks.count; i++)
		if (agent->ranks.at[i]->token)
			refusal_take(agent, agent->ranks.at[i]);
}

// Two kinds of thread join a step only if it seems to be waiting for them. One has a stop of its own to tell
// of. The other is idle, as MPI's are: resuming and stopping it would cost GDB as much as the step.
static uint64_t idle_due_ns(const struct agent *agent, const struct debuggee *rank)
{
	return rank->goal.move == MOVE_CONTINUE
		       ? 0
		       : min_u64(max_u64(agent->gdb.heard_ns, rank->resumed_ns) + IDLE_QUIET_NS,
				 rank->resumed_ns + IDLE_LONGEST_NS);
}

// Returns when those that stay stopped are due.
static uint64_t others_resume(struct agent *agent, struct debuggee *rank)
{
	uint64_t due_ns = UINT64_MAX;
	VEC_EACH(thread, rank->threads) {
		if (thread->is_running || (rank->goal.is_alone && thread->id != rank->goal.thread))
			continue;
		if (thread->stop || (thread->is_idle && clock_now_ns() < idle_due_ns(agent, rank)))
			due_ns = idle_due_ns(agent, rank);
		else
			thread_continue(agent, rank, thread);
	}
	return due_ns;
}

// GDB would take a bare line to be in the file where any thread last stopped. The caller frees the result.
static char *location_complete(const struct debuggee *rank, const char *location)
{
	const char *file = text_at(json_array_get(rank->stack, rank->frame), "file");
	return location && file && !location[strspn(location, G_CSET_DIGITS)]
		       ? g_strdup_printf("'%s':%s", file, location)
		       : g_strdup(location);
}

void control_resume(struct agent *agent, struct debuggee *rank, enum move move, const char *location)
{
	g_free(rank->goal.location);
	rank->goal = (struct goal){ move,
				    rank->current,
				    rank->depth - frames_level(rank, rank->frame),
				    line_at(rank->stack, rank->frame),
				    location_complete(rank, location),
				    true,
				    rank->keeps_to_thread };
	rank->state = RANK_RUNNING;
	rank->resumed_ns = clock_now_ns();
	VEC_EACH(thread, rank->threads) {
		if (thread->id == rank->current)
			g_clear_pointer(&thread->stop, json_decref);
		else if (thread->stop && move == MOVE_CONTINUE && !rank->goal.is_alone)
			return;
	}
	if (move != MOVE_CONTINUE)
		goal_pursue(agent, rank, true);
	others_resume(agent, rank);
}

static bool is_steps_end(const json_t *stop)
{
	return text_is(stop, "reason", "end-stepping-range") ||
	       text_is(stop, "reason", "function-finished") || text_is(stop, "reason", "location-reached") ||
	       !text_at(stop, "reason");
}

// Returns what to tell the user, if the goal is reached.
static json_t *goal_follow(struct agent *agent, struct debuggee *rank, const json_t *stop)
{
	rank->goal.is_on_detour |= !stop || !is_steps_end(stop);
	rank->current = rank->goal.thread;
	frames_adopt(agent, rank, frames_request(agent, rank, rank->current));
	if (rank->state != RANK_RUNNING || goal_pursue(agent, rank, false))
		return NULL;
	json_t *cause = json_pack("{ss}", "reason", "step");
	put(cause, "returned",
	    rank->goal.move == MOVE_FINISH ? text_of(text_at(stop, "return-value")) : NULL);
	return cause;
}

// Nearly every step ends in the program's own code, and then needs no second look.
static bool is_plainly_done(struct agent *agent, struct debuggee *rank, const json_t *stop)
{
	if (!text_is(stop, "reason", "end-stepping-range") || rank->goal.is_on_detour)
		return false;
	return !frames_is_system(agent, rank, json_object_get(stop, "frame"));
}

// A thread that is interrupted as it meets a breakpoint gets both reasons, and the record keeps the second.
static bool is_interruption(const json_t *stop)
{
	return text_is(stop, "signal-name", "0") && text_is(stop, "reason", "signal-received");
}

static void stop_act(struct agent *agent, struct debuggee *rank, uint32_t id)
{
	json_auto_t *stop = g_steal_pointer(&records_thread_of(rank, id)->stop);
	bool has_goal = id == rank->goal.thread && rank->goal.move != MOVE_CONTINUE;
	json_t *cause = is_interruption(stop) || (has_goal && is_steps_end(stop))
				? NULL
				: stops_judge(agent, rank, id, stop);
	if (!cause && has_goal && is_plainly_done(agent, rank, stop))
		cause = json_pack("{ss}", "reason", "step");
	else if (!cause && has_goal && (!rank->cause || is_steps_end(stop)))
		cause = goal_follow(agent, rank, stop);
	else if (!cause && !rank->cause && records_thread_of(rank, id))
		thread_continue(agent, rank, records_thread_of(rank, id));
	if (cause) {
		rank->current = id;
		control_halt(rank, cause);
	}
}

// Returns whether it did anything. Once a rank has a cause, other threads' stops wait for its next
// `continue`.
static bool stops_act(struct agent *agent, struct debuggee *rank)
{
	bool is_open = !rank->cause || rank->is_paused || text_is(rank->cause, "reason", "interrupt");
	VEC_EACH(thread, rank->threads) {
		if (thread->stop && (is_interruption(thread->stop) || !text_at(thread->stop, "reason")) &&
		    rank->cause) {
			thread->is_idle =
				frames_is_system(agent, rank, json_object_get(thread->stop, "frame"));
			g_clear_pointer(&thread->stop, json_decref);
		}
		bool is_due = thread->id == rank->goal.thread || thread->is_stop_fresh ||
			      (!rank->goal.is_alone && clock_now_ns() >= idle_due_ns(agent, rank));
		if (thread->stop && is_open && is_due) {
			json_t *interruption = rank->is_paused ? NULL : g_steal_pointer(&rank->cause);
			stop_act(agent, rank, thread->id);
			if (interruption)
				control_halt(rank, interruption);
			return true;
		}
	}
	return false;
}

// Returns whether all its threads have stopped.
static bool threads_halt(struct agent *agent, struct debuggee *rank)
{
	bool is_halted = rank->threads.count;
	VEC_EACH(thread, rank->threads) {
		if (thread->is_running && !thread->is_asked_to_stop)
			gdb_tell(agent, "-exec-interrupt --thread %u", thread->id);
		thread->is_asked_to_stop = thread->is_running;
		is_halted &= !thread->is_running;
	}
	return is_halted;
}

static void halt_conclude(struct agent *agent, struct debuggee *rank)
{
	size_t chosen = rank->frame;
	frames_adopt(agent, rank, rank->token);
	rank->token = 0;
	if (rank->state != RANK_RUNNING)
		return;
	if (text_is(rank->cause, "reason", "refused") && chosen < json_array_size(rank->stack))
		rank->frame = chosen;
	VEC_EACH(thread, rank->threads) {
		thread->is_stop_fresh = false;
		if (is_steps_end(thread->stop)) // another thread's stop came first
			g_clear_pointer(&thread->stop, json_decref);
	}
	rank->state = RANK_STOPPED;
	rank->stopped_ns = clock_now_ns();
	rank->is_attaching = false;
	json_auto_t *cause = g_steal_pointer(&rank->cause);
	const struct thread *thread = records_thread_of(rank, rank->current);
	if (rank->is_paused)
		return;
	json_t *news = json_pack("{ss}", "state", "stopped");
	json_object_update(news, cause);
	put(news, "thread", thread && thread->number > 1 ? integer_of(thread->number) : NULL);
	json_object_set(news, "stack", rank->stack);
	news_set(rank, news);
}

static void news_send(struct agent *agent)
{
	struct groups groups = {};
	VEC_EACH(rank, agent->ranks)
		if ((*rank)->news && !(*rank)->is_starting && *rank != agent->gdb.last_ended)
			groups_add(&groups, (*rank)->rank, g_steal_pointer(&(*rank)->news));
	if (!groups.ranks_by_answer)
		return;
	streams_relay(agent, true);
	message_send(&agent->front, json_pack("{ssso}", "event", "state", "groups", groups_finish(&groups)));
}

// Waiting for GDB brings in more records, so this goes round until a pass has not waited.
uint64_t control_settle(struct agent *agent)
{
	uint64_t due_ns = 0;
	for (uint64_t token = UINT64_MAX; token != agent->gdb.last_token;) {
		due_ns = clock_now_ns() + LIVENESS_POLL_INTERVAL_NS;
		token = agent->gdb.last_token;
		refusals_take(agent);
		points_confine(agent);
		for (uint32_t i = 0; i < agent->ranks.count; i++)
			while (agent->ranks.at[i]->state == RANK_RUNNING && !agent->ranks.at[i]->token &&
			       stops_act(agent, agent->ranks.at[i]))
				;
		refusals_take(agent);
		VEC_EACH(each, agent->ranks) {
			struct debuggee *rank = *each;
			if (rank->state == RANK_RUNNING && !rank->cause)
				due_ns = min_u64(due_ns, others_resume(agent, rank));
			if (rank->state != RANK_RUNNING || !rank->cause || !threads_halt(agent, rank))
				continue;
			rank->current = records_thread_of(rank, rank->current) ? rank->current
									       : rank->threads.at[0].id;
			rank->token = frames_request(agent, rank, rank->current);
		}
		for (uint32_t i = 0; i < agent->ranks.count; i++)
			if (agent->ranks.at[i]->token)
				halt_conclude(agent, agent->ranks.at[i]);
		if (agent->gdb.last_ended) // its signal is in the next record
			json_decref(gdb_ask(agent, "-list-target-features"));
		agent->gdb.last_ended = NULL;
		liveness_check(agent);
		news_send(agent);
	}
	return due_ns;
}

static uint32_t halting_count(const struct agent *agent)
{
	uint32_t count = 0;
	VEC_EACH(rank, agent->ranks)
		count += (*rank)->state == RANK_RUNNING && (*rank)->cause;
	return count;
}

void control_await_halts(struct agent *agent)
{
	uint64_t end_ns = 0;
	for (uint32_t before = 0, count; control_settle(agent), (count = halting_count(agent));
	     before = count) {
		end_ns = count != before ? clock_now_ns() + HALT_PATIENCE_NS : end_ns;
		if (clock_now_ns() > end_ns)
			return;
		agent_pump(agent, clock_now_ns() + LIVENESS_POLL_INTERVAL_NS);
		// GDB reads no command while a breakpoint's condition calls a function. The query has a
		// deadline.
		agent->gdb.needs_thread_sync |=
			clock_now_ns() > agent->gdb.heard_ns + LIVENESS_POLL_INTERVAL_NS;
	}
}

void control_pause(struct agent *agent, const json_t *request)
{
	VEC_EACH(rank, agent->ranks) {
		if ((*rank)->state == RANK_RUNNING && !(*rank)->cause && agent_is_meant(*rank, request)) {
			(*rank)->cause = json_pack("{ss}", "reason", "interrupt");
			(*rank)->is_paused = true;
		}
	}
	control_await_halts(agent);
}

void control_unpause(struct agent *agent)
{
	for (uint32_t i = 0; i < agent->ranks.count; i++) {
		struct debuggee *rank = agent->ranks.at[i];
		if (!rank->is_paused)
			continue;
		rank->is_paused = false;
		g_clear_pointer(&rank->cause, json_decref);
		rank->state = RANK_RUNNING;
		const struct thread *thread = records_thread_of(rank, rank->goal.thread);
		if (rank->goal.move != MOVE_CONTINUE && thread && !thread->is_running && !thread->stop)
			rank->cause = goal_follow(agent, rank, NULL);
	}
}

json_t *control_op_resume(struct agent *agent, const json_t *request)
{
#define AS_NAME(id, name) name,
	static const char *const names[] = { MOVES(AS_NAME) };
	enum move move = MOVE_COUNT - 1;
	while (move && !text_is(request, "move", names[move]))
		move--;
	liveness_drop_dead_ranks(agent, RANK_STOPPED);
	VEC_EACH(rank, agent->ranks) {
		if ((*rank)->state == RANK_STOPPED && agent_is_meant(*rank, request)) {
			control_resume(agent, *rank, move, text_at(request, "location"));
			news_set(*rank, json_pack("{ss}", "state", "running"));
		}
	}
	return NULL;
}

json_t *control_op_interrupt(struct agent *agent, const json_t *request)
{
	VEC_EACH(rank, agent->ranks)
		if ((*rank)->state == RANK_RUNNING && agent_is_meant(*rank, request))
			control_halt(*rank, json_pack("{ss}", "reason", "interrupt"));
	control_await_halts(agent);
	return NULL;
}
