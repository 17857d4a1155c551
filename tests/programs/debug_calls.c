// Functions for the debugger to call, and a loop that ends when the file "done" exists.
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

static volatile long iteration_count, trigger_count;

__attribute__((used)) static int increment(int number)
{
	return number + 1;
}

__attribute__((used)) static int block_forever(void)
{
	sigset_t signals;
	sigfillset(&signals);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	fclose(fopen("blocked", "w"));
	for (;;)
		pause();
}

static void handle_trigger(void)
{
	trigger_count++; // LINE trigger
	fclose(fopen("triggered", "w"));
}

int main(void)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	alarm(300);
	printf("ready %d\n", getpid());
	fflush(stdout);
	while (access("done", F_OK) != 0) {
		iteration_count++; // LINE iteration
		if (access("trigger", F_OK) == 0)
			handle_trigger();
		usleep(1000);
	}
	puts("done");
	return 0;
}
