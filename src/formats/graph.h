// A call graph, and its becoming a profile. analysis/roles.h describes the result.
#pragma once

#include "profile/builder.h"

#define GRAPH_MAX_EVENTS 64

struct graph {
	struct profile_builder *builder;
	uint32_t event_count; // the profile's first metrics; set it before the first row
	uint32_t by_line;
	VEC(uint64_t)
	call_counts;	      // by row: a node after `by_line`, for a line or for its calls to one function
	VEC(uint64_t) values; // `event_count` for each row
	// A function's rows mostly come together, and are then found in a small table of their own. Those of
	// one that comes back move to a table for all such.
	struct index own_rows, shared_rows, *rows;
	uint32_t function;
	VEC(struct graph_stretch) stretches; // by function
};

void graph_init(struct graph *graph, struct profile_builder *builder);
void graph_deinit(struct graph *graph);
// Each gives a row. A call is from the line last asked for.
uint32_t graph_line(struct graph *graph, uint32_t function, uint32_t file, uint32_t line);
uint32_t graph_call(struct graph *graph, uint32_t line_row, uint32_t callee);
// Gives the profile its costs, and an estimate of its calling contexts. `totals` has one for each event.
void graph_finish(struct graph *graph, const uint64_t *totals);

static inline uint64_t *graph_values(const struct graph *graph, uint32_t row)
{
	return graph->values.at + (size_t)row * graph->event_count;
}
