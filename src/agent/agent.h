// The agent: Assay on one host. It reads requests on its standard input and answers each on its standard
// output, one line of JSON a message. It listens on no network port. When its input closes, it takes out its
// breakpoints and lets every process go.
//
// A request has an `op`, and most have a set of `ranks` and a `timeout_ns` for each rank. An answer has
// `groups` (inspect/groups.h) or an `error`.
//
//   find, snapshot, diagnose    inspect/finder.h, inspect/snapshot.h, diagnose/diagnose.h; these need no GDB
//   listen, begin               for a job that is being started; see below
//   attach, detach, kill, resume, interrupt, point, unpoint, stack, frame, thread, threads, evaluate, locals,
//   gdb, queues, heap           on ranks
//   cancel                      aborts the current request, and has no answer
//
// Other messages have an `event`: `state` with `groups`, `output` with `lines`, `trace`, `arrived`,
// `note` with `text`, `restart` (of GDB) or `busy`.
//
// Starting a job, with the hook of spool/job.h:
//
//   each rank becomes `assay as-rank`, and names its host in the job's folder
//   the front starts an agent there, and has it `listen` on a Unix socket that only the user can open
//   the rank connects, hands over its output, and allows the agent to trace it, which Yama wants
//   at `begin`, the rank becomes the program, and GDB runs it to its first statement
#pragma once

#include "launch/launcher.h"

#define AGENT_FOLDER_PREFIX ".assay-debug-"
#define AGENT_HOST_PREFIX "host."
#define AGENT_DEFAULT_TIMEOUT_NS (30 * NS_PER_S)

// Returns the exit status. `version` is that of the Assay that started it.
int agent_serve(const char *version);
// In `as-rank`. The second of the settings is JSON: `id`, and `ranks`, `heap` and `is_alone` as they apply.
// Without settings, as once the front waits for no more ranks, the program runs by itself.
// `hooked` is the environment with the hook still in it. Returns only if the program cannot be run.
int agent_rank_run(const struct launcher_rank *given, char **hooked);
