// Finding and unpacking a module's debug information.
#pragma once

#include "symbols/elf_file.h"

bool debug_file_has_dwarf(const struct elf_file *file);
// Opens the separate debug file of the module at `path`, where GDB's manual says they are kept
// ("Debugging Information in Separate Files").
bool debug_file_find(struct elf_file *debug, const struct elf_file *module, const char *path);
// Decompresses the sections that lines and inlined frames need, and hides the rest from libdw. libdw
// would unpack them all, at a third of the speed, and before 0.189 it cannot read zstd.
void debug_file_unpack(struct elf_file *file);
