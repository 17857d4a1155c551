// A heap's size over time, and the lines behind it.
#include "analysis/heap.h"

static uint32_t slices_per_step(const struct view *view, uint32_t count)
{
	return (view->end_slice - 1) / count + 1;
}

uint32_t heap_use_steps(const struct view *view, uint32_t wanted)
{
	return (view->end_slice - 1) / slices_per_step(view, wanted) + 1;
}

uint64_t heap_use_step_ns(const struct view *view, uint32_t count)
{
	return slices_per_step(view, count) * profile_fact_number(view->profile, "slice_ns");
}

uint64_t *heap_use_over_time(const struct view *view, uint32_t thread, uint32_t count)
{
	uint64_t *heights = g_new0(uint64_t, count);
	uint32_t metric = profile_metric_find(view->profile, "heap_bytes");
	VEC_EACH(cost, view->profile->threads.at[thread].costs.list) {
		uint32_t step = MIN(cost->slice / slices_per_step(view, count), count - 1);
		if (cost->metric == metric)
			heights[step] = max_u64(heights[step], cost->value);
	}
	return heights;
}

uint32_t *heap_lines_by(const struct view *view, const char *metric)
{
	uint32_t position = profile_metric_find(view->profile, metric);
	return view_rank(view->location_charged,
			 position == PROFILE_NONE ? 0 : view->profile->locations.count,
			 position == PROFILE_NONE ? 0 : COST_METRICS + position);
}

uint64_t heap_line_amount(const struct view *view, uint32_t location, const char *metric)
{
	return view_metric(view, costs_row(view->location_charged, location), metric);
}

static int by_peak(const void *first, const void *second)
{
	const struct profile_heap_process *a = *(const void *const *)first, *b = *(const void *const *)second;
	return compare_u64(b->peak_bytes, a->peak_bytes) ?: compare_u64(a->thread, b->thread);
}

void heap_processes_rank(struct heap_report *report)
{
	VEC_SORT(report->processes, by_peak);
}
