#include "merge/merge.h"

#include "merge/run.h"
#include "observe/survivors.h"
#include "profile/combine.h"

#define SLICE_COUNT 1000
// Records of a thread that has ended may trail in for this long. Later, its id is another thread's.
#define REUSE_NS (50 * NS_PER_MS)
#define LINGERING_NS (5 * NS_PER_S)
// The share of the CPU time that earns a system library the reading of its DWARF.
#define LINES_SHARE 0.02
#define MAX_TIME_NS (UINT64_C(1) << 62)

struct records {
	VEC(const struct spool_record *) list;
};

static const char *text_of(const struct spool_record *record)
{
	return spool_string_get(record, ((const struct spool_text *)record)->text);
}

static int by_time(const void *first, const void *second)
{
	const struct spool_record *a = *(const void *const *)first, *b = *(const void *const *)second;
	return compare_u64(a->time_ns, b->time_ns) ?: compare_u64(a->type, b->type);
}

// When a spool was recorded.
struct extent {
	struct profile_span span;
	uint64_t ahead_ns; // of the span's times, over those of the records
	const struct spool_end *end;
};

static struct extent extent_of(const struct spool_contents *spool)
{
	struct extent extent = {};
	struct spool_window window = {};
	uint64_t last_ns = 0;
	for (size_t i = 0; i < COUNT_OF(spool->pieces); i++) {
		struct cursor c = spool->pieces[i];
		for (const struct spool_record *record; (record = spool_record_next(&c));) {
			last_ns = max_u64(last_ns, record->time_ns);
			if (record->type == SPOOL_WINDOW)
				window = *(const struct spool_window *)record;
			else if (record->type == SPOOL_END)
				extent.end = (const void *)record;
		}
	}
	// The bounds keep a damaged spool's sums from wrapping.
	uint64_t zero_ns = min_u64(window.head.time_ns, MAX_TIME_NS),
		 start_ns = CLAMP(window.start_ns, zero_ns, MAX_TIME_NS);
	last_ns = CLAMP(extent.end ? extent.end->head.time_ns : last_ns, zero_ns, MAX_TIME_NS);
	uint64_t ahead_ns = extent.ahead_ns = excess_u64(min_u64(window.epoch_ns, MAX_TIME_NS), zero_ns);
	extent.span =
		(struct profile_span){ zero_ns + ahead_ns, start_ns + ahead_ns,
				       max_u64(min_u64(window.stop_ns, last_ns), start_ns + 1) + ahead_ns,
				       last_ns + ahead_ns };
	return extent;
}

// Takes the records that belong to no thread, and lists the rest.
static void records_gather(struct run *run, const struct spool_contents *spool, struct records *records)
{
	for (size_t i = 0; i < COUNT_OF(spool->pieces); i++) {
		struct cursor c = spool->pieces[i];
		for (const struct spool_record *record; (record = spool_record_next(&c));) {
			const char *text = record->type <= SPOOL_NOTE ? text_of(record) : "";
			if (record->type == SPOOL_FACT && *text)
				profile_fact_set(run->profile, text, "%s",
						 spool_string_get(record, text + strlen(text) + 1));
			else if (record->type == SPOOL_NOTE)
				profile_note_add(run->profile, "%s", text);
			else if (record->type == SPOOL_MODULE)
				places_module_add(&run->places, (const void *)record);
			else if (record->type == SPOOL_MPI_COUNTER)
				VEC_PUSH(run->mpi_counters, (const void *)record);
			else if (record->type == SPOOL_MPI_TOTALS)
				VEC_PUSH(run->mpi_totals, (const void *)record);
			else if (record->type > SPOOL_MODULE)
				VEC_PUSH(records->list, record);
		}
	}
	VEC_SORT(records->list, by_time);
}

static struct run_thread *thread_create(struct run *run, const struct spool_thread *record)
{
	uint32_t tid = record->head.tid;
	struct run_thread *main_thread = tid == record->pid ? NULL : run_thread_find(run, record->pid),
			  *thread = g_new(struct run_thread, 1);
	*thread =
		(struct run_thread){ .pid = record->pid,
				     .tid = tid,
				     .creator = main_thread,
				     .first_of_process = main_thread ? main_thread->first_of_process : thread,
				     .is_older = record->is_older,
				     .first_ns = record->head.time_ns };
	index_set(&run->thread_by_tid, tid, 0, VEC_PUSH(run->threads, thread));
	return thread;
}

static void thread_announce(struct run *run, const struct spool_thread *record)
{
	uint32_t tid = record->head.tid;
	struct run_thread *thread = run_thread_find(run, tid);
	// The observer may come upon a thread that has signed off and is waiting for a CPU to end on.
	uint64_t reuse_ns = record->samples_itself ? REUSE_NS : LINGERING_NS;
	if (!thread || thread->pid != record->pid ||
	    (thread->has_ended && (record->is_older || record->head.time_ns > thread->last_ns + reuse_ns)))
		thread = thread_create(run, record);
	thread->origin_frame = record->entry_frame ?: thread->origin_frame;
	thread->entry_frame = tid == record->pid ? 0 : thread->origin_frame;
	thread->announced_ns = record->samples_itself ? record->head.time_ns : thread->announced_ns;
	thread->creator = run_thread_find(run, record->creator_tid) ?: thread->creator;
}

// Whether one thread could have had both totals.
static bool can_follow(const struct spool_usage *before, const struct spool_usage *after, uint64_t tick_ns)
{
	return after->usage.waits >= before->usage.waits && after->usage.faults >= before->usage.faults &&
	       after->usage.cpu_ns + tick_ns >= before->usage.cpu_ns &&
	       after->usage.cpu_ns + after->usage.ready_ns <=
		       before->usage.cpu_ns + before->usage.ready_ns +
			       (after->head.time_ns - before->head.time_ns) + tick_ns;
}

// A thread that calls exec takes over the id of its process's first, and keeps its own totals. The observer
// may have read those already. Returns whether that has happened, and drops any such reading.
static bool takeover_find(const struct run *run, struct run_thread *thread, const struct spool_usage *start)
{
	uint64_t tick_ns = profile_fact_number(run->profile, "tick_ns");
	const struct spool_usage *first = &(struct spool_usage){ .head.time_ns = thread->first_ns,
								 .usage.cpu_ns = thread->start_cpu_ns };
	for (uint32_t count = thread->checkpoints.count, left = 2; left--; count--) {
		const struct spool_usage *before = count ? thread->checkpoints.at[count - 1] : first;
		if (!can_follow(before, start, tick_ns)) {
			thread->checkpoints.count = count;
			return true;
		}
		if (!count)
			break;
	}
	return false;
}

// A thread's totals as its recorder begins. They are whole only where it may have taken over another's id.
static void start_take(struct run *run, struct run_thread *thread, const struct spool_usage *start)
{
	if (start->head.time_ns < run->start_ns || start->head.time_ns >= run->stop_ns)
		return;
	if (start->usage.switches && takeover_find(run, thread, start)) {
		thread = thread_create(run,
				       &(struct spool_thread){ start->head, thread->pid, .is_older = true });
		VEC_PUSH(thread->checkpoints, start);
	} else if (!thread->is_older && thread->first_ns >= run->start_ns && !samples_first_running(thread)) {
		thread->start_cpu_ns = start->usage.cpu_ns;
	}
}

static void thread_take(struct run *run, struct run_thread *thread, const struct spool_record *record)
{
	const struct spool_sample *sample = (const void *)record;
	const struct spool_usage *usage = (const void *)record;
	thread->last_ns = record->time_ns;
	if (record->type == SPOOL_SAMPLE && sample->activity < ACTIVITY_COUNT) {
		bool has_yielded = sample->activity == ACTIVITY_READY;
		VEC_PUSH(thread->samples, { .record = sample,
					    .activity = has_yielded ? ACTIVITY_SYSCALL : sample->activity,
					    .own_ns = has_yielded ? 0 : sample->weight_ns,
					    .yielded_ns = has_yielded ? sample->weight_ns : 0 });
		thread->first_of_process->last_sample_ns = record->time_ns;
	} else if (record->type == SPOOL_USAGE && record->time_ns == thread->announced_ns &&
		   !usage->is_last) {
		start_take(run, thread, usage);
	} else if (record->type == SPOOL_USAGE) {
		thread->has_ended |= usage->is_last;
		thread->first_of_process->has_exited |= usage->is_last && usage->is_exit;
		// The observer reads the totals just after the window closes.
		if (record->time_ns >= run->start_ns && record->time_ns < run->stop_ns + REUSE_NS)
			VEC_PUSH(thread->checkpoints, usage);
	} else if (record->type == SPOOL_CPUS) {
		thread->cpus = text_of(record);
	} else if (record->type == SPOOL_OWN_READ) {
		VEC_PUSH(thread->own_reads, (const void *)record);
	} else if (record->type == SPOOL_HITS) {
		VEC_PUSH(thread->hits, (const void *)record);
	} else if (record->type == SPOOL_CRASH) {
		VEC_PUSH(thread->crashes, (const void *)record);
		thread->first_of_process->last_crashed = thread;
	} else if (record->type >= SPOOL_HEAP_PROCESS && record->type <= SPOOL_HEAP_EXEC) {
		VEC_PUSH(thread->heap_records, record);
	}
}

static void threads_sort_out(struct run *run, const struct records *records)
{
	VEC_EACH(record, records->list) {
		if ((*record)->type == SPOOL_THREAD)
			thread_announce(run, (const void *)*record);
		struct run_thread *thread = run_thread_find(run, (*record)->tid);
		if (thread)
			thread_take(run, thread, *record);
	}
}

static void hot_libraries_mark(struct run *run)
{

	VEC_EACH(thread, run->threads) {
		VEC_EACH(sample, (*thread)->samples) {
			run->sampled_ns += sample->own_ns;
			bool has_leaf =
				sample->activity == ACTIVITY_COMPUTE &&
				spool_stack_get(&sample->record->head, sample->record->stack, &run->stack) &&
				run->stack.count;
			struct places_module *module =
				has_leaf ? places_module_of(&run->places, run->stack.frames[0]) : NULL;
			if (module)
				module->weight_ns += sample->own_ns;
		}
	}
	// The lines of the C library and of MPI are of no use to anyone who did not write them. A library
	// that has been read without lines stays so, or its functions would be there twice.
	VEC_EACH(module, run->places.modules)
		(*module)->wants_lines |=
			(*module)->id == PROFILE_NONE && !(*module)->is_libc && !(*module)->is_mpi &&
			(double)(*module)->weight_ns > LINES_SHARE * (double)run->sampled_ns;
}

// A thread starts with its creator's name. For a process that was gone before its name was read, that of the
// spool's first process stands in.
static char *thread_name(const struct run *run, const struct run_thread *thread)
{
	for (size_t i = thread->checkpoints.count; i--;) {
		const struct proc_usage *usage = &thread->checkpoints.at[i]->usage;
		if (*usage->name)
			return g_strndup(usage->name, sizeof(usage->name));
	}
	const struct run_thread *elder = thread->creator ?: run->threads.at[0];
	return g_strdup(elder->id < run->profile->threads.count ? run->profile->threads.at[elder->id].name
								: "");
}

static void thread_add(struct run *run, struct run_thread *thread)
{
	stacks_place(run, thread);
	if (thread->crashes.count) { // an OpenMP worker may have no other stack to show what it is
		const struct spool_crash *crash = thread->crashes.at[0];
		struct spool_sample at_crash = { .head = crash->head };
		uint32_t depth;
		stacks_node_exact(run, &crash->head, crash->stack);
		openmp_stitch(run, thread, &(struct run_sample){ .record = &at_crash }, &depth);
	}
	g_autofree char *name = thread_name(run, thread);
	thread->id =
		VEC_PUSH(run->profile->threads, { .rank = PROFILE_NONE,
						  .cpus = profile_string(run->profile, thread->cpus ?: ""),
						  .pid = thread->pid,
						  .tid = thread->tid,
						  .name = profile_string(run->profile, name),
						  .role = thread->tid == thread->pid ? "main"
							  : thread->is_openmp	     ? "openmp"
										     : "thread" });
	hits_add(run, thread);
	if (!run->is_heap)
		account_thread(run, thread);
}

static bool has_mpi_samples(const struct run *run)
{
	VEC_EACH(thread, run->threads)
		VEC_EACH(sample, (*thread)->samples)
			if (ACTIVITIES_IN_MPI >> sample->activity & 1)
				return true;
	return false;
}

// How the spool's own run ended.
static void ending_add(struct run *run, bool has_failed)
{
	const struct spool_end *end = run->end;
	profile_fact_set(run->profile, "complete", "%d",
			 end && !end->is_cut_short && !end->signal && !has_failed &&
				 !profile_fact(run->profile, SURVIVORS_KEY));
	if (end)
		profile_fact_set(run->profile, end->signal ? "signal" : "exit_code", "%u",
				 end->signal ?: end->exit_code);
	run->lost_records += end ? end->lost_records : 0;
}

static void spool_forget(struct run *run)
{
	VEC_EACH(each, run->threads) {
		struct run_thread *thread = *each;
		VEC_FREE(thread->samples);
		VEC_FREE(thread->checkpoints);
		VEC_FREE(thread->own_reads);
		VEC_FREE(thread->crashes);
		VEC_FREE(thread->hits);
		VEC_FREE(thread->heap_records);
		VEC_FREE(thread->anchors);
		g_free(thread);
	}
	VEC_FREE(run->threads);
	VEC_FREE(run->mpi_counters);
	VEC_FREE(run->mpi_totals);
	index_deinit(&run->thread_by_tid);
	places_forget_ids(&run->places);
}

// `whole` is of all the spools.
static void spool_add(struct run *run, const struct merge_input *input, const struct profile_span *whole)
{
	struct profile *profile = run->profile;
	struct extent extent = extent_of(&input->contents);
	run->end = extent.end;
	run->start_ns = extent.span.start_ns - extent.ahead_ns;
	run->stop_ns = extent.span.stop_ns - extent.ahead_ns;
	run->zero_ns = min_u64(whole->zero_ns, whole->start_ns) - extent.ahead_ns;
	run->first_slice_ns = whole->start_ns - extent.ahead_ns;
	run->slice_ns = whole->slice_ns;
	profile->facts.count = 0;
	uint32_t first_thread = profile->threads.count;
	struct records records = {};
	records_gather(run, &input->contents, &records);
	run->is_heap = g_strcmp0(profile_fact(profile, "kind"), "heap") == 0;
	threads_sort_out(run, &records);
	VEC_FREE(records.list);
	g_autoptr(GPtrArray) copies = g_ptr_array_new_with_free_func(g_free);
	samples_fill_in(run, copies);
	samples_thin(run, input->rank);
	hot_libraries_mark(run);
	VEC_EACH(thread, run->threads)
		thread_add(run, *thread);
	bool is_partial = run->is_heap && !heap_records_add(run);
	if (!run->is_heap)
		account_memory(run);
	bool has_aborted = traffic_add(run), has_crashed = crash_events_add(run);
	ending_add(run, has_aborted || has_crashed || is_partial);
	if (input->rank != PROFILE_NONE && run->end && !run->mpi_counters.count && has_mpi_samples(run) &&
	    g_strcmp0(profile_fact(profile, "sampled_from"), "inside") == 0)
		profile_note_add(
			profile,
			"A rank's MPI calls went past Assay's wrappers, so they are sampled but not counted. "
			"A script that sets LD_PRELOAD must keep what is in it, and MPI must be a shared library.");
	// A program that uses MPI without a launcher is a job of one.
	if (input->rank != PROFILE_NONE || run->mpi_counters.count)
		profile_rank_add(profile, input->rank == PROFILE_NONE ? 0 : input->rank, first_thread,
				 input->state);
	for (uint32_t thread = first_thread; thread < profile->threads.count; thread++)
		VEC_SHRINK(profile->threads.at[thread].costs.list);
	run->stated_size = max_u64(run->stated_size, profile_fact_number(profile, "ranks"));
	spool_forget(run);
}

static void facts_add(struct run *run, const struct profile_span *whole)
{
	struct profile *profile = run->profile;
	const struct {
		const char *key;
		uint64_t value;
	} numbers[] = { { "stacks", run->stack_count },
			{ "whole_stacks", run->whole_stack_count },
			{ "lost_records", run->lost_records },
			{ "ranks", run->stated_size } };
	for (size_t i = 0; i < COUNT_OF(numbers); i++)
		if (numbers[i].value)
			profile_fact_set(profile, numbers[i].key, "%" G_GUINT64_FORMAT, numbers[i].value);
	if (run->lost_records && !run->is_heap)
		profile_note_add(
			profile,
			"Some records were lost, because Assay fell behind or a thread could have no timer. "
			"Their time is shared among the other samples.");
	profile_span_store(profile, whole);
	if (!profile_fact(profile, "kind"))
		profile_fact_set(profile, "kind", "profile");
}

void merge_spools(struct profile *profile, const struct merge_input *inputs, uint32_t count,
		  uint32_t job_size, GHashTable *pinned_fds)
{
	struct run run = { .profile = profile, .job_size = job_size };
	profile_builder_init(&run.builder, profile);
	places_init(&run.places, &run.builder, pinned_fds);
	code_init(&run.code, &run.places);
	struct profile_span whole = {};
	for (uint32_t i = 0; i < count; i++) {
		struct extent extent = extent_of(&inputs[i].contents);
		profile_span_include(&whole, &extent.span);
		spool_contents_release(&inputs[i].contents);
	}
	if (job_size)
		profile_span_align(&whole, job_size);
	else
		whole.slice_ns = max_u64((whole.stop_ns - whole.start_ns) / SLICE_COUNT + 1, NS_PER_MS);
	for (uint32_t i = 0; i < count; i++) {
		spool_add(&run, &inputs[i], &whole);
		spool_contents_release(&inputs[i].contents);
	}
	stacks_list_hot_code(&run);
	facts_add(&run, &whole);
	VEC_FREE(run.path);
	VEC_FREE(run.stack_places);
	VEC_FREE(run.leaves);
	index_deinit(&run.leaf_by_place);
	code_deinit(&run.code);
	places_deinit(&run.places);
	profile_builder_deinit(&run.builder);
}
