#include "record/inside/inside.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/auxv.h>

pid_t inside_pid;
struct inside_start inside_start;

// Starts the launcher again through Assay, which has it record its ranks. Returns only if that fails.
static void launcher_hand_over(struct spool_pool *pool)
{
	size_t argc = *(const size_t *)__libc_stack_end;
	const char *words[argc + 5];
	char path[PATH_MAX] = "";
	if (readlink("/proc/self/exe", path, sizeof(path) - 1) <= 0)
		return;
	job_launcher_command(words, &pool->job, path, (char **)__libc_stack_end + 1, argc);
	struct spool_writer writer = { .pool = pool, .tid = (uint32_t)getpid() };
	struct spool_record record = spool_head(SPOOL_LAUNCHER, sizeof(record), writer.tid, clock_now_ns());
	spool_write(&writer, &record);
	spool_writer_close(&writer);
	unsetenv(SPOOL_POOL_VARIABLE);
	execv(pool->job.assay_path, (char **)words);
}

// An emulator or a binary translator passes LD_PRELOAD on to its guest, whose auxiliary vector is not the
// kernel's. The guest's addresses and signals are not those of the process.
static bool is_emulated(void)
{
	Elf64_auxv_t entries[64];
	size_t size = proc_read(AT_FDCWD, "/proc/thread-self/auxv", (char *)entries, sizeof(entries));
	inside_start.proc_bytes_read += size;
	for (size_t i = 0; i < size / sizeof(*entries); i++)
		if (entries[i].a_type == AT_RANDOM)
			return entries[i].a_un.a_val != getauxval(AT_RANDOM);
	return false;
}

struct spool_pool *inside_pool_open(void)
{
	const char *path = job_variable(environ, SPOOL_POOL_VARIABLE);
	if (!path)
		return NULL;
	char status[PROC_STATUS_BYTES];
	inside_start.proc_bytes_read = proc_read(AT_FDCWD, "/proc/self/status", status, sizeof(status));
	if (!inside_seccomp_are_filters_safe(path, proc_get_seccomp_filter_count(status))) {
		inside_is_detached = true;
		return NULL;
	}
	struct spool_pool *pool = is_emulated() ? NULL : spool_pool_open(path);
	uint64_t tracer_pid = proc_labelled(status, "\nTracerPid:", 10);
	inside_start.is_traced = pool && tracer_pid && tracer_pid != pool->observer_pid &&
				 tracer_pid != pool->sandbox.observer_tracer_pid;
	if (pool && *pool->job.assay_path && job_is_launcher(program_invocation_name))
		launcher_hand_over(pool);
	inside_pid = pool ? getpid() : 0;
	return pool;
}

size_t inside_stack_size(const pthread_attr_t *attributes)
{
	size_t size = 0;
	pthread_attr_t defaults;
	pthread_attr_init(&defaults);
	pthread_attr_getstacksize(attributes ? attributes : &defaults, &size);
	pthread_attr_destroy(&defaults);
	return size;
}

// AddressSanitizer's shared runtime refuses to start unless it is the first library, or is told this.
INSIDE_EXPORT const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
