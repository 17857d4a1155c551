#include "arch/syscall.h"

#include <sys/syscall.h>

#include "entry.h"

enum activity arch_syscall_wait(const struct arch_syscall *call)
{
	// Newer than the oldest headers that Assay builds with.
	enum {
		CLONE3 = 435,
		FUTEX_WAITV = 449,
		FUTEX_WAIT = 455
	};
	switch (call->number) {
	case SYS_futex:
	case FUTEX_WAITV:
	case FUTEX_WAIT:
	case SYS_semop:
	case SYS_semtimedop:
	case SYS_flock:
	case SYS_fcntl:
		return ACTIVITY_LOCK;
	case SYS_nanosleep:
	case SYS_clock_nanosleep:
	case SYS_pause:
	case SYS_rt_sigsuspend:
	case SYS_rt_sigtimedwait:
	case SYS_restart_syscall:
		return ACTIVITY_SLEEP;
	case SYS_poll:
	case SYS_ppoll:
		return call->argument[1] ? ACTIVITY_IO : ACTIVITY_SLEEP;
	case SYS_select:
	case SYS_pselect6:
		return call->argument[0] ? ACTIVITY_IO : ACTIVITY_SLEEP;
	case SYS_wait4:
	case SYS_waitid:
	case SYS_vfork:
	case SYS_clone:
	case CLONE3:
		return ACTIVITY_JOIN;
	case SYS_mmap:
	case SYS_munmap:
	case SYS_mremap:
	case SYS_mprotect:
	case SYS_madvise:
	case SYS_brk:
	case SYS_membarrier:
	case SYS_exit:
	case SYS_exit_group:
	case SYS_perf_event_open:
		return ACTIVITY_OTHER_WAIT;
	default: // nearly every other call that blocks works on a file or a socket
		return ACTIVITY_IO;
	}
}

void arch_regs_from_ptrace(struct arch_regs *regs, const struct arch_ptrace_regs *stopped)
{
	const struct user_regs_struct *r = stopped;
	*regs = (struct arch_regs){
		.value = { r->rax, r->rdx, r->rcx, r->rbx, r->rsi, r->rdi, r->rbp, r->rsp, r->r8, r->r9,
			   r->r10, r->r11, r->r12, r->r13, r->r14, r->r15, r->rip },
		.known = ARCH_REGS_ALL,
	};
}

enum activity arch_ptrace_activity(const struct arch_ptrace_regs *stopped, struct memory *memory)
{
	struct arch_regs regs;
	arch_regs_from_ptrace(&regs, stopped);
	return x86_entry_activity(&regs, stopped->eflags, memory);
}

struct arch_syscall arch_ptrace_syscall(const struct arch_ptrace_regs *stopped)
{
	const struct user_regs_struct *r = stopped;
	enum {
		CODE_SEGMENT_32_BIT = 0x23
	};
	bool is_32_bit = r->cs == CODE_SEGMENT_32_BIT && (int64_t)r->orig_rax >= 0;
	return (struct arch_syscall){ .number = is_32_bit ? ARCH_SYSCALL_FOREIGN : (int64_t)r->orig_rax,
				      .argument = { r->rdi, r->rsi, r->rdx, r->r10, r->r8, r->r9 },
				      .result = (int64_t)r->rax };
}

void arch_ptrace_set_result(struct arch_ptrace_regs *stopped, int64_t result)
{
	stopped->rax = (uint64_t)result;
}

void arch_ptrace_repeat(struct arch_ptrace_regs *stopped, const struct arch_syscall *call)
{
	stopped->rip -= ARCH_SYSCALL_BYTES;
	stopped->rax = (uint64_t)call->number;
	stopped->rdi = call->argument[0];
	stopped->rsi = call->argument[1];
	stopped->rdx = call->argument[2];
	stopped->r10 = call->argument[3];
	stopped->r8 = call->argument[4];
	stopped->r9 = call->argument[5];
}
