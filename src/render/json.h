// The report for scripts. docs/report.md lists the keys.
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "analysis/view.h"

struct json_request {
	bool has_tree, has_timeline;
	uint32_t callers_of; // a function, or PROFILE_NONE
};

void json_report(FILE *file, const struct view *view, const struct json_request *request);
// On one line. Takes over the value.
void json_write(FILE *file, json_t *value);
