// One thread's calling contexts.
#include <signal.h>

#include "merge/reading.h"

// A larger tree loses the contexts that have less than one part in SMALL_PARTS of it.
#define WHOLE_TREE_NODES 50000
#define SMALL_PARTS 10000

struct context {
	uint32_t above;	   // the profile's node for its call
	uint32_t function; // plus 1; 0 at the root
	uint32_t call;
	bool is_needed, is_small, is_polling, spins;
};

// The contexts of one call that were too small to keep.
struct small {
	uint32_t call;
	uint64_t calls;
};

// Costs are rows, with a value for each event.
struct tree {
	struct reading *reading;
	uint32_t width;
	struct context *contexts;
	uint64_t *totals;
	uint64_t least_weight; // of a context that is kept
	VEC(struct small) smalls;
	VEC(uint64_t) small_costs; // two rows each: its own, and its total
};

static uint64_t *total_of(const struct tree *tree, const struct context *context)
{
	return tree->totals + (context - tree->contexts) * tree->width;
}

static void row_add(const struct tree *tree, uint64_t *sum, const uint64_t *values)
{
	for (uint32_t i = 0; i < tree->width; i++)
		sum[i] += values[i];
}

// MPI libraries wait by calling these without pause.
static bool is_polling_function(const struct place *place)
{
	static const char *const names[] = { "opal_progress",	    "MPID_Progress_wait",
					     "MPIDI_progress_test", "MPIDI_Progress_test",
					     "MPID_Progress_test",  "MPIDI_CH3I_Progress",
					     "ucp_worker_progress", NULL };
	return place->symbol.name && g_strv_contains(names, place->symbol.name);
}

static uint32_t call_node(struct reading *reading, const struct context *anchor, uint32_t site)
{
	struct tally *tally = reading->tally;
	uint32_t parent = anchor->above;
	// The call is from another function: one that is further up the path too, or a signal.
	if (anchor->function &&
	    (site == INDEX_NONE || places_function(&tally->places, site) != anchor->function - 1))
		parent = reading_function_node(tally, parent, anchor->function - 1);
	return site == INDEX_NONE
		       ? parent
		       : places_node(&tally->places, parent, site, code_instruction(&tally->code, site));
}

// Code that the library picks for this CPU has no name in a stripped file, but its caller knows one.
static void callee_name(struct tally *tally, uint32_t site, uint32_t callee, uint32_t function)
{

	if (site == INDEX_NONE || tally->places.list.at[callee].symbol.name)
		return;
	uint32_t named = places_call(&tally->places, site, callee).callee;
	tally->profile->functions.at[function].name =
		tally->places.list.at[named].alias ?: tally->profile->functions.at[function].name;
}

static struct tally_call *call_of(struct tree *tree, const struct counts_node *node)
{
	struct reading *reading = tree->reading;
	struct tally *tally = reading->tally;
	struct tally_process *process = reading->process;
	uint32_t id = index_intern(&process->call_by_key, node->site, node->callee, process->calls.count);
	if (id < process->calls.count)
		return &process->calls.at[id];
	uint32_t callee = reading_entry_place(reading, MIN(node->callee, reading->block_count - 1));
	struct tally_call call = { node->site ? reading_site_place(reading, node->site) : INDEX_NONE,
				   places_function(&tally->places, callee) };
	callee_name(tally, call.site, callee, call.function);
	const struct place *place = &tally->places.list.at[callee];
	const char *name = place->symbol.name ?: "";
	call.is_polling = is_polling_function(place);
	call.is_openmp = place->is_openmp;
	call.is_piece =
		call.site != INDEX_NONE &&
		(place->address != place->symbol.start || strstr(name, ".cold") || strstr(name, ".part.")) &&
		places_function(&tally->places, call.site) == call.function;
	VEC_PUSH(process->calls, call);
	return &process->calls.at[id];
}

// The call's position in `smalls`.
static uint32_t small_of(struct tree *tree, struct tally_call *call)
{
	uint32_t id = (uint32_t)(call - tree->reading->process->calls.at);
	if (call->small < tree->smalls.count && tree->smalls.at[call->small].call == id)
		return call->small;
	for (uint32_t i = 0; i < tree->width; i++) {
		VEC_PUSH(tree->small_costs, 0);
		VEC_PUSH(tree->small_costs, 0);
	}
	return call->small = VEC_PUSH(tree->smalls, { id });
}

static struct context *parent_of(const struct tree *tree, uint32_t position)
{
	return &tree->contexts[MIN(tree->reading->counts->nodes[position].parent / sizeof(struct counts_node),
				   position - 1)];
}

// How long a thread spins says nothing about the program, so the model's times leave that out.
static uint64_t own_read(const struct tree *tree, uint32_t position, uint64_t *values)
{
	const struct reading *reading = tree->reading;
	struct counts_kept collected = counts_node_collected(reading->counts, position);
	memset(values, 0, tree->width * sizeof(*values));
	values[0] = collected.self;
	if (reading->results)
		tally_events_add(reading->tally, reading->results->nodes[position],
				 !tree->contexts[position].spins, values);
	return collected.calls;
}

static void context_add(struct tree *tree, uint32_t position)
{
	struct reading *reading = tree->reading;
	struct tally *tally = reading->tally;
	const struct counts_node *node = &reading->counts->nodes[position];
	struct context *context = &tree->contexts[position], *anchor = parent_of(tree, position);
	struct tally_call *call = &reading->process->calls.at[context->call];
	uint64_t values[TALLY_MAX_EVENTS], *total = total_of(tree, context),
					   calls = own_read(tree, position, values);
	calls = call->is_piece ? 0 : calls;
	context->function = call->function + 1;
	context->is_small = anchor->is_small ||
			    (tally_events_weigh(tally, total) < tree->least_weight && !context->spins);
	if (context->is_small) {
		size_t id = small_of(tree, call);
		uint64_t *small = tree->small_costs.at + id * 2 * tree->width;
		tree->smalls.at[id].calls += calls;
		row_add(tree, small, values);
		if (node->anchor == position * sizeof(*node) && !call->is_piece)
			row_add(tree, small + tree->width, total);
		if (!anchor->is_small)
			reading_events_add(reading,
					   profile_builder_label(&tally->builder,
								 call_node(reading, anchor, INDEX_NONE),
								 PROFILE_SMALL_CALLS),
					   total);
		return;
	}
	context->above = call_node(reading, anchor, call->site);
	if (!values[0] && !calls)
		return;
	uint32_t own = reading_function_node(tally, context->above, call->function);
	reading_events_add(reading, own, values);
	reading_cost_add(reading, own, tally->calls, calls);
	reading_cost_add(reading, own, tally->spin_instructions, context->spins ? values[0] : 0);
}

static void crash_add(struct reading *reading, const struct context *context)
{
	struct tally *tally = reading->tally;
	const struct counts_thread *counts = reading->counts;
	uint32_t place = INDEX_NONE;
	for (uint32_t id = reading->block_count; id-- > 1 && place == INDEX_NONE;) {
		const struct counts_block *block = &reading->code->blocks[id];
		uint64_t end = counts_step_pc(reading->code, block, block->step_count);
		if (counts->crash_pc >= block->pc && counts->crash_pc < end)
			place = reading_place(reading, block, counts->crash_pc);
	}
	uint32_t event = VEC_PUSH(tally->profile->events,
				  { "crash", reading->thread, call_node(reading, context, place), 0 });
	VEC_PUSH(tally->profile->details, { event, "signal", counts->crash_signal, PROFILE_NONE });
	if (counts->is_own_crash)
		VEC_PUSH(tally->profile->details, { event, "in_recorder", 1, PROFILE_NONE });
	if (counts->crash_signal != SIGABRT)
		VEC_PUSH(tally->profile->details, { event, "address", counts->crash_address, PROFILE_NONE });
}

static void small_calls_add(struct tree *tree)
{
	struct reading *reading = tree->reading;
	struct tally *tally = reading->tally;
	struct context root = { .above = profile_builder_label(&tally->builder, PROFILE_ROOT,
							       PROFILE_BY_LINE) };
	VEC_EACH(small, tree->smalls) {
		struct tally_call *call = &reading->process->calls.at[small->call];
		const uint64_t *own = tree->small_costs.at + (small - tree->smalls.at) * 2 * tree->width,
			       *total = own + tree->width;
		if (!*own && !small->calls && !*total)
			continue;
		if (!call->summing_node) {
			uint32_t site =
				call->site == INDEX_NONE
					? profile_builder_label(&tally->builder, root.above, "[signal]")
					: call_node(reading, &root, call->site);
			call->summing_node = reading_function_node(tally, site, call->function);
		}
		uint32_t node = call->summing_node;
		reading_cost_add(reading, node, tally->calls, small->calls);
		reading_events_add(reading, node, total);
		for (uint32_t i = 0; i < tree->width; i++)
			reading_cost_add(reading, node, tally->events[i].own_metric, own[i]);
	}
}

// Children come after their parents.
static void totals_find(struct tree *tree)
{
	struct reading *reading = tree->reading;
	for (uint32_t position = reading->node_count; --position;) {
		struct counts_kept collected = counts_node_collected(reading->counts, position);
		parent_of(tree, position)->is_needed |= tree->contexts[position].is_needed |=
			collected.self || collected.calls;
	}
	for (uint32_t position = 1; position < reading->node_count; position++) {
		struct context *context = &tree->contexts[position];
		if (!context->is_needed) // NOLINT(*.ArrayBound): node_count does not change
			continue;
		const struct tally_call *call = call_of(tree, &reading->counts->nodes[position]);
		context->call = (uint32_t)(call - reading->process->calls.at);
		context->is_polling = parent_of(tree, position)->is_polling || call->is_polling;
		context->spins = context->is_polling ||
				 (call->is_openmp &&
				  index_get(&reading->tally->pausing, call->function, 0) != INDEX_NONE);
		own_read(tree, position, total_of(tree, context));
	}
	for (uint32_t position = reading->node_count; --position;)
		row_add(tree, total_of(tree, parent_of(tree, position)),
			total_of(tree, &tree->contexts[position]));
}

void reading_contexts(struct reading *reading, bool is_one_of_many)
{
	struct tally *tally = reading->tally;
	const struct counts_thread *counts = reading->counts;
	g_autofree struct context *contexts = g_new0(struct context, reading->node_count);
	g_autofree uint64_t *totals = g_new0(uint64_t, (size_t)reading->node_count * tally->event_count);
	struct tree tree = { reading, tally->event_count, contexts, totals };
	uint32_t current = (uint32_t)MIN(counts->node / sizeof(struct counts_node), reading->node_count - 1);
	contexts[current].is_needed = counts->crash_signal;
	totals_find(&tree);
	if ((is_one_of_many || reading->node_count > WHOLE_TREE_NODES) && !counts->crash_signal)
		tree.least_weight = tally_events_weigh(tally, totals) / SMALL_PARTS + 1;
	uint64_t outside[TALLY_MAX_EVENTS];
	own_read(&tree, 0, outside);
	if (*outside)
		reading_events_add(reading, profile_builder_label(&tally->builder, PROFILE_ROOT, "[start]"),
				   outside);
	for (uint32_t position = 1; position < reading->node_count; position++)
		if (contexts[position].is_needed) // NOLINT(*.ArrayBound): node_count does not change
			context_add(&tree, position);
	if (tree.least_weight)
		small_calls_add(&tree);
	if (counts->crash_signal)
		crash_add(reading, &contexts[current]);
	VEC_FREE(tree.smalls);
	VEC_FREE(tree.small_costs);
}
