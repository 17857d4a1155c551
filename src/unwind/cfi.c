#include "unwind/cfi.h"

#include <dwarf.h>

#include "base/cursor.h"
#include "unwind/expression.h"

#define MAX_ENTRY_BYTES (1U << 20)
// An instruction with the longest expression that can be evaluated is shorter.
#define MAX_INSTRUCTION_BYTES 128
// Compilers nest DW_CFA_remember_state one deep. Each level costs 300 bytes of a signal stack.
#define MAX_REMEMBERED_ROWS 2

// A CIE or FDE after its length field. The cursor covers a part of it, until the next read of memory.
struct entry {
	struct cursor c;
	uint64_t cursor_end, end; // addresses
};

struct common { // what a CIE says
	uint64_t code_factor;
	int64_t data_factor;
	uint8_t pointer_encoding;
	bool has_augmentation, is_signal_frame;
};

static uint64_t entry_address(const struct entry *entry)
{
	return entry->cursor_end - cursor_left(&entry->c);
}

// Points the cursor at as much of the entry from `address` on as one view can copy.
static void entry_seek(struct memory *memory, struct entry *entry, uint64_t address)
{
	size_t size = min_u64(entry->end - address, MEMORY_MAX_COPIED_VIEW_BYTES);
	entry->c = cursor_over(memory_view(memory, address, size), size);
	entry->cursor_end = address + size;
}

static struct entry entry_open(struct memory *memory, uint64_t address)
{
	uint32_t size = 0;
	memory_read(memory, address, &size, sizeof(size));
	struct entry entry = { .c = cursor_over(NULL, 0), .end = address + 4 + size };
	if (size && size <= MAX_ENTRY_BYTES)
		entry_seek(memory, &entry, address + 4);
	return entry;
}

static uint64_t pointer_read(struct entry *entry, uint8_t encoding)
{
	uint64_t base = (encoding & 0x70) == DW_EH_PE_pcrel ? entry_address(entry) : 0;
	static const uint8_t sizes[8] = {
		[DW_EH_PE_absptr] = 8, [DW_EH_PE_udata2] = 2, [DW_EH_PE_udata4] = 4, [DW_EH_PE_udata8] = 8
	};
	size_t size = sizes[encoding & 7];
	bool is_signed = encoding & DW_EH_PE_signed;
	if (!size)
		return base + cursor_leb(&entry->c, is_signed);
	return base + (is_signed ? (uint64_t)cursor_int(&entry->c, size) : cursor_uint(&entry->c, size));
}

// Reads the CIE of the FDE at `description`, and leaves `entry` at the CIE's instructions.
static bool common_read(struct memory *memory, uint64_t description, struct common *out, struct entry *entry)
{
	uint32_t distance;
	if (!memory_read(memory, description + 4, &distance, sizeof(distance)) || !distance)
		return false;
	*entry = entry_open(memory, description + 4 - distance);
	struct cursor *c = &entry->c;
	cursor_take(c, 4); // the CIE's id
	uint8_t version = cursor_u8(c);
	const char *augmentation = cursor_string(c);
	*out = (struct common){ .has_augmentation = augmentation[0] == 'z' };
	out->code_factor = cursor_uleb(c);
	out->data_factor = cursor_sleb(c);
	uint64_t return_register = version == 1 ? cursor_u8(c) : cursor_uleb(c);
	if (out->has_augmentation) {
		uint64_t size = cursor_uleb(c);
		struct entry data = { cursor_over(cursor_take(c, size), size) };
		for (const char *letter = augmentation + 1; *letter; letter++) {
			if (*letter == 'R')
				out->pointer_encoding = cursor_u8(&data.c);
			else if (*letter == 'L')
				cursor_u8(&data.c);
			else if (*letter == 'P')
				pointer_read(&data, cursor_u8(&data.c));
			else if (*letter == 'S')
				out->is_signal_frame = true;
		}
	}
	return !c->overrun && return_register == ARCH_REG_PC;
}

// Reads an FDE's range, and leaves `entry` at its instructions.
static bool description_read(struct memory *memory, uint64_t address, const struct common *common,
			     struct cfi_function *out, struct entry *entry)
{
	*entry = entry_open(memory, address);
	cursor_take(&entry->c, 4); // the way to the CIE
	out->description = address;
	out->start = pointer_read(entry, common->pointer_encoding);
	out->end = out->start + pointer_read(entry, common->pointer_encoding & 0x0f);
	if (common->has_augmentation)
		cursor_take(&entry->c, cursor_uleb(&entry->c));
	return !entry->c.overrun;
}

static bool function_read(struct memory *memory, uint64_t description, struct cfi_function *out)
{
	struct common common;
	struct entry entry;
	return common_read(memory, description, &common, &entry) &&
	       description_read(memory, description, &common, out, &entry);
}

size_t cfi_index_build(struct memory *memory, uint64_t start, uint64_t size, struct cfi_entry *entries)
{
	size_t count = 0;
	for (uint64_t at = start; at < start + size && count < size / CFI_MIN_DESCRIPTION_BYTES;) {
		struct cfi_function function;
		if (function_read(memory, at, &function) && function.end > function.start)
			entries[count++] = (struct cfi_entry){ (int32_t)(function.start - start),
							       (int32_t)(at - start) };
		at = entry_open(memory, at).end;
	}
	return count;
}

bool cfi_function_find(struct memory *memory, const struct cfi_index *index, uint64_t address,
		       struct cfi_function *out)
{
	// The one form of `.eh_frame_hdr` that linkers write.
	struct {
		uint8_t version, frame_encoding, count_encoding, table_encoding;
		uint32_t frame, count;
	} header;
	size_t low = 0, high = index->entry_count;
	if (!index->entries) {
		if (!index->base || !memory_read(memory, index->base, &header, sizeof(header)) ||
		    header.version != 1 || (header.frame_encoding & 7) != DW_EH_PE_udata4 ||
		    header.count_encoding != DW_EH_PE_udata4 ||
		    header.table_encoding != (DW_EH_PE_datarel | DW_EH_PE_sdata4))
			return false;
		high = header.count;
	}
	uint64_t description = 0;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		struct cfi_entry entry;
		if (index->entries)
			entry = index->entries[middle];
		else if (!memory_read(memory, index->base + sizeof(header) + middle * sizeof(entry), &entry,
				      sizeof(entry)))
			return false;
		if (index->base + (uint64_t)(int64_t)entry.function <= address) {
			description = index->base + (uint64_t)(int64_t)entry.description;
			low = middle + 1;
		} else {
			high = middle;
		}
	}
	return description && function_read(memory, description, out) && address >= out->start &&
	       address < out->end;
}

struct machine {
	struct memory *memory;
	struct common common;
	uint64_t location;
	struct cfi_row *row;
	struct cfi_rule initial_return; // the one rule that a CIE sets and an FDE may restore
	struct cfi_row remembered[MAX_REMEMBERED_ROWS];
	size_t remembered_count;
};

static void rule_set(struct machine *m, uint64_t reg, struct cfi_rule rule)
{
	if (reg < ARCH_REG_COUNT)
		m->row->regs[reg] = rule;
}

static void rule_restore(struct machine *m, uint64_t reg)
{
	rule_set(m, reg, reg == ARCH_REG_PC ? m->initial_return : (struct cfi_rule){ .kind = CFI_SAME });
}

static uint64_t factored(const struct machine *m, struct cursor *c, bool is_signed)
{
	return cursor_leb(c, is_signed) * (uint64_t)m->common.data_factor;
}

static struct cfi_rule expression_rule(struct entry *entry, enum cfi_rule_kind kind)
{
	uint64_t size = cursor_uleb(&entry->c);
	struct cfi_rule rule = { .kind = kind,
				 .expression_size = (uint16_t)size,
				 .value = entry_address(entry) };
	cursor_take(&entry->c, size);
	return rule;
}

static uint8_t register_read(struct cursor *c)
{
	return (uint8_t)min_u64(cursor_uleb(c), ARCH_REG_COUNT);
}

// The instructions that give a register a new rule.
static bool register_instruction_run(struct machine *m, struct entry *entry, uint8_t opcode)
{
	struct cursor *c = &entry->c;
	uint64_t reg = cursor_uleb(c);
	struct cfi_rule rule = { .kind = CFI_SAME };
	switch (opcode) {
	case DW_CFA_offset_extended:
	case DW_CFA_offset_extended_sf:
		rule = (struct cfi_rule){ .kind = CFI_AT_OFFSET,
					  .value = factored(m, c, opcode != DW_CFA_offset_extended) };
		break;
	case DW_CFA_val_offset:
	case DW_CFA_val_offset_sf:
		rule = (struct cfi_rule){ .kind = CFI_IS_OFFSET,
					  .value = factored(m, c, opcode != DW_CFA_val_offset) };
		break;
	case DW_CFA_register:
		rule = (struct cfi_rule){ .kind = CFI_IS_REGISTER, .reg = register_read(c) };
		break;
	case DW_CFA_expression:
		rule = expression_rule(entry, CFI_AT_EXPRESSION);
		break;
	case DW_CFA_val_expression:
		rule = expression_rule(entry, CFI_IS_EXPRESSION);
		break;
	case DW_CFA_undefined:
		rule.kind = CFI_UNDEFINED;
		break;
	case DW_CFA_same_value:
		break;
	case DW_CFA_restore_extended:
		rule_restore(m, reg);
		return true;
	default:
		return false;
	}
	rule_set(m, reg, rule);
	return true;
}

static bool instruction_run(struct machine *m, struct entry *entry)
{
	struct cursor *c = &entry->c;
	struct cfi_rule *frame = &m->row->frame;
	uint8_t opcode = cursor_u8(c), operand = opcode & 0x3f;
	switch (opcode & 0xc0 ? opcode & 0xc0 : opcode) {
	case DW_CFA_advance_loc:
		m->location += operand * m->common.code_factor;
		return true;
	case DW_CFA_advance_loc1:
	case DW_CFA_advance_loc2:
	case DW_CFA_advance_loc4:
		m->location +=
			cursor_uint(c, (size_t)1 << (opcode - DW_CFA_advance_loc1)) * m->common.code_factor;
		return true;
	case DW_CFA_set_loc:
		m->location = pointer_read(entry, m->common.pointer_encoding);
		return true;
	case DW_CFA_offset:
		rule_set(m, operand,
			 (struct cfi_rule){ .kind = CFI_AT_OFFSET, .value = factored(m, c, false) });
		return true;
	case DW_CFA_restore:
		rule_restore(m, operand);
		return true;
	case DW_CFA_def_cfa:
	case DW_CFA_def_cfa_sf:
		*frame = (struct cfi_rule){ .kind = CFI_IS_REGISTER, .reg = register_read(c) };
		frame->value = opcode == DW_CFA_def_cfa ? cursor_uleb(c) : factored(m, c, true);
		return true;
	case DW_CFA_def_cfa_register:
		frame->reg = register_read(c);
		return frame->kind == CFI_IS_REGISTER;
	case DW_CFA_def_cfa_offset:
	case DW_CFA_def_cfa_offset_sf:
		frame->value = opcode == DW_CFA_def_cfa_offset ? cursor_uleb(c) : factored(m, c, true);
		return frame->kind == CFI_IS_REGISTER;
	case DW_CFA_def_cfa_expression:
		*frame = expression_rule(entry, CFI_IS_EXPRESSION);
		return true;
	case DW_CFA_remember_state:
		if (m->remembered_count == MAX_REMEMBERED_ROWS)
			return false;
		m->remembered[m->remembered_count++] = *m->row;
		return true;
	case DW_CFA_restore_state:
		if (!m->remembered_count)
			return false;
		*m->row = m->remembered[--m->remembered_count];
		return true;
	case DW_CFA_GNU_args_size:
		cursor_uleb(c);
		return true;
	case DW_CFA_nop:
		return true;
	default:
		return register_instruction_run(m, entry, opcode);
	}
}

static bool instructions_run(struct machine *m, struct entry *entry, uint64_t address)
{
	while (!entry->c.overrun && entry_address(entry) < entry->end && m->location <= address) {
		if (entry->cursor_end < entry->end && cursor_left(&entry->c) < MAX_INSTRUCTION_BYTES)
			entry_seek(m->memory, entry, entry_address(entry));
		if (!instruction_run(m, entry))
			return false;
	}
	return !entry->c.overrun;
}

bool cfi_row_find(struct memory *memory, const struct cfi_function *function, uint64_t address,
		  struct cfi_row *out)
{
	struct machine m;
	m.memory = memory;
	m.location = function->start;
	m.row = out;
	m.initial_return = (struct cfi_rule){ .kind = CFI_UNDEFINED };
	m.remembered_count = 0;
	struct entry entry;
	if (!common_read(memory, function->description, &m.common, &entry))
		return false;
	*out = (struct cfi_row){ .is_signal_frame = m.common.is_signal_frame };
	if (!instructions_run(&m, &entry, address))
		return false;
	m.initial_return = out->regs[ARCH_REG_PC];
	struct cfi_function same;
	return description_read(memory, function->description, &m.common, &same, &entry) &&
	       instructions_run(&m, &entry, address);
}

static bool rule_evaluate(struct memory *memory, const struct cfi_rule *rule, const struct arch_regs *regs,
			  uint64_t frame, uint64_t *out)
{
	switch (rule->kind) {
	case CFI_AT_OFFSET:
		return memory_read(memory, frame + rule->value, out, sizeof(*out));
	case CFI_IS_OFFSET:
		*out = frame + rule->value;
		return true;
	case CFI_IS_REGISTER:
		if (!(regs->known >> rule->reg & 1))
			return false;
		*out = regs->value[rule->reg] + rule->value;
		return true;
	case CFI_AT_EXPRESSION:
	case CFI_IS_EXPRESSION:
		return expression_evaluate(memory, rule->value, rule->expression_size, regs, frame, out) &&
		       (rule->kind == CFI_IS_EXPRESSION || memory_read(memory, *out, out, sizeof(*out)));
	default:
		return false;
	}
}

bool cfi_row_apply(struct memory *memory, const struct cfi_row *row, struct arch_regs *regs)
{
	struct arch_regs caller = *regs;
	uint64_t frame;
	if (!rule_evaluate(memory, &row->frame, regs, 0, &frame))
		return false;
	caller.value[ARCH_REG_SP] = frame;
	for (int reg = 0; reg < ARCH_REG_COUNT; reg++) {
		if (row->regs[reg].kind == CFI_SAME && reg != ARCH_REG_PC)
			continue;
		bool known = rule_evaluate(memory, &row->regs[reg], regs, frame, &caller.value[reg]);
		caller.known = (caller.known & ~(1U << reg)) | (unsigned)known << reg;
	}
	if (!(caller.known >> ARCH_REG_PC & caller.known >> ARCH_REG_SP & 1))
		return false;
	*regs = caller;
	return true;
}
