// Accounting for all of a thread's time.
//
// Samples say where a thread was. The kernel's totals, read at checkpoints, say exactly how long it ran,
// waited for a CPU and was blocked. Each stretch between checkpoints is shared among its samples; time
// of a kind that had no sample in its stretch is carried to the next. The samples are then laid end to
// end, so they fill the thread's life.
#include "merge/run.h"

enum kind {
	RUNNING,
	BLOCKED,
	READY,
	KIND_COUNT,
};

struct ledger {
	struct run *run;
	struct run_thread *thread;
	double owed_ns[KIND_COUNT], total_ns[KIND_COUNT];
	uint32_t next_sample;
	uint32_t next_own_read;
	uint64_t own_read_bytes; // not yet taken off the thread's
};

static uint32_t metric_of(struct run *run, unsigned metric)
{
#define AS_METRIC(id, name, words, on_cpu) { name, "ns", "sampled" },
	static const struct profile_metric metrics[] = { ACTIVITIES(AS_METRIC) // as enum run_metric has them
							 { "read_bytes", "bytes", "exact" },
							 { "written_bytes", "bytes", "exact" },
							 { "page_faults", "count", "exact" },
							 { "context_switches", "count", "exact" },
							 { "resident_bytes", "bytes", "exact", true } };
	if (!run->metrics[metric])
		run->metrics[metric] = profile_builder_metric(&run->builder, metrics[metric]) + 1;
	return run->metrics[metric] - 1;
}

static enum kind kind_of(const struct run_sample *sample)
{
	return ACTIVITIES_ON_CPU >> sample->activity & 1 ? RUNNING : BLOCKED;
}

// Adds `cost`, evenly over the slices from `from_ns` to `to_ns`.
static void spread(struct run *run, const struct run_thread *thread, struct profile_cost cost,
		   uint64_t from_ns, uint64_t to_ns)
{
	uint32_t last = run_slice_of(run, max_u64(from_ns, to_ns - 1));
	struct profile_cost given = {};
	for (uint32_t slice = run_slice_of(run, from_ns); slice <= last; slice++) {
		uint64_t edge_ns = run->first_slice_ns + (slice + 1) * run->slice_ns;
		double part =
			slice == last ? 1 : (double)excess_u64(edge_ns, from_ns) / (double)(to_ns - from_ns);
		struct profile_cost piece = { slice, cost.node, cost.metric,
					      (uint32_t)(part * cost.samples + 0.5) - given.samples,
					      (uint64_t)(part * (double)cost.value) - given.value };
		profile_builder_cost(&run->builder, thread->id, piece);
		given.samples += piece.samples;
		given.value += piece.value;
	}
}

static void counter_add(struct ledger *ledger, enum run_metric counter, uint64_t value, uint64_t from_ns,
			uint64_t to_ns)
{
	struct run *run = ledger->run;
	uint32_t metric = metric_of(run, counter);
	if (value)
		spread(run, ledger->thread, (struct profile_cost){ 0, PROFILE_ROOT, metric, 0, value },
		       from_ns, to_ns);
}

static void counters_add(struct ledger *ledger, const struct spool_usage *from, const struct spool_usage *to)
{
	const struct proc_usage *before = &from->usage, *after = &to->usage;
	uint64_t from_ns = from->head.time_ns, to_ns = to->head.time_ns;
	const struct run_thread *thread = ledger->thread;
	for (; ledger->next_own_read < thread->own_reads.count; ledger->next_own_read++) {
		const struct spool_own_read *own = thread->own_reads.at[ledger->next_own_read];
		if (own->head.time_ns > to_ns)
			break;
		ledger->own_read_bytes += own->head.time_ns >= ledger->run->start_ns ? own->bytes : 0;
	}
	uint64_t read_bytes = after->read_bytes - before->read_bytes,
		 own_bytes = min_u64(read_bytes, ledger->own_read_bytes);
	ledger->own_read_bytes -= own_bytes;
	counter_add(ledger, RUN_READ_BYTES, read_bytes - own_bytes, from_ns, to_ns);
	counter_add(ledger, RUN_WRITTEN_BYTES, after->written_bytes - before->written_bytes, from_ns, to_ns);
	counter_add(ledger, RUN_PAGE_FAULTS, after->faults - before->faults, from_ns, to_ns);
	counter_add(ledger, RUN_SWITCHES, after->switches - before->switches, from_ns, to_ns);
}

// Shares what is owed among the samples up to `until_ns`, by their own weights.
static void settle(struct ledger *ledger, uint64_t until_ns)
{
	struct run_thread *thread = ledger->thread;
	uint32_t first = ledger->next_sample, end = first;
	double nominal_ns[KIND_COUNT] = {};
	for (; end < thread->samples.count && thread->samples.at[end].record->head.time_ns <= until_ns;
	     end++) {
		nominal_ns[kind_of(&thread->samples.at[end])] += (double)thread->samples.at[end].own_ns + 1;
		// A wait for the observer in a ptrace stop is in the kernel's blocked time.
		double yielded_ns = (double)thread->samples.at[end].yielded_ns;
		bool is_ptrace_stop = !thread->samples.at[end].record->count;
		ledger->owed_ns[is_ptrace_stop ? BLOCKED : READY] -= yielded_ns;
		ledger->total_ns[BLOCKED] -= is_ptrace_stop ? yielded_ns : 0;
	}
	nominal_ns[READY] = nominal_ns[RUNNING];
	double scale[KIND_COUNT] = {};
	for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
		// The CPU time of a running thread is up to a tick old, so a debt can be negative for a
		// while.
		double least_ns = kind == READY ? 0 : nominal_ns[kind] / 16;
		double paid_ns = nominal_ns[kind] > 0 ? MAX(ledger->owed_ns[kind], least_ns) : 0;
		scale[kind] = paid_ns > 0 ? paid_ns / nominal_ns[kind] : 0;
		ledger->owed_ns[kind] -= paid_ns;
	}
	for (; ledger->next_sample < end; ledger->next_sample++) {
		struct run_sample *sample = &thread->samples.at[ledger->next_sample];
		double own_ns = (double)sample->own_ns + 1;
		sample->weight_ns = own_ns * scale[kind_of(sample)];
		sample->ready_ns =
			kind_of(sample) == RUNNING ? own_ns * scale[READY] + (double)sample->yielded_ns : 0;
	}
}

static void stretch_add(struct ledger *ledger, const struct spool_usage *from, const struct spool_usage *to)
{
	double spent_ns[KIND_COUNT] = { [RUNNING] = (double)(to->usage.cpu_ns - from->usage.cpu_ns),
					[READY] = (double)(to->usage.ready_ns - from->usage.ready_ns) };
	// A thread that ran and never chose to wait lost the rest to the hypervisor.
	bool waited = to->usage.waits != from->usage.waits || to->usage.cpu_ns == from->usage.cpu_ns;
	const struct run_thread *thread = ledger->thread;
	for (uint32_t i = ledger->next_sample;
	     i < thread->samples.count && thread->samples.at[i].record->head.time_ns <= to->head.time_ns; i++)
		waited |= kind_of(&thread->samples.at[i]) == BLOCKED;
	spent_ns[waited ? BLOCKED : READY] +=
		(double)(to->head.time_ns - from->head.time_ns) - spent_ns[RUNNING] - spent_ns[READY];
	for (enum kind kind = 0; kind < KIND_COUNT; kind++) {
		ledger->owed_ns[kind] += spent_ns[kind];
		ledger->total_ns[kind] += spent_ns[kind];
	}
	settle(ledger, to->head.time_ns);
}

// After the last checkpoint of a thread that was killed, the samples are all there is.
static uint64_t tail_add(struct ledger *ledger, uint64_t from_ns)
{
	const struct run_thread *thread = ledger->thread;
	double nominal_ns[KIND_COUNT] = {};
	uint64_t to_ns = from_ns;
	for (uint32_t i = ledger->next_sample; i < thread->samples.count; i++) {
		nominal_ns[kind_of(&thread->samples.at[i])] += (double)thread->samples.at[i].own_ns + 1;
		to_ns = max_u64(to_ns, thread->samples.at[i].record->head.time_ns);
	}
	for (enum kind kind = 0; to_ns > from_ns && kind < READY; kind++) {
		double spent_ns = (double)(to_ns - from_ns) * nominal_ns[kind] /
				  (nominal_ns[RUNNING] + nominal_ns[BLOCKED]);
		ledger->owed_ns[kind] += spent_ns;
		ledger->total_ns[kind] += spent_ns;
	}
	settle(ledger, UINT64_MAX);
	return to_ns;
}

static uint32_t unsampled_node(struct ledger *ledger, const char *label)
{
	struct run *run = ledger->run;
	uint32_t node = PROFILE_ROOT;
	if (ledger->thread->entry_frame)
		node = places_node(&run->places, node, places_find(&run->places, ledger->thread->entry_frame),
				   PROFILE_NONE);
	g_autofree char *name =
		g_strdup_printf("[%s: %s]", run->profile->threads.at[ledger->thread->id].name, label);
	return profile_builder_label(&run->builder, node, name);
}

static void unsampled_add(struct ledger *ledger, const char *label, enum activity activity, double weight_ns,
			  double ready_ns)
{
	VEC_PUSH(ledger->thread->samples, { .node = unsampled_node(ledger, label),
					    .activity = activity,
					    .weight_ns = weight_ns,
					    .ready_ns = ready_ns });
}

// Scales the samples so that each kind of time comes to its total, and the totals to `life_ns`.
static void totals_impose(struct ledger *ledger, double life_ns)
{
	double *total_ns = ledger->total_ns, given_ns[KIND_COUNT] = {};
	total_ns[RUNNING] = CLAMP(total_ns[RUNNING], 0, life_ns);
	total_ns[BLOCKED] = CLAMP(total_ns[BLOCKED], 0, life_ns - total_ns[RUNNING]);
	total_ns[READY] = life_ns - total_ns[RUNNING] - total_ns[BLOCKED];
	VEC_EACH(sample, ledger->thread->samples) {
		given_ns[kind_of(sample)] += sample->weight_ns;
		given_ns[READY] += sample->ready_ns;
	}
	VEC_EACH(sample, ledger->thread->samples) {
		enum kind kind = kind_of(sample);
		double share = given_ns[kind] > 0 ? sample->weight_ns / given_ns[kind] : 0;
		sample->weight_ns = share * total_ns[kind];
		if (kind == RUNNING)
			sample->ready_ns = total_ns[READY] *
					   (given_ns[READY] > 0 ? sample->ready_ns / given_ns[READY] : share);
	}
	if (given_ns[RUNNING] <= 0 && total_ns[RUNNING] + total_ns[READY] >= 1)
		unsampled_add(ledger, "not sampled", ACTIVITY_COMPUTE, total_ns[RUNNING], total_ns[READY]);
	if (given_ns[BLOCKED] <= 0 && total_ns[BLOCKED] >= 1)
		unsampled_add(ledger, "not sampled", ACTIVITY_OTHER_WAIT, total_ns[BLOCKED], 0);
}

static double time_add(struct ledger *ledger, uint32_t node, enum activity activity, uint32_t samples,
		       double from_ns, double length_ns)
{
	struct run *run = ledger->run;
	uint64_t from = (uint64_t)(from_ns + 0.5), to = (uint64_t)(from_ns + length_ns + 0.5);
	if (to > from)
		spread(run, ledger->thread,
		       (struct profile_cost){ 0, node, metric_of(run, activity), samples, to - from },
		       run->start_ns + from, run->start_ns + to);
	return from_ns + length_ns;
}

// The observer and the thread read its totals at their own moments, and a file may become unreadable.
static struct spool_usage checkpoint_after(const struct spool_usage *before, const struct spool_usage *record)
{
	struct spool_usage after = *record;
#define NEVER_FALLS(field) after.field = max_u64(after.field, before->field)
	NEVER_FALLS(head.time_ns);
	NEVER_FALLS(usage.cpu_ns);
	NEVER_FALLS(usage.ready_ns);
	NEVER_FALLS(usage.switches);
	NEVER_FALLS(usage.waits);
	NEVER_FALLS(usage.faults);
	NEVER_FALLS(usage.read_bytes);
	NEVER_FALLS(usage.written_bytes);
	return after;
}

// The totals at the thread's start: zeros, unless it was running before the recording began.
static struct spool_usage baseline_of(const struct run *run, const struct run_thread *thread)
{
	struct spool_usage baseline = { .head.time_ns = max_u64(thread->first_ns, run->start_ns) };
	if (!thread->checkpoints.count)
		return baseline;
	const struct spool_usage *first = thread->checkpoints.at[0];
	if (thread->is_older || thread->first_ns < run->start_ns)
		return *first;
	// It was noticed late, if its totals reach further back.
	uint64_t age_ns = first->usage.cpu_ns + first->usage.ready_ns;
	baseline.head.time_ns = max_u64(
		min_u64(baseline.head.time_ns, excess_u64(first->head.time_ns, age_ns)), run->start_ns);
	return baseline;
}

void account_thread(struct run *run, struct run_thread *thread)
{
	struct ledger ledger = { .run = run, .thread = thread };
	struct spool_usage last = baseline_of(run, thread);
	uint64_t start_ns = last.head.time_ns, exit_ns = 0, exit_cpu_ns = 0;
	last.is_last = false;
	ledger.owed_ns[RUNNING] = -(double)thread->start_cpu_ns;
	VEC_EACH(record, thread->checkpoints) {
		struct spool_usage next = checkpoint_after(&last, *record);
		if (last.is_last) { // the recorder has stopped, and the kernel is freeing the process
			exit_ns += next.head.time_ns - last.head.time_ns;
			exit_cpu_ns += next.usage.cpu_ns - last.usage.cpu_ns;
			next.is_last = true;
			next.usage.read_bytes = last.usage.read_bytes; // the recorder read its last figures
		} else {
			stretch_add(&ledger, &last, &next);
		}
		counters_add(&ledger, &last, &next);
		last = next;
	}
	exit_cpu_ns = min_u64(exit_cpu_ns, exit_ns);
	uint64_t end_ns = last.is_last ? last.head.time_ns - exit_ns : tail_add(&ledger, last.head.time_ns);
	double start_cpu_ns = MIN((double)min_u64(thread->start_cpu_ns, end_ns - start_ns),
				  MAX(ledger.total_ns[RUNNING], 0));
	ledger.total_ns[RUNNING] -= start_cpu_ns;
	totals_impose(&ledger, (double)(end_ns - start_ns) - start_cpu_ns);
	if (exit_cpu_ns)
		unsampled_add(&ledger, "exit", ACTIVITY_SYSCALL, (double)exit_cpu_ns, 0);
	double at_ns = (double)excess_u64(start_ns, run->start_ns);
	if (start_cpu_ns > 0)
		at_ns = time_add(&ledger, unsampled_node(&ledger, "start"), ACTIVITY_SYSCALL, 0, at_ns,
				 start_cpu_ns);
	VEC_EACH(sample, thread->samples) {
		at_ns = time_add(&ledger, sample->node,
				 sample->activity == ACTIVITY_MPI_BUSY ? ACTIVITY_MPI_READY : ACTIVITY_READY,
				 0, at_ns, sample->ready_ns);
		at_ns = time_add(&ledger, sample->node, sample->activity,
				 sample->record ? sample->record->count : 0, at_ns, sample->weight_ns);
	}
	struct profile_thread *row = &run->profile->threads.at[thread->id];
	row->start_ns = run_time_of(run, start_ns);
	row->end_ns = run_time_of(run, end_ns + exit_cpu_ns);
}

static int by_process_then_time(const void *first, const void *second)
{
	const struct profile_cost *a = first, *b = second;
	return compare_u64(a->node, b->node) ?: compare_u64(a->slice, b->slice) ?: compare_u64(b->value, a->value);
}

// Any thread's checkpoint gives its process's memory. It goes on the process's first thread, and holds
// until the next reading.
void account_memory(struct run *run)
{
	uint32_t metric = metric_of(run, RUN_RESIDENT_BYTES);
	VEC(struct profile_cost) readings = {}; // `node` holds the thread
	VEC_EACH(thread, run->threads) {
		uint32_t first = (*thread)->first_of_process->id;
		uint64_t *peak = &run->profile->threads.at[first].peak_resident_bytes;
		VEC_EACH(record, (*thread)->checkpoints) {
			*peak = max_u64(*peak, (*record)->usage.peak_resident_bytes);
			if ((*record)->usage.resident_bytes)
				VEC_PUSH(readings, { run_slice_of(run, (*record)->head.time_ns), first,
						     metric, 0, (*record)->usage.resident_bytes });
		}
	}
	VEC_SORT(readings, by_process_then_time);
	for (uint32_t i = 0, next; i < readings.count; i = next) {
		const struct profile_cost *reading = &readings.at[i];
		for (next = i; next < readings.count && readings.at[next].node == reading->node &&
			       readings.at[next].slice == reading->slice;)
			next++;
		bool is_last = next == readings.count || readings.at[next].node != reading->node;
		for (uint32_t slice = reading->slice;
		     slice < (is_last ? reading->slice + 1 : readings.at[next].slice); slice++)
			profile_builder_cost(
				&run->builder, reading->node,
				(struct profile_cost){ slice, PROFILE_ROOT, metric, 0, reading->value });
	}
	VEC_FREE(readings);
}
