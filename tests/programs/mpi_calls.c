// Makes every shape of MPI call, on three ranks or more. Each rank writes what it expects to be counted to a
// file expected.RANK: "call FUNCTION CALLS SENT RECEIVED" and "pair FROM TO BYTES".
#include <mpi.h>

#include "work.h"

#define WORLD MPI_COMM_WORLD
#define MOST 64 // ranks
// MPI must not look at these, and so nor may the wrappers.
#define NO_TYPE MPI_DATATYPE_NULL
#define NO_COUNTS NULL

#define CALL(name, sent, received, ...) \
	(expect(#name, 1, (long)(sent), (long)(received)), CHECK(MPI_##name(__VA_ARGS__) == MPI_SUCCESS))

static FILE *expected;
static int rank, size, next, previous;
static int out[MOST * MOST], in[MOST * MOST], counts[MOST], places[MOST], count_sum;

static void expect(const char *name, int calls, long sent, long received)
{
	fprintf(expected, "call MPI_%s %d %ld %ld\n", name, calls, sent, received);
}

static void pair(int from, int to, int bytes)
{
	fprintf(expected, "pair %d %d %d\n", from, to, bytes);
}

static void blocking(void)
{
	MPI_Status status;
	MPI_Datatype strided;
	MPI_Type_vector(3, 2, 5, MPI_INT, &strided);
	MPI_Type_commit(&strided);
	for (int turn = 0; turn < 2; turn++) {
		if ((rank == 0) == (turn == 0))
			CALL(Send, 48, 0, out, 2, strided, next, 0, WORLD); // LINE send
		else
			CALL(Recv, 0, 48, in, 100, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
	}
	CALL(Send, 0, 0, out, 5, MPI_INT, MPI_PROC_NULL, 0, WORLD);
	CALL(Recv, 0, 0, in, 5, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
	CALL(Barrier, 0, 0, WORLD);
	CALL(Sendrecv, 12, 12, out, 3, MPI_INT, next, 1, in, 50, MPI_INT, previous, 1, WORLD, &status);
	CHECK(status.MPI_SOURCE == previous);
	CALL(Sendrecv_replace, 20, 20, in, 5, MPI_INT, next, 2, previous, 2, WORLD, MPI_STATUS_IGNORE);
	pair(rank, next, 48 + 12 + 20);
	MPI_Type_free(&strided);
}

static void complete(int way, MPI_Request *requests)
{
	MPI_Status statuses[2];
	int done = 0, flag, index, count, indices[2];
	while (done < 2) {
		if (way == 0)
			CALL(Wait, 0, 0, &requests[done++], MPI_STATUS_IGNORE);
		if (way == 1)
			CALL(Test, 0, 0, &requests[done], &flag, statuses), done += flag;
		if (way == 2)
			CALL(Waitall, 0, 0, 2, requests, statuses), done = 2;
		if (way == 3)
			CALL(Testall, 0, 0, 2, requests, &flag, statuses), done = 2 * flag;
		if (way == 4)
			CALL(Waitany, 0, 0, 2, requests, &index, MPI_STATUS_IGNORE), done++;
		if (way == 5)
			CALL(Testany, 0, 0, 2, requests, &index, &flag, MPI_STATUS_IGNORE), done += flag;
		if (way == 6)
			CALL(Waitsome, 0, 0, 2, requests, &count, indices, statuses), done += count;
		if (way == 7)
			CALL(Testsome, 0, 0, 2, requests, &count, indices, statuses), done += count;
		if (way % 2 && done < 2)
			nanosleep(&(struct timespec){ .tv_nsec = 200000 }, NULL);
	}
}

static void nonblocking(void)
{
	static MPI_Request requests[400];
	MPI_Status *volatile ignored = MPI_STATUSES_IGNORE;
	for (int way = 0; way < 8; way++) {
		CALL(Isend, 4 * (way + 1), 0, out, way + 1, MPI_INT, next, way, WORLD, &requests[0]);
		CALL(Irecv, 0, 4 * (way + 1), in, 99, MPI_INT, previous, way, WORLD, &requests[1]);
		complete(way, requests);
		pair(rank, next, 4 * (way + 1));
	}
	for (int i = 0; i < 200; i++) {
		CALL(Irecv, 0, 4, in + 2 * (size_t)i, 2, MPI_INT, next, i, WORLD, &requests[i]);
		CALL(Issend, 4, 0, out, 1, MPI_INT, previous, i, WORLD, &requests[200 + i]);
		pair(rank, previous, 4);
	}
	CALL(Waitall, 0, 0, 400, requests, ignored);
	CALL(Irecv, 0, 0, in, 9, MPI_INT, next, 999, WORLD, requests);
	CALL(Cancel, 0, 0, requests);
	CALL(Wait, 0, 0, requests, MPI_STATUS_IGNORE);

	MPI_Message message;
	CALL(Isend, 28, 0, out, 7, MPI_INT, next, 0, WORLD, requests);
	CALL(Mprobe, 0, 0, previous, 0, WORLD, &message, MPI_STATUS_IGNORE);
	CALL(Mrecv, 0, 28, in, 50, MPI_INT, &message, MPI_STATUS_IGNORE);
	CALL(Wait, 0, 0, requests, MPI_STATUS_IGNORE);
	pair(rank, next, 28);
#if MPI_VERSION >= 4
	CALL(Isendrecv, 12, 12, out, 3, MPI_INT, next, 0, in, 3, MPI_INT, previous, 0, WORLD, requests);
	CALL(Wait, 0, 0, requests, MPI_STATUS_IGNORE);
	pair(rank, next, 12);
#endif
}

static void persistent(void)
{
	MPI_Request requests[2];
	CALL(Send_init, 0, 0, out, 6, MPI_INT, next, 0, WORLD, &requests[0]);
	CALL(Recv_init, 0, 4 * 24, in, 60, MPI_INT, previous, 0, WORLD, &requests[1]);
	for (int i = 0; i < 3; i++) {
		CALL(Startall, 24, 0, 2, requests);
		complete(2, requests);
	}
	CALL(Start, 24, 0, &requests[0]);
	CALL(Start, 0, 0, &requests[1]);
	complete(0, requests);
	complete(0, requests); // they are not active
	CALL(Request_free, 0, 0, &requests[0]);
	CALL(Request_free, 0, 0, &requests[1]);
	pair(rank, next, 4 * 24);
#if MPI_VERSION >= 4
	CALL(Allreduce_init, 0, 0, out, in, 2, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, requests);
	CALL(Start, 8, 8, requests);
	CALL(Wait, 0, 0, requests, MPI_STATUS_IGNORE);
	CALL(Request_free, 0, 0, requests);
	expect("Bcast", 1, rank ? 0 : 12, rank ? 12 : 0);
	MPI_Bcast_c(out, 3, MPI_INT, 0, WORLD);
#endif
}

static void rooted(void)
{
	int is_root = rank == 1, own = 4 * counts[rank];
	MPI_Datatype at_root = is_root ? MPI_INT : NO_TYPE, elsewhere = is_root ? NO_TYPE : MPI_INT;
	void *piece = is_root ? MPI_IN_PLACE : out;
	CALL(Bcast, is_root * 40, !is_root * 40, out, 10, MPI_INT, 1, WORLD);
	CALL(Reduce, 16, is_root * 16, piece, in, 4, MPI_INT, MPI_SUM, 1, WORLD);
	CALL(Gather, 8, is_root * 8 * size, piece, 2, elsewhere, in, 2, at_root, 1, WORLD);
	CALL(Gatherv, own, is_root * 4 * count_sum, piece, counts[rank], elsewhere, in,
	     is_root ? counts : NO_COUNTS, places, at_root, 1, WORLD);
	CALL(Scatter, is_root * 12 * size, 12, in, 3, at_root, piece, 3, elsewhere, 1, WORLD);
	CALL(Scatterv, is_root * 4 * count_sum, own, in, is_root ? counts : NO_COUNTS, places, at_root, out,
	     counts[rank], MPI_INT, 1, WORLD);
}

static void unrooted(void)
{
	int own = 4 * counts[rank], owns[MOST], starts[MOST];
	MPI_Datatype types[MOST];
	MPI_Request request;
	for (int i = 0; i < size; i++)
		owns[i] = counts[rank], starts[i] = 4 * MOST * i, types[i] = MPI_INT;
	in[0] = 1;
	CALL(Allreduce, 4, 4, MPI_IN_PLACE, in, 1, MPI_INT, MPI_SUM, WORLD);
	CHECK(in[0] == size);
	CALL(Iallreduce, 8, 8, out, in, 2, MPI_INT, MPI_MAX, WORLD, &request);
	CALL(Wait, 0, 0, &request, MPI_STATUS_IGNORE);
	CALL(Scan, 4, 4, out, in, 1, MPI_INT, MPI_MAX, WORLD);
	CALL(Exscan, 4, rank ? 4 : 0, out, in, 1, MPI_INT, MPI_MAX, WORLD);
	CALL(Reduce_scatter, 4 * count_sum, own, out, in, counts, MPI_INT, MPI_MAX, WORLD);
	CALL(Reduce_scatter_block, 8 * size, 8, out, in, 2, MPI_INT, MPI_MAX, WORLD);
	CALL(Allgather, 8, 8 * size, MPI_IN_PLACE, 77, NO_TYPE, in, 2, MPI_INT, WORLD);
	CALL(Allgatherv, own, 4 * count_sum, out, counts[rank], MPI_INT, in, counts, places, MPI_INT, WORLD);
	CALL(Alltoall, 8 * size, 8 * size, out, 1, MPI_2INT, in, 2, MPI_INT, WORLD);
	CALL(Alltoallv, own * size, 4 * count_sum, out, owns, places, MPI_INT, in, counts, places, MPI_INT,
	     WORLD);
	CALL(Alltoallw, own * size, 4 * count_sum, out, owns, starts, types, in, counts, starts, types,
	     WORLD);
}

// Handles are freed and given out again, for groups in another order.
static void groups(void)
{
	MPI_Comm group, ring, between;
	for (int order = 1; order >= -1; order -= 2) {
		CALL(Comm_split, 0, 0, WORLD, 0, order * rank, &group);
		int own;
		MPI_Comm_rank(group, &own);
		CALL(Sendrecv, 4, 4, out, 1, MPI_INT, (own + 1) % size, 0, in, 1, MPI_INT, MPI_ANY_SOURCE, 0,
		     group, MPI_STATUS_IGNORE);
		pair(rank, order > 0 ? next : previous, 4);
		CALL(Comm_free, 0, 0, &group);
	}
	CALL(Cart_create, 0, 0, WORLD, 1, &size, (int[]){ 1 }, 0, &ring);
	CALL(Neighbor_alltoall, 24, 24, out, 3, MPI_INT, in, 3, MPI_INT, ring);
	CALL(Neighbor_allgather, 4, 8, out, 1, MPI_INT, in, 1, MPI_INT, ring);
	CALL(Comm_free, 0, 0, &ring);

	// Ranks 0 and 1 against the rest.
	CALL(Comm_split, 0, 0, WORLD, rank < 2, rank, &group);
	CALL(Intercomm_create, 0, 0, group, 0, WORLD, rank < 2 ? 2 : 0, 5, &between);
	CALL(Bcast, rank == 1 ? 8 : 0, rank < 2 ? 0 : 8, out, 2, MPI_INT,
	     rank == 0	 ? MPI_PROC_NULL
	     : rank == 1 ? MPI_ROOT
			 : 1,
	     between);
	if (rank == 1)
		CALL(Ssend, 4, 0, out, 1, MPI_INT, 0, 0, between), pair(1, 2, 4);
	if (rank == 2)
		CALL(Recv, 0, 4, in, 1, MPI_INT, 1, 0, between, MPI_STATUS_IGNORE);
	CALL(Comm_free, 0, 0, &between);
	CALL(Comm_free, 0, 0, &group);
}

static void one_sided(void)
{
	MPI_Win window;
	int *base;
	CALL(Win_allocate, 0, 0, 4096, 4, MPI_INFO_NULL, WORLD, &base, &window);
	CALL(Win_fence, 0, 0, 0, window);
	CALL(Put, 16, 0, out, 4, MPI_INT, next, 0, 4, MPI_INT, window);
	CALL(Get, 0, 32, in, 8, MPI_INT, next, 10, 8, MPI_INT, window);
	CALL(Accumulate, 8, 0, out, 2, MPI_INT, next, 20, 2, MPI_INT, MPI_MAX, window);
	CALL(Get_accumulate, 0, 12, out, 9, MPI_INT, in + 10, 3, MPI_INT, next, 30, 3, MPI_INT, MPI_NO_OP,
	     window);
	CALL(Fetch_and_op, 4, 4, out, in + 20, MPI_INT, next, 40, MPI_MAX, window);
	CALL(Win_fence, 0, 0, 0, window);
	CALL(Win_free, 0, 0, &window);
	pair(rank, next, 16 + 8 + 4);
	pair(next, rank, 32 + 12 + 4);
}

static void files(void)
{
	MPI_File file;
	CALL(File_open, 0, 0, WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE,
	     MPI_INFO_NULL, &file);
	CALL(File_write_at_all, 400, 0, file, 400L * rank, out, 100, MPI_INT, MPI_STATUS_IGNORE);
	CALL(File_sync, 0, 0, file);
	CALL(Barrier, 0, 0, WORLD);
	CALL(File_read_at, 0, 40, file, 400L * size - 40, in, 100, MPI_INT,
	     MPI_STATUS_IGNORE); // to the file's end
	CALL(File_read, 0, 12, file, in, 3, MPI_INT, MPI_STATUS_IGNORE);
	CALL(File_close, 0, 0, &file);
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(WORLD, &rank);
	MPI_Comm_size(WORLD, &size);
	CHECK(size >= 3 && size <= MOST);
	next = (rank + 1) % size;
	previous = (rank + size - 1) % size;
	for (int i = 0; i < size; i++) {
		places[i] = count_sum;
		count_sum += counts[i] = i % 3 + 1;
	}
	char name[32];
	snprintf(name, sizeof(name), "expected.%d", rank);
	expected = fopen(name, "w");
	expect("Init", 1, 0, 0);
	blocking();
	nonblocking();
	persistent();
	rooted();
	unrooted();
	groups();
	one_sided();
	files();
	expect("Finalize", 1, 0, 0);
	fclose(expected);
	return MPI_Finalize();
}
