#include "merge/tally.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>

#include "merge/reading.h"
#include "spool/pool.h"
#include "symbols/names.h"

#define POOL_BYTES (COUNTS_MAX_AREAS * COUNTS_AREA_BYTES)

static bool map_pool(struct tally *tally, uint64_t size)
{
	// mmap(2) promises only the alignment of a page, so the pool is placed within a larger reservation.
	const size_t alignment = alignof(struct counts_thread);
	size = page_up(size);
	char *reserved = ftruncate(tally->pool_fd, (off_t)size) != 0
				 ? MAP_FAILED
				 : mmap(NULL, size + alignment, PROT_NONE,
					MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (reserved == MAP_FAILED)
		return false;
	size_t padding = -(uintptr_t)reserved % alignment;
	void *pool = mmap(reserved + padding, size, PROT_READ | PROT_WRITE,
			  MAP_SHARED | MAP_NORESERVE | MAP_FIXED, tally->pool_fd, 0);
	if (pool == MAP_FAILED) {
		munmap(reserved, size + alignment);
		return false;
	}
	munmap(reserved, padding);
	munmap(reserved + padding + size, alignment - padding);
	madvise(pool, size, MADV_DONTDUMP);
	tally->pool = pool;
	tally->pool->has_no_areas = size < POOL_BYTES;
	return true;
}

// Keeps the limit of `resource` in `*original`, and raises it to its hard limit. Returns false if that is
// finite: the translator's reservations would then come out of what the program may use.
static bool lift_limit(unsigned resource, struct rlimit *original)
{
	getrlimit(resource, original);
	return original->rlim_max == RLIM_INFINITY &&
	       setrlimit(resource, &(struct rlimit){ RLIM_INFINITY, RLIM_INFINITY }) == 0;
}

bool tally_init(struct tally *tally, struct profile *profile, const struct tally_triggers *triggers,
		const struct setup *setup, struct error *err)
{
	*tally = (struct tally){ .pool_fd = memfd_create("assay-counts", MFD_CLOEXEC),
				 .triggers = *triggers,
				 .start_ns = clock_now_ns(),
				 .profile = profile,
				 .rows = g_new0(struct tally_row, COUNTS_MAX_AREAS),
				 .processes = g_new0(struct tally_process, COUNTS_MAX_AREAS) };
	profile_fact_set(profile, "epoch_ns", "%" G_GUINT64_FORMAT, clock_read_ns(CLOCK_REALTIME));
	profile_builder_init(&tally->builder, profile);
	places_init(&tally->places, &tally->builder, NULL);
	code_init(&tally->code, &tally->places);
	tally_events_init(tally, setup);
	bool is_unlimited = lift_limit(RLIMIT_AS, &tally->limits.address_space);
	is_unlimited &= lift_limit(RLIMIT_DATA, &tally->limits.data);
	if (!(is_unlimited && map_pool(tally, POOL_BYTES)) && !map_pool(tally, sizeof(*tally->pool)))
		return error_set(err, "cannot make the shared memory for the counts: %s; check `ulimit -f`",
				 strerror(errno));
	simulation_init(&tally->simulation, setup, tally->pool);
	tally->pool->roomy_areas = 2 * (COUNTS_MAX_LEAD + g_get_num_processors());
	tally->pool->observer_pid = (uint32_t)getpid();
	tally->pool->pid_namespace = spool_pid_namespace();
	tally->pool->settings.has_triggers = triggers->starts || triggers->toggles;
	tally->pool->started_ns = triggers->starts ? 0 : tally->start_ns;
	return true;
}

// Drops what is keyed by a block's id or a cache offset.
static void forget_blocks(struct tally_process *process)
{
	VEC_FREE(process->entry_places);
	process->prepared_blocks = 0;
	VEC_FREE(process->calls);
	index_deinit(&process->call_by_key);
	index_deinit(&process->place_by_site);
}

static void process_forget(struct tally_process *process)
{
	forget_blocks(process);
	VEC_FREE(process->modules);
	index_deinit(&process->node_by_object);
}

void tally_deinit(struct tally *tally)
{
	if (tally->pool)
		tally->pool->is_unwatched = true;
	simulation_deinit(&tally->simulation);
	for (uint32_t i = 0; tally->pool && i <= MIN(tally->pool->areas_touched, COUNTS_MAX_AREAS - 1); i++)
		process_forget(&tally->processes[i]);
	g_free(tally->processes);
	g_free(tally->rows);
	VEC_FREE(tally->sums);
	VEC_FREE(tally->sum_by_node);
	index_deinit(&tally->pausing);
	code_deinit(&tally->code);
	places_deinit(&tally->places);
	profile_builder_deinit(&tally->builder);

	if (tally->pool)
		munmap(tally->pool, tally->pool->has_no_areas ? sizeof(*tally->pool) : POOL_BYTES);
	fd_close(&tally->pool_fd);
}

static void triggers_set(struct tally *tally, struct counts_module *shared,
			 const struct places_module *module)
{
	uint32_t count = 0;
	VEC_EACH(symbol, module->symbols.table.symbols) {
		bool starts = names_match(tally->triggers.starts, symbol->name);
		if (strstr(symbol->name, ".cold") ||
		    (!starts && !names_match(tally->triggers.toggles, symbol->name)))
			continue;
		if (count == COUNTS_MAX_TRIGGERS)
			profile_note_add(tally->profile,
					 "Over %d functions of %s match; the rest were passed over.",
					 COUNTS_MAX_TRIGGERS, module->symbols.path);
		else
			shared->triggers[count++] = (struct counts_trigger){ symbol->start, starts };
	}
	tally->has_found_trigger |= count > 0;
	shared->trigger_count = count;
	shared->has_triggers_set = true;
}

// Opens each new module at once: its file may not last, and the program has a CPU of its own meanwhile.
void tally_modules_follow(struct tally *tally, uint32_t area)
{
	struct counts_process *shared = counts_area_at(tally->pool, area);
	struct tally_process *process = &tally->processes[area];
	while (process->modules.count < min_u64(shared->module_count, COUNTS_MAX_MODULES)) {
		struct counts_module *module = &shared->modules[process->modules.count];
		union spool_buffer buffer;
		struct spool_module *record = counts_module_copy(&buffer, module);
		record->id = ++tally->module_count;
		places_module_add(&tally->places, record);
		struct places_module *known = places_module_of(&tally->places, frame_make(record->id, 0));
		places_find_in(&tally->places, known, 0);
		VEC_PUSH(process->modules, known);
		if (tally->pool->settings.has_triggers && !module->has_triggers_set &&
		    !tally->has_copied_pool)
			triggers_set(tally, module, known);
		if (process->modules.count == COUNTS_MAX_MODULES)
			profile_note_add(
				tally->profile,
				"A process loaded over %d different libraries, so the code of the later ones has no names.",
				COUNTS_MAX_MODULES);
	}
}

// `living_pid` is the last process that was found alive, which spares asking for each of its threads.
static bool is_over(const struct counts_area *area, uint32_t *living_pid)
{
	uint32_t state = area->state, pid = area->pid;
	if (state != COUNTS_LIVE || !pid || pid == *living_pid)
		return state == COUNTS_DONE;
	bool is_gone = kill((pid_t)pid, 0) != 0 && errno == ESRCH;
	*living_pid = is_gone ? *living_pid : pid;
	return is_gone;
}

// Zeroes a range of the pool. Its whole pages are freed.
static void zero_pool_range(struct tally *tally, const void *start, size_t size)
{
	fallocate(tally->pool_fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
		  (const char *)start - (const char *)tally->pool, (off_t)size);
}

static void area_free(struct tally *tally, uint32_t id)
{
	simulation_forget(&tally->simulation, id);
	zero_pool_range(tally, counts_area_at(tally->pool, id), COUNTS_AREA_BYTES);
	process_forget(&tally->processes[id]);
	tally->pool->areas[id].state = COUNTS_FREE;
}

// What a thread handed over comes before its last counts.
static int by_start(const void *first, const void *second)
{
	const struct counts_area *a = *(const void *const *)first, *b = *(const void *const *)second;
	return compare_u64(!a->source, !b->source) ?: compare_u64(a->start_ns, b->start_ns);
}

// What a visit does, besides opening new modules.
enum {
	REPLAYS = 1,
	READS_ENDED = 2,
	READS_LIVE = 4,
	FREES_ENDED = 8,
};

static void thread_visit(struct tally *tally, const struct counts_area *area, unsigned deeds)
{
	uint32_t id = (uint32_t)(area - tally->pool->areas);
	if (deeds & READS_ENDED && deeds & REPLAYS && !area->source)
		simulation_finish(&tally->simulation, id);
	if (deeds & READS_ENDED)
		tally_thread_read(tally, area, TALLY_LAST_READ);
	if (!(deeds & FREES_ENDED))
		return;
	tally->pool->has_freed = true;
	area_free(tally, id);
}

// The thread is stopped. It keeps its calling contexts, and counts on from 0.
static void zero_thread_counts(struct tally *tally, uint32_t id)
{
	struct counts_thread *counts = counts_area_at(tally->pool, id);
	simulation_forget_code(&tally->simulation, id);
	zero_pool_range(tally, results_at(tally->pool, id), COUNTS_AREA_BYTES - COUNTS_TRANSLATOR_BYTES);
	zero_pool_range(tally, counts->runs, sizeof(counts->runs));
	zero_pool_range(tally, counts->kept_runs, sizeof(counts->kept_runs));
	zero_pool_range(tally, counts->kept_nodes, sizeof(counts->kept_nodes));
	for (uint32_t i = 0; i < MIN(counts->node_count, COUNTS_MAX_NODES); i++)
		counts->nodes[i].self = counts->nodes[i].calls = 0;
	counts->unassigned = 0;
}

// Takes the counts of a process that waits to flush its code cache, and lets it go on.
static void serve_flush(struct tally *tally, uint32_t process_area, unsigned deeds)
{
	struct counts_pool *pool = tally->pool;
	pool->has_freed = true;
	for (uint32_t id = 1; id <= MIN(pool->areas_touched, COUNTS_MAX_AREAS - 1); id++) {
		const struct counts_area *area = &pool->areas[id];
		if (area->state < COUNTS_LIVE || area->process != process_area || area->source)
			continue;
		if (deeds & READS_ENDED) {
			simulation_finish(&tally->simulation, id);
			tally_thread_read(tally, area, TALLY_READ_BEFORE_FLUSH);
		}
		zero_thread_counts(tally, id);
	}
	simulation_forget_code(&tally->simulation, process_area);
	forget_blocks(&tally->processes[process_area]);
	((struct counts_process *)counts_area_at(pool, process_area))->flush_state = COUNTS_FLUSH_RUNNING;
}

// What is over is settled first, so that nothing of its can turn up after the search.
static void areas_visit(struct tally *tally, unsigned deeds)
{
	struct counts_pool *pool = tally->pool;
	uint32_t claims = pool->claims, end = MIN(pool->areas_touched + 1, COUNTS_MAX_AREAS), living_pid = 0;
	bool was_over[COUNTS_MAX_AREAS] = {}, can_go[COUNTS_MAX_AREAS] = {};
	uint8_t flush_states[COUNTS_MAX_AREAS] = {};
	for (uint32_t id = 1; id < end; id++) {
		was_over[id] = is_over(&pool->areas[id], &living_pid);
		if (pool->areas[id].state < COUNTS_LIVE || pool->areas[id].process)
			continue;
		can_go[id] = deeds & FREES_ENDED && was_over[id];
		flush_states[id] =
			(uint8_t)((const struct counts_process *)counts_area_at(pool, id))->flush_state;
		tally_modules_follow(tally, id);
	}
	VEC(struct counts_area *) ready = {};
	for (struct counts_area *area = pool->areas + 1;
	     area < pool->areas + MIN(pool->areas_touched + 1, COUNTS_MAX_AREAS); area++) {
		if (area->state == COUNTS_FREE || !area->process || area->process >= COUNTS_MAX_AREAS)
			continue;
		bool is_busy =
			flush_states[area->process] == COUNTS_FLUSH_RUNNING && !was_over[area->process];
		if ((was_over[area - pool->areas] && !is_busy) ||
		    (area->state == COUNTS_DONE && area->source) ||
		    (deeds & READS_LIVE && area->state >= COUNTS_LIVE))
			VEC_PUSH(ready, area);
		else
			can_go[area->process] = false;
		if (deeds & REPLAYS && area->state == COUNTS_LIVE)
			simulation_follow(&tally->simulation, (uint32_t)(area - pool->areas));
	}
	VEC_SORT(ready, by_start);
	VEC_EACH(area, ready)
		thread_visit(tally, *area, deeds);
	VEC_FREE(ready);
	for (uint32_t id = 1; id < end; id++) {
		if (can_go[id])
			area_free(tally, id);
		else if (deeds & FREES_ENDED && flush_states[id] == COUNTS_FLUSH_PENDING)
			serve_flush(tally, id, deeds);
	}
	tally->is_behind = deeds & FREES_ENDED && pool->claims - pool->seen_claims >= COUNTS_MAX_LEAD / 4;
	if (deeds & FREES_ENDED)
		pool->seen_claims = claims;
}

void tally_step(struct tally *tally)
{
	areas_visit(tally, REPLAYS | READS_ENDED | FREES_ENDED);
	for (uint32_t id = 1;
	     tally->pool->started_ns && id <= MIN(tally->pool->areas_touched, COUNTS_MAX_AREAS - 1) &&
	     !tally->is_behind;
	     id++) {
		const struct counts_area *area = &tally->pool->areas[id];
		if (area->state == COUNTS_LIVE && area->process && area->process < COUNTS_MAX_AREAS &&
		    area->pid == area->tid)
			tally_thread_prepare(tally, area, counts_area_at(tally->pool, id));
	}
	char *refusal = tally->pool->refusal;
	if (*refusal && !tally->pool->refusal_pid) {
		profile_note_add(tally->profile, "This ran, but was not counted: %.*s.", PATH_MAX - 1,
				 refusal);
		*refusal = '\0';
		tally->has_uncounted = true;
	}
}

GArray *tally_list_live_pids(const struct tally *tally)
{
	const struct counts_pool *pool = tally->pool;
	GArray *pids = g_array_new(false, false, sizeof(uint32_t));
	for (uint32_t id = 1; id <= MIN(pool->areas_touched, COUNTS_MAX_AREAS - 1); id++) {
		const struct counts_area *area = &pool->areas[id];
		const struct counts_area *process = &pool->areas[area->process % COUNTS_MAX_AREAS ?: id];
		// The child of a fork may have yet to publish its areas, and that of a vfork has only a
		// thread's.
		bool is_live = area->state == COUNTS_LIVE || (area->state == COUNTS_CLAIMED && area->pid);
		if (is_live && (area == process ? !area->has_exited : area->pid != process->pid))
			g_array_append_val(pids, area->pid);
	}
	return pids;
}

void tally_hold(struct tally *tally)
{
	areas_visit(tally, REPLAYS);
	// New threads need not wait for a reader that is only paused.
	if (tally->pool->areas_touched < COUNTS_MAX_AREAS / 4)
		tally->pool->seen_claims = tally->pool->claims;
}

void tally_discard(struct tally *tally)
{
	areas_visit(tally, FREES_ENDED);
}

static void set_chunk_facts(struct tally *tally)
{
	if (!tally->has_times)
		return;
	profile_fact_set(tally->profile, "chunks", "%" G_GUINT64_FORMAT, tally->chunks);
	profile_fact_set(tally->profile, "timed_chunks", "%" G_GUINT64_FORMAT, tally->timed_chunks);
}

static void profile_complete(struct tally *tally, uint64_t length_ns)
{
	struct profile *profile = tally->profile;
	set_chunk_facts(tally);
	tally->has_uncounted |= *tally->pool->refusal;
	if (tally->has_uncounted)
		profile_fact_set(profile, "has_uncounted_code", "1");
	if (*tally->pool->refusal)
		profile_note_add(profile, "%s: %.*s.",
				 tally->pool->refusal_pid ? "Assay had to stop a process"
							  : "This ran, but was not counted",
				 PATH_MAX - 1, tally->pool->refusal);
	if (tally->pool->settings.has_triggers && !tally->has_found_trigger)
		profile_note_add(
			profile,
			"No function has the name that was given. It may have been inlined, or the program stripped.");
	else if (!tally->pool->started_ns)
		profile_note_add(profile, "The function to start at was never called.");
	profile_fact_set(profile, "stop_ns", "%" G_GUINT64_FORMAT, length_ns);
	profile_fact_set(profile, "slice_ns", "%" G_GUINT64_FORMAT, length_ns);
}

void tally_finish(struct tally *tally)
{
	tally->pool->is_being_read = true;
	tally->pool->is_unwatched = true;
	uint64_t length_ns = clock_now_ns() - tally->start_ns;
	areas_visit(tally, REPLAYS | READS_ENDED | READS_LIVE);
	tally->pool->is_being_read = false;
	profile_complete(tally, length_ns);
}

void tally_complete_without_areas(struct tally *tally)
{
	// The program may have discarded the counts that were read from a thread.
	for (uint32_t id = 1; id < COUNTS_MAX_AREAS; id++) {
		const struct tally_row *row = &tally->rows[id];
		if (row->thread_plus_one && row->epoch != tally->pool->areas[id].epoch)
			tally->profile->threads.at[row->thread_plus_one - 1].costs.list.count = 0;
	}
	profile_complete(tally, clock_now_ns() - tally->start_ns);
}

void tally_read_copied_pool(struct tally *tally, uint64_t start_ns, uint64_t taken_ns)
{
	struct counts_pool *pool = tally->pool;
	tally->has_copied_pool = true;
	tally->start_ns = start_ns;
	pool->has_no_areas = false;
	for (struct counts_area *area = pool->areas; area < pool->areas + COUNTS_MAX_AREAS; area++)
		if (area->end_ns <= area->start_ns)
			area->end_ns = taken_ns;
	areas_visit(tally, READS_ENDED | READS_LIVE);
	set_chunk_facts(tally);
}
