// Installs a seccomp filter, and then works. usage: sandboxed METHOD POLICY [COMMAND...]
// METHOD is prctl, syscall, libseccomp, threads or raw. POLICY is kill, errno, trap, strict or permissive.
// With a COMMAND, the filter also allows what the loader needs, and the command is run under it.
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "work.h"

// Those after the first OWN_CALL_COUNT are for the exec and the loader.
static const int allowed_calls[] = { SYS_write,
				     SYS_exit,
				     SYS_exit_group,
				     SYS_brk,
				     SYS_mmap,
				     SYS_munmap,
				     SYS_getrandom,
				     SYS_futex,
				     SYS_madvise,
				     SYS_rt_sigprocmask,
				     SYS_mprotect,
				     SYS_execve,
				     SYS_access,
				     SYS_openat,
				     SYS_read,
				     SYS_pread64,
				     SYS_fstat,
				     SYS_newfstatat,
				     SYS_close,
				     SYS_arch_prctl,
				     SYS_set_tid_address,
				     SYS_set_robust_list,
				     SYS_rseq,
				     SYS_prlimit64 };
#define OWN_CALL_COUNT 11

static atomic_int is_installed;

static KEEP void sandboxed_work(void)
{
	for (unsigned i = 0; i < 300000000; i++)
		__asm__ volatile("" : "+r"(i));
}

static void *run_thread(void *)
{
	while (!is_installed)
		;
	sandboxed_work();
	return NULL;
}

static void install_by_libseccomp(const int *calls, size_t count, uint32_t listed_action,
				  uint32_t other_action)
{
	void *library = dlopen("libseccomp.so.2", RTLD_NOW);
	CHECK(library);
	void *(*create_filter)(uint32_t) = dlsym(library, "seccomp_init");
	int (*add_rule)(void *, uint32_t, int, unsigned, ...) = dlsym(library, "seccomp_rule_add");
	int (*load_filter)(void *) = dlsym(library, "seccomp_load");
	static void *volatile filter;
	filter = create_filter(other_action);
	for (size_t i = 0; i < count; i++)
		CHECK(add_rule(filter, listed_action, calls[i], 0) == 0);
	CHECK(load_filter(filter) == 0);
}

static void install_filter(const char *method, const int *calls, size_t count, uint32_t listed_action,
			   uint32_t other_action)
{
	struct sock_filter code[64] = { BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0) };
	struct sock_fprog filter = { .len = 1, .filter = code };
	for (size_t i = 0; i < count; i++) {
		code[filter.len++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, calls[i], 0, 1);
		code[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, listed_action);
	}
	code[filter.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, other_action);
	CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	long result = SYS_seccomp;
	if (strcmp(method, "libseccomp") == 0)
		install_by_libseccomp(calls, count, listed_action, other_action);
	else if (strcmp(method, "prctl") == 0)
		CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) == 0);
	else if (strcmp(method, "raw") == 0)
		__asm__ volatile("syscall"
				 : "+a"(result)
				 : "D"(SECCOMP_SET_MODE_FILTER), "S"(0), "d"(&filter)
				 : "rcx", "r11", "memory");
	else
		CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0);
}

int main(int argc, char **argv)
{
	const char *method = argv[1], *policy = argv[2];
	bool has_thread = strcmp(method, "threads") == 0, is_strict = strcmp(policy, "strict") == 0;
	pthread_t thread;
	CHECK(!has_thread || pthread_create(&thread, NULL, run_thread, NULL) == 0);
	if (strcmp(method, "inherited") != 0)
		BURN(0.02);
	size_t count = argc > 3 ? sizeof(allowed_calls) / sizeof(*allowed_calls) : OWN_CALL_COUNT;
	uint32_t action = strcmp(policy, "errno") == 0	? SECCOMP_RET_ERRNO | EPERM
			  : strcmp(policy, "trap") == 0 ? SECCOMP_RET_TRAP
							: SECCOMP_RET_KILL_PROCESS;
	if (is_strict)
		CHECK((strcmp(method, "prctl") == 0
			       ? prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)
			       : syscall(SYS_seccomp, SECCOMP_SET_MODE_STRICT, 0, NULL)) == 0);
	else if (strcmp(policy, "permissive") == 0)
		install_filter(method, (const int[]){ SYS_reboot }, 1, SECCOMP_RET_KILL_PROCESS,
			       SECCOMP_RET_ALLOW);
	else if (strcmp(method, "inherited") != 0)
		install_filter(method, allowed_calls, count, SECCOMP_RET_ALLOW, action);
	if (argc > 3)
		return execv(argv[3], argv + 3);
	is_installed = 1;
	sandboxed_work();
	CHECK(!has_thread || pthread_join(thread, NULL) == 0);
	CHECK(write(STDOUT_FILENO, "done\n", 5) == 5);
	if (is_strict)
		syscall(SYS_exit, 0);
	void *volatile block = malloc(100000);
	free(block);
	return 0;
}
