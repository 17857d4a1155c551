// Three phases with a fault each, for checks that start late. usage: heap_phases [LIBRARY]
// With MPI, odd ranks also free a block twice.
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "../../include/assay.h"

#define PHASE(name, size) \
	__attribute__((noinline)) double name(double a, long b, double c) \
	{ \
		volatile char *block = malloc(size); \
		block[size] = 1; \
		free((void *)block); \
		return a * (double)b + c; \
	}

PHASE(first, 11)
PHASE(second, 22)
PHASE(third, 33)
PHASE(plugged_in, 44)

int main(int argc, char **argv)
{
#ifdef WITH_MPI
	int rank;
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	int *volatile values = calloc(100000, sizeof(*values));
	MPI_Allreduce(MPI_IN_PLACE, values, 100000, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	free(values);
	if (rank % 2)
		free(values); // LINE again
	MPI_Finalize();
#else
	sigset_t all;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	volatile double x = 1.5;
	double sum = first(x, argc, x);
	assay_heap_start();
	sum += second(x, argc + 1, sum);
	assay_heap_stop();
	sum += third(x, argc + 2, sum);
	if (argc > 1)
		sum += ((__typeof__(first) *)dlsym(dlopen(argv[1], RTLD_NOW), "plugged_in"))(x, 4, sum);
	printf("%g\n", sum);
#endif
	return 0;
}
