// Two ranks swap messages of every size from fresh blocks, whose addresses come round again. Then a large one
// is received into a block that is too short.
#undef NDEBUG
#include <assert.h>
#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#define LARGE 1000000

int main(int argc, char **argv)
{
	int rank;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	for (int round = 0; round < 63; round++) {
		int size = 1 << round % 21;
		size_t bytes = (size_t)size;
		char *out = memset(malloc(bytes), round, bytes), *in = malloc(bytes);
		MPI_Sendrecv(out, size, MPI_CHAR, !rank, 0, in, size, MPI_CHAR, !rank, 0, MPI_COMM_WORLD,
			     MPI_STATUS_IGNORE);
		assert(memcmp(in, out, bytes) == 0);
		free(out);
		free(in);
	}
	char *block = calloc(rank ? LARGE - 32 : LARGE, 1); // LINE short
	if (rank)
		MPI_Recv(block, LARGE, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	else
		MPI_Send(block, LARGE, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
	free(block);
	return MPI_Finalize();
}
