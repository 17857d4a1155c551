// A sampled profile's costs by node, lane and step of time, for the page to filter and sum.
//
// When the cells pass their limit, the steps of time double, or the smallest subtrees become one child of
// their parent. A cell's item is a node, or the number of nodes plus the parent of such a child.
#include "analysis/metrics.h"
#include "analysis/words.h"
#include "render/html_data.h"

#define MAX_BINS 400
#define MIN_BINS 40
#define MAX_CELLS 400000
#define MAX_NODES 200000
#define HARMLESS_SHARE 1e-5 // subtrees below it go before time is coarsened

struct gathering {
	struct html_data *data;
	struct html_cells cells;
	uint64_t threshold; // of the nodes that are kept
	uint32_t *items;    // what each item has become
};

static void items_find(struct gathering *gathering)
{
	const struct view *view = gathering->data->view;
	uint32_t count = view->profile->nodes.count, *items = gathering->items;
	items[PROFILE_ROOT] = PROFILE_ROOT;
	items[count + PROFILE_ROOT] = count + PROFILE_ROOT;
	for (uint32_t node = 1; node < count; node++) {
		bool is_kept = costs_row(view->node_total, node)[COST_TIME] >= gathering->threshold;
		items[node] = is_kept ? node : items[count + view->profile->nodes.at[node].parent];
		items[count + node] = is_kept ? count + node : items[node];
	}
}

static void bins_set(struct html_data *data, uint32_t slices_per_bin)
{
	data->slices_per_bin = slices_per_bin;
	data->bin_count = (data->view->end_slice - data->view->first_slice - 1) / slices_per_bin + 1;
}

static void cells_fit(struct gathering *gathering, uint32_t limit)
{
	struct html_data *data = gathering->data;
	uint64_t whole = data->view->total[COST_TIME], harmless = (uint64_t)((double)whole * HARMLESS_SHARE);
	while (gathering->cells.list.count > limit &&
	       (data->bin_count > 1 || gathering->threshold <= whole)) {
		bool joins_bins = gathering->threshold > whole ||
				  (gathering->threshold > harmless && data->bin_count >= 2 * MIN_BINS);
		if (joins_bins)
			bins_set(data, 2 * data->slices_per_bin);
		else
			gathering->threshold = max_u64(2 * gathering->threshold, harmless + 1);
		items_find(gathering);
		html_cells_coarsen(&gathering->cells, joins_bins ? 2 : 1, gathering->items);
	}
}

static void costs_gather(struct gathering *gathering, uint16_t lane, uint32_t thread)
{
	const struct view *view = gathering->data->view;
	VEC_EACH(cost, view->profile->threads.at[thread].costs.list) {
		uint32_t slice = cost->slice - view->first_slice;
		if (slice < view->end_slice - view->first_slice && cost->value &&
		    !view->profile->metrics.at[cost->metric].is_level)
			html_cells_add(
				&gathering->cells,
				(struct html_cell){ gathering->items[cost->node],
						    (uint16_t)cost->metric,
						    lane,
						    (uint16_t)(slice / gathering->data->slices_per_bin),
						    { cost->value } });
	}
	cells_fit(gathering, 2 * MAX_CELLS);
}

// A lane's height in a step of time is the highest sum over its threads.
static void level_gather(struct gathering *gathering, uint16_t lane, uint16_t metric)
{
	const struct html_data *data = gathering->data;
	const struct view *view = data->view;
	g_autofree uint64_t *sums = g_new0(uint64_t, (size_t)data->bin_count * data->slices_per_bin);
	VEC_EACH(thread, data->lanes.at[lane].threads)
		VEC_EACH(cost, view->profile->threads.at[*thread].costs.list)
			if (cost->metric == metric && cost->slice >= view->first_slice &&
			    cost->slice < view->end_slice)
				sums[cost->slice - view->first_slice] += cost->value;
	for (uint32_t bin = 0; bin < data->bin_count; bin++) {
		uint64_t highest = 0;
		for (uint32_t i = 0; i < data->slices_per_bin; i++)
			highest = max_u64(highest, sums[bin * data->slices_per_bin + i]);
		if (highest)
			html_cells_add(
				&gathering->cells,
				(struct html_cell){ PROFILE_ROOT, metric, lane, (uint16_t)bin, { highest } });
	}
}

// The items that have cells, and those above them. The caller frees it.
static bool *items_mark(const struct gathering *gathering)
{
	const struct profile *profile = gathering->data->view->profile;
	uint32_t count = profile->nodes.count;
	bool *is_used = g_new0(bool, 2 * (size_t)count);
	VEC_EACH(cell, gathering->cells.list)
		is_used[cell->item] = true;
	for (uint32_t node = count - 1; node != PROFILE_ROOT; node--)
		is_used[profile->nodes.at[node].parent] |= is_used[node] |= is_used[count + node];
	return is_used;
}

// In preorder, so that a subtree's cells are next to each other. Leaves each item's number in `items`.
static void nodes_put(struct gathering *gathering, json_t *samples)
{
	struct html_data *data = gathering->data;
	const struct view *view = data->view;
	const struct profile *profile = view->profile;
	struct html_table table =
		html_table_add(samples, "nodes", "parent location instruction owner isInlined isVector");
	g_autofree bool *is_used = items_mark(gathering);
	uint32_t *ids = gathering->items, next_id = 0, count = profile->nodes.count;
	VEC(uint32_t) pending = {};
	for (VEC_PUSH(pending, PROFILE_ROOT); pending.count;) {
		uint32_t node = pending.at[--pending.count];
		g_assert(node < count);
		const struct profile_node *row = &profile->nodes.at[node];
		ids[node] = next_id++;
		if (node == PROFILE_ROOT)
			HTML_ROW(table, HTML_NONE, HTML_NONE, HTML_NONE);
		else
			HTML_ROW(table, ids[row->parent], html_location(data, row->location),
				 html_instruction(data, row->instruction), ids[view->owner[node]],
				 row->is_inlined,
				 row->instruction != PROFILE_NONE &&
					 view->instructions[row->instruction].vector_bits);
		if (is_used[count + node]) {
			ids[count + node] = next_id++;
			HTML_ROW(table, ids[node], html_location(data, profile->locations.count), HTML_NONE,
				 ids[view->owner[node] == node ? count + node : view->owner[node]]);
		}
		for (uint32_t child = view->first_child[node]; child != PROFILE_NONE;
		     child = view->next_sibling[child])
			if (is_used[child])
				VEC_PUSH(pending, child);
	}
	VEC_FREE(pending);
}

static json_t *activities_measure_add(struct html_data *data, const char *name, unsigned activities)
{
	json_t *measure = html_measure_add(data, name, "ns"), *metrics = json_array();
	for (uint32_t i = 0; i < data->view->profile->metrics.count; i++)
		if (activities >> data->view->metric_activities[i] & 1)
			json_array_append_new(metrics, integer_of(i));
	put(measure, "metrics", metrics);
	return measure;
}

static void measures_put(struct html_data *data)
{
	const struct view *view = data->view;
	json_t *first = activities_measure_add(data, "time_s", view->main_activities);
	if (view->total[COST_TIME] > view->total[COST_MAIN]) {
		html_measure_reword(
			first, "main", "time",
			"Thread time, running or waiting, less idle helper threads and waits for the program's own threads and children");
		html_measure_reword(activities_measure_add(data, "time_s", (1U << ACTIVITY_COUNT) - 1),
				    "time_s", "time, with idle threads", metric_words("time_s").formula);
	}
	activities_measure_add(data, "cpu_s", ACTIVITIES_ON_CPU);
	if (view->total[COST_VECTOR])
		put(activities_measure_add(data, "vector_s", 1U << ACTIVITY_COMPUTE), "isVector",
		    json_true());
	if (view_activities(view, view->total, ACTIVITIES_IN_MPI))
		activities_measure_add(data, "mpi_s", ACTIVITIES_IN_MPI);
	for (uint32_t i = 0; i < view->profile->metrics.count; i++) {
		const struct profile_metric *metric = &view->profile->metrics.at[i];
		if (view->total[COST_METRICS + i] >
		    costs_row(view->node_self, PROFILE_ROOT)[COST_METRICS + i])
			put(html_measure_add(data, metric->name, metric->unit), "metrics",
			    json_pack("[i]", i));
	}
}

static json_t *metrics_of(const struct view *view)
{
	json_t *list = json_array();
	for (uint32_t i = 0; i < view->profile->metrics.count; i++) {
		const struct profile_metric *metric = &view->profile->metrics.at[i];
		struct metric_words words = metric_words(metric->name);
		json_array_append_new(list,
				      json_pack("{so so so* so sb sb}", "name", text_of(metric->name),
						"words", text_of(words.words), "formula",
						text_of(words.formula), "unit", text_of(metric->unit),
						"isActivity", view->metric_activities[i] < ACTIVITY_COUNT,
						"isLevel", metric->is_level));
	}
	return list;
}

static void coarsening_note(const struct gathering *gathering, uint32_t first_slices_per_bin)
{
	struct html_data *data = gathering->data;
	const struct view *view = data->view;
	uint64_t small = 0;
	VEC_EACH(cell, gathering->cells.list)
		if (cell->item >= view->profile->nodes.count &&
		    view->metric_activities[cell->kind] < ACTIVITY_COUNT)
			small += cell->values[0];
	if (small)
		html_limit_note(data, "Calls that took under %s in all are summed as %s: %s of the time.",
				words_time(gathering->threshold).text, PROFILE_SMALL_CALLS,
				words_share((double)small / (double)view->total[COST_TIME]).text);
	if (data->slices_per_bin > first_slices_per_bin)
		html_limit_note(
			data,
			"Time is in steps of %s. `assay html --from SECONDS --to SECONDS` looks closer.",
			words_time(data->slices_per_bin * profile_fact_number(view->profile, "slice_ns"))
				.text);
}

void html_samples_put(struct html_data *data)
{
	const struct view *view = data->view;
	const struct profile *profile = view->profile;
	g_autofree uint32_t *items = g_new(uint32_t, 2 * (size_t)profile->nodes.count);
	struct gathering gathering = {
		.data = data,
		.threshold = html_threshold(view->node_total, profile->nodes.count, COST_TIME, MAX_NODES),
		.items = items,
	};
	uint32_t slices_per_bin = (view->end_slice - view->first_slice - 1) / MAX_BINS + 1;
	bins_set(data, slices_per_bin);
	items_find(&gathering);
	for (uint32_t lane = 0; lane < data->lanes.count; lane++)
		VEC_EACH(thread, data->lanes.at[lane].threads)
			costs_gather(&gathering, (uint16_t)lane, *thread);
	cells_fit(&gathering, MAX_CELLS);
	coarsening_note(&gathering, slices_per_bin);
	for (uint32_t metric = 0; metric < profile->metrics.count; metric++)
		for (uint32_t lane = 0; profile->metrics.at[metric].is_level && lane < data->lanes.count;
		     lane++)
			level_gather(&gathering, (uint16_t)lane, (uint16_t)metric);

	json_t *samples = json_pack(
		"{so so so so so}", "fromNs", integer_of(view->from_ns), "toNs", integer_of(view->to_ns),
		"binNs", integer_of(data->slices_per_bin * profile_fact_number(profile, "slice_ns")),
		"binCount", integer_of(data->bin_count), "metrics", metrics_of(view));
	nodes_put(&gathering, samples);
	VEC_EACH(cell, gathering.cells.list)
		cell->item = items[cell->item];
	html_cells_put(&gathering.cells, samples, "cells", "node metric lane bin value");
	put(data->root, "samples", samples);
	measures_put(data);
}
