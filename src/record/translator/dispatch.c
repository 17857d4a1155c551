// What the translator does when translated code leaves the cache.
#include "record/translator/emit.h"
#include "record/translator/trace.h"

static_assert(IN_THREAD(flags) == THREAD_FLAGS && IN_THREAD(next) == THREAD_NEXT &&
		      IN_THREAD(stack) == THREAD_STACK && IN_THREAD(self) == THREAD_SELF &&
		      IN_THREAD(pending_count) == THREAD_PENDING && sizeof(struct thread) <= -THREAD_AT &&
		      IN_COUNTS(ring.end) == TRACE_END_AT &&
		      (int64_t)sizeof(struct counts_thread) - AREA_BYTES <= 0,
	      "layout.h agrees with struct thread");

#define VSYSCALL_START 0xffffffffff600000

void dispatch_to(struct thread *thread, uint64_t pc, enum arrival arrival)
{
	system_lock();
	cache_enter(thread, pc, arrival);
	system_unlock();
}

static void with_lock(struct thread *thread, const struct exit *exit)
{
	const struct counts_block *block = &translator.process->blocks[exit->block];
	if (exit->kind == EXIT_LINK) {
		uint32_t place = cache_link(exit->pc, exit->arrival, exit->debt);
		if (exit->place)
			emit_patch(exit->place, place);
		thread->next = CACHE_BASE + place;
	} else if (exit->kind == EXIT_INDIRECT) {
		cache_link_indirect(thread->target, exit->arrival);
		cache_enter(thread, thread->target, exit->arrival);
	} else if (exit->kind == EXIT_ODD_RETURN) {
		contexts_recover(thread, thread->target);
		cache_enter(thread, thread->target, ARRIVE_BY_JUMP);
	} else {
		thread->counts->unassigned += (uint64_t)block->debt;
		cache_invalidate(block->pc, block->pc + 1);
		cache_enter(thread, block->pc, ARRIVE_INSIDE);
	}
}

// Returns false if `pc` is not in executable memory.
static bool decode_with_lock(uint64_t pc, struct instruction *out)
{
	system_lock();
	decode_begin();
	bool is_found = decode(pc, out);
	decode_end();
	system_unlock();
	return is_found;
}

static void detach_at_block(struct thread *thread, const struct counts_block *block, const char *reason)
{
	thread->counts->unassigned += (uint64_t)block->debt;
	detach_request(thread, reason);
	signals_resume_at(thread, block->pc);
}

// For a block without steps. Returns false if it can be translated now.
static bool serve_empty_block(struct thread *thread, const struct counts_block *block)
{
	struct instruction in;
	if (block->pc >= VSYSCALL_START) {
		detach_at_block(thread, block, "it calls the vsyscall page");
	} else if (!decode_with_lock(block->pc, &in)) {
		thread->counts->unassigned += (uint64_t)block->debt;
		signals_raise_fault(thread, block->pc);
	} else if (in.kind == KIND_UNSUPPORTED) {
		detach_at_block(thread, block, in.unsupported_reason);
	} else {
		return false;
	}
	return true;
}

// The check faults under a protection key or the alignment check flag. A fresh translation needs none.
static void enter_past_check(struct thread *thread)
{
	const struct counts_block *blocks = translator.process->blocks;
	uint64_t pc = blocks[thread->stopped.block].pc;
	system_lock();
	with_lock(thread, &(struct exit){ .kind = EXIT_CHANGED, .block = thread->stopped.block });
	thread->next = CACHE_BASE + blocks[cache_find(pc)].first;
	system_unlock();
}

static void emulate_interrupt_return(struct thread *thread, const struct counts_block *block)
{
	struct interrupt_frame frame = {};
	if (!system_read_guest(&frame, thread->regs[RSP], sizeof(frame)) ||
	    (uint16_t)frame.cs != USER_CODE_SELECTOR || frame.rflags & TRAP_FLAG) {
		detach_request(thread, frame.rflags & TRAP_FLAG ? SINGLE_STEPS_ITSELF : MAKES_FAR_TRANSFER);
		signals_resume_at(thread, counts_step_pc(translator.process, block, block->step_count - 1U));
		return;
	}
	const uint64_t loaded_flags = CHANGEABLE_FLAGS | ID_FLAG;
	thread->flags = (thread->flags & ~loaded_flags) | (frame.rflags & loaded_flags);
	thread->regs[RSP] = frame.rsp;
	thread->target = frame.rip;
	system_lock();
	with_lock(thread, &(struct exit){ .kind = EXIT_ODD_RETURN });
	system_unlock();
}

static void exit_serve(struct thread *thread)
{
	const struct exit *exit = emit_address(thread->exit);
	uint64_t *regs = thread->regs;
	thread->next = CACHE_BASE + exit->place;
	switch ((enum exit_kind)exit->kind) {
	case EXIT_CONTEXT:
		regs[RDX] = contexts_add(thread, (uint32_t)regs[RAX], exit->block);
		regs[RCX] = thread_node(thread, (uint32_t)regs[RDX])->parent;
		return;
	case EXIT_FULL:
		return;
	case EXIT_SYSCALL:
		syscalls_make(thread, exit->pc - ARCH_SYSCALL_BYTES);
		return;
	case EXIT_CPUID:
		cpuid_answer(regs);
		return;
	case EXIT_INTERRUPT_RETURN:
		emulate_interrupt_return(thread, &translator.process->blocks[exit->block]);
		return;
	case EXIT_CLIENT_REQUEST:
		collect_client_request(thread, exit->block);
		return;
	case EXIT_TRIGGER:
		collect_trigger(thread, exit->block);
		return;
	case EXIT_SIGNAL:
		signals_resume_stopped(thread);
		return;
	case EXIT_CHECK_FAULT:
		enter_past_check(thread);
		return;
	case EXIT_TRAP_FLAG:
		detach_at_block(thread, &translator.process->blocks[exit->block], SINGLE_STEPS_ITSELF);
		return;
	case EXIT_FAULT:
		if (serve_empty_block(thread, &translator.process->blocks[exit->block]))
			return;
		[[fallthrough]];
	default:
		system_lock();
		with_lock(thread, exit);
		system_unlock();
	}
}

void dispatch(struct thread *thread)
{
	exit_serve(thread);
	if (!thread->pending_count && (thread->group->detach_reason || cache_is_full()))
		signals_request_stop(thread);
	trace_resume(thread);
}
