// What `assay stacks` finds. docs/stacks.md lists the keys.
#pragma once

#include "debug/targets.h"
#include "render/page.h"

// `watch_ns` may be 0, for one look. `are_chosen` if the user has left out ranks.
json_t *stacks_take(const struct targets *targets, struct hosts *hosts, bool is_whole, uint64_t watch_ns,
		    bool are_chosen);
json_t *stacks_read_cores(char **paths, bool is_whole, struct error *err);

void stacks_print(struct page *page, json_t *report);
// Those of targets_list_jobs().
void stacks_print_jobs(struct page *page, json_t *jobs);
