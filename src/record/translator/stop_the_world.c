#include "record/translator/stop_the_world.h"

#define STOP_TIMEOUT_NS (5 * NS_PER_S)

// The thread that is stopping the world, or NULL. A thread stores its `is_at_safe_point` and then loads this;
// the stopper does the reverse. So either the thread waits, or the stopper sees that it need not signal.
static struct thread *_Atomic stopper;
static uint32_t stop_count;

siginfo_t world_make_stop_signal(void)
{
	siginfo_t info = { .si_signo = STOP_SIGNAL, .si_code = SI_QUEUE };
	info.si_value.sival_ptr = (void *)&stopper;
	return info;
}

bool world_is_stop_signal(const siginfo_t *info)
{
	return info->si_signo == STOP_SIGNAL && info->si_code == SI_QUEUE &&
	       info->si_value.sival_ptr == (void *)&stopper;
}

void world_enter_safe_point(struct thread *thread)
{
	thread->is_at_safe_point = true;
	while (stopper)
		system_pause();
}

void world_leave_safe_point(struct thread *thread)
{
	for (thread->is_at_safe_point = false; stopper; thread->is_at_safe_point = false)
		world_enter_safe_point(thread);
}

void world_poll(struct thread *thread)
{
	if (stopper)
		world_leave_safe_point(thread);
}

// Returns false if `thread` has yet to reach a safe point. It is signalled once in each stop.
static bool request_stop(struct thread *thread)
{
	if (thread->is_at_safe_point)
		return true;
	siginfo_t info = world_make_stop_signal();
	int signal = thread->last_stop == stop_count ? 0 : STOP_SIGNAL;
	thread->last_stop = stop_count;
	// A process that shared the address space may have been killed.
	return SYS(rt_tgsigqueueinfo, thread->pid, thread->tid, signal, &info) == -ESRCH;
}

bool world_stop(struct thread *thread)
{
	while (!atomic_compare_exchange_strong(&stopper, &(struct thread *){}, thread))
		world_poll(thread);
	stop_count++;
	for (uint64_t deadline_ns = system_now_ns() + STOP_TIMEOUT_NS;; system_pause()) {
		bool is_stopped = true;
		system_lock();
		EACH_THREAD(other)
			is_stopped &= other == thread || request_stop(other);
		system_unlock();
		if (is_stopped || system_now_ns() > deadline_ns)
			return is_stopped;
	}
}

void world_resume(void)
{
	stopper = NULL;
}
