// The recorder's start and end in a process.
#include <dlfcn.h>

#include <stdarg.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "record/sampler/sampler.h"

struct sampler sampler;

void *sampler_next(enum sampler_hidden function)
{
#define AS_NAME(name) #name,
	static const char *const names[] = { SAMPLER_HIDDEN(AS_NAME) };
	static void *_Atomic definitions[SAMPLER_HIDDEN_COUNT];
	if (!definitions[function])
		definitions[function] = dlsym(RTLD_NEXT, names[function]);
	return definitions[function];
}

// Runs before or during a walk, when the thread's buffer is free.
static void module_found(struct unwind_module *module, const struct unwind_module_name *name,
			 struct memory *memory, void *owner)
{
	struct sampler_thread *thread = sampler_self;
	module->id = spool_pool_module_id(sampler.pool);
	spool_capture_module(&thread->capture, module, name);
	spool_write(&thread->writer, &thread->capture.buffer.head);
}

// Under Yama, the observer may read only its descendants. A daemon's orphan stops being one.
static void observer_allow(void)
{
	prctl(PR_SET_PTRACER, sampler.pool->observer_pid, 0, 0, 0);
}

static void after_fork(void)
{
	if (inside_is_detached)
		return;
	int saved_errno = errno;
	inside_pid = getpid();
	sampler.space.is_scanning = false;
	if (sampler.pool && !spool_pool_shares_ids(sampler.pool))
		sampler.pool = NULL;
	if (sampler.pool)
		observer_allow();
	sampler_thread_restart_after_fork();
	errno = saved_errno;
}

// Registered before main(), so it runs after every destructor. Only the flushing of streams comes later.
static void at_exit(int status, void *)
{
	sampler_thread_stop(true, __fpending(stdout));
}

static void register_recorder(void)
{
	static const int system_calls[] = { SYS_fcntl,		 SYS_futex,	   SYS_getrusage,
					    SYS_ioctl,		 SYS_mprotect,	   SYS_munlock,
					    SYS_perf_event_open, SYS_prctl,	   SYS_prlimit64,
					    SYS_rt_sigpending,	 SYS_timer_create, SYS_timer_delete,
					    SYS_timer_settime };
	inside_register_recorder(&(struct inside_recorder){ .pool = sampler.pool,
							    .system_calls = system_calls,
							    .system_call_count = COUNT_OF(system_calls),
							    .detach = sampler_threads_detach });
}

__attribute__((constructor)) void sampler_start(void)
{
	static atomic_bool started;
	if (LIKELY(started) || !environ || atomic_exchange(&started, true))
		return;
	int saved_errno = errno;
	for (enum sampler_hidden function = 0; function < SAMPLER_HIDDEN_COUNT; function++)
		sampler_next(function);
	sampler.pool = inside_pool_open();
	if (sampler.pool) {
		sampler_bind_to_libc();
		register_recorder();
	}
	if (inside_start.is_traced) {
		inside_detach(SPOOL_DETACH_TRACED);
		sampler.pool = NULL;
	}
	if (sampler.pool) {
		sampler.space.bytes_read = inside_start.proc_bytes_read;
		inside_signal_stack_defer(SAMPLER_SIGNAL);
		strcpy(sampler.space.maps_path, "/proc/thread-self/maps");
		sampler.space.module_found = module_found;
		sampler.space.trusts_residents = true;
		observer_allow();
		// The program that this process ran before its exec left its chunk open.
		spool_pool_close_chunks(sampler.pool, (uint32_t)inside_pid);
		sampler_threads_init();
		sampler_handler_install();
		sampler_thread_adopt();
		pthread_atfork(NULL, NULL, after_fork);
		on_exit(at_exit, NULL);
		inside_fatal_watch(sampler_crash_record);
	}
	errno = saved_errno;
}

// Shells and forked children leave this way, past the exit handlers.
INSIDE_EXPORT void _exit(int status)
{
	sampler_thread_stop(true, 0);
	for (;;)
		syscall(SYS_exit_group, status);
}

INSIDE_EXPORT void _Exit(int status)
{
	_exit(status);
}

// A library that an earlier constructor opened looks resident, yet can go.
INSIDE_EXPORT int dlclose(void *handle)
{
	sampler.space.trusts_residents = false;
	int failure = SAMPLER_NEXT(dlclose)(handle);
	sampler_modules_recheck();
	return failure;
}

// A tracer is told of every signal, so it would see the sampler's.
INSIDE_EXPORT long ptrace(enum __ptrace_request request, ...)
{
	va_list arguments;
	va_start(arguments, request);
	pid_t pid = va_arg(arguments, pid_t);
	void *address = va_arg(arguments, void *), *data = va_arg(arguments, void *);
	va_end(arguments);
	if (request == PTRACE_TRACEME)
		inside_detach(SPOOL_DETACH_TRACED);
	return SAMPLER_NEXT(ptrace)(request, pid, address, data);
}
