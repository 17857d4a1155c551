// With no argument, prints the nanoseconds that one MPI call takes, for several kinds; each is the best of
// many batches. With THREADS, keeps that many threads calling MPI for a while, so that memory can be
// measured.
#include <mpi.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define BATCH 20000
#define MOST_THREADS 256

static int rank;
static double out[8], in[8];
static MPI_Comm reversed;

static void ping_pong(void)
{
	if (rank)
		MPI_Recv(in, 8, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
	MPI_Send(out, 1, MPI_DOUBLE, !rank, 0, MPI_COMM_WORLD);
	if (!rank)
		MPI_Recv(in, 8, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

static void to_self(void)
{
	MPI_Request requests[2];
	MPI_Irecv(in, 8, MPI_DOUBLE, !rank, 0, reversed, &requests[0]);
	MPI_Isend(out, 1, MPI_DOUBLE, !rank, 0, reversed, &requests[1]);
	MPI_Waitall(2, requests, (MPI_Status[2]){ { 0 } });
}

static void allreduce(void)
{
	MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_SELF);
}

static void probe(void)
{
	int flag;
	MPI_Iprobe(MPI_ANY_SOURCE, 1, MPI_COMM_WORLD, &flag, MPI_STATUS_IGNORE);
}

static void measure(const char *name, void (*round)(void), int calls)
{
	double best = 1;
	for (int batch = 0; batch < 40; batch++) {
		MPI_Barrier(MPI_COMM_WORLD);
		double start = MPI_Wtime();
		for (int i = 0; i < BATCH; i++)
			round();
		double each = (MPI_Wtime() - start) / BATCH / calls;
		best = each < best ? each : best;
	}
	if (!rank)
		printf("%s %.1f\n", name, best * 1e9);
}

static void *keep_calling(void *unused)
{
	for (double end = MPI_Wtime() + 4; MPI_Wtime() < end; usleep(1000))
		for (int i = 0; i < 100; i++)
			probe();
	return NULL;
}

int main(int argc, char **argv)
{
	int level, count = argc > 1 ? (int)strtol(argv[1], NULL, 10) % MOST_THREADS : 0;
	MPI_Init_thread(NULL, NULL, count ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &level);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
	pthread_t threads[MOST_THREADS];
	for (int i = 0; i < count; i++)
		pthread_create(&threads[i], NULL, keep_calling, NULL);
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	if (!count) {
		measure("Send,Recv", ping_pong, 4); // all four are on the critical path, at most
		measure("Irecv,Isend,Waitall", to_self, 3);
		measure("Allreduce", allreduce, 1);
		measure("Iprobe", probe, 1);
	}
	return MPI_Finalize();
}
