// The program's mappings, as its system calls have left them. The translator's own are not listed. Every
// function needs the lock.
#pragma once

#include <sys/mman.h>

#include "record/translator/translator.h"

#pragma GCC visibility push(hidden)

#define RANGE_PROTECTION (PROT_READ | PROT_WRITE | PROT_EXEC)

// These are combined with the bits of RANGE_PROTECTION.
enum range_flag {
	RANGE_MAPPED = 0x08, // set in every range
	RANGE_SHARED = 0x10,
	// The contents can change without write permission: through another mapping, through the file, or
	// while the range is briefly writable and executable at once.
	RANGE_VOLATILE = 0x20,
	RANGE_MAIN_STACK = 0x40, // covers all that the stack may grow into
};

struct address_range {
	uint64_t start, end;
	uint32_t flags;
};

struct address_map_usage {
	uint64_t total_bytes; // as RLIMIT_AS counts them, without the main stack
	uint64_t data_bytes;  // private and writable, as RLIMIT_DATA counts them
};

// A returned range is valid until the next address_map_set().
// The first range that ends after `address`, or NULL.
const struct address_range *address_map_find_next(uint64_t address);
// The range that contains `address`, or NULL.
const struct address_range *address_map_find(uint64_t address);
// The same if that range is executable.
const struct address_range *address_map_find_code(uint64_t address);
// Gives [start, end) these flags; 0 unmaps it. Adjacent ranges with equal flags merge.
void address_map_set(uint64_t start, uint64_t end, uint32_t flags);
// The lowest multiple of `alignment` from `start` up at which `size` bytes are unmapped.
uint64_t address_map_find_gap(uint64_t start, uint64_t size, uint64_t alignment);
struct address_map_usage address_map_get_usage(void);
// What a mapping of `size` bytes with these flags adds to the usage.
struct address_map_usage address_map_measure(uint64_t size, uint32_t flags);

// Whether code in a range with these flags can change without a system call that the translator follows.
static inline bool address_map_can_change(uint32_t flags)
{
	return flags & (PROT_WRITE | RANGE_VOLATILE) || translator.has_opened_own_memory;
}

// The loop's body may call address_map_set(). `each` is a copy, cut to [from, to).
#define ADDRESS_MAP_EACH(each, from, to) \
	for (struct address_range each = { .end = (from) }; address_map_advance(&each, to);)

// For ADDRESS_MAP_EACH.
bool address_map_advance(struct address_range *range, uint64_t end);

#pragma GCC visibility pop
