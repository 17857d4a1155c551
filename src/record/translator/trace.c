// The translator's end of the ring.
#include "record/translator/trace.h"

#include <linux/futex.h>
#include <sys/mman.h>

#define PATIENCE_NS (100 * NS_PER_MS)

// Assay may not have replayed the fetches before a chunk.
void trace_begin(struct thread *thread)
{
	if (!translator_traces)
		return;
	thread->ring->end = (uint64_t)thread->ring->draft;
	memset(thread->newest_code, 0, sizeof(thread->newest_code));
}

static void assay_wake(struct trace_ring *ring)
{
	if (ring->assay_sleeps && atomic_exchange(&ring->assay_sleeps, 0))
		SYS(futex, &ring->assay_sleeps, FUTEX_WAKE, 1);
}

static uint32_t get_chunk_count(const struct thread *thread)
{
	return counts_ring_chunks(translator.pool, thread->area);
}

static bool has_room(const struct thread *thread)
{
	return thread->ring->produced - thread->ring->consumed < get_chunk_count(thread);
}

static bool is_answered(const struct thread *thread)
{
	return !thread->ring->request;
}

// Whoever waits may be holding the lock, so only the ring's own thread can sleep on its futex for long.
static void assay_await(const struct thread *thread, bool (*is_ready)(const struct thread *),
			uint64_t patience_ns)
{
	struct counts_pool *pool = translator.pool;
	struct trace_ring *ring = thread->ring;
	for (uint64_t end_ns = is_ready(thread) ? 0 : system_now_ns() + TRACE_YIELDING_NS;
	     !is_ready(thread) && !ring->assay_sleeps && system_now_ns() < end_ns;)
		SYS(sched_yield);
	while (!is_ready(thread) && !pool->is_unwatched) {
		struct timespec patience = timespec_from_ns(patience_ns);
		ring->program_sleeps = 1;
		assay_wake(ring);
		if (!is_ready(thread) &&
		    SYS(futex, &ring->program_sleeps, FUTEX_WAIT, 1, &patience) == -ETIMEDOUT &&
		    !areas_is_watched())
			pool->is_unwatched = true;
	}
}

void trace_flush(struct thread *thread)
{
	struct trace_ring *ring = thread->ring;
	uint32_t position = ring->produced % get_chunk_count(thread), size = ring->end % TRACE_CHUNK_BYTES;
	assay_await(thread, has_room, PATIENCE_NS);
	trace_begin(thread);
	if (translator.pool->is_unwatched)
		return;
	memcpy(ring->chunks[position], ring->draft, size);
	ring->heads[position] =
		(struct trace_chunk){ size, translator.pool->started_ns != 0, thread->counts->is_on };
	// A wake costs as much as a chunk, so each side lets the other sleep through half the ring.
	if (++ring->produced - ring->consumed >= get_chunk_count(thread) / 2)
		assay_wake(ring);
}

static void entry_add(struct thread *thread, uint64_t value, uint32_t tag)
{
	struct trace_ring *ring = &thread->counts->ring;
	*(struct trace_entry *)ring->end = (struct trace_entry){ value, { tag } };
	ring->end += sizeof(struct trace_entry);
}

void trace_resume(struct thread *thread)
{
	if (!translator_traces)
		return;
	if (thread->result_sp && thread->regs[RSP] > thread->result_sp) {
		uint64_t block;
		if (thread->regs[RSP] == thread->result_sp + 8 && !(int)thread->regs[RAX] &&
		    system_read_guest(&block, thread->result_at, sizeof(block)))
			entry_add(thread, block, TRACE_ALLOCATED);
		thread->result_sp = 0;
	}
	if (thread->counts->ring.end % TRACE_CHUNK_BYTES >= TRACE_FULL_BYTES)
		trace_flush(thread);
	entry_add(thread, 0, trace_tag(thread->counts->node / 8, TRACE_CONTEXT));
}

uint64_t trace_end_find(const struct thread *thread, uint64_t r11)
{
	uint64_t parked = thread->counts->ring.end;
	return (r11 ^ parked) < TRACE_CHUNK_BYTES ? r11 : parked;
}

// Such a store is REX.B, the opcode, a ModRM byte with r11 as its base, a displacement, and any immediate.
size_t trace_emulate_store(const struct thread *thread, const uint8_t *code, const uint64_t regs[16])
{
	if (!translator_traces || (regs[R11] ^ thread->counts->ring.end) >= TRACE_CHUNK_BYTES ||
	    (code[0] & 0xf3) != 0x41 || (code[1] != 0x89 && code[1] != 0xc7) || (code[2] & 7) != (R11 & 7))
		return 0;
	bool is_short = code[2] >> 6 == 1, has_immediate = code[1] == 0xc7;
	size_t size = is_short ? 4 : 7;
	int32_t displacement = code[3] < 0x80 ? code[3] : code[3] - 0x100, immediate;
	if (!is_short)
		memcpy(&displacement, code + 3, sizeof(displacement));
	memcpy(&immediate, code + size, sizeof(immediate));
	uint64_t value = has_immediate ? (uint64_t)immediate : regs[(code[0] & 4) << 1 | (code[2] >> 3 & 7)];
	memcpy((char *)regs[R11] + displacement, &value, code[0] & 8 ? 8 : 4);
	return size + (has_immediate ? sizeof(immediate) : 0);
}

void trace_mapping(struct thread *thread, uint64_t start, uint64_t size, enum trace_mapping kind)
{
	if (!translator.pool->settings.trace.has_memory)
		return;
	entry_add(thread, start, TRACE_MAPPING);
	entry_add(thread, size, kind);
}

static enum trace_mapping mapping_kind(uint64_t flags)
{
	if (flags & MAP_DENYWRITE)
		return TRACE_MAPS_MODULE;
	if (flags & (MAP_STACK | MAP_GROWSDOWN))
		return TRACE_MAPS_STACK;
	return !(flags & MAP_ANONYMOUS) ? TRACE_MAPS_FILE
	       : flags & MAP_FIXED	? TRACE_MAPS_MORE
					: TRACE_MAPS_MEMORY;
}

void trace_system_call(struct thread *thread, int64_t result)
{
	static uint64_t known_break = BREAK_BASE;
	const uint64_t *regs = thread->regs;
	if (!translator.pool->settings.trace.has_memory || system_failed(result))
		return;
	if (regs[RAX] == SYS_mmap) {
		trace_mapping(thread, (uint64_t)result, regs[RSI], mapping_kind(regs[R10]));
		if (regs[R10] & MAP_HUGETLB)
			trace_mapping(thread, (uint64_t)result, regs[RSI], TRACE_WANTS_HUGE_PAGES);
	} else if (regs[RAX] == SYS_mremap) {
		trace_mapping(thread, (uint64_t)result, regs[RDX],
			      TRACE_MAPS_FILE); // as its pages are not new
	} else if (regs[RAX] == SYS_brk) {
		trace_mapping(thread, known_break, excess_u64((uint64_t)result, known_break),
			      TRACE_MAPS_MORE);
		known_break = (uint64_t)result;
	} else if (regs[RAX] == SYS_madvise && (regs[RDX] == MADV_HUGEPAGE || regs[RDX] == MADV_NOHUGEPAGE)) {
		trace_mapping(thread, regs[RDI], regs[RSI],
			      regs[RDX] == MADV_HUGEPAGE ? TRACE_WANTS_HUGE_PAGES : TRACE_WANTS_SMALL_PAGES);
	} else if (regs[RAX] == SYS_futex || regs[RAX] == SYS_clone) {
		// Other threads may be about to use what this one has allocated.
		trace_flush(thread);
		assay_wake(thread->ring);
	}
}

void trace_hand_over(struct thread *thread, uint32_t area, bool wants_all)
{
	if (!translator_traces)
		return;
	struct trace_ring *ring = thread->ring;
	if (thread == thread_self())
		trace_flush(thread);
	ring->request_at = ring->produced;
	ring->wants_all = wants_all;
	ring->request = area;
	assay_await(thread, is_answered, NS_PER_MS);
}
