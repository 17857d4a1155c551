// Loads libplugin.so from its own RUNPATH after MPI_Init. Both define report_value().
#include <dlfcn.h>
#include <stdlib.h>

#ifdef PLUGIN
static int report_value(int value)
{
	return value; // LINE plugin
}

int run_plugin(void)
{
	return report_value(2);
}
#else
#ifdef USES_MPI
#include <mpi.h>
#endif

static int report_value(int value)
{
	return value; // LINE program
}

int main(int argc, char **argv)
{
#ifdef USES_MPI
	MPI_Init(&argc, &argv);
#endif
	int sum = report_value(1);
	void *plugin = dlopen("libplugin.so", RTLD_NOW);
	if (!plugin)
		abort();
	sum += ((int (*)(void))dlsym(plugin, "run_plugin"))();
#ifdef USES_MPI
	MPI_Finalize();
#endif
	return sum != 3;
}
#endif
