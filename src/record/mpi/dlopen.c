// Tells a debugger when the program, as opposed to MPI, is about to load a library. agent/libraries.c says
// why.
#include <dlfcn.h>

#include "record/mpi/wrapper.h"

INSIDE_EXPORT _Atomic uint64_t assay_dlopen_count;

// The debugger's breakpoint is here.
INSIDE_EXPORT void assay_before_dlopen(void);
__attribute__((noinline)) void assay_before_dlopen(void)
{
	__asm__ volatile("");
}

static void *find_next(void *_Atomic *definition, const char *name)
{
	if (!*definition)
		*definition = dlsym(RTLD_NEXT, name);
	return *definition;
}

static void announce_load(const char *path, int flags)
{
	if (!path || flags & RTLD_NOLOAD || mpi_is_in_call())
		return;
	assay_dlopen_count++;
	assay_before_dlopen();
}

// The loader takes the search path and $ORIGIN from its caller's module, so these must be tail calls.
// old_glibc.h binds the name `dlopen` to glibc's, hence the other name.
INSIDE_EXPORT void *assay_interpose_dlopen(const char *path, int flags);
void *assay_interpose_dlopen(const char *path, int flags)
{
	announce_load(path, flags);
	static void *_Atomic definition;
	typeof(dlopen) *next = find_next(&definition, "dlopen");
	__attribute__((musttail)) return next(path, flags);
}
__asm__(".symver assay_interpose_dlopen,dlopen@@");

INSIDE_EXPORT void *dlmopen(Lmid_t namespace, const char *path, int flags)
{
	announce_load(path, flags);
	static void *_Atomic definition;
	typeof(dlmopen) *next = find_next(&definition, "dlmopen");
	__attribute__((musttail)) return next(namespace, path, flags);
}
