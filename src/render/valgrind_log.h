// The totals that Callgrind and Cachegrind print at the end, under the labels that scripts look for.
#pragma once

#include <stdio.h>

#include "analysis/view.h"

struct valgrind_totals {
	uint64_t of[13];
};

void valgrind_totals_add(struct valgrind_totals *totals, const struct view *view);
void valgrind_log_write(FILE *log, const struct profile *profile, uint32_t pid, bool is_cachegrind,
			const struct valgrind_totals *sums);
