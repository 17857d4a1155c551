#include "analysis/cycles.h"

#include <string.h>

#include "analysis/words.h"
#include "hardware/events.h"

// Equal numbers of misses differ this much in cost, between a pointer chase and a prefetched stream.
#define MOST_OVERLAP 30
#define MOST_INSTRUCTIONS_PER_CYCLE 8
#define LATENCY_PREFIX "Total_Latency_"

const struct latencies cycles_typical_latencies = { 5, 14, 50, 300, "a typical server's" };

struct working {
	struct cycles *cycles;
	const struct readings *readings;
	const struct latencies *latencies;
	double memory_slots;
};

static G_GNUC_PRINTF(2, 3) void explain(struct working *working, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_ptr_array_add(working->cycles->explanations, g_strdup_vprintf(format, args));
	va_end(args);
}

static double value_of(const struct working *working, enum event_role role)
{
	const struct reading *reading = event_reading(working->readings, role);
	return reading ? reading->value : 0;
}

static struct words count_of(double value)
{
	return words_count((uint64_t)CLAMP(value + 0.5, 0, 1e19));
}

static void clock_find(struct working *working, double ghz)
{
	struct cycles *cycles = working->cycles;
	const struct reading *clock = event_reading(working->readings, EVENT_TASK_CLOCK);
	cycles->cycles = value_of(working, EVENT_CYCLES);
	cycles->instructions = value_of(working, EVENT_INSTRUCTIONS);
	cycles->cpi = cycles->instructions > 0 ? cycles->cycles / cycles->instructions : 0;
	// Without its unit, perf's clock is in nanoseconds.
	cycles->cpu_s = clock ? clock->value / (g_strcmp0(clock->unit, "msec") == 0 ? 1e3 : 1e9)
			      : working->readings->user_s + working->readings->system_s;
	cycles->ghz = ghz > 0 ? ghz : cycles->cpu_s > 0 ? cycles->cycles / cycles->cpu_s / 1e9 : 0;
	if (cycles->cpu_s <= 0 && ghz > 0)
		cycles->cpu_s = cycles->cycles / ghz / 1e9;
	if (cycles->cycles > 0 && cycles->ghz > 0)
		explain(working,
			"A cycle is a tick of the core's own clock, which varies with its load and is not the nominal frequency: here %.2f GHz, %s.",
			cycles->ghz, ghz > 0 ? "as --ghz gives it" : "from the cycles and the CPU time");
	else if (cycles->cycles > 0)
		explain(working,
			"A cycle is a tick of the core's own clock, which varies with its load. For seconds, give that with --ghz, or count task-clock too.");
	if (cycles->cpi > 0)
		explain(working, "%s",
			cycles->cpi < 1
				? "CPI is under 1 because a core works on several instructions at once, and finishes up to 4 to 8 in a cycle."
				: "A core can finish 4 to 8 instructions in a cycle, so at a CPI of 1 or more it mostly waits: for memory, for slow arithmetic, or after wrong predictions.");
}

static const struct reading *deep_stalls_of(const struct readings *readings)
{
	return event_reading(readings, EVENT_L2_MISS_STALLS) ?: event_reading(readings, EVENT_L3_MISS_STALLS);
}

// Memory's part of the back end's lost slots, as Intel's top-down method has it before Sapphire Rapids.
static double intel_memory_part(const struct working *working, double slots)
{
	double stores = value_of(working, EVENT_STORE_STALLS),
	       slow = value_of(working, EVENT_ONE_PORT) +
		      value_of(working, EVENT_TWO_PORTS) * value_of(working, EVENT_USEFUL_SLOTS) / slots,
	       stalls = value_of(working, EVENT_ALL_STALLS);
	return stalls > 0 && slow > 0
		       ? (value_of(working, EVENT_MEMORY_STALLS) + stores) / (stalls + slow + stores)
		       : 0;
}

// Each stall event includes those of the levels beyond it.
static void levels_find(struct working *working)
{
	struct cycles *cycles = working->cycles;
	double beyond = 0;
	static const enum event_role roles[] = { EVENT_L1_MISS_STALLS, EVENT_L2_MISS_STALLS,
						 EVENT_L3_MISS_STALLS };
	cycles->has_levels = cycles->cycles > 0;
	for (size_t i = COUNT_OF(roles); cycles->has_levels && i--;) {
		double stalls = CLAMP(value_of(working, roles[i]), beyond, cycles->cycles);
		cycles->has_levels = event_reading(working->readings, roles[i]);
		cycles->level_shares[i] = (stalls - beyond) / cycles->cycles;
		beyond = stalls;
	}
}

static void top_down_find(struct working *working)
{
	struct cycles *cycles = working->cycles;
	double counted = value_of(working, EVENT_SLOTS),
	       slots = counted > 0 ? counted : cycles->cycles * working->readings->slots_per_cycle,
	       unfinished = value_of(working, EVENT_UNFINISHED_STALLS),
	       lost = value_of(working, EVENT_MEMORY_SLOTS);
	// AMD shares out the back end's slots by why the oldest instruction had not finished.
	if (lost <= 0 && unfinished > 0)
		lost = value_of(working, EVENT_BACKEND_SLOTS) *
		       MIN(value_of(working, EVENT_MEMORY_STALLS) / unfinished, 1);
	else if (lost <= 0 && slots > 0)
		lost = value_of(working, EVENT_BACKEND_SLOTS) * MIN(intel_memory_part(working, slots), 1);
	working->memory_slots = lost;
	cycles->memory_bound = slots > 0 ? MIN(lost / slots, 1) : 0;
}

static void loss_set(struct cycles *cycles, double low, double high)
{
	cycles->has_loss = true;
	cycles->lost_high = cycles->cycles > 0 ? MIN(high, cycles->cycles) : high;
	cycles->lost_low = MIN(low, cycles->lost_high);
}

// A stalled cycle counts once, however many loads it waits for.
static bool stalls_use(struct working *working)
{
	struct cycles *cycles = working->cycles;
	const struct reading *exact = event_reading(working->readings, EVENT_L1_MISS_STALLS),
			     *upper = event_reading(working->readings, EVENT_MEMORY_STALLS),
			     *lower = deep_stalls_of(working->readings);
	double top_down = cycles->memory_bound * cycles->cycles;
	if (exact) {
		loss_set(cycles, exact->value, exact->value);
		explain(working,
			"The loss is %s: cycles in which nothing ran while a load had missed level 1.",
			exact->name);
	} else if (top_down > 0) {
		loss_set(cycles, top_down, top_down);
		explain(working, "The loss is the top-down memory-bound share of the cycles.");
	} else if (working->memory_slots > 0 && cycles->cycles > 0 &&
		   value_of(working, EVENT_UNFINISHED_STALLS) > 0) {
		loss_set(cycles, working->memory_slots / 8, working->memory_slots / 6);
		explain(working,
			"The loss is the top-down memory-bound slots, at 8 a cycle on Zen 5 and 6 on Zen 4.");
	} else if (upper && lower) {
		loss_set(cycles, lower->value, upper->value);
		explain(working,
			"The loss lies between %s, which leaves out nearer caches, and %s, which includes hits.",
			lower->name, upper->name);
	}
	return cycles->is_loss_measured = cycles->has_loss;
}

static void misses_use(struct working *working)
{
	struct cycles *cycles = working->cycles;
	const struct latencies *latency = working->latencies;
	const struct reading *deepest = event_reading(working->readings, EVENT_LLC_MISSES),
			     *vague = event_reading(working->readings, EVENT_SOME_MISSES),
			     *first = event_reading(working->readings, EVENT_L1_MISSES)
					      ?: event_reading(working->readings, EVENT_L2_MISSES) ?: vague;
	double to_ram = deepest ? deepest->value : 0,
	       past_l2 = MAX(value_of(working, EVENT_L2_MISSES), to_ram),
	       past_l1 = MAX(first ? first->value : 0, past_l2);
	if (!deepest && !first)
		return;
	// Without a count of those that went to RAM, the low end has none do so, and the high end all that
	// may have.
	double nearer = (past_l2 - to_ram) * (latency->l3 - latency->l1) +
			(past_l1 - past_l2) * (latency->l2 - latency->l1),
	       serial = deepest ? nearer + to_ram * (latency->ram - latency->l1)
				: nearer + (vague ? MIN(vague->value, past_l1) : past_l1) *
						   (latency->ram - latency->l2),
	       room = MAX(cycles->cycles - cycles->instructions / MOST_INSTRUCTIONS_PER_CYCLE, 0);
	loss_set(cycles, (deepest ? serial : nearer) / MOST_OVERLAP,
		 cycles->cycles > 0 ? MIN(serial, room) : serial);
	explain(working,
		"Misses do not say what they cost: the core overlaps them, with each other and with work. The high end has each wait in turn, as in a "
		"pointer chase. The low end is a thirtieth of that, as in a prefetched stream. It assumes %s latencies: L1 %.0f, L2 %.0f, L3 %.0f and RAM %.0f cycles.",
		latency->origin, latency->l1, latency->l2, latency->l3, latency->ram);
	if (!deepest)
		explain(working,
			"No event here says which misses went to RAM%s, so the low end has none do so. LLC-load-misses would say.",
			vague ? " (the level of cache-misses depends on the processor)" : "");
	if (deepest && cycles->cycles > 0 && to_ram * latency->ram > cycles->cycles)
		explain(working,
			"%s misses times %.0f cycles is %s, which exceeds the run's %s cycles. So on average at least %.1f of them overlapped, or they were "
			"faster, and the range is cut to the cycles that the instructions themselves leave.",
			count_of(to_ram).text, latency->ram, count_of(to_ram * latency->ram).text,
			count_of(cycles->cycles).text, to_ram * latency->ram / cycles->cycles);
	else if (cycles->cycles > 0 && serial > room)
		explain(working,
			"In turn they would take more than the run did, so the range is cut to the cycles that the instructions themselves leave.");
}

static const struct reading *loads_of(const struct readings *readings, const struct reading *latency)
{
	VEC_EACH(reading, readings->list)
		if (reading->is_counted && reading->value > 0 &&
		    g_ascii_strcasecmp(reading->name, latency->name + strlen(LATENCY_PREFIX)) == 0)
			return reading;
	return NULL;
}

static struct words length_of(const struct cycles *cycles, double count)
{
	return cycles->ghz > 0 ? words_time((uint64_t)MIN(count / cycles->ghz, 1e19))
			       : words_make("%s cycles", count_of(count).text);
}

static void latency_use(struct working *working, const struct reading *latency)
{
	struct cycles *cycles = working->cycles;
	const struct reading *loads = loads_of(working->readings, latency);
	const char *name = latency->name + strlen(LATENCY_PREFIX);
	struct words each = loads ? words_make(", %.1f cycles a load", latency->value / loads->value)
				  : words_make("%s", "");
	if (cycles->cycles > 0 && latency->value > cycles->cycles) {
		explain(working,
			"The latencies of %s add up to %s%s, and yet fit in %s of CPU time, even on one thread. A core has many loads on their way at once, here %.1f on "
			"average, and each one's latency includes its queueing behind the others. So the sum is not time lost.",
			name, length_of(cycles, latency->value).text, each.text,
			length_of(cycles, cycles->cycles).text, latency->value / cycles->cycles);
		return;
	}
	explain(working,
		"The loads of %s took %s%s%s. They overlap with each other and with work, so that is the most that they can have cost.",
		name, length_of(cycles, latency->value).text,
		cycles->cycles > 0
			? words_make(", or %.1f%% of the cycles", 100 * latency->value / cycles->cycles).text
			: "",
		each.text);
	if (latency->value > cycles->load_cycles) {
		cycles->load_cycles = latency->value;
		cycles->load_latency = loads ? latency->value / loads->value : 0;
	}
}

// Stall events that leave something out, or take something else in, still narrow the range.
static void bounds_use(struct working *working)
{
	struct cycles *cycles = working->cycles;
	const struct reading *upper = event_reading(working->readings, EVENT_MEMORY_STALLS)
					      ?: event_reading(working->readings, EVENT_BACKEND_STALLS) ?: event_reading(working->readings, EVENT_ALL_STALLS),
			     *lower = deep_stalls_of(working->readings);
	if (!cycles->has_loss && cycles->load_cycles > 0)
		loss_set(cycles, cycles->load_cycles / MOST_OVERLAP, cycles->load_cycles);
	if (upper && (!cycles->has_loss || upper->value < cycles->lost_high)) {
		loss_set(cycles, cycles->lost_low, upper->value);
		explain(working, "The loss is at most %s, which has other causes too.", upper->name);
	}
	if (lower && lower->value > cycles->lost_low) {
		loss_set(cycles, lower->value,
			 MAX(cycles->has_loss ? cycles->lost_high : cycles->cycles, lower->value));
		explain(working, "The loss is at least %s, which leaves out the nearer caches.", lower->name);
	}
}

void cycles_init(struct cycles *cycles, const struct readings *readings, const struct latencies *latencies,
		 double ghz)
{
	*cycles = (struct cycles){ .explanations = g_ptr_array_new_with_free_func(g_free) };
	struct working working = { cycles, readings, latencies };
	clock_find(&working, ghz);
	top_down_find(&working);
	levels_find(&working);
	VEC_EACH(reading, readings->list)
		if (reading->is_counted &&
		    g_ascii_strncasecmp(reading->name, LATENCY_PREFIX, strlen(LATENCY_PREFIX)) == 0)
			latency_use(&working, reading);
	if (!stalls_use(&working)) {
		misses_use(&working);
		bounds_use(&working);
	}
	bool is_multiplexed = false, has_hardware = false;
	VEC_EACH(reading, readings->list) {
		const struct event *event = event_find(reading->name);
		is_multiplexed |= reading->is_counted && reading->running_share < 0.995;
		has_hardware |= reading->is_counted &&
				(event ? !event_is_software(event) : strchr(reading->name, '.') != NULL);
	}
	if (is_multiplexed)
		explain(&working,
			"There were more events than counters, so each was counted for a part of the time and scaled up. Such figures are estimates.");
	if (readings->is_hybrid)
		explain(&working,
			"This processor has several types of core. Each figure is the sum of what they counted. perf scales each type's row up as if it "
			"had run all the time, so adding those would overcount.");
	if (has_hardware && !cycles->is_loss_measured)
		cycles->advice = g_strdup_printf(
			"To measure the loss, add the events %scycle_activity.stalls_l1d_miss and cycle_activity.stalls_l3_miss (Intel), or "
			"ex_no_retire.load_not_complete, ex_no_retire.not_complete and de_no_dispatch_per_slot.backend_stalls (AMD Zen 4 and later).",
			cycles->cycles > 0 ? "" : "cycles and ");
}

void cycles_deinit(struct cycles *cycles)
{
	g_ptr_array_unref(cycles->explanations);
	g_free(cycles->advice);
}
