// Sorts the same amount of numbers, on one thread or on two.
#include <pthread.h>
#include <stdlib.h>

static long rounds = 800;

static int compare(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

static void *work(void *unused)
{
	int values[10000];
	for (long round = 0; round < rounds; round++) {
		for (int i = 0; i < 10000; i++)
			values[i] = i * 7919 % 10007;
		qsort(values, 10000, sizeof(*values), compare);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t other;
	int is_split = argc > 1 && argv[1][0] == '2';
	rounds >>= is_split;
	if (is_split && pthread_create(&other, NULL, work, NULL) != 0)
		return 1;
	work(NULL);
	return is_split ? pthread_join(other, NULL) : 0;
}
