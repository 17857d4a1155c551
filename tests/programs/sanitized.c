// For builds with a sanitizer: two threads under a lock, and with an argument, a leak.
#include <pthread.h>

#include "work.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static long total;

static KEEP void *add_blocks(void *leaks)
{
	for (int i = 0; i < 100; i++) {
		long *volatile block = calloc(1, 100);
		pthread_mutex_lock(&mutex);
		total += *block + i;
		pthread_mutex_unlock(&mutex);
		if (!leaks)
			free(block);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[2];
	for (int i = 0; i < 2; i++)
		CHECK(pthread_create(&threads[i], NULL, add_blocks, argv[1]) == 0);
	for (int i = 0; i < 2; i++)
		CHECK(pthread_join(threads[i], NULL) == 0);
	printf("%ld\n", total);
	fflush(stdout);
}
