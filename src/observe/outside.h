// The observer's ways of looking into another process, for those that want one look and no recording.
#pragma once

#include <glib.h>

#include "arch/syscall.h"

#define REMOTE_CACHED_PAGES 32
// The limit of a stack scan for which a stopped thread has to wait: about a millisecond's worth.
#define REMOTE_BRIEF_SCAN_BYTES (1U << 20)

// It keeps the pages that it has read, so make one for each look.
struct remote_memory {
	struct memory memory;
	int fd;
	GByteArray *span; // for a read that crosses pages
	const uint8_t *overlay;
	uint64_t overlay_start, overlay_size;
	uint64_t page_addresses[REMOTE_CACHED_PAGES];
	uint8_t pages[REMOTE_CACHED_PAGES][PAGE_BYTES];
};

// `fd` is the process's `mem`, and stays the caller's.
void remote_memory_init(struct remote_memory *remote, int fd);
void remote_memory_deinit(struct remote_memory *remote);
// Serves the range at `start` from `bytes`, an earlier copy of it, which must outlive `remote`.
void remote_memory_set_overlay(struct remote_memory *remote, uint64_t start, const uint8_t *bytes,
			       size_t size);
// Opens the file that a thread's process has mapped as `path`, or returns -1.
int remote_file_open(const char *path, uint32_t tid);

// Parses a blocked thread's `syscall` file.
void watch_syscall_parse(const char *text, struct arch_syscall *call, struct arch_regs *regs);

struct tracer_peek {
	uint32_t tid;
	int task_fd;
	void *owner;
	int refusal;	  // why it was not looked at, or 0
	uint64_t held_ns; // from hearing of its stop to letting it go
};

typedef void tracer_looker(struct tracer_peek *peek, const struct arch_ptrace_regs *stopped);

// Stops each thread for one call of `look`, and mends any system call that the stop breaks into. The caller
// must have no children.
void tracer_peek_all(struct tracer_peek *peeks, size_t count, tracer_looker *look);
