// The system calls that change the program's address space. They keep the address map and the code cache up
// to date.
//
// The kernel would choose addresses at random. It takes a hint if the range is free, so each mapping is given
// the next gap in an arena, and the break is kept here.
#include <sys/shm.h>

#include "record/translator/address_map.h"
#include "record/translator/decode.h"
#include "record/translator/resource_limits.h"
#include "record/translator/stop_the_world.h"

#define ADDRESS_SPACE_END (UINT64_C(1) << 47)

static uint64_t next_low = PROGRAM_BASE, next_high = MAPPINGS_BASE, program_break = BREAK_BASE;

static void invalidate_code(uint64_t start, uint64_t end)
{
	ADDRESS_MAP_EACH(range, start, end) {
		if (!(range.flags & PROT_EXEC))
			continue;
		decode_forget_pages(range.start, range.end);
		// A call through a PLT stub has the stub compiled into it.
		const struct module *module = modules_find_by_stubs(range.start, range.end);
		if (module)
			cache_invalidate(module->start, module->end);
		cache_invalidate(range.start, range.end);
	}
}

void space_set_mapping(uint64_t start, uint64_t size, uint32_t flags)
{
	invalidate_code(start, start + page_up(size));
	address_map_set(start, start + page_up(size), flags ? flags | RANGE_MAPPED : 0);
}

uint64_t space_choose(uint64_t size, bool holds_code)
{
	uint64_t low = holds_code ? address_map_find_gap(next_low, size, PAGE_BYTES) : LOW_END;
	if (size < excess_u64(LOW_END, low))
		return low;
	uint64_t alignment = size < HUGE_PAGE_BYTES ? PAGE_BYTES : HUGE_PAGE_BYTES;
	uint64_t high = address_map_find_gap(next_high, size, alignment);
	if (size > excess_u64(MAPPINGS_WRAP, high))
		high = address_map_find_gap(MAPPINGS_BASE, size, alignment);
	return size <= excess_u64(MAPPINGS_END, high) ? high : 0;
}

void space_note_taken(uint64_t start, uint64_t size)
{
	uint64_t end = start + page_up(size);
	if (start < LOW_END)
		next_low = max_u64(next_low, end);
	else if (start >= MAPPINGS_BASE && end <= MAPPINGS_WRAP)
		next_high = end;
}

uint64_t space_get_break(void)
{
	return program_break;
}

static void note_unmapped(uint64_t start, uint64_t size)
{
	space_set_mapping(start, size, 0);
	modules_remove(start, start + page_up(size));
}

// The protection that the kernel gives a mapping for which the program requests `protection`. Code is always
// readable, since it must be read to be translated.
static uint32_t get_effective_protection(uint64_t protection)
{
	if (protection & PROT_READ && translator.read_implies_exec)
		protection |= PROT_EXEC;
	return (uint32_t)(protection & PROT_EXEC ? protection | PROT_READ : protection);
}

// Whether the program's limits leave room to give [start, start + size) these flags. `start` is 0 for a
// range that replaces nothing.
static bool is_within_limits(const struct thread *thread, uint64_t start, uint64_t size, uint32_t flags)
{
	struct address_map_usage growth = address_map_measure(page_up(size), flags | RANGE_MAPPED);
	ADDRESS_MAP_EACH(range, start, start ? start + page_up(size) : 0) {
		struct address_map_usage old = address_map_measure(range.end - range.start, range.flags);
		growth.total_bytes = excess_u64(growth.total_bytes, old.total_bytes);
		growth.data_bytes = excess_u64(growth.data_bytes, old.data_bytes);
	}
	return resource_limits_allow(thread, growth);
}

// The loader alone passes MAP_DENYWRITE, when it reserves the range of a whole library.
static int64_t emulate_mmap(const struct thread *thread)
{
	const uint64_t *regs = thread->regs;
	uint64_t hint = regs[RDI], size = regs[RSI], flags = regs[R10], offset = regs[R9];
	uint32_t protection = get_effective_protection(regs[RDX]);
	int fd = (int)regs[R8];
	uint32_t range_flags = (protection & RANGE_PROTECTION) | RANGE_MAPPED;
	if (flags & MAP_SHARED)
		range_flags |= RANGE_SHARED | RANGE_VOLATILE;
	if (!is_within_limits(thread, flags & MAP_FIXED ? hint : 0, size, range_flags))
		return -ENOMEM;
	bool is_chosen = !hint && !(flags & (MAP_FIXED | MAP_FIXED_NOREPLACE | MAP_32BIT));
	if (is_chosen && flags & MAP_DENYWRITE)
		hint = modules_former_place(fd);
	if (is_chosen && !hint)
		hint = space_choose(size, flags & MAP_DENYWRITE);
	int64_t result = GUEST_SYS(mmap, hint, size, protection, flags, fd, offset);
	if (system_failed(result) && is_chosen &&
	    !seccomp_has_trapped(thread)) // some files, such as an io_uring, accept no hint
		result = GUEST_SYS(mmap, 0, size, protection, flags, fd, offset);
	if (system_failed(result))
		return result;
	uint64_t start = (uint64_t)result;
	if (is_chosen || start == next_high)
		space_note_taken(start, size);
	modules_remove(start, start + page_up(size));
	if (protection & PROT_EXEC && !(flags & MAP_ANONYMOUS))
		modules_add(fd, start, size, offset);
	// A write to the file shows through a private mapping too. Programs do not do that to ELF code.
	if (!(flags & MAP_ANONYMOUS) && !modules_find(start))
		range_flags |= RANGE_VOLATILE;
	space_set_mapping(start, size, range_flags);
	if (resource_limits_lock_new_range(start, size))
		return result;
	SYS(munmap, start, size);
	note_unmapped(start, size);
	return -EAGAIN;
}

static int64_t emulate_mremap(const struct thread *thread)
{
	const uint64_t *regs = thread->regs;
	uint64_t old = regs[RDI], old_size = regs[RSI], size = regs[RDX], flags = regs[R10];
	const struct address_range *range = address_map_find(old);
	uint32_t range_flags = range ? range->flags : RANGE_MAPPED;
	bool keeps_old = flags & MREMAP_DONTUNMAP;
	if (!is_within_limits(thread, 0, keeps_old ? size : excess_u64(size, old_size), range_flags))
		return -ENOMEM;
	bool is_free_to_move = flags == MREMAP_MAYMOVE && old_size;
	int64_t result = GUEST_SYS(mremap, old, old_size, size, is_free_to_move ? 0 : flags, regs[R8]);
	if (result == -ENOMEM && is_free_to_move) {
		int64_t target = SYS(mmap, space_choose(size, false), size, PROT_NONE,
				     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		result = SYS(mremap, old, old_size, size,
			     system_failed(target) ? flags : flags | MREMAP_FIXED, target);
		if (system_failed(result) && !system_failed(target))
			SYS(munmap, target, size);
	}
	if (system_failed(result))
		return result;
	uint64_t start = (uint64_t)result;
	note_unmapped(old, old_size);
	if (keeps_old)
		space_set_mapping(old, old_size, range_flags);
	if (start + page_up(size) > next_high || start != old)
		space_note_taken(start, size);
	modules_remove(start, start + page_up(size));
	space_set_mapping(start, size, range_flags);
	return result;
}

static int64_t emulate_brk(const struct thread *thread)
{
	uint64_t requested = thread->regs[RDI], old_end = page_up(program_break), end = page_up(requested);
	uint32_t protection = get_effective_protection(PROT_READ | PROT_WRITE);
	if (requested < BREAK_BASE || requested >= MAPPINGS_BASE)
		return (int64_t)program_break;
	if (end > old_end) {
		if (!is_within_limits(thread, 0, end - old_end, protection) ||
		    system_failed(SYS(mmap, old_end, end - old_end, protection,
				      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0)))
			return (int64_t)program_break;
		if (!resource_limits_lock_new_range(old_end, end - old_end)) {
			SYS(munmap, old_end, end - old_end);
			return (int64_t)program_break;
		}
		space_set_mapping(old_end, end - old_end, protection);
	} else if (end < old_end) {
		SYS(munmap, end, old_end - end);
		note_unmapped(end, old_end - end);
	}
	return (int64_t)(program_break = requested);
}

// The end of the mappings that follow one another from `start`, up to `end`.
static uint64_t find_mapped_end(uint64_t start, uint64_t end)
{
	for (const struct address_range *range; start < end && (range = address_map_find(start));)
		start = range->end;
	return min_u64(start, end);
}

static int64_t emulate_mprotect(const struct thread *thread)
{
	const uint64_t *regs = thread->regs;
	uint64_t start = regs[RDI], end = start + page_up(regs[RSI]);
	uint32_t protection = get_effective_protection(regs[RDX]);
	const struct address_range *first = address_map_find(start);
	if (first &&
	    !is_within_limits(thread, start, end - start,
			      (first->flags & ~(uint32_t)RANGE_PROTECTION) | (protection & PROT_WRITE)))
		return -ENOMEM;
	int64_t result =
		seccomp_make_guest_call((int64_t)regs[RAX], start, regs[RSI], protection, regs[R10], 0, 0);
	translator.has_protection_keys |= !result && regs[RAX] == SYS_pkey_mprotect && (int)regs[R10] > 0;
	// The kernel changes the mappings up to the first hole, and then fails.
	if (result && (result != -ENOMEM || find_mapped_end(start, end) == end))
		return result;
	end = result ? find_mapped_end(start, end) : end;
	if (protection & PROT_GROWSDOWN && first)
		start = first->start;
	ADDRESS_MAP_EACH(range, start, end) {
		uint32_t flags =
			(range.flags & ~(uint32_t)RANGE_PROTECTION) | (protection & RANGE_PROTECTION);
		bool stays_code = range.flags & flags & PROT_EXEC;
		// Code that is patched in place is checked from now on, so that the next patch needs no
		// invalidation.
		if (stays_code && (range.flags | flags) & PROT_WRITE)
			flags |= RANGE_VOLATILE;
		if (stays_code && address_map_can_change(range.flags) == address_map_can_change(flags))
			address_map_set(range.start, range.end, flags);
		else
			space_set_mapping(range.start, range.end - range.start, flags);
	}
	return result;
}

static int64_t emulate_munmap(uint64_t start, uint64_t size)
{
	int64_t result = GUEST_SYS(munmap, start, size);
	if (!result)
		note_unmapped(start, size);
	if (!result && start + page_up(size) == next_high && start >= MAPPINGS_BASE)
		next_high = start;
	return result;
}

static int64_t emulate_shmat(const struct thread *thread)
{
	const uint64_t *regs = thread->regs;
	struct shmid_ds segment = {};
	SYS(shmctl, regs[RDI], IPC_STAT, &segment);
	uint32_t flags = RANGE_SHARED | RANGE_VOLATILE |
			 get_effective_protection(PROT_READ | (regs[RDX] & SHM_RDONLY ? 0 : PROT_WRITE) |
						  (regs[RDX] & SHM_EXEC ? PROT_EXEC : 0));
	if (!is_within_limits(thread, 0, segment.shm_segsz, flags))
		return -ENOMEM;
	int64_t result = GUEST_SYS(shmat, regs[RDI], regs[RSI], regs[RDX]);
	if (!system_failed(result))
		space_set_mapping((uint64_t)result, segment.shm_segsz, flags);
	return result;
}

// shmdt(2) takes no size, so the pages that it has unmapped are found by msync(2), which fails on them.
static int64_t emulate_shmdt(uint64_t start)
{
	int64_t result = GUEST_SYS(shmdt, start);
	uint64_t end = start;
	for (const struct address_range *range; !result && (range = address_map_find(end)) &&
						range->flags & RANGE_SHARED &&
						SYS(msync, end, PAGE_BYTES, MS_ASYNC) == -ENOMEM;)
		end += PAGE_BYTES;
	if (end > start)
		note_unmapped(start, end - start);
	return result;
}

static bool is_overlap(uint64_t start, uint64_t size, uint64_t other_start, uint64_t other_end)
{
	return start < other_end && size > excess_u64(other_start, start) && size < ADDRESS_SPACE_END;
}

// Whether the call names a range in which the translator has memory at a fixed address.
static bool needs_own_memory(const uint64_t regs[16])
{
	uint64_t start = regs[RDI], size = regs[RSI];
	if (regs[RAX] == SYS_mremap && regs[R10] & MREMAP_FIXED) {
		start = regs[R8];
		size = regs[RDX];
	} else if (regs[RAX] != SYS_munmap &&
		   (regs[RAX] != SYS_mmap || !(regs[R10] & (MAP_FIXED | MAP_FIXED_NOREPLACE)))) {
		return false;
	}
	return is_overlap(start, size, JUMP_TABLE, TABLES_END) ||
	       is_overlap(start, size, TRANSLATOR_BASE, CACHE_BASE + CACHE_BYTES);
}

// Whether the call makes code writable that other threads may go on running, from translations that have no
// check for changes. The jump that invalidates such a block may cover several of its instructions.
static bool is_live_patch(const uint64_t regs[16])
{
	if ((regs[RAX] != SYS_mprotect && regs[RAX] != SYS_pkey_mprotect) || !(regs[RDX] & PROT_WRITE) ||
	    !(regs[RDX] & PROT_EXEC))
		return false;
	ADDRESS_MAP_EACH(range, regs[RDI], regs[RDI] + regs[RSI])
		if (range.flags & PROT_EXEC && !address_map_can_change(range.flags))
			return true;
	return false;
}

static int64_t emulate_syscall(const struct thread *thread)
{
	const uint64_t *regs = thread->regs;
	switch (regs[RAX]) {
	case SYS_mmap:
		return emulate_mmap(thread);
	case SYS_munmap:
		return emulate_munmap(regs[RDI], regs[RSI]);
	case SYS_mremap:
		return emulate_mremap(thread);
	case SYS_brk:
		return emulate_brk(thread);
	case SYS_shmat:
		return emulate_shmat(thread);
	case SYS_shmdt:
		return emulate_shmdt(regs[RDI]);
	default:
		return emulate_mprotect(thread);
	}
}

int64_t space_syscall(struct thread *thread)
{
	if (needs_own_memory(thread->regs))
		return detach_request(thread, "it needs addresses that the translator occupies");
	system_lock();
	bool stops_world = is_live_patch(thread->regs);
	if (stops_world) {
		system_unlock();
		world_stop(thread);
		system_lock();
	}
	int64_t result = emulate_syscall(thread);
	system_unlock();
	if (stops_world)
		world_resume();
	return result;
}

void space_note_discarded(uint64_t start, uint64_t size)
{
	system_lock();
	invalidate_code(start, start + page_up(size));
	system_unlock();
}

void space_check_all_code(struct thread *thread)
{
	world_stop(thread);
	system_lock();
	if (!translator.has_opened_own_memory)
		cache_invalidate(0, ADDRESS_SPACE_END);
	translator.has_opened_own_memory = true;
	system_unlock();
	world_resume();
}
