// One mapped ELF file.
#pragma once

#include <libelf.h>

#include "base/memory.h"
#include "base/vec.h"

struct elf_file {
	struct memory memory; // reads by the addresses that the file was linked for
	Elf *elf;	      // NULL: no file
	const uint8_t *image;
	size_t size;
	const Elf64_Phdr *segments;
	size_t segment_count;
	uint64_t modified_ns;
	const uint8_t *build_id;
	size_t build_id_size;
	VEC(void *) buffers; // freed with the file
};

// Each fails, leaving all zeros, unless the file is a 64-bit ELF file for this CPU.
bool elf_file_init(struct elf_file *file, int fd);
bool elf_file_init_path(struct elf_file *file, const char *path);
// The kernel's shared object, as this process has it.
bool elf_file_init_vdso(struct elf_file *file);
void elf_file_deinit(struct elf_file *file);

bool elf_file_has_build_id(const struct elf_file *file, const void *build_id, size_t size);
// The first segment of a type, or NULL.
const Elf64_Phdr *elf_file_segment(const struct elf_file *file, uint32_t type);
// The section of that name, if it has contents, or NULL.
Elf_Scn *elf_file_section(const struct elf_file *file, const char *name);
const char *elf_file_section_name(const struct elf_file *file, Elf_Scn *section);
// The bytes from `address` to the end of its segment, or NULL.
const uint8_t *elf_file_bytes(const struct elf_file *file, uint64_t address, size_t *size);
// The path of the program's loader. NULL for a static program.
const char *elf_file_interpreter(const struct elf_file *file);
