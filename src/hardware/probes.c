#include "hardware/probes.h"

#include <glib.h>
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>

#include "arch/probe.h"

// Many short trials, so that some fall between the interruptions of a busy machine.
#define TRIALS 15
#define TRIAL_NS (1500 * NS_PER_US)
#define STEPS 2048
#define MAX_WARMING_STEPS (1U << 20)
#define MAX_CHAINS 64
#define BANDWIDTH_TRIALS 3

static struct machine_point point_of(uint64_t *times, double unit)
{
	qsort(times, TRIALS, sizeof(*times), compare_u64_at);
	uint64_t best = times[0], median = times[TRIALS / 2];
	return (struct machine_point){ 0, (double)best / unit, (double)(median - best) / (double)best };
}

double probe_ghz(double *spread)
{
	enum {
		ROUNDS = 20000
	};
	uint64_t times_ns[TRIALS], cycles = arch_spin(50 * ROUNDS); // the clock rises under load
	for (size_t i = 0; i < TRIALS; i++) {
		uint64_t start_ns = clock_now_ns();
		cycles = arch_spin(ROUNDS);
		times_ns[i] = clock_now_ns() - start_ns;
	}
	struct machine_point cycle = point_of(times_ns, (double)cycles);
	*spread = cycle.spread;
	return 1 / cycle.latency_ns;
}

// A one-to-one scramble of the numbers below `count`: of those below the next power of two, until one is in
// range.
static uint64_t scrambled(uint64_t number, uint64_t count)
{
	unsigned bits = g_bit_storage(count - 1);
	uint64_t mask = (UINT64_C(1) << bits) - 1;
	do {
		for (int round = 0; round < 2; round++) {
			number = (number * UINT64_C(0x9e3779b97f4a7c15) + 0x5bd1e995) & mask;
			number ^= number >> (bits + 1) / 2;
		}
	} while (number >= count);
	return number;
}

// The place varies, or lines a page apart would all fall in one set of the cache.
static uint64_t line_offset(uint64_t number, uint64_t stride)
{
	return number * stride + ((number ^ number >> 6) * PROBE_LINE_BYTES & (stride - 1));
}

static void **line_at(char *memory, uint64_t position, uint64_t count, uint64_t stride)
{
	return (void **)(memory + line_offset(scrambled(position, count), stride));
}

static void **chase(void **at, uint64_t steps)
{
#pragma GCC unroll 8
	for (uint64_t i = 0; i < steps; i++)
		at = *(void **volatile *)at;
	return at;
}

struct machine_point probe_latency(char *memory, uint64_t count, uint64_t stride)
{
	void **first = line_at(memory, 0, count, stride), **at = first;
	for (uint64_t position = 1; position < count; position++)
		at = *at = line_at(memory, position, count, stride);
	*at = first;
	// What the last writes left in the caches is at the ring's far end, and a ring that fits them gets
	// there.
	at = chase(first, count <= MAX_WARMING_STEPS ? 2 * count : 0);
	uint64_t times[TRIALS]; // for 1,024 steps
	for (size_t i = 0; i < TRIALS; i++) {
		uint64_t start_ns = clock_now_ns(), steps = 0, length_ns;
		do {
			at = chase(at, 4 * STEPS);
			steps += 4 * STEPS;
		} while ((length_ns = clock_now_ns() - start_ns) < TRIAL_NS);
		times[i] = length_ns * 1024 / steps;
	}
	struct machine_point point = point_of(times, 1024);
	point.size_bytes = count * PROBE_LINE_BYTES;
	return point;
}

double probe_overlap(char *memory, uint64_t count)
{
	double alone_ns = 0, best_ns = G_MAXDOUBLE;
	uint64_t position = count / 8; // past what is cached, and never the same stretch twice
	for (unsigned chains = 1; chains <= MAX_CHAINS; chains += chains < 8 ? chains : 8) {
		for (int trial = 0; trial < 3; trial++) {
			void **at[MAX_CHAINS];
			for (unsigned i = 0; i < chains; i++, position += STEPS)
				at[i] = line_at(memory, position % count, count, PROBE_LINE_BYTES);
			uint64_t start_ns = clock_now_ns();
			for (unsigned step = 0; step < STEPS; step++)
				for (unsigned i = 0; i < chains; i++)
					at[i] = *(void **volatile *)at[i];
			best_ns = MIN(best_ns, (double)(clock_now_ns() - start_ns) / STEPS / chains);
		}
		alone_ns = chains == 1 ? best_ns : alone_ns;
	}
	return alone_ns / best_ns;
}

// The least time that a statement takes in some trials, for each of the things that it does.
#define BEST_NS(trials, things, statement) \
	({ \
		uint64_t least_ns = UINT64_MAX; \
		for (int trial = 0; trial < (trials); trial++) { \
			uint64_t trial_start_ns = clock_now_ns(); \
			statement; \
			least_ns = min_u64(least_ns, clock_now_ns() - trial_start_ns); \
		} \
		(double)least_ns / (double)(things); \
	})

// The square of a sum is random enough, and only the addition waits for the last round.
static inline __attribute__((always_inline)) uint64_t random_read(const char *memory, uint64_t count,
								  uint64_t stride, uint64_t place,
								  uint64_t steps)
{
	for (uint64_t i = 0; i < steps; i++, place += UINT64_C(0x9e3779b97f4a7c15))
		(void)*(const volatile uint64_t *)(memory +
						   line_offset((place * place >> 32) * count >> 32, stride));
	return place;
}

// A stride that is known to the compiler keeps the loop short, so that the window is not the limit.
double probe_random(const char *memory, uint64_t count, bool is_by_page)
{
	uint64_t place = 0;
	return BEST_NS(TRIALS, 128 * STEPS,
		       place = is_by_page ? random_read(memory, count, PAGE_BYTES, place, 128 * STEPS)
					  : random_read(memory, count, PROBE_LINE_BYTES, place, 128 * STEPS));
}

double probe_random_warm(const char *memory, uint64_t count)
{
	random_read(memory, count, PROBE_LINE_BYTES, 1, 4 * count);
	return probe_random(memory, count, false);
}

static void stream(char *memory, uint64_t size, uint64_t stride, bool writes, uint64_t rounds)
{
	for (; rounds; rounds--) {
		for (char *at = memory; !writes && at < memory + size; at += stride)
			(void)*(volatile uint64_t *)at;
		for (char *at = memory; writes && at < memory + size; at += stride)
			*(volatile uint64_t *)at = size;
	}
}

double probe_stream(char *memory, uint64_t size, uint64_t stride, bool writes)
{
	uint64_t rounds = (16 << 20) / size + 1, lines = rounds * (size / stride);
	return BEST_NS(5, lines, stream(memory, size, stride, writes, rounds));
}

double probe_latency_after(char *memory, uint64_t count, uint64_t wait_ns)
{
	stream(memory, count * PROBE_LINE_BYTES, PROBE_LINE_BYTES, false, 3);
	for (uint64_t end_ns = clock_now_ns() + wait_ns; clock_now_ns() < end_ns;)
		;
	uint64_t start_ns = clock_now_ns();
	chase((void **)memory, count / 8);
	return (double)(clock_now_ns() - start_ns) * 8 / (double)count;
}

static double spaced_ns(char *memory, uint64_t count, uint64_t *position, unsigned spacing)
{
	void **chains[2] = { line_at(memory, *position % count, count, PROBE_LINE_BYTES),
			     line_at(memory, (*position + 4 * STEPS) % count, count, PROBE_LINE_BYTES) };
	*position += 8 * STEPS;
	return BEST_NS(4, STEPS, arch_chase_spaced(chains, STEPS, spacing));
}

// A pair of loads takes one latency if they overlap, and two if not. Other work can only make it look like
// two, so that is tried again.
double probe_window(char *memory, uint64_t count, double latency_ns)
{
	uint64_t position = count / 4 * 3; // past what probe_overlap() has brought into the caches

	unsigned low = 16, high = ARCH_MAX_SPACING;
	while (high - low > 8) {
		unsigned middle = (low + high) / 2;
		bool overlaps = false;
		for (int trial = 0; trial < 3 && !overlaps; trial++)
			overlaps = spaced_ns(memory, count, &position, middle) < 1.6 * latency_ns;
		*(overlaps ? &low : &high) = middle;
	}
	return low;
}

double probe_instruction_ns(void)
{
	void *self = &self, **chains[2] = { self, self };
	return BEST_NS(TRIALS, STEPS * 2 * 256, arch_chase_spaced(chains, STEPS, 256));
}

// Half of the branches on a random bit are predicted wrongly.
double probe_mispredict_ns(void)
{
	uint64_t state = 1;
	double random_ns =
		BEST_NS(TRIALS, 16 * STEPS, state = arch_branch(state, 16 * STEPS, UINT64_C(1) << 40));
	return 2 *
	       fmax(random_ns - BEST_NS(TRIALS, 16 * STEPS, state = arch_branch(state, 16 * STEPS, 0)), 0);
}

void probe_pin(int cpu)
{
	cpu_set_t own;
	CPU_ZERO(&own);
	CPU_SET((size_t)cpu, &own);
	sched_setaffinity(0, sizeof(own), &own);
}

struct rally {
	alignas(128) _Atomic int ball; // 1 on its way out, 0 on its way back, and -1 at the end
	int cpu;
	volatile uint64_t counters[2];
};

static void *ball_return(void *argument)
{
	struct rally *rally = argument;
	probe_pin(rally->cpu);
	for (int ball; (ball = rally->ball) >= 0;)
		if (ball)
			atomic_compare_exchange_strong(&rally->ball, &ball, 0);
	return NULL;
}

double probe_handover_ns(int other_cpu)
{
	enum {
		STROKES = 64
	};
	const double max_latency_ns = 5000; // a longer time is a wait for the scheduler
	struct rally rally = { 0, other_cpu };
	GThread *other = g_thread_new("probe", ball_return, &rally);
	g_usleep(1000); // it starts on this thread's CPU
	double best_ns = G_MAXDOUBLE;
	for (uint64_t end_ns = clock_now_ns() + 20 * NS_PER_MS; clock_now_ns() < end_ns;)
		best_ns = fmin(best_ns,
			       BEST_NS(1, 2 * STROKES,
				       for (int i = 0; i < STROKES; i++) for (rally.ball = 1; rally.ball;)));
	rally.ball = -1;
	g_thread_join(other);
	return best_ns <= max_latency_ns ? best_ns : 0;
}

static void counter_raise(volatile uint64_t *counter, uint64_t steps)
{
	while (steps--)
		++*counter;
}

static void *neighbour_write(void *argument)
{
	struct rally *rally = argument;
	probe_pin(rally->cpu);
	while (!rally->ball)
		counter_raise(&rally->counters[1], STEPS);
	return NULL;
}

// The best trial may be one in which the other thread did not run, so the median is taken.
double probe_shared_write_ns(int other_cpu)
{
	struct rally rally = { 0, other_cpu };
	double alone_ns = BEST_NS(TRIALS, 1, counter_raise(rally.counters, 64 * STEPS));
	GThread *other = g_thread_new("probe", neighbour_write, &rally);
	g_usleep(2000);
	uint64_t times_ns[TRIALS];
	for (size_t i = 0; i < TRIALS; i++)
		times_ns[i] = (uint64_t)BEST_NS(1, 1, counter_raise(rally.counters, 64 * STEPS));
	rally.ball = -1;
	g_thread_join(other);
	struct machine_point beside = point_of(times_ns, 1);
	return fmax(beside.latency_ns * (1 + beside.spread) - alone_ns, 0) / (64 * STEPS);
}

struct reader {
	GThread *thread;
	const char *memory;
	uint64_t size;
	int cpu;
	pthread_barrier_t *barrier;
	uint64_t start_ns[BANDWIDTH_TRIALS], end_ns[BANDWIDTH_TRIALS];
};

// One word of each line brings all of it.
static void *lines_read(void *argument)
{
	struct reader *reader = argument;
	probe_pin(reader->cpu);
	for (int trial = 0; trial < BANDWIDTH_TRIALS; trial++) {
		pthread_barrier_wait(reader->barrier);
		reader->start_ns[trial] = clock_now_ns();
		for (uint64_t at = 0; at < reader->size; at += PROBE_LINE_BYTES)
			(void)*(const volatile uint64_t *)(reader->memory + at);
		reader->end_ns[trial] = clock_now_ns();
	}
	return NULL;
}

double probe_bandwidth(const char *memory, uint64_t size, const int *cpus, uint32_t cpu_count)
{
	g_autofree struct reader *readers = g_new(struct reader, cpu_count);
	uint64_t share = size / cpu_count & -PAGE_BYTES, best_ns = UINT64_MAX;
	pthread_barrier_t barrier;
	pthread_barrier_init(&barrier, NULL, cpu_count);
	for (uint32_t i = 0; i < cpu_count; i++) {
		readers[i] = (struct reader){ NULL, memory + i * share, share, cpus[i], &barrier };
		readers[i].thread = g_thread_new("probe", lines_read, &readers[i]);
	}
	for (uint32_t i = 0; i < cpu_count; i++)
		g_thread_join(readers[i].thread);
	pthread_barrier_destroy(&barrier);
	for (int trial = 0; trial < BANDWIDTH_TRIALS; trial++) {
		uint64_t start_ns = UINT64_MAX, end_ns = 0;
		for (uint32_t i = 0; i < cpu_count; i++) {
			start_ns = min_u64(start_ns, readers[i].start_ns[trial]);
			end_ns = max_u64(end_ns, readers[i].end_ns[trial]);
		}
		best_ns = min_u64(best_ns, end_ns - start_ns);
	}
	return (double)(share * cpu_count) / (double)best_ns;
}
