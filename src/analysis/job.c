#include "analysis/job.h"

#include <string.h>

#include "base/set.h"

static int by_number(const void *first, const void *second)
{
	const struct profile_rank *a = *(const void *const *)first, *b = *(const void *const *)second;
	return compare_u64(a->number, b->number) ?: (a > b) - (a < b);
}

// The caller frees the list.
static const struct profile_rank **ranks_sorted(const struct profile *profile)
{
	const struct profile_rank **rows = g_new0(const struct profile_rank *, profile->ranks.count + 1);
	for (uint32_t i = 0; i < profile->ranks.count; i++)
		rows[i] = &profile->ranks.at[i];
	qsort(rows, profile->ranks.count, sizeof(void *), by_number);
	return rows;
}

char *job_ranks_ended(const struct profile *profile, const char *state, uint32_t signal)
{
	g_autofree const struct profile_rank **rows = ranks_sorted(profile);
	GString *set = g_string_new(NULL);
	for (const struct profile_rank **row = rows; row < rows + profile->ranks.count; row++)
		if (strcmp((*row)->state, state) == 0 && (*row)->signal == signal)
			set_append(set, (*row)->number);
	return g_string_free(set, false);
}

static void ranks_make(struct job *job)
{
	const struct profile *profile = job->view->profile;
	g_autofree const struct profile_rank **rows = ranks_sorted(profile);
	g_autofree uint32_t *positions = g_new0(uint32_t, profile->ranks.count + 1);
	for (const struct profile_rank **row = rows; row < rows + profile->ranks.count; row++) {
		if (row == rows || row[-1]->number != (*row)->number)
			VEC_PUSH(job->ranks, { *row });
		positions[*row - profile->ranks.at] = job->ranks.count - 1;
		job->size = MAX(job->size, (*row)->number + 1);
	}
	for (uint32_t thread = 0; thread < profile->threads.count; thread++)
		if (job->view->shows_thread[thread] && profile->threads.at[thread].rank != PROFILE_NONE)
			VEC_PUSH(job->ranks.at[positions[profile->threads.at[thread].rank]].threads, thread);
	uint32_t kept = 0;
	VEC_EACH(rank, job->ranks)
		if (rank->threads.count)
			job->ranks.at[kept++] = *rank;
	job->ranks.count = kept;
}

// Those that call MPI. In a job that does not, the main threads.
bool job_thread_leads(const struct job *job, uint32_t thread)
{
	const struct traffic_sum *own = &job->traffic.threads[thread];
	return own->calls || own->time_ns || job->view->profile->threads.at[thread].traffic.list.count ||
	       (!job->traffic.functions.count &&
		strcmp(job->view->profile->threads.at[thread].role, "main") == 0);
}

static void rank_sum(struct job *job, struct job_rank *rank)
{
	const struct view *view = job->view;
	uint32_t position = (uint32_t)(rank - job->ranks.at);
	uint64_t active_ns = 0, sampled_mpi_ns = 0, setup_ns = 0, first_ns = UINT64_MAX, last_ns = 0;
	VEC_EACH(thread, rank->threads) {
		const struct profile_thread *row = &view->profile->threads.at[*thread];
		costs_add(job->rank_costs, position, costs_row(view->threads, *thread));
		traffic_sum_add(&rank->mpi, &job->traffic.threads[*thread]);
		rank->peak_resident_bytes = max_u64(rank->peak_resident_bytes, row->peak_resident_bytes);
		if (!job_thread_leads(job, *thread))
			continue;
		active_ns += costs_row(view->threads, *thread)[COST_MAIN];
		sampled_mpi_ns += view_activities(view, costs_row(view->threads, *thread), ACTIVITIES_IN_MPI);
		setup_ns += job->traffic.setup_ns[*thread];
		first_ns = min_u64(first_ns, max_u64(row->start_ns, view->from_ns));
		last_ns = max_u64(last_ns, min_u64(row->end_ns, view->to_ns));
	}
	rank->span_ns = excess_u64(min_u64(excess_u64(last_ns, first_ns), active_ns), setup_ns);
	double outside = (double)excess_u64(active_ns, rank->mpi.time_ns ?: sampled_mpi_ns) /
			 (double)max_u64(excess_u64(active_ns, setup_ns), 1);
	rank->useful_ns = view->is_count ? costs_row(job->rank_costs, position)[COST_MAIN]
					 : (uint64_t)(outside * (double)rank->span_ns);
}

static void efficiencies_find(struct job *job)
{
	double sum = 0, highest = 0, longest = 0;
	VEC_EACH(rank, job->ranks) {
		sum += (double)rank->useful_ns;
		highest = MAX(highest, (double)rank->useful_ns);
		longest = MAX(longest, (double)rank->span_ns);
	}
	job->load_balance = highest > 0 ? sum / job->ranks.count / highest : 1;
	job->communication_efficiency = longest > 0 ? highest / longest : 1;
	job->parallel_efficiency = job->load_balance * job->communication_efficiency;
}

// A peak may fall between two readings, so no host is given less than its largest rank's.
static void hosts_make(struct job *job)
{
	const struct view *view = job->view;
	const struct profile *profile = view->profile;
	uint32_t metric = profile_metric_find(profile, "resident_bytes"),
		 slice_count = view->end_slice - view->first_slice;
	g_autofree uint64_t *levels = g_new0(uint64_t, (size_t)profile->hosts.count *slice_count + 1);
	struct index positions = {};
	VEC_EACH(rank, job->ranks) {
		uint32_t id = index_intern(&positions, rank->row->host, 0, job->hosts.count);
		if (id == job->hosts.count)
			VEC_PUSH(job->hosts, { &profile->hosts.at[rank->row->host], g_string_new(NULL) });
		struct job_host *host = &job->hosts.at[id];
		set_append(host->ranks, rank->row->number);
		uint64_t peak = max_u64(host->peak_resident_bytes, rank->peak_resident_bytes);
		VEC_EACH(thread, rank->threads)
			VEC_EACH(cost, profile->threads.at[*thread].costs.list)
				if (cost->metric == metric && cost->slice - view->first_slice < slice_count)
					peak = max_u64(peak, levels[(size_t)id * slice_count + cost->slice -
								    view->first_slice] += cost->value);
		host->peak_resident_bytes = peak;
	}
	index_deinit(&positions);
}

void job_init(struct job *job, const struct view *view)
{
	*job = (struct job){ .view = view, .size = (uint32_t)profile_fact_number(view->profile, "ranks") };
	traffic_init(&job->traffic, view);
	ranks_make(job);
	job->rank_costs = costs_make(view, job->ranks.count);
	VEC_EACH(rank, job->ranks)
		rank_sum(job, rank);
	efficiencies_find(job);
	hosts_make(job);
}

void job_deinit(struct job *job)
{
	traffic_deinit(&job->traffic);
	VEC_EACH(rank, job->ranks)
		VEC_FREE(rank->threads);
	VEC_FREE(job->ranks);
	VEC_EACH(host, job->hosts)
		g_string_free(host->ranks, true);
	VEC_FREE(job->hosts);
	g_free(job->rank_costs.at);
}
