// Choosing the events that a profile samples besides time.
#pragma once

#include "spool/file.h"

// `lists` are as the user gave them. With NULL, it takes cycles and instructions if `has_default` and the
// machine has them.
bool sampled_events_choose(struct spool_file *spool, char **lists, bool has_default, struct error *err);
// The list that samples loads with their latencies, or NULL.
char **sampled_events_for_loads(struct error *err);
// After the run, notes why events are missing.
void sampled_events_review(struct spool_file *spool, bool is_inside);
