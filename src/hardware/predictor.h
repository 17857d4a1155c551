// Foretells which block of code follows a branch, about as well as a recent core: from the longest history of
// branches that it has seen lead somewhere before.
#pragma once

#include "base/util.h"

#define PREDICTOR_TABLES 4
#define PREDICTOR_ROWS 8192

// All zeros is a new one.
struct predictor {
	uint64_t histories[PREDICTOR_TABLES]; // hashes of none, and of ever more, of the last branches
	struct predictor_row {
		uint32_t next;
		uint16_t check, trust;
	} rows[PREDICTOR_TABLES][PREDICTOR_ROWS];
};

// Returns what it would have guessed, or 0 if it has not met the branch. `next` is not 0.
uint32_t predictor_learn(struct predictor *predictor, uint32_t branch, uint32_t next);
