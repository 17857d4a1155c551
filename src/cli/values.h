// The values that options take. Each parser leaves in `err` what it expected.
#pragma once

#include <stdint.h>

#include "base/error.h"

// "1.5s", "200ms". A bare number is in `default_unit_ns`.
bool values_duration(const char *text, uint64_t default_unit_ns, uint64_t *ns, struct error *err);
// "64M", "1.5GB" or "unlimited", which is UINT64_MAX.
bool values_size(const char *text, uint64_t *bytes, struct error *err);
// From 1 to INT32_MAX.
bool values_count(const char *text, uint64_t *count, struct error *err);
// "2%" or "2", which give 0.02.
bool values_percent(const char *text, double *share, struct error *err);
// "2.4" or "2400MHz".
bool values_frequency(const char *text, double *ghz, struct error *err);
bool values_switch(const char *text, bool *is_on, struct error *err);
// The position of `text` in `choices`, such as "auto|tick".
bool values_choice(const char *text, const char *choices, uint64_t *position, struct error *err);
