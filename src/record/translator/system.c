// What the translator needs of the kernel.
#include <linux/futex.h>
#include <stdarg.h>
#include <sys/mman.h>

#include "bare_call.h"
#include "record/translator/translator.h"

int64_t system_call(int64_t number, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f)
{
	return arch_system_call(number, a, b, c, d, e, f);
}

[[noreturn]] static void refuse_for_memory(void)
{
	system_refuse(
		*translator.program_path ? translator.program_path : "the program",
		"the translator cannot map its memory. It needs terabytes of address space, and executable "
		"memory: check that vm.overcommit_memory is not 2");
}

#define RESERVE_FLAGS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

void *system_map(uint64_t address, uint64_t size, int protection, int flags)
{
	if (SYS(mmap, address, size, protection, flags | RESERVE_FLAGS, -1, 0) != (int64_t)address)
		refuse_for_memory();
	return (void *)address;
}

void *system_try_reserve(uint64_t size)
{
	int64_t address = SYS(mmap, 0, size + !size, PROT_READ | PROT_WRITE, RESERVE_FLAGS, -1, 0);
	return system_failed(address) ? NULL : (void *)address;
}

void *system_reserve(uint64_t size)
{
	void *memory = system_try_reserve(size);
	if (!memory)
		refuse_for_memory();
	return memory;
}

// A write past the limit would raise SIGXFSZ.
int64_t system_create_memfd(const char *name)
{
	struct rlimit limit = {};
	SYS(getrlimit, RLIMIT_FSIZE, &limit);
	return limit.rlim_cur == RLIM_INFINITY ? SYS(memfd_create, name, MFD_CLOEXEC) : -EFBIG;
}

// With a bad `how`, rt_sigprocmask only reads its argument.
bool system_can_read(uint64_t address, uint64_t size)
{
	for (uint64_t page = address & -PAGE_BYTES; page < address + size; page += PAGE_BYTES)
		if (!page || SYS(rt_sigprocmask, -1, page, 0, sizeof(uint64_t)) != -EINVAL)
			return false;
	return address + size >= address;
}

// FUTEX_WAKE_OP adds 0 to a word of each page. The read comes first, since only that makes a stack grow.
bool system_can_write(uint64_t address, uint64_t size)
{
	static uint32_t no_waiters;
	if (!system_can_read(address, size))
		return false;
	for (uint64_t page = address & -PAGE_BYTES; page < address + size; page += PAGE_BYTES)
		if (SYS(futex, &no_waiters, FUTEX_WAKE_OP_PRIVATE, 0, 0,
			max_u64(page, address & -UINT64_C(4)),
			FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0x7a5)) < 0)
			return false;
	return true;
}

bool system_read_guest(void *out, uint64_t address, size_t size)
{
	if (!system_can_read(address, size))
		return false;
	memcpy(out, (const void *)address, size);
	return true;
}

bool system_write_guest(uint64_t address, const void *bytes, size_t size)
{
	if (!system_can_write(address, size))
		return false;
	memcpy((void *)address, bytes, size);
	return true;
}

bool system_read_guest_string(char *out, uint64_t address, size_t size)
{
	for (size_t i = 0; i < size; i++, address++) {
		if ((!i || address % PAGE_BYTES == 0) && !system_can_read(address, 1))
			return false;
		if (!(out[i] = *(const char *)address))
			return true;
	}
	return false;
}

uint64_t system_now_ns(void)
{
	struct timespec now = {};
	SYS(clock_gettime, CLOCK_MONOTONIC, &now);
	return timespec_to_ns(now);
}

void system_pause(void)
{
	struct timespec moment = timespec_from_ns(200 * NS_PER_US);
	SYS(nanosleep, &moment);
}

static _Atomic uint32_t lock; // 1: held; 2: and wanted

void system_lock(void)
{
	uint32_t free = 0;
	if (!atomic_compare_exchange_strong(&lock, &free, 1))
		while (atomic_exchange(&lock, 2))
			SYS(futex, &lock, FUTEX_WAIT_PRIVATE, 2);
}

void system_unlock(void)
{
	if (atomic_exchange(&lock, 0) == 2)
		SYS(futex, &lock, FUTEX_WAKE_PRIVATE, 1);
}

bool system_join(char *out, size_t size, ...)
{
	va_list parts;
	va_start(parts, size);
	size_t length = 0;
	for (const char *part; (part = va_arg(parts, const char *));)
		for (; *part && length < size; part++)
			out[length++] = *part;
	va_end(parts);
	out[min_u64(length, size - 1)] = '\0';
	return length < size;
}

bool system_skip_prefix(const char **text, const char *prefix)
{
	size_t length = 0;
	while (prefix[length] && prefix[length] == (*text)[length])
		length++;
	if (prefix[length])
		return false;
	*text += length;
	return true;
}

const char *system_format_number(char buffer[SYSTEM_NUMBER_BYTES], uint64_t number, unsigned base)
{
	char *first = buffer + SYSTEM_NUMBER_BYTES - 1;
	for (*first = '\0'; number || !*first; number /= base)
		*--first = "0123456789abcdef"[number % base];
	return first;
}

uint64_t system_parse_number(const char **text, unsigned base)
{
	for (uint64_t number = 0;; ++*text) {
		unsigned digit = (unsigned)(**text >= 'a' ? **text - 'a' + 10 : **text - '0');
		if (digit >= (**text >= 'a' ? base : 10))
			return number;
		number = number * base + digit;
	}
}

bool system_is_packaged(const char *path)
{
	if (system_skip_prefix(&path, "/usr/"))
		return !system_skip_prefix(&path, "local/");
	return system_skip_prefix(&path, "/lib") || system_skip_prefix(&path, "/bin/") ||
	       system_skip_prefix(&path, "/sbin/");
}

void system_fd_path(int fd, char path[PATH_MAX])
{
	char digits[SYSTEM_NUMBER_BYTES], link[40];
	system_join(link, sizeof(link), "/proc/self/fd/", system_format_number(digits, (unsigned)fd, 10),
		    NULL);
	int64_t length = SYS(readlink, link, path, PATH_MAX - 1);
	path[length > 0 ? length : 0] = '\0';
}

void system_refuse(const char *subject, const char *reason)
{
	char line[PATH_MAX];
	struct counts_pool *pool = translator.pool;
	if (pool) {
		system_join(pool->refusal, sizeof(pool->refusal), subject, ": ", reason, NULL);
		if (translator.is_starting)
			start_exec_natively();
		pool->refusal_pid = (uint32_t)SYS(getpid);
	} else {
		// Assay may have ended since this process was started.
		if (translator.is_starting)
			start_exec_natively();
		system_join(line, sizeof(line), "assay: cannot count ", subject, ": ", reason, "\n", NULL);
		SYS(write, STDERR_FILENO, line, strlen(line));
	}
	for (;;)
		SYS(exit_group, 126);
}
