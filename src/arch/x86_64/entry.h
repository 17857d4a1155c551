// Shared by the two ways to meet a running thread: a signal and a ptrace stop.
#pragma once

#include "arch/frame.h"

// What brought a thread with these registers and flags into the kernel.
enum activity x86_entry_activity(const struct arch_regs *regs, uint64_t flags, struct memory *memory);
