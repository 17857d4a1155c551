// Fatal signals: a touch of a guard page, or a crash that damage to the heap may explain.
#include "record/heap/heap.h"

// How far from a block's slot an access is still laid to it.
#define REACH_PAGES 2
#define CRASH_PAUSE_NS (10 * NS_PER_MS)

static atomic_bool has_stopped; // the program, at a guard

static uint64_t distance_to(const struct heap_block *block, uint64_t address)
{
	return excess_u64(block->start, address) + excess_u64(address + 1, block->start + block->size);
}

// A guard page lies between two slots. A live block is the likelier to have been meant.
static bool culprit_find(struct heap_block *culprit, uint64_t address)
{
	uint64_t best = UINT64_MAX;
	for (int page = -REACH_PAGES; page <= REACH_PAGES; page++) {
		struct heap_block block;
		if (!heap_block_find(&block, address + (uint64_t)page * PAGE_BYTES))
			continue;
		uint64_t distance = distance_to(&block, address);
		distance += distance && block.tag.state != HEAP_LIVE ? PAGE_BYTES : 0;
		if (distance < best) {
			best = distance;
			*culprit = block;
		}
	}
	return best != UINT64_MAX;
}

// A loop crosses the slack before it meets the guard, and the error began there.
static uint64_t first_bad_byte(const struct heap_block *block, uint64_t address)
{
	uint64_t end = block->start + block->size, high = heap_block_high(block);
	while (address - high < PAGE_BYTES && end < high && *(const uint8_t *)end == HEAP_FENCE)
		end++;
	return address - high < PAGE_BYTES && end < high ? end : address;
}

// Whether writing has gone all the way through the guard that was last opened for it.
static bool is_runaway(uint64_t page)
{
	static _Atomic uint64_t last_page_inverted; // so that the leak search does not take it for a pointer
	uint64_t last = ~atomic_exchange(&last_page_inverted, ~page);
	return page - last - PAGE_BYTES < 32 * PAGE_BYTES && memory_probe_local(last, PAGE_BYTES) &&
	       !heap_bytes_are(last + PAGE_BYTES / 2, last + PAGE_BYTES, 0);
}

static bool page_open(uint64_t page)
{
	const struct heap_span *span = heap_holds(page) ? heap_span_of(page) : NULL;
	if (!span || span->kind < HEAP_SPAN_PROTECTED)
		return false;
	if (heap_slot_number(span, page) < span->slot_count)
		((struct heap_run *)span->tags)[heap_slot_number(span, page)].was_touched = true;
	return heap_guard_lift(span->kind, page);
}

void heap_open_guards(uint64_t address, uint64_t size)
{
	struct heap_block block;
	if (!heap_block_find(&block, address) || block.span->kind < HEAP_SPAN_PROTECTED)
		return;
	uint64_t end = address + min_u64(size, block.slot + block.span->slot_bytes - address);
	for (uint64_t page = address & -PAGE_BYTES; page < end; page += PAGE_BYTES)
		if (block.tag.state != HEAP_LIVE || page + PAGE_BYTES <= heap_block_low(&block) ||
		    page >= heap_block_high(&block))
			page_open(page);
}

void heap_fault_expect(const struct heap_block *block)
{
	if (heap_self || heap_thread_adopt())
		heap_self->expected_slot = block->slot;
}

// Returns false if the fault is not at one of the checker's pages.
static bool guard_report(uint64_t address, const struct arch_regs *regs, bool is_write, bool *goes_on)
{
	struct heap_block block;
	if (!culprit_find(&block, address))
		return false;
	bool is_live = block.tag.state == HEAP_LIVE;
	if (is_live && address >= heap_block_low(&block) && address < heap_block_high(&block))
		return false;
	enum heap_fault fault = !is_live		? HEAP_USE_AFTER_FREE
				: address < block.start ? HEAP_UNDERRUN
							: HEAP_OVERRUN;
	uint64_t page = address & -PAGE_BYTES;
	bool has_run_away = is_write && is_live && is_runaway(page);
	*goes_on = heap.settings.keeps_going && !has_run_away && page_open(page);
	if (has_run_away || (heap_self && heap_self->expected_slot == block.slot))
		return true;
	uint64_t first = address;
	if (fault == HEAP_OVERRUN && is_write) {
		first = first_bad_byte(&block, address);
		heap_damage_accept(block.start, block.start + 1);
	}
	heap_report_at(&(struct heap_error){ fault, *goes_on ? HEAP_BY_GUARD : HEAP_BY_STOP, &block, first,
					     address - first, is_write },
		       heap_site_of_regs(regs));
	return true;
}

// A pointer that was read from poison is not a possible address, so the kernel gives none.
static bool holds_poison(const struct arch_regs *regs)
{
	for (int i = 0; i < ARCH_REG_COUNT; i++)
		if (heap_is_poison(regs->value[i]))
			return true;
	return false;
}

// A program that handles its faults may have millions.
static bool is_crash_due(void)
{
	static _Atomic uint64_t next_ns;
	uint64_t now_ns = clock_now_ns();
	if (now_ns < next_ns)
		return false;
	next_ns = now_ns + CRASH_PAUSE_NS;
	return true;
}

static void crash_report(const siginfo_t *info, const struct arch_regs *regs, bool is_in_checker)
{
	struct memory_own own;
	memory_own_init(&own);
	heap_site_of_regs(regs); // a new library is announced under the lock, so it must be found first
	heap_lock(HEAP_LOCK_REPORT);
	heap_capture.tid = heap_own_tid();
	heap.space.next_scan_ns = UINT64_MAX;
	spool_capture_crash(&heap_capture, &heap.space, &own.memory, regs, info,
			    heap_self && heap_self->stack_bytes ? heap_self->stack_bytes : UINT64_MAX);
	heap.space.next_scan_ns = 0;
	heap_capture.buffer.crash.is_in_recorder = is_in_checker;
	if (info->si_code == SI_KERNEL && holds_poison(regs))
		heap_capture.buffer.crash.address = HEAP_REPEATED(HEAP_POISON);
	heap_record_write(&heap_capture.buffer.head);
	heap_unlock(HEAP_LOCK_REPORT);
}

struct fault {
	const siginfo_t *info;
	void *context;
	bool is_final, is_in_checker, goes_on;
};

static void fault_weigh(void *argument)
{
	struct fault *fault = argument;
	const siginfo_t *info = fault->info;
	struct arch_regs regs;
	arch_regs_from_context(&regs, fault->context);
	bool is_guard = info->si_signo == SIGSEGV && info->si_code > 0 &&
			guard_report((uint64_t)info->si_addr, &regs, arch_context_was_writing(fault->context),
				     &fault->goes_on);
	if (fault->goes_on || getpid() != inside_pid)
		return;
	// A handler of the program's may run the access again, for ever.
	bool is_first_stop = is_guard && !atomic_exchange(&has_stopped, true);
	if (!has_stopped && (fault->is_final || is_crash_due()))
		crash_report(info, &regs, fault->is_in_checker);
	if (fault->is_final || is_first_stop)
		heap_finish(HEAP_UNSCANNED, &regs);
}

bool heap_fault_handle(const siginfo_t *info, void *context, bool is_final)
{
	struct fault fault = { info, context, is_final, inside_get_entry_depth() > 0 };
	if (!heap_holds_a_lock())
		heap_call_on_own_stack(fault_weigh, &fault);
	return fault.goes_on;
}
