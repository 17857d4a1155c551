// Pure malloc and free. usage: churn OPERATIONS LIVE THREADS
// Each thread keeps LIVE blocks of 8 to 263 bytes, and replaces a random one OPERATIONS times.
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>

#define MAX_THREADS 64

static long operations, live;

static void *churn(void *seed)
{
	char **blocks = calloc((size_t)live, sizeof(*blocks));
	uint64_t random = (uintptr_t)seed;
	for (long i = 0; i < live + operations; i++) {
		random = random * 6364136223846793005U + 1442695040888963407U;
		char **block = &blocks[i < live ? i : (long)((random >> 33) * (uint64_t)live >> 31)];
		free(*block);
		*(volatile char *)(*block = malloc(8 + (random >> 24 & 255))) = 1;
	}
	for (long i = 0; i < live; i++)
		free(blocks[i]);
	free(blocks);
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[MAX_THREADS];
	operations = strtol(argv[1], NULL, 10);
	live = strtol(argv[2], NULL, 10);
	long count = strtol(argv[3], NULL, 10);
	for (long i = 1; i < count; i++)
		pthread_create(&threads[i], NULL, churn, (void *)i);
	churn(NULL);
	for (long i = 1; i < count; i++)
		pthread_join(threads[i], NULL);
	return 0;
}
