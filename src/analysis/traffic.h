// A view's MPI calls. The figures are exact for the whole run. A counter is read now and then, so at the edge
// of a time range its gain is split in proportion. A count has calls only.
#pragma once

#include "analysis/view.h"
#include "spool/mpi.h"

#define TRAFFIC_SIZE_CLASSES 65 // class N holds sizes of N bits
#define TRAFFIC_SMALL_BYTES 1024

struct traffic_sum {
	uint64_t calls, time_ns, messages, sent_bytes, received_bytes;
	bool has_sampled_time; // of polls too many to time
};

struct traffic_function {
	enum mpi_function function;
	struct traffic_sum sum;
	uint64_t sizes[TRAFFIC_SIZE_CLASSES]; // messages
};

struct traffic_site {
	uint32_t location;
	enum mpi_function function;
	struct traffic_sum sum;
	uint64_t small_sends, small_bytes; // under TRAFFIC_SMALL_BYTES each
};

struct traffic_pair {
	uint32_t from, to;
	uint64_t messages, bytes;
};

struct traffic {
	struct traffic_sum total, kinds[MPI_KIND_COUNT];
	VEC(struct traffic_function) functions; // most time first, as are sites
	VEC(struct traffic_site) sites;
	VEC(struct traffic_pair) pairs; // by sender, then receiver
	struct traffic_sum *threads;
	uint64_t *setup_ns;	    // by thread
	uint16_t *function_by_node; // MPI_FUNCTION_COUNT for a node that is not one
};

void traffic_init(struct traffic *traffic, const struct view *view);
void traffic_deinit(struct traffic *traffic);
void traffic_sum_add(struct traffic_sum *sum, const struct traffic_sum *more);
static inline bool traffic_sum_is_empty(const struct traffic_sum *sum)
{
	return !(sum->calls | sum->time_ns | sum->messages | sum->sent_bytes | sum->received_bytes);
}
// The user's line that made the call at `node`; PROFILE_NONE if that is no MPI function with a caller.
uint32_t traffic_site_location(const struct traffic *traffic, const struct view *view, uint32_t node);
// Who sent to whom, in `sum` of a thread's row of a peer. Returns how many pairs it filled.
uint32_t traffic_pairs_of(const struct profile *profile, uint32_t thread, const struct profile_traffic *row,
			  const struct traffic_sum *sum, struct traffic_pair pairs[2]);
// What a row has from `first_slice` to just before `end_slice`. The parts of a row add up to it.
struct traffic_sum traffic_part(const struct profile_traffic *row, uint32_t first_slice, uint32_t end_slice);
// Adds a thread's calls to `sums`, one for each `step` slices of the view.
void traffic_spread(const struct view *view, uint32_t thread, uint32_t step, struct traffic_sum *sums);
