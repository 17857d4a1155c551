// Measures the time that is taken from a thread. It reads the clock without pause, and adds up the gaps
// that are too long to be its own. Comparing run times could not resolve 1% on a shared machine.
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"

#define GAP_NS 500
// Longer gaps are other processes' turns, which come with or without a profiler.
#define TURN_NS (500 * NS_PER_US)

static __attribute__((noinline)) void watch(int depth, uint64_t length_ns)
{
	if (depth) {
		watch(depth - 1, length_ns);
		__asm__ volatile("");
		return;
	}
	uint64_t start_ns = clock_now_ns(), stolen_ns = 0;
	for (uint64_t last_ns = start_ns, now_ns; (now_ns = clock_now_ns()) < start_ns + length_ns;
	     last_ns = now_ns)
		stolen_ns += now_ns - last_ns > GAP_NS && now_ns - last_ns < TURN_NS ? now_ns - last_ns : 0;
	printf("%f\n", (double)stolen_ns / (double)length_ns);
}

int main(int argc, char **argv)
{
	watch(25, (argc > 1 ? strtoull(argv[1], NULL, 10) : 1) * NS_PER_S);
}
