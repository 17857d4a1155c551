// What the unwinder and the recorders need to know of the CPU. Needs only libc. Signal-safe.
#pragma once

#include "base/activity.h"
#include "base/memory.h"
#include "cpu.h"

struct arch_regs {
	uint64_t value[ARCH_REG_COUNT];
	uint32_t known; // one bit a register
};

#define ARCH_REGS_ALL ((1U << ARCH_REG_COUNT) - 1)

// Takes the registers from a signal handler's third argument.
void arch_regs_from_context(struct arch_regs *regs, const void *context);
// Whether the interrupted thread was running its own code, or is coming back from a system call or
// from a page fault.
enum activity arch_context_activity(const void *context, struct memory *memory);

struct arch_call {
	enum {
		ARCH_CALL_NONE,
		ARCH_CALL_DIRECT,   // to `address`
		ARCH_CALL_SLOT,	    // to the pointer stored at `address`
		ARCH_CALL_COMPUTED, // to a place that the code does not tell
	} kind;
	uint64_t address;
};

// The call instruction that ends at `return_address`. One to a PLT stub is given as its slot.
struct arch_call arch_call_before(struct memory *memory, uint64_t return_address);
// The slot through which the PLT stub at `address` jumps, or 0 if there is no such stub.
uint64_t arch_stub_slot(struct memory *memory, uint64_t address);
// Whether the function from `start` to `end` seems to hold a tail call to `target`.
bool arch_code_jumps_to(struct memory *memory, uint64_t start, uint64_t end, uint64_t target);

// For a page fault: whether the instruction was writing.
bool arch_context_was_writing(const void *context);
// Whether the signal broke off a system call, which will fail with EINTR.
bool arch_context_broke_call(const void *context, struct memory *memory);

struct arch_context_call {
	uint64_t arguments[6];
	int64_t result;
};

// Gives the system call that the thread has just returned from. Returns false if there is none.
bool arch_context_get_call(const void *context, struct arch_context_call *call);
// Whether the code before that call loads the constant `number`.
bool arch_context_loads_call_number(const void *context, uint32_t number);
// Makes the thread run that call again, as `number`, when the handler returns.
void arch_context_restart_call(void *context, uint32_t number);
// Where the vector registers were saved.
uint64_t arch_context_vectors(const void *context, uint64_t *size);

// Calls `run` with the stack pointer at `top`, a multiple of 16. Unwinders can follow it back.
void arch_call_on_stack(void (*run)(void *), void *argument, void *top);
