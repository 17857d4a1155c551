// Four equal parts of a loop that takes exactly 4 ms of CPU time a round.
#include "work.h"

#define PART(name) \
	static KEEP void name(double until_s) \
	{ \
		while (CPU() < until_s) \
			for (unsigned spin = 0; spin < 40000; spin++) \
				__asm__ volatile("" : "+r"(spin)); \
	}

PART(first)
PART(second)
PART(third)
PART(fourth)

int main(void)
{
	void (*const parts[])(double) = { first, second, third, fourth };
	for (int ms = 0; ms < 1600; ms++)
		parts[ms % 4]((ms + 1) / 1e3);
}
