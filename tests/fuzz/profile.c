// The profile file, as bytes and as tables.
//
// Damaged bytes seldom get past SQLite and zstd, so the second target edits a profile and saves it. Its
// input's first line names one of tests/kept. Each other line is "TABLE ROW COLUMN VALUE", where ROW may be
// * for all, a fact's key, or a number that is taken round the table. The column "copy" adds a like row, and
// "cut" drops the rows from that one on. `costs` and `traffic` are edited in all threads.
#include "fuzz.h"

#include "profile/header.h"
#include "profile/schema.h"
#include "profile/store.h"

static const char *const kept_names[] = { "caches", "count", "crashed", "heap", "job", "memory", "sampled" };

static char *kept_path(const char *name)
{
	return g_strconcat(TESTS_PATH "/kept/1/", name, ".profile", NULL);
}

bool profile_kept_load(struct profile *profile, const char *name)
{
	g_autofree char *path = kept_path(name);
	struct error err;
	return !strchr(name, '/') && profile_load(profile, path, &err);
}

void profile_bytes_cases(GPtrArray *cases)
{
	g_autofree char *path = kept_path("job"), *bytes = NULL;
	size_t size;
	FUZZ_CHECK(g_file_get_contents(path, &bytes, &size, NULL));
	g_ptr_array_add(cases, g_string_new_len(bytes, (gssize)size));
}

void profile_bytes_run(const char *bytes, size_t size)
{
	views_run(fuzz_file(bytes, size), false);
	// A file's author can make its checksum right, and that takes the reader past other checks.
	if (size < PROFILE_HEADER_BYTES)
		return;
	g_autofree uint8_t *copy = g_memdup2(bytes, size);
	profile_header_set_checksum(copy, size);
	views_run(fuzz_file(copy, size), false);
}

void profile_tables_cases(GPtrArray *cases)
{
	for (size_t i = 0; i < COUNT_OF(kept_names); i++)
		g_ptr_array_add(cases, g_string_append_c(g_string_new(kept_names[i]), '\n'));
}

static bool owns_memory(const struct schema_table *table)
{
	for (const struct schema_column *column = table->columns; column->name; column++)
		if (column->type >= COLUMN_PACKED_BYTES)
			return true;
	return false;
}

static void field_set(struct profile *profile, enum column_type type, void *field, const char *text)
{
	uint64_t number = g_ascii_strtoull(text, NULL, 10);
	struct profile_code *code = field;
	if (type == COLUMN_TEXT) {
		*(const char **)field = profile_string(profile, text);
	} else if (type == COLUMN_PACKED_BYTES) {
		g_bytes_unref(*(GBytes **)field);
		*(GBytes **)field = *text ? g_bytes_new(text, strlen(text)) : NULL;
	} else if (type == COLUMN_ROWS) {
		((struct schema_rows *)field)->count = 0;
	} else if (type == COLUMN_CODE) {
		code->size = (uint8_t)(number % (sizeof(code->bytes) + 1));
		memcpy(code->bytes, (char *)&number + 1, sizeof(number) - 1);
	} else {
		memcpy(field, &number, type == COLUMN_U64 ? sizeof(uint64_t) : sizeof(uint32_t));
	}
}

static void rows_edit(struct profile *profile, const struct schema_table *table, struct schema_rows *rows,
		      char **words)
{
	bool is_all = *words[1] == '*', is_named = strcmp(words[0], table->name) == 0;
	uint32_t first = is_all || !rows->count || !is_named
				 ? 0
				 : (uint32_t)(g_ascii_strtoull(words[1], NULL, 10) % rows->count),
		 end = is_all || !is_named ? rows->count : MIN(first + 1, rows->count);
	for (const struct schema_column *column = table->columns; column->name; column++) {
		for (uint32_t row = first; row < end; row++) {
			void *field = rows->at + row * table->row_size + column->offset;
			if (is_named && strcmp(words[2], column->name) == 0)
				field_set(profile, column->type, field, words[3]);
			else if (column->rows)
				rows_edit(profile, column->rows, field, words);
		}
	}
	if (!is_named || !rows->count || owns_memory(table))
		return;
	if (strcmp(words[2], "copy") == 0) {
		rows->at = vec_make_room(rows->at, rows->count, &rows->capacity, table->row_size);
		memcpy(rows->at + rows->count++ * table->row_size, rows->at + first * table->row_size,
		       table->row_size);
	} else if (strcmp(words[2], "cut") == 0) {
		rows->count = first;
	}
}

static void edit(struct profile *profile, const char *line)
{
	g_auto(GStrv) words = g_strsplit(line, " ", 4);
	if (g_strv_length(words) < 4)
		return;
	bool has_key = strcmp(words[0], "facts") == 0 && g_ascii_isalpha(*words[1]);
	if (has_key && strcmp(words[2], "cut") == 0)
		profile_fact_remove(profile, words[1]);
	else if (has_key)
		profile_fact_set(profile, words[1], "%s", words[3]);
	for (const struct schema_table *table = schema_tables; table->name && !has_key; table++)
		rows_edit(profile, table, schema_rows_of(profile, table), words);
}

void profile_tables_run(const char *bytes, size_t size)
{
	g_auto(GStrv) lines = g_strsplit(bytes, "\n", 0);
	struct profile profile;
	profile_init(&profile);
	if (*lines && profile_kept_load(&profile, *lines)) {
		for (char **line = lines + 1; *line; line++)
			edit(&profile, *line);
		bool is_shown = views_run_saved(&profile, true);
		FUZZ_CHECK(is_shown || (lines[1] && strlen(*lines) + 1 < size));
	}
	profile_deinit(&profile);
}

// The words that have a meaning in some profile, by their table and column.
static GHashTable *vocabulary(void)
{
	static GHashTable *words_by_column;
	static struct profile profiles[COUNT_OF(kept_names)];
	if (words_by_column)
		return words_by_column;
	words_by_column = g_hash_table_new(NULL, NULL);
	for (size_t i = 0; i < COUNT_OF(kept_names); i++) {
		profile_init(&profiles[i]);
		FUZZ_CHECK(profile_kept_load(&profiles[i], kept_names[i]));
	}
	for (const struct schema_table *table = schema_tables; table->name; table++) {
		for (const struct schema_column *column = table->columns; column->name; column++) {
			GPtrArray *words = g_ptr_array_new();
			g_ptr_array_add(words, "");
			g_ptr_array_add(words, "0-4000000000");
			for (size_t i = 0; column->type == COLUMN_TEXT && i < COUNT_OF(profiles); i++) {
				const struct schema_rows *rows = schema_rows_of(&profiles[i], table);
				for (uint32_t row = 0; row < rows->count; row++)
					g_ptr_array_add(words, *(char **)(rows->at + row * table->row_size +
									  column->offset));
			}
			g_hash_table_insert(words_by_column, (void *)column, words);
		}
	}
	return words_by_column;
}

static const char *word_pick(GRand *random, const struct schema_column *column)
{
	GPtrArray *words = g_hash_table_lookup(vocabulary(), column);
	return words->pdata[mutate_below(random, words->len)];
}

static const struct schema_column *column_pick(GRand *random, const struct schema_table *table)
{
	size_t count = 0;
	while (table->columns[count].name)
		count++;
	return &table->columns[mutate_below(random, count)];
}

static void edit_add(GRand *random, GString *input)
{
	static const char *const inner[] = { "threads", "nodes", "facts", "metrics", "functions" };
	const char *favoured = mutate_below(random, 2) ? inner[mutate_below(random, COUNT_OF(inner))] : NULL;
	size_t count = 0;
	while (schema_tables[count].name && g_strcmp0(schema_tables[count].name, favoured) != 0)
		count++;
	const struct schema_table *table = &schema_tables[favoured ? count : mutate_below(random, count)];
	const struct schema_column *column = column_pick(random, table);
	for (int tries = 0; !column->rows && owns_memory(table) && favoured && tries < 6; tries++)
		column = column_pick(random, table);
	if (column->rows && mutate_below(random, 8))
		column = column_pick(random, table = column->rows);
	g_string_append_printf(input, g_str_has_suffix(input->str, "\n") ? "%s " : "\n%s ", table->name);
	if (table == schema_tables)
		g_string_append(input, word_pick(random, table->columns));
	else
		g_string_append_printf(input, mutate_below(random, 3) ? "%u" : "*",
				       mutate_below(random, 1000));
	uint32_t way = mutate_below(random, 32);
	g_string_append_printf(input, " %s ", way == 0 ? "cut" : way == 1 ? "copy" : column->name);
	bool is_reference =
		column->target || strcmp(column->name, "node") == 0 || strcmp(column->name, "metric") == 0;
	if (column->type == COLUMN_TEXT && mutate_below(random, table == schema_tables ? 2 : 8))
		g_string_append_printf(input, "%s\n", word_pick(random, column));
	else if (is_reference && mutate_below(random, 32))
		g_string_append_printf(input, "%d\n",
				       (int)mutate_below(random, 2U << mutate_below(random, 4)) -
					       (column->type == COLUMN_OPTIONAL_REFERENCE));
	else
		g_string_append_printf(input, "%ju\n", (uintmax_t)mutate_number(random));
}

// A run is slow, so each has several edits. Some make the profile pass for one of another kind.
void profile_tables_mutate(GRand *random, GString *input)
{
	static const char *const disguises[] = { "facts kind value count",
						 "facts kind value memory",
						 "facts kind value heap",
						 "facts kind value profile",
						 "facts is_graph value 1",
						 "facts is_imported value 1",
						 "facts start_at value f",
						 "facts events value cycles mem-loads",
						 "facts missing_ranks value 1-3",
						 "facts suppression.0 value *",
						 "metrics 0 name calls",
						 "metrics 1 name instructions",
						 "metrics 2 name stall_cycles",
						 "metrics 0 name cycles",
						 "metrics 1 name retired_instructions",
						 "events * kind stack-overflow",
						 "details 0 key largest_frame_bytes",
						 "ranks 0 state killed",
						 "threads * role openmp",
						 "functions * module -1" };
	for (uint32_t left = 1 + mutate_below(random, 6); left--;)
		edit_add(random, input);
	if (!mutate_below(random, 3))
		g_string_append_printf(input, "%s\n", disguises[mutate_below(random, COUNT_OF(disguises))]);
}
