// The Debug Adapter Protocol: messages, starting, breakpoints and running.
#include "debug/dap.h"

#include <fcntl.h>

#include "analysis/words.h"
#include "base/proc.h"
#include "base/set.h"
#include "debug/fronts.h"
#include "debug/tree.h"
#include "launch/child.h"

#define NEWS_QUIET_NS (100 * NS_PER_MS) // ranks that stop together become one thread
#define HEADER_END "\r\n\r\n"
#define MAX_REQUEST_BYTES (16 << 20)
#define MAX_QUEUED_REQUESTS 1024

// Takes over the message.
static void message_write(struct dap *dap, json_t *message)
{
	put(message, "seq", integer_of(++dap->sequence));
	g_autofree char *body = json_dumps(message, JSON_COMPACT),
			*whole = g_strdup_printf("Content-Length: %zu" HEADER_END "%s", strlen(body), body);
	channel_send(&dap->editor, whole, strlen(whole));
	json_decref(message);
}

// Returns false until a whole one has come. One that is not JSON is given as NULL.
static bool message_read(struct dap *dap, json_t **message)
{
	const char *start = dap->editor.heard->str + dap->editor.taken, *end = strstr(start, HEADER_END);
	size_t header = end ? (size_t)(end - start) + strlen(HEADER_END) : 0,
	       size = proc_labelled(start, "Content-Length:", 10);
	if (!end || dap->editor.heard->len - dap->editor.taken - header < size)
		return false;
	*message = json_loadb(start + header, size, 0, NULL);
	dap->editor.taken += header + size;
	return true;
}

static bool is_too_long(const struct dap *dap)
{
	return channel_get_buffered_size(&dap->editor) > MAX_REQUEST_BYTES;
}

// Queues the requests that have arrived. One that is not JSON is queued as NULL.
static void receive_requests(struct dap *dap)
{
	if (is_too_long(dap) || dap->requests.length >= MAX_QUEUED_REQUESTS)
		return;
	channel_pump(&dap->editor);
	for (json_t *request; message_read(dap, &request);)
		g_queue_push_tail(&dap->requests, request);
}

// Whether the editor has closed the connection, or has sent a request that must not wait for the current one.
static bool should_cancel_request(void *owner)
{
	struct dap *dap = owner;
	receive_requests(dap);
	const GList *current = dap->requests.head;
	for (const GList *link = current ? current->next : NULL; link; link = link->next) {
		uint64_t cancelled_id = number_at(json_object_get(link->data, "arguments"), "requestId");
		if (text_is(link->data, "command", "pause") || text_is(link->data, "command", "disconnect") ||
		    (text_is(link->data, "command", "cancel") &&
		     cancelled_id == number_at(current->data, "seq")))
			return true;
	}
	return dap->editor.in_fd < 0;
}

static void event_send(struct dap *dap, const char *name, json_t *body)
{
	message_write(dap, json_pack("{ssssso*}", "type", "event", "event", name, "body", body));
}

static void output_send(void *owner, enum echo_kind kind, const char *ranks, const char *text)
{
	g_autofree char *line = show_echo_text(kind, ranks, text);
	struct page_capture capture;
	page_line(page_capture_open(&capture), PAGE_PLAIN, "%s", line);
	g_autofree char *plain = page_capture_close(&capture);
	event_send(owner, "output",
		   json_pack("{ssss}", "category",
			     kind == ECHO_OUTPUT  ? "stdout"
			     : kind == ECHO_ERROR ? "stderr"
						  : "console",
			     "output", plain));
}

static uint64_t id_of(const json_t *group)
{
	return g_ascii_strtoull(text_at(group, "ranks"), NULL, 10) + 1;
}

static json_t *thread_in(json_t *threads, uint64_t id)
{
	JSON_EACH(group, threads)
		if (id_of(group) == id)
			return group;
	return NULL;
}

json_t *dap_thread(const struct dap *dap, uint64_t id)
{
	return thread_in(dap->threads, id);
}

json_t *dap_command(struct dap *dap, const char *ranks, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *line = g_strdup_vprintf(format, args);
	va_end(args);
	g_free(dap->debugger.focus);
	dap->debugger.focus = g_strdup(ranks);
	return commands_run(&dap->debugger, line);
}

static void stop_send(struct dap *dap, const json_t *group)
{
	static const char *const reasons[][2] = {
		{ "start", "entry" },		{ "attach", "pause" }, { "interrupt", "pause" },
		{ "breakpoint", "breakpoint" }, { "step", "step" },    { "watchpoint", "data breakpoint" }
	};
	const char *reason = "exception";
	for (size_t i = 0; i < COUNT_OF(reasons); i++)
		reason = text_is(group, "reason", reasons[i][0]) ? reasons[i][1] : reason;
	g_autofree char *words = show_state_words(group);
	event_send(dap, "stopped",
		   json_pack("{sssosssssb}", "reason", reason, "threadId", integer_of(id_of(group)),
			     "description", words, "text", text_at(group, "text") ?: words,
			     "allThreadsStopped", false));
}

// Tells the editor how the groups have changed.
static void threads_update(struct dap *dap)
{
	struct debugger *debugger = &dap->debugger;
	debugger_flush(debugger);
	json_auto_t *news = debugger_states(debugger, NULL, true),
		    *all = debugger_states(debugger, NULL, false), *before = dap->threads;
	debugger->news_ns = 0;
	dap->threads = json_array();
	JSON_EACH(group, all)
		if (text_is(group, "state", "running") || text_is(group, "state", "stopped"))
			json_array_append(dap->threads, group);
	JSON_EACH(group, before)
		if (!dap_thread(dap, id_of(group)))
			event_send(dap, "thread",
				   json_pack("{ssso}", "reason", "exited", "threadId",
					     integer_of(id_of(group))));
	JSON_EACH(group, dap->threads) {
		json_t *old = thread_in(before, id_of(group));
		bool is_news = !json_equal(old, group);
		JSON_EACH(fresh, news)
			is_news |= set_holds(text_at(group, "ranks"), id_of(fresh) - 1);
		if (!old)
			event_send(dap, "thread",
				   json_pack("{ssso}", "reason", "started", "threadId",
					     integer_of(id_of(group))));
		if (is_news && text_is(group, "state", "stopped"))
			stop_send(dap, group);
		else if (text_is(old, "state", "stopped") && text_is(group, "state", "running"))
			event_send(dap, "continued",
				   json_pack("{sosb}", "threadId", integer_of(id_of(group)),
					     "allThreadsContinued", false));
	}
	JSON_EACH(group, news) {
		g_autofree char *words = show_state_words(group);
		if (!text_is(group, "state", "stopped"))
			debugger_note(debugger, "%s: %s", words_ranks(text_at(group, "ranks")).text, words);
	}
}

static json_t *initialize(struct dap *dap, const json_t *arguments)
{
	return json_pack("{sbsbsbsbsbsbsbsb}", "supportsCancelRequest", true,
			 "supportsConfigurationDoneRequest", true, "supportsConditionalBreakpoints", true,
			 "supportsFunctionBreakpoints", true, "supportsLogPoints", true,
			 "supportsSetVariable", true, "supportsEvaluateForHovers", true,
			 "supportsSingleThreadExecutionRequests", true);
}

// Adds a text, a number, or each of a list of them.
static void words_add(GStrvBuilder *words, json_t *value)
{
	if (json_is_string(value) || json_is_integer(value))
		g_strv_builder_add(words, json_string_value(value)
						  ?: words_make("%lld", json_integer_value(value)).text);
	JSON_EACH(item, value)
		words_add(words, item);
}

static json_t *start(struct dap *dap, const json_t *given, bool launches)
{
	if (dap->launch)
		return message_error("a job has already been started");
	json_t *arguments = dap->launch = json_deep_copy(given) ?: json_object(), *value;
	struct debugger_settings *settings = &dap->debugger.settings;
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	json_t *pids = launches ? NULL : json_object_get(arguments, "pid");
	words_add(words, launches ? json_object_get(arguments, "launcher") : NULL);
	words_add(words, pids ?: json_object_get(arguments, "program"));
	words_add(words, launches ? json_object_get(arguments, "args") : NULL);
	dap->words = g_strv_builder_end(words);
	settings->command = launches ? dap->words : NULL;
	settings->is_launcher = json_array_size(json_object_get(arguments, "launcher"));
	settings->targets =
		(struct target_request){ dap->words, text_at(arguments, "job"), text_at(arguments, "hosts"),
					 NULL, text_at(arguments, "ranks") };
	settings->gdb = text_at(arguments, "gdb") ?: settings->gdb;
	settings->heap_level = text_at(arguments, "heap") ?: settings->heap_level;
	if (launches ? !text_at(arguments, "program") : !*dap->words && !settings->targets.slurm_job)
		return message_error(launches ? "give a `program`" : "give a `pid`, a `program` or a `job`");
	if ((settings->targets.ranks && !set_is_valid(settings->targets.ranks)) ||
	    !g_strv_contains((const char *const[]){ "low", "medium", "high", NULL },
			     settings->heap_level ?: "low"))
		return message_error("`ranks` must be a set such as 0-3,7, and `heap` low, medium or high");
	if (text_at(arguments, "cwd") && chdir(text_at(arguments, "cwd")) != 0)
		return message_error("cannot enter %s: %s", text_at(arguments, "cwd"), strerror(errno));
	const char *name;
	json_object_foreach(json_object_get(arguments, "env"), name, value)
		setenv(name, json_string_value(value) ?: "", true);
	struct error err;
	dap->is_started = true;
	if (debugger_start(&dap->debugger, &err))
		return message_error("%s", err.text);
	event_send(dap, "initialized", NULL);
	return NULL;
}

static json_t *launch(struct dap *dap, const json_t *arguments)
{
	return start(dap, arguments, true);
}

static json_t *attach(struct dap *dap, const json_t *arguments)
{
	return start(dap, arguments, false);
}

static void resume(struct dap *dap, const char *ranks, const char *move)
{
	json_decref(debugger_ask(&dap->debugger, ranks, json_pack("{ssss}", "op", "resume", "move", move)));
	dap->debugger.news_ns = clock_now_ns();
}

static json_t *configuration_done(struct dap *dap, const json_t *arguments)
{
	dap->is_configured = true;
	dap->debugger.news_ns = 1;
	if (dap->debugger.settings.command && !flag_at(dap->launch, "stopOnEntry"))
		resume(dap, NULL, "continue");
	return NULL;
}

// A log point's expressions are those between braces.
static char *point_command(const char *location, const json_t *wanted)
{
	const char *message = text_at(wanted, "logMessage"), *condition = text_at(wanted, "condition");
	GString *line = g_string_new(message ? "trace " : "break ");
	g_string_append(line, location);
	for (const char *end; message && (message = strchr(message, '{')) && (end = strchr(message, '}'));
	     message = end)
		g_string_append_printf(line, ", %.*s", (int)(end - message - 1), message + 1);
	if (condition && *condition)
		g_string_append_printf(line, " if %s", condition);
	return g_string_free(line, false);
}

// The request replaces all of one source's, or all those of functions.
static json_t *breakpoints_set(struct dap *dap, const json_t *arguments)
{
	const char *path = text_at(json_object_get(arguments, "source"), "path");
	JSON_EACH(old, json_object_get(dap->points_by_source, path ?: ""))
		if (number_at(old, "id"))
			json_decref(dap_command(dap, NULL, "delete %u", (unsigned)number_at(old, "id")));
	json_t *list = json_array();
	JSON_EACH(wanted, json_object_get(arguments, "breakpoints")) {
		g_autofree char *location = path ? g_strdup_printf("'%s':%u", path,
								   (unsigned)number_at(wanted, "line"))
						 : g_strdup(text_at(wanted, "name") ?: "?"),
				*line = point_command(location, wanted);
		json_auto_t *result = dap_command(dap, NULL, "%s", line);
		json_t *first = json_array_get(json_object_get(result, "groups"), 0),
		       *frame = json_object_get(first, "frame");
		json_array_append_new(list,
				      json_pack("{sbsO*sO*ss*}", "verified", frame != NULL, "id",
						json_object_get(result, "point"), "line",
						json_object_get(frame, "line"), "message",
						flag_at(first, "is_pending") ? "No such place is loaded yet"
									     : text_at(first, "error")));
	}
	json_object_set(dap->points_by_source, path ?: "", list);
	return json_pack("{so}", "breakpoints", list);
}

static json_t *threads(struct dap *dap, const json_t *arguments)
{
	json_t *list = json_array();
	JSON_EACH(group, dap->threads)
		json_array_append_new(list, json_pack("{soss}", "id", integer_of(id_of(group)), "name",
						      words_ranks(text_at(group, "ranks")).text));
	return json_pack("{so}", "threads", list);
}

// Steps move one group. So does `continue`, if the editor asks for that.
static json_t *move(struct dap *dap, const json_t *arguments, const char *name)
{
	const char *ranks = text_at(dap_thread(dap, number_at(arguments, "threadId")), "ranks");
	bool is_all = strcmp(name, "continue") == 0 && !flag_at(arguments, "singleThread");
	if (!ranks && !is_all)
		return message_error("that group of ranks is no longer there");
	if (is_all || json_array_size(dap->threads) == 1)
		json_array_clear(dap->handles);
	// A step is from the innermost frame that is the program's, whichever the editor last looked at.
	json_decref(debugger_ask(&dap->debugger, is_all ? NULL : ranks,
				 json_pack("{sssb}", "op", "frame", "is_own", true)));
	resume(dap, is_all ? NULL : ranks, name);
	return json_pack("{sb}", "allThreadsContinued", is_all);
}

static json_t *pause_all(struct dap *dap, const json_t *arguments)
{
	json_decref(debugger_ask(&dap->debugger, NULL, json_pack("{ss}", "op", "interrupt")));
	return NULL;
}

static json_t *disconnect(struct dap *dap, const json_t *arguments)
{
	if (dap->is_started && json_is_boolean(json_object_get(arguments, "terminateDebuggee")) &&
	    !dap->debugger.settings.command == flag_at(arguments, "terminateDebuggee"))
		json_decref(
			dap_command(dap, NULL, flag_at(arguments, "terminateDebuggee") ? "kill" : "detach"));
	dap->debugger.has_quit = true;
	return NULL;
}

static json_t *nothing(struct dap *dap, const json_t *arguments)
{
	return NULL;
}

static json_t *answer(struct dap *dap, const char *command, const json_t *arguments)
{
	static const char *const moves[][2] = {
		{ "continue", "continue" }, { "next", "next" }, { "stepIn", "step" }, { "stepOut", "finish" }
	};
	static const struct {
		const char *name;
		dap_handler *handle;
		bool needs_no_job;
	} handlers[] = {
		{ "initialize", initialize, true },
		{ "launch", launch, true },
		{ "attach", attach, true },
		{ "disconnect", disconnect, true },
		{ "threads", threads, true },
		{ "setExceptionBreakpoints", nothing, true },
		{ "cancel", nothing, true }, // should_cancel_request() has acted on it
		{ "configurationDone", configuration_done },
		{ "setBreakpoints", breakpoints_set },
		{ "setFunctionBreakpoints", breakpoints_set },
		{ "pause", pause_all },
		{ "stackTrace", dap_stack_trace },
		{ "scopes", dap_scopes },
		{ "variables", dap_variables },
		{ "setVariable", dap_set_variable },
		{ "evaluate", dap_evaluate },
	};
	for (size_t i = 0; i < COUNT_OF(moves); i++)
		if (dap->is_started && strcmp(command, moves[i][0]) == 0)
			return move(dap, arguments, moves[i][1]);
	for (size_t i = 0; i < COUNT_OF(handlers); i++)
		if (strcmp(command, handlers[i].name) == 0 && (dap->is_started || handlers[i].needs_no_job))
			return handlers[i].handle(dap, arguments);
	return message_error(dap->is_started ? "Assay does not answer '%s'" : "'%s' needs a job", command);
}

static void request_serve(struct dap *dap, const json_t *request)
{
	const char *command = text_at(request, "command") ?: "";
	json_auto_t *body = answer(dap, command, json_object_get(request, "arguments"));
	const char *error = text_at(body, "error");
	message_write(dap, json_pack("{sssosssbss*sO*}", "type", "response", "request_seq",
				     integer_of(number_at(request, "seq")), "command", command, "success",
				     !error, "message", error, "body", error ? NULL : body));
}

static void job_follow(struct dap *dap)
{
	struct debugger *debugger = &dap->debugger;
	if (!dap->is_configured || dap->has_ended)
		return;
	if (debugger->news_ns && clock_now_ns() >= debugger->news_ns + NEWS_QUIET_NS)
		threads_update(dap);
	if (debugger->news_ns || json_array_size(dap->threads) ||
	    (debugger->job_pid && !debugger_count(debugger, NULL, "detached")))
		return;
	dap->has_ended = true;
	event_send(dap, "exited", json_pack("{si}", "exitCode", debugger->exit_status));
	event_send(dap, "terminated", NULL);
}

int dap_run(const struct debugger_settings *settings)
{
	struct dap dap = { { *settings, output_send, &dap, should_cancel_request },
			   .handles = json_array(),
			   .points_by_source = json_object() };
	dap.debugger.settings.timeout_ns = 1; // for a command that is typed in the editor's console
	signal(SIGPIPE, SIG_IGN);
	channel_init(&dap.editor, fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0),
		     fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
	fcntl(dap.editor.out_fd, F_SETFL, fcntl(dap.editor.out_fd, F_GETFL) & ~O_NONBLOCK);
	while (dap.editor.in_fd >= 0 && !dap.debugger.has_quit && !hosts_interrupted && !is_too_long(&dap)) {
		debugger_pump(&dap.debugger, dap.editor.in_fd, clock_now_ns() + NEWS_QUIET_NS / 2);
		receive_requests(&dap);
		while (!dap.debugger.has_quit && dap.requests.length) {
			request_serve(&dap, g_queue_peek_head(&dap.requests));
			json_decref(g_queue_pop_head(&dap.requests));
		}
		job_follow(&dap);
	}
	bool is_refused = is_too_long(&dap);
	if (is_refused)
		page_complain("a request of the editor's is over the limit of 16 MB");
	debugger_end(&dap.debugger);
	g_queue_clear_full(&dap.requests, (GDestroyNotify)json_decref);
	channel_deinit(&dap.editor);
	json_decref(dap.threads);
	json_decref(dap.handles);
	json_decref(dap.points_by_source);
	json_decref(dap.launch);
	g_strfreev(dap.words);
	return is_refused ? EXIT_ASSAY_FAILED : EXIT_SUCCESS;
}
