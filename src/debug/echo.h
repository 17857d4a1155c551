// The ranks' output. Lines are held for a moment, so that like ones can be shown once. Each rank's stay in
// order.
#pragma once

#include "base/index.h"
#include "base/vec.h"

enum echo_kind {
	ECHO_OUTPUT,
	ECHO_ERROR,
	ECHO_TRACE,
	ECHO_NOTE, // Assay's own, with no ranks
};

// `ranks` is a set, or NULL.
typedef void echo_sink(void *owner, enum echo_kind kind, const char *ranks, const char *text);

// All zeros is an empty one.
struct echo {
	VEC(struct echo_line) lines;
	GHashTable *lines_by_text;
	struct index next_by_rank; // the first line that a rank may still join
	uint64_t first_ns, last_ns;
};

void echo_add(struct echo *echo, uint32_t rank, enum echo_kind kind, const char *text);
// When the lines should be shown, or UINT64_MAX if there are none.
uint64_t echo_due_ns(const struct echo *echo);
// Leaves it empty.
void echo_flush(struct echo *echo, echo_sink *sink, void *owner);
