// Following the lines of a source file through an edit.
#pragma once

#include "base/vec.h"

struct line_map {
	char **lines[2]; // the old text's and the new one's, from line 1, without the blanks at their ends
	uint32_t counts[2];
	uint32_t *new_by_old; // by line number; 0 for a line that is gone
};

// A line is followed if it is unchanged, wherever it has moved to, or was edited in place.
void line_map_init(struct line_map *map, GBytes *old_text, GBytes *new_text);
void line_map_deinit(struct line_map *map);
