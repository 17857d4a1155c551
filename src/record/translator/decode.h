// What the translator needs to know of an instruction. All of it needs the lock.
#pragma once

#include "record/translator/translator.h"

#pragma GCC visibility push(hidden)

enum kind {
	KIND_PLAIN,
	KIND_REPEATED, // a string instruction with `rep`
	KIND_TRAP,     // copied, and ends its block
	KIND_BRANCH,
	KIND_SHORT_BRANCH, // `loop` and `jrcxz`, which have no long form
	KIND_JUMP,
	KIND_CALL,
	KIND_INDIRECT_JUMP,
	KIND_INDIRECT_CALL,
	KIND_RETURN,
	KIND_SYSCALL,
	KIND_CPUID,
	KIND_INTERRUPT_RETURN, // `iretq`, by which a runtime may restore a context
	KIND_CLIENT_REQUEST,   // Valgrind's five instructions, which it counts as one
	KIND_TRANSACTION,      // `xbegin`
	KIND_POP_FLAGS,	       // copied, and starts its block
	KIND_UNSUPPORTED,      // only a native run can execute it
	KIND_INVALID,
};

struct address {
	int32_t offset;
	uint8_t base, index; // or NO_REGISTER
	uint8_t shift;	     // of the index
};

struct access {
	struct address address;
	uint64_t absolute;
	uint8_t kind; // as in the trace
	bool is_absolute, uses_fs, is_short;
};

// The vector part of an address.
struct gather {
	uint8_t lane_count;			       // 0 if there is none
	uint8_t index, index_bytes, index_size, scale; // a register, its size, and that of each lane
	uint8_t mask;
	bool has_mask_register; // of AVX-512, rather than a vector
};

// The longest is a client request.
#define DECODE_MAX_BYTES 19

struct instruction {
	uint64_t pc;
	uint8_t bytes[DECODE_MAX_BYTES]; // as they were decoded: another thread may be changing the code
	uint64_t target; // a direct branch's, a RIP-relative operand's, what a `ret` pops, or 1 for `repne`
	const char *unsupported_reason; // for detach_request(), with KIND_UNSUPPORTED
	uint8_t size, kind, opcode;
	uint8_t modrm_at;
	uint8_t extension_at;			// the prefix byte that holds the X and B bits; 0xff if none
	uint8_t extension_clear, extension_set; // turn those bits off
	uint8_t spare;				// a register that it does not use
	bool is_relative;			// has a RIP-relative operand
	bool has_short_addresses, uses_fs;
	bool loads_stack_pointer, is_pause;
	uint16_t flags_read, flags_written;
	// The rest is from decode_whole(), and only while tracing or for code that can change.
	uint8_t access_count;
	uint32_t registers_named, registers_changed; // general ones; the second may have too many
	struct gather gather;
	struct access accesses[2];
};

#define STATUS_FLAGS 0x8d5
// Those that a signal handler may change in its context, but for the trap flag.
#define CHANGEABLE_FLAGS (STATUS_FLAGS | DIRECTION_FLAG | ALIGNMENT_CHECK_FLAG)

void decode_init(void);
// Zydis uses vector registers, and protection keys may forbid reading code. Decode only between these two.
void decode_begin(void);
void decode_end(void);
// For pages whose mapping has changed.
void decode_forget_pages(uint64_t start, uint64_t end);
// Returns false if the instruction is not wholly in memory that the program may run.
bool decode(uint64_t pc, struct instruction *out);
bool decode_whole(uint64_t pc, struct instruction *out);
// Whether the code at `pc` surely writes the status flags before it reads them. Compiled code is taken to
// pass none into a function, unless that is seen to read them.
bool decode_flags_are_dead(uint64_t pc, bool is_call_boundary);

static inline bool decode_kills_flags(const struct instruction *instruction)
{
	return instruction->flags_written == STATUS_FLAGS && !instruction->flags_read;
}

#pragma GCC visibility pop
