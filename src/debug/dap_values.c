// The Debug Adapter Protocol: stacks, variables and the console.
//
// A handle has the `ranks` and `frame` that it belongs to. One for a variable also has `groups`, where ranks
// differ, or else the `value` whose parts it opens. Parts come from GDB's text, so pretty printers apply.
#include "base/file.h"
#include "debug/dap.h"
#include "debug/tree.h"

#define MAX_SHOWN_VALUES 4

// Takes over `handle`.
static json_t *handle_add(struct dap *dap, json_t *handle)
{
	json_array_append_new(dap->handles, handle);
	return integer_of(json_array_size(dap->handles));
}

static json_t *handle_at(const struct dap *dap, const json_t *arguments, const char *key)
{
	return json_array_get(dap->handles, number_at(arguments, key) - 1);
}

json_t *dap_stack_trace(struct dap *dap, const json_t *arguments)
{
	json_t *group = dap_thread(dap, number_at(arguments, "threadId")),
	       *stack = json_object_get(group, "stack"), *frames = json_array();
	uint64_t first = number_at(arguments, "startFrame"),
		 count = number_at(arguments, "levels") ?: UINT64_MAX;
	JSON_EACH(frame, stack) {
		if (frame_at < first || frame_at - first >= count)
			continue;
		json_t *shown = json_pack(
			"{sosssosi}", "id",
			handle_add(dap, json_pack("{sssi}", "ranks", text_at(group, "ranks"), "frame",
						  (int)frame_at)),
			"name", text_at(frame, "function"), "line", integer_of(number_at(frame, "line")),
			"column", text_at(frame, "file") != NULL);
		json_array_append_new(frames, shown);
		if (!text_at(frame, "file")) {
			put(shown, "presentationHint", json_string("subtle"));
			continue;
		}
		struct source source;
		source_init(&source, text_at(frame, "file"), UINT64_MAX, dap->debugger.settings.search);
		put(shown, "source",
		    json_pack("{soso}", "name", text_of(file_base_name(source.path)), "path",
			      text_of(source.path)));
		source_deinit(&source);
	}
	return json_pack("{soso}", "stackFrames", frames, "totalFrames", integer_of(json_array_size(stack)));
}

json_t *dap_scopes(struct dap *dap, const json_t *arguments)
{
	if (!handle_at(dap, arguments, "frameId"))
		return message_error("that frame is no longer there");
	return json_pack("{s[{sssssOsb}]}", "scopes", "name", "Locals", "presentationHint", "locals",
			 "variablesReference", json_object_get(arguments, "frameId"), "expensive", false);
}

static json_t *command_in(struct dap *dap, const json_t *handle, const char *verb, const char *rest)
{
	if (handle)
		json_decref(dap_command(dap, text_at(handle, "ranks"), "frame %u",
					(unsigned)number_at(handle, "frame")));
	return dap_command(dap, text_at(handle, "ranks"), "%s%s", verb, rest);
}

// Where the parts of "{a = 1, b = 2}", "( a = 1 )" or "std::vector of ... = {1, 2}" begin, or NULL.
static const char *parts_start(const char *value)
{
	if (*value == '(' && g_str_has_suffix(value, ")"))
		return value + 1;
	const char *brace = g_str_has_suffix(value, "}") ? strchr(value, '{') : NULL;
	return brace ? brace + 1 : NULL;
}

static const char *said_by(const json_t *group)
{
	return text_at(group, "value") ?: text_at(group, "error") ?: text_at(group, "state") ?: "";
}

static json_t *plain_variable(struct dap *dap, const char *name, const char *value)
{
	return json_pack("{ssssso}", "name", name, "value", value, "variablesReference",
			 parts_start(value) ? handle_add(dap, json_pack("{ss}", "value", value))
					    : json_integer(0));
}

// Where ranks differ, it opens to a row for each value.
static json_t *variable_of(struct dap *dap, const char *name, json_t *groups)
{
	if (json_array_size(groups) == 1)
		return plain_variable(dap, name, said_by(json_array_get(groups, 0)));
	g_autoptr(GString) text = g_string_new(NULL);
	JSON_EACH(group, groups)
		if (group_at < MAX_SHOWN_VALUES)
			g_string_append_printf(text, "%s[%s] %s", group_at ? "  " : "",
					       text_at(group, "ranks"), said_by(group));
	g_string_append(text, json_array_size(groups) > MAX_SHOWN_VALUES ? "  ..." : "");
	return json_pack("{ssssso}", "name", name, "value", text->str, "variablesReference",
			 handle_add(dap, json_pack("{sO}", "groups", groups)));
}

static void parts_add(struct dap *dap, json_t *list, const char *value)
{
	g_autofree char *inside = g_strndup(parts_start(value), strlen(parts_start(value)) - 1);
	g_auto(GStrv) parts = questions_split(inside);
	for (uint64_t i = 0, position = 0; parts[i]; i++) {
		char *equals = strchr("{(\"'", *parts[i]) || g_str_has_prefix(parts[i], "std::")
				       ? NULL
				       : strstr(parts[i], " = ");
		const char *repeats =
			g_str_has_suffix(parts[i], " times>") ? g_strrstr(parts[i], "<repeats ") : NULL;
		if (equals)
			*equals = '\0';
		json_array_append_new(
			list,
			plain_variable(dap, equals ? parts[i] : words_make("[%ju]", (uintmax_t)position).text,
				       equals ? equals + 3 : parts[i]));
		position += repeats ? g_ascii_strtoull(strchr(repeats, ' '), NULL, 10) : 1;
	}
}

json_t *dap_variables(struct dap *dap, const json_t *arguments)
{
	json_t *handle = handle_at(dap, arguments, "variablesReference"), *groups;
	if (!handle)
		return message_error("that variable is no longer there");
	json_t *list = json_array();
	if (text_at(handle, "value"))
		parts_add(dap, list, text_at(handle, "value"));
	JSON_EACH(group, json_object_get(handle, "groups"))
		json_array_append_new(
			list, plain_variable(dap, words_ranks(text_at(group, "ranks")).text, said_by(group)));
	json_auto_t *locals = text_at(handle, "ranks") ? command_in(dap, handle, "locals", "") : NULL,
		    *by_name = show_locals_by_name(locals);
	const char *name;
	json_object_foreach(by_name, name, groups)
		json_array_append_new(list, variable_of(dap, name, groups));
	return json_pack("{so}", "variables", list);
}

// `key` is the response's name for the value.
static json_t *value_of(struct dap *dap, const json_t *result, const char *key)
{
	json_t *groups = json_object_get(result, "groups");
	const char *error = text_at(result, "error")
				    ?: json_array_size(groups) == 1
				       ? text_at(json_array_get(groups, 0), "error")
				       : NULL;
	if (error)
		return message_error("%s", error);
	json_auto_t *variable = variable_of(dap, "", groups);
	return json_pack("{sOsO}", key, json_object_get(variable, "value"), "variablesReference",
			 json_object_get(variable, "variablesReference"));
}

json_t *dap_set_variable(struct dap *dap, const json_t *arguments)
{
	json_t *handle = handle_at(dap, arguments, "variablesReference");
	if (!text_at(handle, "ranks"))
		return message_error(
			"only a whole variable can be set here; in the console, write `set a.b = 1`");
	g_autofree char *assignment = g_strdup_printf("%s = %s", text_at(arguments, "name") ?: "",
						      text_at(arguments, "value") ?: "");
	json_auto_t *result = command_in(dap, handle, "set var ", assignment);
	return value_of(dap, result, "value");
}

// In the console, a line that starts with a command's full name is that command.
json_t *dap_evaluate(struct dap *dap, const json_t *arguments)
{
	const char *text = text_at(arguments, "expression") ?: "";
	const struct debug_command *command =
		text_is(arguments, "context", "repl") ? commands_find(text, NULL) : NULL;
	bool is_command = command && strcspn(text, " /") > 1;
	json_auto_t *result =
		command_in(dap, handle_at(dap, arguments, "frameId"), is_command ? "" : "print ", text);
	if (!is_command)
		return value_of(dap, result, "result");
	struct page_capture capture;
	commands_show(page_capture_open(&capture), &dap->debugger, result);
	g_autofree char *shown = g_strchomp(page_capture_close(&capture));
	dap->debugger.news_ns = dap->debugger.news_ns ?: 1;
	return json_pack("{sssi}", "result", shown, "variablesReference", 0);
}
