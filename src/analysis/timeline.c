#include "analysis/timeline.h"

void timeline_init(struct timeline *timeline, const struct view *view, uint32_t max_rows)
{
	const struct profile *profile = view->profile;
	uint32_t slice_count = view->end_slice - view->first_slice,
		 per_row = (slice_count - 1) / max_rows + 1;
	*timeline =
		(struct timeline){ (slice_count - 1) / per_row + 1, per_row, costs_make(view, slice_count) };
	struct costs slices = costs_make(view, slice_count);
	for (uint32_t thread = 0; thread < profile->threads.count; thread++)
		VEC_EACH(cost, profile->threads.at[thread].costs.list)
			if ((view->shows_thread[thread] || profile->metrics.at[cost->metric].is_level) &&
			    cost->slice - view->first_slice < slice_count)
				view_cost_add(view, costs_row(slices, cost->slice - view->first_slice), cost);
	for (uint32_t slice = 0; slice < slice_count; slice++) {
		uint64_t *row = costs_row(timeline->rows, slice / per_row);
		for (uint32_t i = 0; i < slices.width; i++) {
			uint64_t value = costs_row(slices, slice)[i];
			row[i] = i >= COST_METRICS && profile->metrics.at[i - COST_METRICS].is_level
					 ? max_u64(row[i], value)
					 : row[i] + value;
		}
	}
	g_free(slices.at);
}

void timeline_deinit(struct timeline *timeline)
{
	g_free(timeline->rows.at);
}

uint64_t timeline_time_ns(const struct timeline *timeline, const struct view *view, uint32_t row)
{
	uint64_t row_ns = timeline->slices_per_row * profile_fact_number(view->profile, "slice_ns");
	return min_u64(view->from_ns + row * row_ns, view->to_ns);
}

uint64_t timeline_peak_resident_bytes(const struct view *view)
{
	uint64_t peak = 0;
	VEC_EACH(thread, view->profile->threads)
		peak = max_u64(peak, thread->peak_resident_bytes);
	return peak;
}

void timeline_job_init(struct timeline_job *mpi, const struct timeline *timeline, const struct job *job)
{
	uint32_t count = timeline->count;
	*mpi = (struct timeline_job){ count, g_new0(struct traffic_sum, count),
				      g_new0(struct spread, count) };
	g_autofree uint64_t *times_ns =
		g_new0(uint64_t, (size_t)count * job->ranks.count + 1); // by row, then rank
	for (uint32_t rank = 0; rank < job->ranks.count; rank++) {
		g_autofree struct traffic_sum *own = g_new0(struct traffic_sum, count);
		VEC_EACH(thread, job->ranks.at[rank].threads)
			traffic_spread(job->view, *thread, timeline->slices_per_row, own);
		for (uint32_t row = 0; row < count; row++) {
			traffic_sum_add(&mpi->sums[row], &own[row]);
			times_ns[(size_t)row * job->ranks.count + rank] = own[row].time_ns;
		}
	}
	for (uint32_t row = 0; row < count; row++)
		spread_init(&mpi->times[row], job, times_ns + (size_t)row * job->ranks.count);
}

void timeline_job_deinit(struct timeline_job *mpi)
{
	for (uint32_t row = 0; row < mpi->count; row++)
		spread_deinit(&mpi->times[row]);
	g_free(mpi->times);
	g_free(mpi->sums);
}
