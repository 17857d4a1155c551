// A thread's data objects, and the instructions that missed in each. docs/file-format.md gives their nodes.
#include "base/file.h"
#include "merge/reading.h"
#include "symbols/names.h"

// Pairs that lose less than this share of what their thread does are not kept.
#define LEAST_PAIR_SHARE 0.0002

static void named_add(struct reading *reading, uint32_t node, const char *name, uint64_t value)
{
	if (value)
		reading_cost_add(
			reading, node,
			profile_builder_metric(&reading->tally->builder,
					       (struct profile_metric){ name, "count", "modelled", false }),
			value);
}

// What only passes an allocation on says little about what it is for.
static bool is_allocator(const char *name)
{
	g_autofree char *plain = g_ascii_strdown(name, (gssize)strcspn(name, "(<"));
	return strstr(plain, "alloc") || strstr(plain, "operator new") || strstr(plain, "memalign");
}

// The innermost frame that is the user's: with a line if any has one, and outside an allocator if any is.
static uint32_t allocation_find(struct reading *reading, const struct results_object *object)
{
	struct places *places = &reading->tally->places;
	const struct profile *profile = reading->tally->profile;
	uint32_t best = PROFILE_NONE;
	int best_merit = -1;
	for (size_t i = 0; i < RESULTS_OBJECT_FRAMES && object->sites[i] && best_merit < 5; i++) {
		uint32_t id = reading_site_place(reading, object->sites[i]);
		places_location(places, id);
		const struct place *place = &places->list.at[id];
		for (uint32_t frame = place->location_count; frame--;) {
			uint32_t location = places->locations.at[place->first_location + frame],
				 file = profile->locations.at[location].file;
			const char *name =
				profile->functions.at[profile->locations.at[location].function].name;
			int merit = (file != PROFILE_NONE && !profile->files.at[file].is_system ? 4
				     : place->module && !place->module->is_system		? 2
												: 0) +
				    !is_allocator(name);
			best = merit > best_merit ? location : best;
			best_merit = MAX(merit, best_merit);
		}
	}
	return best;
}

static uint32_t global_location(struct reading *reading, const struct results_object *object)
{
	struct tally *tally = reading->tally;
	if (object->module - 1 >= reading->process->modules.count)
		return PROFILE_NONE;
	const struct places_module *module = reading->process->modules.at[object->module - 1];
	g_autofree char *symbol = g_strndup(object->name, sizeof(object->name)),
			*name = *symbol ? names_readable(symbol)
					: g_strdup_printf("[other data of %s]",
							  file_base_name(module->symbols.path));
	struct profile_function variable = { profile_string(tally->profile, name), module->id, PROFILE_NONE,
					     0, PROFILE_NONE };
	return profile_builder_location(
		&tally->builder,
		(struct profile_location){ profile_builder_function(&tally->builder, variable), PROFILE_NONE,
					   0 });
}

static uint32_t object_node(struct reading *reading, const struct results_objects *objects, uint32_t id)
{
#define AS_LABEL(id, label) label,
	static const char *const labels[] = { RESULTS_OBJECT_KINDS(AS_LABEL) };
	struct profile_builder *builder = &reading->tally->builder;
	uint32_t node = index_get(&reading->process->node_by_object, id, 0);
	if (node != INDEX_NONE)
		return node;
	const struct results_object *object = &objects->at[id % RESULTS_MAX_OBJECTS];
	const char *label = labels[object->kind % RESULTS_OBJECT_KIND_COUNT];
	uint32_t kind = profile_builder_label(
			 builder, profile_builder_label(builder, PROFILE_ROOT, PROFILE_OBJECTS), label),
		 location = object->kind == RESULTS_GLOBAL ? global_location(reading, object)
							   : allocation_find(reading, object);
	node = location == PROFILE_NONE
		       ? profile_builder_label(builder, kind, label)
		       : profile_builder_node(builder,
					      (struct profile_node){ kind, location, PROFILE_NONE, false });
	return index_intern(&reading->process->node_by_object, id, 0, node);
}

void reading_resolve_objects(struct reading *reading, const struct results_objects *objects)
{
	for (uint32_t id = 1; id < MIN(objects->count, RESULTS_MAX_OBJECTS); id++)
		object_node(reading, objects, id);
}

// Part blocks have steps of whole ones, and no code.
static uint32_t step_place(struct reading *reading, uint32_t step)
{
	uint32_t low = 1, high = reading->block_count;
	while (low + 1 < high) {
		uint32_t middle = low + (high - low) / 2, whole = middle;
		while (whole > low && !reading->code->blocks[whole].body)
			whole--;
		*(reading->code->blocks[whole].first_step <= step ? &low : &high) = middle;
	}
	while (low > 1 && !reading->code->blocks[low].body)
		low--;
	const struct counts_block *block = &reading->code->blocks[low];
	return reading_place(
		reading, block,
		counts_step_pc(reading->code, block, MIN(step - block->first_step, block->step_count)));
}

// An instruction may be in several blocks, and has the outer loop's stride in the one that starts an inner
// loop. So only the first pair of a node gives its stride.
static void pair_add(struct reading *reading, const struct results_objects *objects,
		     const struct results_pair *pair, struct index *strided_nodes)
{
	static const char *const patterns[] = { "access_sequential", "access_strided", "access_random",
						"access_chasing" };
	struct tally *tally = reading->tally;
	uint32_t object = object_node(reading, objects, pair->object),
		 place = step_place(reading, pair->step),
		 node = places_node(&tally->places, object, place, code_instruction(&tally->code, place));
	named_add(reading, node, "access_stall_cycles", pair->stall_ticks / RESULTS_TICKS);
	for (size_t i = 0; i < CORE_PATTERNS; i++)
		named_add(reading, node, patterns[i], pair->misses[i]);
	named_add(reading, node, "access_false_sharing", pair->handovers[0]);
	named_add(reading, node, "access_true_sharing", pair->handovers[1]);
	named_add(reading, node, "access_lines", pair->lines);
	named_add(reading, node, "access_used_bytes", pair->used_bytes);
	if (index_get(strided_nodes, node, 0) != INDEX_NONE)
		return;
	index_set(strided_nodes, node, 0, 0);
	named_add(reading, node, "access_stride_votes", (uint64_t)pair->stride_lead);
	named_add(reading, node, "access_stride_sum", (uint64_t)pair->stride_lead * (uint64_t)pair->stride);
}

static int by_stride_lead(const void *first, const void *second)
{
	const struct results_pair *a = *(const void *const *)first, *b = *(const void *const *)second;
	return compare_u64((uint32_t)b->stride_lead, (uint32_t)a->stride_lead)
		       ?: compare_u64((uintptr_t)a, (uintptr_t)b);
}

// An object that has only been allocated is known to this thread, though another may use it.
void reading_objects(struct reading *reading, const struct results_objects *objects)
{
	struct tally *tally = reading->tally;
	const struct results *results = reading->results;
	for (uint32_t id = 1; id < MIN(results->object_count, RESULTS_MAX_OBJECTS); id++) {
		uint64_t values[TALLY_MAX_EVENTS] = {};
		const uint64_t *row = results->objects[id];
		if (!row[RESULTS_BLOCKS] && !row[RESULTS_MISSES] && !row[RESULTS_READS] &&
		    !row[RESULTS_WRITES])
			continue;
		uint32_t node = object_node(reading, objects, id);
		tally_events_add(tally, row, true, values);
		values[2] = 0; // an object has no cycles but those that it loses
		reading_events_add(reading, node, values);
		named_add(reading, node, "object_blocks", row[RESULTS_BLOCKS]);
		named_add(reading, node, "object_bytes", row[RESULTS_BYTES]);
	}
	const struct results_pair *end = results->pairs + MIN(results->pair_count, RESULTS_MAX_PAIRS);
	VEC(const struct results_pair *) kept = {};
	double total = 0;
	for (const struct results_pair *pair = results->pairs; pair < end; pair++)
		total += (double)pair->stall_ticks;
	for (const struct results_pair *pair = results->pairs; pair < end; pair++)
		if (end - results->pairs < 1000 || (double)pair->stall_ticks >= LEAST_PAIR_SHARE * total)
			VEC_PUSH(kept, pair);
	VEC_SORT(kept, by_stride_lead);
	struct index strided_nodes = {};
	VEC_EACH(pair, kept)
		pair_add(reading, objects, *pair, &strided_nodes);
	index_deinit(&strided_nodes);
	VEC_FREE(kept);
}
