// Switches between computing, system calls and sleep hundreds of times a second, and times each.
#include <unistd.h>

#include "work.h"

static KEEP void phase_long(unsigned rounds)
{
	for (unsigned i = 0; i < 3 * rounds; i++)
		__asm__ volatile("" : "+r"(i));
}

static KEEP void phase_short(unsigned rounds)
{
	for (unsigned i = 0; i < rounds; i++)
		__asm__ volatile("" : "+r"(i));
}

static KEEP void phase_calls(unsigned rounds)
{
	for (unsigned i = 0; i < rounds / 400; i++)
		CHECK(getppid());
}

static KEEP void phase_naps(unsigned rounds)
{
	CHECK(usleep(rounds / 4000) == 0);
}

int main(int argc, char **argv)
{
	void (*const phases[])(unsigned) = { phase_long, phase_short, phase_calls, phase_naps };
	double spent_s[4] = { 0 };
	unsigned seed = 1;
	for (double end_s = WALL() + (argc > 1 ? strtod(argv[1], NULL) : 1); WALL() < end_s;) {
		for (int i = 0; i < 4; i++) {
			double start_s = WALL();
			phases[i](1000000 + (unsigned)rand_r(&seed) % 2000000);
			spent_s[i] += WALL() - start_s;
		}
	}
	printf("phase_long %f\nphase_short %f\nphase_calls %f\nphase_naps %f\n", spent_s[0], spent_s[1],
	       spent_s[2], spent_s[3]);
}
