// Unwinding, and the table of distinct stacks.
#include <sys/mman.h>
#include <sys/syscall.h>

#include "bare_call.h"
#include "record/heap/memo.h"

#define MAX_SITES (1U << HEAP_SITE_BITS)
// When the table is nearly full, new stacks are cut short.
#define WHOLE_SITES (MAX_SITES / 8 * 7)
#define SHORT_FRAMES 2
#define USUAL_FRAMES 12
#define FIRST_INDEX_SLOTS 1024
#define OWN_MODULES 64
#define FIRST_MEMOS 512
#define MEMO_GROWTH 4
#define MAX_MEMOS 32768
#define MAX_GROWN_MEMOS 65536 // of all threads
#define INDEX_PER_MEMO 8
// A JIT compiler's frames have no unwind rules, and may differ at every call. Once walks have spent this many
// system calls, an allocation's stack ends at such a frame, with no scan for its caller.
#define MAX_COPIES_WITH_SCANS 100000

// Each entry is a site's id below the rest of its stack's hash.
#define site_index ((uint64_t *)HEAP_AREA(HEAP_AREA_SITE_INDEX))
static uint32_t index_slots;
#define stored_frames ((uint64_t *)HEAP_AREA(HEAP_AREA_FRAMES))
static uint64_t stored_frame_count;
// Modules that the system's package manager did not install.
static uint32_t own_modules[OWN_MODULES];
static _Atomic uint32_t own_module_count;

static void module_found(struct unwind_module *module, const struct unwind_module_name *name,
			 struct memory *memory, void *owner)
{
	module->id = spool_pool_module_id(heap.pool);
	heap_lock(HEAP_LOCK_REPORT);
	spool_capture_module(&heap_capture, module, name);
	heap_record_write(&heap_capture.buffer.head);
	heap_unlock(HEAP_LOCK_REPORT);
	if (name->path[0] == '/' && !heap_starts_with(name->path, "/usr/") &&
	    !heap_starts_with(name->path, "/lib"))
		own_modules[own_module_count++ % OWN_MODULES] = module->id;
	heap_targets_follow(module, name->path);
}

void heap_stacks_init(void)
{
	struct memory_own own;
	memory_own_init(&own);
	strcpy(heap.space.maps_path, "/proc/thread-self/maps");
	heap.space.module_found = module_found;
	heap.space.trusts_residents = true;
	unwind_space_scan(&heap.space, &own.memory);
}

void heap_memory_init(struct memory_own *own, uint64_t sp)
{
	memory_own_init(own);
	const struct heap_thread *thread = heap_self;
	if (thread &&
	    thread->stack_top - sp < thread->stack_bytes) { // not on a coroutine's stack, or a handler's
		own->memory.direct_start = sp;
		own->memory.direct_size = thread->stack_top - sp;
	}
}

static uint64_t hash_of(const uint64_t *frames, uint32_t count)
{
	uint64_t hash = 0;
	for (uint32_t i = 0; i < count; i++)
		hash = heap_mix(hash, frames[i]);
	return heap_mix(hash, count);
}

// Reading a site to compare its frames would miss the cache. Two stacks that share a hash are taken for one,
// and that happens to about one in a million million.
static uint64_t *index_find(uint64_t hash)
{
	for (uint64_t at = hash ^ hash >> HEAP_SITE_BITS;; at++) {
		uint64_t *slot = &site_index[at & (index_slots - 1)];
		if (!*slot || (*slot ^ hash) >> HEAP_SITE_BITS == 0)
			return slot;
	}
}

static bool index_rebuild(uint32_t slots)
{
	if (!heap_area_grow(HEAP_AREA_SITE_INDEX, slots * sizeof(*site_index)))
		return false;
	memset(site_index, 0, slots * sizeof(*site_index));
	index_slots = slots;
	for (uint32_t id = heap.first_own_site; id < heap.site_count; id++) {
		uint64_t hash = hash_of(heap_sites[id].frames, heap_sites[id].frame_count);
		*index_find(hash) = hash >> HEAP_SITE_BITS << HEAP_SITE_BITS | id;
	}
	return true;
}

// A child's blocks get new sites, which tells them from its parent's.
void heap_stacks_after_fork(void)
{
	heap.space.is_scanning = false;
	heap.code_version += UINT64_C(1) << 48;
	heap.first_own_site = heap.site_count;
	heap_sites[HEAP_NO_SITE].allocations = heap_sites[HEAP_NO_SITE].allocated_bytes = 0;
	index_slots = 0;
}

uint32_t heap_site_intern(const uint64_t *frames, uint32_t count, bool is_complete)
{
	uint64_t hash = hash_of(frames, count);
	if (heap.site_count - heap.first_own_site >= index_slots / 2 &&
	    !index_rebuild(index_slots ? 4 * index_slots : FIRST_INDEX_SLOTS))
		return HEAP_NO_SITE;
	uint64_t *slot = index_find(hash);
	if (*slot)
		return *slot & HEAP_SITE_MASK;
	if (heap.site_count >= WHOLE_SITES && count > SHORT_FRAMES)
		return heap_site_intern(frames, SHORT_FRAMES, false);
	if (heap.site_count == MAX_SITES ||
	    !heap_area_grow(HEAP_AREA_SITES, (heap.site_count + 1) * sizeof(struct heap_site)) ||
	    !heap_area_grow(HEAP_AREA_FRAMES, (stored_frame_count + count) * sizeof(*frames)))
		return HEAP_NO_SITE;
	struct heap_site *site = &heap_sites[heap.site_count];
	site->frames = heap_libc.memmove(stored_frames + stored_frame_count, frames, count * sizeof(*frames));
	stored_frame_count += count;
	site->frame_count = (uint8_t)count;
	site->is_complete = is_complete;
	*slot = hash >> HEAP_SITE_BITS << HEAP_SITE_BITS | heap.site_count;
	return heap.site_count++;
}

static bool is_own_frame(uint64_t frame)
{
	for (uint32_t i = 0; i < own_module_count && i < OWN_MODULES; i++)
		if (own_modules[i] == frame_module_id(frame))
			return true;
	return false;
}

static bool is_near_own_code(const struct unwind_trail *trail)
{
	return is_own_frame(trail->frames[0]) || (trail->frame_count > 1 && is_own_frame(trail->frames[1]));
}

// Reading /proc for a new library is a point of cancellation, and another thread may be doing it.
static void walk(struct unwind_trail *trail, const struct arch_regs *start, uint64_t fp_address,
		 uint32_t max_frames)
{
	static _Atomic uint64_t copy_count;
	int saved_errno = errno, cancel_state;
	pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
	for (int tries = 0; tries < 100; tries++) {
		struct memory_own own;
		struct arch_regs regs = *start;
		if (fp_address)
			heap_memory_init(&own,
					 min_u64(fp_address, regs.value[ARCH_REG_SP] - sizeof(uint64_t)));
		else // at a fault, the stack pointer may be past the stack's end
			memory_own_init(&own);
		if (fp_address && copy_count > MAX_COPIES_WITH_SCANS)
			own.memory.max_scan_bytes = 1;
		bool was_scanning = heap.space.is_scanning;
		unwind_trail(&heap.space, &own.memory, &regs, fp_address, max_frames, trail);
		if (own.memory.copy_count)
			copy_count += own.memory.copy_count;
		if (trail->is_complete || trail->frame_count == max_frames ||
		    !(was_scanning || heap.space.is_scanning))
			break;
		heap_nap(100);
	}
	pthread_setcancelstate(cancel_state, NULL);
	errno = saved_errno;
}

static uint32_t site_of(const struct unwind_trail *trail, bool *is_new)
{
	heap_lock(HEAP_LOCK_SITES);
	uint32_t count = heap.site_count,
		 site = heap_site_intern(trail->frames, trail->frame_count, trail->is_complete);
	heap_unlock(HEAP_LOCK_SITES);
	*is_new = site >= count;
	return site;
}

// A trail starts at a return address, and so in the byte before it.
uint32_t heap_site_of_regs(const struct arch_regs *regs)
{
	struct arch_regs after = *regs;
	struct unwind_trail trail;
	bool is_new;
	after.value[ARCH_REG_PC]++;
	walk(&trail, &after, 0, UNWIND_TRAIL_FRAMES);
	return site_of(&trail, &is_new);
}

static struct arch_regs regs_of(struct heap_call call)
{
	struct arch_regs regs = { .known = 1U << ARCH_REG_PC | 1U << ARCH_REG_SP | 1U << ARCH_REG_FP };
	regs.value[ARCH_REG_PC] = ((const uint64_t *)call.sp)[-1];
	regs.value[ARCH_REG_SP] = call.sp;
	regs.value[ARCH_REG_FP] = call.fp;
	return regs;
}

uint32_t heap_site_of_call(struct heap_call call)
{
	struct arch_regs regs = regs_of(call);
	regs.value[ARCH_REG_PC]--;
	return heap_site_of_regs(&regs);
}

static void memo_settle(struct heap_memo *memo)
{
	if (!memo->allocations)
		return;
	heap_sites[memo->site].allocations += memo->allocations;
	heap_sites[memo->site].allocated_bytes += memo->allocated_bytes;
	memo->allocations = memo->allocated_bytes = 0;
}

void heap_memos_settle(struct heap_thread *thread)
{
	memo_settle(&thread->unchecked);
	for (uint32_t i = 0; i < thread->memos.capacity && thread->memos.ring[i].site; i++)
		memo_settle(&thread->memos.ring[i]);
}

bool heap_memos_grow(struct heap_thread *thread)
{
	static _Atomic uint64_t grown_count;
	uint32_t capacity = thread->memos.capacity * MEMO_GROWTH ?: FIRST_MEMOS;
	if (capacity > MAX_MEMOS ||
	    (capacity > FIRST_MEMOS && atomic_fetch_add(&grown_count, capacity) + capacity > MAX_GROWN_MEMOS))
		return false;
	struct heap_memo *ring =
		heap_own_allocate(capacity * (sizeof(*ring) + INDEX_PER_MEMO * sizeof(uint16_t)));
	if (!ring)
		return false;
	heap_memos_settle(thread);
	uint64_t old = page_up((uint64_t)thread->memos.ring),
		 old_end = (uint64_t)thread->memos.index & -PAGE_BYTES;
	arch_system_call(SYS_madvise, old, old_end - old, MADV_DONTNEED, 0, 0, 0);
	thread->memos =
		(struct heap_memos){ ring, (uint16_t *)(ring + capacity),
				     (uint32_t)__builtin_clzll((uint64_t)capacity * INDEX_PER_MEMO - 1),
				     capacity };
	return true;
}

// The checks of a whole stack. The words of the call itself are not among them.
struct checks {
	uint64_t words[2 * UNWIND_TRAIL_FRAMES];
	uint32_t count;
	bool needs_fp;
};

// Returns false if a later call cannot be told by them.
static bool checks_make(struct checks *checks, const struct unwind_trail *trail, const struct heap_call *call)
{
	checks->count = 0;
	checks->needs_fp = false;
	for (const struct unwind_word *word = trail->words; word < trail->words + trail->word_count; word++) {
		uint64_t place = (word->address - call->sp) / sizeof(uint64_t) + 1;
		if (word->address == (uint64_t)&call->fp)
			checks->needs_fp = true;
		else if (word->address == call->sp - sizeof(uint64_t))
			continue; // it is in the key
		else if (place >> HEAP_CHECK_PLACE_BITS || word->value >> (64 - HEAP_CHECK_PLACE_BITS))
			return false;
		else
			checks->words[checks->count++] = word->value << HEAP_CHECK_PLACE_BITS | place;
	}
	return trail->is_repeatable;
}

// The memos that are replaced next, and the sites that their counts go to, have long left the cache.
static void memo_prefetch(const struct heap_memos *memos)
{
	const char *soon = (const char *)&memos->ring[(memos->next + 2) & (memos->capacity - 1)];
	for (size_t line = 0; line < 3; line++)
		__builtin_prefetch(soon + 64 * line, 1);
	uint32_t position = (memos->next + 1) & (memos->capacity - 1);
	if (memos->has_wrapped)
		__builtin_prefetch(&heap_sites[memos->ring[position].site].allocations, 1);
}

// The oldest memo, emptied. It stays the oldest until it is kept.
static struct heap_memo *memo_take(struct heap_thread *thread, uint32_t site)
{
	struct heap_memos *memos = &thread->memos;
	if (memos->next == memos->capacity && !heap_memos_grow(thread)) {
		memos->next = 0;
		memos->has_wrapped = true;
	}
	struct heap_memo *memo = &memos->ring[memos->next];
	memo_settle(memo);
	memo->key = 0;
	memo->site = site;
	return memo;
}

// Returns the last of the stack's memos.
static struct heap_memo *memos_keep(struct heap_thread *thread, uint64_t key, uint32_t site,
				    const struct checks *checks, uint32_t passed_count, uint64_t fp)
{
	for (uint32_t done = passed_count * HEAP_MEMO_CHECKS;;) {
		struct heap_memo *memo = memo_take(thread, site);
		uint32_t count = (uint32_t)min_u64(excess_u64(checks->count, done), HEAP_MEMO_CHECKS);
		memo->checks_fp = checks->needs_fp;
		memo->fp = fp;
		heap_libc.memmove(memo->checks, checks->words + done, count * sizeof(uint64_t));
		done += count;
		uint64_t link = done < checks->count ? (hash_of(checks->words, done) | UINT64_C(1) << 63) >>
							       HEAP_CHECK_PLACE_BITS << HEAP_CHECK_PLACE_BITS
						     : 0;
		memo->checks[count] = link;
		memo->key = key;
		*heap_memo_place(thread, key) = (uint16_t)thread->memos.next++;
		memo_prefetch(&thread->memos);
		if (!link)
			return memo;
		key = heap_mix(key, link);
	}
}

// Without optimization, a C++ container alone is a dozen calls deep. Such code keeps a frame pointer, and so
// its frames take two words each.
static void allocation_walk(struct unwind_trail *trail, const struct heap_call *call)
{
	struct arch_regs regs = regs_of(*call);
	walk(trail, &regs, (uint64_t)&call->fp, heap.settings.frame_count ?: USUAL_FRAMES);
	if (!heap.settings.frame_count && trail->frame_count == USUAL_FRAMES &&
	    trail->word_count >= USUAL_FRAMES * 3 / 2 && is_own_frame(trail->frames[USUAL_FRAMES - 1]))
		walk(trail, &regs, (uint64_t)&call->fp, UNWIND_TRAIL_FRAMES);
}

// It lies on the caller's stack, since a walk reads `call.fp` as a word of that stack.
struct memo_request {
	struct heap_call call;
	struct heap_thread *thread;
	uint64_t key;
	uint32_t passed_count;
	struct heap_memo *memo;
};

static void run_memo_request(void *argument)
{
	struct memo_request *request = argument;
	struct heap_thread *thread = request->thread;
	const struct heap_call *call = &request->call;
	struct unwind_trail trail;
	struct checks checks;
	bool is_new;
	allocation_walk(&trail, call);
	uint32_t site = site_of(&trail, &is_new);
	struct heap_memo *memo =
		checks_make(&checks, &trail, call)
			? memos_keep(thread, request->key, site, &checks, request->passed_count, call->fp)
			: memo_take(thread, site);
	// The first block from each stack of the user's is the sample most likely to show something new.
	bool is_guarded =
		heap.settings.level == HEAP_HIGH &&
		(!heap.settings.has_guarded_site || heap_targets_guard(trail.frames, trail.frame_count));
	memo->guarding = is_guarded ? HEAP_GUARD_ALWAYS
			 : is_new && heap.settings.level == HEAP_MEDIUM && is_near_own_code(&trail)
				 ? HEAP_GUARD_SAMPLE
				 : HEAP_GUARD_NEVER;
	memo->counter = heap_counters_get_for_site(thread, site, false);
	request->memo = memo;
}

struct heap_memo *heap_memo_make(struct heap_thread *thread, uint64_t key, uint32_t passed_count,
				 struct heap_call call)
{
	struct memo_request request = { call, thread, key, passed_count };
	heap_call_on_own_stack(run_memo_request, &request);
	return request.memo;
}
