// Allocating and freeing. The common case, a small block, is all here and takes no lock.
#include <sys/resource.h>

#include "record/heap/memo.h"
#include "record/heap/tiny.h"

// Every so many allocations a thread sweeps some of the heap; and every so many times that, it samples.
#define CHORE_ALLOCATIONS 256
#define SWEPT_SLOTS 16
#define CHORES_PER_SAMPLE 32
#define FIRST_SAMPLES 1024
#define MAX_SLOT_ALIGNMENT 2048
// At the high level, a block this large whose size changes by small steps is not copied each time.
#define GROWING_FROM_BYTES (UINT64_C(1) << 20)
#define PREFETCHED 8

static const char *const free_names[] = { "free", "delete", "delete[]" };

static __attribute__((noinline)) void cache_drain(struct heap_cache *cache, uint32_t class, uint32_t count)
{
	heap_lock(HEAP_LOCK_CLASSES + class);
	heap_slots_give(class, cache->slots, count);
	heap_unlock(HEAP_LOCK_CLASSES + class);
	cache->count -= count;
	heap_copy((uint64_t)cache->slots, (uint64_t)(cache->slots + count), cache->count * sizeof(uint64_t));
}

// Takes slots from the spans that exist.
static __attribute__((noinline)) bool cache_fill(struct heap_thread *thread, uint32_t class)
{
	struct heap_cache *cache = &thread->caches[class];
	if (thread->seen_used_bytes != heap_used_bytes || heap_pages_should_trim())
		return false;
	heap_lock(HEAP_LOCK_CLASSES + class);
	if (heap_class_has_free_slot(class))
		cache->count = heap_slots_take(class, cache->slots, cache->capacity / 2);
	heap_unlock(HEAP_LOCK_CLASSES + class);
	return cache->count;
}

// A cached slot keeps its whole span from other classes, so the larger ones are given back whenever the heap
// grows.
static void fill_cache_on_slow_path(struct heap_thread *thread, uint32_t class)
{
	struct heap_cache *cache = &thread->caches[class];
	heap_pages_trim(0);
	if (thread->seen_used_bytes != heap_used_bytes) {
		thread->seen_used_bytes = heap_used_bytes;
		for (uint32_t other = HEAP_TINY_BYTES / HEAP_ALIGNMENT + 1; other < HEAP_SMALL_CLASSES;
		     other++)
			if (thread->caches[other].count)
				cache_drain(&thread->caches[other], other, thread->caches[other].count);
	}
	heap_lock(HEAP_LOCK_CLASSES + class);
	if (!cache->count)
		cache->count = heap_slots_take(class, cache->slots, cache->capacity / 2);
	heap_unlock(HEAP_LOCK_CLASSES + class);
}

HEAP_INLINE void cache_add(struct heap_thread *thread, uint32_t class, uint64_t slot)
{
	struct heap_cache *cache = &thread->caches[class];
	if (UNLIKELY(cache->count == cache->capacity))
		cache_drain(cache, class, cache->count / 2);
	cache->slots[cache->count++] = slot;
}

// The class for a block, or 0 if no small slot will do.
HEAP_INLINE uint32_t class_of(uint64_t size, uint64_t alignment)
{
	if (LIKELY(size <= HEAP_TINY_BYTES - 2 * HEAP_NARROW_FENCE && alignment <= HEAP_ALIGNMENT))
		return (uint32_t)((size + !size + 2 * HEAP_NARROW_FENCE + HEAP_ALIGNMENT - 1) /
				  HEAP_ALIGNMENT);
	if (size > HEAP_SMALL_BYTES || alignment > MAX_SLOT_ALIGNMENT)
		return 0;
	uint64_t slot_bytes = size + excess_u64(alignment, HEAP_ALIGNMENT) + 2 * HEAP_WIDE_FENCE;
	return slot_bytes <= HEAP_SMALL_BYTES ? heap_small_class(slot_bytes) : 0;
}

HEAP_INLINE void *slot_allocate(struct heap_thread *thread, uint32_t class, uint64_t size, uint64_t alignment,
				union heap_tag tag, bool is_zeroed)
{
	struct heap_cache *cache = &thread->caches[class];
	if (UNLIKELY(!cache->count) && !cache_fill(thread, class))
		return NULL;
	uint64_t slot = cache->slots[--cache->count];
	const struct heap_span *span = heap_span_of(slot);
	uint64_t start = slot + span->fence_bytes, high = slot + span->slot_bytes;
	_Atomic uint64_t *tag_at = span->tags + heap_slot_number(span, slot);
	tag.spare_bytes = (span->slot_bytes - size) & 0x3fff;
	if (LIKELY(span->slot_bytes <= HEAP_TINY_BYTES && alignment <= HEAP_ALIGNMENT)) {
		heap_tiny_fences_lay(slot, start + size, high);
	} else {
		alignment = max_u64(alignment, HEAP_ALIGNMENT);
		tag.extra_alignment = (unsigned)__builtin_ctzll(alignment / HEAP_ALIGNMENT) & 7;
		start = (start + alignment - 1) & -alignment;
		heap_fill(slot, start, HEAP_FENCE);
		heap_fill(start + size, high, HEAP_FENCE);
	}
	if (is_zeroed)
		heap_fill(start, start + size, 0);
	atomic_store_explicit(tag_at, tag.word, memory_order_release);
	return (void *)start;
}

// Returns whether the block in hand is to be a sample.
static bool chores_do(struct heap_thread *thread, struct heap_call call)
{
	uint64_t interval = heap.settings.check_interval;
	thread->random = heap_mix(thread->random, 1);
	thread->until_chores =
		(uint32_t)(interval ? min_u64(interval, CHORE_ALLOCATIONS)
				    : CHORE_ALLOCATIONS / 2 + (thread->random >> 32) % CHORE_ALLOCATIONS);
	inside_fatal_rearm();
	heap_counters_publish_totals();
	if (heap_targets_look(call))
		thread->until_chores = 1;
	if (!heap.is_on)
		return false;
	if (interval || heap.poisons)
		heap_sweep(interval ? (heap_slot_count() * thread->until_chores - 1) / interval + 1
				    : SWEPT_SLOTS,
			   HEAP_IN_SWEEP, call);
	thread->since_sample += thread->until_chores;
	if (heap.settings.level != HEAP_MEDIUM ||
	    thread->since_sample < CHORES_PER_SAMPLE * CHORE_ALLOCATIONS)
		return false;
	thread->since_sample = 0;
	thread->first_samples -= thread->first_samples > 0;
	return true;
}

HEAP_INLINE struct heap_memo *memo_of(struct heap_thread *thread, struct heap_call call)
{
	return LIKELY(atomic_load_explicit(&heap.is_on, memory_order_relaxed)) ? heap_memo_find(thread, call)
									       : &thread->unchecked;
}

HEAP_INLINE union heap_tag tag_of(const struct heap_memo *memo, enum heap_family family)
{
	return (union heap_tag){ .state = HEAP_LIVE,
				 .family = family & 3,
				 .allocated_at = memo->site & HEAP_SITE_MASK };
}

HEAP_INLINE void allocation_count(struct heap_thread *thread, struct heap_memo *memo, uint64_t size)
{
	memo->allocations++;
	memo->allocated_bytes += size;
	struct heap_counter *counter =
		(void *)(heap.counter_memory + (size_t)memo->counter * HEAP_COUNTER_UNIT);
	counter->allocations++;
	counter->allocated_bytes += size;
	int64_t bytes = thread->unsettled_bytes += (int64_t)size;
	thread->highest_bytes = bytes > thread->highest_bytes ? bytes : thread->highest_bytes;
	if (UNLIKELY(bytes > thread->step_bytes))
		heap_use_settle(thread, 0);
}

HEAP_INLINE void release_count(struct heap_thread *thread, uint64_t size)
{
	if (UNLIKELY(thread->unsettled_bytes - (int64_t)size < -thread->step_bytes))
		heap_use_settle(thread, size);
	else
		thread->unsettled_bytes -= (int64_t)size;
}

struct allocation_flags {
	uint8_t family; // enum heap_family
	bool is_zeroed, may_grow;
};

struct allocation_request {
	struct heap_order order;
	struct heap_memo *memo; // NULL if the thread has no state
	struct heap_call call;
	void *pointer;
};

static void *allocate_checked(struct heap_thread *thread, const struct heap_order *order)
{
	uint32_t class = class_of(order->size, order->alignment);
	void *pointer = order->guarding || !class ? heap_pages_allocate(order, class) : NULL;
	if (pointer || !class)
		return pointer;
	if (!thread->caches[class].count)
		fill_cache_on_slow_path(thread, class);
	return slot_allocate(thread, class, order->size, order->alignment, order->tag, order->is_zeroed);
}

static enum heap_guarding choose_guarding(struct heap_thread *thread,
					  const struct allocation_request *request)
{
	struct heap_memo *memo = request->memo;
	uint64_t size = request->order.size;
	enum heap_guarding guarding = memo->guarding;
	if (guarding == HEAP_GUARD_SAMPLE) {
		memo->guarding = HEAP_GUARD_NEVER;
		guarding = thread->first_samples < FIRST_SAMPLES ? HEAP_GUARD_SAMPLE : HEAP_GUARD_NEVER;
		thread->first_samples += guarding == HEAP_GUARD_SAMPLE;
	}
	if (!thread->until_chores && memo->counter == thread->default_counter)
		memo->counter = heap_counters_get_for_site(thread, memo->site, true);
	if (!thread->until_chores && chores_do(thread, request->call))
		guarding = HEAP_GUARD_SAMPLE;
	if (size >= HEAP_SMALL_BYTES / 2 && !class_of(size, request->order.alignment) &&
	    heap.settings.level == HEAP_MEDIUM && heap.is_on &&
	    (!heap_site_is_busy(memo->site) || heap_guard_is_affordable(size)))
		guarding = HEAP_GUARD_ALWAYS;
	return guarding;
}

static void flush_freed_slots(struct heap_thread *thread, struct heap_call call);

static void run_allocation_request(void *argument)
{
	struct allocation_request *request = argument;
	struct heap_order *order = &request->order;
	struct heap_thread *thread = heap_self;
	if (request->memo) {
		order->tag = tag_of(request->memo, order->tag.family);
		order->guarding = choose_guarding(thread, request);
		request->pointer = allocate_checked(thread, order);
	}
	if (request->memo && !request->pointer && order->size < heap.address_limit_bytes) {
		heap_read_address_limit();
		flush_freed_slots(thread, request->call);
		heap_release_address_space();
		order->may_grow = false;
		request->pointer = allocate_checked(thread, order);
	}
	int saved_errno = errno;
	if (request->memo && request->pointer)
		allocation_count(thread, request->memo, order->size);
	else
		request->pointer = heap_allocate_unchecked(order->size, order->alignment, order->is_zeroed);
	errno = request->pointer ? saved_errno : ENOMEM;
}

static __attribute__((noinline)) void *allocate_on_slow_path(struct heap_memo *memo, uint64_t size,
							     uint64_t alignment,
							     struct allocation_flags flags,
							     struct heap_call call)
{
	struct allocation_request request = {
		.order = { size,
			   alignment,
			   { .family = flags.family & 3U },
			   .is_zeroed = flags.is_zeroed,
			   .may_grow = flags.may_grow },
		.memo = memo,
		.call = call,
	};
	heap_call_on_own_stack(run_allocation_request, &request);
	return request.pointer;
}

HEAP_INLINE void *allocate(struct heap_thread *thread, struct heap_memo *memo, uint64_t size,
			   uint64_t alignment, struct allocation_flags flags, struct heap_call call)
{
	uint32_t class = class_of(size, alignment);
	void *pointer = LIKELY(--thread->until_chores && class && !memo->guarding)
				? slot_allocate(thread, class, size, alignment, tag_of(memo, flags.family),
						flags.is_zeroed)
				: NULL;
	if (UNLIKELY(!pointer))
		return allocate_on_slow_path(memo, size, alignment, flags, call);
	allocation_count(thread, memo, size);
	return pointer;
}

void *heap_allocate(uint64_t size, uint64_t alignment, enum heap_family family, bool is_zeroed,
		    struct heap_call call)
{
	struct heap_thread *thread = heap_self ?: heap_thread_adopt();
	struct allocation_flags flags = { (uint8_t)family, is_zeroed };
	return thread ? allocate(thread, memo_of(thread, call), size, alignment, flags, call)
		      : allocate_on_slow_path(NULL, size, alignment, flags, call);
}

void *heap_allocate_plainly(uint64_t size, enum heap_family family, struct heap_call call)
{
	struct heap_thread *thread = heap_self;
	if (UNLIKELY(!thread))
		return heap_allocate(size, 0, family, false, call);
	return allocate(thread, memo_of(thread, call), size, 0, (struct allocation_flags){ (uint8_t)family },
			call);
}

struct check_request {
	uint64_t address;
	enum heap_finder finder;
	struct heap_call call;
};

static void run_check_request(void *argument)
{
	const struct check_request *request = argument;
	struct heap_block block;
	if (heap_block_find(&block, request->address))
		heap_block_check(&block, request->finder, request->call);
}

static __attribute__((noinline)) void check_block(uint64_t address, enum heap_finder finder,
						  struct heap_call call)
{
	heap_call_on_own_stack(run_check_request, &(struct check_request){ address, finder, call });
}

HEAP_INLINE void quarantine_evict(struct heap_thread *thread, struct heap_call call)
{
	struct heap_quarantine *quarantine = &thread->quarantine;
	uint64_t slot = quarantine->slots[quarantine->first++ & quarantine->mask],
		 soon = quarantine->slots[(quarantine->first + PREFETCHED) & quarantine->mask];
	const struct heap_span *span = heap_span_of(slot);
	_Atomic uint64_t *tag_at = span->tags + heap_slot_number(span, slot);
	if (LIKELY(soon))
		__builtin_prefetch(
			(const void *)(heap_span_of(soon)->tags + heap_slot_number(heap_span_of(soon), soon)),
			1);
	__builtin_prefetch((const void *)soon, 1);
	__builtin_prefetch((const void *)(soon + 56), 1);
	__builtin_prefetch((const void *)(soon + 120), 1);
	quarantine->count--;
	quarantine->bytes -= span->slot_bytes;
	if (UNLIKELY(!heap_poison(slot, span->slot_bytes, false)))
		check_block(slot, HEAP_AT_REUSE, call);
	union heap_tag tag = { atomic_load_explicit(tag_at, memory_order_relaxed) };
	tag.state = HEAP_FREED;
	atomic_store_explicit(tag_at, tag.word, memory_order_release);
	cache_add(thread, span->class, slot);
}

// Gives the thread's quarantined and cached slots back to their spans.
static void flush_freed_slots(struct heap_thread *thread, struct heap_call call)
{
	while (heap.address_limit_bytes != RLIM_INFINITY && thread->quarantine.count)
		quarantine_evict(thread, call);
	for (uint32_t class = 1; class < HEAP_SMALL_CLASSES; class++)
		if (thread->caches[class].count)
			cache_drain(&thread->caches[class], class, thread->caches[class].count);
}

// The part of a free that does not need the block: room in the quarantine, and the stack. It comes first,
// while a cold block is on its way from RAM. What is left after that wait is then short enough for the
// processor to reach the program's next miss during it.
HEAP_INLINE struct heap_memo *free_prepare(struct heap_thread *thread, struct heap_call call)
{
	const struct heap_quarantine *quarantine = &thread->quarantine;
	while (quarantine->bytes > heap.quarantine_share_bytes || quarantine->count > quarantine->mask)
		quarantine_evict(thread, call);
	return memo_of(thread, call);
}

HEAP_INLINE void slot_free(struct heap_thread *thread, const struct heap_span *span, uint64_t slot,
			   _Atomic uint64_t *tag_at, union heap_tag tag)
{
	struct heap_quarantine *quarantine = &thread->quarantine;
	uint64_t size = span->slot_bytes;
	if (!heap.poisons || !tag.freed_at) {
		cache_add(thread, span->class, slot);
		return;
	}
	heap_poison(slot, size, true);
	tag.state = HEAP_POISONED;
	atomic_store_explicit(tag_at, tag.word, memory_order_release);
	quarantine->slots[(quarantine->first + quarantine->count++) & quarantine->mask] = slot;
	quarantine->bytes += size;
}

// Reports what is wrong with a call that frees, and returns the block that it should free all the same, or 0.
static __attribute__((noinline)) uint64_t misuse_report(uint64_t address, enum heap_family family,
							const char *function, struct heap_call call)
{
	struct heap_block block;
	bool has_block = heap_block_find(&block, address),
	     is_live = has_block && block.tag.state == HEAP_LIVE;
	// An array of objects with destructors starts with their number.
	bool is_past_count = is_live && block.tag.family == HEAP_NEW_ARRAY && family != HEAP_NEW_ARRAY &&
			     (address == block.start + 8 || address == block.start + 16);
	bool is_start = has_block && (address == block.start || is_past_count);
	heap_report(&(struct heap_error){ !is_start ? HEAP_INVALID_FREE
					  : is_live ? HEAP_MISMATCHED_FREE
						    : HEAP_DOUBLE_FREE,
					  HEAP_IN_CALL, has_block ? &block : NULL, address,
					  .function = function },
		    call);
	return is_live && is_start ? block.start : 0;
}

static bool live_block_find(struct heap_block *block, uint64_t address, enum heap_family family,
			    const char *function, struct heap_call call)
{
	if (UNLIKELY(!heap_block_find(block, address) || block->start != address ||
		     block->tag.state != HEAP_LIVE || block->tag.family != family) &&
	    !heap_block_find(block, misuse_report(address, family, function, call)))
		return false;
	if (UNLIKELY(!heap_bytes_are(heap_block_low(block), block->start, HEAP_FENCE) ||
		     !heap_bytes_are(block->start + block->size, heap_block_high(block), HEAP_FENCE)))
		check_block(block->start, HEAP_AT_FREE, call);
	return true;
}

// Makes `tag` that of a freed block. Of two threads that free a block at once, one fails.
HEAP_INLINE bool tag_free(_Atomic uint64_t *tag_at, union heap_tag *tag, uint32_t site)
{
	uint64_t before = tag->word;
	tag->state = HEAP_FREED;
	tag->is_reported = false;
	tag->freed_at = site & HEAP_SITE_MASK;
	if (!heap.has_threads) {
		atomic_store_explicit(tag_at, tag->word, memory_order_relaxed);
		atomic_signal_fence(memory_order_seq_cst);
		return true;
	}
	while (UNLIKELY(!atomic_compare_exchange_strong(tag_at, &before, tag->word)))
		if ((union heap_tag){ before }.state != HEAP_LIVE)
			return false;
	return true;
}

static __attribute__((noinline)) void race_report(struct heap_thread *thread, uint64_t address, uint64_t size,
						  const char *function, struct heap_call call)
{
	struct heap_block block;
	if (heap_block_find(&block, address))
		heap_report(&(struct heap_error){ HEAP_DOUBLE_FREE, HEAP_IN_CALL, &block, address,
						  .function = function },
			    call);
	thread->unsettled_bytes += (int64_t)size;
}

struct free_request {
	struct heap_block *block;
	struct heap_call call;
};

static void run_free_request(void *argument)
{
	const struct free_request *request = argument;
	heap_pages_free(request->block, request->call);
}

HEAP_INLINE void release(struct heap_thread *thread, struct heap_block *block, uint32_t site,
			 const char *function, struct heap_call call)
{
	if (UNLIKELY(heap.has_protected_pages) && block->span->kind == HEAP_SPAN_SMALL &&
	    block->size >= PAGE_BYTES)
		heap_guard_open(HEAP_SPAN_PROTECTED, page_up(block->start), // for the poison
				((block->start + block->size) & -PAGE_BYTES) - page_up(block->start));
	if (!tag_free(block->tag_at, &block->tag, site))
		race_report(thread, block->start, block->size, function, call);
	else if (block->span->kind == HEAP_SPAN_SMALL)
		slot_free(thread, block->span, block->slot, block->tag_at, block->tag);
	else
		heap_call_on_own_stack(run_free_request, &(struct free_request){ block, call });
}

static __attribute__((noinline)) void any_free(uint64_t address, enum heap_family family,
					       struct heap_call call)
{
	if (heap_is_unchecked_block((void *)address))
		return heap_free_in_libc((void *)address);
	struct heap_thread *thread = heap_self ?: heap_thread_adopt();
	if (!thread)
		return;
	uint32_t site = free_prepare(thread, call)->site;
	struct heap_block block;
	if (!live_block_find(&block, address, family, free_names[family], call))
		return;
	release_count(thread, block.size);
	release(thread, &block, site, free_names[family], call);
}

// A tiny block with nothing wrong is freed here.
void heap_free(void *pointer, enum heap_family family, struct heap_call call)
{
	struct heap_thread *thread = heap_self;
	uint64_t address = (uint64_t)pointer, slot = address - HEAP_NARROW_FENCE;
	if (UNLIKELY(!thread || !heap_holds(address)))
		return any_free(address, family, call);
	const struct heap_span *span = heap_span_of(address);
	uint64_t number = heap_slot_number(span, address), slot_bytes = span->slot_bytes;
	// A cold block's misses overlap that of its tag, which says where its second fence is.
#pragma GCC unroll 5
	for (uint64_t quarters = 0; quarters <= 4; quarters++)
		__builtin_prefetch((const void *)(slot + (slot_bytes - 1) * quarters / 4), 1);
	_Atomic uint64_t *tag_at = span->tags + number;
	__builtin_prefetch((const void *)tag_at, 1);
	if (UNLIKELY(slot_bytes > HEAP_TINY_BYTES || number >= span->slot_count ||
		     slot != span->start + number * slot_bytes))
		return any_free(address, family, call);
	uint32_t site = free_prepare(thread, call)->site;
	union heap_tag tag = { atomic_load_explicit(tag_at, memory_order_acquire) };
	uint64_t size = slot_bytes - tag.spare_bytes;
	if (UNLIKELY(tag.state != HEAP_LIVE || tag.family != family || tag.extra_alignment ||
		     !heap_tiny_fences_hold(slot, address + size, slot + slot_bytes)))
		return any_free(address, family, call);
	release_count(thread, size);
	if (LIKELY(tag_free(tag_at, &tag, site)))
		slot_free(thread, span, slot, tag_at, tag);
	else
		race_report(thread, address, size, free_names[family], call);
}

static __attribute__((noinline)) void free_for_realloc(struct heap_block *block, uint32_t site,
						       struct heap_call call)
{
	release(heap_self, block, site, "realloc", call);
}

struct reallocation_request {
	struct heap_block *block;
	struct heap_memo *memo;
	uint64_t size;
	struct heap_call call;
	void *pointer;
};

// Moving a mapping touches no page, and needs no room for two copies under RLIMIT_AS. Copying puts the guard
// page right after the block.
static bool should_remap(const struct heap_block *block, uint64_t size, bool may_grow)
{
	return block->span->kind == HEAP_SPAN_MAPPED && size >= HEAP_SMALL_BYTES &&
	       (may_grow || (size - block->size) % PAGE_BYTES == 0 ||
		heap.address_limit_bytes != RLIM_INFINITY);
}

static void run_reallocation_request(void *argument)
{
	struct reallocation_request *request = argument;
	struct heap_block *block = request->block;
	struct heap_memo *memo = request->memo;
	uint64_t size = request->size;
	uint32_t site = memo->site;
	struct heap_order order = { size, .tag = tag_of(memo, HEAP_MALLOC) };
	bool is_gradual =
		size >= GROWING_FROM_BYTES && size + block->size / 8 - block->size < block->size / 4;
	bool may_stay = size >= HEAP_SMALL_BYTES && (memo->guarding != HEAP_GUARD_ALWAYS || is_gradual);
	bool may_grow = may_stay && (size > block->size || is_gradual);
	if (may_stay && heap_pages_resize(block, size, order.tag)) {
		allocation_count(heap_self, memo, size);
		request->pointer = (void *)block->start;
		return;
	}
	if (should_remap(block, size, may_grow) && (request->pointer = heap_pages_remap(block, &order))) {
		allocation_count(heap_self, memo, size);
	} else {
		request->pointer = allocate(heap_self, memo, size, 0,
					    (struct allocation_flags){ HEAP_MALLOC, .may_grow = may_grow },
					    request->call);
		if (!request->pointer)
			return;
		heap_pages_move((uint64_t)request->pointer, block->start, min_u64(size, block->size));
	}
	free_for_realloc(block, site, request->call);
}

static __attribute__((noinline)) void *
reallocate_large_block(struct heap_block *block, struct heap_memo *memo, uint64_t size, struct heap_call call)
{
	struct reallocation_request request = { block, memo, size, call };
	heap_call_on_own_stack(run_reallocation_request, &request);
	return request.pointer;
}

static __attribute__((noinline)) void *allocate_for_realloc(struct heap_memo *memo, uint64_t size,
							    struct heap_call call)
{
	return allocate(heap_self, memo, size, 0, (struct allocation_flags){ HEAP_MALLOC }, call);
}

static __attribute__((noinline)) struct heap_memo *prepare_realloc(struct heap_call call)
{
	struct heap_thread *thread = heap_self ?: heap_thread_adopt();
	return thread ? free_prepare(thread, call) : NULL;
}

// A small block always moves, which shows up pointers that were kept to it. The parts are separate functions
// so that their frames are not on the caller's stack together.
void *heap_reallocate(void *pointer, uint64_t size, struct heap_call call)
{
	struct heap_memo *memo = prepare_realloc(call);
	if (!memo) {
		errno = ENOMEM;
		return NULL;
	}
	struct heap_block block;
	if (!live_block_find(&block, (uint64_t)pointer, HEAP_MALLOC, "realloc", call))
		return heap_allocate_plainly(size, HEAP_MALLOC, call);
	uint32_t site = memo->site;
	release_count(heap_self, block.size); // the old block and the new are not in use together
	void *moved;
	if (block.size >= HEAP_SMALL_BYTES) {
		moved = reallocate_large_block(&block, memo, size, call);
	} else if ((moved = allocate_for_realloc(memo, size, call))) {
		heap_copy((uint64_t)moved, block.start, min_u64(size, block.size));
		free_for_realloc(&block, site, call);
	}
	if (!moved)
		heap_self->unsettled_bytes += (int64_t)block.size;
	return moved;
}
