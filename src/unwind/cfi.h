// Call frame information: the `.eh_frame` format of the Linux Standard Base, with the instructions of
// DWARF 5, section 6.4. Signal-safe; reads only through `struct memory`.
#pragma once

#include "arch/frame.h"

// Where a module's frame descriptions are found: in the search table of its `.eh_frame_hdr` or, for a
// static program that lacks one, in a table that cfi_index_build() made.
struct cfi_index {
	uint64_t base; // of `.eh_frame_hdr`, or what `entries` are relative to; 0 if there are none
	const struct cfi_entry *entries;
	size_t entry_count;
};

struct cfi_entry {
	int32_t function, description;
};

struct cfi_function {
	uint64_t start, end;
	uint64_t description; // the address of its FDE
};

struct cfi_rule {
	enum cfi_rule_kind {
		CFI_SAME,
		CFI_UNDEFINED,
		CFI_AT_OFFSET,	   // saved at the frame's address plus `value`
		CFI_IS_OFFSET,	   // equal to that sum
		CFI_IS_REGISTER,   // register `reg` plus `value`
		CFI_AT_EXPRESSION, // saved where the expression at address `value` says
		CFI_IS_EXPRESSION,
	} kind : 8;
	uint8_t reg;
	uint16_t expression_size;
	uint64_t value;
};

// How to get the caller's registers at one instruction.
struct cfi_row {
	struct cfi_rule frame; // the canonical frame address: the stack pointer before the call
	struct cfi_rule regs[ARCH_REG_COUNT];
	bool is_signal_frame;
};

// Finds the function that contains `address`.
bool cfi_function_find(struct memory *memory, const struct cfi_index *index, uint64_t address,
		       struct cfi_function *out);
bool cfi_row_find(struct memory *memory, const struct cfi_function *function, uint64_t address,
		  struct cfi_row *out);
// Replaces `regs` by the caller's. Fails, changing nothing, if a needed value is not to be had.
bool cfi_row_apply(struct memory *memory, const struct cfi_row *row, struct arch_regs *regs);

// Lists the functions of the `.eh_frame` section at `start`, relative to it and unsorted. `entries` has
// room for size / CFI_MIN_DESCRIPTION_BYTES of them. Returns their number.
#define CFI_MIN_DESCRIPTION_BYTES 16
size_t cfi_index_build(struct memory *memory, uint64_t start, uint64_t size, struct cfi_entry *entries);
