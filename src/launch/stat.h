// Running a command under event counters.
#pragma once

#include "base/error.h"
#include "hardware/readings.h"

// Runs it `runs` times, or until it fails, and fills readings that are all zeros. `events` is as for
// counters_init(). Returns false if it never ran. The exit status is set either way.
bool stat_run(struct readings *readings, char **command, char **events, unsigned runs, int *exit_status,
	      struct error *err);
