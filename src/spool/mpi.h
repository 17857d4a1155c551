// What the MPI wrappers share with the observer: running totals in the pool, so that they are exact however
// a rank ends. The observer reads them now and then, and spools what they have gained.
#pragma once

#include <limits.h>
#include <stdatomic.h>
#include <stdint.h>

#include "spool/mpi_table.h"

#define MPI_MAX_COUNTERS 32768
#define MPI_FEW_COUNTERS 4096 // where memory is short
// The first counters are spares: one for lost peers, and for each function its calls and its data.
#define MPI_SPARE_COUNTERS (1 + 2 * MPI_FUNCTION_COUNT)
#define MPI_UNKNOWN_KEY UINT32_MAX // a spare's

#define AS_MPI_FUNCTION(name, ...) MPI_FUNCTION_##name,
enum mpi_function {
	MPI_TABLE(AS_MPI_FUNCTION, AS_MPI_FUNCTION) MPI_FUNCTION_COUNT
};

// X(id, name in JSON, words)
#define MPI_KINDS(X) \
	X(SETUP, "setup", "starting and ending") \
	X(POINT_TO_POINT, "point_to_point", "point-to-point") \
	X(COMPLETION, "completion", "waiting for requests") \
	X(COLLECTIVE, "collective", "collectives") \
	X(ONE_SIDED, "one_sided", "one-sided") \
	X(FILE, "file", "MPI-IO")
#define AS_MPI_KIND(id, name, words) MPI_KIND_##id,
enum mpi_kind {
	MPI_KINDS(AS_MPI_KIND) MPI_KIND_COUNT
};

enum mpi_subject {
	MPI_OF_CALLS, // at one site; in a profile, the key is 1 where their time is sampled
	MPI_OF_SIZE,  // a site's messages of one size class, which is the key: the bits of their size
	MPI_OF_PEER,  // what went to the rank that is the key, or was got from its window
	MPI_SUBJECT_COUNT,
};

// Only one thread adds to a counter, unless it is one of the spares that take over when all are in use.
struct mpi_counter {
	alignas(64) _Atomic uint64_t count;
	union {
		struct {
			_Atomic uint64_t sent_bytes, received_bytes;
		};
		struct {
			_Atomic uint64_t ticks;
			_Atomic uint64_t entered_ticks; // of a call that has not returned, or 0
		};
	};
	uint64_t site_frame;
	uint64_t site_address;
	uint32_t key;
	uint16_t function;
	uint8_t subject;
	bool is_spare;
	atomic_bool is_untimed; // its calls are so many that their time is to come from samples
	uint16_t next;		// in its thread's hash table
	_Atomic uint32_t tid;	// set last
};

enum mpi_abi_state {
	MPI_ABI_UNASKED,
	MPI_ABI_WANTED, // `abi_path` is the MPI library, which the wrappers do not know
	MPI_ABI_GIVEN,	// it is a library that describes that one, or empty
};

struct mpi_pool {
	uint32_t counter_limit; // and of the requests that are followed
	bool always_compiles;
	_Atomic uint32_t counter_count; // after the spares
	atomic_bool lacks_counters, lacks_requests, lacks_abi;
	atomic_bool
		has_unsized_receives; // some bytes received are the size of a buffer, for lack of a status
	_Atomic uint32_t world_size;
	_Atomic uint32_t abi_state;
	char abi_path[PATH_MAX];
	struct mpi_counter counters[MPI_MAX_COUNTERS];
};

// These are for outside the program.
const char *mpi_function_name(enum mpi_function function); // "MPI_Send"
enum mpi_kind mpi_function_kind(enum mpi_function function);
// By any of its symbols, in C or Fortran. MPI_FUNCTION_COUNT if it is not in the table.
enum mpi_function mpi_function_find(const char *symbol);
