// The commands that set points, and look at stopped ranks.
#include "base/output_file.h"
#include "base/set.h"
#include "debug/commands.h"
#include "debug/numbers.h"
#include "debug/tree.h"
#include "inspect/groups.h"

#define LISTED_LINES 11
#define OPTIMIZED_ADVICE \
	"The compiler kept no copy of that value here. Try a line where it is used, or compile this file with -Og or -O0."

static json_t *ask(struct debugger *debugger, json_t *request)
{
	json_t *result = json_pack("{so}", "groups", debugger_ask(debugger, debugger->focus, request));
	JSON_EACH(group, json_object_get(result, "groups")) {
		const char *said = text_at(group, "value") ?: text_at(group, "error") ?: "";
		if (json_object_size(group) == 2 && text_is(group, "state", "running") &&
		    !debugger_count(debugger, debugger->focus, "stopped"))
			put(result, "advice",
			    json_string("`interrupt` stops them, so that they can answer."));
		else if (strstr(said, "optimized out"))
			put(result, "advice", json_string(OPTIMIZED_ADVICE));
		else if (g_str_has_prefix(said, "No symbol table") || strstr(said, "has unknown type"))
			put(result, "advice",
			    json_string(
				    "There is no debug information for that; compile it with -g, and do not strip it."));
	}
	return result;
}

// The first character of `stops` that is in no brackets or quotes, or the end.
static const char *outer_find(const char *text, const char *stops)
{
	int depth = 0;
	for (char quote = 0; *text && (depth > 0 || quote || !strchr(stops, *text)); text++) {
		if (quote && *text == '\\' && text[1])
			text++;
		else if (*text == quote || (!quote && strchr("\"'", *text)))
			quote = (char)(quote ? 0 : *text);
		else if (!quote)
			depth += !!strchr("([{", *text) - !!strchr(")]}", *text);
	}
	return text;
}

char **questions_split(const char *text)
{
	g_autoptr(GStrvBuilder) parts = g_strv_builder_new();
	for (const char *end; *text; text = end + (*end != '\0')) {
		g_autofree char *part =
			g_strstrip(g_strndup(text, (size_t)((end = outer_find(text, ",")) - text)));
		if (*part)
			g_strv_builder_add(parts, part);
	}
	return g_strv_builder_end(parts);
}

// The chosen frame of the first rank in focus that has one with a line, or NULL.
static json_t *frame_at_hand(struct debugger *debugger)
{
	json_auto_t *groups = debugger_ask(debugger, debugger->focus, json_pack("{ss}", "op", "frame"));
	JSON_EACH(group, groups)
		if (text_at(json_object_get(group, "frame"), "file"))
			return json_incref(json_object_get(group, "frame"));
	return NULL;
}

// A bare line, or nothing, means a place in the frame at hand.
static json_t *location_of(struct debugger *debugger, const char *text)
{
	if (text[strspn(text, G_CSET_DIGITS)])
		return json_string(text);
	json_auto_t *frame = frame_at_hand(debugger);
	return frame ? message_text("%s:%s", text_at(frame, "file"),
				    *text ? text : words_make("%u", (unsigned)number_at(frame, "line")).text)
		     : NULL;
}

json_t *questions_point(struct debugger *debugger, const char *name, const char *rest)
{
	const char *condition = strstr(rest, " if ") ?: strstr(rest, " if(");
	g_autofree char *subject =
		g_strstrip(g_strndup(rest, condition ? (size_t)(condition - rest) : strlen(rest)));
	json_auto_t *point = json_pack("{sssIss}", "op", "point", "id", (json_int_t)debugger->last_point + 1,
				       "kind", name);
	if (strcmp(name, "trace") == 0) {
		char *end = (char *)outer_find(subject, ", ");
		g_auto(GStrv) expressions = questions_split(end);
		*end = '\0';
		put(point, "expressions", json_array());
		for (char **expression = expressions; *expression; expression++)
			json_array_append_new(json_object_get(point, "expressions"),
					      json_string(*expression));
	}
	put(point, "location",
	    strcmp(name, "watch") == 0 ? text_of(*subject ? subject : NULL) : location_of(debugger, subject));
	put(point, "condition", condition ? text_of(condition + 3 + strspn(condition + 3, " ")) : NULL);
	if (!text_at(point, "location"))
		return message_error(strcmp(name, "watch") == 0 ? "say what to watch"
								: "give FILE:LINE or a function");
	json_t *result = ask(debugger, json_incref(point));
	bool is_set = false;
	JSON_EACH(group, json_object_get(result, "groups"))
		is_set |= !text_at(group, "error") && !text_at(group, "state");
	json_object_del(point, "op");
	json_object_del(point, "gdb");
	json_object_del(point, "timeout_ns");
	if (is_set) {
		put(result, "point", integer_of(++debugger->last_point));
		json_array_append(debugger->points, point);
	} else { // a watchpoint whose condition is refused
		json_decref(debugger_ask(
			debugger, NULL,
			json_pack("{sssO}", "op", "unpoint", "id", json_object_get(point, "id"))));
	}
	return result;
}

json_t *questions_points(struct debugger *debugger, const char *name, const char *rest)
{
	return json_pack("{so}", "points", json_deep_copy(debugger->points));
}

json_t *questions_delete(struct debugger *debugger, const char *name, const char *rest)
{
	g_autofree char *chosen = g_strdelimit(g_strdup(rest), " ", ',');
	if (*rest && !set_is_valid(chosen))
		return message_error("expected numbers that `points` shows");
	size_t count = json_array_size(debugger->points);
	for (size_t i = count; i--;) {
		json_t *id = json_object_get(json_array_get(debugger->points, i), "id");
		if (*rest && !set_holds(chosen, (uint64_t)json_integer_value(id)))
			continue;
		json_decref(debugger_ask(debugger, NULL, json_pack("{sssO}", "op", "unpoint", "id", id)));
		json_array_remove(debugger->points, i);
	}
	return *rest && count == json_array_size(debugger->points) ? message_error("there is no such point")
								   : questions_points(debugger, name, rest);
}

json_t *questions_plain(struct debugger *debugger, const char *name, const char *rest)
{
	return ask(debugger, json_pack("{sssb}", "op", strcmp(name, "where") == 0 ? "stack" : name, "pauses",
				       strcmp(name, "locals") != 0));
}

json_t *questions_frame(struct debugger *debugger, const char *name, const char *rest)
{
	uint64_t number = *name != 'f';
	if (*rest && !g_ascii_string_to_unsigned(rest, 10, 0, INT32_MAX, &number, NULL))
		return message_error("expected a number");
	g_clear_pointer(&debugger->listed, json_decref);
	return ask(debugger, json_pack("{sssi}", "op", "frame", *name == 'f' && *rest ? "number" : "by",
				       *name == 'd' ? -(int)number : (int)number));
}

json_t *questions_print(struct debugger *debugger, const char *name, const char *rest)
{
	if (!*rest)
		return message_error("say what to print");
	g_autofree char *expression = numbers_slice_expression(rest);
	json_t *result = ask(debugger, json_pack("{ssss}", "op", "evaluate", "expression", expression));
	put(result, "summary", *rest == '/' ? NULL : numbers_summarize(json_object_get(result, "groups")));
	return result;
}

json_t *questions_set(struct debugger *debugger, const char *name, const char *rest)
{
	if (!strchr(rest, '='))
		return message_error(
			"expected VARIABLE = VALUE; for a setting of GDB's, write `gdb set ...`");
	bool has_word = g_str_has_prefix(rest, "var ") || g_str_has_prefix(rest, "variable ");
	return questions_print(debugger, name, has_word ? strchr(rest, ' ') + 1 : rest);
}

json_t *questions_array(struct debugger *debugger, const char *name, const char *rest)
{
	g_autofree char *path = NULL;
	if (g_str_has_prefix(rest, "--csv ")) {
		const char *start = rest + strlen("--csv"),
			   *end = outer_find(start += strspn(start, " "), " ");
		g_autofree char *quoted = g_strndup(start, (size_t)(end - start));
		path = g_shell_unquote(quoted, NULL);
		rest = end + strspn(end, " ");
	}
	if (!*rest)
		return message_error("name an array, or a slice such as a[0:100]");
	g_autofree char *expression = numbers_slice_expression(rest);
	json_t *result = ask(debugger, json_pack("{sssssb}", "op", "evaluate", "expression", expression,
						 "is_whole", true));
	json_t *groups = json_object_get(result, "groups");
	struct output_file csv = {};
	struct error err;
	bool is_open = path && output_file_open(&csv, path, &err), has_array = false;
	put(result, "summary", numbers_of_arrays(groups, is_open ? csv.stream : NULL));
	JSON_EACH(group, groups)
		has_array |= json_object_get(group, "count") != NULL;
	if (is_open && !has_array) // an earlier file stays
		output_file_discard(&csv);
	else if (path && !(is_open && output_file_commit(&csv, &err)))
		put(result, "error", text_of(err.text));
	struct groups alike = {};
	groups_add_all(&alike, groups);
	put(result, "groups", groups_finish(&alike));
	return result;
}

// A deadlock may reach beyond the focus, so it is looked for in all ranks.
json_t *questions_queues(struct debugger *debugger, const char *name, const char *rest)
{
	json_t *result = debugger_queues(debugger), *groups = json_object_get(result, "groups");
	for (size_t i = json_array_size(groups); debugger->focus && i--;) {
		g_autoptr(GString) own = g_string_new(NULL);
		SET_EACH(rank, text_at(json_array_get(groups, i), "ranks"))
			if (set_holds(debugger->focus, rank))
				set_append(own, rank);
		put(json_array_get(groups, i), "ranks", json_string(own->str));
		if (!own->len)
			json_array_remove(groups, i);
	}
	return result;
}

json_t *questions_heap(struct debugger *debugger, const char *name, const char *rest)
{
	int setting = strcmp(rest, "on") == 0 ? 1 : strcmp(rest, "off") == 0 ? 0 : -1;
	return ask(debugger, json_pack("{sssiss*}", "op", "heap", "setting", setting, "pointer",
				       *rest && setting < 0 ? rest : NULL));
}

json_t *questions_gdb(struct debugger *debugger, const char *name, const char *rest)
{
	static const char *const owned[] = { "r",      "run",	 "start", "starti", "q",      "quit", "exit",
					     "attach", "detach", "k",	  "kill",   "target", NULL },
				 *const moves[] = { "c",    "continue", "n",	  "next",  "s",
						    "step", "si",	"stepi",  "ni",	   "nexti",
						    "fin",  "finish",	"u",	  "until", "advance",
						    "j",    "jump",	"signal", NULL };
	g_autofree char *word = g_strndup(rest, strcspn(rest, " \t"));
	if (!*rest || g_strv_contains(owned, word))
		return message_error(*rest ? "Assay does that itself; see `help`"
					   : "give a command of GDB's");
	// In the foreground, one rank's move would keep GDB from all the others.
	bool is_move = g_strv_contains(moves, word);
	json_t *result = ask(debugger, json_pack("{ssso}", "op", "gdb", "command",
						 message_text("%s%s", rest, is_move ? " &" : "")));
	if (is_move && !text_at(json_array_get(json_object_get(result, "groups"), 0), "error"))
		json_object_update_new(result, moves_await(debugger));
	return result;
}

char *questions_first_ask(struct debugger *debugger, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *command = g_strdup_vprintf(format, args),
			*stopped = debugger_ranks_in(debugger, debugger->focus, "stopped");
	va_end(args);
	stopped[strspn(stopped, G_CSET_DIGITS)] = '\0';
	json_auto_t *said = debugger_ask(debugger, stopped,
					 json_pack("{ssso}", "op", "gdb", "command", text_of(command)));
	return g_strdup(text_at(json_array_get(said, 0), "output") ?: "");
}

// GDB says: Line 12 of "/src/halo.c" starts at ...
static json_t *place_find(struct debugger *debugger, const char *text)
{
	json_auto_t *location = location_of(debugger, text);
	g_autofree char *said =
		questions_first_ask(debugger, "info line %s", json_string_value(location) ?: "");
	g_auto(GStrv) parts = g_regex_split_simple("^Line (\\d+) of \"(.*)\" (starts|is) at", said, 0, 0);
	return g_strv_length(parts) < 4 ? NULL
					: json_pack("{sssI}", "file", parts[2], "line",
						    (json_int_t)g_ascii_strtoll(parts[1], NULL, 10));
}

json_t *questions_list(struct debugger *debugger, const char *name, const char *rest)
{
	json_auto_t *place = *rest ? place_find(debugger, rest) : json_incref(debugger->listed) ?: frame_at_hand(debugger);
	if (!place)
		return message_error(*rest ? "no stopped rank knows that place"
					   : "no rank in focus is stopped in code that has lines");
	uint64_t line = max_u64(number_at(place, "line"), LISTED_LINES / 2 + 1);
	json_t *result = ask(debugger, json_pack("{ss}", "op", "frame"));
	put_from(result, place, "file");
	put(result, "first_line", integer_of(line - LISTED_LINES / 2));
	put(result, "last_line", integer_of(line + LISTED_LINES / 2));
	json_decref(debugger->listed);
	debugger->listed = json_pack("{sOso}", "file", json_object_get(place, "file"), "line",
				     integer_of(line + LISTED_LINES));
	return result;
}
