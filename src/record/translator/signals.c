// Signals. The program's handlers must see its own registers and addresses, which the cache has only between
// blocks. So the translator's handler notes the signal, blocks the rest, and lets the thread go on a step at
// a time to the next block. There the translator builds the frame that the kernel would have built.
//
// A fault cannot wait: the state is worked out from the block's table of steps, and its count corrected.
// A signal that the program leaves to its default action needs no handler, since the counts are safe.
#include <ucontext.h>

#include "record/translator/address_map.h"
#include "record/translator/emit.h"
#include "record/translator/stop_the_world.h"
#include "record/translator/trace.h"

#define BIT(signal) (UINT64_C(1) << ((signal) - 1))
#define FAULTS (BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGILL) | BIT(SIGFPE) | BIT(SIGTRAP))
#define ALWAYS_WATCHED (FAULTS | BIT(SIGABRT) | BIT(STOP_SIGNAL))
#define HAS_RESTORER 0x04000000
#define AUTO_DISARM (1U << 31)
#define RED_ZONE_BYTES 128
// From the kernel's asm/sigcontext.h.
#define DESCRIPTION_AT 464
#define VECTOR_MAGIC 0x46505853
#define VECTOR_END_MAGIC 0x46505845

struct frame {
	uint64_t restorer;
	struct {
		uint64_t flags, link;
		stack_t stack;
		mcontext_t machine;
		uint64_t mask;
	} context;
	siginfo_t info;
};

static const uint8_t context_position[16] = { REG_RAX, REG_RCX, REG_RDX, REG_RBX, REG_RSP, REG_RBP,
					      REG_RSI, REG_RDI, REG_R8,	 REG_R9,  REG_R10, REG_R11,
					      REG_R12, REG_R13, REG_R14, REG_R15 };

uint64_t signals_mask(uint64_t mask)
{
	uint64_t before = 0;
	SYS(rt_sigprocmask, SIG_SETMASK, &mask, &before, sizeof(mask));
	return before;
}

static bool is_fault(const siginfo_t *info)
{
	return FAULTS & BIT(info->si_signo) && info->si_code > 0;
}

static void raise_in_thread(int signal)
{
	int64_t pid = SYS(getpid), tid = SYS(gettid);
	SYS(tgkill, pid, tid, signal);
}

[[noreturn]] static void die(struct thread *thread, int signal, const siginfo_t *info, uint64_t pc)
{
	struct counts_thread *counts = thread->counts;
	counts->crash_address = is_fault(info) ? (uint64_t)info->si_addr : 0;
	counts->crash_pc = pc;
	counts->crash_signal = (uint32_t)signal;
	threads_note_end(thread);
	SYS(rt_sigaction, signal, &(struct kernel_action){}, 0, sizeof(uint64_t));
	signals_mask(~BIT(signal));
	for (;;)
		raise_in_thread(signal);
}

// Has the thread leave the cache when the handler returns. `step` is the first of the block's that has not
// run.
static void stop(struct thread *thread, greg_t *regs, uint32_t block, uint32_t step, bool is_counted)
{
	thread->stopped = (struct thread_stop){ block, step, is_counted };
	thread->exit = emitter.signal_exit;
	regs[REG_RIP] = (greg_t)switch_to_translator;
	if (translator_traces)
		regs[REG_R11] = (greg_t)trace_end_find(thread, (uint64_t)regs[REG_R11]);
	regs[REG_EFL] &= ~TRAP_FLAG;
}

static void stop_at_fault(struct thread *thread, greg_t *regs, uint32_t id, uint32_t place)
{
	const struct counts_block *block = &translator.process->blocks[id];
	const struct counts_step *steps = &translator.process->steps[block->first_step];
	uint32_t step = 0;
	if (place < block->first) { // in the check before a `popf`, whose stack has gone
		stop(thread, regs, id, 0, false);
		return;
	}
	for (uint32_t end = block->first;
	     step < block->step_count && place >= (end += steps[step].cache_size);)
		step++;
	uint8_t borrowed = step < block->step_count ? steps[step].borrowed : 0;
	if (borrowed)
		regs[context_position[borrowed == BORROWED_RAX_RCX ? RAX : borrowed]] =
			(greg_t)thread->spills[RAX];
	if (borrowed == BORROWED_RAX_RCX)
		regs[REG_RCX] = (greg_t)thread->spills[RCX];
	// A call's second push has found the end of the stack.
	const uint8_t *code = emit_address(place);
	if (step + 1 == block->step_count && (code[0] == 0xe8 || (code[0] == 0xff && code[1] == 0x14)))
		regs[REG_RSP] += 8;
	stop(thread, regs, id, step, step >= block->counted_step);
}

// Stops the thread if it is at a place where the program's state is whole, or has faulted.
static bool stop_if_possible(struct thread *thread, greg_t *regs, const siginfo_t *fault)
{
	uint32_t place = (uint32_t)((uint64_t)regs[REG_RIP] - CACHE_BASE);
	uint32_t id = place < CACHE_HOT_BYTES ? counts_block_at(translator.process, place) : 0;
	const struct counts_block *block = &translator.process->blocks[id];
	// A trap is reported after its instruction, which may be at the next block's start.
	if (id && place == block->body && (!fault || fault->si_signo == SIGTRAP)) {
		stop(thread, regs, id, 0, false);
	} else if (block->repeats &&
		   place == block->first + translator.process->steps[block->first_step].cache_size) {
		uint64_t rounds = thread->repeat_count - (uint64_t)regs[REG_RCX];
		thread->counts->runs[id] += rounds - 1;
		thread->counts->unassigned += rounds - 1 - (uint64_t)block->debt; // which it has paid
		stop(thread, regs, id, 0, false);
	} else if (fault && id) {
		stop_at_fault(thread, regs, id, place);
	} else {
		return false;
	}
	return true;
}

static void pending_add(struct thread *thread, const siginfo_t *info, ucontext_t *context)
{
	const greg_t *regs = context->uc_mcontext.gregs;
	uint64_t *mask = (uint64_t *)&context->uc_sigmask;
	if (!thread->pending_count)
		thread->mask_before_pending = *mask;
	*mask = ~FAULTS;
	memcpy(thread->vector_description, (const char *)context->uc_mcontext.fpregs + DESCRIPTION_AT,
	       sizeof(thread->vector_description));
	if (thread->pending_count < MAX_PENDING_SIGNALS)
		thread->pending[thread->pending_count++] =
			(struct pending_signal){ *info, (uint64_t)regs[REG_ERR], (uint64_t)regs[REG_TRAPNO],
						 (uint64_t)regs[REG_CR2] };
}

static bool is_between(uint64_t pc, const void *start, const void *end)
{
	return pc >= (uint64_t)start && pc < (uint64_t)end;
}

// Returns true if an alignment or protection fault in the cache was raised by the translator's own code. The
// thread then goes on as if there had been none.
static bool absorb_own_fault(struct thread *thread, greg_t *regs)
{
	uint32_t offset = (uint32_t)((uint64_t)regs[REG_RIP] - CACHE_BASE);
	uint32_t id = offset < CACHE_HOT_BYTES ? counts_block_at(translator.process, offset) : 0;
	const struct counts_block *block = &translator.process->blocks[id];
	const uint8_t *code = emit_address(offset);
	if (id && offset > block->body && offset < block->first && code[0] != POP_FLAGS_CHECK_OPCODE) {
		regs[REG_RAX] = (greg_t)thread->spills[RAX];
		regs[REG_RCX] = (greg_t)thread->spills[RCX];
		stop(thread, regs, id, 0, false);
		thread->exit = emitter.check_fault_exit;
		return true;
	}
	uint64_t numbered[COUNT_OF(context_position)];
	for (size_t reg = 0; reg < COUNT_OF(numbered); reg++)
		numbered[reg] = (uint64_t)regs[context_position[reg]];
	size_t size = regs[REG_EFL] & ALIGNMENT_CHECK_FLAG ? trace_emulate_store(thread, code, numbered) : 0;
	regs[REG_RIP] += (greg_t)size;
	return size;
}

static bool is_pushf(const uint8_t *code)
{
	return code[code[0] == 0x66 || (code[0] & 0xf0) == 0x40] == 0x9c;
}

void signals_handle(int signal, siginfo_t *info, ucontext_t *context)
{
	struct thread *thread = thread_self();
	greg_t *regs = context->uc_mcontext.gregs;
	uint64_t pc = (uint64_t)regs[REG_RIP];
	bool is_step = signal == SIGTRAP && info->si_code == TRAP_TRACE,
	     has_faulted = !is_step && is_fault(info);
	bool is_in_cache = pc - CACHE_BASE < CACHE_BYTES,
	     is_leaving = is_between(pc, switch_to_program, switch_to_program_end);
	// The trap flag is the translator's, so the program must not find it among those that it has pushed.
	if (is_step && thread->is_stepping_pushf)
		((uint8_t *)regs[REG_RSP])[1] &= (uint8_t)~(TRAP_FLAG >> 8);
	thread->is_stepping_pushf = false;
	if (has_faulted && is_in_cache && absorb_own_fault(thread, regs))
		return;
	if (!is_step)
		pending_add(thread, info, context);
	regs[REG_EFL] &= ~TRAP_FLAG;
	if (!thread->pending_count ||
	    (is_in_cache && stop_if_possible(thread, regs, has_faulted ? info : NULL)))
		return;
	if (has_faulted) {
		thread->counts->is_own_crash = true;
		die(thread, signal, info, 0);
	}
	thread->is_stepping_pushf = is_in_cache && is_pushf((const uint8_t *)pc);
	if (is_in_cache || (is_leaving && is_step))
		regs[REG_EFL] |= TRAP_FLAG;
	else if (is_leaving)
		regs[REG_RIP] = (greg_t)switch_to_program;
	else if (is_between(pc, switch_syscall, switch_syscall_instruction + 1))
		regs[REG_RIP] = (greg_t)switch_syscall_not_made;
}

static bool has_handler(const struct kernel_action *action)
{
	return action->handler != (uint64_t)SIG_DFL && action->handler != (uint64_t)SIG_IGN;
}

static int64_t action_install(int signal, const struct kernel_action *action)
{
	uint64_t kept =
		has_handler(action) ? action->flags & (SA_RESTART | SA_NOCLDSTOP | SA_NOCLDWAIT) : SA_RESTART;
	struct kernel_action own = { (uint64_t)switch_signal_entry,
				     kept | SA_SIGINFO | SA_ONSTACK | HAS_RESTORER,
				     (uint64_t)switch_signal_return, UINT64_MAX };
	return SYS(rt_sigaction, signal, has_handler(action) || ALWAYS_WATCHED & BIT(signal) ? &own : action,
		   0, sizeof(uint64_t));
}

void signals_init(struct thread *thread)
{
	for (int signal = 1; signal < NSIG; signal++) {
		SYS(rt_sigaction, signal, 0, &thread->group->actions[signal], sizeof(uint64_t));
		if (ALWAYS_WATCHED & BIT(signal))
			action_install(signal, &thread->group->actions[signal]);
	}
}

void signals_install_native_actions(const struct thread_group *group, int kept_signal)
{
	// To ignore a signal discards it where it is pending.
	SYS(rt_sigaction, STOP_SIGNAL, &(struct kernel_action){ .handler = (uint64_t)SIG_IGN }, 0,
	    sizeof(uint64_t));
	for (int signal = 1; signal < NSIG; signal++)
		if (signal != kept_signal &&
		    (has_handler(&group->actions[signal]) || ALWAYS_WATCHED & BIT(signal)))
			SYS(rt_sigaction, signal, &group->actions[signal], 0, sizeof(uint64_t));
}

void signals_thread_begin(struct thread *thread)
{
	stack_t own = { .ss_sp = thread_base(thread) + HASH_AT - SIGNAL_STACK_BYTES,
			.ss_size = SIGNAL_STACK_BYTES };
	SYS(sigaltstack, &own);
}

void signals_prepare_exec(struct thread *thread, bool is_over)
{
	for (int signal = 1; signal < NSIG; signal++) {
		if (!(ALWAYS_WATCHED & BIT(signal)) ||
		    thread->group->actions[signal].handler != (uint64_t)SIG_IGN)
			continue;
		if (is_over)
			action_install(signal, &thread->group->actions[signal]);
		else
			SYS(rt_sigaction, signal, &thread->group->actions[signal], 0, sizeof(uint64_t));
	}
}

int64_t signals_action(struct thread *thread)
{
	const uint64_t *regs = thread->regs;
	int signal = (int)regs[RDI];
	if (signal < 1 || signal >= NSIG || regs[R10] != sizeof(uint64_t))
		return -EINVAL;
	struct kernel_action action;
	if (regs[RSI] && !system_read_guest(&action, regs[RSI], sizeof(action)))
		return -EFAULT;
	if (regs[RSI] && (signal == SIGKILL || signal == SIGSTOP))
		return -EINVAL;
	system_lock();
	struct kernel_action before = thread->group->actions[signal];
	if (regs[RSI]) {
		action.mask &= ~(BIT(SIGKILL) | BIT(SIGSTOP));
		thread->group->actions[signal] = action;
		action_install(signal, &action);
	}
	system_unlock();
	return !regs[RDX] || system_write_guest(regs[RDX], &before, sizeof(before)) ? 0 : -EFAULT;
}

// The action for one delivery of `signal`. Another thread may be changing it.
static struct kernel_action take_action(struct thread_group *group, int signal)
{
	system_lock();
	struct kernel_action action = group->actions[signal];
	if (has_handler(&action) && action.flags & SA_RESETHAND) {
		group->actions[signal].handler = (uint64_t)SIG_DFL;
		action_install(signal, &group->actions[signal]);
	}
	system_unlock();
	return action;
}

static stack_t stack_seen_from(const struct thread *thread, uint64_t sp)
{
	stack_t stack = thread->signal_stack;
	bool is_on_it =
		!((unsigned)stack.ss_flags & AUTO_DISARM) && sp - (uint64_t)stack.ss_sp - 1 < stack.ss_size;
	stack.ss_flags |= !stack.ss_size ? SS_DISABLE : is_on_it ? SS_ONSTACK : 0;
	return stack;
}

static int64_t stack_set(struct thread *thread, const stack_t *stack)
{
	enum {
		SMALLEST = 2048
	};
	unsigned mode = (unsigned)stack->ss_flags & ~AUTO_DISARM;
	if (stack_seen_from(thread, thread->regs[RSP]).ss_flags & SS_ONSTACK)
		return -EPERM;
	if (mode > SS_DISABLE || (mode != SS_DISABLE && stack->ss_size < SMALLEST))
		return mode > SS_DISABLE ? -EINVAL : -ENOMEM;
	thread->signal_stack =
		mode == SS_DISABLE ? (stack_t){}
				   : (stack_t){ stack->ss_sp, (int)((unsigned)stack->ss_flags & AUTO_DISARM),
						stack->ss_size };
	return 0;
}

int64_t signals_stack(struct thread *thread)
{
	const uint64_t *regs = thread->regs;
	stack_t before = stack_seen_from(thread, regs[RSP]);
	stack_t requested;
	if (regs[RDI] && !system_read_guest(&requested, regs[RDI], sizeof(requested)))
		return -EFAULT;
	int64_t result = regs[RDI] ? stack_set(thread, &requested) : 0;
	if (!result && regs[RSI] && !system_write_guest(regs[RSI], &before, sizeof(before)))
		return -EFAULT;
	return result;
}

// The description has the magic number, the size with the closing magic number, the features, and the size.
static void vectors_save(const struct thread *thread, uint8_t *area)
{
	const uint32_t *description = thread->vector_description;
	if (description[0] == VECTOR_MAGIC) {
		memset(area + 512, 0, 64);
		__asm__ volatile("xsave64 (%0)"
				 :
				 : "r"(area), "a"(description[2]), "d"(description[3])
				 : "memory");
		memcpy(area + description[4], &(uint32_t){ VECTOR_END_MAGIC }, 4);
	} else {
		__asm__ volatile("fxsave64 (%0)" : : "r"(area) : "memory");
	}
	memcpy(area + DESCRIPTION_AT, description, sizeof(thread->vector_description));
	__asm__ volatile("fninit; ldmxcsr %0" : : "m"((uint32_t){ 0x1f80 }));
}

// Returns false where the kernel's sigreturn would find the area invalid.
static bool vectors_restore(uint8_t *area)
{
	const uint32_t *description = (const uint32_t *)(area + DESCRIPTION_AT);
	if ((uint64_t)area % 16 || !system_can_read((uint64_t)area, 512))
		return false;
	if (description[0] != VECTOR_MAGIC) {
		__asm__ volatile("fxrstor64 (%0)" : : "r"(area) : "memory");
		return true;
	}
	if ((uint64_t)area % 64 || !system_can_read((uint64_t)area, description[4]))
		return false;
	area[512] |= 3; // the handler may have changed the x87 and SSE registers
	__asm__ volatile("xrstor64 (%0)" : : "r"(area), "a"(description[2]), "d"(description[3]) : "memory");
	return true;
}

// Returns false if there is no room on the stack.
static bool frame_push(struct thread *thread, const struct pending_signal *pending,
		       const struct kernel_action *action, uint64_t pc, uint64_t mask)
{
	uint64_t *regs = thread->regs, top = regs[RSP] - RED_ZONE_BYTES;
	stack_t stack = stack_seen_from(thread, regs[RSP]);
	if (action->flags & SA_ONSTACK && !(stack.ss_flags & (SS_ONSTACK | SS_DISABLE)))
		top = (uint64_t)stack.ss_sp + stack.ss_size;
	uint64_t vectors =
		(top -
		 (thread->vector_description[0] == VECTOR_MAGIC ? thread->vector_description[1] : 512)) &
		-UINT64_C(64);
	struct frame *frame = (struct frame *)(((vectors - sizeof(*frame)) & -UINT64_C(16)) - 8);
	if (!system_can_write((uint64_t)frame, top - (uint64_t)frame))
		return false;
	*frame = (struct frame){ action->restorer,
				 { .flags = 7, .stack = stack, .mask = mask },
				 pending->info };
	if ((unsigned)stack.ss_flags & AUTO_DISARM)
		thread->signal_stack = (stack_t){};
	mcontext_t *machine = &frame->context.machine;
	for (size_t reg = 0; reg < COUNT_OF(context_position); reg++)
		machine->gregs[context_position[reg]] = (greg_t)regs[reg];
	machine->gregs[REG_RIP] = (greg_t)pc;
	machine->gregs[REG_EFL] = (greg_t)thread->flags;
	machine->gregs[REG_CSGSFS] = (greg_t)USER_DATA_SELECTOR << 48 | USER_CODE_SELECTOR;
	machine->gregs[REG_ERR] = (greg_t)pending->error;
	machine->gregs[REG_TRAPNO] = (greg_t)pending->trap;
	machine->gregs[REG_OLDMASK] = (greg_t)mask;
	machine->gregs[REG_CR2] = (greg_t)pending->fault_address;
	machine->fpregs = (void *)vectors;
	*thread_shadow(thread, (uint64_t)&frame->context) = (struct shadow){ 0, thread->counts->node };
	vectors_save(thread, (uint8_t *)vectors);
	if ((uint64_t)frame->info.si_addr - CACHE_BASE < CACHE_BYTES && is_fault(&frame->info))
		frame->info.si_addr = (void *)pc;
	if (frame->info.si_signo == SIGSYS && frame->info.si_code > 0)
		frame->info.si_call_addr = (void *)pc;
	regs[RSP] = (uint64_t)frame;
	regs[RDI] = (uint64_t)pending->info.si_signo;
	regs[RSI] = (uint64_t)&frame->info;
	regs[RDX] = (uint64_t)&frame->context;
	regs[RAX] = 0;
	thread->flags &= ~(uint64_t)DIRECTION_FLAG;
	*thread_shadow(thread, regs[RSP]) = (struct shadow){}; // the way back counts as the handler's
	return true;
}

// Every signal must be blocked, with the program's mask in `mask_before_pending`.
static void deliver_pending(struct thread *thread, uint64_t pc)
{
	// `mask` is to be restored when a handler returns, and `running_mask` is what the handler adds to.
	uint64_t mask = thread->mask_before_pending,
		 running_mask = thread->has_syscall_mask ? thread->syscall_mask : mask;
	thread->has_syscall_mask = false;
	enum arrival arrival = ARRIVE_INSIDE;
	// A fault comes last, and must be first to take the registers.
	while (thread->pending_count) {
		const struct pending_signal *pending = &thread->pending[--thread->pending_count];
		int signal = pending->info.si_signo;
		if (world_is_stop_signal(&pending->info))
			continue;
		const struct kernel_action taken = take_action(thread->group, signal), *action = &taken;
		if (has_handler(action) && !(is_fault(&pending->info) && mask & BIT(signal))) {
			if (!frame_push(thread, pending, action, pc, mask))
				die(thread, SIGSEGV, &pending->info, pc);
			mask = running_mask |= action->mask | (action->flags & SA_NODEFER ? 0 : BIT(signal));
			pc = action->handler;
			arrival = ARRIVE_BY_JUMP;
			thread->site = 0;
		} else if (is_fault(&pending->info) ||
			   (ALWAYS_WATCHED & BIT(signal) && action->handler == (uint64_t)SIG_DFL)) {
			die(thread, signal, &pending->info, pc);
		} else if (action->handler == (uint64_t)SIG_DFL) { // its handler has just been taken away
			raise_in_thread(signal);
		}
	}
	world_poll(thread);
	if (thread->group->detach_reason)
		detach_thread(thread, pc, mask);
	if (cache_is_full())
		flush_code_cache(thread);
	// The thread may have waited at a safe point while another detached the process.
	if (thread->group->is_detached)
		detach_thread(thread, pc, mask);
	dispatch_to(thread, pc, arrival);
	signals_mask(mask);
}

// Blocks every signal, and keeps the program's mask unless a pending signal has already.
static void block_signals(struct thread *thread)
{
	uint64_t mask = signals_mask(UINT64_MAX);
	if (!thread->pending_count)
		thread->mask_before_pending = mask;
}

void signals_resume_at(struct thread *thread, uint64_t pc)
{
	block_signals(thread);
	deliver_pending(thread, pc);
}

void signals_request_stop(struct thread *thread)
{
	block_signals(thread);
	if (!thread->pending_count)
		thread->pending[thread->pending_count++] =
			(struct pending_signal){ .info = world_make_stop_signal() };
	signals_mask(~FAULTS);
}

bool signals_cancel_stop(struct thread *thread)
{
	if (thread->pending_count != 1 || !world_is_stop_signal(&thread->pending->info))
		return false;
	thread->pending_count = 0;
	signals_mask(thread->mask_before_pending);
	return true;
}

void signals_resume_stopped(struct thread *thread)
{
	struct thread_stop stopped = thread->stopped;
	const struct counts_block *block = &translator.process->blocks[stopped.block];
	struct counts_thread *counts = thread->counts;
	uint64_t pc = counts_step_pc(translator.process, block, stopped.step);
	counts->unassigned += (uint64_t)(block->debt - (stopped.is_counted ? block->paid : 0)) + stopped.step;
	system_lock();
	if (stopped.is_counted && stopped.step < block->step_count) {
		counts->runs[cache_part(stopped.block, stopped.step, block->step_count - stopped.step)]--;

	} else if (!stopped.is_counted && stopped.step) {
		counts->runs[cache_part(stopped.block, 0, stopped.step)]++;
	}
	system_unlock();
	signals_resume_at(thread, pc);
}

void signals_raise_fault(struct thread *thread, uint64_t pc)
{
	enum {
		PAGE_FAULT = 14,
		USER_FETCH = 0x14
	};
	block_signals(thread);
	struct pending_signal fault = { .info = { .si_signo = SIGSEGV, .si_code = SEGV_MAPERR },
					.error = USER_FETCH,
					.trap = PAGE_FAULT,
					.fault_address = pc };
	system_lock();
	const struct address_range *range = address_map_find(pc);
	if (range && range->flags & PROT_EXEC && !system_can_read(pc, 1)) // past the end of its file
		fault.info = (siginfo_t){ .si_signo = SIGBUS, .si_code = BUS_ADRERR };
	else if (range)
		fault.info.si_code = SEGV_ACCERR;
	system_unlock();
	fault.info.si_addr = (void *)pc;
	thread->pending_count = (uint32_t)min_u64(thread->pending_count + 1, MAX_PENDING_SIGNALS);
	thread->pending[thread->pending_count - 1] = fault;
	deliver_pending(thread, pc);
}

void signals_return(struct thread *thread)
{
	struct frame *frame = (struct frame *)(thread->regs[RSP] - 8);
	if (!system_can_read((uint64_t)frame, sizeof(*frame)))
		die(thread, SIGSEGV, &(siginfo_t){ .si_signo = SIGSEGV }, 0);
	signals_mask(UINT64_MAX);
	const mcontext_t *machine = &frame->context.machine;
	for (size_t reg = 0; reg < COUNT_OF(context_position); reg++)
		thread->regs[reg] = (uint64_t)machine->gregs[context_position[reg]];
	thread->flags = (thread->flags & ~(uint64_t)CHANGEABLE_FLAGS) |
			((uint64_t)machine->gregs[REG_EFL] & CHANGEABLE_FLAGS);
	if (machine->gregs[REG_EFL] & TRAP_FLAG) {
		thread->flags |= TRAP_FLAG;
		detach_request(thread, SINGLE_STEPS_ITSELF);
	}
	if (machine->fpregs && !vectors_restore((uint8_t *)machine->fpregs))
		die(thread, SIGSEGV, &(siginfo_t){ .si_signo = SIGSEGV }, 0);
	stack_set(thread, &frame->context.stack);
	contexts_switch(thread, thread_shadow(thread, (uint64_t)&frame->context)->node);
	thread->mask_before_pending = frame->context.mask;
	deliver_pending(thread, (uint64_t)machine->gregs[REG_RIP]);
}
