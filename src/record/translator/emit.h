// Writing code into the cache. All of it needs the lock. A place is an offset from CACHE_BASE.
#pragma once

#include "record/translator/decode.h"

#pragma GCC visibility push(hidden)

// Offsets from GS.
#define IN_THREAD(field) (THREAD_AT + (int32_t)offsetof(struct thread, field))
#define IN_COUNTS(field) (AREA_AT + (int32_t)offsetof(struct counts_thread, field))
#define IN_NODE(field) (IN_COUNTS(nodes) + (int32_t)offsetof(struct counts_node, field))

// Opcodes that take a memory operand. WIDE is for 64 bits; for the last ones the "register" extends the
// opcode.
enum {
	OP_ADD_TO = 0x01,
	OP_COMPARE = 0x3b,
	OP_STORE = 0x89,
	OP_LOAD = 0x8b,
	OP_IMMEDIATE = 0x81,
	OP_SMALL_IMMEDIATE = 0x83,
	OP_STORE_IMMEDIATE = 0xc7,
	OP_INCREMENT = 0xff,
	WIDE = 0x100,
};

// The first byte of the check before a `popf`. No load in the check for changed code starts with it.
#define POP_FLAGS_CHECK_OPCODE 0xf6

#define NO_BASE (-1)
#define SHADOW (-2) // the low 32 bits of the stack pointer

enum condition {
	IF_NOT_ZERO = 5,
	ALWAYS = 16,
	CALLING,
};

enum exit_kind {
	EXIT_LINK,	 // to `pc`; `place` is the end of the branch that is to lead there
	EXIT_INDIRECT,	 // to the thread's `target`
	EXIT_ODD_RETURN, // the same, and the context must be found again
	EXIT_CONTEXT,	 // a call to `block` found no node; go on at `place`
	EXIT_SYSCALL,
	EXIT_CPUID,
	EXIT_INTERRUPT_RETURN,
	EXIT_CLIENT_REQUEST,
	EXIT_TRIGGER,
	EXIT_FULL,	// the trace's chunk is; go on at `place`
	EXIT_CHANGED,	// the program has rewritten `block`
	EXIT_FAULT,	// `block` was not in executable memory, or its first instruction cannot be translated
	EXIT_TRAP_FLAG, // the `popf` that starts `block` would set it
	EXIT_CHECK_FAULT, // the check for changed code could not read the block at which the thread has
			  // `stopped`
	EXIT_SIGNAL,	  // the handler has stopped the program at the thread's `target`
};

struct __attribute__((packed)) exit {
	uint64_t pc;
	uint32_t place;
	union {
		uint32_t block;
		int32_t debt; // of a link
	};
	uint8_t kind, arrival;
};

struct emitter {
	uint8_t *at;
	uint8_t *other; // the cursor that is not in use: cold while writing hot code, and the reverse
	uint32_t jump_miss, call_miss, odd_jump; // cache offsets of shared code
	uint32_t signal_exit, check_fault_exit;	 // of two exit records
};

extern struct emitter emitter;

static inline uint32_t emit_here(void)
{
	return (uint32_t)((uint64_t)emitter.at - CACHE_BASE);
}

static inline void *emit_address(uint32_t place)
{
	return (void *)(CACHE_BASE + place);
}

static inline void emit_bytes(const void *bytes, size_t size)
{
	memcpy(emitter.at, bytes, size);
	emitter.at += size;
}

#define EMIT(...) emit_bytes((const uint8_t[]){ __VA_ARGS__ }, sizeof((const uint8_t[]){ __VA_ARGS__ }))

static inline void emit_u32(uint32_t value)
{
	emit_bytes(&value, sizeof(value));
}

static inline bool fits_32(uint64_t value)
{
	return value <= INT32_MAX;
}

// Changes between hot and cold code.
void emit_swap(void);
// An instruction on gs:[base + offset]. The base is one of rax to rdi.
void emit_gs(unsigned opcode, unsigned reg, int base, int32_t offset);
void emit_gs_store_u32(int32_t offset, uint32_t value);
void emit_gs_store_u64(int32_t offset, uint64_t value);
void emit_load_u64(enum reg reg, uint64_t value);
// For the first `count` of rax, rcx and rdx.
void emit_spill(unsigned count);
void emit_unspill(unsigned count);
// Pads with no-ops, so that the next `size` bytes lie within one cache line.
void emit_avoid_line_split(uint32_t size);
// These two use rax.
void emit_flags_save(void);
void emit_flags_restore(void);

// A branch with a 32-bit distance. Returns its end.
uint32_t emit_branch(enum condition condition, uint32_t to);
// Points the branch that ends at `end` elsewhere. Other threads may be running it.
void emit_patch(uint32_t end, uint32_t to);
// Code that leaves for the translator.
void emit_exit(struct exit exit);
// The same among the cold code. Returns its place.
uint32_t emit_cold_exit(struct exit exit);

// Counts a run of a block, unless that is 0, and adds to `unassigned`.
void emit_count(uint32_t block, int32_t amount, bool keeps_flags);
// After a `call` in the cache, with rax and rcx spilled: moves the frame to the stack's shadow, and leaves
// the site and the node in those two.
void emit_frame(void);
// Moves to the callee's context, from where emit_frame() leaves off.
void emit_enter(uint32_t block, bool keeps_flags);
// Keeps the flags. Also counts a run of `block`, unless that is 0.
void emit_return(uint32_t block, int32_t debt);
// What a call returns to.
void emit_landing(uint64_t return_address);
// Goes to the address in rax, with rax and rcx spilled. Returns the end.
uint32_t emit_look_up(enum arrival arrival);
// What such a look-up leads to. It goes on if the address is `pc`, and to `next` if not.
void emit_check(uint64_t pc, uint32_t next);

// blocks.c
// Translates the block at `pc`, and those that it runs on into. Returns the first.
uint32_t blocks_translate(uint64_t pc, int32_t debt);

// cache.c
// 0 if the code has no live translation.
uint32_t cache_find(uint64_t pc);
// A new block at the cursor, which cache_find() gives from now on.
uint32_t cache_block_add(uint64_t pc);
void cache_block_publish(void);
// The block's way in for this arrival, or 0 if it has yet to be written.
uint32_t cache_entry_ready(uint32_t block, enum arrival arrival);
// The debt with which that way in must be reached.
int32_t cache_entry_debt(uint32_t block, enum arrival arrival);

#pragma GCC visibility pop
