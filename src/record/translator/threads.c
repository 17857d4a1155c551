// New threads and processes, and the areas that they count in.
#include <asm/prctl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "record/translator/stop_the_world.h"
#include "record/translator/trace.h"

#define SHADOW_BYTES ((UINT64_C(1) << 32) + PAGE_BYTES)

// A size of 0 makes a second mapping of the same shared pages. Returns false if there is no room.
static bool area_attach(struct thread *thread, uint32_t area)
{
	struct counts_thread *in_pool = counts_area_at(translator.pool, area);
	thread->counts = (struct counts_thread *)(thread_base(thread) + AREA_AT);
	if (system_failed(SYS(mremap, in_pool, 0, AREA_BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, thread->counts)))
		return false;
	thread->area = area;
	thread->ring = &in_pool->ring;
	trace_begin(thread);
	return true;
}

static void publish_thread(struct thread *thread)
{
	areas_publish(thread->area);
	thread->pid = (int)SYS(getpid);
	thread->tid = (int)translator.pool->areas[thread->area].tid;
}

bool threads_owns_area(const struct thread *thread)
{
	const struct counts_area *area = &translator.pool->areas[thread->area];
	return area->state != COUNTS_FREE && area->process == translator.process_area &&
	       (area->tid == (uint32_t)thread->tid || !thread->tid);
}

// Zeroes the thread's tables, and gives their pages back.
static void tables_drop(struct thread *thread)
{
	SYS(madvise, thread_base(thread) + HASH_AT, HASH_BYTES, MADV_DONTNEED);
	SYS(madvise, thread_base(thread), SHADOW_BYTES, MADV_DONTNEED);
}

struct thread *threads_create(void)
{
	struct thread *thread = translator.threads;
	while (thread && !thread->is_free)
		thread = thread->next_thread;
	if (thread) {
		tables_drop(thread);
		*thread = (struct thread){ .next_thread = thread->next_thread };
	} else {
		char *memory = system_try_reserve(SHADOW_BYTES - (uint64_t)OWN_STACK_AT);
		if (!memory)
			return NULL;
		SYS(madvise, memory, SHADOW_BYTES - (uint64_t)OWN_STACK_AT, MADV_NOHUGEPAGE);
		SYS(madvise, memory, SHADOW_BYTES - (uint64_t)OWN_STACK_AT, MADV_DONTDUMP);
		thread = (struct thread *)(memory - OWN_STACK_AT + THREAD_AT);
		thread->next_thread = translator.threads;
		translator.threads = thread;
	}
	thread->self = thread;
	thread->stack = (uint64_t)thread_base(thread) + (uint64_t)(OWN_STACK_AT + OWN_STACK_BYTES);
	uint32_t area = areas_claim(translator.process_area);
	if (!area || !area_attach(thread, area)) {
		if (area)
			translator.pool->areas[area].state = COUNTS_FREE;
		thread->is_free = true;
		return NULL;
	}
	thread->is_at_safe_point = true; // until threads_begin()
	thread->counts->node_count = 1;
	collect_follow_settings(thread);
	return thread;
}

void threads_begin(struct thread *thread, bool is_first)
{
	SYS(arch_prctl, ARCH_SET_GS, thread_base(thread));
	publish_thread(thread);
	signals_thread_begin(thread);
	world_leave_safe_point(thread);
	if (is_first)
		signals_init(thread);
	else
		signals_mask(thread->mask_before_pending);
	if (!thread->next)
		signals_resume_at(thread, thread->regs[RCX]);
	trace_resume(thread);
	switch_to_program();
}

// A child of vfork() shares the translator's memory too, so it is a thread until it has gone.
static int64_t sharing_clone(struct thread *parent, uint64_t pc, uint64_t flags, uint64_t stack,
			     uint64_t mask)
{
	const uint64_t *regs = parent->regs;
	system_lock();
	struct thread *child = threads_create();
	system_unlock();
	if (!child)
		return detach_request(parent, TOO_MANY_THREADS);
	memcpy(child->regs, regs, sizeof(child->regs));
	child->regs[RAX] = 0;
	child->regs[RCX] = pc;
	child->regs[R11] = child->flags = parent->flags;
	child->regs[RSP] = stack ?: regs[RSP];
	child->next = parent->next;
	child->fs_base = flags & CLONE_SETTLS ? regs[R8] : parent->fs_base;
	child->mask_before_pending = mask;
	if (!(flags & CLONE_SIGHAND))
		child->own_group = *parent->group;
	child->group = flags & CLONE_SIGHAND ? parent->group : &child->own_group;
	child->is_vfork_child = flags & CLONE_VFORK;
	if (child->is_vfork_child)
		child->signal_stack = parent->signal_stack;
	world_enter_safe_point(parent);
	int64_t result = switch_clone(flags, child->stack, regs[RDX], regs[R10], regs[R8], child);
	world_leave_safe_point(parent);
	result = seccomp_has_trapped(parent) ? -ENOSYS : result;
	if (system_failed(result) || flags & CLONE_VFORK) {
		system_lock();
		if (system_failed(result))
			translator.pool->areas[child->area].state = COUNTS_DONE;
		child->area = 0;
		child->is_free = true;
		system_unlock();
	}
	return result;
}

// The child has the same code in its cache, and starts from the same context with no counts.
static void areas_copy(const struct thread *thread, uint32_t process_area, uint32_t thread_area)
{
	const struct counts_process *process = translator.process;
	struct counts_process *code = counts_area_at(translator.pool, process_area);
	memcpy(code, process,
	       offsetof(struct counts_process, blocks) + process->block_count * sizeof(*process->blocks));
	memcpy(code->steps, process->steps, process->step_count * sizeof(*process->steps));
	if (translator.pool->settings.trace.has_memory)
		memcpy(code->code, process->code, process->step_count * sizeof(*process->code));
	memcpy(code->modules, process->modules, process->module_count * sizeof(*process->modules));
	struct counts_thread *counts = counts_area_at(translator.pool, thread_area);
	counts->node = thread->counts->node;
	counts->node_count = thread->counts->node_count;
	counts->is_on = thread->counts->is_on;
	for (uint32_t i = 0; i < counts->node_count; i++)
		memcpy(&counts->nodes[i], &thread->counts->nodes[i], offsetof(struct counts_node, self));
}

static void begin_forked_process(struct thread *thread, uint32_t process_area, uint32_t thread_area)
{
	translator.process_area = process_area;
	translator.process = counts_area_at(translator.pool, process_area);
	translator.pid = (int)SYS(getpid);
	translator.lock_flags = 0;
	// A parent in another PID namespace has the id 0.
	translator.shares_pid_namespace &= SYS(getppid) != 0;
	world_resume();
	for (struct thread *other = translator.threads; other; other = other->next_thread) {
		other->area = 0;
		other->is_free = other != thread;
	}
	thread->group = memmove(&thread->own_group, thread->group, sizeof(thread->own_group));
	if (!area_attach(thread, thread_area))
		system_refuse(translator.program_path, "there is no room for a thread's counts");
	areas_publish(process_area);
	publish_thread(thread);
}

static int64_t copying_clone(struct thread *thread, uint64_t flags, uint64_t stack)
{
	system_lock();
	uint32_t process_area = areas_claim(0), thread_area = process_area ? areas_claim(process_area) : 0;
	int64_t result;
	if (thread_area) {
		areas_copy(thread, process_area, thread_area);
		result = GUEST_SYS(clone, flags, 0, thread->regs[RDX], thread->regs[R10], thread->regs[R8]);
	} else {
		result = detach_request(thread, TOO_MANY_THREADS);
	}
	if (system_failed(result) && process_area)
		translator.pool->areas[process_area].state = COUNTS_DONE;
	if (system_failed(result) && thread_area)
		translator.pool->areas[thread_area].state = COUNTS_DONE;
	if (result > 0 && translator.shares_pid_namespace)
		translator.pool->areas[process_area].pid = (uint32_t)result;
	if (!result) {
		thread->regs[RSP] = stack ?: thread->regs[RSP];
		begin_forked_process(thread, process_area, thread_area);
	}
	system_unlock();
	return result;
}

int64_t threads_clone(struct thread *thread, uint64_t pc, uint64_t flags, uint64_t stack)
{
	// The kernel kills a process that has SIGSYS blocked when a seccomp filter raises it.
	uint64_t mask = signals_mask(~(UINT64_C(1) << (SIGSYS - 1)));
	if (thread->pending_count) {
		signals_mask(mask);
		return SYSCALL_NOT_MADE;
	}
	int64_t result = flags & CLONE_VM ? sharing_clone(thread, pc, flags, stack, mask)
					  : copying_clone(thread, flags, stack);
	if (thread->pending_count)
		thread->mask_before_pending = mask;
	else
		signals_mask(mask);
	return result;
}

void threads_note_end(struct thread *thread)
{
	struct counts_area *area = &translator.pool->areas[thread->area];
	area->end_ns = system_now_ns();
	SYS(prctl, PR_GET_NAME, area->name);
}

void threads_note_uncounted(struct thread *thread, enum counts_uncounted kind, const char *subject,
			    const char *reason)
{
	char *text = thread->counts->uncounted.text;
	size_t size = sizeof(thread->counts->uncounted.text);
	// The end of a long path says more than its start.
	system_join(text, size, subject + excess_u64(strlen(subject), size / 2), ": ", reason, NULL);
	thread->counts->uncounted.kind = (uint8_t)kind;
}

void threads_end_counting(struct thread *thread)
{
	threads_note_end(thread);
	system_lock();
	collect_unwind(thread, UINT64_MAX);
	translator.pool->areas[thread->area].state = COUNTS_DONE;
	thread->area = 0;
	system_unlock();
}

void threads_exit(struct thread *thread)
{
	static _Atomic uint32_t unused;
	signals_mask(UINT64_MAX);
	threads_end_counting(thread);
	// The first thread holds the group of all, and a child of vfork() is freed by its parent.
	bool stays = thread->group == &thread->own_group || thread->is_vfork_child;
	switch_exit(stays ? &unused : &thread->is_free, thread->regs[RDI]);
}
