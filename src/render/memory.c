// The text of a run of `assay memory`, and of a count with simulated events.
#include "analysis/memory.h"
#include "render/text.h"

#define SUMMARY_OBJECTS 4
#define LEAST_SHARE 0.02
#define OBJECT_ACCESSES 4

static struct words total_of(const struct view *view, const char *metric)
{
	return words_count(view_metric(view, view->total, metric));
}

static struct words rate_of(const struct view *view, uint64_t part, const char *first, const char *second)
{
	uint64_t whole = view_metric(view, view->total, first) + view_metric(view, view->total, second);
	return words_make("%s (%s)", words_count(part).text,
			  words_share(whole ? (double)part / (double)whole : 0).text);
}

void text_simulated(struct page *page, const struct view *view)
{
	const struct profile *profile = view->profile;
	const uint64_t *total = view->total;
	if (profile_metric_find(profile, "Dr") != PROFILE_NONE) {
		page_paragraph(
			page, PAGE_PLAIN, 2,
			"%s reads and %s writes, exact. Simulated misses: data %s in D1 and %s in LL; code %s in I1 and %s in LL.",
			total_of(view, "Dr").text, total_of(view, "Dw").text,
			rate_of(view, view_metric(view, total, "l1_misses"), "Dr", "Dw").text,
			rate_of(view, view_metric(view, total, "llc_misses"), "Dr", "Dw").text,
			total_of(view, "I1mr").text, total_of(view, "ILmr").text);
		page_paragraph(page, PAGE_FAINT, 2,
			       "I1: %s. D1: %s. LL: %s. `assay memory` says what misses cost.",
			       profile_fact(profile, "I1") ?: "?", profile_fact(profile, "D1") ?: "?",
			       profile_fact(profile, "LL") ?: "?");
	}
	if (profile_metric_find(profile, "Bc") != PROFILE_NONE)
		page_paragraph(
			page, PAGE_PLAIN, 2,
			"%s conditional and %s indirect branches, exact. Simulated wrong predictions: %s and %s.",
			total_of(view, "Bc").text, total_of(view, "Bi").text,
			rate_of(view, view_metric(view, total, "Bcm"), "Bc", "").text,
			rate_of(view, view_metric(view, total, "Bim"), "Bi", "").text);
}

void text_memory_heading(struct page *page, const struct view *view)
{
	uint64_t chunks = profile_fact_number(view->profile, "chunks"),
		 timed = profile_fact_number(view->profile, "timed_chunks");
	page_paragraph(page, PAGE_PLAIN, 2, "%s instructions, %s loads and %s stores, exact.",
		       total_of(view, "instructions").text, total_of(view, "loads").text,
		       total_of(view, "stores").text);
	page_paragraph(
		page, PAGE_FAINT, 2,
		"Misses are simulated. Cycles are modelled at %.2f GHz, from %s of the run, without the kernel's.",
		(double)profile_fact_number(view->profile, "khz") / 1e6,
		timed < chunks ? words_share((double)timed / (double)chunks).text : "all");
}

void text_memory_totals(struct page *page, const struct memory_run *run)
{
	const struct view *view = run->view;
	struct words verdict = memory_words_verdict(run);
	if (!run->cycles)
		return;
	*verdict.text = g_ascii_toupper(*verdict.text);
	page_gap(page);
	page_paragraph(page, PAGE_HEADING, 2, "%s.", verdict.text);
	page_paragraph(page, PAGE_PLAIN, 8, "Lost:   %s", memory_words_loss(run).text);
	page_paragraph(page, PAGE_PLAIN, 8, "Misses: %s in L1, %s in L2, %s in the last level, %s in the TLB",
		       rate_of(view, view_metric(view, view->total, "l1_misses"), "loads", "stores").text,
		       total_of(view, "l2_misses").text, total_of(view, "llc_misses").text,
		       total_of(view, "tlb_misses").text);
}

struct words text_memory_remark(const struct memory_run *run, uint32_t location)
{
	VEC_EACH(access, run->accesses)
		if (access->location == location)
			return words_make("  [%s]", memory_words_access(access).text);
	return words_make("%s", "");
}

static double loss_share(const struct memory_run *run, uint64_t cycles)
{
	return (double)MIN(cycles, run->stall_cycles) / (double)MAX(run->stall_cycles, 1);
}

void text_memory_objects_briefly(struct page *page, const struct memory_run *run)
{
	for (uint32_t i = 0; i < MIN(run->objects.count, SUMMARY_OBJECTS) &&
			     loss_share(run, run->objects.at[i].stall_cycles) >= LEAST_SHARE;
	     i++) {
		const struct memory_object *object = &run->objects.at[i];
		if (!i)
			text_title(page, "Data, by its share of the loss");
		page_line(page, PAGE_PLAIN, "%6s %s", words_share(loss_share(run, object->stall_cycles)).text,
			  memory_words_object(run->view, object).text);
		struct words source = text_source_line(run->view, object->location);
		if (*source.text)
			page_line(page, PAGE_FAINT, "         %.*s",
				  page->width ? (int)page->width - 10 : 120, source.text);
	}
}

struct words text_memory_columns(const struct view *view, const uint64_t *cost)
{
	static const char *const columns[][2] = {
		{ "loads", "loads" },	      { "stores", "stores" },	      { "l1_misses", "L1 misses" },
		{ "l2_misses", "L2 misses" }, { "llc_misses", "LLC misses" }, { "tlb_misses", "TLB misses" }
	};
	struct words row = { "" };
	for (size_t i = 0; view->is_memory && i < COUNT_OF(columns); i++)
		row = words_make("%s%*s  ", row.text,
				 (int)MAX(strlen(columns[i][1]), strlen(total_of(view, columns[i][0]).text)),
				 cost ? words_count(view_metric(view, cost, columns[i][0])).text
				      : columns[i][1]);
	return !view->is_memory ? row
	       : cost		? words_make("%s%7.1f  ", row.text, memory_load_latency(view, cost))
				: words_make("%slatency  ", row.text);
}

void text_objects(struct page *page, const struct view *view, uint32_t top)
{
	struct memory_run run;
	memory_run_init(&run, view);
	text_title(page,
		   "Data objects, and the lines that miss in each; their loads and stores are estimates");
	page_line(page, PAGE_FAINT, " share     lost  %sobject", text_memory_columns(view, NULL).text);
	for (uint32_t i = 0; i < MIN(run.objects.count, top); i++) {
		const struct memory_object *object = &run.objects.at[i];
		page_line(page, PAGE_PLAIN, "%5.1f%% %8s  %s%s", 100 * loss_share(&run, object->stall_cycles),
			  words_time(memory_ns(view, object->stall_cycles)).text,
			  text_memory_columns(view, object->cost).text,
			  memory_words_object(view, object).text);
		uint32_t shown = 0;
		VEC_EACH(access, run.accesses)
			if (access->object == i &&
			    (!shown ||
			     (double)access->stall_cycles > LEAST_SHARE * (double)object->stall_cycles) &&
			    shown++ < OBJECT_ACCESSES)
				page_line(page, PAGE_FAINT, "       %8s  %s: %s",
					  words_time(memory_ns(view, access->stall_cycles)).text,
					  words_location(view, access->location).text,
					  memory_words_access(access).text);
	}
	text_rest(page, run.objects.count, top);
	memory_run_deinit(&run);
}
