// Where the program's functions start: by its symbols, and by its call frame information, which even a
// stripped file has. To arrive at one, by a call or by a jump, is to call it.
#include <elf.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "record/translator/address_map.h"
#include "spool/stamp.h"
#include "unwind/build_id.h"

static struct module *modules;
static size_t module_count;

// By a module's id, less 1. A library that is loaded again goes where it was and keeps its id, so that the
// ids do not run out.
static struct origin {
	uint64_t device, inode, bias;
	struct stamp stamp;
	bool is_loaded;
} origins[COUNTS_MAX_MODULES];

struct file {
	const uint8_t *bytes;
	uint64_t size, bias;
	const Elf64_Ehdr *header;
};

static const void *file_part(const struct file *file, uint64_t offset, uint64_t size)
{
	return offset <= file->size && size <= file->size - offset ? file->bytes + offset : NULL;
}

static const void *probed_view(struct memory *memory, uint64_t address, size_t size)
{
	return system_can_read(address, size) ? (const void *)address : NULL;
}

// A module's call frame information is read where the loader puts it. Code that the program has mapped by
// itself, as V8 does with its builtins, may have nothing there.
static struct memory memory_of(const struct module *module)
{
	const struct address_range *range = address_map_find(module->cfi_start);
	uint64_t readable = range && range->flags & PROT_READ ? range->end - module->cfi_start : 0;
	return (struct memory){ probed_view, true, module->cfi_start, min_u64(module->cfi_size, readable) };
}

static void entry_mark(struct module *module, uint64_t address)
{
	uint64_t offset = address - module->start;
	if (offset < module->end - module->start)
		module->entries[offset / 8] |= (uint8_t)(1 << offset % 8);
}

static void allocator_mark(struct module *module, const struct file *file, const Elf64_Shdr *names,
			   const Elf64_Sym *symbol)
{
	static const struct {
		const char *name;
		enum allocator kind;
	} rows[] = { { "malloc", ALLOCATOR_FIRST },
		     { "valloc", ALLOCATOR_FIRST },
		     { "pvalloc", ALLOCATOR_FIRST },
		     { "_Znwm", ALLOCATOR_FIRST },
		     { "_Znam", ALLOCATOR_FIRST },
		     { "_ZnwmSt11align_val_t", ALLOCATOR_FIRST },
		     { "_ZnamSt11align_val_t", ALLOCATOR_FIRST },
		     { "_ZnwmRKSt9nothrow_t", ALLOCATOR_FIRST },
		     { "_ZnamRKSt9nothrow_t", ALLOCATOR_FIRST },
		     { "realloc", ALLOCATOR_SECOND },
		     { "memalign", ALLOCATOR_SECOND },
		     { "aligned_alloc", ALLOCATOR_SECOND },
		     { "calloc", ALLOCATOR_PRODUCT },
		     { "posix_memalign", ALLOCATOR_POSIX } };
	for (size_t i = 0; i < COUNT_OF(rows) && module->allocator_count < COUNT_OF(module->allocators);
	     i++) {
		const char *name =
			file_part(file, names->sh_offset + symbol->st_name, strlen(rows[i].name) + 1);
		if (name && strcmp(rows[i].name, name) == 0) {
			module->allocators[module->allocator_count].offset =
				(uint32_t)(file->bias + symbol->st_value - module->start);
			module->allocators[module->allocator_count++].kind = rows[i].kind;
		}
	}
}

// `names` is NULL if no allocator is to be looked for.
static void symbols_mark(struct module *module, const struct file *file, const Elf64_Shdr *section,
			 const Elf64_Shdr *names)
{
	const Elf64_Sym *symbols = file_part(file, section->sh_offset, section->sh_size);
	for (size_t i = 0; symbols && i < section->sh_size / sizeof(*symbols); i++) {
		unsigned type = ELF64_ST_TYPE(symbols[i].st_info);
		bool is_untyped_function =
			type == STT_NOTYPE &&
			(symbols[i].st_size || ELF64_ST_BIND(symbols[i].st_info) == STB_GLOBAL);
		if (symbols[i].st_shndx != SHN_UNDEF &&
		    (type == STT_FUNC || type == STT_GNU_IFUNC || is_untyped_function))
			entry_mark(module, file->bias + symbols[i].st_value);
		if (names && symbols[i].st_shndx != SHN_UNDEF && type == STT_FUNC)
			allocator_mark(module, file, names, &symbols[i]);
	}
}

// A static program has no search table. Its descriptions are nearly in order, which suits this sort.
static void index_make(struct module *module, const struct file *file, const Elf64_Shdr *frames)
{
	const void *bytes = file_part(file, frames->sh_offset, frames->sh_size);
	struct memory memory = { probed_view, true, (uint64_t)bytes, frames->sh_size };
	struct cfi_entry *entries =
		system_reserve(frames->sh_size / CFI_MIN_DESCRIPTION_BYTES * sizeof(*entries));
	size_t count = bytes ? cfi_index_build(&memory, (uint64_t)bytes, frames->sh_size, entries) : 0;
	for (size_t gap = count / 3 + 1, last = 0; last != 1; last = gap, gap = gap / 3 + 1) {
		for (size_t i = gap; i < count; i++) {
			struct cfi_entry entry = entries[i];
			size_t at = i;
			for (; at >= gap && entries[at - gap].function > entry.function; at -= gap)
				entries[at] = entries[at - gap];
			entries[at] = entry;
		}
	}
	module->cfi = (struct cfi_index){ file->bias + frames->sh_addr, entries, count };
	module->cfi_start = module->cfi.base;
	module->cfi_size = frames->sh_size;
	for (size_t i = 0; i < count; i++)
		entry_mark(module, module->cfi.base + (uint64_t)(int64_t)entries[i].function);
}

static void sections_read(struct module *module, const struct file *file)
{
	const Elf64_Ehdr *header = file->header;
	const Elf64_Shdr *sections = file_part(file, header->e_shoff, header->e_shnum * sizeof(*sections));
	if (!sections || header->e_shstrndx >= header->e_shnum)
		return;
	size_t stub_count = 0;
	for (const Elf64_Shdr *section = sections; section < sections + header->e_shnum; section++) {
		const char *name = file_part(file, sections[header->e_shstrndx].sh_offset + section->sh_name,
					     sizeof(".eh_frame"))
					   ?: "";
		if (section->sh_type == SHT_SYMTAB || section->sh_type == SHT_DYNSYM) {
			bool has_names = translator.pool->settings.trace.has_memory &&
					 section->sh_link < header->e_shnum;
			symbols_mark(module, file, section, has_names ? &sections[section->sh_link] : NULL);
		} else if (!module->cfi.base && strcmp(".eh_frame", name) == 0) {
			index_make(module, file, section);
		} else if (strncmp(".plt", name, 4) == 0 && stub_count < COUNT_OF(module->stubs)) {
			module->stubs[stub_count].start = file->bias + section->sh_addr;
			module->stubs[stub_count++].size = section->sh_size;
		}
	}
}

static void build_id_read(const struct file *file, const Elf64_Phdr *notes, struct spool_module *record)
{
	size_t size;
	const uint8_t *id =
		build_id_find(cursor_over(file_part(file, notes->p_offset, notes->p_filesz), notes->p_filesz),
			      notes, &size);
	if (id)
		memcpy(record->build_id, id,
		       record->build_id_size = (uint32_t)min_u64(size, sizeof(record->build_id)));
}

static void search_table_read(struct module *module, const struct file *file, const Elf64_Phdr *segment)
{
	enum {
		HEADER_BYTES = 12
	};
	const struct cfi_entry *table = file_part(file, segment->p_offset + HEADER_BYTES,
						  excess_u64(segment->p_filesz, HEADER_BYTES));
	module->cfi.base = file->bias + segment->p_vaddr;
	for (size_t i = 0; table && i < excess_u64(segment->p_filesz, HEADER_BYTES) / sizeof(*table); i++)
		entry_mark(module, module->cfi.base + (uint64_t)(int64_t)table[i].function);
}

// Returns false if this is not an ELF file's code.
static bool segments_read(struct module *module, struct file *file, uint64_t file_offset,
			  struct spool_module *record)
{
	const Elf64_Ehdr *header = file->header = file_part(file, 0, sizeof(*header));
	if (!header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0)
		return false;
	const Elf64_Phdr *first = file_part(file, header->e_phoff, header->e_phnum * sizeof(*first)),
			 *code = NULL;
	const Elf64_Phdr *end = first ? first + header->e_phnum : NULL;
	for (const Elf64_Phdr *segment = first; segment != end; segment++)
		if (segment->p_type == PT_LOAD && segment->p_flags & PF_X &&
		    (segment->p_offset & -PAGE_BYTES) == file_offset)
			code = segment;
	if (!code)
		return false;
	file->bias = module->start - (code->p_vaddr & -PAGE_BYTES);
	module->end = min_u64(module->end, file->bias + code->p_vaddr + code->p_memsz);
	module->entries = system_reserve((module->end - module->start) / 8 + 1);
	for (const Elf64_Phdr *segment = first; segment != end; segment++) {
		if (segment->p_type == PT_NOTE)
			build_id_read(file, segment, record);
		else if (segment->p_type == PT_GNU_EH_FRAME)
			search_table_read(module, file, segment);
	}
	for (const Elf64_Phdr *segment = first; segment != end; segment++) {
		if (segment->p_type == PT_LOAD &&
		    module->cfi.base - (file->bias + segment->p_vaddr) < segment->p_filesz) {
			module->cfi_start = file->bias + segment->p_vaddr;
			module->cfi_size = segment->p_filesz;
		}
	}
	entry_mark(module, file->bias + header->e_entry);
	return true;
}

// The latest module from this file that has been unloaded, or NULL.
static struct origin *origin_find(const struct stat *file)
{
	struct stamp stamp = stamp_of(file);
	for (uint32_t i = translator.process->module_count; i--;)
		if (!origins[i].is_loaded && origins[i].inode == file->st_ino &&
		    origins[i].device == file->st_dev &&
		    memcmp(&origins[i].stamp, &stamp, sizeof(stamp)) == 0)
			return &origins[i];
	return NULL;
}

uint64_t modules_former_place(int fd)
{
	struct stat file;
	const struct origin *origin = SYS(fstat, fd, &file) == 0 ? origin_find(&file) : NULL;
	return origin ? origin->bias : 0;
}

static void publish(struct counts_module *shared, int fd, const struct stat *file)
{
	struct spool_module *record = &shared->record;
	if (fd < 0)
		system_join(record->path, PATH_MAX, "[vdso]", NULL);
	else
		system_fd_path(fd, record->path);
	record->inode = file->st_ino;
	if (fd >= 0 && strncmp(record->path, "/memfd:", strlen("/memfd:")) != 0)
		stamp_put(record, file);
	record->head = spool_head(SPOOL_MODULE, sizeof(*record) + strlen(record->path) + 1, 0, 0);
	translator.process->module_count++;
	while (translator.pool->settings.has_triggers && !shared->has_triggers_set && areas_is_watched())
		system_pause();
}

static void entries_drop(const struct module *module)
{
	SYS(munmap, module->entries, (module->end - module->start) / 8 + 1);
}

static void module_keep(struct module *module, const struct spool_module *record, uint64_t bias, int fd,
			const struct stat *file)
{
	const struct origin *former = origin_find(file);
	bool is_new = !former || former->bias != bias;
	uint32_t position = is_new ? translator.process->module_count : (uint32_t)(former - origins);
	if (position == COUNTS_MAX_MODULES) {
		entries_drop(module);
		return;
	}
	module->id = position + 1;
	modules[module_count++] = *module;
	origins[position] = (struct origin){ file->st_dev, file->st_ino, bias, stamp_of(file), true };
	if (!is_new)
		return;
	struct counts_module *shared = &translator.process->modules[position];
	shared->record = *record;
	shared->bias = bias;
	publish(shared, fd, file);
}

void modules_add(int fd, uint64_t start, uint64_t size, uint64_t file_offset)
{
	struct stat status = { .st_size = (off_t)size };
	if (fd >= 0 && SYS(fstat, fd, &status) != 0)
		return;
	int64_t bytes = fd < 0 ? (int64_t)start : SYS(mmap, 0, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (system_failed(bytes))
		return;
	modules = modules ?: system_reserve(COUNTS_MAX_MODULES * sizeof(*modules));
	struct file file = { (const uint8_t *)bytes, (uint64_t)status.st_size };
	struct module module = { .start = start, .end = start + size };
	struct spool_module record = {};
	if (segments_read(&module, &file, file_offset, &record)) {
		sections_read(&module, &file);
		module_keep(&module, &record, file.bias, fd, &status);
	}
	if (fd >= 0)
		SYS(munmap, bytes, status.st_size);
}

void modules_remove(uint64_t start, uint64_t end)
{
	for (size_t i = module_count; i--;) {
		if (start <= modules[i].start && modules[i].end <= end) {
			entries_drop(&modules[i]);
			origins[modules[i].id - 1].is_loaded = false;
			modules[i] = modules[--module_count];
		}
	}
}

const struct module *modules_find(uint64_t address)
{
	static size_t last;
	for (size_t i = 0; i < module_count; i++, last++) {
		last = last < module_count ? last : 0;
		if (address - modules[last].start < modules[last].end - modules[last].start)
			return &modules[last];
	}
	return NULL;
}

const struct module *modules_find_by_stubs(uint64_t start, uint64_t end)
{
	const struct module *module = modules_find(start);
	for (size_t i = 0; module && i < COUNT_OF(module->stubs); i++)
		if (module->stubs[i].start < end && start < module->stubs[i].start + module->stubs[i].size)
			return module;
	return NULL;
}

bool modules_is_stub(uint64_t address)
{
	const struct module *module = modules_find(address);
	for (size_t i = 0; module && i < COUNT_OF(module->stubs); i++)
		if (address - module->stubs[i].start < module->stubs[i].size)
			return true;
	return false;
}

bool modules_is_entry(uint64_t address)
{
	const struct module *module = modules_find(address);
	return module &&
	       module->entries[(address - module->start) / 8] >> (address - module->start) % 8 & 1 &&
	       !modules_is_stub(address);
}

uint64_t modules_entry_before(uint64_t address)
{
	const struct module *module = modules_find(address);
	if (!module)
		return 0;
	uint64_t offset = address - module->start, word = offset / 64;
	const uint64_t *words = (const uint64_t *)module->entries;
	uint64_t bits = words[word] & UINT64_MAX >> (63 - offset % 64);
	while (!bits && word)
		bits = words[--word];
	return bits ? module->start + 64 * word + 63 - (unsigned)__builtin_clzll(bits) : 0;
}

uint64_t modules_function_start(uint64_t address)
{
	const struct module *module = modules_find(address);
	struct cfi_function function;
	struct memory memory = module ? memory_of(module) : (struct memory){};
	return module && cfi_function_find(&memory, &module->cfi, address, &function) ? function.start : 0;
}

bool modules_is_fragment(uint64_t address)
{
	const struct module *module = modules_find(address);
	struct cfi_function function;
	struct cfi_row row;
	struct memory memory = module ? memory_of(module) : (struct memory){};
	return module && cfi_function_find(&memory, &module->cfi, address, &function) &&
	       function.start == address && cfi_row_find(&memory, &function, address, &row) &&
	       (row.frame.reg != ARCH_REG_SP || row.frame.value != 8);
}

const struct counts_trigger *modules_trigger(uint64_t address)
{
	const struct module *module = translator.pool->settings.has_triggers ? modules_find(address) : NULL;
	const struct counts_module *shared = module ? &translator.process->modules[module->id - 1] : NULL;
	for (uint32_t i = 0; shared && i < shared->trigger_count; i++)
		if (shared->bias + shared->triggers[i].address == address)
			return &shared->triggers[i];
	return NULL;
}

enum allocator modules_allocator(uint64_t address)
{
	const struct module *module = modules_find(address);
	for (uint32_t i = 0; module && i < module->allocator_count; i++)
		if (module->start + module->allocators[i].offset == address)
			return module->allocators[i].kind;
	return ALLOCATOR_NONE;
}
