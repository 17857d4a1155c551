// Tracing, for the simulation (spool/trace.h).
//
// Translated code then has two registers of its own: r11 is the trace's end, and r10 is for addresses. The
// program's values stay in the thread's `regs`, and are brought in for each instruction that names one.
#pragma once

#include "record/translator/decode.h"

#pragma GCC visibility push(hidden)

// trace_emit.c. Each does nothing unless its part of the trace is wanted.
// Comes with the first of these steps.
void trace_emit_block(const struct instruction *steps, uint32_t count, uint32_t first_id);
// The fetch and the accesses of a step, and what decides a branch. `stub` is the PLT stub that it goes
// through, or NULL.
void trace_emit_step(const struct instruction *in, uint32_t id, bool is_first,
		     const struct instruction *stub);
// With the target in rax.
void trace_emit_indirect(const struct instruction *in, uint32_t id);
void trace_emit_repeat_end(void);
// Says that the context is the node in this register. A return has rax noted before it is lost.
void trace_emit_context(enum trace_kind kind, enum reg node);
void trace_emit_result(void);
void trace_emit_allocation(uint64_t pc);
// Brings r11 up to date, as it must be before any branch.
void trace_emit_settle(void);
// Leaves for the translator if the chunk is full.
void trace_emit_check(bool keeps_flags);
// Around an instruction of the program's.
void trace_emit_lend(const struct instruction *in);
void trace_emit_reclaim(const struct instruction *in);

// trace.c
void trace_begin(struct thread *thread);
// Hands over the chunk, and waits for room.
void trace_flush(struct thread *thread);
// Notes the context, which the translator may have changed, before the program goes on.
void trace_resume(struct thread *thread);
// After a fault in translated code, where r11 may be the program's.
uint64_t trace_end_find(const struct thread *thread, uint64_t r11);
// Entries are not aligned, so a store to one faults while the program has the alignment check flag set. If
// `code` is such a store, this carries it out and returns its size. Otherwise it returns 0.
size_t trace_emulate_store(const struct thread *thread, const uint8_t *code, const uint64_t regs[16]);
void trace_mapping(struct thread *thread, uint64_t start, uint64_t size, enum trace_mapping kind);
// Notes the mapping that a system call has made or advised on. `result` is what it returned.
void trace_system_call(struct thread *thread, int64_t result);
// Has Assay move a thread's simulated counts to an area, or TRACE_DISCARD them. Needs the lock.
void trace_hand_over(struct thread *thread, uint32_t area, bool wants_all);

#pragma GCC visibility pop
