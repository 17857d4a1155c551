// Matrix products in OpenBLAS, whose kernels are assembly without usable frame information.
#include <stdlib.h>

void dgemm_(const char *, const char *, const int *, const int *, const int *, const double *, const double *,
	    const int *, const double *, const int *, const double *, double *, const int *);

int main(int argc, char **argv)
{
	const int size = 1500;
	const double one = 1;
	size_t count = (size_t)size * (size_t)size;
	double *cells = calloc(3 * count, sizeof(double));
	for (size_t i = 0; cells && i < 2 * count; i++)
		cells[i] = (double)(i % 17);
	for (int round = 0; cells && round < (argc > 1 ? strtol(argv[1], NULL, 10) : 1); round++)
		dgemm_("N", "N", &size, &size, &size, &one, cells, &size, cells + count, &size, &one,
		       cells + 2 * count, &size);
	free(cells);
}
