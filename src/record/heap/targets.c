// The code that --start-at and --guard-at name. Assay finds it from outside, as each module is announced.
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "arch/tripwire.h"
#include "bare_call.h"
#include "record/heap/heap.h"

#define MAX_WIRES 1024
#define MAX_RANGES 4096
#define NAP_US 200
#define STUB_SEARCH_STEP (UINT64_C(1) << 20)

// Only the thread that is scanning for modules adds to these.
static struct wire {
	uint64_t address, original, laid;
} wires[MAX_WIRES];
static struct heap_target ranges[MAX_RANGES];
static _Atomic uint32_t wire_count, range_count;
static atomic_bool has_tripped;

// Fails if the code is gone, or is not as expected. It makes no call that could use a vector register.
static bool code_replace(uint64_t address, uint64_t expected, uint64_t word)
{
	uint64_t low = address & -PAGE_BYTES, size = page_up(address + sizeof(word)) - low;
	if (arch_system_call(SYS_mprotect, low, size, PROT_READ | PROT_WRITE | PROT_EXEC, 0, 0, 0) != 0)
		return false;
	bool is_expected = *(volatile heap_loose_word *)address == expected;
	if (is_expected)
		*(volatile heap_loose_word *)address = word;
	arch_system_call(SYS_mprotect, low, size, PROT_READ | PROT_EXEC, 0, 0, 0);
	return is_expected;
}

// Each wire is taken up by the first thread to trip it. Another that has tripped it too waits for that.
static void wire_trip(uint64_t address)
{
	static atomic_bool is_busy;
	if (!atomic_exchange(&has_tripped, true))
		heap_switch(true);
	while (atomic_exchange(&is_busy, true))
		;
	for (const struct wire *wire = wires; wire < wires + wire_count; wire++)
		if (wire->address == address)
			code_replace(address, wire->laid, wire->original);
	is_busy = false;
}

static uint64_t stub_make(const struct unwind_module *module)
{
	for (uint64_t distance = STUB_SEARCH_STEP; distance < ARCH_TRIPWIRE_REACH / 2;
	     distance += STUB_SEARCH_STEP) {
		uint64_t page =
			module->start > distance ? module->start - distance : module->end + 64 * distance;
		if (heap_map(page, PAGE_BYTES, PROT_READ | PROT_WRITE, 0)) {
			arch_tripwire_stub_write((void *)page, wire_trip);
			return mprotect((void *)page, PAGE_BYTES, PROT_READ | PROT_EXEC) == 0 ? page : 0;
		}
	}
	return 0;
}

static bool wire_lay(uint64_t address, uint64_t size, uint64_t stub)
{
	struct wire *wire = &wires[wire_count];
	if (!stub || size < ARCH_TRIPWIRE_BYTES || wire_count == MAX_WIRES)
		return false;
	memcpy(&wire->original, (const void *)address, sizeof(wire->original));
	wire->address = address;
	wire->laid = arch_tripwire_word(address, wire->original, stub);
	wire_count++;
	return code_replace(address, wire->original, wire->laid);
}

void heap_targets_follow(const struct unwind_module *module, const char *path)
{
	struct heap_pool *shared = &heap.pool->heap;
	if (!(heap.settings.has_starts || heap.settings.has_guarded_site) || *path != '/')
		return;
	while (shared->answered_modules[module->id % HEAP_ANSWERS] != module->id &&
	       arch_system_call(SYS_kill, heap.pool->observer_pid, 0, 0, 0, 0, 0) != -ESRCH &&
	       !shared->is_unattended)
		heap_nap(NAP_US);
	uint64_t stub = 0, end = shared->target_count;
	for (uint64_t i = excess_u64(end, HEAP_MAX_TARGETS); i < end; i++) {
		const struct heap_target *target = &shared->targets[i % HEAP_MAX_TARGETS];
		uint64_t address = module->bias + frame_address(target->first_frame);
		if (frame_module_id(target->first_frame) != module->id || address < module->start ||
		    address >= module->end)
			continue;
		if (target->is_start) {
			stub = stub ?: stub_make(module);
			heap.lacks_start |= !wire_lay(address, target->end_frame - target->first_frame, stub);
		} else if (range_count < MAX_RANGES) {
			ranges[range_count] = *target;
			range_count++;
		}
	}
}

bool heap_targets_guard(const uint64_t *frames, uint32_t count)
{
	for (const struct heap_target *range = ranges; range < ranges + range_count; range++)
		for (uint32_t i = 0; i < count; i++)
			if (frames[i] >= range->first_frame && frames[i] < range->end_frame)
				return true;
	return false;
}

// The loader allocates after it has mapped a library, and before it runs any of its code.
bool heap_targets_look(struct heap_call call)
{
	static struct unwind_module loader;
	if (!heap.settings.has_starts || has_tripped)
		return false;
	struct memory_own own;
	memory_own_init(&own);
	for (uint32_t i = 0; !loader.id && i < heap.space.slot_count; i++)
		if (heap.space.slots[i].module.bias == getauxval(AT_BASE))
			loader = heap.space.slots[i].module;
	if (((const uint64_t *)call.sp)[-1] - loader.start >= loader.end - loader.start)
		return true;
	int saved_errno = errno;
	heap.space.next_scan_ns = 0;
	unwind_space_scan(&heap.space, &own.memory);
	errno = saved_errno;
	return true;
}
