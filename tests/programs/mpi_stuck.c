// Jobs that hang. Rank 0 prints "ready" once all have started.
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static int rank, size, data[1 << 20];

static __attribute__((noinline)) void lag(void)
{
	while (access("done", F_OK) != 0)
		usleep(20000); // LINE lag
}

static void ring(void)
{
	MPI_Recv(data, 1, MPI_INT, (rank + 1) % size, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); // LINE ring
}

// Ranks 0 and 1 wait for each other, though each has had a message from rank 2.
static void requests(void)
{
	MPI_Comm reversed;
	MPI_Request pending[3];
	MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
	for (int peer = 0; rank == 2 && peer < 2; peer++)
		MPI_Send(data, 1, MPI_INT, peer, 1, MPI_COMM_WORLD);
	if (rank > 1)
		return;
	MPI_Irecv(data, 1, MPI_INT, 2, 1, MPI_COMM_WORLD, &pending[0]);
	MPI_Irecv(data + 1, 5, MPI_INT, size - 2 + rank, 2, reversed, &pending[1]); // LINE irecv
	MPI_Issend(data + 8, 9, MPI_INT, !rank, 3, MPI_COMM_WORLD, &pending[2]);
	MPI_Waitall(3, pending, MPI_STATUSES_IGNORE); // LINE waitall
}

// Each rank waits for the next in a way of its own. Rank 0 has had one of its two messages.
static void polls(void)
{
	MPI_Request pending[2];
	int next = (rank + 1) % size, is_done = 0;
	if (rank == 2)
		MPI_Send(data, 1, MPI_INT, 0, 1, MPI_COMM_WORLD);
	if (rank == 0)
		MPI_Irecv(data + 1, 1, MPI_INT, 2, 1, MPI_COMM_WORLD, &pending[1]);
	if (rank < 2)
		MPI_Irecv(data, 1, MPI_INT, next, 2, MPI_COMM_WORLD, &pending[0]);
	for (; !is_done; usleep(1000)) {
		if (rank == 0)
			MPI_Testall(2, pending, &is_done, MPI_STATUSES_IGNORE); // LINE testall
		else if (rank == 1)
			MPI_Test(pending, &is_done, MPI_STATUS_IGNORE); // LINE test
		else
			MPI_Iprobe(next, 2, MPI_COMM_WORLD, &is_done, MPI_STATUS_IGNORE); // LINE iprobe
	}
}

// A pair of ranks for each way to wait on a window or a file. The second of each waits for a message.
static void objects(void)
{
	MPI_Comm pair;
	MPI_Group both, second;
	MPI_Win window = MPI_WIN_NULL;
	MPI_File file;
	void *base;
	MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &pair);
	MPI_Comm_group(pair, &both);
	MPI_Group_incl(both, 1, (int[]){ 1 }, &second);
	for (int turn = 0; turn < size / 2; turn++) {
		if (turn == rank / 2)
			MPI_Win_allocate(64, 4, MPI_INFO_NULL, pair, &base, &window);
		MPI_Barrier(MPI_COMM_WORLD);
	}
	if (rank / 2 == 1)
		MPI_File_open(pair, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
	if (rank == 4 || rank == 5) {
		MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, window);
		MPI_Win_flush(1, window);
	}
	if (rank == 4)
		MPI_Win_unlock(1, window);
	MPI_Barrier(pair);
	if (rank == 0) {
		MPI_Win_fence(0, window); // LINE fence
	} else if (rank == 2) {
		MPI_File_close(&file); // LINE close
	} else if (rank == 4) {
		MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window); // LINE lock
	} else if (rank == 6) {
		MPI_Win_post(second, 0, window);
		MPI_Win_wait(window); // LINE wait
	}
	MPI_Recv(data, 1, MPI_INT, !(rank % 2), 7, pair, MPI_STATUS_IGNORE); // LINE second
}

// Ranks 0 and 1 wait in calls that would match on one communicator, and so do ranks 2 and 3.
static void use_duplicates(void)
{
	MPI_Comm pair, copies[2];
	MPI_Request request;
	MPI_Comm_split(MPI_COMM_WORLD, rank / 2, rank, &pair);
	for (int i = 0; i < 3000; i++) { // more than the wrappers' table holds at once
		MPI_Comm_dup(MPI_COMM_SELF, &copies[0]);
		MPI_Comm_free(&copies[0]);
	}
	MPI_Comm_dup(pair, &copies[0]);
	MPI_Comm_idup(pair, &copies[1], &request);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	MPI_Comm own = copies[rank % 2];
	if (rank < 2)
		MPI_Barrier(own); // LINE duplicate-barrier
	else if (rank == 2)
		MPI_Ssend(data, 1, MPI_INT, 1, 7, own); // LINE duplicate-send
	else
		MPI_Recv(data, 1, MPI_INT, 0, 7, own, MPI_STATUS_IGNORE); // LINE duplicate-receive
}

int main(int argc, char **argv)
{
	const char *mode = argv[argc - 1];
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	alarm(300);
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &size);
	MPI_Barrier(MPI_COMM_WORLD);
	if (!rank)
		printf("ready %d\n", getpid());
	fflush(stdout);
	if (strcmp(mode, "lag") == 0 && rank == 1)
		lag();
	else if (strcmp(mode, "ring") == 0 || (strcmp(mode, "skip") == 0 && rank == 0))
		ring();
	else if (strcmp(mode, "requests") == 0)
		requests();
	else if (strcmp(mode, "polls") == 0)
		polls();
	else if (strcmp(mode, "objects") == 0)
		objects();
	else if (strcmp(mode, "duplicates") == 0)
		use_duplicates();
	MPI_Allreduce(MPI_IN_PLACE, data, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD); // LINE allreduce
	if (!rank)
		puts("done");
	MPI_Finalize();
	return 0;
}
