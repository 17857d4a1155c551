#include "render/csv.h"

#include "base/text.h"
#include "render/json_values.h"

static bool starts_formula(const char *cell)
{
	char first = cell[strspn(cell, " \"")];
	return first && strchr("=+-@", first);
}

// A spreadsheet would run a cell that begins like a formula, and a terminal would act on a control character.
// In some locales a spreadsheet splits cells at semicolons, and so does not see these quotes.
static void text_put(FILE *file, const char *text)
{
	g_autofree char *printable = text_make_printable(text);
	fputc('"', file);
	for (const char *at = printable; *at; at++) {
		if ((at == printable || at[-1] == ';') && starts_formula(at))
			fputc('\'', file);
		if (*at == '"')
			fputc('"', file);
		fputc(*at, file);
	}
	fputc('"', file);
}

// A key begins with a word of Assay's, but may go on with the name of a file's event.
static void put_key(FILE *file, const char *key)
{
	if (key[strspn(key, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "._-:/")])
		text_put(file, key);
	else
		fputs(key, file);
	fputc(',', file);
}

static void value_put(FILE *file, GString *path, json_t *value)
{
	size_t length = path->len, position;
	const char *key;
	json_t *part;
	if (json_is_object(value)) {
		json_object_foreach(value, key, part)
		{
			g_string_append_printf(path, "%s%s", length ? "." : "", key);
			value_put(file, path, part);
			g_string_truncate(path, length);
		}
	} else if (json_is_array(value)) {
		json_array_foreach(value, position, part)
		{
			g_string_append_printf(path, ".%zu", position);
			value_put(file, path, part);
			g_string_truncate(path, length);
		}
	} else {
		put_key(file, path->str);
		if (json_is_string(value))
			text_put(file, json_string_value(value));
		else
			json_dumpf(value, file, JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
		fputc('\n', file);
	}
}

void csv_report(FILE *file, const struct view *view)
{
	struct job job;
	job_init(&job, view);
	json_t *summary = json_of_summary(&job);
	g_autoptr(GString) path = g_string_new(NULL);
	fputs("key,value\n", file);
	value_put(file, path, summary);
	json_decref(summary);
	job_deinit(&job);
}
