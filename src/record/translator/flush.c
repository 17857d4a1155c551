// Emptying a full code cache, with no loss of counts.
//
// Counters and calling contexts name code by block id and cache offset, and a flush reuses both. So with the
// world stopped, Assay first reads every thread's counts and zeroes them. The contexts that are still on a
// stack then keep their names through anchor blocks: blocks without steps, each of which holds one address.
// Frames lose their return offsets, so each of their returns comes to the translator once.
#include <sys/mman.h>

#include "record/translator/emit.h"
#include "record/translator/stop_the_world.h"
#include "record/translator/trace.h"

#define MAX_ANCHORS (COUNTS_MAX_BLOCKS / 2)

enum anchor_kind {
	ANCHOR_CALLEE, // the first instruction of a block
	ANCHOR_SITE,   // its last
	ANCHOR_KIND_COUNT,
};

// The anchor blocks, while the old table of blocks is still needed. Anchor i becomes block i + 1.
struct anchors {
	uint32_t count;
	uint32_t id_by_block[COUNTS_MAX_BLOCKS][ANCHOR_KIND_COUNT];
	struct anchor {
		uint64_t pc;
		uint32_t module;
	} list[MAX_ANCHORS];
};

// Returns the id that the anchor block will have, or 0 if there are too many.
static uint32_t intern_anchor(struct anchors *anchors, uint32_t block_id, enum anchor_kind kind)
{
	const struct counts_block *block = &translator.process->blocks[block_id];
	uint32_t *id = &anchors->id_by_block[block_id][kind];
	if (*id || !block_id || anchors->count == MAX_ANCHORS)
		return *id;
	uint32_t step = kind == ANCHOR_SITE ? (uint32_t)excess_u64(block->step_count, 1) : 0;
	anchors->list[anchors->count++] =
		(struct anchor){ .pc = counts_step_pc(translator.process, block, step),
				 .module = block->module };
	return *id = anchors->count;
}

static uint32_t rename_site(struct anchors *anchors, uint32_t site)
{
	uint32_t id =
		site ? intern_anchor(anchors, counts_block_at(translator.process, site - 1), ANCHOR_SITE) : 0;
	return id ? cache_get_anchor_site(id) : 0;
}

static void rename_contexts(struct anchors *anchors, struct thread *thread)
{
	contexts_prepare_flush(thread);
	struct counts_thread *counts = thread->counts;
	for (struct counts_node *node = counts->nodes + 1; node < counts->nodes + counts->node_count;
	     node++) {
		node->site = rename_site(anchors, node->site);
		node->callee = intern_anchor(anchors, node->callee, ANCHOR_CALLEE);
	}
	thread->site = rename_site(anchors, thread->site);
	trace_begin(thread);
}

static void flush_stopped_world(void)
{
	struct counts_process *process = translator.process;
	for (process->flush_state = COUNTS_FLUSH_PENDING;
	     process->flush_state == COUNTS_FLUSH_PENDING && (areas_is_watched() || areas_is_being_read());)
		system_pause();
	struct anchors *anchors = system_reserve(sizeof(*anchors));
	EACH_THREAD(thread) {
		thread->next = 0;
		if (threads_owns_area(thread))
			rename_contexts(anchors, thread);
	}
	cache_clear();
	for (uint32_t i = 0; i < anchors->count; i++)
		cache_add_anchor(anchors->list[i].pc, anchors->list[i].module);
	SYS(munmap, anchors, sizeof(*anchors));
	translator.has_flushed = true;
	process->flush_state = COUNTS_FLUSH_NONE;
}

void flush_code_cache(struct thread *thread)
{
	bool is_stopped = world_stop(thread);
	system_lock();
	// Another thread may have flushed it meanwhile.
	if (cache_is_full() && is_stopped)
		flush_stopped_world();
	else if (cache_is_full())
		cache_postpone_flush();
	system_unlock();
	world_resume();
}
