// The user's own lines, each charged with the libraries that it called. Without lines, the functions.
#pragma once

#include "analysis/view.h"

#define SPOTS_WORKING (ACTIVITIES_ON_CPU & ~(ACTIVITIES_OPENMP | ACTIVITIES_IN_MPI))

struct spot {
	uint32_t location;
	uint64_t amount;
	uint32_t callee; // the library function that took most of it, or PROFILE_NONE
	uint64_t callee_amount;
};

struct spots {
	VEC(struct spot) list; // highest first
};

// Counts the time of a set of activities, one bit each. A count has no activities.
void spots_init(struct spots *spots, const struct view *view, unsigned activities);
void spots_deinit(struct spots *spots);
// The function with most cost of its own among those that a spot's callee runs, the callee too.
struct spot spot_within(const struct view *view, const struct spot *spot);
