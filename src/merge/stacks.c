// From samples' raw stacks to nodes of the calling-context tree.
#include "merge/run.h"

// The share of the CPU time that earns a function its listing.
#define LISTED_SHARE 0.005

static const struct place *place_at(const struct run *run, uint32_t depth)
{
	return &run->places.list.at[run->stack_places.at[depth]];
}

// Fills run->stack_places, outermost first, without the frames of Assay's own recorder. If it `stops_at_mpi`,
// it ends with the caller of an MPI function.
static void stack_load(struct run *run, const struct spool_record *record, const uint8_t *bytes,
		       bool stops_at_mpi)
{
	if (!spool_stack_get(record, bytes, &run->stack))
		run->stack.count = run->stack.is_complete = 0;
	run->stack_places.count = 0;
	run->mpi_place = INDEX_NONE;
	for (uint32_t i = run->stack.count; i-- && run->mpi_place == INDEX_NONE;) {
		const struct places_module *module = places_module_of(&run->places, run->stack.frames[i]);
		if (module && module->is_recorder && !module->is_mpi)
			continue;
		uint32_t place = places_find(&run->places, run->stack.frames[i]);
		if (stops_at_mpi && run->places.list.at[place].mpi_name)
			run->mpi_place = place;
		else if (!module || !module->is_recorder)
			VEC_PUSH(run->stack_places, place);
	}
}

// Fills run->path for the stack, and returns its last node.
static uint32_t path_follow(struct run *run, uint32_t root, bool has_instruction)
{
	uint32_t count = run->stack_places.count, depth = 0;
	while (root == run->path_root && depth + 1 < MIN(count, run->path.count) &&
	       run->path.at[depth].place == run->stack_places.at[depth])
		depth++;
	run->path_root = root;
	run->path.count = depth;
	uint32_t node = depth ? run->path.at[depth - 1].node : root;
	for (; depth < count; depth++) {
		uint32_t place = run->stack_places.at[depth];
		struct places_call call =
			depth ? places_call(&run->places, run->stack_places.at[depth - 1], place)
			      : (struct places_call){ place, { INDEX_NONE, INDEX_NONE } };
		for (size_t i = 0; i < COUNT_OF(call.between); i++)
			if (call.between[i] != INDEX_NONE)
				node = places_node(&run->places, node, call.between[i], PROFILE_NONE);
		uint32_t named = call.callee;
		bool is_instruction = has_instruction && depth + 1 == count;
		node = places_node(&run->places, node, named,
				   is_instruction ? code_instruction(&run->code, named) : PROFILE_NONE);
		VEC_PUSH(run->path, { place, named, node });
	}
	return node;
}

static uint32_t root_of_stack(struct run *run)
{
	return run->stack.is_complete
		       ? PROFILE_ROOT
		       : profile_builder_label(&run->builder, PROFILE_ROOT, "[callers unknown]");
}

uint32_t stacks_node_exact(struct run *run, const struct spool_record *record, const uint8_t *stack)
{
	stack_load(run, record, stack, false);
	return path_follow(run, root_of_stack(run), true);
}

static bool is_all_system_code(const struct run *run)
{
	for (uint32_t depth = 0; depth < run->stack_places.count; depth++)
		if (!place_at(run, depth)->module || !place_at(run, depth)->module->is_system)
			return false;
	return run->stack.is_complete;
}

static void sample_place(struct run *run, struct run_thread *thread, struct run_sample *sample)
{
	stack_load(run, &sample->record->head, sample->record->stack, true);
	sample->leaf = INDEX_NONE;
	if (sample->activity == ACTIVITY_OTHER_WAIT && !run->stack.count && run->stack.is_complete) {
		sample->node = profile_builder_label(&run->builder, PROFILE_ROOT, "[stopped]");
		return;
	}
	run->stack_count += sample->record->count;
	run->whole_stack_count += run->stack.is_complete ? sample->record->count : 0;
	bool is_running = ACTIVITIES_ON_CPU >> sample->activity & 1;
	const struct places_module *innermost =
		run->stack.count ? places_module_of(&run->places, run->stack.frames[0]) : NULL;
	bool has_instruction = is_running && run->mpi_place == INDEX_NONE && run->stack_places.count &&
			       innermost && !innermost->is_recorder;
	if (has_instruction) {
		uint32_t *leaf = &run->stack_places.at[run->stack_places.count - 1];
		*leaf = code_blame(&run->code, *leaf, sample->activity);
	}
	bool is_helper_wait = !is_running && thread->tid != thread->pid && is_all_system_code(run);
	uint32_t anchor_depth, root = openmp_stitch(run, thread, sample, &anchor_depth);
	if (is_helper_wait && sample->activity != ACTIVITY_OPENMP_WAIT)
		sample->activity = ACTIVITY_IDLE;
	has_instruction &= run->stack_places.count && sample->activity != ACTIVITY_OPENMP_SPIN;
	sample->node = path_follow(run, root == PROFILE_ROOT ? root_of_stack(run) : root, has_instruction);
	openmp_anchor_add(run, thread, sample, anchor_depth);
	if (run->mpi_place != INDEX_NONE) {
		sample->mpi_caller = run->stack_places.count
					     ? run->stack_places.at[run->stack_places.count - 1]
					     : INDEX_NONE;
		sample->node = places_node_mpi(&run->places, sample->node, sample->mpi_caller, run->mpi_place,
					       run->places.list.at[run->mpi_place].mpi_name);
		sample->activity = is_running ? ACTIVITY_MPI_BUSY : ACTIVITY_MPI_WAIT;
	}
	if (!has_instruction)
		return;
	uint32_t place = sample->leaf = run->path.at[run->path.count - 1].named_place;
	uint32_t leaf = index_intern(&run->leaf_by_place, place, 0, run->leaves.count);
	if (leaf == run->leaves.count)
		VEC_PUSH(run->leaves, { place, 0 });
	run->leaves.at[leaf].weight_ns += sample->own_ns;
}

void stacks_place(struct run *run, struct run_thread *thread)
{
	VEC_EACH(sample, thread->samples)
		sample_place(run, thread, sample);
}

void stacks_list_hot_code(struct run *run)
{
	g_autofree uint64_t *weights_ns = g_new0(uint64_t, run->profile->functions.count + 1);
	uint64_t total_ns = 0;
	VEC_EACH(leaf, run->leaves) {
		weights_ns[places_function(&run->places, leaf->place)] += leaf->weight_ns;
		total_ns += leaf->weight_ns;
	}
	VEC_EACH(leaf, run->leaves)
		if ((double)weights_ns[places_function(&run->places, leaf->place)] >=
		    LISTED_SHARE * (double)total_ns)
			code_list_around(&run->code, leaf->place);
}

// A call of the recorder's may have been a tail call, which took its caller off the stack.
uint32_t stacks_node_of_call(struct run *run, const struct spool_record *record, const uint8_t *stack)
{
	stack_load(run, record, stack, false);
	if (!run->stack_places.count)
		return PROFILE_ROOT;
	uint32_t node = path_follow(run, PROFILE_ROOT, false),
		 jump = places_tail_call_out(&run->places, run->stack_places.at[run->stack_places.count - 1]);
	return jump == INDEX_NONE ? node : places_node(&run->places, node, jump, PROFILE_NONE);
}
