// Describing an MPI that the wrappers do not know, by compiling a small file with the user's MPICC.
#pragma once

#include "spool/file.h"

// Answers the wrappers, if they have asked. `compiler` may be NULL, for mpicc. A failure becomes a note.
void mpi_abi_serve(struct spool_file *spool, const char *compiler);
