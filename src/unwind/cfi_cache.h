// A view of this process's call frame information that cannot fault.
//
// A module's `.eh_frame` may be unmapped, protected or truncated at any moment, so it is never read in place.
// The kernel copies each page once into a cache that all threads share. Entries are never replaced; once the
// cache is full, further pages are copied for each read. Lock-free and signal-safe.
#pragma once

#include "unwind/space.h"

struct cfi_cache_view {
	struct memory memory;
	struct memory_own *source;
	const struct unwind_module *module;
};

// Returns `view` as a memory. `source` and `module` must outlive it.
struct memory *cfi_cache_view_init(struct cfi_cache_view *view, struct memory_own *source,
				   const struct unwind_module *module);
