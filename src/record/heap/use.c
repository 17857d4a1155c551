// The heap's size: over time, at its peak, and by site at the peak.
//
// Threads add their part in steps, so the peak is exact for one thread, and within a step for each other. To
// say who holds the peak takes a walk over every tag, which is made when the heap starts to fall from a new
// height.
#include "record/heap/heap.h"

#define STEP_SHARE 256
// The step starts at nothing and grows to this, so that a short run is seen in full.
#define MIN_STEP_BYTES 16384
#define STEP_GROWTH_BYTES 8
// A height is new if it is this share above the last that was walked; the second share for a large heap.
#define WALK_SHARE 100
#define LARGE_WALK_SHARE 20
#define LARGE_SLOT_COUNT 250000
// A process that runs out of memory is killed, so its main holders are sent as time passes, and as a large
// heap doubles.
#define MIN_SENDING_NS NS_PER_S
#define LARGE_BYTES (UINT64_C(16) << 20)
#define SENT_SHARE 500
#define RECORDS_PER_RUN 200
#define MIN_RECORD_NS (200 * NS_PER_US)

// These are under HEAP_LOCK_USE.
static uint64_t walked_bytes, start_ns, next_record_ns, sent_bytes, sent_ns;
static bool is_walking;
static struct spool_heap_use pending;
static _Atomic int64_t min_step_bytes;

// It holds a lock only to copy each span's description, so it does not stall the other threads.
static void holders_find(void)
{
	uint32_t site_count = __atomic_load_n(&heap.site_count, __ATOMIC_ACQUIRE);
	for (uint32_t id = 0; id < site_count; id++)
		heap_sites[id].peak_bytes = 0;
	struct heap_span span;
	for (uint64_t i = 0; i < heap_used_bytes >> HEAP_SPAN_BITS; i += heap_span_length(&span)) {
		heap_lock(HEAP_LOCK_SPANS);
		span = heap_spans[i];
		heap_unlock(HEAP_LOCK_SPANS);
		for (uint64_t number = 0; number < span.slot_count; number++) {
			struct heap_block block;
			heap_block_load(&block, &span, number);
			if (block.tag.state == HEAP_LIVE && block.tag.allocated_at < site_count)
				heap_sites[block.tag.allocated_at].peak_bytes += block.size;
		}
	}
}

static void write_pending_record(void *unused)
{
	heap_record_write(&pending.head);
}

// A record is sent only when the next is due, so that it ends with the last change before a quiet time.
static void height_note(uint64_t bytes, uint64_t highest, uint64_t now_ns)
{
	start_ns = start_ns ?: now_ns;
	sent_ns = sent_ns ?: now_ns;
	if (highest > heap.peak_bytes) {
		heap.peak_bytes = highest;
		heap.peak_ns = now_ns;
		heap_counters_publish_totals();
	}
	if (now_ns >= next_record_ns) {
		if (pending.head.type)
			heap_call_on_own_stack(write_pending_record, NULL);
		pending.highest_bytes = 0;
		next_record_ns = now_ns + max_u64((now_ns - start_ns) / RECORDS_PER_RUN, MIN_RECORD_NS);
	}
	pending = (struct spool_heap_use){ spool_head(SPOOL_HEAP_USE, sizeof(pending), (uint32_t)inside_pid,
						      now_ns),
					   bytes, max_u64(pending.highest_bytes, highest) };
}

static uint64_t positive(int64_t bytes)
{
	return bytes > 0 ? (uint64_t)bytes : 0;
}

struct holder_update {
	uint64_t bytes;
	bool should_walk, is_sending_due;
};

// Hold HEAP_LOCK_USE, which is dropped for the walk.
static void update_holders(void *argument)
{
	const struct holder_update *update = argument;
	if (update->should_walk) {
		is_walking = true;
		heap_unlock(HEAP_LOCK_USE);
		holders_find();
		heap_lock(HEAP_LOCK_USE);
		is_walking = false;
		walked_bytes = update->bytes;
	}
	if (update->is_sending_due && walked_bytes > sent_bytes) {
		heap_report_holders(walked_bytes / SENT_SHARE);
		sent_bytes = walked_bytes;
		sent_ns = pending.head.time_ns;
	}
}

void heap_use_settle(struct heap_thread *thread, uint64_t freed_bytes)
{
	int64_t before = atomic_fetch_add(&heap.live_bytes, thread->unsettled_bytes - (int64_t)freed_bytes);
	uint64_t bytes = positive(before + thread->unsettled_bytes),
		 highest = positive(before + thread->highest_bytes);
	thread->unsettled_bytes = thread->highest_bytes = 0;
	if (min_step_bytes < MIN_STEP_BYTES)
		min_step_bytes += STEP_GROWTH_BYTES;
	thread->step_bytes = (int64_t)max_u64(bytes / STEP_SHARE, (uint64_t)min_step_bytes);
	if (highest > heap.peak_bytes || freed_bytes > bytes / WALK_SHARE)
		heap_lock(HEAP_LOCK_USE);
	else if (!heap_lock_try(HEAP_LOCK_USE))
		return;
	uint64_t now_ns = clock_now_ns();
	height_note(excess_u64(bytes, freed_bytes), highest, now_ns);
	uint64_t share = heap_slot_count() < LARGE_SLOT_COUNT ? WALK_SHARE : LARGE_WALK_SHARE;
	bool is_due = now_ns > max_u64(sent_ns + (sent_ns - start_ns) / 8, sent_ns + MIN_SENDING_NS) ||
		      bytes > 2 * max_u64(sent_bytes, LARGE_BYTES);
	bool should_walk = (freed_bytes || is_due) && bytes > walked_bytes + walked_bytes / share;
	if (!is_walking && (should_walk || (is_due && walked_bytes > sent_bytes)))
		heap_call_on_own_stack(update_holders, &(struct holder_update){ bytes, should_walk, is_due });
	heap_unlock(HEAP_LOCK_USE);
}

uint64_t heap_use_now(void)
{
	return positive(heap.live_bytes + (heap_self ? heap_self->unsettled_bytes : 0));
}

void heap_use_after_fork(void)
{
	pending = (struct spool_heap_use){};
	heap.peak_bytes = walked_bytes = 0;
	is_walking = false;
	sent_bytes = positive(heap.live_bytes);
	start_ns = next_record_ns = sent_ns = 0;
}

void heap_use_finish(void)
{
	int64_t bytes = heap.live_bytes, rise = 0;
	for (const struct heap_thread *thread = heap.threads; thread; thread = thread->next) {
		bytes += thread->unsettled_bytes;
		rise = thread == heap_self ? thread->highest_bytes - thread->unsettled_bytes : rise;
	}
	height_note(positive(bytes), positive(bytes + rise), clock_now_ns());
	heap_record_write(&pending.head);
	if (positive(bytes) > walked_bytes || is_walking) {
		holders_find();
		walked_bytes = positive(bytes);
	}
}
