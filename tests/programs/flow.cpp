// Every way that control moves between functions. Nothing here depends on timing or on the CPU.
#include <csetjmp>
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <ucontext.h>

#include "work.h"

extern "C" {
static volatile unsigned sink;
static jmp_buf place;
static ucontext_t home, away;

KEEP void flow_work(unsigned rounds)
{
	for (unsigned i = 0; i < rounds; i++)
		sink = sink * 3 + i; // LINE work
}

KEEP unsigned flow_fibonacci(unsigned n)
{
	return n < 2 ? n : flow_fibonacci(n - 1) * 3 + (flow_fibonacci(n - 2) ^ n);
}

KEEP void flow_odd(unsigned n);
KEEP void flow_even(unsigned n)
{
	flow_work(10);
	if (n)
		flow_odd(n - 1);
	NO_TAIL_CALL();
}

KEEP void flow_odd(unsigned n)
{
	flow_even(n);
	NO_TAIL_CALL();
}

KEEP void flow_tail(unsigned rounds)
{
	flow_work(rounds + sink % 1);
}

KEEP int flow_compare(const void *a, const void *b)
{
	return *(const int *)a - *(const int *)b;
}

KEEP void flow_library(void)
{
	int values[200];
	for (int i = 0; i < 200; i++)
		values[i] = i * 7919 % 211;
	qsort(values, 200, sizeof(*values), flow_compare); // LINE sort
	sink = (unsigned)values[9];
}

KEEP void flow_switch(void)
{
	for (unsigned i = 0; i < 1000; i++) {
		switch (sink = i % 6) {
		case 0:
			flow_work(1);
			break;
		case 1:
			sink = sink * 5;
			break;
		case 2:
			sink = sink ^ 9;
			break;
		case 3:
			flow_tail(2);
			break;
		case 4:
			sink = sink / 7;
			break;
		default:
			break;
		}
	}
}

KEEP void leaps(int depth)
{
	if (!depth)
		longjmp(place, 1);
	if (sink != 12345)
		leaps(depth - 1);
	NO_TAIL_CALL();
}

KEEP void throws(int depth)
{
	if (!depth)
		throw std::runtime_error("out");
	if (sink != 12345)
		throws(depth - 1);
	NO_TAIL_CALL();
}

KEEP void after_longjmp(void)
{
	if (!setjmp(place))
		leaps(5);
	flow_work(1000000);
	NO_TAIL_CALL();
}

KEEP void after_throw(void)
{
	try {
		throws(5);
	} catch (const std::exception &) {
		sink = 0;
	}
	flow_work(1000000);
	NO_TAIL_CALL();
}

KEEP void coroutine(void)
{
	for (int i = 0; i < 10; i++) {
		flow_work(1000);
		swapcontext(&away, &home);
	}
}

KEEP void after_swap(void)
{
	static char stack[65536];
	getcontext(&away);
	away.uc_stack = { stack, 0, sizeof(stack) };
	away.uc_link = &home;
	makecontext(&away, coroutine, 0);
	for (int i = 0; i < 11; i++) {
		swapcontext(&home, &away);
		flow_work(100000);
	}
}
}

int main()
{
	flow_even(30);
	flow_tail(5000);
	flow_library();
	flow_library();
	flow_switch();
	after_longjmp();
	after_throw();
	after_swap();
	printf("%u %u\n", flow_fibonacci(22), sink);
}
