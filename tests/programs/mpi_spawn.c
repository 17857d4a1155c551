// The first job spawns two more, of 2 ranks and of 1. In each, rank 0 sends the last rank as many bytes as
// the job's argument says. With the file "hold", all ranks wait until the file "done" exists.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static void send_to_last_rank(int byte_count)
{
	static char bytes[2][1000];
	int rank, size;
	MPI_Request request = MPI_REQUEST_NULL;
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	if (rank == 0)
		MPI_Isend(bytes[0], byte_count, MPI_BYTE, size - 1, 0, MPI_COMM_WORLD, &request);
	if (rank == size - 1)
		MPI_Recv(bytes[1], byte_count, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv)
{
	MPI_Comm parent, children[2];
	int rank;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_get_parent(&parent);
	if (parent == MPI_COMM_NULL) {
		MPI_Comm_spawn(argv[0], (char *[]){ "200", NULL }, 2, MPI_INFO_NULL, 0, MPI_COMM_WORLD,
			       &children[0], MPI_ERRCODES_IGNORE);
		MPI_Comm_spawn_multiple(1, argv, (char **[]){ (char *[]){ "300", NULL } }, (int[]){ 1 },
					(MPI_Info[]){ MPI_INFO_NULL }, 0, MPI_COMM_WORLD, &children[1],
					MPI_ERRCODES_IGNORE);
		if (rank == 0)
			puts("ready");
		fflush(stdout);
	}
	send_to_last_rank((int)strtol(argv[1], NULL, 10));
	while (access("hold", F_OK) == 0 && access("done", F_OK) != 0)
		usleep(10000);
	if (parent == MPI_COMM_NULL) {
		MPI_Comm_disconnect(&children[0]);
		MPI_Comm_disconnect(&children[1]);
	} else {
		MPI_Comm_disconnect(&parent);
	}
	return MPI_Finalize();
}
