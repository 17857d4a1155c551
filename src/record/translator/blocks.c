// Translating one block: instructions up to the first that may go elsewhere. Most are copied as they are.
#include "record/translator/address_map.h"
#include "record/translator/emit.h"
#include "record/translator/trace.h"

#define MAX_STEPS 100
// The blocks that follow a branch or a call are translated with it, so that they lie in line.
#define MAX_RUN 16
#define STEP_CACHE_MASK 0x7ff

struct draft {
	uint32_t id;
	struct counts_block *block;
	struct instruction steps[MAX_STEPS];
	uint32_t count;
	uint64_t end;
	bool loads_stack_pointer;
	uint64_t stub_slot; // if the last step goes to a PLT stub, which jumps through this
	struct instruction stub;
};

// The debt with which the block that is being written is left.
static int32_t debt;

static void link_emit(enum condition condition, uint64_t pc, enum arrival arrival)
{
	uint32_t id = cache_find(pc), ready = cache_entry_ready(id, arrival);
	int32_t difference = ready ? debt - cache_entry_debt(id, arrival) : 0;
	if (difference && condition == ALWAYS)
		emit_count(0, difference, !decode_flags_are_dead(pc, false));
	uint32_t end = emit_branch(condition, ready);
	if (!ready || (difference && condition != ALWAYS))
		emit_patch(end, emit_cold_exit((struct exit){ .kind = EXIT_LINK,
							      .pc = pc,
							      .place = end,
							      .debt = debt,
							      .arrival = (uint8_t)arrival }));
}

// Says which block a tail call comes from.
static void site_emit(void)
{
	emit_gs_store_u32(IN_THREAD(site), emit_here() + 1);
}

// A jump to another function is a call. One to the start of the function at `from` is only a loop.
static bool is_tail_call(uint64_t from, uint64_t pc)
{
	return modules_is_entry(pc) && modules_entry_before(from) != pc && !modules_is_fragment(pc);
}

static void jump_emit(enum condition condition, uint64_t from, uint64_t pc)
{
	bool is_call = is_tail_call(from, pc);
	if (is_call || (modules_is_stub(pc) && !modules_is_stub(from)))
		site_emit();
	link_emit(condition, pc, is_call ? ARRIVE_BY_JUMP : ARRIVE_INSIDE);
}

// Copies an instruction. A RIP-relative operand becomes an absolute one or, beyond 2 GB, a borrowed register.
static uint8_t copy_emit(const struct instruction *in)
{
	const uint8_t *bytes = in->bytes;
	if (!in->is_relative) {
		emit_bytes(bytes, in->size);
		return 0;
	}
	bool is_near = fits_32(in->target) && in->size < ARCH_INSTRUCTION_MAX_BYTES;
	if (!is_near) {
		emit_gs(OP_STORE | WIDE, in->spare, NO_BASE, IN_THREAD(spills));
		emit_load_u64(in->spare, in->target);
	}
	uint8_t *start = emitter.at, reg = bytes[in->modrm_at] & 0x38;
	emit_bytes(bytes, in->modrm_at);
	if (in->extension_at != 0xff)
		start[in->extension_at] =
			(uint8_t)((start[in->extension_at] & ~in->extension_clear) | in->extension_set);
	if (is_near)
		EMIT(reg | 4, 0x25);
	else
		EMIT(0x80 | reg | in->spare);
	emit_u32(is_near ? (uint32_t)in->target : 0);
	emit_bytes(bytes + in->modrm_at + 5, in->size - in->modrm_at - 5U);
	if (!is_near)
		emit_gs(OP_LOAD | WIDE, in->spare, NO_BASE, IN_THREAD(spills));
	return is_near ? 0 : in->spare;
}

// Loads an indirect branch's target into rax.
static void target_load(const struct draft *draft, const struct instruction *in)
{
	if (draft->stub_slot || in->is_relative) {
		uint64_t slot = draft->stub_slot ?: in->target;
		EMIT(0x48, 0xa1);
		emit_bytes(&slot, sizeof(slot));
		return;
	}
	const uint8_t *bytes = in->bytes;
	if (in->uses_fs)
		EMIT(0x64);
	if (in->has_short_addresses)
		EMIT(0x67);
	EMIT(0x48 | (in->extension_at == 0xff ? 0 : bytes[in->extension_at] & 3), 0x8b,
	     bytes[in->modrm_at] & 0xc7);
	emit_bytes(bytes + in->modrm_at + 1, in->size - in->modrm_at - 1U);
}

static void target_emit(const struct draft *draft, const struct instruction *in)
{
	emit_spill(2);
	trace_emit_lend(in);
	target_load(draft, in);
	trace_emit_reclaim(in);
	trace_emit_indirect(draft->stub_slot ? &draft->stub : in,
			    draft->block->first_step + draft->count - 1);
}

static void call_emit(const struct draft *draft, const struct instruction *in)
{
	bool is_direct = in->kind == KIND_CALL && !draft->stub_slot;
	if (!is_direct)
		target_emit(draft, in);
	EMIT(0x68); // push
	emit_u32((uint32_t)draft->end);
	if (!fits_32(draft->end)) {
		EMIT(0xc7, 0x44, 0x24, 4); // mov dword [rsp + 4]
		emit_u32((uint32_t)(draft->end >> 32));
	}
	if (is_direct)
		link_emit(CALLING, in->target, ARRIVE_BY_CALL);
	else
		emit_look_up(ARRIVE_BY_CALL);
	emit_landing(draft->end);
}

// The block's counter is that of the instruction: one for each round, and one more if the count runs out.
static void repeat_emit(const struct draft *draft, const struct instruction *in, struct counts_step *step)
{
	emit_gs(OP_STORE | WIDE, RCX, NO_BASE, IN_THREAD(repeat_count));
	step->cache_size = (emit_here() - draft->block->first) & STEP_CACHE_MASK;
	copy_emit(in);
	trace_emit_repeat_end();
	emit_spill(3);
	emit_flags_save();
	EMIT(0x0f, in->target ? 0x94 : 0x95, 0xc2, 0x0f, 0xb6,
	     0xd2); // edx = whether a comparison would have ended it
	emit_gs(OP_LOAD | WIDE, RAX, NO_BASE, IN_THREAD(repeat_count));
	EMIT(in->has_short_addresses ? 0x40 : 0x48, 0x29, 0xc8); // sub rax, rcx
	if ((in->opcode & 0xf6) == 0xa6)			 // cmps and scas
		EMIT(0x74, 3, 0x48, 0x29, 0xd0);		 // jz past; sub rax, rdx
	emit_gs(OP_ADD_TO | WIDE, RAX, NO_BASE, IN_COUNTS(runs) + 8 * (int32_t)draft->id);
	emit_gs(OP_ADD_TO | WIDE, RAX, NO_BASE, IN_COUNTS(unassigned));
	emit_flags_restore();
	emit_unspill(3);
}

static void short_branch_emit(const struct instruction *in)
{
	emit_bytes(in->bytes, in->size - 1U);
	EMIT(2, 0xeb, 0);
	uint8_t *past = emitter.at;
	jump_emit(ALWAYS, in->pc, in->target);
	past[-1] = (uint8_t)(emitter.at - past);
}

// Has the translator carry out the block's last instruction.
static void emit_emulation(const struct draft *draft, enum exit_kind kind)
{
	uint32_t end = emit_branch(ALWAYS, 0);
	emit_patch(end, emit_cold_exit((struct exit){
				.kind = (uint8_t)kind, .pc = draft->end, .place = end, .block = draft->id }));
}

// A `ret` has registers spilled already, so it can count its block without touching the flags.
static bool is_counted_by_return(const struct draft *draft)
{
	const struct instruction *counted = &draft->steps[draft->block->counted_step];
	return counted->kind == KIND_RETURN && !counted->target;
}

// Returns whether the program may run on into the next instruction.
static bool step_emit(const struct draft *draft, const struct instruction *in, struct counts_step *step)
{
	switch ((enum kind)in->kind) {
	case KIND_PLAIN:
	case KIND_TRAP:
	case KIND_POP_FLAGS:
		trace_emit_lend(in);
		step->borrowed = copy_emit(in);
		trace_emit_reclaim(in);
		return true;
	case KIND_REPEATED:
		repeat_emit(draft, in, step);
		return true;
	case KIND_BRANCH:
		jump_emit(in->opcode & 15, in->pc, in->target);
		return true;
	case KIND_SHORT_BRANCH:
		short_branch_emit(in);
		return true;
	case KIND_CALL:
	case KIND_INDIRECT_CALL:
		step->borrowed = in->kind == KIND_CALL && !draft->stub_slot ? 0 : BORROWED_RAX_RCX;
		call_emit(draft, in);
		return true;
	case KIND_TRANSACTION: // it aborts at once, as it always may
		EMIT(0xb8, 0, 0, 0, 0);
		jump_emit(ALWAYS, in->pc, in->target);
		return false;
	case KIND_JUMP:
		if (!draft->stub_slot) {
			jump_emit(ALWAYS, in->pc, in->target);
			return false;
		}
		[[fallthrough]];
	case KIND_INDIRECT_JUMP:
		step->borrowed = BORROWED_RAX_RCX;
		target_emit(draft, in);
		if (!modules_is_stub(in->pc))
			site_emit();
		if (draft->loads_stack_pointer) // as longjmp and the unwinder of exceptions do
			emit_branch(ALWAYS, emitter.odd_jump);
		else
			emit_look_up(ARRIVE_BY_JUMP);
		return false;
	case KIND_RETURN:
		step->borrowed = BORROWED_RAX_RCX;
		if (!in->target) {
			emit_return(is_counted_by_return(draft) ? draft->id : 0, debt);
			return false;
		}
		emit_spill(2);
		emit_gs(OP_LOAD | WIDE, RCX, SHADOW, 0);
		EMIT(0x58, 0x48, 0x8d, 0xa4, 0x24); // pop rax; lea rsp, [rsp + what it pops]
		emit_u32((uint32_t)in->target);
		emit_gs(OP_STORE | WIDE, RCX, SHADOW, -8);
		emit_branch(ALWAYS, emitter.odd_jump);
		return false;
	case KIND_SYSCALL:
		emit_emulation(draft, EXIT_SYSCALL);
		return true;
	case KIND_CPUID:
		emit_emulation(draft, EXIT_CPUID);
		return true;
	case KIND_CLIENT_REQUEST:
		emit_emulation(draft, EXIT_CLIENT_REQUEST);
		return true;
	case KIND_INTERRUPT_RETURN:
		emit_emulation(draft, EXIT_INTERRUPT_RETURN);
		return false;
	default:
		EMIT(0x0f, 0x0b);
		return false;
	}
}

// Code that can change without a system call is compared with what was translated, each time it runs.
static void change_check_emit(const struct draft *draft)
{
	emit_swap();
	uint32_t changed = emit_here();
	emit_unspill(2);
	emit_exit((struct exit){ .kind = EXIT_CHANGED, .block = draft->id });
	emit_swap();
	emit_spill(2);
	uint64_t pc = draft->block->pc, size = draft->end - pc, width = size < 4 ? 1 : 4;
	uint8_t code[MAX_STEPS * DECODE_MAX_BYTES];
	for (const struct instruction *in = draft->steps; in < draft->steps + draft->count; in++)
		memcpy(code + (in->pc - pc), in->bytes, in->size);
	emit_load_u64(RAX, pc);
	for (uint64_t done = 0; done < size; done += width) {
		uint32_t offset = (uint32_t)min_u64(done, size - width), value = 0;
		memcpy(&value, code + offset, width);
		emit_bytes(width == 1 ? "\x0f\xb6\x88" : "\x8b\x88",
			   width == 1 ? 3 : 2); // ecx = [rax + offset]
		emit_u32(offset);
		EMIT(0x8d, 0x89); // lea ecx, [rcx - value]
		emit_u32(-value);
		EMIT(0xe3, 5, 0xe9); // jrcxz past; jmp
		emit_u32(changed - (emit_here() + 4));
	}
	emit_unspill(2);
}

// A program that single-steps itself cannot be translated. `popf` sets every flag, so these are free.
static void emit_trap_flag_check(const struct draft *draft)
{
	EMIT(POP_FLAGS_CHECK_OPCODE, 0x44, 0x24, 1, TRAP_FLAG >> 8); // test byte [rsp + 1]
	emit_branch(IF_NOT_ZERO, emit_cold_exit((struct exit){ .kind = EXIT_TRAP_FLAG, .block = draft->id }));
}

// A call through the PLT goes straight through the stub's slot. As in Callgrind, the stub counts for the
// caller.
static void stub_find(struct draft *draft, const struct instruction *last)
{
	struct instruction in;
	if ((last->kind != KIND_CALL && last->kind != KIND_JUMP) || !modules_is_stub(last->target) ||
	    !decode_whole(last->target, &in) || address_map_can_change(address_map_find(last->target)->flags))
		return;
	bool has_mark = in.size == 4 && memcmp(in.bytes, "\xf3\x0f\x1e\xfa", 4) == 0; // endbr64
	if ((has_mark && !decode_whole(in.pc + in.size, &in)) || in.kind != KIND_INDIRECT_JUMP ||
	    !in.is_relative)
		return;
	draft->stub_slot = in.target;
	draft->stub = in;
	draft->block->stub_count = 1 + has_mark;
}

static bool can_code_change(uint64_t address)
{
	const struct address_range *range = address_map_find_code(address);
	return range && address_map_can_change(range->flags);
}

// Whether `in`, in code that can change, might store into a later instruction of its own block.
static bool may_rewrite_block(const struct instruction *in)
{
	for (const struct access *access = in->accesses; access < in->accesses + in->access_count; access++) {
		unsigned class = access->kind & TRACE_CLASS;
		if (class != TRACE_WRITE && class != TRACE_MODIFY)
			continue;
		if (access->is_absolute)
			return access->absolute - in->pc < PAGE_BYTES;
		return access->address.base != RSP || address_map_find(in->pc)->flags & RANGE_MAIN_STACK;
	}
	return false;
}

// A `rep` and a `popf` each have a block of their own. A block lies in code that can change, or in code that
// cannot.
static void steps_decode(struct draft *draft, bool can_change)
{
	for (struct instruction *in = draft->steps; draft->count < MAX_STEPS; in++) {
		if ((draft->count && modules_is_entry(draft->end)) || !decode_whole(draft->end, in) ||
		    in->kind == KIND_UNSUPPORTED)
			return;
		if (draft->count && (in->kind == KIND_REPEATED || in->kind == KIND_POP_FLAGS ||
				     can_code_change(draft->end + in->size - 1) != can_change))
			return;
		draft->count++;
		draft->end += in->size;
		draft->loads_stack_pointer |= in->loads_stack_pointer;
		draft->block->has_pause |= in->is_pause;
		if (in->kind != KIND_PLAIN || (can_change && may_rewrite_block(in))) {
			stub_find(draft, in);
			return;
		}
	}
}

// The debt that the block should leave, given what it would leave without paying.
static int32_t debt_choose(const struct draft *draft, int32_t unpaid)
{
	const struct instruction *last = &draft->steps[draft->count - 1];
	if (last->kind == KIND_PLAIN || (last->kind == KIND_RETURN && !last->target))
		return unpaid;
	if ((last->kind != KIND_BRANCH && last->kind != KIND_JUMP) || draft->stub_slot ||
	    modules_is_entry(last->target))
		return 0;
	// A branch back is likely to be taken. One forward pays on a detour, if it must.
	uint32_t target = last->kind == KIND_JUMP || last->target <= last->pc ? cache_find(last->target) : 0;
	return target ? cache_entry_debt(target, ARRIVE_INSIDE) : unpaid;
}

// Every loop has a block that does not, and so has every stretch of code that leaves its page.
static bool only_goes_forward(const struct draft *draft)
{
	const struct instruction *last = &draft->steps[draft->count - 1];
	bool is_direct = last->kind == KIND_BRANCH || last->kind == KIND_JUMP || last->kind == KIND_CALL;
	uint64_t farthest = is_direct ? last->target : draft->end;
	return (is_direct || last->kind == KIND_PLAIN) && !draft->stub_slot && farthest >= draft->end &&
	       (farthest ^ draft->block->pc) < PAGE_BYTES;
}

static void emit_block_count(const struct draft *draft, bool keeps_flags)
{
	if (!is_counted_by_return(draft))
		emit_count(draft->id, draft->block->paid, keeps_flags);
}

static void steps_emit(struct draft *draft, bool *runs_on)
{
	struct counts_block *block = draft->block;
	uint32_t counted = 0;
	while (counted < draft->count && !decode_kills_flags(&draft->steps[counted]))
		counted++;
	bool keeps_flags = false;
	if (counted == draft->count) {
		const struct instruction *last = &draft->steps[--counted];
		keeps_flags = !decode_flags_are_dead(last->pc, false);
	}
	block->counted_step = (uint8_t)counted;
	int32_t unpaid = debt + (int32_t)draft->count + block->stub_count;
	debt = debt_choose(draft, unpaid);
	block->paid = unpaid - debt;
	for (uint32_t i = 0; i < draft->count; i++) {
		struct counts_step *step = &translator.process->steps[block->first_step + i];
		uint32_t start = emit_here();
		bool is_last = i + 1 == draft->count;
		*step = (struct counts_step){ .size = draft->steps[i].size & 31U, .is_last = is_last };
		if (i == counted)
			emit_block_count(draft, keeps_flags);
		if (i == counted && !only_goes_forward(draft))
			trace_emit_check(keeps_flags);
		if (!i)
			trace_emit_block(draft->steps, draft->count, block->first_step);
		trace_emit_step(&draft->steps[i], block->first_step + i, !i,
				is_last && draft->stub_slot ? &draft->stub : NULL);
		if (is_last)
			trace_emit_settle();
		*runs_on = step_emit(draft, &draft->steps[i], step);
		if (!block->repeats)
			step->cache_size = (emit_here() - start) & STEP_CACHE_MASK;
	}
}

// Returns the address that it runs on into, or 0.
static uint64_t block_translate(uint64_t pc)
{
	static struct draft draft;
	draft.id = cache_block_add(pc);
	struct counts_block *block = draft.block = &translator.process->blocks[draft.id];
	bool can_change = can_code_change(pc);
	draft.count = 0;
	draft.end = pc;
	draft.loads_stack_pointer = false;
	draft.stub_slot = 0;
	steps_decode(&draft, can_change);
	block->step_count = (uint8_t)draft.count;
	block->repeats = draft.count && draft.steps->kind == KIND_REPEATED;
	block->is_entry = modules_is_entry(pc);
	debt = block->debt = block->is_entry ? 0 : debt;
	if (block->is_entry) {
		emit_spill(2);
		emit_frame();
		emit_enter(draft.id, !decode_flags_are_dead(pc, true));
		trace_emit_allocation(pc);
	}
	// Other threads may be running such a block when its start is replaced.
	if (can_change)
		emit_avoid_line_split(sizeof(uint64_t));
	block->body = emit_here();
	if (block->is_entry && modules_trigger(pc)) {
		uint32_t end = emit_branch(ALWAYS, 0);
		emit_patch(end, emit_cold_exit((struct exit){
					.kind = EXIT_TRIGGER, .block = draft.id, .place = end }));
	}
	if (draft.count && can_change)
		change_check_emit(&draft);
	if (draft.count && draft.steps->kind == KIND_POP_FLAGS)
		emit_trap_flag_check(&draft);
	block->first = emit_here();
	bool runs_on = false;
	if (draft.count)
		steps_emit(&draft, &runs_on);
	else
		emit_exit((struct exit){ .kind = EXIT_FAULT, .block = draft.id });
	cache_block_publish();
	return runs_on ? draft.end : 0;
}

uint32_t blocks_translate(uint64_t pc, int32_t first_debt)
{
	debt = first_debt;
	uint32_t first = translator.process->block_count;
	decode_begin();
	for (int run = 1; (pc = block_translate(pc)); run++) {
		if (run == MAX_RUN || !address_map_find_code(pc) || cache_find(pc) || modules_is_entry(pc)) {
			jump_emit(ALWAYS, pc - 1, pc);
			break;
		}
	}
	decode_end();
	return first;
}
