// From the MPI wrappers' counters to the spool. Records hold totals, not gains, so that whoever takes over
// from a killed observer can write them all again.
#include "arch/ticks.h"
#include "spool/file.h"

static void counter_describe(struct spool_file *spool, uint32_t id, const struct mpi_counter *counter)
{
	struct spool_mpi_counter record = { spool_head(SPOOL_MPI_COUNTER, sizeof(record), counter->tid, 0),
					    counter->site_frame,
					    id,
					    counter->key,
					    counter->function,
					    counter->subject,
					    counter->is_untimed };
	spool_file_add(spool, &record.head);
}

static void totals_end(struct spool_file *spool, union spool_buffer *buffer, uint8_t *end, uint64_t now_ns)
{
	memset(end, 0, sizeof(uint64_t));
	buffer->head = spool_head(SPOOL_MPI_TOTALS, (size_t)(end + 1 - buffer->bytes), 0, now_ns);
	spool_file_add(spool, &buffer->head);
}

void spool_file_add_traffic(struct spool_file *spool, bool is_baseline)
{
	const struct mpi_pool *shared = &spool->pool->mpi;
	if (!shared->counter_count)
		return;
	uint32_t count =
		(uint32_t)min_u64(MPI_SPARE_COUNTERS + (uint64_t)shared->counter_count, MPI_MAX_COUNTERS);
	while (spool->counter_sums.count < count)
		VEC_PUSH(spool->counter_sums, 0);
	uint64_t now_ns = clock_now_ns(), now_ticks = arch_ticks();
	double ns_per_tick = (double)(now_ns - spool->first_ns) / (double)(now_ticks - spool->first_ticks);
	union spool_buffer buffer;
	buffer.totals = (struct spool_mpi_totals){ .is_baseline = is_baseline };
	uint8_t *at = buffer.totals.rows;
	for (uint32_t id = shared->lacks_counters ? 0 : MPI_SPARE_COUNTERS; id < count; id++) {
		const struct mpi_counter *counter = &shared->counters[id];
		if (!counter->tid)
			continue;
		// In this order, a call that returns meanwhile is missed for now, and not taken twice.
		uint64_t calls = counter->count, first = counter->sent_bytes,
			 second = counter->received_bytes;
		bool is_timed = counter->subject == MPI_OF_CALLS;
		if (is_timed) {
			first += second ? excess_u64(now_ticks, second) : 0;
			second = 0;
		}
		// NOLINTNEXTLINE(*.ArrayBound): counter_sums has grown to `count` items
		uint64_t *known = &spool->counter_sums.at[id],
			 sum = (calls + first + second) << 1 | counter->is_untimed;
		if (sum == *known)
			continue;
		if (!*known || (sum ^ *known) & 1)
			counter_describe(spool, id, counter);
		*known = sum;
		if (at + 4 * VARINT_MAX_BYTES + sizeof(uint64_t) > buffer.bytes + sizeof(buffer)) {
			totals_end(spool, &buffer, at, now_ns);
			at = buffer.totals.rows;
		}
		at = sleb_put(sleb_put(at, id + 1), (int64_t)calls);
		at = sleb_put(
			sleb_put(at, (int64_t)(is_timed ? (uint64_t)((double)first * ns_per_tick) : first)),
			(int64_t)second);
	}
	totals_end(spool, &buffer, at, now_ns);
}
