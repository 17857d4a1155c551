#include "merge/fortran_source.h"

#include <string.h>

#include "symbols/source.h"

#define FORTRAN_TEXT (G_REGEX_CASELESS | G_REGEX_RAW)
#define SCOPE_START "^(?!\\s*end)[^'\"]*\\b(program|subroutine|function)\\s+\\w"
#define SCOPE_END "^\\s*(contains|end|end\\s*(program|subroutine|function)\\b.*)\\s*$"

// One string for each line, without comments. A statement's continuation lines are joined to its first.
struct statements {
	GPtrArray *lines;
	uint32_t index; // of the statement at the location
};

static void statements_init(struct statements *statements, const struct profile *profile,
			    const struct profile_location *location)
{
	*statements = (struct statements){ g_ptr_array_new_with_free_func(g_free), UINT32_MAX };
	if (location->file == PROFILE_NONE)
		return;
	struct source source;
	source_init(&source, profile->files.at[location->file].path, 0, &(struct source_search){});
	struct source_lines lines = source_lines_of(source.text);
	const char *line;
	uint32_t first = 0;
	bool is_continued = false;
	for (size_t length; source_line_next(&lines, &line, &length);) {
		const char *comment = memchr(line, '!', length);
		g_autofree char *text =
			g_strchomp(g_strndup(line, comment ? (size_t)(comment - line) : length));
		first = is_continued ? first : statements->lines->len;
		is_continued = *text ? g_str_has_suffix(text, "&") : is_continued;
		g_ptr_array_add(statements->lines, g_strdup(""));
		g_autofree char *before = statements->lines->pdata[first];
		statements->lines->pdata[first] = g_strconcat(before, g_strdelimit(text, "&", ' '), NULL);
		if (statements->lines->len == location->line)
			statements->index = first;
	}
	source_deinit(&source);
}

static void statements_deinit(struct statements *statements)
{
	g_ptr_array_unref(statements->lines);
}

static bool matches_statement(const struct statements *statements, uint32_t index, const char *pattern)
{
	return index < statements->lines->len &&
	       g_regex_match_simple(pattern, statements->lines->pdata[index], FORTRAN_TEXT, 0);
}

// The first statement from `start` up to `end` that has `name` between the two patterns, or `end`.
static uint32_t find_name(const struct statements *statements, uint32_t start, uint32_t end,
			  const char *before, const char *name, const char *after)
{
	g_autofree char *pattern = g_strdup_printf("%s\\b%s\\b%s", before, name, after);
	g_autoptr(GRegex) regex = g_regex_new(pattern, FORTRAN_TEXT, 0, NULL);
	while (start < end && !(regex && g_regex_match(regex, statements->lines->pdata[start], 0, NULL)))
		start++;
	return start;
}

static bool has_allocated(const struct profile *profile, uint32_t file, uint32_t line)
{
	VEC_EACH(location, profile->locations)
		if (location->file == file && location->line == line)
			return true;
	return false;
}

// Looks at the statements after the current one, up to `end`. One in a branch counts only if it is seen to
// have run.
static bool is_reassigned(const struct statements *statements, uint32_t end, const char *name,
			  const struct profile *profile, uint32_t file)
{
	int depth = 0;
	bool is_in_other_branch = false;
	for (uint32_t i = statements->index + 1; i < end; i++) {
		depth += matches_statement(statements, i, "^\\s*(\\w+\\s*:\\s*)?(if\\b.*\\bthen$|select\\b)");
		if (matches_statement(statements, i, "^\\s*end\\s*(if|select)\\b") && depth-- == 0) {
			depth = 0;
			is_in_other_branch = false;
		}
		is_in_other_branch |= !depth && matches_statement(statements, i, "^\\s*(else|case\\b)");
		bool is_unconditional = !depth && !is_in_other_branch;
		if (is_unconditional &&
		    (find_name(statements, i, i + 1, "^\\s*nullify\\b.*", name, "(?!\\s*%)") == i ||
		     find_name(statements, i, i + 1, "^\\s*", name, "\\s*=>") == i))
			return true;
		if (find_name(statements, i, i + 1, "\\ballocate\\s*\\((.*,)?\\s*", name, "(?!\\s*%)") == i &&
		    has_allocated(profile, file, i + 1))
			return true;
	}
	return false;
}

static bool loses_pointer(const struct statements *statements, const char *name,
			  const struct profile *profile, uint32_t file)
{
	uint32_t count = statements->lines->len, start = statements->index, end = start;
	if (find_name(statements, 0, count, "\\bpointer\\b.*", name, "") == count)
		return false;
	while (start && !matches_statement(statements, start, SCOPE_START))
		start--;
	while (end < count && !matches_statement(statements, end, SCOPE_END))
		end++;
	if (find_name(statements, statements->index + 1, end, "(=>\\s*|c_loc\\s*\\(\\s*)", name, "") < end)
		return false; // another pointer may keep the target
	bool is_local =
		matches_statement(statements, start, "\\b(subroutine|function)\\b") &&
		find_name(statements, start, start + 1, "", name, "") > start &&
		find_name(statements, start, end, "^(?!.*\\bsave\\b).*\\bpointer\\b.*", name, "") < end;
	return is_local || is_reassigned(statements, end, name, profile, file);
}

bool fortran_source_loses_target(const struct profile *profile, const struct profile_location *location)
{
	struct statements statements;
	statements_init(&statements, profile, location);
	const char *text = statements.index == UINT32_MAX ? "" : statements.lines->pdata[statements.index];
	g_auto(GStrv) parts = g_regex_split_simple("(?|\\ballocate\\s*\\(([^;]*)|^\\s*(\\w+)\\s*=>)", text,
						   FORTRAN_TEXT, 0);
	g_auto(GStrv) names =
		g_regex_split_simple("\\W+\\d*", *parts && parts[1] ? parts[1] : "", FORTRAN_TEXT, 0);
	bool is_lost = false;
	for (char **name = names; *name && !is_lost; name++)
		is_lost = **name && loses_pointer(&statements, *name, profile, location->file);
	statements_deinit(&statements);
	return is_lost;
}

bool fortran_source_is_assignment(const struct profile *profile, const struct profile_location *location)
{
	struct statements statements;
	statements_init(&statements, profile, location);
	bool is_assignment = matches_statement(&statements, statements.index,
					       "^\\s*(?!if\\b)\\w+(\\s*(\\([^=]*\\)|%\\s*\\w+))*\\s*=");
	statements_deinit(&statements);
	return is_assignment;
}
