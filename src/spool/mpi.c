#include "spool/mpi.h"

#include <glib.h>

#define AS_ROW(name, fortran, arguments, kind, shape, form) { "MPI_" #name, MPI_KIND_##kind },
static const struct {
	const char *name;
	enum mpi_kind kind;
} rows[] = { MPI_TABLE(AS_ROW, AS_ROW) };

const char *mpi_function_name(enum mpi_function function)
{
	return rows[function].name;
}

enum mpi_kind mpi_function_kind(enum mpi_function function)
{
	return rows[function].kind;
}

enum mpi_function mpi_function_find(const char *symbol)
{
	static const char *const endings[] = { "",     "_c",	"_",	  "__",	     "_f",
					       "_f08", "_f08_", "_f08ts", "_f08ts_", NULL };
	symbol += g_ascii_tolower(*symbol) == 'p' || *symbol == 'o'; // Open MPI's Fortran is ompi_send_f
	enum mpi_function function = g_ascii_strncasecmp(symbol, "mpi_", 4) == 0 ? 0 : MPI_FUNCTION_COUNT;
	for (; function < MPI_FUNCTION_COUNT; function++) {
		size_t length = strlen(rows[function].name);
		if (g_ascii_strncasecmp(symbol, rows[function].name, length) == 0 &&
		    g_strv_contains(endings, symbol + length))
			break;
	}
	return function;
}
