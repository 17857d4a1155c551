// A system call, for code that has no C library. It returns -errno.
#pragma once

#include <stdint.h>

static inline int64_t arch_system_call(int64_t number, uint64_t a, uint64_t b, uint64_t c, uint64_t d,
				       uint64_t e, uint64_t f)
{
	register uint64_t r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
}
