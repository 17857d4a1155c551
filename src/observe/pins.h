// The files of a run's modules, held open so that a rebuild during the run does not lose their symbols.
#pragma once

#include <glib.h>

#include "spool/record.h"

// It maps symbols_pin_key() to descriptors, and closes them when it is destroyed.
GHashTable *pins_create(void);
// Opens the file as thread `tid` sees it, unless that has been tried. Returns its descriptor, or -1.
int pins_add(GHashTable *pins, const struct spool_module *record, uint32_t tid);
// A new descriptor of the build that ran, or -1 if it is nowhere to be had. `pins` may be NULL.
int pins_open(GHashTable *pins, const struct spool_module *record);

// The memory that one recording may spend on copies. A rank spends none.
#define PINS_COPY_BUDGET_BYTES (64 << 20)

// Also keeps a copy of a pinned module of the user's, in case its file is overwritten in place.
void pins_add_copy(GHashTable *pins, const struct spool_module *record, uint64_t *budget_bytes);
// Returns a copy of the file in memory, with its times, and deducts its size. Returns -1 if it does not fit.
int pins_copy_file(int fd, uint64_t *budget_bytes);
