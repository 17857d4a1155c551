// All that the wrappers need to know of one MPI's mpi.h. Handles and pointers are held as words.
#pragma once

#include <stdint.h>

// The function, in a library made from own_abi.c, that fills one in.
#define MPI_ABI_DESCRIBER "assay_mpi_describe"

struct mpi_abi {
	unsigned handle_bytes, status_bytes;
	uintptr_t world, byte, no_op;
	uintptr_t in_place, status_ignore, statuses_ignore;
	int proc_null, root;
	int cart, graph, dist_graph;
	int congruent, ident, thread_multiple;
};

void assay_mpi_describe(struct mpi_abi *abi);
