// Evaluating a seccomp filter: the subset of classic BPF that seccomp(2) accepts.
#pragma once

#include <linux/filter.h>

#include "base/memory.h"

// Whether the filter in `memory` allows the system call `number` whatever its arguments. A filter that cannot
// be read, or whose verdict depends on an argument or on the instruction pointer, does not.
bool seccomp_filter_allows(struct memory *memory, const struct sock_fprog *filter, int number);
