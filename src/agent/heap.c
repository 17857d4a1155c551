// The heap checker's answers: spool/heap_debugger.h.
#include "agent/state.h"
#include "spool/heap_debugger.h"

static json_t *stack_of(struct agent *agent, struct debuggee *rank, char **addresses)
{
	uint64_t frames[HEAP_ANSWER_BYTES / 2];
	size_t count = 0;
	for (; *addresses && count < COUNT_OF(frames); addresses++)
		frames[count++] = frames_locate(agent, rank, g_ascii_strtoull(*addresses, NULL, 0));
	return namer_stack(&agent->namer, frames, count, false);
}

static json_t *answer_read(struct agent *agent, struct debuggee *rank, uint64_t address)
{
	char text[HEAP_ANSWER_BYTES] = "";
	for (size_t size = sizeof(text) - 1; size && !frames_read(rank, address, text, size);)
		size /= 2;
	g_auto(GStrv) lines = g_strsplit(text, "\n", 0);
	json_t *answer = json_pack("{so}", "text", text_of(lines[0] ?: ""));
	for (char **line = lines + (*lines != NULL); *line; line++) {
		g_auto(GStrv) words = g_strsplit(*line, " ", 0);
		if (g_str_has_prefix(*line, "kind "))
			put(answer, "kind", text_of(words[1]));
		else if (g_str_has_prefix(*line, "found "))
			put(answer, "found_by", text_of(words[1]));
		else if (g_str_has_prefix(*line, "allocated ") || g_str_has_prefix(*line, "freed "))
			put(answer, **line == 'a' ? "allocated_at" : "freed_at",
			    stack_of(agent, rank, words + 1));
	}
	return answer;
}

static uint64_t answer_address(struct agent *agent, struct debuggee *rank)
{
	return frames_variable(agent, rank, HEAP_LIBRARY, "assay_heap_answer");
}

json_t *heap_error_read(struct agent *agent, struct debuggee *rank)
{
	json_t *cause = answer_read(agent, rank, answer_address(agent, rank));
	put(cause, "reason", json_string("heap-error"));
	return cause;
}

// The pointer is an expression in the frame's language, and the call is in C.
static json_t *pointer_describe(struct agent *agent, struct debuggee *rank, const char *expression)
{
	json_auto_t *pointer =
		values_evaluate(agent, rank->current, frames_level(rank, rank->frame), expression, NULL);
	const char *value = text_at(pointer, "value");
	if (!value)
		return json_incref(pointer);
	const char *digits = *value == '{' ? NULL : strstr(value, "0x") ?: g_ascii_isdigit(*value) ? value : NULL;
	if (!digits)
		return message_error("that is not a pointer; try its address");
	json_auto_t *result = gdb_ask(agent,
				      "-data-evaluate-expression --thread %u --frame 0 --language c "
				      "\"((long (*)(long))assay_heap_describe)(%#jx)\"",
				      rank->current, (uintmax_t)g_ascii_strtoull(digits, NULL, 0));
	return text_at(result, "msg") ? message_error("%s", text_at(result, "msg"))
				      : answer_read(agent, rank, number_at(result, "value"));
}

static json_t *checks_switch(struct agent *agent, struct debuggee *rank, int setting)
{
	json_auto_t *result = gdb_ask(agent,
				      "-data-evaluate-expression --thread %u --frame 0 --language c "
				      "\"((int (*)(int))assay_heap_switch)(%d)\"",
				      rank->current, setting);
	if (text_at(result, "msg") || text_is(result, "value", "-1"))
		return message_error("%s",
				     text_at(result, "msg")
					     ?: "the program has its own allocator, so nothing is checked");
	return json_pack("{ss}", "text",
			 number_at(result, "value") ? "Heap checks are on." : "Heap checks are off.");
}

static void question_take(struct agent *agent, struct debuggee *rank, const json_t *request,
			  struct groups *groups)
{
	groups_add(
		groups, rank->rank,
		!answer_address(agent, rank)
			? message_error(
				  "the heap checker is not in it; start a dynamically linked program with --heap LEVEL")
		: text_at(request, "pointer")
			? pointer_describe(agent, rank, text_at(request, "pointer"))
			: checks_switch(agent, rank,
					(int)json_integer_value(json_object_get(request, "setting"))));
}

json_t *heap_op_heap(struct agent *agent, const json_t *request)
{
	return values_gather(agent, request, NULL, question_take);
}
