#include "analysis/heap.h"

#include <string.h>

#include "base/file.h"
#include "base/set.h"
#include "symbols/module.h"

// Errors are alike if this many of their innermost frames are. Leaks need them all.
#define LIKE_FRAMES 4

struct joining {
	struct heap_report *report;
	struct index by_stacks, exact_by_block, threads;
	uint8_t *direct_standings; // for each thread, a bit for each that its direct leaks have
	VEC(uint64_t) ranks;	   // a problem's position, above a rank
};

static uint32_t position_of(const char *name, const char *const *names, uint32_t count)
{
	uint32_t position = 0;
	while (position < count && strcmp(name, names[position]) != 0)
		position++;
	return position;
}

#define POSITION(name, list, count) position_of(name, (const char *const[]){ list(AS_HEAP_NAME) }, count)

enum heap_state heap_state_of(const struct profile_heap_process *process)
{
	return POSITION(process->state, HEAP_STATES, HEAP_STATE_COUNT) % HEAP_STATE_COUNT;
}

bool heap_lacks_program(const struct profile *profile)
{
	VEC_EACH(process, profile->heap_processes)
		if (heap_state_of(process) >= HEAP_OWN_ALLOCATOR)
			return true;
	return false;
}

uint32_t heap_rank_of(const struct profile *profile, uint32_t thread)
{
	uint32_t rank = profile->threads.at[thread].rank;
	return rank == PROFILE_NONE ? rank : profile->ranks.at[rank].number;
}

uint32_t heap_line_of(const struct view *view, uint32_t node)
{
	return node == PROFILE_NONE || node == PROFILE_ROOT
		       ? PROFILE_NONE
		       : view->profile->nodes.at[view->owner[node]].location;
}

uint32_t heap_problem_line(const struct view *view, const struct heap_problem *problem)
{
	return heap_line_of(view, heap_is_late(problem) ? problem->first->allocated : problem->first->node);
}

size_t heap_problem_stacks(const struct heap_problem *problem, struct heap_stack_role roles[3])
{
	const struct profile_heap_error *error = problem->first;
	bool is_late = heap_is_late(problem);
	const struct heap_stack_role all[] = {
		{ *error->access == 'w'		       ? "written"
		  : *error->access		       ? "read"
		  : problem->fault == HEAP_DOUBLE_FREE ? "freed again"
						       : "freed",
		  is_late || problem->fault == HEAP_LEAK ? PROFILE_NONE : error->node },
		{ "allocated", error->allocated },
		{ "freed", error->freed },
		{ problem->finder == HEAP_AT_FREE ? "freed" : "noticed",
		  is_late ? error->node : PROFILE_NONE },
	};
	size_t count = 0;
	for (size_t i = 0; i < COUNT_OF(all); i++)
		if (all[i].node != PROFILE_NONE && all[i].node != PROFILE_ROOT)
			roles[count++] = all[i];
	return count;
}

static uint32_t module_of(const struct view *view, uint32_t node)
{
	return view->profile->functions.at[view_location_of(view, node)->function].module;
}

static bool is_users(const struct profile *profile, uint32_t module)
{
	return module == PROFILE_NONE || !(profile->modules.at[module].is_system ||
					   symbols_is_packaged(profile->modules.at[module].path));
}

// The shift keeps it from being linear: locations are small consecutive numbers, so sums of multiples
// collide.
static uint64_t combine_hashes(uint64_t hash, uint64_t value)
{
	hash = (hash * UINT64_C(0xff51afd7ed558ccd) + value) * UINT64_C(0x9e3779b97f4a7c15);
	return hash ^ hash >> 32;
}

// Its outer frames are left out from where the user's code was called by a library, as a thread's or a
// parallel region's is.
static uint64_t stack_hash(const struct view *view, uint32_t node, uint32_t frame_count)
{
	uint64_t hash = 0;
	for (bool has_users = false; node != PROFILE_NONE && node != PROFILE_ROOT && frame_count;
	     node = view->profile->nodes.at[node].parent) {
		bool is_own = is_users(view->profile, module_of(view, node));
		if (has_users && !is_own)
			break;
		has_users |= is_own;
		frame_count -= is_own && !view->profile->nodes.at[node].is_inlined;
		hash = combine_hashes(hash, view->profile->nodes.at[node].location + 1);
	}
	return hash;
}

// What a language's runtime allocates, as strdup() does, is its caller's to free.
static bool is_runtime(const char *path)
{
	static const char *const names[] = { "libc.so",	    "libc-2",	 "libstdc++", "libc++",
					     "libgfortran", "libifcore", "libflang",  "libassay-heap" };
	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (g_str_has_prefix(file_base_name(path), names[i]))
			return true;
	return false;
}

// The system's module that made a leak, or PROFILE_NONE if the user's code did.
static uint32_t library_of(const struct view *view, uint32_t node)
{
	uint32_t module = PROFILE_NONE;
	for (; node != PROFILE_ROOT; node = view->profile->nodes.at[node].parent) {
		if (is_users(view->profile, module = module_of(view, node)))
			return PROFILE_NONE;
		if (!is_runtime(view->profile->modules.at[module].path))
			break;
	}
	return module;
}

// MPI starts and ends without any buffer of the user's, so what it then does to a library's block is its own
// fault.
static uint32_t starting_mpi_of(const struct view *view, const struct profile_heap_error *error)
{
	if (error->allocated == PROFILE_NONE || library_of(view, error->allocated) == PROFILE_NONE)
		return PROFILE_NONE;
	for (uint32_t node = error->node;
	     node != PROFILE_ROOT && !is_users(view->profile, module_of(view, node));
	     node = view->profile->nodes.at[node].parent)
		if (*error->access &&
		    g_regex_match_simple(
			    "^P?MPI_(Init|Init_thread|Finalize)$",
			    view->profile->functions.at[view_location_of(view, node)->function].name, 0, 0))
			return module_of(view, node);
	return PROFILE_NONE;
}

static bool is_suppressed(const struct profile *profile, const struct profile_heap_error *error)
{
	VEC_EACH(fact, profile->facts)
		if (g_str_has_prefix(fact->key, HEAP_SUPPRESSION_FACT) &&
		    heap_rule_matches(profile, fact->value, error))
			return true;
	return false;
}

static struct heap_problem problem_of(const struct view *view, const struct profile_heap_error *error)
{
	struct heap_problem problem = { error, POSITION(error->kind, HEAP_FAULTS, HEAP_FAULT_COUNT),
					POSITION(error->found_by, HEAP_FINDERS, HEAP_FINDER_COUNT),
					.is_indirect = strcmp(error->found_by, "indirect") == 0 };
	problem.library =
		problem.fault == HEAP_LEAK ? library_of(view, error->node) : starting_mpi_of(view, error);
	problem.bytes = problem.fault == HEAP_LEAK ? 0 : error->bytes;
	problem.standing = is_suppressed(view->profile, error) ? HEAP_SUPPRESSED
			   : problem.library != PROFILE_NONE   ? HEAP_IN_LIBRARY
							       : HEAP_COUNTED;
	return problem;
}

// Damage that was found late joins the write that was caught in the act, if there is one to such a block.
static void problem_add(struct joining *joining, struct heap_problem problem)
{
	struct heap_report *report = joining->report;
	const struct view *view = report->view;
	const struct profile_heap_error *error = problem.first;
	uint8_t *direct = &joining->direct_standings[error->thread];
	if (problem.fault == HEAP_LEAK && !problem.is_indirect)
		*direct |= (uint8_t)(1 << problem.standing);
	// What hangs from a suppressed leak goes with it.
	if (problem.is_indirect && problem.standing == HEAP_COUNTED && *direct & 1 << HEAP_SUPPRESSED &&
	    !(*direct & 1 << HEAP_COUNTED))
		problem.standing = HEAP_SUPPRESSED;
	bool is_late = heap_is_late(&problem);
	uint32_t sort = 16 * problem.fault + (*error->access == 'w' ? 8 : 0) + (problem.is_indirect ? 4 : 0) +
			problem.standing;
	uint64_t block = combine_hashes(
		stack_hash(view, error->allocated, problem.fault == HEAP_LEAK ? UINT32_MAX : LIKE_FRAMES),
		stack_hash(view, error->freed, LIKE_FRAMES));
	uint32_t id = is_late ? index_get(&joining->exact_by_block, block, sort) : INDEX_NONE;
	if (id == INDEX_NONE)
		id = index_intern(
			&joining->by_stacks,
			combine_hashes(block, is_late ? 0 : stack_hash(view, error->node, LIKE_FRAMES)), sort,
			report->problems.count);
	if (id == report->problems.count)
		VEC_PUSH(report->problems, problem);
	if (!is_late)
		index_intern(&joining->exact_by_block, block, sort, id);
	struct heap_problem *joined = &report->problems.at[id];
	joined->count += error->count;
	joined->bytes += problem.fault == HEAP_LEAK ? error->bytes : 0;
	size_t known = joining->threads.count;
	index_set(&joining->threads, id, error->thread, 0);
	joined->thread_count += joining->threads.count > known;
	if (heap_rank_of(view->profile, error->thread) != PROFILE_NONE)
		VEC_PUSH(joining->ranks, (uint64_t)id << 32 | heap_rank_of(view->profile, error->thread));
}

static void ranks_give(struct joining *joining)
{
	VEC_SORT(joining->ranks, compare_u64_at);
	uint32_t next = 0;
	for (uint32_t id = 0; id < joining->report->problems.count; id++) {
		GString *set = g_string_new(NULL);
		for (; next < joining->ranks.count && joining->ranks.at[next] >> 32 == id; next++)
			if (!next || joining->ranks.at[next] != joining->ranks.at[next - 1])
				set_append(set, (uint32_t)joining->ranks.at[next]);
		joining->report->problems.at[id].ranks = g_string_free(set, false);
	}
}

static int by_importance(const void *first, const void *second)
{
	const struct heap_problem *a = first, *b = second;
	return compare_u64(a->standing, b->standing)
		       ?: compare_u64(a->fault == HEAP_LEAK, b->fault == HEAP_LEAK)
		       ?: compare_u64(a->is_indirect, b->is_indirect)
		       ?: (a->fault == HEAP_LEAK ? compare_u64(b->bytes, a->bytes) : 0)
		       ?: compare_u64((uintptr_t)a->first, (uintptr_t)b->first);
}

static void processes_weigh(struct heap_report *report)
{
	const struct profile *profile = report->view->profile;
	report->has_all_counts = true;
	report->is_whole = profile_fact_number(profile, "complete");
	VEC_EACH(process, profile->heap_processes) {
		if (!report->view->shows_thread[process->thread])
			continue;
		enum heap_state state = heap_state_of(process);
		VEC_PUSH(report->processes, process);
		report->has_checked |= state < HEAP_NEVER_STARTED &&
				       (state != HEAP_REPLACED || !profile_fact(profile, "start_at"));
		report->is_whole &=
			state == HEAP_FINISHED || state == HEAP_REPLACED || state == HEAP_NEVER_STARTED;
		report->has_all_counts &= state != HEAP_RUNNING && state != HEAP_DETACHED;
		report->guarded_blocks += process->guarded_blocks;
		report->unguarded_blocks += process->unguarded_blocks;
		if (!report->largest || process->peak_bytes > report->largest->peak_bytes)
			report->largest = process;
	}
	report->is_whole &= report->has_checked;
}

void heap_report_init(struct heap_report *report, const struct view *view)
{
	*report = (struct heap_report){ view };
	g_autofree uint8_t *direct_standings = g_new0(uint8_t, view->profile->threads.count);
	struct joining joining = { report, .direct_standings = direct_standings };
	VEC(struct heap_problem) followers = {}; // they depend on the others
	VEC_EACH(error, view->profile->heap_errors) {
		struct heap_problem problem = problem_of(view, error);
		if (!view->shows_thread[error->thread] || problem.fault == HEAP_FAULT_COUNT)
			continue;
		if (heap_is_late(&problem) || problem.is_indirect)
			VEC_PUSH(followers, problem);
		else
			problem_add(&joining, problem);
	}
	VEC_EACH(problem, followers)
		problem_add(&joining, *problem);
	VEC_FREE(followers);
	ranks_give(&joining);
	VEC_SORT(report->problems, by_importance);
	VEC_EACH(problem, report->problems) {
		report->counts[problem->standing]++;
		report->leak_count += problem->standing == HEAP_COUNTED && problem->fault == HEAP_LEAK;
	}
	index_deinit(&joining.by_stacks);
	index_deinit(&joining.exact_by_block);
	index_deinit(&joining.threads);
	VEC_FREE(joining.ranks);
	processes_weigh(report);
}

void heap_report_deinit(struct heap_report *report)
{
	VEC_EACH(problem, report->problems)
		g_free(problem->ranks);
	VEC_FREE(report->problems);
	VEC_FREE(report->processes);
}
