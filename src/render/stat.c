#include "hardware/events.h"
#include "render/hardware.h"
#include "render/json_values.h"
#include "render/text.h"

static uint64_t whole(double value)
{
	return (uint64_t)CLAMP(value + 0.5, 0, 9e18);
}

static struct words seconds_words(double seconds)
{
	return words_time(whole(seconds * 1e9));
}

static struct words remark_of(const struct readings *readings, const struct reading *reading)
{
	const struct reading *branches = event_reading(readings, EVENT_BRANCHES),
			     *instructions = event_reading(readings, EVENT_INSTRUCTIONS);
	enum event_role role = event_find(reading->name) ? event_find(reading->name)->role : EVENT_OTHER;
	struct words rate = words_make("%s", "");
	if (role == EVENT_BRANCH_MISSES && branches && branches->value > 0)
		rate = words_make("  %s of branches", words_share(reading->value / branches->value).text);
	else if (role >= EVENT_L1_MISSES && role <= EVENT_SOME_MISSES && instructions &&
		 instructions->value > 0)
		rate = words_make("  %.2f in 1,000 instructions",
				  1000 * reading->value / instructions->value);
	return words_make(
		"%s%s%s", rate.text,
		reading->spread > 0 ? words_make("  +-%.2f%%", 100 * reading->spread).text : "",
		reading->running_share < 0.995
			? words_make("  (scaled from %s)", words_share(reading->running_share).text).text
			: "");
}

static void events_show(struct page *page, const struct readings *readings)
{
	g_autoptr(GString) lacking = g_string_new(NULL);
	VEC_EACH(reading, readings->list) {
		struct words value = reading->unit ? words_make("%.2f %s", reading->value, reading->unit)
						   : words_count(whole(reading->value));
		if (reading->is_counted)
			page_line(page, PAGE_PLAIN, "%20s  %-24s%s", value.text, reading->name,
				  remark_of(readings, reading).text);
		else
			g_string_append_printf(lacking, "%s%s", lacking->len ? ", " : "", reading->name);
	}
	if (lacking->len)
		page_paragraph(page, PAGE_FAINT, 2, "Not counted: %s.", lacking->str);
}

static struct words range_of(struct words low, struct words high)
{
	return strcmp(low.text, high.text) == 0 ? low : words_make("%s to %s", low.text, high.text);
}

static void loss_show(struct page *page, const struct cycles *cycles)
{
	double low = cycles->lost_low, high = cycles->lost_high;
	page_paragraph(page, PAGE_HEADING, 2, "Lost to memory, %s: %s cycles%s%s.",
		       cycles->is_loss_measured ? "from stall events" : "modelled",
		       range_of(words_count(whole(low)), words_count(whole(high))).text,
		       cycles->cycles > 0
			       ? words_make(", %s of the run", range_of(words_share(low / cycles->cycles),
									words_share(high / cycles->cycles))
								       .text)
					 .text
			       : "",
		       cycles->ghz > 0
			       ? words_make(", or %s", range_of(seconds_words(low / cycles->ghz / 1e9),
								seconds_words(high / cycles->ghz / 1e9))
							       .text)
					 .text
			       : "");
}

static double cpi_of(const struct view *view)
{
	return (double)view_metric(view, view->total, "cycles") /
	       (double)MAX(view_metric(view, view->total, "instructions"), 1);
}

static void simulated_show(struct page *page, const struct view *view)
{
	struct memory_run run;
	memory_run_init(&run, view);
	text_title(page, "A second run, under a model of this machine");
	text_memory_heading(page, view);
	if (cpi_of(view) > 0)
		page_line(page, PAGE_HEADING, "CPI %.2f, or %.2f instructions a cycle (IPC), modelled.",
			  cpi_of(view), 1 / cpi_of(view));
	text_memory_totals(page, &run);
	VEC_EACH(note, view->profile->notes)
		page_paragraph(page, PAGE_FAINT, 2, "%s", *note);
	page_paragraph(page, PAGE_FAINT, 2, "`assay memory` names the lines and the data.");
	memory_run_deinit(&run);
}

void stat_text(struct page *page, const struct readings *readings, const struct cycles *cycles,
	       const struct view *simulated)
{
	page_paragraph(page, PAGE_HEADING, 2, "Counts of %.100s%s%s", readings->command ?: "one run",
		       readings->runs > 1 ? words_make(", the mean of %u runs", readings->runs).text : "",
		       readings->is_user_only ? ", without the kernel's work for it" : "");
	events_show(page, readings);
	if (readings->elapsed_s > 0 || cycles->cpu_s > 0 || cycles->cpi > 0 || cycles->has_loss)
		page_gap(page);
	if (readings->elapsed_s > 0 || cycles->cpu_s > 0)
		page_line(page, PAGE_PLAIN, "Time: %s%s%s",
			  readings->elapsed_s > 0
				  ? words_make("%s elapsed", seconds_words(readings->elapsed_s).text).text
				  : "",
			  readings->elapsed_s > 0 && cycles->cpu_s > 0 ? ", " : "",
			  cycles->cpu_s > 0 ? words_make("%s of CPU", seconds_words(cycles->cpu_s).text).text
					    : "");
	if (cycles->cpi > 0)
		page_line(page, PAGE_HEADING, "CPI %.2f, or %.2f instructions a cycle (IPC).", cycles->cpi,
			  1 / cycles->cpi);
	if (cycles->memory_bound > 0)
		page_line(page, PAGE_HEADING, "Top-down: %s memory-bound.",
			  words_share(cycles->memory_bound).text);
	if (cycles->has_loss)
		loss_show(page, cycles);
	if (cycles->has_levels)
		page_line(page, PAGE_PLAIN, "Of the cycles, %s stalled for L2, %s for L3 and %s for RAM.",
			  words_share(cycles->level_shares[0]).text,
			  words_share(cycles->level_shares[1]).text,
			  words_share(cycles->level_shares[2]).text);
	if (cycles->explanations->len || cycles->advice)
		page_gap(page);
	for (guint i = 0; i < cycles->explanations->len; i++)
		page_paragraph(page, PAGE_PLAIN, 4, "  - %s", (char *)cycles->explanations->pdata[i]);
	if (cycles->advice)
		page_paragraph(page, PAGE_PLAIN, 4, "  - %s", cycles->advice);
	if (readings->lack)
		page_paragraph(
			page, PAGE_PLAIN, 2, "There are no hardware counts: %s.%s", readings->lack,
			simulated ? ""
			: readings->runs
				? " With --simulate, a second run gives instructions, misses and CPI without them."
				: " `assay memory` needs none.");
	if (simulated)
		simulated_show(page, simulated);
}

static json_t *known(double value)
{
	return value > 0 ? json_real(value) : NULL;
}

// The model's figures also stand in for those that no counter gave.
static void simulated_put(json_t *report, const struct view *view)
{
	json_t *own = json_of_cost(view, view->total), *events = json_object_get(report, "events"),
	       *lost = json_object_get(own, PROFILE_STALLS);
	json_object_update_new(own, json_of_memory(view));
	put(own, "cpi", known(cpi_of(view)));
	put(report, "simulated", own);
	if (!json_object_get(events, "instructions")) {
		put(events, "instructions", json_incref(json_object_get(own, "instructions")));
		put(json_object_get(report, "event_details"), "instructions",
		    json_pack("{sb sb}", "counted", false, "simulated", true));
	}
	if (!json_object_get(report, "cpi") && cpi_of(view) > 0) {
		put(report, "cpi", json_real(cpi_of(view)));
		put(report, "ipc", json_real(1 / cpi_of(view)));
		put(report, "cpi_method", json_string("simulated"));
	}
	if (!json_object_get(report, "lost_cycles") && lost)
		put(report, "lost_cycles",
		    json_pack("{sO sO ss}", "low", lost, "high", lost, "method", "simulated"));
}

json_t *stat_json(const struct readings *readings, const struct cycles *cycles, const struct view *simulated)
{
	json_t *report = json_object(), *events = json_object(), *details = json_object(),
	       *explanations = json_array();
	VEC_EACH(reading, readings->list) {
		g_autofree char *name = g_utf8_make_valid(reading->name, -1);
		put(events, name,
		    !reading->is_counted ? NULL
		    : reading->unit	 ? json_real(reading->value)
					 : integer_of(whole(reading->value)));
		put(details, name,
		    json_pack("{sb so* so* so*}", "counted", reading->is_counted, "unit",
			      text_of(reading->unit), "running_share",
			      known(reading->is_counted ? reading->running_share : 0), "spread",
			      known(reading->spread)));
	}
	for (guint i = 0; i < cycles->explanations->len; i++)
		json_array_append_new(explanations, text_of(cycles->explanations->pdata[i]));
	put(report, "command", text_of(readings->command));
	put(report, "runs", readings->runs ? integer_of(readings->runs) : NULL);
	put(report, "events", events);
	put(report, "event_details", details);
	put(report, "elapsed_s", known(readings->elapsed_s));
	put(report, "cpu_s", known(cycles->cpu_s));
	put(report, "ghz", known(cycles->ghz));
	put(report, "cpi", known(cycles->cpi));
	put(report, "ipc", known(cycles->cpi > 0 ? 1 / cycles->cpi : 0));
	put(report, "memory_bound", known(cycles->memory_bound));
	put(report, "lost_cycles",
	    !cycles->has_loss ? NULL
			      : json_pack("{so so ss}", "low", integer_of(whole(cycles->lost_low)), "high",
					  integer_of(whole(cycles->lost_high)), "method",
					  cycles->is_loss_measured ? "stall events" : "modelled"));
	put(report, "stall_shares",
	    !cycles->has_levels ? NULL
				: json_pack("{sf sf sf}", "L2", cycles->level_shares[0], "L3",
					    cycles->level_shares[1], "RAM", cycles->level_shares[2]));
	put(report, "load_latency_cycles", known(cycles->load_latency));
	put(report, "load_s", known(cycles->ghz > 0 ? cycles->load_cycles / cycles->ghz / 1e9 : 0));
	put(report, "explanations", explanations);
	put(report, "advice", text_of(cycles->advice));
	put(report, "no_counters", text_of(readings->lack));
	if (simulated)
		simulated_put(report, simulated);
	return report;
}
