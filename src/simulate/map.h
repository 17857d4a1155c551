// A number for every 16 bytes of an address space, which is 0 at first. It is a tree whose entries each hold
// either the number for their whole span, or a table. Threads may share one.
#pragma once

#include <stdatomic.h>

#include "base/util.h"

#define MAP_TABLE (1U << 31)
#define MAP_TOP_SHIFT 28
#define MAP_TOP_ENTRIES (1U << 19)
#define MAP_TABLE_BITS 8

struct map {
	_Atomic uint32_t *entries; // the top table, and then the others
	_Atomic uint32_t used;
};

void map_init(struct map *map);
void map_deinit(struct map *map);
// The range is widened to whole entries.
void map_set(struct map *map, uint64_t start, uint64_t size, uint32_t number);
// Gives the largest unset entry that has `address`, and lies within the range, this number.
void map_complete(struct map *map, uint64_t address, uint64_t start, uint64_t end, uint32_t number);

static inline uint32_t map_get(const struct map *map, uint64_t address)
{
	uint32_t entry = map->entries[(address >> MAP_TOP_SHIFT) % MAP_TOP_ENTRIES];
	for (unsigned shift = MAP_TOP_SHIFT; entry & MAP_TABLE;)
		entry = map->entries[entry - MAP_TABLE + (uint8_t)(address >> (shift -= MAP_TABLE_BITS))];
	return entry;
}
