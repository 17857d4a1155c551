// Reading what `perf stat` printed, as text, CSV or JSON, and plain lists of events and their counts.
#pragma once

#include "formats/lines.h"
#include "hardware/readings.h"

// Fills readings that are all zeros. Adds up CPUs, intervals and types of core. Lines that have no count are
// passed over.
bool perf_stat_read(struct readings *readings, struct lines_reader *reader, struct error *err);
