// What the agent's parts share.
//
// One GDB has every rank of the host as an inferior, in non-stop mode, so that some can run while others are
// looked at. GDB then stops single threads. The agent makes that a stop of the rank: it stops the other
// threads, and only then tells the front.
//
// GDB's records change the state here and nothing else. control_settle() acts on it, between requests.
// The agent's own commands for many ranks are all sent before any result is awaited. The user's are sent one
// at a time, so that a request can be aborted.
#pragma once

#include "agent/agent.h"
#include "base/words.h"
#include "inspect/groups.h"
#include "inspect/namer.h"

struct thread {
	uint32_t id;	 // GDB's
	uint32_t number; // in its rank, from 1
	bool is_running, is_asked_to_stop;
	bool is_idle;	    // it was interrupted in one of the system's libraries
	bool is_stop_fresh; // it came since the rank was last resumed
	json_t *stop;	    // GDB's record, until it is acted on
	uint64_t retry_ns;  // when a failed resume was last repeated
};

// X(id, name)
#define MOVES(X) X(CONTINUE, "continue") X(NEXT, "next") X(STEP, "step") X(FINISH, "finish") X(UNTIL, "until")
#define AS_MOVE(id, name) MOVE_##id,
enum move {
	MOVES(AS_MOVE) MOVE_COUNT
};

// What the user asked of a thread. It outlasts stops that the user does not see.
struct goal {
	enum move move;
	uint32_t thread;
	uint64_t depth, line; // of the frame that it began in
	char *location;
	bool is_on_detour; // GDB's own command was broken off, or has not been given yet
	bool is_alone;	   // other threads stay stopped
};

enum rank_state {
	RANK_ARRIVED, // in `as-rank`
	RANK_RUNNING,
	RANK_STOPPED,
	RANK_APART, // ended, detached or lost
};

struct stream {
	struct channel channel;
	int original_fd;
};

struct libraries {
	uint64_t start_kb, checked_kb; // of their code
	uint64_t start_dlopen_count;
	uint32_t own_count; // at the start, of the modules that are not the system's
	bool are_overlooked;
};

// What recovery.c keeps of a rank from one GDB to the next.
struct recovery {
	VEC(uint64_t) breakpoint_addresses;
	VEC(uint32_t) trapped_tids;
	bool should_reattach, should_resume;
};

struct debuggee {
	uint32_t rank, pid, inferior;
	enum rank_state state;
	VEC(struct thread) threads;
	uint32_t threads_ever, current; // the second is a thread's id
	bool is_attaching, is_detaching, is_starting, is_paused, has_aborted, has_mpi_error;
	bool keeps_to_thread, is_suspect; // see liveness.c for the second
	bool was_stopped_before_attach;	  // by job control
	struct recovery recovery;
	struct libraries libraries;
	struct goal goal;
	json_t *cause; // why it is being stopped, or NULL
	json_t *news;  // its state, until the front is told
	const char *start_point;
	uint64_t guard_address; // of a fault that was passed on to the heap checker
	uint64_t resumed_ns, stopped_ns;

	// Of the current thread, while it is stopped.
	json_t *stack;
	uint64_t depth;
	size_t dropped, frame; // inner frames that the stack lacks; the one that is chosen

	struct namer_space *code;
	int socket_fd;
	struct stream streams[2];
	uint64_t token; // of the command that a batch awaits
};

struct gdb {
	char *path;
	pid_t pid; // 0 if it does not run
	struct channel channel;
	uint64_t last_token, heard_ns;
	uint32_t inferior_count;
	uint64_t last_drop_ns;	   // when it was last told to drop a dead inferior
	bool needs_thread_sync;	   // a thread may have stopped without a record that names it
	char *resume_error;	   // of the last gdb_send_resume() that failed, until liveness_check()
	GHashTable *results;	   // by token; only those that are wanted
	GString *console, *log;	   // its two output streams, since the last result or stop
	json_t *hits, *hit_counts; // the numbers of the points met since the last stop; each point's count
	struct debuggee *last_ended;
};

// GDB's work on one rank for the user: an expression or a command, which may never end.
struct evaluation {
	struct debuggee *rank; // NULL while GDB executes the agent's own commands
	uint64_t start_ns, timeout_ns, max_growth_kb;
};

// The state of one wait for a result of GDB's.
struct deadline {
	uint64_t start_ns, next_check_ns;
	uint64_t active_ns, cpu_ns; // when GDB was last seen to work; its CPU time at the last check
	uint64_t initial_resident_kb;
	struct words abort_reason; // empty while the command is within its limits
	unsigned abort_stage;
};

struct agent {
	struct channel front;
	GQueue requests;
	bool is_cancelled;
	uint64_t spoke_ns, request_start_ns, next_liveness_poll_ns;
	struct evaluation evaluation;
	struct words abort_reason; // of the last command that was aborted
	struct gdb gdb;
	struct namer namer;
	VEC(struct debuggee *) ranks;
	json_t *points, *point_by_number;
	bool has_new_locations;
	int listener_fd, streams_fd; // the second is an epoll set of the ranks' output
	char *socket_path, *job_folder;
};

// agent.c
// Waits for anything to happen, and takes it in.
void agent_pump(struct agent *agent, uint64_t deadline_ns);
bool agent_is_leaving(const struct agent *agent);
// For the front to show to the user.
void agent_send_note(struct agent *agent, const char *format, ...) G_GNUC_PRINTF(2, 3);
struct debuggee *agent_rank_add(struct agent *agent, uint32_t rank, uint32_t pid);
bool agent_is_meant(const struct debuggee *rank, const json_t *request);
typedef json_t *agent_op(struct agent *agent, const json_t *request);

// gdb.c
// Returns NULL, or why it cannot, which the caller frees.
char *gdb_start(struct agent *agent);
void gdb_end(struct agent *agent);
void gdb_hear(struct agent *agent);
// Returns a token, for one gdb_await().
uint64_t gdb_send(struct agent *agent, const char *format, ...) G_GNUC_PRINTF(2, 3);
// The result record, with what the command printed as `console`. A failure has `msg`, as has a command that
// exceeds the limits of deadline.c.
json_t *gdb_await(struct agent *agent, uint64_t token);
#define gdb_ask(agent, ...) gdb_await(agent, gdb_send(agent, __VA_ARGS__))
// For a command whose result is of no use.
void gdb_tell(struct agent *agent, const char *format, ...) G_GNUC_PRINTF(2, 3);

// Continues a thread without waiting for the result. A failure sets `resume_error`.
void gdb_send_resume(struct agent *agent, uint32_t thread_id);
// The process that traces the ranks, or 0. It differs from `pid` if that is a wrapper script.
pid_t gdb_find_tracer(const struct agent *agent);

// deadline.c
// Between these two, commands have the `timeout_ns` of `request`, and a memory limit.
void deadline_begin_evaluation(struct agent *agent, struct debuggee *rank, const json_t *request);
void deadline_end_evaluation(struct agent *agent);
bool deadline_is_cancelled(const struct agent *agent);
void deadline_init(struct deadline *deadline);
// Aborts the awaited command if it is over a limit. Returns false once GDB has ignored that, and must be
// killed. Call it again at `next_check_ns`.
bool deadline_enforce(struct agent *agent, struct deadline *deadline);

// recovery.c
// Stops the ranks, so that they survive, and kills GDB.
void recovery_kill_gdb(struct agent *agent);
// After GDB's exit: removes what it left in the ranks that it still traced.
void recovery_release_ranks(struct agent *agent);
// Attaches a new GDB to the ranks that recovery_kill_gdb() stopped, or continues them if the agent is
// exiting.
void recovery_reattach_ranks(struct agent *agent);
// Sends SIGSTOP to one thread that is not stopped, such as the one that executes a call from GDB.
void recovery_stop_running_thread(const struct debuggee *rank);
// Whether the rank is in a group stop, or has a pending SIGSTOP.
bool recovery_has_job_control_stop(const struct debuggee *rank);
// For a detached rank: ends a group stop that debugging caused.
void recovery_continue_rank(const struct debuggee *rank);

// liveness.c
#define LIVENESS_POLL_INTERVAL_NS (500 * NS_PER_MS)
void liveness_check(struct agent *agent);
// Returns whether the rank's process has ended. GDB is then told to drop its inferior.
bool liveness_drop_if_dead(struct agent *agent, const struct debuggee *rank);
void liveness_drop_dead_ranks(struct agent *agent, enum rank_state state);
// For a thread that is stopped although it was resumed. It is resumed again if `error` is NULL or may be due
// to a dead rank. Otherwise its rank stops with that error.
void liveness_handle_failed_resume(struct agent *agent, struct debuggee *rank, uint32_t thread_id,
				   const char *error);

// records.c
void records_hear(struct agent *agent, json_t *record);
struct thread *records_thread_of(const struct debuggee *rank, uint64_t id);
static inline bool records_is_held(const struct debuggee *rank)
{
	return rank->state == RANK_RUNNING || rank->state == RANK_STOPPED;
}
// By what /proc says, whatever GDB has.
bool records_has_ended(const struct debuggee *rank);
// The rank is no longer GDB's. Takes over `news`.
void records_part(struct debuggee *rank, json_t *news);

// control.c
// Acts on stops, and tells the front of new states. Returns when to call it again at the latest.
uint64_t control_settle(struct agent *agent);
// Takes over `cause`.
void control_halt(struct debuggee *rank, json_t *cause);
// Until no rank is on its way to a stop.
void control_await_halts(struct agent *agent);
// Stops the running ranks that are meant, without the front knowing, and lets them go on.
void control_pause(struct agent *agent, const json_t *request);
void control_unpause(struct agent *agent);
void control_resume(struct agent *agent, struct debuggee *rank, enum move move, const char *location);
agent_op control_op_resume, control_op_interrupt;

// stops.c
// What to tell the user of a thread's stop, or NULL if the thread is to go on.
json_t *stops_judge(struct agent *agent, struct debuggee *rank, uint32_t thread, const json_t *stop);

// attach.c
// Takes in the ranks that have `is_attaching`.
void attach_all(struct agent *agent);
// Sets the breakpoints that stop a rank before it dies.
void attach_guard(struct agent *agent);
agent_op attach_op_attach, attach_op_detach, attach_op_kill;

// frames.c
uint32_t frames_own_module_count(struct agent *agent, struct debuggee *rank);
uint64_t frames_request(struct agent *agent, struct debuggee *rank, uint32_t thread);
// The thread's stack, as namer_stack_trim() leaves it.
json_t *frames_stack(struct agent *agent, struct debuggee *rank, uint32_t thread);
// Makes the current thread's stack the rank's own, and chooses the innermost frame that is the program's.
void frames_adopt(struct agent *agent, struct debuggee *rank, uint64_t token);
// Keeps the chosen frame. After calling a function, GDB shows the inlined frames that begin where the rank
// is, which it had hidden.
void frames_refresh(struct agent *agent, struct debuggee *rank);
// For a frame as GDB gives it.
bool frames_is_system(struct agent *agent, struct debuggee *rank, const json_t *given);
// GDB's number for one of the rank's frames.
uint64_t frames_level(const struct debuggee *rank, size_t frame);
// The raw frame at an address in the rank.
uint64_t frames_locate(struct agent *agent, struct debuggee *rank, uint64_t address);
bool frames_read(const struct debuggee *rank, uint64_t address, void *out, size_t size);
// Where a library whose name starts so has a variable, or 0.
uint64_t frames_variable(struct agent *agent, struct debuggee *rank, const char *library, const char *name);
agent_op frames_op_stack, frames_op_frame, frames_op_thread, frames_op_threads;

// points.c
// A breakpoint of the agent's own. `kind` is what its hit means. Returns false if it is not set.
bool points_add_own(struct agent *agent, const char *kind, const char *location, bool may_be_pending);
// Deletes those that have this value for the key.
void points_drop(struct agent *agent, const char *key, const json_t *value);
void points_forget_watches(struct agent *agent, const struct debuggee *rank);
// Keeps each breakpoint out of the ranks that it is not for.
void points_confine(struct agent *agent);
// Gives a new GDB the user's breakpoints.
void points_restore(struct agent *agent);
agent_op points_op_point, points_op_unpoint;

// libraries.c
void libraries_note_start(struct agent *agent, struct debuggee *rank);
// After the points have changed.
void libraries_review(struct agent *agent);
// These two are for a rank that has a stopped thread. The first returns whether GDB had not followed it.
bool libraries_follow(struct agent *agent, struct debuggee *rank);
// Reads its modules again if they have changed, and follows it if it has loaded more of the program.
void libraries_check(struct agent *agent, struct debuggee *rank);

// values.c
// GDB takes these for Fortran's intrinsics, even where the program has a variable or component of that name.
#define VALUES_KEYWORDS \
	"rank|size|shape|kind|loc|mod|modulo|abs|floor|ceiling|lbound|ubound|allocated|associated|precision"
// The expression as GDB must have it in a frame of `file`, which may be NULL. The caller frees it.
char *values_adapt(const char *expression, const char *file);
// The same, for the rank's chosen frame.
char *values_adapt_here(const struct debuggee *rank, const char *expression);
// An object with `value` or `error`.
json_t *values_evaluate(struct agent *agent, uint32_t thread, uint64_t level, const char *expression,
			const char *file);
// Has `send`, unless it is NULL, give GDB a command for each stopped rank that is meant, and `take` add its
// result to the groups. After an aborted command, the remaining ranks get its error.
json_t *values_gather(struct agent *agent, const json_t *request,
		      uint64_t (*send)(struct agent *, struct debuggee *, const json_t *request),
		      void (*take)(struct agent *, struct debuggee *, const json_t *request,
				   struct groups *));
agent_op values_op_evaluate, values_op_locals, values_op_gdb;

// arrivals.c
void arrivals_accept(struct agent *agent);
void arrivals_close(struct agent *agent);
agent_op arrivals_op_listen, arrivals_op_begin;

// streams.c
// `flushes` sends lines that have no end yet, too.
void streams_relay(struct agent *agent, bool flushes);
// Takes over the descriptors.
void streams_open(struct agent *agent, struct stream *stream, int fd, int original_fd);
// Once the front has gone: passes output on to where it would have gone, for as long as the ranks run.
void streams_linger(struct agent *agent);
// Forks a process that does the same if the agent is killed, so that no rank gets SIGPIPE. Sets errno if it
// fails.
[[nodiscard]] bool streams_start_watchdog(struct agent *agent);

// queues.c and heap.c
agent_op queues_op_queues, heap_op_heap;
// The checker's latest error.
json_t *heap_error_read(struct agent *agent, struct debuggee *rank);
