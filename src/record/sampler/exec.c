// The functions that start a program. Each checks the environment, and then jumps to libc's definition with
// its argument registers and its stack unchanged. That serves the variadic ones too.
#include "record/sampler/sampler.h"

// The second column is the index of the environment among the arguments, or -1 for `environ`.
// clang-format off
#define EXEC_FUNCTIONS(X) \
	X(execl, -1) X(execle, -1) X(execlp, -1) X(execv, -1) X(execvp, -1) \
	X(execve, 2) X(execvpe, 2) X(fexecve, 2) X(posix_spawn, 5) X(posix_spawnp, 5) \
	X(popen, -1) X(system, -1)
// clang-format on

typedef long exec_function(void *, void *, void *, void *, void *, void *);

static char *const *select_environment(int index, void *third, void *sixth)
{
	if (index < 0)
		return environ;
	return index == 2 ? third : sixth;
}

#define AS_WRAPPER(name, index) \
	static void *_Atomic next_##name; \
	INSIDE_EXPORT exec_function sampler_wrap_##name __asm__(#name); \
	long sampler_wrap_##name(void *a, void *b, void *c, void *d, void *e, void *f) \
	{ \
		inside_environment_prepare_exec(select_environment(index, c, f)); \
		[[clang::musttail]] return ((exec_function *)inside_next(&next_##name, #name))(a, b, c, d, \
											       e, f); \
	}

EXEC_FUNCTIONS(AS_WRAPPER)

#define AS_LOOKUP(name, index) inside_next(&next_##name, #name);

// The child of a vfork must not enter the loader.
static __attribute__((constructor)) void resolve_exec_functions(void)
{
	EXEC_FUNCTIONS(AS_LOOKUP)
}
