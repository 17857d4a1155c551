// Lists of hosts, as people, Slurm and launchers write them.
#pragma once

#include <glib.h>

#include "base/error.h"

// Each adds to `names` those that it lacks, and leaves no name that a command could take for an option.
// "login,node[01-04,7]"
bool host_list_parse(GPtrArray *names, const char *list, struct error *err);
// A host or a list on each line, before anything such as ":4" or "slots=4". Comments start with #.
bool host_list_parse_file(GPtrArray *names, const char *text, struct error *err);
