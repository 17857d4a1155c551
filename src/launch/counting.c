// A recording by the translator.
#include <Zydis/Zydis.h>
#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "arch/instruction.h"
#include "base/process.h"
#include "launch/interim.h"
#include "launch/preload.h"
#include "launch/session.h"
#include "merge/count_checkpoint.h"
#include "observe/survivors.h"

#define TRANSLATOR "assay-translator"
#define STEP_NS (10 * NS_PER_MS)
#define TRIGGER_STEP_NS NS_PER_MS     // a new module waits for an answer
#define TRACE_STEP_NS (3 * NS_PER_MS) // and a new thread for its trace to be replayed
// For copies of the user's programs and libraries. A host's ranks would each take as much.
#define COPY_ROOM_BYTES (256 << 20)
// A run that is killed loses what it did after its last checkpoint began. That is to be no more than this
// long, or than this fraction of the run.
#define MAX_LOSS_NS NS_PER_S
#define MAX_LOSS_FRACTION 0.05
#define FIRST_CHECKPOINT_NS (700 * NS_PER_MS)
#define CHECKPOINT_TIMEOUT_NS (5 * NS_PER_S)
// For tests of the flush: the number of blocks at which the code cache is flushed.
#define FLUSH_BLOCKS_VARIABLE "ASSAY_FLUSH_BLOCKS"

struct counting {
	struct session session;
	struct tally tally;
	pid_t interim_pid;   // of the process that is making one, or 0
	uint64_t interim_ns; // when it began, or when the next is due
};

static void fact_add(void *profile, const char *key, const char *value)
{
	profile_fact_set(profile, key, "%s", value);
}

static void cut_short(struct profile *profile)
{
	profile_fact_set(profile, "wall_ns", "%s", profile_fact(profile, "stop_ns"));
	profile_fact_set(profile, "complete", "0");
}

// The guardian has none of what Assay had read by then.
static void rescue(void *owner)
{
	struct counting *counting = owner;
	struct tally *tally = &counting->tally;
	struct profile *profile = tally->profile;
	int fd = session_spool_fd(&counting->session);
	struct error err;
	tally->pool->is_unwatched = true;
	if (tally->pool->has_freed && interim_is_in(fd)) {
		profile_init(profile);
		if (!interim_read(fd, profile, &err))
			_exit(0);
		return;
	}
	tally_finish(tally);
	cut_short(profile);
	if (tally->pool->has_freed)
		profile_note_add(
			profile,
			"Assay was killed, and the counts of the threads that had ended by then are lost.");
	else if (!profile->threads.count)
		profile_note_add(profile, "Assay was killed as the command started, so nothing was counted.");
}

[[noreturn]] static void interim_make(struct counting *counting, pid_t parent)
{
	struct profile *profile = counting->tally.profile;
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent)
		_exit(0);
	tally_complete_without_areas(&counting->tally);
	cut_short(profile);
	profile_note_add(
		profile,
		"Assay did not finish, so these are the counts that it had last put aside. They lack the end of the run.");
	GBytes *checkpoint = count_checkpoint_create(&counting->tally);
	_exit(interim_write_bytes(session_spool_fd(&counting->session), checkpoint) ? 0 : errno);
}

static void interim_stop(struct counting *counting)
{
	if (counting->interim_pid > 0 && kill(counting->interim_pid, SIGKILL) == 0)
		waitpid(counting->interim_pid, NULL, 0);
	counting->interim_pid = 0;
}

// When to begin the next checkpoint, so that it is on disk before the last one is too old, even if it takes a
// fifth longer. Checkpoints run at most half of the time, since they may share a CPU with the program.
static uint64_t schedule_checkpoint(uint64_t run_ns, uint64_t began_ns, uint64_t duration_ns)
{
	uint64_t max_loss_ns = max_u64(MAX_LOSS_NS, (uint64_t)(MAX_LOSS_FRACTION * (double)run_ns));
	return began_ns + max_u64(excess_u64(max_loss_ns * 9 / 10, duration_ns * 6 / 5), duration_ns * 2);
}

// Returns whether a checkpoint is copying the pool. A thread may have held one of GLib's locks at the fork,
// so one that has taken CHECKPOINT_TIMEOUT_NS longer than the run before it is given up.
static bool interim_follow(struct counting *counting, uint64_t now_ns)
{
	uint64_t run_ns = now_ns - counting->tally.start_ns, cost_ns = now_ns - counting->interim_ns;
	int status;
	if (!counting->interim_pid) {
		pid_t parent = getpid();
		if (now_ns < counting->interim_ns || session_spool_fd(&counting->session) < 0)
			return false;
		counting->interim_ns = now_ns;
		counting->tally.pool->is_being_copied = true;
		if (!(counting->interim_pid = fork()))
			interim_make(counting, parent);
		if (counting->interim_pid > 0)
			return true;
		spool_report_checkpoint_failure(strerror(errno));
		cost_ns = 0;
	} else if (waitpid(counting->interim_pid, &status, WNOHANG) > 0) {
		counting->interim_pid = 0;
		if (status)
			spool_report_checkpoint_failure(WIFEXITED(status) ? strerror(WEXITSTATUS(status))
									  : strsignal(WTERMSIG(status)));
	} else if (cost_ns < run_ns / 2 + CHECKPOINT_TIMEOUT_NS) {
		return counting->tally.pool->is_being_copied;
	} else {
		spool_report_checkpoint_failure("it timed out");
		cost_ns = 0;
	}
	interim_stop(counting);
	counting->interim_ns = schedule_checkpoint(run_ns, counting->interim_ns, cost_ns);
	return false;
}

// For a run that goes on after its counting has ceased.
static void finish_early(struct counting *counting)
{
	interim_stop(counting);
	tally_finish(&counting->tally);
	cut_short(counting->tally.profile);
	int fd = session_spool_fd(&counting->session);
	if (fd >= 0 && !interim_write(fd, counting->tally.profile))
		spool_report_checkpoint_failure(strerror(errno));
}

static bool cpu_check(uint64_t level, struct error *err)
{
	unsigned bits = arch_vector_bits_available();
	return level < 3 || bits >= (level == 3 ? 256U : 512U) ||
	       error_set(err, "this CPU cannot run x86-64-v%u: its widest vectors are %s", (unsigned)level,
			 arch_vector_name(bits));
}

static bool start(struct counting *counting, struct error *err)
{
	struct session *session = &counting->session;
	const struct recording_request *request = session->request;
	struct counts_pool *pool = counting->tally.pool;
	g_autofree char *translator = preload_find(TRANSLATOR, err);
	Dl_info decoder;
	if (!translator || !cpu_check(request->counting.cpu_level, err))
		return false;
	if (!dladdr((void *)ZydisDecoderInit, &decoder))
		return error_set(err, "cannot find the library of Zydis, which the translator loads");
	g_autofree char *decoder_path = g_canonicalize_filename(decoder.dli_fname, NULL);
	g_strlcpy(pool->translator_path, translator, sizeof(pool->translator_path));
	g_strlcpy(pool->decoder_path, decoder_path, sizeof(pool->decoder_path));
	bool has_triggers = pool->settings.has_triggers;
	pool->job = session->route;
	pool->settings = request->counting;
	pool->settings.has_triggers = has_triggers;
	pool->settings.trace = request->setup.trace;
	pool->settings.flush_block_count =
		(uint32_t)g_ascii_strtoull(g_getenv(FLUSH_BLOCKS_VARIABLE) ?: "0", NULL, 10);
	pool->tracer_pid = (uint32_t)process_status((uint32_t)getpid(), "TracerPid");
	const struct counts_limits *limits = &counting->tally.limits;
	g_autofree char *value =
		g_strdup_printf("/proc/%d/fd/%d:0:%lu:%lu:%lu:%lu:%s", getpid(), counting->tally.pool_fd,
				limits->address_space.rlim_cur, limits->address_space.rlim_max,
				limits->data.rlim_cur, limits->data.rlim_max, session->child.path);
	g_auto(GStrv) environment = g_environ_setenv(g_environ_unsetenv(g_get_environ(), COUNTS_VARIABLE),
						     COUNTS_VARIABLE, value, true);
	g_free(session->child.path);
	session->child.path = g_steal_pointer(&translator);
	signals_witness_start(&session->signals, NULL, NULL);
	if (!child_fork(&session->child, environment, request->stack_bytes, &session->signals, err))
		return false;
	session_guardian_start(session, rescue, counting);
	return !child_release(&session->child, err);
}

// It frees no area, so that the watchdog still finds the counts if Assay is killed now.
static void poll_counts(void *owner)
{
	tally_hold(owner);
}

// The command has ended. A process that it left running is counted only so far.
static void note_survivors(struct tally *tally)
{
	g_autoptr(GArray) pids = tally_list_live_pids(tally);
	g_autofree char *names = survivors_await(pids, poll_counts, tally);
	for (guint i = 0; i < pids->len && !names; i++)
		if (!g_array_index(pids, uint32_t, i))
			names = g_strdup("a process in another PID namespace");
	if (!names)
		return;
	tally->has_uncounted = true;
	profile_fact_set(tally->profile, SURVIVORS_KEY, "%s", names);
	profile_note_add(tally->profile, SURVIVORS_NOTE, names);
}

// Returns the program's status.
static int follow(struct counting *counting)
{
	struct session *session = &counting->session;
	struct tally *tally = &counting->tally;
	uint64_t length_ns = session->request->sampling.stop_after_ns;
	bool is_finished = false;
	int status;
	counting->interim_ns = tally->start_ns + FIRST_CHECKPOINT_NS;
	while (waitpid(session->child.pid, &status, WNOHANG) <= 0) {
		uint64_t now_ns = clock_now_ns(),
			 stop_ns = length_ns && tally->pool->started_ns && !is_finished
					   ? tally->pool->started_ns + length_ns
					   : UINT64_MAX;
		if (now_ns >= stop_ns)
			finish_early(counting);
		else
			(is_finished			    ? tally_discard
			 : interim_follow(counting, now_ns) ? tally_hold
							    : tally_step)(tally);
		is_finished |= now_ns >= stop_ns;
		uint64_t rest_ns = tally->is_behind && !is_finished	? 0
				   : tally->pool->settings.has_triggers ? TRIGGER_STEP_NS
				   : tally->simulation.areas		? TRACE_STEP_NS
									: STEP_NS;
		signals_wait(&session->signals, min_u64(now_ns + rest_ns, stop_ns), session->child.pid);
	}
	signals_wait(&session->signals, 0, 0); // the Ctrl-C that the program has just exited for
	profile_fact_set(tally->profile, "wall_ns", "%" G_GUINT64_FORMAT, clock_now_ns() - tally->start_ns);
	interim_stop(counting);
	session_merging_begin(session);
	if (!is_finished && !session->signals.was_interrupted)
		note_survivors(tally);
	if (!is_finished)
		tally_finish(tally);
	return status;
}

static bool run(struct counting *counting, struct error *err)
{
	struct session *session = &counting->session;
	struct profile *profile = &session->recording->profile;
	const struct counts_pool *pool = counting->tally.pool;
	session_facts(session, fact_add, profile);
	if (session->request->counting.cpu_level)
		profile_fact_set(profile, "cpu", "x86-64-v%u", session->request->counting.cpu_level);
	if (!start(counting, err))
		return false;
	session->recording->pid = session->child.pid;
	session->recording->status = follow(counting);
	if (pool->refusal_pid == (uint32_t)session->child.pid && !profile->threads.count) {
		session->recording->exit_status = EXIT_CANNOT_RUN;
		return error_set(err, "cannot count %.*s", PATH_MAX - 1, pool->refusal);
	}
	int status = session->recording->status;
	profile_fact_set(profile, WIFSIGNALED(status) ? "signal" : "exit_code", "%d",
			 WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
	profile_fact_set(profile, "complete", "%d",
			 !WIFSIGNALED(status) && !session->signals.was_interrupted &&
				 !profile->events.count && !counting->tally.has_uncounted);
	return true;
}

bool recording_count(struct recording *recording, const struct recording_request *request, struct error *err)
{
	struct counting counting = {};
	bool has_run = false;
	if (session_init(&counting.session, request->setup.trace.has_memory ? "memory" : "count", recording,
			 request, err)) {
		bool has_pool = tally_init(&counting.tally, &recording->profile, &request->triggers,
					   &request->setup, err);
		counting.tally.places.copy_room_bytes = request->rank ? 0 : COPY_ROOM_BYTES;
		counting.tally.details_all = request->keeps_all_instructions;
		has_run = has_pool && run(&counting, err);
		tally_deinit(&counting.tally);
	}
	if (!has_run)
		VEC_FREE(recording->profile.nodes);
	bool is_saved = has_run && session_end(&counting.session, recording->status, err);
	session_deinit(&counting.session);
	return is_saved;
}
