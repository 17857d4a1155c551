// Recording the stack of a crash. It runs on the recorder's own stack, so even when the thread's is full.
#include <sys/resource.h>

#include "record/sampler/sampler.h"

static uint64_t stack_limit_of(const struct sampler_thread *thread)
{
	struct rlimit limit; // the program may have raised it
	bool is_main = !thread->routine && getrlimit(RLIMIT_STACK, &limit) == 0;
	return is_main ? limit.rlim_cur : thread->stack_bytes;
}

static void record_crash(void *argument)
{
	const struct sampler_signal *signal = argument;
	struct sampler_thread *thread = sampler_self;
	struct memory_own own;
	memory_own_init(&own);
	struct arch_regs regs;
	arch_regs_from_context(&regs, signal->context);
	spool_capture_crash(&thread->capture, &sampler.space, &own.memory, &regs, signal->info,
			    stack_limit_of(thread));
	thread->capture.buffer.crash.is_in_recorder = inside_get_entry_depth() > 1;
	sampler_charge_unwind(thread, &own.memory); // the program may handle its faults by the thousand
	spool_write(&thread->writer, &thread->capture.buffer.head);
}

bool sampler_crash_record(const siginfo_t *info, void *context, bool is_final)
{
	if (!sampler_self || !inside_enter())
		return false;
	if (getpid() == inside_pid)
		inside_signal_stack_call(record_crash, &(struct sampler_signal){ info, context });
	inside_leave();
	return false;
}
