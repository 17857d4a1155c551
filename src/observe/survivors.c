// An orphan becomes the child of init or of a subreaper, and both are ancestors of this process. So only the
// children of those are examined. Becoming a subreaper would be simpler, but the program could notice it.
#include "observe/survivors.h"

#include "base/proc.h"
#include "base/process.h"
#include "spool/job.h"

#define GRACE_NS (300 * NS_PER_MS)
#define MAX_NAMES 3
#define KERNEL_PF_EXITING 4

// Fields of /proc/PID/stat, as proc_pid_stat(5) numbers them.
enum {
	STAT_STATE = 3,
	STAT_FLAGS = 9,
	STAT_THREAD_COUNT = 20,
	STAT_START_TIME = 22,
};

struct process_state {
	bool is_alive, is_exiting;
	uint64_t start_ticks;
};

static struct process_state read_state(uint32_t pid)
{
	g_autofree char *text = process_text(pid, "stat");
	const char *name_end = text ? strrchr(text, ')') : NULL;
	g_auto(GStrv) fields = g_strsplit(name_end && name_end[1] ? name_end + 2 : "", " ", 0);
	if (g_strv_length(fields) <= STAT_START_TIME - STAT_STATE)
		return (struct process_state){};
	// A main thread that has exited is a zombie while the others run.
	bool has_other_threads = g_ascii_strtoull(fields[STAT_THREAD_COUNT - STAT_STATE], NULL, 10) > 1;
	return (struct process_state){
		.is_alive = !strchr("ZX", *fields[0]) || has_other_threads,
		.is_exiting = !has_other_threads &&
			      g_ascii_strtoull(fields[STAT_FLAGS - STAT_STATE], NULL, 10) & KERNEL_PF_EXITING,
		.start_ticks = g_ascii_strtoull(fields[STAT_START_TIME - STAT_STATE], NULL, 10),
	};
}

static bool has_marked_environment(uint32_t pid)
{
	g_autofree char *marker = g_strdup_printf("=/proc/%d/fd/", getpid());
	// During an exec, the arguments and the environment both read as empty.
	for (uint64_t deadline_ns = clock_now_ns() + GRACE_NS;; g_usleep(200)) {
		g_auto(GStrv) arguments = process_words(pid, "cmdline");
		g_auto(GStrv) environment = process_words(pid, "environ");
		g_auto(GStrv) later_arguments = process_words(pid, "cmdline");
		for (char **entry = environment; *entry; entry++)
			if (g_str_has_prefix(*entry, "ASSAY_") && strstr(*entry, marker))
				return true;
		g_autofree char *program = process_program(pid);
		bool is_stable =
			*arguments && g_strv_equal((const char **)arguments, (const char **)later_arguments);
		if (*environment || is_stable || !program || clock_now_ns() >= deadline_ns)
			return false;
	}
}

static void add_children(GArray *pids, uint32_t parent)
{
	g_autofree char *directory = g_strdup_printf("/proc/%u/task", parent);
	g_autoptr(GArray) tids = process_list(directory);
	for (guint i = 0; i < tids->len; i++) {
		g_autofree char *name = g_strdup_printf("task/%u/children", g_array_index(tids, uint32_t, i));
		g_autofree char *text = process_text(parent, name);
		uint32_t pid;
		for (const char *at = text ?: ""; (pid = (uint32_t)proc_number(&at, 10));)
			g_array_append_val(pids, pid);
	}
}

// Returns the distinct names of the survivors at this moment. A process that exits hands its children to
// an ancestor, perhaps after that one's were listed. So one that is exiting, or dead and not yet in `exited`,
// sets `is_stale`.
static GPtrArray *list_survivors(const GArray *known_pids, GHashTable *exited, bool *is_stale)
{
	g_autoptr(GArray) pids = g_array_new(false, false, sizeof(uint32_t));
	if (known_pids)
		g_array_append_vals(pids, known_pids->data, known_pids->len);
	guint known_count = pids->len;
	for (uint32_t ancestor = (uint32_t)getpid(); ancestor;
	     ancestor = (uint32_t)process_status(ancestor, "PPid"))
		add_children(pids, ancestor);
	uint64_t own_start_ticks = read_state((uint32_t)getpid()).start_ticks;
	GPtrArray *names = g_ptr_array_new_with_free_func(g_free);
	for (guint i = 0; i < pids->len; i++) {
		uint32_t pid = g_array_index(pids, uint32_t, i);
		struct process_state state = read_state(pid);
		if (state.is_alive && state.start_ticks < own_start_ticks)
			continue;
		bool is_ours = state.is_alive && (i < known_count || has_marked_environment(pid));
		if (!is_ours) {
			state = read_state(pid);
			*is_stale |= state.is_alive ? state.is_exiting
						    : g_hash_table_add(exited, GUINT_TO_POINTER(pid));
			continue;
		}
		g_autofree char *name = process_text(pid, "comm"), *program = process_program(pid);
		if (name && !job_is_daemon(g_strchomp(name)) && !job_is_daemon(program ?: "") &&
		    !g_ptr_array_find_with_equal_func(names, name, g_str_equal, NULL))
			g_ptr_array_add(names, g_steal_pointer(&name));
	}
	return names;
}

char *survivors_await(const GArray *known_pids, void (*poll)(void *owner), void *owner)
{
	g_autoptr(GHashTable) exited = g_hash_table_new(NULL, NULL);
	uint64_t deadline_ns = clock_now_ns() + GRACE_NS;
	for (;; g_usleep(1000)) {
		bool is_stale = false;
		g_autoptr(GPtrArray) names = list_survivors(known_pids, exited, &is_stale);
		bool is_late = clock_now_ns() >= deadline_ns;
		if (!names->len && (!is_stale || is_late))
			return NULL;
		if (is_late) {
			g_ptr_array_set_size(names, (gint)MIN(names->len, MAX_NAMES));
			g_ptr_array_add(names, NULL);
			return g_strjoinv(", ", (char **)names->pdata);
		}
		poll(owner);
	}
}
