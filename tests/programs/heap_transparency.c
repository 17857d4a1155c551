// Correct programs with little stack or an unusual address space. usage: heap_transparency CASE [NUMBER]
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#define KIB (1UL << 10)
#define MIB (1UL << 20)
#define GIB (1UL << 30)
#define TIB (1UL << 40)
#define PAGE_BYTES 4096UL
#define UNUSED_STACK_BYTE 0x5a

static long number;
static void *volatile escaped;

static char *map_memory(void *address, size_t size, int protection, int flags)
{
	return mmap(address, size, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | flags, -1, 0);
}

static char *map_guarded_stack(size_t size)
{
	char *memory = map_memory(NULL, size + PAGE_BYTES, PROT_READ | PROT_WRITE, 0);
	mprotect(memory, PAGE_BYTES, PROT_NONE);
	return memory + PAGE_BYTES;
}

static void run_on_stack(void (*function)(void), void *stack, size_t size)
{
	static ucontext_t caller, coroutine;
	getcontext(&coroutine);
	coroutine.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = size };
	coroutine.uc_link = &caller;
	makecontext(&coroutine, function, 0);
	swapcontext(&caller, &coroutine);
}

static void use_every_allocator_path(void)
{
	static void *blocks[600];
	for (int round = 0; round < 3; round++) {
		for (size_t i = 0; i < 600; i++)
			blocks[i] = i % 7 ? malloc(i * i / 4 + 1) : calloc(i + 1, 3);
		for (size_t i = 0; i < 600; i++)
			blocks[i] = realloc(blocks[i], i % 2 ? i * 90 : i + 1);
		for (size_t i = 0; i < 600; i++)
			free(blocks[i]);
	}
	free(realloc(malloc(40 * MIB), 90 * MIB));
	free(memalign(PAGE_BYTES, 100));
}

static void *measure_stack_use(void *unused)
{
	size_t size = 64 * KIB, unused_bytes = 0;
	char *stack = memset(map_guarded_stack(size), UNUSED_STACK_BYTE, size);
	run_on_stack(use_every_allocator_path, stack, size);
	while (stack[unused_bytes] == UNUSED_STACK_BYTE)
		unused_bytes++;
	printf("%zu\n", size - unused_bytes);
	return NULL;
}

// Prints the most bytes of stack that the allocator took, in the main thread and in another.
static void print_stack_use(void)
{
	pthread_t thread;
	measure_stack_use(NULL);
	pthread_create(&thread, NULL, measure_stack_use, NULL);
	pthread_join(thread, NULL);
}

static void allocate_and_exit(void)
{
	use_every_allocator_path();
	write(STDOUT_FILENO, "done\n", 5);
	_exit(0);
}

static void exit_on_small_stack(void)
{
	run_on_stack(allocate_and_exit, map_guarded_stack(PAGE_BYTES), KIB);
}

static void allocate_in_handler(int signal_number)
{
	use_every_allocator_path();
}

static void allocate_on_signal_stack(void)
{
	size_t size = (size_t)sysconf(_SC_MINSIGSTKSZ) + KIB;
	sigaltstack(&(stack_t){ .ss_sp = map_guarded_stack(size), .ss_size = size }, NULL);
	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = allocate_in_handler, .sa_flags = SA_ONSTACK },
		  NULL);
	raise(SIGUSR1);
	puts("done");
}

static atomic_long handled_count, foreign_stack_count;
static atomic_bool should_stop;
static char *worker_stack;

static void check_interrupted_stack(int signal_number)
{
	char local;
	foreign_stack_count += (uintptr_t)(&local - worker_stack) >= MIB;
	handled_count++;
}

static void *allocate_until_stopped(void *unused)
{
	while (!should_stop)
		free(malloc(100 * KIB));
	return NULL;
}

// As a conservative garbage collector does, whose handler scans the interrupted thread's stack.
static void suspend_allocating_thread(void)
{
	pthread_t thread;
	pthread_attr_t attributes;
	signal(SIGPWR, check_interrupted_stack);
	pthread_attr_init(&attributes);
	pthread_attr_setstack(&attributes, worker_stack = map_guarded_stack(MIB), MIB);
	pthread_create(&thread, &attributes, allocate_until_stopped, NULL);
	for (long i = 1; i <= 100; i++) {
		pthread_kill(thread, SIGPWR);
		while (handled_count < i)
			usleep(100);
	}
	should_stop = true;
	pthread_join(thread, NULL);
	printf("%ld handlers ran on another stack\n", (long)foreign_stack_count);
}

// Leaves out the ranges in which the kernel randomizes the program and its libraries.
static void map_fixed_addresses(void)
{
	char *block = strdup("intact");
	for (size_t address = 16 * TIB; address < 112 * TIB; address += TIB / 4) {
		if (address >= 85 * TIB && address < 87 * TIB)
			continue;
		char *memory = map_memory((void *)address, MIB, PROT_READ | PROT_WRITE,
					  number ? MAP_FIXED : MAP_FIXED_NOREPLACE);
		if (memory != (char *)address)
			printf("%zx is taken\n", address);
		else
			memory[0] = 1;
	}
	use_every_allocator_path();
	puts(block);
	free(block);
}

// The only pointer to a block lies in the middle of the reservation.
static void reserve_address_space(void)
{
	size_t size = (size_t)number * GIB;
	char *memory = map_memory(NULL, size, PROT_READ | PROT_WRITE, 0);
	printf("mapped: %d\n", memory != MAP_FAILED);
	*(void **)(memory + size / 2) = malloc(24);
	use_every_allocator_path();
}

// The mapping lies where the heap would grow next, and has the only pointer to a block.
static void map_above_heap(void)
{
	char *block = malloc(24), *memory = MAP_FAILED;
	for (uintptr_t address = (uintptr_t)block & -(2 * MIB); memory == MAP_FAILED; address += 2 * MIB)
		memory = map_memory((void *)address, (size_t)number * MIB, PROT_READ | PROT_WRITE,
				    MAP_FIXED_NOREPLACE);
	*(void **)memory = block;
	use_every_allocator_path();
	printf("intact: %d\n", *(void **)memory == block);
}

static void limit_address_space(size_t size)
{
	setrlimit(RLIMIT_AS, &(struct rlimit){ size, size });
}

static size_t allocate_and_free(size_t block_bytes, size_t total_bytes)
{
	static void *blocks[100000];
	size_t count = total_bytes / block_bytes, failure_count = 0;
	for (size_t i = 0; i < count; i++)
		failure_count += !(blocks[i] = malloc(block_bytes));
	for (size_t i = 0; i < count; i++)
		free(blocks[i]);
	return failure_count;
}

// Each phase needs most of the address space, which the phase before must have given back.
static void reuse_limited_address_space(void)
{
	static const size_t sizes[] = { 8000, 140 * KIB, 20 * MIB, 270 * KIB, 100 * MIB, 3 * MIB };
	printf("%zu failures before the limit\n", allocate_and_free(10 * MIB, 400 * MIB));
	if (number)
		limit_address_space(500 * MIB);
	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++)
		printf("%zu failures\n", allocate_and_free(sizes[i], i ? 360 * MIB : 160 * MIB));
	char *block = malloc(250 * MIB), *grown = realloc(block, 380 * MIB + 8);
	printf("grown: %d\n", block && grown);
	free(grown);
	printf("mapped: %d\n", map_memory(NULL, 360 * MIB, PROT_NONE, 0) != MAP_FAILED);
}

static void exceed_address_space(void)
{
	limit_address_space(500 * MIB);
	escaped = malloc(300 * MIB);
	printf("%d\n", malloc(300 * MIB) == NULL && errno == ENOMEM);
}

// Without the privilege, locked memory counts against a limit.
static void allocate_with_locked_memory(void)
{
	setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 7 * MIB, 7 * MIB });
	if (geteuid() == 0)
		setuid(65534);
	printf("mlockall: %d\n", mlockall(MCL_CURRENT | MCL_FUTURE));
	size_t failure_count = 0;
	for (size_t size = 16; size < MIB; size += size / 8)
		failure_count += allocate_and_free(size, 2 * size);
	printf("%zu failures\n", failure_count);
}

static long get_peak_resident_mib(void)
{
	struct rusage usage;
	getrusage(RUSAGE_SELF, &usage);
	return usage.ru_maxrss / 1024;
}

static void reallocate_untouched_pages(void)
{
	static const size_t sizes[] = { 12 * MIB, 30 * MIB + 5,	 200 * MIB + 40, 500 * MIB,
					2 * GIB,  100 * MIB + 9, 5 * MIB };
	long before_mib = get_peak_resident_mib();
	char *block = calloc(1, 4 * MIB);
	strcpy(block + 3 * MIB, "intact");
	for (size_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++) {
		block = realloc(block, sizes[i]); // NOLINT(*-realloc-usage): a failure crashes the test
		block[sizes[i] - 1] = 1;
	}
	printf("%s, resident: %d\n", block + 3 * MIB, get_peak_resident_mib() > before_mib + 24);
	free(block);
}

static char *allocate_with_protected_page(size_t size)
{
	char *block = malloc(size);
	mprotect((void *)(((uintptr_t)block + PAGE_BYTES - 1) & -PAGE_BYTES), PAGE_BYTES, PROT_NONE);
	return block;
}

// Coroutine stacks with guard pages, and a secret whose whole page is closed until the end.
static void protect_heap_pages(void)
{
	[[maybe_unused]] static char *volatile live_stack;
	static char *volatile secret;
	mallopt(M_MMAP_THRESHOLD, 128 * KIB); // so that glibc unmaps each of these
	for (int i = 0; i < 600; i++)
		free(allocate_with_protected_page(300 * KIB));
	live_stack = allocate_with_protected_page(16 * KIB);
	escaped = malloc(64 * KIB);
	static char *volatile neighbours[200];
	for (int i = 0; i < 200; i++)
		neighbours[i] = malloc(100);
	secret = neighbours[100];
	puts("done");
	fflush(stdout);
	mprotect((void *)((uintptr_t)secret & -PAGE_BYTES), PAGE_BYTES, PROT_NONE);
}

static void allow_only_basic_system_calls(void)
{
#define ALLOW(name) \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
	struct sock_filter filter[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), // the system call's number
		ALLOW(write),
		ALLOW(brk),
		ALLOW(mmap),
		ALLOW(mremap),
		ALLOW(munmap),
		ALLOW(clone),
		ALLOW(set_robust_list),
		ALLOW(wait4),
		ALLOW(exit_group),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
	      &(struct sock_fprog){ sizeof(filter) / sizeof(*filter), filter });
}

// Blocks from before the filter are resized and freed under it.
static void allocate_in_sandbox(void)
{
	char *small = strdup("small"), *large = strcpy(malloc(40 * MIB), "large"); // LINE before filter
	puts("start");
	allow_only_basic_system_calls();
	small = realloc(small, 100 * KIB); // NOLINT(*-realloc-usage): a failure crashes the test
	use_every_allocator_path();
	int status = -1;
	if (!fork())
		_exit(malloc(10) == NULL);
	wait(&status);
	printf("%s %s %d %d\n", small, large, malloc_usable_size(large) >= 40 * MIB, status);
	free(small);
	free(large);
}

static void use_up_descriptors(void)
{
	struct rlimit limit;
	getrlimit(RLIMIT_NOFILE, &limit);
	setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 16, limit.rlim_max });
	while (dup(STDOUT_FILENO) >= 0)
		;
	puts("done");
}

static void sleep_for_ever(void)
{
	should_stop = true;
	for (;;)
		pause();
}

static void *sleep_on_small_stack(void *unused)
{
	run_on_stack(sleep_for_ever, map_guarded_stack(PAGE_BYTES), KIB);
	return NULL;
}

// The leak search stops the other thread with a signal. Only the kernel has a pointer to the signal stack.
static void exit_beside_small_stack(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, sleep_on_small_stack, NULL);
	while (!should_stop)
		usleep(1000);
	sigaltstack(&(stack_t){ .ss_sp = malloc(64 * KIB), .ss_size = 64 * KIB }, NULL);
	puts("done");
}

static void *allocate_in_thread(void *unused)
{
	for (int i = 0; i < 50000; i++)
		free(malloc(10)); // LINE thread
	return NULL;
}

// Ends by the signal `number`, or waits to be killed if that is 0.
static void allocate_then_die(void)
{
	pthread_t thread;
	pthread_create(&thread, NULL, allocate_in_thread, NULL);
	pthread_join(thread, NULL);
	execlp("no-such-program", "no-such-program", NULL);
	for (int i = 0; i < 100000; i++)
		free(malloc(100)); // LINE main
	escaped = malloc(3 * MIB);
	write(STDOUT_FILENO, "ready\n", 6);
	if (number)
		raise((int)number);
	pause();
}

static void kill_children(void)
{
	for (long child = 0; child < number; child++) {
		if (!fork()) {
			for (int i = 0; i < 1000; i++)
				free(malloc(30)); // LINE child
			raise(SIGKILL);
		}
		wait(NULL);
	}
}

int main(int argc, char **argv)
{
	// clang-format off
#define CASE(function) { #function, function }
	static const struct { const char *name; void (*run)(void); } cases[] = {
		CASE(print_stack_use), CASE(exit_on_small_stack), CASE(allocate_on_signal_stack), CASE(suspend_allocating_thread),
		CASE(map_fixed_addresses), CASE(reserve_address_space), CASE(map_above_heap), CASE(reuse_limited_address_space),
		CASE(exceed_address_space), CASE(reallocate_untouched_pages), CASE(protect_heap_pages), CASE(allocate_then_die),
		CASE(kill_children), CASE(allocate_with_locked_memory), CASE(allocate_in_sandbox), CASE(exit_beside_small_stack),
		CASE(use_up_descriptors),
	};
	// clang-format on
	number = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
	for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++)
		if (strcmp(argv[1], cases[i].name) == 0) {
			cases[i].run();
			return 0;
		}
	return 2;
}
