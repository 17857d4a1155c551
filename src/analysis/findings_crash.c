// Findings about how the program died.
#include <signal.h>

#include "analysis/findings.h"
#include "base/set.h"
#include "spool/heap.h"

#define CRASH_WEIGHT 2

static uint64_t detail_of(const struct view *view, uint32_t event, const char *key)
{
	const struct profile_detail *detail = profile_detail_find(view->profile, event, key);
	return detail ? detail->value : 0;
}

// --stack-size reaches only the threads that ask for no size of their own.
static struct words more_stack(const struct profile_thread *thread, unsigned mb)
{
	if (strcmp(thread->role, "openmp") == 0)
		return words_make("run with OMP_STACKSIZE=%uM", mb);
	if (strcmp(thread->role, "main") == 0)
		return words_make("run with --stack-size %uM", mb);
	return words_make(
		"give the thread %u MB with pthread_attr_setstacksize (or --stack-size %uM, if it sets no size)",
		mb, mb);
}

static void overflow_add(struct findings *findings, uint32_t event, const struct spot *spot)
{
	const struct view *view = findings->view;
	const struct profile *profile = view->profile;
	const struct profile_detail *largest = profile_detail_find(profile, event, "largest_frame_bytes");
	uint64_t limit = detail_of(view, event, "stack_limit_bytes");
	const struct profile_thread *thread = &profile->threads.at[profile->events.at[event].thread];
	bool is_one_frame = largest && largest->node != PROFILE_NONE && largest->node != PROFILE_ROOT &&
			    largest->value >= limit / 8;
	uint64_t enough_mb = 1;
	while (enough_mb < 1 << 20 && enough_mb << 20 < (is_one_frame ? largest->value + limit : 8 * limit))
		enough_mb *= 2;
	struct words raise = more_stack(thread, (unsigned)enough_mb);
	if (!is_one_frame) {
		struct finding *finding = findings_add(
			findings, "stack-overflow", spot->location, CRASH_WEIGHT,
			"Stack overflow %s: %s nested calls filled the stack limit of %s.",
			words_spot(view, spot).text, words_count(detail_of(view, event, "depth")).text,
			words_bytes(limit).text);
		finding_advise(
			finding,
			"checking that the recursion ends. If it must go so deep, make it a loop, or %s.",
			raise.text);
		return;
	}
	uint32_t holder = largest->node; // the function that has the frame, not one inlined into it
	while (profile->nodes.at[holder].is_inlined && profile->nodes.at[holder].parent != PROFILE_ROOT)
		holder = profile->nodes.at[holder].parent;
	uint32_t location = profile->nodes.at[view->owner[largest->node]].location;
	struct finding *finding =
		findings_add(findings, "stack-overflow", location, CRASH_WEIGHT,
			     "Stack overflow: the frame of %s (%s) takes %s, and the stack limit is %s.",
			     words_function(view, view_location_of(view, holder)->function).text,
			     words_location(view, location).text, words_bytes(largest->value).text,
			     words_bytes(limit).text);
	finding_advise(finding,
		       "moving its large local arrays to the heap, or making them static or smaller; or %s.",
		       raise.text);
}

static uint32_t rank_of(const struct profile *profile, const struct profile_event *event)
{
	uint32_t rank = profile->threads.at[event->thread].rank;
	return rank == PROFILE_NONE ? rank : profile->ranks.at[rank].number;
}

// Ranks that crash in one place share a finding. `next_events` leads to the others at an event's node.
static struct words subject_of(const struct profile *profile, uint32_t event, const uint32_t *next_events)
{
	g_autoptr(GArray) numbers = g_array_new(false, false, sizeof(uint64_t));
	for (; event != PROFILE_NONE; event = next_events[event])
		if (rank_of(profile, &profile->events.at[event]) != PROFILE_NONE)
			g_array_append_vals(numbers,
					    &(uint64_t){ rank_of(profile, &profile->events.at[event]) }, 1);
	g_array_sort(numbers, compare_u64_at);
	g_autoptr(GString) set = g_string_new(NULL);
	for (guint i = 0; i < numbers->len; i++)
		set_append(set, g_array_index(numbers, uint64_t, i));
	return set->len ? words_make("R%s", words_ranks(set->str).text + 1) : words_make("The program");
}

static void crash_add(struct findings *findings, uint32_t event, const struct spot *spot,
		      const uint32_t *next_events)
{
	const struct view *view = findings->view;
	uint64_t signal = detail_of(view, event, "signal");
	const struct profile_detail *address = profile_detail_find(view->profile, event, "address");
	struct words cause = words_make("%s", ""),
		     advice = words_make("reading the stack from the top, down to the first line of yours.");
	if (view->is_heap && address && address->value == HEAP_REPEATED(HEAP_POISON)) {
		cause = words_make(
			": it used a pointer that it had read from a freed block, or from a new one that it never set");
		advice = words_make("`assay heap --level high`, which stops at the read of a freed block.");
	} else if (signal == SIGSEGV && address && address->value >= PAGE_BYTES) {
		cause = words_make(": it used the bad address %#" G_GINT64_MODIFIER "x", address->value);
		advice = words_make("checking the pointers and array indices there.");
	} else if (signal == SIGSEGV && address) {
		cause = words_make(": it used a null or wild pointer");
		advice = words_make("checking where the pointers on that line were set.");
	} else if (signal == SIGFPE && address) {
		cause = words_make(": an arithmetic fault");
		advice = words_make("looking for a division by zero.");
	} else if (signal == SIGILL) {
		cause = words_make(": an instruction that this CPU refuses");
		advice = words_make(
			"building for this CPU (-march), or looking for a function that ends without its return.");
	} else if (signal == SIGABRT) {
		advice = words_make(
			"reading the program's last message: an assertion, an uncaught exception or a damaged heap.");
	}
	struct finding *finding =
		findings_add(findings, "crash", spot->location, CRASH_WEIGHT, "%s crashed with %s %s%s.",
			     subject_of(view->profile, event, next_events).text, words_signal(signal).text,
			     words_spot(view, spot).text, cause.text);
	finding_advise(finding, "%s", advice.text);
}

static void add_recorder_crash(struct findings *findings, uint32_t event, const struct spot *spot)
{
	const struct view *view = findings->view;
	struct finding *finding = findings_add(
		findings, "assay-crash", spot->location, CRASH_WEIGHT,
		"Assay's own code crashed with %s, and ended the program, which was then %s.",
		words_signal(detail_of(view, event, "signal")).text, words_spot(view, spot).text);
	finding_advise(
		finding,
		"running the program without Assay, and reporting this as a bug in Assay if it then works.");
}

void findings_add_crashes(struct findings *findings)
{
	const struct view *view = findings->view;
	g_autofree uint32_t *first_events = g_new0(uint32_t, view->profile->nodes.count), // by node, plus 1
		*next_events = g_new(uint32_t, view->profile->events.count);
	for (uint32_t event = view->profile->events.count; event--;) {
		next_events[event] = first_events[view->profile->events.at[event].node] - 1;
		first_events[view->profile->events.at[event].node] = event + 1;
	}
	for (uint32_t event = 0; event < view->profile->events.count; event++) {
		const struct profile_event *row = &view->profile->events.at[event];
		if (row->node == PROFILE_ROOT || first_events[row->node] != event + 1)
			continue;
		uint32_t entry = view->entry[row->node];
		struct spot spot = { view->profile->nodes.at[view->owner[row->node]].location, 1,
				     entry == PROFILE_NONE ? entry : view_location_of(view, entry)->function,
				     entry != PROFILE_NONE };
		if (detail_of(view, event, "in_recorder"))
			add_recorder_crash(findings, event, &spot);
		else if (strcmp(row->kind, "stack-overflow") == 0)
			overflow_add(findings, event, &spot);
		else if (strcmp(row->kind, "crash") == 0)
			crash_add(findings, event, &spot, next_events);
	}
}
