#include "debug/debugger.h"

#include <sys/wait.h>

#include "agent/agent.h"
#include "analysis/words.h"
#include "base/file.h"
#include "base/set.h"
#include "debug/waits.h"
#include "inspect/groups.h"
#include "launch/child.h"

#define MIN_ARRAY_TIMEOUT_NS (4 * AGENT_DEFAULT_TIMEOUT_NS)

void debugger_note(struct debugger *debugger, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	debugger_flush(debugger);
	debugger->sink(debugger->owner, ECHO_NOTE, NULL, text);
}

struct debugged_rank *debugger_rank(const struct debugger *debugger, uint64_t rank)
{
	struct debugged_rank *found = VEC_FLOOR(debugger->ranks, rank, rank);
	return found && found->rank == rank ? found : NULL;
}

void debugger_rank_add(struct debugger *debugger, struct host *host, uint32_t rank, uint32_t pid)
{
	struct debugged_rank added = { rank, pid, host, json_pack("{ss}", "state", "detached") };
	uint32_t at = VEC_PUSH(debugger->ranks, added);
	for (; at && debugger->ranks.at[at - 1].rank > rank; at--)
		debugger->ranks.at[at] = debugger->ranks.at[at - 1];
	debugger->ranks.at[at] = added;
}

static bool is_held(const struct debugged_rank *rank)
{
	return text_is(rank->status, "state", "running") || text_is(rank->status, "state", "stopped");
}

static void status_set(struct debugger *debugger, struct debugged_rank *rank, json_t *status)
{
	json_decref(rank->status);
	rank->status = json_incref(status);
	rank->is_news = !text_is(status, "state", "running");
	debugger->news_ns = rank->is_news ? clock_now_ns() : debugger->news_ns;
}

static void states_hear(struct debugger *debugger, json_t *groups)
{
	JSON_EACH(group, groups) {
		json_auto_t *status = json_copy(group);
		json_object_del(status, "ranks");
		SET_EACH(number, text_at(group, "ranks") ?: "")
			if (debugger_rank(debugger, number))
				status_set(debugger, debugger_rank(debugger, number), status);
	}
}

static void trace_hear(struct debugger *debugger, const json_t *event)
{
	g_autoptr(GString) text = g_string_new(file_base_name(text_at(event, "location") ?: ""));
	g_string_replace(text, "'", "", 0);
	JSON_EACH(value, json_object_get(event, "values"))
		g_string_append_printf(text, text_at(value, "error") ? "%s %s: %s" : "%s %s = %s",
				       value_at ? "," : ":", text_at(value, "name"),
				       text_at(value, "value") ?: text_at(value, "error"));
	echo_add(&debugger->echo, (uint32_t)number_at(event, "rank"), ECHO_TRACE, text->str);
}

static void loss_hear(struct debugger *debugger, struct host *host)
{
	json_auto_t *status = json_pack("{ssso}", "state", "lost", "error",
					message_text("%s is lost: %s", host->name, host->failure));
	bool has_ranks = false;
	VEC_EACH(rank, debugger->ranks) {
		has_ranks |= rank->host == host;
		if (rank->host == host && !text_is(rank->status, "state", "exited"))
			status_set(debugger, rank, status);
	}
	if (!has_ranks)
		debugger_note(debugger, "cannot reach %s: %s", host->name, host->failure);
}

// Other hosts keep their part of a watchpoint.
static void forget_watchpoints(struct debugger *debugger)
{
	for (size_t i = json_array_size(debugger->points); debugger->hosts.list.count == 1 && i--;)
		if (text_is(json_array_get(debugger->points, i), "kind", "watch"))
			json_array_remove(debugger->points, i);
}

static void event_hear(struct host *host, json_t *event, void *owner)
{
	struct debugger *debugger = owner;
	if (text_is(event, "event", "state"))
		states_hear(debugger, json_object_get(event, "groups"));
	else if (text_is(event, "event", "trace"))
		trace_hear(debugger, event);
	else if (text_is(event, "event", "busy"))
		debugger_flush(debugger);
	else if (text_is(event, "event", "restart"))
		forget_watchpoints(debugger);
	else if (text_is(event, "event", "note"))
		debugger_note(debugger, "%s", text_at(event, "text") ?: "");
	else if (text_is(event, "event", "lost"))
		loss_hear(debugger, host);
	else if (text_is(event, "event", "arrived") && !debugger_rank(debugger, number_at(event, "rank")))
		debugger_rank_add(debugger, host, (uint32_t)number_at(event, "rank"),
				  (uint32_t)number_at(event, "pid"));
	JSON_EACH(line, json_object_get(event, "lines"))
		echo_add(&debugger->echo, (uint32_t)json_integer_value(json_array_get(line, 0)),
			 json_is_true(json_array_get(line, 1)) ? ECHO_ERROR : ECHO_OUTPUT,
			 json_string_value(json_array_get(line, 2)) ?: "");
}

bool debugger_is_cancelled(const struct debugger *debugger)
{
	return hosts_interrupted || (debugger->should_cancel && debugger->should_cancel(debugger->owner));
}

static bool should_cancel_request(void *owner)
{
	return debugger_is_cancelled(owner);
}

void debugger_init(struct debugger *debugger)
{
	debugger->hosts = (struct hosts){ debugger->settings.remote_exec, .on_event = event_hear,
					  .owner = debugger, .should_cancel = should_cancel_request };
	debugger->named_groups = json_object();
	debugger->points = json_array();
	hosts_catch(SIGINT);
	if (!debugger->settings.is_interactive)
		hosts_catch(SIGTERM);
}

void debugger_flush(struct debugger *debugger)
{
	echo_flush(&debugger->echo, debugger->sink, debugger->owner);
}

bool debugger_pump(struct debugger *debugger, int fd, uint64_t deadline_ns)
{
	bool is_ready = hosts_pump(&debugger->hosts, fd, min_u64(deadline_ns, echo_due_ns(&debugger->echo)));
	if (clock_now_ns() >= echo_due_ns(&debugger->echo))
		debugger_flush(debugger);
	int status;
	if (debugger->job_pid && waitpid(debugger->job_pid, &status, WNOHANG) > 0 && !WIFSTOPPED(status)) {
		debugger->job_pid = 0;
		debugger->exit_status = child_exit_status(status);
	}
	return is_ready;
}

bool debugger_set_holds(const char *set, const struct debugged_rank *rank)
{
	return !set || set_holds(set, rank->rank);
}

char *debugger_ranks_in(const struct debugger *debugger, const char *set, const char *state)
{
	GString *found = g_string_new(NULL);
	VEC_EACH(rank, debugger->ranks)
		if (debugger_set_holds(set, rank) && (!state || text_is(rank->status, "state", state)))
			set_append(found, rank->rank);
	return g_string_free(found, false);
}

uint32_t debugger_count(const struct debugger *debugger, const char *set, const char *state)
{
	g_autofree char *found = debugger_ranks_in(debugger, set, state);
	return (uint32_t)set_size(found);
}

json_t *debugger_ask(struct debugger *debugger, const char *set, json_t *request)
{
	put(request, "ranks", text_of(set));
	put(request, "gdb", text_of(debugger->settings.gdb));
	// Printing 64 MB of an array takes GDB longer than a short timeout allows.
	uint64_t timeout_ns = max_u64(debugger->settings.request_timeout_ns,
				      flag_at(request, "is_whole") ? MIN_ARRAY_TIMEOUT_NS : 0);
	put(request, "timeout_ns", timeout_ns ? integer_of(timeout_ns) : NULL);
	hosts_ask_all(&debugger->hosts, request);
	struct groups groups = {};
	g_autoptr(GHashTable) answered = g_hash_table_new(NULL, NULL);
	VEC_EACH(host, debugger->hosts.list) {
		groups_add_all(&groups, json_object_get((*host)->reply, "groups"));
		JSON_EACH(group, json_object_get((*host)->reply, "groups"))
			SET_EACH(number, text_at(group, "ranks") ?: "")
				g_hash_table_add(answered, debugger_rank(debugger, number));
	}
	VEC_EACH(rank, debugger->ranks)
		if (!is_held(rank) && debugger_set_holds(set, rank) && !g_hash_table_contains(answered, rank))
			groups_add(&groups, rank->rank, json_incref(rank->status));
	return groups_finish(&groups);
}

json_t *debugger_states(struct debugger *debugger, const char *set, bool only_news)
{
	struct groups groups = {};
	VEC_EACH(rank, debugger->ranks) {
		if (!debugger_set_holds(set, rank) || (only_news && !rank->is_news))
			continue;
		groups_add(&groups, rank->rank, json_incref(rank->status));
		rank->is_news = false;
	}
	return groups_finish(&groups);
}

void debugger_attach(struct debugger *debugger, const char *set)
{
	struct targets targets = {};
	VEC_EACH(rank, debugger->ranks)
		if (debugger_set_holds(set, rank) && !is_held(rank) &&
		    !text_is(rank->status, "state", "exited"))
			VEC_PUSH(targets.list, { rank->rank, rank->pid, rank->host });
	targets_ask(&targets, &debugger->hosts,
		    json_pack("{ssso*}", "op", "attach", "gdb", text_of(debugger->settings.gdb)));
	targets_deinit(&targets);
}

json_t *debugger_queues(struct debugger *debugger)
{
	hosts_ask_all(&debugger->hosts, json_pack("{ss}", "op", "queues"));
	json_auto_t *queues = hosts_join(&debugger->hosts, "queues");
	JSON_EACH(queue, queues) {
		const struct debugged_rank *rank = debugger_rank(debugger, number_at(queue, "rank"));
		put_from(queue, rank ? rank->status : NULL, "state");
	}
	VEC_EACH(rank, debugger->ranks)
		if (text_is(rank->status, "state", "exited"))
			json_array_append_new(
				queues, json_pack("{siss}", "rank", (int)rank->rank, "state", "exited"));
	return waits_analyze(queues);
}
