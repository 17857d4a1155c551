// What the heap checker and the rest of Assay tell each other: its part of the pool, and its records.
#pragma once

#include <stdatomic.h>

#include "spool/record.h"

#define HEAP_MAX_TARGETS 65536
#define HEAP_ANSWERS 4096

// As a pointer, neither is a possible address.
#define HEAP_FENCE 0xab
#define HEAP_POISON 0xdb
#define HEAP_REPEATED(byte) (UINT64_C(0x0101010101010101) * (byte))

// Whether an address was read from poison, and perhaps added to.
static inline bool heap_is_poison(uint64_t address)
{
	return address >> 32 == HEAP_REPEATED(HEAP_POISON) >> 32;
}

// The addresses that blocks may have. They begin just above the range in which the kernel randomizes a
// position-independent program and its brk heap. So no program relies on them, and they split neither of the
// two largest gaps in the address space. mmap() fills the gap above from the top down.
#define HEAP_START UINT64_C(0x568000000000)
#define HEAP_BYTES (UINT64_C(1) << 43)
#define HEAP_ALIGNMENT 16
#define HEAP_USUAL_QUARANTINE_BYTES (4 << 20)

// X(id, name)
#define HEAP_LEVELS(X) X(MEDIUM, "medium") X(LOW, "low") X(HIGH, "high")
#define HEAP_FAMILIES(X) X(MALLOC, "malloc") X(NEW, "new") X(NEW_ARRAY, "new[]")
#define HEAP_FAULTS(X) \
	X(OVERRUN, "overrun") \
	X(UNDERRUN, "underrun") \
	X(USE_AFTER_FREE, "use-after-free") \
	X(DOUBLE_FREE, "double-free") \
	X(INVALID_FREE, "invalid-free") \
	X(MISMATCHED_FREE, "mismatched-free") \
	X(LEAK, "leak")

// How an error came to light. In the first three, its stack is that of the deed.
#define HEAP_FINDERS(X) \
	X(BY_GUARD, "guard") \
	X(BY_STOP, "guard-stop") \
	X(IN_CALL, "call") \
	X(AT_FREE, "free") \
	X(AT_REUSE, "reuse") \
	X(IN_SWEEP, "sweep") \
	X(AT_END, "end")

// How much of a process was checked.
#define HEAP_STATES(X) \
	X(RUNNING, "unfinished") \
	X(FINISHED, "checked") \
	X(REPLACED, "replaced") \
	X(UNSCANNED, "no-leak-search") \
	X(DETACHED, "detached") \
	X(NEVER_STARTED, "never-started") \
	X(OWN_ALLOCATOR, "own-allocator") \
	X(NOT_ENTERED, "not-entered")

#define AS_HEAP_ENUM(id, name) HEAP_##id,
#define AS_HEAP_NAME(id, name) name,
enum heap_fault {
	HEAP_FAULTS(AS_HEAP_ENUM) HEAP_FAULT_COUNT
};
enum heap_finder {
	HEAP_FINDERS(AS_HEAP_ENUM) HEAP_FINDER_COUNT
};
enum heap_state {
	HEAP_STATES(AS_HEAP_ENUM) HEAP_STATE_COUNT
};
enum heap_level {
	HEAP_LEVELS(AS_HEAP_ENUM)
};
enum heap_family {
	HEAP_FAMILIES(AS_HEAP_ENUM)
};

struct heap_settings {
	enum heap_level level;
	uint32_t alignment;
	uint32_t frame_count;	 // to keep of each stack; 0 to suit the code
	uint64_t check_interval; // allocations to a pass over the whole heap; 0 for a slow one
	uint64_t quarantine_bytes;
	bool guards_before, keeps_going, starts_paused;
	bool has_starts, has_guarded_site; // then each module waits for its targets
};

// Allocation counts that outlast a killed process. Each counter has one writing thread, and cache lines of
// its own. Its index is its offset in `counter_pages`, in units. Page 0 is never read: index 0 stands for no
// counter.
#define HEAP_COUNTER_UNIT 64
#define HEAP_COUNTER_PAGES 1024

enum heap_counter_kind {
	HEAP_COUNTER_OF_STACK,
	HEAP_COUNTER_OF_OTHER_STACKS,
};

struct heap_counter {
	uint64_t allocations, allocated_bytes;
	uint16_t size; // with the stack
	uint8_t kind;  // enum heap_counter_kind
	uint8_t stack[];
};

// A page of one process's counters, and also the record of Assay's snapshot of it. The record's time is when
// the process claimed the page.
struct spool_heap_counters {
	struct spool_record head;
	uint64_t snapshot_ns;
	uint64_t peak_bytes, peak_ns, guarded_blocks, unguarded_blocks; // in the process's first page
	uint32_t page_index;
	_Atomic uint16_t used_bytes;
	uint8_t is_superseded; // the process has reported its counts
	uint8_t padding;
	uint8_t counters[63 * HEAP_COUNTER_UNIT];
};
static_assert(sizeof(struct spool_heap_counters) == 64 * HEAP_COUNTER_UNIT);

struct heap_pool {
	struct heap_settings settings;
	// The memory that guards may waste in one process. It falls to 0 while the host is short.
	_Atomic uint64_t guard_limit_bytes;
	// Code that --start-at or --guard-at names, as a ring of frames.
	_Atomic uint64_t target_count;
	struct heap_target {
		uint64_t first_frame, end_frame;
		bool is_start;
	} targets[HEAP_MAX_TARGETS];
	_Atomic uint32_t answered_modules[HEAP_ANSWERS]; // by the remainder of their id
	atomic_bool is_unattended;			 // the recording has ended, so no answer will come
	_Atomic uint32_t counter_page_owners[HEAP_COUNTER_PAGES]; // a process id, or 0
	alignas(PAGE_BYTES) struct spool_heap_counters counter_pages[HEAP_COUNTER_PAGES];
};

// Sent when a program starts or forks, and again when it ends.
struct spool_heap_process {
	struct spool_record head;
	uint64_t peak_bytes, peak_ns;
	uint64_t guarded_blocks, unguarded_blocks; // the second were due a guard, and there was none to spare
	uint64_t lost_errors;
	uint64_t unchecked_blocks; // that glibc allocated, for lack of address space
	uint64_t failed_allocation_bytes, address_limit_bytes; // the first that failed under RLIMIT_AS, or 0
	uint8_t state;					       // enum heap_state
	uint8_t is_first, is_forked;
	uint8_t lacks_operators; // the program has its own `operator new`
	uint8_t lacks_start;	 // a function to start at could not be patched
	char path[];
};

// A repeat is sent as the same error, with the count since the last time.
struct spool_heap_error {
	struct spool_record head;
	uint64_t count, block_bytes, access_bytes; // at a guard, the last leaves out the instruction's own
	int64_t offset;			 // of the first bad byte, from the block's start or else from 0
	uint16_t allocated_at, freed_at; // where those stacks start in the record, or 0
	uint8_t fault, finder, family;
	uint8_t has_block, is_write;
	char function[23]; // that was called, if any
	uint8_t stack[];
};

#define HEAP_SEVERAL_SITES UINT32_MAX

// One stack that allocated. It has no frames if checks were off.
struct spool_heap_site {
	struct spool_record head;
	uint64_t allocations, allocated_bytes, peak_bytes;
	uint64_t lost_blocks[2], lost_bytes[2]; // directly, then through other lost blocks
	// These are set in a Fortran program that is optimized. The owner is the site of the directly lost
	// blocks from which this one's indirectly lost blocks hang.
	uint32_t id, owner_site;
	uint8_t fortran_main_depth;    // the main program's frame, counting from 1; 0 if there is none
	uint8_t fortran_runtime_depth; // the same for the outermost frame of a runtime that is linked in
	uint8_t stack[];
};

// The bytes in use at this time, and the most since the record before.
struct spool_heap_use {
	struct spool_record head;
	uint64_t bytes, highest_bytes;
};

// A process is about to run a program, which may not have the checker. An empty path means that it failed to.
struct spool_heap_exec {
	struct spool_record head;
	uint32_t pid;	       // that runs the program, or 0 if that is not known
	uint8_t drops_checker; // from the environment
	char path[];
};
