#include "arch/probe.h"

#include <cpuid.h>

// Adding one register to another takes a cycle on every core. Some fold away the adding of a constant.
uint64_t arch_spin(uint64_t rounds)
{
	uint64_t value = rounds;
	for (uint64_t i = 0; i < rounds; i++)
		__asm__ volatile(".rept 128; add %1, %0; .endr" : "+r"(value) : "r"(i));
	return 128 * rounds;
}

unsigned arch_zen_slots(void)
{
	unsigned signature, unused;
	__cpuid(1, signature, unused, unused, unused);
	unsigned family = (signature >> 8 & 15) + (signature >> 20 & 255),
		 model = (signature >> 4 & 15) | (signature >> 12 & 0xf0);
	if (!__builtin_cpu_is("amd"))
		return 0;
	// Zen 3 shares its family.
	return family >= 0x1a ? 8 : family == 0x19 && (model >> 4 == 1 || model >= 0x60) ? 6 : 0;
}

// It jumps into a row of instructions of three bytes each. As in real code, about half need a new register.
#define SPACED_LOAD(chain) \
	__asm__ volatile("mov (%0), %0; lea 1f(%%rip), %%rax; sub %1, %%rax; jmp *%%rax;" \
			 ".rept %c2; lea (%%rax), %%r8d; nopl (%%rax); .endr; 1:" \
			 : "+&r"(chain) \
			 : "r"(UINT64_C(3) * spacing), "i"(ARCH_MAX_SPACING / 2) \
			 : "rax", "r8", "memory")

void arch_chase_spaced(void **chains[2], uint64_t steps, unsigned spacing)
{
	void **first = chains[0], **second = chains[1];
	for (; steps; steps--) {
		SPACED_LOAD(first);
		SPACED_LOAD(second);
	}
	chains[0] = first;
	chains[1] = second;
}

uint64_t arch_branch(uint64_t state, uint64_t rounds, uint64_t bits)
{
	for (; rounds; rounds--) {
		__asm__ volatile("test %1, %0; jz 1f; nop; 1:" : : "r"(state), "r"(bits));
		state = state * UINT64_C(6364136223846793005) + 1;
	}
	return state;
}
