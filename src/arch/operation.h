// An instruction as a model of a core sees it.
#pragma once

#include "base/util.h"

// Registers are numbered below this. 0 is none, and a result that is none goes to the last.
#define OPERATION_REGISTERS 64
#define OPERATION_NO_RESULT (OPERATION_REGISTERS - 1)

enum operation_flow {
	OPERATION_NEXT,
	OPERATION_KNOWN,  // goes elsewhere, as the core foresees: a direct jump, a call or a return
	OPERATION_GUESSED // a conditional or an indirect branch
};

struct arch_operation {
	uint8_t addresses[2], sources[4], results[3];
	uint8_t latency; // in cycles, apart from any load; typical of recent cores
	uint8_t flow;
	bool divides, is_atomic;
};

// What cannot be decoded does nothing.
struct arch_operation arch_operation_decode(const uint8_t *code, size_t size);
