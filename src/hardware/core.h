// A model of an out-of-order core, which runs each instruction on two clocks. On the ideal one every access
// hits the first level. The gap that opens between them is what the misses cost.
//
// It has ready times for registers and recent stores, a window of instructions, a queue of stores, a limited
// number of misses on their way, each level's bandwidth, prefetchers for streams and strides, and the loads
// that a wrongly predicted path starts early. It has no ports, and no limits on loads or on schedulers.
#pragma once

#include "arch/operation.h"
#include "hardware/machine.h"

#define CORE_MAX_WINDOW 1024
#define CORE_MAX_MISSES 128

enum core_level {
	CORE_L1,
	CORE_L2,
	CORE_L3,
	CORE_RAM,
	CORE_LEVELS,
};

// What a stall is for. The first are levels.
enum core_cause {
	CORE_TLB = CORE_LEVELS,
	CORE_SHARING,
	CORE_CAUSES,
};

enum core_pattern {
	CORE_SEQUENTIAL,
	CORE_STRIDED,
	CORE_RANDOM,
	CORE_CHASING,
	CORE_PATTERNS,
};

// Times are in cycles.
struct core_shape {
	double slot, mispredict;
	uint32_t window, stores, misses;
	double latencies[CORE_LEVELS];
	double line_times[CORE_LEVELS]; // for each of many
	double scattered_time;		// of lines in level 3
	double strided_time, write_back_time, all_cores_time;
	double aliased_load_time, aliased_store_time, far_store_time;
	double walk_latency, walk_times[2]; // the second where the data is in RAM
	double handover, hold;		    // of a line that cores fight over
};

struct core_moment {
	double real, ideal;
};

// The miss that a stall is put down to.
struct core_blame {
	uint32_t step, node, object, pair; // the caller's
	uint8_t cause;
	float tlb_share;
};

// A line of the first level.
struct core_line {
	double ready;
	struct core_blame blame;
	bool is_clean; // it came from RAM, and has yet to be written
};

// A line that another thread keeps writing.
struct core_contest {
	double interval, lost;
};

struct core_access {
	uint64_t address;
	struct core_line *line;
	struct core_contest *contest; // or NULL
	struct core_blame blame;      // the caller's part of it
	uint8_t level;
	bool reads, writes; // neither for a prefetch
	bool misses_tlb, walks_to_ram;

	// What the model makes of it.
	bool is_handed_over;
	uint8_t pattern;
	int32_t stride; // 0 unless it is as the last one was
	double wait;	// of a load, beyond that of a hit
};

// A way that lines come by, one after another.
struct core_channel {
	double time, until_change;
	struct core_blame user; // a recent one, chosen by its share of the channel's time
};

struct core {
	struct core_shape shape;
	void (*stall)(void *owner, const struct core_blame *blame, double cycles);
	void *owner;
	double sharers; // the cores that divide the bandwidth of RAM

	uint64_t count; // of instructions
	struct core_moment dispatch, retire, done, commit, taken, divider;
	struct core_blame culprit;
	double blamed;
	struct core_value {
		struct core_moment ready;
		uint64_t chain; // the count at the last load that led to it, above a score for those before
	} registers[OPERATION_REGISTERS];
	struct core_store {
		uint64_t word;
		struct core_value value;
		double committed;
	} forwards[256];
	uint32_t window_at, store_at, miss_at;
	struct core_moment retired[CORE_MAX_WINDOW];
	struct core_queued {
		struct core_moment committed;
		const struct core_line *line; // if it waited for that
	} queue[CORE_MAX_WINDOW];

	// While a branch waits for a miss, the wrong path runs on, and starts the loads that both paths
	// share.
	struct {
		uint64_t until, spoilt; // a count, and registers
		double time;
		bool has_failed; // to start the latest miss
	} ahead;

	// core_memory.c
	double misses[CORE_MAX_MISSES], last_ram, ram_gap;
	struct core_channel near, far; // to level 2, and to all beyond it
	struct core_channel walker, crowded_sets;
	uint32_t miss_count;
	struct core_stream {
		uint64_t line;
		uint32_t miss_count, length;
	} streams[512];
	struct core_stride {
		uint64_t address;
		int64_t stride;
	} strides[512];
};

void core_shape_init(struct core_shape *shape, const struct machine *machine);
// `core` must be all zeros. `stall` is told of each stall, some time after it.
void core_init(struct core *core, const struct core_shape *shape,
	       void (*stall)(void *, const struct core_blame *, double), void *owner);
// Returns how far the instruction moves the ideal clock.
double core_run(struct core *core, const struct arch_operation *operation, struct core_access *accesses,
		unsigned count);
// After a branch. Where it was not foreseen and core_is_waiting(), `spoilt` has the registers that the two
// paths set before they meet, one bit each; all of them if they do not.
void core_branch(struct core *core, bool is_taken, bool is_foreseen, uint64_t spoilt);
// Whether the last instruction is held up by a miss.
bool core_is_waiting(const struct core *core);
// For code that comes from level 2.
void core_fetch(struct core *core);
// Lets everything finish, and tells of the last stall.
void core_drain(struct core *core);

// core_memory.c, for core.c. Starts to bring an access's line if need be, and names its pattern.
void core_line_request(struct core *core, struct core_access *access, double time, bool is_chained);
