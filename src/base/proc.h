// Reading a thread's files in /proc (proc(5)). Signal-safe.
#pragma once

#include "base/util.h"

// What a thread has used since it started. All exact.
struct proc_usage {
	uint64_t cpu_ns;
	uint64_t ready_ns; // runnable, but waiting for a CPU
	uint64_t switches; // times it was given a CPU
	uint64_t waits;	   // times it gave one up of its own accord
	uint64_t faults;
	uint64_t read_bytes, written_bytes;
	uint64_t resident_bytes, peak_resident_bytes; // of the whole process; 0 if not known
	char name[16];
};

// Room for a thread's `status` file on a machine of several thousand CPUs.
#define PROC_STATUS_BYTES 8192

// Reads an open file from its start into `text`, which it terminates. Returns the length, 0 on failure.
size_t proc_reread(int fd, char *text, size_t size);
// The same for the file `name` in the folder `dir_fd`.
size_t proc_read(int dir_fd, const char *name, char *text, size_t size);
// Parses the number at *text, after any blanks and "0x", and moves past it.
uint64_t proc_number(const char **text, unsigned base);
// The number after `label` in text such as "rchar: 12", or 0.
uint64_t proc_labelled(const char *text, const char *label, unsigned base);

// The number of seccomp filters in the text of a `status` file. Before Linux 5.9, it is 0 or 1.
uint32_t proc_get_seccomp_filter_count(const char *status);

// The letter for a thread's state, or 0 if it is gone.
char proc_state(int task_fd);

// Each fills some fields from the thread's folder. Fields that cannot be read keep their value.
bool proc_usage_parse_schedstat(const char *text, struct proc_usage *usage);
void proc_usage_read_io(int task_fd, struct proc_usage *usage);
void proc_usage_read_stat(int task_fd, struct proc_usage *usage);
void proc_usage_read_status(int task_fd, struct proc_usage *usage);

struct proc_mapping {
	uint64_t start, end, file_offset, inode;
	bool is_readable, is_writable, is_executable;
	const char *path;
};

// Shows `each` the lines of a `maps` file. `text` is scratch space. Returns the file's size, or 0 on failure.
uint64_t proc_maps_read(const char *path, char *text, size_t text_size,
			void (*each)(const struct proc_mapping *, void *), void *owner);
