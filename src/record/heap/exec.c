// Running another program. The heap is checked a last time, and Assay is told the program, so that it can say
// if the checker did not get into it.
#include <paths.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "record/heap/bounds.h"

static void *_Atomic next_execve, *_Atomic next_execvpe, *_Atomic next_posix_spawn,
	*_Atomic next_posix_spawnp, *_Atomic next_system, *_Atomic next_popen;

// The child of a vfork must not enter the loader.
void heap_exec_init(void)
{
	(void)INSIDE_NEXT(execve);
	(void)INSIDE_NEXT(execvpe);
}

static bool is_recorded(void)
{
	return heap.pool && !inside_is_detached;
}

// `pid` and an empty `path` are as in `struct spool_heap_exec`.
static void program_announce(const char *path, char *const *environment, pid_t pid, uint64_t time_ns)
{
	if (!path || heap_holds_a_lock())
		return;
	int saved_errno = errno;
	const char *preloads = job_variable(environment, "LD_PRELOAD");
	heap_lock(HEAP_LOCK_REPORT);
	struct spool_heap_exec *record = (void *)&heap_capture.buffer;
	char *end = record->path;
	if (*path != '/' && strchr(path, '/') && getcwd(end, PATH_MAX))
		end = stpcpy(strchr(end, '\0'), "/");
	size_t length = strnlen(path, PATH_MAX);
	*(char *)mempcpy(end, path, length) = '\0';
	record->head = spool_head(SPOOL_HEAP_EXEC, (size_t)(end + length + 1 - (char *)record),
				  (uint32_t)inside_pid, time_ns);
	record->pid = (uint32_t)pid;
	record->drops_checker = !job_variable(environment, SPOOL_POOL_VARIABLE) || !preloads ||
				!strstr(preloads, "libassay-heap");
	heap_record_write(&record->head);
	heap_unlock(HEAP_LOCK_REPORT);
	errno = saved_errno;
}

static void finish_before_exec(void *unused)
{
	heap_finish(HEAP_REPLACED, NULL);
}

// The kernel reads these, and would fail with EFAULT at a guard page.
static void check_string_list(char *const *list, const char *function, struct heap_call call)
{
	for (uint64_t probed_page = 0; heap.checks_calls; list++) {
		uint64_t page = (uint64_t)list & -PAGE_BYTES;
		heap_check_kernel_access((const void *)list, sizeof(*list), false, function, call);
		if (!list || (page != probed_page && !memory_probe_local((uint64_t)list, sizeof(*list))) ||
		    !*list)
			return;
		probed_page = page;
		heap_check_string_argument(*list, function, call);
	}
}

static void prepare_exec_arguments(const char *path, char *const *argv, char *const *environment,
				   const char *function, struct heap_call call)
{
	heap_check_string_argument(path, function, call);
	check_string_list(argv, function, call);
	check_string_list(environment, function, call);
	inside_environment_prepare_exec(environment);
}

static int run_exec(typeof(execve) *exec, const char *path, char *const *argv, char *const *environment,
		    struct heap_call call)
{
	if (!is_recorded())
		return exec(path, argv, environment);
	int saved_errno = errno;
	prepare_exec_arguments(path, argv, environment, "execve", call);
	bool may_succeed = path && (!strchr(path, '/') || access(path, X_OK) == 0);
	if (may_succeed) {
		heap_call_on_own_stack(finish_before_exec, NULL);
		program_announce(path, environment, getpid(), clock_now_ns());
	}
	errno = saved_errno;
	int result = exec(path, argv, environment);
	if (may_succeed) {
		program_announce("", environment, getpid(), clock_now_ns());
		heap_resume();
	}
	return result;
}

INSIDE_EXPORT int execve(const char *path, char *const *words, char *const *environment)
{
	return run_exec(INSIDE_NEXT(execve), path, words, environment, HEAP_CALL);
}

INSIDE_EXPORT int execvpe(const char *name, char *const *words, char *const *environment)
{
	return run_exec(INSIDE_NEXT(execvpe), name, words, environment, HEAP_CALL);
}

INSIDE_EXPORT int execv(const char *path, char *const *words)
{
	return execve(path, words, environ);
}

INSIDE_EXPORT int execvp(const char *name, char *const *words)
{
	return execvpe(name, words, environ);
}

static int list_run(typeof(execve) *run, const char *path, const char *first, va_list rest,
		    bool has_environment)
{
	va_list again;
	va_copy(again, rest);
	size_t count = first != NULL;
	while (first && va_arg(again, char *))
		count++;
	va_end(again);
	char *words[count + 1];
	words[0] = (char *)first;
	for (size_t i = 1; i <= count; i++)
		words[i] = va_arg(rest, char *);
	return run(path, words, has_environment ? va_arg(rest, char **) : environ);
}

#define LIST_FORM(name, run, has_environment) \
	INSIDE_EXPORT int name(const char *path, const char *first, ...) \
	{ \
		va_list rest; \
		va_start(rest, first); \
		int failure = list_run(run, path, first, rest, has_environment); \
		va_end(rest); \
		return failure; \
	}

LIST_FORM(execl, execve, false)
LIST_FORM(execle, execve, true)
LIST_FORM(execlp, execvpe, false)

#define SPAWN_FORM(name) \
	INSIDE_EXPORT int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions, \
			       const posix_spawnattr_t *attributes, char *const *words, \
			       char *const *environment) \
	{ \
		if (!is_recorded()) \
			return INSIDE_NEXT(name)(pid, path, actions, attributes, words, environment); \
		prepare_exec_arguments(path, words, environment, #name, HEAP_CALL); \
		uint64_t start_ns = clock_now_ns(); \
		pid_t own_pid; \
		pid = pid ?: &own_pid; \
		int error = INSIDE_NEXT(name)(pid, path, actions, attributes, words, environment); \
		if (!error) \
			program_announce(path, environment, *pid, start_ns); \
		return error; \
	}

SPAWN_FORM(posix_spawn)
SPAWN_FORM(posix_spawnp)

// glibc starts the shell for these without going through the functions above.
static void announce_shell(const char *command, const char *function, struct heap_call call)
{
	if (!is_recorded())
		return;
	heap_check_string_argument(command, function, call);
	inside_environment_prepare_exec(environ);
	program_announce(_PATH_BSHELL, environ, 0, clock_now_ns());
}

INSIDE_EXPORT int system(const char *command)
{
	announce_shell(command, __func__, HEAP_CALL);
	return NEXT(system)(command);
}

INSIDE_EXPORT FILE *popen(const char *command, const char *mode)
{
	announce_shell(command, __func__, HEAP_CALL);
	return NEXT(popen)(command, mode);
}
