// An address space to read from: this process, another one, or an ELF file. A bad address fails
// the read and never faults.
#pragma once

#include <string.h>

#include "base/util.h"

struct memory {
	// The `size` bytes at `address`, valid until the next read, or NULL.
	const void *(*view)(struct memory *, uint64_t address, size_t size);
	// True if addresses are this process's own pointers.
	bool is_own;
	// A range of this process that is known to be readable, and is read without a call.
	uint64_t direct_start, direct_size;
	// The most stack that one unwind may scan for return addresses. 0 selects the unwinder's default.
	uint64_t max_scan_bytes;
	uint64_t copy_count; // system calls made so far to read this process
};

static inline const void *memory_view(struct memory *memory, uint64_t address, size_t size)
{
	uint64_t offset = address - memory->direct_start;
	if (LIKELY(offset < memory->direct_size && size <= memory->direct_size - offset))
		return (const void *)address;
	return memory->view(memory, address, size);
}

static inline bool memory_read(struct memory *memory, uint64_t address, void *out, size_t size)
{
	const void *bytes = memory_view(memory, address, size);
	if (bytes)
		memcpy(out, bytes, size);
	return bytes;
}

#define MEMORY_MAX_COPIED_VIEW_BYTES 960

// This process's memory. Signal-safe, and keeps errno. Make one for each use: it caches the bytes last read.
//
// A view of up to MEMORY_MAX_COPIED_VIEW_BYTES is a copy made by the kernel, so it cannot fault even if
// another thread unmaps the range or its file is truncated. A larger view is probed and then returned in
// place: the caller must exclude such changes while it reads.
struct memory_own {
	struct memory memory;
	pid_t tid; // 0 until the first copy
	uint64_t window_start, window_size;
	alignas(16) uint8_t window[MEMORY_MAX_COPIED_VIEW_BYTES + LINE_BYTES];
};

void memory_own_init(struct memory_own *own);
// Copies `size` bytes at `address` of this process to `out`. Returns false if any is unreadable.
[[nodiscard]] bool memory_copy_local(struct memory_own *own, uint64_t address, void *out, size_t size);
// Whether the range is readable at this moment. It costs one system call a page.
bool memory_probe_local(uint64_t address, size_t size);
