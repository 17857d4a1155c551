// The DWARF expressions (DWARF 5, section 2.5) that call frame information uses. Signal-safe.
#pragma once

#include "arch/frame.h"

// Evaluates the `size` bytes at `address`, with `initial` on the stack.
bool expression_evaluate(struct memory *memory, uint64_t address, size_t size, const struct arch_regs *regs,
			 uint64_t initial, uint64_t *result);
