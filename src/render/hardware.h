// The reports of `assay stat` and `assay machine`.
#pragma once

#include <jansson.h>

#include "analysis/cycles.h"
#include "analysis/view.h"
#include "hardware/machine.h"
#include "render/page.h"

// stat.c. `simulated` is a run of the same command by `assay memory`, or NULL.
void stat_text(struct page *page, const struct readings *readings, const struct cycles *cycles,
	       const struct view *simulated);
json_t *stat_json(const struct readings *readings, const struct cycles *cycles, const struct view *simulated);

// machine.c
void machine_text(struct page *page, const struct machine *machine);
// json_machine.c
json_t *machine_json(const struct machine *machine);
// Reads back what a model needs of that.
bool machine_json_read(struct machine *machine, const char *path, struct error *err);
