// Findings about time in the kernel, and time spent waiting.
#include "analysis/findings.h"

#define OPENMP_SHARE 0.12

static const struct rule {
	const char *id;
	enum activity activity;
	double share;
	const char *doing, *advice;
} rules[] = {
	{ "page-faults", ACTIVITY_PAGE_FAULT, 0.15, "in page faults, as the kernel supplies fresh memory",
	  "touching less memory, or keeping one buffer instead of allocating it again." },
	{ "system-calls", ACTIVITY_SYSCALL, 0.2, "inside system calls",
	  "making fewer, larger calls: buffer the output, do not flush each line (std::endl does), and read in blocks." },
	{ "io-wait", ACTIVITY_IO, 0.2, "waiting for files, pipes or the network",
	  "moving less data or larger pieces, or computing while it moves. If it reads a pipe, profile the other end." },
	{ "lock-wait", ACTIVITY_LOCK, 0.15, "waiting for locks and conditions",
	  "holding the lock for less of the work, or giving each thread its own data and merging at the end." },
	{ "sleep", ACTIVITY_SLEEP, 0.2, "asleep", "waiting for the event itself, or for a shorter time." },
};

// A thread that waits on one of these is short of work, not of a lock.
static bool waits_for_work(const struct view *view, const struct spot *spot)
{
	return spot->callee != PROFILE_NONE &&
	       g_regex_match_simple("cond_|cnd_|condition_variable|sem_|semaphore|barrier|latch|future",
				    view->profile->functions.at[spot->callee].name, 0, 0);
}

static void rule_apply(struct findings *findings, const struct rule *rule)
{
	const struct view *view = findings->view;
	double share = view_share(view, view_activity(view, view->total, rule->activity));
	if (share < rule->share)
		return;
	struct spots spots;
	spots_init(&spots, view, 1U << rule->activity);
	if (spots.list.count) {
		const struct spot *top = spots.list.at;
		struct finding *finding = findings_add(
			findings, rule->id, top->location, share, "%s of the time is spent %s: %s %s.",
			words_share(share).text, rule->doing, words_share(view_share(view, top->amount)).text,
			words_spot(view, top).text);
		finding_advise(
			finding, "%s",
			rule->activity == ACTIVITY_LOCK && waits_for_work(view, top)
				? "speeding up the thread that they wait for, or sharing its work out. Threads that merely have nothing to do cost nothing."
				: rule->advice);
	}
	spots_deinit(&spots);
}

// It comes before the workers do.
static bool is_setup(const struct findings *findings, uint32_t node)
{
	enum mpi_function function = findings->job->traffic.function_by_node[node];
	return function < MPI_FUNCTION_COUNT && mpi_function_kind(function) == MPI_KIND_SETUP;
}

// The first thread's hottest line outside every parallel region.
static uint32_t serial_location(const struct findings *findings)
{
	const struct view *view = findings->view;
	const struct profile *profile = view->profile;
	g_autofree bool *is_parallel = g_new0(bool, profile->nodes.count);
	g_autofree uint64_t *amounts = g_new0(uint64_t, profile->locations.count + 1);
	uint32_t best = profile->locations.count;
	for (uint32_t node = 1; node < profile->nodes.count; node++) {
		const char *name = profile->functions.at[view_location_of(view, node)->function].name;
		is_parallel[node] = is_parallel[profile->nodes.at[node].parent] ||
				    g_str_has_prefix(name, "GOMP_") || g_str_has_prefix(name, "__kmpc_") ||
				    g_str_has_prefix(name, "[OpenMP");
		uint32_t location = profile->nodes.at[view->owner[node]].location;
		amounts[location] += is_parallel[node] || is_setup(findings, node)
					     ? 0
					     : costs_row(view->node_self, node)[COST_MAIN];
		best = amounts[location] > amounts[best] ? location : best;
	}
	return best == profile->locations.count ? PROFILE_NONE : best;
}

static void openmp_add(struct findings *findings)
{
	const struct view *view = findings->view;
	struct spots spots;
	spots_init(&spots, view, ACTIVITIES_OPENMP);
	uint64_t idle = 0, waiting = 0;
	const struct spot *worst = NULL;
	VEC_EACH(spot, spots.list) {
		const char *name =
			view->profile->functions.at[view->profile->locations.at[spot->location].function]
				.name;
		bool is_idle = strcmp(name, "[OpenMP workers idle]") == 0;
		*(is_idle ? &idle : &waiting) += spot->amount;
		worst = worst || is_idle ? worst : spot;
	}
	uint32_t serial = view_share(view, idle) >= OPENMP_SHARE ? serial_location(findings) : PROFILE_NONE;
	if (serial != PROFILE_NONE) {
		struct finding *finding = findings_add(
			findings, "openmp-serial", serial, view_share(view, idle),
			"%s of the time goes to OpenMP workers that idle while one thread runs serial code, most of it at %s.",
			words_share(view_share(view, idle)).text, words_location(view, serial).text);
		finding_advise(finding, "making that code parallel too, or using fewer threads.");
	}
	if (worst && view_share(view, waiting) >= OPENMP_SHARE) {
		struct finding *finding = findings_add(
			findings, "openmp-wait", worst->location, view_share(view, waiting),
			"%s of the time goes to threads that wait for each other in OpenMP regions: %s %s.",
			words_share(view_share(view, waiting)).text,
			words_share(view_share(view, worst->amount)).text, words_spot(view, worst).text);
		finding_advise(
			finding,
			"schedule(dynamic) or schedule(guided) if the work is uneven, fewer and larger regions, or a reduction in place of a critical section.");
	}
	spots_deinit(&spots);
}

static void cpu_wait_add(struct findings *findings)
{
	const struct view *view = findings->view;
	uint64_t ready = view_activities(view, view->total, ACTIVITIES_READY),
		 cpus = findings->job->hosts.count ? 0 : profile_fact_number(view->profile, "cpus");
	VEC_EACH(host, findings->job->hosts)
		cpus += host->row->cpus;
	if (view_share(view, ready) < 0.25)
		return;
	double wanted = (double)(ready + view->total[COST_CPU]) / (double)(view->to_ns - view->from_ns);
	struct finding *finding = findings_add(
		findings, "cpu-wait", PROFILE_NONE, view_share(view, ready),
		"%s of the time is spent ready to run but without a CPU. On average %.1f threads wanted one, and the program could use %s.",
		words_share(view_share(view, ready)).text, wanted, words_counted(cpus, "CPU").text);
	finding_advise(finding, "%s",
		       wanted > 1.1 * (double)cpus
			       ? "no more threads than CPUs (OMP_NUM_THREADS), or more CPUs."
			       : "a quieter machine, and checking how threads are pinned and any CPU quota.");
}

void findings_add_waits(struct findings *findings)
{
	for (size_t i = 0; i < COUNT_OF(rules); i++)
		rule_apply(findings, &rules[i]);
	openmp_add(findings);
	if (!findings_add_crowding(findings))
		cpu_wait_add(findings);
}
