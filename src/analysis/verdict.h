// What bounds a run: its time in a few broad shares, and what to do about the largest.
#pragma once

#include "analysis/job.h"

// X(id, name in JSON, words, verdict, advice)
#define SHARES(X) \
	X(COMPUTE, "compute", "compute", "compute-bound", \
	  "Speed up the hottest lines. While the other shares stay small, more ranks or threads will pay too.") \
	X(MPI, "mpi", "MPI", "MPI-bound", \
	  "Even out the work, send fewer and larger messages, or overlap them with computing, before you add ranks.") \
	X(OPENMP, "openmp_overhead", "OpenMP overhead", "bound by OpenMP overhead", \
	  "Make more of the code parallel, even out the threads' work, or use fewer threads and more ranks.") \
	X(IO, "io", "I/O", "I/O-bound", \
	  "Read and write less, in larger pieces, or from fewer ranks at once.") \
	X(WAITS, "other_waits", "other waits", "bound by waiting", \
	  "Find what the hottest lines sleep or lock for.") \
	X(SETUP, "mpi_setup", "MPI's start and end", NULL, NULL)

#define AS_SHARE(id, name, words, verdict, advice) SHARE_##id,
enum share {
	SHARES(AS_SHARE) SHARE_COUNT
};

struct verdict {
	double shares[SHARE_COUNT]; // they add up to 1
	const char *bound, *advice; // NULL with too few samples
};

// Not for a count.
struct verdict verdict_of(const struct job *job);
