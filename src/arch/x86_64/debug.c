#include "arch/debug.h"

#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>

#define INT3_OPCODE 0xcc
#define SYSCALL_OPCODE 0x050fL
#define DEBUG_CONTROL_REGISTER 7

size_t arch_get_breakpoint_size(const uint8_t *code, size_t size)
{
	return size && *code == INT3_OPCODE;
}

uint64_t arch_get_trap_address(pid_t tid)
{
	return (uint64_t)ptrace(PTRACE_PEEKUSER, tid, offsetof(struct user, regs.rip), NULL) - 1;
}

void arch_set_program_counter(pid_t tid, uint64_t address)
{
	ptrace(PTRACE_POKEUSER, tid, offsetof(struct user, regs.rip), address);
}

void arch_clear_watchpoints(pid_t tid)
{
	ptrace(PTRACE_POKEUSER, tid, offsetof(struct user, u_debugreg[DEBUG_CONTROL_REGISTER]), NULL);
}

bool arch_prepare_wait_syscall(pid_t tid, pid_t waited_tid, int options)
{
	struct user_regs_struct registers;
	if (ptrace(PTRACE_GETREGS, tid, NULL, &registers) != 0)
		return false;
	registers.rip &= ~7ULL;		 // the written word must not cross into an unmapped page
	registers.orig_rax = UINT64_MAX; // no restart of an interrupted system call
	registers.rax = SYS_wait4;
	registers.rdi = (uint32_t)waited_tid;
	registers.rsi = 0;
	registers.rdx = (uint32_t)options;
	registers.r10 = 0;
	return ptrace(PTRACE_POKETEXT, tid, registers.rip, SYSCALL_OPCODE) == 0 &&
	       ptrace(PTRACE_SETREGS, tid, NULL, &registers) == 0;
}
