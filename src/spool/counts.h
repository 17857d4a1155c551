// The memory in which the translator counts. It is shared with Assay, so the counts need no writing out:
// however a process ends, they are there. It is one huge sparse memfd, cut into areas of equal size.
// A process has an area for its code, and each thread one for its counts. Assay reads an area when its
// owner is done with it, and frees it.
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "spool/job.h"
#include "spool/record.h"
#include "spool/trace.h"

// The program does not see this variable. Its value has these fields, between colons: the pool's path; 0, or
// one more than an inherited descriptor of the program's file; the four numbers of `struct counts_limits`;
// and the program's path.
#define COUNTS_VARIABLE "ASSAY_TRANSLATE"
#define COUNTS_AREA_BYTES (UINT64_C(1) << 31)
// The rest of an area is for the simulation's results.
#define COUNTS_TRANSLATOR_BYTES (COUNTS_AREA_BYTES / 2)
#define COUNTS_MAX_AREAS 4096 // the first holds `struct counts_pool`
#define COUNTS_MAX_BLOCKS (1U << 22)
#define COUNTS_MAX_STEPS (1U << 25)
#define COUNTS_MAX_MODULES 8192
#define COUNTS_MAX_TRIGGERS 256
// Threads and processes that start faster than Assay reads them wait, once they are this many areas ahead.
#define COUNTS_MAX_LEAD 32
// When a thread has made this many new calling contexts, it hands them to Assay and starts afresh with those
// that are in use. The rest of the room is for them.
#define COUNTS_GENERATION_NODES (1U << 18)
#define COUNTS_MAX_NODES (1U << 21)

enum counts_state {
	COUNTS_FREE,
	COUNTS_CLAIMED,
	COUNTS_LIVE,
	COUNTS_DONE,
};

struct counts_area {
	_Atomic uint32_t state;
	uint32_t process; // the area with this thread's code; 0 if this is such an area
	uint32_t pid, tid;
	uint32_t part;	 // which of the process's dumps this is, from 1; 0 for the rest of the run
	uint32_t source; // for a dump or a generation, the thread's own area
	uint32_t epoch;	 // rises when the program discards its counts, which spoils earlier generations
	bool has_exited; // a process has called exit_group(2)
	uint64_t start_ns, end_ns;
	char name[16];
};

// RLIMIT_AS and RLIMIT_DATA as the program sees them.
struct counts_limits {
	struct rlimit address_space, data;
};

struct counts_settings {
	uint32_t flush_block_count; // the code cache is flushed at this many blocks; 0 for when it is full
	uint32_t cpu_level;	    // 2 to 4 for x86-64-v2 to v4; 0 for this CPU
	bool follows_exec;
	bool is_flat;	   // calls are not followed, so all is in one context
	bool is_valgrind;  // says so to the system's libraries too, some of which then act otherwise
	bool has_triggers; // a new module waits for Assay to look for them
	bool toggles_all_threads;
	bool starts_collecting, starts_instrumented;
	struct trace_settings trace;
};

struct counts_pool {
	char magic[sizeof(SPOOL_MAGIC)];
	uint32_t observer_pid, tracer_pid; // the second traces Assay itself, or is 0
	uint64_t pid_namespace;
	struct counts_settings settings;
	_Atomic uint64_t started_ns; // when the function to start at was first called; 0 until then
	char translator_path[PATH_MAX], decoder_path[PATH_MAX];
	struct job_route job;
	char refusal[PATH_MAX]; // why a program could not be translated
	_Atomic uint32_t refusal_pid, areas_touched;
	_Atomic uint32_t claims, seen_claims; // of areas: so far, and before Assay's last look
	uint32_t roomy_areas;
	bool has_no_areas; // a resource limit leaves no room for them, so every program runs natively
	bool has_freed;	   // so some counts are in Assay's memory alone
	_Atomic bool is_being_read, is_being_copied; // for the last time; and for a checkpoint
	_Atomic bool is_unwatched;		     // nobody replays the traces any more
	struct counts_area areas[COUNTS_MAX_AREAS];
};

// Instructions that run together.
struct counts_block {
	uint64_t pc;
	uint32_t module; // from 1; 0 for code made at run time
	uint32_t first_step;
	uint8_t step_count;
	uint8_t stub_count;   // instructions of the PLT stub that its last one goes through
	uint8_t counted_step; // the counters rise just before this one
	bool is_entry : 1, repeats : 1, has_pause : 1;
	// Places in the code cache: the start of all its code, the way in that counts no call, and its first
	// step.
	uint32_t code, body, first;
	// The translator's own. See emit.c for the first two.
	int32_t debt, paid;
	uint32_t other_entry, next_by_pc, next_by_chunk;
};

struct counts_step {
	uint32_t size : 5, cache_size : 11;
	uint32_t borrowed : 8; // the registers to give back if it faults
	// In a trace: its accesses, unless their number varies; and whether it ends its block.
	uint32_t reads : 2, writes : 2, is_last : 1;
};

struct counts_trigger {
	uint64_t address;
	bool starts; // rather than toggles
};

struct counts_module {
	uint64_t bias;
	_Atomic bool has_triggers_set;
	uint32_t trigger_count;
	struct counts_trigger triggers[COUNTS_MAX_TRIGGERS];
	union {
		struct spool_module record;
		uint8_t room[sizeof(struct spool_module) + PATH_MAX];
	};
};

enum counts_flush_state {
	COUNTS_FLUSH_NONE,
	// The translator has stopped every thread, and waits for Assay to read and zero their counts.
	COUNTS_FLUSH_PENDING,
	// It is renumbering the threads' contexts and the blocks, so Assay must not free their areas.
	COUNTS_FLUSH_RUNNING,
};

struct counts_process {
	_Atomic uint32_t module_count, block_count;
	uint32_t step_count;
	_Atomic uint32_t flush_state; // enum counts_flush_state

	struct counts_block blocks[COUNTS_MAX_BLOCKS];
	struct counts_step steps[COUNTS_MAX_STEPS];
	struct counts_module modules[COUNTS_MAX_MODULES];
	uint8_t code[TRACE_MAX_STEPS][15]; // each step's, where the trace `has_memory`
};

// A calling context. Nodes are named by their offset in bytes, and 0 is the root.
//
// A function that is already on the path does not lengthen it: its node hangs from the path's last node,
// and so do the calls that it makes. So recursion makes few nodes, and every node's ancestors are still
// exactly the functions that were active.
struct counts_node {
	uint32_t parent;
	uint32_t anchor; // the node that its calls hang from
	uint32_t site;	 // the place in the code cache just after the call; 0 for a signal
	uint32_t callee; // a block
	uint32_t next;	 // in the translator's hash table
	uint64_t self, calls;
};

enum counts_uncounted {
	COUNTS_ALL_COUNTED,
	COUNTS_NATIVE_EXEC, // the thread executed a program that runs natively
	COUNTS_DETACHED,    // its process left the translator
};

struct counts_thread {
	uint64_t unassigned; // instructions since the last call or return
	uint32_t node;	     // where they belong
	_Atomic uint32_t node_count;
	uint32_t crash_signal;
	bool is_own_crash; // the fault was in the translator's code
	uint64_t crash_pc, crash_address;
	struct {
		uint8_t kind;	// enum counts_uncounted
		char text[511]; // "PROGRAM: reason"
	} uncounted;
	// The counters never stop. What was collected is `kept`, plus the counters if collection is on.
	bool is_on, has_kept;
	uint64_t runs[COUNTS_MAX_BLOCKS], kept_runs[COUNTS_MAX_BLOCKS];
	struct counts_node nodes[COUNTS_MAX_NODES];
	struct counts_kept {
		uint64_t self, calls;
	} kept_nodes[COUNTS_MAX_NODES];
	struct trace_ring ring;
};

static_assert(sizeof(struct counts_process) <= COUNTS_TRANSLATOR_BYTES &&
		      sizeof(struct counts_thread) <= COUNTS_TRANSLATOR_BYTES,
	      "areas hold them");

static inline void *counts_area_at(const struct counts_pool *pool, uint32_t area)
{
	return (char *)pool + area * COUNTS_AREA_BYTES;
}

// The program could write over the record, so only a copy can be checked.
static inline struct spool_module *counts_module_copy(union spool_buffer *buffer,
						      const struct counts_module *module)
{
	size_t size =
		max_u64(min_u64(module->record.head.size, sizeof(module->room)), sizeof(module->record));
	memcpy(buffer, module->room, size);
	buffer->head.size = (uint16_t)size;
	return &buffer->module;
}

// The threads in later areas outnumber the CPUs, so what saves time in the first ones only costs memory.
static inline bool counts_is_roomy(const struct counts_pool *pool, uint32_t area)
{
	return area <= pool->roomy_areas;
}

static inline uint32_t counts_ring_chunks(const struct counts_pool *pool, uint32_t area)
{
	return counts_is_roomy(pool, area) ? TRACE_CHUNKS : TRACE_FEW_CHUNKS;
}

static inline uint64_t counts_runs(const struct counts_thread *thread, uint32_t block)
{
	return (thread->has_kept ? thread->kept_runs[block] : 0) + (thread->is_on ? thread->runs[block] : 0);
}

// A node's counters as they stand, by its position.
static inline struct counts_kept counts_node_now(const struct counts_thread *thread, uint32_t position)
{
	const struct counts_node *node = &thread->nodes[position];
	return (struct counts_kept){
		node->self + (position * sizeof(*node) == thread->node ? thread->unassigned : 0), node->calls
	};
}

static inline struct counts_kept counts_node_collected(const struct counts_thread *thread, uint32_t position)
{
	struct counts_kept kept = thread->has_kept ? thread->kept_nodes[position] : (struct counts_kept){};
	struct counts_kept now = thread->is_on ? counts_node_now(thread, position) : (struct counts_kept){};
	// A thread that is read as it runs may be a few instructions in debt.
	return (struct counts_kept){ (int64_t)(kept.self + now.self) < 0 ? 0 : kept.self + now.self,
				     kept.calls + now.calls };
}

// The address of one of a block's steps. Step `step_count` gives the block's end.
static inline uint64_t counts_step_pc(const struct counts_process *process, const struct counts_block *block,
				      uint32_t step)
{
	uint64_t pc = block->pc, first = min_u64(block->first_step, COUNTS_MAX_STEPS - UINT8_MAX);
	for (uint32_t i = 0; i < step; i++)
		pc += process->steps[first + i].size;
	return pc;
}

// The block whose code holds a place in the cache. Block 0 is empty, and comes before all.
static inline uint32_t counts_block_at(const struct counts_process *process, uint32_t place)
{
	uint32_t low = 1, high = (uint32_t)min_u64(process->block_count, COUNTS_MAX_BLOCKS);
	while (low < high) {
		uint32_t middle = low + (high - low) / 2;
		if (process->blocks[middle].code <= place)
			low = middle + 1;
		else
			high = middle;
	}
	return low - 1;
}
