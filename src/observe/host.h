// The host that a rank runs on.
#pragma once

#include <stdint.h>

struct host_memory {
	uint64_t limit_bytes, used_bytes; // without the file cache, which the kernel can take back
};

// Of the machine and the control groups that this process is in, the one with the least room left.
struct host_memory host_memory_read(void);
