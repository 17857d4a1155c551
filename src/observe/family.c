#include "observe/family.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>

#include "observe/pins.h"

#define ID(id) GUINT_TO_POINTER(id)

static void process_free(void *data)
{
	remote_process_deinit(data);
	g_free(data);
}

static void thread_free(void *data)
{
	struct observed_thread *thread = data;
	fd_close(&thread->task_fd);
	fd_close(&thread->schedstat_fd);
	fd_close(&thread->syscall_fd);
	g_free(thread->wait);
	g_free(thread);
}

void family_init(struct observer *observer)
{
	observer->processes = g_hash_table_new_full(NULL, NULL, NULL, process_free);
	observer->threads = g_hash_table_new_full(NULL, NULL, NULL, thread_free);
}

void family_deinit(struct observer *observer)
{
	g_hash_table_destroy(observer->threads);
	g_hash_table_destroy(observer->processes);
}

struct observed_thread *family_find(struct observer *observer, uint32_t tid)
{
	return g_hash_table_lookup(observer->threads, ID(tid));
}

static struct observed_thread *thread_open(struct observer *observer, uint32_t pid, uint32_t tid)
{
	char path[64];
	snprintf(path, sizeof(path), "/proc/%u/task/%u", pid, tid);
	int task_fd = open(path, O_PATH | O_CLOEXEC);
	if (task_fd < 0) {
		if (errno == EMFILE)
			observer_note(
				observer,
				"Some threads' waits were not seen: Assay ran out of descriptors. Raise `ulimit -Hn`.");
		return NULL;
	}
	struct observed_process *process = g_hash_table_lookup(observer->processes, ID(pid));
	if (!process) {
		process = g_memdup2(&(struct observed_process){ .pid = pid, .first_seen_ns = clock_now_ns() },
				    sizeof(*process));
		g_hash_table_insert(observer->processes, ID(pid), process);
	}
	process->thread_count++;
	struct observed_thread *thread = g_new(struct observed_thread, 1);
	uint64_t now_ns = clock_now_ns();
	*thread =
		(struct observed_thread){ .tid = tid,
					  .process = process,
					  .task_fd = task_fd,
					  .schedstat_fd = openat(task_fd, "schedstat", O_RDONLY | O_CLOEXEC),
					  .syscall_fd = -1,
					  .is_sampled_outside =
						  !observer->root_is_child || process->lacks_recorder,
					  .seen_ns = now_ns,
					  .checkpoint_ns = now_ns };
	g_hash_table_insert(observer->threads, ID(tid), thread);
	return thread;
}

struct observed_thread *family_add(struct observer *observer, uint32_t pid, uint32_t tid, bool is_older)
{
	struct observed_thread *thread = family_find(observer, tid);
	if (thread || !(thread = thread_open(observer, pid, tid)))
		return thread;
	char state = proc_state(thread->task_fd);
	thread->has_finished = state == 'Z' || state == 'X';
	struct spool_thread record = { .head = spool_head(SPOOL_THREAD, sizeof(record), tid, thread->seen_ns),
				       .pid = pid,
				       .is_older = is_older };
	if (!thread->has_finished)
		spool_file_add(observer->spool, &record.head);
	return thread;
}

void family_remove(struct observer *observer, struct observed_thread *thread)
{
	struct observed_process *process = thread->process;
	watch_wait_flush(observer, thread);
	if (thread->samples_itself && !thread->has_finished)
		spool_pool_close_chunks(observer->spool->pool, thread->tid);
	g_hash_table_remove(observer->threads, ID(thread->tid));
	if (!--process->thread_count)
		g_hash_table_remove(observer->processes, ID(process->pid));
}

static void thread_announced(struct observer *observer, const struct spool_thread *record)
{
	uint32_t tid = record->head.tid;
	struct observed_thread *thread = family_find(observer, tid);
	observer->root_has_recorder |= tid == observer->root;
	if (thread && thread->has_finished) { // its id is in use again
		family_remove(observer, thread);
		thread = NULL;
	}
	thread = thread ?: thread_open(observer, record->pid, tid);
	if (!thread)
		return;
	watch_wait_end(observer, thread, 0); // another thread may have taken over its id, in an exec
	if (thread->process->is_detached)    // records of different threads come in any order
		return;
	thread->samples_itself = thread->has_shown_life = thread->process->has_announced = true;
	thread->process->lacks_recorder = false;
	thread->is_sampled_outside = thread->is_unreadable = false;
}

static void sample_from_outside(struct observer *observer, struct observed_process *process)
{
	process->lacks_recorder = true;
	GHashTableIter iterator;
	g_hash_table_iter_init(&iterator, observer->threads);
	for (struct observed_thread *thread; g_hash_table_iter_next(&iterator, NULL, (void **)&thread);)
		if (thread->process == process) {
			thread->samples_itself = false;
			thread->is_sampled_outside = true;
		}
}

void family_mark_without_recorder(struct observer *observer, struct observed_process *process)
{
	observer_note(
		observer,
		"A process had no sampler inside: it is static, 32-bit or of another C library, or it lost "
		"LD_PRELOAD or inherited a seccomp filter. It was sampled from outside, which gives no crash "
		"stack and can miss its first and last milliseconds.");
	sample_from_outside(observer, process);
}

static void handle_detach(struct observer *observer, const struct spool_detached *record)
{
	observer_note(
		observer,
		record->reason == SPOOL_DETACH_SECCOMP
			? "A process installed a seccomp filter that forbids the sampler's system calls. From then on "
			  "it was sampled from outside, which gives no crash stack."
			: "A process was traced by a debugger within the command, so its running threads were not "
			  "sampled.");
	uint32_t pid = record->head.tid;
	const struct observed_thread *main_thread = family_add(observer, pid, pid, false);
	if (!main_thread)
		return;
	main_thread->process->is_detached = true;
	sample_from_outside(observer, main_thread->process);
}

void family_hear(const struct spool_record *record, void *owner)
{
	struct observer *observer = owner;
	struct observed_thread *thread = family_find(observer, record->tid);
	if (record->type == SPOOL_THREAD) {
		thread_announced(observer, (const struct spool_thread *)record);
	} else if (record->type == SPOOL_MODULE) {
		pins_add(observer->module_fds, (const struct spool_module *)record, record->tid);
		pins_add_copy(observer->module_fds, (const struct spool_module *)record,
			      &observer->copy_budget_bytes);
	} else if (record->type == SPOOL_DETACHED) {
		handle_detach(observer, (const struct spool_detached *)record);
	} else if (record->type == SPOOL_LAUNCHER) {
		if ((thread = thread ?: thread_open(observer, record->tid, record->tid)))
			thread->has_finished = thread->process->is_launcher = true;
	} else if (thread && record->type == SPOOL_USAGE && ((const struct spool_usage *)record)->is_last) {
		watch_wait_flush(observer, thread);
		thread->has_finished = true;
	} else if (thread) {
		thread->has_shown_life = true;
		thread->is_sampled_outside &= !thread->samples_itself;
	}
}

static void children_scan(struct observer *observer, const struct observed_thread *thread, bool is_older)
{
	g_autofree char *path =
		g_strdup_printf("/proc/%u/task/%u/children", thread->process->pid, thread->tid);
	g_autofree char *text = NULL;
	if (!g_file_get_contents(path, &text, NULL, NULL))
		return;
	uint32_t pid;
	for (const char *at = text; (pid = (uint32_t)proc_number(&at, 10));) {
		// Assay may have been started by the process that it attaches to.
		if (family_find(observer, pid) || pid == (uint32_t)getpid())
			continue;
		struct observed_thread *child = family_add(observer, pid, pid, is_older);
		if (child)
			family_scan(observer, child->process, is_older);
	}
}

void family_scan(struct observer *observer, struct observed_process *process, bool is_older)
{
	char path[32];
	snprintf(path, sizeof(path), "/proc/%u/task", process->pid);
	DIR *tasks = process->is_launcher ? NULL : opendir(path);
	if (!tasks)
		return;
	if (observer->root_has_recorder && !process->has_announced && !process->lacks_recorder) {
		snprintf(path, sizeof(path), "/proc/%u/exe", process->pid);
		if (observer_must_trace(path))
			family_mark_without_recorder(observer, process);
	}
	for (const struct dirent *entry; (entry = readdir(tasks));) {
		const char *name = entry->d_name;
		uint32_t tid = (uint32_t)proc_number(&name, 10);
		struct observed_thread *thread =
			tid ? family_add(observer, process->pid, tid, is_older) : NULL;
		// A thread that has not run has made no child.
		if (thread && (!thread->is_blocked || thread->usage.cpu_ns != thread->cpu_at_scan_ns)) {
			thread->cpu_at_scan_ns = thread->usage.cpu_ns;
			children_scan(observer, thread, is_older);
		}
	}
	closedir(tasks);
}
