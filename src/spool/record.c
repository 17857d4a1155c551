#include "spool/record.h"

#include "spool/heap.h"

// A stack is a byte that says whether it is complete, then each frame as its signed distance from the
// one before, less one if that is not positive, and a 0.
void spool_stack_put(union spool_buffer *buffer, uint8_t *place, const struct stack *stack,
		     enum spool_type type, uint32_t tid, uint64_t time_ns)
{
	uint8_t *at = place + 1,
		*last = buffer->bytes + sizeof(*buffer) - VARINT_MAX_BYTES - sizeof(uint64_t);
	uint64_t previous = 0;
	uint32_t i = 0;
	for (; i < stack->count && at < last; i++) {
		uint64_t distance = stack->frames[i] - previous;
		at = sleb_put(at, (int64_t)(distance - ((int64_t)distance <= 0)));
		previous = stack->frames[i];
	}
	*place = stack->is_complete && i == stack->count;
	memset(at, 0, sizeof(uint64_t));
	buffer->head = spool_head(type, (size_t)(at + 1 - buffer->bytes), tid, time_ns);
}

struct cursor spool_record_rest(const struct spool_record *record, const void *place)
{
	return cursor_over(place, excess_u64((uintptr_t)record + record->size, (uintptr_t)place));
}

bool spool_stack_get(const struct spool_record *record, const uint8_t *place, struct stack *stack)
{
	struct cursor c = spool_record_rest(record, place);
	stack->is_complete = cursor_u8(&c);
	stack->count = 0;
	uint64_t frame = 0;
	for (int64_t distance; (distance = cursor_sleb(&c));) {
		if (stack->count == STACK_MAX_FRAMES)
			return false;
		frame += (uint64_t)(distance + (distance < 0));
		stack->frames[stack->count++] = frame;
	}
	return !c.overrun;
}

const char *spool_string_get(const struct spool_record *record, const char *place)
{
	struct cursor c = spool_record_rest(record, place);
	return cursor_string(&c);
}

// The merge adds these up, and takes them through doubles.
static bool is_in_range(const struct spool_record *record)
{
	const struct proc_usage *usage = &((const struct spool_usage *)record)->usage;
	uint64_t bits = record->time_ns;
	if (record->type == SPOOL_USAGE)
		bits |= usage->cpu_ns | usage->ready_ns | usage->switches | usage->faults |
			usage->read_bytes | usage->written_bytes;
	return bits < SPOOL_NUMBER_LIMIT;
}

const struct spool_record *spool_record_next(struct cursor *c)
{
	static const size_t fixed_size[SPOOL_TYPE_END] = {
		[SPOOL_FACT] = sizeof(struct spool_text),
		[SPOOL_NOTE] = sizeof(struct spool_text),
		[SPOOL_WINDOW] = sizeof(struct spool_window),
		[SPOOL_END] = sizeof(struct spool_end),
		[SPOOL_MODULE] = sizeof(struct spool_module),
		[SPOOL_THREAD] = sizeof(struct spool_thread),
		[SPOOL_SAMPLE] = sizeof(struct spool_sample),
		[SPOOL_USAGE] = sizeof(struct spool_usage),
		[SPOOL_OWN_READ] = sizeof(struct spool_own_read),
		[SPOOL_CRASH] = sizeof(struct spool_crash),
		[SPOOL_CPUS] = sizeof(struct spool_text),
		[SPOOL_LAUNCHER] = sizeof(struct spool_record),
		[SPOOL_MPI_COUNTER] = sizeof(struct spool_mpi_counter),
		[SPOOL_MPI_TOTALS] = sizeof(struct spool_mpi_totals),
		[SPOOL_HITS] = sizeof(struct spool_hits),
		[SPOOL_DETACHED] = sizeof(struct spool_detached),
		[SPOOL_CHECKSUM] = sizeof(struct spool_record) + sizeof(uint64_t),
		[SPOOL_HEAP_PROCESS] = sizeof(struct spool_heap_process),
		[SPOOL_HEAP_ERROR] = sizeof(struct spool_heap_error),
		[SPOOL_HEAP_SITE] = sizeof(struct spool_heap_site),
		[SPOOL_HEAP_USE] = sizeof(struct spool_heap_use),
		[SPOOL_HEAP_COUNTERS] = sizeof(struct spool_record) + 48,
		[SPOOL_HEAP_EXEC] = sizeof(struct spool_heap_exec),
	};
	const struct spool_record *record = cursor_take(c, sizeof(*record));
	if (!record || !record->type || record->type >= SPOOL_TYPE_END || record->size % 8 ||
	    record->size < fixed_size[record->type])
		return NULL;
	return cursor_take(c, record->size - sizeof(*record)) && is_in_range(record) ? record : NULL;
}
