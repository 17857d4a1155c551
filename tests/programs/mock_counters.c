// Preloaded, it stands in for a core's counters. Every hardware event counts nanoseconds on the CPU, but for
// instructions, which count page faults. Each request is added to the file `opened`.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void request_note(const struct perf_event_attr *event, int leader)
{
	char line[100];
	int fd = open("opened", O_WRONLY | O_CREAT | O_APPEND, 0600);
	int size = snprintf(line, sizeof(line), "%u %#llx %#llx %d\n", event->type, event->config,
			    event->config1, leader >= 0);
	if (write(fd, line, (size_t)size) != size)
		abort();
	close(fd);
}

long syscall(long number, ...)
{
	static long (*next)(long, ...);
	next = next ?: (long (*)(long, ...))dlsym(RTLD_NEXT, "syscall");
	va_list args;
	va_start(args, number);
	long a[6];
	for (int i = 0; i < 6; i++)
		a[i] = va_arg(args, long);
	va_end(args);
	if (number != SYS_perf_event_open)
		return next(number, a[0], a[1], a[2], a[3], a[4], a[5]);
	if (getenv("MOCK_DENIES"))
		return errno = EPERM, -1;
	struct perf_event_attr event = *(struct perf_event_attr *)a[0];
	if (event.type != PERF_TYPE_SOFTWARE) {
		request_note(&event, (int)a[3]);
		event.config =
			event.type == PERF_TYPE_HARDWARE && (int)event.config == PERF_COUNT_HW_INSTRUCTIONS
				? PERF_COUNT_SW_PAGE_FAULTS
				: PERF_COUNT_SW_TASK_CLOCK;
		event.type = PERF_TYPE_SOFTWARE;
	}
	return next(number, &event, a[1], a[2], a[3], a[4]);
}
