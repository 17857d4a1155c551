// Measuring part of a run: by the functions that the user named, and by Callgrind's client requests.
//
// Translated code always counts. To switch collection is to add the counters to what is kept, or take them
// off it, which costs a few microseconds for each thousand blocks and contexts.
#include "record/translator/trace.h"

// From Valgrind's valgrind.h, callgrind.h and cachegrind.h.
enum {
	RUNNING_ON_VALGRIND = 0x1001,
	CALLGRIND_DUMP = 'C' << 24 | 'T' << 16,
	CALLGRIND_ZERO,
	CALLGRIND_TOGGLE,
	CALLGRIND_DUMP_AT,
	CALLGRIND_START,
	CALLGRIND_STOP,
	CACHEGRIND_START = 'C' << 24 | 'G' << 16,
	CACHEGRIND_STOP,
};

static bool is_instrumented;
static uint32_t toggled_threads, dump_count;

void collect_init(void)
{
	is_instrumented = translator.pool->settings.starts_instrumented;
}

// `sign` is 1 or -1.
static void counters_keep(struct counts_thread *counts, uint64_t sign)
{
	for (uint32_t i = 0, count = translator.process->block_count; i < count; i++)
		counts->kept_runs[i] += sign * counts->runs[i];
	for (uint32_t i = 0, count = counts->node_count; i < count; i++) {
		struct counts_kept now = counts_node_now(counts, i);
		counts->kept_nodes[i].self += sign * now.self;
		counts->kept_nodes[i].calls += sign * now.calls;
	}
	counts->has_kept = true;
}

void collect_follow_settings(struct thread *thread)
{
	const struct counts_settings *settings = &translator.pool->settings;
	bool is_toggled = settings->toggles_all_threads ? toggled_threads : thread->is_toggled;
	bool is_on =
		is_instrumented && translator.pool->started_ns && settings->starts_collecting != is_toggled;
	struct counts_thread *counts = thread->counts;
	if (is_on != counts->is_on && (counts->node_count > 1 || counts->unassigned)) {
		if (translator_traces && thread == thread_self())
			trace_flush(thread);
		counters_keep(counts, is_on ? UINT64_MAX : 1);
	}
	counts->is_on = is_on;
}

static void all_follow_settings(void)
{
	EACH_THREAD(thread)
		collect_follow_settings(thread);
}

static void toggle(struct thread *thread)
{
	thread->is_toggled = !thread->is_toggled;
	toggled_threads += thread->is_toggled ? 1 : UINT32_MAX;
	all_follow_settings();
}

static void toggled_function_enter(struct thread *thread, uint64_t pc)
{
	collect_unwind(thread, thread->regs[RSP]);
	for (uint32_t i = 0; i < thread->toggle_count; i++)
		if (thread->toggles[i].pc == pc)
			return;
	if (thread->toggle_count == MAX_TOGGLES)
		return;
	thread->toggles[thread->toggle_count].sp = thread->regs[RSP];
	thread->toggles[thread->toggle_count++].pc = pc;
	thread_shadow(thread, thread->regs[RSP])->landing = 0; // so that its return comes to the translator
	toggle(thread);
}

void collect_trigger(struct thread *thread, uint32_t block)
{
	struct counts_thread *counts = thread->counts;
	system_lock();
	const struct counts_trigger *trigger = modules_trigger(translator.process->blocks[block].pc);
	bool was_on = counts->is_on;
	if (trigger && trigger->starts) {
		atomic_compare_exchange_strong(&translator.pool->started_ns, &(uint64_t){}, system_now_ns());
		all_follow_settings();
	} else if (trigger) {
		toggled_function_enter(thread, translator.process->blocks[block].pc);
	}
	if (counts->is_on && !was_on) // the call that has just been made belongs to it
		counts->kept_nodes[counts->node / sizeof(struct counts_node)].calls++;
	system_unlock();
}

void collect_unwind(struct thread *thread, uint64_t sp)
{
	for (; thread->toggle_count && thread->toggles[thread->toggle_count - 1].sp < sp;
	     thread->toggle_count--)
		toggle(thread);
}

static void zero(struct counts_thread *counts)
{
	memset(counts->kept_runs, 0, translator.process->block_count * sizeof(*counts->kept_runs));
	memset(counts->kept_nodes, 0, counts->node_count * sizeof(*counts->kept_nodes));
	if (counts->is_on)
		counters_keep(counts, UINT64_MAX);
}

void collect_hand_over(struct thread *thread, uint32_t part)
{
	uint32_t area = areas_claim(translator.process_area);
	if (!area) {
		detach_request(thread, TOO_MANY_THREADS);
		return;
	}
	const struct counts_thread *counts = thread->counts;
	struct counts_thread *copy = counts_area_at(translator.pool, area);
	for (uint32_t i = 0; part && i < translator.process->block_count; i++)
		copy->runs[i] = counts_runs(counts, i);
	copy->node_count = counts->node_count;
	for (uint32_t i = 0; i < copy->node_count; i++) {
		struct counts_kept collected = counts_node_collected(counts, i);
		copy->nodes[i] = counts->nodes[i];
		copy->nodes[i].self = collected.self;
		copy->nodes[i].calls = collected.calls;
	}
	copy->is_on = true;
	trace_hand_over(thread, area, part);
	struct counts_area *head = &translator.pool->areas[area];
	const struct counts_area *own = &translator.pool->areas[thread->area];
	head->pid = own->pid;
	head->tid = own->tid;
	head->part = part;
	head->source = thread->area;
	head->epoch = own->epoch;
	memcpy(head->name, own->name, sizeof(head->name));
	head->state = COUNTS_DONE;
}

// Packaged code takes other paths under Valgrind: Mono gives up its signal stacks, and hwloc, which every MPI
// job loads, prints a warning. Module systems keep their own copy of hwloc.
static bool is_in_packaged_module(uint32_t block)
{
	uint32_t module = translator.process->blocks[block].module;
	const char *path = module ? translator.process->modules[module - 1].record.path : "";
	for (const char *at = path; *at; at++)
		if (strncmp(at, "/libhwloc", strlen("/libhwloc")) == 0)
			return true;
	return system_is_packaged(path);
}

void collect_client_request(struct thread *thread, uint32_t block)
{
	uint64_t request = system_can_read(thread->regs[RAX], 8) ? *(const uint64_t *)thread->regs[RAX] : 0;
	bool dumps = request == CALLGRIND_DUMP || request == CALLGRIND_DUMP_AT;
	system_lock();
	if (request == RUNNING_ON_VALGRIND) {
		thread->regs[RDX] = translator.pool->settings.is_valgrind || !is_in_packaged_module(block);
	} else if (request == CALLGRIND_TOGGLE) {
		toggle(thread);
	} else if (request == CALLGRIND_START || request == CALLGRIND_STOP || request == CACHEGRIND_START ||
		   request == CACHEGRIND_STOP) {
		is_instrumented = request == CALLGRIND_START || request == CACHEGRIND_START;
		all_follow_settings();
	} else if (dumps || request == CALLGRIND_ZERO) {
		dump_count += dumps;
		EACH_THREAD(each) {
			if (dumps)
				collect_hand_over(each, dump_count);
			trace_hand_over(each, TRACE_DISCARD, true);
			zero(each->counts);
			translator.pool->areas[each->area].epoch++;
		}
	}
	system_unlock();
}
