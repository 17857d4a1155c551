// One thread's counts: its places and its lines.
#include <unistd.h>

#include "merge/reading.h"

// Code that is not the user's own, with lines, is kept by instruction only in functions that have this share
// of the thread's count.
#define DETAILED_SHARE 0.0005
#define PREPARING_NS (5 * NS_PER_MS)

static const struct counts_step *steps_of(const struct reading *reading, const struct counts_block *block)
{
	return &reading->code->steps[MIN(block->first_step, COUNTS_MAX_STEPS - UINT8_MAX)];
}

uint32_t reading_place(struct reading *reading, const struct counts_block *block, uint64_t pc)
{
	uint32_t module = block->module - 1;
	if (module >= reading->process->modules.count)
		return places_find_in(&reading->tally->places, NULL, FRAME_UNKNOWN);
	return places_find_in(&reading->tally->places, reading->process->modules.at[module],
			      pc - reading->code->modules[module].bias);
}

uint32_t reading_entry_place(struct reading *reading, uint32_t id)
{
	uint32_t *place = &reading->process->entry_places.at[id];
	if (*place == INDEX_NONE)
		*place = reading_place(reading, &reading->code->blocks[id], reading->code->blocks[id].pc);
	return *place;
}

uint32_t reading_site_place(struct reading *reading, uint32_t site)
{
	uint32_t place = index_get(&reading->process->place_by_site, site, 0);
	if (place != INDEX_NONE)
		return place;
	const struct counts_block *block = &reading->code->blocks[counts_block_at(reading->code, site - 1)];
	uint64_t pc = counts_step_pc(reading->code, block, (uint32_t)excess_u64(block->step_count, 1));
	return index_intern(&reading->process->place_by_site, site, 0, reading_place(reading, block, pc));
}

static bool has_lines(const struct tally *tally, uint32_t function)
{
	return tally->profile->functions.at[function].file != PROFILE_NONE;
}

static bool is_users_own(const struct tally *tally, uint32_t function)
{
	return has_lines(tally, function) &&
	       !symbols_is_packaged(
		       tally->profile->modules.at[tally->profile->functions.at[function].module].path);
}

void reading_cost_add(struct reading *reading, uint32_t node, uint32_t metric, uint64_t value)
{
	if (value)
		profile_builder_cost(&reading->tally->builder, reading->thread,
				     (struct profile_cost){ 0, node, metric, 0, value });
}

uint32_t reading_function_node(struct tally *tally, uint32_t parent, uint32_t function)
{
	struct profile_location whole = { function, tally->profile->functions.at[function].file, 0 };
	return profile_builder_node(&tally->builder,
				    (struct profile_node){ parent,
							   profile_builder_location(&tally->builder, whole),
							   PROFILE_NONE, false });
}

void reading_events_add(struct reading *reading, uint32_t node, const uint64_t *values)
{
	struct tally *tally = reading->tally;
	while (tally->sum_by_node.count <= node)
		VEC_PUSH(tally->sum_by_node, 0);
	uint32_t *position = &tally->sum_by_node.at[node];
	if (*position >= tally->sums.count || tally->sums.at[*position].node != node)
		*position = VEC_PUSH(tally->sums, { node });
	for (uint32_t i = 0; i < tally->event_count; i++)
		tally->sums.at[*position].values[i] += values[i];
}

// Only a thread that is read in several parts may have some of these costs already.
static void sums_store(struct reading *reading, bool is_one_of_many)
{
	struct tally *tally = reading->tally;
	struct profile_costs *costs = &tally->profile->threads.at[reading->thread].costs;
	VEC_EACH(sum, tally->sums) {
		for (uint32_t i = 0; i < tally->event_count; i++) {
			if (is_one_of_many)
				reading_cost_add(reading, sum->node, tally->events[i].metric, sum->values[i]);
			else if (sum->values[i])
				VEC_PUSH(costs->list,
					 { 0, sum->node, tally->events[i].metric, 0, sum->values[i] });
		}
	}
	tally->sums.count = 0;
	VEC_SHRINK(costs->list);
}

// Adds a step's events to `values`. A block that stands for a part run has a negative count, and no code.
static void step_add(const struct reading *reading, const struct counts_block *block, uint32_t step,
		     uint64_t runs, uint64_t *values)
{
	values[0] += runs * (1U + (step + 1 == block->step_count ? block->stub_count : 0U));
	if (!reading->results)
		return;
	uint32_t id = reading->results->row_of_step[(block->first_step + step) % TRACE_MAX_STEPS] %
		      RESULTS_MAX_STEPS;
	if (id && block->body)
		tally_events_add(reading->tally, reading->results->steps[id], true, values);
	const struct counts_step *known = &steps_of(reading, block)[step];
	if (known->reads || known->writes)
		tally_events_add(reading->tally,
				 (results_row){ [RESULTS_READS] = runs * known->reads,
						[RESULTS_WRITES] = runs * known->writes },
				 false, values);
}

static void block_add(const struct reading *reading, uint32_t id, uint64_t *values)
{
	const struct counts_block *block = &reading->code->blocks[id];
	for (uint32_t i = 0; i < block->step_count; i++)
		step_add(reading, block, i, counts_runs(reading->counts, id), values);
}

static void block_detail(struct reading *reading, uint32_t root, uint32_t id, bool keeps_instructions)
{
	struct tally *tally = reading->tally;
	const struct counts_block *block = &reading->code->blocks[id];
	uint32_t entry = reading_entry_place(reading, id);
	uint64_t pc = block->pc, bias = pc - tally->places.list.at[entry].address;
	for (uint32_t i = 0; i < block->step_count; pc += steps_of(reading, block)[i++].size) {
		uint32_t place = keeps_instructions ? reading_place(reading, block, pc) : entry;
		uint32_t node = keeps_instructions ? places_node(&tally->places, root, place,
								 code_instruction(&tally->code, place))
						   : places_node_near(&tally->places, root, place, pc - bias);
		uint64_t values[TALLY_MAX_EVENTS] = {};
		step_add(reading, block, i, counts_runs(reading->counts, id), values);
		reading_events_add(reading, node, values);
	}
}

// The first block from `id` on whose counter is in a page that the thread has touched. To read another page
// would allocate it.
static uint32_t touched_block(const struct reading *reading, uint32_t id)
{
	const struct tally *tally = reading->tally;
	off_t runs = (const char *)reading->counts->runs - (const char *)tally->pool,
	      size = sizeof(*reading->counts->runs),
	      found = lseek(tally->pool_fd, runs + id * size, SEEK_DATA);
	return (uint32_t)min_u64((uint64_t)((found - runs) / size), reading->block_count);
}

// The blocks that the thread has run. A short one runs few of its process's.
static GArray *run_blocks_find(const struct reading *reading)
{
	GArray *ids = g_array_new(false, false, sizeof(uint32_t));
	for (uint32_t id = 1; id < reading->block_count; id++) {
		if ((uintptr_t)&reading->counts->runs[id] % PAGE_BYTES == 0 && !reading->counts->has_kept)
			id = touched_block(reading, id);
		if (id < reading->block_count && counts_runs(reading->counts, id))
			g_array_append_val(ids, id);
	}
	return ids;
}

static void lines_read(struct reading *reading)
{
	struct tally *tally = reading->tally;
	g_autoptr(GArray) ids = run_blocks_find(reading);
	VEC(uint64_t) sums = {}; // by function
	uint64_t total = 0;
	for (guint i = 0; i < ids->len; i++) {
		uint32_t id = g_array_index(ids, uint32_t, i);
		uint64_t values[TALLY_MAX_EVENTS] = {};
		block_add(reading, id, values);
		uint32_t function = places_function(&tally->places, reading_entry_place(reading, id));
		while (sums.count <= function)
			VEC_PUSH(sums, 0);
		sums.at[function] += tally_events_weigh(tally, values);
		total += tally_events_weigh(tally, values);
		if (reading->code->blocks[id].has_pause)
			index_set(&tally->pausing, function, 0, 0);
	}
	uint32_t root = profile_builder_label(&tally->builder, PROFILE_ROOT, PROFILE_BY_LINE);
	for (guint i = 0; i < ids->len; i++) {
		uint32_t id = g_array_index(ids, uint32_t, i);
		if (!reading->code->blocks[id].step_count)
			continue;
		uint32_t function = places_function(&tally->places, reading_entry_place(reading, id));
		bool keeps_instructions = function >= sums.count || tally->details_all ||
					  (double)sums.at[function] >= DETAILED_SHARE * (double)total ||
					  is_users_own(tally, function);
		if (keeps_instructions || has_lines(tally, function)) {
			block_detail(reading, root, id, keeps_instructions);
			continue;
		}
		uint64_t values[TALLY_MAX_EVENTS] = {};
		block_add(reading, id, values);
		reading_events_add(reading, reading_function_node(tally, root, function), values);
	}
	VEC_FREE(sums);
}

static struct reading reading_of(struct tally *tally, const struct counts_area *area,
				 const struct counts_thread *counts)
{
	struct reading reading = {
		tally, &tally->processes[area->process], counts_area_at(tally->pool, area->process), counts,
		tally->event_count > 1 ? results_at(tally->pool, (uint32_t)(area - tally->pool->areas)) : NULL
	};
	reading.node_count = CLAMP(counts->node_count, 1, COUNTS_MAX_NODES);
	reading.block_count = CLAMP(reading.code->block_count, 1, COUNTS_MAX_BLOCKS);
	while (reading.process->entry_places.count < reading.block_count)
		VEC_PUSH(reading.process->entry_places, INDEX_NONE);
	tally_modules_follow(tally, area->process); // last, so that every block's module is known
	return reading;
}

void tally_thread_prepare(struct tally *tally, const struct counts_area *area,
			  const struct counts_thread *counts)
{
	struct reading reading = reading_of(tally, area, counts);
	uint32_t *next = &reading.process->prepared_blocks;
	for (uint64_t end_ns = clock_now_ns() + PREPARING_NS;
	     *next < reading.block_count && clock_now_ns() < end_ns; ++*next) {
		const struct counts_block *block = &reading.code->blocks[*next];
		if (!counts->runs[*next] ||
		    !is_users_own(tally,
				  places_function(&tally->places, reading_entry_place(&reading, *next))))
			continue;
		uint64_t pc = block->pc;
		for (uint32_t i = 0; i < block->step_count; pc += steps_of(&reading, block)[i++].size)
			code_instruction(&tally->code, reading_place(&reading, block, pc));
	}
	tally->is_behind |= *next < reading.block_count;
}

static void note_uncounted(struct tally *tally, const struct counts_thread *counts)
{
	if (counts->uncounted.kind == COUNTS_ALL_COUNTED)
		return;
	tally->has_uncounted = true;
	profile_note_add(tally->profile, "%s: %.*s.",
			 counts->uncounted.kind == COUNTS_DETACHED
				 ? "This was counted only in part, and then ran on uncounted"
				 : "This ran, but was not counted",
			 (int)sizeof(counts->uncounted.text), counts->uncounted.text);
}

void tally_thread_read(struct tally *tally, const struct counts_area *area, enum tally_read read_kind)
{
	const struct counts_thread *counts =
		counts_area_at(tally->pool, (uint32_t)(area - tally->pool->areas));
	struct reading reading = reading_of(tally, area, counts);
	struct profile *profile = tally->profile;
	uint32_t source =
		area->source ? area->source % COUNTS_MAX_AREAS : (uint32_t)(area - tally->pool->areas);
	struct tally_row *row = &tally->rows[source];
	bool is_generation = area->source && !area->part, has_earlier = row->thread_plus_one,
	     has_later = is_generation || read_kind == TALLY_READ_BEFORE_FLUSH;
	reading.thread = has_earlier ? row->thread_plus_one - 1 : VEC_PUSH(profile->threads, {});
	struct profile_thread *thread = &profile->threads.at[reading.thread];
	if (row->epoch != area->epoch) {
		thread->costs.list.count = 0;
		profile_builder_costs_forget(&tally->builder);
	}
	*row = (struct tally_row){ has_later ? reading.thread + 1 : 0, area->epoch };
	g_autofree char *name = g_strndup(area->name, sizeof(area->name));
	*thread = (struct profile_thread){
		.rank = PROFILE_NONE,
		.cpus = "",
		.pid = area->pid,
		.tid = area->tid,
		.part = area->part,
		.name = profile_string(profile, name),
		.role = area->pid == area->tid ? "main" : "thread",
		.start_ns = excess_u64(tally->pool->areas[source].start_ns, tally->start_ns),
		.end_ns = excess_u64(area->end_ns > area->start_ns ? area->end_ns : clock_now_ns(),
				     tally->start_ns),
		.costs = thread->costs
	};
	if (!is_generation)
		lines_read(&reading);
	reading_contexts(&reading, has_later || has_earlier);
	if (tally->has_times && !is_generation) {
		reading_objects(&reading, results_at(tally->pool, area->process));
		tally->chunks += reading.results->chunks;
		tally->timed_chunks += reading.results->timed_chunks;
	}
	if (tally->has_times && read_kind == TALLY_READ_BEFORE_FLUSH)
		reading_resolve_objects(&reading, results_at(tally->pool, area->process));
	sums_store(&reading, has_later || has_earlier);
	// An exec that is under way may yet fail.
	if (read_kind == TALLY_LAST_READ && !tally->has_copied_pool)
		note_uncounted(tally, counts);
}
