// The functions that the program calls in MPI's place.
#include <stdio.h>
#include <sys/syscall.h>
#include <unwind.h>

#include "record/mpi/wrapper.h"

#define REGISTER_WORDS 6
// Fortran adds the error code, and the lengths of up to two strings.
#define FORTRAN_EXTRA_WORDS 3
// Programs poll by the hundred million, and reading the clock costs more than the poll. After this many from
// one site, they are counted but not timed.
#define TIMED_POLLS 65536
#define MIN_YIELD_NS (100 * NS_PER_US) // a shorter one found nothing else to run
#define POLL_SLOTS 32
#define MAX_POLLED_BYTES 256 // of handles
#define MPI_FAILURE 16	     // a valid error code in every MPI

// The arguments that are on the stack, or would be.
struct rest {
	word at[MPI_MAX_WORDS - REGISTER_WORDS];
};

// Volatile copies of these keep a short loop from becoming a call of memcpy().
typedef uint64_t eight_bytes __attribute__((aligned(4), may_alias));
typedef uint32_t sixteen_bytes __attribute__((vector_size(16), aligned(4), may_alias));

struct entry {
	const char *name;
	uint16_t function;
	uint8_t word_count, shape, form;
	bool is_large, is_fortran;
};

// One block, so that a poll finds all of it from one address.
static thread_local __attribute__((tls_model("initial-exec"))) struct {
	// The outermost wrapper that the thread is in.
	struct {
		uintptr_t frame; // or 0. After a longjmp, it is below the stack's top
		struct mpi_site site;
		struct mpi_counter *counter;
		bool awaits_c; // it is Fortran's, and its data has not been measured
	} outer;
	// The sites that take the short way, for each of the three functions.
	uint64_t poll_addresses[3 * POLL_SLOTS];
	_Atomic uint64_t *poll_counts[3 * POLL_SLOTS];
	// Of the poll in hand.
	alignas(16) volatile uint32_t handles[MAX_POLLED_BYTES / sizeof(uint32_t)];
	word status[MPI_MAX_STATUS_BYTES / sizeof(word)];
	uint64_t entered_ticks;
} own;

bool mpi_is_in_call(void)
{
	return own.outer.frame;
}

// Returns false if there are none, or too many.
static inline bool handles_keep(const char *given, size_t bytes)
{
	if (LIKELY(bytes == sizeof(uint64_t))) {
		*(volatile eight_bytes *)own.handles = *(const eight_bytes *)given;
	} else if (bytes - 1 >= sizeof(own.handles)) {
		return false;
	} else if (bytes % sizeof(sixteen_bytes) == 0) {
		for (size_t i = 0; i < bytes / sizeof(sixteen_bytes); i++)
			((volatile sixteen_bytes *)own.handles)[i] = ((const sixteen_bytes *)given)[i];
	} else {
		for (size_t i = 0; i < bytes / sizeof(uint32_t); i++)
			own.handles[i] = ((const uint32_t *)given)[i];
	}
	return true;
}

static inline bool is_poll(enum mpi_shape shape)
{
	return shape == SHAPE_IPROBE || shape == SHAPE_TEST || shape == SHAPE_TESTANY;
}

static inline size_t poll_slot(enum mpi_shape shape, uint64_t address)
{
	return address / 8 % POLL_SLOTS + POLL_SLOTS * (shape == SHAPE_TEST	 ? 1U
							: shape == SHAPE_TESTANY ? 2U
										 : 0);
}

static inline word invoke(void *function, const struct entry *entry, const word *a)
{
	if (entry->word_count <= REGISTER_WORDS)
		return ((word (*)(word, word, word, word, word, word))function)(a[0], a[1], a[2], a[3], a[4],
										a[5]);
	return ((word (*)(word, word, word, word, word, word, struct rest))function)(
		a[0], a[1], a[2], a[3], a[4], a[5], *(const struct rest *)(a + REGISTER_WORDS));
}

// Some networks' drivers fail if a signal arrives while they start.
static word invoke_init(void *function, const struct entry *entry, struct mpi_call *call)
{
	uint64_t paused_cpu_ns = sampler_pause();
	word result = invoke(function, entry, call->argument);
	sampler_resume(paused_cpu_ns);
	if (!(int)result)
		mpi_library_started();
	return result;
}

static __attribute__((noinline)) word invoke_spawn(void *function, const struct entry *entry,
						   struct mpi_call *call)
{
	struct mpi_spawn spawn;
	mpi_spawn_rewrite(call, &spawn);
	word result = invoke(function, entry, call->argument);
	mpi_spawn_deinit(&spawn);
	return result;
}

static word invoke_on_requests(void *function, const struct entry *entry, struct mpi_call *call)
{
	struct mpi_requests kept;
	bool is_followed = mpi_requests_before(call, &kept);
	word result = invoke(function, entry, call->argument);
	if (is_followed)
		mpi_requests_after(call, &kept, !(int)result);
	return result;
}

static inline word invoke_measured(void *function, const struct entry *entry, struct mpi_call *call)
{
	if (UNLIKELY(entry->shape == SHAPE_INIT))
		return invoke_init(function, entry, call);
	if (UNLIKELY(!mpi_library.is_known))
		return invoke(function, entry, call->argument);
	if (entry->shape >= SHAPE_START && entry->shape < SHAPE_SEND)
		return invoke_on_requests(function, entry, call);
	if (UNLIKELY(entry->shape == SHAPE_SPAWN))
		return invoke_spawn(function, entry, call);
	word status[MPI_MAX_STATUS_BYTES / sizeof(word)],
		*last = &call->argument[excess_u64(entry->word_count, 1)];
	if (entry->form == FORM_STATUS && *last == mpi_library.abi.status_ignore)
		*last = (word)status;
	word result = invoke(function, entry, call->argument);
	if ((int)result || (entry->shape < SHAPE_SEND && entry->form == FORM_BLOCKING))
		return result;
	struct mpi_volume volume = mpi_volume_of(call, entry->form);
	if (entry->form == FORM_STATUS)
		mpi_volume_settle(&volume, *last);
	if (entry->form != FORM_PERSISTENT)
		mpi_counters_add_volume(call->site, &volume);
	if (entry->form >= FORM_NONBLOCKING)
		mpi_request_add(call, mpi_handle_at(*last, 0), &volume, entry->form == FORM_PERSISTENT);
	return result;
}

static word invoke_pending(void *function, const struct entry *entry, struct mpi_call *call)
{
	if (!mpi_library.has_world) {
		word result = invoke(function, entry, call->argument);
		if (!(int)result && entry->shape == SHAPE_INIT) {
			mpi_library_started();
			mpi_queue_started();
		}
		return result;
	}
	mpi_queue_enter(call, entry->form, entry->word_count);
	word result = entry->shape >= SHAPE_START && entry->shape < SHAPE_SEND
			      ? invoke_on_requests(function, entry, call)
			      : invoke(function, entry, call->argument);
	mpi_queue_leave(call, entry->form, entry->word_count, !(int)result);
	return result;
}

// Under a debugger, nothing is counted. As in wrap(), the outermost wrapper gives the site and the C one the
// arguments.
static __attribute__((noinline)) word invoke_queued(void *function, const struct entry *entry,
						    struct mpi_call *call, bool is_inner)
{
	if (!is_inner) {
		own.outer.frame = (uintptr_t)call;
		own.outer.site = (struct mpi_site){ call->site.address, entry->function };
	}
	own.outer.awaits_c = entry->is_fortran;
	call->site = own.outer.site;
	call->shape = entry->shape;
	call->is_large = entry->is_large;
	word result = entry->is_fortran ? invoke(function, entry, call->argument)
					: invoke_pending(function, entry, call);
	if (!is_inner)
		own.outer.frame = 0;
	own.outer.awaits_c = false;
	return result;
}

static __attribute__((noinline)) void *definition_find(const struct entry *entry)
{
	int saved_errno = errno;
	sampler_start();
	mpi_absent_hide();
	void *function = mpi_library_symbol(entry->name);
	if (!function)
		dprintf(STDERR_FILENO, "assay: the program called %s, which its MPI lacks\n", entry->name);
	else if (sampler.pool || mpi_queue_start())
		mpi_library_detect();
	errno = saved_errno;
	return function;
}

// The personality of wrap()'s frame. Unlike a cleanup, it needs none of the compiler's libraries.
static __attribute__((used)) _Unwind_Reason_Code exception_passes(int version, _Unwind_Action actions)
{
	if (actions & _UA_CLEANUP_PHASE && own.outer.frame) {
		if (own.outer.counter)
			own.outer.counter->entered_ticks = 0;
		own.outer.frame = 0;
	}
	return _URC_CONTINUE_UNWIND;
}

static __attribute__((noinline)) word wrap(const struct entry *entry, void *_Atomic *definition,
					   struct mpi_call *call, const struct rest *rest)
{
	__asm__(".cfi_personality 0x1b, exception_passes"); // a 4-byte offset
	void *function = *definition;
	if (UNLIKELY(!function))
		*definition = function = definition_find(entry);
	if (UNLIKELY(!function))
		return MPI_FAILURE;
	for (unsigned i = REGISTER_WORDS; i < entry->word_count; i++)
		call->argument[i] = ((const volatile word *)rest->at)[i - REGISTER_WORDS];
	if (UNLIKELY(entry->shape == SHAPE_GROUP_FREE))
		mpi_groups_forget();
	// Handlers of errors and signals abort from inside another call.
	bool is_inner = (uintptr_t)call < own.outer.frame && (entry->function != MPI_FUNCTION_Abort ||
							      own.outer.site.function == MPI_FUNCTION_Abort);
	if (is_inner &&
	    (!own.outer.awaits_c || entry->is_fortran || entry->function != own.outer.site.function))
		return invoke(function, entry, call->argument);
	if (UNLIKELY(!sampler.pool))
		return mpi_queue_is_kept() ? invoke_queued(function, entry, call, is_inner)
					   : invoke(function, entry, call->argument);

	struct mpi_counter *counter = NULL;
	struct mpi_site site =
		is_inner ? own.outer.site : (struct mpi_site){ call->site.address, entry->function };
	if (!is_inner) {
		if (UNLIKELY(own.outer.frame) && own.outer.counter)
			own.outer.counter->entered_ticks = 0;
		own.outer.frame = (uintptr_t)call;
		own.outer.site = site;
		own.outer.counter = counter = mpi_counter_of_calls(site);
		mpi_counter_add(counter, &counter->count, 1);
	}
	own.outer.awaits_c = entry->is_fortran;
	call->site = site;
	call->shape = entry->shape;
	call->is_large = entry->is_large;
	call->entered_ticks = arch_ticks();
	if (counter && LIKELY(!counter->is_spare))
		atomic_store_explicit(&counter->entered_ticks, call->entered_ticks, memory_order_release);
	word result = entry->is_fortran ? invoke(function, entry, call->argument)
					: invoke_measured(function, entry, call);
	if (counter) {
		atomic_store_explicit(&counter->entered_ticks, 0, memory_order_release);
		mpi_counter_add(counter, &counter->ticks, excess_u64(arch_ticks(), call->entered_ticks));
		own.outer.frame = 0;
		own.outer.awaits_c = false;
	}
	if (counter && is_poll(entry->shape) && UNLIKELY(counter->count >= TIMED_POLLS) &&
	    !entry->is_fortran && !counter->is_spare && sampler_self && mpi_library.is_known) {
		counter->is_untimed = true;
		own.poll_addresses[poll_slot(entry->shape, call->site.address)] = call->site.address;
		own.poll_counts[poll_slot(entry->shape, call->site.address)] = &counter->count;
	}
	return result;
}

// All its arguments must go in registers. A tail call would put others in `rest`, which the caller never
// gave.
static __attribute__((noinline)) word wrap_poll(const struct entry *entry, void *_Atomic *definition,
						uint64_t address, const word a[REGISTER_WORDS])
{
	struct mpi_call call;
	memcpy(call.argument, a, sizeof(word[REGISTER_WORDS]));
	call.site.address = address;
	return wrap(entry, definition, &call, NULL);
}

static __attribute__((noinline)) void poll_completed(int position, word status)
{
	if (position >= 0)
		mpi_request_completed(mpi_handle_at((word)own.handles, (size_t)position), status,
				      own.entered_ticks);
}

// The short way, for a site that polls without pause. Every instruction here shows in such a program's time.
static inline __attribute__((always_inline)) word poll(const struct entry *entry, void *_Atomic *definition,
						       uint64_t address, word a, word b, word c, word d,
						       word e)
{
	size_t slot = poll_slot(entry->shape, address);
	bool is_any = entry->shape == SHAPE_TESTANY, is_probe = entry->shape == SHAPE_IPROBE;
	const char *given = (const char *)(is_any ? b : a);
	size_t bytes = (is_any ? (size_t)(uint32_t)a : !is_probe) * mpi_library.abi.handle_bytes;
	word (*function)(word, word, word, word, word) =
		atomic_load_explicit(definition, memory_order_relaxed);
	if (UNLIKELY(own.poll_addresses[slot] != address || own.outer.frame || !function ||
		     (!is_probe && (!given || !handles_keep(given, bytes)))))
		return wrap_poll(entry, definition, address, (word[]){ a, b, c, d, e, 0 });
	word *status = is_any ? &e : &c;
	if (!is_probe) {
		*status = *status == mpi_library.abi.status_ignore ? (word)own.status : *status;
		if (UNLIKELY(mpi_library.is_threaded))
			own.entered_ticks = arch_ticks();
	}
	_Atomic uint64_t *count = own.poll_counts[slot];
	atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + 1,
			      memory_order_relaxed);
	own.outer.frame = (uintptr_t)__builtin_dwarf_cfa();
	word result = function(a, b, c, d, e);
	own.outer.frame = 0;
	if (UNLIKELY(!is_probe && !(int)result && *(const int *)(is_any ? d : b))) {
		poll_completed(is_any ? *(const int *)c : 0, *status);
		return 0;
	}
	return result;
}

// Where CPUs are shared, MPI waits by yielding. That takes too little CPU time to be sampled.
INSIDE_EXPORT int sched_yield(void)
{
	static thread_local __attribute__((tls_model("initial-exec"))) uint64_t lost_ns;
	if (!own.outer.frame || !sampler_self)
		return (int)syscall(SYS_sched_yield);
	uint64_t start_ns = clock_now_ns();
	int result = (int)syscall(SYS_sched_yield);
	uint64_t length_ns = clock_now_ns() - start_ns;
	lost_ns += length_ns >= MIN_YIELD_NS ? length_ns : 0;
	if (lost_ns >= sampler.pool->settings.interval_ns) {
		sampler_yield_report(lost_ns);
		lost_ns = 0;
	}
	return result;
}

// Each has a frame of its own, which names it in samples.
#define ENTRY(symbol, name, words, shape, form, is_large, is_fortran) \
	INSIDE_EXPORT word symbol(word a, word b, word c, word d, word e, word f, struct rest rest); \
	word symbol(word a, word b, word c, word d, word e, word f, struct rest rest) \
	{ \
		static const struct entry entry = { #symbol,	   MPI_FUNCTION_##name, words, \
						    SHAPE_##shape, FORM_##form,		is_large, \
						    is_fortran }; \
		static void *_Atomic definition; \
		uint64_t address = (uint64_t)__builtin_return_address(0) - 1; \
		if (is_poll(SHAPE_##shape) && !(is_fortran)) \
			return poll(&entry, &definition, address, a, b, c, d, e); \
		struct mpi_call call; \
		memcpy(call.argument, (word[]){ a, b, c, d, e, f }, sizeof(word[REGISTER_WORDS])); \
		call.site.address = address; \
		return wrap(&entry, &definition, &call, &rest); \
	}

#define AS_ENTRIES(name, fortran, words, kind, shape, form) \
	ENTRY(MPI_##name, name, words, shape, form, false, false) \
	ENTRY(PMPI_##name, name, words, shape, form, false, false) \
	ENTRY(mpi_##fortran##_, name, (words) + FORTRAN_EXTRA_WORDS, shape, form, false, true) \
	ENTRY(mpi_##fortran##_f08_, name, (words) + FORTRAN_EXTRA_WORDS, shape, form, false, true) \
	ENTRY(mpi_##fortran##_f08ts_, name, (words) + FORTRAN_EXTRA_WORDS, shape, form, false, true)
#define AS_ENTRIES_WITH_LARGE(name, fortran, words, kind, shape, form) \
	AS_ENTRIES(name, fortran, words, kind, shape, form) \
	ENTRY(MPI_##name##_c, name, words, shape, form, true, false) \
	ENTRY(PMPI_##name##_c, name, words, shape, form, true, false)

MPI_TABLE(AS_ENTRIES, AS_ENTRIES_WITH_LARGE)
