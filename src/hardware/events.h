// The events that Assay can explain, by the names that perf, Intel and AMD give them.
#pragma once

#include "hardware/readings.h"

// What an event tells the arithmetic.
enum event_role {
	EVENT_OTHER,
	EVENT_TASK_CLOCK,
	EVENT_CYCLES,
	EVENT_INSTRUCTIONS,
	EVENT_BRANCHES,
	EVENT_BRANCH_MISSES,
	EVENT_L1_MISSES,
	EVENT_L2_MISSES,
	EVENT_LLC_MISSES,
	EVENT_SOME_MISSES, // of a level that depends on the processor
	EVENT_ALL_STALLS,
	EVENT_STORE_STALLS,
	EVENT_ONE_PORT,
	EVENT_TWO_PORTS,
	EVENT_USEFUL_SLOTS,
	EVENT_BACKEND_STALLS,
	EVENT_MEMORY_STALLS,
	EVENT_L1_MISS_STALLS,
	EVENT_L2_MISS_STALLS,
	EVENT_L3_MISS_STALLS,
	EVENT_SLOTS,
	EVENT_BACKEND_SLOTS,
	EVENT_MEMORY_SLOTS,
	EVENT_UNFINISHED_STALLS,
};

#define EVENT_NO_TYPE UINT32_MAX

struct event {
	const char *names; // between bars, in any case, with * as a wildcard; the first is its own
	enum event_role role;
	uint32_t type; // as perf_event_open(2) has it, or EVENT_NO_TYPE if the kernel or libpfm must say
	uint64_t config;
	const char *unit, *meaning;
};

// NULL if it is not known.
const struct event *event_find(const char *name);
bool event_is_software(const struct event *event);
// The counted reading that plays this role best, or NULL.
const struct reading *event_reading(const struct readings *readings, enum event_role role);
// The names in some lists, each between commas. A comma between two slashes parts an event's terms. The
// caller frees them.
char **event_names_split(char **lists);
// Takes off a last `:u` or `:k`, and leaves that letter, or 0, in `mode`. The caller frees the rest.
char *event_name_plain(const char *name, int *mode);
