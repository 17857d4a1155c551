// Work that lasts a set CPU time, so that no test depends on the machine's speed.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define KEEP __attribute__((noinline, used))
#define NO_TAIL_CALL() __asm__ volatile("")
#define CHECK(condition) \
	((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(99)))

static inline double seconds_on(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

#define WALL() seconds_on(CLOCK_MONOTONIC)
#define CPU() seconds_on(CLOCK_THREAD_CPUTIME_ID)
#define FOR_CPU(seconds) for (double end_s = CPU() + (seconds); CPU() < end_s;)

// A macro, so that the time is the caller's own, on the caller's line.
#define BURN(seconds) \
	FOR_CPU(seconds) \
	for (unsigned spin = 0; spin < 400000; spin++) \
	__asm__ volatile("" : "+r"(spin))

struct mode {
	const char *name;
	void (*run)(void);
};

// Runs the mode that the first argument names.
#define MAIN_OF_MODES(...) \
	int main(int argc, char **argv) \
	{ \
		static const struct mode modes[] = { __VA_ARGS__, { NULL, NULL } }; \
		const struct mode *mode = modes; \
		while (mode->name && argc > 1 && strcmp(mode->name, argv[1]) != 0) \
			mode++; \
		CHECK(mode->name); \
		mode->run(); \
		return 0; \
	}
// clang-format off
#define MODE(name) { #name, name }
// clang-format on
