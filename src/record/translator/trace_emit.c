// The code that writes the trace. It changes the flags only where they are dead.
#include "record/translator/emit.h"
#include "record/translator/trace.h"

#define ENTRY_BYTES ((int32_t)sizeof(struct trace_entry))
#define TAG_AT ((int32_t)offsetof(struct trace_entry, tag))
#define OP_LOAD_ADDRESS 0x8d

// How far the trace's end is past r11.
static int32_t written;
// TRACE_FIRST, while the block's first access is still to come.
static unsigned first_mark;

static const struct trace_settings *settings(void)
{
	return &translator.pool->settings.trace;
}

static void operand_emit(unsigned reg, struct address address)
{
	bool has_base = address.base != NO_REGISTER,
	     is_short = has_base && address.offset == (int8_t)address.offset;
	unsigned mode = !has_base ? 0 : is_short ? 0x40 : 0x80, base = has_base ? address.base & 7U : 5;
	if (has_base && base != RSP && address.index == NO_REGISTER)
		EMIT((uint8_t)(mode | (reg & 7) << 3 | base));
	else
		EMIT((uint8_t)(mode | (reg & 7) << 3 | 4),
		     (uint8_t)((unsigned)address.shift << 6 |
			       (address.index == NO_REGISTER ? (unsigned)RSP : address.index & 7U) << 3 |
			       base));
	emit_bytes(&address.offset, is_short ? 1 : 4);
}

static void instruction_emit(unsigned opcode, unsigned reg, struct address address)
{
	EMIT((uint8_t)(0x40 | (opcode & WIDE ? 8 : 0) | reg >> 3 << 2 | (address.index & 8) >> 2 |
		       (address.base & 8) >> 3),
	     (uint8_t)opcode);
	operand_emit(reg, address);
}

static struct address in_trace(int32_t offset)
{
	return (struct address){ written + offset, R11, NO_REGISTER };
}

static void u32_put(int32_t offset, uint32_t value)
{
	instruction_emit(OP_STORE_IMMEDIATE, 0, in_trace(offset));
	emit_u32(value);
}

static void register_put(int32_t offset, enum reg reg)
{
	instruction_emit(OP_STORE | WIDE, reg, in_trace(offset));
}

static void constant_put(uint64_t value)
{
	if ((int64_t)value == (int32_t)value) {
		instruction_emit(OP_STORE_IMMEDIATE | WIDE, 0, in_trace(0));
		emit_u32((uint32_t)value);
	} else {
		emit_load_u64(R10, value);
		register_put(0, R10);
	}
}

void trace_emit_settle(void)
{
	if (written)
		instruction_emit(OP_LOAD_ADDRESS | WIDE, R11, in_trace(0));
	written = 0;
}

// Ends an entry, or something larger. Distances stay within a byte.
static void advance(int32_t size)
{
	written += size;
	if (written + ENTRY_BYTES > INT8_MAX)
		trace_emit_settle();
}

static void tag_put(uint32_t id, unsigned kind)
{
	u32_put(TAG_AT, trace_tag(id, kind));
	advance(ENTRY_BYTES);
}

static int32_t slot_of(enum reg reg)
{
	return IN_THREAD(regs) + 8 * (int32_t)reg;
}

static bool is_taken(uint8_t reg)
{
	return reg == R10 || reg == R11;
}

// Up to three parts of an address are in memory. The first goes to r10, and the others borrow a register.
static void address_put(const struct access *access)
{
	struct address address = access->address;
	if (access->is_absolute) {
		constant_put(access->absolute);
		return;
	}
	if (!address.offset && address.index == NO_REGISTER && address.base != NO_REGISTER &&
	    !is_taken(address.base) && !access->uses_fs && !access->is_short) {
		register_put(0, address.base);
		return;
	}
	enum reg spare = address.base == RAX || address.index == RAX
				 ? address.base == RCX || address.index == RCX ? RDX : RCX
				 : RAX;
	bool starts_with_fs = access->uses_fs && address.base == NO_REGISTER && !is_taken(address.index) &&
			      !access->is_short,
	     adds_fs = access->uses_fs && !starts_with_fs,
	     has_both = is_taken(address.base) && is_taken(address.index);
	if (has_both || adds_fs)
		emit_gs(OP_STORE | WIDE, spare, NO_BASE, IN_THREAD(spills));
	if (is_taken(address.index)) {
		emit_gs(OP_LOAD | WIDE, has_both ? spare : R10, NO_BASE, slot_of(address.index));
		address.index = has_both ? (uint8_t)spare : R10;
	}
	if (is_taken(address.base) || starts_with_fs) {
		emit_gs(OP_LOAD | WIDE, R10, NO_BASE,
			starts_with_fs ? IN_THREAD(fs_base) : slot_of(address.base));
		address.base = R10;
	}
	instruction_emit(OP_LOAD_ADDRESS | (access->is_short ? 0 : WIDE), R10, address);
	if (adds_fs) {
		emit_gs(OP_LOAD | WIDE, spare, NO_BASE, IN_THREAD(fs_base));
		instruction_emit(OP_LOAD_ADDRESS | WIDE, R10, (struct address){ 0, R10, (uint8_t)spare });
	}
	if (has_both || adds_fs)
		emit_gs(OP_LOAD | WIDE, spare, NO_BASE, IN_THREAD(spills));
	register_put(0, R10);
}

static void access_emit(const struct access *access, uint32_t id)
{
	struct counts_step *step = &translator.process->steps[id];
	unsigned class = access->kind & TRACE_CLASS;
	if (class == TRACE_PREFETCH && !settings()->has_memory)
		return;
	address_put(access);
	tag_put(id, access->kind | first_mark);
	first_mark = 0;
	if (class == TRACE_READ || class == TRACE_MODIFY)
		step->reads++;
	if (class == TRACE_WRITE || (class == TRACE_MODIFY && settings()->has_memory))
		step->writes++;
}

// The indices and the mask are stored before the instruction, which uses the mask up.
static void gather_emit(const struct instruction *in, uint32_t id)
{
	const struct gather *gather = &in->gather;
	trace_emit_settle();
	address_put(in->accesses);
	u32_put(TAG_AT, trace_tag(id, TRACE_GATHER));
	uint8_t length = (uint8_t)(gather->index_bytes / 32), upper = gather->index & 8 ? 0 : 0x80;
	if (gather->has_mask_register) // kmovw r10d, k; vmovdqu32 [r11 + ...], the indices
		EMIT(0xc5, 0x78, 0x93, (uint8_t)(0xd0 | gather->mask), 0x62,
		     (uint8_t)(upper | 0x41 | (gather->index & 16 ? 0 : 0x10)), 0x7e,
		     (uint8_t)(length << 5 | 8), 0x7f);
	else // vmovmskps or vmovmskpd r10d, the mask; vmovdqu
		EMIT(0xc4, gather->mask & 8 ? 0x41 : 0x61, (in->accesses->kind & 7) == 3 ? 0x7d : 0x7c, 0x50,
		     (uint8_t)(0xd0 | (gather->mask & 7)), 0xc4, upper | 0x41, (uint8_t)(0x7a | length << 2),
		     0x7f);
	EMIT((uint8_t)(0x83 | (gather->index & 7) << 3)); // a long distance, as AVX-512 scales a short one
	emit_u32(offsetof(struct trace_gather, narrow));
	instruction_emit(OP_STORE, R10, in_trace(offsetof(struct trace_gather, lanes)));
	u32_put(offsetof(struct trace_gather, lane_count),
		gather->lane_count | (uint32_t)gather->index_size << 8 | (uint32_t)gather->scale << 16 |
			(uint32_t)in->accesses->kind << 24);
	advance(sizeof(struct trace_gather));
}

// It is part of the trace only once trace_emit_repeat_end() has run.
static void repeat_emit(const struct instruction *in, uint32_t id)
{
	uint32_t shape = 0;
	for (const struct access *access = in->accesses; access < in->accesses + in->access_count; access++)
		shape |= 1U << (access->kind & 7) | 1U << (access->address.base == RSI			? 8
							   : (access->kind & TRACE_CLASS) == TRACE_READ ? 16
													: 24);
	trace_emit_settle();
	register_put(0, RCX);
	u32_put(TAG_AT, trace_tag(id, TRACE_REPEAT));
	register_put(offsetof(struct trace_repeat, source), RSI);
	register_put(offsetof(struct trace_repeat, target), RDI);
	u32_put(offsetof(struct trace_repeat, size), shape);
	u32_put(offsetof(struct trace_repeat, pc), (uint32_t)in->pc);
}

void trace_emit_repeat_end(void)
{
	if (!translator_traces)
		return;
	register_put(offsetof(struct trace_repeat, count_after), RCX);
	register_put(offsetof(struct trace_repeat, source_after), RSI);
	register_put(offsetof(struct trace_repeat, target_after), RDI);
	written = sizeof(struct trace_repeat);
	trace_emit_settle();
}

static uint64_t fetched(uint64_t pc)
{
	int shift = settings()->fetch_shift;
	return shift < 0 ? pc >> -shift : pc << shift;
}

// A fetch of the line that is already the newest in its set makes no entry. That is most of them.
static void fetch_emit(const struct instruction *in, uint64_t pc, uint32_t id, unsigned kind)
{
	uint64_t line = pc / settings()->code_line_bytes;
	uint32_t name = (uint32_t)(line ^ line >> 32) | 1U << 31, back = 0;
	int32_t newest =
		IN_THREAD(newest_code) +
		4 * (int32_t)(line % min_u64(settings()->code_sets, COUNT_OF(thread_self()->newest_code)));
	if (decode_flags_are_dead(in->pc, false)) {
		emit_gs(OP_IMMEDIATE, 7, NO_BASE, newest); // cmp
		emit_u32(name);
		EMIT(0x74, 0);
		back = emit_here();
	}
	emit_gs_store_u32(newest, name);
	constant_put(~fetched(pc));
	u32_put(TAG_AT, trace_tag(id, kind));
	if (!back) {
		advance(ENTRY_BYTES);
		return;
	}
	instruction_emit(OP_LOAD_ADDRESS | WIDE, R11, (struct address){ ENTRY_BYTES, R11, NO_REGISTER });
	*(uint8_t *)emit_address(back - 1) = (uint8_t)(emit_here() - back);
}

// Code is fetched again only where it enters another line.
static void fetches_emit(const struct instruction *in, uint32_t id, bool is_first,
			 const struct instruction *stub)
{
	uint64_t last = in->pc + in->size - 1;
	if (is_first)
		fetch_emit(in, in->pc, id, TRACE_BLOCK);
	if ((last ^ (in->pc - !is_first)) >= settings()->code_line_bytes)
		fetch_emit(in, last, id, TRACE_FETCH);
	if (stub)
		fetch_emit(in, stub->pc, id, TRACE_FETCH);
}

static void branch_emit(const struct instruction *in, uint32_t id)
{
	u32_put(0, (uint32_t)in->pc);
	EMIT(0x41, 0x0f, 0x90 | (in->opcode & 15)); // setcc
	operand_emit(0, in_trace(4));
	tag_put(id, TRACE_BRANCH);
}

void trace_emit_block(const struct instruction *steps, uint32_t count, uint32_t first_id)
{
	if (!settings()->has_memory)
		return;
	const struct instruction *in = steps;
	while (in + 1 < steps + count && !in->access_count)
		in++;
	first_mark =
		in->access_count && in->kind != KIND_REPEATED && !in->gather.lane_count ? TRACE_FIRST : 0;
	if (first_mark)
		return;
	constant_put(UINT64_MAX);
	tag_put(first_id, TRACE_BLOCK);
}

void trace_emit_step(const struct instruction *in, uint32_t id, bool is_first, const struct instruction *stub)
{
	if (!translator_traces)
		return;
	if (settings()->has_memory)
		memcpy(translator.process->code[id], in->bytes,
		       min_u64(in->size, ARCH_INSTRUCTION_MAX_BYTES));
	if (settings()->has_branches && in->kind == KIND_BRANCH)
		branch_emit(in, id);
	if (settings()->has_accesses && !settings()->has_memory)
		fetches_emit(in, id, is_first, stub);
	if (in->kind == KIND_REPEATED)
		repeat_emit(in, id);
	else if (settings()->has_accesses && in->gather.lane_count)
		gather_emit(in, id);
	else if (settings()->has_accesses)
		for (const struct access *access = in->accesses; access < in->accesses + in->access_count;
		     access++)
			access_emit(access, id);
	if (stub && settings()->has_accesses)
		access_emit(stub->accesses, id);
}

void trace_emit_indirect(const struct instruction *in, uint32_t id)
{
	if (!settings()->has_branches)
		return;
	register_put(0, RAX);
	u32_put(6, (uint32_t)in->pc); // the tag then takes the upper half
	tag_put(id, TRACE_INDIRECT);
	trace_emit_settle();
}

void trace_emit_result(void)
{
	if (settings()->has_memory)
		register_put(0, RAX);
}

// A node is a multiple of 8, so 32 times it has room for the kind.
void trace_emit_context(enum trace_kind kind, enum reg node)
{
	if (!translator_traces || translator.pool->settings.is_flat)
		return;
	instruction_emit(OP_LOAD_ADDRESS, R10, (struct address){ 0, NO_REGISTER, (uint8_t)node, 2 });
	instruction_emit(OP_LOAD_ADDRESS, R10, (struct address){ (int32_t)kind, NO_REGISTER, R10, 3 });
	instruction_emit(OP_STORE, R10, in_trace(TAG_AT));
	written += ENTRY_BYTES;
	trace_emit_settle();
}

// posix_memalign() answers in memory, so its return is made to come to the translator.
void trace_emit_allocation(uint64_t pc)
{
	enum allocator allocator = settings()->has_memory ? modules_allocator(pc) : ALLOCATOR_NONE;
	if (allocator == ALLOCATOR_NONE)
		return;
	register_put(0, RSP);
	tag_put(0, TRACE_ALLOCATE);
	register_put(0, allocator == ALLOCATOR_POSIX ? RDX : allocator == ALLOCATOR_FIRST ? RDI : RSI);
	written += ENTRY_BYTES;
	if (allocator == ALLOCATOR_PRODUCT)
		register_put(0, RDI);
	else
		constant_put(1);
	written += ENTRY_BYTES;
	trace_emit_settle();
	if (allocator != ALLOCATOR_POSIX)
		return;
	emit_gs(OP_STORE | WIDE, RDI, NO_BASE, IN_THREAD(result_at));
	emit_gs(OP_STORE | WIDE, RSP, NO_BASE, IN_THREAD(result_sp));
	emit_gs(OP_STORE_IMMEDIATE, 0, SHADOW, offsetof(struct shadow, landing));
	emit_u32(0);
}

void trace_emit_check(bool keeps_flags)
{
	if (!translator_traces)
		return;
	trace_emit_settle();
	emit_spill(keeps_flags);
	if (keeps_flags)
		emit_flags_save();
	EMIT(0x41, 0xf7, 0xc3); // test r11d
	emit_u32(TRACE_CHUNK_BYTES - TRACE_FULL_BYTES);
	uint32_t end = emit_branch(IF_NOT_ZERO, 0);
	emit_patch(end, emit_cold_exit((struct exit){ .kind = EXIT_FULL, .place = end }));
	if (keeps_flags)
		emit_flags_restore();
	emit_unspill(keeps_flags);
}

void trace_emit_lend(const struct instruction *in)
{
	if (!translator_traces)
		return;
	if (in->registers_named >> R11 & 1)
		emit_gs(OP_STORE | WIDE, R11, NO_BASE, IN_COUNTS(ring.end));
	for (enum reg reg = R10; reg <= R11; reg++)
		if (in->registers_named >> reg & 1)
			emit_gs(OP_LOAD | WIDE, reg, NO_BASE, slot_of(reg));
}

void trace_emit_reclaim(const struct instruction *in)
{
	if (!translator_traces)
		return;
	for (enum reg reg = R10; reg <= R11; reg++)
		if (in->registers_changed >> reg & 1)
			emit_gs(OP_STORE | WIDE, reg, NO_BASE, slot_of(reg));
	if (in->registers_named >> R11 & 1)
		emit_gs(OP_LOAD | WIDE, R11, NO_BASE, IN_COUNTS(ring.end));
}
