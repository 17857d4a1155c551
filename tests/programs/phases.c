// Goes through each kind of activity, and prints how long each took by its own clock.
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include "work.h"

static double unit_s = 0.25;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int to_main[2], to_helper[2];

static KEEP void phase_compute(void)
{
	BURN(2 * unit_s); // LINE compute
}

static KEEP void phase_syscall(void)
{
	static char buffer[1 << 20];
	int fd = open("/dev/urandom", O_RDONLY);
	FOR_CPU(unit_s)
	CHECK(read(fd, buffer, sizeof(buffer)) == sizeof(buffer)); // LINE syscall
	close(fd);
}

static KEEP void phase_page_fault(void)
{
	enum {
		BYTES = 32 << 20
	};
	FOR_CPU(unit_s)
	{
		volatile char *memory =
			mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		madvise((void *)memory, BYTES, MADV_NOHUGEPAGE);
		for (size_t at = 0; at < BYTES; at += 4096)
			memory[at] = 1; // LINE page_fault
		munmap((void *)memory, BYTES);
	}
}

static void rest(void)
{
	usleep((useconds_t)(unit_s * 1e6));
}

static KEEP void phase_sleep(void)
{
	// A variable-length array makes the frame depend on a register that /proc does not show.
	volatile char room[100 + (int)unit_s];
	room[0] = 0;
	usleep((useconds_t)(unit_s * 1e6)); // LINE sleep
	CHECK(!room[0]);
}

static KEEP void phase_lock(void)
{
	CHECK(write(to_helper[1], "", 1) == 1);
	pthread_mutex_lock(&lock); // LINE lock
	NO_TAIL_CALL();
}

static KEEP void phase_io(void)
{
	char byte;
	CHECK(read(to_main[0], &byte, 1) == 1); // LINE io
}

static void *helper(void *unused)
{
	char byte;
	pthread_mutex_lock(&lock);
	CHECK(write(to_main[1], "", 1) == 1 && read(to_helper[0], &byte, 1) == 1);
	rest();
	pthread_mutex_unlock(&lock);
	rest();
	CHECK(write(to_main[1], "", 1) == 1);
	return NULL;
}

int main(int argc, char **argv)
{
	static const struct mode phases[] = { MODE(phase_compute),    MODE(phase_syscall),
					      MODE(phase_page_fault), MODE(phase_sleep),
					      MODE(phase_lock),	      MODE(phase_io) };
	unit_s = argc > 1 ? strtod(argv[1], NULL) : unit_s;
	pthread_t thread;
	char byte;
	CHECK(pipe(to_main) == 0 && pipe(to_helper) == 0 && pthread_create(&thread, NULL, helper, NULL) == 0);
	CHECK(read(to_main[0], &byte, 1) == 1);
	for (size_t i = 0; i < sizeof(phases) / sizeof(*phases); i++) {
		double start_s = WALL();
		phases[i].run();
		printf("%s %f\n", phases[i].name, WALL() - start_s);
	}
	return pthread_join(thread, NULL);
}
