// Putting OpenMP workers under the code that began their parallel region.
//
// It needs nothing of the runtime, which may be stripped and lack OMPT. The thread that leads a team
// runs the region's body too, so its samples show the region's caller. A worker's sample goes under the
// leader's sample that is nearest in time and in the same body.
#include "merge/run.h"

#define NO_DEPTH UINT32_MAX
// A worker's stack starts with clone and start_thread.
#define MAX_START_FRAMES 3
#define MAX_ANCHORS_SEARCHED 512

static const struct place *place_at(const struct run *run, uint32_t depth)
{
	return &run->places.list.at[run->stack_places.at[depth]];
}

static uint32_t runtime_find(const struct run *run, uint32_t depth)
{
	while (depth < run->stack_places.count && !place_at(run, depth)->is_openmp)
		depth++;
	return depth;
}

// In a static program only names tell the C library, which the runtime calls, from the body.
static bool serves_runtime(const struct place *place)
{
	static const char *const names[] = { "syscall",	       "sched_yield",
					     "pthread_create", "allocate_stack",
					     "create_thread",  "__clone_internal",
					     "clone3",	       NULL };
	return place->is_openmp || (place->module && place->module->is_libc) ||
	       (place->symbol.name && g_strv_contains(names, place->symbol.name));
}

// The first frame that the runtime at `depth` has called on the program's behalf, or the stack's end.
static uint32_t body_find(const struct run *run, uint32_t depth)
{
	while (depth < run->stack_places.count && serves_runtime(place_at(run, depth)))
		depth++;
	return depth;
}

static uint64_t body_key(const struct run *run, uint32_t depth)
{
	const struct place *place = depth < run->stack_places.count ? place_at(run, depth) : NULL;
	return place && place->module ? frame_make(place->module->id + 1, place->symbol.start) : 0;
}

static void frames_drop(struct run *run, uint32_t first, uint32_t end)
{
	uint32_t *at = run->stack_places.at;
	if (first < end)
		memmove(at + first, at + end, (run->stack_places.count - end) * sizeof(*at));
	run->stack_places.count -= end - first;
}

static uint64_t middle_of(const struct run_sample *sample)
{
	return excess_u64(sample->record->head.time_ns, sample->record->weight_ns / 2);
}

// The nearest anchor in time. For a worker in a region's body: in that body, or failing that in any region.
static const struct run_anchor *anchor_find(const struct run_thread *leader, uint64_t time_ns, uint64_t body)
{
	const struct run_anchor *first = leader->anchors.at,
				*before = VEC_FLOOR(leader->anchors, time_ns, time_ns);
	const struct run_anchor *in_region = NULL;
	int64_t low = before ? before - first : -1, high = low + 1;
	for (int i = 0; i < MAX_ANCHORS_SEARCHED && (low >= 0 || high < leader->anchors.count); i++) {
		bool goes_back = high == leader->anchors.count ||
				 (low >= 0 && time_ns - first[low].time_ns <= first[high].time_ns - time_ns);
		const struct run_anchor *anchor = goes_back ? &first[low--] : &first[high++];
		if (!body || anchor->body == body)
			return anchor;
		if (!in_region && anchor->node != PROFILE_NONE && !anchor->body)
			in_region = anchor;
	}
	return in_region;
}

static bool is_query(const struct place *place)
{
	const char *name = place->symbol.name;
	return name && (g_str_has_prefix(name, "omp_get_") || strcmp(name, "__kmpc_global_thread_num") == 0);
}

static bool is_worker_stack(const struct run *run, const struct run_thread *thread, uint32_t runtime)
{
	if (thread->tid == thread->pid || runtime == run->stack_places.count || runtime > MAX_START_FRAMES)
		return false;
	const struct place *place = place_at(run, runtime);
	for (uint32_t depth = 0; depth < runtime && place->module->is_openmp; depth++)
		if (!serves_runtime(place_at(run, depth)))
			return false;
	// Otherwise this is a thread of the program's own, in a call to the runtime.
	return place->module->is_openmp || strstr(place->symbol.name, "thread_start") ||
	       strstr(place->symbol.name, "launch");
}

static uint32_t worker_root(struct run *run, const struct run_thread *thread, const struct run_sample *sample,
			    uint64_t body)
{
	const struct run_anchor *anchor =
		thread->creator ? anchor_find(thread->creator, middle_of(sample), body) : NULL;
	if (anchor && anchor->node != PROFILE_NONE)
		return anchor->node;
	return profile_builder_label(&run->builder, PROFILE_ROOT,
				     body ? "[OpenMP workers]" : "[OpenMP workers idle]");
}

uint32_t openmp_stitch(struct run *run, struct run_thread *thread, struct run_sample *sample,
		       uint32_t *anchor_depth)
{
	uint32_t root = PROFILE_ROOT, runtime = runtime_find(run, 0);
	bool is_in_runtime = false;
	if (is_worker_stack(run, thread, runtime)) {
		uint32_t body = body_find(run, runtime);
		thread->is_openmp = true;
		root = worker_root(run, thread, sample, body_key(run, body));
		frames_drop(run, 0, body);
		is_in_runtime = !run->stack_places.count;
		runtime = runtime_find(run, 0);
	}
	*anchor_depth = NO_DEPTH;
	for (; runtime < run->stack_places.count && !is_query(place_at(run, runtime));
	     runtime = runtime_find(run, runtime + 1)) {
		*anchor_depth = MIN(*anchor_depth, runtime);
		frames_drop(run, runtime + 1, body_find(run, runtime));
		is_in_runtime = runtime + 1 == run->stack_places.count;
	}
	if (is_in_runtime)
		sample->activity = ACTIVITIES_ON_CPU >> sample->activity & 1 ? ACTIVITY_OPENMP_SPIN
									     : ACTIVITY_OPENMP_WAIT;
	return root;
}

void openmp_anchor_add(struct run *run, struct run_thread *thread, const struct run_sample *sample,
		       uint32_t depth)
{
	struct run_anchor anchor = { middle_of(sample), PROFILE_NONE, 0 };
	if (thread->anchors.count)
		anchor.time_ns =
			max_u64(anchor.time_ns, thread->anchors.at[thread->anchors.count - 1].time_ns);
	if (depth != NO_DEPTH) {
		anchor.node = run->path.at[depth].node;
		anchor.body = body_key(run, depth + 1);
	}
	VEC_PUSH(thread->anchors, anchor);
}
