// The sampling signal's handler.
#include <sys/syscall.h>
#include <ucontext.h>

#include "record/sampler/sampler.h"

// A sample must stand for this much time for each frame walked and each copy by the kernel, or it is put off.
// That keeps the cost of a runaway recursion to a few percent.
#define MIN_WEIGHT_PER_FRAME_NS 200
#define MIN_WEIGHT_PER_COPY_NS (40 * NS_PER_US)

static void (*_Atomic cancel_handler)(int, siginfo_t *, void *);

void sampler_own_reads_report(struct sampler_thread *thread)
{
	if (LIKELY(!sampler.space.bytes_read))
		return;
	struct spool_own_read record = { spool_head(SPOOL_OWN_READ, sizeof(record), thread->writer.tid,
						    clock_now_ns()),
					 atomic_exchange(&sampler.space.bytes_read, 0) };
	spool_write(&thread->writer, &record.head);
}

static void sample_write(struct sampler_thread *thread, enum activity activity, uint64_t weight_ns,
			 uint64_t now_ns)
{
	spool_capture_sample(&thread->capture, activity, weight_ns, now_ns);
	spool_write(&thread->writer, &thread->capture.buffer.head);
}

void sampler_charge_unwind(struct sampler_thread *thread, const struct memory *memory)
{
	const struct unwind_summary *summary = &thread->capture.summary;
	// Without a scan, the copies are few or fill the cache of frame information, and do not recur.
	uint64_t copy_count = summary->words_scanned ? memory->copy_count : 0;
	thread->min_weight_ns =
		summary->depth * MIN_WEIGHT_PER_FRAME_NS + copy_count * MIN_WEIGHT_PER_COPY_NS;
}

// Whether `sp` is in the mapped part of the thread's own stack: not on a coroutine's or a signal stack, and
// not in the guard page.
static bool is_on_thread_stack(struct sampler_thread *thread, uint64_t sp)
{
	uint64_t used_bytes = thread->stack_top - sp;
	if (used_bytes >= thread->stack_bytes ||
	    (used_bytes > thread->probed_stack_bytes && !memory_probe_local(sp, 1)))
		return false;
	thread->probed_stack_bytes = max_u64(thread->probed_stack_bytes, used_bytes);
	return true;
}

static void sample_take(struct sampler_thread *thread, const siginfo_t *info, const void *context,
			uint64_t now_ns)
{
	struct memory_own own;
	memory_own_init(&own);
	enum activity activity = arch_context_activity(context, &own.memory);
	uint64_t weight_ns = sampler_clock_weight(&thread->clock, info, activity, now_ns);
	thread->owed_ns += weight_ns;
	if (!weight_ns || thread->owed_ns < thread->min_weight_ns)
		return;

	struct arch_regs regs;
	arch_regs_from_context(&regs, context);
	if (is_on_thread_stack(thread, regs.value[ARCH_REG_SP])) {
		own.memory.direct_start = regs.value[ARCH_REG_SP];
		own.memory.direct_size = thread->stack_top - regs.value[ARCH_REG_SP];
	}
	struct spool_capture *capture = &thread->capture;
	unwind_stack(&sampler.space, &own.memory, &regs, &capture->stack, &capture->summary);
	sample_write(thread, activity, thread->owed_ns, now_ns);
	uint64_t kernel_ns = sampler_clock_unseen_kernel_ns(&thread->clock);
	if (kernel_ns)
		sample_write(thread, activity == ACTIVITY_COMPUTE ? ACTIVITY_SYSCALL : activity, kernel_ns,
			     now_ns);
	thread->owed_ns = 0;
	sampler_charge_unwind(thread, &own.memory);
	inside_fatal_rearm();
	sampler_own_reads_report(thread);
}

static void handle_clock_signal(void *argument)
{
	struct sampler_signal *signal = argument;
	struct sampler_thread *thread = sampler_self;
	int saved_errno = errno, cancel_state;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE,
			       &cancel_state); // reading /proc is a cancellation point
	const struct spool_settings *settings = &sampler.pool->settings;
	uint64_t now_ns = clock_now_ns();
	if (now_ns >= settings->start_ns && now_ns < settings->stop_ns)
		sample_take(thread, signal->info, signal->context, now_ns);
	else
		sampler_clock_unseen_kernel_ns(&thread->clock);
	sampler_clock_adjust(&thread->clock, signal->info, now_ns);
	sampler_events_follow(thread, now_ns);
	signal->has_interrupted_io_uring = sampler_io_uring_is_interrupted(signal);
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}

// It may start on a small signal stack of the program's.
static void on_signal(int signal, siginfo_t *info, void *context)
{
	if (info->si_code == SI_TKILL) {
		if (cancel_handler) {
			// It may unwind the thread, whose clean-up code must find the thread's own mask.
			syscall(SYS_rt_sigprocmask, SIG_SETMASK, &((ucontext_t *)context)->uc_sigmask, NULL,
				sizeof(uint64_t));
			cancel_handler(signal, info, context);
		}
		return;
	}
	if (!sampler_self || !inside_enter())
		return;
	struct sampler_signal clock_signal = { .info = info, .context = context };
	inside_signal_stack_call(handle_clock_signal, &clock_signal);
	inside_leave();
	if (UNLIKELY(clock_signal.has_interrupted_io_uring))
		sampler_io_uring_resume_wait(context);
}

void sampler_handler_install(void)
{
	static struct inside_action action;
	if (!action.handler) {
		action = inside_action_make(on_signal);
		uint64_t own_signal = UINT64_C(1) << (SAMPLER_SIGNAL - 1);
		syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &own_signal, NULL, sizeof(own_signal));
	}
	struct inside_action before;
	syscall(SYS_rt_sigaction, SAMPLER_SIGNAL, NULL, &before, sizeof(before.mask));
	if (before.handler == on_signal)
		return;
	if (before.flags & SA_SIGINFO)
		cancel_handler = before.handler;
	syscall(SYS_rt_sigaction, SAMPLER_SIGNAL, &action, NULL, sizeof(action.mask));
}

// From 2.34, glibc installs its handler at the first cancellation. It ignores the samples that reach it.
INSIDE_EXPORT int pthread_cancel(pthread_t id)
{
	int failure = SAMPLER_NEXT(pthread_cancel)(id);
	if (sampler.pool && !inside_is_detached)
		sampler_handler_install();
	return failure;
}

static uint64_t own_signal_block(void)
{
	uint64_t own_signal = UINT64_C(1) << (SAMPLER_SIGNAL - 1), mask;
	syscall(SYS_rt_sigprocmask, SIG_BLOCK, &own_signal, &mask, sizeof(mask));
	return mask;
}

static void mask_restore(uint64_t mask)
{
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &mask, NULL, sizeof(mask));
}

uint64_t sampler_frame_known(uint64_t address)
{
	struct memory_own own;
	memory_own_init(&own);
	struct unwind_module module;
	return unwind_space_find(&sampler.space, &own.memory, address, &module)
		       ? frame_make(module.id, address - module.bias)
		       : FRAME_UNKNOWN;
}

// A new module is written with the thread's writer, which the handler must not enter meanwhile.
uint64_t sampler_frame_of(uint64_t address)
{
	if (!inside_enter())
		return FRAME_UNKNOWN;
	uint64_t mask = own_signal_block(), frame = sampler_frame_known(address);
	struct memory_own own;
	memory_own_init(&own);
	if (frame == FRAME_UNKNOWN && sampler_self && unwind_space_scan(&sampler.space, &own.memory))
		frame = sampler_frame_known(address);
	mask_restore(mask);
	inside_leave();
	return frame;
}

void sampler_modules_recheck(void)
{
	if (!sampler_self || !inside_enter())
		return;
	int saved_errno = errno, cancel_state;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	uint64_t mask = own_signal_block();
	struct memory_own own;
	memory_own_init(&own);
	spool_capture_recheck(&sampler.space, &own.memory, true);
	sampler_own_reads_report(sampler_self);
	mask_restore(mask);
	inside_leave();
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}

uint64_t sampler_pause(void)
{
	if (!inside_enter())
		return 0;
	struct sampler_thread *thread = sampler_self;
	sampler_self = NULL; // so that no last sample starts the clock again
	atomic_signal_fence(memory_order_seq_cst);
	if (thread) {
		sampler_clock_stop(&thread->clock);
		sampler_events_stop(&thread->events);
	}
	atomic_signal_fence(memory_order_seq_cst);
	sampler_self = thread;
	uint64_t cpu_ns = clock_thread_cpu_ns();
	inside_leave();
	return cpu_ns;
}

// The handler must not run meanwhile.
static void own_sample_write(struct sampler_thread *thread, enum activity activity, uint64_t weight_ns)
{
	uint64_t now_ns = clock_now_ns();
	if (now_ns < sampler.pool->settings.start_ns || now_ns >= sampler.pool->settings.stop_ns)
		return;
	ucontext_t context;
	getcontext(&context);
	struct memory_own own;
	memory_own_init(&own);
	struct arch_regs regs;
	arch_regs_from_context(&regs, &context);
	unwind_stack(&sampler.space, &own.memory, &regs, &thread->capture.stack, &thread->capture.summary);
	spool_capture_timed(&thread->capture, activity, weight_ns, now_ns,
			    sampler.pool->settings.interval_ns);
	spool_write(&thread->writer, &thread->capture.buffer.head);
}

void sampler_resume(uint64_t paused_cpu_ns)
{
	struct sampler_thread *thread = sampler_self;
	if (!thread || !inside_enter())
		return;
	own_sample_write(thread, ACTIVITY_COMPUTE, clock_thread_cpu_ns() - paused_cpu_ns);
	sampler_clock_start(&thread->clock);
	inside_leave();
}

void sampler_yield_report(uint64_t lost_ns)
{
	if (!inside_enter())
		return;
	int saved_errno = errno;
	uint64_t mask = own_signal_block();
	own_sample_write(sampler_self, ACTIVITY_READY, lost_ns);
	mask_restore(mask);
	inside_leave();
	errno = saved_errno;
}
