// The summary for a spreadsheet: one figure a row, under its path in the JSON.
#pragma once

#include <stdio.h>

#include "analysis/view.h"

void csv_report(FILE *file, const struct view *view);
