// Stacks and process trees of awkward shapes.
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <threads.h>
#include <unistd.h>

#include "work.h"

static KEEP void bottom(void)
{
	const char *seconds = getenv("SHAPE_SECONDS");
	BURN(seconds ? strtod(seconds, NULL) : 0.3);
}

static KEEP void descend(int depth)
{
	if (depth)
		descend(depth - 1);
	else
		bottom();
	NO_TAIL_CALL();
}

static KEEP void deep(void)
{
	descend(1000);
	NO_TAIL_CALL();
}

static KEEP void very_deep(void)
{
	descend(20000);
	NO_TAIL_CALL();
}

static KEEP void huge_frames(void)
{
	static int depth;
	volatile char room[2 << 20];
	room[0] = 0;
	if (++depth < 3)
		huge_frames();
	else
		bottom();
	CHECK(!room[0]);
}

static void on_signal(int signal)
{
	bottom();
	NO_TAIL_CALL();
}

static KEEP void in_handler(void)
{
	signal(SIGUSR1, on_signal);
	CHECK(raise(SIGUSR1) == 0);
}

static KEEP void *worker(void *unused)
{
	bottom();
	NO_TAIL_CALL();
	return NULL;
}

static KEEP void threads(void)
{
	pthread_t ids[3];
	for (int i = 0; i < 3; i++)
		CHECK(pthread_create(&ids[i], NULL, worker, NULL) == 0);
	for (int i = 0; i < 3; i++)
		CHECK(pthread_join(ids[i], NULL) == 0);
}

static KEEP void in_child(void)
{
	BURN(0.3);
}

static KEEP void forks(void)
{
	if (fork() == 0) {
		in_child();
		_exit(0);
	}
	bottom();
	CHECK(wait(NULL) > 0);
}

// The second library usually lands where the first was.
static KEEP void plugins(void)
{
	for (int round = 0; round < 6; round++) {
		void *library = dlopen(round % 2 ? "./second.so" : "./first.so", RTLD_NOW);
		CHECK(library);
		((void (*)(void))dlsym(library, "plugin_run"))();
		dlclose(library);
	}
}

static KEEP void memory_and_files(void)
{
	enum {
		BYTES = 64 << 20
	};
	BURN(0.2);
	char *block = malloc(BYTES);
	FILE *file = fopen("/dev/null", "w");
	CHECK(block && file && fwrite(memset(block, 1, BYTES), BYTES, 1, file) == 1 && fclose(file) == 0);
	BURN(0.2);
	free(block);
	printf("%s", "0123456789");
}

static KEEP void clear(char *block, size_t size)
{
	memset(block, 0, size); // LINE clear
}

static KEEP void tail_calls(void)
{
	static char block[1 << 20];
	static volatile size_t size = sizeof(block);
	FOR_CPU(0.3)
	for (int i = 0; i < 20; i++)
		clear(block, size);
}

static KEEP void forever(void)
{
	BURN(0.4);
	puts("ready");
	fflush(stdout);
	for (;;)
		bottom();
}

static KEEP void naps(void)
{
	puts("ready");
	fflush(stdout);
	for (int i = 0; i < 20; i++) {
		BURN(0.03);
		usleep(2000);
	}
}

static int c11_worker(void *unused)
{
	bottom();
	return 0;
}

static KEEP void c11_thread(void)
{
	thrd_t id;
	CHECK(thrd_create(&id, c11_worker, NULL) == thrd_success && thrd_join(id, NULL) == thrd_success);
}

static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t queue_filled = PTHREAD_COND_INITIALIZER;

static KEEP void *await_work(void *unused)
{
	pthread_mutex_lock(&queue_lock);
	for (;;)
		pthread_cond_wait(&queue_filled, &queue_lock);
}

static KEEP void idle_pool(void)
{
	pthread_t id;
	for (int i = 0; i < 3; i++)
		CHECK(pthread_create(&id, NULL, await_work, NULL) == 0);
	bottom();
}

static pthread_barrier_t all_started;

static void *await_the_rest(void *unused)
{
	pthread_barrier_wait(&all_started);
	return NULL;
}

static KEEP void crowd(void)
{
	enum {
		COUNT = 2500
	};
	static pthread_t ids[COUNT];
	pthread_attr_t small;
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 64 << 10);
	pthread_barrier_init(&all_started, NULL, COUNT);
	for (int i = 0; i < COUNT; i++)
		CHECK(pthread_create(&ids[i], &small, await_the_rest, NULL) == 0);
	for (int i = 0; i < COUNT; i++)
		CHECK(pthread_join(ids[i], NULL) == 0);
}

static KEEP void short_children(void)
{
	for (int i = 0; i < 60; i++) {
		if (fork() == 0) {
			BURN(0.006);
			_exit(0);
		}
		CHECK(wait(NULL) > 0);
	}
}

static void *replace_program(void *unused)
{
	execl("/proc/self/exe", "shapes", "deep", NULL);
	abort();
}

static KEEP void exec_in_thread(void)
{
	pthread_t id;
	CHECK(pthread_create(&id, NULL, replace_program, NULL) == 0);
	pause();
}

static KEEP void errand(void)
{
	FOR_CPU(0.0004)
	for (unsigned spin = 0; spin < 20000; spin++)
		__asm__ volatile("" : "+r"(spin));
}

static void *run_errand(void *unused)
{
	errand();
	return NULL;
}

static KEEP void short_threads(void)
{
	pthread_t id;
	for (int i = 0; i < 2000; i++)
		CHECK(pthread_create(&id, NULL, run_errand, NULL) == 0 && pthread_join(id, NULL) == 0);
}

MAIN_OF_MODES(MODE(deep), MODE(very_deep), MODE(huge_frames), MODE(in_handler), MODE(threads), MODE(forks),
	      MODE(plugins), MODE(memory_and_files), MODE(tail_calls), MODE(forever), MODE(naps),
	      MODE(c11_thread), MODE(idle_pool), MODE(crowd), MODE(short_children), MODE(exec_in_thread),
	      MODE(short_threads))
