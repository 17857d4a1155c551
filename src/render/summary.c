// The first screen.
#include "analysis/findings.h"
#include "analysis/heap.h"
#include "analysis/metrics.h"
#include "analysis/timeline.h"
#include "base/file.h"
#include "observe/survivors.h"
#include "render/text.h"
#include "symbols/names.h"

#define MAX_SPOTS 5
#define MAX_FUNCTIONS 4
#define MAX_FINDINGS 4
#define MAX_CRASH_FRAMES 14
#define MIN_SHARE 0.02

static struct words ending_of(const struct profile *profile)
{
	for (uint32_t event = 0; event < profile->events.count; event++)
		if (profile_detail_find(profile, event, "in_recorder"))
			return words_make("Assay's own code crashed");
	if (profile_fact(profile, "signal"))
		return words_make("it was ended by %s",
				  words_signal(profile_fact_number(profile, "signal")).text);
	if (profile->events.count)
		return words_make("a process crashed");
	if (heap_lacks_program(profile))
		return words_make("a program could not be checked");
	if (profile_fact(profile, SURVIVORS_KEY))
		return words_make("%s outlived the command", profile_fact(profile, SURVIVORS_KEY));
	if (profile_fact(profile, "has_uncounted_code"))
		return words_make("part of it ran uncounted");
	if (profile_fact(profile, "exit_code") && (profile->ranks.count || !profile->threads.count))
		return words_make("not every rank was recorded to its end");
	return words_make(profile_fact(profile, "exit_code") ? "it was interrupted"
							     : "the recording was killed");
}

static struct words sampling_of(const struct view *view)
{
	const struct profile *profile = view->profile;
	uint64_t tick_ns = profile_fact_number(profile, "tick_ns");
	if (g_strcmp0(profile_fact(profile, "sampled_from"), "outside") == 0)
		return words_make(", from outside the process");
	if (g_strcmp0(profile_fact(profile, "clock"), "tick") != 0 ||
	    profile_fact_number(profile, "first_interval_ns") >= tick_ns)
		return words_make("%s", "");
	return words_make(", at a rate capped by the kernel's tick (%u a second; no perf events)",
			  (unsigned)(NS_PER_S / tick_ns));
}

static void count_show(struct page *page, const struct view *view)
{
	uint64_t spinning = view_metric(view, view->total, "spin_instructions");
	uint64_t calls = 0;
	for (uint32_t function = 0; function < view->profile->functions.count; function++)
		calls += view_metric(view, costs_row(view->function_self, function), "calls");
	const char *cpu = profile_fact(view->profile, "cpu");
	if (view->is_memory)
		text_memory_heading(page, view);
	else
		page_paragraph(
			page, PAGE_PLAIN, 2, "%s and %s, exact%s%s.",
			words_counted(view_metric(view, view->total, "instructions"), "instruction").text,
			words_counted(calls, "call").text, cpu ? ", as on " : "", cpu ?: "");
	if (spinning)
		page_paragraph(
			page, PAGE_PLAIN, 2,
			"%s instructions are spin-waiting in OpenMP or MPI, which varies from run to run. %s leave those out.",
			words_count(spinning).text, view->is_memory ? "Cycles" : "Shares of instructions");
	text_simulated(page, view);
}

static struct words ranks_of(const struct view *view)
{
	const struct profile *profile = view->profile;
	struct index ranks = {}, hosts = {};
	for (uint32_t i = 0; i < profile->threads.count; i++) {
		if (!view->shows_thread[i] || profile->threads.at[i].rank == PROFILE_NONE)
			continue;
		index_set(&ranks, profile->ranks.at[profile->threads.at[i].rank].number, 0, 0);
		index_set(&hosts, profile->ranks.at[profile->threads.at[i].rank].host, 0, 0);
	}
	uint64_t size = profile_fact_number(profile, "ranks");
	struct words words =
		words_make(" of %s%s on %s", words_counted(ranks.count, "rank").text,
			   ranks.count < size ? words_make(" (out of %s)", words_count(size).text).text : "",
			   words_counted(hosts.count, "host").text);
	index_deinit(&ranks);
	index_deinit(&hosts);
	return words;
}

static void import_show(struct page *page, const struct view *view)
{
	const struct profile *profile = view->profile;
	const char *command = profile_fact(profile, "command"), *creator = profile_fact(profile, "creator");
	page_paragraph(page, PAGE_HEADING, 2, "%s%s%.100s%s%.40s.",
		       view->tree_is_estimated ? "A call graph" : "Folded stacks",
		       command && *command ? " of " : "", command ?: "", creator ? ", from " : "",
		       creator ?: "");
	if (!profile_fact_number(profile, "complete"))
		page_line(page, PAGE_ALERT, "Incomplete: the file ends before its total.");
	g_autoptr(GString) totals = g_string_new(NULL);
	VEC_EACH(event, view->events) {
		const char *name = profile->metrics.at[*event].name, *words = metric_words(name).words;
		g_string_append_printf(totals, "%s%s %s",
				       !totals->len ? ""
				       : event == view->events.at + 1
					       ? ", as the file gives them. With --metric: "
					       : ", ",
				       words_count(view->total[COST_METRICS + *event]).text, words);
		if (event > view->events.at && strcmp(name, words) != 0)
			g_string_append_printf(totals, " (%s)", name);
	}
	page_paragraph(page, PAGE_PLAIN, 2, "%s%s.", totals->str,
		       view->events.count == 1 ? ", as the file gives them" : "");
}

void text_heading(struct page *page, const struct view *view)
{
	if (view->is_imported) {
		import_show(page, view);
		return;
	}
	const struct profile *profile = view->profile;
	uint32_t threads = 0, processes = 0;
	for (uint32_t i = 0; i < profile->threads.count; i++) {
		threads += view->shows_thread[i];
		processes +=
			view->shows_thread[i] && profile->threads.at[i].pid == profile->threads.at[i].tid;
	}
	uint64_t wall_ns = profile_fact_number(profile, "wall_ns");
	const char *command = profile_fact(profile, "command") ?: "The program";
	bool is_part = view->from_ns || view->to_ns + NS_PER_MS < wall_ns;
	page_paragraph(page, PAGE_HEADING, 2, "%.100s%s ran for %s%s%s, in %s%s%s.", command,
		       strlen(command) > 100 ? "..." : "", words_time(wall_ns).text,
		       view->is_count && !view->is_heap ? " (slowed by Assay)" : "",
		       is_part ? words_make(" (shown: %s to %s)", words_time(view->from_ns).text,
					    words_time(view->to_ns).text)
					 .text
			       : "",
		       words_counted(threads, "thread").text,
		       threads < profile->threads.count
			       ? words_make(" (out of %s)", words_count(profile->threads.count).text).text
			       : "",
		       profile->ranks.count ? ranks_of(view).text
		       : processes > 1 ? words_make(" of %s", words_counted(processes, "process").text).text
				       : "");
	if (!profile_fact_number(profile, "complete"))
		page_line(page, PAGE_ALERT, "Incomplete: %s.", ending_of(profile).text);
	text_job_endings(page, profile);
	if (view->is_heap) {
		text_heap_heading(page, view);
		return;
	}
	if (view->is_count) {
		count_show(page, view);
		return;
	}
	if (!view_has_shares(view)) {
		page_paragraph(page, PAGE_FAINT, 2, "Sampled%s: %s, too few for shares to mean much.",
			       sampling_of(view).text,
			       words_counted(view->total[COST_SAMPLES], "sample").text);
		return;
	}
	page_paragraph(page, PAGE_FAINT, 2,
		       "Shares are of %s of thread time, sampled%s: %s, so within %.1f points.",
		       words_time(view->total[COST_MAIN]).text, sampling_of(view).text,
		       words_counted(view->total[COST_SAMPLES], "sample").text, 100 * view_error(view));
}

static void totals_show(struct page *page, const struct view *view)
{
	const uint64_t *total = view->total;
	uint64_t set_aside = total[COST_TIME] - total[COST_MAIN], peak = timeline_peak_resident_bytes(view);
	if (view_has_shares(view))
		page_paragraph(
			page, PAGE_PLAIN, 7, "Time:  %s%s",
			text_activities(view, total, view->main_activities, total[COST_MAIN]).text,
			set_aside > total[COST_MAIN] / 20
				? words_make(
					  " (besides %s idle, or waiting for its own threads and children)",
					  words_time(set_aside).text)
					  .text
				: "");
	page_paragraph(
		page, PAGE_PLAIN, 7, "Exact: %s of CPU, %s%s read, %s written, %s, %s",
		words_time(total[COST_CPU]).text,
		peak && !view->is_filtered ? words_make("%s peak memory, ", words_bytes(peak).text).text : "",
		words_bytes(view_metric(view, total, "read_bytes")).text,
		words_bytes(view_metric(view, total, "written_bytes")).text,
		words_counted(view_metric(view, total, "page_faults"), "page fault").text,
		words_counted(view_metric(view, total, "context_switches"), "context switch").text);
}

// What a spot's time mostly is, where that is not plain computing in a library.
static struct words spot_remark(const struct view *view, const struct spot *spot)
{
	const uint64_t *cost = costs_row(view->location_charged, spot->location);
	for (enum activity activity = ACTIVITY_COMPUTE + 1; activity < ACTIVITY_COUNT; activity++)
		if ((view->main_activities & ~ACTIVITIES_IN_MPI) >> activity & 1 &&
		    view_activity(view, cost, activity) > spot->amount / 2)
			return words_make("  [%s]", words_activity(activity));
	struct words mix = text_mix(&view->location_mixes[spot->location]);
	return *mix.text && spot->callee_amount < spot->amount / 2 ? words_make("  [%s]", mix.text)
								   : words_make("%s", "");
}

// Returns whether the spots are lines of the user's, and cover enough to stand alone.
static bool spots_show(struct page *page, const struct job *job, const struct memory_run *run)
{
	const struct view *view = job->view;
	struct words (*amount_of)(uint64_t) = view->is_count ? words_count : words_time;
	struct spreads spreads;
	spreads_init(&spreads, job, SPREAD_LINES);
	struct spots spots;
	spots_init(&spots, view, view->main_activities);
	uint32_t count = 0;
	uint64_t in_lines = 0;
	for (; count < MIN(spots.list.count, MAX_SPOTS) &&
	       (count < 3 || view_share(view, spots.list.at[count].amount) >= MIN_SHARE) &&
	       view_share(view, spots.list.at[count].amount) >= MIN_SHARE / 4;
	     count++)
		in_lines += view_is_user_line(view, spots.list.at[count].location)
				    ? spots.list.at[count].amount
				    : 0;
	if (count) {
		page_gap(page);
		page_line(page, PAGE_HEADING, view->is_memory ? "Costliest %s%s%s" : "Hottest %s%s%s",
			  in_lines ? "lines" : "functions",
			  view->is_imported ? "" : ", with the libraries they call",
			  view->is_memory ? words_make(", by their share of %s", view->subject).text : "");
	}
	g_autofree bool *is_flagged = g_new0(bool, view->profile->files.count + 1);
	for (const struct spot *spot = spots.list.at; count && spot < spots.list.at + count; spot++) {
		const struct profile_location *location = &view->profile->locations.at[spot->location];
		page_line(
			page, PAGE_PLAIN, "%6s %s%s", words_share(view_share(view, spot->amount)).text,
			words_spot(view, spot).text,
			(view->is_memory ? text_memory_remark(run, spot->location) : spot_remark(view, spot))
				.text);
		const struct spread *spread = spreads.at ? &spreads.at[spot->location] : NULL;
		if (spread && (spread->high || spread->low))
			page_line(page, PAGE_PLAIN, "       %s to %s a rank: %s", amount_of(spread->min).text,
				  amount_of(spread->max).text, text_outliers(spread).text);
		struct words source = text_source_line(view, spot->location);
		if (*source.text)
			page_line(page, PAGE_FAINT, "         %.*s",
				  page->width ? (int)page->width - 10 : 120, source.text);
		if (view_has_line(view, spot->location) && !is_flagged[location->file])
			text_source_flag(page, view, location->file);
		is_flagged[MIN(location->file, view->profile->files.count)] = true;
	}
	spots_deinit(&spots);
	spreads_deinit(&spreads);
	return view_share(view, in_lines) >= 0.5;
}

static void functions_show(struct page *page, const struct view *view)
{
	g_autofree uint32_t *ranked =
		view_rank(view->function_self, view->profile->functions.count, COST_MAIN);
	g_autoptr(GString) list = g_string_new(NULL);
	for (uint32_t i = 0; i < MAX_FUNCTIONS && ranked[i] != PROFILE_NONE; i++)
		g_string_append_printf(
			list, "%s%s %s", i ? ", " : "",
			words_share(view_share(view, costs_row(view->function_self, ranked[i])[COST_MAIN]))
				.text,
			words_function(view, ranked[i]).text);
	if (list->len)
		page_paragraph(page, PAGE_PLAIN, 2, "By each function's own share: %s", list->str);
}

static void events_show(struct page *page, const struct view *view)
{
	g_autoptr(GString) list = g_string_new(NULL);
	g_autofree uint32_t *ranked =
		view_rank(view->function_self, view->profile->functions.count, COST_CPU);
	for (uint32_t i = 0; i < MAX_FUNCTIONS && ranked[i] != PROFILE_NONE; i++) {
		double cpi = view_cpi(view, costs_row(view->function_self, ranked[i]));
		if (cpi > 0)
			g_string_append_printf(list, ", %.2f in %s", cpi,
					       words_function(view, ranked[i]).text);
	}
	if (view_cpi(view, view->total) > 0)
		page_paragraph(page, PAGE_PLAIN, 2, "Cycles an instruction (CPI), sampled: %.2f in all%s",
			       view_cpi(view, view->total), list->str);
	g_string_truncate(list, 0);
	for (uint32_t i = 0; i < view->profile->metrics.count; i++)
		if (view_is_sampled_event(view, i))
			g_string_append_printf(list, "%s%s %s", list->len ? ", " : "",
					       words_count(view->total[COST_METRICS + i]).text,
					       view->profile->metrics.at[i].name);
	if (list->len)
		page_paragraph(page, PAGE_PLAIN, 2,
			       "Events, sampled: %s. `assay report --functions` shows where.", list->str);
}

void text_stack(struct page *page, const struct view *view, uint32_t node, int indent, uint32_t max_frames)
{
	const struct profile *profile = view->profile;
	uint32_t shown = 0;
	for (; node != PROFILE_ROOT &&
	       !names_is_start_up(profile->functions.at[view_location_of(view, node)->function].name);
	     shown++) {
		uint32_t location = profile->nodes.at[node].location,
			 function = profile->locations.at[location].function;
		uint32_t module = profile->functions.at[function].module, repeats = 0;
		for (; node != PROFILE_ROOT && profile->nodes.at[node].location == location;
		     node = profile->nodes.at[node].parent)
			repeats++;
		if (shown == max_frames) {
			page_line(page, PAGE_FAINT, "%*s... `assay report --json` has the rest", indent, "");
			break;
		}
		struct words place =
			view_has_line(view, location)
				? words_make(" at %s", words_location(view, location).text)
			: module != PROFILE_NONE
				? words_make(" in %s", file_base_name(profile->modules.at[module].path))
				: words_make("%s", "");
		page_line(page, view_is_user_line(view, location) ? PAGE_PLAIN : PAGE_FAINT, "%*s%s%s%s",
			  indent, "", words_function(view, function).text, place.text,
			  repeats > 1 ? words_make(" (%s)", words_counted(repeats, "time").text).text : "");
	}
}

void text_crash(struct page *page, const struct view *view, const struct profile_event *event)
{
	const struct profile *profile = view->profile;
	const struct profile_thread *thread = &profile->threads.at[event->thread];
	page_gap(page);
	page_line(page, PAGE_HEADING, "Stack of the crash, in thread %u (%s)%s, innermost first",
		  event->thread, thread->name,
		  thread->rank == PROFILE_NONE
			  ? ""
			  : words_make(" of rank %u", profile->ranks.at[thread->rank].number).text);
	text_stack(page, view, event->node, 2, MAX_CRASH_FRAMES);
}

void text_findings(struct page *page, const struct findings *findings)
{
	if (findings->list.count) {
		page_gap(page);
		page_line(page, PAGE_HEADING, "Findings");
	}
	VEC_EACH(finding, findings->list) {
		if (finding->weight == 0) {
			page_paragraph(page, PAGE_PLAIN, 4, "  - %s Try %s", finding->evidence,
				       finding->advice);
		} else if (finding < findings->list.at + MAX_FINDINGS) {
			page_paragraph(page, finding->weight >= 2 ? PAGE_ALERT : PAGE_PLAIN, 4, "  - %s",
				       finding->evidence);
			page_paragraph(page, PAGE_PLAIN, 4, "    Try %s", finding->advice);
		} else {
			page_paragraph(page, PAGE_PLAIN, 4, "  - %s", finding->evidence);
		}
	}
}

void text_summary(struct page *page, const struct view *view)
{
	const struct profile *profile = view->profile;
	if (view->is_heap) {
		text_heap(page, view, 0);
		return;
	}
	struct findings findings;
	struct job job;
	job_init(&job, view);
	findings_init(&findings, &job);
	if (job.ranks.count)
		text_job_totals(page, &job);
	else if (!view->is_count && profile->threads.count)
		totals_show(page, view);
	struct memory_run run;
	memory_run_init(&run, view);
	if (view->is_memory)
		text_memory_totals(page, &run);
	if (findings.has_verdict && !spots_show(page, &job, &run))
		functions_show(page, view);
	text_memory_objects_briefly(page, &run);
	memory_run_deinit(&run);
	events_show(page, view);
	if (profile->events.count)
		text_crash(page, view, profile->events.at);
	text_findings(page, &findings);
	findings_deinit(&findings);
	job_deinit(&job);
	uint64_t stacks = profile_fact_number(profile, "stacks"),
		 broken = excess_u64(stacks, profile_fact_number(profile, "whole_stacks"));
	if (profile->notes.count || broken > stacks / 50)
		page_gap(page);
	VEC_EACH(note, profile->notes)
		page_paragraph(page, PAGE_PLAIN, 2, "Note: %s", *note);
	if (broken > stacks / 50)
		page_paragraph(
			page, PAGE_PLAIN, 2,
			"Note: %s of the stacks do not reach their thread's start; they are under [callers unknown].",
			words_share((double)broken / (double)stacks).text);
}
