// The standard output and error of the ranks that Assay started.
#include <fcntl.h>
#include <sys/epoll.h>

#include "agent/state.h"
#include "base/file.h"

#define MAX_LINE_BYTES (64 << 10)
#define READS_AT_A_FLUSH 32

void streams_open(struct agent *agent, struct stream *stream, int fd, int original_fd)
{
	channel_deinit(&stream->channel);
	channel_init(&stream->channel, fd, -1);
	stream->original_fd = original_fd;
	epoll_ctl(agent->streams_fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){ EPOLLIN });
}

static void lines_add(json_t *lines, const struct debuggee *rank, struct stream *stream, bool is_error,
		      bool flushes)
{
	struct channel *channel = &stream->channel;
	for (int i = 0; i < (flushes ? READS_AT_A_FLUSH : 1) && channel_pump(channel); i++)
		;
	GString *heard = channel->heard;
	if (heard->len > channel->taken && heard->str[heard->len - 1] != '\n' &&
	    (flushes || channel->in_fd < 0 || heard->len - channel->taken > MAX_LINE_BYTES))
		g_string_append_c(heard, '\n');
	for (const char *line; (line = channel_line(channel));)
		json_array_append_new(lines, json_pack("[ibo]", (int)rank->rank, is_error, text_of(line)));
	if (channel->in_fd < 0) // the launcher waits for this
		fd_close(&stream->original_fd);
}

void streams_relay(struct agent *agent, bool flushes)
{
	json_auto_t *lines = json_array();
	VEC_EACH(rank, agent->ranks)
		for (size_t i = 0; i < COUNT_OF((*rank)->streams) && !agent_is_leaving(agent); i++)
			lines_add(lines, *rank, &(*rank)->streams[i], i,
				  flushes && (*rank)->state != RANK_RUNNING);
	if (json_array_size(lines))
		message_send(&agent->front, json_pack("{sssO}", "event", "output", "lines", lines));
}

void streams_linger(struct agent *agent)
{
	for (;;) {
		g_autoptr(GArray) fds = channel_fds_new();
		VEC_EACH(rank, agent->ranks) {
			for (size_t i = 0; i < COUNT_OF((*rank)->streams); i++) {
				struct stream *stream = &(*rank)->streams[i];
				struct channel *channel = &stream->channel;
				channel_pump(channel);
				file_write_all(stream->original_fd, channel->heard->str + channel->taken,
					       channel->heard->len - channel->taken);
				channel->taken = channel->heard->len;
				channel_watch(channel, fds);
				if (channel->in_fd < 0)
					fd_close(&stream->original_fd);
			}
		}
		if (!fds->len)
			return;
		channel_wait(fds, UINT64_MAX);
	}
}

// Returns when the agent has exited, which closes `agent_fd`, or when no stream is left.
static void wait_for_agent_exit(struct agent *agent, int agent_fd)
{
	for (bool has_agent = true; has_agent;) {
		g_autoptr(GArray) fds = channel_fds_new();
		channel_watch_fd(agent_fd, fds);
		VEC_EACH(rank, agent->ranks) {
			for (size_t i = 0; i < COUNT_OF((*rank)->streams); i++) {
				struct stream *stream = &(*rank)->streams[i];
				struct pollfd hangup = { stream->channel.in_fd };
				// The launcher waits until every copy is closed. Only a living agent reads
				// the rest.
				if (poll(&hangup, 1, 0) > 0 &&
				    poll(&(struct pollfd){ agent_fd, POLLIN }, 1, 0) == 0) {
					fd_close(&stream->channel.in_fd);
					fd_close(&stream->original_fd);
				}
				if (stream->channel.in_fd >= 0)
					g_array_append_val(fds, hangup);
			}
		}
		poll((struct pollfd *)fds->data, fds->len, fds->len > 1 ? -1 : 0);
		has_agent = fds->len > 1 && !g_array_index(fds, struct pollfd, 0).revents;
	}
}

bool streams_start_watchdog(struct agent *agent)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) != 0)
		return false;
	pid_t watchdog = fork();
	if (!watchdog) {
		close(ends[1]);
		close(STDERR_FILENO);
		channel_deinit(&agent->front);
		if (agent->gdb.pid)
			channel_deinit(&agent->gdb.channel);
		VEC_EACH(rank, agent->ranks) {
			for (size_t i = 0; i < COUNT_OF((*rank)->streams); i++) {
				struct channel *channel = &(*rank)->streams[i].channel;
				channel->taken = channel->heard->len; // the agent relays these bytes
			}
		}
		wait_for_agent_exit(agent, ends[0]);
		streams_linger(agent);
		_exit(0);
	}
	fd_close(&ends[0]);
	if (watchdog < 0) // otherwise the agent's exit closes it
		fd_close(&ends[1]);
	return watchdog > 0;
}
