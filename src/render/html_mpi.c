// A job's MPI calls and who sends to whom, by lane and step of time.
#include "analysis/words.h"
#include "render/html_data.h"

#define MAX_CELLS 100000
#define MAX_MATRIX_SIDE 128
#define KIND_CALLS TRAFFIC_SIZE_CLASSES // a site's other kinds are its size classes
#define KIND_UNSIZED (KIND_CALLS + 1)

// Cells whose steps of time are `span` of the page's.
struct spanned {
	struct html_cells cells;
	uint32_t span;
};

struct gathering {
	struct html_data *data;
	struct spanned calls, pairs;
	struct index site_ids;
	json_t *sites;
	uint32_t block; // ranks to a row of the matrix
};

json_t *html_mpi_site(struct html_data *data, uint32_t location, enum mpi_function function)
{
#define AS_KIND_WORDS(id, name, words) words,
	static const char *const kinds[] = { MPI_KINDS(AS_KIND_WORDS) };
	return json_pack("{sI ss ss}", "location", (json_int_t)html_location(data, location), "name",
			 mpi_function_name(function), "kind", kinds[mpi_function_kind(function)]);
}

static void call_add(struct gathering *gathering, const struct profile_traffic *row, struct html_cell cell,
		     const struct traffic_sum *sum)
{
	struct html_data *data = gathering->data;
	uint32_t location = traffic_site_location(&data->job->traffic, data->view, row->node),
		 count = (uint32_t)json_array_size(gathering->sites);
	if (location == PROFILE_NONE)
		return;
	enum mpi_function function = data->job->traffic.function_by_node[row->node];
	cell.item = index_intern(&gathering->site_ids, location, function, count);
	if (cell.item == count)
		json_array_append_new(gathering->sites, html_mpi_site(data, location, function));
	bool is_calls = row->subject == MPI_OF_CALLS;
	cell.kind = is_calls			      ? KIND_CALLS
		    : row->key < TRAFFIC_SIZE_CLASSES ? (uint16_t)row->key
						      : KIND_UNSIZED;
	cell.values[0] = is_calls ? sum->calls : sum->messages;
	cell.values[1] = is_calls ? sum->time_ns : sum->sent_bytes;
	cell.values[2] = sum->received_bytes;
	html_cells_add(&gathering->calls.cells, cell);
}

static void pairs_add(struct gathering *gathering, uint32_t thread, const struct profile_traffic *row,
		      struct html_cell cell, const struct traffic_sum *sum)
{
	struct traffic_pair pairs[2];
	for (uint32_t i = traffic_pairs_of(gathering->data->view->profile, thread, row, sum, pairs); i--;) {
		if (MAX(pairs[i].from, pairs[i].to) >= gathering->data->job->size)
			continue;
		cell.item = pairs[i].from / gathering->block;
		cell.kind = (uint16_t)(pairs[i].to / gathering->block);
		cell.values[0] = pairs[i].messages;
		cell.values[1] = pairs[i].bytes;
		html_cells_add(&gathering->pairs.cells, cell);
	}
}

static void row_add(struct gathering *gathering, uint16_t lane, uint32_t thread,
		    const struct profile_traffic *row)
{
	const struct view *view = gathering->data->view;
	bool is_peer = row->subject == MPI_OF_PEER;
	uint32_t step =
		gathering->data->slices_per_bin * (is_peer ? gathering->pairs : gathering->calls).span;
	for (uint32_t bin = (uint32_t)excess_u64(row->first_slice, view->first_slice) / step, first;
	     (first = view->first_slice + bin * step) < MIN(view->end_slice, row->last_slice + 1); bin++) {
		struct traffic_sum sum = traffic_part(row, first, MIN(first + step, view->end_slice));
		struct html_cell cell = { .lane = lane, .bin = (uint16_t)bin };
		if (traffic_sum_is_empty(&sum))
			continue;
		if (is_peer)
			pairs_add(gathering, thread, row, cell, &sum);
		else
			call_add(gathering, row, cell, &sum);
	}
}

static void spanned_fit(struct spanned *spanned, uint32_t bin_count)
{
	for (; spanned->cells.list.count > MAX_CELLS && spanned->span < bin_count; spanned->span *= 2)
		html_cells_coarsen(&spanned->cells, 2, NULL);
}

static void spanned_put(struct spanned *spanned, json_t *traffic, const char *key, const char *names)
{
	html_cells_put(&spanned->cells, traffic, key, names);
	put(json_object_get(traffic, key), "span", integer_of(spanned->span));
}

static json_t *traffic_of(struct html_data *data)
{
	struct gathering gathering = { data, .calls.span = 1, .pairs.span = 1, .sites = json_array(),
				       .block = 1 };
	while (data->job->size > (uint64_t)gathering.block * MAX_MATRIX_SIDE)
		gathering.block *= 2;
	for (uint32_t lane = 0; lane < data->lanes.count; lane++) {
		VEC_EACH(thread, data->lanes.at[lane].threads) {
			VEC_EACH(row, data->view->profile->threads.at[*thread].traffic.list)
				row_add(&gathering, (uint16_t)lane, *thread, row);
			spanned_fit(&gathering.calls, data->bin_count);
			spanned_fit(&gathering.pairs, data->bin_count);
		}
	}
	index_deinit(&gathering.site_ids);
	uint64_t span = MAX(gathering.calls.span, gathering.pairs.span);
	if (span > 1)
		html_limit_note(
			data,
			"MPI's counters are in steps of up to %s, which a time range splits in proportion.",
			words_time(span * data->slices_per_bin *
				   profile_fact_number(data->view->profile, "slice_ns"))
				.text);
	json_t *traffic = json_pack("{so so si}", "sites", gathering.sites, "block",
				    integer_of(gathering.block), "sizeClasses", TRAFFIC_SIZE_CLASSES);
	spanned_put(&gathering.calls, traffic, "calls", "site kind lane bin count amount received");
	spanned_put(&gathering.pairs, traffic, "pairs", "from to lane bin messages bytes");
	return traffic;
}

static json_t *efficiency_of(const char *words, const char *formula, double value)
{
	return json_pack("{ss ss sf}", "words", words, "formula", formula, "value", value);
}

void html_mpi_put(struct html_data *data)
{
	const struct job *job = data->job;
	if (!job->ranks.count)
		return;
	json_t *list = json_pack("[o]", efficiency_of("load balance",
						      "The ranks' mean work outside MPI, over the highest",
						      job->load_balance));
	if (!data->view->is_count) {
		json_array_append_new(
			list,
			efficiency_of(
				"communication efficiency",
				"The highest time outside MPI, over the longest time between MPI's start and end",
				job->communication_efficiency));
		json_array_append_new(list, efficiency_of("parallel efficiency",
							  "Load balance times communication efficiency",
							  job->parallel_efficiency));
	}
	put(data->root, "job",
	    json_pack("{so so so*}", "size", integer_of(job->size), "efficiencies", list, "traffic",
		      data->view->is_count ? NULL : traffic_of(data)));
}
