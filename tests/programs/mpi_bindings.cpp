// MPI from C++, through its class bindings, and with an exception that leaves a call.
#include <mpi.h>

#include <stdexcept>

static void on_error(MPI_Comm *, int *, ...)
{
	throw std::runtime_error("MPI failed");
}

static __attribute__((noinline)) void meet_deeper()
{
	volatile char room[4096] = {};
	MPI_Barrier(MPI_COMM_WORLD);
	room[0] = 1;
}

int main()
{
	MPI::Init();
	int one = 1, total = 0;
	MPI::COMM_WORLD.Allreduce(&one, &total, 1, MPI::INT, MPI::SUM);
	MPI_Errhandler handler;
	MPI_Comm_create_errhandler(on_error, &handler);
	MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
	try {
		MPI_Send(&one, 1, MPI_INT, 99, 0, MPI_COMM_WORLD);
	} catch (const std::runtime_error &) {
		meet_deeper();
	}
	MPI::Finalize();
	return total != 2;
}
