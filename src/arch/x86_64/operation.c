#include "arch/operation.h"

#include <Zydis/Zydis.h>
#include <string.h>

enum {
	FIRST_GENERAL = 1,
	FIRST_VECTOR = FIRST_GENERAL + 16,
	FIRST_MASK = FIRST_VECTOR + 32,
	X87 = FIRST_MASK + 8,
	FLAGS,
};

static uint8_t number_of(ZydisRegister reg)
{
	ZydisRegister whole = ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, reg);
	if (whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_R15)
		return (uint8_t)(FIRST_GENERAL + whole - ZYDIS_REGISTER_RAX);
	if (whole >= ZYDIS_REGISTER_ZMM0 && whole <= ZYDIS_REGISTER_ZMM31)
		return (uint8_t)(FIRST_VECTOR + whole - ZYDIS_REGISTER_ZMM0);
	if (reg > ZYDIS_REGISTER_K0 && reg <= ZYDIS_REGISTER_K7)
		return (uint8_t)(FIRST_MASK + reg - ZYDIS_REGISTER_K0);
	return reg >= ZYDIS_REGISTER_ST0 && reg <= ZYDIS_REGISTER_ST7 ? X87 : 0;
}

static void list_add(uint8_t *list, size_t size, uint8_t none, uint8_t number)
{
	uint8_t *free = memchr(list, none, size);
	if (number && free && !memchr(list, number, size))
		*free = number;
}

#define SOURCE_ADD(out, number) list_add((out)->sources, sizeof((out)->sources), 0, number)
#define RESULT_ADD(out, number) list_add((out)->results, sizeof((out)->results), OPERATION_NO_RESULT, number)

// The first row whose prefix fits the mnemonic, less any "v", holds.
static uint8_t latency_of(const char *name, bool has_vectors, bool loads)
{
	static const struct {
		const char *prefix;
		uint8_t cycles;
	} rows[] = { { "div", 14 },	{ "idiv", 14 },	  { "fdiv", 15 },   { "sqrt", 18 },
		     { "fsqrt", 20 },	{ "fsin", 100 },  { "fcos", 100 },  { "fyl2x", 100 },
		     { "f2xm1", 70 },	{ "fxch", 0 },	  { "fld", 1 },	    { "fst", 1 },
		     { "f", 4 },	{ "imul", 3 },	  { "mul", 3 },	    { "pmul", 4 },
		     { "pmadd", 4 },	{ "addp", 3 },	  { "adds", 3 },    { "subp", 3 },
		     { "subs", 3 },	{ "hadd", 6 },	  { "cvt", 5 },	    { "round", 4 },
		     { "rcp", 4 },	{ "rsqrt", 4 },	  { "comi", 4 },    { "ucomi", 4 },
		     { "perm", 3 },	{ "extract", 3 }, { "insert", 2 },  { "pmovmsk", 3 },
		     { "crc32", 3 },	{ "aes", 4 },	  { "pclmul", 5 },  { "pause", 65 },
		     { "mfence", 30 },	{ "rdtsc", 30 },  { "xsave", 100 }, { "xrstor", 100 },
		     { "syscall", 100 } };
	name += name[0] == 'v';
	for (size_t i = 0; i < COUNT_OF(rows); i++)
		if (strncmp(name, rows[i].prefix, strlen(rows[i].prefix)) == 0)
			return rows[i].cycles;
	bool moves = strncmp(name, "mov", 3) == 0 || strcmp(name, "pop") == 0;
	return !moves ? 1 : has_vectors && loads ? 3 : 0;
}

// The stack pointer of a push or a pop costs nothing, and does not count.
struct arch_operation arch_operation_decode(const uint8_t *code, size_t size)
{
	struct arch_operation out = { .results = { OPERATION_NO_RESULT, OPERATION_NO_RESULT,
						   OPERATION_NO_RESULT } };
	ZydisDecoder decoder;
	ZydisDecodedInstruction in;
	ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
	ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
	if (!ZYAN_SUCCESS(ZydisDecoderDecodeFull(&decoder, code, size, &in, operands)) ||
	    in.mnemonic == ZYDIS_MNEMONIC_NOP)
		return out;
	bool has_vectors = false, has_memory = false, has_constant = false;
	for (const ZydisDecodedOperand *operand = operands; operand < operands + in.operand_count;
	     operand++) {
		has_constant |= operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE;
		if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
			bool is_sum = operand->mem.type == ZYDIS_MEMOP_TYPE_AGEN;
			has_memory |= !is_sum;
			list_add(is_sum ? out.sources : out.addresses, 2, 0, number_of(operand->mem.base));
			list_add(is_sum ? out.sources : out.addresses, 2, 0, number_of(operand->mem.index));
		}
		if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER ||
		    (operand->reg.value == ZYDIS_REGISTER_RSP &&
		     operand->visibility == ZYDIS_OPERAND_VISIBILITY_HIDDEN))
			continue;
		uint8_t number = number_of(operand->reg.value);
		has_vectors |= number >= FIRST_VECTOR;
		SOURCE_ADD(&out, operand->actions & (ZYDIS_OPERAND_ACTION_MASK_READ |
						     ZYDIS_OPERAND_ACTION_CONDWRITE)
					 ? number
					 : 0);
		RESULT_ADD(&out, operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE ? number : 0);
	}
	const char *name = ZydisMnemonicGetString(in.mnemonic);
	if ((strstr(name, "xor") || strcmp(name, "sub") == 0) && !has_memory && !has_constant &&
	    !out.sources[1])
		out.sources[0] = 0; // a register with itself gives zero
	SOURCE_ADD(&out, in.cpu_flags && in.cpu_flags->tested ? FLAGS : 0);
	RESULT_ADD(&out, in.cpu_flags && (in.cpu_flags->modified | in.cpu_flags->set_0) ? FLAGS : 0);
	out.is_atomic =
		in.attributes & ZYDIS_ATTRIB_HAS_LOCK || (in.mnemonic == ZYDIS_MNEMONIC_XCHG && has_memory);
	out.latency = out.is_atomic ? 10 : latency_of(name, has_vectors, has_memory);
	out.divides = strstr(name, "div") || strstr(name, "sqrt");
	bool jumps = in.meta.category == ZYDIS_CATEGORY_UNCOND_BR || in.meta.category == ZYDIS_CATEGORY_CALL;
	out.flow = in.meta.category == ZYDIS_CATEGORY_COND_BR || (jumps && !has_constant) ? OPERATION_GUESSED
		   : jumps || in.meta.category == ZYDIS_CATEGORY_RET			  ? OPERATION_KNOWN
											  : OPERATION_NEXT;
	return out;
}
