// The copy of the allocation counts in shared memory, which Assay reads if the process is killed.
// spool/heap.h has the layout.
//
// A thread gets a counter for each of its first stacks, and later for those that are seen to allocate often.
// All others share one, so the totals are complete.
#include "record/heap/heap.h"

#define PAGES_FOR_NEW_STACKS 64
#define PAGES_FOR_FREQUENT_STACKS 128
// The other pages are left for the counters that make a process's totals complete.
#define POOL_PAGES_FOR_STACKS (HEAP_COUNTER_PAGES / 2)

// These are under HEAP_LOCK_REPORT.
static struct spool_heap_counters *first_page, *current_page;
static uint32_t page_count, used_bytes;
static bool is_in_other_pid_namespace, are_stack_pages_exhausted;

static struct spool_heap_counters *get_page(uint32_t index)
{
	return &heap.pool->heap.counter_pages[index];
}

void heap_counters_init(void)
{
	heap.counter_memory = (char *)get_page(0);
	for (uint32_t i = 1; i < HEAP_COUNTER_PAGES; i++) { // of the program before an exec
		uint32_t pid = (uint32_t)inside_pid;
		if (heap.pool->heap.counter_page_owners[i] == pid && get_page(i)->is_superseded)
			atomic_compare_exchange_strong(&heap.pool->heap.counter_page_owners[i], &pid, 0);
	}
}

static bool claim_page(uint32_t index_limit)
{
	for (uint32_t i = 1; i < index_limit && !is_in_other_pid_namespace; i++) {
		_Atomic uint32_t *owner = &heap.pool->heap.counter_page_owners[i];
		uint32_t none = 0;
		if (*owner || !atomic_compare_exchange_strong(owner, &none, (uint32_t)inside_pid))
			continue;
		current_page = get_page(i);
		heap_libc.memset(current_page, 0, sizeof(*current_page));
		current_page->head = spool_head(SPOOL_HEAP_COUNTERS, 0, (uint32_t)inside_pid, clock_now_ns());
		first_page = first_page ?: current_page;
		page_count++;
		used_bytes = 0;
		return true;
	}
	return false;
}

// Returns the counter's index, or 0 if there is no room.
static uint16_t add_counter(uint32_t site, enum heap_counter_kind kind, uint32_t page_limit)
{
	size_t stack_bytes = heap_encode_site_stack(site),
	       size = (offsetof(struct heap_counter, stack) + stack_bytes + HEAP_COUNTER_UNIT - 1) &
		      -(size_t)HEAP_COUNTER_UNIT;
	bool is_for_stack = site != HEAP_NO_SITE;
	if (!current_page || used_bytes + size > sizeof(current_page->counters)) {
		if (page_count >= page_limit)
			return 0;
		if (!claim_page(is_for_stack ? POOL_PAGES_FOR_STACKS : HEAP_COUNTER_PAGES)) {
			are_stack_pages_exhausted = true;
			return 0;
		}
	}
	struct heap_counter *counter = (void *)(current_page->counters + used_bytes);
	counter->kind = (uint8_t)kind;
	counter->size = (uint16_t)size;
	heap_libc.memmove(counter->stack, heap_capture.buffer.bytes + sizeof(struct spool_record),
			  stack_bytes);
	used_bytes += (uint32_t)size;
	atomic_store_explicit(&current_page->used_bytes, (uint16_t)used_bytes, memory_order_release);
	return (uint16_t)(((char *)counter - heap.counter_memory) / HEAP_COUNTER_UNIT);
}

void heap_counters_add_thread(struct heap_thread *thread)
{
	heap_lock(HEAP_LOCK_REPORT);
	thread->default_counter = add_counter(HEAP_NO_SITE, HEAP_COUNTER_OF_OTHER_STACKS, UINT32_MAX);
	thread->unchecked.counter = add_counter(HEAP_NO_SITE, HEAP_COUNTER_OF_STACK, UINT32_MAX);
	heap_unlock(HEAP_LOCK_REPORT);
}

uint16_t heap_counters_get_for_site(const struct heap_thread *thread, uint32_t id, bool is_frequent)
{
	struct heap_site *site = &heap_sites[id];
	uint32_t page_limit = is_frequent ? PAGES_FOR_FREQUENT_STACKS : PAGES_FOR_NEW_STACKS;
	struct heap_site_counter known = atomic_load_explicit(&site->counter, memory_order_relaxed);
	if (known.index && known.thread_number == thread->number)
		return known.index;
	if (id == HEAP_NO_SITE || page_count >= page_limit || are_stack_pages_exhausted)
		return thread->default_counter;
	heap_lock(HEAP_LOCK_REPORT);
	uint16_t index = add_counter(id, HEAP_COUNTER_OF_STACK, page_limit);
	heap_unlock(HEAP_LOCK_REPORT);
	atomic_store_explicit(&site->counter, ((struct heap_site_counter){ index, thread->number }),
			      memory_order_relaxed);
	return index ?: thread->default_counter;
}

void heap_counters_publish_totals(void)
{
	if (!first_page)
		return;
	first_page->peak_bytes = heap.peak_bytes;
	first_page->peak_ns = heap.peak_ns;
	first_page->guarded_blocks = heap.guarded_blocks;
	first_page->unguarded_blocks = heap.unguarded_blocks;
}

void heap_counters_set_superseded(bool is_superseded)
{
	for (uint32_t i = 1; first_page && i < HEAP_COUNTER_PAGES; i++)
		if (heap.pool->heap.counter_page_owners[i] == (uint32_t)inside_pid &&
		    get_page(i)->head.time_ns >= first_page->head.time_ns)
			get_page(i)->is_superseded = is_superseded;
}

// Assay takes a page back when no process has its owner's id, which means nothing in another PID namespace.
void heap_counters_after_fork(void)
{
	first_page = current_page = NULL;
	page_count = 0;
	are_stack_pages_exhausted = false;
	is_in_other_pid_namespace |= getppid() == 0;
	if (heap_self)
		heap_counters_add_thread(heap_self);
}
