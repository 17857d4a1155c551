// Address space, spans, and each class's free slots.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "bare_call.h"
#include "record/heap/heap.h"

#define AREA_STEP_BYTES (UINT64_C(256) << 10)
// Small slots go on huge pages once there are so many that the unused part of one is nothing.
#define HUGE_FROM_BYTES (UINT64_C(12) << 20)
#define ARENA_SLACK_BYTES (UINT64_C(8) << 20) // what one more arena may leave unused in its spans
#define KEPT_EMPTY_SPANS 8
#define COLLAPSE 25 // MADV_COLLAPSE, from Linux 6.1

_Atomic uint64_t heap_used_bytes;

static struct class {
	alignas(64) uint32_t first_open[HEAP_ARENAS]; // a span with a free slot, as its position plus 1
	void *spare_tags; // of spans that it gave up, chained through their first word
} classes[HEAP_CLASSES];

// These are under HEAP_LOCK_SPANS. Spans for small slots that no class has are chained by `next`.
static struct {
	uint32_t first, count;
} empty, discarded, unmapped;
static uint64_t batch_next, batch_end, small_bytes, last_arena;
static _Atomic uint64_t slot_count, page_span_bytes;

static int64_t map_anonymous(uint64_t address, uint64_t size, int protection, int flags)
{
	return arch_system_call(SYS_mmap, address, size, (uint64_t)protection,
				(uint64_t)(MAP_PRIVATE | MAP_ANONYMOUS | flags), UINT64_MAX, 0);
}

// After mlockall(MCL_FUTURE), the spans would use up RLIMIT_MEMLOCK long before glibc's heap does.
static void unlock_spans(void)
{
	for (uint64_t offset = 0, size; offset < heap_used_bytes; offset += size) {
		const struct heap_span *span = heap_span_of(HEAP_START + offset);
		size = heap_span_length(span) * HEAP_SPAN_BYTES;
		if (span->tags)
			arch_system_call(SYS_munlock, HEAP_START + offset, size, 0, 0, 0, 0);
	}
}

bool heap_map(uint64_t address, uint64_t size, int protection, int flags)
{
	int64_t mapped = map_anonymous(address, size, protection, flags);
	if (UNLIKELY(mapped == -EAGAIN)) {
		unlock_spans();
		mapped = map_anonymous(address, size, protection, flags);
	}
	if (mapped > 0 && (uint64_t)mapped != address)
		arch_system_call(SYS_munmap, (uint64_t)mapped, size, 0, 0, 0, 0);
	return (uint64_t)mapped == address;
}

bool heap_map_unlocked(uint64_t address, uint64_t size)
{
	if (!heap_map(address, size, PROT_NONE, MAP_NORESERVE))
		return false;
	arch_system_call(SYS_munlock, address, size, 0, 0, 0, 0);
	if (arch_system_call(SYS_mprotect, address, size, PROT_READ | PROT_WRITE, 0, 0, 0) == 0)
		return true;
	arch_system_call(SYS_munmap, address, size, 0, 0, 0, 0);
	return false;
}

// The kernel looks for an overlap before it applies RLIMIT_AS.
bool heap_is_range_in_use(uint64_t address, uint64_t size)
{
	int64_t mapped = map_anonymous(address, size, PROT_NONE, MAP_FIXED_NOREPLACE);
	if (mapped > 0)
		arch_system_call(SYS_munmap, (uint64_t)mapped, size, 0, 0, 0, 0);
	return mapped == -EEXIST || (mapped > 0 && (uint64_t)mapped != address);
}

bool heap_area_grow(enum heap_area area, uint64_t size)
{
	static uint64_t mapped_bytes[HEAP_AREA_COUNT];
	if (LIKELY(size <= mapped_bytes[area]))
		return true;
	// Tags are read in no order, so many of them are worth huge pages.
	bool is_huge = area == HEAP_AREA_TAGS && size > HUGE_PAGE_BYTES / 2;
	uint64_t step = is_huge ? HUGE_PAGE_BYTES : AREA_STEP_BYTES;
	size = (size + size / 8 + step) & -step;
	if (HEAP_AREA(area) + size > (area == HEAP_AREA_TAGS ? HEAP_AREAS_END : HEAP_AREA(area + 1)) ||
	    !heap_map_unlocked(HEAP_AREA(area) + mapped_bytes[area], size - mapped_bytes[area]))
		return false;
	if (is_huge)
		arch_system_call(SYS_madvise, HEAP_AREA(area), size, MADV_HUGEPAGE, 0, 0, 0);
	if (is_huge && mapped_bytes[area] < HUGE_PAGE_BYTES)
		arch_system_call(SYS_madvise, HEAP_AREA(area), HUGE_PAGE_BYTES, COLLAPSE, 0, 0, 0);
	mapped_bytes[area] = size;
	return true;
}

static void *area_allocate(enum heap_area area, uint64_t size)
{
	static uint64_t used_bytes[HEAP_AREA_COUNT];
	size = (size + 63) & -UINT64_C(64);
	heap_lock(HEAP_LOCK_OWN);
	void *memory = heap_area_grow(area, used_bytes[area] + size)
			       ? (void *)(HEAP_AREA(area) + used_bytes[area])
			       : NULL;
	used_bytes[area] += memory ? size : 0;
	heap_unlock(HEAP_LOCK_OWN);
	return memory;
}

void *heap_own_allocate(uint64_t size)
{
	return area_allocate(HEAP_AREA_OWN, size);
}

// Locked pages cannot be discarded.
void heap_discard(uint64_t address, uint64_t size)
{
	int saved_errno = errno;
	if (madvise((void *)address, size, MADV_DONTNEED) != 0 && munlock((void *)address, size) == 0)
		madvise((void *)address, size, MADV_DONTNEED);
	errno = saved_errno;
}

uint64_t heap_slot_count(void)
{
	return slot_count;
}

uint64_t heap_get_page_span_bytes(void)
{
	return page_span_bytes;
}

static struct heap_span *span_at(uint32_t position)
{
	return &heap_spans[position - 1];
}

static uint32_t position_of(const struct heap_span *span)
{
	return (uint32_t)(span - heap_spans) + 1;
}

static uint64_t address_of(const struct heap_span *span)
{
	return HEAP_START + ((uint64_t)(span - heap_spans) << HEAP_SPAN_BITS);
}

// New address space, whose spans have no slots yet. Returns its start, or 0. It goes past the program's
// mappings in steps that double.
static uint64_t space_add(enum heap_span_kind kind, uint64_t size, uint64_t alignment)
{
	uint64_t offset = (heap_used_bytes + alignment - 1) & -alignment;
	for (uint64_t step = HUGE_PAGE_BYTES;; offset += step, step *= 2) {
		if (offset + size > HEAP_BYTES)
			return 0;
		if (heap_guard_span_map(kind, HEAP_START + offset, size))
			break;
		if (!heap_is_range_in_use(HEAP_START + offset, size))
			return 0;
	}
	if (!heap_area_grow(HEAP_AREA_SPANS,
			    ((offset + size) >> HEAP_SPAN_BITS) * sizeof(struct heap_span))) {
		arch_system_call(SYS_munmap, HEAP_START + offset, size, 0, 0, 0, 0);
		return 0;
	}
	if (offset > heap_used_bytes) // so that a walk over the spans crosses the gap in one step
		heap_span_of(HEAP_START + heap_used_bytes)->slot_bytes =
			offset - heap_used_bytes - PAGE_BYTES;
	heap_used_bytes = offset + size;
	return HEAP_START + offset;
}

static void push_span(typeof(&empty) list, struct heap_span *span)
{
	span->next = list->first;
	list->first = position_of(span);
	list->count++;
}

// NULL if `list` is empty.
static struct heap_span *pop_span(typeof(&empty) list)
{
	if (!list->count)
		return NULL;
	struct heap_span *span = span_at(list->first);
	list->first = span->next;
	list->count--;
	return span;
}

static struct heap_span *small_span_take(void)
{
	if (empty.count || discarded.count)
		return pop_span(&empty) ?: pop_span(&discarded);
	if (unmapped.count &&
	    heap_guard_span_map(HEAP_SPAN_SMALL, address_of(span_at(unmapped.first)), HEAP_SPAN_BYTES))
		return pop_span(&unmapped);
	if (batch_next == batch_end) {
		bool is_huge = small_bytes >= HUGE_FROM_BYTES + last_arena * ARENA_SLACK_BYTES &&
			       small_bytes < heap.address_limit_bytes / 2;
		uint64_t size = is_huge ? (small_bytes / 16 + HUGE_PAGE_BYTES) & -HUGE_PAGE_BYTES
					: 4 * HEAP_SPAN_BYTES,
			 start = space_add(HEAP_SPAN_SMALL, size,
					   is_huge ? HUGE_PAGE_BYTES : HEAP_SPAN_BYTES);
		if (!start)
			return NULL;
		if (is_huge)
			arch_system_call(SYS_madvise, start, size, MADV_HUGEPAGE, 0, 0, 0);
		batch_next = start;
		batch_end = start + size;
		small_bytes += size;
	}
	batch_next += HEAP_SPAN_BYTES;
	return heap_span_of(batch_next - HEAP_SPAN_BYTES);
}

static struct heap_span layout_of(uint32_t class)
{
	struct heap_span span = { .slot_bytes = heap_class_slot_bytes(class),
				  .class = (uint16_t)class,
				  .kind = (uint8_t)heap_class_kind(class) };
	bool is_small = span.kind == HEAP_SPAN_SMALL;
	span.fence_bytes = span.slot_bytes <= HEAP_TINY_BYTES ? HEAP_NARROW_FENCE : HEAP_WIDE_FENCE;
	span.start = is_small ? span.fence_bytes : PAGE_BYTES;
	span.tag_words = is_small ? 1 : HEAP_RUN_WORDS;
	span.reciprocal = span.slot_bytes < HEAP_SPAN_BYTES ? (UINT64_C(1) << 40) / span.slot_bytes + 1 : 0;
	span.slot_count = span.free_count =
		(uint16_t)max_u64((HEAP_SPAN_BYTES - span.start) / span.slot_bytes, 1);
	return span;
}

static void span_open(struct class *class, struct heap_span *span)
{
	span->previous = 0;
	span->next = class->first_open[span->arena];
	if (span->next)
		span_at(span->next)->previous = position_of(span);
	class->first_open[span->arena] = position_of(span);
}

static void span_close(struct class *class, const struct heap_span *span)
{
	*(span->previous ? &span_at(span->previous)->next : &class->first_open[span->arena]) = span->next;
	if (span->next)
		span_at(span->next)->previous = span->previous;
}

static uint32_t get_arena(uint32_t class_number)
{
	return class_number < HEAP_SMALL_CLASSES ? heap_self->arena : 0;
}

static void tags_spare(struct class *class, void *tags)
{
	*(void **)tags = class->spare_tags;
	class->spare_tags = tags;
}

static __attribute__((noinline)) bool span_add(uint32_t number, uint32_t arena)
{
	struct class *class = &classes[number];
	struct heap_span layout = layout_of(number), *span;
	uint64_t count = layout.slot_count, tag_words = count * layout.tag_words,
		 bit_words = (count + 63) / 64, length = heap_span_length(&layout);
	uint64_t *tags =
		class->spare_tags ?: area_allocate(HEAP_AREA_TAGS, (tag_words + bit_words) * sizeof(*tags));
	if (!tags)
		return false;
	if (class->spare_tags) {
		class->spare_tags = *(void **)tags;
		memset(tags, 0, tag_words * sizeof(*tags));
	}
	layout.arena = (uint8_t)arena;
	layout.tags = (_Atomic uint64_t *)tags;
	layout.free_bits = tags + tag_words;
	for (uint64_t word = 0; word < bit_words; word++)
		layout.free_bits[word] = UINT64_MAX >> excess_u64(64 * (word + 1), count);
	heap_lock(HEAP_LOCK_SPANS);
	if (layout.kind == HEAP_SPAN_SMALL) {
		last_arena = max_u64(last_arena, arena);
		span = small_span_take();
	} else {
		uint64_t start = space_add(layout.kind, length * HEAP_SPAN_BYTES, HEAP_SPAN_BYTES);
		span = start ? heap_span_of(start) : NULL;
		if (span && layout.kind != HEAP_SPAN_MAPPED)
			page_span_bytes += length * HEAP_SPAN_BYTES;
	}
	if (span) {
		// Those who take no lock see no slots until the rest is there.
		layout.start += address_of(span);
		layout.slot_count = 0;
		for (uint64_t i = 0; i < length; i++) {
			span[i] = layout;
			__atomic_store_n(&span[i].slot_count, (uint16_t)count, __ATOMIC_RELEASE);
		}
		slot_count += count;
		span_open(class, span);
	} else {
		tags_spare(class, tags);
	}
	heap_unlock(HEAP_LOCK_SPANS);
	return span;
}

bool heap_class_has_free_slot(uint32_t number)
{
	return classes[number].first_open[get_arena(number)];
}

// The lowest address comes last, to be used first.
uint32_t heap_slots_take(uint32_t number, uint64_t *slots, uint32_t count)
{
	struct class *class = &classes[number];
	uint32_t arena = get_arena(number);
	if (!class->first_open[arena] && !span_add(number, arena))
		return 0;
	struct heap_span *span = span_at(class->first_open[arena]);
	count = (uint32_t)min_u64(count, span->free_count);
	for (uint32_t word = 0, left = count; left; word++)
		for (uint64_t *bits = &span->free_bits[word]; *bits && left; *bits &= *bits - 1)
			slots[--left] = span->start +
					(64 * word + (unsigned)__builtin_ctzll(*bits)) * span->slot_bytes;
	span->free_count = (uint16_t)(span->free_count - count);
	if (!span->free_count)
		span_close(class, span);
	return count;
}

static __attribute__((noinline)) void span_give_up(struct class *class, struct heap_span *span)
{
	void *tags = (void *)span->tags;
	span_close(class, span);
	heap_lock(HEAP_LOCK_SPANS);
	slot_count -= span->slot_count;
	span->slot_count = 0;
	push_span(&empty, span);
	heap_unlock(HEAP_LOCK_SPANS);
	tags_spare(class, tags);
}

void heap_slots_give(uint32_t number, const uint64_t *slots, uint32_t count)
{
	struct class *class = &classes[number];
	for (uint32_t i = 0; i < count; i++) {
		struct heap_span *span = heap_span_of(slots[i]);
		uint64_t slot = heap_slot_number(span, slots[i]);
		span->free_bits[slot / 64] |= UINT64_C(1) << slot % 64;
		if (!span->free_count++)
			span_open(class, span);
		if (span->free_count == span->slot_count && span->kind == HEAP_SPAN_SMALL &&
		    (span->next || span->previous || span->slot_bytes > HEAP_TINY_BYTES))
			span_give_up(class, span);
	}
}

static void unmap_span(const struct heap_span *span)
{
	heap_guard_close(HEAP_SPAN_MAPPED, address_of(span), heap_span_length(span) * HEAP_SPAN_BYTES, false);
}

// Gives back the memory of the spans in `list` beyond `kept_count`, and under RLIMIT_AS their addresses too.
static void trim_span_list(typeof(&empty) list, uint32_t kept_count)
{
	bool should_unmap = heap.address_limit_bytes != RLIM_INFINITY;
	while (__atomic_load_n(&list->count, __ATOMIC_RELAXED) > kept_count) {
		heap_lock(HEAP_LOCK_SPANS);
		struct heap_span *span = pop_span(list);
		heap_unlock(HEAP_LOCK_SPANS);
		if (!span)
			return;
		if (should_unmap)
			unmap_span(span);
		else
			heap_discard(address_of(span), HEAP_SPAN_BYTES);
		heap_lock(HEAP_LOCK_SPANS);
		push_span(should_unmap ? &unmapped : &discarded, span);
		heap_unlock(HEAP_LOCK_SPANS);
	}
}

void heap_spans_trim(void)
{
	trim_span_list(&empty, KEPT_EMPTY_SPANS);
}

// Takes a span with only free slots out of use for good. Returns NULL if `class` has none.
static struct heap_span *retire_free_span(struct class *class)
{
	heap_lock(HEAP_LOCK_PAGES);
	uint32_t position = class->first_open[0];
	while (position && span_at(position)->free_count < span_at(position)->slot_count)
		position = span_at(position)->next;
	struct heap_span *span = position ? span_at(position) : NULL;
	if (span) {
		span_close(class, span);
		heap_lock(HEAP_LOCK_SPANS);
		slot_count -= span->slot_count;
		page_span_bytes -= heap_span_length(span) * HEAP_SPAN_BYTES;
		for (uint64_t i = 0; i < heap_span_length(span); i++)
			span[i].slot_count = 0;
		heap_unlock(HEAP_LOCK_SPANS);
	}
	heap_unlock(HEAP_LOCK_PAGES);
	return span;
}

void heap_spans_unmap_free(void)
{
	trim_span_list(&empty, 0);
	trim_span_list(&discarded, 0);
	for (uint32_t number = HEAP_SMALL_CLASSES; heap_class_kind(number) < HEAP_SPAN_STANDING; number++)
		for (const struct heap_span *span; (span = retire_free_span(&classes[number]));)
			unmap_span(span);
}
