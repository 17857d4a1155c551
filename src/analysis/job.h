// A view as an MPI job: its ranks, its hosts and its efficiency. A profile of a plain program has no ranks.
#pragma once

#include "analysis/traffic.h"

struct job_rank {
	const struct profile_rank *row; // the first with its number
	VEC(uint32_t) threads;		// that the view shows
	struct traffic_sum mpi;
	// Its time between MPI's start and end, and the part of that outside MPI. Where several threads call
	// MPI, each is their mean. In a count, the second is its instructions.
	uint64_t span_ns, useful_ns;
	uint64_t peak_resident_bytes; // of its largest process
};

struct job_host {
	const struct profile_host *row;
	GString *ranks;
	uint64_t peak_resident_bytes; // of its ranks together; a page that they share counts for each
};

struct job {
	const struct view *view;
	uint32_t size; // with ranks that are not in the view
	struct traffic traffic;
	VEC(struct job_rank) ranks; // by number
	struct costs rank_costs;
	VEC(struct job_host) hosts;
	// As the POP centre defines them: mean over highest useful time; that over the longest span; their
	// product.
	double load_balance, communication_efficiency, parallel_efficiency;
};

void job_init(struct job *job, const struct view *view);
void job_deinit(struct job *job);
// Whether a thread's time stands for its rank's.
bool job_thread_leads(const struct job *job, uint32_t thread);
// The set of ranks that ended in this state, and by this signal. The caller frees it.
char *job_ranks_ended(const struct profile *profile, const char *state, uint32_t signal);
