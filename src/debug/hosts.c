#include "debug/hosts.h"

#include <sys/resource.h>
#include <sys/wait.h>

#include "inspect/finder.h"
#include "inspect/groups.h"
#include "launch/child.h"

// An agent that is at work says so every second.
#define SILENCE_NS (60 * NS_PER_S)
#define PARTING_NS (20 * NS_PER_S)
#define MAX_STDERR_LINE_BYTES (64 << 10)
#define CANCEL_POLL_INTERVAL_NS (100 * NS_PER_MS)

volatile sig_atomic_t hosts_interrupted;

static void on_interrupt(int signal)
{
	hosts_interrupted = signal;
}

void hosts_catch(int signal)
{
	sigaction(signal, &(struct sigaction){ .sa_handler = on_interrupt }, NULL);
}

static bool is_this_host(const char *name)
{
	const char *own = g_get_host_name();
	size_t length = strcspn(own, ".");
	return !name || strcmp(name, "localhost") == 0 || strcmp(name, own) == 0 ||
	       (strncmp(name, own, length) == 0 && !name[length]) ||
	       g_strcmp0(name, g_getenv("SLURMD_NODENAME")) == 0;
}

static char **command_for(const struct hosts *hosts, const struct host *host)
{
	g_autoptr(GStrvBuilder) words = g_strv_builder_new();
	g_autofree char *assay = g_file_read_link("/proc/self/exe", NULL),
			*srun = g_find_program_in_path("srun");
	char *agent[] = { assay ?: "assay", AGENT_COMMAND, ASSAY_VERSION, NULL };
	bool is_by_ssh = !host->is_local && !hosts->remote_exec && !(hosts->slurm_job && srun);
	g_autofree char *quoted = child_command_text(agent);
	if (is_by_ssh)
		g_strv_builder_add_many(words, "ssh", "-T", "-x", "-oBatchMode=yes", "-oConnectTimeout=20",
					"-oServerAliveInterval=15", host->name, quoted, NULL);
	else if (!host->is_local && hosts->remote_exec)
		g_strv_builder_add_many(words, hosts->remote_exec, host->name, NULL);
	else if (!host->is_local)
		g_strv_builder_add_many(words, srun, "--jobid", hosts->slurm_job, "--overlap", "--nodes=1",
					"--ntasks=1", "--nodelist", host->name, "--mpi=none", "--quiet",
					NULL);
	if (!is_by_ssh)
		g_strv_builder_addv(words, (const char **)agent);
	return g_strv_builder_end(words);
}

// Out of reach of the terminal's signals.
static void session_start(void *)
{
	setsid();
}

struct host *hosts_add(struct hosts *hosts, const char *name)
{
	bool is_local = is_this_host(name);
	VEC_EACH(known, hosts->list)
		if (is_local ? (*known)->is_local : strcmp((*known)->name, name) == 0)
			return *known;
	struct rlimit files;
	getrlimit(RLIMIT_NOFILE, &files);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ files.rlim_max, files.rlim_max });
	signal(SIGPIPE, SIG_IGN);
	struct host *host = g_new0(struct host, 1);
	host->name = g_strdup(is_local ? g_get_host_name() : name);
	host->is_local = is_local;
	g_auto(GStrv) command = command_for(hosts, host);
	g_autoptr(GError) failure = NULL;
	int in = -1, out = -1, complaints = -1;
	if (!g_spawn_async_with_pipes(NULL, command, NULL, G_SPAWN_SEARCH_PATH | G_SPAWN_DO_NOT_REAP_CHILD,
				      session_start, NULL, &host->pid, &in, &out, &complaints, &failure))
		host->complaint = g_strdup(failure->message);
	channel_init(&host->channel, out, in);
	channel_init(&host->complaints, complaints, -1);
	VEC_PUSH(hosts->list, host);
	return host;
}

static void complaints_read(struct host *host)
{
	while (channel_pump(&host->complaints) &&
	       channel_get_buffered_size(&host->complaints) < MAX_STDERR_LINE_BYTES)
		;
	for (char *line; (line = channel_line(&host->complaints));) {
		if (!*g_strstrip(line))
			continue;
		g_free(host->complaint);
		host->complaint = g_strdup(line);
		if (host->is_local) // nothing but Assay writes there
			fprintf(stderr, "%s\n", line);
	}
	if (channel_get_buffered_size(&host->complaints) >= MAX_STDERR_LINE_BYTES)
		host->complaints.taken = host->complaints.heard->len;
}

static void host_fail(struct hosts *hosts, struct host *host, const char *why)
{
	host->failure = g_utf8_make_valid(why, -1);
	host->is_awaited = false;
	fd_close(&host->channel.out_fd);
	fd_close(&host->channel.in_fd);
	json_auto_t *event = json_pack("{ss}", "event", "lost");
	if (hosts->on_event)
		hosts->on_event(host, event, hosts->owner);
}

static void host_hear(struct hosts *hosts, struct host *host)
{
	if (channel_pump(&host->channel))
		host->heard_ns = clock_now_ns();
	for (json_t *message; (message = message_take(&host->channel)); json_decref(message)) {
		if (!text_at(message, "event") && host->is_awaited) {
			host->reply = json_incref(message);
			host->is_awaited = false;
		} else if (hosts->on_event) {
			hosts->on_event(host, message, hosts->owner);
		}
	}
	complaints_read(host);
	if (host->failure)
		return;
	if (host->channel.in_fd < 0) {
		// ssh says why only after its output has closed.
		poll(&(struct pollfd){ host->complaints.in_fd, POLLIN }, 1,
		     host->complaints.in_fd < 0 ? 0 : 500);
		complaints_read(host);
		host_fail(hosts, host, host->complaint ?: "its agent has ended");
	} else if (host->is_awaited && clock_now_ns() > host->heard_ns + SILENCE_NS) {
		host_fail(hosts, host, "it has not answered for a minute");
	} else if (host->is_awaited && host->cancel_ns && clock_now_ns() > host->cancel_ns + SILENCE_NS) {
		host_fail(hosts, host, "it has not completed a cancelled request for a minute");
	} else if (channel_get_buffered_size(&host->channel) >
		   (host->max_message_bytes ?: message_get_size_limit(NULL))) {
		host_fail(hosts, host, "it sent a message that is over the size limit");
	}
}

bool hosts_pump(struct hosts *hosts, int fd, uint64_t deadline_ns)
{
	g_autoptr(GArray) fds = channel_fds_new();
	channel_watch_fd(fd, fds);
	VEC_EACH(host, hosts->list) {
		channel_watch(&(*host)->channel, fds);
		channel_watch(&(*host)->complaints, fds);
		if (!(*host)->failure && (*host)->channel.in_fd < 0)
			deadline_ns = 0;
	}
	channel_wait(fds, deadline_ns);
	VEC_EACH(host, hosts->list)
		host_hear(hosts, *host);
	return fd >= 0 && g_array_index(fds, struct pollfd, 0).revents;
}

void hosts_ask(struct host *host, json_t *request)
{
	g_clear_pointer(&host->reply, json_decref);
	host->is_awaited = request && !host->failure;
	host->heard_ns = clock_now_ns();
	host->cancel_ns = 0;
	host->max_message_bytes = message_get_size_limit(request);
	if (request)
		message_send(&host->channel, request);
}

void hosts_await(struct hosts *hosts)
{
	for (bool is_awaiting = true, has_cancelled = false; is_awaiting;) {
		bool cancels =
			!has_cancelled &&
			(hosts_interrupted || (hosts->should_cancel && hosts->should_cancel(hosts->owner)));
		has_cancelled |= cancels;
		is_awaiting = false;
		VEC_EACH(host, hosts->list) {
			is_awaiting |= (*host)->is_awaited;
			if (cancels && (*host)->is_awaited) {
				(*host)->cancel_ns = clock_now_ns();
				message_send(&(*host)->channel, json_pack("{ss}", "op", "cancel"));
			}
		}
		if (is_awaiting)
			hosts_pump(hosts, -1, clock_now_ns() + CANCEL_POLL_INTERVAL_NS);
	}
}

void hosts_ask_all(struct hosts *hosts, json_t *request)
{
	VEC_EACH(host, hosts->list)
		hosts_ask(*host, json_incref(request));
	json_decref(request);
	hosts_await(hosts);
}

json_t *hosts_merge(const struct hosts *hosts, const char *key, bool counts_threads)
{
	struct groups groups = { counts_threads };
	VEC_EACH(host, hosts->list)
		groups_add_all(&groups, json_object_get((*host)->reply, key));
	return groups_finish(&groups);
}

json_t *hosts_join(const struct hosts *hosts, const char *key)
{
	json_t *all = json_array();
	g_autoptr(GHashTable) texts = g_hash_table_new(g_str_hash, g_str_equal);
	VEC_EACH(host, hosts->list)
		JSON_EACH(item, json_object_get((*host)->reply, key))
			if (!json_is_string(item) || g_hash_table_add(texts, (char *)json_string_value(item)))
				json_array_append(all, item);
	return all;
}

void hosts_deinit(struct hosts *hosts)
{
	uint64_t end_ns = clock_now_ns() + PARTING_NS;
	hosts->on_event = NULL;
	VEC_EACH(host, hosts->list) {
		g_string_truncate((*host)->channel.unsent, 0);
		fd_close(&(*host)->channel.out_fd);
	}
	VEC_EACH(host, hosts->list)
		while (!(*host)->failure && clock_now_ns() < end_ns)
			hosts_pump(hosts, -1, end_ns);
	VEC_EACH(each, hosts->list) {
		struct host *host = *each;
		if (host->pid)
			waitpid(host->pid, NULL, WNOHANG);
		channel_deinit(&host->channel);
		channel_deinit(&host->complaints);
		json_decref(host->reply);
		g_free(host->name);
		g_free(host->complaint);
		g_free(host->failure);
		g_free(host);
	}
	VEC_FREE(hosts->list);
	g_free(hosts->slurm_job);
}
