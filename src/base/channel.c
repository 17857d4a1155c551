#include "base/channel.h"

#include <fcntl.h>

#include "base/util.h"

#define READ_BYTES (64 << 10)

void channel_init(struct channel *channel, int in_fd, int out_fd)
{
	*channel = (struct channel){ in_fd, out_fd, g_string_new(NULL), g_string_new(NULL) };
	fcntl(in_fd, F_SETFL, fcntl(in_fd, F_GETFL) | O_NONBLOCK);
	fcntl(out_fd, F_SETFL, fcntl(out_fd, F_GETFL) | O_NONBLOCK);
}

void channel_deinit(struct channel *channel)
{
	fd_close(&channel->in_fd);
	fd_close(&channel->out_fd);
	g_string_free(channel->heard, true);
	g_string_free(channel->unsent, true);
}

static void flush(struct channel *channel)
{
	GString *unsent = channel->unsent;
	ssize_t size = unsent->len ? write(channel->out_fd, unsent->str, unsent->len) : 0;
	if (size < 0 && errno != EAGAIN && errno != EINTR)
		fd_close(&channel->out_fd);
	g_string_erase(unsent, 0, channel->out_fd < 0 ? -1 : MAX(size, 0));
}

void channel_send(struct channel *channel, const char *bytes, size_t size)
{
	g_string_append_len(channel->unsent, bytes, (gssize)size);
	flush(channel);
}

bool channel_pump(struct channel *channel)
{
	flush(channel);
	if (channel->in_fd < 0)
		return false;
	g_string_erase(channel->heard, 0, (gssize)channel->taken);
	channel->searched = excess_u64(channel->searched, channel->taken);
	channel->taken = 0;
	char bytes[READ_BYTES];
	ssize_t size = read(channel->in_fd, bytes, sizeof(bytes));
	if (size > 0)
		g_string_append_len(channel->heard, bytes, size);
	else if (!size || (errno != EAGAIN && errno != EINTR))
		fd_close(&channel->in_fd);
	return size > 0;
}

char *channel_line(struct channel *channel)
{
	GString *heard = channel->heard;
	size_t from = MAX(channel->searched, channel->taken);
	char *line = heard->str + channel->taken, *end = memchr(heard->str + from, '\n', heard->len - from);
	channel->searched = end ? (size_t)(end + 1 - heard->str) : heard->len;
	if (!end)
		return NULL;
	*end = '\0';
	channel->taken = channel->searched;
	return line;
}

void channel_watch_fd(int fd, GArray *fds)
{
	if (fd >= 0)
		g_array_append_val(fds, ((struct pollfd){ fd, POLLIN }));
}

void channel_watch(const struct channel *channel, GArray *fds)
{
	channel_watch_fd(channel->in_fd, fds);
	if (channel->unsent->len)
		g_array_append_val(fds, ((struct pollfd){ channel->out_fd, POLLOUT }));
}

void channel_wait(GArray *fds, uint64_t deadline_ns)
{
	struct timespec rest = timespec_from_ns(min_u64(excess_u64(deadline_ns, clock_now_ns()), NS_PER_S));
	ppoll((struct pollfd *)fds->data, fds->len, &rest, NULL);
}
