// What measuring the machine needs of the CPU.
#pragma once

#include <stdint.h>

// Runs a chain of instructions whose latency is known, and returns the cycles that it took.
uint64_t arch_spin(uint64_t rounds);
// The operations that a core of AMD's Zen 4 or later can begin in a cycle; 0 on any other CPU.
unsigned arch_zen_slots(void);

#define ARCH_MAX_SPACING 1024
// Takes steps in two chains of pointers by turns, with `spacing` other instructions after each load.
void arch_chase_spaced(void **chains[2], uint64_t steps, unsigned spacing);
// Branches each round on whether a random number has any of `bits`. Returns the generator's next state.
uint64_t arch_branch(uint64_t state, uint64_t rounds, uint64_t bits);
