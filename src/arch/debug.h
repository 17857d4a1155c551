// The CPU state that a debugger leaves in a tracee, for cleaning up after a debugger that cannot detach.
// Each `tid` is a thread that the caller traces, and that is in a ptrace stop.
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

// The size of the breakpoint instruction at `code`, or 0 if the `size` bytes there start with another.
size_t arch_get_breakpoint_size(const uint8_t *code, size_t size);
// For a thread that received SIGTRAP: the address of the breakpoint instruction, if one caused the signal.
uint64_t arch_get_trap_address(pid_t tid);
void arch_set_program_counter(pid_t tid, uint64_t address);
void arch_clear_watchpoints(pid_t tid);
// Sets up the thread so that its next instruction is wait4(waited_tid, NULL, options, NULL). It overwrites
// the thread's code and registers, so the process must then be killed.
bool arch_prepare_wait_syscall(pid_t tid, pid_t waited_tid, int options);
