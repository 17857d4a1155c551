// System calls as seen from outside a thread: through /proc, or at a ptrace stop.
#pragma once

#include "arch/frame.h"

// Stands for the number of a call of another ABI, such as a 32-bit program's.
#define ARCH_SYSCALL_FOREIGN INT32_MAX

struct arch_syscall {
	int64_t number; // negative: not in a system call
	uint64_t argument[6];
	int64_t result;
};

// What a thread that is blocked in this call is waiting for.
enum activity arch_syscall_wait(const struct arch_syscall *call);

void arch_regs_from_ptrace(struct arch_regs *regs, const struct arch_ptrace_regs *stopped);
// As arch_context_activity(), for a thread that PTRACE_INTERRUPT stopped.
enum activity arch_ptrace_activity(const struct arch_ptrace_regs *stopped, struct memory *memory);
// The call that a stopped thread is entering or leaving.
struct arch_syscall arch_ptrace_syscall(const struct arch_ptrace_regs *stopped);
void arch_ptrace_set_result(struct arch_ptrace_regs *stopped, int64_t result);
// Makes a thread that is leaving a call go back and make `call` instead.
void arch_ptrace_repeat(struct arch_ptrace_regs *stopped, const struct arch_syscall *call);
