// As many threads as the argument says, one after another, each with more work than the last.
#include <pthread.h>

#include "work.h"

static void *work(void *rounds)
{
	for (volatile long i = 0; i < (long)rounds; i++)
		;
	return NULL;
}

int main(int argc, char **argv)
{
	for (long i = 1; i <= strtol(argv[1], NULL, 10); i++) {
		pthread_t thread;
		CHECK(pthread_create(&thread, NULL, work, (void *)(200000 + 100 * i)) == 0);
		CHECK(pthread_join(thread, NULL) == 0);
	}
}
