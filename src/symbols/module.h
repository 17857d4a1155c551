// Everything known of one executable or library. Missing files and missing debug information are
// ordinary: look-ups then find less.
#pragma once

#include "symbols/lines.h"
#include "symbols/table.h"

enum symbols_state {
	SYMBOLS_OPEN,
	SYMBOLS_NO_FILE, // code made at run time
	SYMBOLS_MISSING,
	SYMBOLS_CHANGED, // the file is another build than the one that ran
};

struct symbols_module {
	enum symbols_state state;
	char *path;
	struct elf_file file, debug;
	struct symbol_table table;
	bool has_dwarf, has_read_lines, has_lines;
	struct lines lines;
};

// Reads `fd`, or `path` if that is negative. `build_id` is what ran, if it had one. The module must not move.
void symbols_module_init(struct symbols_module *module, const char *path, int fd, const uint8_t *build_id,
			 size_t build_id_size);
void symbols_module_deinit(struct symbols_module *module);
// As lines_find(). The first call reads the module's DWARF.
size_t symbols_module_frames(struct symbols_module *module, uint64_t address,
			     struct lines_frame frames[LINES_MAX_FRAMES]);

// The key, in a table of files kept open during a run, of a mapping's file. The caller frees it.
char *symbols_pin_key(const char *path, uint64_t inode);
// Whether a library, or a source file, came with the system or the compiler rather than from the user.
bool symbols_is_system_library(const char *path);
bool symbols_is_system_source(const char *path);
// Whether a program or library was installed by the system's package manager.
bool symbols_is_packaged(const char *path);
// One of an MPI's libraries, or the wrappers.
bool symbols_is_mpi_library(const char *path);
// Whether the program at `path` names an MPI library among the libraries that it needs.
bool symbols_needs_mpi(const char *path);
// The first such name, or NULL. The caller frees it.
char *symbols_mpi_needed(const char *path);
