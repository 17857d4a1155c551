// Things that translators break. Each mode exits with 0 if it saw nothing unusual.
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdint.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>
#include <valgrind/callgrind.h>

#include "work.h"

static KEEP void spin(long rounds)
{
	__asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds));
}

static void handle(int signal, void (*handler)(int, siginfo_t *, void *), int flags)
{
	CHECK(sigaction(signal,
			&(struct sigaction){ .sa_sigaction = handler, .sa_flags = SA_SIGINFO | flags },
			NULL) == 0);
}

extern const char faulting[], after_faulting[], breaking[];
static char *page;

static void on_bad_load(int signal, siginfo_t *info, void *context)
{
	greg_t *regs = ((ucontext_t *)context)->uc_mcontext.gregs;
	CHECK(regs[REG_RIP] == (greg_t)faulting && info->si_addr == (void *)8 && regs[REG_RCX] == 5);
	regs[REG_RIP] = (greg_t)after_faulting;
	regs[REG_RAX] = 42;
}

static void on_break(int signal, siginfo_t *info, void *context)
{
	CHECK(((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] == (greg_t)breaking + 1);
}

static KEEP void edited_context(void)
{
	long value;
	handle(SIGSEGV, on_bad_load, 0);
	handle(SIGTRAP, on_break, 0);
	__asm__ volatile(
		"mov $5, %%ecx; xor %%eax, %%eax; faulting: mov 8, %%rax; ud2; after_faulting: nop; breaking: int3"
		: "=a"(value)
		:
		: "rcx");
	CHECK(value == 42);
}

static void on_closed_page(int signal, siginfo_t *info, void *context)
{
	mprotect((void *)((uintptr_t)info->si_addr & -4096UL), 4096, PROT_READ | PROT_WRITE | PROT_EXEC);
}

static KEEP void touch_pages(void)
{
	for (size_t at = 0; at < 8 * 4096; at += 4096)
		((volatile char *)page)[at] = (char)0xc3;
	char *to = page + 8 * 4096;
	size_t size = 8 * 4096;
	__asm__ volatile("rep stosb" : "+D"(to), "+c"(size) : "a"(0) : "memory");
}

// With OPEN_PAGES set, it does not fault. The counts of touch_pages() must not differ.
static void restarted_faults(void)
{
	page = mmap(NULL, 16 * 4096, getenv("OPEN_PAGES") ? PROT_WRITE : PROT_NONE,
		    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	handle(SIGSEGV, on_closed_page, 0);
	touch_pages();
	mprotect(page, 4096, PROT_READ);
	((void (*)(void))page)();
}

static volatile int ticks;
extern const char __executable_start[], etext[];

static void on_tick(int signal, siginfo_t *info, void *context)
{
	const char *pc = (const char *)((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
	volatile double noise = 1.5;
	noise = noise * noise;
	ticks += pc >= __executable_start && pc < etext;
}

static KEEP double add_one(double sum)
{
	return sum + 1;
}

static KEEP void under_ticks(void)
{
	double sum = 0, (*volatile add)(double) = add_one;
	for (int i = 0; i < 30000000; i++)
		sum = add(sum);
	CHECK(sum == 30000000);
}

static void many_signals(void)
{
	static char stack[65536];
	CHECK(sigaltstack(&(stack_t){ stack, 0, sizeof(stack) }, NULL) == 0);
	handle(SIGALRM, on_tick, SA_ONSTACK);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 500 }, { 0, 500 } }, NULL);
	under_ticks();
	while (ticks < 20)
		spin(1000);
	char byte;
	int ends[2];
	CHECK(pipe(ends) == 0 && read(ends[0], &byte, 1) < 0);
}

static void changing_code(void)
{
	unsigned char code[] = { 0xb8, 0, 0, 0, 0, 0xc3 }; // mov eax, 0; ret
	for (int is_protected = 0; is_protected < 2; is_protected++) {
		page = mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1,
			    0);
		for (code[1] = 0; code[1] < 200; code[1]++) {
			CHECK(!is_protected || mprotect(page, 4096, PROT_WRITE) == 0);
			memcpy(page, code, sizeof(code));
			CHECK(!is_protected || mprotect(page, 4096, PROT_READ | PROT_EXEC) == 0);
			CHECK(((int (*)(void))page)() == code[1]);
		}
		munmap(page, 4096);
	}
}

// Its data and code lie far above 2 GB, and it refers to them relative to itself.
static void far_code(void)
{
	static const unsigned char code[] = { 0x48, 0x8b, 0x35, 9, 0,  0, 0, 0x48, 0x8d, 0x46, 1, 0xc3,
					      0,    0,	  0,	0, 41, 0, 0, 0,	   0,	 0,    0, 0 };
	page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	memcpy(page, code, sizeof(code));
	CHECK(mprotect(page, 4096, PROT_READ | PROT_EXEC) == 0 && ((long (*)(void))page)() == 42);
}

static KEEP void *in_thread(void *unused)
{
	spin(1000000);
	return NULL;
}

static KEEP void family(void)
{
	pthread_t threads[4];
	for (int i = 0; i < 4; i++)
		CHECK(pthread_create(&threads[i], NULL, in_thread, NULL) == 0);
	if (fork() == 0)
		_exit(in_thread(NULL) != NULL);
	pid_t child;
	char *arguments[] = { "other name", "once", NULL };
	CHECK(posix_spawn(&child, "/proc/self/exe", NULL, NULL, arguments, environ) == 0);
	CHECK(posix_spawn(&child, "/absent", NULL, NULL, arguments, environ) != 0);
	for (int i = 0, status; i < 4; i++)
		CHECK(pthread_join(threads[i], NULL) == 0 && (i > 1 || (wait(&status) > 0 && status == 0)));
	execv("/proc/self/exe", arguments);
}

static void once(void)
{
	in_thread(NULL);
}

static void surroundings(void)
{
	char path[4096] = "";
	CHECK(readlink("/proc/self/exe", path, sizeof(path)) > 0);
	printf("%s %s\n", path, (const char *)getauxval(AT_EXECFN));
	for (char **variable = environ; *variable; variable++)
		puts(*variable);
}

static void addresses(void)
{
	void *small = malloc(10), *large = realloc(malloc(1 << 20), 1 << 26);
	printf("%p %p %p %p %p %lx\n", small, large, (void *)&small, (void *)puts, (void *)addresses,
	       *(const long *)getauxval(AT_RANDOM));
}

static void features(void)
{
	printf("%d %d %d\n", !!__builtin_cpu_supports("sse4.2"), !!__builtin_cpu_supports("avx2"),
	       !!__builtin_cpu_supports("avx512f"));
}

static void requests(void)
{
	printf("%u\n", RUNNING_ON_VALGRIND);
	spin(100);
	CALLGRIND_START_INSTRUMENTATION;
	spin(1000);
	CALLGRIND_ZERO_STATS;
	spin(10000);
	CALLGRIND_DUMP_STATS;
	CALLGRIND_TOGGLE_COLLECT;
	spin(100000);
	CALLGRIND_TOGGLE_COLLECT;
	spin(1000000);
	CALLGRIND_STOP_INSTRUMENTATION;
	spin(10000000);
}

MAIN_OF_MODES(MODE(edited_context), MODE(restarted_faults), MODE(many_signals), MODE(changing_code),
	      MODE(far_code), MODE(family), MODE(once), MODE(surroundings), MODE(addresses), MODE(features),
	      MODE(requests))
