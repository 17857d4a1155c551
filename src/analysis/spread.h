// How a cost differs over a job's ranks.
#pragma once

#include "analysis/job.h"

struct spread {
	uint64_t min, mean, max;
	// The ranks that stand out from the median by more than sampling could explain, as sets; or NULL.
	char *high, *low;
};

enum spread_subject {
	SPREAD_LINES,	  // by location, with the libraries that each calls
	SPREAD_FUNCTIONS, // with all that each calls
};

struct spreads {
	struct spread *at; // NULL with fewer than two ranks
	uint32_t count;
};

void spreads_init(struct spreads *spreads, const struct job *job, enum spread_subject subject);
void spreads_deinit(struct spreads *spreads);
// `values` are exact, one for each of the job's ranks.
void spread_init(struct spread *spread, const struct job *job, const uint64_t *values);
void spread_deinit(struct spread *spread);
