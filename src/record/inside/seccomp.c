// Keeping the recorder's system calls away from the program's seccomp filters.
//
// prctl(2) and syscall(3), which libseccomp uses, are interposed. A filter that allows all that the recorder
// needs is simply installed. Before any other, the recorder detaches. A new program cannot read the filters
// that it inherited, so it compares their number with what the pool says is safe.
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "bare_call.h"
#include "record/inside/inside.h"
#include "record/inside/seccomp_filter.h"

// Those of record/inside, unwind and spool.
static const int shared_system_calls[] = {
	SYS_access,	 SYS_clock_gettime, SYS_close,		SYS_getpid,	      SYS_getppid,
	SYS_gettid,	 SYS_madvise,	    SYS_mmap,		SYS_munmap,	      SYS_nanosleep,
	SYS_newfstatat,	 SYS_openat,	    SYS_pread64,	SYS_process_vm_readv, SYS_read,
	SYS_readlink,	 SYS_rt_sigaction,  SYS_rt_sigprocmask, SYS_rt_sigreturn,     SYS_rt_tgsigqueueinfo,
	SYS_sigaltstack,
};

typedef long system_call_function(long, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t, uint64_t);
typedef int prctl_function(int, uint64_t, uint64_t, uint64_t, uint64_t);

static long call_kernel(long number, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f)
{
	int64_t result = arch_system_call(number, a, b, c, d, e, f);
	if (result >= 0 || result < -(int64_t)PAGE_BYTES)
		return result;
	errno = (int)-result;
	return -1;
}

static int call_kernel_prctl(int option, uint64_t a, uint64_t b, uint64_t c, uint64_t d)
{
	return (int)call_kernel(SYS_prctl, (uint64_t)option, a, b, c, d, 0);
}

// Until the constructor has run, the wrappers go to the kernel: dlsym() could allocate, or be in a handler.
static system_call_function *next_syscall = call_kernel;
static prctl_function *next_prctl = call_kernel_prctl;

static __attribute__((constructor)) void resolve_next_functions(void)
{
	next_syscall = dlsym(RTLD_NEXT, "syscall");
	next_prctl = dlsym(RTLD_NEXT, "prctl");
}

bool inside_seccomp_are_filters_safe(const char *pool_path, uint32_t filter_count)
{
	if (!filter_count)
		return true;
	struct {
		char magic[sizeof(SPOOL_MAGIC)];
		struct spool_sandbox sandbox;
	} header;
	static_assert(offsetof(typeof(header), sandbox) == offsetof(struct spool_pool, sandbox));
	struct stat file;
	if (!spool_path_stat(pool_path, &file) || !S_ISREG(file.st_mode))
		return false;
	AUTO_CLOSE int fd = open(pool_path, O_RDONLY | O_CLOEXEC);
	if (read(fd, &header, sizeof(header)) != sizeof(header))
		return false;
	inside_start.proc_bytes_read += sizeof(header);
	return filter_count <= header.sandbox.observer_filter_count ||
	       (filter_count <= header.sandbox.safe_filter_count && !header.sandbox.has_unsafe_filter);
}

static bool allows_all(struct memory *memory, const struct sock_fprog *filter, const int *numbers,
		       size_t count)
{
	for (size_t i = 0; i < count; i++)
		if (!seccomp_filter_allows(memory, filter, numbers[i]))
			return false;
	return true;
}

static void detach_for_filter(void)
{
	inside_recorder.pool->sandbox.has_unsafe_filter = true;
	inside_detach(SPOOL_DETACH_SECCOMP);
	if (inside_is_detached) // to expand the entry, the loader calls readlink(2), which the filter may
				// forbid
		inside_environment_remove_recorder(environ);
}

// Called before the `struct sock_fprog` at `address` is installed.
static __attribute__((noinline)) void check_filter(uint64_t address)
{
	struct memory_own own;
	struct sock_fprog filter;
	memory_own_init(&own);
	// Libraries probe for seccomp with a call that must fail.
	if (!memory_read(&own.memory, address, &filter, sizeof(filter)) || !filter.len)
		return;
	if (!allows_all(&own.memory, &filter, shared_system_calls, COUNT_OF(shared_system_calls)) ||
	    !allows_all(&own.memory, &filter, inside_recorder.system_calls,
			inside_recorder.system_call_count)) {
		detach_for_filter();
		return;
	}
	int saved_errno = errno;
	char status[PROC_STATUS_BYTES];
	proc_read(AT_FDCWD, "/proc/thread-self/status", status, sizeof(status));
	_Atomic uint32_t *safe_count = &inside_recorder.pool->sandbox.safe_filter_count;
	*safe_count = (uint32_t)max_u64(*safe_count, proc_get_seccomp_filter_count(status) + 1);
	errno = saved_errno;
}

// `mode` is as for PR_SET_SECCOMP.
static void prepare_for_mode(uint64_t mode, uint64_t filter_address)
{
	if (!inside_recorder.pool || inside_is_detached)
		return;
	if (mode == SECCOMP_MODE_STRICT)
		detach_for_filter();
	else if (mode == SECCOMP_MODE_FILTER)
		check_filter(filter_address);
}

// It is inlined into a function that was tail-called by a wrapper, so that function's caller is the program.
static inline __attribute__((always_inline)) long call_and_report_efault(long number,
									 const uint64_t arguments[6])
{
	long result = call_kernel(number, arguments[0], arguments[1], arguments[2], arguments[3],
				  arguments[4], arguments[5]);
	if (UNLIKELY(result == -1 && errno == EFAULT) && !inside_is_detached) {
		inside_recorder.on_efault(number, arguments, (uint64_t)__builtin_dwarf_cfa(),
					  *(uint64_t *)__builtin_frame_address(0));
		errno = EFAULT;
	}
	return result;
}

static __attribute__((noinline)) long call_and_check_efault(long number, uint64_t a, uint64_t b, uint64_t c,
							    uint64_t d, uint64_t e, uint64_t f)
{
	return call_and_report_efault(number, (const uint64_t[]){ a, b, c, d, e, f });
}

static __attribute__((noinline)) int call_prctl_and_check_efault(int option, uint64_t a, uint64_t b,
								 uint64_t c, uint64_t d)
{
	return (int)call_and_report_efault(SYS_prctl, (const uint64_t[]){ (uint64_t)option, a, b, c, d, 0 });
}

// Both wrappers are variadic in libc's headers, and take their arguments from the same registers. They end in
// tail calls, so that stacks do not show them, and a clone(2) or vfork(2) returns as it does from libc.
INSIDE_EXPORT prctl_function inside_wrap_prctl __asm__("prctl");
int inside_wrap_prctl(int option, uint64_t a, uint64_t b, uint64_t c, uint64_t d)
{
	if (option == PR_SET_SECCOMP)
		prepare_for_mode(a, b);
	prctl_function *function = inside_recorder.on_efault ? call_prctl_and_check_efault : next_prctl;
	[[clang::musttail]] return function(option, a, b, c, d);
}

INSIDE_EXPORT system_call_function inside_wrap_syscall __asm__("syscall");
long inside_wrap_syscall(long number, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f)
{
	if (number == SYS_prctl && (int)a == PR_SET_SECCOMP)
		prepare_for_mode(b, c);
	else if (number == SYS_seccomp && (uint32_t)a == SECCOMP_SET_MODE_FILTER)
		prepare_for_mode(SECCOMP_MODE_FILTER, c);
	else if (number == SYS_seccomp && (uint32_t)a == SECCOMP_SET_MODE_STRICT && !(uint32_t)b)
		prepare_for_mode(SECCOMP_MODE_STRICT, 0);
	bool returns_twice = number == SYS_clone || number == SYS_clone3 || number == SYS_vfork;
	system_call_function *function =
		inside_recorder.on_efault && !returns_twice ? call_and_check_efault : next_syscall;
	[[clang::musttail]] return function(number, a, b, c, d, e, f);
}
