// The commands that choose ranks, and run and stop them.
#include "base/set.h"
#include "debug/commands.h"

#define PROMPT_WAIT_NS NS_PER_S
#define HELD_LOOK_NS NS_PER_S

static json_t *states_result(struct debugger *debugger)
{
	return json_pack("{so}", "groups", debugger_states(debugger, debugger->focus, false));
}

static void tell(struct debugger *debugger, const char *op)
{
	json_decref(debugger_ask(debugger, debugger->focus, json_pack("{ss}", "op", op)));
}

// Whether every rank in focus that runs is waiting in MPI for what will not come.
static bool are_held(struct debugger *debugger)
{
	json_auto_t *waits = debugger_queues(debugger);
	VEC_EACH(rank, debugger->ranks)
		if (debugger_set_holds(debugger->focus, rank) && text_is(rank->status, "state", "running") &&
		    !set_holds(text_at(waits, "held") ?: "", rank->rank))
			return false;
	return debugger_count(debugger, debugger->focus, "running");
}

// With no limit, it ends too when waiting longer can change nothing.
static json_t *focus_await(struct debugger *debugger, uint64_t limit_ns)
{
	uint64_t end_ns = limit_ns ? clock_now_ns() + limit_ns : UINT64_MAX,
		 look_ns = clock_now_ns() + HELD_LOOK_NS;
	const char *cut = NULL;
	while (!cut && debugger_count(debugger, debugger->focus, "running")) {
		debugger_pump(debugger, -1, end_ns);
		if (debugger_is_cancelled(debugger)) {
			tell(debugger, "interrupt");
			cut = "interrupted";
		} else if (clock_now_ns() >= end_ns) {
			cut = "timed_out";
		} else if (!limit_ns && clock_now_ns() >= look_ns) {
			cut = are_held(debugger) ? "is_held" : NULL;
			look_ns = clock_now_ns() + HELD_LOOK_NS;
		}
	}
	json_t *result = states_result(debugger);
	if (cut)
		put(result, cut, json_true());
	return result;
}

json_t *moves_await(struct debugger *debugger)
{
	return focus_await(debugger, debugger->settings.timeout_ns
					     ?: debugger->settings.is_interactive ? PROMPT_WAIT_NS
										  : 0);
}

json_t *moves_resume(struct debugger *debugger, const char *name, const char *rest)
{
	if (!debugger_count(debugger, debugger->focus, "stopped") &&
	    !debugger_count(debugger, debugger->focus, "running")) {
		json_t *result = states_result(debugger);
		put(result, "error", json_string("no rank in focus is left to run"));
		return result;
	}
	g_clear_pointer(&debugger->listed, json_decref);
	json_decref(debugger_ask(
		debugger, debugger->focus,
		json_pack("{ssssss*}", "op", "resume", "move", name, "location", *rest ? rest : NULL)));
	return moves_await(debugger);
}

json_t *moves_wait(struct debugger *debugger, const char *name, const char *rest)
{
	char *end;
	double seconds = g_ascii_strtod(rest, &end);
	if (*rest && (*end || !(seconds > 0 && seconds < 1e9)))
		return message_error("expected a number of seconds");
	return focus_await(debugger, *rest ? (uint64_t)(seconds * 1e9) + 1 : debugger->settings.timeout_ns);
}

json_t *moves_interrupt(struct debugger *debugger, const char *name, const char *rest)
{
	tell(debugger, "interrupt");
	return states_result(debugger);
}

json_t *moves_status(struct debugger *debugger, const char *name, const char *rest)
{
	debugger_pump(debugger, -1, 0);
	return json_pack("{so}", "groups", debugger_states(debugger, NULL, false));
}

json_t *moves_attach(struct debugger *debugger, const char *name, const char *rest)
{
	debugger_attach(debugger, debugger->focus);
	return states_result(debugger);
}

json_t *moves_release(struct debugger *debugger, const char *name, const char *rest)
{
	tell(debugger, name);
	return states_result(debugger);
}

static bool is_state(const char *name)
{
	return strcmp(name, "stopped") == 0 || strcmp(name, "running") == 0;
}

// Sets *set to the job's ranks that `text` names, or gives an error.
static json_t *ranks_resolve(const struct debugger *debugger, const char *text, char **set)
{
	g_autoptr(GString) plain = g_string_new(text);
	g_string_replace(plain, ", ", ",", 0);
	const char *named = text_at(debugger->named_groups, text);
	bool is_word = is_state(text) || strcmp(text, "all") == 0;
	if (!is_word && !named && !set_is_valid(plain->str))
		return message_error("expected ranks such as 0-3,7, a group's name, all, stopped or running");
	*set = debugger_ranks_in(debugger, is_word ? NULL : named ?: plain->str, is_state(text) ? text : NULL);
	g_autofree char *all = debugger_ranks_in(debugger, NULL, NULL);
	return **set ? NULL : message_error("no rank matches; the debugger has %s", all);
}

json_t *moves_focus(struct debugger *debugger, const char *name, const char *rest)
{
	g_autofree char *set = NULL;
	json_t *error = *rest ? ranks_resolve(debugger, rest, &set) : NULL;
	if (error)
		return error;
	if (set) {
		g_free(debugger->focus);
		debugger->focus = set_size(set) < debugger->ranks.count ? g_strdup(set) : NULL;
		g_clear_pointer(&debugger->listed, json_decref);
	}
	g_autofree char *focus = debugger_ranks_in(debugger, debugger->focus, NULL);
	return json_pack("{s[{ss}]}", "groups", "ranks", focus);
}

json_t *moves_group(struct debugger *debugger, const char *name, const char *rest)
{
	g_autofree char *label = g_strndup(rest, strcspn(rest, " \t")), *set = NULL;
	const char *ranks = rest + strlen(label) + strspn(rest + strlen(label), " \t"), *key;
	if (*label && (!g_ascii_isalpha(*label) || is_state(label) || strcmp(label, "all") == 0))
		return message_error(
			"a group's name starts with a letter, and is not all, stopped or running");
	json_t *error = *label ? ranks_resolve(debugger, *ranks ? ranks : debugger->focus ?: "all", &set) : NULL, *members;
	if (error)
		return error;
	put(debugger->named_groups, label, text_of(set));
	json_t *groups = json_array();
	json_object_foreach(debugger->named_groups, key, members)
		json_array_append_new(groups, json_pack("{sOss}", "ranks", members, "name", key));
	return json_pack("{so}", "groups", groups);
}

json_t *moves_thread(struct debugger *debugger, const char *name, const char *rest)
{
	uint64_t number = 0;
	if (strcmp(rest, "all") != 0 && !g_ascii_string_to_unsigned(rest, 10, 1, INT32_MAX, &number, NULL))
		return message_error("expected a number that `threads` shows, or all");
	json_t *groups = debugger_ask(debugger, number ? debugger->focus : NULL,
				      json_pack("{sssi}", "op", "thread", "number", (int)number));
	debugger->thread = 0;
	JSON_EACH(group, groups)
		debugger->thread = json_object_get(group, "frame") ? number : debugger->thread;
	return json_pack("{so}", "groups", groups);
}
