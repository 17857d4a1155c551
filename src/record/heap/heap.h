// The library that `assay heap` preloads: an allocator that checks its blocks. blocks.h has their layout.
//
// Speed comes from doing nearly everything within the calling thread. It has its own free slots, its own
// quarantine, its own share of the heap's size, and its own memory of the stacks that it allocated from.
//
// A false error is worse than a missed one, and a correct program must behave as it does alone:
// - A damaged block is reported and left as it is, so the program reads back what it wrote.
// - When guards, mappings or memory for them run short, blocks get fences instead.
// - Only the fast paths run on the caller's stack, and they take less of it than glibc's allocator does.
// - A program with an allocator of its own keeps it, and is reported as not checked.
// - Pages go back through the C library's madvise() and munmap(), with no lock held. MPI hooks those to
//   keep its network registrations right, and the hooks allocate.
#pragma once

#include "record/heap/blocks.h"
#include "record/inside/inside.h"
#include "spool/capture.h"

#pragma GCC visibility push(hidden)

#define HEAP_CACHED_SLOTS 64
#define HEAP_MEMO_CHECKS 18
#define HEAP_NO_SITE 0 // checks were off

enum heap_mode {
	HEAP_UNSTARTED,
	HEAP_STARTING,
	HEAP_CHECKING,
	HEAP_FORWARDING, // to the allocator that the program would have had
};

// In the order in which they may be taken.
enum heap_lock {
	HEAP_LOCK_THREADS,
	HEAP_LOCK_USE,
	HEAP_LOCK_PAGES,
	HEAP_LOCK_CLASSES, // one for each small class
	HEAP_LOCK_SPANS = HEAP_LOCK_CLASSES + HEAP_SMALL_CLASSES,
	HEAP_LOCK_SITES,
	HEAP_LOCK_REPORT,
	HEAP_LOCK_OWN,
	HEAP_LOCK_COUNT,
};

enum heap_guarding {
	HEAP_GUARD_NEVER,
	HEAP_GUARD_SAMPLE,
	HEAP_GUARD_ALWAYS,
};

// The program's call of one of this library's functions. `sp` is the caller's stack pointer.
struct heap_call {
	uint64_t sp, fp;
};

// Only in the function that the program called.
#define HEAP_CALL \
	((struct heap_call){ (uint64_t)__builtin_dwarf_cfa(), *(const uint64_t *)__builtin_frame_address(0) })

struct heap_site_counter {
	alignas(4) uint16_t index;
	uint16_t thread_number;
};

// A distinct stack that allocated or freed.
struct heap_site {
	const uint64_t *frames;
	uint8_t frame_count;
	bool is_complete;
	uint16_t page_frees; // of its blocks with pages of their own, up to HEAP_BUSY_FREES
	_Atomic struct heap_site_counter counter; // the latest that a thread got for it
	_Atomic uint64_t allocations, allocated_bytes;
	uint64_t peak_bytes;
};

#define heap_sites ((struct heap_site *)HEAP_AREA(HEAP_AREA_SITES))

#define HEAP_BUSY_FREES 256

static inline bool heap_site_is_busy(uint32_t id)
{
	return heap_sites[id].page_frees == HEAP_BUSY_FREES;
}

// A thread's memory of a site: the words on its stack that tell it, and what it has allocated there.
struct heap_memo {
	alignas(64) uint64_t key;
	uint32_t site;
	uint8_t guarding; // enum heap_guarding, for the next block
	bool checks_fp;
	uint16_t counter; // the index of a `struct heap_counter`
	uint64_t allocations, allocated_bytes;
	uint64_t fp;
	uint64_t checks[HEAP_MEMO_CHECKS + 1]; // a value, above its place in words; 0 ends them
};

// It outlasts its thread, and goes to a later one as it is.
struct heap_thread {
	// The bytes that it has allocated and not yet added to the heap's size, and their highest.
	int64_t unsettled_bytes, highest_bytes, step_bytes;
	uint32_t until_chores, since_sample, first_samples, arena;
	uint16_t number, default_counter; // the second is for the stacks that have no counter
	uint64_t random;
	struct heap_memos {
		struct heap_memo *ring;
		uint16_t *index; // by the top bits of a key
		uint32_t index_shift, capacity, next;
		bool has_wrapped;
	} memos;
	struct heap_quarantine {
		uint64_t *slots;
		uint32_t first, count, mask;
		uint64_t bytes;
	} quarantine;
	struct heap_cache {
		uint32_t count, capacity;
		uint64_t slots[HEAP_CACHED_SLOTS];
	} caches[HEAP_SMALL_CLASSES];

	struct heap_thread *next;
	_Atomic uint32_t tid;
	uint64_t stack_top, stack_bytes;
	void *signal_stack;
	void *(*routine)(void *);
	void *argument;
	uint64_t seen_used_bytes;
	uint64_t expected_slot; // see heap_fault_expect()

	struct heap_memo unchecked; // counts the blocks that have no site
};

struct heap {
	_Atomic enum heap_mode mode;
	atomic_bool is_on, checks_calls; // the second for mem*() and str*()
	bool poisons, has_been_on, has_threads;
	uint64_t quarantine_share_bytes;
	_Atomic uint64_t code_version; // changes when a library goes
	char *counter_memory;
	struct heap_settings settings;
	struct spool_pool *pool;
	bool is_forked, is_debugged, lacks_operators, lacks_start;
	uint32_t site_count, first_own_site; // those before came from the parent process
	uint64_t fork_count;
	struct heap_thread *threads;
	uint64_t address_limit_bytes; // RLIMIT_AS
	uint64_t failed_allocation_bytes;
	atomic_bool has_protected_pages; // the program has called mprotect() on a block
	_Atomic uint64_t unchecked_blocks;
	atomic_bool has_unchecked_blocks; // also those of the parent process
	alignas(64) _Atomic int64_t live_bytes;
	uint64_t peak_bytes, peak_ns;
	_Atomic uint64_t guarded_blocks, unguarded_blocks;
	struct unwind_space space;
};

extern struct heap heap;
extern thread_local struct heap_thread *heap_self __attribute__((tls_model("initial-exec")));

// process.c
// Whether this library is the allocator. Starts it, if need be.
bool heap_start(void);
void heap_switch(bool is_on);
// Checks every block and reports the totals, as the process ends in this state. `regs` are the program's.
void heap_finish(enum heap_state state, const struct arch_regs *regs);
// After heap_finish() for an exec that failed.
void heap_resume(void);

// locks.c
void heap_lock(enum heap_lock lock);
bool heap_lock_try(enum heap_lock lock);
void heap_unlock(enum heap_lock lock);
bool heap_holds_a_lock(void);
// Until heap_unlock_all(), the calling thread passes every lock. Unless it `is_patient` it may give up, as
// when it is a signal's handler that has interrupted the holder.
bool heap_lock_all(bool is_patient);
void heap_unlock_all(void);
// Sleeps, keeping errno, and is no point of cancellation.
void heap_nap(uint64_t us);

// own_stack.c
// Calls `function` on a stack of the checker's, unless the thread is on one or none can be mapped.
void heap_call_on_own_stack(void (*function)(void *), void *argument);
// 0 if `sp` is not in one of those stacks.
uint64_t heap_get_own_stack_top(uint64_t sp);

// address_limit.c. Hold no lock.
void heap_address_limit_init(void);
void heap_read_address_limit(void);
// Under RLIMIT_AS, unmaps the memory that holds no live block, at the cost of the large blocks' quarantine.
void heap_release_address_space(void);
// A block from glibc's allocator, or NULL.
void *heap_allocate_unchecked(uint64_t size, uint64_t alignment, bool is_zeroed);
void heap_record_failed_allocation(uint64_t size);

static inline bool heap_is_unchecked_block(const void *pointer)
{
	return UNLIKELY(heap.has_unchecked_blocks) && !heap_owns_address((uint64_t)pointer);
}

// spans.c. These keep errno.
// Maps memory at exactly this address.
bool heap_map(uint64_t address, uint64_t size, int protection, int flags);
// The same for the checker's own memory, which mlockall() is not to make resident.
bool heap_map_unlocked(uint64_t address, uint64_t size);
// Whether any of these addresses is mapped.
bool heap_is_range_in_use(uint64_t address, uint64_t size);
// Makes the area at least this long. Each has a lock of its user's.
bool heap_area_grow(enum heap_area area, uint64_t size);
// Zeros that are never freed, or NULL.
void *heap_own_allocate(uint64_t size);
// Replaces pages by zeros that take no memory. Hold no lock.
void heap_discard(uint64_t address, uint64_t size);
// Move free slots out of a class, and back. Hold its lock. The first returns how many it could find.
uint32_t heap_slots_take(uint32_t class, uint64_t *slots, uint32_t count);
void heap_slots_give(uint32_t class, const uint64_t *slots, uint32_t count);
// Whether heap_slots_take() needs no new span. Hold the class's lock.
bool heap_class_has_free_slot(uint32_t class);
// Gives back the memory of empty spans. Hold no lock.
void heap_spans_trim(void);
// Unmaps every span that has no slot in use. Hold no lock.
void heap_spans_unmap_free(void);
// The address space of the spans for blocks with pages of their own, apart from HEAP_SPAN_MAPPED.
uint64_t heap_get_page_span_bytes(void);
uint64_t heap_slot_count(void);

// classes.c
uint64_t heap_class_slot_bytes(uint32_t class);
enum heap_span_kind heap_class_kind(uint32_t class);
// The class whose slots have room for `size` bytes, before their guard page.
uint32_t heap_page_class(enum heap_span_kind kind, uint64_t size);
uint32_t heap_small_class(uint64_t slot_bytes);

// allocate.c. `alignment` is a power of two, or 0 for the usual one.
void *heap_allocate(uint64_t size, uint64_t alignment, enum heap_family family, bool is_zeroed,
		    struct heap_call call);
void *heap_allocate_plainly(uint64_t size, enum heap_family family, struct heap_call call);
void heap_free(void *pointer, enum heap_family family, struct heap_call call);
void *heap_reallocate(void *pointer, uint64_t size, struct heap_call call);

// pages.c
struct heap_order {
	uint64_t size, alignment;
	union heap_tag tag;
	enum heap_guarding guarding;
	bool is_zeroed, may_grow;
};

// NULL if there is no memory; or no guard, for a block that a small slot can hold.
void *heap_pages_allocate(const struct heap_order *order, bool fits_small_slot);
// The block's tag is HEAP_FREED.
void heap_pages_free(struct heap_block *block, struct heap_call call);
// Changes a live block's size where it is, if there is room.
bool heap_pages_resize(struct heap_block *block, uint64_t size, union heap_tag tag);
// Moves a live block's pages into a new block, and returns that. The caller then frees `block`. Returns NULL,
// and changes nothing, if the kernel cannot move them.
void *heap_pages_remap(struct heap_block *block, const struct heap_order *order);
// Copies the start of a block that is about to be freed into the new block at `to`.
void heap_pages_move(uint64_t to, uint64_t from, uint64_t size);
// Empties the quarantine and the warm slots. Hold no lock.
void heap_pages_flush_freed(void);
// Gives back the memory of freed blocks, if keeping it would raise the peak. Hold no lock.
void heap_pages_trim(uint64_t coming_bytes);
bool heap_pages_should_trim(void);

// standing.c
bool heap_standing_fits(const struct heap_order *order);
// Whether it fits, and comes from a stack whose blocks are often freed.
bool heap_standing_suits(const struct heap_order *order);
// An open slot, or 0. Unless it `needs_rest`, it is one that exists, however lately it was freed.
uint64_t heap_standing_take(bool needs_rest);
// Hold HEAP_LOCK_PAGES for these. The second is for every block with pages of its own.
void heap_standing_give(const struct heap_block *block);
void heap_standing_count_free(void);

// guards.c. These keep errno.
void heap_guards_init(void);
void heap_guards_after_fork(void);
// Chooses how to guard a block, and spends what that takes. HEAP_SPAN_PLAIN if there is no guard for it.
enum heap_span_kind heap_guard_take(const struct heap_order *order, struct heap_run *run);
void heap_guard_return(enum heap_span_kind kind, const struct heap_run *run);
// Spends what a block of HEAP_SPAN_MAPPED takes.
void heap_guard_add_mapping(void);
// Whether there is time to guard a large block of a busy site, at the medium level.
bool heap_guard_is_affordable(uint64_t size);
bool heap_guard_has_marks(void);
// Spends for good what one more span of standing slots takes, if that can be spared.
bool heap_guard_stand(uint32_t span_count);
// As much of `wanted_bytes` as `ulimit -v` leaves for guards.
uint64_t heap_guard_address_room(uint64_t wanted_bytes);
// Maps a new span, with every page closed.
bool heap_guard_span_map(enum heap_span_kind kind, uint64_t address, uint64_t size);
// Standing slots are given whole, and their guards stay closed.
bool heap_guard_open(enum heap_span_kind kind, uint64_t address, uint64_t size);
// Opens any one page, to let a bad access through.
bool heap_guard_lift(enum heap_span_kind kind, uint64_t page);
// Unless it `keeps_contents`, the pages will be zeros. Hold no lock.
void heap_guard_close(enum heap_span_kind kind, uint64_t address, uint64_t size, bool keeps_contents);

// check.c
void heap_fences_lay(const struct heap_block *block);
// Reports the damage to the fences of a live block, or the poison of a freed one, if it has any.
void heap_block_check(const struct heap_block *block, enum heap_finder finder, struct heap_call call);
// Takes the damage in these addresses as reported.
void heap_damage_accept(uint64_t low, uint64_t high);
// Checks the next `slot_count` slots of the heap, round and round.
void heap_sweep(uint64_t slot_count, enum heap_finder finder, struct heap_call call);

// stacks.c
void heap_stacks_init(void);
void heap_stacks_after_fork(void);
// Gives the thread room for more memos, if there is any to spare. It forgets those that it had.
bool heap_memos_grow(struct heap_thread *thread);
// Moves the counts in the thread's memos to their sites.
void heap_memos_settle(struct heap_thread *thread);
// Unwinds, and remembers the stack under `key`. Its first `passed_count` memos are there already.
struct heap_memo *heap_memo_make(struct heap_thread *thread, uint64_t key, uint32_t passed_count,
				 struct heap_call call);

// Hold HEAP_LOCK_SITES. HEAP_NO_SITE if there is no room.
uint32_t heap_site_intern(const uint64_t *frames, uint32_t count, bool is_complete);
uint32_t heap_site_of_call(struct heap_call call);
uint32_t heap_site_of_regs(const struct arch_regs *regs);
// This process's memory, with the calling thread's stack from `sp` up known to be readable.
void heap_memory_init(struct memory_own *own, uint64_t sp);

// threads.c
// Gives the calling thread its `heap_self`. NULL if there is no memory.
struct heap_thread *heap_thread_adopt(void);
uint32_t heap_own_tid(void);
// 0 if `sp` is not in the calling thread's signal stack.
uint64_t heap_get_signal_stack_top(uint64_t sp);
void heap_threads_after_fork(void);
// Where threads have had their stacks. `top` is the thread's descriptor.
struct heap_stack {
	uint64_t low, top;
};
const struct heap_stack *heap_stacks_known(uint32_t *count);

// use.c
// Adds the thread's unsettled bytes to the heap's size, and takes off those of a block that is about to be
// freed.
void heap_use_settle(struct heap_thread *thread, uint64_t freed_bytes);
// Exact for one thread.
uint64_t heap_use_now(void);
void heap_use_after_fork(void);
// Hold every lock.
void heap_use_finish(void);

// counters.c
void heap_counters_init(void);
void heap_counters_after_fork(void);
void heap_counters_add_thread(struct heap_thread *thread);
// The index of the counter for the thread's allocations at the site `id`.
uint16_t heap_counters_get_for_site(const struct heap_thread *thread, uint32_t id, bool is_frequent);
// Copies the peak and the counts of guards.
void heap_counters_publish_totals(void);
void heap_counters_set_superseded(bool is_superseded);

// residency.c
struct heap_residency_query {
	int pagemap_fd; // may be -1
	void (*visit)(uint64_t low, uint64_t high, void *context);
	void *context;
};
// Visits at least the pages that are in memory or in swap. `low` and `high` are page-aligned. Hold every
// lock.
void heap_visit_touched_pages(const struct heap_residency_query *query, uint64_t low, uint64_t high);

// leaks.c
struct heap_loss {
	uint64_t blocks[2], bytes[2];
	uint32_t owner_site; // as in `struct spool_heap_site`
};
// What each site has lost, or NULL if that cannot be told. Hold every lock.
const struct heap_loss *heap_leaks_find(const struct arch_regs *regs);

// fortran.c
// What the main program's variables pointed to, if it is Fortran and has returned.
const uint64_t *heap_fortran_pointers(uint64_t *count);
bool heap_fortran_is_main_optimized(void);
// Sets the record's two depths.
void heap_fortran_describe_stack(const struct heap_site *site, struct spool_heap_site *record);

// world.c
struct heap_stopped {
	uint64_t descriptor, sp;
	uint64_t own_stack_top; // if `sp` is in a stack of the checker's, or else 0
	struct arch_regs regs;
	uint64_t vectors, vector_bytes; // where its vector registers were saved
	uint64_t signal_stack;		// the program's, to which only the kernel may have a pointer
	bool is_on_signal_stack;	// which may lie within its own, above frames that are in use
	bool is_unseen;			// it lives, and takes no signal
};
// Stops the other threads, and lists all. Returns NULL if one would not stop. `regs` are the caller's.
struct heap_stopped *heap_world_stop(const struct arch_regs *regs, uint32_t *count);
void heap_world_resume(void);

// report.c
struct heap_error {
	enum heap_fault fault;
	enum heap_finder finder;
	const struct heap_block *block; // may be NULL
	uint64_t address, access_bytes;
	bool is_write;
	const char *function;
};

void heap_report(const struct heap_error *error, struct heap_call call);
void heap_report_at(const struct heap_error *error, uint32_t site);
void heap_report_process(enum heap_state state, bool is_first);
void heap_report_thread(void);
// Hold every lock. `losses` may be NULL.
void heap_report_sites(const struct heap_loss *losses);
// Sends the sites that hold much of the peak so far, in case the process is killed.
void heap_report_holders(uint64_t least_bytes);
// Hold every lock.
void heap_report_repeats(void);
void heap_report_after_fork(void);
// Encodes a site's stack after the record header in `heap_capture`, and returns its size. Hold
// HEAP_LOCK_REPORT.
size_t heap_encode_site_stack(uint32_t id);
// Takes HEAP_LOCK_REPORT, unless the record is in `heap_capture`.
void heap_record_write(const struct spool_record *record);
// Room to build a record in. Hold HEAP_LOCK_REPORT.
extern struct spool_capture heap_capture;

// debugger.c
// The settings of a process that runs under a debugger, in a pool that nobody reads. NULL for any other.
struct spool_pool *heap_debugger_pool_make(void);
// Hold HEAP_LOCK_REPORT.
void heap_debugger_stop(const struct heap_error *error);

// exec.c
void heap_exec_init(void);

// faults.c
inside_fatal_watcher heap_fault_handle;
// The calling thread is about to make a bad access to the block, which has been reported.
void heap_fault_expect(const struct heap_block *block);
// Opens the closed pages of one slot, for an access by the kernel. Keeps
// errno.
void heap_open_guards(uint64_t address, uint64_t size);

// system_calls.c and system_call_buffers.c
// For a string that the kernel is about to read.
void heap_check_string_argument(const char *text, const char *function, struct heap_call call);
// After syscall() has failed with EFAULT.
void heap_check_faulted_system_call(long number, const uint64_t *arguments, struct heap_call call);

// detach.c
void heap_register_recorder(void);

// targets.c
// For a module that has just been announced: waits to hear what --start-at and --guard-at name in it.
void heap_targets_follow(const struct unwind_module *module, const char *path);
bool heap_targets_guard(const uint64_t *frames, uint32_t count);
// Looks for a new library, if the call is the loader's. Returns false once there is no function to wait for.
bool heap_targets_look(struct heap_call call);

// The functions that stand in for the C library's. These look up its own.
void heap_strings_init(void);
void heap_searches_init(void);
void heap_streams_init(void);
void heap_system_calls_init(void);
void heap_masks_init(void);
void heap_protection_init(void);
// The C library's own, which check nothing.
extern struct heap_libc {
	void *(*memset)(void *, int, size_t);
	void *(*memmove)(void *, const void *, size_t);
	int (*memcmp)(const void *, const void *, size_t);
} heap_libc;

static inline void heap_fill(uint64_t low, uint64_t high, uint8_t byte)
{
	heap_libc.memset((void *)low, byte, high - low);
}

static inline void heap_copy(uint64_t to, uint64_t from, uint64_t size)
{
	heap_libc.memmove((void *)to, (const void *)from, size);
}

static inline bool heap_starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

// The C library compares up to so many bytes by a masked load, which is very slow if it reaches a closed
// page.
#define HEAP_MASKED_BYTES 32
typedef uint64_t heap_loose_word __attribute__((aligned(1), may_alias));

// Whether every byte from `low` up to `high` is `byte`.
static inline bool heap_bytes_are(uint64_t low, uint64_t high, uint8_t byte)
{
	const uint8_t *first = (const uint8_t *)low;
	if (high > low + HEAP_MASKED_BYTES)
		return *first == byte && heap_libc.memcmp(first, first + 1, high - low - 1) == 0;
	uint64_t damage = 0;
	for (; low + sizeof(damage) <= high; low += sizeof(damage))
		damage |= *(const heap_loose_word *)low ^ HEAP_REPEATED(byte);
	for (; low < high; low++)
		damage |= *(const uint8_t *)low ^ byte;
	return !damage;
}

// Looks up the allocator that comes after this library.
void heap_allocator_keep(void);
// These call that allocator.
void *heap_allocate_in_libc(uint64_t size, uint64_t alignment, bool is_zeroed);
void heap_free_in_libc(void *pointer);
// This library's function in the place of one of those, or NULL.
const void *heap_allocator_own(const void *next);
// Whether a symbol is one of the operators that this library defines.
bool heap_operator_is_replaceable(const char *name);

// binding.c
// Whether the program defines a function ahead of this library; and the file of the definition after it.
bool heap_is_overridden(const char *name);
const char *heap_next_definer(const char *name);
// Whether the program's `operator new` and `operator delete` are all the usual ones.
bool heap_operators_are_usual(void);
// Makes the C library's names for its allocator lead here, even when they are looked up in that library
// first.
void heap_libc_rebind(void);

#pragma GCC visibility pop
