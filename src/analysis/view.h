// A profile's costs for some threads and some time, summed by node, function, line and thread.
#pragma once

#include "analysis/roles.h"
#include "arch/instruction.h"
#include "base/activity.h"
#include "profile/schema.h"

// A cost is a row of numbers: these, then one for each of the profile's metrics.
enum cost_column {
	COST_MAIN, // what shares are taken of: thread time, without waits that only mirror other threads'
		   // work
	COST_TIME,
	COST_CPU,
	COST_VECTOR,
	COST_SAMPLES, // of COST_MAIN
	COST_METRICS,
};

struct costs {
	uint64_t *at;
	uint32_t width;
};

static inline uint64_t *costs_row(struct costs costs, uint32_t row)
{
	return costs.at + (size_t)row * costs.width;
}

enum view_threads {
	VIEW_ALL,
	VIEW_MAIN,
	VIEW_OPENMP, // main threads and OpenMP's workers
};

// All zeros lets everything through.
struct view_filter {
	uint64_t from_ns, to_ns; // from the start of the run
	const char *threads; // numbers as the report shows them, such as "0-3,7"; or a thread's id or name
	const char *ranks;   // a set
	enum view_threads roles;
	const char *metric; // the event that shares are of, where there are several
};

// A line's own time on the CPU, by kind of instruction.
struct view_mix {
	uint64_t classes[CLASS_COUNT];
	uint64_t widths[4]; // 64, 128, 256 and 512 bits
};

struct view {
	const struct profile *profile;
	uint32_t first_slice, end_slice;
	uint64_t from_ns, to_ns;
	bool is_filtered;
	// A count, or an imported file, has no time. COST_TIME then holds `main_metric`, and COST_MAIN the
	// part of it that is not spin-waiting.
	bool is_count, is_imported;
	bool is_heap;		// a count, of allocations and their bytes
	bool tree_is_estimated; // from a call graph
	uint32_t main_metric, spin_metric, calls_metric;
	bool is_memory;
	uint32_t column_count; // the metrics that a cost has; a count's last ones are not for summing
	uint8_t own_of[PROFILE_MAX_METRICS]; // for a metric of PROFILE_OWN, its event plus 1
	VEC(uint32_t) events;		     // those that could be `main_metric`, which is first
	uint8_t *roles;			     // for each node; see enum role
	const char *subject;		     // "the time" or "the count"
	bool *shows_thread;
	uint32_t activity_column[ACTIVITY_COUNT];	// 0 if the profile has none of it
	uint8_t metric_activities[PROFILE_MAX_METRICS]; // ACTIVITY_COUNT for a metric that is none
	unsigned main_activities;			// one bit each
	double effective_samples;			// as many equal samples would be as precise

	// A recursive function's total counts each moment once.
	struct costs node_self, node_total, function_self, function_total, location_self, location_total;
	struct costs location_charged; // its own cost, and that of the libraries it called
	struct costs threads;
	const uint64_t *total;

	uint32_t *first_child, *next_sibling;
	bool *is_recursive; // for each node, whether its function is further up the path too
	uint32_t *owner;    // for each node, the innermost one that is the user's own code
	uint32_t *entry;    // the child of the owner that leads to it, or PROFILE_NONE
	struct arch_instruction *instructions;
	struct view_mix *location_mixes;
	const char **file_names; // as short as tells them apart
};

// The profile must outlive the view. Deinit it even if this fails.
bool view_init(struct view *view, const struct profile *profile, const struct view_filter *filter,
	       struct error *err);
void view_deinit(struct view *view);

// Rows of zeros. The caller frees `at`.
struct costs costs_make(const struct view *view, uint32_t rows);
void costs_add(struct costs costs, uint32_t row, const uint64_t *cost);

double view_share(const struct view *view, uint64_t amount);
// Whether there are enough samples for shares to be shown at all.
bool view_has_shares(const struct view *view);
// A cost as other tools are given it: the whole of the main event, or microseconds of COST_MAIN.
uint64_t view_exported(const struct view *view, const uint64_t *cost);
// Half the 95% confidence interval of a share of one half, where it is widest.
double view_error(const struct view *view);
uint64_t view_activity(const struct view *view, const uint64_t *cost, enum activity activity);
// The time of a set of activities, one bit each.
uint64_t view_activities(const struct view *view, const uint64_t *cost, unsigned activities);
// A metric by name; 0 if the profile has none.
uint64_t view_metric(const struct view *view, const uint64_t *cost, const char *name);
// Whether a metric is an event that a profile sampled besides time, other than the two that give CPI.
bool view_is_sampled_event(const struct view *view, uint32_t metric);
// Cycles for each instruction, from hardware counters. 0 without them, or with too few samples.
double view_cpi(const struct view *view, const uint64_t *cost);
// Adds one stored cost to a row.
void view_cost_add(const struct view *view, uint64_t *row, const struct profile_cost *cost);
// What one stored cost adds to COST_MAIN, if it is in the view's time.
uint64_t view_cost_main(const struct view *view, const struct profile_cost *cost);
// What a node's own instructions took: computing time, or their count.
uint64_t view_work(const struct view *view, uint32_t node);
// Whether a node's own cost goes to its owner's line. A count has each cost twice, and one of them does.
bool view_charges(const struct view *view, uint32_t node);
static inline bool view_has_line(const struct view *view, uint32_t location)
{
	return view->profile->locations.at[location].file != PROFILE_NONE &&
	       view->profile->locations.at[location].line;
}
bool view_is_user_line(const struct view *view, uint32_t location);
// The rows that have some of `column`, highest first. Ends with PROFILE_NONE. The caller frees it.
uint32_t *view_rank(struct costs costs, uint32_t count, uint32_t column);

static inline const struct profile_location *view_location_of(const struct view *view, uint32_t node)
{
	return &view->profile->locations.at[view->profile->nodes.at[node].location];
}
