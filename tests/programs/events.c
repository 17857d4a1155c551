// One function takes page faults, from two callers, and another only computes. Prints the number of faults.
#include <sys/mman.h>
#include <unistd.h>

#include "work.h"

static long faults;

static KEEP void touch(double seconds)
{
	FOR_CPU(seconds)
	{
		char *pages = mmap(NULL, 1 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		for (int i = 0; i < 1 << 20; i += 4096, faults++) {
			pages[i] = 1; // LINE fault
			for (unsigned spin = 0; spin < 10000; spin++)
				__asm__ volatile("" : "+r"(spin) : : "memory");
		}
		munmap(pages, 1 << 20);
	}
}

static KEEP void briefly(void)
{
	touch(0.15);
	NO_TAIL_CALL();
}

static KEEP void at_length(void)
{
	touch(0.45);
	NO_TAIL_CALL();
}

static KEEP void compute(void)
{
	BURN(0.3);
}

int main(void)
{
	if (fork() == 0)
		return compute(), 0;
	compute();
	briefly();
	at_length();
	printf("%ld\n", faults);
}
