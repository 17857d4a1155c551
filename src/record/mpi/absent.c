// The wrappers define every function of the table, but an MPI may lack some. Programs test for those, by weak
// symbols or dlsym(), and must not find them: mpi4py calls MPI_Send_c in place of MPI_Send if it is there.
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>

#include "record/mpi/wrapper.h"

struct page_query {
	word address, page_bytes;
	int protection;
};

static int protection_find(struct dl_phdr_info *object, size_t size, void *owner)
{
	struct page_query *query = owner;
	bool is_sealed = false;
	for (const Elf64_Phdr *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum;
	     part++) {
		word start = object->dlpi_addr + part->p_vaddr, end = start + part->p_memsz;
		if (part->p_type == PT_LOAD && query->address >= start && query->address < end)
			query->protection = PROT_READ | (part->p_flags & PF_W ? PROT_WRITE : 0) |
					    (part->p_flags & PF_X ? PROT_EXEC : 0);
		is_sealed |= part->p_type == PT_GNU_RELRO && query->address >= (start & -query->page_bytes) &&
			     query->address < (end & -query->page_bytes);
	}
	query->protection &= is_sealed ? PROT_READ : ~0;
	return query->protection;
}

// Makes part of one segment writable, or gives it back the protection that the loader left.
static bool memory_open(void *start, size_t bytes, bool is_writable)
{
	struct page_query query = { (word)start, (word)getpagesize() };
	word page = query.address & -query.page_bytes;
	return dl_iterate_phdr(protection_find, &query) &&
	       mprotect((void *)page, query.address + bytes - page,
			query.protection | (is_writable ? PROT_WRITE : 0)) == 0;
}

static word tag_value(const struct link_map *object, Elf64_Sxword tag)
{
	const Elf64_Dyn *entry = object->l_ld;
	while (entry && entry->d_tag != DT_NULL && entry->d_tag != tag)
		entry++;
	return entry && entry->d_tag == tag ? entry->d_un.d_val : 0;
}

// The loader relocates these in place, unless they are read-only.
static void *tag_table(const struct link_map *object, Elf64_Sxword tag)
{
	word value = tag_value(object, tag);
	return (void *)(value && value < object->l_addr ? value + object->l_addr : value);
}

static bool is_absent(void *library, const char *name)
{
	return !dlsym(RTLD_NEXT, name) && !(library && dlsym(library, name));
}

// The loader passes over a symbol whose value is 0. Fortran's stay, since their library may come later.
static void exports_withdraw(const struct link_map *own, void *library)
{
	Elf64_Sym *symbols = tag_table(own, DT_SYMTAB);
	const char *names = tag_table(own, DT_STRTAB);
	uint32_t count = ((const uint32_t *)tag_table(own, DT_HASH))[1];
	if (!memory_open(symbols, count * sizeof(*symbols), true))
		return;
	for (Elf64_Sym *symbol = symbols; symbol < symbols + count; symbol++)
		if (symbol->st_value && strstr(names + symbol->st_name, "MPI_") &&
		    is_absent(library, names + symbol->st_name))
			symbol->st_value = 0;
	memory_open(symbols, count * sizeof(*symbols), false);
}

static void weak_references_clear(const struct link_map *object, void *library)
{
	const Elf64_Sym *symbols = tag_table(object, DT_SYMTAB);
	const Elf64_Rela *references = tag_table(object, DT_RELA);
	const char *names = tag_table(object, DT_STRTAB);
	size_t count = tag_value(object, DT_RELASZ) / sizeof(*references);
	for (size_t i = tag_value(object, DT_RELACOUNT); i < count; i++) {
		const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(references[i].r_info)];
		const char *name = names + symbol->st_name;
		word *place = (word *)(object->l_addr + references[i].r_offset);
		if (ELF64_ST_BIND(symbol->st_info) == STB_WEAK && symbol->st_shndx == SHN_UNDEF &&
		    (strstr(name, "MPI_") || strstr(name, "mpi_")) && *place && is_absent(library, name) &&
		    mpi_library_is_own((void *)*place) && memory_open(place, sizeof(*place), true)) {
			*place = 0;
			memory_open(place, sizeof(*place), false);
		}
	}
}

// `function` is any of the MPI library's, or NULL if none is loaded.
static void absent_hide(void *function)
{
	Dl_info found;
	void *library = function && dladdr(function, &found)
				? dlopen(found.dli_fname, RTLD_LAZY | RTLD_NOLOAD)
				: NULL;
	for (const struct link_map *object = _r_debug.r_map; object; object = object->l_next) {
		if (object->l_ld != _DYNAMIC)
			weak_references_clear(object, library);
		else if (library)
			exports_withdraw(object, library);
	}
	dlerror();
}

void mpi_absent_hide(void)
{
	static atomic_bool is_done;
	void *function = is_done ? NULL : mpi_library_symbol("PMPI_Init");
	if (function && !atomic_exchange(&is_done, true))
		absent_hide(function);
}

static __attribute__((constructor)) void absent_hide_at_start(void)
{
	int saved_errno = errno;
	if (dlsym(RTLD_NEXT, "PMPI_Init"))
		mpi_absent_hide();
	else
		absent_hide(NULL);
	errno = saved_errno;
}
