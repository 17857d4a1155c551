// Keeping text from a program or a profile from acting on a terminal.
#pragma once

#include <glib.h>

// A valid UTF-8 copy with '?' for each character that is not printable. The caller frees it.
char *text_make_printable(const char *text);
// Appends `text` with '?' for each C0 or C1 control character. Other bytes stay, so that another tool can
// still open a path that is not UTF-8.
void text_append_without_controls(GString *output, const char *text);
// Prints "assay: " and the printable message as one line on standard error.
void text_print_error(const char *format, ...) G_GNUC_PRINTF(1, 2);
