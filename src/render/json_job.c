// The JSON of an MPI job.
#include "analysis/verdict.h"
#include "render/json_values.h"

json_t *json_of_spread(const struct view *view, const struct spread *spread)
{
	json_t *object = json_object(), *(*amount_of)(uint64_t) = view->is_count ? integer_of : seconds_of;
	put(object, view->is_count ? "min" : "min_s", amount_of(spread->min));
	put(object, view->is_count ? "mean" : "mean_s", amount_of(spread->mean));
	put(object, view->is_count ? "max" : "max_s", amount_of(spread->max));
	put(object, "high", text_of(spread->high));
	put(object, "low", text_of(spread->low));
	return object;
}

void json_put_traffic(json_t *object, const struct view *view, const struct traffic_sum *sum)
{
	put(object, "calls", integer_of(sum->calls));
	if (view->is_count)
		return;
	put(object, "time_s", seconds_of(sum->time_ns));
	put(object, "time_is_sampled", sum->has_sampled_time ? json_true() : NULL);
	put(object, "messages", integer_of(sum->messages));
	put(object, "bytes_sent", integer_of(sum->sent_bytes));
	put(object, "bytes_received", integer_of(sum->received_bytes));
}

void json_put_verdict(json_t *object, const struct job *job)
{
#define AS_NAME(id, name, words, verdict, advice) name,
	static const char *const names[] = { SHARES(AS_NAME) };
	if (job->view->is_count)
		return;
	struct verdict verdict = verdict_of(job);
	json_t *shares = json_object();
	for (enum share share = 0; share < SHARE_COUNT; share++)
		put(shares, names[share], json_real(verdict.shares[share]));
	put(object, "verdict", text_of(verdict.bound));
	put(object, "advice", text_of(verdict.advice));
	put(object, "shares", shares);
}

static json_t *sizes_of(const struct traffic_function *function)
{
	json_t *list = NULL;
	for (unsigned bits = 0; bits < TRAFFIC_SIZE_CLASSES - 1; bits++)
		if (function->sizes[bits])
			json_array_append_new(list = list ?: json_array(),
					      json_pack("{sososo}", "min_bytes",
							integer_of((UINT64_C(1) << bits) / 2), "max_bytes",
							integer_of((UINT64_C(1) << bits) - 1), "messages",
							integer_of(function->sizes[bits])));
	return list;
}

static json_t *calls_of(const struct job *job)
{
#define AS_KIND_NAME(id, name, words) name,
	static const char *const kinds[] = { MPI_KINDS(AS_KIND_NAME) };
	json_t *list = json_array();
	VEC_EACH(function, job->traffic.functions) {
		json_t *row = json_pack("{ssss}", "name", mpi_function_name(function->function), "kind",
					kinds[mpi_function_kind(function->function)]);
		json_put_traffic(row, job->view, &function->sum);
		put(row, "sizes", sizes_of(function));
		json_array_append_new(list, row);
	}
	return list;
}

static json_t *sites_of(const struct job *job)
{
	json_t *list = json_array();
	VEC_EACH(site, job->traffic.sites) {
		json_t *row = json_of_frame(job->view, site->location);
		put(row, "name", text_of(mpi_function_name(site->function)));
		json_put_traffic(row, job->view, &site->sum);
		json_array_append_new(list, row);
	}
	return list;
}

static json_t *matrix_of(const struct job *job)
{
	json_t *list = json_array();
	VEC_EACH(pair, job->traffic.pairs)
		json_array_append_new(list,
				      json_pack("{sosososo}", "from", integer_of(pair->from), "to",
						integer_of(pair->to), "messages", integer_of(pair->messages),
						"bytes", integer_of(pair->bytes)));
	return list;
}

static json_t *known(uint64_t value)
{
	return value ? integer_of(value) : NULL;
}

static json_t *ranks_of(const struct job *job)
{
	const struct view *view = job->view;
	json_t *list = json_array();
	VEC_EACH(rank, job->ranks) {
		json_t *row = json_pack("{sosososo}", "rank", integer_of(rank->row->number), "host",
					text_of(view->profile->hosts.at[rank->row->host].name), "command",
					text_of(rank->row->command), "state", text_of(rank->row->state)),
		       *mpi = json_object();
		put(row, "exit_code", known(rank->row->exit_code));
		put(row, "signal", known(rank->row->signal));
		put(row, "peak_resident_bytes", known(rank->peak_resident_bytes));
		put(row, "useful_s", view->is_count ? NULL : seconds_of(rank->useful_ns));
		put(row, "total",
		    json_of_cost(view, costs_row(job->rank_costs, (uint32_t)(rank - job->ranks.at))));
		json_put_traffic(mpi, view, &rank->mpi);
		put(row, "mpi", mpi);
		json_array_append_new(list, row);
	}
	return list;
}

static json_t *hosts_of(const struct job *job)
{
	json_t *list = json_array();
	VEC_EACH(host, job->hosts)
		json_array_append_new(
			list, json_pack("{sososo*so*so*so*}", "name", text_of(host->row->name), "ranks",
					text_of(host->ranks->str), "cpus", known(host->row->cpus),
					"peak_resident_bytes", known(host->peak_resident_bytes),
					"memory_used_bytes", known(host->row->memory_used_bytes),
					"memory_limit_bytes", known(host->row->memory_limit_bytes)));
	return list;
}

json_t *json_of_job(const struct job *job)
{
	const struct view *view = job->view;
	if (!view->profile->ranks.count && !job->size)
		return NULL;
	json_t *object = json_object(), *total = json_object();
	put(object, "ranks", integer_of(job->size));
	put(object, "recorded_ranks", text_of(profile_fact(view->profile, "wanted_ranks")));
	put(object, "missing_ranks", text_of(profile_fact(view->profile, "missing_ranks")));
	put(object, "load_balance", json_real(job->load_balance));
	if (!view->is_count) {
		put(object, "communication_efficiency", json_real(job->communication_efficiency));
		put(object, "parallel_efficiency", json_real(job->parallel_efficiency));
	}
	json_put_traffic(total, view, &job->traffic.total);
	put(object, "total", total);
	put(object, "calls", calls_of(job));
	put(object, "sites", sites_of(job));
	put(object, "matrix", view->is_count ? NULL : matrix_of(job));
	put(object, "by_rank", ranks_of(job));
	put(object, "hosts", hosts_of(job));
	return object;
}
