// The pool that is shared with Assay, and the claiming of its areas (spool/counts.h).
//
// The whole pool would take 8 TB of addresses, which a program such as one built with ThreadSanitizer does
// not leave free. Areas are claimed from the lowest up, so only a prefix is mapped. When that is too short, a
// longer one is mapped elsewhere. The old one stays, so pointers into it remain valid.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "record/translator/translator.h"

#define FIRST_MAPPED_AREAS 32
// Assay may be stopped, or dead and not yet reaped.
#define BACKLOG_TIMEOUT_NS (2 * NS_PER_S)
#define CLAIM_TIMEOUT_NS (5 * NS_PER_S)

static bool is_assay_gone(void)
{
	return translator.shares_pid_namespace && SYS(kill, translator.pool->observer_pid, 0) == -ESRCH;
}

bool areas_is_being_read(void)
{
	return translator.pool->is_being_read && !is_assay_gone();
}

bool areas_is_watched(void)
{
	return !translator.pool->is_unwatched && !is_assay_gone();
}

// With an old size of 0, mremap(2) makes a second mapping of the same file, so no descriptor is needed.
static bool map_areas(uint32_t area_count)
{
	uint64_t size = area_count * COUNTS_AREA_BYTES;
	int64_t reserved = SYS(mmap, 0, size + TRACE_CHUNK_BYTES, PROT_NONE,
			       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	if (system_failed(reserved))
		return false;
	uint64_t aligned = ((uint64_t)reserved + TRACE_CHUNK_BYTES - 1) & -(uint64_t)TRACE_CHUNK_BYTES;
	if (system_failed(SYS(mremap, translator.pool, 0, size, MREMAP_MAYMOVE | MREMAP_FIXED, aligned)))
		return false;
	translator.pool = (struct counts_pool *)aligned;
	translator.mapped_area_count = area_count;
	return true;
}

void areas_open_pool(const char *subject)
{
	int64_t fd = SYS(open, translator.pool_path, O_RDWR | O_CLOEXEC);
	int64_t header = SYS(mmap, 0, sizeof(struct counts_pool), PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_NORESERVE, fd, 0);
	SYS(close, fd);
	if (system_failed(header))
		system_refuse(subject, "Assay cannot be reached");
	SYS(madvise, header, sizeof(struct counts_pool), MADV_DONTDUMP);
	struct counts_pool *pool = translator.pool = (struct counts_pool *)header;
	translator_traces = pool->settings.trace.has_accesses || pool->settings.trace.has_branches;
	struct stat pid_namespace = {};
	SYS(stat, "/proc/self/ns/pid", &pid_namespace);
	translator.shares_pid_namespace = pid_namespace.st_ino == pool->pid_namespace;
	if (pool->has_no_areas || !map_areas(FIRST_MAPPED_AREAS))
		system_refuse(
			subject,
			"counting needs terabytes of address space, though little memory. Lift the hard "
			"limits of `ulimit -v`, `ulimit -d` and `ulimit -f`");
	translator.process_area = areas_claim(0);
	if (!translator.process_area)
		system_refuse(subject, TOO_MANY_THREADS);
	translator.process = counts_area_at(translator.pool, translator.process_area);
	areas_publish(translator.process_area);
	// The program that this process ran before its exec is done with its areas.
	translator.pid = (int)SYS(getpid);
	for (struct counts_area *area = pool->areas; area <= &pool->areas[pool->areas_touched]; area++) {
		uint32_t live = COUNTS_LIVE;
		if (area != &pool->areas[translator.process_area] && area->state == live &&
		    area->pid == (uint32_t)translator.pid)
			atomic_compare_exchange_strong(&area->state, &live, COUNTS_DONE);
	}
}

static void limit_backlog(struct counts_pool *pool)
{
	uint32_t claim = pool->claims++;
	for (uint64_t deadline_ns = system_now_ns() + BACKLOG_TIMEOUT_NS;
	     (int32_t)(claim - pool->seen_claims) >= COUNTS_MAX_LEAD && areas_is_watched(); system_pause())
		if (system_now_ns() > deadline_ns)
			pool->seen_claims = claim;
}

// Areas are freed by Assay. If it is gone, nobody will read them, and any that is not in use will do.
static bool is_abandoned(const struct counts_area *area)
{
	return is_assay_gone() && (area->state == COUNTS_DONE ||
				   (area->state == COUNTS_LIVE && SYS(kill, area->pid, 0) == -ESRCH));
}

static void init_claimed_area(uint32_t id, uint32_t process_area)
{
	struct counts_pool *pool = translator.pool;
	struct counts_area *area = &pool->areas[id];
	area->process = process_area;
	area->part = area->source = area->epoch = area->pid = area->tid = 0;
	area->has_exited = false;
	area->start_ns = area->end_ns = system_now_ns();
	for (uint32_t touched = pool->areas_touched;
	     touched < id && !atomic_compare_exchange_weak(&pool->areas_touched, &touched, id);)
		;
}

uint32_t areas_claim(uint32_t process_area)
{
	limit_backlog(translator.pool);
	uint64_t deadline_ns = system_now_ns() + CLAIM_TIMEOUT_NS;
	for (bool is_retry = false; system_now_ns() < deadline_ns; is_retry = true, system_pause()) {
		for (uint32_t id = 1; id < COUNTS_MAX_AREAS; id++) {
			struct counts_area *area = &translator.pool->areas[id];
			uint32_t state = area->state;
			if (state != COUNTS_FREE && !(is_retry && is_abandoned(area)))
				continue;
			if (id >= translator.mapped_area_count &&
			    !map_areas((uint32_t)min_u64(2 * id, COUNTS_MAX_AREAS)))
				break;
			if (!atomic_compare_exchange_strong(&area->state, &state, COUNTS_CLAIMED))
				continue;
			if (state != COUNTS_FREE)
				SYS(madvise, counts_area_at(translator.pool, id), COUNTS_AREA_BYTES,
				    MADV_REMOVE);
			init_claimed_area(id, process_area);
			return id;
		}
	}
	return 0;
}

// In another PID namespace, an id means nothing to Assay, which then reads the area at the end.
void areas_publish(uint32_t id)
{
	struct counts_area *area = &translator.pool->areas[id];
	area->pid = translator.shares_pid_namespace ? (uint32_t)SYS(getpid) : 0;
	area->tid = (uint32_t)SYS(gettid);
	SYS(prctl, PR_GET_NAME, area->name);
	area->state = COUNTS_LIVE;
}
