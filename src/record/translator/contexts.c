// The tree of calling contexts. spool/counts.h says how recursion is folded.
#include <sys/mman.h>

#include "record/translator/translator.h"

// How far below the stack pointer a function's last call may have been, under arguments that it pushed.
#define MAX_ARGUMENT_WORDS 32

#define NODE_BYTES ((uint32_t)sizeof(struct counts_node))
#define SHADOW_PAGES (1U << 20)

static uint32_t *bucket_of(const struct thread *thread, uint32_t anchor, uint32_t site, uint32_t callee)
{
	return (uint32_t *)(thread_base(thread) + HASH_AT +
			    (contexts_bucket(anchor, site, callee) & (HASH_BYTES - 4)));
}

static bool is_on_path(const struct thread *thread, uint32_t node, uint32_t callee)
{
	const struct counts_block *blocks = translator.process->blocks;
	for (; node; node = thread_node(thread, node)->parent) {
		uint32_t other = thread_node(thread, node)->callee;
		// After a flush, a function has both an anchor block and a translation.
		if (other == callee || (translator.has_flushed && blocks[other].pc == blocks[callee].pc))
			return true;
	}
	return false;
}

static uint8_t *is_resident; // by page of the shadow that was last compacted

// Marks, or renames, each node that the shadow holds. Those of suspended coroutines count too.
static void shadow_visit(struct thread *thread, uint32_t *new_ids, bool renames)
{
	for (uint32_t page = 0; page < SHADOW_PAGES; page++) {
		if (page % 8 == 0 && !*(const uint64_t *)(is_resident + page))
			page += 7;
		struct shadow *frame = thread_shadow(thread, page * PAGE_BYTES);
		for (size_t left = is_resident[page] & 1 ? PAGE_BYTES / sizeof(*frame) : 0; left--; frame++) {
			uint32_t position = frame->node / NODE_BYTES;
			if (!frame->node || frame->node % NODE_BYTES ||
			    position >= thread->counts->node_count)
				continue;
			if (renames)
				frame->node = new_ids[position];
			else
				new_ids[position] = 1;
		}
	}
}

// Drops the nodes that no frame needs, and the counts of the rest. Needs the lock.
static void compact_contexts(struct thread *thread)
{
	static uint32_t *new_ids;
	is_resident = is_resident ?: system_reserve(SHADOW_PAGES);
	new_ids = new_ids ?: system_reserve(COUNTS_MAX_NODES * sizeof(*new_ids));
	struct counts_thread *counts = thread->counts;
	SYS(mincore, thread_base(thread), SHADOW_PAGES * PAGE_BYTES, is_resident);
	memset(new_ids, 0, counts->node_count * sizeof(*new_ids));
	memset(thread_base(thread) + HASH_AT, 0, HASH_BYTES);
	new_ids[counts->node / NODE_BYTES] = 1;
	shadow_visit(thread, new_ids, false);
	for (uint32_t position = counts->node_count; --position;)
		new_ids[counts->nodes[position].parent / NODE_BYTES] |= new_ids[position];
	uint32_t kept = 1;
	counts->nodes[0].self = counts->unassigned = new_ids[0] = 0;
	for (uint32_t position = 1; position < counts->node_count; position++) {
		if (!new_ids[position])
			continue;
		struct counts_node old = counts->nodes[position];
		uint32_t parent = new_ids[old.parent / NODE_BYTES],
			 *bucket = bucket_of(thread, parent, old.site, old.callee);
		new_ids[position] = kept * NODE_BYTES;
		counts->nodes[kept++] = (struct counts_node){ parent, new_ids[old.anchor / NODE_BYTES],
							      old.site, old.callee, *bucket };
		*bucket = new_ids[position];
	}
	shadow_visit(thread, new_ids, true);
	if (counts->has_kept)
		memset(counts->kept_nodes, 0, counts->node_count * sizeof(*counts->kept_nodes));
	counts->node = new_ids[counts->node / NODE_BYTES];
	counts->node_count = thread->inherited_nodes = kept;
	// The next generation would not fit. The thread leaves long before it has made that many.
	if (kept > COUNTS_MAX_NODES - COUNTS_GENERATION_NODES - 1)
		detach_request(thread, "its stacks hold over 1.8 million calling contexts");
}

void contexts_prepare_flush(struct thread *thread)
{
	compact_contexts(thread);
	// No call can match the old contexts again.
	SYS(madvise, thread_base(thread) + HASH_AT, HASH_BYTES, MADV_DONTNEED);
	for (uint64_t page = 0, end; page < SHADOW_PAGES; page = end) {
		for (end = page + 1; end < SHADOW_PAGES && !((is_resident[end] ^ is_resident[page]) & 1);)
			end++;
		struct shadow *first = (struct shadow *)(thread_base(thread) + page * PAGE_BYTES),
			      *last = (struct shadow *)(thread_base(thread) + end * PAGE_BYTES);
		// A page that is swapped out may hold cache offsets too.
		if (!(is_resident[page] & 1))
			SYS(madvise, first, (end - page) * PAGE_BYTES, MADV_DONTNEED);
		else
			for (struct shadow *frame = first; frame < last; frame++)
				frame->landing = 0;
	}
}

uint32_t contexts_add(struct thread *thread, uint32_t site, uint32_t callee)
{
	struct counts_thread *counts = thread->counts;
	if (counts->node_count >= thread->inherited_nodes + COUNTS_GENERATION_NODES) {
		system_lock();
		collect_hand_over(thread, 0);
		compact_contexts(thread);
		system_unlock();
	}
	uint32_t anchor = thread_node(thread, counts->node)->anchor, id = counts->node_count * NODE_BYTES;
	uint32_t *bucket = bucket_of(thread, anchor, site, callee);
	*thread_node(thread, id) =
		(struct counts_node){ anchor, is_on_path(thread, anchor, callee) ? anchor : id, site, callee,
				      *bucket };
	atomic_store_explicit(&counts->node_count, counts->node_count + 1, memory_order_release);
	return *bucket = id;
}

void contexts_switch(struct thread *thread, uint32_t node)
{
	struct counts_thread *counts = thread->counts;
	thread_node(thread, counts->node)->self += counts->unassigned;
	counts->unassigned = 0;
	if (node % sizeof(struct counts_node) == 0 && node / sizeof(struct counts_node) < counts->node_count)
		counts->node = node;
}

// The last call that the function at `pc` made left its node in the shadow, just below the stack pointer.
static const struct shadow *last_call_find(const struct thread *thread, uint64_t pc)
{
	const struct shadow *nearest = thread_shadow(thread, thread->regs[RSP] - 8);
	if (!nearest->landing)
		return nearest->node ? nearest : NULL;
	uint64_t function = modules_entry_before(pc);
	for (uint64_t below = 8; function && below <= 8 * MAX_ARGUMENT_WORDS; below += 8) {
		const struct shadow *frame = thread_shadow(thread, thread->regs[RSP] - below);
		uint32_t caller =
			frame->landing ? counts_block_at(translator.process, frame->landing - 1) : 0;
		if (caller && modules_entry_before(translator.process->blocks[caller].pc) == function)
			return frame;
	}
	// The call was made from another piece of a compiled function.
	return modules_function_start(pc) ? nearest : NULL;
}

void contexts_recover(struct thread *thread, uint64_t pc)
{
	// The loader's resolver, which starts with its arguments on the stack, passes on the call that
	// reached it.
	const struct counts_node *node = thread_node(thread, thread->counts->node);
	if (modules_is_entry(pc) && modules_is_fragment(translator.process->blocks[node->callee].pc)) {
		thread->site = node->site;
		contexts_switch(thread, node->parent);
	}
	const struct shadow *frame = modules_is_entry(pc) ? NULL : last_call_find(thread, pc);
	if (frame)
		contexts_switch(thread, frame->node);
	collect_unwind(thread, thread->regs[RSP]);
}
