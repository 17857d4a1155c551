// Pages that open in any browser, with no server and no network. docs/html.md describes them.
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "analysis/view.h"

struct html_request {
	bool embeds_source;
	const struct source_search *search; // where else sources were looked for
};

void html_write(FILE *file, const struct view *view, const struct html_request *request);
// `diff` is `Diff` of viewer/src/data.ts. It is taken over.
void html_write_diff(FILE *file, json_t *diff);
