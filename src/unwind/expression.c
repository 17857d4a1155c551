#include "unwind/expression.h"

#include <dwarf.h>

#include "base/cursor.h"

#define MAX_EXPRESSION_BYTES 64
#define MAX_DEPTH 8

// Operations that push one value.
static bool operand_read(uint8_t op, struct cursor *c, const struct arch_regs *regs, uint64_t *out)
{
	if (op >= DW_OP_lit0 && op <= DW_OP_lit31) {
		*out = op - DW_OP_lit0;
	} else if (op >= DW_OP_const1u && op <= DW_OP_const8s) {
		size_t size = (size_t)1 << (op - DW_OP_const1u) / 2;
		*out = (op - DW_OP_const1u) % 2 ? (uint64_t)cursor_int(c, size) : cursor_uint(c, size);
	} else if (op == DW_OP_constu || op == DW_OP_consts) {
		*out = cursor_leb(c, op == DW_OP_consts);
	} else if (op >= DW_OP_breg0 && op < DW_OP_breg0 + ARCH_REG_COUNT &&
		   regs->known >> (op - DW_OP_breg0) & 1) {
		*out = regs->value[op - DW_OP_breg0] + (uint64_t)cursor_sleb(c);
	} else {
		return false;
	}
	return true;
}

static bool binary_apply(uint8_t op, uint64_t *a, uint64_t b)
{
	switch (op) {
	case DW_OP_plus:
		*a += b;
		return true;
	case DW_OP_minus:
		*a -= b;
		return true;
	case DW_OP_mul:
		*a *= b;
		return true;
	case DW_OP_and:
		*a &= b;
		return true;
	case DW_OP_or:
		*a |= b;
		return true;
	case DW_OP_shl:
		*a <<= b & 63;
		return true;
	case DW_OP_shr:
		*a >>= b & 63;
		return true;
	case DW_OP_ge:
		*a = (int64_t)*a >= (int64_t)b;
		return true;
	case DW_OP_lt:
		*a = (int64_t)*a < (int64_t)b;
		return true;
	case DW_OP_drop:
		return true;
	default:
		return false;
	}
}

bool expression_evaluate(struct memory *memory, uint64_t address, size_t size, const struct arch_regs *regs,
			 uint64_t initial, uint64_t *result)
{
	uint8_t code[MAX_EXPRESSION_BYTES];
	if (size > sizeof(code) || !memory_read(memory, address, code, size))
		return false;
	uint64_t stack[MAX_DEPTH] = { initial };
	uint64_t *top = stack;
	struct cursor c = cursor_over(code, size);
	while (cursor_left(&c)) {
		uint8_t op = cursor_u8(&c);
		uint64_t operand = *top;
		if (op == DW_OP_dup || operand_read(op, &c, regs, &operand)) {
			if (top == stack + MAX_DEPTH - 1)
				return false;
			*++top = operand;
		} else if (op == DW_OP_plus_uconst) {
			*top += cursor_uleb(&c);
		} else if (op == DW_OP_deref) {
			if (!memory_read(memory, *top, top, sizeof(*top)))
				return false;
		} else if (top == stack || !binary_apply(op, --top, operand)) {
			return false;
		}
	}
	*result = *top;
	return !c.overrun;
}
