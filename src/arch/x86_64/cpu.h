// The constants that the interfaces in arch/ need from each CPU. Registers go by their DWARF numbers.
#pragma once

#include <elf.h>
#include <sys/user.h>

#define ARCH_NAME "x86_64"
#define ARCH_ELF_MACHINE EM_X86_64
#define ARCH_AUDIT_MACHINE AUDIT_ARCH_X86_64 // in <linux/audit.h>

#define ARCH_REG_FP 6
#define ARCH_REG_SP 7
#define ARCH_REG_PC 16
#define ARCH_REG_COUNT 17

// What a called function must keep: rbx, rbp and r12 to r15.
#define ARCH_SAVED_REG_COUNT 6
#define ARCH_SAVED_REGS 3, 6, 12, 13, 14, 15

#define ARCH_INSTRUCTION_MAX_BYTES 15
#define ARCH_SYSCALL_BYTES 2
#define ARCH_RED_ZONE_BYTES 128
#define ARCH_TICKS() __builtin_ia32_rdtsc()
#define ARCH_TRIPWIRE_BYTES 5
#define ARCH_TRIPWIRE_REACH (UINT64_C(1) << 31)

// The relocation that fills a slot with what an indirect function's resolver returns.
#define ARCH_RELOCATION_INDIRECT R_X86_64_IRELATIVE

// A stopped thread's registers, as PTRACE_GETREGS gives them.
#define arch_ptrace_regs user_regs_struct
