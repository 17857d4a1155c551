// Files that name heap errors to leave out, in LeakSanitizer's form or Valgrind's. docs/heap.md has both.
//
// Each becomes a rule of several lines: the kinds of error, with commas between; then the frames to match,
// innermost first, as `fun:`, `obj:`, `src:` or `any:` and a pattern, or `...` for any number of them.
#pragma once

#include <glib.h>

#include "base/error.h"

// Adds the file's rules to `rules`, which frees them.
bool suppressions_parse(GPtrArray *rules, const char *text, struct error *err);
