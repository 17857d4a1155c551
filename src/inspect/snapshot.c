// A blocked thread is read through /proc, and never knows. A running one is stopped for the time of its walk.
// Files are opened before that, and names looked up after it.
#include "inspect/snapshot.h"

#include <fcntl.h>
#include <sys/syscall.h>

#include "base/proc.h"
#include "base/process.h"
#include "diagnose/diagnose.h"
#include "inspect/groups.h"
#include "observe/outside.h"
#include "unwind/unwind.h"

#define MAX_MARKED_BYTES (256 << 10)
#define RED_ZONE_BYTES 128
#define PEEKS_AT_ONCE 256 // each holds a descriptor

struct process {
	uint32_t rank, pid;
	int memory_fd, refusal;
	struct namer_space *code;
	bool has_marks;
};

struct thread {
	uint32_t tid;
	struct process *process;
	uint64_t *frames, mark;
	uint32_t frame_count;
	int refusal;
	bool is_waiting;
};

static uint64_t mixed(uint64_t mark, uint64_t word)
{
	return ((mark << 5 | mark >> 59) ^ word) * UINT64_C(0x9e3779b97f4a7c15);
}

// Takes `regs` out through the system's libraries. Returns false if the program has no frame beyond them.
static bool own_frame_reach(struct namer_space *code, struct memory *memory, struct arch_regs *regs,
			    bool *is_in_mpi)
{
	for (size_t depth = 0; depth < STACK_MAX_FRAMES; depth++) {
		uint64_t address = regs->value[ARCH_REG_PC] - (depth > 0);
		struct unwind_module mapped;
		struct cfi_function function;
		struct cfi_row row;
		if (!unwind_space_find(&code->space, memory, address, &mapped))
			return false;
		const struct namer_module *module = namer_module_of(code->namer, frame_make(mapped.id, 0));
		if (!module->is_system)
			return true;
		*is_in_mpi |= module->is_mpi;
		if (!cfi_function_find(memory, &mapped.cfi, address, &function) ||
		    !cfi_row_find(memory, &function, address, &row) || !cfi_row_apply(memory, &row, regs))
			return false;
	}
	return false;
}

// A hash of the program's own registers and frames. What changes inside a wait is left out.
static void mark_make(struct thread *thread, struct memory *memory, const struct arch_regs *innermost,
		      bool is_in_call, uint64_t outermost_sp)
{
	static const uint8_t saved[] = { ARCH_SAVED_REGS };
	struct arch_regs own = *innermost;
	thread->is_waiting = is_in_call;
	thread->mark = 0;
	if (!own_frame_reach(thread->process->code, memory, &own, &thread->is_waiting) && thread->is_waiting)
		return;
	const struct arch_regs *regs = thread->is_waiting ? &own : innermost;
	for (int i = 0; i < ARCH_REG_COUNT; i++)
		if (regs->known >> i & 1 &&
		    (thread->is_waiting ? i == ARCH_REG_PC || memchr(saved, i, sizeof(saved))
					: i != ARCH_REG_PC))
			thread->mark = mixed(thread->mark, regs->value[i]);
	uint64_t start = regs->value[ARCH_REG_SP] - (thread->is_waiting ? 0 : RED_ZONE_BYTES), word;
	for (uint64_t at = start & -sizeof(word); at < min_u64(outermost_sp, start + MAX_MARKED_BYTES);
	     at += sizeof(word))
		if (memory_read(memory, at, &word, sizeof(word)))
			thread->mark = mixed(thread->mark, word);
}

// Returns whether the stack is beyond doubt.
static bool walk(struct thread *thread, const struct arch_regs *regs, bool is_in_call)
{
	static struct remote_memory remote;
	static struct stack stack;
	struct unwind_summary summary;
	remote_memory_init(&remote, thread->process->memory_fd);
	remote.memory.max_scan_bytes = REMOTE_BRIEF_SCAN_BYTES;
	unwind_stack(&thread->process->code->space, &remote.memory, regs, &stack, &summary);
	g_free(thread->frames);
	thread->frames = g_memdup2(stack.frames, stack.count * sizeof(*stack.frames));
	thread->frame_count = stack.count;
	if (thread->process->has_marks)
		mark_make(thread, &remote.memory, regs, is_in_call, summary.outermost_sp);
	remote_memory_deinit(&remote);
	return stack.is_complete && !summary.words_scanned;
}

static void stopped_look(struct tracer_peek *peek, const struct arch_ptrace_regs *stopped)
{
	struct arch_regs regs;
	arch_regs_from_ptrace(&regs, stopped);
	bool is_in_call = arch_ptrace_syscall(stopped).number >= 0;
	regs.value[ARCH_REG_PC] -= is_in_call;
	walk(peek->owner, &regs, is_in_call);
}

static uint64_t switches_of(int task_fd)
{
	char text[128];
	struct proc_usage usage = {};
	proc_read(task_fd, "schedstat", text, sizeof(text));
	proc_usage_parse_schedstat(text, &usage);
	return usage.switches;
}

// The kernel takes these up again where they were, with what is left of their time.
static bool survives_stop(const struct arch_syscall *call)
{
	enum activity wait = arch_syscall_wait(call);
	return call->number != SYS_rt_sigtimedwait && call->number != SYS_semtimedop &&
	       (wait == ACTIVITY_SLEEP || wait == ACTIVITY_LOCK || wait == ACTIVITY_JOIN);
}

// A sleep that was stopped resumes through restart_syscall(), which such a filter may forbid.
static bool has_own_seccomp_filter(uint32_t tid)
{
	g_autofree char *status = process_text(tid, "status");
	g_autofree char *own_status = process_text((uint32_t)getpid(), "status");
	return status && own_status &&
	       proc_get_seccomp_filter_count(status) > proc_get_seccomp_filter_count(own_status);
}

// Returns false if the thread must be stopped: it runs, or /proc gives too few of its registers.
static bool blocked_look(struct thread *thread, int task_fd)
{
	char text[256];
	uint64_t switches = switches_of(task_fd);
	if (!proc_read(task_fd, "syscall", text, sizeof(text)) || *text == 'r')
		return false;
	struct arch_syscall call;
	struct arch_regs regs;
	watch_syscall_parse(text, &call, &regs);
	if (!regs.value[ARCH_REG_SP]) // a zombie
		return true;
	bool is_sure = walk(thread, &regs, call.number >= 0) && !thread->process->has_marks;
	return switches == switches_of(task_fd) &&
	       (is_sure || !survives_stop(&call) || proc_state(task_fd) != 'S' ||
		has_own_seccomp_filter(thread->tid));
}

// Returns the longest time that one was held.
static uint64_t threads_look(struct thread *threads, size_t count)
{
	struct tracer_peek peeks[PEEKS_AT_ONCE];
	size_t peek_count = 0;
	for (struct thread *thread = threads; thread < threads + count; thread++) {
		g_autofree char *path =
			g_strdup_printf("/proc/%u/task/%u", thread->process->pid, thread->tid);
		int task_fd = open(path, O_PATH | O_CLOEXEC);
		if (task_fd >= 0 && !blocked_look(thread, task_fd))
			peeks[peek_count++] = (struct tracer_peek){ thread->tid, task_fd, thread };
		else
			fd_close(&task_fd);
	}
	tracer_peek_all(peeks, peek_count, stopped_look);
	uint64_t held_ns = 0;
	for (struct tracer_peek *peek = peeks; peek < peeks + peek_count; peek++) {
		((struct thread *)peek->owner)->refusal = peek->refusal;
		held_ns = max_u64(held_ns, peek->held_ns);
		close(peek->task_fd);
	}
	return held_ns;
}

// A process whose first thread has ended shows its memory only through another.
static void process_open(struct process *process, struct namer *namer, GArray *tids)
{
	static struct remote_memory remote;
	process->refusal = ESRCH;
	for (guint i = 0; i < tids->len && !process->code; i++) {
		uint32_t tid = g_array_index(tids, uint32_t, i);
		g_autofree char *memory = g_strdup_printf("/proc/%u/mem", tid),
				*maps = g_strdup_printf("/proc/%u/maps", tid),
				*program = process_program(tid);
		fd_close(&process->memory_fd);
		process->memory_fd = open(memory, O_RDONLY | O_CLOEXEC);
		if (process->memory_fd < 0 || !program) {
			process->refusal = process->memory_fd < 0 ? errno : ESRCH;
			continue;
		}
		remote_memory_init(&remote, process->memory_fd);
		process->code = namer_space_create(namer, tid, maps, &remote.memory);
		remote_memory_deinit(&remote);
	}
}

struct answer {
	struct groups main, other;
	json_t *marks;
	bool is_whole;
};

static json_t *refusal_of(uint32_t pid, int cause)
{
	g_autofree char *why = diagnose_attach(pid, cause);
	return message_error("%s", why);
}

static void process_answer(struct answer *answer, const struct process *process, const struct thread *threads,
			   size_t count)
{
	uint64_t mark = 0;
	bool is_waiting = true, has_main = false;
	int refusal = process->code ? ESRCH : process->refusal;
	for (const struct thread *thread = threads; thread < threads + count; thread++) {
		bool is_main = thread->tid == process->pid;
		refusal = is_main && thread->refusal ? thread->refusal : refusal;
		if (!thread->frame_count)
			continue;
		has_main |= is_main;
		groups_add(is_main ? &answer->main : &answer->other, process->rank,
			   json_pack("{so}", "stack",
				     namer_stack(process->code->namer, thread->frames, thread->frame_count,
						 answer->is_whole)));
		mark += thread->mark;
		is_waiting &= thread->is_waiting;
	}
	if (!has_main)
		groups_add(&answer->main, process->rank,
			   refusal == ESRCH && count > 1 ? message_error("its first thread has ended")
							 : refusal_of(process->pid, refusal));
	if (process->has_marks && process->code)
		json_array_append_new(answer->marks,
				      json_pack("{sisIsb}", "rank", (int)process->rank, "mark",
						(json_int_t)(mark >> 1), "is_waiting", is_waiting));
}

json_t *snapshot_take(struct namer *namer, const json_t *request)
{
	json_t *wanted = json_object_get(request, "processes");
	size_t count = json_array_size(wanted);
	g_autofree struct process *processes = g_new0(struct process, count);
	VEC(struct thread) threads = {};
	JSON_EACH(given, wanted) {
		struct process *process = &processes[given_at];
		*process = (struct process){ (uint32_t)number_at(given, "rank"),
					     (uint32_t)number_at(given, "pid"), -1,
					     .has_marks = flag_at(request, "has_marks") };
		g_autofree char *folder = g_strdup_printf("/proc/%u/task", process->pid);
		g_autoptr(GArray) tids = process_list(folder);
		process_open(process, namer, tids);
		for (guint i = 0; process->code && i < tids->len; i++)
			VEC_PUSH(threads, { g_array_index(tids, uint32_t, i), process });
	}
	uint64_t held_ns = 0;
	for (uint32_t at = 0; at < threads.count; at += PEEKS_AT_ONCE)
		held_ns = max_u64(held_ns,
				  threads_look(threads.at + at, MIN(threads.count - at, PEEKS_AT_ONCE)));

	struct answer answer = { {}, { .counts_threads = true }, json_array(), flag_at(request, "is_whole") };
	uint32_t end = 0;
	for (struct process *process = processes; process < processes + count; process++) {
		uint32_t start = end;
		while (end < threads.count && threads.at[end].process == process)
			end++;
		process_answer(&answer, process, end > start ? &threads.at[start] : &(struct thread){},
			       end - start);
		fd_close(&process->memory_fd);
		g_free(process->code);
	}
	VEC_EACH(thread, threads)
		g_free(thread->frames);
	VEC_FREE(threads);
	return json_pack("{sososososo}", "main", groups_finish(&answer.main), "other",
			 groups_finish(&answer.other), "marks", answer.marks, "notes", namer_notes(namer),
			 "held_ns", integer_of(held_ns));
}
