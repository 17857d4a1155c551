#include "record/inside/seccomp_filter.h"

#include <linux/audit.h>
#include <linux/seccomp.h>

#include "cpu.h"

static bool is_jump_taken(uint16_t operation, uint32_t accumulator, uint32_t operand)
{
	switch (operation) {
	case BPF_JEQ:
		return accumulator == operand;
	case BPF_JGT:
		return accumulator > operand;
	case BPF_JGE:
		return accumulator >= operand;
	default:
		return accumulator & operand;
	}
}

static bool is_allowing_verdict(uint32_t verdict)
{
	uint32_t action = verdict & SECCOMP_RET_ACTION_FULL;
	return action == SECCOMP_RET_ALLOW || action == SECCOMP_RET_LOG;
}

// Filters use the index register and scratch memory only to compare arguments, so those are not modelled.
bool seccomp_filter_allows(struct memory *memory, const struct sock_fprog *filter, int number)
{
	uint32_t accumulator = 0;
	for (uint64_t index = 0; index < filter->len; index++) {
		struct sock_filter instruction;
		if (!memory_read(memory, (uint64_t)(filter->filter + index), &instruction,
				 sizeof(instruction)))
			return false;
		bool is_load = instruction.code == (BPF_LD | BPF_W | BPF_ABS);
		if (is_load && instruction.k == offsetof(struct seccomp_data, nr))
			accumulator = (uint32_t)number;
		else if (is_load && instruction.k == offsetof(struct seccomp_data, arch))
			accumulator = ARCH_AUDIT_MACHINE;
		else if (instruction.code == (BPF_ALU | BPF_AND | BPF_K))
			accumulator &= instruction.k;
		else if (instruction.code == (BPF_JMP | BPF_JA))
			index += instruction.k;
		else if (BPF_CLASS(instruction.code) == BPF_JMP && BPF_SRC(instruction.code) == BPF_K)
			index += is_jump_taken(BPF_OP(instruction.code), accumulator, instruction.k)
					 ? instruction.jt
					 : instruction.jf;
		else
			return instruction.code == (BPF_RET | BPF_K) && is_allowing_verdict(instruction.k);
	}
	return false;
}
