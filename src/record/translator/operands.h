// For decode.c.
#pragma once

#include <Zydis/Zydis.h>

#include "record/translator/decode.h"

#pragma GCC visibility push(hidden)

// Fills in the accesses and the registers of an instruction that is otherwise described.
void operands_describe(const ZydisDecodedInstruction *in, const ZydisDecodedOperand *operands,
		       struct instruction *out);

#pragma GCC visibility pop
