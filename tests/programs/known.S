// Functions whose counts are known. Each comment gives the instructions that one call runs.
	.intel_syntax noprefix
#define FUNCTION(name) .globl name; .type name, @function; name:
#define EXPECT(jump) jump 9f; ud2; 9:
	.text

FUNCTION(counted_loop) // 1 + 2 * 1000 + 1
	mov ecx, 1000
1:	dec ecx
	jnz 1b
	ret

FUNCTION(short_branches) // 1 + 50 + 1 + 1
	mov ecx, 50
1:	loop 1b
	jrcxz 2f
	ud2
2:	ret

FUNCTION(fill) // 3 + (300 + 1) + (0 + 1) + 1
	lea rdi, [rip + buffer]
	mov ecx, 300
	mov al, 7
	rep stosb
	rep stosb
	ret

FUNCTION(scan) // 3 + 301 + 3 + (10 + 1) + 1
	lea rdi, [rip + buffer]
	mov ecx, 400
	xor eax, eax
	repne scasb
	lea rdi, [rip + buffer]
	mov ecx, 10
	xor eax, eax
	repne scasb
	ret

FUNCTION(set_carry) // 2 + 2
	stc
	jmp 1f
1:	mov eax, 0
	ret

FUNCTION(need_carry) // 2
	EXPECT(jc)
	ret

// Flags and the red zone survive calls, returns and indirect jumps.
FUNCTION(keeps_state) // 3 + 6 + 3
	call set_carry
	EXPECT(jc)
	call need_carry
	mov qword ptr [rsp - 120], 77
	lea rax, [rip + 1f]
	mov edx, 0x7fffffff
	add edx, 1
	jmp rax
1:	EXPECT(jo)
	cmp qword ptr [rsp - 120], 77
	EXPECT(je)
	ret

FUNCTION(reads_return_address) // 6
	call 1f
1:	pop rax
	lea rdx, [rip + 1b]
	cmp rax, rdx
	EXPECT(je)
	ret

FUNCTION(pops_argument) // 1
	ret 8

FUNCTION(odd_returns) // 2 + 3 + 1
	push 0
	call pops_argument
	lea rax, [rip + 1f]
	push rax
	ret
1:	ret

FUNCTION(tail_caller) // 2, and counted_loop's
	nop
	jmp counted_loop

FUNCTION(_start)
	call counted_loop
	call short_branches
	call fill
	call scan
	call keeps_state
	call reads_return_address
	call odd_returns
	call tail_caller
	xor edi, edi
	mov eax, 231
	syscall

	.bss
buffer:	.zero 512
	.section .note.GNU-stack, "", @progbits
