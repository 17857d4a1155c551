// A profile as the page's data: what is said of the whole run, and then the costs.
#include "analysis/findings.h"
#include "analysis/metrics.h"
#include "analysis/verdict.h"
#include "render/html_data.h"
#include "render/text.h"

#define MAX_CRASHES 8
#define MAX_CRASH_FRAMES 200

void html_limit_note(struct html_data *data, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	json_array_append_new(json_object_get(data->root, "limits"), text_of(text));
}

void html_measure_reword(json_t *measure, const char *name, const char *words, const char *formula)
{
	put(measure, "name", text_of(name));
	put(measure, "words", text_of(words));
	put(measure, "formula", text_of(formula));
}

json_t *html_measure_add(struct html_data *data, const char *name, const char *unit)
{
	json_t *measure = json_pack("{so}", "unit", text_of(unit));
	html_measure_reword(measure, name, metric_words(name).words, metric_words(name).formula);
	json_array_append_new(json_object_get(data->root, "measures"), measure);
	return measure;
}

// The lines that every report starts with.
static json_t *heading_of(const struct view *view)
{
	char *text = NULL;
	size_t size;
	struct page page = { open_memstream(&text, &size) };
	g_assert(page.file);
	text_heading(&page, view);
	fclose(page.file);
	json_t *heading = text_of(g_strchomp(text));
	free(text);
	return heading;
}

static json_t *verdict_json(const struct job *job)
{
#define AS_SHARE_WORDS(id, name, words, verdict, advice) { name, words },
	static const char *const names[][2] = { SHARES(AS_SHARE_WORDS) };
	struct verdict verdict = verdict_of(job);
	if (!verdict.bound)
		return NULL;
	json_t *shares = json_array();
	for (enum share share = 0; share < SHARE_COUNT; share++)
		json_array_append_new(shares, json_pack("{sssssf}", "name", names[share][0], "words",
							names[share][1], "share", verdict.shares[share]));
	return json_pack("{ssssso}", "bound", verdict.bound, "advice", verdict.advice, "shares", shares);
}

static json_t *findings_of(struct html_data *data)
{
	json_t *list = json_array();
	struct findings findings;
	findings_init(&findings, data->job);
	VEC_EACH(finding, findings.list)
		if (finding->weight <= FINDINGS_HEAP_ERROR_WEIGHT) // those are shown apart
			json_array_append_new(
				list, json_pack("{so so sI sb}", "evidence", text_of(finding->evidence),
						"advice", text_of(finding->advice), "location",
						(json_int_t)html_location(data, finding->location),
						"isUrgent", finding->weight >= 2));
	findings_deinit(&findings);
	return list;
}

static json_t *crashes_of(struct html_data *data)
{
	const struct profile *profile = data->view->profile;
	json_t *list = json_array();
	for (uint32_t i = 0; i < MIN(profile->events.count, MAX_CRASHES); i++) {
		const struct profile_event *event = &profile->events.at[i];
		uint32_t rank = profile->threads.at[event->thread].rank;
		json_t *stack = json_array();
		for (uint32_t node = event->node;
		     node != PROFILE_ROOT && json_array_size(stack) < MAX_CRASH_FRAMES;
		     node = profile->nodes.at[node].parent)
			json_array_append_new(
				stack, json_integer(html_location(data, profile->nodes.at[node].location)));
		json_array_append_new(
			list,
			json_pack("{so so so* so}", "kind", text_of(event->kind), "thread",
				  integer_of(event->thread), "rank",
				  rank == PROFILE_NONE ? NULL : integer_of(profile->ranks.at[rank].number),
				  "stack", stack));
	}
	return list;
}

json_t *html_profile(const struct view *view, const struct html_request *request)
{
	const struct profile *profile = view->profile;
	struct job job;
	job_init(&job, view);
	json_t *notes = json_array();
	VEC_EACH(note, profile->notes)
		json_array_append_new(notes, text_of(*note));
	struct html_data data = {
		view, &job,
		json_pack("{so so so sb sb so* so s[] s[]}", "kind", text_of(profile_fact(profile, "kind")),
			  "command", text_of(profile_fact(profile, "command") ?: ""), "heading",
			  heading_of(view), "isComplete", profile_fact_number(profile, "complete") != 0,
			  "treeIsEstimated", view->tree_is_estimated, "verdict",
			  view->is_count ? NULL : verdict_json(&job), "notes", notes, "limits", "measures")
	};
	html_lanes_init(&data);
	html_code_init(&data);
	(view->is_count ? html_counts_put : html_samples_put)(&data);
	html_mpi_put(&data);
	if (view->is_heap)
		html_heap_put(&data);
	if (view->is_memory)
		html_memory_put(&data);
	put(data.root, "findings", findings_of(&data));
	put(data.root, "crashes", crashes_of(&data));
	html_code_put(&data, request);
	html_code_deinit(&data);
	html_lanes_deinit(&data);
	job_deinit(&job);
	return data.root;
}
