// Exercises threads and the allocator. It is built with each libc and each sanitizer.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
	THREAD_COUNT = 3,
	WORD_COUNT = 60000
};

static int compare_words(const void *a, const void *b)
{
	return strcmp(*(char *const *)a, *(char *const *)b);
}

static void *count_unique_words(void *result)
{
	FILE *file = fopen("words.txt", "r");
	char **words = (char **)calloc(WORD_COUNT, sizeof(char *));
	if (!file || !words)
		abort();
	char line[64];
	for (int i = 0; i < WORD_COUNT; i++)
		if (!fgets(line, sizeof(line), file) || !(words[i] = strdup(line)))
			abort();
	fclose(file);
	qsort((void *)words, WORD_COUNT, sizeof(char *), compare_words);
	for (int i = 0; i < WORD_COUNT; i++) {
		*(int *)result += i + 1 == WORD_COUNT || strcmp(words[i], words[i + 1]) != 0;
		free(words[i]);
	}
	free((void *)words);
	return NULL;
}

int main(void)
{
	pthread_t threads[THREAD_COUNT];
	int counts[THREAD_COUNT] = { 0 };
	for (int i = 0; i < THREAD_COUNT; i++)
		pthread_create(&threads[i], NULL, count_unique_words, &counts[i]);
	for (int i = 0; i < THREAD_COUNT; i++) {
		pthread_join(threads[i], NULL);
		printf("%d\n", counts[i]);
	}
	return 0;
}
