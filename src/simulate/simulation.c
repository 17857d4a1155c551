#include "simulate/simulation.h"

#include <linux/futex.h>
#include <sched.h>
#include <sys/syscall.h>

#include "simulate/replay.h"

// The program wakes a worker only when its ring is half full, or it is about to block.
#define PATIENCE_NS (50 * NS_PER_MS)
#define PACKED_PATIENCE_NS NS_PER_S

struct simulation_area {
	struct replay_process *process; // of an area for code
	struct counts_pool *pool;
	struct trace_ring *ring;
	struct replay *replay;
	GThread *worker;
	uint32_t ring_chunks;
	bool is_roomy;
	_Atomic bool stops;
};

void simulation_init(struct simulation *simulation, const struct setup *setup, struct counts_pool *pool)
{
	*simulation =
		(struct simulation){ setup, pool, 0,
				     setup_simulates(setup) ? g_new0(struct simulation_area, COUNTS_MAX_AREAS)
							    : NULL };
}

void simulation_deinit(struct simulation *simulation)
{
	for (int pass = 0; pass < 2; pass++)
		for (uint32_t id = 0; simulation->areas && id < COUNTS_MAX_AREAS; id++)
			if (pass || simulation->areas[id].replay)
				simulation_forget(simulation, id);
	g_free(simulation->areas);
}

static void wake(_Atomic uint32_t *sleeps)
{
	if (*sleeps && atomic_exchange(sleeps, 0))
		syscall(SYS_futex, sleeps, FUTEX_WAKE, INT_MAX);
}

// Returns false if there was nothing to do.
static bool ring_step(struct simulation_area *area)
{
	struct trace_ring *ring = area->ring;
	uint32_t request = ring->request, consumed = ring->consumed;
	if (request && (int32_t)(consumed - ring->request_at) >= 0) {
		replay_move(area->replay, request < COUNTS_MAX_AREAS ? results_at(area->pool, request) : NULL,
			    ring->wants_all);
		ring->request = 0;
		wake(&ring->program_sleeps);
		return true;
	}
	if (consumed == ring->produced)
		return false;
	replay_chunk(area->replay, (struct trace_entry *)ring->chunks[consumed % area->ring_chunks],
		     &ring->heads[consumed % area->ring_chunks]);
	if (ring->produced - ++ring->consumed <= area->ring_chunks / 2)
		wake(&ring->program_sleeps);
	return true;
}

static void *work(void *argument)
{
	struct simulation_area *area = argument;
	struct trace_ring *ring = area->ring;
	for (uint64_t idle_ns = 0; !area->stops;) {
		idle_ns = ring_step(area) ? 0 : idle_ns ?: clock_now_ns();
		if (!idle_ns || (clock_now_ns() < idle_ns + TRACE_YIELDING_NS && sched_yield() == 0))
			continue;
		if (!area->is_roomy && clock_now_ns() >= idle_ns + PATIENCE_NS)
			cache_first_pack(&area->replay->first);
		struct timespec patience =
			timespec_from_ns(area->replay->first.is_packed ? PACKED_PATIENCE_NS : PATIENCE_NS);
		ring->assay_sleeps = 1;
		if (ring->consumed == ring->produced && !ring->request && !area->stops)
			syscall(SYS_futex, &ring->assay_sleeps, FUTEX_WAIT, 1, &patience);
		ring->assay_sleeps = 0;
	}
	return NULL;
}

static struct simulation_area *area_open(struct simulation *simulation, uint32_t id)
{
	struct simulation_area *area = &simulation->areas[id];
	if (area->replay)
		return area;
	uint32_t process_id = simulation->pool->areas[id].process % COUNTS_MAX_AREAS;
	struct replay_process **process = &simulation->areas[process_id].process;
	*process = *process
			   ?: replay_process_create(simulation->setup, simulation->pool, process_id,
						    &simulation->timed_chunks);
	area->pool = simulation->pool;
	area->ring = &((struct counts_thread *)counts_area_at(simulation->pool, id))->ring;
	area->replay = replay_create(*process, simulation->pool, id);
	area->ring_chunks = counts_ring_chunks(simulation->pool, id);
	area->is_roomy = counts_is_roomy(simulation->pool, id);
	return area;
}

// Where there is no thread to be had, this one does the work, a ring at a time.
void simulation_follow(struct simulation *simulation, uint32_t id)
{
	const struct trace_ring *ring = &((struct counts_thread *)counts_area_at(simulation->pool, id))->ring;
	if (!simulation->areas || simulation->areas[id].worker || simulation->pool->is_unwatched ||
	    (!ring->produced && !ring->request))
		return;
	struct simulation_area *area = area_open(simulation, id);
	area->worker = g_thread_try_new("replay", work, area, NULL);
	for (int i = 0; !area->worker && i < TRACE_CHUNKS; i++)
		ring_step(area);
}

static void worker_stop(struct simulation_area *area)
{
	if (!area->worker)
		return;
	area->stops = true;
	wake(&area->ring->assay_sleeps);
	g_thread_join(g_steal_pointer(&area->worker));
	area->stops = false;
}

// The last chunk was never handed over. The thread may still be writing it, so a copy is replayed.
void simulation_finish(struct simulation *simulation, uint32_t id)
{
	if (!simulation->areas)
		return;
	struct simulation_area *area = area_open(simulation, id);
	struct trace_ring *ring = area->ring;
	worker_stop(area);
	for (int i = 0; i <= TRACE_CHUNKS && ring_step(area); i++)
		;
	struct trace_chunk head = { ring->end % TRACE_CHUNK_BYTES, simulation->pool->started_ns != 0,
				    area->replay->counts->is_on };
	g_autofree struct trace_entry *copy = g_malloc(head.size + 2 * sizeof(struct trace_gather));
	replay_chunk(area->replay, memcpy(copy, ring->draft, head.size), &head);
}

void simulation_forget(struct simulation *simulation, uint32_t id)
{
	if (!simulation->areas)
		return;
	struct simulation_area *area = &simulation->areas[id];
	worker_stop(area);
	g_clear_pointer(&area->replay, replay_destroy);
	g_clear_pointer(&area->process, replay_process_destroy);
}

void simulation_forget_code(struct simulation *simulation, uint32_t id)
{
	if (!simulation->areas)
		return;
	struct simulation_area *area = &simulation->areas[id];
	worker_stop(area);
	if (area->replay)
		replay_forget_code(area->replay);
	if (area->process)
		replay_process_forget_code(area->process);
}
