// The layout of the address space, for C and for assembly. The program's addresses are fixed, so that runs
// repeat. The translator's tables and threads are wherever the kernel maps them.
//
// Programs that choose addresses of their own, such as those built with a sanitizer, leave three regions
// alone: the first 2 GB, the kernel's mmap area, and 0x5500'0000'0000 to 0x5680'0000'0000, where it loads a
// PIE.
#pragma once

#define JUMP_TABLE 0x100000 // these two are looked up by an address's low 16 bits
#define CALL_TABLE 0x180000
#define TABLES_END 0x200000
// The program's code lies below 2 GB where it fits, so that its addresses fit in an instruction. It starts at
// no round address, since a program may ask for one of those.
#define PROGRAM_BASE 0x51230000
#define LOW_END 0x7ff00000
#define TRANSLATOR_BASE 0x5500ff000000
// Within reach of the translator's code. An address's low half is its cache offset.
#define CACHE_BASE 0x550100000000
#define CACHE_HOT_BYTES 0x40000000
#define CACHE_BYTES 0x7e000000 // exits, which seldom run, come after the hot code
#define STACK_TOP 0x555000000000
#define STACK_MAX_BYTES 0x4000000000
#define BREAK_BASE 0x556000000000
#define MAPPINGS_BASE 0x55c000000000
#define MAPPINGS_WRAP \
	0x568000000000 // addresses above this are used only when no gap below it is large enough
#define MAPPINGS_END 0x7e0000000000

// From a thread's GS base. Above it is the 4 GB shadow of its stack.
#define THREAD_AT (-0x4000)
#define AREA_BYTES 0x10000000 // of the thread's area: its `struct counts_thread`
#define AREA_AT (THREAD_AT - AREA_BYTES)
#define HASH_BYTES 0x200000
#define HASH_AT (AREA_AT - HASH_BYTES)
#define SIGNAL_STACK_BYTES 0x20000
#define OWN_STACK_BYTES 0x40000
#define OWN_STACK_AT (HASH_AT - SIGNAL_STACK_BYTES - OWN_STACK_BYTES)

// The first fields of `struct thread`.
#define THREAD_REGS THREAD_AT
#define THREAD_FLAGS (THREAD_AT + 128)
#define THREAD_NEXT (THREAD_AT + 136)
#define THREAD_STACK (THREAD_AT + 144)
#define THREAD_SELF (THREAD_AT + 152)
#define THREAD_PENDING (THREAD_AT + 160)
#define TRACE_END_AT (AREA_AT + 0xb900000) // the `end` of its ring

#define TRAP_FLAG 0x100
#define DIRECTION_FLAG 0x400
#define NESTED_TASK_FLAG 0x4000
#define ALIGNMENT_CHECK_FLAG 0x40000
#define ID_FLAG 0x200000
#define INITIAL_FLAGS 0x202
#define USER_CODE_SELECTOR 0x33
#define USER_DATA_SELECTOR 0x2b
// No system call returns this. It means that a signal, or a request to detach, came first.
#define SYSCALL_NOT_MADE (-4000)
