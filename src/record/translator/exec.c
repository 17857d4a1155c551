// execve(2) and execveat(2). The new program runs under a new translator, or natively if it cannot.
#include <fcntl.h>
#include <sys/prctl.h>

#include "record/translator/resource_limits.h"
#include "spool/job.h"

// From linux/prctl.h of Linux 6.6.
enum {
	GET_MDWE = 66,
	MDWE_REFUSE_EXEC_GAIN = 1,
};

#define MAX_VECTOR_LENGTH (OWN_STACK_BYTES / 16)

struct exec_request {
	const char *name; // as AT_EXECFN gives it
	const char *path; // by which this process can open the file
	char *const *argv, *const *envp;
	size_t argc, envc;
	// Set if `path` may mean nothing to the new translator, which then inherits a descriptor of the file.
	bool passes_fd;
};

// The number of pointers before the first NULL, or SIZE_MAX if one is unreadable.
static size_t count_pointers(char *const *vector)
{
	for (size_t count = 0; vector; count++) {
		bool is_new_page = !count || (uint64_t)&vector[count] % PAGE_BYTES < 2 * sizeof(*vector) ||
				   (uint64_t)&vector[count] % PAGE_BYTES > PAGE_BYTES - sizeof(*vector);
		if (is_new_page && !system_can_read((uint64_t)&vector[count], sizeof(*vector)))
			return SIZE_MAX;
		if (!vector[count])
			return count;
	}
	return 0;
}

// The arrays are on the stack, since a child of vfork(2) must leave nothing mapped behind it.
static int64_t exec_translator(struct thread *thread, const struct exec_request *request)
{
	const struct counts_limits *limits = &thread->group->limits;
	int64_t fd = request->passes_fd ? SYS(open, request->path, O_RDONLY) : -1;
	const uint64_t numbers[] = { fd < 0 ? 0 : (uint64_t)fd + 1, limits->address_space.rlim_cur,
				     limits->address_space.rlim_max, limits->data.rlim_cur,
				     limits->data.rlim_max };
	char variable[2 * PATH_MAX], digits[SYSTEM_NUMBER_BYTES];
	system_join(variable, sizeof(variable), COUNTS_VARIABLE "=", translator.pool_path, ":", NULL);
	for (size_t i = 0; i < COUNT_OF(numbers); i++)
		system_join(variable + strlen(variable), sizeof(digits) + 1,
			    system_format_number(digits, numbers[i], 10), ":", NULL);
	system_join(variable + strlen(variable), PATH_MAX + 1, request->name, NULL);
	char *environment[request->envc + 2];
	for (size_t i = 0; i < request->envc; i++)
		environment[i] = request->envp[i];
	environment[request->envc] = variable;
	environment[request->envc + 1] = NULL;
	int64_t result =
		syscalls_forward(thread, (uint64_t[16]){ [RAX] = SYS_execve,
							 [RDI] = (uint64_t)translator.pool->translator_path,
							 [RSI] = (uint64_t)request->argv,
							 [RDX] = (uint64_t)environment });
	SYS(close, fd);
	return result;
}

// A launcher is not counted. Assay starts it so that it counts its ranks.
static int64_t exec_launcher(struct thread *thread, const struct exec_request *request)
{
	const struct counts_pool *pool = translator.pool;
	const char *argv[request->argc + 5];
	job_launcher_command(argv, &pool->job, request->path, request->argv, request->argc);
	return syscalls_forward(thread, (uint64_t[16]){ [RAX] = SYS_execve,
							[RDI] = (uint64_t)pool->job.assay_path,
							[RSI] = (uint64_t)argv,
							[RDX] = (uint64_t)request->envp });
}

static int64_t exec_natively(struct thread *thread, const struct exec_request *request)
{
	if (request->path != translator.program_path)
		return syscalls_forward(thread, thread->regs);
	return syscalls_forward(thread, (uint64_t[16]){ [RAX] = SYS_execve,
							[RDI] = (uint64_t)request->path,
							[RSI] = (uint64_t)request->argv,
							[RDX] = (uint64_t)request->envp });
}

// Why this process cannot start a translator, or NULL.
static const char *find_refusal_reason(const struct exec_request *request)
{
	const struct counts_pool *pool = translator.pool;
	if (!translator.shares_pid_namespace || SYS(access, translator.pool_path, R_OK | W_OK) ||
	    SYS(access, pool->translator_path, X_OK))
		return "it runs where Assay cannot be reached";
	if (SYS(prctl, GET_MDWE) == MDWE_REFUSE_EXEC_GAIN)
		return "it may not make memory writable and executable (PR_SET_MDWE)";
	uint32_t tracer_pid = ptrace_get_tracer_pid();
	if (tracer_pid && tracer_pid != pool->tracer_pid)
		return "it is traced by ptrace";
	if (request->argc > MAX_VECTOR_LENGTH && job_is_launcher(request->path))
		return "it is a launcher with over 16,384 arguments";
	return request->envc > MAX_VECTOR_LENGTH ? "it has over 16,384 environment variables" : NULL;
}

static int64_t exec_program(struct thread *thread, struct exec_request *request)
{
	const struct counts_pool *pool = translator.pool;
	request->argc = count_pointers(request->argv);
	request->envc = count_pointers(request->envp);
	if (request->argc == SIZE_MAX || request->envc == SIZE_MAX)
		return -EFAULT;
	struct loader_program program;
	int load_error = loader_open(request->path, request->name, &program);
	SYS(close, program.fd);
	// The kernel most likely fails on such a file too, but binfmt_misc may have an interpreter for it.
	const char *refusal = "it is neither an ELF program nor a script";
	if (!load_error)
		refusal = program.refusal ?: find_refusal_reason(request);
	bool follows = pool->settings.follows_exec && !refusal,
	     is_launcher = follows && *pool->job.assay_path && job_is_launcher(request->path);
	if (pool->settings.follows_exec && refusal)
		threads_note_uncounted(thread, COUNTS_NATIVE_EXEC, request->name, refusal);
	threads_note_end(thread);
	signals_prepare_exec(thread, false);
	int64_t result;
	if (follows && !is_launcher) {
		result = exec_translator(thread, request);
	} else {
		// The limit would make other threads' mappings fail meanwhile, so it is left out for an exec
		// that must fail.
		if (!load_error || load_error == -ENOEXEC)
			resource_limits_apply(&thread->group->limits, LIMITS_SOFT);
		result = is_launcher ? exec_launcher(thread, request) : exec_natively(thread, request);
		resource_limits_lift();
	}
	if (!thread->group->is_detached) {
		thread->counts->uncounted.kind = COUNTS_ALL_COUNTED;
		signals_prepare_exec(thread, true);
	}
	return result;
}

int64_t exec_make_syscall(struct thread *thread)
{
	const uint64_t *regs = thread->regs;
	bool is_at = regs[RAX] == SYS_execveat;
	int directory_fd = is_at ? (int)regs[RDI] : AT_FDCWD;
	char given[PATH_MAX], name[PATH_MAX], digits[SYSTEM_NUMBER_BYTES];
	if (!system_read_guest_string(given, regs[is_at ? RSI : RDI], sizeof(given)) ||
	    (!*given && !(is_at && regs[R8] & AT_EMPTY_PATH)))
		return syscalls_forward(thread, regs);
	// With these flags, the kernel only checks the file, or refuses it.
	uint32_t flags = is_at ? (uint32_t)regs[R8] : 0;
	if (flags & ~(uint32_t)(AT_EMPTY_PATH | AT_SYMLINK_NOFOLLOW) ||
	    (flags & AT_SYMLINK_NOFOLLOW && *given && SYS(readlinkat, directory_fd, given, name, 1) > 0))
		return syscalls_forward(thread, regs);
	struct exec_request request = { .name = given,
					.path = given,
					.argv = (char *const *)regs[is_at ? RDX : RSI],
					.envp = (char *const *)regs[is_at ? R10 : RDX] };
	if (directory_fd != AT_FDCWD && *given != '/') {
		system_join(name, sizeof(name), "/dev/fd/",
			    system_format_number(digits, (uint32_t)directory_fd, 10), *given ? "/" : "",
			    given, NULL);
		request.name = request.path = name;
	}
	// A descriptor that such a path goes through may be closed by the exec.
	const char *rest = request.path;
	request.passes_fd = system_skip_prefix(&rest, "/dev/fd/") || system_skip_prefix(&rest, "/proc/");
	if (proc_self_is_exe(directory_fd, given)) {
		request.path = translator.program_path;
		request.passes_fd = true;
	}
	return exec_program(thread, &request);
}
