// Turns a thread's registers into its call stack, whether the thread is this one or another process's.
#pragma once

#include "base/stack.h"
#include "unwind/space.h"

// What a walk met, beyond the frames.
struct unwind_summary {
	uint64_t depth;		// including frames that the stack had no room for
	uint64_t words_scanned; // in search of frames that had no usable rules
	uint64_t largest_frame, largest_frame_bytes;
	uint64_t outermost_sp;
};

// Needs only the stack pointer and the program counter in `regs`, and does better with the rest.
// Signal-safe, and safe on any values. Threads may share `space`.
void unwind_stack(struct unwind_space *space, struct memory *memory, const struct arch_regs *regs,
		  struct stack *stack, struct unwind_summary *summary);

#define UNWIND_TRAIL_FRAMES 32

// The innermost frames of a stack, and the words of memory that decided them. From the same stack pointer, a
// walk that found the same words would give the same frames. Each word is readable if those before it match.
struct unwind_trail {
	uint32_t frame_count, word_count;
	bool is_complete;   // reaches the thread's first frame
	bool is_repeatable; // nothing but the words decided it
	uint64_t frames[UNWIND_TRAIL_FRAMES];
	struct unwind_word {
		uint64_t address, value;
	} words[2 * UNWIND_TRAIL_FRAMES];
};

// Starts at a caller: the program counter in `regs` is a return address, and its frame pointer was read at
// `fp_address`. Leaves in `regs` those of the last frame.
void unwind_trail(struct unwind_space *space, struct memory *memory, struct arch_regs *regs,
		  uint64_t fp_address, uint32_t max_frames, struct unwind_trail *trail);
