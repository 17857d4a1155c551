// A heap run's part of the report for scripts. docs/heap.md lists the keys.
#include "analysis/heap.h"
#include "render/json_values.h"

static json_t *word_of(const char *text)
{
	return text && *text ? text_of(text) : NULL;
}

static json_t *problem_of(const struct view *view, const struct heap_problem *problem)
{
	const struct profile_heap_error *error = problem->first;
	bool is_leak = problem->fault == HEAP_LEAK, has_block = *error->allocator;
	g_autofree char *rerun = heap_rerun(view, problem);
	json_t *row = json_object();
	put(row, "kind", text_of(error->kind));
	put(row, "text", text_of(heap_sentence(view, problem).text));
	put(row, "bytes", is_leak || has_block ? integer_of(problem->bytes) : NULL);
	put(row, is_leak ? "blocks" : "count", integer_of(problem->count));
	put(row, "indirect", is_leak ? json_boolean(problem->is_indirect) : NULL);
	put(row, "library",
	    problem->library == PROFILE_NONE ? NULL
					     : text_of(view->profile->modules.at[problem->library].path));
	put(row, "access", word_of(error->access));
	put(row, "access_bytes", error->access_bytes ? integer_of(error->access_bytes) : NULL);
	put(row, "offset", has_block ? integer_of(error->offset) : NULL);
	put(row, "function", word_of(error->function));
	put(row, "allocator", word_of(error->allocator));
	put(row, "found_by", is_leak ? NULL : text_of(error->found_by));
	put(row, "found_late", is_leak ? NULL : json_boolean(heap_is_late(problem)));
	put(row, "rerun", word_of(rerun));
	put(row, "threads", is_leak ? NULL : integer_of(problem->thread_count));
	put(row, "ranks", word_of(problem->ranks));
	put(row, "stack", json_of_stack(view, error->node));
	put(row, "allocated_at",
	    error->allocated == PROFILE_NONE ? NULL : json_of_stack(view, error->allocated));
	uint32_t freed = problem->finder == HEAP_AT_FREE ? error->node : error->freed;
	put(row, "freed_at", freed == PROFILE_NONE ? NULL : json_of_stack(view, freed));
	return row;
}

static json_t *process_of(const struct view *view, const struct profile_heap_process *process)
{
	const struct profile_thread *thread = &view->profile->threads.at[process->thread];
	uint32_t rank = heap_rank_of(view->profile, process->thread);
	return json_pack("{so so so* so so so so so so so}", "program", text_of(process->program), "pid",
			 integer_of(thread->pid), "rank", rank == PROFILE_NONE ? NULL : integer_of(rank),
			 "state", text_of(process->state), "peak_bytes", integer_of(process->peak_bytes),
			 "peak_s", seconds_of(thread->start_ns + process->peak_ns), "allocations",
			 integer_of(process->allocations), "allocated_bytes",
			 integer_of(process->allocated_bytes), "guarded_blocks",
			 integer_of(process->guarded_blocks), "unguarded_blocks",
			 integer_of(process->unguarded_blocks));
}

json_t *json_of_heap_use(const struct view *view, uint32_t thread, uint32_t count)
{
	g_autofree uint64_t *heights = heap_use_over_time(view, thread, count);
	json_t *list = json_array();
	for (uint32_t i = 0; i < count; i++)
		json_array_append_new(list, integer_of(heights[i]));
	return list;
}

static json_t *lines_of(const struct view *view, const char *metric)
{
	json_t *list = json_array();
	g_autofree uint32_t *ranked = heap_lines_by(view, metric);
	for (const uint32_t *location = ranked; *location != PROFILE_NONE; location++) {
		json_t *row = json_of_frame(view, *location);
		json_object_update_new(row, json_of_cost(view, costs_row(view->location_charged, *location)));
		json_array_append_new(list, row);
	}
	return list;
}

void json_put_heap(json_t *root, const struct view *view, bool has_timeline)
{
	struct heap_report report;
	heap_report_init(&report, view);
	json_t *lists[HEAP_STANDING_COUNT] = { json_array(), json_array(), json_array() },
	       *processes = json_array(), *heap = json_object();
	uint32_t steps = heap_use_steps(view, PROFILE_MAX_SLICES);
	VEC_EACH(problem, report.problems)
		json_array_append_new(lists[problem->standing], problem_of(view, problem));
	VEC_EACH(process, report.processes) {
		json_t *row = process_of(view, *process);
		put(row, "bytes_over_time",
		    has_timeline ? json_of_heap_use(view, (*process)->thread, steps) : NULL);
		json_array_append_new(processes, row);
	}
	put(heap, "level", word_of(profile_fact(view->profile, "level")));
	put(heap, "checked", text_of(report.is_whole ? "all" : report.has_checked ? "part" : "nothing"));
	put(heap, "clean", json_boolean(report.is_whole && !report.counts[HEAP_COUNTED]));
	put(heap, "quarantine_bytes", integer_of(profile_fact_number(view->profile, "quarantine_bytes")));
	put(heap, "guarded_blocks", integer_of(report.guarded_blocks));
	put(heap, "unguarded_blocks", integer_of(report.unguarded_blocks));
	put(heap, "peak_bytes", report.largest ? integer_of(report.largest->peak_bytes) : NULL);
	put(heap, "peak_lines", lines_of(view, "peak_bytes"));
	put(heap, "churn_lines", lines_of(view, "allocations"));
	put(heap, "step_s", has_timeline ? seconds_of(heap_use_step_ns(view, steps)) : NULL);
	put(heap, "processes", processes);
	put(heap, "library_leaks", lists[HEAP_IN_LIBRARY]);
	put(heap, "suppressed", lists[HEAP_SUPPRESSED]);
	put(root, "errors", lists[HEAP_COUNTED]);
	put(root, "heap", heap);
	heap_report_deinit(&report);
}
