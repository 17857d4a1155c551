// ptrace(2) by the program. A tracer that shares the address space, as LeakSanitizer's does, gets the
// program's registers. Any other expects to see the program's own code run, so its tracee runs natively.
#include <elf.h>
#include <fcntl.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>

#include "record/translator/translator.h"

#define ATTACH_TIMEOUT_NS NS_PER_S

// Needs the lock.
static const struct thread *find_thread(int tid)
{
	EACH_THREAD(thread)
		if (thread->tid == tid)
			return thread;
	return NULL;
}

// The tracer needs the lock to run at all, so a thread must not be stopped while it holds it. Called with the
// lock, this returns when the thread's stop can be waited for.
static void wait_for_stop(int tid)
{
	siginfo_t info = {};
	for (uint64_t deadline_ns = system_now_ns() + ATTACH_TIMEOUT_NS;
	     SYS(waitid, P_PID, tid, &info, WSTOPPED | WEXITED | WNOHANG | WNOWAIT | __WALL) == 0 &&
	     !info.si_pid && system_now_ns() < deadline_ns;)
		system_pause();
}

// In the code cache the registers are the program's, but for a few that are spilled.
static void fix_registers(const struct thread *tracee, struct user_regs_struct *out)
{
	if (out->rip - CACHE_BASE < CACHE_BYTES)
		return;
	unsigned long long *const fields[] = { &out->rax, &out->rcx, &out->rdx, &out->rbx,
					       &out->rsp, &out->rbp, &out->rsi, &out->rdi,
					       &out->r8,  &out->r9,  &out->r10, &out->r11,
					       &out->r12, &out->r13, &out->r14, &out->r15 };
	for (size_t reg = 0; reg < COUNT_OF(fields); reg++)
		*fields[reg] = tracee->regs[reg];
}

static int64_t trace_own_thread(const uint64_t regs[16], const struct thread *tracee)
{
	uint64_t request = regs[RDI];
	int64_t result = GUEST_SYS(ptrace, request, regs[RSI], regs[RDX], regs[R10]);
	if (result)
		return result;
	const struct iovec *buffer = (const struct iovec *)regs[R10];
	if (request == PTRACE_ATTACH || request == PTRACE_INTERRUPT)
		wait_for_stop(tracee->tid);
	else if (request == PTRACE_GETREGS)
		fix_registers(tracee, (struct user_regs_struct *)regs[R10]);
	else if (request == PTRACE_GETREGSET && regs[RDX] == NT_PRSTATUS &&
		 buffer->iov_len == sizeof(struct user_regs_struct))
		fix_registers(tracee, buffer->iov_base);
	return 0;
}

int64_t ptrace_make_syscall(struct thread *thread)
{
	if (thread->regs[RDI] == PTRACE_TRACEME)
		return detach_request(thread, "it asks to be traced by ptrace");
	system_lock();
	const struct thread *tracee = find_thread((int)thread->regs[RSI]);
	int64_t result = tracee ? trace_own_thread(thread->regs, tracee) : 0;
	system_unlock();
	return tracee ? result : syscalls_forward(thread, thread->regs);
}

uint32_t ptrace_get_tracer_pid(void)
{
	static const char key[] = "\nTracerPid:\t";
	char status[512] = "";
	int64_t fd = SYS(open, "/proc/self/status", O_RDONLY | O_CLOEXEC);
	SYS(read, fd, status, sizeof(status) - 1);
	SYS(close, fd);
	for (const char *text = status; *text; text++)
		if (system_skip_prefix(&text, key))
			return (uint32_t)system_parse_number(&text, 10);
	return 0;
}
