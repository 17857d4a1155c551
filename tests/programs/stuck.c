// Programs that wait, spin or work, for `assay stacks` and for attaching. Each prints "ready" and its process
// id.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "work.h"

static volatile int is_done;
static volatile long rounds;
static pthread_barrier_t started;

static void ready(void)
{
	printf("ready %d\n", getpid());
	fflush(stdout);
}

static inline __attribute__((always_inline)) void doze(void)
{
	sleep(600); // LINE doze
}

static __attribute__((noinline)) void *rest(void *unused)
{
	pthread_barrier_wait(&started);
	doze(); // LINE rest
	return (void *)rounds;
}

static __attribute__((noinline)) int descend(int depth)
{
	volatile char room[depth + 1];
	room[0] = 1;
	if (!depth)
		rest(NULL);
	return (depth ? descend(depth - 1) : 0) + room[0]; // LINE descend
}

static __attribute__((noinline)) void tick(long round)
{
	rounds = round; // LINE tick
	usleep(1000);
}

// Every call must end as it would with nobody looking.
static void calls_check(void)
{
	static char bytes[1 << 20];
	int events = epoll_create1(0);
	FILE *source = fopen("/dev/zero", "r");
	while (access("done", F_OK) != 0) {
		CHECK(epoll_wait(events, &(struct epoll_event){ 0 }, 1, 1) == 0);
		for (int i = 0; i < 20; i++)
			CHECK(read(fileno(source), bytes, sizeof(bytes)) == sizeof(bytes));
	}
}

int main(int argc, char **argv)
{
	const char *mode = argv[argc - 1];
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	alarm(300);
	unsigned count = strcmp(mode, "threads") == 0 ? 3 : 0;
	pthread_barrier_init(&started, NULL, count + 1);
	for (pthread_t thread; count--;)
		pthread_create(&thread, NULL, rest, NULL);
	ready();
	if (strcmp(mode, "spin") == 0) {
		while (!is_done) // LINE spin
			;
	} else if (strcmp(mode, "work") == 0) {
		for (long i = 0; !is_done; i++)
			rounds = i;
	} else if (strcmp(mode, "tick") == 0) {
		for (long i = 0; access("done", F_OK) != 0; i++)
			tick(i);
	} else if (strcmp(mode, "calls") == 0) {
		calls_check();
	} else if (strcmp(mode, "crash") == 0) {
		*(volatile int *)(long)is_done = 1; // LINE crash
	} else {
		descend(50); // LINE main
	}
	puts("done");
	return 0;
}
