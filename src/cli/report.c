// assay report
#include "analysis/calls.h"
#include "cli/input.h"
#include "cli/options.h"
#include "render/csv.h"
#include "render/json.h"
#include "render/text.h"

#define DEFAULT_TOP 20

static bool text_print(FILE *file, const struct view *view, const struct options *options,
		       uint32_t callers_of, struct error *err)
{
	struct page page;
	uint32_t top = (uint32_t)(options->top ?: DEFAULT_TOP);
	bool shows_source = options->source || (options->in && !options->assembly);
	page_init(&page, file);
	text_heading(&page, view);
	if (!(options->functions || options->lines || options->tree || options->callers || shows_source ||
	      options->assembly || options->threads || options->timeline || options->mpi ||
	      options->balance || options->objects))
		view->is_heap ? text_heap(&page, view, top) : text_summary(&page, view);
	if (options->functions)
		text_functions(&page, view, top);
	if (options->lines)
		text_lines(&page, view, top);
	if (options->objects)
		text_objects(&page, view, top);
	if (options->tree)
		text_tree(&page, view);
	if (options->callers)
		text_callers(&page, view, callers_of);
	if (options->mpi)
		text_mpi(&page, view, top);
	if (options->balance)
		text_balance(&page, view, top);
	if (options->threads)
		text_threads(&page, view);
	if (options->timeline)
		(view->is_heap ? text_heap_timeline : text_timeline)(&page, view, top);
	return (!shows_source || text_source(&page, view, options->in, err)) &&
	       (!options->assembly || text_assembly(&page, view, options->in, err));
}

static bool report_print(FILE *file, const struct view *view, const struct options *options,
			 struct error *err)
{
	if (view->is_count && !view->is_heap && options->timeline)
		return error_set(err, "a count has no timeline");
	if (options->objects && !view->is_memory)
		return error_set(err, "only a run of `assay memory` has data objects");
	if (view->is_heap && options->mpi)
		return error_set(err, "a heap run does not count MPI calls; `assay profile` does");
	if ((options->mpi || options->balance) && !view->profile->ranks.count)
		return error_set(err,
				 "the profile is not of an MPI job, so --mpi and --balance do not apply");
	uint32_t callers_of = options->callers ? calls_function_find(view, options->callers) : PROFILE_NONE;
	if (options->callers && callers_of == PROFILE_NONE)
		return error_set(err, "no function with any cost is called '%s'; --functions lists them",
				 options->callers);
	if (options->json)
		json_report(file, view,
			    &(struct json_request){ options->tree, options->timeline, callers_of });
	else if (options->csv)
		csv_report(file, view);
	return options->json || options->csv || text_print(file, view, options, callers_of, err);
}

int command_report(const struct options *options)
{
	return input_show(options, report_print);
}
