// The files that no output of this process may replace: its inputs, programs and source code. Inputs are
// compared by device and inode when an output is written, so a link or another path to one makes no
// difference. Not thread-safe.
#pragma once

#include "base/error.h"

// Adds an input. `path` may be NULL, and need not exist.
void protected_files_add(const char *path);
// Adds standard input, and every file that a command may name: its program, each argument, and the parts of
// an argument such as --input=FILE, @FILE or a shell's command string.
void protected_files_add_command(char *const *argv);
// Removes every input that is the file at `path`.
void protected_files_remove(const char *path);
// Fails, with the reason, if `path` leads to a protected file. Devices, pipes and descriptors such as
// /dev/stdout always pass, since writing to them replaces nothing.
[[nodiscard]] bool protected_files_check_output(const char *path, struct error *err);
