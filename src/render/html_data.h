// What the files that make a page's data share. viewer/src/data.ts states its shape.
//
// A page has a bounded size whatever the profile's. Each table has a limit; what does not fit is grouped or
// left out, smallest first, and html_limit_note() tells the reader.
#pragma once

#include "analysis/job.h"
#include "render/html.h"
#include "render/json_values.h"

#define HTML_NONE (-1)
#define HTML_MAX_COLUMNS 8

// Rows of the profile get their numbers in the page as they are first used, so unused ones stay out.
struct html_ids {
	uint32_t *of; // one more than the number; 0 while there is none
	VEC(uint32_t) used;
};

// Threads that the page can only choose together.
struct html_lane {
	VEC(uint32_t) threads;
	uint32_t group; // lanes of the same ranks share it
};

struct html_data {
	const struct view *view;
	const struct job *job;
	json_t *root;
	// One past the profile's last function and location stand for the calls that were too small to keep.
	struct html_ids files, functions, locations, instructions;
	VEC(struct html_lane) lanes;
	uint32_t slices_per_bin, bin_count; // the page's steps of time
};

// html_profile.c
json_t *html_profile(const struct view *view, const struct html_request *request);
void html_limit_note(struct html_data *data, const char *format, ...) G_GNUC_PRINTF(2, 3);
// Adds a figure that the reader can choose to see, and returns it.
json_t *html_measure_add(struct html_data *data, const char *name, const char *unit);
void html_measure_reword(json_t *measure, const char *name, const char *words, const char *formula);

// html_table.c
// Numbers by column: an object of arrays.
struct html_table {
	json_t *columns[HTML_MAX_COLUMNS];
};

// Adds the table to `parent`. `names` are separated by spaces.
struct html_table html_table_add(json_t *parent, const char *key, const char *names);
void html_row_add(const struct html_table *table, const int64_t values[HTML_MAX_COLUMNS]);
#define HTML_ROW(table, ...) html_row_add(&(table), (int64_t[HTML_MAX_COLUMNS]){ __VA_ARGS__ })
// The least that a row must have of `column`, so that at most `limit` rows do; 0 if all that have any fit.
uint64_t html_threshold(struct costs costs, uint32_t count, uint32_t column, uint32_t limit);

// Sums by lane and step of time. All zeros is empty.
struct html_cells {
	VEC(struct html_cell) list;
	struct index positions;
};

struct html_cell {
	uint32_t item;
	uint16_t kind, lane, bin;
	uint64_t values[3];
};

void html_cells_add(struct html_cells *cells, struct html_cell cell);
// Divides each bin by `divisor`, replaces each item if there are `items`, and joins cells that then match.
void html_cells_coarsen(struct html_cells *cells, unsigned divisor, const uint32_t *items);
// Adds them as a table, by item, and frees them. `names` are those of item, kind, lane, bin and values.
void html_cells_put(struct html_cells *cells, json_t *parent, const char *key, const char *names);

// html_code.c
void html_code_init(struct html_data *data);
void html_code_deinit(struct html_data *data);
// Each gives a row's number in the page, and HTML_NONE for PROFILE_NONE.
int64_t html_function(struct html_data *data, uint32_t function);
int64_t html_location(struct html_data *data, uint32_t location);
// Also HTML_NONE for one that is not listed.
int64_t html_instruction(const struct html_data *data, uint32_t instruction);
// Adds the rows that were used. Call it last.
void html_code_put(struct html_data *data, const struct html_request *request);

// html_lanes.c
void html_lanes_init(struct html_data *data);
void html_lanes_deinit(struct html_data *data);
// A lane's threads as a set. The caller frees it.
char *html_lane_threads(const struct html_lane *lane);

// html_samples.c, which also settles the steps of time; html_counts.c; html_mpi.c
void html_samples_put(struct html_data *data);
void html_counts_put(struct html_data *data);
void html_mpi_put(struct html_data *data);
json_t *html_mpi_site(struct html_data *data, uint32_t location, enum mpi_function function);

// html_heap.c; html_memory.c
void html_memory_put(struct html_data *data);
void html_heap_put(struct html_data *data);
