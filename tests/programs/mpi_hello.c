// Passes a count round a ring of ranks. Each prints its rank, the number of ranks and its host.
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
	int rank, size, length, count = 0;
	char host[MPI_MAX_PROCESSOR_NAME];
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Get_processor_name(host, &length);
	int next = (rank + 1) % size, previous = (rank + size - 1) % size;
	for (int step = 0; step < size; step++) {
		int sent = count + rank;
		MPI_Sendrecv(&sent, 1, MPI_INT, next, 0, &count, 1, MPI_INT, previous, 0, MPI_COMM_WORLD,
			     MPI_STATUS_IGNORE);
	}
	printf("%d %d %s\n", rank, size, host);
	MPI_Finalize();
	return count != size * (size - 1) / 2;
}
