// Spins on a stack at the bottom of a large mapping, as a goroutine does, in code without frame information.
// Prints, for each of 100 rounds, the seconds for which it was neither running nor waiting for a CPU.
#include <sys/mman.h>

#include "work.h"

static double get_scheduled_seconds(void)
{
	char text[128], *rest;
	FILE *file = fopen("/proc/thread-self/schedstat", "r");
	CHECK(fgets(text, sizeof(text), file));
	double running_ns = strtod(text, &rest), ready_ns = strtod(rest, NULL);
	fclose(file);
	return (running_ns + ready_ns) / 1e9;
}

int main(void)
{
	char *stack = mmap(NULL, 1 << 28, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
			   -1, 0);
	stack += 1 << 16;
	for (int round = 0; round < 100; round++) {
		double start_s = WALL() - get_scheduled_seconds();
		unsigned long count = 3000000;
		__asm__ volatile("xchg %1, %%rsp; 1: dec %0; jnz 1b; xchg %1, %%rsp"
				 : "+r"(count), "+r"(stack));
		printf("%f\n", WALL() - get_scheduled_seconds() - start_s);
	}
	return 0;
}
