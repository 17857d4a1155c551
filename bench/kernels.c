// usage: kernels NAME KILOBYTES STEPS. Does about STEPS steps of one kernel on a working set, and prints
// their seconds. The same steps on a set that fits level 1 show what the misses cost.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KERNEL __attribute__((noinline)) static double

static size_t bytes, steps;
static double start;

static double now(void)
{
	struct timespec time;
	clock_gettime(CLOCK_MONOTONIC, &time);
	return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static uint64_t random_next(uint64_t *state)
{
	*state = *state * 6364136223846793005U + 1442695040888963407U;
	return *state >> 32;
}

static size_t random_below(uint64_t *state, size_t limit)
{
	return random_next(state) * limit >> 32;
}

static double *numbers(size_t count)
{
	double *values = malloc(count * sizeof(*values));
	for (size_t i = 0; i < count; i++)
		values[i] = (double)(i % 7);
	return values;
}

struct link {
	struct link *next;
	double value, unused[6];
};

KERNEL kernel_chase(const struct link *at)
{
	double sum = 0;
	for (size_t left = steps; left--; at = at->next)
		sum += at->value;
	return sum;
}

static double chase(void)
{
	size_t count = bytes / sizeof(struct link);
	struct link *links = aligned_alloc(sizeof(*links), bytes);
	uint64_t state = 1;
	for (size_t i = 0; i < count; i++)
		links[i] = (struct link){ &links[i], 1 };
	for (size_t i = count; --i;) { // Sattolo's shuffle leaves one ring
		struct link *other = &links[random_below(&state, i)], *next = other->next;
		other->next = links[i].next;
		links[i].next = next;
	}
	start = now();
	return kernel_chase(links);
}

KERNEL kernel_gather(const double *values, size_t count)
{
	double sum = 0;
	uint64_t state = 1;
	for (size_t left = steps; left--;)
		sum += values[random_below(&state, count)];
	return sum;
}

static double gather(void)
{
	double *values = numbers(bytes / 8);
	start = now();
	return kernel_gather(values, bytes / 8); // NOLINT(*.Malloc): freeing would be timed
}

KERNEL kernel_stream(double *restrict a, const double *restrict b, const double *restrict c, size_t count)
{
	for (size_t round = 0; round < steps / count; round++) {
		for (size_t i = 0; i < count; i++)
			a[i] = b[i] + 3 * c[i];
		__asm__ volatile("" ::: "memory");
	}
	return a[1];
}

static double stream(void)
{
	size_t count = bytes / 24;
	double *a = numbers(count), *b = numbers(count), *c = numbers(count);
	start = now();
	return kernel_stream(a, b, c, count);
}

struct record {
	double value, unused[39];
};

KERNEL kernel_strided(const struct record *records, size_t count)
{
	double sum = 0;
	for (size_t round = 0; round < steps / count; round++)
		for (size_t i = 0; i < count; i++)
			sum += records[i].value;
	return sum;
}

static double strided(void)
{
	const struct record *records = (void *)numbers(bytes / 8);
	start = now();
	return kernel_strided(records, bytes / sizeof(*records));
}

struct slot {
	uint64_t key, value;
};

static struct slot *slot_find(struct slot *slots, size_t count, uint64_t key)
{
	size_t at = (key * 0x9e3779b97f4a7c15U >> 32) * count >> 32;
	while (slots[at].key && slots[at].key != key)
		at = at + 1 < count ? at + 1 : 0;
	return &slots[at];
}

static uint64_t key_of(uint64_t number)
{
	uint64_t mixed = (number + 1) * 0xbf58476d1ce4e5b9U;
	return mixed ^ mixed >> 29;
}

// The table is half full, and half of the keys are in it.
KERNEL kernel_hash(struct slot *slots, size_t count)
{
	uint64_t state = 1, sum = 0;
	for (size_t left = steps; left--;)
		sum += slot_find(slots, count, key_of(random_below(&state, count)))->value;
	return (double)sum;
}

static double hash(void)
{
	size_t count = bytes / sizeof(struct slot);
	struct slot *slots = calloc(count, sizeof(*slots));
	for (size_t i = 0; i < count / 2; i++)
		*slot_find(slots, count, key_of(i)) = (struct slot){ key_of(i), i };
	start = now();
	return kernel_hash(slots, count); // NOLINT(*.Malloc): freeing would be timed
}

#define ROW_ENTRIES 12

KERNEL kernel_sparse(size_t rows, const uint32_t *firsts, const uint32_t *columns, const double *values,
		     const double *x, double *y)
{
	for (size_t round = 0; round < steps / (rows * ROW_ENTRIES); round++) {
		for (size_t row = 0; row < rows; row++) {
			double sum = 0;
			for (uint32_t i = firsts[row]; i < firsts[row + 1]; i++)
				sum += values[i] * x[columns[i]];
			y[row] = sum;
		}
	}
	return y[0];
}

static double sparse(void)
{
	size_t rows = bytes / (12 * ROW_ENTRIES + 20);
	uint32_t *firsts = malloc((rows + 1) * 4), *columns = malloc(rows * ROW_ENTRIES * 4);
	uint64_t state = 1;
	for (size_t row = 0; row <= rows; row++)
		firsts[row] = (uint32_t)row * ROW_ENTRIES;
	for (size_t i = 0; i < rows * ROW_ENTRIES; i++)
		columns[i] = (uint32_t)random_below(&state, rows);
	double *values = numbers(rows * ROW_ENTRIES), *x = numbers(rows), *y = numbers(rows);
	start = now();
	return kernel_sparse(rows, firsts, columns, values, x, y);
}

KERNEL kernel_transpose(size_t side, const double *from, double *to)
{
	for (size_t round = 0; round < steps / (side * side); round++)
		for (size_t i = 0; i < side; i++)
			for (size_t j = 0; j < side; j++)
				to[j * side + i] = from[i * side + j];
	return to[1];
}

static double transpose(void)
{
	size_t side = 1;
	while ((side + 1) * (side + 1) * 16 <= bytes)
		side++;
	double *from = numbers(side * side), *to = numbers(side * side);
	start = now();
	return kernel_transpose(side, from, to);
}

int main(int argc, char **argv)
{
	static const struct {
		const char *name;
		double (*run)(void);
	} kernels[] = { { "chase", chase },	   { "gather", gather }, { "stream", stream },
			{ "strided", strided },	   { "hash", hash },	 { "sparse", sparse },
			{ "transpose", transpose } };
	for (size_t i = 0; argc == 4 && i < sizeof(kernels) / sizeof(*kernels); i++) {
		if (strcmp(argv[1], kernels[i].name) != 0)
			continue;
		bytes = strtoul(argv[2], NULL, 10) * 1024;
		steps = strtoul(argv[3], NULL, 10);
		double result = kernels[i].run();
		printf("%.6f %g\n", now() - start, result);
		return 0;
	}
	return 2;
}
