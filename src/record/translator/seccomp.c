// A seccomp filter of the program's is meant for the program's system calls. It is installed behind a prefix
// that allows the translator's own, which are told apart by their instruction pointer. The prefix holds after
// an exec too, since the translator is linked at a fixed address.
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>

#include "record/translator/translator.h"

#define PC_LOW_HALF offsetof(struct seccomp_data, instruction_pointer)
#define PC_HIGH_HALF (PC_LOW_HALF + sizeof(uint32_t))

bool seccomp_has_trapped(const struct thread *thread)
{
	const siginfo_t *info = &thread->pending[excess_u64(thread->pending_count, 1)].info;
	return thread->pending_count && info->si_signo == SIGSYS && info->si_code > 0;
}

int64_t seccomp_make_guest_call(int64_t number, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e,
				uint64_t f)
{
	int64_t result = switch_emulated_syscall(number, a, b, c, d, e, f);
	return result == number && seccomp_has_trapped(thread_self()) ? -ENOSYS : result;
}

static int64_t install_filter(struct thread *thread)
{
	const struct sock_filter prefix[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, PC_HIGH_HALF),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, TRANSLATOR_BASE >> 32, 0, 5),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, PC_LOW_HALF),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, (uint32_t)TRANSLATOR_BASE, 0, 3),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, (uint32_t)(uint64_t)switch_guest_syscalls_start, 0, 1),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, (uint32_t)(uint64_t)switch_guest_syscalls_end, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
		BPF_STMT(BPF_LD | BPF_IMM, 0), // a filter starts with 0 in the accumulator
	};
	struct sock_filter combined[BPF_MAXINSNS];
	struct sock_fprog filter;
	// The kernel gives the error for a filter that is invalid.
	if (!system_read_guest(&filter, thread->regs[RDX], sizeof(filter)) || !filter.len ||
	    filter.len > BPF_MAXINSNS ||
	    !system_can_read((uint64_t)filter.filter, filter.len * sizeof(*combined)))
		return syscalls_forward(thread, thread->regs);
	if (filter.len + COUNT_OF(prefix) > BPF_MAXINSNS)
		return detach_request(thread, "its seccomp filter has the largest size");
	memcpy(combined, prefix, sizeof(prefix));
	memcpy(combined + COUNT_OF(prefix), filter.filter, filter.len * sizeof(*combined));
	filter = (struct sock_fprog){ .len = (unsigned short)(filter.len + COUNT_OF(prefix)),
				      .filter = combined };
	return syscalls_forward_with(thread, RDX, (uint64_t)&filter);
}

int64_t seccomp_make_syscall(struct thread *thread)
{
	const uint64_t *regs = thread->regs;
	bool is_prctl = regs[RAX] == SYS_prctl;
	if (is_prctl ? regs[RSI] == SECCOMP_MODE_FILTER : (uint32_t)regs[RDI] == SECCOMP_SET_MODE_FILTER)
		return install_filter(thread);
	// libseccomp probes for the system call with flags that make it fail.
	if (is_prctl ? regs[RSI] == SECCOMP_MODE_STRICT
		     : (uint32_t)regs[RDI] == SECCOMP_SET_MODE_STRICT && !(uint32_t)regs[RSI] && !regs[RDX])
		return detach_request(thread, "it enters seccomp's strict mode");
	return syscalls_forward(thread, regs);
}
