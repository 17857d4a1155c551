// Finding the code that --start-at and --guard-at name, for the checker inside the program.
#pragma once

#include "launch/recording.h"

struct heap_targets {
	const struct recording_request *request;
	struct heap_pool *pool;
	GHashTable *found; // for each file, its targets in a module numbered 0
	bool has_start, has_line;
};

void heap_targets_init(struct heap_targets *targets, const struct recording_request *request,
		       struct heap_pool *pool);
void heap_targets_deinit(struct heap_targets *targets);
// Puts the module's targets in the pool, and lets its process go on.
void heap_targets_answer(struct heap_targets *targets, const struct spool_module *module);
// The number in FILE:LINE, or 0 if the text is not that.
uint32_t heap_targets_line(const char *text);
