// The agents, one on each host, and the pipes to them. A request goes to many at once, and a host that fails
// leaves the others as they are. agent/agent.h lists the messages.
#pragma once

#include <signal.h>

#include "base/error.h"
#include "inspect/message.h"

struct host {
	char *name;
	bool is_local, is_awaited;
	pid_t pid; // of the agent, or of what carries it
	struct channel channel, complaints;
	char *complaint; // the last line on its standard error
	char *failure;	 // NULL while it serves
	uint64_t heard_ns;
	uint64_t cancel_ns;	  // when the current request was cancelled, or 0
	size_t max_message_bytes; // 0 until the first request
	json_t *reply;
};

struct hosts {
	// Set these, and zero the rest. Each may be NULL.
	const char *remote_exec;
	char *slurm_job; // freed with the hosts
	// Hears what is not a reply. A host's failure comes as the event "lost". It must send no request.
	void (*on_event)(struct host *host, json_t *event, void *owner);
	void *owner;
	// Polled while a request is awaited.
	bool (*should_cancel)(void *owner);

	VEC(struct host *) list;
};

// The last signal of those given to hosts_catch(), or 0. It makes agents give up what they are doing.
extern volatile sig_atomic_t hosts_interrupted;
void hosts_catch(int signal);

// Closes the pipes, which makes each agent let its processes go, and waits for that.
void hosts_deinit(struct hosts *hosts);
// Starts an agent, unless the host has one. NULL is this host.
struct host *hosts_add(struct hosts *hosts, const char *name);
// Takes over the request. NULL only forgets its last reply.
void hosts_ask(struct host *host, json_t *request);
// Until each host that was asked has a `reply` or a `failure`. `hosts_interrupted` and `should_cancel` cancel
// the request.
void hosts_await(struct hosts *hosts);
// Asks all, and waits. Takes over the request.
void hosts_ask_all(struct hosts *hosts, json_t *request);
// Waits for a message, for `fd` to be readable unless it is -1, or for the deadline. Returns whether `fd` is.
bool hosts_pump(struct hosts *hosts, int fd, uint64_t deadline_ns);
// The groups under `key` in the hosts' replies, merged.
json_t *hosts_merge(const struct hosts *hosts, const char *key, bool counts_threads);
// The arrays under `key`, joined, without repeats if they are of texts.
json_t *hosts_join(const struct hosts *hosts, const char *key);
