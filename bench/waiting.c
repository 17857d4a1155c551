// A job for stacks and debuggers to look at. Its ranks sleep or, with "yield", wait in MPI for rank 0.
// With "pauses" they yield, and each prints the longest that it was kept from running by anything but other
// work.
#include <fcntl.h>
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

static double seconds(clockid_t clock)
{
	struct timespec now;
	clock_gettime(clock, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

// The time so far in which this thread neither ran nor was ready to. A reading across a switch is taken
// again.
static double idle_seconds(int schedule_fd)
{
	for (char before[64] = "", after[64] = "";;) {
		pread(schedule_fd, before, sizeof(before) - 1, 0);
		double idle = seconds(CLOCK_MONOTONIC) - seconds(CLOCK_THREAD_CPUTIME_ID);
		pread(schedule_fd, after, sizeof(after) - 1, 0);
		if (strcmp(strchr(before, ' '), strchr(after, ' ')) == 0)
			return idle - strtod(strchr(after, ' '), NULL) / 1e9;
	}
}

static void pauses_measure(void)
{
	int schedule_fd = open("/proc/thread-self/schedstat", O_RDONLY);
	double longest = 0, last = idle_seconds(schedule_fd);
	while (access("done", F_OK) != 0) {
		sched_yield();
		double now = idle_seconds(schedule_fd);
		longest = now - last > longest ? now - last : longest;
		last = now;
	}
	printf("%f\n", longest);
}

int main(int argc, char **argv)
{
	int rank;
	volatile int sum = 0;
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	alarm(600);
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Barrier(MPI_COMM_WORLD);
	for (int i = 0; i < 1000; i++) // LINE steps
		sum += rank;
	if (!rank)
		puts("ready");
	fflush(stdout);
	if (strcmp(argv[argc - 1], "pauses") == 0)
		pauses_measure();
	while ((!rank || strcmp(argv[argc - 1], "yield") != 0) && access("done", F_OK) != 0)
		usleep(200000);
	MPI_Barrier(MPI_COMM_WORLD);
	MPI_Finalize();
	return sum < 0;
}
