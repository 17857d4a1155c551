// mlockall(2) without the recorder's memory.
//
// MCL_CURRENT would make the pool and the recorder's tables resident, and the kernel would count them against
// RLIMIT_MEMLOCK and refuse the call. So the program's mappings are locked one by one.
#include <limits.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/memory.h"
#include "record/inside/inside.h"

// The linker's bounds of this library.
extern const char __ehdr_start[] __attribute__((visibility("hidden"))),
	_end[] __attribute__((visibility("hidden")));

struct lock_request {
	bool populates;
	int error;
};

static void lock_range(struct lock_request *request, uint64_t start, uint64_t end)
{
	if (start >= end || request->error)
		return;
	// Like mlockall(), fail for the limit, and not for a page that cannot be populated.
	if (syscall(SYS_mlock2, start, end - start, MLOCK_ONFAULT) != 0) {
		// ENOMEM also means that the range has been unmapped, or holds an inaccessible page.
		int error = errno;
		if (error == EPERM || memory_probe_local(start, 1))
			request->error = error;
	} else if (request->populates) {
		mlock((void *)start, end - start);
	}
}

static void lock_mapping(const struct proc_mapping *mapping, void *request)
{
	bool is_reserved = mapping->start >= inside_recorder.reserved_start &&
			   mapping->end <= inside_recorder.reserved_end;
	if (is_reserved || mapping->start == (uint64_t)inside_recorder.pool || mapping->start > INT64_MAX)
		return;
	// The library's .bss may have merged with a neighbouring mapping.
	lock_range(request, mapping->start, min_u64(mapping->end, (uint64_t)__ehdr_start));
	lock_range(request, max_u64(mapping->start, page_up((uint64_t)_end)), mapping->end);
}

INSIDE_EXPORT int mlockall(int flags)
{
	bool is_valid = !(flags & ~(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT));
	if (!is_valid || !(flags & MCL_CURRENT) || !inside_recorder.pool || inside_is_detached)
		return (int)syscall(SYS_mlockall, flags);
	int saved_errno = errno;
	char text[PATH_MAX];
	struct lock_request request = { .populates = !(flags & MCL_ONFAULT) };
	if (!(flags & MCL_FUTURE))
		munlockall(); // cancels an earlier MCL_FUTURE
	if (!proc_maps_read("/proc/thread-self/maps", text, sizeof(text), lock_mapping, &request))
		return (int)syscall(SYS_mlockall, flags);
	if (request.error) {
		munlockall();
		errno = request.error;
		return -1;
	}
	errno = saved_errno;
	return flags & MCL_FUTURE ? (int)syscall(SYS_mlockall, flags & ~MCL_CURRENT) : 0;
}
