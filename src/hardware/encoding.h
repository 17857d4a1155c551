// From an event's name to what perf_event_open(2) wants.
#pragma once

#include <linux/perf_event.h>

#include "base/error.h"
#include "base/vec.h"

#define ENCODING_MAX_CORE_TYPES 4

// One for each type of core that has the event.
struct encoding {
	uint32_t count;
	struct perf_event_attr attributes[ENCODING_MAX_CORE_TYPES];
	double scale; // from a count to `unit`
	const char *unit;
};

// Takes perf's generic names, rNNN, PMU/TERMS/, the events that the kernel lists, and libpfm4's. `:u` or `:k`
// may follow.
bool encoding_find(struct encoding *encoding, const char *name, struct error *err);
// Whether the kernel has a driver for the cores' counters.
bool encoding_has_cores(void);

// encoding_pfm.c
bool encoding_ask_libpfm(struct perf_event_attr *attribute, const char *name);
