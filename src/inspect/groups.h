// Merging ranks that give the same answer. Each host merges its own, and the front merges the hosts'.
//
// As JSON, a group is its answer with `ranks` added. Where a rank may give one answer several times, as its
// threads do, it also has their number as `threads`.
#pragma once

#include "inspect/message.h"

// All zeros is an empty one.
struct groups {
	bool counts_threads;
	GHashTable *ranks_by_answer;
};

// Takes over `answer`, which is an object.
void groups_add(struct groups *groups, uint32_t rank, json_t *answer);
// Adds an array of groups.
void groups_add_all(struct groups *groups, json_t *list);
// The array, in the order of each group's lowest rank. Leaves the groups empty.
json_t *groups_finish(struct groups *groups);

// "0-3,7" for an array of uint32_t, which it sorts. The caller frees it.
char *groups_set_of(GArray *ranks);
// For a GHashTable whose keys are JSON values.
guint groups_hash(const void *key);
gboolean groups_equal(const void *first, const void *second);
