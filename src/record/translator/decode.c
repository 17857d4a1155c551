#include "record/translator/decode.h"

#include "record/translator/address_map.h"
#include "record/translator/operands.h"

#define MAX_LOOK_AHEAD 12

static ZydisDecoder decoder;
static typeof(&ZydisDecoderDecodeInstruction) decoder_run;
static typeof(&ZydisDecoderDecodeOperands) operands_decode;
static alignas(16) uint8_t vector_state[512];
static uint32_t saved_key_rights;
// Pages of code that were found readable. One past the end of its file is mapped, but is not.
static uint64_t readable_pages[4096];

void decode_init(void)
{
	const char *const names[] = { "ZydisDecoderInit", "ZydisDecoderDecodeInstruction",
				      "ZydisDecoderDecodeOperands", NULL };
	void *functions[3];
	if (!loader_own_library(translator.pool->decoder_path, names, functions))
		system_refuse(translator.pool->decoder_path, "the instruction decoder cannot be loaded");
	decoder_run = functions[1];
	operands_decode = functions[2];
	decode_begin();
	((typeof(&ZydisDecoderInit))functions[0])(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	decode_end();
}

// Zydis is built for SSE, whose instructions leave the upper parts of wider registers alone.
#define EACH_VECTOR(instruction) ".irp n,0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15\n" instruction "\n.endr"

static uint32_t exchange_key_rights(uint32_t rights)
{
	uint32_t old;
	__asm__ volatile("rdpkru" : "=a"(old) : "c"(0) : "rdx");
	__asm__ volatile("wrpkru" : : "a"(rights), "c"(0), "d"(0) : "memory");
	return old;
}

void decode_begin(void)
{
	if (translator.has_protection_keys)
		saved_key_rights = exchange_key_rights(0);
	__asm__ volatile(EACH_VECTOR("movaps %%xmm\\n, 16*\\n(%0)") : : "r"(vector_state) : "memory");
}

void decode_end(void)
{
	if (translator.has_protection_keys)
		exchange_key_rights(saved_key_rights);
	__asm__ volatile(EACH_VECTOR("movaps 16*\\n(%0), %%xmm\\n") : : "r"(vector_state) : "memory");
}

static enum kind kind_of(const ZydisDecodedInstruction *in)
{
	bool is_direct = in->raw.imm[0].is_relative, is_far = in->meta.branch_type == ZYDIS_BRANCH_TYPE_FAR;
	switch (in->mnemonic) {
	case ZYDIS_MNEMONIC_CALL:
		return is_far ? KIND_UNSUPPORTED : is_direct ? KIND_CALL : KIND_INDIRECT_CALL;
	case ZYDIS_MNEMONIC_JMP:
		return is_far ? KIND_UNSUPPORTED : is_direct ? KIND_JUMP : KIND_INDIRECT_JUMP;
	case ZYDIS_MNEMONIC_RET:
		return is_far ? KIND_UNSUPPORTED : KIND_RETURN;
	case ZYDIS_MNEMONIC_SYSCALL:
		return KIND_SYSCALL;
	case ZYDIS_MNEMONIC_CPUID:
		return KIND_CPUID;
	case ZYDIS_MNEMONIC_XBEGIN:
		return KIND_TRANSACTION;
	case ZYDIS_MNEMONIC_IRETQ:
		return KIND_INTERRUPT_RETURN;
	case ZYDIS_MNEMONIC_IRET:
	case ZYDIS_MNEMONIC_IRETD:
		return KIND_UNSUPPORTED;
	case ZYDIS_MNEMONIC_POPF:
	case ZYDIS_MNEMONIC_POPFQ:
		return KIND_POP_FLAGS;
	case ZYDIS_MNEMONIC_INT:
	case ZYDIS_MNEMONIC_INT3:
	case ZYDIS_MNEMONIC_UD2:
	case ZYDIS_MNEMONIC_HLT:
		return KIND_TRAP;
	default:
		if (is_direct)
			return (in->opcode & 0xfc) == 0xe0 ? KIND_SHORT_BRANCH : KIND_BRANCH;
		return in->attributes &
				       (ZYDIS_ATTRIB_HAS_REP | ZYDIS_ATTRIB_HAS_REPE | ZYDIS_ATTRIB_HAS_REPNE)
			       ? KIND_REPEATED
			       : KIND_PLAIN;
	}
}

// A shift by zero, and a `rep` of no rounds, leave the flags alone.
static void flags_describe(const ZydisDecodedInstruction *in, struct instruction *out)
{
	const ZydisAccessedFlags *flags = in->cpu_flags;
	if (!flags)
		return;
	bool may_skip =
		(in->meta.category == ZYDIS_CATEGORY_SHIFT || in->meta.category == ZYDIS_CATEGORY_ROTATE) &&
		!(in->raw.imm[0].value.u & 31);
	out->flags_read = flags->tested & STATUS_FLAGS;
	if (!may_skip && (out->kind == KIND_PLAIN || out->kind == KIND_POP_FLAGS))
		out->flags_written =
			(flags->modified | flags->set_0 | flags->set_1 | flags->undefined) & STATUS_FLAGS;
	if (out->kind == KIND_SYSCALL || out->kind == KIND_TRAP) // a handler may look at them
		out->flags_read = STATUS_FLAGS;
}

static void operand_describe(const ZydisDecodedInstruction *in, struct instruction *out)
{
	unsigned second = 0;
	out->extension_at = 0xff;
	if (in->encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX) {
		out->extension_at = in->raw.evex.offset + 1;
		second = ~in->raw.evex.vvvv & 7;
	} else if (in->encoding == ZYDIS_INSTRUCTION_ENCODING_VEX) {
		out->extension_at = in->raw.vex.size == 3 ? in->raw.vex.offset + 1 : 0xff;
		second = ~in->raw.vex.vvvv & 7;
	} else if (in->encoding == ZYDIS_INSTRUCTION_ENCODING_XOP) {
		out->extension_at = in->raw.xop.offset + 1;
		second = ~in->raw.xop.vvvv & 7;
	} else if (in->attributes & ZYDIS_ATTRIB_HAS_REX) {
		out->extension_at = in->raw.rex.offset;
		out->extension_clear = 3;
	}
	out->extension_set = out->extension_clear ? 0 : 0x60;
	// No instruction with a memory operand uses these three without naming them.
	for (out->spare = RBP; out->spare == in->raw.modrm.reg || out->spare == second;)
		out->spare++;
	out->modrm_at = in->raw.modrm.offset;
	out->is_relative = !in->raw.modrm.mod && in->raw.modrm.rm == 5;
	if (out->is_relative)
		out->target = out->pc + in->length + (uint64_t)in->raw.disp.value;
	if (out->is_relative && out->has_short_addresses)
		out->target = (uint32_t)out->target;
	bool is_move = in->mnemonic == ZYDIS_MNEMONIC_MOV && in->operand_width == 64;
	out->loads_stack_pointer =
		is_move &&
		(in->opcode == 0x8b ? in->raw.modrm.reg == RSP && !in->raw.rex.R
				    : in->raw.modrm.mod == 3 && in->raw.modrm.rm == RSP && !in->raw.rex.B);
}

static uint64_t *get_page_slot(uint64_t page)
{
	return &readable_pages[page / PAGE_BYTES % COUNT_OF(readable_pages)];
}

void decode_forget_pages(uint64_t start, uint64_t end)
{
	end = min_u64(end, start + COUNT_OF(readable_pages) * PAGE_BYTES);
	for (uint64_t page = start; page < end; page += PAGE_BYTES)
		*get_page_slot(page) = 0;
}

static bool is_runnable_page(uint64_t page)
{
	uint64_t *slot = get_page_slot(page);
	if (*slot != page && address_map_find_code(page) && system_can_read(page, 1))
		*slot = page;
	return page && *slot == page;
}

// The number of bytes at `pc` that the program may run, up to DECODE_MAX_BYTES.
static size_t count_runnable_bytes(uint64_t pc)
{
	uint64_t page = pc & -PAGE_BYTES, in_page = page + PAGE_BYTES - pc;
	if (!is_runnable_page(page))
		return 0;
	return in_page >= DECODE_MAX_BYTES || is_runnable_page(page + PAGE_BYTES) ? DECODE_MAX_BYTES
										  : in_page;
}

// The extensions that are newer than the decoder have a VEX, EVEX or REX2 prefix.
static bool may_be_newer(uint8_t first_byte)
{
	return first_byte == 0xc4 || first_byte == 0x62 || first_byte == 0xd5;
}

// GS is the translator's.
static bool uses_gs(const ZydisDecodedInstruction *in)
{
	if (in->attributes & ZYDIS_ATTRIB_HAS_SEGMENT_GS)
		return in->mnemonic != ZYDIS_MNEMONIC_NOP && in->mnemonic != ZYDIS_MNEMONIC_LEA;
	if (in->mnemonic == ZYDIS_MNEMONIC_RDGSBASE || in->mnemonic == ZYDIS_MNEMONIC_WRGSBASE)
		return true;
	if (in->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY)
		return false;
	if (in->opcode_map == ZYDIS_OPCODE_MAP_0F) // pop gs; lgs
		return in->opcode == 0xa9 || in->opcode == 0xb5;
	return in->opcode_map == ZYDIS_OPCODE_MAP_DEFAULT && in->opcode == 0x8e &&
	       in->raw.modrm.reg == 5; // mov gs
}

static bool describe(uint64_t pc, bool has_operands, struct instruction *out)
{
	static const char request[DECODE_MAX_BYTES + 1] =
		"\x48\xc1\xc7\x03\x48\xc1\xc7\x0d\x48\xc1\xc7\x3d\x48\xc1\xc7\x33\x48\x87\xdb";
	size_t available = count_runnable_bytes(pc);
	*out = (struct instruction){ .pc = pc, .size = 1, .kind = KIND_INVALID, .flags_read = STATUS_FLAGS };
	if (available == DECODE_MAX_BYTES)
		__builtin_memcpy(out->bytes, (const void *)pc, DECODE_MAX_BYTES);
	else
		memcpy(out->bytes, (const void *)pc, available);
	ZydisDecodedInstruction in;
	ZydisDecoderContext context;
	ZyanStatus status = available ? decoder_run(&decoder, &context, out->bytes, available, &in)
				      : ZYDIS_STATUS_NO_MORE_DATA;
	if (!ZYAN_SUCCESS(status)) {
		out->kind = may_be_newer(out->bytes[0]) ? KIND_UNSUPPORTED : KIND_INVALID;
		out->unsupported_reason = "it uses an instruction that Zydis does not know";
		return status != ZYDIS_STATUS_NO_MORE_DATA;
	}
	if (in.mnemonic == ZYDIS_MNEMONIC_ROL && memcmp(out->bytes, request, DECODE_MAX_BYTES) == 0) {
		out->size = (uint8_t)available;
		out->kind = KIND_CLIENT_REQUEST;
		return true;
	}
	out->size = in.length;
	out->kind = (uint8_t)kind_of(&in);
	out->opcode = in.opcode;
	out->flags_read = 0;
	out->has_short_addresses = in.address_width == 32;
	out->uses_fs = in.attributes & ZYDIS_ATTRIB_HAS_SEGMENT_FS;
	out->is_pause = in.mnemonic == ZYDIS_MNEMONIC_PAUSE;
	flags_describe(&in, out);
	if (in.attributes & ZYDIS_ATTRIB_HAS_MODRM)
		operand_describe(&in, out);
	if (in.raw.imm[0].is_relative)
		out->target = pc + in.length + (uint64_t)in.raw.imm[0].value.s;
	else if (out->kind == KIND_RETURN)
		out->target = in.raw.imm[0].value.u;
	else if (out->kind == KIND_REPEATED)
		out->target = in.attributes & ZYDIS_ATTRIB_HAS_REPNE ? 1 : 0;
	if (out->kind == KIND_UNSUPPORTED)
		out->unsupported_reason = MAKES_FAR_TRANSFER;
	if (uses_gs(&in)) {
		out->kind = KIND_UNSUPPORTED;
		out->unsupported_reason = USES_GS;
	}
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	if (has_operands && out->kind != KIND_UNSUPPORTED &&
	    ZYAN_SUCCESS(operands_decode(&decoder, &context, &in, operands, in.operand_count)))
		operands_describe(&in, operands, out);
	return true;
}

bool decode(uint64_t pc, struct instruction *out)
{
	return describe(pc, false, out);
}

bool decode_whole(uint64_t pc, struct instruction *out)
{
	const struct address_range *range = address_map_find(pc);
	return describe(pc, translator_traces || (range && address_map_can_change(range->flags)), out);
}

// Code that has call frame information mostly keeps to the ABI, which passes no flags into a function. That
// is assumed only where the code that follows does not settle it.
bool decode_flags_are_dead(uint64_t pc, bool is_call_boundary)
{
	struct instruction in;
	unsigned written = 0;
	uint64_t boundary = is_call_boundary ? pc : 0; // a function's start, or a call, that comes before
	for (int i = 0; i < MAX_LOOK_AHEAD; i++) {
		const struct address_range *range = address_map_find_code(pc);
		if (!range || address_map_can_change(range->flags) || !decode(pc, &in))
			return false;
		if (in.flags_read & ~written && in.kind != KIND_SYSCALL && in.kind != KIND_TRAP)
			return false;
		if ((written |= in.flags_written) == STATUS_FLAGS)
			return true;
		if (in.kind == KIND_RETURN)
			return false;
		if (in.kind == KIND_CALL || in.kind == KIND_INDIRECT_CALL)
			boundary = pc;
		if (in.kind != KIND_PLAIN && in.kind != KIND_JUMP && in.kind != KIND_CALL)
			break;
		pc = in.kind == KIND_PLAIN ? pc + in.size : in.target;
	}
	return boundary && modules_function_start(boundary);
}
