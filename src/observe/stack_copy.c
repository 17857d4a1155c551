// Samples from outside, in two steps. A thread is stopped only while its stack is copied: unwinding may have
// to load a module or scan, and is done after the thread has been resumed.
#include <fcntl.h>

#include "observe/family.h"
#include "observe/outside.h"

#define MIN_COPY_BYTES (16 * 1024)
// Outer frames beyond this seldom change, and are read from the running thread.
#define MAX_COPY_BYTES (1024 * 1024)
#define MAX_SCAN_BYTES (256 * 1024)
#define MIN_HELD_NS (NS_PER_MS / 2)

struct stack_copy {
	uint32_t tid;
	uint64_t time_ns, weight_ns;
	uint64_t held_ns; // for which the thread had been stopped
	struct arch_ptrace_regs stopped;
	uint64_t start, size;
	uint8_t bytes[];
};

// On a busy host, a stopped thread waits for the observer to get a CPU. The kernel counts that as blocked
// time, which the merge would otherwise give to the program's own waits. It is no more than the time since
// the interrupt, nor than the blocked time since the last stop.
static uint64_t measure_held_ns(struct observed_thread *thread, uint64_t now_ns)
{
	char text[64];
	struct proc_usage usage = {};
	proc_reread(thread->schedstat_fd, text, sizeof(text));
	proc_usage_parse_schedstat(text, &usage);
	uint64_t before_ns = thread->blocked_clock_ns;
	thread->blocked_clock_ns = now_ns - usage.cpu_ns - usage.ready_ns;
	if (!before_ns)
		return 0;
	return min_u64(now_ns - thread->interrupt_ns, excess_u64(thread->blocked_clock_ns, before_ns));
}

void stack_copy_take(struct observer *observer, struct observed_thread *thread,
		     const struct arch_ptrace_regs *stopped)
{
	struct arch_regs regs;
	arch_regs_from_ptrace(&regs, stopped);
	uint64_t capacity = min_u64(2 * thread->used_stack_bytes + MIN_COPY_BYTES, MAX_COPY_BYTES);
	struct stack_copy *copy = g_malloc(sizeof(*copy) + capacity);
	// In an epilogue, the rules may still name slots below the stack pointer.
	*copy = (struct stack_copy){ .tid = thread->tid,
				     .time_ns = clock_now_ns(),
				     .weight_ns = thread->trace_weight_ns,
				     .stopped = *stopped,
				     .start = regs.value[ARCH_REG_SP] - ARCH_RED_ZONE_BYTES };
	copy->held_ns = measure_held_ns(thread, copy->time_ns);
	AUTO_CLOSE int fd = openat(thread->task_fd, "mem", O_RDONLY | O_CLOEXEC);
	ssize_t size = pread(fd, copy->bytes, capacity, (off_t)copy->start);
	copy->size = (uint64_t)MAX(size, 0);
	g_queue_push_tail(&observer->stack_copies, copy);
}

bool stack_copy_unwind_next(struct observer *observer)
{
	g_autofree struct stack_copy *copy = g_queue_pop_head(&observer->stack_copies);
	struct observed_thread *thread = copy ? family_find(observer, copy->tid) : NULL;
	if (!thread)
		return copy;
	struct arch_regs regs;
	arch_regs_from_ptrace(&regs, &copy->stopped);
	struct memory *memory = remote_open(observer, thread);
	bool is_still_mapped = memory_view(memory, regs.value[ARCH_REG_PC], 1);
	if (is_still_mapped) {
		struct spool_capture *capture = observer->capture;
		remote_memory_set_overlay((struct remote_memory *)memory, copy->start, copy->bytes,
					  copy->size);
		memory->max_scan_bytes = MAX_SCAN_BYTES;
		unwind_stack(thread->process->space, memory, &regs, &capture->stack, &capture->summary);
		thread->used_stack_bytes =
			min_u64(excess_u64(capture->summary.outermost_sp, copy->start), MAX_COPY_BYTES);
		spool_capture_sample(capture, arch_ptrace_activity(&copy->stopped, memory), copy->weight_ns,
				     copy->time_ns);
		if (copy->weight_ns)
			spool_file_add(observer->spool, &capture->buffer.head);
		spool_capture_sample(capture, ACTIVITY_READY, copy->held_ns, copy->time_ns);
		capture->buffer.sample.count = 0;
		if (copy->held_ns >= MIN_HELD_NS)
			spool_file_add(observer->spool, &capture->buffer.head);
	}
	remote_close(memory);
	return true;
}
