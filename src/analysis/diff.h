// What changed from one run to another. Arrays of two hold the old, then the new.
#pragma once

#include "analysis/view.h"

struct change {
	uint64_t amounts[2];
	double noise; // a change no larger than this may be chance; 0 for exact figures
};

struct diff_function {
	uint32_t ids[2]; // PROFILE_NONE in a run that lacks it
	struct change self, total;
};

struct diff_line {
	uint32_t locations[2]; // PROFILE_NONE in a run where it has no cost
	uint32_t numbers[2];   // 0 where it is not known to be
	struct change self;    // with the libraries that it calls
	char *text;	       // the new one, else the old; or NULL
};

struct diff {
	const struct view *views[2];
	const char *measure; // a metric's name, or "time_s"
	struct change total;
	VEC(struct diff_function) functions; // the largest change first
	VEC(struct diff_line) lines;
	GPtrArray *notes; // what else differs between the runs
};

// Fails if the runs do not measure the same thing. Deinit the diff even then.
bool diff_init(struct diff *diff, const struct view *old, const struct view *new, struct error *err);
void diff_deinit(struct diff *diff);

static inline double change_size(const struct change *change)
{
	return (double)(int64_t)(change->amounts[1] - change->amounts[0]);
}

static inline bool change_is_significant(const struct change *change)
{
	return change_size(change) > change->noise || -change_size(change) > change->noise;
}

// diff_gate.c
void diff_notes_add(struct diff *diff);
// Whether the cost of the whole run, or of a function with all that it calls, has risen by at most `limit` of
// itself. Leaves a sentence in `verdict` either way. A run that did not finish well never passes,
// and neither does a limit below the noise.
bool diff_gate(const struct diff *diff, const char *function, double limit, struct error *verdict);
