// What a module's ELF tables say about its code: its functions, and what it calls in other modules.
#pragma once

#include "base/index.h"
#include "base/ranges.h"
#include "symbols/elf_file.h"
#include "unwind/cfi.h"

struct symbol {
	uint64_t start, end;
	const char *name; // as the linker knows it; NULL if the function has none
	bool is_indirect; // a resolver that picks the code for this CPU
	bool is_stub;	  // in the PLT; `name` is what it leads to
};

struct symbol_table {
	struct elf_file *file;
	const Elf64_Shdr *stubs[3]; // the sections that hold them, or NULL
	VEC(struct symbol) symbols;
	struct ranges ranges;
	struct cfi_index cfi;
	// Read at first use.
	GHashTable *exports;
	struct index import_by_slot;
	VEC(const char *) imports;
	bool has_read_imports;
};

// `debug` may be all zeros. Both files must outlive the table.
void symbol_table_init(struct symbol_table *table, struct elf_file *file, const struct elf_file *debug);
void symbol_table_deinit(struct symbol_table *table);

// The function at `address`. Where no symbol covers it, its bounds come from the call frame information.
bool symbol_table_find(struct symbol_table *table, uint64_t address, struct symbol *out);
// The function that the module offers to others under `name`, or NULL.
const struct symbol *symbol_table_export(struct symbol_table *table, const char *name);
// The name of the function whose address the loader puts in `slot`, or NULL.
const char *symbol_table_import(struct symbol_table *table, uint64_t slot);

struct symbol_variables {
	VEC(struct symbol) list; // by address
};

// A file's global and static variables. Their names last as long as the file.
void symbol_variables_read(struct symbol_variables *variables, struct elf_file *file);

// Finds the file's call frame information. If the index has `entries`, they are the caller's to free.
struct cfi_index symbol_cfi_index(struct elf_file *file);
