// Uses a function of MPI 4 only if the library has it, as mpi4py does.
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

#if MPI_VERSION < 4
int MPI_Bcast_c(void *buffer, MPI_Count count, MPI_Datatype type, int root, MPI_Comm group);
#endif
#pragma weak MPI_Bcast_c

int main(void)
{
	int value = 0;
	MPI_Init(NULL, NULL);
	printf("%d %d\n", MPI_Bcast_c != NULL, dlsym(RTLD_DEFAULT, "MPI_Send_c") != NULL);
	int failure = MPI_Bcast_c ? MPI_Bcast_c(&value, 1, MPI_INT, 0, MPI_COMM_WORLD)
				  : MPI_Bcast(&value, 1, MPI_INT, 0, MPI_COMM_WORLD);
	return MPI_Finalize() || failure;
}
