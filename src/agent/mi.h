// GDB's machine interface: "GDB/MI Output Syntax" in its manual.
#pragma once

#include "inspect/message.h"

// Gives a line's results as an object, with `type` for its first sign, such as "^" or "*", and `class` and
// `token`. A stream's has `text`. The items of a list lose their names. NULL if the line is not a record.
json_t *mi_parse(const char *line);
// As a C string. The caller frees it.
char *mi_quote(const char *text);
