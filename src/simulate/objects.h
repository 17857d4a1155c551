// Which data object each address of a process belongs to. All threads use it at once.
#pragma once

#include "base/index.h"
#include "simulate/map.h"
#include "simulate/results.h"
#include "symbols/table.h"

// These two always exist.
#define OBJECTS_OTHER 1
#define OBJECTS_STACKS 2

struct objects {
	const struct counts_process *code;
	struct results_objects *list;
	struct map map;
	GMutex lock;
	struct index by_key;
	uint32_t flush_count; // of the code cache; a call site means something only between two flushes
	VEC(struct objects_module) modules;
	GStringChunk *names; // of their variables
};

void objects_init(struct objects *objects, const struct counts_process *code, struct results_objects *list);
void objects_deinit(struct objects *objects);
// The object for what is allocated in a calling context.
uint32_t objects_of_context(struct objects *objects, const struct counts_thread *counts, uint32_t node,
			    enum results_object_kind kind);
// For an address that the map does not know: a global, or OBJECTS_OTHER.
uint32_t objects_of_unknown(struct objects *objects, uint64_t address);
