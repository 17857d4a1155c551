// Ways to die.
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "work.h"

static int *volatile nowhere;
static volatile int goes_on = 1;

static KEEP void null_pointer(void)
{
	BURN(0.05);
	*nowhere = 1; // LINE null_pointer
}

static KEEP void aborts(void)
{
	abort(); // LINE aborts
}

static KEEP void *fail(void *unused)
{
	null_pointer();
	return NULL;
}

static KEEP void in_thread(void)
{
	pthread_t thread;
	CHECK(pthread_create(&thread, NULL, fail, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static KEEP void big_array(void)
{
	for (int round = 0; round < 1 || CPU() < 0.6; round++) {
		int table[25 * 1024 * 1024 / 4] = { 0 }; // LINE big_array
		__asm__ volatile("" : : "r"(table) : "memory");
	}
}

static KEEP void runaway(void)
{
	if (goes_on)
		runaway();
	NO_TAIL_CALL();
}

static KEEP void *run_away(void *unused)
{
	runaway();
	return NULL;
}

static KEEP void small_thread(void)
{
	pthread_t thread;
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 256 << 10);
	CHECK(pthread_create(&thread, &small, run_away, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

static void report_and_exit(int signal)
{
	BURN(0.3);
	usleep(50000);
	_exit(3);
}

static KEEP void slow_handler(void)
{
	signal(SIGSEGV, report_and_exit);
	null_pointer();
}

MAIN_OF_MODES(MODE(null_pointer), MODE(aborts), MODE(in_thread), MODE(big_array), MODE(runaway),
	      MODE(small_thread), MODE(slow_handler))
