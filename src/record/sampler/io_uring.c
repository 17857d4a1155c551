// Completing an io_uring_enter(2) that the timer's signal cut short.
//
// An expired CPU-time timer raises its signal from task work, which normally runs on the way back to user
// mode. io_uring runs task work while it waits, and then finds the signal. It returns EINTR, or the number of
// submissions, without the completions that it was asked to wait for.
#include <linux/io_uring.h>
#include <sys/syscall.h>
#include <ucontext.h>

#include "bare_call.h"
#include "record/sampler/sampler.h"

#define MAX_ENTER_FLAGS 0xff
#define MAX_REGISTERED_RINGS 16
#define MAX_COMPLETIONS 65536

static bool is_ring(uint32_t fd)
{
	static const char prefix[] = "/proc/thread-self/fd/", ring_name[] = "anon_inode:[io_uring]";
	char path[sizeof(prefix) + 10], name[sizeof(ring_name)], *start = path + sizeof(path);
	*--start = '\0';
	do
		*--start = (char)('0' + fd % 10);
	while (fd /= 10);
	start -= strlen(prefix);
	memcpy(start, prefix, strlen(prefix));
	return readlink(start, name, sizeof(name)) == (ssize_t)strlen(ring_name) &&
	       memcmp(name, ring_name, strlen(ring_name)) == 0;
}

// A signal's context lacks the call's number, so it is recognized by its arguments and its result.
static bool is_interrupted_wait(const struct arch_context_call *call, const ucontext_t *context)
{
	uint32_t fd = (uint32_t)call->arguments[0], submissions = (uint32_t)call->arguments[1];
	uint32_t completions = (uint32_t)call->arguments[2], flags = (uint32_t)call->arguments[3];
	if (call->result != (submissions ? (int64_t)submissions : -EINTR) || !completions ||
	    completions > MAX_COMPLETIONS || !(flags & IORING_ENTER_GETEVENTS) || flags > MAX_ENTER_FLAGS)
		return false;
	// A signal of the program's would have ended the wait anyway.
	uint64_t pending = 0;
	arch_system_call(SYS_rt_sigpending, (uint64_t)&pending, sizeof(pending), 0, 0, 0, 0);
	if (pending & ~context->uc_sigmask.__val[0] & ~(UINT64_C(1) << (SAMPLER_SIGNAL - 1)))
		return false;
	return flags & IORING_ENTER_REGISTERED_RING
		       ? fd < MAX_REGISTERED_RINGS &&
				 arch_context_loads_call_number(context, SYS_io_uring_enter)
		       : is_ring(fd);
}

bool sampler_io_uring_is_interrupted(const struct sampler_signal *signal)
{
	struct arch_context_call call;
	return signal->info->si_code == SI_TIMER && arch_context_get_call(signal->context, &call) &&
	       is_interrupted_wait(&call, signal->context);
}

void sampler_io_uring_resume_wait(void *context)
{
	struct arch_context_call call;
	if (!arch_context_get_call(context, &call))
		return;
	const uint64_t *arguments = call.arguments;
	if (call.result == -EINTR) {
		arch_context_restart_call(context, SYS_io_uring_enter);
		return;
	}
	// Repeating the call would submit nothing, and so not wait. This one does, under the program's mask.
	uint64_t mask = ((ucontext_t *)context)->uc_sigmask.__val[0] | UINT64_C(1) << (SAMPLER_SIGNAL - 1);
	arch_system_call(SYS_rt_sigprocmask, SIG_SETMASK, (uint64_t)&mask, 0, sizeof(mask), 0, 0);
	arch_system_call(SYS_io_uring_enter, arguments[0], 0, arguments[2], arguments[3], arguments[4],
			 arguments[5]);
}
