#include "launch/heap_execs.h"

#include <sys/stat.h>

#include "observe/observer.h"

struct process_execs {
	uint64_t exec_ns, checker_start_ns;
	uint32_t recorded_pid;
	char *path; // empty if the exec failed
};

static void free_process(void *process)
{
	g_free(((struct process_execs *)process)->path);
	g_free(process);
}

void heap_execs_init(struct heap_exec_tracker *tracker, struct spool_file *spool)
{
	*tracker = (struct heap_exec_tracker){
		.spool = spool,
		.examined_paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.unchecked_paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
		.processes = g_hash_table_new_full(NULL, NULL, NULL, free_process),
	};
}

void heap_execs_deinit(struct heap_exec_tracker *tracker)
{
	g_hash_table_destroy(tracker->examined_paths);
	g_hash_table_destroy(tracker->unchecked_paths);
	g_hash_table_destroy(tracker->processes);
}

void heap_execs_add_unchecked(struct heap_exec_tracker *tracker, const char *path, uint32_t pid)
{
	if (!g_hash_table_add(tracker->unchecked_paths, g_strdup(path)))
		return;
	union spool_buffer buffer = {};
	struct spool_heap_process *record = (void *)&buffer;
	size_t length = g_strlcpy(record->path, path, PATH_MAX);
	record->head = spool_head(SPOOL_HEAP_PROCESS, sizeof(*record) + MIN(length + 1, PATH_MAX), pid,
				  clock_now_ns());
	record->state = HEAP_NOT_ENTERED;
	record->is_first = true;
	spool_file_add(tracker->spool, &record->head);
}

// The loader ignores LD_PRELOAD in a program that changes its user or group.
static bool can_preload(const char *path)
{
	struct stat file;
	return stat(path, &file) == 0 && !observer_must_trace(path) &&
	       !(file.st_mode & S_ISUID && file.st_uid != getuid()) &&
	       !(file.st_mode & S_ISGID && file.st_gid != getgid());
}

static struct process_execs *get_process(struct heap_exec_tracker *tracker, uint32_t pid)
{
	struct process_execs *process = g_hash_table_lookup(tracker->processes, GUINT_TO_POINTER(pid));
	if (!process)
		g_hash_table_insert(tracker->processes, GUINT_TO_POINTER(pid),
				    process = g_new0(struct process_execs, 1));
	return process;
}

// An unchecked program may go on to run a checked one in the same process, so its file is examined too.
static void handle_exec(struct heap_exec_tracker *tracker, const struct spool_heap_exec *record)
{
	const char *name = spool_string_get(&record->head, record->path);
	g_autofree char *path = *name ? g_find_program_in_path(name) : NULL;
	if (path && (record->drops_checker ||
		     (g_hash_table_add(tracker->examined_paths, g_strdup(path)) && !can_preload(path))))
		heap_execs_add_unchecked(tracker, path, record->head.tid);
	struct process_execs *process = record->pid ? get_process(tracker, record->pid) : NULL;
	if (process && record->head.time_ns >= process->exec_ns) {
		g_free(process->path);
		process->path = g_strdup(path ?: name);
		process->exec_ns = record->head.time_ns;
		process->recorded_pid = record->head.tid;
	}
}

void heap_execs_handle_record(struct heap_exec_tracker *tracker, const struct spool_record *record)
{
	const struct spool_heap_process *start = (const void *)record;
	if (record->type == SPOOL_HEAP_EXEC) {
		handle_exec(tracker, (const void *)record);
	} else if (record->type == SPOOL_LAUNCHER ||
		   (record->type == SPOOL_HEAP_PROCESS && start->is_first && !start->is_forked)) {
		struct process_execs *process = get_process(tracker, record->tid);
		process->checker_start_ns = max_u64(process->checker_start_ns, record->time_ns);
	}
}

static void add_if_unchecked(void *pid, void *value, void *tracker)
{
	const struct process_execs *process = value;
	if (process->exec_ns > process->checker_start_ns && *process->path)
		heap_execs_add_unchecked(tracker, process->path, process->recorded_pid);
}

void heap_execs_finish(struct heap_exec_tracker *tracker)
{
	g_hash_table_foreach(tracker->processes, add_if_unchecked, tracker);
}
