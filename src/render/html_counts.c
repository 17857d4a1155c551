// A count's finished tables: one set for the whole, and one for each lane. The page only picks among them.
#include "analysis/calls.h"
#include "analysis/words.h"
#include "render/html_data.h"

// Rows of a table, times its measures. The whole gets this many, and the lanes share as many again.
#define MAX_VALUES 120000
#define MIN_ROWS 2000

struct counting {
	struct html_data *data;
	VEC(uint32_t) columns; // of the measures
	uint64_t threshold;    // the highest of any table
};

// A table's costs are lists of rows, one list for each measure.
static json_t *cost_columns_add(const struct counting *counting, json_t *part, const char *table,
				const char *name)
{
	json_t *lists = json_array();
	for (uint32_t i = 0; i < counting->columns.count; i++)
		json_array_append_new(lists, json_array());
	put(json_object_get(part, table), name, lists);
	return lists;
}

static void cost_append(const struct counting *counting, json_t *lists, const uint64_t *cost)
{
	for (uint32_t i = 0; i < counting->columns.count; i++)
		json_array_append_new(json_array_get(lists, i), integer_of(cost[counting->columns.at[i]]));
}

static uint64_t threshold_find(struct counting *counting, struct costs costs, uint32_t count, uint32_t limit)
{
	uint64_t threshold = html_threshold(costs, count, COST_TIME, limit);
	counting->threshold = max_u64(counting->threshold, threshold);
	return threshold;
}

static bool is_kept(const struct counting *counting, const uint64_t *cost, uint64_t threshold)
{
	uint64_t any = 0;
	VEC_EACH(column, counting->columns)
		any |= cost[*column];
	return any && cost[COST_TIME] >= threshold;
}

static void functions_put(struct counting *counting, json_t *part, const struct view *view, uint32_t limit)
{
	struct html_table table = html_table_add(part, "functions", "id calls");
	json_t *self = cost_columns_add(counting, part, "functions", "self"),
	       *total = cost_columns_add(counting, part, "functions", "total");
	uint32_t count = view->profile->functions.count;
	uint64_t threshold = threshold_find(counting, view->function_total, count, limit);
	for (uint32_t id = 0; id < count; id++) {
		if (!is_kept(counting, costs_row(view->function_total, id), threshold))
			continue;
		HTML_ROW(table, html_function(counting->data, id),
			 (int64_t)view_metric(view, costs_row(view->function_self, id), "calls"));
		cost_append(counting, self, costs_row(view->function_self, id));
		cost_append(counting, total, costs_row(view->function_total, id));
	}
}

static void locations_put(struct counting *counting, json_t *part, const struct view *view, uint32_t limit)
{
	struct html_table table = html_table_add(part, "locations", "id");
	json_t *charged = cost_columns_add(counting, part, "locations", "charged"),
	       *self = cost_columns_add(counting, part, "locations", "self"),
	       *total = cost_columns_add(counting, part, "locations", "total");
	uint32_t count = view->profile->locations.count;
	uint64_t threshold = threshold_find(counting, view->location_total, count, limit);
	for (uint32_t id = 0; id < count; id++) {
		if (!is_kept(counting, costs_row(view->location_total, id), threshold))
			continue;
		HTML_ROW(table, html_location(counting->data, id));
		cost_append(counting, charged, costs_row(view->location_charged, id));
		cost_append(counting, self, costs_row(view->location_self, id));
		cost_append(counting, total, costs_row(view->location_total, id));
	}
}

static void instructions_put(struct counting *counting, json_t *part, const struct view *view, uint32_t limit)
{
	struct html_table table = html_table_add(part, "instructions", "id");
	json_t *self = cost_columns_add(counting, part, "instructions", "self");
	uint32_t count = counting->data->instructions.used.count;
	struct costs costs = costs_make(view, count);
	for (uint32_t node = 1; node < view->profile->nodes.count; node++) {
		int64_t id = html_instruction(counting->data, view->profile->nodes.at[node].instruction);
		if (id != HTML_NONE)
			costs_add(costs, (uint32_t)id, costs_row(view->node_self, node));
	}
	uint64_t threshold = threshold_find(counting, costs, count, limit);
	for (uint32_t id = 0; id < count; id++) {
		if (!is_kept(counting, costs_row(costs, id), threshold))
			continue;
		HTML_ROW(table, id);
		cost_append(counting, self, costs_row(costs, id));
	}
	g_free(costs.at);
}

static void tree_put(struct counting *counting, json_t *part, const struct view *view, uint32_t limit)
{
	struct html_table table = html_table_add(part, "tree", "parent function call isInlined");
	json_t *self = cost_columns_add(counting, part, "tree", "self"),
	       *total = cost_columns_add(counting, part, "tree", "total");
	struct call_tree tree;
	call_tree_init(&tree, view);
	uint64_t threshold = threshold_find(counting, tree.total, tree.nodes.count, limit);
	g_autofree int64_t *ids = g_new(int64_t, tree.nodes.count);
	for (uint32_t id = 0, next_id = 0; id < tree.nodes.count; id++) {
		const struct call_node *node = &tree.nodes.at[id];
		ids[id] = HTML_NONE;
		if (id && (ids[node->parent] == HTML_NONE ||
			   !is_kept(counting, costs_row(tree.total, id), threshold)))
			continue;
		ids[id] = next_id++;
		HTML_ROW(table, id ? ids[node->parent] : HTML_NONE,
			 html_function(counting->data, node->function),
			 id && node->parent ? html_location(counting->data, node->call) : HTML_NONE,
			 node->is_inlined);
		cost_append(counting, self, costs_row(tree.self, id));
		cost_append(counting, total, costs_row(tree.total, id));
	}
	call_tree_deinit(&tree);
}

static void edges_put(struct counting *counting, json_t *part, const struct view *view, uint32_t limit)
{
	struct html_table table = html_table_add(part, "edges", "location callee calls");
	json_t *total = cost_columns_add(counting, part, "edges", "total");
	struct call_edges edges;
	call_edges_init(&edges, view, PROFILE_NONE);
	uint64_t threshold = threshold_find(counting, edges.costs, edges.list.count, limit);
	for (uint32_t id = 0; id < edges.list.count; id++) {
		const struct call_edge *edge = &edges.list.at[id];
		if (!is_kept(counting, costs_row(edges.costs, id), threshold) && (threshold || !edge->calls))
			continue;
		HTML_ROW(table, html_location(counting->data, edge->location),
			 html_function(counting->data, edge->callee), (int64_t)edge->calls);
		cost_append(counting, total, costs_row(edges.costs, id));
	}
	call_edges_deinit(&edges);
}

static json_t *sites_of(struct html_data *data, const struct view *view)
{
	json_t *list = json_array();
	struct traffic traffic;
	traffic_init(&traffic, view);
	VEC_EACH(site, traffic.sites) {
		json_t *row = html_mpi_site(data, site->location, site->function);
		put(row, "calls", integer_of(site->sum.calls));
		json_array_append_new(list, row);
	}
	traffic_deinit(&traffic);
	return list;
}

static json_t *part_of(struct counting *counting, const struct view *view, uint32_t sharers)
{
	uint32_t limit = MAX(MAX_VALUES / MAX(counting->columns.count * sharers, 1), MIN_ROWS);
	json_t *part = json_object(), *totals = json_array();
	VEC_EACH(column, counting->columns)
		json_array_append_new(totals, integer_of(view->total[*column]));
	put(part, "totals", totals);
	put(part, "sites", sites_of(counting->data, view));
	functions_put(counting, part, view, limit);
	locations_put(counting, part, view, limit);
	instructions_put(counting, part, view, limit);
	tree_put(counting, part, view, limit);
	edges_put(counting, part, view, limit);
	return part;
}

static void measures_put(struct counting *counting)
{
	const struct view *view = counting->data->view;
	VEC_EACH(event, view->events) {
		const struct profile_metric *row = &view->profile->metrics.at[*event];
		if (*event != view->main_metric && !view->total[COST_METRICS + *event])
			continue;
		html_measure_add(counting->data, row->name, row->unit);
		VEC_PUSH(counting->columns, *event == view->main_metric ? COST_MAIN : COST_METRICS + *event);
	}
	if (view->total[COST_TIME] == view->total[COST_MAIN])
		return;
	html_measure_reword(json_array_get(json_object_get(counting->data->root, "measures"), 0), "main",
			    "instructions, less spin-waiting",
			    "Instructions run (Ir), less those in the waiting loops of OpenMP and MPI");
	html_measure_add(counting->data, "instructions", "count");
	VEC_PUSH(counting->columns, COST_TIME);
}

void html_counts_put(struct html_data *data)
{
	const struct profile *profile = data->view->profile;
	struct counting counting = { data };
	measures_put(&counting);
	json_t *whole = part_of(&counting, data->view, 1), *lanes = json_array();
	VEC_EACH(lane, data->lanes) {
		g_autofree char *threads = html_lane_threads(lane);
		struct view_filter filter = { .threads = threads,
					      .metric = profile->metrics.at[data->view->main_metric].name };
		struct view view;
		struct error err;
		if (view_init(&view, profile, &filter, &err))
			json_array_append_new(lanes, part_of(&counting, &view, data->lanes.count));
		view_deinit(&view);
	}
	put(data->root, "counts", json_pack("{soso}", "whole", whole, "lanes", lanes));
	if (counting.threshold)
		html_limit_note(
			data,
			"Some calls and lines that count under %s each are not listed. Totals include them.",
			words_count(counting.threshold).text);
	VEC_FREE(counting.columns);
}
