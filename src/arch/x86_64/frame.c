#include "arch/frame.h"

#include <ucontext.h>

#include "base/cursor.h"
#include "entry.h"

void arch_regs_from_context(struct arch_regs *regs, const void *context)
{
	static const uint8_t position[ARCH_REG_COUNT] = { REG_RAX, REG_RDX, REG_RCX, REG_RBX, REG_RSI,
							  REG_RDI, REG_RBP, REG_RSP, REG_R8,  REG_R9,
							  REG_R10, REG_R11, REG_R12, REG_R13, REG_R14,
							  REG_R15, REG_RIP };
	const greg_t *saved = ((const ucontext_t *)context)->uc_mcontext.gregs;
	for (int reg = 0; reg < ARCH_REG_COUNT; reg++)
		regs->value[reg] = (uint64_t)saved[position[reg]];
	regs->known = ARCH_REGS_ALL;
}

static bool is_repeated_string_instruction(struct memory *memory, uint64_t pc)
{
	uint8_t code[3];
	if (!memory_read(memory, pc, code, sizeof(code)) || (code[0] & 0xfe) != 0xf2)
		return false;
	uint8_t opcode = (code[1] & 0xf0) == 0x40 ? code[2] : code[1];
	return opcode >= 0xa4 && opcode <= 0xaf;
}

// SYSCALL leaves its return address in rcx and the flags in r11. A fault saves the flags with RF set
// (Intel SDM volume 3, "Instruction-Breakpoint Exception Condition"). So may an interrupt between
// the rounds of a `rep`, which unlike a fault seldom finds a pointer at the start of a page.
enum activity x86_entry_activity(const struct arch_regs *regs, uint64_t flags, struct memory *memory)
{
	enum {
		RCX = 2,
		RSI = 4,
		RDI = 5,
		R11 = 11,
		RESUME_FLAG = 1 << 16,
		CACHE_LINE = 64
	};
	const uint64_t *value = regs->value;
	if (flags & RESUME_FLAG) {
		bool at_new_page = value[RDI] % PAGE_BYTES < CACHE_LINE || value[RSI] % PAGE_BYTES == 0;
		if (at_new_page || !is_repeated_string_instruction(memory, value[ARCH_REG_PC]))
			return ACTIVITY_PAGE_FAULT;
	}
	return value[RCX] == value[ARCH_REG_PC] && value[R11] == flags ? ACTIVITY_SYSCALL : ACTIVITY_COMPUTE;
}

enum activity arch_context_activity(const void *context, struct memory *memory)
{
	struct arch_regs regs;
	arch_regs_from_context(&regs, context);
	return x86_entry_activity(&regs, (uint64_t)((const ucontext_t *)context)->uc_mcontext.gregs[REG_EFL],
				  memory);
}

static uint64_t relative_target(const uint8_t *displacement, uint64_t next_instruction)
{
	struct cursor c = cursor_over(displacement, 4);
	return next_instruction + (uint64_t)cursor_int(&c, 4);
}

uint64_t arch_stub_slot(struct memory *memory, uint64_t address)
{
	static const uint8_t endbr64[] = { 0xf3, 0x0f, 0x1e, 0xfa };
	uint8_t code[11];
	if (!memory_read(memory, address, code, sizeof(code)))
		return 0;
	size_t at = memcmp(code, endbr64, sizeof(endbr64)) == 0 ? sizeof(endbr64) : 0;
	at += code[at] == 0xf2; // bnd
	if (code[at] != 0xff || code[at + 1] != 0x25)
		return 0;
	return relative_target(&code[at + 2], address + at + 6);
}

// The length of `call r/m64` (FF /2) from its opcode on, or 0 if `code` is something else.
static size_t computed_call_size(const uint8_t *code)
{
	unsigned mode = code[1] >> 6, base = code[1] & 7;
	if (code[0] != 0xff || (code[1] >> 3 & 7) != 2)
		return 0;
	if (mode == 3)
		return 2;
	bool has_index = base == 4;
	if (has_index)
		base = code[2] & 7;
	return 2U + has_index + (mode == 1 ? 1U : mode == 2 || base == 5 ? 4U : 0U);
}

struct arch_call arch_call_before(struct memory *memory, uint64_t return_address)
{
	enum {
		LONGEST = 7
	};
	uint8_t code[LONGEST + 1] = {};
	const uint8_t *end = code + LONGEST;
	if (!memory_read(memory, return_address - LONGEST, code, LONGEST))
		return (struct arch_call){ ARCH_CALL_NONE, 0 };
	uint64_t target = relative_target(end - 4, return_address);
	if (end[-6] == 0xff && end[-5] == 0x15)
		return (struct arch_call){ ARCH_CALL_SLOT, target };
	if (end[-5] == 0xe8 && memory_view(memory, target, 1)) {
		uint64_t slot = arch_stub_slot(memory, target);
		return slot ? (struct arch_call){ ARCH_CALL_SLOT, slot }
			    : (struct arch_call){ ARCH_CALL_DIRECT, target };
	}
	for (size_t size = 2; size <= LONGEST; size++)
		if (computed_call_size(end - size) == size)
			return (struct arch_call){ ARCH_CALL_COMPUTED, 0 };
	return (struct arch_call){ ARCH_CALL_NONE, 0 };
}

// Looks at every byte, not every instruction: a false match would need the exact displacement.
bool arch_code_jumps_to(struct memory *memory, uint64_t start, uint64_t end, uint64_t target)
{
	for (uint64_t at = start; at < min_u64(end, start + PAGE_BYTES); at++) {
		uint8_t code[5];
		if (!memory_read(memory, at, code, sizeof(code)))
			return false;
		uint64_t to = at; // an indirect jump is a stub of its own
		if (code[0] == 0xe9)
			to = relative_target(&code[1], at + 5);
		else if (code[0] == 0xeb)
			to = at + 2 + (uint64_t)(int8_t)code[1];
		else if (code[0] != 0xff || code[1] != 0x25)
			continue;
		// A jump within the function leads to no stub, and reading there may cost a system call.
		bool is_local = code[0] == 0xeb || (to != at && to >= start && to < end);
		uint64_t slot = is_local || to == target ? 0 : arch_stub_slot(memory, to);
		if (slot)
			memory_read(memory, slot, &to, sizeof(to));
		if (to == target)
			return true;
	}
	return false;
}

bool arch_context_was_writing(const void *context)
{
	return ((const ucontext_t *)context)->uc_mcontext.gregs[REG_ERR] & 2;
}

bool arch_context_broke_call(const void *context, struct memory *memory)
{
	return ((const ucontext_t *)context)->uc_mcontext.gregs[REG_RAX] == -EINTR &&
	       arch_context_activity(context, memory) == ACTIVITY_SYSCALL;
}

bool arch_context_get_call(const void *context, struct arch_context_call *call)
{
	const uint64_t *r = (const uint64_t *)((const ucontext_t *)context)->uc_mcontext.gregs;
	*call = (struct arch_context_call){
		.arguments = { r[REG_RDI], r[REG_RSI], r[REG_RDX], r[REG_R10], r[REG_R8], r[REG_R9] },
		.result = (int64_t)r[REG_RAX],
	};
	return r[REG_RCX] == r[REG_RIP] && r[REG_R11] == r[REG_EFL];
}

bool arch_context_loads_call_number(const void *context, uint32_t number)
{
	uint8_t code[96];
	struct memory_own own;
	memory_own_init(&own);
	uint64_t pc = (uint64_t)((const ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
	return memory_copy_local(&own, pc - sizeof(code), code, sizeof(code)) &&
	       memmem(code, sizeof(code), &number, sizeof(number));
}

void arch_context_restart_call(void *context, uint32_t number)
{
	greg_t *saved = ((ucontext_t *)context)->uc_mcontext.gregs;
	saved[REG_RIP] -= ARCH_SYSCALL_BYTES;
	saved[REG_RAX] = number;
}

// The reserved end of the FXSAVE image has the size of the XSAVE one, after a magic number.
uint64_t arch_context_vectors(const void *context, uint64_t *size)
{
	const struct _libc_fpstate *state = ((const ucontext_t *)context)->uc_mcontext.fpregs;
	const uint32_t *extension = (const uint32_t *)(state + 1) - 12;
	*size = !state ? 0 : extension[0] == 0x46505853 ? extension[1] : sizeof(*state);
	return (uint64_t)state;
}

__asm__(".pushsection .text\n"
	".globl arch_call_on_stack\n"
	".hidden arch_call_on_stack\n"
	".type arch_call_on_stack, @function\n"
	"arch_call_on_stack:\n"
	"	.cfi_startproc\n"
	"	push %rbp\n"
	"	.cfi_def_cfa_offset 16\n"
	"	.cfi_offset %rbp, -16\n"
	"	mov %rsp, %rbp\n"
	"	.cfi_def_cfa_register %rbp\n"
	"	mov %rdx, %rsp\n"
	"	xchg %rdi, %rsi\n"
	"	call *%rsi\n"
	"	leave\n"
	"	.cfi_def_cfa %rsp, 8\n"
	"	ret\n"
	"	.cfi_endproc\n"
	".size arch_call_on_stack, . - arch_call_on_stack\n"
	".popsection");
