// The call tree in two formats that hold whole stacks. A sampled profile gives the time that its shares are
// of.
#pragma once

#include <stdio.h>

#include "analysis/view.h"

// One line a stack, as flamegraph.pl reads them: a count of the main event, or microseconds.
void folded_write(FILE *file, const struct view *view);
// A gzipped profile.proto: every event, or nanoseconds of time and of CPU time.
void pprof_write(FILE *file, const struct view *view);
