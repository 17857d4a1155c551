// Describes an MPI that the wrappers do not know. Assay compiles it with the user's MPICC, when needed.
#include <mpi.h>

#include "abi.h"

// Ties the result to its MPI library, so that Assay can check that it is the program's.
int (*assay_mpi_anchor)(int *) = PMPI_Initialized;

void assay_mpi_describe(struct mpi_abi *abi)
{
	*abi = (struct mpi_abi){ .handle_bytes = sizeof(MPI_Request),
				 .status_bytes = sizeof(MPI_Status),
				 .world = (uintptr_t)MPI_COMM_WORLD,
				 .byte = (uintptr_t)MPI_BYTE,
				 .no_op = (uintptr_t)MPI_NO_OP,
				 .in_place = (uintptr_t)MPI_IN_PLACE,
				 .status_ignore = (uintptr_t)MPI_STATUS_IGNORE,
				 .statuses_ignore = (uintptr_t)MPI_STATUSES_IGNORE,
				 .proc_null = MPI_PROC_NULL,
				 .root = MPI_ROOT,
				 .cart = MPI_CART,
				 .graph = MPI_GRAPH,
				 .dist_graph = MPI_DIST_GRAPH,
				 .congruent = MPI_CONGRUENT,
				 .ident = MPI_IDENT,
				 .thread_multiple = MPI_THREAD_MULTIPLE };
}
