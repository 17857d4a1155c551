// The machine code behind a profile: which instruction a sample belongs to, and the listings it keeps.
#pragma once

#include "base/activity.h"
#include "merge/places.h"

struct code {
	struct places *places;
	VEC(struct code_function) functions;
	struct index function_by_start;
};

void code_init(struct code *code, struct places *places);
void code_deinit(struct code *code);

// The place of the instruction that took the time, for a running thread that was found at `place`.
uint32_t code_blame(struct code *code, uint32_t place, enum activity activity);
// The profile's row for the instruction at a place, or PROFILE_NONE if its bytes are not to be had.
uint32_t code_instruction(struct code *code, uint32_t place);
// Adds the instructions around a place, so that its loop can be shown and analysed.
void code_list_around(struct code *code, uint32_t place);
