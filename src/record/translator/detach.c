// Letting a process run on natively, uncounted, when it needs something that translation cannot give it.
//
// The program's stacks and signal frames hold only its own addresses, so at a safe point a thread can leave
// the translator for good. A thread that is blocked in a system call leaves when that returns.
#include <asm/prctl.h>

#include "record/translator/stop_the_world.h"

int64_t detach_request(struct thread *thread, const char *reason)
{
	thread->group->detach_reason = thread->group->detach_reason ?: reason;
	return SYSCALL_NOT_MADE;
}

static void detach_group(struct thread *thread)
{
	struct thread_group *group = thread->group;
	// Another process, such as the parent of a vfork(2), may use the code cache too.
	bool is_stopped = world_stop(thread), is_cache_unused = is_stopped;
	system_lock();
	if (!group->is_detached) {
		group->is_detached = true;
		threads_note_uncounted(thread, COUNTS_DETACHED, translator.program_path,
				       group->detach_reason);
		// A thread that is still in the code cache will single-step to its next safe point.
		signals_install_native_actions(group, is_stopped ? 0 : SIGTRAP);
		proc_self_update_layout();
		EACH_THREAD(other) {
			if (other->group == group)
				other->next = 0;
			else
				is_cache_unused = false;
		}
		if (is_cache_unused)
			cache_unmap();
	}
	system_unlock();
	world_resume();
}

void detach_thread(struct thread *thread, uint64_t pc, uint64_t signal_mask)
{
	if (!thread->group->is_detached)
		detach_group(thread);
	threads_end_counting(thread);
	struct native_state state = { .frame = { .rip = pc,
						 .cs = USER_CODE_SELECTOR,
						 .rflags = thread->flags,
						 .rsp = thread->regs[RSP],
						 .ss = USER_DATA_SELECTOR } };
	memcpy(state.regs, thread->regs, sizeof(state.regs));
	SYS(sigaltstack,
	    thread->signal_stack.ss_size ? &thread->signal_stack : &(stack_t){ .ss_flags = SS_DISABLE });
	SYS(arch_prctl, ARCH_SET_GS, 0);
	signals_mask(signal_mask);
	switch_to_native(&state);
}
