// From an address to its source line and the inlined calls around it, by DWARF 2 to 5.
#pragma once

#include <elfutils/libdw.h>

#include "base/ranges.h"
#include "symbols/elf_file.h"

#define LINES_MAX_FRAMES 128

// The strings last as long as `struct lines`. Each may be NULL.
struct lines_frame {
	const char *name, *linkage_name;
	const char *declared_file;
	const void *scope; // the same for frames of one function, or of one inlined copy
	const char *file;
	const char *compiler; // and, from GCC, its options
	uint32_t declared_line, line;
	bool is_fortran;
};

struct lines {
	Dwarf *dwarf, *shared; // `shared` is what dwz moved to a file of its own
	struct elf_file shared_file;
	VEC(struct lines_unit *) units;
	struct ranges unit_ranges;
	GHashTable *paths;
};

// `file` must outlive the lines. `path` is where it lies. Returns false if it has no usable DWARF.
bool lines_init(struct lines *lines, struct elf_file *file, const char *path);
void lines_deinit(struct lines *lines);
// Fills `frames`, innermost first; the last is the function that was really called. Returns their number.
size_t lines_find(struct lines *lines, uint64_t address, struct lines_frame frames[LINES_MAX_FRAMES]);
// Shows `each` the ranges of code that have this line, or are inlined at it. `file` is the end of a path.
void lines_code_find(struct lines *lines, const char *file, uint32_t line,
		     void (*each)(uint64_t start, uint64_t end, void *owner), void *owner);

// Whether a frame goes by its symbol's readable name, which may be NULL. Fortran's source names are better
// than its symbols, `solve_` and `MAIN__`, but lack their module.
static inline bool lines_prefers_symbol(const struct lines_frame *frame, const char *name)
{
	return name && (!frame->name || !frame->is_fortran || strstr(name, "::"));
}
