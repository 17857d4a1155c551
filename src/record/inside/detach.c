// Ending a recording inside a process that runs on. See `struct inside_recorder`.
#include <sys/syscall.h>
#include <sys/uio.h>

#include "bare_call.h"
#include "record/inside/inside.h"

// A thread that was stopped in recorder code must not block the program for ever.
#define DRAIN_TIMEOUT_NS (2 * NS_PER_S)
#define DRAIN_POLL_NS (100 * NS_PER_US)

struct inside_recorder inside_recorder;
atomic_bool inside_is_detached;

// The command's first process counts in the pool, where Assay can read the count after its death.
static _Atomic uint32_t private_entry_count, *entry_count = &private_entry_count;
static thread_local uint32_t entry_depth __attribute__((tls_model("initial-exec")));

static void reset_after_fork(void)
{
	entry_count = &private_entry_count;
	private_entry_count = entry_depth;
}

void inside_register_recorder(const struct inside_recorder *recorder)
{
	inside_recorder = *recorder;
	if ((uint32_t)getppid() == recorder->pool->observer_pid) {
		entry_count = &recorder->pool->root_entry_count;
		*entry_count = private_entry_count;
	}
	pthread_atfork(NULL, NULL, reset_after_fork);
}

bool inside_enter(void)
{
	// A nested entry succeeds, since inside_detach() waits for the outer one.
	bool is_nested = entry_depth;
	++*entry_count;
	if (UNLIKELY(inside_is_detached) && !is_nested) {
		--*entry_count;
		return false;
	}
	entry_depth++;
	return true;
}

void inside_leave(void)
{
	entry_depth--;
	--*entry_count;
}

uint32_t inside_get_entry_depth(void)
{
	return entry_depth;
}

static void wait_for_other_threads(void)
{
	struct timespec interval = timespec_from_ns(DRAIN_POLL_NS);
	uint64_t deadline_ns = clock_now_ns() + DRAIN_TIMEOUT_NS;
	// It sleeps at least once: a signal handler that has just left recorder code has yet to return.
	do
		arch_system_call(SYS_nanosleep, (uint64_t)&interval, 0, 0, 0, 0, 0);
	while (*entry_count > entry_depth && clock_now_ns() < deadline_ns);
}

// The child of vfork(2) shares the recorded process's memory. That of a raw clone(2) has a copy.
static bool is_vfork_child(void)
{
	static pid_t marker;
	pid_t parent_marker = 0;
	marker = getpid();
	struct iovec destination = { &parent_marker, sizeof(pid_t) }, source = { &marker, sizeof(pid_t) };
	return marker != inside_pid && process_vm_readv(inside_pid, &destination, 1, &source, 1, 0) > 0 &&
	       parent_marker == marker;
}

void inside_detach(enum spool_detach_reason reason)
{
	static atomic_bool is_complete;
	if (!inside_recorder.pool || is_complete)
		return;
	int saved_errno = errno;
	if (is_vfork_child()) {
		errno = saved_errno;
		return;
	}
	if (atomic_exchange(&inside_is_detached, true)) {
		// Another thread is detaching, and this one's filter may apply to that thread too.
		for (uint64_t deadline_ns = clock_now_ns() + DRAIN_TIMEOUT_NS;
		     !is_complete && clock_now_ns() < deadline_ns;)
			wait_for_other_threads();
		errno = saved_errno;
		return;
	}
	wait_for_other_threads();
	inside_recorder.detach();
	inside_fatal_unwatch();
	struct spool_writer writer = { .pool = inside_recorder.pool, .tid = (uint32_t)getpid() };
	struct spool_detached record = {
		spool_head(SPOOL_DETACHED, sizeof(record), writer.tid, clock_now_ns()), reason
	};
	if (spool_pool_shares_ids(writer.pool))
		spool_write(&writer, &record.head);
	spool_writer_close(&writer);
	wait_for_other_threads();
	is_complete = true;
	errno = saved_errno;
}
