// A view's costs over time.
#pragma once

#include "analysis/spread.h"

struct timeline {
	uint32_t count;
	uint32_t slices_per_row;
	struct costs rows; // a level, such as memory, has its highest sum over processes
};

void timeline_init(struct timeline *timeline, const struct view *view, uint32_t max_rows);
void timeline_deinit(struct timeline *timeline);
// When a row starts, from the start of the run. Row `count` gives the end.
uint64_t timeline_time_ns(const struct timeline *timeline, const struct view *view, uint32_t row);
// The most memory that any one process of the run held.
uint64_t timeline_peak_resident_bytes(const struct view *view);

// A job's MPI calls, for each row of a timeline.
struct timeline_job {
	uint32_t count;
	struct traffic_sum *sums;
	struct spread *times; // in MPI, over the ranks
};

void timeline_job_init(struct timeline_job *mpi, const struct timeline *timeline, const struct job *job);
void timeline_job_deinit(struct timeline_job *mpi);
