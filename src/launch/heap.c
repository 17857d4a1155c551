// A recording by the heap checker. Assay moves its records, answers its questions, and watches the host's
// memory.
#include <sys/stat.h>
#include <sys/wait.h>

#include "launch/heap_counters.h"
#include "launch/heap_execs.h"
#include "launch/heap_targets.h"
#include "launch/preload.h"
#include "launch/session.h"
#include "observe/pins.h"
#include "observe/survivors.h"
#include "spool/heap_debugger.h"

#define STEP_NS (20 * NS_PER_MS)
#define ANSWERING_STEP_NS NS_PER_MS
#define FLUSH_NS (500 * NS_PER_MS)
// Guards may take this share of the memory that is free at the start, and no more once only the second is
// left.
#define GUARD_SHARE 4
#define SHORT_SHARE 2

struct checking {
	struct session session;
	struct spool_file spool;
	struct heap_targets targets;
	struct heap_counter_reader counters;
	GHashTable *pins;
	struct heap_exec_tracker execs;
	uint64_t first_free_bytes, guard_limit_bytes, copy_budget_bytes;
	bool has_entered;
};

static void fact_add(void *spool, const char *key, const char *value)
{
	spool_file_add_fact(spool, key, "%s", value);
}

static void rescue(void *owner)
{
	struct checking *checking = owner;
	struct error err;
	checking->spool.pool->heap.is_unattended = true;
	spool_file_resume(&checking->spool);
	spool_file_drain(&checking->spool, NULL, NULL);
	heap_counters_collect(&checking->counters, &checking->spool, true);
	if (!session_spool_hand_over(&checking->session, &checking->spool, NULL, &err))
		_exit(0);
}

static bool has_questions(const struct checking *checking)
{
	const struct heap_settings *settings = &checking->session.request->heap.settings;
	return settings->has_starts || settings->has_guarded_site;
}

static void record_hear(const struct spool_record *record, void *owner)
{
	struct checking *checking = owner;
	checking->has_entered = true;
	if (record->type == SPOOL_MODULE) {
		pins_add(checking->pins, (const void *)record, record->tid);
		pins_add_copy(checking->pins, (const void *)record, &checking->copy_budget_bytes);
	}
	if (record->type == SPOOL_MODULE && has_questions(checking))
		heap_targets_answer(&checking->targets, (const void *)record);
	heap_execs_handle_record(&checking->execs, record);
}

static uint64_t free_bytes(void)
{
	struct host_memory memory = host_memory_read();
	return memory.limit_bytes ? excess_u64(memory.limit_bytes, memory.used_bytes) : UINT64_MAX;
}

static void guard_limit_choose(struct checking *checking)
{
	const struct recording_request *request = checking->session.request;
	checking->first_free_bytes = free_bytes();
	checking->spool.pool->heap.guard_limit_bytes = checking->guard_limit_bytes =
		request->heap.guard_limit_bytes
			?: checking->first_free_bytes / GUARD_SHARE /
				   MAX(request->rank ? request->rank->host_size : 1, 1);
}

static bool start(struct checking *checking, struct error *err)
{
	struct session *session = &checking->session;
	struct spool_file *spool = &checking->spool;
	g_auto(GStrv) environment = g_get_environ();
	if (spool->pool_fd < 0)
		return error_set(err, "cannot make shared memory for the checker; lift `ulimit -f`");
	if (!preload_add(&environment, HEAP_LIBRARY, spool->pool_fd, err))
		return false;
	spool->pool->job = session->route;
	spool->pool->heap.settings = session->request->heap.settings;
	guard_limit_choose(checking);
	signals_witness_start(&session->signals, NULL, NULL);
	if (!child_fork(&session->child, environment, session->request->stack_bytes, &session->signals, err))
		return false;
	uint64_t now_ns = clock_now_ns();
	uint32_t pid = (uint32_t)session->child.pid;
	struct spool_window window = { spool_head(SPOOL_WINDOW, sizeof(window), 0, now_ns), now_ns,
				       UINT64_MAX, clock_read_ns(CLOCK_REALTIME) };
	struct spool_thread thread = { spool_head(SPOOL_THREAD, sizeof(thread), pid, now_ns), pid };
	spool_file_add(spool, &window.head);
	spool_file_add(spool, &thread.head);
	session_facts(session, fact_add, spool);
	spool_file_flush(spool);
	session_guardian_start(session, rescue, checking);
	int failure = child_release(&session->child, err);
	session->recording->exit_status = failure ?: EXIT_ASSAY_FAILED;
	return !failure;
}

static void drain_pool(void *owner)
{
	struct checking *checking = owner;
	spool_file_drain(&checking->spool, record_hear, checking);
}

static void record_survivors(struct checking *checking)
{
	g_autoptr(GArray) pids = heap_counters_get_owners(checking->spool.pool);
	g_autofree char *names = survivors_await(pids, drain_pool, checking);
	if (!names)
		return;
	fact_add(&checking->spool, SURVIVORS_KEY, names);
	spool_file_add_note(&checking->spool, SURVIVORS_NOTE, names);
}

// Returns the program's status.
static int follow(struct checking *checking)
{
	struct session *session = &checking->session;
	const struct heap_request *request = &session->request->heap;
	int status;
	for (uint64_t flush_ns = 0, look_ns = 0; waitpid(session->child.pid, &status, WNOHANG) <= 0;) {
		uint64_t now_ns = clock_now_ns();
		spool_file_drain(&checking->spool, record_hear, checking);
		heap_counters_collect(&checking->counters, &checking->spool, false);
		if (request->settings.level == HEAP_HIGH && !request->guard_limit_bytes &&
		    now_ns >= look_ns) {
			bool is_short = free_bytes() < checking->first_free_bytes / SHORT_SHARE;
			checking->spool.pool->heap.guard_limit_bytes =
				is_short ? 0 : checking->guard_limit_bytes;
			look_ns = now_ns + STEP_NS;
		}
		// The guardian cannot reach what has been drained and not written. Ranks share a file system.
		if (now_ns >= flush_ns || !session->request->rank) {
			if (session->request->rank && !checking->spool.pending->len)
				futimens(checking->spool.fd, NULL); // shows other hosts that the rank lives
			spool_file_flush(&checking->spool);
			flush_ns = now_ns + FLUSH_NS;
		}
		signals_wait(&session->signals,
			     now_ns + (has_questions(checking) ? ANSWERING_STEP_NS : STEP_NS),
			     session->child.pid);
	}
	signals_wait(&session->signals, 0, 0); // the Ctrl-C that the program has just exited for
	if (checking->spool.pool->root_entry_count)
		fact_add(&checking->spool, SPOOL_ENDED_IN_RECORDER_KEY, "1");
	if (!session->signals.was_interrupted)
		record_survivors(checking);
	checking->spool.pool->heap.is_unattended = true;
	drain_pool(checking);
	heap_counters_collect(&checking->counters, &checking->spool, true);
	return status;
}

static bool run(struct checking *checking, struct error *err)
{
	struct session *session = &checking->session;
	struct spool_file *spool = &checking->spool;
	if (!start(checking, err))
		return false;
	int status = follow(checking);
	if (!checking->has_entered)
		heap_execs_add_unchecked(&checking->execs, session->child.path, (uint32_t)session->child.pid);
	heap_execs_finish(&checking->execs);
	if (checking->targets.has_start)
		fact_add(spool, "has_start", "1");
	if (checking->targets.has_line)
		fact_add(spool, "has_guarded_line", "1");
	spool_file_add_end(spool, (uint32_t)session->child.pid, clock_now_ns(), status,
			   session->signals.was_interrupted);
	return session_spool_hand_over(session, spool, checking->pins, err) &&
	       session_end(session, status, err);
}

bool recording_heap(struct recording *recording, const struct recording_request *request, struct error *err)
{
	struct checking checking = { .copy_budget_bytes = request->rank ? 0 : PINS_COPY_BUDGET_BYTES };
	bool is_saved = false;
	if (session_init(&checking.session, "heap", recording, request, err)) {
		if (spool_file_init(&checking.spool, session_spool_fd(&checking.session), err)) {
			heap_targets_init(&checking.targets, request, &checking.spool.pool->heap);
			heap_execs_init(&checking.execs, &checking.spool);
			checking.pins = pins_create();
			is_saved = run(&checking, err);
			g_hash_table_destroy(checking.pins);
			heap_execs_deinit(&checking.execs);
			heap_targets_deinit(&checking.targets);
		}
		spool_file_deinit(&checking.spool);
	}
	session_deinit(&checking.session);
	return is_saved;
}
