// A dynamically linked 32-bit program that needs no 32-bit development files. It exits with 0.
	.globl _start
_start:
	mov $1, %eax
	xor %ebx, %ebx
	int $0x80
	.section .note.GNU-stack, "", @progbits
