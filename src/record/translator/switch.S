// Between the program's registers and the translator's.
#include <sys/syscall.h>

#include "record/translator/layout.h"

	.intel_syntax noprefix
	.text
#define GLOBAL(name) .globl name; .hidden name; name:

.macro EACH_REGISTER action
	.set position, 0
	.irp reg, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
	.if position != 4 && position != 10 && position != 11
	\action \reg, (THREAD_REGS + 8 * position)
	.endif
	.set position, position + 1
	.endr
.endm
// While tracing, r11 is the trace's end, and the program's r10 and r11 stay where they are.
.macro OWN_REGISTERS action
	cmp byte ptr [rip + translator_traces], 0
	jne 2f
	\action r10, (THREAD_REGS + 80)
	\action r11, (THREAD_REGS + 88)
	jmp 3f
2:	\action r11, TRACE_END_AT
3:
.endm
.macro SAVE reg, place:vararg
	mov gs:[\place], \reg
.endm
.macro LOAD reg, place:vararg
	mov \reg, gs:[\place]
.endm

	.globl _start
_start:
	mov rdi, rsp
	call translator_main

GLOBAL(switch_to_translator)
	mov gs:[THREAD_REGS + 32], rsp
	mov rsp, gs:[THREAD_STACK]
	pushfq
	EACH_REGISTER SAVE
	OWN_REGISTERS SAVE
	pop qword ptr gs:[THREAD_FLAGS]
	cld
	test dword ptr gs:[THREAD_FLAGS], ALIGNMENT_CHECK_FLAG | NESTED_TASK_FLAG
	jz 1f
	push INITIAL_FLAGS
	popfq
1:
	mov rdi, gs:[THREAD_SELF]
	call dispatch
// A signal that arrives in here starts it again. With one pending, the program goes on a step at a time.
GLOBAL(switch_to_program)
	mov rsp, gs:[THREAD_STACK]
	mov rax, gs:[THREAD_FLAGS]
	and eax, ~TRAP_FLAG
	cmp dword ptr gs:[THREAD_PENDING], 0
	je 1f
	or eax, TRAP_FLAG
1:	push rax
	EACH_REGISTER LOAD
	OWN_REGISTERS LOAD
	popfq
	mov rsp, gs:[THREAD_REGS + 32]
	jmp qword ptr gs:[THREAD_NEXT]
GLOBAL(switch_to_program_end)
	ud2

GLOBAL(switch_guest_syscalls_start)
// A signal that arrives up to the instruction, or makes the kernel go back to it, leads to `not_made`.
GLOBAL(switch_syscall)
	mov rax, [rdi]
	mov rdx, [rdi + 16]
	mov rsi, [rdi + 48]
	mov r8, [rdi + 64]
	mov r9, [rdi + 72]
	mov r10, [rdi + 80]
	mov rdi, [rdi + 56]
	cmp dword ptr gs:[THREAD_PENDING], 0
	jne switch_syscall_not_made
GLOBAL(switch_syscall_instruction)
	syscall
	ret
GLOBAL(switch_syscall_not_made)
	mov rax, SYSCALL_NOT_MADE
	ret

GLOBAL(switch_emulated_syscall)
	mov rax, rdi
	mov rdi, rsi
	mov rsi, rdx
	mov rdx, rcx
	mov r10, r8
	mov r8, r9
	mov r9, [rsp + 8]
	syscall
	ret

GLOBAL(switch_clone)
	mov r10, rcx
	mov eax, SYS_clone
	syscall
	test rax, rax
	jz 1f
	ret
1:	mov rdi, r9
	xor esi, esi
	call threads_begin
GLOBAL(switch_guest_syscalls_end)

// Once the flag is set, the stack is another thread's.
GLOBAL(switch_exit)
	mov dword ptr [rdi], 1
	mov rdi, rsi
	mov eax, SYS_exit
	syscall

// The kernel leaves these flags as the program had them.
GLOBAL(switch_signal_entry)
	pushfq
	and qword ptr [rsp], ~(ALIGNMENT_CHECK_FLAG | NESTED_TASK_FLAG)
	popfq
	jmp signals_handle

// The slot of rsp goes into rbp, whose own comes next.
GLOBAL(switch_to_native)
	mov rsp, rdi
	.irp reg, rax, rcx, rdx, rbx, rbp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
	pop \reg
	.endr
	iretq

GLOBAL(switch_signal_return)
	mov eax, SYS_rt_sigreturn
	syscall

	.section .note.GNU-stack, "", @progbits
