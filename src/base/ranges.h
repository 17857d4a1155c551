// Address ranges that may nest or overlap, flattened so that a look-up is one binary search whatever
// they were. All zeros is an empty set.
#pragma once

#include "base/vec.h"

struct range {
	uint64_t start, end;
	uint32_t value;
};

struct ranges {
	VEC(struct range) list;
};

void ranges_add(struct ranges *ranges, uint64_t start, uint64_t end, uint32_t value);
// Call once, after the last ranges_add(). Where ranges overlap, the one that starts last wins, then the
// shortest, then the one with the highest value.
void ranges_flatten(struct ranges *ranges);
// The piece that holds `address`, or NULL.
const struct range *ranges_find(const struct ranges *ranges, uint64_t address);
void ranges_deinit(struct ranges *ranges);
