// The memory and the registers that an instruction uses, for the trace.
#include "record/translator/operands.h"

#define LARGEST_ACCESS_BYTES 64

static uint8_t general_number(ZydisRegister reg)
{
	if (reg >= ZYDIS_REGISTER_AX && reg <= ZYDIS_REGISTER_R15)
		return (uint8_t)((reg - ZYDIS_REGISTER_AX) % 16);
	return reg >= ZYDIS_REGISTER_R8B && reg <= ZYDIS_REGISTER_R15B
		       ? (uint8_t)(reg - ZYDIS_REGISTER_R8B + R8)
		       : NO_REGISTER;
}

static bool is_access(const ZydisDecodedInstruction *in, const ZydisDecodedOperand *operand)
{
	return (operand->mem.type == ZYDIS_MEMOP_TYPE_MEM || operand->mem.type == ZYDIS_MEMOP_TYPE_VSIB) &&
	       operand->size && in->meta.category != ZYDIS_CATEGORY_WIDENOP &&
	       in->meta.category != ZYDIS_CATEGORY_NOP && in->mnemonic != ZYDIS_MNEMONIC_CLFLUSH &&
	       in->meta.category != ZYDIS_CATEGORY_CLFLUSHOPT && in->meta.category != ZYDIS_CATEGORY_CLWB;
}

static struct access access_of(const ZydisDecodedInstruction *in, const ZydisDecodedOperand *operand,
			       const struct instruction *out)
{
	const ZydisDecodedOperandMem *memory = &operand->mem;
	bool reads = operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ,
	     writes = operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE,
	     is_prefetch = in->meta.category == ZYDIS_CATEGORY_PREFETCH ||
			   in->meta.category == ZYDIS_CATEGORY_PREFETCHWT1;
	unsigned size = (unsigned)min_u64(max_u64(operand->size / 8U, 1), LARGEST_ACCESS_BYTES);
	struct access access = {
		.address = { (int32_t)memory->disp.value, general_number(memory->base),
			     general_number(memory->index), (uint8_t)__builtin_ctz(memory->scale ?: 1U) },
		.kind = (uint8_t)(is_prefetch ? TRACE_PREFETCH
					      : (writes ? reads ? TRACE_MODIFY : TRACE_WRITE : TRACE_READ) +
							31 - __builtin_clz(size)),
		.uses_fs = memory->segment == ZYDIS_REGISTER_FS,
		.is_short =
			out->has_short_addresses && operand->visibility != ZYDIS_OPERAND_VISIBILITY_HIDDEN,
	};
	if (operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN && memory->base == ZYDIS_REGISTER_RSP &&
	    writes)
		access.address.offset = -(int32_t)size; // a push
	bool is_relative = memory->base == ZYDIS_REGISTER_RIP || memory->base == ZYDIS_REGISTER_EIP;
	access.is_absolute =
		is_relative || (!memory->base && access.address.index == NO_REGISTER && !access.uses_fs);
	access.absolute = is_relative ? out->target : (uint64_t)memory->disp.value;
	return access;
}

// The lanes are as many as both the data and the indices have room for.
static struct gather gather_of(const ZydisDecodedInstruction *in, const ZydisDecodedOperand *operands,
			       const ZydisDecodedOperand *memory)
{
	unsigned position = memory->mem.index - ZYDIS_REGISTER_XMM0;
	struct gather gather = { .index = (uint8_t)(position % 32),
				 .index_bytes = (uint8_t)(16 << position / 32),
				 .index_size = in->opcode & 1 ? 8 : 4,
				 .scale = memory->mem.scale,
				 .has_mask_register = in->encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX };
	gather.mask =
		(uint8_t)(gather.has_mask_register ? in->raw.evex.aaa
						   : (operands[2].reg.value - ZYDIS_REGISTER_XMM0) % 32);
	gather.lane_count = (uint8_t)min_u64(gather.index_bytes / gather.index_size,
					     in->avx.vector_length / memory->size);
	return gather;
}

void operands_describe(const ZydisDecodedInstruction *in, const ZydisDecodedOperand *operands,
		       struct instruction *out)
{
	for (const ZydisDecodedOperand *operand = operands; operand < operands + in->operand_count;
	     operand++) {
		// Whether a register is written is not to be relied on.
		if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER &&
		    operand->visibility != ZYDIS_OPERAND_VISIBILITY_HIDDEN)
			out->registers_changed |= 1U << general_number(operand->reg.value);
		if (operand->type != ZYDIS_OPERAND_TYPE_MEMORY)
			continue;
		out->registers_named |=
			1U << general_number(operand->mem.base) | 1U << general_number(operand->mem.index);
		if (!is_access(in, operand) || out->access_count == COUNT_OF(out->accesses))
			continue;
		if (operand->mem.type == ZYDIS_MEMOP_TYPE_VSIB)
			out->gather = gather_of(in, operands, operand);
		out->accesses[out->access_count++] = access_of(in, operand, out);
	}
	out->registers_named |= out->registers_changed;
	// A move from memory to memory reads first.
	if (out->access_count == 2 && (out->accesses[0].kind & TRACE_CLASS) == TRACE_WRITE) {
		struct access write = out->accesses[0];
		out->accesses[0] = out->accesses[1];
		out->accesses[1] = write;
	}
}
