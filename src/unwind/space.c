#include "unwind/space.h"

#include <elf.h>

#include "base/proc.h"
#include "unwind/build_id.h"

// After a scan that found nothing, wait this many times its duration before the next.
#define FRUITLESS_SCAN_PAUSE 200

struct scan {
	struct unwind_space *space;
	struct memory *memory;
	uint64_t header_address, header_inode; // of the last mapping that began at its file's first byte
	bool is_first, found_new;
};

static void notes_read(struct memory *memory, const Elf64_Phdr *segment, struct unwind_module *module,
		       struct unwind_module_name *name)
{
	uint64_t address = module->bias + segment->p_vaddr;
	size_t size = min_u64(segment->p_filesz, MEMORY_MAX_COPIED_VIEW_BYTES);
	const uint8_t *notes = memory_view(memory, address, size),
		      *id = build_id_find(cursor_over(notes, size), segment, &size);
	if (!id)
		return;
	memcpy(name->build_id, id, name->build_id_size = min_u64(size, sizeof(name->build_id)));
	module->mark_address = address + (uint64_t)(id - notes);
}

// Fills in what the ELF headers at `header_address` say about an executable mapping.
static void module_describe(struct memory *memory, uint64_t header_address,
			    const struct proc_mapping *mapping, struct unwind_module *module,
			    struct unwind_module_name *name)
{
	Elf64_Ehdr elf;
	if (!memory_read(memory, header_address, &elf, sizeof(elf)) ||
	    memcmp(elf.e_ident, ELFMAG, SELFMAG) != 0 || elf.e_ident[EI_CLASS] != ELFCLASS64)
		return;
	// Each pass needs the one before: the bias, then what it locates, then the segment around that.
	for (int pass = 0; pass < 3; pass++) {
		Elf64_Phdr p;
		for (size_t i = 0; i < elf.e_phnum; i++) {
			if (!memory_read(memory, header_address + elf.e_phoff + i * sizeof(p), &p, sizeof(p)))
				return;
			bool is_load = p.p_type == PT_LOAD;
			uint64_t address = module->bias + p.p_vaddr;
			if (pass == 0 && is_load && p.p_flags & PF_X &&
			    mapping->file_offset >= (p.p_offset & -PAGE_BYTES) &&
			    mapping->file_offset < p.p_offset + p.p_filesz) {
				module->bias = mapping->start - mapping->file_offset + p.p_offset - p.p_vaddr;
			} else if (pass == 1 && p.p_type == PT_GNU_EH_FRAME) {
				module->cfi.base = address;
			} else if (pass == 1 && p.p_type == PT_NOTE) {
				notes_read(memory, &p, module, name);
			} else if (pass == 2 && is_load && module->cfi.base - address < p.p_filesz) {
				module->cfi_start = address;
				module->cfi_size = p.p_filesz;
			}
		}
	}
	module->entry = module->bias + elf.e_entry;
	name->header_address = header_address;
	// Without a build id: the distance to the frame descriptions, and their number.
	if (!module->mark_address && module->cfi.base)
		module->mark_address = module->cfi.base + 4;
	if (!memory_read(memory, module->mark_address, &module->mark, sizeof(module->mark)))
		module->mark_address = 0;
}

static bool module_is_in_place(const struct unwind_space *space, struct memory *memory,
			       const struct unwind_module *module)
{
	uint64_t mark;
	return (module->is_resident && space->trusts_residents) || !module->mark_address ||
	       (memory_read(memory, module->mark_address, &mark, sizeof(mark)) && mark == module->mark);
}

static void mapping_note(const struct proc_mapping *mapping, void *owner)
{
	struct scan *scan = owner;
	struct unwind_space *space = scan->space;
	if (!mapping->file_offset && mapping->path[0]) {
		scan->header_address = mapping->start;
		scan->header_inode = mapping->inode;
	}
	if (!mapping->is_executable)
		return;
	struct unwind_slot *free_slot = NULL;
	for (struct unwind_slot *slot = space->slots; slot < space->slots + space->slot_count; slot++) {
		const struct unwind_module *known = &slot->module;
		if (slot->id && known->start < mapping->end && mapping->start < known->end) {
			slot->seen = known->start == mapping->start && known->end == mapping->end &&
				     known->inode == mapping->inode &&
				     module_is_in_place(space, scan->memory, known);
			if (slot->seen)
				return;
			slot->id = 0;
		}
		if (!slot->id && !free_slot)
			free_slot = slot;
	}
	if (!free_slot && space->slot_count == UNWIND_MAX_MODULES)
		return;
	struct unwind_module module = { .start = mapping->start,
					.end = mapping->end,
					.bias = mapping->start,
					.inode = mapping->inode,
					.is_resident = scan->is_first };
	struct unwind_module_name name = { .path = mapping->path };
	if (mapping->path[0] && scan->header_inode == mapping->inode)
		module_describe(scan->memory, scan->header_address, mapping, &module, &name);
	space->module_found(&module, &name, scan->memory, space->owner);
	if (!free_slot)
		free_slot = &space->slots[space->slot_count++];
	free_slot->module = module;
	free_slot->seen = true;
	free_slot->id = module.id;
	scan->found_new = true;
}

static bool mappings_read(struct scan *scan)
{
	struct unwind_space *space = scan->space;
	uint64_t size =
		proc_maps_read(space->maps_path, space->text, sizeof(space->text), mapping_note, scan);
	space->bytes_read += size;
	return size;
}

bool unwind_space_scan(struct unwind_space *space, struct memory *memory)
{
	if (atomic_exchange(&space->is_scanning, true))
		return false;
	uint64_t start_ns = clock_now_ns();
	bool is_due = start_ns >= space->next_scan_ns;
	if (is_due) {
		struct scan scan = { .space = space, .memory = memory, .is_first = !space->slot_count };
		for (uint32_t i = 0; i < space->slot_count; i++)
			space->slots[i].seen = false;
		if (mappings_read(&scan))
			for (uint32_t i = 0; i < space->slot_count; i++)
				if (!space->slots[i].seen)
					space->slots[i].id = 0;
		uint64_t pause_ns = min_u64((clock_now_ns() - start_ns) * FRUITLESS_SCAN_PAUSE, NS_PER_S);
		space->next_scan_ns = scan.found_new ? 0 : start_ns + pause_ns;
	}
	space->is_scanning = false;
	return is_due;
}

bool unwind_space_find(struct unwind_space *space, struct memory *memory, uint64_t address,
		       struct unwind_module *out)
{
	for (struct unwind_slot *slot = space->slots, *end = slot + space->slot_count; slot < end; slot++) {
		if (address < slot->module.start || address >= slot->module.end)
			continue;
		// An id is never used twice, so the same one before and after means the copy is whole.
		uint32_t id = slot->id;
		*out = slot->module;
		atomic_thread_fence(memory_order_acquire);
		if (id && slot->id == id && address - out->start < out->end - out->start)
			return module_is_in_place(space, memory, out);
	}
	return false;
}

void unwind_space_bounds(const struct unwind_space *space, uint64_t *low, uint64_t *high)
{
	*low = UINT64_MAX;
	*high = 0;
	for (uint32_t i = 0; i < space->slot_count; i++) {
		*low = min_u64(*low, space->slots[i].module.start);
		*high = max_u64(*high, space->slots[i].module.end);
	}
}
