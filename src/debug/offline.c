// A run with nobody at the prompt. At each stop, crash or hang it logs what a user would ask for, and goes
// on. The report is written again after each entry, since a scheduler may kill the job at any time.
#include "analysis/words.h"
#include "base/output_file.h"
#include "debug/commands.h"
#include "debug/fronts.h"
#include "launch/child.h"

#define EXIT_HUNG 124	   // as timeout(1)'s
#define GATHER_NS NS_PER_S // for other ranks to reach a stop
#define LOOK_NS NS_PER_S
#define MAX_POINT_ENTRIES 100
#define MAX_OUTPUT_BYTES (4 << 20)

#define PAGE_HEAD \
	"<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n" \
	"<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n" \
	"<meta name=\"viewport\" content=\"width=device-width\">\n<title>Assay debug</title>\n" \
	"<style>:root{color-scheme:light dark}body{font:14px/1.45 system-ui,sans-serif;max-width:72em;margin:2em auto;padding:0 1em}" \
	"h1{font-size:20px;overflow-wrap:anywhere}h2{font-size:15px;margin:1.8em 0 .4em;padding-top:.6em;border-top:1px solid #8885}" \
	"h2.fault,a{color:#d23b48}summary{cursor:pointer;font-weight:600}" \
	"pre{font:12px/1.4 ui-monospace,monospace;background:#8881;padding:.7em;margin:.3em 0 .7em;white-space:pre-wrap;overflow-wrap:anywhere}</style>\n"

struct offline {
	struct debugger debugger;
	const struct offline_request *request;
	bool is_page, has_write_failed;
	GString *report, *output;	// the second since the last entry
	size_t output_bytes, links_end; // the second is a place in `report`
	uint64_t start_ns, deadline_ns; // the second is UINT64_MAX if there is none
	unsigned entry_count;
	bool is_finished;
};

// `text` has been through a page, so it is valid and printable.
static void part_add(struct offline *offline, const char *page_format, const char *plain_format,
		     const char *title, const char *text)
{
	g_autofree char *safe_title = g_markup_escape_text(title, -1),
			*safe_text = g_markup_escape_text(text, -1);
	g_string_append_printf(offline->report, offline->is_page ? page_format : plain_format,
			       offline->is_page ? safe_title : title, offline->is_page ? safe_text : text);
}

static void block_add(struct offline *offline, const char *title, const char *text)
{
	if (*text)
		part_add(offline, "<details open><summary>%s</summary><pre>%s</pre></details>\n", "\n%s\n%s",
			 title, text);
}

static char *printable(const char *text)
{
	struct page_capture capture;
	page_line(page_capture_open(&capture), PAGE_PLAIN, "%s", text);
	return page_capture_close(&capture);
}

static void line_keep(void *owner, enum echo_kind kind, const char *ranks, const char *text)
{
	struct offline *offline = owner;
	g_autofree char *labelled = show_echo_text(kind, ranks, text), *line = printable(labelled);
	FILE *file = kind == ECHO_ERROR || kind == ECHO_NOTE ? stderr : stdout;
	fputs(line, file);
	fflush(file);
	if (offline->output_bytes < MAX_OUTPUT_BYTES)
		g_string_append(offline->output, (offline->output_bytes += strlen(line)) < MAX_OUTPUT_BYTES
							 ? line
							 : "[later output is left out]\n");
}

static void command_add(struct offline *offline, const char *title, const char *line)
{
	struct page_capture capture;
	commands_perform(page_capture_open(&capture), &offline->debugger, line);
	g_autofree char *text = page_capture_close(&capture);
	block_add(offline, title, text);
}

// A stream cannot be rewritten, so it gets the report once, from finish_report().
static bool report_save(struct offline *offline)
{
	if (!offline->is_finished && output_file_is_stream(offline->request->path))
		return true;
	g_autoptr(GBytes) bytes = g_bytes_new_static(offline->report->str, offline->report->len);
	struct error err;
	bool is_written = output_file_write(offline->request->path, bytes, &err);
	if (!is_written && !offline->has_write_failed)
		page_complain("%s", err.text);
	offline->has_write_failed = !is_written;
	return is_written;
}

static bool finish_report(struct offline *offline)
{
	offline->is_finished = true;
	return report_save(offline);
}

// A fault is at the end of a long page, so its top has a link to each.
static void link_add(struct offline *offline, const char *title)
{
	g_autofree char *link =
		g_markup_printf_escaped("<p><a href=\"#%zu\">%s</a></p>\n", offline->links_end, title);
	g_string_append_printf(offline->report, "<a id=\"%zu\"></a>", offline->links_end);
	g_string_insert(offline->report, (gssize)offline->links_end, link);
	offline->links_end += strlen(link);
}

static void entry_begin(struct offline *offline, const char *title, bool is_fault)
{
	debugger_flush(&offline->debugger);
	block_add(offline, "Output and traces", offline->output->str);
	g_string_truncate(offline->output, 0);
	if (is_fault && offline->is_page)
		link_add(offline, title);
	part_add(offline, is_fault ? "<h2 class=\"fault\">%s: %s</h2>\n" : "<h2>%s: %s</h2>\n",
		 "\n== %s: %s\n", words_time(clock_now_ns() - offline->start_ns).text, title);
}

static void entry_add(struct offline *offline, const char *title, bool is_fault)
{
	struct debugger *debugger = &offline->debugger;
	entry_begin(offline, title, is_fault);
	command_add(offline, "Ranks", "status");
	g_autofree char *stopped = debugger_ranks_in(debugger, NULL, "stopped");
	command_add(offline, "Stacks", "where");
	report_save(offline); // in case `locals` is slow, and the job is killed meanwhile
	debugger->focus = stopped;
	command_add(offline, "Locals", "locals");
	debugger->focus = NULL;
	if (debugger->ranks.count > 1)
		command_add(offline, "Queues", "queues");
	report_save(offline);
	// A rank that has stopped meanwhile gets an entry of its own.
	json_decref(debugger_ask(debugger, stopped, json_pack("{ssss}", "op", "resume", "move", "continue")));
}

static void stop_log(struct offline *offline)
{
	struct debugger *debugger = &offline->debugger;
	for (uint64_t end_ns = clock_now_ns() + GATHER_NS;
	     debugger_count(debugger, NULL, "running") && clock_now_ns() < end_ns;)
		debugger_pump(debugger, -1, end_ns);
	g_autofree char *stopped = debugger_ranks_in(debugger, NULL, "stopped");
	json_auto_t *groups = debugger_states(debugger, stopped, false);
	json_t *worst = json_array_get(groups, 0);
	JSON_EACH(group, groups)
		worst = number_at(worst, "point") && !number_at(group, "point") ? group : worst;
	if (!worst)
		return;
	g_autofree char *words = show_state_words(worst),
			*title = g_strdup_printf("%s %s", words_ranks(text_at(worst, "ranks")).text, words);
	entry_add(offline, title, !number_at(worst, "point"));
	if (++offline->entry_count != MAX_POINT_ENTRIES)
		return;
	for (size_t i = json_array_size(debugger->points); i--;)
		if (text_is(json_array_get(debugger->points, i), "kind", "break"))
			json_decref(commands_run(
				debugger,
				words_make("delete %u",
					   (unsigned)number_at(json_array_get(debugger->points, i), "id"))
					.text));
	debugger_note(debugger, "after %d stops, the breakpoints are deleted", MAX_POINT_ENTRIES);
}

// A launcher ends the job by itself when a rank has died.
static bool is_deadlocked(struct debugger *debugger)
{
	json_auto_t *waits = debugger_queues(debugger);
	g_autofree char *running = debugger_ranks_in(debugger, NULL, "running");
	return text_is(waits, "held", running) && !debugger_count(debugger, NULL, "stopped") &&
	       clock_now_ns() > debugger->news_ns + 5 * LOOK_NS;
}

// Returns why the job is to be ended, or NULL if it has ended by itself.
static const char *job_follow(struct offline *offline)
{
	struct debugger *debugger = &offline->debugger;
	uint64_t end_ns = offline->deadline_ns, look_ns = clock_now_ns() + LOOK_NS;
	debugger->news_ns = 0;
	json_decref(debugger_ask(debugger, NULL, json_pack("{ssss}", "op", "resume", "move", "continue")));
	while (debugger_count(debugger, NULL, "running") || debugger_count(debugger, NULL, "stopped")) {
		if (hosts_interrupted || clock_now_ns() >= end_ns)
			return hosts_interrupted ? "Assay was told to end" : "the time-out has passed";
		if (debugger_count(debugger, NULL, "stopped"))
			stop_log(offline);
		else
			debugger_pump(debugger, -1, min_u64(end_ns, look_ns));
		if (clock_now_ns() < look_ns)
			continue;
		if (is_deadlocked(debugger))
			return "the job is deadlocked";
		look_ns = clock_now_ns() + LOOK_NS;
	}
	return NULL;
}

static void points_add(struct offline *offline, const char *verb, char **places)
{
	for (; places && *places; places++) {
		g_autofree char *line = g_strjoin(" ", verb, *places, NULL),
				*title = g_strchomp(printable(line));
		json_auto_t *result = commands_run(&offline->debugger, line);
		struct page_capture capture;
		commands_show(page_capture_open(&capture), &offline->debugger, result);
		g_autofree char *text = page_capture_close(&capture);
		block_add(offline, title, text);
		if (!json_object_get(json_array_get(json_object_get(result, "groups"), 0), "frame"))
			page_complain("%s: %s", title, g_strchomp(text));
	}
}

static bool is_past_deadline(void *owner)
{
	const struct offline *offline = owner;
	return clock_now_ns() >= offline->deadline_ns;
}

static int job_run(struct offline *offline)
{
	struct debugger_settings *settings = &offline->debugger.settings;
	offline->start_ns = clock_now_ns();
	report_save(offline);
	points_add(offline, "break", offline->request->breaks);
	points_add(offline, "trace", offline->request->traces);
	if (settings->timeout_ns)
		offline->deadline_ns = offline->start_ns + settings->timeout_ns;
	const char *hang = job_follow(offline);
	// The last entry is not cancelled, but must be complete before a scheduler sends SIGKILL.
	hosts_interrupted = 0;
	offline->deadline_ns = UINT64_MAX;
	settings->request_timeout_ns = DEBUGGER_MIN_REQUEST_TIMEOUT_NS;
	if (hang) {
		json_decref(commands_run(&offline->debugger, "interrupt"));
		entry_add(offline, hang, true);
		page_complain("%s", hang);
	} else {
		entry_begin(offline, "the job has ended", false);
		command_add(offline, "Ranks", "status");
	}
	if (!finish_report(offline))
		return EXIT_ASSAY_FAILED;
	page_complain("wrote %s", offline->request->path);
	return hang ? EXIT_HUNG : 0;
}

int offline_run(const struct debugger_settings *settings, const struct offline_request *request)
{
	bool is_page = !g_str_has_suffix(request->path, ".txt");
	g_autoptr(GString) report = g_string_new(is_page ? PAGE_HEAD : ""), output = g_string_new(NULL);
	struct offline offline = { { *settings, line_keep, &offline, is_past_deadline },
				   request,
				   is_page,
				   false,
				   report,
				   output,
				   .deadline_ns = UINT64_MAX };
	g_autofree char *words = child_command_text(settings->command ?: settings->targets.operands),
			*title = g_strchomp(printable(words));
	part_add(&offline, "<h1>%s %s</h1>\n", "%s %s\n", "assay debug", title);
	offline.links_end = report->len;
	struct error err;
	// The earlier report is replaced only once the job has started, and its files are known.
	struct output_file trial;
	if (!output_file_is_stream(request->path)) {
		if (!output_file_open(&trial, request->path, &err)) {
			page_complain("%s", err.text);
			return EXIT_ASSAY_FAILED;
		}
		output_file_discard(&trial);
	}
	int failure = debugger_start(&offline.debugger, &err);
	if (failure) {
		page_complain("%s", err.text);
		g_autofree char *text = printable(err.text);
		block_add(&offline, "It could not be started", text);
		finish_report(&offline);
	}
	failure = failure ?: job_run(&offline);
	int status = debugger_end(&offline.debugger);
	return failure ?: status;
}
