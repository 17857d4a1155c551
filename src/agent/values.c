// Expressions, locals and GDB's own commands, on each rank's chosen frame.
#include "agent/mi.h"
#include "agent/state.h"

#define USUAL_VALUE_BYTES 65536
#define PYTHON_ERROR "Error occurred in Python: " // from the functions of gdb_script.py
#define MAX_VALUE_BYTES (64 << 20)

json_t *values_gather(struct agent *agent, const json_t *request,
		      uint64_t (*send)(struct agent *, struct debuggee *, const json_t *request),
		      void (*take)(struct agent *, struct debuggee *, const json_t *request, struct groups *))
{
	struct groups groups = {};
	if (flag_at(request, "pauses"))
		control_pause(agent, request);
	g_autoptr(GPtrArray) asked = g_ptr_array_new();
	VEC_EACH(rank, agent->ranks) {
		if (!agent_is_meant(*rank, request))
			continue;
		if ((*rank)->state == RANK_RUNNING)
			groups_add(&groups, (*rank)->rank, json_pack("{ss}", "state", "running"));
		if ((*rank)->state == RANK_STOPPED)
			g_ptr_array_add(asked, *rank);
	}
	agent->abort_reason = (struct words){};
	for (guint i = 0; i < asked->len; i++) {
		struct debuggee *rank = asked->pdata[i];
		if (!*agent->abort_reason.text && deadline_is_cancelled(agent))
			agent->abort_reason = words_make("interrupted");
		if (*agent->abort_reason.text) {
			groups_add(&groups, rank->rank, message_error("%s", agent->abort_reason.text));
		} else if (rank->state == RANK_STOPPED) {
			deadline_begin_evaluation(agent, rank, request);
			rank->token = send ? send(agent, rank, request) : 0;
			take(agent, rank, request, &groups);
			rank->token = 0;
			deadline_end_evaluation(agent);
		} else if (rank->state == RANK_RUNNING) { // resumed by the `gdb` command of an earlier rank
			groups_add(&groups, rank->rank, json_pack("{ss}", "state", "running"));
		}
	}
	control_unpause(agent);
	return json_pack("{so}", "groups", groups_finish(&groups));
}

static json_t *answer_of(const json_t *result, const char *key)
{
	g_autofree char *refusal = g_strdup(text_at(result, "msg"));
	if (refusal)
		return message_error(
			"%s", g_strdelimit(refusal, "\n", ' ') +
				      (g_str_has_prefix(refusal, PYTHON_ERROR) ? strlen(PYTHON_ERROR) : 0));
	g_autofree char *text = g_strdup(text_at(result, "value") ?: text_at(result, "console") ?: "");
	return json_pack("{ss}", key, g_strchomp(text));
}

// Where the variable that `text` ends in begins, with its subscripts and components.
static size_t designator_start(const GString *text)
{
	size_t at = text->len;
	for (int depth = 0; at; at--) {
		char last = text->str[at - 1];
		bool is_scope = last == ':' && (text->str[at] == ':' || (at > 1 && text->str[at - 2] == ':'));
		if (!depth && !g_ascii_isalnum(last) && !strchr("_$%)", last) && !is_scope)
			break;
		depth += (last == ')') - (last == '(');
	}
	return at;
}

static gboolean keyword_replace(const GMatchInfo *match, GString *text, void *)
{
	g_auto(GStrv) keywords = g_strsplit(VALUES_KEYWORDS, "|", 0);
	g_autofree char *whole = g_match_info_fetch(match, 0), *word = g_match_info_fetch(match, 1);
	unsigned at = 0;
	while (keywords[at] && g_ascii_strcasecmp(keywords[at], word ?: "") != 0)
		at++;
	if (!keywords[at])
		g_string_append(text, whole);
	else if (strchr(whole, '%'))
		g_string_append_printf(
			g_string_insert(text, (gssize)designator_start(text), "$_assay_component("), ", %u)",
			at);
	else
		g_string_append_printf(text, "$_assay_variable(%u)", at);
	return false;
}

// A keyword is a component after "%", and a variable if no bracket follows.
char *values_adapt(const char *expression, const char *file)
{
	static GRegex *words;
	const char *suffix = file ? strrchr(file, '.') : NULL;
	if (!suffix || g_ascii_tolower(suffix[1]) != 'f')
		return g_strdup(expression);
	words = words
			?: g_regex_new("'[^']*'|\"[^\"]*\"|(?| *% *(" VALUES_KEYWORDS
				       ")\\b|(?<![\\w$]|::)(" VALUES_KEYWORDS ")\\b(?! *\\())",
				       G_REGEX_CASELESS, 0, NULL);
	return g_regex_replace_eval(words, expression, -1, 0, 0, keyword_replace, NULL, NULL)
		       ?: g_strdup(expression);
}

char *values_adapt_here(const struct debuggee *rank, const char *expression)
{
	return values_adapt(expression ?: "", text_at(json_array_get(rank->stack, rank->frame), "file"));
}

static uint64_t expression_send(struct agent *agent, uint32_t thread, uint64_t level, const char *expression)
{
	g_autofree char *quoted = mi_quote(expression);
	return gdb_send(agent, "-data-evaluate-expression --thread %u --frame %ju %s", thread,
			(uintmax_t)level, quoted);
}

json_t *values_evaluate(struct agent *agent, uint32_t thread, uint64_t level, const char *expression,
			const char *file)
{
	g_autofree char *adapted = values_adapt(expression, file);
	json_auto_t *result = gdb_await(agent, expression_send(agent, thread, level, adapted));
	return answer_of(result, "value");
}

static uint64_t console_send(struct agent *agent, const struct debuggee *rank, const char *command)
{
	g_autofree char *quoted = mi_quote(command);
	return gdb_send(agent, "-interpreter-exec --thread %u --frame %ju console %s", rank->current,
			(uintmax_t)frames_level(rank, rank->frame), quoted);
}

static uint64_t evaluate_send(struct agent *agent, struct debuggee *rank, const json_t *request)
{
	g_autofree char *expression = values_adapt_here(rank, text_at(request, "expression"));
	g_autofree char *formatted = *expression == '/' ? g_strconcat("output", expression, NULL) : NULL;
	return formatted ? console_send(agent, rank, formatted)
			 : expression_send(agent, rank->current, frames_level(rank, rank->frame), expression);
}

static void value_take(struct agent *agent, struct debuggee *rank, const json_t *request,
		       struct groups *groups)
{
	json_auto_t *result = gdb_await(agent, rank->token);
	groups_add(groups, rank->rank, answer_of(result, text_is(request, "op", "gdb") ? "output" : "value"));
	deadline_end_evaluation(agent);
	if (rank->state == RANK_STOPPED && strchr(text_at(request, "expression") ?: text_at(request, "command") ?: "", '('))
		frames_refresh(agent, rank);
}

// Only what the user names may be large. One large local would otherwise hold up the rest.
json_t *values_op_evaluate(struct agent *agent, const json_t *request)
{
	gdb_tell(agent, "-gdb-set max-value-size %d", MAX_VALUE_BYTES);
	json_auto_t *elements =
			    flag_at(request, "is_whole") ? gdb_ask(agent, "-gdb-show print elements") : NULL,
		    *repeats = elements ? gdb_ask(agent, "-gdb-show print repeats") : NULL;
	if (elements) {
		gdb_tell(agent, "-gdb-set print elements unlimited");
		gdb_tell(agent, "-gdb-set print repeats unlimited");
	}
	json_t *answer = values_gather(agent, request, evaluate_send, value_take);
	if (elements) {
		gdb_tell(agent, "-gdb-set print elements %s", text_at(elements, "value") ?: "");
		gdb_tell(agent, "-gdb-set print repeats %s", text_at(repeats, "value") ?: "");
	}
	gdb_tell(agent, "-gdb-set max-value-size %d", USUAL_VALUE_BYTES);
	return answer;
}

static uint64_t locals_send(struct agent *agent, struct debuggee *rank, const json_t *request)
{
	return gdb_send(agent,
			"-stack-list-variables --thread %u --frame %ju --no-frame-filters --all-values",
			rank->current, (uintmax_t)frames_level(rank, rank->frame));
}

// A name that comes again is one that an inner block hides.
static void locals_take(struct agent *agent, struct debuggee *rank, const json_t *request,
			struct groups *groups)
{
	static const char *const compilers_own[] = { "__func__", "__FUNCTION__", "__PRETTY_FUNCTION__",
						     NULL };
	json_auto_t *result = gdb_await(agent, rank->token), *seen = json_object();
	if (text_at(result, "msg"))
		groups_add(groups, rank->rank, answer_of(result, "value"));
	JSON_EACH(variable, json_object_get(result, "variables")) {
		const char *name = text_at(variable, "name") ?: "", *value = text_at(variable, "value") ?: "";
		if (!flag_at(seen, name) && !g_strv_contains(compilers_own, name))
			groups_add(groups, rank->rank,
				   json_pack("{ssss}", "name", name, "value",
					     strstr(value, "max-value-size") ? "<large; print it by name>"
									     : value));
		put(seen, name, json_true());
	}
}

json_t *values_op_locals(struct agent *agent, const json_t *request)
{
	return values_gather(agent, request, locals_send, locals_take);
}

static uint64_t command_send(struct agent *agent, struct debuggee *rank, const json_t *request)
{
	if (rank->libraries.checked_kb != rank->libraries.start_kb)
		libraries_follow(agent, rank);
	return console_send(agent, rank, text_at(request, "command") ?: "");
}

json_t *values_op_gdb(struct agent *agent, const json_t *request)
{
	return values_gather(agent, request, command_send, value_take);
}
