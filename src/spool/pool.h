// The memory that every process of a run shares with the observer. It carries records out and
// settings in.
//
// It is a memfd, so no disk or quota can make a write to it fault, and it outlives a killed writer.
// Each thread fills a chunk of its own and publishes each record as it is done, so no writer waits for
// another, and one that dies in mid-record holds nobody up. Threads may outnumber the chunks, so the later
// chunks are held for one record only, and the next writer carries on where the last one stopped.
#pragma once

#include <stdatomic.h>
#include <sys/stat.h>

#include "spool/heap.h"
#include "spool/job.h"
#include "spool/mpi.h"
#include "spool/record.h"

// The variable that tells a recorder the pool's path.
#define SPOOL_POOL_VARIABLE "ASSAY_POOL"
#define SPOOL_POOL_NAME "assay-pool" // as /proc/PID/maps shows it
#define SAMPLER_SIGNAL __SIGRTMIN
#define SPOOL_POOL_CHUNKS 2048
#define SPOOL_POOL_FIRST_SHARED 1024

// What each thread samples besides time, as one group.

struct spool_events {
	uint32_t count;
	bool are_asked_for;    // by the user, so their cost is accepted
	_Atomic int refusal;   // why a thread could not open them, or 0
	_Atomic uint64_t lost; // samples
	struct spool_event {
		uint32_t type;
		uint64_t config, config1;
		bool is_of_loads; // with their latencies
	} list[SPOOL_MAX_EVENTS];
};

struct spool_settings {
	_Atomic uint64_t start_ns, stop_ns; // record between these times
	_Atomic uint64_t interval_ns;	    // the observer raises it as the run grows
	uint64_t tick_ns;		    // the kernel's, below which a CPU-time timer cannot go
	atomic_bool perf_allowed;	    // a perf event may be used to go below it
	bool user_ticks_only;		    // a timer that ends in the kernel would interrupt system calls
};

enum spool_chunk_state {
	SPOOL_CHUNK_FREE,
	SPOOL_CHUNK_OPEN,
	SPOOL_CHUNK_CLOSED,
	SPOOL_CHUNK_DRAINING, // so that no writer opens it again
};

// What tells a new program whether it inherited a seccomp filter or a tracer from within the recorded
// command.
struct spool_sandbox {
	uint32_t observer_filter_count, observer_tracer_pid; // Assay's own, which the command inherits
	_Atomic uint32_t safe_filter_count; // the most filters that a process has had and stayed attached
	atomic_bool has_unsafe_filter;	    // some process has detached; then that count proves nothing
};

struct spool_pool {
	char magic[sizeof(SPOOL_MAGIC)];
	struct spool_sandbox sandbox;
	_Atomic uint32_t root_entry_count; // threads of the command's first process that are in recorder code
	uint32_t observer_pid;
	uint64_t pid_namespace; // a process in another would give ids that mean nothing to the observer
	struct spool_settings settings;
	struct spool_events events;
	struct job_route job;
	_Atomic uint32_t module_count, lost_records;
	_Atomic uint32_t chunks_touched;
	struct spool_chunk {
		alignas(64) _Atomic uint32_t state;
		_Atomic uint32_t used;
		_Atomic uint32_t tid;
		alignas(8) uint8_t bytes[SPOOL_MAX_RECORD_BYTES];
	} chunks[SPOOL_POOL_CHUNKS];
	struct mpi_pool mpi;
	struct heap_pool heap;
};

// One thread's end of the pool.
struct spool_writer {
	struct spool_pool *pool;
	struct spool_chunk *chunk;
	uint32_t tid;
};

// These are all signal-safe. One writer must not be re-entered.
// stat() became a function of its own in glibc 2.33, later than the oldest that recorders run on.
bool spool_path_stat(const char *path, struct stat *out);
// Maps the pool at `path`, or returns NULL if it is not one of this release.
struct spool_pool *spool_pool_open(const char *path);
// Whether this process sees the same process ids as the observer.
bool spool_pool_shares_ids(const struct spool_pool *pool);
// The inode of this process's PID namespace.
uint64_t spool_pid_namespace(void);
// An id for a module, unique in the run.
uint32_t spool_pool_module_id(struct spool_pool *pool);
// Gives up the chunks of a thread that will write no more to them.
void spool_pool_close_chunks(struct spool_pool *pool, uint32_t tid);

// Copies the record out. If the pool is full, counts it as lost and returns false.
bool spool_write(struct spool_writer *writer, const struct spool_record *record);
void spool_writer_close(struct spool_writer *writer);
