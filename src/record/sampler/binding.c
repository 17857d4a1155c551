// Binding this library's calls to libc's own definitions.
//
// A sanitizer, or a library that the user preloads, interposes functions such as close() and memcpy(). Its
// versions take locks and keep state, so the sampling signal's handler must not enter them. The slots of this
// library's procedure linkage table are therefore rewritten once, at the start.
#include <gnu/lib-names.h>
#include <gnu/libc-version.h>
#include <link.h>
#include <sys/mman.h>

#include "record/sampler/sampler.h"

struct layout {
	uint64_t libc_start, libc_size;	       // of libc's code
	uint64_t bias, relro_start, relro_end; // of this library
};

static int find_segments(struct dl_phdr_info *module, size_t size, void *argument)
{
	struct layout *layout = argument;
	for (const Elf64_Phdr *p = module->dlpi_phdr; p < module->dlpi_phdr + module->dlpi_phnum; p++) {
		uint64_t start = module->dlpi_addr + p->p_vaddr;
		if (p->p_type == PT_LOAD && (uint64_t)gnu_get_libc_version - start < p->p_memsz) {
			layout->libc_start = start;
			layout->libc_size = p->p_memsz;
		} else if (p->p_type == PT_GNU_RELRO && (uint64_t)_DYNAMIC - start < p->p_memsz) {
			layout->bias = module->dlpi_addr;
			layout->relro_start = start & -PAGE_BYTES;
			layout->relro_end = (start + p->p_memsz) & -PAGE_BYTES;
		}
	}
	return 0;
}

// The loader has relocated the addresses among them.
static uint64_t get_dynamic_value(int64_t tag)
{
	const Elf64_Dyn *entry = _DYNAMIC;
	while (entry->d_tag != DT_NULL && entry->d_tag != tag)
		entry++;
	return entry->d_un.d_val;
}

// Memory must come from the program's allocator, and the loader's functions are not libc's in every version.
// syscall() is left for a library that simulates performance counters; no sanitizer interposes it.
static bool keeps_binding(const char *name)
{
	static const char *const prefixes[] = { "malloc", "calloc",  "realloc",	      "free",
						"dl",	  "syscall", "__tls_get_addr" };
	for (size_t i = 0; i < COUNT_OF(prefixes); i++)
		if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
			return true;
	return false;
}

void sampler_bind_to_libc(void)
{
	struct layout layout = {};
	dl_iterate_phdr(find_segments, &layout);
	const Elf64_Sym *symbols = (const void *)get_dynamic_value(DT_SYMTAB);
	const char *names = (const char *)get_dynamic_value(DT_STRTAB);
	const Elf64_Rela *relocations = (const void *)get_dynamic_value(DT_JMPREL);
	size_t count = layout.relro_end ? get_dynamic_value(DT_PLTRELSZ) / sizeof(*relocations) : 0;
	void *libc = NULL, *relro = (void *)layout.relro_start;
	for (size_t i = 0; i < count; i++) {
		void **slot = (void **)(layout.bias + relocations[i].r_offset);
		const char *name = names + symbols[ELF64_R_SYM(relocations[i].r_info)].st_name;
		if ((uint64_t)*slot - layout.libc_start < layout.libc_size || keeps_binding(name))
			continue;
		if (!libc &&
		    (!(libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD)) ||
		     mprotect(relro, layout.relro_end - layout.relro_start, PROT_READ | PROT_WRITE) != 0))
			return;
		*slot = dlsym(libc, name) ?: *slot;
	}
	if (libc) {
		mprotect(relro, layout.relro_end - layout.relro_start, PROT_READ);
		dlerror();
	}
}
