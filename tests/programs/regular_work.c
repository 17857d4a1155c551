// Computes and allocates, with nothing that is particular to one C library.
#include "work.h"

static KEEP void do_work(void)
{
	BURN(0.1);
	void *volatile block = malloc(100);
	free(block);
}

int main(void)
{
	do_work();
	puts("done");
	return 0;
}
