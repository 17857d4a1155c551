// Joins the profiles of a job's ranks and hosts into one. The result can be joined again.
//
// They share a timeline through the wall clock. Their slices are a power of two long and start at multiples
// of that since 1970, so that finer slices fall wholly into coarser ones.
#pragma once

#include "profile/builder.h"

// Times since 1970.
struct profile_span {
	uint64_t zero_ns;	    // when the run began
	uint64_t start_ns, stop_ns; // what was recorded
	uint64_t end_ns;
	uint64_t slice_ns;
};

struct profile_combination {
	struct profile_builder builder;
	struct index modules, instructions, ranks;
	VEC(struct profile_piece) pieces;
};

// Widens `whole`, which may be all zeros, to cover `part`.
void profile_span_include(struct profile_span *whole, const struct profile_span *part);
// Chooses slices for a job of this many ranks, no finer than they are, and moves the start back to one's
// edge.
void profile_span_align(struct profile_span *span, uint64_t rank_count);
void profile_span_store(struct profile *profile, const struct profile_span *span);
// Makes the threads from `first_thread` on a rank, which the profile's facts describe.
void profile_rank_add(struct profile *profile, uint32_t number, uint32_t first_thread, const char *state);

// `profile` is from profile_init().
void profile_combination_init(struct profile_combination *combination, struct profile *profile);
// Takes the costs out of `part`. A rank that is there already is passed over. The first part's facts win.
void profile_combination_add(struct profile_combination *combination, struct profile *part);
// Puts all on one timeline, and deinits the combination.
void profile_combination_finish(struct profile_combination *combination);
