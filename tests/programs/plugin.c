// Built twice, with two names for WORK.
#include "work.h"

#ifndef WORK
#define WORK first_work
#endif

static KEEP void WORK(void)
{
	BURN(0.06);
}

void plugin_run(void);
void plugin_run(void)
{
	WORK();
	NO_TAIL_CALL();
}
