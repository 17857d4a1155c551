// A patch at a function's start that calls a handler, and then runs the function from its start again. It
// needs no signal, so it works in a thread that blocks them all. Needs only libc.
#pragma once

#include <stdint.h>

#include "cpu.h"

// The handler is given the function's address, and must take the patch out. It must use no vector register
// wider than the baseline's. There is one handler in a process.
void arch_tripwire_stub_write(void *stub, void (*handler)(uint64_t address));
// The first word of the function at `address`, patched to reach a stub within ARCH_TRIPWIRE_REACH.
uint64_t arch_tripwire_word(uint64_t address, uint64_t original, uint64_t stub);
