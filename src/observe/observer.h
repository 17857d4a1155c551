// The recorder outside the program. It follows a process and its descendants through /proc, and:
// - sets the rate, and moves the in-process recorders' records to the spool;
// - samples blocked threads, without stopping them;
// - notes each thread's exact use of CPU, memory and I/O;
// - samples, by ptrace, the running threads that have no recorder in their process.
#pragma once

#include "observe/host.h"
#include "spool/capture.h"
#include "spool/file.h"

enum observer_clock {
	OBSERVER_CLOCK_AUTO,
	OBSERVER_CLOCK_TICK,	  // never use perf events
	OBSERVER_CLOCK_USER_TICK, // nor a timer that can end in the kernel, as before Linux 5.10
};

// Zeros are the defaults.
struct observer_settings {
	uint64_t interval_ns, interval_per_thread_ns;
	uint64_t start_after_ns, stop_after_ns;
	enum observer_clock clock;
	bool reduces_memory;
	uint32_t job_size, ranks_per_cpu; // 0 unless this is a rank
};

struct observer {
	struct spool_file *spool;
	struct observer_settings settings;
	uint64_t start_ns, next_pass_ns, next_flush_ns, next_traffic_ns, next_host_ns, pass_cost_ns;
	uint64_t last_remote_process_ns; // when a process was last sampled from outside for the first time
	struct host_memory memory;	 // as last added to the spool
	uint64_t quiet_passes;		 // since a thread was found newly blocked
	uint32_t root;
	bool root_is_child, root_has_recorder;
	bool has_ended; // the root has; then `status` is as from waitpid(), or 0
	int status;
	bool is_recording;
	bool is_awaiting_survivors;
	bool has_traced;		 // some thread may be in a ptrace stop
	GQueue stack_copies;		 // not yet unwound; see stack_copy.c
	bool has_given_up;		 // for want of room
	uint32_t world_size;		 // as MPI gave it
	GHashTable *processes, *threads; // by id
	GHashTable *module_fds;		 // see pins.h
	uint64_t copy_budget_bytes;	 // for those modules
	GHashTable *notes;		 // given already
	struct spool_capture *capture;
};

void observer_init(struct observer *observer, struct spool_file *spool,
		   const struct observer_settings *settings);
void observer_deinit(struct observer *observer);
// Starts the run's clock. From here on, this process has as many descriptors as it may.
void observer_start(struct observer *observer);

// Whether the program at `path` is one that a preloaded recorder cannot enter.
bool observer_must_trace(const char *path);
// Follows a child that is about to run its program. One that can have no recorder inside is traced.
void observer_follow_child(struct observer *observer, pid_t pid, bool is_traced);
// Follows a process that is already running.
bool observer_attach(struct observer *observer, pid_t pid, struct error *err);

// Does what is due. Call it again at the time it returns, or at a SIGCHLD.
uint64_t observer_step(struct observer *observer);
// Whether the time to record has run out.
bool observer_is_past_window(const struct observer *observer);
// Lets go of every thread, and ends the spool.
void observer_finish(struct observer *observer, bool is_cut_short);
