// A million calling contexts, without recursion, and a coroutine that sleeps through them.
#include <ucontext.h>

#include "work.h"

static volatile int sink;
static ucontext_t home, away;

static KEEP void leaf(void)
{
	sink++;
}

#define LEVEL(name, next) \
	static KEEP void name(void) \
	{ \
		next(); \
		next(); \
		next(); \
		next(); \
		sink++; \
	}

LEVEL(level_1, leaf)
LEVEL(level_2, level_1)
LEVEL(level_3, level_2)
LEVEL(level_4, level_3)
LEVEL(level_5, level_4)
LEVEL(level_6, level_5)
LEVEL(level_7, level_6)
LEVEL(level_8, level_7)
LEVEL(level_9, level_8)
LEVEL(level_10, level_9)

static KEEP void sleeper(void)
{
	swapcontext(&away, &home);
	for (int i = 0; i < 100000; i++)
		sink++;
}

int main(void)
{
	static char stack[65536];
	getcontext(&away);
	away.uc_stack = (stack_t){ stack, 0, sizeof(stack) };
	away.uc_link = &home;
	makecontext(&away, sleeper, 0);
	swapcontext(&home, &away);
	level_10();
	return swapcontext(&home, &away);
}
