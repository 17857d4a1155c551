// Timed loops over memory.
#pragma once

#include "hardware/machine.h"

#define PROBE_LINE_BYTES 64

// The core's frequency, from a chain of multiplications.
double probe_ghz(double *spread);
// Chases pointers through `count` lines in a random order. Each is at a varying place in its own `stride`
// bytes.
struct machine_point probe_latency(char *memory, uint64_t count, uint64_t stride);
// How many times faster than one a number of independent chases can go, in a ring that probe_latency() has
// left.
double probe_overlap(char *memory, uint64_t count);
// Gigabytes a second, read by one thread on each of these CPUs together.
double probe_bandwidth(const char *memory, uint64_t size, const int *cpus, uint32_t cpu_count);
// Nanoseconds for each of many loads that do not depend on each other: at random among lines or pages, or in
// order.
double probe_random(const char *memory, uint64_t count, bool is_by_page);
// By line, once as many of the lines are cached as can be.
double probe_random_warm(const char *memory, uint64_t count);
double probe_stream(char *memory, uint64_t size, uint64_t stride, bool writes);
// The latency of a ring that probe_latency() has left, some time after all of it was last read.
double probe_latency_after(char *memory, uint64_t count, uint64_t wait_ns);
// The most instructions between two misses that still overlap, in a ring that probe_latency() has left.
double probe_window(char *memory, uint64_t count, double latency_ns);
// The time for one of many instructions that depend on nothing.
double probe_instruction_ns(void);
double probe_mispredict_ns(void);
// The time for a line to pass between this thread's CPU and another, or 0 if the two threads never ran at
// the same time.
double probe_handover_ns(int other_cpu);
// How much longer it takes to raise a counter while that CPU keeps raising the next one.
double probe_shared_write_ns(int other_cpu);
// Keeps this thread on one CPU.
void probe_pin(int cpu);
