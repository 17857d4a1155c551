// The spool: everything a run records, as a flat series of records. They hold raw addresses and
// counts, come in any order, and make sense only to the release that wrote them.
//
// A recorder puts records in the pool (spool/pool.h). The observer moves them, with its own, to the
// spool file (spool/file.h), from which the merge makes a profile. A new kind of run adds record types.
#pragma once

#include "base/cursor.h"
#include "base/proc.h"
#include "base/stack.h"

#define SPOOL_MAGIC "Assay spool 2\n\0"
#define SPOOL_MAX_RECORD_BYTES (16384 - 64)
#define SPOOL_MAX_EVENTS 4
#define SPOOL_NUMBER_LIMIT (UINT64_C(1) << 62) // times and totals that reach it are damage

enum spool_type {
	SPOOL_FACT = 1,
	SPOOL_NOTE,
	SPOOL_WINDOW,
	SPOOL_END,
	SPOOL_MODULE,
	SPOOL_THREAD,
	SPOOL_SAMPLE,
	SPOOL_USAGE,
	SPOOL_OWN_READ,
	SPOOL_CRASH,
	SPOOL_CPUS,
	SPOOL_LAUNCHER, // a bare record: this process is about to become one
	SPOOL_MPI_COUNTER,
	SPOOL_MPI_TOTALS,
	SPOOL_HITS,
	SPOOL_HEAP_PROCESS, // these six are in spool/heap.h
	SPOOL_HEAP_ERROR,
	SPOOL_HEAP_SITE,
	SPOOL_HEAP_USE,
	SPOOL_HEAP_COUNTERS,
	SPOOL_HEAP_EXEC,
	SPOOL_DETACHED,
	SPOOL_CHECKSUM, // written and read by spool/file.c alone
	SPOOL_TYPE_END,
};

struct spool_record {
	uint16_t type;
	uint16_t size; // with this header; a multiple of 8
	uint32_t tid;
	uint64_t time_ns;
};

// SPOOL_FACT: a key and its value, for the profile's facts. SPOOL_NOTE: a sentence for the reader.
// SPOOL_CPUS: the set of CPUs that the thread may use.
struct spool_text {
	struct spool_record head;
	char text[]; // each string ends in NUL
};

// The key of a fact: a thread of the command's first process was in recorder code when that process ended.
#define SPOOL_ENDED_IN_RECORDER_KEY "ended_in_recorder"

// The part of the run that is recorded, and when the run began.
struct spool_window {
	struct spool_record head;
	uint64_t start_ns, stop_ns;
	uint64_t epoch_ns; // the record's own time, by the wall clock
};

struct spool_end {
	struct spool_record head; // `tid` is the process that Assay started or was given
	uint32_t exit_code, signal;
	uint32_t lost_records;
	uint8_t is_cut_short;
};

struct spool_module {
	struct spool_record head;
	uint32_t id, build_id_size;
	uint64_t inode;
	uint8_t build_id[32];
	char path[];
};

// A thread has come into view. It is sent again after an exec.
struct spool_thread {
	struct spool_record head;
	uint32_t pid, creator_tid;
	uint64_t entry_frame; // the function it was started with, or 0
	uint8_t is_older;     // than this record: Assay attached to it, or it took over the id in an exec
	uint8_t samples_itself;
};

// With ACTIVITY_READY it gives a measured wait for a CPU. If `count` is 0, that was spent in a ptrace stop,
// which the kernel counts as blocked.
struct spool_sample {
	struct spool_record head;
	uint64_t weight_ns; // the time it stands for, before the merge corrects it by exact totals
	uint16_t count;	    // more than 1 when a thread was seen again and again in one wait
	uint8_t activity;   // enum activity
	uint8_t stack[];
};

// The name of the event that samples loads with their latencies.
#define SPOOL_LOADS_EVENT "mem-loads"

// Where a thread was each time that an event had happened another `period` times. The fact "events" names
// them, between spaces.
struct spool_hits {
	struct spool_record head;
	uint64_t event;
	struct spool_hit {
		uint64_t frame, period;
		uint32_t latency, misses; // of a load: cycles, and a bit for each enum ring_miss
	} hits[];
};

struct spool_usage {
	struct spool_record head;
	struct proc_usage usage;
	uint8_t is_last; // the thread is ending
	uint8_t is_exit; // and its process too, of its own accord
};

// Bytes that the recorder read, and the kernel counted as the thread's.
struct spool_own_read {
	struct spool_record head;
	uint64_t bytes;
};

// A fatal signal arrived. The program may yet handle it and live.
struct spool_crash {
	struct spool_record head;
	uint64_t address, depth;
	uint64_t stack_limit_bytes; // 0 unless the stack overflowed
	uint64_t largest_frame, largest_frame_bytes;
	uint8_t signal;
	uint8_t is_fault;	// raised by an instruction, not sent
	uint8_t is_in_recorder; // between inside_enter() and inside_leave()
	uint8_t stack[];
};

// The recorder inside the process `head.tid` has stopped, and the process runs on.
struct spool_detached {
	struct spool_record head;
	enum spool_detach_reason : uint32_t {
		SPOOL_DETACH_SECCOMP, // the program installed a filter that forbids the recorder's system
				      // calls
		SPOOL_DETACH_TRACED, // the program's own debugger would see the sampling signal
	} reason;
};

// What one of the MPI wrappers' counters is of. See spool/mpi.h.
struct spool_mpi_counter {
	struct spool_record head;
	uint64_t site_frame;
	uint32_t id, key;
	uint16_t function;
	uint8_t subject, is_untimed; // it is sent again if the second changes
};

// The counters that have changed. Each row is four varints: the id plus 1, the count, and either nanoseconds
// and 0, or the bytes sent and received. A 0 ends them.
struct spool_mpi_totals {
	struct spool_record head;
	uint8_t is_baseline; // what they have gained so far came before the recording
	uint8_t rows[];
};

// Room to build any one record.
union spool_buffer {
	struct spool_record head;
	struct spool_text text;
	struct spool_module module;
	struct spool_sample sample;
	struct spool_hits hits;
	struct spool_crash crash;
	struct spool_mpi_totals totals;
	uint8_t bytes[SPOOL_MAX_RECORD_BYTES];
};

// These are all signal-safe.
static inline struct spool_record spool_head(enum spool_type type, size_t size, uint32_t tid,
					     uint64_t time_ns)
{
	return (struct spool_record){ (uint16_t)type, (uint16_t)((size + 7) & ~(size_t)7), tid, time_ns };
}

// Fills in a record whose own fields are set, with `stack` at `place` in the buffer.
void spool_stack_put(union spool_buffer *buffer, uint8_t *place, const struct stack *stack,
		     enum spool_type type, uint32_t tid, uint64_t time_ns);
// Reads the stack at `place` in a record. Returns false if it is damaged.
bool spool_stack_get(const struct spool_record *record, const uint8_t *place, struct stack *stack);

// The next record, of a known type and with all of that type's fixed fields, or NULL at the end or at
// damage. The bytes must be aligned to 8.
const struct spool_record *spool_record_next(struct cursor *c);
// The rest of a record, from `place` on.
struct cursor spool_record_rest(const struct spool_record *record, const void *place);
// The string at `place` in a record, or "" if it is damaged.
const char *spool_string_get(const struct spool_record *record, const char *place);
