// Stopping the other threads, for the leak search at the end of the process.
//
// The signal is the one by which glibc changes every thread's user id, which a program cannot block through
// glibc. A thread whose system call it broke off is kept until the process is gone, so the program does not
// see the call fail.
#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>

#include "record/heap/heap.h"

#define STOP_SIGNAL (__SIGRTMIN + 1)
#define SPARE_THREADS 1024
#define PATIENCE_NS (10 * NS_PER_S)
#define NAP_US 100
#define LAST_MOMENTS_US 5000000
#define RED_ZONE_BYTES 128

static struct heap_stopped *stopped;
static struct signalled {
	uint32_t tid;
	atomic_bool has_stopped;
} *signalled;
static _Atomic uint32_t count;
static uint32_t capacity;
static atomic_bool is_holding;
static struct inside_action glibc_action;

// For the calling thread.
static void locate_stack(struct heap_stopped *thread, uint64_t sp)
{
	uint64_t signal_stack_top = heap_get_signal_stack_top(sp);
	stack_t program_stack = {};
	sigaltstack(NULL, &program_stack);
	thread->signal_stack = (uint64_t)program_stack.ss_sp;
	thread->sp = sp;
	thread->is_on_signal_stack = signal_stack_top;
	if (sp >= HEAP_AREA(0) && sp < HEAP_AREAS_END)
		thread->own_stack_top = signal_stack_top ?: heap_get_own_stack_top(sp);
}

static void on_stop(int signal, siginfo_t *info, void *context)
{
	if (info->si_code != SI_QUEUE) {
		if (glibc_action.flags & SA_SIGINFO)
			glibc_action.handler(signal, info, context);
		return;
	}
	struct heap_stopped *own = &stopped[info->si_value.sival_int];
	struct memory_own memory;
	memory_own_init(&memory);
	arch_regs_from_context(&own->regs, context);
	own->descriptor = (uint64_t)pthread_self();
	locate_stack(own, own->regs.value[ARCH_REG_SP] - RED_ZONE_BYTES);
	own->vectors = arch_context_vectors(context, &own->vector_bytes);
	bool stays = arch_context_broke_call(context, &memory.memory);
	signalled[info->si_value.sival_int].has_stopped = true;
	while (is_holding)
		heap_nap(10 * NAP_US);
	if (stays)
		heap_nap(LAST_MOMENTS_US);
}

// Returns whether it found a new thread.
static bool threads_signal(int tasks_fd)
{
	uint32_t known = count;
	alignas(8) char entries[1024];
	lseek(tasks_fd, 0, SEEK_SET);
	for (long size; (size = syscall(SYS_getdents64, tasks_fd, entries, sizeof(entries))) > 0;) {
		for (const char *at = entries; at < entries + size;
		     at += ((const struct dirent64 *)at)->d_reclen) {
			const char *name = ((const struct dirent64 *)at)->d_name;
			uint32_t tid = (uint32_t)proc_number(&name, 10), i = 0;
			while (i < known && signalled[i].tid != tid)
				i++;
			if (!tid || i < known || count == capacity)
				continue;
			siginfo_t info = { .si_signo = STOP_SIGNAL, .si_code = SI_QUEUE };
			info.si_value.sival_int = (int)count;
			signalled[count++].tid = tid;
			syscall(SYS_rt_tgsigqueueinfo, inside_pid, tid, STOP_SIGNAL, &info);
		}
	}
	return count > known;
}

// Whether a thread can run no more of the program's code: it has ended, or is one of the kernel's workers,
// which block every signal for good.
static bool is_inert(int tasks_fd, uint32_t position, bool has_had_time)
{
	uint32_t tid = signalled[position].tid;
	static char status[PROC_STATUS_BYTES];
	char digits[16] = "", *name = digits + sizeof(digits) - 1;
	for (; tid; tid /= 10)
		*--name = (char)('0' + tid % 10);
	AUTO_CLOSE int fd = openat(tasks_fd, name, O_PATH | O_CLOEXEC);
	char state = proc_state(fd);
	stopped[position].is_unseen = has_had_time && state == 'S' &&
				      proc_read(fd, "status", status, sizeof(status)) &&
				      proc_labelled(status, "\nSigBlk:", 16) >> (STOP_SIGNAL - 1) & 1;
	return !state || state == 'Z' || state == 'X' || stopped[position].is_unseen;
}

// Otherwise the thread ids in /proc cannot be signalled.
static bool has_own_pid_namespace_in_proc(void)
{
	char link[16] = "";
	const char *digits = link;
	return readlink("/proc/self", link, sizeof(link) - 1) > 0 &&
	       proc_number(&digits, 10) == (uint64_t)inside_pid;
}

struct heap_stopped *heap_world_stop(const struct arch_regs *regs, uint32_t *stopped_count)
{
	AUTO_CLOSE int tasks_fd = open("/proc/self/task", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	// The directory has a link for each thread, besides its own two. More may start before all have
	// stopped.
	struct stat tasks;
	if (syscall(SYS_fstat, tasks_fd, &tasks) != 0)
		return NULL;
	bool is_single_threaded = tasks.st_nlink == 3;
	capacity = 2 * (uint32_t)tasks.st_nlink + (is_single_threaded ? 0 : SPARE_THREADS);
	stopped = heap_own_allocate(capacity * sizeof(*stopped));
	signalled = heap_own_allocate(capacity * sizeof(*signalled));
	if (!stopped || !signalled || !(is_single_threaded || has_own_pid_namespace_in_proc()))
		return NULL;
	signalled[0] = (struct signalled){ heap_own_tid(), true };
	stopped[0] = (struct heap_stopped){ .descriptor = (uint64_t)pthread_self(), .regs = *regs };
	locate_stack(&stopped[0], regs->value[ARCH_REG_SP]);
	*stopped_count = count = 1;
	if (is_single_threaded)
		return stopped;
	is_holding = true;
	struct inside_action action = inside_action_make(on_stop);
	syscall(SYS_rt_sigaction, STOP_SIGNAL, &action, &glibc_action, sizeof(action.mask));
	uint64_t start_ns = clock_now_ns();
	for (uint32_t i = 0; i < count || threads_signal(tasks_fd); i++) {
		while (!signalled[i].has_stopped &&
		       !is_inert(tasks_fd, i, clock_now_ns() > start_ns + PATIENCE_NS / 100)) {
			if (clock_now_ns() > start_ns + PATIENCE_NS)
				return NULL;
			heap_nap(NAP_US);
		}
	}
	*stopped_count = count;
	return count < capacity ? stopped : NULL;
}

void heap_world_resume(void)
{
	is_holding = false;
}
