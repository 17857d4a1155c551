// The metrics of a count, and how the simulation's rows give them.
#include "merge/reading.h"

#define BIT(column) (1U << (column))
#define STALL(cause) BIT(RESULTS_TICKS_BY_CAUSE + (cause))
#define STALLS (STALL(CORE_L2) | STALL(CORE_L3) | STALL(CORE_RAM) | STALL(CORE_TLB) | STALL(CORE_SHARING))
#define TIMES (STALLS | STALL(CORE_L1) | BIT(RESULTS_LOAD_WAITS))

enum part {
	ALWAYS,
	CACHES,
	BRANCHES,
	MEMORY,
};

// Each is a sum of columns. Cachegrind's are in Callgrind's order.
static const struct {
	const char *name, *method;
	enum part part;
	unsigned columns;
} rows[] = {
	{ "instructions", "exact", ALWAYS, 0 },
	{ "Dr", "exact", CACHES, BIT(RESULTS_READS) },
	{ "Dw", "exact", CACHES, BIT(RESULTS_WRITES) },
	{ "I1mr", "modelled", CACHES, BIT(RESULTS_FIRST_MISSES + 2) },
	{ "D1mr", "modelled", CACHES, BIT(RESULTS_FIRST_MISSES) },
	{ "D1mw", "modelled", CACHES, BIT(RESULTS_FIRST_MISSES + 1) },
	{ "ILmr", "modelled", CACHES, BIT(RESULTS_LAST_MISSES + 2) },
	{ "DLmr", "modelled", CACHES, BIT(RESULTS_LAST_MISSES) },
	{ "DLmw", "modelled", CACHES, BIT(RESULTS_LAST_MISSES + 1) },
	{ "Bc", "exact", BRANCHES, BIT(RESULTS_BRANCHES) },
	{ "Bcm", "modelled", BRANCHES, BIT(RESULTS_BRANCH_MISSES) },
	{ "Bi", "exact", BRANCHES, BIT(RESULTS_INDIRECTS) },
	{ "Bim", "modelled", BRANCHES, BIT(RESULTS_INDIRECT_MISSES) },
	{ "l1_misses", "modelled", CACHES, 3 * BIT(RESULTS_FIRST_MISSES) },
	{ "llc_misses", "modelled", CACHES, 3 * BIT(RESULTS_LAST_MISSES) },
	{ PROFILE_STALLS, "modelled", MEMORY, STALLS },
	{ "cycles", "modelled", MEMORY, STALLS | STALL(CORE_L1) },
	{ "l2_stall_cycles", "modelled", MEMORY, STALL(CORE_L2) },
	{ "l3_stall_cycles", "modelled", MEMORY, STALL(CORE_L3) },
	{ "ram_stall_cycles", "modelled", MEMORY, STALL(CORE_RAM) },
	{ "tlb_stall_cycles", "modelled", MEMORY, STALL(CORE_TLB) },
	{ "sharing_stall_cycles", "modelled", MEMORY, STALL(CORE_SHARING) },
	{ "loads", "exact", MEMORY, BIT(RESULTS_READS) },
	{ "stores", "exact", MEMORY, BIT(RESULTS_WRITES) },
	{ "l1_misses", "modelled", MEMORY, BIT(RESULTS_MISSES) },
	{ "l2_misses", "modelled", MEMORY, BIT(RESULTS_MISSES + 1) },
	{ "llc_misses", "modelled", MEMORY, BIT(RESULTS_MISSES + 2) },
	{ "tlb_misses", "modelled", MEMORY, BIT(RESULTS_TLB_MISSES) },
	{ "load_wait_cycles", "modelled", MEMORY, BIT(RESULTS_LOAD_WAITS) },
};

static uint32_t metric_add(struct tally *tally, const char *name, const char *method)
{
	return profile_builder_metric(
		&tally->builder,
		(struct profile_metric){ profile_string(tally->profile, name), "count", method, false });
}

static void facts_add(struct profile *profile, const struct setup *setup)
{
	static const char *const names[] = { "I1", "D1", "L2", "LL" };
	for (size_t i = 0; i < SETUP_CACHES; i++)
		if (setup->caches[i].bytes)
			profile_fact_set(
				profile, names[i], "%" G_GUINT64_FORMAT " B, %u B, %u-way associative",
				setup->caches[i].bytes, setup->caches[i].line_bytes, setup->caches[i].ways);
	if (!setup->trace.has_memory)
		return;
	profile_fact_set(profile, "khz", "%.0f", setup->ghz * 1e6);
	profile_fact_set(profile, "l1_millicycles", "%.0f", setup->core.latencies[CORE_L1] * 1000);
	if (setup->is_noisy)
		profile_note_add(
			profile,
			"The machine was busy while its latencies were measured, so cycles are rough. Run `assay machine` when it is quiet.");
}

// Metrics that a view has no column for come last.
void tally_events_init(struct tally *tally, const struct setup *setup)
{
	const struct trace_settings *trace = &setup->trace;
	const bool is_wanted[] = { true, trace->has_accesses && !trace->has_memory, trace->has_branches,
				   trace->has_memory };
	for (size_t i = 0; i < COUNT_OF(rows); i++)
		if (is_wanted[rows[i].part])
			tally->events[tally->event_count++] =
				(struct tally_event){ metric_add(tally, rows[i].name, rows[i].method), 0,
						      rows[i].columns };
	tally->has_times = trace->has_memory;
	tally->calls = metric_add(tally, "calls", "exact");
	tally->spin_instructions = metric_add(tally, "spin_instructions", "exact");
	for (struct tally_event *event = tally->events; event < tally->events + tally->event_count; event++) {
		struct profile_metric metric = tally->profile->metrics.at[event->metric];
		g_autofree char *name = g_strconcat(PROFILE_OWN, metric.name, NULL);
		event->own_metric = metric_add(tally, name, metric.method);
	}
	facts_add(tally->profile, setup);
}

// Each time is rounded by itself, so that the parts add up.
void tally_events_add(const struct tally *tally, const uint64_t *row, bool has_times, uint64_t *values)
{
	unsigned times = tally->has_times ? TIMES : 0;
	for (uint32_t i = 1; i < tally->event_count; i++) {
		for (unsigned left = tally->events[i].columns & (has_times ? ~0U : ~times); left;
		     left &= left - 1) {
			unsigned column = (unsigned)__builtin_ctz(left);
			values[i] += times & BIT(column) ? (row[column] + RESULTS_TICKS / 2) / RESULTS_TICKS
							 : row[column];
		}
	}
}

uint64_t tally_events_weigh(const struct tally *tally, const uint64_t *values)
{
	return values[0] + (tally->has_times ? values[1] : 0);
}
