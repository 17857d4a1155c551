// The program's system calls. Most go to the kernel as they are.
#include <asm/prctl.h>
#include <linux/sched.h>
#include <sys/personality.h>
#include <sys/prctl.h>

#include "record/translator/resource_limits.h"
#include "record/translator/stop_the_world.h"
#include "record/translator/trace.h"

// Newer than the oldest headers that Assay builds with.
enum {
	RSEQ = 334,
	CLONE3 = 435,
	EPOLL_PWAIT2 = 441,
	SHADOW_STACK_FIRST = 0x3001,
	SHADOW_STACK_LAST = 0x5005,
	DONTNEED_LOCKED = 24,
	GUARD_INSTALL = 102,
};

int64_t syscalls_forward(struct thread *thread, const uint64_t regs[16])
{
	world_enter_safe_point(thread);
	int64_t result = switch_syscall(regs);
	world_leave_safe_point(thread);
	return result;
}

int64_t syscalls_forward_with(struct thread *thread, enum reg reg, uint64_t value)
{
	uint64_t regs[16];
	memcpy(regs, thread->regs, sizeof(regs));
	regs[reg] = value;
	return syscalls_forward(thread, regs);
}

static int64_t make_arch_prctl(struct thread *thread)
{
	const uint64_t *regs = thread->regs;
	if (regs[RDI] == ARCH_SET_GS)
		return regs[RSI] ? detach_request(thread, USES_GS) : 0;
	if (regs[RDI] == ARCH_GET_GS)
		return system_write_guest(regs[RSI], &(uint64_t){}, sizeof(uint64_t)) ? 0 : -EFAULT;
	if (regs[RDI] >= SHADOW_STACK_FIRST && regs[RDI] <= SHADOW_STACK_LAST)
		return -EINVAL;
	thread->fs_base = regs[RDI] == ARCH_SET_FS ? regs[RSI] : thread->fs_base;
	return syscalls_forward(thread, regs);
}

static int64_t make_prctl(struct thread *thread)
{
	int option = (int)thread->regs[RDI];
	if (option == PR_SET_SECCOMP)
		return seccomp_make_syscall(thread);
	if (option == PR_SET_SYSCALL_USER_DISPATCH && thread->regs[RSI] != PR_SYS_DISPATCH_OFF)
		return detach_request(thread,
				      "it dispatches its own system calls (PR_SET_SYSCALL_USER_DISPATCH)");
	return syscalls_forward(thread, thread->regs);
}

static int64_t make_madvise(struct thread *thread)
{
	const uint64_t *regs = thread->regs;
	int64_t result = syscalls_forward(thread, regs);
	int advice = (int)regs[RDX];
	if (result != SYSCALL_NOT_MADE && !thread->group->is_detached &&
	    (advice == MADV_DONTNEED || advice == DONTNEED_LOCKED || advice == GUARD_INSTALL))
		space_note_discarded(regs[RDI], regs[RSI]);
	return result;
}

static int64_t make_personality(struct thread *thread)
{
	int64_t result = syscalls_forward(thread, thread->regs);
	translator.read_implies_exec = SYS(personality, UINT32_MAX) & READ_IMPLIES_EXEC;
	return result;
}

static int64_t call_make(struct thread *thread, uint64_t next_pc)
{
	uint64_t *regs = thread->regs;
	switch (regs[RAX]) {
	case SYS_mmap:
	case SYS_munmap:
	case SYS_mremap:
	case SYS_mprotect:
	case SYS_pkey_mprotect:
	case SYS_brk:
	case SYS_shmat:
	case SYS_shmdt:
		return space_syscall(thread);
	case SYS_madvise:
		return make_madvise(thread);
	case SYS_personality:
		return make_personality(thread);
	case SYS_getrlimit:
	case SYS_setrlimit:
	case SYS_prlimit64:
		return resource_limits_make_syscall(thread);
	case SYS_mlockall:
	case SYS_munlockall:
		return resource_limits_lock_all(thread);
	case SYS_rt_sigaction:
		return signals_action(thread);
	case SYS_sigaltstack:
		return signals_stack(thread);
	case SYS_clone:
		return threads_clone(thread, next_pc, regs[RDI], regs[RSI]);
	case SYS_fork:
		return threads_clone(thread, next_pc, SIGCHLD, 0);
	case SYS_vfork:
		return threads_clone(thread, next_pc, CLONE_VM | CLONE_VFORK | SIGCHLD, 0);
	case SYS_execve:
	case SYS_execveat:
		return exec_make_syscall(thread);
	case SYS_exit:
		threads_exit(thread);
	case SYS_exit_group:
		threads_note_end(thread);
		// A child of vfork(2) shares its parent's area.
		if (thread->pid == translator.pid)
			translator.pool->areas[translator.process_area].has_exited = true;
		return syscalls_forward(thread, regs);
	case SYS_open:
	case SYS_openat:
	case SYS_stat:
	case SYS_newfstatat:
	case SYS_statx:
	case SYS_readlink:
	case SYS_readlinkat:
		return proc_self_make_syscall(thread);
	case SYS_arch_prctl:
		return make_arch_prctl(thread);
	case SYS_prctl:
		return make_prctl(thread);
	case SYS_seccomp:
		return seccomp_make_syscall(thread);
	case SYS_ptrace:
		return ptrace_make_syscall(thread);
	case RSEQ:   // the kernel would see the cache's addresses
	case CLONE3: // glibc falls back to clone
		return -ENOSYS;
	default:
		return syscalls_forward(thread, regs);
	}
}

// For a call that a signal has interrupted: finds the signal mask that it had in force, if it takes one.
static void note_syscall_mask(struct thread *thread)
{
	const uint64_t *regs = thread->regs;
	uint64_t address = 0;
	if (regs[RAX] == SYS_rt_sigsuspend)
		address = regs[RDI];
	else if (regs[RAX] == SYS_ppoll)
		address = regs[R10];
	else if (regs[RAX] == SYS_epoll_pwait || regs[RAX] == EPOLL_PWAIT2)
		address = regs[R8];
	else if (regs[RAX] == SYS_pselect6 && !system_read_guest(&address, regs[R9], sizeof(address)))
		return;
	thread->has_syscall_mask =
		address && system_read_guest(&thread->syscall_mask, address, sizeof(thread->syscall_mask));
}

void syscalls_make(struct thread *thread, uint64_t pc)
{
	uint64_t *regs = thread->regs, next_pc = pc + ARCH_SYSCALL_BYTES;
	if (regs[RAX] == SYS_rt_sigreturn) {
		signals_return(thread);
		return;
	}
	// A request to stop is served at the safe points here, so that the instruction is counted once.
	int64_t result;
	do
		result = thread->pending_count ? SYSCALL_NOT_MADE : call_make(thread, next_pc);
	while (result == SYSCALL_NOT_MADE && !thread->group->detach_reason && signals_cancel_stop(thread));
	if (result != SYSCALL_NOT_MADE && seccomp_has_trapped(thread))
		result = (int64_t)regs[RAX];
	else if (result == -EINTR && thread->pending_count)
		note_syscall_mask(thread);
	if (result != SYSCALL_NOT_MADE) {
		trace_system_call(thread, seccomp_has_trapped(thread) ? -ENOSYS : result);
		regs[RAX] = (uint64_t)result;
		regs[RCX] = pc = next_pc;
		regs[R11] = thread->flags;
	}
	world_poll(thread);
	if (thread->pending_count || !thread->next || thread->group->detach_reason)
		signals_resume_at(thread, pc);
	// Another process may have reached the function to start at.
	if (translator.pool->settings.has_triggers && !thread->counts->is_on) {
		system_lock();
		collect_follow_settings(thread);
		system_unlock();
	}
}
