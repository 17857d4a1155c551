#include "hardware/core.h"

#include <glib.h>

// Compiled code does not reach the width of instructions that depend on nothing.
#define USED_WIDTH 0.85
#define DIVIDER_CYCLES 5
#define COMMIT_CYCLES 0.5
// The two CPUs that were measured may be nearer than the program's.
#define LEAST_SHARING_LOSS 0.5
// An address is chased if loads led to it that score this much: 2 for a miss, and 1 for a hit.
#define CHAIN_SCORE 4
#define CHAIN_MASK 7
#define CHAIN_INSTRUCTIONS 256

void core_shape_init(struct core_shape *shape, const struct machine *machine)
{
	double ghz = machine->ghz;
	const struct machine_level *ram = &machine->levels[machine->level_count - 1];
	uint32_t window = (uint32_t)CLAMP(machine->window, 32, CORE_MAX_WINDOW);
	*shape = (struct core_shape){
		.slot = 1 / CLAMP(USED_WIDTH * machine->width, 2, 8),
		.mispredict = CLAMP(machine->mispredict_cycles, 8, 30),
		.window = window,
		.stores = window / 4,
		.misses = (uint32_t)CLAMP(machine->overlap, 4, CORE_MAX_MISSES),
		.scattered_time = machine->busy_line_ns * ghz,
		.strided_time = machine->strided_line_ns * ghz,
		.write_back_time = MAX(machine->changed_line_ns - ram->line_ns, 0) * ghz,
		.all_cores_time = machine->all_cores_gb_s > 0 ? 64 / machine->all_cores_gb_s * ghz : 0,
		.aliased_load_time = machine->aliased_load_ns * ghz,
		.aliased_store_time = machine->aliased_store_ns * ghz,
		.far_store_time = machine->far_store_ns * ghz,
		.walk_latency = machine->small_page_ns * ghz,
		.walk_times = { machine->random_page_ns * ghz, machine->random_line_ns * ghz },
	};
	for (uint32_t level = 0; level < CORE_LEVELS; level++) {
		const struct machine_level *measured =
			level == CORE_RAM ? ram : &machine->levels[MIN(level, machine->level_count - 1)];
		shape->latencies[level] = measured->point.latency_ns * ghz;
		shape->line_times[level] = measured->line_ns * ghz;
	}
	if (!machine->has_huge_pages) // it was measured with the walk
		shape->latencies[CORE_RAM] =
			MAX(shape->latencies[CORE_RAM] - shape->walk_latency, shape->latencies[CORE_L1]);
	shape->handover =
		machine->handover_ns > 0 ? machine->handover_ns * ghz : 2 * shape->latencies[CORE_L3];
	// A loop that raises a counter then loses what it was measured to.
	shape->hold =
		2 * shape->handover /
		MAX(machine->shared_write_ns * ghz / (shape->latencies[CORE_L1] + 1), LEAST_SHARING_LOSS);
}

void core_init(struct core *core, const struct core_shape *shape,
	       void (*stall)(void *, const struct core_blame *, double), void *owner)
{
	core->shape = *shape;
	core->stall = stall;
	core->owner = owner;
	core->sharers = 1;
}

static struct core_moment later(struct core_moment a, struct core_moment b)
{
	return (struct core_moment){ MAX(a.real, b.real), MAX(a.ideal, b.ideal) };
}

static struct core_moment after(struct core_moment moment, double cycles)
{
	return (struct core_moment){ moment.real + cycles, moment.ideal + cycles };
}

// The gap can narrow again. That is taken off the stalls that follow.
static void culprit_settle(struct core *core)
{
	double gap = core->retire.real - core->retire.ideal;
	if (gap > core->blamed && core->culprit.cause) {
		core->stall(core->owner, &core->culprit, gap - core->blamed);
		core->blamed = gap;
	}
}

static void culprit_set(struct core *core, const struct core_line *line)
{
	culprit_settle(core);
	core->culprit = line->blame;
}

// What an instruction has to wait for.
struct inputs {
	struct core_value value;
	uint64_t registers;
};

static struct inputs inputs_of(const struct core *core, const uint8_t *numbers, size_t count)
{
	struct inputs inputs = { { core->dispatch } };
	for (size_t i = 0; i < count; i++) {
		inputs.value.ready = later(inputs.value.ready, core->registers[numbers[i]].ready);
		inputs.value.chain = max_u64(inputs.value.chain, core->registers[numbers[i]].chain);
		inputs.registers |= UINT64_C(1) << numbers[i];
	}
	return inputs;
}

static unsigned chain_score(const struct core *core, uint64_t chain)
{
	return core->count - (chain >> 3) < CHAIN_INSTRUCTIONS ? chain & CHAIN_MASK : 0;
}

static struct core_store *forward_of(struct core *core, const struct core_access *access)
{
	return &core->forwards[(access->address >> 3) % COUNT_OF(core->forwards)];
}

static struct core_value load(struct core *core, struct core_access *access, struct core_value address,
			      bool is_atomic)
{
	const struct core_store *store = forward_of(core, access);
	bool was_stored = store->word == access->address >> 3;
	struct core_moment hit = after(was_stored ? later(address.ready, store->value.ready) : address.ready,
				       core->shape.latencies[CORE_L1]);
	if (is_atomic || access->contest || !was_stored || store->committed < address.ready.real)
		access->wait = MAX(access->line->ready - hit.real, 0);
	hit.real += access->wait;
	unsigned score = chain_score(core, address.chain) + 1 + (access->level || access->wait > 0);
	return (struct core_value){ hit, was_stored && !access->level
						 ? store->value.chain
						 : core->count << 3 | MIN(score, CHAIN_MASK) };
}

// Stores leave in order, each once it has retired and has its line.
static void store(struct core *core, const struct core_access *access, struct core_value value)
{
	core->commit = later(after(core->commit, COMMIT_CYCLES), core->retire);
	bool waits = access->line->ready > core->commit.real;
	core->commit.real = MAX(core->commit.real, access->line->ready);
	*forward_of(core, access) = (struct core_store){ access->address >> 3, value, core->commit.real };
	core->queue[core->store_at] = (struct core_queued){ core->commit, waits ? access->line : NULL };
	core->store_at = core->store_at + 1 == core->shape.stores ? 0 : core->store_at + 1;
}

static void store_room_await(struct core *core)
{
	const struct core_queued *oldest = &core->queue[core->store_at];
	if (oldest->line && oldest->committed.real > core->retire.real)
		culprit_set(core, oldest->line);
	core->dispatch = later(core->dispatch, oldest->committed);
}

// Returns the line that it waits for longest, if any.
static const struct core_line *accesses_start(struct core *core, const struct arch_operation *operation,
					      struct core_access *accesses, unsigned count,
					      struct inputs *sources)
{
	const struct core_line *awaited = NULL;
	struct inputs address = inputs_of(core, operation->addresses, COUNT_OF(operation->addresses));
	if (operation->is_atomic)
		address.value.ready = later(address.value.ready, core->commit);
	bool is_early = core->count < core->ahead.until && !(address.registers & core->ahead.spoilt);
	double time = is_early ? MIN(core->ahead.time, address.value.ready.real) : address.value.ready.real;
	sources->registers |= address.registers;
	for (struct core_access *access = accesses; access < accesses + count; access++) {
		core_line_request(core, access, time, chain_score(core, address.value.chain) >= CHAIN_SCORE);
		core->ahead.has_failed = access->level ? !is_early : core->ahead.has_failed;
		if (!access->reads)
			continue;
		struct core_value loaded = load(core, access, address.value, operation->is_atomic);
		if (access->wait > 0 && loaded.ready.real > sources->value.ready.real)
			awaited = access->line;
		sources->value = (struct core_value){ later(sources->value.ready, loaded.ready),
						      max_u64(sources->value.chain, loaded.chain) };
		sources->registers |= (uint64_t)(access->line->ready > core->ahead.time)
				      << OPERATION_NO_RESULT;
	}
	return awaited;
}

double core_run(struct core *core, const struct arch_operation *operation, struct core_access *accesses,
		unsigned count)
{
	struct core_moment *oldest = &core->retired[core->window_at];
	core->window_at = core->window_at + 1 == core->shape.window ? 0 : core->window_at + 1;
	core->dispatch = later(after(core->dispatch, core->shape.slot), *oldest);
	if (count && accesses[count - 1].writes)
		store_room_await(core);
	struct inputs sources = inputs_of(core, operation->sources, COUNT_OF(operation->sources));
	const struct core_line *awaited =
		count ? accesses_start(core, operation, accesses, count, &sources) : NULL;
	if (operation->divides)
		core->divider = sources.value.ready =
			later(sources.value.ready, after(core->divider, DIVIDER_CYCLES));
	core->done = sources.value.ready = after(sources.value.ready, operation->latency);
	uint64_t results = 0;
	for (size_t i = 0; i < COUNT_OF(operation->results); i++) {
		core->registers[operation->results[i]] = sources.value;
		results |= UINT64_C(1) << operation->results[i];
	}
	// The last register is always spoilt, and stands for a load that the wrong path would have to wait
	// for.
	if (core->count++ < core->ahead.until) {
		core->ahead.time += 2 * core->shape.slot;
		core->ahead.spoilt =
			(sources.registers & core->ahead.spoilt ? core->ahead.spoilt | results
								: core->ahead.spoilt & ~results) |
			UINT64_C(1) << OPERATION_NO_RESULT;
	}
	if (awaited && core->done.real > core->retire.real)
		culprit_set(core, awaited);
	double before = core->retire.ideal;
	*oldest = core->retire = later(after(core->retire, core->shape.slot), core->done);
	for (unsigned i = 0; i < count; i++)
		if (accesses[i].writes)
			store(core, &accesses[i], sources.value);
	return core->retire.ideal - before;
}

bool core_is_waiting(const struct core *core)
{
	return core->done.real - core->dispatch.real >
	       core->done.ideal - core->dispatch.ideal + core->shape.mispredict;
}

// Part of the window goes to what is of no use to the right path.
void core_branch(struct core *core, bool is_taken, bool is_foreseen, uint64_t spoilt)
{
	if (is_taken)
		core->taken = core->dispatch = later(core->dispatch, after(core->taken, 1));
	if (is_foreseen)
		return;
	if ((core->count >= core->ahead.until || core->ahead.has_failed) && core_is_waiting(core)) {
		core->ahead.until = core->count + core->shape.window * 3 / 4;
		core->ahead.time = core->dispatch.real;
		core->ahead.spoilt = UINT64_C(1) << OPERATION_NO_RESULT;
		for (unsigned i = 1; i < OPERATION_REGISTERS; i++)
			core->ahead.spoilt |= (uint64_t)(core->registers[i].ready.real >
							 core->dispatch.real + core->shape.mispredict)
					      << i;
	}
	core->ahead.spoilt |= spoilt;
	core->ahead.until = ~spoilt ? core->ahead.until : 0;
	core->dispatch = later(core->dispatch, after(core->done, core->shape.mispredict));
}

// Code is fetched ahead, so about half of the latency shows.
void core_fetch(struct core *core)
{
	core->dispatch = after(core->dispatch, core->shape.latencies[CORE_L2] / 2);
}

void core_drain(struct core *core)
{
	core->dispatch = core->retire;
	core->ahead.until = 0;
	culprit_settle(core);
	core->blamed = core->retire.real - core->retire.ideal;
	core->culprit.cause = 0;
}
