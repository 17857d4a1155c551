// The files of Callgrind and Cachegrind, as Valgrind's manual gives their formats.
#pragma once

#include <stdio.h>

#include "analysis/view.h"

struct callgrind_style {
	bool is_cachegrind; // no calls, objects or compression
	bool has_addresses, has_lines;
	bool compresses_names, compresses_positions;
	uint32_t pid, part, thread; // for the header, where not 0
};

// A sampled profile's event is microseconds. Where calls were not counted, each is given as one.
void callgrind_write(FILE *file, const struct view *view, const struct callgrind_style *style);
