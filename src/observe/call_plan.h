// What remains of a system call that a ptrace stop interrupted.
//
// The kernel treats a stop like a signal: a transfer returns early, and many waits fail with EINTR. Without
// the tracer neither would happen, so tracer.c makes the thread run further calls until the work is done.
#pragma once

#include "arch/syscall.h"

// The kernel's results for a call that it may restart.
enum {
	KERNEL_ERESTARTSYS = 512,
	KERNEL_ERESTARTNOHAND = 514, // restart, unless a signal handler runs, which makes it EINTR
	KERNEL_ERESTART_RESTARTBLOCK = 516,
};

struct call_plan {
	uint32_t pid;
	int task_fd;
	struct arch_syscall call; // as interrupted, with its result
	uint64_t stack_pointer;
	const struct call_transfer *transfer; // NULL if the call only waits
	uint64_t done;			      // bytes, messages or events so far
	uint64_t timeout_ns;		      // from the call's start; 0 if it has none
	int64_t timeout_result;
};

// Fills in the rest of `plan`, whose first four fields are set. Returns false if the call's result is final.
bool call_plan_make(struct call_plan *plan);
// Gives the next call to make. Returns false if none is needed or possible. It may write below the red zone
// of the stopped thread's stack, as a signal would.
bool call_plan_get_next(const struct call_plan *plan, struct arch_syscall *next);
// Takes the result of that call. Returns whether to go on.
bool call_plan_advance(struct call_plan *plan, int64_t result);
// What the program is to get, if the last call returned `last_result`.
int64_t call_plan_get_result(const struct call_plan *plan, int64_t last_result);

static inline bool call_is_interrupted(int64_t result)
{
	return result == -EINTR || (result <= -KERNEL_ERESTARTSYS && result >= -KERNEL_ERESTART_RESTARTBLOCK);
}
