#include "base/memory.h"

#include <sys/syscall.h>
#include <sys/uio.h>

#include "bare_call.h"

#define MAX_LOCAL_SCAN_BYTES (1U << 20)

// rt_sigprocmask copies its mask in before it looks at `how`, so with a bad `how` it changes nothing
// and tells a readable address (EINVAL) from another (EFAULT).
bool memory_probe_local(uint64_t address, size_t size)
{
	if (address < PAGE_BYTES || address + size < address)
		return false;
	for (uint64_t page = address & -PAGE_BYTES; page < address + size; page += PAGE_BYTES)
		if (arch_system_call(SYS_rt_sigprocmask, UINT64_MAX, page, 0, sizeof(uint64_t), 0, 0) !=
		    -EINVAL)
			return false;
	return true;
}

bool memory_copy_local(struct memory_own *own, uint64_t address, void *out, size_t size)
{
	// The process id stops naming the address space when the main thread exits.
	if (!own->tid)
		own->tid = (pid_t)arch_system_call(SYS_gettid, 0, 0, 0, 0, 0, 0);
	own->memory.copy_count++;
	struct iovec destination = { out, size }, source = { (void *)address, size };
	int64_t result = arch_system_call(SYS_process_vm_readv, (uint64_t)own->tid, (uint64_t)&destination, 1,
					  (uint64_t)&source, 1, 0);
	if (result >= 0 || result == -EFAULT)
		return result == (int64_t)size;
	// The kernel lacks process_vm_readv, or a container denies it.
	if (!memory_probe_local(address, size))
		return false;
	memcpy(out, (const void *)address, size);
	return true;
}

static const void *get_local_view(struct memory *memory, uint64_t address, size_t size)
{
	struct memory_own *own = (struct memory_own *)memory;
	uint64_t offset = address - own->window_start;
	if (offset < own->window_size && size <= own->window_size - offset)
		return own->window + offset;
	if (size > MEMORY_MAX_COPIED_VIEW_BYTES)
		return memory_probe_local(address, size) ? (const void *)address : NULL;
	if (address < PAGE_BYTES || address > INT64_MAX)
		return NULL;
	// The window covers no page that the request does not, so it is readable if the request is.
	uint64_t start = address & -(uint64_t)LINE_BYTES;
	uint64_t window_size = min_u64(sizeof(own->window), page_up(address + size) - start);
	own->window_size = 0;
	if (!memory_copy_local(own, start, own->window, window_size))
		return NULL;
	own->window_start = start;
	own->window_size = window_size;
	return own->window + (address - start);
}

void memory_own_init(struct memory_own *own)
{
	own->memory = (struct memory){ .view = get_local_view,
				       .is_own = true,
				       .max_scan_bytes = MAX_LOCAL_SCAN_BYTES };
	own->tid = 0;
	own->window_start = own->window_size = 0;
}
