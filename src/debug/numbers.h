// Numbers in the values that GDB prints: their statistics over ranks, plots and CSV.
#pragma once

#include <stdio.h>

#include "inspect/message.h"

// For groups whose `value`s are all single numbers: {count, min, min_ranks, max, max_ranks, mean, nan_count,
// nan_ranks, infinite_count, plot}. Otherwise NULL.
json_t *numbers_summarize(json_t *groups);
// Replaces each group's `value`, an array of any shape, by the same figures and a `plot`. Gives those of all
// ranks together. Writes every element to `csv`, unless that is NULL.
json_t *numbers_of_arrays(json_t *groups, FILE *csv);
// Makes GDB's "a[2]@8" of "a[2:10]". The caller frees the result.
char *numbers_slice_expression(const char *expression);
