#include "symbols/table.h"

#define STUB_BYTES 16

static int by_function(const void *first, const void *second)
{
	const struct cfi_entry *a = first, *b = second;
	return (a->function > b->function) - (a->function < b->function);
}

struct cfi_index symbol_cfi_index(struct elf_file *file)
{
	const Elf64_Phdr *search_table = elf_file_segment(file, PT_GNU_EH_FRAME);
	const Elf64_Shdr *frames = elf64_getshdr(elf_file_section(file, ".eh_frame"));
	if (search_table || !frames || frames->sh_size > file->size)
		return (struct cfi_index){ .base = search_table ? search_table->p_vaddr : 0 };
	struct cfi_entry *entries = g_new(struct cfi_entry, frames->sh_size / CFI_MIN_DESCRIPTION_BYTES + 1);
	size_t count = cfi_index_build(&file->memory, frames->sh_addr, frames->sh_size, entries);
	qsort(entries, count, sizeof(*entries), by_function);
	return (struct cfi_index){ frames->sh_addr, entries, count };
}

struct elf_symbols {
	Elf *elf;
	const Elf64_Sym *at;
	size_t count, names;
};

static struct elf_symbols elf_symbols_in(Elf *elf, Elf_Scn *section)
{
	const Elf_Data *data = elf_getdata(section, NULL);
	if (!data || !data->d_buf || data->d_type != ELF_T_SYM)
		return (struct elf_symbols){};
	return (struct elf_symbols){ elf, data->d_buf, data->d_size / sizeof(Elf64_Sym),
				     elf64_getshdr(section)->sh_link };
}

// Hand-written assembly often leaves out its functions' type.
static bool function_get(const struct elf_symbols *symbols, size_t i, struct symbol *out)
{
	const Elf64_Sym *symbol = &symbols->at[i];
	unsigned type = ELF64_ST_TYPE(symbol->st_info);
	if (symbol->st_shndx == SHN_UNDEF ||
	    (type != STT_FUNC && type != STT_GNU_IFUNC && type != STT_NOTYPE))
		return false;
	const Elf64_Shdr *section = elf64_getshdr(elf_getscn(symbols->elf, symbol->st_shndx));
	const char *name = elf_strptr(symbols->elf, symbols->names, symbol->st_name);
	if (!section || !(section->sh_flags & SHF_EXECINSTR) || !name || !*name)
		return false;
	*out = (struct symbol){ symbol->st_value, symbol->st_value + symbol->st_size, name,
				type == STT_GNU_IFUNC, false };
	return true;
}

// Of several names for one address, the one that people call comes last: `write` after `__libc_write`.
static int by_address_then_merit(const void *first, const void *second)
{
	const struct symbol *a = first, *b = second;
	return compare_u64(a->start, b->start) ?: compare_u64(strspn(b->name, "_"), strspn(a->name, "_"))
	       ?: compare_u64(strlen(b->name), strlen(a->name)) ?: strcmp(b->name, a->name);
}

void symbol_variables_read(struct symbol_variables *variables, struct elf_file *file)
{
	struct elf_symbols symbols = elf_symbols_in(file->elf, elf_file_section(file, ".symtab")
								       ?: elf_file_section(file, ".dynsym"));
	for (const Elf64_Sym *symbol = symbols.at; symbol && symbol < symbols.at + symbols.count; symbol++) {
		bool is_variable = ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT &&
				   symbol->st_shndx != SHN_UNDEF && symbol->st_size;
		const char *name =
			is_variable ? elf_strptr(symbols.elf, symbols.names, symbol->st_name) : NULL;
		if (name)
			VEC_PUSH(variables->list,
				 { symbol->st_value, symbol->st_value + symbol->st_size, name });
	}
	VEC_SORT(variables->list, by_address_then_merit);
}

// A symbol without a size reaches to the end of the rules that start with it or, in code that has no
// rules, to the next symbol.
static uint64_t sizeless_end(struct symbol_table *table, const struct symbol *symbol,
			     const struct symbol *next)
{
	struct cfi_function function;
	size_t left;
	if (cfi_function_find(&table->file->memory, &table->cfi, symbol->start, &function))
		return function.start == symbol->start ? function.end : symbol->start;
	elf_file_bytes(table->file, symbol->start, &left);
	return min_u64(symbol->start + left, next ? next->start : UINT64_MAX);
}

void symbol_table_init(struct symbol_table *table, struct elf_file *file, const struct elf_file *debug)
{
	*table = (struct symbol_table){ .file = file, .cfi = symbol_cfi_index(file) };
	static const char *const stubs[] = { ".plt", ".plt.sec", ".plt.got" };
	for (size_t i = 0; i < COUNT_OF(stubs); i++)
		table->stubs[i] = elf64_getshdr(elf_file_section(file, stubs[i]));
	struct elf_symbols symbols = elf_symbols_in(file->elf, elf_file_section(file, ".symtab"));
	if (!symbols.count)
		symbols = elf_symbols_in(debug->elf, elf_file_section(debug, ".symtab"));
	if (!symbols.count)
		symbols = elf_symbols_in(file->elf, elf_file_section(file, ".dynsym"));
	struct symbol symbol;
	for (size_t i = 0; i < symbols.count; i++)
		if (function_get(&symbols, i, &symbol))
			VEC_PUSH(table->symbols, symbol);
	VEC_SORT(table->symbols, by_address_then_merit);
	uint64_t covered = 0;
	for (uint32_t i = 0; i < table->symbols.count; i++) {
		struct symbol *own = &table->symbols.at[i];
		uint64_t end = own->end;
		if (end == own->start && own->start >= covered) // not a label inside a function
			end = sizeless_end(table, own, i + 1 < table->symbols.count ? own + 1 : NULL);
		covered = max_u64(covered, own->end);
		ranges_add(&table->ranges, own->start, end, i);
	}
	ranges_flatten(&table->ranges);
}

void symbol_table_deinit(struct symbol_table *table)
{
	VEC_FREE(table->symbols);
	ranges_deinit(&table->ranges);
	g_free((void *)table->cfi.entries);
	g_clear_pointer(&table->exports, g_hash_table_destroy);
	index_deinit(&table->import_by_slot);
	VEC_FREE(table->imports);
}

static bool stub_find(struct symbol_table *table, uint64_t address, struct symbol *out)
{
	for (size_t i = 0; i < COUNT_OF(table->stubs); i++) {
		const Elf64_Shdr *section = table->stubs[i];
		if (!section || address - section->sh_addr >= section->sh_size)
			continue;
		// A static program's stubs are half the size, and its header does not say so.
		uint64_t size = section->sh_entsize
					?: elf_file_segment(table->file, PT_DYNAMIC) ? STUB_BYTES
										     : STUB_BYTES / 2;
		uint64_t start = address - (address - section->sh_addr) % size;
		const char *name = symbol_table_import(table, arch_stub_slot(&table->file->memory, start));
		*out = (struct symbol){ .start = start, .end = start + size, .name = name, .is_stub = true };
		return true;
	}
	return false;
}

bool symbol_table_find(struct symbol_table *table, uint64_t address, struct symbol *out)
{
	const struct range *range = ranges_find(&table->ranges, address);
	const struct symbol *symbol = range ? &table->symbols.at[range->value] : NULL;
	if (symbol && symbol->end > symbol->start) {
		*out = *symbol;
		return true;
	}
	if (stub_find(table, address, out))
		return true;
	struct cfi_function function;
	bool has_rules = cfi_function_find(&table->file->memory, &table->cfi, address, &function);
	if (symbol && (!has_rules || function.start == symbol->start))
		*out = (struct symbol){ .start = symbol->start, .end = range->end, .name = symbol->name };
	else if (has_rules)
		*out = (struct symbol){ .start = function.start, .end = function.end };
	return symbol || has_rules;
}

const struct symbol *symbol_table_export(struct symbol_table *table, const char *name)
{
	enum {
		OLD_VERSION = 0x8000
	};
	if (!table->exports) {
		table->exports = g_hash_table_new_full(g_str_hash, g_str_equal, NULL, g_free);
		struct elf_symbols symbols =
			elf_symbols_in(table->file->elf, elf_file_section(table->file, ".dynsym"));
		const Elf_Data *versions = elf_getdata(elf_file_section(table->file, ".gnu.version"), NULL);
		struct symbol symbol;
		for (size_t i = 0; i < symbols.count; i++) {
			bool is_old = versions && versions->d_type == ELF_T_HALF &&
				      i < versions->d_size / sizeof(Elf64_Versym) &&
				      ((const Elf64_Versym *)versions->d_buf)[i] & OLD_VERSION;
			if (!is_old && function_get(&symbols, i, &symbol))
				g_hash_table_insert(table->exports, (void *)symbol.name,
						    g_memdup2(&symbol, sizeof(symbol)));
		}
	}
	return g_hash_table_lookup(table->exports, name);
}

static void relocations_read(struct symbol_table *table, Elf_Scn *section)
{
	Elf *elf = table->file->elf;
	const Elf_Data *data = elf_getdata(section, NULL);
	if (!data || !data->d_buf || data->d_type != ELF_T_RELA)
		return;
	struct elf_symbols symbols = elf_symbols_in(elf, elf_getscn(elf, elf64_getshdr(section)->sh_link));
	const Elf64_Rela *relocation = data->d_buf;
	for (size_t i = 0; i < data->d_size / sizeof(*relocation); i++) {
		size_t number = ELF64_R_SYM(relocation[i].r_info);
		const char *name = NULL;
		if (ELF64_R_TYPE(relocation[i].r_info) == ARCH_RELOCATION_INDIRECT) {
			const struct range *resolver =
				ranges_find(&table->ranges, (uint64_t)relocation[i].r_addend);
			// NOLINTNEXTLINE(*.NullDereference): each range has a symbol
			name = resolver ? table->symbols.at[resolver->value].name : NULL;
		} else if (number && number < symbols.count) {
			name = elf_strptr(elf, symbols.names, symbols.at[number].st_name);
		}
		if (name)
			index_set(&table->import_by_slot, relocation[i].r_offset, 0,
				  VEC_PUSH(table->imports, name));
	}
}

const char *symbol_table_import(struct symbol_table *table, uint64_t slot)
{
	if (!table->has_read_imports) {
		relocations_read(table, elf_file_section(table->file, ".rela.plt"));
		relocations_read(table, elf_file_section(table->file, ".rela.dyn"));
		table->has_read_imports = true;
	}
	uint32_t found = index_get(&table->import_by_slot, slot, 0);
	return found == INDEX_NONE ? NULL : table->imports.at[found];
}
