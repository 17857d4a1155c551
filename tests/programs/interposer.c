// Defines libc functions, as a sanitizer does, and fails if one is entered that the program did not call.
#include <sys/syscall.h>
#include <unistd.h>

#include "work.h"

static volatile int is_working;

int close(int fd)
{
	if (is_working)
		__builtin_trap();
	return (int)syscall(SYS_close, fd);
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
	if (is_working)
		__builtin_trap();
	return (int)syscall(SYS_clock_gettime, clock, time);
}

int main(void)
{
	is_working = 1;
	for (unsigned i = 0; i < 300000000; i++)
		__asm__ volatile("" : "+r"(i));
	return 0;
}
