// What the parts of the Debug Adapter Protocol's server share.
//
// An editor's thread is a group of ranks that are in the same state and place. Its id is its lowest rank
// plus 1.
#pragma once

#include "debug/commands.h"

struct dap {
	struct debugger debugger;
	struct channel editor;
	GQueue requests; // received, and not answered yet. The first is being served
	uint64_t sequence;
	json_t *threads; // groups of states, as the editor last heard of them
	json_t *handles; // frames and variables, by id less 1; all go when all ranks move
	json_t *points_by_source;
	json_t *launch; // the request's arguments, which the settings point into
	char **words;
	bool is_started, is_configured, has_ended;
};

// Each gives a response's body, or an `error`.
typedef json_t *dap_handler(struct dap *dap, const json_t *arguments);

// The group that is this thread, or NULL.
json_t *dap_thread(const struct dap *dap, uint64_t id);
// Runs a command on `ranks`, which may be NULL for all.
json_t *dap_command(struct dap *dap, const char *ranks, const char *format, ...) G_GNUC_PRINTF(3, 4);

// dap_values.c
dap_handler dap_stack_trace, dap_scopes, dap_variables, dap_set_variable, dap_evaluate;
