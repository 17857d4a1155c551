// Keeping up with what GDB says has happened: "GDB/MI Async Records" in its manual.
#include "agent/state.h"
#include "base/process.h"

struct thread *records_thread_of(const struct debuggee *rank, uint64_t id)
{
	VEC_EACH(thread, rank->threads)
		if (thread->id == id)
			return thread;
	return NULL;
}

void records_part(struct debuggee *rank, json_t *news)
{
	VEC_EACH(thread, rank->threads)
		json_decref(thread->stop);
	VEC_FREE(rank->threads);
	rank->state = RANK_APART;
	rank->threads_ever = 0;
	rank->libraries = (struct libraries){};
	rank->is_attaching = rank->is_starting = rank->is_paused = rank->keeps_to_thread = false;
	g_clear_pointer(&rank->cause, json_decref);
	g_clear_pointer(&rank->stack, json_decref);
	g_clear_pointer(&rank->code, g_free);
	json_decref(rank->news);
	rank->news = news;
}

bool records_has_ended(const struct debuggee *rank)
{
	g_autofree char *status = process_text(rank->pid, "status");
	return !status || (strstr(status, "\nState:\tZ") && strstr(status, "\nThreads:\t1\n"));
}

static struct debuggee *rank_of_group(const struct agent *agent, const char *group)
{
	uint64_t inferior = group && *group ? g_ascii_strtoull(group + 1, NULL, 10) : 0;
	VEC_EACH(rank, agent->ranks)
		if ((*rank)->inferior == inferior && records_is_held(*rank))
			return *rank;
	return NULL;
}

static void thread_remove(struct debuggee *rank, struct thread *thread)
{
	if (!thread)
		return;
	if (thread->id == rank->goal.thread && rank->state == RANK_RUNNING && rank->goal.is_alone)
		control_halt(rank, json_pack("{ss}", "reason", "thread-end"));
	json_decref(thread->stop);
	memmove(thread, thread + 1,
		(size_t)(rank->threads.at + --rank->threads.count - thread) * sizeof(*thread));
}

static void thread_note(struct debuggee *rank, struct thread *thread, json_t *record, bool is_running)
{
	thread->is_running = is_running;
	if (is_running && rank->state == RANK_STOPPED) { // by a command that the user gave GDB
		rank->state = RANK_RUNNING;
		rank->goal.move = MOVE_CONTINUE;
		json_decref(rank->news);
		rank->news = json_pack("{ss}", "state", "running");
	} else if (!is_running) {
		thread->is_asked_to_stop = thread->is_idle = false;
		thread->is_stop_fresh = true;
		json_decref(thread->stop);
		thread->stop =
			rank->state == RANK_RUNNING && !rank->is_attaching ? json_incref(record) : NULL;
	}
}

static void threads_note(struct agent *agent, json_t *record, bool is_running)
{
	bool is_all = text_is(record, "thread-id", "all");
	uint64_t id = number_at(record, "thread-id");
	VEC_EACH(rank, agent->ranks)
		VEC_EACH(thread, (*rank)->threads)
			if (is_all || thread->id == id)
				thread_note(*rank, thread, record, is_running);
}

// A signal that ends a process is named in the next record, which does not say of which.
static void end_note(struct agent *agent, const json_t *record)
{
	struct debuggee *rank = rank_of_group(agent, text_at(record, "id"));
	agent->gdb.last_ended = NULL;
	if (!rank || rank->is_detaching)
		return;
	const char *code = text_at(record, "exit-code");
	json_t *news = json_pack("{ss}", "state", "exited");
	put(news, "exit_code", code ? integer_of(g_ascii_strtoull(code, NULL, 8)) : NULL);
	records_part(rank, news);
	agent->gdb.last_ended = code ? NULL : rank;
}

// A stop's record names only one of the points that were met. Each of them has just had its count raised.
static void point_note(struct agent *agent, json_t *point)
{
	const char *number = text_at(point, "number") ?: "";
	json_t *own = json_object_get(agent->point_by_number, number);
	if (number_at(point, "times") > number_at(agent->gdb.hit_counts, number)) {
		json_array_append_new(agent->gdb.hits, json_string(number));
		put(agent->gdb.hit_counts, number, integer_of(number_at(point, "times")));
	} else if (text_at(own, "ranks") && !text_is(own, "kind", "watch")) {
		json_object_set(own, "placed", point);
		agent->has_new_locations = true;
	}
}

void records_hear(struct agent *agent, json_t *record)
{
	const char *class = text_at(record, "class");
	struct debuggee *rank = rank_of_group(agent, text_at(record, "group-id")),
			*ended = agent->gdb.last_ended;
	if (rank && strcmp(class, "thread-created") == 0) {
		VEC_PUSH(rank->threads, { (uint32_t)number_at(record, "id"), ++rank->threads_ever, true,
					  rank->is_attaching });
	} else if (rank && strcmp(class, "thread-exited") == 0) {
		thread_remove(rank, records_thread_of(rank, number_at(record, "id")));
	} else if (strcmp(class, "thread-group-exited") == 0) {
		end_note(agent, record);
	} else if (text_is(record, "reason", "exited-signalled") && ended) {
		put(ended->news, "signal", text_of(text_at(record, "signal-name")));
		agent->gdb.last_ended = NULL;
	} else if (text_is(record, "type", "*")) {
		put(record, "hits", json_copy(agent->gdb.hits));
		json_array_clear(agent->gdb.hits);
		threads_note(agent, record, strcmp(class, "running") == 0);
		// GDB names no thread when, for one, a call that it has abandoned returns.
		agent->gdb.needs_thread_sync |= !text_at(record, "thread-id") &&
						!g_str_has_prefix(text_at(record, "reason") ?: "", "exited");
	} else if (strcmp(class, "breakpoint-modified") == 0) {
		point_note(agent, json_object_get(record, "bkpt"));
	}
}
