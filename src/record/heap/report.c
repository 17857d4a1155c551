// The checker's records. An error goes out at once, so it survives whatever ends the process.
#include <sys/syscall.h>

#include "bare_call.h"
#include "record/heap/heap.h"

#define MAX_ERRORS 1024
// With more sites than this, those under a share of every total are cut to their innermost frames and joined.
#define MAX_WHOLE_SITES 4096
#define JOINED_FRAMES 3
#define FULL_POOL_NAPS 2000

struct known_error {
	struct spool_heap_error record;
	uint32_t site, allocated_at, freed_at;
	uint64_t total;
	uint64_t threads[4]; // that have been sent, by the remainder of their id
};

// These are under HEAP_LOCK_REPORT.
struct spool_capture heap_capture;
static struct spool_writer writer;
static struct known_error errors[MAX_ERRORS];
static uint32_t error_count;
static uint64_t lost_errors;

// Waits for room while Assay lives, and takes back the losses that were counted meanwhile.
static void write_locked(const struct spool_record *record)
{
	static bool has_given_up;
	if (heap.is_debugged)
		return;
	writer.pool = heap.pool;
	writer.tid = (uint32_t)inside_pid;
	for (int naps = 0; !spool_write(&writer, record) && !has_given_up; naps++) {
		has_given_up = naps == FULL_POOL_NAPS ||
			       arch_system_call(SYS_kill, heap.pool->observer_pid, 0, 0, 0, 0, 0) == -ESRCH;
		heap.pool->lost_records--;
		heap_nap(5000);
	}
}

void heap_record_write(const struct spool_record *record)
{
	bool has_lock = record == &heap_capture.buffer.head;
	if (!has_lock)
		heap_lock(HEAP_LOCK_REPORT);
	write_locked(record);
	if (!has_lock)
		heap_unlock(HEAP_LOCK_REPORT);
}

static void thread_send(void)
{
	struct spool_thread record = { spool_head(SPOOL_THREAD, sizeof(record), heap_own_tid(),
						  clock_now_ns()),
				       (uint32_t)inside_pid, .samples_itself = true };
	write_locked(&record.head);
}

// Adds a site's stack at `offset` in the record that is being built.
static void stack_put(size_t offset, uint32_t id, enum spool_type type, uint32_t tid)
{
	const struct heap_site *site = &heap_sites[id];
	heap_capture.stack.count = site->frame_count;
	heap_capture.stack.is_complete = site->is_complete;
	for (uint32_t i = 0; i < site->frame_count; i++)
		heap_capture.stack.frames[i] = site->frames[i];
	spool_stack_put(&heap_capture.buffer, heap_capture.buffer.bytes + offset, &heap_capture.stack, type,
			tid, clock_now_ns());
}

size_t heap_encode_site_stack(uint32_t id)
{
	stack_put(sizeof(struct spool_record), id, SPOOL_HEAP_COUNTERS, 0);
	return heap_capture.buffer.head.size - sizeof(struct spool_record);
}

static void error_send(struct known_error *known)
{
	struct spool_heap_error *record = (void *)&heap_capture.buffer;
	uint32_t tid = known->record.head.tid;
	*record = known->record;
	stack_put(offsetof(struct spool_heap_error, stack), known->site, SPOOL_HEAP_ERROR, tid);
	if (known->allocated_at)
		stack_put(record->allocated_at = record->head.size, known->allocated_at, SPOOL_HEAP_ERROR,
			  tid);
	if (known->freed_at)
		stack_put(record->freed_at = record->head.size, known->freed_at, SPOOL_HEAP_ERROR, tid);
	write_locked(&record->head);
	known->record.count = 0;
}

// Where late damage was noticed does not make it another error.
static struct known_error *known_find(const struct known_error *error)
{
	for (struct known_error *known = errors; known < errors + error_count; known++)
		if (known->record.fault == error->record.fault &&
		    known->record.finder == error->record.finder &&
		    known->record.is_write == error->record.is_write &&
		    known->allocated_at == error->allocated_at && known->freed_at == error->freed_at &&
		    (known->site == error->site || known->record.finder > HEAP_AT_FREE))
			return known;
	return error_count < MAX_ERRORS ? memcpy(&errors[error_count++], error, sizeof(*error)) : NULL;
}

void heap_report_at(const struct heap_error *error, uint32_t site)
{
	const struct heap_block *block = error->block;
	struct known_error fresh = { .site = site };
	fresh.record = (struct spool_heap_error){ .head.tid = heap_own_tid(),
						  .access_bytes = error->access_bytes,
						  .fault = (uint8_t)error->fault,
						  .finder = (uint8_t)error->finder,
						  .is_write = error->is_write };
	strncpy(fresh.record.function, error->function ?: "", sizeof(fresh.record.function) - 1);
	fresh.record.offset = (int64_t)(error->address - (block ? block->start : 0));
	if (block) {
		fresh.allocated_at = block->tag.allocated_at;
		fresh.freed_at = block->tag.state == HEAP_LIVE ? HEAP_NO_SITE : block->tag.freed_at;
		fresh.record.block_bytes = block->size;
		fresh.record.family = block->tag.family;
		fresh.record.has_block = true;
	}
	if (!heap.is_on && !fresh.allocated_at)
		return;
	heap_lock(HEAP_LOCK_REPORT);
	struct known_error *known = known_find(&fresh);
	lost_errors += !known;
	if (known) {
		uint32_t tid = known->record.head.tid = fresh.record.head.tid;
		uint64_t *threads = &known->threads[tid / 64 % COUNT_OF(known->threads)], bit = UINT64_C(1)
												<< tid % 64;
		if (!(*threads & bit))
			thread_send(); // it may be one that has never allocated
		known->record.count++;
		known->total++;
		if (!(known->total & (known->total - 1)) || !(*threads & bit))
			error_send(known);
		*threads |= bit;
	}
	if (heap.is_debugged && (!known || known->total == 1))
		heap_debugger_stop(error);
	heap_unlock(HEAP_LOCK_REPORT);
}

struct report_request {
	const struct heap_error *error;
	struct heap_call call;
};

static void run_report_request(void *argument)
{
	const struct report_request *request = argument;
	heap_report_at(request->error, request->call.sp ? heap_site_of_call(request->call) : HEAP_NO_SITE);
}

void heap_report(const struct heap_error *error, struct heap_call call)
{
	heap_call_on_own_stack(run_report_request, &(struct report_request){ error, call });
}

void heap_report_thread(void)
{
	heap_lock(HEAP_LOCK_REPORT);
	thread_send();
	heap_unlock(HEAP_LOCK_REPORT);
}

void heap_report_process(enum heap_state state, bool is_first)
{
	static char path[PATH_MAX];
	heap_lock(HEAP_LOCK_REPORT);
	if (!*path && readlink("/proc/self/exe", path, sizeof(path) - 1) < 0)
		*path = '\0';
	struct spool_heap_process *record = (void *)&heap_capture.buffer;
	*record = (struct spool_heap_process){ spool_head(SPOOL_HEAP_PROCESS,
							  sizeof(*record) + strlen(path) + 1,
							  (uint32_t)inside_pid, clock_now_ns()),
					       heap.peak_bytes,
					       heap.peak_ns,
					       heap.guarded_blocks,
					       heap.unguarded_blocks,
					       lost_errors,
					       heap.unchecked_blocks,
					       heap.failed_allocation_bytes,
					       heap.address_limit_bytes,
					       (uint8_t)state,
					       is_first,
					       heap.is_forked,
					       heap.lacks_operators,
					       heap.lacks_start };
	memcpy(record->path, path, strlen(path) + 1);
	write_locked(&record->head);
	if (state != HEAP_RUNNING)
		spool_writer_close(&writer);
	heap_unlock(HEAP_LOCK_REPORT);
}

void heap_report_after_fork(void)
{
	writer.chunk = NULL;
	error_count = 0;
	lost_errors = 0;
	heap.unchecked_blocks = heap.failed_allocation_bytes = 0;
}

static bool has_lost(const struct heap_loss *losses, uint32_t id)
{
	return losses && losses[id].blocks[0] + losses[id].blocks[1];
}

static void small_sites_join(const struct heap_loss *losses)
{
	struct heap_site sum = {};
	uint32_t count = heap.site_count, used_count = 0;
	for (const struct heap_site *site = heap_sites + heap.first_own_site; site < heap_sites + count;
	     site++) {
		used_count += site->allocations > 0;
		sum.allocations += site->allocations;
		sum.allocated_bytes += site->allocated_bytes;
		sum.peak_bytes += site->peak_bytes;
	}
	for (uint32_t id = heap.first_own_site; used_count > MAX_WHOLE_SITES && id < count; id++) {
		struct heap_site *site = &heap_sites[id];
		if (!site->allocations || site->frame_count <= JOINED_FRAMES || has_lost(losses, id) ||
		    site->allocations > sum.allocations / MAX_WHOLE_SITES ||
		    site->allocated_bytes > sum.allocated_bytes / MAX_WHOLE_SITES ||
		    site->peak_bytes > sum.peak_bytes / MAX_WHOLE_SITES)
			continue;
		struct heap_site *joined = &heap_sites[heap_site_intern(site->frames, JOINED_FRAMES, false)];
		joined->allocations += atomic_exchange(&site->allocations, 0);
		joined->allocated_bytes += atomic_exchange(&site->allocated_bytes, 0);
		joined->peak_bytes += site->peak_bytes;
		site->peak_bytes = 0;
	}
}

static void site_send(uint32_t id, const struct heap_loss *loss)
{
	struct heap_site *site = &heap_sites[id];
	struct spool_heap_site *record = (void *)&heap_capture.buffer;
	*record = (struct spool_heap_site){ .allocations = atomic_exchange(&site->allocations, 0),
					    .allocated_bytes = atomic_exchange(&site->allocated_bytes, 0),
					    .peak_bytes = site->peak_bytes };
	if (loss) {
		memcpy(record->lost_blocks, loss->blocks, sizeof(loss->blocks));
		memcpy(record->lost_bytes, loss->bytes, sizeof(loss->bytes));
		record->id = id;
		record->owner_site = loss->owner_site;
		heap_fortran_describe_stack(site, record);
	}
	if (!record->allocations && !record->peak_bytes && !loss)
		return;
	stack_put(offsetof(struct spool_heap_site, stack), id, SPOOL_HEAP_SITE, (uint32_t)inside_pid);
	write_locked(&record->head);
}

void heap_report_repeats(void)
{
	for (struct known_error *known = errors; known < errors + error_count; known++)
		if (known->record.count)
			error_send(known);
}

void heap_report_sites(const struct heap_loss *losses)
{
	uint32_t searched_count = heap.site_count;
	for (struct heap_thread *thread = heap.threads; thread; thread = thread->next)
		heap_memos_settle(thread);
	small_sites_join(losses);
	site_send(HEAP_NO_SITE, NULL);
	for (uint32_t id = heap.first_own_site; id < heap.site_count; id++)
		site_send(id, id < searched_count && has_lost(losses, id) ? &losses[id] : NULL);
}

void heap_report_holders(uint64_t least_bytes)
{
	heap_lock(HEAP_LOCK_SITES);
	heap_lock(HEAP_LOCK_REPORT);
	for (uint32_t id = heap.first_own_site; id < heap.site_count; id++)
		if (heap_sites[id].peak_bytes > least_bytes)
			site_send(id, NULL);
	heap_unlock(HEAP_LOCK_REPORT);
	heap_unlock(HEAP_LOCK_SITES);
	heap_report_process(HEAP_RUNNING, false);
}
