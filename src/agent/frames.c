// Stacks, and the choice of a thread and a frame. GDB walks them, so that a frame's number is one that it
// knows.
#include <fcntl.h>

#include "agent/state.h"
#include "analysis/words.h"
#include "base/file.h"
#include "observe/outside.h"

#define MAX_FRAMES 256

static int memory_open(const struct debuggee *rank)
{
	return open(words_make("/proc/%u/mem", rank->pid).text, O_RDONLY | O_CLOEXEC);
}

bool frames_read(const struct debuggee *rank, uint64_t address, void *out, size_t size)
{
	AUTO_CLOSE int fd = memory_open(rank);
	return pread(fd, out, size, (off_t)address) == (ssize_t)size;
}

static void code_read(struct agent *agent, struct debuggee *rank)
{
	static struct remote_memory remote;
	AUTO_CLOSE int fd = memory_open(rank);
	remote_memory_init(&remote, fd);
	if (rank->code) {
		rank->code->space.next_scan_ns = 0; // a sampler's rate limit would hide a new library
		unwind_space_scan(&rank->code->space, &remote.memory);
	} else {
		rank->code = namer_space_create(&agent->namer, rank->pid,
						words_make("/proc/%u/maps", rank->pid).text, &remote.memory);
	}
	remote_memory_deinit(&remote);
}

uint64_t frames_locate(struct agent *agent, struct debuggee *rank, uint64_t address)
{
	for (int pass = 0; pass < 2; pass++) {
		if (pass)
			code_read(agent, rank);
		for (uint32_t i = 0; rank->code && i < rank->code->space.slot_count; i++) {
			const struct unwind_slot *slot = &rank->code->space.slots[i];
			if (slot->id && address >= slot->module.start && address < slot->module.end)
				return frame_make(slot->id, address - slot->module.bias);
		}
	}
	return FRAME_UNKNOWN;
}

uint64_t frames_variable(struct agent *agent, struct debuggee *rank, const char *library, const char *name)
{
	if (!rank->code)
		code_read(agent, rank);
	for (uint32_t i = 0; i < rank->code->space.slot_count; i++) {
		const struct unwind_slot *slot = &rank->code->space.slots[i];
		struct namer_module *module = namer_module_of(&agent->namer, frame_make(slot->id, 0));
		uint64_t address = module && g_str_has_prefix(file_base_name(module->path), library)
					   ? namer_variable(module, name)
					   : 0;
		if (address)
			return slot->module.bias + address;
	}
	return 0;
}

uint32_t frames_own_module_count(struct agent *agent, struct debuggee *rank)
{
	uint32_t count = 0;
	code_read(agent, rank);
	for (uint32_t i = 0; i < rank->code->space.slot_count; i++) {
		const struct namer_module *module =
			namer_module_of(&agent->namer, frame_make(rank->code->space.slots[i].id, 0));
		count += module && !module->is_system;
	}
	return count;
}

uint64_t frames_request(struct agent *agent, struct debuggee *rank, uint32_t thread)
{
	libraries_check(agent, rank);
	return gdb_send(agent, "-stack-list-frames --thread %u --no-frame-filters 0 %d", thread,
			MAX_FRAMES - 1);
}

// As in `assay stacks`, the system's libraries get no lines.
static json_t *frame_convert(struct agent *agent, struct debuggee *rank, const json_t *given)
{
	const struct namer_module *module =
		namer_module_of(&agent->namer, frames_locate(agent, rank, number_at(given, "addr")));
	const char *name = text_at(given, "func") ?: "??";
	json_t *frame = json_pack(
		"{ss}", "function",
		name + (g_str_has_prefix(name, "__GI_") ? strlen("__GI_") : 0)); // glibc's inner alias
	if (text_at(given, "line") && !(module && module->is_system)) {
		put(frame, "file", text_of(text_at(given, "fullname") ?: text_at(given, "file")));
		put(frame, "line", integer_of(number_at(given, "line")));
	}
	namer_frame_place(frame, module ? module->path : "");
	return frame;
}

bool frames_is_system(struct agent *agent, struct debuggee *rank, const json_t *given)
{
	json_auto_t *frame = frame_convert(agent, rank, given);
	return flag_at(frame, "is_system");
}

static json_t *stack_convert(struct agent *agent, struct debuggee *rank, const json_t *result,
			     size_t *dropped)
{
	json_t *stack = json_array();
	JSON_EACH(frame, json_object_get(result, "stack"))
		json_array_append_new(stack, frame_convert(agent, rank, frame));
	if (json_array_size(stack) == MAX_FRAMES)
		json_array_append_new(stack, json_pack("{ss}", "function", "[frames left out]"));
	*dropped = namer_stack_trim(stack);
	return stack;
}

// GDB names neither a function nor a library for code that it has not heard of, and cannot unwind from there.
static json_t *result_await(struct agent *agent, struct debuggee *rank, uint32_t thread, uint64_t token)
{
	json_auto_t *result = gdb_await(agent, token);
	JSON_EACH(frame, json_object_get(result, "stack"))
		if (text_is(frame, "func", "??") && !text_at(frame, "from") && libraries_follow(agent, rank))
			return gdb_await(agent, frames_request(agent, rank, thread));
	return json_incref(result);
}

json_t *frames_stack(struct agent *agent, struct debuggee *rank, uint32_t thread)
{
	json_auto_t *result = result_await(agent, rank, thread, frames_request(agent, rank, thread));
	size_t dropped;
	return stack_convert(agent, rank, result, &dropped);
}

void frames_adopt(struct agent *agent, struct debuggee *rank, uint64_t token)
{
	json_auto_t *result = result_await(agent, rank, rank->current, token);
	json_decref(rank->stack);
	rank->stack = stack_convert(agent, rank, result, &rank->dropped);
	rank->depth = json_array_size(json_object_get(result, "stack"));
	rank->frame = namer_stack_own(rank->stack);
	// A stack that has overflowed is too deep to count, and nobody steps on from there.
	if (rank->depth == MAX_FRAMES && !text_is(rank->cause, "reason", "signal")) {
		json_auto_t *whole = gdb_ask(agent, "-stack-info-depth --thread %u", rank->current);
		rank->depth = number_at(whole, "depth");
	}
}

void frames_refresh(struct agent *agent, struct debuggee *rank)
{
	size_t height = json_array_size(rank->stack) - rank->frame;
	frames_adopt(agent, rank, frames_request(agent, rank, rank->current));
	if (height && height <= json_array_size(rank->stack))
		rank->frame = json_array_size(rank->stack) - height;
}

uint64_t frames_level(const struct debuggee *rank, size_t frame)
{
	return frame + rank->dropped;
}

static void stack_take(struct agent *agent, struct debuggee *rank, const json_t *request,
		       struct groups *groups)
{
	groups_add(
		groups, rank->rank,
		json_pack("{sssO*}", "state", rank->is_paused ? "running" : "stopped", "stack", rank->stack));
}

json_t *frames_op_stack(struct agent *agent, const json_t *request)
{
	return values_gather(agent, request, NULL, stack_take);
}

static void choice_add(const struct debuggee *rank, struct groups *groups)
{
	groups_add(groups, rank->rank,
		   json_pack("{sosO*}", "number", integer_of(rank->frame), "frame",
			     json_array_get(rank->stack, rank->frame)));
}

static void frame_take(struct agent *agent, struct debuggee *rank, const json_t *request,
		       struct groups *groups)
{
	json_int_t wanted =
		json_object_get(request, "number")
			? (json_int_t)number_at(request, "number")
			: (json_int_t)rank->frame + json_integer_value(json_object_get(request, "by"));
	if (flag_at(request, "is_own"))
		wanted = (json_int_t)namer_stack_own(rank->stack);
	if (wanted < 0 || (size_t)wanted >= json_array_size(rank->stack)) {
		groups_add(groups, rank->rank, message_error("there is no such frame"));
		return;
	}
	rank->frame = (size_t)wanted;
	choice_add(rank, groups);
}

json_t *frames_op_frame(struct agent *agent, const json_t *request)
{
	return values_gather(agent, request, NULL, frame_take);
}

static uint64_t thread_send(struct agent *agent, struct debuggee *rank, const json_t *request)
{
	rank->keeps_to_thread = false;
	VEC_EACH(thread, rank->threads) {
		if (thread->number == number_at(request, "number")) {
			rank->keeps_to_thread = true;
			rank->current = thread->id;
			return frames_request(agent, rank, thread->id);
		}
	}
	return 0;
}

static void thread_take(struct agent *agent, struct debuggee *rank, const json_t *request,
			struct groups *groups)
{
	if (rank->token)
		frames_adopt(agent, rank, rank->token);
	if (rank->token || !number_at(request, "number"))
		choice_add(rank, groups);
	else
		groups_add(groups, rank->rank, message_error("there is no such thread"));
}

json_t *frames_op_thread(struct agent *agent, const json_t *request)
{
	return values_gather(agent, request, thread_send, thread_take);
}

static void threads_take(struct agent *agent, struct debuggee *rank, const json_t *request,
			 struct groups *groups)
{
	for (uint32_t i = 0; i < rank->threads.count; i++) {
		struct thread thread = rank->threads.at[i];
		json_t *stack = frames_stack(agent, rank, thread.id);
		groups_add(groups, rank->rank,
			   json_pack("{siso}", "thread", (int)thread.number, "stack", stack));
	}
}

json_t *frames_op_threads(struct agent *agent, const json_t *request)
{
	return values_gather(agent, request, NULL, threads_take);
}
