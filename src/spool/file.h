// The observer's end of the spool: it owns the pool, and appends records to the spool file with
// write(). What a full disk refuses stays in memory, so nothing recorded is lost while Assay lives.
#pragma once

#include "base/error.h"
#include "base/vec.h"
#include "spool/pool.h"

struct spool_file {
	int fd;
	uint64_t written_bytes;
	GString *pending;	 // whole records, not yet in the file
	size_t open_block_bytes; // at the end of `pending`, which no checksum covers yet
	int pool_fd;		 // -1 if `ulimit -f` forbids it: then no recorder can open the pool
	struct spool_pool *pool;
	uint32_t *drained; // for each chunk, the bytes already taken; shared with forked processes
	int write_errno;   // why `pending` is not in the file
	uint64_t first_ns, first_ticks; // one moment, by both clocks
	VEC(uint64_t) counter_sums;	// for each MPI counter, of its values when they were last added
};

// `fd` stays the caller's. It holds just SPOOL_MAGIC, and is open for reading and writing. Makes the pool.
bool spool_file_init(struct spool_file *spool, int fd, struct error *err);
void spool_file_deinit(struct spool_file *spool);

void spool_file_add(struct spool_file *spool, const struct spool_record *record);
void spool_file_add_fact(struct spool_file *spool, const char *key, const char *format, ...)
	G_GNUC_PRINTF(3, 4);
void spool_file_add_note(struct spool_file *spool, const char *format, ...) G_GNUC_PRINTF(2, 3);
void spool_file_add_cpus(struct spool_file *spool, uint32_t tid, const char *set);
// `status` is as from waitpid().
void spool_file_add_end(struct spool_file *spool, uint32_t pid, uint64_t time_ns, int status,
			bool is_cut_short);
// Adds the MPI counters that have changed.
void spool_file_add_traffic(struct spool_file *spool, bool is_baseline);
// Moves the recorders' new records from the pool. Shows each to `seen`, unless that is NULL.
void spool_file_drain(struct spool_file *spool, void (*seen)(const struct spool_record *, void *),
		      void *owner);
// Warns on standard error, once in a process, that the spool file lacks what has been recorded.
void spool_report_checkpoint_failure(const char *reason);
// Writes what is pending. If that fails, reports it and keeps the rest pending.
void spool_file_flush(struct spool_file *spool);
// For a forked process that takes over: drops what is pending, and goes on after the last whole block.
void spool_file_resume(struct spool_file *spool);

// A spool's records, without its magic number, in the one or two pieces that hold them. If a checksum is
// wrong, a note that says so takes the place of SPOOL_END.
struct spool_contents {
	GMappedFile *mapping;
	struct cursor pieces[2];
};

// `pending` may be NULL. It must outlive the contents.
bool spool_contents_init(struct spool_contents *contents, int fd, const GString *pending, struct error *err);
void spool_contents_deinit(struct spool_contents *contents);
// Gives back the memory that reading has taken. The contents stay readable.
void spool_contents_release(const struct spool_contents *contents);
