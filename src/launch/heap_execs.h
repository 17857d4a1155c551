// Finds the programs of a heap run that ran without the checker, and adds a record for each to the spool.
#pragma once

#include "spool/file.h"

struct heap_exec_tracker {
	struct spool_file *spool;
	GHashTable *examined_paths, *unchecked_paths;
	GHashTable *processes; // by pid: its latest exec, and when the checker last started in it
};

void heap_execs_init(struct heap_exec_tracker *tracker, struct spool_file *spool);
void heap_execs_deinit(struct heap_exec_tracker *tracker);
// Records may come in any order.
void heap_execs_handle_record(struct heap_exec_tracker *tracker, const struct spool_record *record);
// `pid` is the recorded process that started the program. Each path is added once.
void heap_execs_add_unchecked(struct heap_exec_tracker *tracker, const char *path, uint32_t pid);
// Adds the programs in which the checker never started, for whatever reason.
void heap_execs_finish(struct heap_exec_tracker *tracker);
