// The host's GDB: its process, and commands and their results.
#include <signal.h>
#include <sys/wait.h>

#include "agent/mi.h"
#include "agent/state.h"
#include "base/process.h"
#include "diagnose/diagnose.h"

#define PARTING_NS (10 * NS_PER_S)
#define RESUME_TOKEN 1 // shared by all of gdb_send_resume()'s commands

static const char *const settings[] = {
	"non-stop on",
	"mi-async on",
	"confirm off",
	"pagination off",
	"width 0",
	"debuginfod enabled off",
	"print thread-events off",
	"print inferior-events off",
	"print frame-arguments none",
	"print entry-values no",
	"print object on",
	"print null-stop on",
	"unwindonsignal on",
	"charset UTF-8",
	"filename-display absolute",
};

static const char script[] = {
#embed "gdb_script.py" suffix(, 0)
};

// At SIGTERM or SIGHUP, GDB would exit in the middle of any command, and could leave a rank stopped or with a
// breakpoint in it. So it exits only at the end of its input, after the agent has detached it or has died.
static void prepare_gdb_process(void *)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGTERM);
	sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	dup2(STDOUT_FILENO, STDERR_FILENO);
}

char *gdb_start(struct agent *agent)
{
	struct gdb *gdb = &agent->gdb;
	if (gdb->pid)
		return NULL;
	int in = -1, out = -1;
	g_unsetenv("PYTHONUNBUFFERED"); // its Python would have it write a byte at a time
	if (g_spawn_async_with_pipes(
		    NULL, (char *[]){ gdb->path ?: "gdb", "-nx", "-quiet", "--interpreter=mi3", NULL }, NULL,
		    G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD, prepare_gdb_process, NULL, &gdb->pid,
		    &in, &out, NULL, NULL)) {
		channel_init(&gdb->channel, out, in);
		gdb->results = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)json_decref);
		gdb->console = g_string_new(NULL);
		gdb->log = g_string_new(NULL);
		gdb->hits = json_array();
		gdb->hit_counts = json_object();
		gdb->inferior_count = 0;
		gdb->last_token = max_u64(gdb->last_token, RESUME_TOKEN);
		for (size_t i = 0; i < COUNT_OF(settings); i++)
			gdb_tell(agent, "-gdb-set %s", settings[i]);
		g_autofree char *quoted = mi_quote(script);
		gdb_tell(agent, "python exec(%s)", quoted);
		gdb_tell(agent, "python assay_words = '" VALUES_KEYWORDS "'.split('|')");
		// A GDB that ends at a failed check of its own would leave breakpoints in every rank.
		gdb_tell(agent, "maint set internal-error quit no");
		gdb_tell(agent, "maint set internal-error corefile no");

		gdb_tell(agent, "handle all nostop noprint pass");
		gdb_tell(agent, "handle SIGSEGV SIGBUS SIGFPE SIGILL SIGABRT SIGSYS stop print");
		// If another thread stops first, GDB takes the SIGSTOP of its own attaching for the
		// program's.
		gdb_tell(agent, "handle SIGSTOP stop print nopass");
		json_auto_t *version = gdb_ask(agent, "-data-evaluate-expression $_gdb_major");
		if (number_at(version, "value") >= DIAGNOSE_OLDEST_GDB)
			return NULL;
	}
	gdb_end(agent);
	struct diagnoses diagnoses = {};
	diagnose_gdb(&diagnoses, gdb->path);
	return diagnoses_finish_worst(&diagnoses) ?: g_strdup("GDB ended as soon as it had started");
}

// Its output has closed.
static void gdb_bury(struct agent *agent)
{
	struct gdb *gdb = &agent->gdb;
	kill(gdb->pid, SIGKILL);
	waitpid(gdb->pid, NULL, 0);
	gdb->pid = 0;
	channel_deinit(&gdb->channel);
	g_clear_pointer(&gdb->results, g_hash_table_destroy);
	g_string_free(gdb->console, true);
	g_string_free(gdb->log, true);
	json_decref(gdb->hits);
	json_decref(gdb->hit_counts);
	json_object_clear(agent->point_by_number);
	g_clear_pointer(&gdb->resume_error, g_free);
	VEC_EACH(rank, agent->ranks)
		(*rank)->inferior = 0;
	recovery_release_ranks(agent);
}

pid_t gdb_find_tracer(const struct agent *agent)
{
	VEC_EACH(rank, agent->ranks) {
		pid_t tracer = records_is_held(*rank) ? (pid_t)process_status((*rank)->pid, "TracerPid") : 0;
		// A rank whose attach is about to fail may have another debugger.
		if (tracer && tracer != getpid() && getsid(tracer) == getsid(0))
			return tracer;
	}
	return 0;
}

void gdb_end(struct agent *agent)
{
	if (agent->gdb.pid)
		fd_close(&agent->gdb.channel.out_fd);
	for (uint64_t end_ns = clock_now_ns() + PARTING_NS; agent->gdb.pid && clock_now_ns() < end_ns;)
		agent_pump(agent, end_ns);
	if (agent->gdb.pid)
		gdb_bury(agent);
}

static void record_take(struct agent *agent, json_t *record)
{
	struct gdb *gdb = &agent->gdb;
	// The cause of this error is in the warning before it.
	if (text_is(record, "msg", "Command aborted.") && gdb->log->len)
		put(record, "msg", text_of(g_strstrip(g_strdelimit(gdb->log->str, "\n", ' '))));
	if (text_is(record, "type", "&")) {
		g_string_append(gdb->log, text_at(record, "text") ?: "");
	} else if (text_is(record, "type", "~")) {
		g_string_append(gdb->console, text_at(record, "text") ?: "");
	} else if (text_is(record, "type", "^") && number_at(record, "token") == RESUME_TOKEN) {
		if (text_at(record, "msg") && !gdb->resume_error)
			gdb->resume_error = g_strdelimit(g_strdup(text_at(record, "msg")), "\n", ' ');
	} else if (text_is(record, "type", "^") && number_at(record, "token")) {
		put(record, "console", text_of(gdb->console->str));
		g_hash_table_insert(gdb->results, GSIZE_TO_POINTER(number_at(record, "token")),
				    json_incref(record));
	} else if (text_at(record, "class")) {
		records_hear(agent, record);
	}
	if (text_is(record, "type", "^") || text_is(record, "type", "*")) {
		g_string_truncate(gdb->console, 0);
		g_string_truncate(gdb->log, 0);
	}
}

void gdb_hear(struct agent *agent)
{
	struct gdb *gdb = &agent->gdb;
	if (!gdb->pid)
		return;
	if (channel_pump(&gdb->channel))
		gdb->heard_ns = clock_now_ns();
	for (const char *line; (line = channel_line(&gdb->channel));) {
		json_auto_t *record = mi_parse(line);
		if (record)
			record_take(agent, record);
	}
	if (gdb->channel.in_fd < 0)
		gdb_bury(agent);
}

static G_GNUC_PRINTF(3, 0) void command_send(struct gdb *gdb, uint64_t token, const char *format,
					     va_list args)
{
	g_autoptr(GString) line = g_string_new(NULL);
	if (token)
		g_string_printf(line, "%ju", (uintmax_t)token);
	g_string_append_vprintf(line, format, args);
	g_strdelimit(line->str, "\r\n", ' ');
	g_string_append_c(line, '\n');
	if (gdb->pid)
		channel_send(&gdb->channel, line->str, line->len);
}

uint64_t gdb_send(struct agent *agent, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	command_send(&agent->gdb, ++agent->gdb.last_token, format, args);
	va_end(args);
	return agent->gdb.last_token;
}

void gdb_tell(struct agent *agent, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	command_send(&agent->gdb, 0, format, args);
	va_end(args);
}

void gdb_send_resume(struct agent *agent, uint32_t thread_id)
{
	gdb_tell(agent, "%d-exec-continue --thread %u", RESUME_TOKEN, thread_id);
}

json_t *gdb_await(struct agent *agent, uint64_t token)
{
	struct gdb *gdb = &agent->gdb;
	void *result = NULL;
	struct deadline deadline;
	deadline_init(&deadline);
	while (gdb->pid &&
	       !g_hash_table_steal_extended(gdb->results, GSIZE_TO_POINTER(token), NULL, &result)) {
		if (deadline_enforce(agent, &deadline)) {
			agent_pump(agent, deadline.next_check_ns);
		} else {
			recovery_kill_gdb(agent);
			gdb_bury(agent);
		}
	}
	result = result ?: json_pack("{ss}", "msg", "GDB has died");
	if (deadline.abort_stage && text_at(result, "msg"))
		put(result, "msg", json_string(deadline.abort_reason.text));
	return result;
}
