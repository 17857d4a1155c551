// The sequences that translated code is made of.
//
// Counting. Each block adds one to its own counter. Instructions are also summed in `unassigned`, which a
// call or a return moves to the current context's node. Most blocks leave that sum alone: each is reached
// with a fixed `debt`, the instructions run but not yet added, and passes on a larger one. A block pays
// (`paid`) only where its successor's debt is already settled, as at a loop's end or a call.
//
// Calls and returns are real ones, so the processor predicts them. A call pushes the program's return
// address, and then its own, a place in the cache, which the callee takes off again. That place and the
// caller's node go in the stack's shadow, which gs:[esp] reaches without a register. A `ret` goes to the
// place, and the code there checks that the program meant it. There is no shadow stack pointer to get wrong,
// so longjmp and coroutines need no care.
//
// The callee does the work of a call, so direct, indirect and tail calls are all alike.
#include "record/translator/emit.h"

#include "record/translator/trace.h"

struct emitter emitter;

void emit_swap(void)
{
	uint8_t *at = emitter.at;
	emitter.at = emitter.other;
	emitter.other = at;
}

void emit_gs(unsigned opcode, unsigned reg, int base, int32_t offset)
{
	EMIT(0x65);
	if (base == SHADOW)
		EMIT(0x67);
	if (opcode & WIDE)
		EMIT(reg < R8 ? 0x48 : 0x4c);
	EMIT((uint8_t)opcode);
	reg %= 8;
	if (base == SHADOW) {
		EMIT((uint8_t)(0x44 | reg << 3), 0x24, (uint8_t)offset);
		return;
	}
	if (base == NO_BASE)
		EMIT((uint8_t)(0x04 | reg << 3), 0x25);
	else
		EMIT((uint8_t)(0x80 | reg << 3 | (unsigned)base));
	emit_u32((uint32_t)offset);
}

void emit_gs_store_u32(int32_t offset, uint32_t value)
{
	emit_gs(OP_STORE_IMMEDIATE, 0, NO_BASE, offset);
	emit_u32(value);
}

void emit_gs_store_u64(int32_t offset, uint64_t value)
{
	if (fits_32(value)) {
		emit_gs(OP_STORE_IMMEDIATE | WIDE, 0, NO_BASE, offset);
		emit_u32((uint32_t)value);
		return;
	}
	emit_gs_store_u32(offset, (uint32_t)value);
	emit_gs_store_u32(offset + 4, (uint32_t)(value >> 32));
}

void emit_load_u64(enum reg reg, uint64_t value)
{
	EMIT(reg < R8 ? 0x48 : 0x49, (uint8_t)(0xb8 + reg % 8));
	emit_bytes(&value, sizeof(value));
}

static void spill_move(unsigned opcode, enum reg reg)
{
	emit_gs(opcode | WIDE, reg, NO_BASE, IN_THREAD(spills) + 8 * (int32_t)reg);
}

void emit_spill(unsigned count)
{
	for (enum reg reg = RAX; reg < count; reg++)
		spill_move(OP_STORE, reg);
}

void emit_unspill(unsigned count)
{
	for (enum reg reg = RAX; reg < count; reg++)
		spill_move(OP_LOAD, reg);
}

void emit_flags_save(void)
{
	EMIT(0x9f, 0x0f, 0x90, 0xc0); // lahf; seto al
	emit_gs(OP_STORE, RAX, NO_BASE, IN_THREAD(saved_flags));
}

void emit_flags_restore(void)
{
	emit_gs(OP_LOAD, RAX, NO_BASE, IN_THREAD(saved_flags));
	EMIT(0x04, 0x7f, 0x9e); // add al, 127; sahf
}

void emit_avoid_line_split(uint32_t size)
{
	while (emit_here() % LINE_BYTES + size > LINE_BYTES)
		EMIT(0x90);
}

// A store is seen whole by other processors if it lies within one cache line.
uint32_t emit_branch(enum condition condition, uint32_t to)
{
	static const char *const no_ops[] = { "", "\x90", "\x66\x90", "\x0f\x1f\x00" };
	uint32_t padding = -(emit_here() + (condition < ALWAYS ? 2 : 1)) % 64;
	if (padding < COUNT_OF(no_ops))
		emit_bytes(no_ops[padding], padding);
	if (condition < ALWAYS)
		EMIT(0x0f, (uint8_t)(0x80 | condition));
	else
		EMIT(condition == ALWAYS ? 0xe9 : 0xe8);
	emit_u32(to - (emit_here() + 4));
	return emit_here();
}

void emit_patch(uint32_t end, uint32_t to)
{
	__asm__ volatile("movl %1, (%0)" : : "r"(emit_address(end - 4)), "r"(to - end) : "memory");
}

void emit_exit(struct exit exit)
{
	emit_gs_store_u32(IN_THREAD(exit), 0);
	uint8_t *record_place = emitter.at - 4;
	EMIT(0xe9);
	emit_u32((uint32_t)((uint64_t)switch_to_translator - (uint64_t)(emitter.at + 4)));
	memcpy(record_place, &(uint32_t){ emit_here() }, 4);
	emit_bytes(&exit, sizeof(exit));
}

uint32_t emit_cold_exit(struct exit exit)
{
	emit_swap();
	uint32_t place = emit_here();
	emit_exit(exit);
	emit_swap();
	return place;
}

static void rax_add(int32_t amount)
{
	if (amount == (int8_t)amount) {
		EMIT(0x48, 0x8d, 0x40, (uint8_t)amount); // lea rax, [rax + amount]
	} else {
		EMIT(0x48, 0x8d, 0x80);
		emit_u32((uint32_t)amount);
	}
}

static void add(int32_t offset, int32_t amount, bool keeps_flags)
{
	if (keeps_flags) {
		emit_gs(OP_LOAD | WIDE, RAX, NO_BASE, offset);
		rax_add(amount);
		emit_gs(OP_STORE | WIDE, RAX, NO_BASE, offset);
	} else if (amount == 1) {
		emit_gs(OP_INCREMENT | WIDE, 0, NO_BASE, offset);
	} else {
		emit_gs((amount == (int8_t)amount ? OP_SMALL_IMMEDIATE : OP_IMMEDIATE) | WIDE, 0, NO_BASE,
			offset);
		emit_bytes(&amount, amount == (int8_t)amount ? 1 : 4);
	}
}

void emit_count(uint32_t block, int32_t amount, bool keeps_flags)
{
	emit_spill(keeps_flags);
	if (block)
		add(IN_COUNTS(runs) + 8 * (int32_t)block, 1, keeps_flags);
	if (amount)
		add(IN_COUNTS(unassigned), amount, keeps_flags);
	emit_unspill(keeps_flags);
}

void emit_frame(void)
{
	EMIT(0x58, 0x89, 0xc0); // pop rax; mov eax, eax
	emit_gs(OP_LOAD, RCX, NO_BASE, IN_COUNTS(node));
	emit_gs(OP_STORE, RAX, SHADOW, offsetof(struct shadow, landing));
	emit_gs(OP_STORE, RCX, SHADOW, offsetof(struct shadow, node));
}

void emit_enter(uint32_t block, bool keeps_flags)
{
	if (translator.pool->settings.is_flat) {
		emit_unspill(2);
		return;
	}
	spill_move(OP_STORE, RDX);
	if (keeps_flags) {
		emit_gs(OP_STORE, RAX, NO_BASE, IN_THREAD(site));
		emit_flags_save();
		emit_gs(OP_LOAD, RAX, NO_BASE, IN_THREAD(site));
	}
	// The caller's node, in rcx, gets the instructions since the last call or return.
	emit_gs(OP_LOAD | WIDE, RDX, NO_BASE, IN_COUNTS(unassigned));
	emit_gs(OP_ADD_TO | WIDE, RDX, RCX, IN_NODE(self));
	emit_gs_store_u64(IN_COUNTS(unassigned), 0);
	emit_gs(OP_LOAD, RCX, RCX, IN_NODE(anchor));
	EMIT(0x8d, 0x94, 0x81); // lea edx, [rcx + 4 * rax + constant], as contexts_bucket() has it
	emit_u32(contexts_bucket(0, 0, block));
	EMIT(0x81, 0xe2); // and edx
	emit_u32(HASH_BYTES - 4);
	emit_gs(OP_LOAD, RDX, RDX, HASH_AT);

	uint32_t compare = emit_here();
	emit_swap();
	uint32_t miss = emit_here();
	emit_gs(OP_LOAD, RDX, RDX, IN_NODE(next));
	EMIT(0x85, 0xd2); // test edx, edx
	emit_branch(IF_NOT_ZERO, compare);
	emit_exit((struct exit){ .kind = EXIT_CONTEXT, .block = block, .place = compare });
	emit_swap();

	emit_gs(OP_COMPARE, RCX, RDX, IN_NODE(parent));
	emit_branch(IF_NOT_ZERO, miss);
	emit_gs(OP_COMPARE, RAX, RDX, IN_NODE(site));
	emit_branch(IF_NOT_ZERO, miss);
	emit_gs(OP_IMMEDIATE, 7, RDX, IN_NODE(callee)); // cmp
	emit_u32(block);
	emit_branch(IF_NOT_ZERO, miss);
	emit_gs(OP_INCREMENT | WIDE, 0, RDX, IN_NODE(calls));
	emit_gs(OP_STORE, RDX, NO_BASE, IN_COUNTS(node));
	trace_emit_context(TRACE_CONTEXT, RDX);
	if (keeps_flags)
		emit_flags_restore();
	emit_unspill(3);
}

// The landing finds the program's return address in rax. A function may return a result in the flags, so all
// arithmetic here is done by `lea`.
void emit_return(uint32_t block, int32_t debt)
{
	emit_spill(2);
	trace_emit_result();
	if (block)
		add(IN_COUNTS(runs) + 8 * (int32_t)block, 1, true);
	emit_gs(OP_LOAD, RCX, NO_BASE, IN_COUNTS(node));
	emit_gs(OP_STORE, RCX, NO_BASE, IN_THREAD(node_before_return));
	emit_gs(OP_LOAD | WIDE, RAX, RCX, IN_NODE(self));
	emit_gs(OP_LOAD | WIDE, RCX, NO_BASE, IN_COUNTS(unassigned));
	bool is_short = debt == (int8_t)debt;
	EMIT(0x48, 0x8d, is_short ? 0x44 : 0x84, 0x08); // lea rax, [rax + rcx + debt]
	emit_bytes(&debt, is_short ? 1 : 4);
	emit_gs(OP_LOAD, RCX, NO_BASE, IN_COUNTS(node));
	emit_gs(OP_STORE | WIDE, RAX, RCX, IN_NODE(self));
	emit_gs_store_u64(IN_COUNTS(unassigned), 0);
	emit_gs(OP_LOAD, RAX, SHADOW, offsetof(struct shadow, node));
	emit_gs(OP_LOAD, RCX, SHADOW, offsetof(struct shadow, landing));
	emit_gs(OP_STORE, RAX, NO_BASE, IN_COUNTS(node));
	trace_emit_context(TRACE_RETURN, RAX);
	EMIT(0x48, 0x8d, 0x05); // lea rax, [rip + the distance back to CACHE_BASE]
	emit_u32(-(emit_here() + 4));
	EMIT(0x48, 0x8d, 0x0c, 0x01);				    // lea rcx, [rcx + rax]
	EMIT(0x48, 0x8b, 0x04, 0x24, 0x48, 0x89, 0x0c, 0x24, 0xc3); // mov rax, [rsp]; mov [rsp], rcx; ret
}

// Place 0 deals with a return to anywhere else, where the flags may be live whatever they are here.
void emit_landing(uint64_t return_address)
{
	emit_check(return_address, 0);
	emit_unspill(2);
}

uint32_t emit_look_up(enum arrival arrival)
{
	EMIT(0x0f, 0xb7, 0xc8, 0xff, arrival == ARRIVE_BY_CALL ? 0x14 : 0x24,
	     0xcd); // movzx ecx, ax; call or jmp [table + 8 * rcx]
	emit_u32(arrival == ARRIVE_BY_CALL ? CALL_TABLE : JUMP_TABLE);
	return emit_here();
}

// `lea` and `jrcxz` compare without touching the flags.
void emit_check(uint64_t pc, uint32_t next)
{
	if (fits_32(pc)) {
		EMIT(0x48, 0x8d, 0x88); // lea rcx, [rax - pc]
		emit_u32((uint32_t)-pc);
	} else {
		emit_load_u64(RCX, -pc);
		EMIT(0x48, 0x8d, 0x0c, 0x01); // lea rcx, [rcx + rax]
	}
	EMIT(0xe3, 5, 0xe9);
	emit_u32(next - (emit_here() + 4));
}
