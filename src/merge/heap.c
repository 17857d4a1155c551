// From the heap checker's records to errors, costs by stack, and each process's use over time.
#include "spool/heap.h"
#include "arch/instruction.h"
#include "base/file.h"
#include "merge/heap_fortran.h"
#include "merge/run.h"

#define OPERATORS_NOTE \
	"Some code has an operator new or delete of its own. Its uses of new, new[] and malloc are not told apart, " \
	"and blocks that it does not take from malloc are not checked."

enum metric {
	ALLOCATED_BYTES,
	ALLOCATIONS,
	PEAK_BYTES,
	LEAKED_BYTES,
	HEIGHT_BYTES,
	METRIC_COUNT,
};

struct reading {
	struct run *run;
	const struct run_thread *thread;
	uint32_t metrics[METRIC_COUNT];
	uint32_t process; // the row of the program that the thread is running, or PROFILE_NONE
	// A failed exec makes a process report its sites twice. The holders of the peak are the last
	// report's.
	VEC(struct profile_cost) holders;
	bool holders_are_whole;
	VEC(struct heap_fortran_leak) leaks;
	VEC(uint64_t) heights; // by slice
	uint64_t last_bytes;
	bool is_whole;
	bool uses_counters; // the program did not report its counts, so they come from the snapshots
	const struct spool_heap_counters *snapshots[HEAP_COUNTER_PAGES]; // the latest, by page
};

#define NAME_AT(names, position) ((position) < COUNT_OF(names) ? (names)[position] : "")

static uint32_t node_at(struct reading *reading, const struct spool_record *record, size_t offset)
{
	return stacks_node_of_call(reading->run, record, (const uint8_t *)record + MIN(offset, record->size));
}

static void cost_add(struct reading *reading, uint32_t slice, uint32_t node, enum metric metric,
		     uint64_t value)
{
	if (value)
		profile_builder_cost(
			&reading->run->builder, reading->thread->id,
			(struct profile_cost){ slice, node, reading->metrics[metric], 0, value });
}

// Code with a C++ runtime linked into it has operators of its own, which use malloc() and free().
static bool is_in_operator(const struct profile *profile, uint32_t node)
{
	if (node == PROFILE_NONE || node == PROFILE_ROOT)
		return false;
	const char *name =
		profile->functions.at[profile->locations.at[profile->nodes.at[node].location].function].name;
	return g_str_has_prefix(name, "operator new") || g_str_has_prefix(name, "operator delete");
}

// The size of the access that touched a guard, from the stack in hand. 0 for a library's, or a vector's, of
// which an unknown part is out of bounds.
static uint64_t access_size(struct run *run)
{
	const struct places_module *module =
		run->stack.count ? places_module_of(&run->places, run->stack.frames[0]) : NULL;
	uint32_t id = module && !module->is_system
			      ? code_instruction(&run->code, places_find(&run->places, run->stack.frames[0]))
			      : PROFILE_NONE;
	if (id == PROFILE_NONE)
		return 0;
	const struct profile_instruction *row = &run->profile->instructions.at[id];
	struct arch_instruction instruction;
	return arch_instruction_decode(row->code.bytes, row->code.size, row->address, &instruction) &&
			       instruction.memory_bytes <= sizeof(uint64_t)
		       ? instruction.memory_bytes
		       : 0;
}

static void error_add(struct reading *reading, const struct spool_heap_error *record)
{
	static const char *const faults[] = { HEAP_FAULTS(AS_HEAP_NAME) },
				 *const finders[] = { HEAP_FINDERS(AS_HEAP_NAME) },
				 *const families[] = { HEAP_FAMILIES(AS_HEAP_NAME) };
	struct profile *profile = reading->run->profile;
	g_autofree char *function = g_strndup(record->function, sizeof(record->function));
	bool is_fortified =
		g_str_has_prefix(function, "__") && g_str_has_suffix(function, "_chk") && function[5];
	if (is_fortified)
		*strrchr(function, '_') = '\0';
	uint32_t node = node_at(reading, &record->head, offsetof(struct spool_heap_error, stack));
	uint64_t access_bytes =
		record->access_bytes + (record->finder <= HEAP_BY_STOP ? access_size(reading->run) : 0);
	struct profile_heap_error error = {
		.kind = NAME_AT(faults, record->fault),
		.found_by = NAME_AT(finders, record->finder),
		.access = record->fault > HEAP_USE_AFTER_FREE ? ""
			  : record->is_write		      ? "write"
							      : "read",
		.function = profile_string(profile, function + (is_fortified ? 2 : 0)),
		.allocator = record->has_block ? NAME_AT(families, record->family) : "",
		.thread = reading->thread->id,
		.node = node,
		.allocated = record->allocated_at ? node_at(reading, &record->head, record->allocated_at)
						  : PROFILE_NONE,
		.freed = record->freed_at ? node_at(reading, &record->head, record->freed_at) : PROFILE_NONE,
		.count = record->count,
		.bytes = record->block_bytes,
		.access_bytes = access_bytes,
		.offset = (uint64_t)record->offset,
	};
	if (record->fault != HEAP_MISMATCHED_FREE ||
	    !(is_in_operator(profile, error.node) || is_in_operator(profile, error.allocated)))
		VEC_PUSH(profile->heap_errors, error);
}

static uint32_t get_site_node(struct reading *reading, const struct spool_record *record, size_t offset)
{
	uint32_t node = node_at(reading, record, offset);
	if (is_in_operator(reading->run->profile, node))
		profile_note_add(reading->run->profile, OPERATORS_NOTE);
	return node == PROFILE_ROOT
		       ? profile_builder_label(&reading->run->builder, node, "[while checks were off]")
		       : node;
}

static void add_allocations(struct reading *reading, uint32_t node, uint64_t count, uint64_t bytes)
{
	cost_add(reading, 0, node, ALLOCATIONS, count);
	cost_add(reading, 0, node, ALLOCATED_BYTES, bytes);
	if (reading->process != PROFILE_NONE) {
		reading->run->profile->heap_processes.at[reading->process].allocations += count;
		reading->run->profile->heap_processes.at[reading->process].allocated_bytes += bytes;
	}
}

static void add_counter_page(struct reading *reading, const struct spool_heap_counters *page)
{
	struct profile_heap_process *row = &reading->run->profile->heap_processes.at[reading->process];
	if (page->peak_bytes > row->peak_bytes) {
		row->peak_bytes = page->peak_bytes;
		row->peak_ns = excess_u64(page->peak_ns, reading->thread->first_ns);
	}
	row->guarded_blocks = max_u64(row->guarded_blocks, page->guarded_blocks);
	row->unguarded_blocks = max_u64(row->unguarded_blocks, page->unguarded_blocks);
	for (size_t offset = offsetof(struct spool_heap_counters, counters);
	     offset + HEAP_COUNTER_UNIT <= page->head.size;) {
		const struct heap_counter *counter = (const void *)((const char *)page + offset);
		if (!counter->size || counter->size % HEAP_COUNTER_UNIT)
			break;
		if (counter->allocations)
			add_allocations(
				reading,
				counter->kind == HEAP_COUNTER_OF_STACK
					? get_site_node(reading, &page->head,
							offset + offsetof(struct heap_counter, stack))
					: profile_builder_label(&reading->run->builder, PROFILE_ROOT,
								"[other stacks of an unfinished process]"),
				counter->allocations, counter->allocated_bytes);
		offset += counter->size;
	}
}

// Adds the latest snapshot of each page, and forgets them all.
static void add_counter_snapshots(struct reading *reading)
{
	for (uint32_t i = 0;
	     reading->uses_counters && reading->process != PROFILE_NONE && i < HEAP_COUNTER_PAGES; i++)
		if (reading->snapshots[i])
			add_counter_page(reading, reading->snapshots[i]);
	reading->uses_counters = false;
}

static bool is_program_start(const struct spool_record *record)
{
	const struct spool_heap_process *process = (const void *)record;
	return record->type == SPOOL_HEAP_PROCESS && process->is_first && process->state != HEAP_NOT_ENTERED;
}

// Looks ahead through the records of the program that starts with `first`, up to its exec or its end.
static void find_counter_snapshots(struct reading *reading, const struct spool_record *const *first,
				   const struct spool_record *const *end)
{
	bool is_unfinished = true, has_snapshot = false;
	for (const struct spool_record *const *each = first + 1; each < end && !is_program_start(*each);
	     each++) {
		const struct spool_heap_process *process = (const void *)*each;
		const struct spool_heap_counters *page = (const void *)*each;
		if ((*each)->type == SPOOL_HEAP_PROCESS && process->state != HEAP_NOT_ENTERED)
			is_unfinished = process->state == HEAP_RUNNING;
		if ((*each)->type != SPOOL_HEAP_COUNTERS)
			continue;
		if (!has_snapshot)
			memset((void *)reading->snapshots, 0, sizeof(reading->snapshots));
		has_snapshot = true;
		const struct spool_heap_counters **latest =
			&reading->snapshots[page->page_index % HEAP_COUNTER_PAGES];
		if (!*latest || page->snapshot_ns > (*latest)->snapshot_ns)
			*latest = page;
	}
	reading->uses_counters = is_unfinished && has_snapshot;
}

static void site_add(struct reading *reading, const struct spool_heap_site *record)
{
	struct profile *profile = reading->run->profile;
	uint32_t node = get_site_node(reading, &record->head, offsetof(struct spool_heap_site, stack));
	if (!reading->uses_counters)
		add_allocations(reading, node, record->allocations, record->allocated_bytes);
	if (reading->holders_are_whole)
		reading->holders.count = reading->holders_are_whole = false;
	VEC_PUSH(reading->holders, { .node = node, .value = record->peak_bytes });
	bool is_received_by_main = heap_fortran_is_received_by_main(reading->run, record);
	for (size_t i = 0; i < COUNT_OF(record->lost_blocks); i++) {
		if (!record->lost_blocks[i])
			continue;
		uint32_t index =
			VEC_PUSH(profile->heap_errors,
				 { "leak", i ? "indirect" : "direct", "", "", "", reading->thread->id, node,
				   node, PROFILE_NONE, record->lost_blocks[i], record->lost_bytes[i] });
		VEC_PUSH(reading->leaks, { index, record->id, record->owner_site, is_received_by_main });
	}
}

static void holders_add(struct reading *reading)
{
	VEC_EACH(holder, reading->holders)
		cost_add(reading, 0, holder->node, PEAK_BYTES, holder->value);
	reading->holders.count = 0;
}

// A height holds until the next record.
static void use_add(struct reading *reading, const struct spool_heap_use *record)
{
	uint32_t slice = run_slice_of(reading->run, record->head.time_ns);
	while (reading->heights.count <= slice)
		VEC_PUSH(reading->heights, reading->last_bytes);
	reading->heights.at[slice] = max_u64(reading->heights.at[slice], record->highest_bytes);
	reading->last_bytes = record->bytes;
	if (reading->process != PROFILE_NONE) { // in case it is killed
		struct profile_heap_process *row =
			&reading->run->profile->heap_processes.at[reading->process];
		if (record->highest_bytes > row->peak_bytes) {
			row->peak_bytes = record->highest_bytes;
			row->peak_ns = excess_u64(record->head.time_ns, reading->thread->first_ns);
		}
	}
}

static void process_add(struct reading *reading, const struct spool_heap_process *record)
{
	static const char *const states[] = { HEAP_STATES(AS_HEAP_NAME) };
	struct profile *profile = reading->run->profile;
	const char *path = profile_string(profile, spool_string_get(&record->head, record->path)),
		   *name = file_base_name(path);
	uint32_t id = reading->process;
	if (record->is_first || id == PROFILE_NONE)
		id = VEC_PUSH(profile->heap_processes, { reading->thread->id, record->is_forked, path });
	struct profile_heap_process *row = &profile->heap_processes.at[id];
	row->state = NAME_AT(states, record->state);
	reading->is_whole &= record->state < HEAP_OWN_ALLOCATOR;
	if (record->state == HEAP_NOT_ENTERED && reading->process != PROFILE_NONE)
		return; // it is one that this process started
	if (record->is_first)
		holders_add(reading);
	reading->process = id;
	reading->holders_are_whole = true;
	profile->threads.at[reading->thread->id].name = profile_string(profile, name);
	row->peak_bytes = record->peak_bytes;
	row->peak_ns = excess_u64(record->peak_ns, reading->thread->first_ns);
	row->guarded_blocks = record->guarded_blocks;
	row->unguarded_blocks = record->unguarded_blocks;
	if (record->lacks_operators)
		profile_note_add(profile, OPERATORS_NOTE);
	if (record->lacks_start)
		profile_note_add(
			profile,
			"A function to start at could not be patched in %s: it is too short, or the system forbids that.",
			name);
	reading->is_whole &= !record->unchecked_blocks;
	if (record->unchecked_blocks)
		profile_note_add(
			profile,
			"The checker ran out of address space in %s. Some blocks came from glibc's allocator, and are "
			"neither checked nor counted.",
			name);
	if (record->failed_allocation_bytes)
		profile_note_add(
			profile,
			"An allocation of %" G_GUINT64_FORMAT
			" bytes failed in %s under `ulimit -v %" G_GUINT64_FORMAT
			"`. Without Assay it may succeed: the checker's redzones and records count toward that limit.",
			record->failed_allocation_bytes, name, record->address_limit_bytes >> 10);
	if (record->lost_errors)
		profile_note_add(profile,
				 "%s had too many different errors, and the later ones are left out.", name);
}

static void leaks_add(struct reading *reading, uint32_t first_error)
{
	struct profile *profile = reading->run->profile;
	heap_fortran_drop_variables(profile, first_error, reading->leaks.at, reading->leaks.count);
	reading->leaks.count = 0;
	for (uint32_t i = first_error; i < profile->heap_errors.count; i++)
		if (strcmp(profile->heap_errors.at[i].kind, "leak") == 0)
			cost_add(reading, 0, profile->heap_errors.at[i].node, LEAKED_BYTES,
				 profile->heap_errors.at[i].bytes);
}

static void thread_read(struct reading *reading, struct run_thread *thread)
{
	reading->thread = thread;
	reading->process = PROFILE_NONE;
	reading->heights.count = 0;
	reading->last_bytes = 0;
	uint32_t first_error = reading->run->profile->heap_errors.count;
	VEC_EACH(each, thread->heap_records) {
		const void *record = *each;
		if (is_program_start(record)) {
			add_counter_snapshots(reading);
			find_counter_snapshots(reading, each,
					       thread->heap_records.at + thread->heap_records.count);
		}
		if ((*each)->type == SPOOL_HEAP_ERROR)
			error_add(reading, record);
		else if ((*each)->type == SPOOL_HEAP_SITE)
			site_add(reading, record);
		else if ((*each)->type == SPOOL_HEAP_PROCESS)
			process_add(reading, record);
		else if ((*each)->type == SPOOL_HEAP_USE)
			use_add(reading, record);
	}
	add_counter_snapshots(reading);
	holders_add(reading);
	leaks_add(reading, first_error);
	for (uint32_t slice = 0; slice < reading->heights.count; slice++)
		cost_add(reading, slice, PROFILE_ROOT, HEIGHT_BYTES, reading->heights.at[slice]);
	struct profile_thread *row = &reading->run->profile->threads.at[thread->id];
	row->start_ns = run_time_of(reading->run, thread->first_ns);
	row->end_ns = run_time_of(reading->run, thread->first_of_process->last_ns);
	// These tell a crash from a signal that the process handled.
	if (reading->process != PROFILE_NONE &&
	    strcmp(reading->run->profile->heap_processes.at[reading->process].state, "checked") == 0) {
		thread->has_exited = true;
		thread->last_sample_ns = thread->last_ns;
	}
}

// A packaged program's lines are slow to read, and of use only if it has an error.
static void lines_choose(struct run *run)
{
	VEC_EACH(thread, run->threads)
		VEC_EACH(record, (*thread)->heap_records)
			if ((*record)->type == SPOOL_HEAP_ERROR)
				return;
	VEC_EACH(module, run->places.modules)
		if ((*module)->id == PROFILE_NONE &&
		    symbols_is_packaged(spool_string_get(&(*module)->record->head, (*module)->record->path)))
			(*module)->wants_lines = false;
}

bool heap_records_add(struct run *run)
{
	static const struct profile_metric metrics[METRIC_COUNT] = {
		{ "allocated_bytes", "bytes", "exact" },    { "allocations", "count", "exact" },
		{ "peak_bytes", "bytes", "sampled" },	    { "leaked_bytes", "bytes", "exact" },
		{ "heap_bytes", "bytes", "sampled", true },
	};
	struct reading reading = { run, .is_whole = !(run->end && run->end->lost_records) };
	if (!reading.is_whole)
		profile_note_add(
			run->profile,
			"Some records were lost, because Assay fell behind. Errors may be among them.");
	for (size_t i = 0; i < METRIC_COUNT; i++)
		reading.metrics[i] = profile_builder_metric(&run->builder, metrics[i]);
	lines_choose(run);
	VEC_EACH(thread, run->threads)
		thread_read(&reading, *thread);
	VEC_FREE(reading.holders);
	VEC_FREE(reading.leaks);
	VEC_FREE(reading.heights);
	return reading.is_whole;
}
