// Findings about a heap run: its errors, and what was not checked.
#include "analysis/findings.h"
#include "analysis/heap.h"
#include "base/file.h"

#define UNCHECKED_WEIGHT 2.5
#define PARTIAL_WEIGHT 1.5

static void problem_add(struct findings *findings, const struct heap_problem *problem, double weight)
{
	const struct view *view = findings->view;
	struct words lateness = heap_lateness(problem);
	struct finding *finding = findings_add(
		findings, problem->first->kind, heap_problem_line(view, problem), weight, "%s%s%s",
		heap_sentence(view, problem).text, *lateness.text ? " " : "", lateness.text);
	finding->advice = heap_advice(view, problem);
}

// "app", or "app and 2 other programs". Nothing if no process ended in the state.
static struct words programs_in(const struct heap_report *report, enum heap_state state)
{
	g_autoptr(GHashTable) names = g_hash_table_new(index_text_hash, g_str_equal);
	const char *first = "";
	VEC_EACH(process, report->processes)
		if (heap_state_of(*process) == state &&
		    g_hash_table_add(names, (void *)(*process)->program) && !*first)
			first = file_base_name((*process)->program);
	guint count = g_hash_table_size(names);
	return count > 1 ? words_make("%s and %s", first, words_counted(count - 1, "other program").text)
			 : words_make("%s", first);
}

// How the command's own process ended, if no other is unfinished. Otherwise NULL.
static const char *describe_unfinished_command(const struct heap_report *report, const char **advice)
{
	const struct profile *profile = report->view->profile;
	VEC_EACH(process, report->processes)
		if (heap_state_of(*process) == HEAP_RUNNING && ((*process)->thread || profile->ranks.count))
			return NULL;
	if (profile_fact(profile, "signal"))
		return "was killed by a signal. Its last blocks were not checked, and its leaks were not looked for.";
	if (!profile_fact(profile, "exit_code"))
		return NULL;
	*advice = "having it call exit(), which Go's runtime does not.";
	return "ended or ran another program by a bare system call. Its last blocks were not checked, and its leaks were not looked for.";
}

static void states_add(struct findings *findings, const struct heap_report *report)
{
	static const struct {
		enum heap_state state;
		const char *id, *evidence, *advice;
	} rows[] = {
		{ HEAP_NOT_ENTERED, "not-checked",
		  "was not checked at all: Assay's library could not be loaded into it. It is statically linked, does not use 64-bit glibc, changes its user, runs in a sandbox, could not start, or was started without Assay's environment.",
		  "linking it dynamically, and keeping LD_PRELOAD and ASSAY_POOL in its environment." },
		{ HEAP_OWN_ALLOCATOR, "not-checked",
		  "was not checked at all: it has its own allocator in the place of the C library's malloc.",
		  "a build without that allocator or sanitizer, or taking it out of LD_PRELOAD." },
		{ HEAP_RUNNING, "partly-checked",
		  "was killed, was still running at the end, or left without exit(). Its last blocks were not checked, and its leaks were not looked for.",
		  "letting it exit by itself." },
		{ HEAP_DETACHED, "partly-checked",
		  "was checked only until it installed a seccomp filter that forbids the checker's system calls. Its leaks were not looked for.",
		  "running it without its sandbox." },
		{ HEAP_UNSCANNED, "partly-checked",
		  "was not searched for leaks: it did not reach its exit, or its memory could not be read.",
		  "running it again once it gets that far." },
	};
	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		struct words programs = programs_in(report, rows[i].state);
		const char *advice = rows[i].advice,
			   *evidence = rows[i].state == HEAP_RUNNING
					       ? describe_unfinished_command(report, &advice)
					       : NULL;
		if (*programs.text)
			finding_advise(findings_add(findings, rows[i].id, PROFILE_NONE,
						    rows[i].state >= HEAP_OWN_ALLOCATOR ? UNCHECKED_WEIGHT
											: PARTIAL_WEIGHT,
						    "%s %s", programs.text, evidence ?: rows[i].evidence),
				       "%s", advice);
	}
}

static void settings_add(struct findings *findings, const struct heap_report *report)
{
	const struct profile *profile = findings->view->profile;
	const char *start = profile_fact(profile, "start_at"), *line = profile_fact(profile, "guard_at");
	if (start && !report->has_checked && *programs_in(report, HEAP_NEVER_STARTED).text) {
		bool exists = profile_fact(profile, "has_start");
		finding_advise(findings_add(findings, "not-checked", PROFILE_NONE, UNCHECKED_WEIGHT,
					    "The checks never began: %s%s%s.",
					    exists ? "" : "no function is named ", start,
					    exists ? " was not called" : ""),
			       "starting at a function that runs, and is neither inlined nor stripped.");
	}
	if (line && report->has_checked && !report->guarded_blocks && !report->unguarded_blocks &&
	    !*programs_in(report, HEAP_RUNNING).text)
		finding_advise(
			findings_add(findings, "no-guards", PROFILE_NONE, UNCHECKED_WEIGHT,
				     "No block was guarded: %s %s.", line,
				     profile_fact(profile, "has_guarded_line") ? "allocated nothing"
									       : "has no code"),
			"a line that the report gives as where a block was allocated, in a build with -g.");
	if (report->unguarded_blocks)
		finding_advise(
			findings_add(
				findings, "few-guards", PROFILE_NONE, PARTIAL_WEIGHT,
				"%s got fences in the place of a guard page, for want of mappings or memory; %s got guards. A bad read of "
				"those is missed, and a bad write is found late.",
				words_counted(report->unguarded_blocks, "block").text,
				words_count(report->guarded_blocks).text),
			"--guard-at FILE:LINE or --start-at FUNCTION, to spend the guards where you suspect. Linux 6.13 has no limit on their "
			"number, and --guard-memory raises the one on their memory.");
}

void findings_add_heap(struct findings *findings)
{
	struct heap_report report;
	heap_report_init(&report, findings->view);
	for (uint32_t i = 0; i < report.counts[HEAP_COUNTED]; i++)
		problem_add(findings, &report.problems.at[i], FINDINGS_HEAP_ERROR_WEIGHT + 1.0 / (i + 1));
	states_add(findings, &report);
	settings_add(findings, &report);
	heap_report_deinit(&report);
}
