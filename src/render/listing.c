// Source and assembly, with their costs beside them.
#include "analysis/calls.h"
#include "analysis/findings.h"
#include "analysis/loops.h"
#include "render/text.h"

#define CONTEXT_LINES 3
#define MAX_FILES 5
#define MAX_FUNCTIONS 3
#define SHOWN_SHARE 0.005
#define TAB_WIDTH 4

static bool line_read(struct source_lines *reader, struct words *line)
{
	const char *text;
	size_t size, length = 0;
	if (!source_line_next(reader, &text, &size))
		return false;
	for (const char *at = text; at < text + size; at++) {
		bool is_tab = *at == '\t';
		for (size_t stop = is_tab ? length + TAB_WIDTH - length % TAB_WIDTH : length + 1;
		     length < MIN(stop, sizeof(line->text) - 1);)
			line->text[length++] = (char)(is_tab || !*at ? ' ' : *at);
	}
	line->text[length] = '\0';
	return true;
}

// A Fortran statement has the number of its last line, so the lines that it continues are put before that.
struct words text_source_line(const struct view *view, uint32_t id)
{
	const struct profile_location *location = &view->profile->locations.at[id];
	struct words line, statement = { "" };
	if (location->file == PROFILE_NONE)
		return statement;
	struct source_lines reader = source_lines_of(view->profile->files.at[location->file].text);
	bool is_fortran = g_regex_match_simple(
		"\\.f(9[05]|0[38]|18)$", view->profile->files.at[location->file].path, G_REGEX_CASELESS, 0);
	for (uint32_t number = 1; number <= location->line; number++) {
		if (!line_read(&reader, &line))
			return (struct words){ "" };
		char *text = g_strstrip(line.text), *mark = strrchr(text, '&');
		if (number == location->line)
			return words_make("%s%s", statement.text, text + (is_fortran && *text == '&'));
		bool continues = is_fortran && mark && !strchr("!#", *text) &&
				 strchr("!", mark[1 + strspn(mark + 1, " ")]);
		text += *text == '&' && text != mark;
		statement = continues ? words_make("%s%.*s", statement.text, (int)(mark - text), text)
				      : (struct words){ "" };
	}
	return statement;
}

void text_source_flag(struct page *page, const struct view *view, uint32_t id)
{
#define AS_WORDS(id, name, words) words,
	static const char *const faults[] = { SOURCE_STATES(AS_WORDS) };
	const struct profile_file *file = &view->profile->files.at[id];
	enum source_state state = profile_file_state(file);
	if (state != SOURCE_FOUND && state != SOURCE_UNREAD)
		page_paragraph(page, PAGE_ALERT, 9, "         %s %s", file->path, faults[state]);
}

struct words text_mix(const struct view_mix *mix)
{
#define AS_CLASS_WORDS(id, name, words) words,
	static const char *const names[] = { INSTRUCTION_CLASSES(AS_CLASS_WORDS) };
	struct view_mix own = *mix;
	g_autofree uint32_t *ranked = view_rank((struct costs){ own.classes, 1 }, CLASS_COUNT, 0);
	g_autofree uint32_t *widths = view_rank((struct costs){ own.widths, 1 }, COUNT_OF(own.widths), 0);
	uint64_t whole = 0;
	for (size_t i = 0; i < CLASS_COUNT; i++)
		whole += mix->classes[i];
	struct words list = { "" };
	for (size_t i = 0; i < 3 && ranked[i] != PROFILE_NONE && mix->classes[ranked[i]] >= whole / 10; i++)
		list = words_make("%s%s%s %s", list.text, i ? ", " : "",
				  words_share((double)mix->classes[ranked[i]] / (double)whole).text,
				  names[ranked[i]]);
	if (*widths != PROFILE_NONE && mix->widths[*widths] >= whole / 10)
		list = words_make("%s; %u-bit %s", list.text, 64U << *widths,
				  arch_vector_name(64U << *widths));
	return list;
}

struct line_cost {
	uint64_t charged, total;
	struct view_mix mix;
	bool is_shown;
};

static struct words share_or_blank(const struct view *view, uint64_t amount)
{
	if (view->is_count)
		return amount ? words_amount(view, amount) : words_column(view, "");
	return amount ? words_make("%5.1f%%", 100 * view_share(view, amount)) : words_make("%6s", "");
}

// Several functions can share a line, as templates do. `function` may be PROFILE_NONE, for all.
static void line_costs_gather(const struct view *view, uint32_t file, uint32_t function,
			      struct line_cost *lines, uint32_t count)
{
	for (uint32_t id = 0; id < view->profile->locations.count; id++) {
		const struct profile_location *location = &view->profile->locations.at[id];
		if (location->file != file || !location->line || location->line >= count)
			continue;
		struct line_cost *line = &lines[location->line];
		uint64_t total = costs_row(view->location_total, id)[COST_MAIN];
		line->charged += costs_row(view->location_charged, id)[COST_MAIN];
		line->total = max_u64(max_u64(line->total, total), line->charged);
		for (size_t i = 0; i < CLASS_COUNT; i++)
			line->mix.classes[i] += view->location_mixes[id].classes[i];
		for (size_t i = 0; i < COUNT_OF(line->mix.widths); i++)
			line->mix.widths[i] += view->location_mixes[id].widths[i];
		bool is_wanted = function == PROFILE_NONE ? view_share(view, total) >= SHOWN_SHARE
							  : location->function == function && total;
		for (uint64_t near = excess_u64(location->line, CONTEXT_LINES);
		     is_wanted && near <= location->line + CONTEXT_LINES && near < count; near++)
			lines[near].is_shown = true;
	}
}

static void file_show(struct page *page, const struct view *view, uint32_t id, uint32_t function,
		      bool is_whole)
{
	const struct profile_file *file = &view->profile->files.at[id];
	page_gap(page);
	page_line(page, PAGE_HEADING, "%s", file->path);
	text_source_flag(page, view, id);
	if (!file->text)
		return;
	page_line(page, PAGE_FAINT,
		  "%s %s   line  (own: with the libraries it calls; total: with all it calls)",
		  view->is_count ? words_column(view, "own").text : "   own",
		  view->is_count ? words_column(view, "total").text : " total");
	struct words text;
	uint32_t count = 1;
	for (struct source_lines reader = source_lines_of(file->text); line_read(&reader, &text);)
		count++;
	g_autofree struct line_cost *lines = g_new0(struct line_cost, count);
	line_costs_gather(view, id, function, lines, count);
	struct source_lines reader = source_lines_of(file->text);
	for (uint32_t number = 1, last_shown = 0; number < count && line_read(&reader, &text); number++) {
		const struct line_cost *line = &lines[number];
		if (!line->is_shown && !is_whole)
			continue;
		if (last_shown && last_shown + 1 < number)
			page_line(page, PAGE_FAINT, "%20s", "...");
		last_shown = number;
		struct words mix = view_share(view, line->charged) >= SHOWN_SHARE ? text_mix(&line->mix)
										  : (struct words){ "" };
		page_line(page, view_share(view, line->charged) >= 0.1 ? PAGE_HEADING : PAGE_PLAIN,
			  "%s %s %6u  %-60s%s", share_or_blank(view, line->charged).text,
			  share_or_blank(view, line->total).text, number, text.text,
			  *mix.text ? words_make("  [%s]", mix.text).text : "");
	}
}

static bool file_is_named(const struct profile_file *file, const char *name)
{
	return strcmp(file->path, name) == 0 || g_str_has_suffix(file->path, words_make("/%s", name).text);
}

bool text_source(struct page *page, const struct view *view, const char *name, struct error *err)
{
	const struct profile *profile = view->profile;
	g_autofree uint64_t *amounts = g_new0(uint64_t, profile->files.count + 1);
	for (uint32_t id = 0; id < profile->locations.count; id++)
		if (view_is_user_line(view, id))
			amounts[profile->locations.at[id].file] +=
				costs_row(view->location_charged, id)[COST_MAIN] +
				!!costs_row(view->location_total, id)[COST_TIME];
	g_autofree uint32_t *ranked = view_rank((struct costs){ amounts, 1 }, profile->files.count, 0);
	uint32_t shown = 0;
	for (const uint32_t *file = ranked; *file != PROFILE_NONE && shown < MAX_FILES; file++) {
		if (name ? file_is_named(&profile->files.at[*file], name)
			 : !shown || view_share(view, amounts[*file]) >= SHOWN_SHARE) {
			file_show(page, view, *file, PROFILE_NONE, name);
			shown++;
		}
	}
	if (shown)
		return true;
	uint32_t function = name ? calls_function_find(view, name) : PROFILE_NONE;
	if (name && function == PROFILE_NONE)
		return error_set(err, "no function or file with any time is called '%s'", name);
	if (!name && !view->is_count && view->total[COST_SAMPLES] < FINDINGS_MIN_SAMPLES)
		return error_set(
			err, "none of the run's %s met a source line; try a larger input, or `assay count`",
			words_counted(view->total[COST_SAMPLES], "sample").text);
	if (!name || profile->functions.at[function].file == PROFILE_NONE)
		return error_set(err, "the profile has no source lines%s%s%s", name ? " for " : "",
				 name ?: "", view->is_imported ? "" : "; compile with -g");
	file_show(page, view, profile->functions.at[function].file, function, false);
	return true;
}

static void instruction_show(struct page *page, const struct view *view, uint32_t id, uint64_t amount)
{
	static const char *const names[] = { INSTRUCTION_CLASSES(AS_CLASS_WORDS) };
	const struct profile_instruction *row = &view->profile->instructions.at[id];
	const struct arch_instruction *decoded = &view->instructions[id];
	char text[160] = "?";
	arch_instruction_format(row->code.bytes, row->code.size, row->address, text, sizeof(text));
	struct words remark = row->callee != PROFILE_NONE ? words_function(view, row->callee)
			      : !amount			  ? words_make("%s", "")
			      : decoded->vector_bits
				      ? words_make("%s, %u bits", names[decoded->class], decoded->vector_bits)
				      : words_make("%s", names[decoded->class]);
	page_line(page, view_share(view, amount) >= 0.05 ? PAGE_HEADING : PAGE_PLAIN,
		  "%s %8" G_GINT64_MODIFIER "x  %-50s %s", share_or_blank(view, amount).text, row->address,
		  text, remark.text);
}

static void function_show(struct page *page, const struct view *view, uint32_t function,
			  const uint64_t *amounts)
{
	const struct profile *profile = view->profile;
	g_autofree uint32_t *order = loops_instructions_in_order(profile);
	page_gap(page);
	page_line(page, PAGE_HEADING, "%s", profile->functions.at[function].name);
	uint32_t location = PROFILE_NONE;
	uint64_t next_address = 0;
	for (const uint32_t *id = order; id < order + profile->instructions.count; id++) {
		const struct profile_instruction *row = &profile->instructions.at[*id];
		if (row->function != function)
			continue;
		if (next_address && row->address != next_address)
			page_line(page, PAGE_FAINT, "%15s", "...");
		if (row->location != location && profile->locations.at[row->location].file != PROFILE_NONE)
			page_line(page, PAGE_FAINT, "       %s  %s", words_location(view, row->location).text,
				  text_source_line(view, row->location).text);
		instruction_show(page, view, *id, amounts[*id]);
		location = row->location;
		next_address = row->address + row->code.size;
	}
}

bool text_assembly(struct page *page, const struct view *view, const char *name, struct error *err)
{
	const struct profile *profile = view->profile;
	uint32_t wanted = name ? calls_function_find(view, name) : PROFILE_NONE;
	g_autofree uint64_t *amounts = g_new0(uint64_t, profile->instructions.count + 1),
			    *sums = g_new0(uint64_t, profile->functions.count + 1);
	for (uint32_t node = 1; node < profile->nodes.count; node++) {
		uint32_t instruction = profile->nodes.at[node].instruction;
		if (instruction == PROFILE_NONE)
			continue;
		uint64_t amount = costs_row(view->node_self, node)[COST_MAIN];
		uint32_t holder = profile->instructions.at[instruction].function;
		amounts[instruction] += amount;
		// An inlined function's code is in those that it was inlined into.
		sums[holder] += !name || holder == wanted || view_location_of(view, node)->function == wanted
					? amount
					: 0;
	}
	g_autofree uint32_t *ranked = view_rank((struct costs){ sums, 1 }, profile->functions.count, 0);
	for (uint32_t i = 0;
	     i < MAX_FUNCTIONS && ranked[i] != PROFILE_NONE && sums[ranked[i]] >= sums[*ranked] / 10; i++)
		function_show(page, view, ranked[i], amounts);
	return *ranked != PROFILE_NONE ||
	       error_set(err, "the profile has no instructions of %s%s", name ?: "the program",
			 view->is_heap || view->is_imported ? ": its kind keeps none" : " with any cost");
}
