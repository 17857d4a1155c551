// The wrappers of system_call_table.h. Each function takes at most six arguments, all in general registers.
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/socket.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <sys/time.h>
#include <sys/utsname.h>

#include "bare_call.h"
#include "record/heap/system_call_table.h"
#include "record/heap/system_calls.h"

ARCH_FIRST_VERSION(dlvsym);

#define SYS_NONE (-1)
// The length that is assumed for a structure of unknown type.
#define UNSIZED_BYTES 1024

// clang-format off
#define BUFFER(layout, extent, is_write, address, count, ...) \
	{ HEAP_BUFFER_##layout, HEAP_EXTENT_##extent, is_write, address, count, __VA_ARGS__ }
#define PATH(address)                       BUFFER(STRING, ALL, false, address, HEAP_NO_ARGUMENT)
#define INPUT(address, type)                BUFFER(FLAT, ALL, false, address, HEAP_NO_ARGUMENT, .fixed_bytes = sizeof(type))
#define OUTPUT(address, type)               BUFFER(FLAT, ALL, true, address, HEAP_NO_ARGUMENT, .fixed_bytes = sizeof(type))
#define INPUT_ARRAY(address, count, size)   BUFFER(FLAT, ALL, false, address, count, .element_bytes = (size))
#define OUTPUT_ARRAY(address, count, size)  BUFFER(FLAT, ALL, true, address, count, .element_bytes = (size))
#define FILLED(address, count, size)        BUFFER(FLAT, RESULT, true, address, count, .element_bytes = (size))
#define RECEIVED(address, count, flags)     BUFFER(FLAT, RESULT, true, address, count, flags, .element_bytes = 1)
#define UP_TO(address, count)               BUFFER(FLAT, UNKNOWN, true, address, count, .element_bytes = 1)
#define UP_TO_AFTER_WORD(address, count)    BUFFER(FLAT, UNKNOWN, true, address, count, 0, 1, sizeof(long))
#define UNSIZED(address)                    BUFFER(FLAT, UNKNOWN, true, address, HEAP_NO_ARGUMENT, .fixed_bytes = UNSIZED_BYTES)
#define INPUT_IOVEC(address, count)         BUFFER(IOVEC, ALL, false, address, count)
#define PARTIAL_INPUT_IOVEC(address, count) BUFFER(IOVEC, RESULT, false, address, count, .element_bytes = 1)
#define OUTPUT_IOVEC(address, count)        BUFFER(IOVEC, RESULT, true, address, count, .element_bytes = 1)
#define INPUT_MESSAGE(address)              BUFFER(MESSAGE, ALL, false, address, HEAP_NO_ARGUMENT)
#define OUTPUT_MESSAGE(address)             BUFFER(MESSAGE, RESULT, true, address, HEAP_NO_ARGUMENT, 2, .element_bytes = 1)
#define INPUT_MESSAGES(address, count)      BUFFER(MESSAGES, ALL, false, address, count)
#define OUTPUT_MESSAGES(address, count)     BUFFER(MESSAGES, RESULT, true, address, count, 3, .element_bytes = 1)
// clang-format on

#define PARAMETERS uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f
typedef int64_t wrapped_function(PARAMETERS);

#define AS_INDEX(name, number, ...) INDEX_OF_##name,
enum {
	SYSTEM_CALLS(AS_INDEX) CALL_COUNT
};

#define AS_SPEC(name, number, ...) { #name, SYS_##number, { __VA_ARGS__ } },
static const struct heap_call_spec specs[CALL_COUNT] = { SYSTEM_CALLS(AS_SPEC) };
static wrapped_function *_Atomic next_functions[CALL_COUNT];
AS_NEXT(clock_gettime)

// From glibc 2.33, __xstat() and its like exist only for programs that ask for their version.
static wrapped_function *look_up_next(size_t index)
{
	const char *name = specs[index].name;
	bool is_versioned = heap_starts_with(name, "__") && strstr(name, "xstat");
	return next_functions[index] =
		       is_versioned
			       ? dlvsym(RTLD_NEXT, name, strstr(name, "statat") ? "GLIBC_2.4" : "GLIBC_2.2.5")
			       : dlsym(RTLD_NEXT, name);
}

// A signal's handler must not enter the loader.
void heap_system_calls_init(void)
{
	for (size_t i = 0; i < CALL_COUNT; i++)
		look_up_next(i);
	AS_LOOK_UP(clock_gettime)
	look_up_next(0); // a success clears the message for dlerror()
}

// Before glibc 2.34 the message queues are in librt, which a plug-in may have loaded for itself alone.
static wrapped_function *look_up_late(size_t index)
{
	void *librt = look_up_next(index) || specs[index].number != SYS_NONE
			      ? NULL
			      : dlopen("librt.so.1", RTLD_LAZY | RTLD_NOLOAD);
	if (librt)
		next_functions[index] = dlsym(librt, specs[index].name);
	return next_functions[index];
}

// A program can find a wrapper by dlsym() where the C library is too old to have the function.
static int64_t call_next(size_t index, const uint64_t *arguments)
{
	const uint64_t *x = arguments;
	wrapped_function *next = next_functions[index] ?: look_up_late(index);
	if (next)
		return next(x[0], x[1], x[2], x[3], x[4], x[5]);
	int64_t result = arch_system_call(specs[index].number, x[0], x[1], x[2], x[3], x[4], x[5]);
	if (result < 0)
		errno = (int)-result;
	return result < 0 ? -1 : result;
}

static __attribute__((noinline)) int64_t call_and_check(size_t index, const uint64_t *arguments,
							struct heap_call call)
{
	int saved_errno = errno;
	errno = 0;
	int64_t result = call_next(index, arguments);
	int error = errno;
	heap_check_after_call(&specs[index], arguments, result, error, call);
	errno = error ?: saved_errno;
	return result;
}

#define AS_WRAPPER(name, number, ...) \
	INSIDE_EXPORT wrapped_function wrap_##name __asm__(#name); \
	int64_t wrap_##name(PARAMETERS) \
	{ \
		wrapped_function *next = next_functions[INDEX_OF_##name]; \
		{ \
			const uint64_t arguments[] = { a, b, c, d, e, f }; \
			if (heap_check_before_call(&specs[INDEX_OF_##name], arguments, HEAP_CALL) || !next) \
				return call_and_check(INDEX_OF_##name, arguments, HEAP_CALL); \
		} \
		return next(a, b, c, d, e, f); \
	}
SYSTEM_CALLS(AS_WRAPPER)

// The vDSO passes the CPU-time clocks on to the kernel. The others are too fast for the table's checks.
INSIDE_EXPORT int clock_gettime(clockid_t clock, struct timespec *time)
{
	if (UNLIKELY(heap_holds((uint64_t)time)))
		KERNEL_WRITES(time, sizeof(*time));
	return NEXT(clock_gettime)(clock, time);
}

// Libraries probe addresses with rt_sigprocmask(), and wake a futex that another thread may have freed.
void heap_check_faulted_system_call(long number, const uint64_t *arguments, struct heap_call call)
{
	static const struct heap_call_spec unknown[] = {
		{ "syscall", SYS_NONE, { UNSIZED(0), UNSIZED(1), UNSIZED(2) } },
		{ "syscall", SYS_NONE, { UNSIZED(3), UNSIZED(4) } },
	};
	if (number == SYS_futex || number == SYS_rt_sigprocmask || number == SYS_NONE)
		return;
	for (size_t i = 0; i < CALL_COUNT; i++)
		if (specs[i].number == number)
			return heap_check_after_call(&specs[i], arguments, -1, EFAULT, call);
	for (size_t i = 0; i < COUNT_OF(unknown); i++)
		heap_check_after_call(&unknown[i], arguments, -1, EFAULT, call);
}
