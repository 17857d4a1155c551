// Deciding which fatal signals were crashes: a program may handle one and live, as the JVM does.
#include <signal.h>

#include "merge/run.h"

// A handler prints its message and ends the process within this time.
#define HANDLER_NS (5 * NS_PER_S)
#define RESUMED_NS (10 * NS_PER_MS)
#define DEATH_NS (100 * NS_PER_MS)

static const struct spool_sample *get_last_sample(const struct run_thread *thread)
{
	const struct spool_sample *last = NULL;
	VEC_EACH(sample, thread->samples)
		last = sample->record ?: last;
	return last;
}

// Whether the thread was last seen in the signal's handler, which has the faulting instruction as a caller.
static bool ended_in_handler(struct run *run, const struct run_thread *thread)
{
	const struct spool_crash *crash = thread->crashes.at[thread->crashes.count - 1];
	const struct spool_sample *last = get_last_sample(thread);
	struct stack *stack = &run->stack;
	if (!last || !spool_stack_get(&crash->head, crash->stack, stack) || !stack->count)
		return false;
	// As a place, since the observer and the recorder number modules differently.
	uint32_t fault = places_find(&run->places, stack->frames[0]);
	if (!spool_stack_get(&last->head, last->stack, stack))
		return false;
	for (uint32_t i = 1; i < stack->count; i++)
		if (places_find(&run->places, stack->frames[i]) == fault)
			return true;
	return false;
}

// Whether the thread was seen outside the handler after its last fault.
static bool has_resumed(struct run *run, const struct run_thread *thread)
{
	const struct spool_crash *crash = thread->crashes.at[thread->crashes.count - 1];
	const struct spool_sample *last = get_last_sample(thread);
	// A sample that was pending during the fault has the faulting instruction as its innermost frame.
	return crash->is_fault && last && last->head.time_ns > crash->head.time_ns + RESUMED_NS &&
	       !ended_in_handler(run, thread);
}

static bool process_died(struct run *run, const struct run_thread *first, const struct spool_crash *crash)
{
	uint64_t lived_on_ns = excess_u64(first->last_sample_ns, crash->head.time_ns);
	// When several threads fault, the handler's work may be done by any of them.
	VEC_EACH(each, run->threads)
		if ((*each)->first_of_process == first && (*each)->crashes.count &&
		    (*each)->last_ns + DEATH_NS > first->last_sample_ns && ended_in_handler(run, *each))
			lived_on_ns = 0;
	bool is_root = run->end && run->end->head.tid == first->pid;
	if (is_root && run->end->signal == crash->signal)
		return true;
	if (lived_on_ns && has_resumed(run, first->last_crashed))
		return false;
	if (is_root)
		return run->end->exit_code && lived_on_ns < DEATH_NS && crash->is_fault;
	return !first->has_exited && lived_on_ns < DEATH_NS &&
	       excess_u64(first->last_ns, crash->head.time_ns) < HANDLER_NS;
}

// A handler such as gfortran's raises the signal again. The fault before that is the one to show.
static const struct spool_crash *cause_of(const struct run_thread *thread)
{
	const struct spool_crash *last = thread->crashes.at[thread->crashes.count - 1];
	const struct spool_crash *before =
		thread->crashes.count > 1 ? thread->crashes.at[thread->crashes.count - 2] : NULL;
	return !last->is_fault && before && last->head.time_ns - before->head.time_ns < HANDLER_NS ? before
												   : last;
}

static bool is_allocator_function(const char *name)
{
	static const char *const names[] = {
		"malloc",	  "calloc",	   "realloc", "reallocarray", "free", "memalign",
		"posix_memalign", "aligned_alloc", "valloc",  "pvalloc",      NULL
	};
	static const char *const operator_prefixes[] = { "_Znw", "_Zna", "_Zdl", "_Zda" };
	for (size_t i = 0; name && i < COUNT_OF(operator_prefixes); i++)
		if (g_str_has_prefix(name, operator_prefixes[i]))
			return true;
	return name && g_strv_contains(names, name);
}

// Whether the fault is in work of the recorder's own. In a call that it passes on, such as memcpy() or an MPI
// function, the program's arguments are the cause.
static bool is_recorder_fault(struct run *run, const struct spool_crash *crash)
{
	struct stack *stack = &run->stack;
	if (!crash->is_fault || crash->stack_limit_bytes ||
	    !spool_stack_get(&crash->head, crash->stack, stack))
		return false;
	if (crash->is_in_recorder)
		return true;
	uint32_t count = 0;
	for (const struct places_module *module;
	     count < stack->count && (module = places_module_of(&run->places, stack->frames[count])) &&
	     module->is_recorder;)
		count++;
	if (!count || count == stack->count)
		return false;
	uint32_t entry = places_find(&run->places, stack->frames[count - 1]);
	uint32_t named =
		places_call(&run->places, places_find(&run->places, stack->frames[count]), entry).callee;
	const struct place *function = &run->places.list.at[named];
	return is_allocator_function(function->alias ?: function->symbol.name);
}

static void event_add(struct run *run, const struct run_thread *thread, const struct spool_crash *crash)
{
	struct profile *profile = run->profile;
	uint32_t node = stacks_node_exact(run, &crash->head, crash->stack);
	uint32_t event =
		VEC_PUSH(profile->events, { crash->stack_limit_bytes ? "stack-overflow" : "crash", thread->id,
					    node, run_time_of(run, crash->head.time_ns) });
	VEC_PUSH(profile->details, { event, "signal", crash->signal, PROFILE_NONE });
	VEC_PUSH(profile->details, { event, "depth", crash->depth, PROFILE_NONE });
	if (is_recorder_fault(run, crash))
		VEC_PUSH(profile->details, { event, "in_recorder", 1, PROFILE_NONE });
	if (crash->is_fault)
		VEC_PUSH(profile->details, { event, "address", crash->address, PROFILE_NONE });
	if (!crash->stack_limit_bytes)
		return;
	uint32_t frame = places_node(&run->places, PROFILE_ROOT,
				     places_find(&run->places, crash->largest_frame), PROFILE_NONE);
	VEC_PUSH(profile->details, { event, "stack_limit_bytes", crash->stack_limit_bytes, PROFILE_NONE });
	VEC_PUSH(profile->details, { event, "largest_frame_bytes", crash->largest_frame_bytes, frame });
}

// A fault in a recorder's signal handler, or a seccomp filter that kills it, leaves no record.
static void note_death_in_recorder(struct run *run)
{
	uint32_t signal = run->end ? run->end->signal : 0;
	bool is_fault = signal == SIGSEGV || signal == SIGBUS || signal == SIGILL || signal == SIGFPE ||
			signal == SIGSYS;
	if (!is_fault || !profile_fact(run->profile, SPOOL_ENDED_IN_RECORDER_KEY))
		return;
	if (signal == SIGSYS)
		profile_note_add(
			run->profile,
			"A seccomp filter that the recorder could not see killed the program. Assay is the likely "
			"cause, since its recorder makes system calls of its own.");
	else
		profile_note_add(
			run->profile,
			"Assay's own code was running in the program when it died of SIG%s, so Assay is the likely "
			"cause, not the program.",
			sigabbrev_np((int)signal));
}

bool crash_events_add(struct run *run)
{
	uint32_t count = run->profile->events.count;
	VEC_EACH(first, run->threads) {
		const struct run_thread *thread = (*first)->last_crashed;
		if (thread && process_died(run, *first, thread->crashes.at[thread->crashes.count - 1]))
			event_add(run, thread, cause_of(thread));
	}
	if (run->profile->events.count == count)
		note_death_in_recorder(run);
	return run->profile->events.count > count;
}
