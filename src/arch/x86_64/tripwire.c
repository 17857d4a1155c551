#include "arch/tripwire.h"

#include <string.h>

static void (*tripwire_handler)(uint64_t) __attribute__((used));

// The patch is a call, so the return address tells the function. Callers that know the function may keep
// values in any register. Legacy SSE leaves the upper parts of wider registers alone.
extern const char tripwire_entry[] __attribute__((visibility("hidden")));
__asm__(".pushsection .text\n"
	"tripwire_entry:\n"
	"	subq $5, (%rsp)\n"
	"	.irp reg, rbp, rax, rcx, rdx, rsi, rdi, r8, r9, r10, r11\n"
	"	push %\\reg\n"
	"	.endr\n"
	"	mov %rsp, %rbp\n"
	"	sub $512, %rsp\n"
	"	and $-16, %rsp\n"
	"	fxsave (%rsp)\n"
	"	mov 80(%rbp), %rdi\n"
	"	call *tripwire_handler(%rip)\n"
	"	fxrstor (%rsp)\n"
	"	mov %rbp, %rsp\n"
	"	.irp reg, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rax, rbp\n"
	"	pop %\\reg\n"
	"	.endr\n"
	"	ret\n"
	".popsection");

void arch_tripwire_stub_write(void *stub, void (*handler)(uint64_t address))
{
	static const uint8_t jump_through_next_word[] = { 0xff, 0x25, 0, 0, 0, 0 };
	const void *entry = tripwire_entry;
	tripwire_handler = handler;
	memcpy(mempcpy(stub, jump_through_next_word, sizeof(jump_through_next_word)), &entry, sizeof(entry));
}

uint64_t arch_tripwire_word(uint64_t address, uint64_t original, uint64_t stub)
{
	uint64_t distance = (uint32_t)(stub - address - ARCH_TRIPWIRE_BYTES);
	return original >> 40 << 40 | distance << 8 | 0xe8;
}
