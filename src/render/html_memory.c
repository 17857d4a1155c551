// The data objects of a run of `assay memory`, and its verdict. Its lines' figures are among the counts.
#include "analysis/memory.h"
#include "render/html_data.h"

#define MAX_OBJECTS 2000
#define MAX_ACCESSES 5000

static json_t *object_of(struct html_data *data, const struct memory_object *object)
{
	const struct view *view = data->view;
	json_t *row = json_pack(
		"{so sI so sf}", "words", text_of(memory_words_object(view, object).text), "location",
		(json_int_t)(view_has_line(view, object->location) ? html_location(data, object->location)
								   : HTML_NONE),
		"lost", integer_of(object->stall_cycles), "latency", memory_load_latency(view, object->cost));
	static const char *const metrics[] = { "loads",	    "stores",	  "l1_misses",
					       "l2_misses", "llc_misses", "tlb_misses" };
	for (size_t i = 0; i < COUNT_OF(metrics); i++)
		put(row, metrics[i], integer_of(view_metric(view, object->cost, metrics[i])));
	return row;
}

static json_t *verdict_of(const struct memory_run *run, json_t *causes)
{
#define AS_CAUSE(metric, words) { metric, words },
	static const char *const names[][2] = { MEMORY_CAUSES(AS_CAUSE) };
	json_t *shares = json_pack("[{ss ss sf}]", "name", "compute", "words", "work", "share",
				   1 - memory_share(run, run->stall_cycles));
	for (size_t i = 0; i < COUNT_OF(names); i++) {
		json_array_append_new(causes,
				      json_pack("{ss ss}", "name", names[i][0], "words", names[i][1]));
		json_array_append_new(
			shares,
			json_pack("{ss ss sf}", "name", names[i][0], "words", names[i][1], "share",
				  memory_share(run, view_metric(run->view, run->view->total, names[i][0]))));
	}
	return json_pack("{so so so}", "bound", text_of(memory_words_verdict(run).text), "advice",
			 text_of(words_make("It loses %s.", memory_words_loss(run).text).text), "shares",
			 shares);
}

void html_memory_put(struct html_data *data)
{
	struct memory_run run;
	memory_run_init(&run, data->view);
	json_t *objects = json_array(), *accesses = json_array(), *causes = json_array();
	for (uint32_t i = 0; i < MIN(run.objects.count, MAX_OBJECTS); i++)
		json_array_append_new(objects, object_of(data, &run.objects.at[i]));
	VEC_EACH(access, run.accesses)
		if (access->object < MAX_OBJECTS && json_array_size(accesses) < MAX_ACCESSES)
			json_array_append_new(accesses,
					      json_pack("{so sI so so so}", "object",
							integer_of(access->object), "location",
							(json_int_t)html_location(data, access->location),
							"words", text_of(memory_words_access(access).text),
							"lost", integer_of(access->stall_cycles), "misses",
							integer_of(access->misses)));
	if (json_array_size(objects) < run.objects.count || json_array_size(accesses) < run.accesses.count)
		html_limit_note(
			data,
			"The data objects and accesses that lose least are not listed. `assay report --json` has them all.");
	json_t *verdict = verdict_of(&run, causes);
	put(data->root, "verdict", verdict);
	put(data->root, "memory",
	    json_pack("{so so so so sf}", "objects", objects, "accesses", accesses, "causes", causes, "lost",
		      integer_of(run.stall_cycles), "cycleNs",
		      (double)memory_ns(data->view, NS_PER_S) / 1e9));
	memory_run_deinit(&run);
}
