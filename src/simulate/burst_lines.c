#include <stdlib.h>

#include "simulate/burst.h"
#include "simulate/sharing.h"

// A line that is touched this often in a burst may be one that threads fight over.
#define HOT_TOUCHES 16
#define CONTEST_TURNS 3
#define CONTEST_NS (30 * NS_PER_MS)
#define RAM_USER_MISSES 64

// The rows may have been moved away since the index was told of them.
static uint32_t pair_find(struct burst *burst, uint32_t step, uint32_t object)
{
	struct results *results = burst->replay->results;
	uint32_t id = index_get(&burst->pair_by_key, step, object);
	if (id < results->pair_count && results->pairs[id].step == step &&
	    results->pairs[id].object == object)
		return id;
	if (results->pair_count + 1 >= RESULTS_MAX_PAIRS)
		return RESULTS_MAX_PAIRS - 1; // which is never read
	results->pairs[id = results->pair_count++] = (struct results_pair){ step, object };
	index_set(&burst->pair_by_key, step, object, id);
	return id;
}

static void use_count(struct burst *burst, const struct burst_line *line)
{
	if (!line->pair)
		return;
	struct results_pair *pair = &burst->replay->results->pairs[line->pair - 1];
	pair->lines += burst->weight;
	pair->used_bytes += (uint64_t)__builtin_popcountll(line->used) * burst->weight;
}

static struct burst_contest *contest_of(struct burst *burst, uint64_t line)
{
	return &burst->contests[cache_scatter(line, COUNT_OF(burst->contests))];
}

void burst_lines_access(struct burst *burst, uint64_t address, uint32_t tag, struct core_access *access,
			uint64_t *bytes)
{
	struct replay *replay = burst->replay;
	struct replay_outcome outcome;
	misses_resolve(replay, address, tag, &outcome);
	unsigned class = tag & TRACE_CLASS;
	uint64_t number = replay->first.lines[outcome.slot],
		 ones = UINT64_MAX >> (63 - replay->last_bytes[(uint8_t)tag] % 64);
	*bytes = class == TRACE_PREFETCH  ? 0
		 : number == address / 64 ? ones << address % 64
					  : ones >> -address % 64;
	struct burst_line *line = &burst->lines[outcome.slot];
	struct burst_contest *contest = burst->contest_count ? contest_of(burst, number) : NULL;
	contest = contest && contest->line == number && contest->turns >= CONTEST_TURNS ? contest : NULL;
	uint32_t object = outcome.object ?: misses_object(replay, address);
	*access = (struct core_access){
		.address = max_u64(address, number * 64),
		.line = &line->core,
		.contest = contest ? &contest->core : NULL,
		.blame = { tag >> 8, replay->node, object,
			   outcome.level || contest ? pair_find(burst, tag >> 8, object) : 0 },
		.level = outcome.level,
		.reads = class == TRACE_READ || class == TRACE_MODIFY,
		.writes = class == TRACE_WRITE || class == TRACE_MODIFY,
		.misses_tlb = outcome.misses_tlb,
		.walks_to_ram = outcome.walks_to_ram
	};
	if (line->burst != burst->number)
		burst->touched[burst->touched_count++] = (uint16_t)outcome.slot;
	else if (outcome.level)
		use_count(burst, line);
	if (line->burst != burst->number || outcome.level)
		*line = (struct burst_line){ line->core, burst->number,
					     outcome.level ? access->blame.pair + 1 : 0, burst->core.count };
	line->used |= *bytes;
	line->written |= access->writes ? *bytes : 0;
	line->touches++;
	line->writes += access->writes;
	burst->ram_misses += outcome.level == CORE_RAM;
	// The rest of an access that spans two lines.
	struct burst_line *other = &burst->lines[cache_first_slot(&replay->first, address / 64)];
	other->used |= number != address / 64 ? ones << address % 64 : 0;
}

void burst_lines_count(struct burst *burst, const struct core_access *access, uint64_t bytes)
{
	struct replay *replay = burst->replay;
	uint64_t *object = replay_object_row(replay, access->blame.object);
	object[RESULTS_READS] += access->reads ? burst->weight : 0;
	object[RESULTS_WRITES] += access->writes ? burst->weight : 0;
	if (access->wait > 0) {
		replay_count(replay, access->blame.step, RESULTS_LOAD_WAITS,
			     burst_ticks(burst, access->wait));
		object[RESULTS_LOAD_WAITS] += burst_ticks(burst, access->wait);
	}
	struct results_pair *pair = &replay->results->pairs[access->blame.pair];
	if (access->is_handed_over)
		pair->handovers[(((const struct burst_contest *)access->contest)->other_bytes & bytes) !=
				0] += burst->weight;
	if (!access->level || access->contest)
		return;
	pair->misses[access->pattern] += burst->weight;
	pair->stride = access->stride && !pair->stride_lead ? abs(access->stride) : pair->stride;
	pair->stride_lead += !access->stride			   ? 0
			     : abs(access->stride) == pair->stride ? pair->stride_lead < INT32_MAX
								   : -1;
}

void burst_lines_stall(void *owner, const struct core_blame *blame, double cycles)
{
	struct burst *burst = owner;
	struct replay *replay = burst->replay;
	uint64_t ticks = burst_ticks(burst, cycles), walk = (uint64_t)((double)ticks * blame->tlb_share);
	uint64_t *rows[] = { replay_step_row(replay, blame->step), replay->results->nodes[blame->node],
			     replay_object_row(replay, blame->object) };
	for (size_t i = 0; i < COUNT_OF(rows); i++) {
		rows[i][RESULTS_TICKS_BY_CAUSE + blame->cause] += ticks - walk;
		rows[i][RESULTS_TICKS_BY_CAUSE + CORE_TLB] += walk;
	}
	replay->results->pairs[blame->pair].stall_ticks += ticks;
}

// A turn is a write of another thread's that this one has not heard of before. Turns count if they follow
// each other closely in this thread's CPU time, which a busy machine does not stretch.
static void contest_update(struct burst *burst, const struct burst_line *line, uint64_t number,
			   uint64_t now_ns, uint64_t cpu_ns)
{
	struct replay *replay = burst->replay;
	double cycles = burst->core.retire.ideal - burst->first_cycle;
	struct sharing_use other = sharing_exchange(
		replay->process->sharing, number,
		(struct sharing_use){ replay->number, line->writes >= HOT_TOUCHES ? line->written : 0,
				      cycles / MAX(line->writes, 1), now_ns });
	struct burst_contest *contest = contest_of(burst, number);
	if (other.time_ns + NS_PER_S < now_ns ||
	    (contest->line == number && contest->other_time_ns == other.time_ns))
		return;
	*contest = (struct burst_contest){
		{ other.interval }, number, other.bytes,
		other.time_ns,	    cpu_ns, contest->line == number ? contest->turns + 1 : 1
	};
}

// A line that came late may yet be used, so it does not count.
void burst_lines_end(struct burst *burst)
{
	struct replay *replay = burst->replay;
	uint64_t late = burst->core.count - (burst->core.count - burst->first_count) / 4,
		 now_ns = clock_now_ns(),
		 cpu_ns = replay->process->thread_count > 1 ? clock_thread_cpu_ns() : 0;
	for (uint32_t i = 0; i < burst->touched_count; i++) {
		const struct burst_line *line = &burst->lines[burst->touched[i]];
		if (line->fetched < late)
			use_count(burst, line);
		if (line->touches >= HOT_TOUCHES && replay->process->thread_count > 1)
			contest_update(burst, line, replay->first.lines[burst->touched[i]], now_ns, cpu_ns);
	}
	burst->touched_count = burst->contest_count = 0;
	for (size_t i = 0; replay->process->thread_count > 1 && i < COUNT_OF(burst->contests); i++) {
		struct burst_contest *contest = &burst->contests[i];
		contest->turns = contest->turn_cpu_ns + CONTEST_NS < cpu_ns ? 0 : contest->turns;
		burst->contest_count += contest->turns >= CONTEST_TURNS;
	}
	uint32_t users = sharing_ram_users(replay->process->sharing, replay->number,
					   burst->ram_misses >= RAM_USER_MISSES, now_ns);
	burst->core.sharers = MIN(users * replay->setup->host_ranks, replay->setup->cpus);
	burst->ram_misses = 0;
}
