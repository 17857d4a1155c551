// State of the processor and of the process that a translator shares with its program. Each mode prints what
// it saw.
#include <asm/prctl.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/io_uring.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "work.h"

#define PAGE 4096
#define MEGABYTE (1L << 20)
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)
#define TRAP_FLAG 0x100

static volatile int signal_count;
static volatile bool is_released;

static void count_signal(int signal)
{
	signal_count++;
}

static KEEP void count_down(long rounds)
{
	__asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds));
}

static void *run_thread(void *unused)
{
	count_down(1000);
	return NULL;
}

static void run_thread_and_child(void)
{
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, run_thread, NULL) == 0 && pthread_join(thread, NULL) == 0);
	fflush(stdout);
	printf("child %d\n",
	       system("echo child; ulimit -v; ulimit -d")); // NOLINT(*-command-processor,cert-env33-c):
							    // a fixed command
}

// Returns the flags as they are after a branch, with the alignment check and the ID flag set.
long flip_flags(void);
// Their call frame information is that of compiled code, yet they pass the carry flag in and out.
int pass_carry_in(void), pass_carry_out(void);
__asm__(".text\n"
	"flip_flags: pushf; pushf; xorl $0x240000, (%rsp); popf; push %rax; jmp 1f\n"
	"1: pop %rax; jz 2f\n"
	"2: pushf; pop %rax; popf; and $0x240000, %eax; ret\n"
	"flip_flags_end:\n"
	"read_carry: .cfi_startproc; setc %al; movzbl %al, %eax; ret; .cfi_endproc\n"
	"pass_carry_in: .cfi_startproc; xor %eax, %eax; sub $1, %eax; jnz 1f\n"
	"1: call read_carry; ret; .cfi_endproc\n"
	"borrow: .cfi_startproc; xor %eax, %eax; sub $1, %eax; jnz 1f\n"
	"1: ret; .cfi_endproc\n"
	"pass_carry_out: .cfi_startproc; call borrow; setc %al; movzbl %al, %eax; ret; .cfi_endproc\n");

static void flags(void)
{
	extern const char flip_flags_end[];
	char *copy = mmap(NULL, PAGE, READ_WRITE | PROT_EXEC, ANONYMOUS, -1, 0);
	memcpy(copy + 1, (const char *)flip_flags, (size_t)(flip_flags_end - (const char *)flip_flags));
	for (int i = 0; i < 3; i++)
		printf("%lx %lx %d %d\n", flip_flags(), ((long (*)(void))(copy + 1))(), pass_carry_in(),
		       pass_carry_out());
}

// As .NET resumes after an exception.
static void interrupt_return(void)
{
	bool carry;
	__asm__ volatile(
		"lea -128(%%rsp), %%rsp; mov %%rsp, %%rdx; mov %%ss, %%eax; push %%rax; push %%rdx; stc; pushf;"
		"mov %%cs, %%eax; push %%rax; lea 1f(%%rip), %%rax; push %%rax; clc; iretq; ud2;"
		"1: lea 128(%%rsp), %%rsp"
		: "=@ccc"(carry)
		:
		: "rax", "rdx");
	printf("%d\n", carry);
}

static void *raise_signals(void *unused)
{
	for (int i = 0; i < 30000; i++)
		raise(SIGUSR1);
	is_released = true;
	return NULL;
}

static void changing_signal_action(void)
{
	pthread_t thread;
	signal(SIGUSR1, SIG_IGN);
	CHECK(pthread_create(&thread, NULL, raise_signals, NULL) == 0);
	for (int i = 0; !is_released; i++)
		signal(SIGUSR1, i % 2 ? SIG_IGN : count_signal);
	printf("%d\n", pthread_join(thread, NULL));
}

static void pushed_flags_under_signals(void)
{
	signal(SIGALRM, count_signal);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 200 }, { 0, 200 } }, NULL);
	long seen = 0;
	while (signal_count < 300) {
		long pushed;
		__asm__ volatile("lea -128(%%rsp), %%rsp; pushf; mov (%%rsp), %0; popf; lea 128(%%rsp), %%rsp"
				 : "=r"(pushed));
		seen |= pushed;
	}
	printf("%lx\n", seen & TRAP_FLAG);
}

// Both signals are delivered under the mask that sigsuspend() was given.
static void suspended_signals(void)
{
	sigset_t signals;
	sigfillset(&signals);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	for (int number = SIGHUP; number <= SIGINT; number++)
		CHECK(signal(number, count_signal) != SIG_ERR && raise(number) == 0);
	sigemptyset(&signals);
	sigsuspend(&signals);
	sigprocmask(SIG_BLOCK, NULL, &signals);
	printf("%d %d\n", signal_count, sigismember(&signals, SIGINT));
}

static void io_uring(void)
{
	struct io_uring_params parameters = {};
	int fd = (int)syscall(SYS_io_uring_setup, 4, &parameters);
	printf("%d\n", mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, IORING_OFF_SQ_RING) != MAP_FAILED);
}

static void print_residence(const void *address)
{
	unsigned char is_resident = 0;
	CHECK(mincore((void *)((uintptr_t)address & -(uintptr_t)PAGE), PAGE, &is_resident) == 0);
	printf("resident %d\n", is_resident & 1);
}

static void lock_all(void)
{
	char *before = mmap(NULL, PAGE, READ_WRITE, ANONYMOUS, -1, 0);
	printf("%d\n", mlockall(MCL_CURRENT | MCL_FUTURE));
	print_residence(before);
	print_residence(mmap(NULL, PAGE, READ_WRITE, ANONYMOUS, -1, 0));
	printf("%d %d\n", munlockall(), mlockall(0));
	print_residence(mmap(NULL, PAGE, READ_WRITE, ANONYMOUS, -1, 0));
	run_thread_and_child();
}

static void test_limit(unsigned resource)
{
	struct rlimit limit = { 1024 * MEGABYTE, 2048 * MEGABYTE };
	CHECK(setrlimit(resource, &limit) == 0 && getrlimit(resource, &limit) == 0);
	printf("%lu %lu\n", limit.rlim_cur, limit.rlim_max);
	for (int i = 0; i < 3; i++) {
		void *first = malloc(600 * MEGABYTE), *second = malloc(600 * MEGABYTE);
		printf("%p %d\n", second, first != NULL);
		free(first);
	}
	run_thread_and_child();
}

static void address_space_limit(void)
{
	test_limit(RLIMIT_AS);
}

static void data_limit(void)
{
	test_limit(RLIMIT_DATA);
}

static void map_fixed(uintptr_t address)
{
	char *mapped = mmap((void *)address, MEGABYTE, READ_WRITE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
	CHECK(mapped == (char *)address);
	*mapped = 1;
}

static void own_addresses(void)
{
	void *huge = mmap(NULL, 64L << 40, PROT_NONE, ANONYMOUS | MAP_NORESERVE, -1, 0);
	CHECK(huge != MAP_FAILED && munmap(huge, 64L << 40) == 0);
	for (uintptr_t address = 1L << 28; address < 1L << 32; address += 1L << 28)
		map_fixed(address);
	// The kernel puts the program itself at 0x55 or 0x56, and its libraries from 0x7e up.
	for (uintptr_t terabyte = 1; terabyte < 0x70; terabyte += terabyte == 0x54 ? 3 : 1)
		map_fixed(terabyte << 40);
	run_thread_and_child();
}

static void bad_pointers(void)
{
	void *read_only = mmap(NULL, PAGE, PROT_READ, ANONYMOUS, -1, 0);
	const long calls[][4] = { { SYS_rt_sigaction, SIGUSR1, 0, (long)read_only },
				  { SYS_sigaltstack, 0, (long)read_only },
				  { SYS_readlink, (long)"/proc/self/exe", (long)read_only, 100 },
				  { SYS_getrlimit, RLIMIT_AS, (long)read_only },
				  { SYS_execve, (long)"/bin/true", 8, 0 },
				  { SYS_execve, 8 },
				  { SYS_open, 8 } };
	printf("%d\n", execveat(AT_FDCWD, "/proc/self/exe", environ, environ, AT_SYMLINK_NOFOLLOW));
	for (size_t i = 0; i < sizeof(calls) / sizeof(*calls); i++) {
		long result = syscall(calls[i][0], calls[i][1], calls[i][2], calls[i][3], 8);
		printf("%ld %s\n", result, strerror(errno));
	}
}

static void proc_self(void)
{
	struct stat status;
	char text[4096] = "";
	CHECK(stat("/proc/self/exe", &status) == 0);
	CHECK(readlinkat(open("/proc/self", O_PATH), "exe", text, sizeof(text)) > 0);
	printf("%s %ld\n", text, status.st_size);
	ssize_t size = read(open("/proc/self/environ", O_RDONLY), text, sizeof(text));
	fwrite(text, 1, (size_t)size, stdout);
	FILE *maps = fopen("/proc/self/maps", "r");
	unsigned long total = 0;
	for (unsigned long start, end; fgets(text, sizeof(text), maps); total += end - start) {
		start = strtoul(text, NULL, 16);
		end = strtoul(strchr(text, '-') + 1, NULL, 16);
		if ((uintptr_t)proc_self - start < end - start)
			for (char *field = strtok(strchr(text, ' '), " "); field; field = strtok(NULL, " "))
				puts(field);
	}
	printf("under 1 GB: %d\n", total < 1024 * MEGABYTE);
}

static void exec_from_memory(void)
{
	int from = open("/proc/self/exe", O_RDONLY), to = memfd_create("program", MFD_CLOEXEC);
	char buffer[PAGE];
	for (ssize_t size; (size = read(from, buffer, sizeof(buffer))) > 0;)
		CHECK(write(to, buffer, (size_t)size) == size);
	fexecve(to, (char *[]){ "program", "print_descriptors", NULL }, environ);
	CHECK(false);
}

static void print_descriptors(void)
{
	count_down(1000);
	printf("%d\n", open("/dev/null", O_RDONLY));
}

// The kernel refuses the write. Whether it succeeds is left out of the output.
static void overwritten(void)
{
	char path[4096] = "";
	CHECK(readlink("/proc/self/exe", path, sizeof(path)) > 0);
	close(open(path, O_WRONLY | O_TRUNC));
	run_thread_and_child();
}

#define ALLOW(name) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##name, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW)
#define DENY(name) BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_##name, 0, 1), BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | EPERM)

static void seccomp_allow_list(void)
{
	struct sock_filter rules[] = { BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
				       ALLOW(write),
				       ALLOW(exit_group),
				       DENY(mmap),
				       DENY(getppid),
				       BPF_STMT(BPF_RET, SECCOMP_RET_KILL_PROCESS) };
	puts("before");
	CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	CHECK(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0,
		      &(struct sock_fprog){ sizeof(rules) / sizeof(*rules), rules }) == 0);
	count_down(1000);
	printf("%p %ld\n", mmap(NULL, PAGE, PROT_READ, ANONYMOUS, -1, 0), syscall(SYS_getppid));
}

static void deny_call(int signal, siginfo_t *info, void *context)
{
	greg_t *regs = ((ucontext_t *)context)->uc_mcontext.gregs;
	CHECK(regs[REG_RAX] == info->si_syscall && regs[REG_RIP] == (greg_t)info->si_call_addr);
	regs[REG_RAX] = -EPERM;
}

static void seccomp_trap(void)
{
	struct sock_filter rules[] = { BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
				       BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_clone, 1, 0),
				       BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_mmap, 0, 1),
				       BPF_STMT(BPF_RET, SECCOMP_RET_TRAP),
				       BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW) };
	sigaction(SIGSYS, &(struct sigaction){ .sa_sigaction = deny_call, .sa_flags = SA_SIGINFO }, NULL);
	CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
	CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		    &(struct sock_fprog){ sizeof(rules) / sizeof(*rules), rules }) == 0);
	printf("%d %p\n", fork(), mmap(NULL, PAGE, PROT_READ, ANONYMOUS, -1, 0));
}

// Random pages change their protection, and the code in those that end up executable must run.
static void many_mappings(void)
{
	enum {
		PAGE_COUNT = 2000
	};
	static bool is_executable[PAGE_COUNT];
	char *pages = memset(mmap(NULL, PAGE_COUNT * PAGE, READ_WRITE, ANONYMOUS, -1, 0), 0xc3,
			     PAGE_COUNT * PAGE); // ret
	unsigned seed = 1, call_count = 0;
	for (int i = 0; i < 10000; i++) {
		int length = 1 + rand_r(&seed) % 4, first = rand_r(&seed) % (PAGE_COUNT - length);
		bool executable = rand_r(&seed) % 2;
		CHECK(mprotect(pages + first * PAGE, (size_t)length * PAGE,
			       executable ? PROT_READ | PROT_EXEC : PROT_NONE) == 0);
		memset(is_executable + first, executable, (size_t)length);
		int called = rand_r(&seed) % PAGE_COUNT;
		if (is_executable[called]) {
			((void (*)(void))(pages + called * PAGE))();
			call_count++;
		}
	}
	printf("%u\n", call_count);
}

static void ticks(void)
{
	puts("ready");
	for (int tick_count = 1;; tick_count++) {
		count_down(1);
		printf("%d\n", tick_count);
		fflush(stdout);
		usleep(10000);
	}
}

// The modes from here on need what a translator cannot give.

static void seccomp_strict(void)
{
	CHECK(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT) == 0);
	CHECK(write(STDOUT_FILENO, "strict\n", 7) == 7);
	syscall(SYS_exit, 0);
}

static void single_step(void)
{
	signal(SIGTRAP, count_signal);
	__asm__ volatile(
		"lea -128(%rsp), %rsp; pushf; pushf; orl $0x100, (%rsp); popf; nop; nop; popf; lea 128(%rsp), %rsp");
	printf("%d\n", signal_count);
}

static int pipe_fds[2];

static void *run_blocked_thread(void *unused)
{
	char byte;
	return (void *)read(pipe_fds[0], &byte, 1);
}

static void *run_spinning_thread(void *unused)
{
	while (!is_released)
		;
	return NULL;
}

// Other threads, the heap and the signal handlers must all work afterwards.
static void gs_segment(void)
{
	static const long value = 42;
	long loaded;
	void *blocks[100], *result;
	pthread_t blocked, spinning;
	signal(SIGUSR1, count_signal);
	CHECK(pipe(pipe_fds) == 0 && pthread_create(&blocked, NULL, run_blocked_thread, NULL) == 0 &&
	      pthread_create(&spinning, NULL, run_spinning_thread, NULL) == 0);
	usleep(10000);
	CHECK(syscall(SYS_arch_prctl, ARCH_SET_GS, &value) == 0);
	__asm__ volatile("mov %%gs:0, %0" : "=r"(loaded));
	for (int i = 0; i < 100; i++)
		blocks[i] = memset(malloc(60000), 1, 60000);
	for (int i = 0; i < 100; i++)
		free(blocks[i]);
	is_released = true;
	CHECK(write(pipe_fds[1], "", 1) == 1 && pthread_join(blocked, &result) == 0 &&
	      pthread_join(spinning, NULL) == 0);
	raise(SIGUSR1);
	printf("%ld %p %d\n", loaded, result, signal_count);
	run_thread_and_child();
}

static void lowest_addresses(void)
{
	map_fixed(MEGABYTE);
	run_thread_and_child();
}

static void traced_child(void)
{
	int status, stop_count = 0;
	pid_t child = vfork();
	if (!child) {
		ptrace(PTRACE_TRACEME, 0, 0, 0); // NOLINT(*.Vfork): as GDB starts its program
		execl("/bin/true", "true", NULL);
		_exit(1);
	}
	for (; waitpid(child, &status, 0) == child && WIFSTOPPED(status); stop_count++)
		ptrace(PTRACE_SYSCALL, child, 0, 0);
	printf("%d stops, status %d\n", stop_count, status);
}

static void no_writable_code(void)
{
	enum {
		SET_MDWE = 65,
		REFUSE_EXEC_GAIN = 1
	};
	CHECK(prctl(SET_MDWE, REFUSE_EXEC_GAIN, 0, 0, 0) == 0);
	run_thread_and_child();
}

MAIN_OF_MODES(MODE(flags), MODE(interrupt_return), MODE(changing_signal_action),
	      MODE(pushed_flags_under_signals), MODE(suspended_signals), MODE(io_uring), MODE(lock_all),
	      MODE(address_space_limit), MODE(data_limit), MODE(own_addresses), MODE(bad_pointers),
	      MODE(proc_self), MODE(exec_from_memory), MODE(print_descriptors), MODE(overwritten),
	      MODE(seccomp_allow_list), MODE(seccomp_trap), MODE(many_mappings), MODE(ticks),
	      MODE(seccomp_strict), MODE(single_step), MODE(gs_segment), MODE(lowest_addresses),
	      MODE(traced_child), MODE(no_writable_code))
