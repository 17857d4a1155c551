// The results of commands, as text.
#include "base/file.h"
#include "base/set.h"
#include "debug/commands.h"
#include "debug/tree.h"

#define MAX_SHOWN_GROUPS 24
#define MAX_SHOWN_OPERATIONS 12
#define MAX_LOCAL_BYTES 160
#define TAB_COLUMNS 8

static json_t *groups_in(const json_t *result)
{
	return json_object_get(result, "groups");
}

static struct words who(const json_t *group)
{
	return words_ranks(text_at(group, "ranks") ?: "");
}

// The caller frees it.
static char *tabs_expand(const char *text, size_t length)
{
	GString *line = g_string_new(NULL);
	for (size_t i = 0; i < length; i++) {
		do
			g_string_append_c(line, text[i] == '\t' ? ' ' : text[i] ?: '?');
		while (text[i] == '\t' && line->len % TAB_COLUMNS);
	}
	return g_string_free(line, false);
}

char *show_echo_text(enum echo_kind kind, const char *ranks, const char *text)
{
	g_autofree char *plain = tabs_expand(text, strlen(text) - (g_str_has_suffix(text, "\r") ? 1 : 0));
	return kind == ECHO_NOTE
		       ? g_strconcat("assay: ", plain, NULL)
		       : g_strdup_printf("[%s] %s%s", ranks, kind == ECHO_TRACE ? "trace " : "", plain);
}

// With `groups`, the margin names the ranks whose chosen frame is on each line.
static void source_print(struct page *page, const struct debugger *debugger, const char *file, uint64_t first,
			 uint64_t last, json_t *groups)
{
#define AS_WORDS(id, name, words) words,
	static const char *const faults[] = { SOURCE_STATES(AS_WORDS) };
	struct source source;
	source_init(&source, file, UINT64_MAX, debugger->settings.search);
	if (source.state != SOURCE_FOUND)
		page_line(page, PAGE_FAINT, "  %s %s", file, faults[source.state]);
	struct source_lines lines = source_lines_of(source.text);
	const char *text;
	size_t length;
	for (uint64_t number = 1; number <= last && source_line_next(&lines, &text, &length); number++) {
		if (number < first)
			continue;
		g_autoptr(GString) here = g_string_new(NULL);
		JSON_EACH(group, groups)
			if (text_is(json_object_get(group, "frame"), "file", file) &&
			    number_at(json_object_get(group, "frame"), "line") == number)
				g_string_append_printf(here, "%s%s", here->len ? "," : "",
						       text_at(group, "ranks"));
		g_autofree char *line = tabs_expand(text, length);
		page_line(page, here->len ? PAGE_HEADING : PAGE_PLAIN, "%*.12s%s%6u  %s", groups ? 12 : 0,
			  here->str, here->len ? ">" : " ", (unsigned)number, line);
	}
	source_deinit(&source);
}

static void frame_source_print(struct page *page, const struct debugger *debugger, const json_t *frame)
{
	if (text_at(frame, "file"))
		source_print(page, debugger, text_at(frame, "file"), number_at(frame, "line"),
			     number_at(frame, "line"), NULL);
}

static char *stop_words(const json_t *group)
{
	static const char *const plain[][2] = { { "start", "ready" },
						{ "attach", "attached" },
						{ "interrupt", "interrupted" },
						{ "thread-end", "stopped, as the thread ended" },
						{ "mpi-abort", "about to abort the job" },
						{ "mpi-error", "stopped at an MPI error" },
						{ "fortran-error", "stopped at a Fortran run-time error" } };
	unsigned point = (unsigned)number_at(group, "point");
	for (size_t i = 0; i < COUNT_OF(plain); i++)
		if (text_is(group, "reason", plain[i][0]))
			return g_strdup(plain[i][1]);
	if (text_at(group, "signal"))
		return g_strdup_printf("stopped by %s (%s)", text_at(group, "signal"),
				       text_at(group, "text") ?: "");
	if (text_is(group, "reason", "heap-error"))
		return g_strdup_printf("stopped at a heap error (%s)", text_at(group, "kind") ?: "");
	if (text_is(group, "reason", "watch-end"))
		return g_strdup_printf("stopped, as watchpoint %u went out of scope", point);
	if (text_at(group, "new"))
		return g_strdup_printf("at watchpoint %u, from %s to %s", point, text_at(group, "old") ?: "?",
				       text_at(group, "new"));
	if (text_at(group, "returned"))
		return g_strdup_printf("returned %s", text_at(group, "returned"));
	if (text_at(group, "error"))
		return g_strdup_printf("not moved (%s)", text_at(group, "error"));
	return point ? g_strdup_printf("at breakpoint %u", point) : g_strdup("stopped");
}

char *show_state_words(const json_t *group)
{
	if (text_is(group, "state", "stopped"))
		return stop_words(group);
	if (text_is(group, "state", "exited") && text_at(group, "signal"))
		return g_strdup_printf("ended by %s", text_at(group, "signal"));
	if (json_object_get(group, "exit_code"))
		return g_strdup_printf("exited with status %u", (unsigned)number_at(group, "exit_code"));
	return g_strdup(text_at(group, "error") ?: text_at(group, "state") ?: "");
}

// Shows a group that has no answer, and returns whether it is one.
static bool absence_print(struct page *page, const json_t *group)
{
	if (!text_at(group, "error") && (!text_at(group, "state") || json_object_get(group, "stack")))
		return false;
	g_autofree char *words = show_state_words(group);
	page_paragraph(page, text_at(group, "error") ? PAGE_ALERT : PAGE_FAINT, 2, "%s: %s", who(group).text,
		       words);
	return true;
}

static void absences_print(struct page *page, const json_t *result)
{
	JSON_EACH(group, groups_in(result))
		absence_print(page, group);
	if (text_at(result, "advice"))
		page_paragraph(page, PAGE_FAINT, 0, "%s", text_at(result, "advice"));
}

static void block_print(struct page *page, const json_t *group)
{
	for (const char *const *key = (const char *const[]){ "allocated_at", "freed_at", NULL }; *key; key++)
		JSON_EACH(frame, json_object_get(group, *key))
			page_line(page, PAGE_PLAIN, "  %-12s %s",
				  frame_at	 ? ""
				  : **key == 'a' ? "Allocated by"
						 : "Freed by",
				  tree_frame_words(frame).text);
}

// Returns false, and says so, once a list is long enough.
static bool has_room(struct page *page, size_t at, size_t count, size_t limit)
{
	if (at == limit)
		page_line(page, PAGE_FAINT, "  and %zu more; `focus` narrows it", count - at);
	return at < limit;
}

void show_states(struct page *page, const struct debugger *debugger, json_t *result)
{
	JSON_EACH(group, groups_in(result)) {
		json_t *stack = json_object_get(group, "stack");
		if (!has_room(page, group_at, json_array_size(groups_in(result)), MAX_SHOWN_GROUPS) ||
		    absence_print(page, group))
			continue;
		g_autofree char *words = show_state_words(group);
		bool is_fault = text_at(group, "signal") || strstr(text_at(group, "reason") ?: "", "-error");
		page_paragraph(page, is_fault ? PAGE_ALERT : PAGE_HEADING, 2, "%s%s: %s, in %s",
			       who(group).text,
			       number_at(group, "thread")
				       ? words_make(", thread %u", (unsigned)number_at(group, "thread")).text
				       : "",
			       words, tree_place_words(stack).text);
		json_t *next = json_object_get(json_array_get(groups_in(result), group_at + 1), "stack");
		if (is_fault || !json_equal(tree_own_frame(stack), tree_own_frame(next)))
			frame_source_print(page, debugger, tree_own_frame(stack));
		if (text_is(group, "reason", "heap-error"))
			page_paragraph(page, PAGE_PLAIN, 2, "  %s%s", text_at(group, "text"),
				       text_is(group, "found_by", "call") ||
						       strstr(text_at(group, "found_by") ?: "", "guard")
					       ? ""
					       : " It was done earlier; --heap high stops at the deed.");
		block_print(page, group);
	}
	if (flag_at(result, "is_held"))
		page_paragraph(
			page, PAGE_FAINT, 0,
			"Those that run wait in MPI for ranks that cannot answer; `queues` says for which.");
}

void show_focus(struct page *page, const struct debugger *debugger, json_t *result)
{
	JSON_EACH(group, groups_in(result))
		page_line(page, PAGE_PLAIN, "%s: %s", text_at(group, "name") ?: "In focus", who(group).text);
}

void show_tree(struct page *page, const struct debugger *debugger, json_t *result)
{
	tree_print(page, groups_in(result));
	absences_print(page, result);
}

void show_threads(struct page *page, const struct debugger *debugger, json_t *result)
{
	JSON_EACH(group, groups_in(result))
		if (!absence_print(page, group))
			page_line(page, PAGE_PLAIN, "%s, thread %u: %s", who(group).text,
				  (unsigned)number_at(group, "thread"),
				  tree_place_words(json_object_get(group, "stack")).text);
}

void show_frames(struct page *page, const struct debugger *debugger, json_t *result)
{
	JSON_EACH(group, groups_in(result)) {
		if (absence_print(page, group))
			continue;
		page_line(page, PAGE_HEADING, "%s: frame %u, %s", who(group).text,
			  (unsigned)number_at(group, "number"),
			  tree_frame_words(json_object_get(group, "frame")).text);
		frame_source_print(page, debugger, json_object_get(group, "frame"));
	}
}

void show_listing(struct page *page, const struct debugger *debugger, json_t *result)
{
	page_line(page, PAGE_FAINT, "%s", text_at(result, "file"));
	source_print(page, debugger, text_at(result, "file"), number_at(result, "first_line"),
		     number_at(result, "last_line"), groups_in(result));
}

static struct words extreme_words(const json_t *figures, const char *key)
{
	const json_t *number = json_object_get(figures, key);
	const char *ranks = text_at(figures, words_make("%s_ranks", key).text);
	struct words value = json_is_integer(number) ? words_make("%lld", json_integer_value(number))
						     : words_make("%.8g", json_real_value(number));
	return ranks ? words_make("%s %s (%s)", key, value.text, words_ranks(ranks).text)
		     : words_make("%s %s", key, value.text);
}

static void figures_print(struct page *page, const char *label, const json_t *figures)
{
	g_autoptr(GString) text = g_string_new(label);
	for (const char *const *key = (const char *const[]){ "min", "max", "mean", NULL };
	     *key && json_object_get(figures, *key); key++)
		g_string_append_printf(text, "%s, ", extreme_words(figures, *key).text);
	g_string_append_printf(text, "%s NaN", words_count(number_at(figures, "nan_count")).text);
	if (text_at(figures, "nan_ranks"))
		g_string_append_printf(text, " (%s)", words_ranks(text_at(figures, "nan_ranks")).text);
	if (number_at(figures, "infinite_count"))
		g_string_append_printf(text, ", %s infinite",
				       words_count(number_at(figures, "infinite_count")).text);
	page_paragraph(page, PAGE_PLAIN, 2, "%s", text->str);
	if (text_at(figures, "plot"))
		page_line(page, PAGE_PLAIN, "  %s", text_at(figures, "plot"));
}

static void lines_print(struct page *page, const char *text)
{
	g_auto(GStrv) lines = g_strsplit(text, "\n", 0);
	for (char **line = lines; *line; line++) {
		g_autofree char *plain = tabs_expand(*line, strlen(*line));
		page_line(page, PAGE_PLAIN, "  %s", plain);
	}
}

void show_values(struct page *page, const struct debugger *debugger, json_t *result)
{
	json_t *groups = groups_in(result), *summary = json_object_get(result, "summary");
	JSON_EACH(group, groups) {
		const char *value = text_at(group, "value");
		if (!value || !has_room(page, group_at, json_array_size(groups), MAX_SHOWN_GROUPS))
			continue;
		page_line(page, PAGE_PLAIN, "%s: %s", who(group).text, strchr(value, '\n') ? "" : value);
		lines_print(page, strchr(value, '\n') ? value : "");
	}
	if (summary && json_array_size(groups) > 1 && number_at(summary, "count") > 1)
		figures_print(page, "", summary);
	absences_print(page, result);
}

json_t *show_locals_by_name(const json_t *result)
{
	json_t *by_name = json_object();
	JSON_EACH(group, groups_in(result)) {
		const char *name = text_at(group, "name");
		if (name && !json_object_get(by_name, name))
			put(by_name, name, json_array());
		json_array_append(name ? json_object_get(by_name, name) : NULL, group);
	}
	return by_name;
}

void show_locals(struct page *page, const struct debugger *debugger, json_t *result)
{
	json_auto_t *by_name = show_locals_by_name(result);
	const char *name;
	json_t *groups;
	json_object_foreach(by_name, name, groups)
	{
		JSON_EACH(group, groups)
			if (has_room(page, group_at, json_array_size(groups), MAX_SHOWN_GROUPS / 4))
				page_line(page, PAGE_PLAIN, "%-12s %s: %.*s%s", group_at ? "" : name,
					  who(group).text, MAX_LOCAL_BYTES, text_at(group, "value"),
					  strlen(text_at(group, "value")) > MAX_LOCAL_BYTES ? "..." : "");
	}
	absences_print(page, result);
}

static void array_print(struct page *page, const char *label, const json_t *figures)
{
	figures_print(
		page,
		words_make("%s: %s, ", label, words_counted(number_at(figures, "count"), "value").text).text,
		figures);
}

void show_arrays(struct page *page, const struct debugger *debugger, json_t *result)
{
	json_t *groups = groups_in(result), *summary = json_object_get(result, "summary");
	JSON_EACH(group, groups)
		if (text_at(group, "plot") &&
		    has_room(page, group_at, json_array_size(groups), MAX_SHOWN_GROUPS))
			array_print(page, who(group).text, group);
	if (json_array_size(groups) > 1 && number_at(summary, "count"))
		array_print(page, "In all", summary);
	absences_print(page, result);
}

void show_point(struct page *page, const struct debugger *debugger, json_t *result)
{
	JSON_EACH(group, groups_in(result)) {
		json_t *frame = json_object_get(group, "frame");
		if (!absence_print(page, group))
			page_paragraph(
				page, PAGE_PLAIN, 2, "%s: point %u is %s%s", who(group).text,
				(unsigned)number_at(result, "point"),
				frame ? "in "
				: flag_at(group, "is_pending")
					? "pending: no such place is loaded. Check its spelling, and that it was compiled with -g"
					: "set",
				frame ? tree_frame_words(frame).text : "");
	}
}

void show_points(struct page *page, const struct debugger *debugger, json_t *result)
{
	JSON_EACH(point, json_object_get(result, "points")) {
		g_autoptr(GString) text = g_string_new(text_at(point, "location"));
		JSON_EACH(expression, json_object_get(point, "expressions"))
			g_string_append_printf(text, ", %s", json_string_value(expression));
		if (text_at(point, "condition"))
			g_string_append_printf(text, " if %s", text_at(point, "condition"));
		page_line(page, PAGE_PLAIN, "%u  %s %s, for %s", (unsigned)number_at(point, "id"),
			  text_at(point, "kind"), text->str,
			  text_at(point, "ranks") ? who(point).text : "all ranks");
	}
}

static struct words field_words(const json_t *operation, const char *key)
{
	return text_at(operation, key) || !json_object_get(operation, key)
		       ? words_make("%s", text_at(operation, key) ?: "?")
		       : words_make("%ju", (uintmax_t)number_at(operation, key));
}

static void operation_print(struct page *page, const json_t *operation)
{
	const json_t *blocks = json_object_get(operation, "blocks");
	g_autoptr(GString) text = g_string_new(text_at(operation, "call"));
	if (json_object_get(operation, "tag"))
		g_string_append_printf(
			text, " %s %s, tag %s, count %s", text_is(operation, "kind", "send") ? "to" : "from",
			field_words(operation, "peer").text, field_words(operation, "tag").text,
			field_words(operation, "count").text);
	else if (text_is(operation, "kind", "lock"))
		g_string_append_printf(text, " on %s, %s", field_words(operation, "peer").text,
				       flag_at(operation, "is_exclusive") ? "exclusive" : "shared");
	else if (text_at(operation, "members"))
		g_string_append_printf(text, " %s %s", text_is(operation, "kind", "epoch") ? "for" : "of",
				       words_ranks(text_at(operation, "members")).text);
	if (text_at(operation, "context"))
		g_string_append_printf(text, ", context %s", text_at(operation, "context"));
	g_string_append_printf(text, ", in %s", tree_frame_words(json_object_get(operation, "site")).text);
	if (blocks && text_is(operation, "call", text_at(blocks, "call")))
		g_string_append(text, flag_at(blocks, "is_poll") ? "; polling" : "; blocked");
	else if (text_is(operation, "kind", "lock"))
		g_string_append(text, "; held");
	else if (blocks)
		g_string_append_printf(
			text, "; %s by %s in %s", flag_at(blocks, "is_poll") ? "polled" : "awaited",
			text_at(blocks, "call"), tree_frame_words(json_object_get(blocks, "site")).text);
	page_paragraph(page, PAGE_PLAIN, 4, "  %s", text->str);
}

void show_queues(struct page *page, const struct debugger *debugger, json_t *result)
{
	JSON_EACH(group, groups_in(result)) {
		json_t *operations = json_object_get(group, "operations");
		if (!has_room(page, group_at, json_array_size(groups_in(result)), MAX_SHOWN_GROUPS) ||
		    absence_print(page, group))
			continue;
		page_line(page, PAGE_HEADING, "%s%s", who(group).text,
			  flag_at(group, "has_overflowed") ? ": more was pending than there is room for"
			  : json_array_size(operations)	   ? ""
							   : ": nothing is pending");
		JSON_EACH(operation, operations)
			if (operation_at < MAX_SHOWN_OPERATIONS || json_object_get(operation, "blocks"))
				operation_print(page, operation);
			else if (operation_at == MAX_SHOWN_OPERATIONS)
				page_line(page, PAGE_FAINT, "  and others, %zu in all",
					  json_array_size(operations));
	}
	JSON_EACH(deadlock, json_object_get(result, "deadlocks"))
		page_paragraph(page, PAGE_ALERT, 2, "%s: %s",
			       flag_at(deadlock, "is_certain") ? "Deadlock"
			       : flag_at(deadlock, "polls")    ? "Deadlock, unless a rank gives up polling"
							       : "Deadlock, unless a message is on its way",
			       text_at(deadlock, "text"));
}

void show_texts(struct page *page, const struct debugger *debugger, json_t *result)
{
	if (json_object_get(json_array_get(groups_in(result), 0), "reason")) { // GDB has moved them
		show_states(page, debugger, result);
		return;
	}
	JSON_EACH(group, groups_in(result)) {
		if (!has_room(page, group_at, json_array_size(groups_in(result)), MAX_SHOWN_GROUPS) ||
		    absence_print(page, group))
			continue;
		const char *text = text_at(group, "output") ?: text_at(group, "text") ?: "";
		if (*text)
			page_line(page, PAGE_HEADING, "%s", who(group).text);
		lines_print(page, text);
		block_print(page, group);
	}
}
