#include "agent/agent.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/resource.h>

#include "agent/state.h"
#include "base/set.h"
#include "diagnose/diagnose.h"
#include "inspect/finder.h"
#include "inspect/snapshot.h"

#define MAX_UNSENT_BYTES (1 << 20) // beyond it, ranks that print wait for the front

static volatile sig_atomic_t is_told_to_end;

static void on_signal(int signal)
{
	is_told_to_end = true;
}

bool agent_is_leaving(const struct agent *agent)
{
	return is_told_to_end || agent->front.in_fd < 0;
}

void agent_send_note(struct agent *agent, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	message_send(&agent->front, json_pack("{ssso}", "event", "note", "text", text_of(text)));
}

struct debuggee *agent_rank_add(struct agent *agent, uint32_t rank, uint32_t pid)
{
	struct debuggee *added = g_new(struct debuggee, 1);
	*added = (struct debuggee){ rank, pid, .state = RANK_APART, .socket_fd = -1 };
	for (struct stream *stream = added->streams; stream < added->streams + COUNT_OF(added->streams);
	     stream++) {
		channel_init(&stream->channel, -1, -1);
		stream->original_fd = -1;
	}
	VEC_PUSH(agent->ranks, added);
	return added;
}

static void rank_destroy(struct debuggee *rank)
{
	records_part(rank, NULL);
	for (struct stream *stream = rank->streams; stream < rank->streams + COUNT_OF(rank->streams);
	     stream++) {
		channel_deinit(&stream->channel);
		fd_close(&stream->original_fd);
	}
	g_free(rank->goal.location);
	g_free(rank);
}

bool agent_is_meant(const struct debuggee *rank, const json_t *request)
{
	return !text_at(request, "ranks") || set_holds(text_at(request, "ranks"), rank->rank);
}

void agent_pump(struct agent *agent, uint64_t deadline_ns)
{
	g_autoptr(GArray) fds = channel_fds_new();
	channel_watch_fd(agent->listener_fd, fds);
	channel_watch(&agent->front, fds);
	if (agent->gdb.pid)
		channel_watch(&agent->gdb.channel, fds);
	bool relays = agent->front.unsent->len < MAX_UNSENT_BYTES && !agent_is_leaving(agent);
	channel_watch_fd(relays ? agent->streams_fd : -1, fds);
	channel_wait(fds, deadline_ns);
	channel_pump(&agent->front);
	for (json_t *request; (request = message_take(&agent->front));) {
		// The front sends a request only after the last one's answer. These three must not wait for a
		// tracepoint's or a condition's call that never returns.
		agent->is_cancelled = g_strv_contains(
			(const char *const[]){ "cancel", "interrupt", "detach", "kill", NULL },
			text_at(request, "op") ?: "");
		if (text_is(request, "op", "cancel")) {
			json_decref(request);
			continue;
		}
		g_queue_push_tail(&agent->requests, request);
		agent->request_start_ns = agent->spoke_ns = clock_now_ns();
	}
	gdb_hear(agent);
	if (agent->listener_fd >= 0)
		arrivals_accept(agent);
	if (relays && g_array_index(fds, struct pollfd, fds->len - 1).revents)
		streams_relay(agent, false);
	if (agent->spoke_ns && clock_now_ns() > agent->spoke_ns + NS_PER_S) {
		message_send(&agent->front, json_pack("{ss}", "event", "busy"));
		agent->spoke_ns = clock_now_ns();
	}
}

static json_t *op_find(struct agent *agent, const json_t *request)
{
	return json_pack("{so}", "processes", finder_find(request));
}

static json_t *op_snapshot(struct agent *agent, const json_t *request)
{
	return snapshot_take(&agent->namer, request);
}

static json_t *op_diagnose(struct agent *agent, const json_t *request)
{
	struct diagnoses diagnoses = {};
	diagnose_ptrace(&diagnoses);
	diagnose_gdb(&diagnoses, text_at(request, "gdb"));
	return json_pack("{so}", "checks", diagnoses_finish(&diagnoses));
}

static json_t *answer(struct agent *agent, const json_t *request)
{
	static const struct {
		const char *name;
		agent_op *run;
	} ops[] = {
		{ "find", op_find },
		{ "snapshot", op_snapshot },
		{ "diagnose", op_diagnose },
		{ "listen", arrivals_op_listen },
		{ "begin", arrivals_op_begin },
		{ "attach", attach_op_attach },
		{ "detach", attach_op_detach },
		{ "kill", attach_op_kill },
		{ "resume", control_op_resume },
		{ "interrupt", control_op_interrupt },
		{ "point", points_op_point },
		{ "unpoint", points_op_unpoint },
		{ "stack", frames_op_stack },
		{ "frame", frames_op_frame },
		{ "thread", frames_op_thread },
		{ "threads", frames_op_threads },
		{ "evaluate", values_op_evaluate },
		{ "locals", values_op_locals },
		{ "gdb", values_op_gdb },
		{ "queues", queues_op_queues },
		{ "heap", heap_op_heap },
	};
	if (!agent->gdb.path)
		agent->gdb.path = g_strdup(text_at(request, "gdb"));
	for (size_t i = 0; i < COUNT_OF(ops); i++)
		if (text_is(request, "op", ops[i].name))
			return ops[i].run(agent, request) ?: json_object();
	return message_error("the agent does not know that request");
}

// The front would drop an agent whose answer is over the limit, so each group gets an error instead.
static void limit_reply_size(json_t *reply, const json_t *request)
{
	size_t max_bytes = message_get_size_limit(request);
	if (json_dumpb(reply, NULL, 0, JSON_COMPACT) < max_bytes)
		return;
	struct groups groups = {};
	JSON_EACH(group, json_object_get(reply, "groups"))
		SET_EACH(rank, text_at(group, "ranks"))
			groups_add(
				&groups, (uint32_t)rank,
				message_error(
					"this host's answers are over %zu MB; ask for less, or focus on fewer ranks",
					max_bytes >> 20));
	put(reply, "groups", groups_finish(&groups));
}

// As control_settle(), and attaches to the ranks again if GDB had to be killed.
static uint64_t settle_ranks(struct agent *agent)
{
	uint64_t due_ns = control_settle(agent);
	if (agent->gdb.pid)
		return due_ns;
	recovery_reattach_ranks(agent);
	return control_settle(agent);
}

static void serve(struct agent *agent)
{
	while (!agent_is_leaving(agent)) {
		uint64_t due_ns = settle_ranks(agent);
		json_auto_t *request = g_queue_pop_head(&agent->requests);
		if (!request) {
			agent->is_cancelled = false;
			if (!agent_is_leaving(agent))
				agent_pump(agent, due_ns);
			continue;
		}
		json_t *reply = answer(agent, request);
		limit_reply_size(reply, request);
		settle_ranks(agent);
		message_send(&agent->front, reply);
		agent->spoke_ns = 0;
		agent->is_cancelled = false;
	}
}

// The front's pipes move off the standard descriptors, so that closing them is seen at the other end.
static void front_open(struct channel *front)
{
	channel_init(front, fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0),
		     fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0));
	AUTO_CLOSE int nothing = open("/dev/null", O_RDWR);
	dup2(nothing, STDIN_FILENO);
	dup2(nothing, STDOUT_FILENO);
}

int agent_serve(const char *version)
{
	if (strcmp(version, ASSAY_VERSION) != 0) {
		fprintf(stderr, "it has Assay %s, not %s\n", ASSAY_VERSION, version);
		return EXIT_FAILURE;
	}
	setsid();
	struct rlimit files;
	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	signal(SIGPIPE, SIG_IGN);
	for (const int *each = (const int[]){ SIGHUP, SIGINT, SIGTERM, 0 }; *each; each++)
		sigaction(*each, &(struct sigaction){ .sa_handler = on_signal }, NULL);
	struct agent agent = { .points = json_array(),
			       .point_by_number = json_object(),
			       .listener_fd = -1,
			       .streams_fd = epoll_create1(EPOLL_CLOEXEC) };
	front_open(&agent.front);
	serve(&agent);
	arrivals_close(&agent);
	json_decref(attach_op_detach(&agent, NULL));
	gdb_end(&agent);
	recovery_reattach_ranks(&agent);
	channel_deinit(&agent.front);
	streams_linger(&agent);

	VEC_EACH(rank, agent.ranks)
		rank_destroy(*rank);
	VEC_FREE(agent.ranks);
	for (json_t *request; (request = g_queue_pop_head(&agent.requests));)
		json_decref(request);
	close(agent.streams_fd);
	namer_deinit(&agent.namer);
	json_decref(agent.points);
	json_decref(agent.point_by_number);
	g_free(agent.gdb.path);
	return EXIT_SUCCESS;
}
