// Placing the samples of events. Each has an address and no stack, so it takes the callers of the last sample
// of time in the same function. Without one, it counts only in the totals.
#include "merge/run.h"

struct matching {
	struct run *run;
	const struct run_thread *thread;
	struct index sample_by_function;
	uint32_t next_sample;
};

static void sample_note(struct matching *matching, uint32_t position)
{
	uint32_t leaf = matching->thread->samples.at[position].leaf;
	const struct place *place = leaf == INDEX_NONE ? NULL : &matching->run->places.list.at[leaf];
	if (place && place->symbol.end)
		index_set(&matching->sample_by_function, place->symbol.start, place->module->id, position);
}

static uint32_t node_of(struct matching *matching, uint64_t frame)
{
	struct run *run = matching->run;
	uint32_t id = places_find(&run->places, frame);
	const struct place *place = &run->places.list.at[id];
	uint32_t found = place->symbol.end ? index_get(&matching->sample_by_function, place->symbol.start,
						       place->module->id)
					   : INDEX_NONE;
	if (found == INDEX_NONE)
		return PROFILE_ROOT;
	const struct run_sample *sample = &matching->thread->samples.at[found];
	uint32_t node = sample->node;
	while (run->profile->nodes.at[node].is_inlined)
		node = run->profile->nodes.at[node].parent;
	id = places_alias(&run->places, id, run->places.list.at[sample->leaf].alias);
	return places_node(&run->places, run->profile->nodes.at[node].parent, id, PROFILE_NONE);
}

static void record_add(struct matching *matching, const struct spool_hits *record, const char *name)
{
	struct run *run = matching->run;
	const struct run_thread *thread = matching->thread;
	while (matching->next_sample < thread->samples.count &&
	       thread->samples.at[matching->next_sample].record->head.time_ns <= record->head.time_ns)
		sample_note(matching, matching->next_sample++);
	static const char *const of_loads[] = { "loads",     "load_cycles", "l1_misses",
						"l2_misses", "llc_misses",  "tlb_misses" };
	bool is_of_loads = strcmp(name, SPOOL_LOADS_EVENT) == 0;
	uint32_t metrics[COUNT_OF(of_loads)], count = is_of_loads ? COUNT_OF(of_loads) : 1;
	for (uint32_t i = 0; i < count; i++)
		metrics[i] = profile_builder_metric(
			&run->builder, (struct profile_metric){
					       profile_string(run->profile, is_of_loads ? of_loads[i] : name),
					       "count", "sampled" });
	for (const struct spool_hit *hit = record->hits;
	     hit < record->hits + (record->head.size - sizeof(*record)) / sizeof(*hit); hit++) {
		const struct places_module *module = places_module_of(&run->places, hit->frame);
		if (module && module->is_recorder)
			continue;
		uint32_t node = module ? node_of(matching, hit->frame) : PROFILE_ROOT;
		for (uint32_t i = 0; i < count; i++) {
			uint64_t each = i == 0 ? 1 : i == 1 ? hit->latency : hit->misses >> (i - 2) & 1;
			if (each)
				profile_builder_cost(
					&run->builder, thread->id,
					(struct profile_cost){ run_slice_of(run, record->head.time_ns), node,
							       metrics[i], 1, each * hit->period });
		}
	}
}

void hits_add(struct run *run, const struct run_thread *thread)
{
	if (!thread->hits.count)
		return;
	g_auto(GStrv) names = g_strsplit(profile_fact(run->profile, "events") ?: "", " ", SPOOL_MAX_EVENTS);
	struct matching matching = { run, thread };
	for (uint32_t position = thread->samples.count; position--;) // for the hits that come before any
		sample_note(&matching, position);
	VEC_EACH(record, thread->hits)
		if ((*record)->event < g_strv_length(names))
			record_add(&matching, *record, names[(*record)->event]);
	index_deinit(&matching.sample_by_function);
}
