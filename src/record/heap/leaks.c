// The search for blocks that nothing points to.
//
// Any word that points anywhere into a block's slot keeps it. The roots are the threads' registers and all of
// the process's own memory, except the parts of stacks that are no longer in use: their stale pointers would
// hide leaks.
#include <fcntl.h>
#include <sys/resource.h>

#include "record/heap/heap.h"

// In a live block's `freed_at`.
enum mark {
	UNSEEN,
	REACHED,
	LOST_DIRECTLY,
	LOST_INDIRECTLY,
};

// Probing this many pages costs less than asking which of them have contents.
#define PROBED_PAGES 16

struct search {
	const struct heap_stopped *threads;
	uint32_t thread_count;
	bool knows_all_threads;
	int pagemap_fd;
	uint64_t *waiting, waiting_count; // blocks whose contents are still to be read
	uint64_t unseen_count;
	enum mark mark;
	uint64_t leader; // the lost block that is being followed
	struct heap_loss
		*owners; // if set, each block that is followed is noted as hanging from `leader_site`
	uint32_t leader_site;
	struct heap_stack *idle;
	uint32_t idle_count;
};

static inline void word_follow(struct search *search, uint64_t word)
{
	struct heap_block block;
	if (!heap_block_find(&block, word) || block.tag.state != HEAP_LIVE)
		return;
	if (block.tag.freed_at == UNSEEN) {
		search->waiting[search->waiting_count++] = block.start;
		search->unseen_count--;
		if (UNLIKELY(search->owners)) {
			uint32_t *owner = &search->owners[block.tag.allocated_at].owner_site;
			*owner = !*owner || *owner == search->leader_site ? search->leader_site
									  : HEAP_SEVERAL_SITES;
		}
	} else if (block.tag.freed_at != LOST_DIRECTLY || block.start == search->leader) {
		return;
	}
	block.tag.freed_at = search->mark & 3;
	heap_tag_store(&block);
}

static void words_follow(struct search *search, uint64_t low, uint64_t high)
{
	for (uint64_t word; low + sizeof(word) <= high; low += sizeof(word)) {
		memcpy(&word, (const void *)low, sizeof(word));
		if (word - HEAP_START < HEAP_BYTES)
			word_follow(search, word);
	}
}

struct range {
	struct search *search;
	uint64_t low, high;
};

// Under --align 1, a block's words may straddle pages.
static void follow_readable_pages(uint64_t low, uint64_t high, void *context)
{
	const struct range *range = context;
	uint64_t skew = range->low % sizeof(uint64_t);
	for (uint64_t page = low; page < high; page += PAGE_BYTES) {
		uint64_t first = max_u64(range->low, page + skew),
			 end = min_u64(range->high, page + PAGE_BYTES + skew);
		if (first < end && memory_probe_local(first, end - first))
			words_follow(range->search, first, end);
	}
}

// Reads only the pages that can be read, and that were ever written to.
static void range_follow(struct search *search, uint64_t low, uint64_t high, bool is_anonymous)
{
	struct range range = { search, low, high };
	if (low >= high)
		return;
	if (is_anonymous && high - low <= PROBED_PAGES * PAGE_BYTES)
		follow_readable_pages(low & -PAGE_BYTES, page_up(high), &range);
	else
		heap_visit_touched_pages(
			&(struct heap_residency_query){ search->pagemap_fd, follow_readable_pages, &range },
			low & -PAGE_BYTES, page_up(high));
}

// The program may have protected a page of its own block.
static void waiting_follow(struct search *search)
{
	struct heap_block block;
	while (search->waiting_count && (search->unseen_count || search->mark != REACHED)) {
		if (!heap_block_find(&block, search->waiting[--search->waiting_count]))
			continue;
		if (block.size >= PAGE_BYTES || block.start % PAGE_BYTES == 0 || heap.has_protected_pages)
			range_follow(search, block.start, block.start + block.size, true);
		else
			words_follow(search, block.start, block.start + block.size);
	}
	search->waiting_count = 0;
}

// A finished thread's stack may have been unmapped, and its place used for something else. Its descriptor
// starts with its own address.
static void idle_stacks_find(struct search *search)
{
	uint32_t count;
	const struct heap_stack *known = heap_stacks_known(&count);
	search->idle = heap_own_allocate((count + 1) * sizeof(*known));
	for (const struct heap_stack *stack = known; search->idle && stack < known + count; stack++) {
		struct memory_own own;
		memory_own_init(&own);
		uint64_t first_word, end = stack->top;
		for (const struct heap_stopped *thread = search->threads;
		     thread < search->threads + search->thread_count; thread++)
			if (thread->descriptor == stack->top)
				end = thread->sp > stack->low && thread->sp < stack->top &&
						      !thread->is_on_signal_stack
					      ? thread->sp
					      : 0;
		if (end && memory_read(&own.memory, stack->top, &first_word, sizeof(first_word)) &&
		    first_word == stack->top && (end != stack->top || search->knows_all_threads))
			search->idle[search->idle_count++] =
				(struct heap_stack){ stack->low, end & -sizeof(uint64_t) };
	}
}

static void roots_follow(struct search *search, uint64_t low, uint64_t high, uint32_t first_idle,
			 bool is_anonymous)
{
	for (uint32_t i = first_idle; i < search->idle_count; i++) {
		const struct heap_stack *idle = &search->idle[i];
		if (idle->low >= low && idle->top <= high) {
			roots_follow(search, low, idle->low, i + 1, is_anonymous);
			low = idle->top;
		}
	}
	range_follow(search, low, high, is_anonymous);
}

// The kernel merges a mapping of the program's with an adjacent one of the checker's. Returns the end of the
// addresses from `low` up to `high` that are all of one or all of the other.
static uint64_t find_ownership_end(uint64_t low, uint64_t high, bool *is_own)
{
	uint64_t heap_end = HEAP_START + heap_used_bytes;
	const uint64_t boundaries[] = { HEAP_AREA(0), HEAP_AREAS_END, HEAP_START, heap_end };
	*is_own = (low >= HEAP_AREA(0) && low < HEAP_AREAS_END) || heap_owns_address(low);
	if (heap_holds(low)) {
		do
			low = (low + HEAP_SPAN_BYTES) & -HEAP_SPAN_BYTES;
		while (low < min_u64(high, heap_end) && heap_owns_address(low) == *is_own);
		return min_u64(low, high);
	}
	for (size_t i = 0; i < COUNT_OF(boundaries); i++)
		if (low < boundaries[i])
			return min_u64(boundaries[i], high);
	return high;
}

static void mapping_follow(const struct proc_mapping *mapping, void *owner)
{
	struct search *search = owner;
	const char *path = mapping->path;
	uint64_t low = mapping->start;
	bool is_pool = low - (uint64_t)heap.pool < sizeof(*heap.pool);
	bool is_device = heap_starts_with(path, "/dev/") && !heap_starts_with(path, "/dev/shm/") &&
			 !heap_starts_with(path, "/dev/zero");
	if (!search->unseen_count || is_pool || is_device || !mapping->is_readable ||
	    heap_starts_with(path, "[v") || (mapping->inode && !mapping->is_writable))
		return;
	for (uint32_t i = 0; strcmp(path, "[stack]") == 0 && i < search->thread_count; i++)
		if (search->threads[i].sp - mapping->start < mapping->end - mapping->start &&
		    !search->threads[i].is_on_signal_stack)
			low = search->threads[i].sp & -sizeof(uint64_t);
	for (uint64_t end; low < mapping->end; low = end) {
		bool is_own;
		end = find_ownership_end(low, mapping->end, &is_own);
		if (!is_own)
			roots_follow(search, low, end, 0, !mapping->inode);
	}
}

static bool reachable_mark(struct search *search)
{
	static char text[2 * PATH_MAX];
	search->mark = REACHED;
	search->knows_all_threads = true;
	for (const struct heap_stopped *thread = search->threads;
	     thread < search->threads + search->thread_count; thread++) {
		words_follow(search, (uint64_t)thread->regs.value,
			     (uint64_t)(thread->regs.value + ARCH_REG_COUNT));
		words_follow(search, thread->vectors, thread->vectors + thread->vector_bytes);
		words_follow(search, thread->sp & -sizeof(uint64_t), thread->own_stack_top);
		word_follow(search, thread->signal_stack);
		search->knows_all_threads &= !thread->is_unseen;
	}
	for (const struct heap_thread *thread = heap.threads; thread; thread = thread->next)
		word_follow(search, (uint64_t)thread->argument);
	uint64_t count;
	const uint64_t *variables = heap_fortran_pointers(&count);
	words_follow(search, (uint64_t)variables, (uint64_t)variables + count * sizeof(*variables));
	idle_stacks_find(search);
	bool has_roots = proc_maps_read(heap.space.maps_path, text, sizeof(text), mapping_follow, search);
	waiting_follow(search);
	return has_roots;
}

// Of a ring of lost blocks, the first counts as direct.
static void lost_mark(struct search *search)
{
	struct heap_block block;
	search->mark = LOST_INDIRECTLY;
	HEAP_EACH_BLOCK(block) {
		if (block.tag.state != HEAP_LIVE || block.tag.freed_at != UNSEEN)
			continue;
		block.tag.freed_at = LOST_DIRECTLY;
		heap_tag_store(&block);
		search->waiting[search->waiting_count++] = search->leader = block.start;
		waiting_follow(search);
	}
}

// Follows the directly lost blocks once more, now that they are known.
static void find_owner_sites(struct search *search, struct heap_loss *losses)
{
	struct heap_block block;
	HEAP_EACH_BLOCK(block) {
		if (block.tag.state != HEAP_LIVE || block.tag.freed_at != LOST_INDIRECTLY)
			continue;
		block.tag.freed_at = UNSEEN;
		heap_tag_store(&block);
		search->unseen_count++;
	}
	search->owners = losses;
	HEAP_EACH_BLOCK(block) {
		if (block.tag.state != HEAP_LIVE || block.tag.freed_at != LOST_DIRECTLY)
			continue;
		search->leader_site = block.tag.allocated_at;
		search->waiting[search->waiting_count++] = search->leader = block.start;
		waiting_follow(search);
	}
}

static bool is_of_this_process(const struct heap_block *block)
{
	return block->tag.state == HEAP_LIVE && block->tag.allocated_at >= heap.first_own_site;
}

static void losses_add(struct heap_loss *losses)
{
	struct heap_block block;
	HEAP_EACH_BLOCK(block) {
		if (!is_of_this_process(&block) || block.tag.freed_at < LOST_DIRECTLY)
			continue;
		losses[block.tag.allocated_at].blocks[block.tag.freed_at == LOST_INDIRECTLY]++;
		losses[block.tag.allocated_at].bytes[block.tag.freed_at == LOST_INDIRECTLY] += block.size;
	}
}

static bool search_run(struct search *search, struct heap_loss *losses)
{
	struct heap_block block;
	bool has_candidates = false;
	HEAP_EACH_BLOCK(block) {
		search->unseen_count += block.tag.state == HEAP_LIVE;
		has_candidates |= is_of_this_process(&block);
	}
	if (!has_candidates)
		return true;
	if (!heap_area_grow(HEAP_AREA_WORK, search->unseen_count * sizeof(uint64_t)) ||
	    !reachable_mark(search))
		return false;
	if (search->unseen_count) {
		lost_mark(search);
		losses_add(losses);
		if (heap_fortran_is_main_optimized())
			find_owner_sites(search, losses);
	}
	return true;
}

// The search reads /proc, and the program may have used up its descriptors. The process is about to end.
static void raise_descriptor_limit(void)
{
	struct rlimit limit;
	if (getrlimit(RLIMIT_NOFILE, &limit) == 0 && limit.rlim_cur < limit.rlim_max)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

const struct heap_loss *heap_leaks_find(const struct arch_regs *regs)
{
	raise_descriptor_limit();
	AUTO_CLOSE int pagemap_fd = open("/proc/thread-self/pagemap", O_RDONLY | O_CLOEXEC);
	struct heap_loss *losses = heap_own_allocate(heap.site_count * sizeof(*losses));
	struct search search = { .pagemap_fd = pagemap_fd, .waiting = (uint64_t *)HEAP_AREA(HEAP_AREA_WORK) };
	struct heap_stopped *threads = heap_world_stop(regs, &search.thread_count);
	search.threads = threads;
	return threads && losses && search_run(&search, losses) ? losses : NULL;
}
