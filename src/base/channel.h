// Lines of text to and from another process. Neither reading nor writing ever waits, so two ends that both
// have much to say cannot block each other. The process must ignore SIGPIPE.
#pragma once

#include <glib.h>
#include <poll.h>
#include <stdint.h>

struct channel {
	int in_fd, out_fd; // -1 once closed
	GString *heard, *unsent;
	size_t taken, searched; // of `heard`
};

// Takes over the descriptors. Either may be -1.
void channel_init(struct channel *channel, int in_fd, int out_fd);
void channel_deinit(struct channel *channel);
void channel_send(struct channel *channel, const char *bytes, size_t size);
// Moves what can be moved now, both ways. Returns whether anything came.
bool channel_pump(struct channel *channel);
// The next whole line, without its end, or NULL. It lasts until the next pump.
char *channel_line(struct channel *channel);
// The bytes that have been received and not yet returned by channel_line().
static inline size_t channel_get_buffered_size(const struct channel *channel)
{
	return channel->heard->len - channel->taken;
}
// Adds what to wait for to an array of `struct pollfd`.
void channel_watch(const struct channel *channel, GArray *fds);

void channel_watch_fd(int fd, GArray *fds);
// Returns when one is ready, at a signal, or at `deadline_ns`.
void channel_wait(GArray *fds, uint64_t deadline_ns);

static inline GArray *channel_fds_new(void)
{
	return g_array_new(false, false, sizeof(struct pollfd));
}
