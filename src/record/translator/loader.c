// Loading ELF files, as the kernel's binfmt_elf and binfmt_script do.
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "base/segment.h"
#include "record/translator/address_map.h"

#define MAX_HEADERS 64

static char *blanks_skip(char *at, bool skips_blanks)
{
	while (*at && (*at == ' ' || *at == '\t') == skips_blanks)
		at++;
	return at;
}

// Splits a `#!` line into the interpreter, which it returns, and at most one argument.
static const char *script_parse(char *line, struct loader_program *program)
{
	char *end = line;
	while (*end && *end != '\n')
		end++;
	while (end > line && (end[-1] == ' ' || end[-1] == '\t'))
		end--;
	*end = '\0';
	char *interpreter = blanks_skip(line + 2, true), *gap = blanks_skip(interpreter, false);
	if (*gap)
		program->prefix[program->prefix_count++] = blanks_skip(gap, true);
	*gap = '\0';
	return program->prefix[program->prefix_count++] = interpreter;
}

static const char *refusal_of(int fd, const Elf64_Ehdr *header, const struct stat *status)
{
	if (header->e_ident[EI_CLASS] != ELFCLASS64)
		return "it is a 32-bit program, and only 64-bit ones can be counted";
	if (header->e_machine != EM_X86_64)
		return "it is not a program for x86-64";
	bool sets_group = (status->st_mode & (S_ISGID | S_IXGRP)) == (S_ISGID | S_IXGRP);
	if (status->st_mode & S_ISUID || sets_group || SYS(fgetxattr, fd, "security.capability") > 0)
		return "it is set-uid, set-gid or has capabilities, and would lose those rights";
	return NULL;
}

// Returns false if they are damaged.
static bool read_headers(int fd, Elf64_Ehdr *header, Elf64_Phdr segments[MAX_HEADERS])
{
	SYS(pread64, fd, header, sizeof(*header), 0);
	int64_t size = header->e_phnum * (int64_t)sizeof(*segments);
	return (header->e_type == ET_EXEC || header->e_type == ET_DYN) && header->e_phnum <= MAX_HEADERS &&
	       SYS(pread64, fd, segments, size, header->e_phoff) == size;
}

// `path` must be zeroed.
static void read_interpreter_path(int fd, const Elf64_Phdr *segment, char path[PATH_MAX])
{
	SYS(pread64, fd, path, min_u64(segment->p_filesz, PATH_MAX - 1), segment->p_offset);
}

// The kernel checks this much while a failed exec can still return. Returns 0 or -errno.
static int check_elf(int fd)
{
	Elf64_Ehdr header = {};
	Elf64_Phdr segments[MAX_HEADERS] = {};
	if (!read_headers(fd, &header, segments))
		return -ENOEXEC;
	for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++) {
		if (segment->p_type != PT_INTERP)
			continue;
		char path[PATH_MAX] = "";
		read_interpreter_path(fd, segment, path);
		return (int)SYS(access, path, X_OK);
	}
	return 0;
}

int loader_open(const char *path, const char *name, struct loader_program *program)
{
	*program = (struct loader_program){ .fd = -1 };
	for (size_t depth = 0;; depth++) {
		struct stat status = {};
		int64_t result = SYS(access, path, X_OK) ?: SYS(stat, path, &status);
		if (result || !S_ISREG(status.st_mode))
			return result ? (int)result : -EACCES;
		int fd = (int)SYS(open, path, O_RDONLY | O_CLOEXEC);
		if (fd < 0) {
			program->refusal = "it cannot be read";
			return 0;
		}
		union {
			Elf64_Ehdr header;
			char line[sizeof(*program->lines)];
		} start = {};
		SYS(pread64, fd, &start, sizeof(start) - 1, 0);
		if (memcmp(start.line, ELFMAG, SELFMAG) == 0) {
			program->fd = fd;
			program->refusal = refusal_of(fd, &start.header, &status);
			return program->refusal ? 0 : check_elf(fd);
		}
		SYS(close, fd);
		if (memcmp(start.line, "#!", 2) != 0 || depth == LOADER_MAX_SCRIPTS)
			return depth == LOADER_MAX_SCRIPTS ? -ELOOP : -ENOEXEC;
		if (!depth)
			program->prefix[program->prefix_count++] = name;
		path = script_parse(memcpy(program->lines[depth], start.line, sizeof(start.line)), program);
	}
}

// Returns false if there is no room.
static bool room_take(const Elf64_Ehdr *header, const Elf64_Phdr *segments, bool is_programs,
		      struct loader_image *image)
{
	uint64_t low = UINT64_MAX, high = 0, align = PAGE_BYTES;
	for (const Elf64_Phdr *segment = segments; segment < segments + header->e_phnum; segment++) {
		if (segment->p_type != PT_LOAD)
			continue;
		low = min_u64(low, segment->p_vaddr & -PAGE_BYTES);
		high = max_u64(high, page_up(segment->p_vaddr + segment->p_memsz));
		align = max_u64(align, segment->p_align);
	}
	if (low >= high)
		return false;
	uint64_t start = low;
	if (!is_programs)
		start = (uint64_t)system_reserve(high - low);
	else if (header->e_type == ET_DYN)
		start = (space_choose(high - low + align, true) + align - 1) & -align;
	image->bias = start - low;
	image->start = start;
	image->end = start + high - low;
	if (!is_programs)
		return true;
	space_note_taken(start, high - low);
	space_set_mapping(start, high - low, RANGE_MAPPED);
	return SYS(mmap, start, high - low, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) ==
	       (int64_t)start;
}

// The kernel refuses to write to a running program's file, but does not know that this one is running. So the
// segments of a file that may be written are mapped from a copy. Package managers
// replace a file by renaming. Returns a descriptor of the copy, or a negative number.
static int copy_program(int fd, const Elf64_Ehdr *header, const Elf64_Phdr *segments)
{
	if (system_is_packaged(translator.program_path) || SYS(access, translator.program_path, W_OK) != 0)
		return -1;
	uint64_t size = 0;
	for (const Elf64_Phdr *segment = segments; segment < segments + header->e_phnum; segment++)
		if (segment->p_type == PT_LOAD)
			size = max_u64(size, page_up(segment->p_offset + segment->p_filesz));
	int64_t copy_fd = system_create_memfd(PROGRAM_COPY_NAME), result = copy_fd < 0 ? copy_fd : 1;
	for (uint64_t offset = 0; result > 0 && offset < size;)
		result = SYS(sendfile, copy_fd, fd, &offset, size - offset);
	if (result >= 0)
		return (int)copy_fd;
	SYS(close, copy_fd);
	return -1;
}

static void note_segment(int fd, const Elf64_Phdr *segment, uint64_t bias)
{
	uint64_t address = bias + segment->p_vaddr, start = address & -PAGE_BYTES,
		 length = page_up(address + segment->p_memsz) - start;
	space_set_mapping(start, length, (uint32_t)segment_protection(segment) | RANGE_MAPPED);
	if (segment->p_flags & PF_X)
		modules_add(fd, start, length, segment->p_offset & -PAGE_BYTES);
}

bool loader_map(int fd, enum loader_role role, struct loader_image *image)
{
	Elf64_Ehdr header = {};
	Elf64_Phdr segments[MAX_HEADERS] = {};
	*image = (struct loader_image){};
	if (!read_headers(fd, &header, segments) ||
	    !room_take(&header, segments, role != LOADER_OWN_LIBRARY, image))
		return false;
	int copy_fd = role == LOADER_PROGRAM ? copy_program(fd, &header, segments) : -1;
	image->entry = image->bias + header.e_entry;
	image->header_count = header.e_phnum;
	for (const Elf64_Phdr *segment = segments; segment < segments + header.e_phnum; segment++) {
		uint64_t address = image->bias + segment->p_vaddr;
		if (segment->p_type == PT_INTERP)
			read_interpreter_path(fd, segment, image->interpreter);
		image->dynamic = segment->p_type == PT_DYNAMIC ? address : image->dynamic;
		image->has_executable_stack |= segment->p_type == PT_GNU_STACK && segment->p_flags & PF_X;
		if (segment->p_type != PT_LOAD)
			continue;
		if (!segment_map(copy_fd < 0 ? fd : copy_fd, segment, image->bias))
			return false;
		if (header.e_phoff - segment->p_offset < segment->p_filesz)
			image->headers = address + header.e_phoff - segment->p_offset;
		if (role != LOADER_OWN_LIBRARY)
			note_segment(fd, segment, image->bias);
	}
	SYS(close, copy_fd);
	return true;
}

static void decoder_failed(void)
{
	system_refuse("the program", "the instruction decoder failed");
}

static uint64_t symbol_address(const Elf64_Sym *symbol, const char *name, uint64_t bias)
{
	if (symbol->st_shndx != SHN_UNDEF)
		return bias + symbol->st_value;
	// The fortified forms take the same first arguments.
	if (strcmp(name, "memcpy") == 0 || strcmp(name, "__memcpy_chk") == 0)
		return (uint64_t)memcpy;
	if (strcmp(name, "memset") == 0 || strcmp(name, "__memset_chk") == 0)
		return (uint64_t)memset;
	return strcmp(name, "strlen") == 0 ? (uint64_t)strlen : (uint64_t)decoder_failed;
}

static void packed_relocations_apply(const uint64_t *words, size_t count, uint64_t bias)
{
	uint64_t *next = NULL;
	for (; count--; words++) {
		if (!(*words & 1))
			next = (uint64_t *)(bias + *words);
		uint64_t bits = *words & 1 ? *words >> 1 : 1;
		for (size_t i = 0; next && bits >> i; i++)
			next[i] += bits >> i & 1 ? bias : 0;
		next += *words & 1 ? 63 : 1;
	}
}

bool loader_own_library(const char *path, const char *const *names, void **functions)
{
	enum {
		PACKED_SIZE = 35,
		PACKED = 36
	}; // DT_RELRSZ and DT_RELR
	struct loader_image image;
	int fd = (int)SYS(open, path, O_RDONLY | O_CLOEXEC);
	bool is_mapped = loader_map(fd, LOADER_OWN_LIBRARY, &image) && image.dynamic;
	SYS(close, fd);
	if (!is_mapped)
		return false;
	uint64_t tags[PACKED + 1] = {}, bias = image.bias;
	for (const Elf64_Dyn *tag = (const void *)image.dynamic; tag->d_tag; tag++)
		if ((uint64_t)tag->d_tag < COUNT_OF(tags))
			tags[tag->d_tag] = tag->d_un.d_val;
	const Elf64_Sym *symbols = (const void *)(bias + tags[DT_SYMTAB]);
	const char *strings = (const char *)(bias + tags[DT_STRTAB]);
	packed_relocations_apply((const void *)(bias + tags[PACKED]), tags[PACKED_SIZE] / 8, bias);
	for (int is_plt = 0; is_plt < 2; is_plt++) {
		const Elf64_Rela *relocation = (const void *)(bias + tags[is_plt ? DT_JMPREL : DT_RELA]);
		for (uint64_t left = tags[is_plt ? DT_PLTRELSZ : DT_RELASZ] / sizeof(*relocation); left--;
		     relocation++) {
			const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(relocation->r_info)];
			uint64_t base = symbol == symbols
						? bias
						: symbol_address(symbol, strings + symbol->st_name, bias);
			*(uint64_t *)(bias + relocation->r_offset) = base + (uint64_t)relocation->r_addend;
		}
	}
	// Linkers put the strings after the symbols.
	for (; *names; names++, functions++) {
		const Elf64_Sym *symbol = symbols;
		while ((const char *)(symbol + 1) <= strings &&
		       (symbol->st_name >= tags[DT_STRSZ] || strcmp(*names, strings + symbol->st_name) != 0))
			symbol++;
		if ((const char *)(symbol + 1) > strings)
			return false;
		*functions = (void *)(bias + symbol->st_value);
	}
	return true;
}
