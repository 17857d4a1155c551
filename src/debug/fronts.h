// The ways to drive the debugger. Each starts it, ends it, and returns the exit status.
#pragma once

#include <stdio.h>

#include "debug/debugger.h"

// At a terminal, with history and completion.
int prompt_run(const struct debugger_settings *settings);
// Commands from `script`, and their results to `file`, as text or as a line of JSON each.
int script_run(const struct debugger_settings *settings, int script_fd, FILE *file, bool is_json);

struct offline_request {
	const char *path; // a page, unless it ends in .txt
	char **breaks, **traces;
};

int offline_run(const struct debugger_settings *settings, const struct offline_request *request);
// The Debug Adapter Protocol, on standard input and output. The editor's request adds to the settings.
int dap_run(const struct debugger_settings *settings);
