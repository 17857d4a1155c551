#include "analysis/traffic.h"

#include "symbols/module.h"

struct gathering {
	struct traffic *traffic;
	const struct view *view;
	struct index functions, sites, pairs;
};

void traffic_sum_add(struct traffic_sum *sum, const struct traffic_sum *more)
{
	sum->calls += more->calls;
	sum->time_ns += more->time_ns;
	sum->messages += more->messages;
	sum->sent_bytes += more->sent_bytes;
	sum->received_bytes += more->received_bytes;
	sum->has_sampled_time |= more->has_sampled_time;
}

static uint64_t part_of(uint64_t value, uint64_t from, uint64_t to, uint64_t whole)
{
	if (to - from == whole)
		return value;
	return (uint64_t)((unsigned __int128)value * to / whole) -
	       (uint64_t)((unsigned __int128)value * from / whole);
}

struct traffic_sum traffic_part(const struct profile_traffic *row, uint32_t first_slice, uint32_t end_slice)
{
	uint64_t whole = row->last_slice - row->first_slice + 1,
		 from = min_u64(excess_u64(first_slice, row->first_slice), whole),
		 to = min_u64(excess_u64(end_slice, row->first_slice), whole),
		 count = part_of(row->count, from, to, whole);
	if (row->subject == MPI_OF_CALLS)
		return (struct traffic_sum){ count, part_of(row->time_ns, from, to, whole),
					     .has_sampled_time = row->key };
	return (struct traffic_sum){ 0, 0, count, part_of(row->sent_bytes, from, to, whole),
				     part_of(row->received_bytes, from, to, whole) };
}

void traffic_spread(const struct view *view, uint32_t thread, uint32_t step, struct traffic_sum *sums)
{
	VEC_EACH(row, view->profile->threads.at[thread].traffic.list) {
		if (row->subject == MPI_OF_PEER)
			continue;
		for (uint32_t i = (uint32_t)excess_u64(row->first_slice, view->first_slice) / step, first;
		     (first = view->first_slice + i * step) < MIN(view->end_slice, row->last_slice + 1);
		     i++) {
			struct traffic_sum part =
				traffic_part(row, first, MIN(first + step, view->end_slice));
			traffic_sum_add(&sums[i], &part);
		}
	}
}

uint32_t traffic_site_location(const struct traffic *traffic, const struct view *view, uint32_t node)
{
	uint32_t caller = view->profile->nodes.at[node].parent;
	return traffic->function_by_node[node] == MPI_FUNCTION_COUNT || caller == PROFILE_ROOT
		       ? PROFILE_NONE
		       : view->profile->nodes.at[view->owner[caller]].location;
}

uint32_t traffic_pairs_of(const struct profile *profile, uint32_t thread, const struct profile_traffic *row,
			  const struct traffic_sum *sum, struct traffic_pair pairs[2])
{
	if (row->key == MPI_UNKNOWN_KEY)
		return 0;
	uint32_t own = profile->threads.at[thread].rank, count = 0,
		 rank = own == PROFILE_NONE ? 0 : profile->ranks.at[own].number;
	bool only_gets = sum->received_bytes && !sum->sent_bytes;
	if (!only_gets)
		pairs[count++] = (struct traffic_pair){ rank, row->key, sum->messages, sum->sent_bytes };
	if (sum->received_bytes)
		pairs[count++] = (struct traffic_pair){ row->key, rank, only_gets ? sum->messages : 0,
							sum->received_bytes };
	return count;
}

static void pair_add(struct gathering *gathering, const struct traffic_pair *pair)
{
	struct traffic *traffic = gathering->traffic;
	uint32_t id = index_intern(&gathering->pairs, pair->from, pair->to, traffic->pairs.count);
	if (id == traffic->pairs.count)
		VEC_PUSH(traffic->pairs, { pair->from, pair->to });
	traffic->pairs.at[id].messages += pair->messages;
	traffic->pairs.at[id].bytes += pair->bytes;
}

// `size_class` is that of the messages, if there are any.
static void call_add(struct gathering *gathering, uint32_t thread, uint32_t node,
		     const struct traffic_sum *sum, uint32_t size_class)
{
	struct traffic *traffic = gathering->traffic;
	enum mpi_function function = traffic->function_by_node[node];
	uint32_t location = traffic_site_location(traffic, gathering->view, node);
	if (location == PROFILE_NONE)
		return;
	uint32_t own = index_intern(&gathering->functions, function, 0, traffic->functions.count),
		 place = index_intern(&gathering->sites, location, function, traffic->sites.count);
	if (own == traffic->functions.count)
		VEC_PUSH(traffic->functions, { function });
	if (place == traffic->sites.count)
		VEC_PUSH(traffic->sites, { location, function });
	enum mpi_kind kind = mpi_function_kind(function);
	struct traffic_site *site = &traffic->sites.at[place];
	struct traffic_sum *sums[] = { &traffic->total, &traffic->kinds[kind],
				       &traffic->functions.at[own].sum, &site->sum,
				       &traffic->threads[thread] };
	for (size_t i = 0; i < COUNT_OF(sums); i++)
		traffic_sum_add(sums[i], sum);
	traffic->setup_ns[thread] += kind == MPI_KIND_SETUP ? sum->time_ns : 0;
	if (size_class < TRAFFIC_SIZE_CLASSES)
		traffic->functions.at[own].sizes[size_class] += sum->messages;
	if (size_class < g_bit_storage(TRAFFIC_SMALL_BYTES) && sum->sent_bytes) {
		site->small_sends += sum->messages;
		site->small_bytes += sum->sent_bytes;
	}
}

static void rows_add(struct gathering *gathering, uint32_t thread)
{
	const struct view *view = gathering->view;
	VEC_EACH(row, view->profile->threads.at[thread].traffic.list) {
		struct traffic_sum sum = traffic_part(row, view->first_slice, view->end_slice);
		if (traffic_sum_is_empty(&sum))
			continue;
		if (row->subject != MPI_OF_PEER) {
			call_add(gathering, thread, row->node, &sum, row->key);
			continue;
		}
		struct traffic_pair pairs[2];
		for (uint32_t i = traffic_pairs_of(view->profile, thread, row, &sum, pairs); i--;)
			pair_add(gathering, &pairs[i]);
	}
}

// What MPI calls of itself, as its Fortran does of its C, is left out.
static void counted_calls_add(struct gathering *gathering, uint32_t thread)
{
	const struct view *view = gathering->view;
	const struct profile *profile = view->profile;
	uint32_t metric = profile_metric_find(profile, "calls");
	VEC_EACH(cost, profile->threads.at[thread].costs.list) {
		uint32_t caller = profile->nodes.at[cost->node].parent;
		if (cost->metric != metric ||
		    gathering->traffic->function_by_node[cost->node] == MPI_FUNCTION_COUNT ||
		    caller == PROFILE_ROOT)
			continue;
		uint32_t module = profile->functions.at[view_location_of(view, caller)->function].module;
		if (module == PROFILE_NONE || !symbols_is_mpi_library(profile->modules.at[module].path))
			call_add(gathering, thread, cost->node, &(struct traffic_sum){ cost->value },
				 MPI_UNKNOWN_KEY);
	}
}

static void functions_mark(struct traffic *traffic, const struct view *view)
{
	const struct profile *profile = view->profile;
	g_autofree uint16_t *by_function = g_new(uint16_t, profile->functions.count + 1);
	for (uint32_t i = 0; i < profile->functions.count; i++) {
		const struct profile_function *function = &profile->functions.at[i];
		bool may_be = function->module == PROFILE_NONE ||
			      symbols_is_mpi_library(profile->modules.at[function->module].path);
		by_function[i] = (uint16_t)(may_be ? mpi_function_find(function->name) : MPI_FUNCTION_COUNT);
	}
	traffic->function_by_node[PROFILE_ROOT] = MPI_FUNCTION_COUNT;
	for (uint32_t node = 1; node < profile->nodes.count; node++)
		traffic->function_by_node[node] = by_function[view_location_of(view, node)->function];
}

static int by_sum(const struct traffic_sum *a, const struct traffic_sum *b)
{
	return compare_u64(b->time_ns, a->time_ns) ?: compare_u64(b->calls, a->calls);
}

static int by_function_time(const void *first, const void *second)
{
	const struct traffic_function *a = first, *b = second;
	return by_sum(&a->sum, &b->sum) ?: compare_u64(a->function, b->function);
}

static int by_site_time(const void *first, const void *second)
{
	const struct traffic_site *a = first, *b = second;
	return by_sum(&a->sum, &b->sum) ?: compare_u64(a->location, b->location);
}

static int by_ranks(const void *first, const void *second)
{
	const struct traffic_pair *a = first, *b = second;
	return compare_u64(a->from, b->from) ?: compare_u64(a->to, b->to);
}

void traffic_init(struct traffic *traffic, const struct view *view)
{
	const struct profile *profile = view->profile;
	*traffic = (struct traffic){ .threads = g_new0(struct traffic_sum, profile->threads.count + 1),
				     .setup_ns = g_new0(uint64_t, profile->threads.count + 1),
				     .function_by_node = g_new(uint16_t, profile->nodes.count) };
	struct gathering gathering = { traffic, view };
	functions_mark(traffic, view);
	for (uint32_t thread = 0; profile->ranks.count && thread < profile->threads.count; thread++)
		if (view->shows_thread[thread])
			(view->is_count ? counted_calls_add : rows_add)(&gathering, thread);
	index_deinit(&gathering.functions);
	index_deinit(&gathering.sites);
	index_deinit(&gathering.pairs);
	VEC_SORT(traffic->functions, by_function_time);
	VEC_SORT(traffic->sites, by_site_time);
	VEC_SORT(traffic->pairs, by_ranks);
}

void traffic_deinit(struct traffic *traffic)
{
	VEC_FREE(traffic->functions);
	VEC_FREE(traffic->sites);
	VEC_FREE(traffic->pairs);
	g_free(traffic->threads);
	g_free(traffic->setup_ns);
	g_free(traffic->function_by_node);
}
