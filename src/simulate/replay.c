#include "simulate/replay.h"

#include "base/zeros.h"
#include "simulate/sharing.h"

#define TLB_WAYS 4
#define AHEAD_BYTES 3072 // the trace is in another core's cache

static uint64_t sets_of(const struct setup_shape *shape)
{
	return shape->bytes ? shape->bytes / shape->ways / shape->line_bytes : 0;
}

static uint32_t last_caches_of(const struct setup *setup)
{
	return MAX(setup->last_caches, 1);
}

struct replay_process *replay_process_create(const struct setup *setup, const struct counts_pool *pool,
					     uint32_t area, _Atomic uint64_t *timed_chunks)
{
	struct replay_process *process = g_new(struct replay_process, 1);
	*process = (struct replay_process){ setup, counts_area_at(pool, area),
					    g_new0(struct replay_last_cache, last_caches_of(setup)), 0,
					    timed_chunks };
	for (uint32_t i = 0; i < last_caches_of(setup); i++)
		cache_outer_init(&process->last_caches[i].cache, sets_of(&setup->caches[SETUP_LL]),
				 setup->caches[SETUP_LL].ways);
	if (!setup->trace.has_memory)
		return process;
	objects_init(&process->objects, process->code, results_at(pool, area));
	map_init(&process->new_pages);
	map_init(&process->huge_pages);
	process->operations = burst_operations_create();
	process->sharing = sharing_create();
	return process;
}

void replay_process_destroy(struct replay_process *process)
{
	for (uint32_t i = 0; i < last_caches_of(process->setup); i++)
		cache_outer_deinit(&process->last_caches[i].cache);
	if (process->setup->trace.has_memory) {
		objects_deinit(&process->objects);
		map_deinit(&process->new_pages);
		map_deinit(&process->huge_pages);
		burst_operations_destroy(process->operations);
		sharing_destroy(process->sharing);
	}
	g_free(process->last_caches);
	g_free(process);
}

struct replay *replay_create(struct replay_process *process, const struct counts_pool *pool, uint32_t area)
{
	struct replay *replay = zeros_create(sizeof(*replay));

	const struct setup *setup = replay->setup = process->setup;
	const struct setup_shape *code = &setup->caches[SETUP_I1], *data = &setup->caches[SETUP_D1];
	replay->process = process;
	replay->counts = counts_area_at(pool, area);
	replay->results = results_at(pool, area);
	replay->number = process->thread_count++;
	replay->last = &process->last_caches[replay->number % last_caches_of(setup)];
	cache_first_init(&replay->first, g_bit_storage(data->line_bytes) - 1, (uint32_t)sets_of(data),
			 data->ways, (uint32_t)sets_of(code), code->ways);
	cache_outer_init(&replay->second, sets_of(&setup->caches[SETUP_L2]), setup->caches[SETUP_L2].ways);
	cache_outer_init(&replay->tlb, setup->tlb_entries / TLB_WAYS, TLB_WAYS);
	for (unsigned kind = 0; kind < TRACE_BLOCK; kind++)
		replay->last_bytes[kind] = (uint8_t)((1U << kind % 8) - 1);
	// What is no access seems to end in a line with another front, so it is never a hit.
	for (unsigned kind = TRACE_CONTEXT; kind <= UINT8_MAX; kind++)
		replay->last_bytes[kind] =
			(UINT64_C(1) << 61) + CACHE_FRONTS / 4 * (uint64_t)data->line_bytes;

	replay->burst = setup->trace.has_memory ? burst_create(replay) : NULL;
	return replay;
}

void replay_destroy(struct replay *replay)
{
	burst_destroy(replay->burst);
	cache_outer_deinit(&replay->second);
	cache_outer_deinit(&replay->tlb);
	zeros_destroy(replay, sizeof(*replay));
}

void replay_process_forget_code(struct replay_process *process)
{
	if (!process->setup->trace.has_memory)
		return;
	burst_operations_destroy(process->operations);
	process->operations = burst_operations_create();
	process->objects.flush_count++;
}

void replay_forget_code(struct replay *replay)
{
	replay->code_miss = (typeof(replay->code_miss)){};
	if (!replay->burst)
		return;
	burst_destroy(replay->burst);
	replay->burst = burst_create(replay);
	memset(replay->object_of_node, 0,
	       MIN(replay->counts->node_count, COUNTS_MAX_NODES) * sizeof(*replay->object_of_node));
}

// To Cachegrind, to change memory is only to read it.
static void counting_switch(struct replay *replay, bool is_on)
{
	uint64_t read = is_on, write = read << 32;
	for (unsigned size = 0; size < 2 * TRACE_FIRST; size++) {
		replay->increments[TRACE_READ + size] = read;
		replay->increments[TRACE_WRITE + size] = write;
		replay->increments[TRACE_MODIFY + size] =
			read + (replay->setup->trace.has_memory ? write : 0);
	}
	replay->is_on = is_on;
}

// An access that spans two lines ends too far from the base, so it is no hit.
static inline __attribute__((always_inline)) bool is_hit(struct replay *replay,
							 const struct trace_entry *entry, unsigned shift,
							 uint64_t last_offset, uint32_t mixer, uint64_t clock,
							 uint64_t *sum)
{
	uint64_t kind = entry->kind, address = entry->value;
	uint64_t front = cache_front_by(address >> shift, mixer);
	*sum += replay->increments[kind];
	if (UNLIKELY(address + replay->last_bytes[kind] - replay->first.bases[front] > last_offset))
		return false;
	replay->first.stamps[front] = clock;
	return true;
}

// The compiler cannot see through it, and so does not work out every entry's address in case it is the last.
static inline const struct trace_entry *past(const struct trace_entry *entry, size_t count)
{
	__asm__ volatile("" : "+r"(entry));
	return entry + count;
}

// The loop that sets the speed. An entry's time is its address plus `epoch`.
static inline __attribute__((always_inline)) void entries_run(struct replay *replay,
							      const struct trace_entry *entry, unsigned shift)
{
	struct cache_first *first = &replay->first;
	uint64_t epoch = first->clock + 1 - (uintptr_t)entry, sum = 0,
		 last_offset = (UINT64_C(1) << shift) - 1;
	uint32_t mixer = CACHE_FRONT_MIXER;
	__asm__("" : "+r"(mixer), "+r"(last_offset)); // as constants, they take more instructions
#define HITS(n) \
	(is_hit(replay, entry + (n), shift, last_offset, mixer, (uintptr_t)(entry + (n)) + epoch, &sum) || \
	 (entry = past(entry, n), false))
	for (;; entry++) {
		for (; HITS(0) && HITS(1) && HITS(2) && HITS(3); entry = past(entry, 4))
			__builtin_prefetch((const char *)entry + AHEAD_BYTES);
		unsigned kind = entry->kind;
		if (kind >= TRACE_CONTEXT) {
			uint64_t *row = replay->results->nodes[replay->node];
			row[RESULTS_READS] += (uint32_t)sum;
			row[RESULTS_WRITES] += sum >> 32;
			sum = 0;
		}
		if (LIKELY(kind - TRACE_CONTEXT <= TRACE_RETURN - TRACE_CONTEXT && !replay->allocation.sp)) {
			replay->node = replay_node_of(entry);
			continue;
		}
		first->clock = (uintptr_t)entry + epoch;
		if (kind == TRACE_END)
			return;
		if (kind < TRACE_CONTEXT)
			misses_access(replay, entry->value, entry->tag);
		else
			entry = entries_follow(replay, entry) - 1;
		epoch = first->clock - (uintptr_t)entry;
	}
}

// Threads run side by side, so the one that has come furthest sets the time.
static void time_pass(struct replay *replay, double cycles)
{
	uint64_t end = replay->foreign_lines + (uint64_t)(cycles * replay->setup->foreign_lines),
		 first = replay->last->foreign_lines;
	if (end > first && atomic_compare_exchange_strong(&replay->last->foreign_lines, &first, end))
		cache_outer_crowd(&replay->last->cache, first, end);
	replay->foreign_lines = max_u64(first, end);
}

void replay_chunk(struct replay *replay, struct trace_entry *entries, const struct trace_chunk *head)
{
	const struct trace_entry *end =
		entries +
		MIN(head->size, TRACE_CHUNK_BYTES - 2 * sizeof(struct trace_gather)) / sizeof(*entries);
	// The program may have written over it, and an entry that is cut short must not leap the end.
	for (size_t i = 0; i < sizeof(struct trace_gather) / sizeof(*entries); i++)
		entries[(size_t)(end - entries) + i].tag = TRACE_END;
	cache_first_unpack(&replay->first);
	if (head->is_on != replay->is_on)
		counting_switch(replay, head->is_on);
	replay->is_started = head->is_started;
	uint32_t weight = replay->burst && head->is_on ? burst_choose(replay->burst) : 0;
	replay->results->chunks += head->is_on;
	replay->results->timed_chunks += weight > 0;
	if (weight) {
		++*replay->process->timed_chunks;
		replay->entry_cycles =
			burst_chunk(replay->burst, entries, weight) / (double)(end - entries + 1);
	} else if (!head->is_started) {
		for (const struct trace_entry *entry = entries; replay->burst && entry->kind != TRACE_END;)
			entry = entry->kind < TRACE_CONTEXT ? entry + 1 : entries_follow(replay, entry);
	} else if (replay->first.line_shift == 6) {
		entries_run(replay, entries, 6);
	} else {
		entries_run(replay, entries, replay->first.line_shift);
	}
	misses_settle(replay);
	time_pass(replay, replay->entry_cycles * (double)(end - entries));
}

static void rows_move(void *to, void *from, size_t size, bool is_kept)
{
	if (is_kept)
		memcpy(to, from, size);
	memset(from, 0, size);
}

void replay_move(struct replay *replay, struct results *to, bool wants_all)
{
	struct results *from = replay->results, *into = to ?: from;
	uint32_t node_count = MIN(replay->counts->node_count, COUNTS_MAX_NODES);
	rows_move(into->nodes, from->nodes, node_count * sizeof(*from->nodes), to);
	if (replay->burst)
		memset(replay->object_of_node, 0, node_count * sizeof(*replay->object_of_node));
	if (!wants_all)
		return;
	for (uint32_t row = 1; row <= from->step_count; row++)
		rows_move(&into->row_of_step[from->step_of_row[row]],
			  &from->row_of_step[from->step_of_row[row]], sizeof(uint32_t), to);
	rows_move(into->steps, from->steps, (from->step_count + 1) * sizeof(*from->steps), to);
	rows_move(into->objects, from->objects, from->object_count * sizeof(*from->objects), to);
	rows_move(into->pairs, from->pairs, from->pair_count * sizeof(*from->pairs), to);
	rows_move(into, from, offsetof(struct results, row_of_step), to);
}
