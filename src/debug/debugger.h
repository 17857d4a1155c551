// A job under the debugger, as the front sees it: its ranks and their states, the focus, and the agents.
// The prompt, scripts, the offline report and the editor's adapter all work through this and commands.h.
#pragma once

#include "debug/echo.h"
#include "debug/targets.h"
#include "symbols/source.h"

// A short `--timeout` is meant for resuming commands, and must not fail ordinary evaluations.
#define DEBUGGER_MIN_REQUEST_TIMEOUT_NS (5 * NS_PER_S)

struct debugger_settings {
	char **command; // NULL to attach
	struct target_request targets;
	const char *remote_exec, *gdb, *heap_level, *input_path;
	const struct source_search *search;
	uint64_t timeout_ns, stack_bytes;
	uint64_t request_timeout_ns; // for GDB's work on one rank; 0 for the agent's default
	bool is_launcher;	     // the command starts ranks, whatever its name
	bool is_interactive;	     // commands that resume ranks wait only for a moment
	bool owns_input;	     // the program must not have Assay's standard input
	bool owns_output;	     // nor the launcher its standard output
};

struct debugged_rank {
	uint32_t rank, pid;
	struct host *host;
	json_t *status; // has its `state`: running, stopped, exited, detached or lost
	bool is_news;
};

struct debugger {
	// Set these, and zero the rest.
	struct debugger_settings settings;
	echo_sink *sink;
	void *owner;
	bool (*should_cancel)(void *owner); // polled during each request; may be NULL

	struct hosts hosts;
	VEC(struct debugged_rank) ranks; // in order
	struct echo echo;
	char *focus;	 // a set, or NULL for all
	uint64_t thread; // that is in focus, or 0
	json_t *named_groups, *points, *listed;
	uint64_t last_point, news_ns;
	pid_t job_pid; // while the command that Assay started runs
	int exit_status;
	bool has_quit;
};

// start.c. Leaves every rank stopped. Returns 0, or the exit status for `err`. End the debugger even if it
// fails.
int debugger_start(struct debugger *debugger, struct error *err);
// Kills the ranks that Assay started and still holds, and lets others go. Returns the exit status.
int debugger_end(struct debugger *debugger);

void debugger_init(struct debugger *debugger);
void debugger_note(struct debugger *debugger, const char *format, ...) G_GNUC_PRINTF(2, 3);
void debugger_rank_add(struct debugger *debugger, struct host *host, uint32_t rank, uint32_t pid);
// NULL if there is none.
struct debugged_rank *debugger_rank(const struct debugger *debugger, uint64_t rank);
// As hosts_pump(). It also shows output that is due.
bool debugger_pump(struct debugger *debugger, int fd, uint64_t deadline_ns);
void debugger_flush(struct debugger *debugger);

// Whether a signal or `should_cancel` asks to end the current command.
bool debugger_is_cancelled(const struct debugger *debugger);

// In these, a set of NULL is all ranks.
bool debugger_set_holds(const char *set, const struct debugged_rank *rank);
// The ranks of `set` that are in `state`, or in any if that is NULL. The caller frees it.
char *debugger_ranks_in(const struct debugger *debugger, const char *set, const char *state);
uint32_t debugger_count(const struct debugger *debugger, const char *set, const char *state);
// Takes over the request. Gives the merged groups, with one for each state of the ranks that no agent holds.
json_t *debugger_ask(struct debugger *debugger, const char *set, json_t *request);
// Groups of the ranks' states. With `only_news`, of those that have stopped or ended since they were last
// given.
json_t *debugger_states(struct debugger *debugger, const char *set, bool only_news);
// Attaches to the ranks of `set` that Assay does not hold.
void debugger_attach(struct debugger *debugger, const char *set);
// The ranks' queues, as waits_analyze() gives them.
json_t *debugger_queues(struct debugger *debugger);
