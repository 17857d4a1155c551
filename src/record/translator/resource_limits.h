// The limits and locks that apply to a whole address space. The kernel would apply them to the translator's
// terabytes of reserved addresses too, so they are emulated on the program's mappings alone.
#pragma once

#include "record/translator/address_map.h"

#pragma GCC visibility push(hidden)

// Emulates getrlimit(2), setrlimit(2) and prlimit(2).
int64_t resource_limits_make_syscall(struct thread *thread);
// Whether RLIMIT_AS and RLIMIT_DATA allow the program's mappings this growth. Needs the lock.
bool resource_limits_allow(const struct thread *thread, struct address_map_usage growth);
// Gives the kernel these limits, for a program that is about to be executed natively. A hard limit cannot be
// raised again, so LIMITS_SOFT is for a process that goes on if the exec fails.
enum limits_scope {
	LIMITS_SOFT,
	LIMITS_SOFT_AND_HARD,
};
void resource_limits_apply(const struct counts_limits *limits, enum limits_scope scope);
// Raises the kernel's soft limits to its hard ones.
void resource_limits_lift(void);

// Emulates mlockall(2) and munlockall(2).
int64_t resource_limits_lock_all(struct thread *thread);
// Locks a new mapping if MCL_FUTURE is in force. Returns false if RLIMIT_MEMLOCK forbids it. Needs the lock.
bool resource_limits_lock_new_range(uint64_t start, uint64_t size);

#pragma GCC visibility pop
