// Following each thread from its start to its end.
#include <fcntl.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "record/sampler/sampler.h"

// A program's handler with SA_ONSTACK also runs here, if the program has no such stack of its own.
// Only the pages that are touched cost memory.
#define SIGNAL_STACK_BYTES (256 * 1024)
#define MAX_MAIN_STACK_BYTES (UINT64_C(1) << 30)
#define MAX_SPARE_BLOCKS 16

struct thread_block {
	uint8_t guard[PAGE_BYTES];
	uint8_t signal_stack[SIGNAL_STACK_BYTES];
	struct sampler_thread thread;
};

thread_local struct sampler_thread *sampler_self;
static pthread_key_t exit_key;
// Mapping and faulting in a block costs as much as starting the thread does.
static struct thread_block *_Atomic spare_blocks[MAX_SPARE_BLOCKS];

static struct sampler_thread *first_thread;
static pthread_mutex_t thread_list_lock = PTHREAD_MUTEX_INITIALIZER;

static void link_thread(struct sampler_thread *thread)
{
	pthread_mutex_lock(&thread_list_lock);
	thread->previous = NULL;
	thread->next = first_thread;
	if (first_thread)
		first_thread->previous = thread;
	first_thread = thread;
	pthread_mutex_unlock(&thread_list_lock);
}

static void unlink_thread(struct sampler_thread *thread)
{
	pthread_mutex_lock(&thread_list_lock);
	if (thread->next)
		thread->next->previous = thread->previous;
	*(thread->previous ? &thread->previous->next : &first_thread) = thread->next;
	pthread_mutex_unlock(&thread_list_lock);
}

void sampler_threads_detach(void)
{
	if (getpid() != inside_pid)
		return; // the child of a raw clone inherits no clock
	pthread_mutex_lock(&thread_list_lock);
	for (struct sampler_thread *thread = first_thread; thread; thread = thread->next) {
		sampler_clock_stop(&thread->clock);
		sampler_events_stop(&thread->events);
		spool_writer_close(&thread->writer);
	}
	pthread_mutex_unlock(&thread_list_lock);
}

static struct thread_block *block_of(struct sampler_thread *thread)
{
	return (struct thread_block *)((char *)thread - offsetof(struct thread_block, thread));
}

static struct sampler_thread *thread_create(void)
{
	struct thread_block *block = NULL;
	for (size_t i = 0; !block && i < MAX_SPARE_BLOCKS; i++)
		block = atomic_exchange(&spare_blocks[i], NULL);
	if (!block) {
		// Inaccessible until it is unlocked, so that mlockall(MCL_FUTURE) does not populate it.
		block = mmap(NULL, sizeof(*block), PROT_NONE,
			     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK, -1, 0);
		if (block == MAP_FAILED)
			return NULL;
		munlock(block, sizeof(*block));
		if (mprotect(block->signal_stack, sizeof(*block) - sizeof(block->guard),
			     PROT_READ | PROT_WRITE) != 0) {
			munmap(block, sizeof(*block));
			return NULL;
		}
	}
	memset(&block->thread, 0, offsetof(struct sampler_thread, capture));
	return &block->thread;
}

static void thread_destroy(struct sampler_thread *thread)
{
	struct thread_block *block = block_of(thread);
	for (size_t i = 0; i < MAX_SPARE_BLOCKS; i++) {
		struct thread_block *none = NULL;
		if (atomic_compare_exchange_strong(&spare_blocks[i], &none, block))
			return;
	}
	munmap(block, sizeof(*block));
}

// A thread's figures. Where a system call gives one, it costs a tenth of what /proc does.
static void usage_read(struct proc_usage *usage, bool ends_process)
{
	uint64_t cpu_ns = clock_thread_cpu_ns(); // without this reading, which no sample sees
	AUTO_CLOSE int task_fd = open("/proc/thread-self", O_PATH | O_CLOEXEC);
	char text[64];
	proc_usage_read_io(task_fd, usage); // first, since reading /proc counts too
	proc_read(task_fd, "schedstat", text, sizeof(text));
	proc_usage_parse_schedstat(text, usage);
	if (ends_process)
		proc_usage_read_status(task_fd, usage);
	syscall(SYS_prctl, PR_GET_NAME, usage->name);
	struct rusage counts;
	getrusage(RUSAGE_THREAD, &counts);
	usage->faults = (uint64_t)(counts.ru_minflt + counts.ru_majflt);
	usage->waits = (uint64_t)counts.ru_nvcsw;
	usage->cpu_ns = cpu_ns; // /proc's is as old as the last tick
}

// What a thread used before it could be sampled. If a new program's process has had other threads, this one
// may have taken over the first one's id in the exec, and brought figures of its own.
static void start_report(struct sampler_thread *thread, uint64_t time_ns)
{
	struct spool_usage record = { spool_head(SPOOL_USAGE, sizeof(record), thread->writer.tid, time_ns) };
	uint64_t process_ns = thread->routine ? 0 : clock_read_ns(CLOCK_PROCESS_CPUTIME_ID);
	record.usage.cpu_ns = clock_thread_cpu_ns();
	if (process_ns > record.usage.cpu_ns)
		usage_read(&record.usage, false);
	spool_write(&thread->writer, &record.head);
}

// `entry` is the thread's start function. A process has its program's, or the address after that if it was
// forked.
static void thread_begin(struct sampler_thread *thread, uint64_t entry)
{
	uint32_t tid = (uint32_t)syscall(SYS_gettid);
	thread->writer = (struct spool_writer){ .pool = sampler.pool, .tid = tid };
	thread->capture.tid = tid;
	thread->clock = (struct sampler_clock){ .timer = -1 };
	thread->events = (struct sampler_events){};
	thread->owed_ns = 0;
	link_thread(thread);
	sampler_self = thread;
	struct spool_thread record = { .head = spool_head(SPOOL_THREAD, sizeof(record), tid, clock_now_ns()),
				       .pid = (uint32_t)inside_pid,
				       .creator_tid = thread->creator_tid,
				       .samples_itself = true };
	// Now, while /proc can surely be opened: later the program may use up its descriptors, or chroot.
	struct memory_own own;
	memory_own_init(&own);
	struct unwind_module module;
	if (!sampler.space.slot_count ||
	    (entry && !unwind_space_find(&sampler.space, &own.memory, entry, &module)))
		unwind_space_scan(&sampler.space, &own.memory);
	if (entry && unwind_space_find(&sampler.space, &own.memory, entry, &module))
		record.entry_frame = frame_make(module.id, entry - module.bias);
	spool_write(&thread->writer, &record.head);
	sampler_own_reads_report(thread);
	start_report(thread, record.head.time_ns);
	sampler_clock_start(&thread->clock);
}

struct thread_ending {
	struct sampler_thread *thread;
	bool ends_process;
	size_t unflushed_bytes;
};

static void report_thread_end(void *argument)
{
	const struct thread_ending *ending = argument;
	struct sampler_thread *thread = ending->thread;
	int saved_errno = errno, cancel_state;
	sampler_clock_stop(&thread->clock);
	sampler_events_stop(&thread->events);
	struct spool_usage record = { spool_head(SPOOL_USAGE, sizeof(record), thread->writer.tid,
						 clock_now_ns()),
				      .is_last = true, .is_exit = ending->ends_process };
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state); // open() and close() act on one
	usage_read(&record.usage, ending->ends_process);
	record.usage.written_bytes += ending->unflushed_bytes;
	pthread_setcancelstate(cancel_state, NULL);
	spool_write(&thread->writer, &record.head);
	spool_writer_close(&thread->writer);
	errno = saved_errno;
}

void sampler_thread_stop(bool ends_process, size_t unflushed_bytes)
{
	struct thread_ending ending = { sampler_self, ends_process, unflushed_bytes };
	if (!ending.thread || !inside_enter())
		return;
	// The child of a vfork shares this memory, but is not the process that is sampled.
	if (getpid() == inside_pid) {
		sampler_self = NULL;
		atomic_signal_fence(memory_order_seq_cst);
		inside_signal_stack_call(report_thread_end, &ending); // exit() may be called on a small stack
	}
	inside_leave();
}

static void thread_exit(void *argument)
{
	struct sampler_thread *thread = argument;
	if (!inside_enter())
		return;
	sampler_thread_stop(false, 0);
	sampler_self = NULL;
	unlink_thread(thread);
	if (inside_signal_stack_remove())
		thread_destroy(thread);
	inside_leave();
}

void sampler_threads_init(void)
{
	pthread_key_create(&exit_key, thread_exit);
}

void sampler_thread_adopt(void)
{
	struct sampler_thread *thread = thread_create();
	if (!thread)
		return;
	struct rlimit limit;
	getrlimit(RLIMIT_STACK, &limit);
	thread->stack_top = (uint64_t)__libc_stack_end;
	thread->stack_bytes = min_u64(limit.rlim_cur, MAX_MAIN_STACK_BYTES);
	inside_signal_stack_install(block_of(thread)->signal_stack, SIGNAL_STACK_BYTES);
	pthread_setspecific(exit_key, thread);
	thread_begin(thread, getauxval(AT_ENTRY));
}

// The child keeps the thread's memory and signal stack, but not its timer or its perf event.
void sampler_thread_restart_after_fork(void)
{
	struct sampler_thread *thread = sampler_self;
	first_thread = NULL;
	thread_list_lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
	if (!thread)
		return;
	if (!sampler.pool) {
		thread->previous = thread->next = NULL;
		sampler_self = NULL;
		return;
	}
	thread->creator_tid = 0;
	thread->routine = NULL;
	thread_begin(thread, getauxval(AT_ENTRY) + 1);
}

static void *thread_main(void *argument)
{
	struct sampler_thread *thread = argument;
	if (!inside_enter())
		return thread->routine(thread->argument);
	thread->stack_top = (uint64_t)pthread_self(); // glibc keeps the descriptor at the top of the stack
	inside_signal_stack_install(block_of(thread)->signal_stack, SIGNAL_STACK_BYTES);
	pthread_setspecific(exit_key, thread);
	int cancel_state;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	thread_begin(thread, (uint64_t)thread->routine);
	pthread_setcancelstate(cancel_state, NULL);
	inside_leave();
	errno = 0;
	return thread->routine(thread->argument);
}

INSIDE_EXPORT int pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*routine)(void *),
				 void *argument)
{
	sampler_start();
	struct sampler_thread *thread = NULL;
	if (sampler.pool && inside_enter()) {
		thread = getpid() == inside_pid ? thread_create() : NULL;
		inside_leave();
	}
	if (!thread)
		return SAMPLER_NEXT(pthread_create)(id, attributes, routine, argument);
	thread->routine = routine;
	thread->argument = argument;
	thread->creator_tid = sampler_self ? sampler_self->writer.tid : 0;
	thread->stack_bytes = inside_stack_size(attributes);
	int failure = SAMPLER_NEXT(pthread_create)(id, attributes, thread_main, thread);
	if (failure && inside_enter()) {
		thread_destroy(thread);
		inside_leave();
	}
	return failure;
}
