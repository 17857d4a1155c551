// Things that profilers break. Each mode exits with 0 if it saw nothing unusual.
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "work.h"

static void blocking_calls(void)
{
	int poller = epoll_create1(0);
	struct epoll_event event;
	struct timespec moment = { 0, 20000 };
	sigset_t none;
	sigemptyset(&none);
	for (int round = 0; CPU() < 0.5; round++) {
		for (unsigned i = 0; i < 30000; i++)
			__asm__ volatile("" : "+r"(i));
		CHECK(ppoll(NULL, 0, &moment, NULL) == 0);
		CHECK(nanosleep(&moment, NULL) == 0);
		CHECK(sigtimedwait(&none, NULL, &moment) < 0 && errno == EAGAIN);
		CHECK(epoll_wait(poller, &event, 1, round % 64 == 0) == 0);
	}
}

static void whole_transfers(void)
{
	static char buffer[4 << 20];
	int ends[2], zeros = open("/dev/zero", O_RDONLY);
	CHECK(pipe(ends) == 0);
	if (fork() == 0) {
		close(ends[1]);
		while (read(ends[0], buffer, sizeof(buffer)) > 0)
			;
		_exit(0);
	}
	FOR_CPU(0.4)
	{
		CHECK(write(ends[1], buffer, sizeof(buffer)) == sizeof(buffer));
		CHECK(read(zeros, buffer, sizeof(buffer)) == sizeof(buffer));
		CHECK(getrandom(buffer, 1 << 18, 0) == 1 << 18);
	}
	close(ends[1]);
	CHECK(wait(NULL) > 0);
}

static volatile sig_atomic_t ticks, strays;

static void on_tick(int signal)
{
	*(signal == SIGPROF ? &ticks : &strays) += 1;
}

static void own_signals(void)
{
	struct sigaction action = { .sa_handler = on_tick }, before;
	for (int signal = 1; signal <= SIGRTMAX; signal++)
		CHECK(sigaction(signal, &action, &before) != 0 || before.sa_handler == SIG_DFL ||
		      before.sa_handler == SIG_IGN);
	stack_t stack;
	CHECK(sigaltstack(NULL, &stack) == 0 && stack.ss_flags == SS_DISABLE);
	setitimer(ITIMER_PROF, &(struct itimerval){ { 0, 20000 }, { 0, 20000 } }, NULL);
	while (ticks < 10)
		BURN(0.01);
	setitimer(ITIMER_PROF, &(struct itimerval){ 0 }, NULL);
	sigset_t all;
	sigfillset(&all);
	sigprocmask(SIG_BLOCK, &all, NULL);
	BURN(0.1);
	CHECK(!strays && sigtimedwait(&all, NULL, &(struct timespec){ 0 }) < 0);
}

static sigjmp_buf recovery;

static void on_fault(int signal)
{
	siglongjmp(recovery, 1);
}

static void handled_faults(void)
{
	volatile char *forbidden = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	signal(SIGSEGV, on_fault);
	FOR_CPU(0.3)
	if (!sigsetjmp(recovery, 1))
		CHECK(*forbidden && 0);
	CHECK(signal(SIGSEGV, SIG_DFL) == on_fault);
}

static void descriptors(void)
{
	BURN(0.1);
	for (int fd = 3; fd < 1024; fd++)
		CHECK(fcntl(fd, F_GETFD) < 0);
	FOR_CPU(0.2)
	{
		CHECK(open("/dev/null", O_RDONLY) == 3);
		closefrom(3);
	}
}

static void *churn(void *unused)
{
	errno = EDOM;
	FOR_CPU(0.002)
	for (size_t size = 1; size < 5000; size += 7) {
		void *volatile block = malloc(size);
		free(block);
	}
	CHECK(errno == EDOM);
	return NULL;
}

static void threads_and_forks(void)
{
	for (int round = 0; round < 60; round++) {
		pthread_t threads[3];
		for (int i = 0; i < 3; i++)
			CHECK(pthread_create(&threads[i], NULL, churn, NULL) == 0);
		int status;
		pid_t child = fork();
		if (!child)
			_exit(churn(NULL) != NULL);
		CHECK(waitpid(child, &status, 0) == child && status == 0);
		for (int i = 0; i < 3; i++)
			CHECK(pthread_join(threads[i], NULL) == 0);
	}
}

static atomic_int started, cleaned;

static void clean_up(void *unused)
{
	cleaned++;
}

static void *doomed(void *is_asynchronous)
{
	pthread_cleanup_push(clean_up, NULL);
	if (is_asynchronous)
		pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, NULL);
	started++;
	for (;;) {
		BURN(0.01);
		if (!is_asynchronous)
			pause();
	}
	pthread_cleanup_pop(0);
}

static void cancellation(void)
{
	for (int i = 0; i < 10; i++) {
		pthread_t thread;
		void *result;
		CHECK(pthread_create(&thread, NULL, doomed, i % 2 ? &thread : NULL) == 0);
		while (started <= i)
			usleep(15000);
		CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0 &&
		      result == PTHREAD_CANCELED);
	}
	CHECK(cleaned == 10);
}

static void coroutine(void)
{
	BURN(0.2);
}

static void small_stacks(void)
{
	enum {
		BYTES = 8192
	};
	char *memory = mmap(NULL, 4096 + BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	mprotect(memory, 4096, PROT_NONE);
	ucontext_t home, away;
	BURN(0.001); // so that the loader has bound its call
	getcontext(&away);
	away.uc_stack = (stack_t){ .ss_sp = memory + 4096, .ss_size = BYTES };
	away.uc_link = &home;
	makecontext(&away, coroutine, 0);
	CHECK(swapcontext(&home, &away) == 0);
}

// Exits with the number of interrupts that it got.
static void count_interrupts(void)
{
	signal(SIGINT, on_tick);
	puts("ready");
	fflush(stdout);
	while (!strays)
		BURN(0.01);
	BURN(0.3);
	exit(strays);
}

// The signals go on until the program ends, so a time-out that started again at each would never run out.
static void ignored_signals(void)
{
	static char buffer[1 << 20];
	int ends[2];
	pid_t parent = getpid();
	CHECK(pipe2(ends, 0) == 0);
	if (fork() == 0) {
		close(ends[1]);
		fcntl(ends[0], F_SETFL, O_NONBLOCK);
		while (read(ends[0], buffer, sizeof(buffer)) != 0) {
			usleep(10000);
			kill(parent, SIGWINCH);
		}
		_exit(0);
	}
	struct epoll_event event;
	for (int i = 0; i < 2; i++) {
		double start_s = WALL();
		CHECK(epoll_wait(epoll_create1(0), &event, 1, 300) == 0 && WALL() - start_s >= 0.3);
	}
	CHECK(write(ends[1], buffer, sizeof(buffer)) == sizeof(buffer));
}

MAIN_OF_MODES(MODE(blocking_calls), MODE(whole_transfers), MODE(own_signals), MODE(handled_faults),
	      MODE(descriptors), MODE(threads_and_forks), MODE(cancellation), MODE(small_stacks),
	      MODE(count_interrupts), MODE(ignored_signals))
