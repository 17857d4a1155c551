// Reads the format of Callgrind, of which Cachegrind's is a part, as Valgrind's manual gives it and as Xdebug
// and the converters of Python's profiles write it. Addresses and jumps are passed over, and parts and
// threads are added up.
#include <string.h>

#include "base/proc.h"
#include "formats/graph.h"
#include "formats/import.h"
#include "symbols/module.h"

#define MAX_POSITIONS 4
#define MAX_COSTS (1U << 26)
#define NO_NAME "???"

// Events that are the sum of two others, where the file has those.
static const char *const derived[][3] = { { "l1_misses", "D1mr", "D1mw" },
					  { "llc_misses", "DLmr", "DLmw" },
					  { "llc_misses", "D2mr", "D2mw" } };

enum name_kind {
	NAME_OBJECT,
	NAME_FILE,
	NAME_FUNCTION,
};

struct name {
	const char *text;
	// The row of an object or a file. For a function, those that it was last seen with, and then its own.
	uint32_t module, file, row;
};

struct parser {
	struct graph graph;
	struct profile *profile;
	struct lines_reader *reader;
	struct error *err;
	VEC(struct name) names;
	struct index name_by_number, name_by_text;

	uint32_t events[GRAPH_MAX_EVENTS], column_count; // the metric of each column of costs
	uint32_t sums[COUNT_OF(derived)][3], sum_count;
	uint32_t position_count, line_at;
	uint64_t positions[MAX_POSITIONS];
	uint32_t module, file, function;
	uint32_t row, row_line; // of the last cost; INDEX_NONE after a change of function or file
	uint32_t callee_name, callee_module, callee_file; // the last two are IS_OWN unless given
	bool is_call;
	uint64_t calls;

	// A part may state its total, before or after its costs.
	uint64_t totals[GRAPH_MAX_EVENTS], counted[GRAPH_MAX_EVENTS], part_counted[GRAPH_MAX_EVENTS],
		stated[GRAPH_MAX_EVENTS];
	bool has_summary, has_end, needs_end, has_costs;
};

#define IS_OWN (PROFILE_NONE - 1)
#define FAIL(...) lines_reader_fail(parser->reader, parser->err, __VA_ARGS__)

static inline const char *blanks_skip(const char *at)
{
	while (*at == ' ' || *at == '\t')
		at++;
	return at;
}

// Returns the next word, or NULL if this one is not a number that fits.
static inline const char *number_read(const char *at, uint64_t *number)
{
	bool is_hex = at[0] == '0' && at[1] == 'x';
	const char *first = at += is_hex ? 2 : 0;
	uint64_t value = 0;
	if (UNLIKELY(is_hex))
		for (; g_ascii_isxdigit(*at); at++)
			value = value << 4 | (uint64_t)((*at & 15) + (*at > '9' ? 9 : 0));
	else
		for (; (unsigned)(*at - '0') < 10; at++)
			value = value * 10 + (uint64_t)(*at - '0');
	*number = value;
	return at > first && at - first <= (is_hex ? 16 : 19) && (!*at || *at == ' ' || *at == '\t')
		       ? blanks_skip(at)
		       : NULL;
}

// Those that are left out are 0, as is Cachegrind's dot.
static inline bool costs_read(struct parser *parser, const char *at, uint64_t *values)
{
	memset(values, 0, parser->graph.event_count * sizeof(*values));
	for (uint32_t column = 0; *at; column++) {
		uint64_t value = 0;
		const char *next = *at == '.' && (!at[1] || at[1] == ' ')
					   ? blanks_skip(at + 1)
					   : number_read(at + (*at == '-'), &value);
		if (UNLIKELY(!next))
			return FAIL("'%.*s' is not a whole number of at most 19 digits",
				    (int)MIN(strcspn(at, " \t"), 40), at);
		if (UNLIKELY(column == parser->column_count))
			return FAIL("there are more costs than the %u that `events:` names", column);
		values[parser->events[column]] += *at == '-' ? -value : value;
		at = next;
	}
	for (uint32_t i = 0; i < parser->sum_count; i++)
		values[parser->sums[i][0]] = values[parser->sums[i][1]] + values[parser->sums[i][2]];
	return true;
}

static bool call_find(struct parser *parser, uint32_t *row);

static inline bool cost_line_read(struct parser *parser, const char *at)
{
	if (UNLIKELY(!parser->column_count || parser->function == PROFILE_NONE))
		return FAIL("a cost comes before any %s line", parser->column_count ? "`fn=`" : "`events:`");
	for (uint32_t i = 0; i < parser->position_count; i++) {
		uint64_t number = 0, *position = &parser->positions[i];
		const char *next = *at == '*' ? blanks_skip(at + 1)
					      : number_read(at + (*at == '+' || *at == '-'), &number);
		if (UNLIKELY(!next))
			return FAIL("expected a position, such as 12, +3, * or 0x4f0, at '%.40s'", at);
		*position = *at == '-'		       ? *position - number
			    : *at == '+' || *at == '*' ? *position + number
						       : number;
		at = next;
	}
	if (!*at && !parser->is_call) // where a jump is
		return true;
	uint64_t values[GRAPH_MAX_EVENTS],
		line = parser->line_at < MAX_POSITIONS ? parser->positions[parser->line_at] : 0;
	if (!costs_read(parser, at, values))
		return false;
	line = line <= INT32_MAX ? line : 0;
	if (parser->row == INDEX_NONE || parser->row_line != line)
		parser->row = graph_line(&parser->graph, parser->function, parser->file,
					 parser->row_line = (uint32_t)line);
	uint32_t row = parser->row;
	bool is_call = parser->is_call;
	if (is_call && !call_find(parser, &row))
		return false;
	uint64_t *sums = graph_values(&parser->graph, row);
	for (uint32_t event = 0; event < parser->graph.event_count; event++) {
		sums[event] += values[event];
		parser->part_counted[event] += is_call ? 0 : values[event];
	}
	parser->has_costs = true;
	return LIKELY(parser->graph.values.count < MAX_COSTS) ||
	       FAIL("the file is over the limit of %u different costs", MAX_COSTS);
}

static uint32_t name_add(struct parser *parser, enum name_kind kind, const char *text)
{
	struct profile *profile = parser->profile;
	text = profile_string(profile, text);
	uint32_t id = index_intern(&parser->name_by_text, (uintptr_t)text, kind, parser->names.count),
		 row = PROFILE_NONE;
	if (id < parser->names.count)
		return id;
	bool is_known = *text && strcmp(text, NO_NAME) != 0;
	if (kind == NAME_OBJECT && is_known)
		row = VEC_PUSH(profile->modules, { text, "", symbols_is_system_library(text), true });
	else if (kind == NAME_FILE && is_known)
		row = profile_builder_file(parser->graph.builder, text, symbols_is_system_source(text), 0);
	return VEC_PUSH(parser->names, { text, .row = row });
}

// "name", "(12) name", which defines the number, or "(12)". Gives a position in `names`.
static bool name_read(struct parser *parser, enum name_kind kind, const char *at, uint32_t *id)
{
	at = blanks_skip(at);
	const char *end = at + 1;
	uint64_t number = *at == '(' && g_ascii_isdigit(*end) ? proc_number(&end, 10) : 0;
	bool is_numbered = *at == '(' && end > at + 1 && *end == ')';
	const char *text = is_numbered ? blanks_skip(end + 1) : at;
	*id = *text || !is_numbered ? name_add(parser, kind, text)
				    : index_get(&parser->name_by_number, number, kind);
	if (is_numbered && *text)
		index_set(&parser->name_by_number, number, kind, *id);
	if (*id == INDEX_NONE && kind == NAME_OBJECT) // early releases of Callgrind left some unnamed
		*id = name_add(parser, kind, NO_NAME);
	return *id != INDEX_NONE ||
	       FAIL("the name (%" G_GUINT64_FORMAT ") is used before it is given", number);
}

static bool row_read(struct parser *parser, enum name_kind kind, const char *at, uint32_t *row)
{
	uint32_t id;
	if (!name_read(parser, kind, at, &id))
		return false;
	*row = parser->names.at[id].row;
	return true;
}

static uint32_t function_of(struct parser *parser, uint32_t id, uint32_t module, uint32_t file)
{
	struct name *name = &parser->names.at[id];
	if (name->row == PROFILE_NONE || name->module != module || name->file != file)
		*name = (struct name){ name->text, module, file,
				       profile_builder_function(parser->graph.builder,
								(struct profile_function){ name->text, module,
											   file, 0,
											   PROFILE_NONE }) };
	return name->row;
}

// The callee's object and file are the caller's unless they were given, and hold for this call only.
static bool call_find(struct parser *parser, uint32_t *row)
{
	if (parser->callee_name == INDEX_NONE)
		return FAIL("a call comes before any `cfn=` line");
	uint32_t callee =
		function_of(parser, parser->callee_name,
			    parser->callee_module == IS_OWN ? parser->module : parser->callee_module,
			    parser->callee_file == IS_OWN ? parser->file : parser->callee_file);
	*row = graph_call(&parser->graph, *row, callee);
	parser->graph.call_counts.at[*row] += parser->calls;
	parser->callee_module = parser->callee_file = IS_OWN;
	parser->is_call = false;
	return true;
}

#define KEY_IS(text) (length == sizeof(text) - 1 && memcmp(line, text, sizeof(text) - 1) == 0)

static bool body_line_read(struct parser *parser, const char *line, size_t length)
{
	const char *value = line + length + 1;
	uint32_t id;
	if (KEY_IS("calls"))
		return (parser->is_call = number_read(blanks_skip(value), &parser->calls)) ||
		       FAIL("`calls=` needs a count");
	if (KEY_IS("cfn"))
		return name_read(parser, NAME_FUNCTION, value, &parser->callee_name);
	if (KEY_IS("cfi") || KEY_IS("cfl"))
		return row_read(parser, NAME_FILE, value, &parser->callee_file);
	if (KEY_IS("cob"))
		return row_read(parser, NAME_OBJECT, value, &parser->callee_module);
	if (KEY_IS("jump") || KEY_IS("jcnd"))
		return true;
	if (KEY_IS("jfi") || KEY_IS("jfn") || KEY_IS("frfn"))
		return name_read(parser, line[length - 1] == 'n' ? NAME_FUNCTION : NAME_FILE, value, &id);
	if (parser->is_call)
		return FAIL("`calls=` must be followed by the call's cost");
	parser->row = INDEX_NONE;
	if (KEY_IS("fl") || KEY_IS("fi") || KEY_IS("fe"))
		return row_read(parser, NAME_FILE, value, &parser->file);
	if (KEY_IS("ob"))
		return row_read(parser, NAME_OBJECT, value, &parser->module);
	if (!KEY_IS("fn"))
		return KEY_IS("rec") || KEY_IS("bb") || KEY_IS("ln") ||
		       FAIL("`%.*s=` is not of Callgrind's format", (int)MIN(length, 40), line);
	if (!name_read(parser, NAME_FUNCTION, value, &id))
		return false;
	parser->function = function_of(parser, id, parser->module, parser->file);
	return true;
}

static void part_end(struct parser *parser)
{
	bool is_stated = false;
	for (uint32_t event = 0; event < parser->graph.event_count; event++)
		is_stated |= parser->stated[event] != 0;
	for (uint32_t event = 0; event < parser->graph.event_count; event++) {
		uint64_t total = is_stated ? parser->stated[event] : parser->part_counted[event];
		parser->totals[event] += (int64_t)total < 0 ? 0 : total;
		parser->counted[event] += parser->part_counted[event];
		parser->stated[event] = parser->part_counted[event] = 0;
	}
	if (parser->needs_end && !parser->has_end)
		profile_fact_set(parser->profile, "complete", "0");
	parser->has_summary = parser->has_end = parser->has_costs = false;
}

static uint32_t metric_add(struct parser *parser, const char *name)
{
	return profile_builder_metric(
		parser->graph.builder,
		(struct profile_metric){ profile_string(parser->profile, name), "count", "exact" });
}

static bool events_read(struct parser *parser, char *words)
{
	struct profile *profile = parser->profile;
	parser->column_count = 0;
	for (char *rest, *word; (word = strtok_r(words, " \t", &rest)); words = NULL) {
		if (parser->column_count == GRAPH_MAX_EVENTS - COUNT_OF(derived))
			return FAIL("there are over %u events", parser->column_count);
		parser->events[parser->column_count++] =
			metric_add(parser, strcmp(word, "Ir") == 0	? "instructions"
					   : strcmp(word, "calls") == 0 ? "Calls"
									: word);
	}
	if (!parser->column_count)
		return FAIL("`events:` names none");
	if (parser->graph.event_count)
		return profile->metrics.count == parser->graph.event_count ||
		       FAIL("this part has other events than the first");
	for (size_t i = 0; i < COUNT_OF(derived); i++) {
		uint32_t first = profile_metric_find(profile, derived[i][1]),
			 second = profile_metric_find(profile, derived[i][2]);
		if (first != PROFILE_NONE && second != PROFILE_NONE)
			memcpy(parser->sums[parser->sum_count++],
			       (uint32_t[]){ metric_add(parser, derived[i][0]), first, second },
			       sizeof(*parser->sums));
	}
	parser->graph.event_count = profile->metrics.count;
	return true;
}

static bool positions_read(struct parser *parser, char *words)
{
	parser->position_count = 0;
	parser->line_at = MAX_POSITIONS;
	for (char *rest, *word; (word = strtok_r(words, " \t", &rest)); words = NULL) {
		if (parser->position_count == MAX_POSITIONS)
			return FAIL("`positions:` names too many");
		parser->line_at = strcmp(word, "line") == 0 ? parser->position_count : parser->line_at;
		parser->position_count++;
	}
	return true;
}

static bool header_line_read(struct parser *parser, char *line, size_t length)
{
	char *value = (char *)blanks_skip(line + length + 1);
	if (KEY_IS("summary") || KEY_IS("totals")) {
		uint64_t values[GRAPH_MAX_EVENTS];
		parser->has_end |= parser->has_costs || KEY_IS("totals");
		if (!parser->column_count)
			return FAIL("a total comes before the `events:` line");
		if (!costs_read(parser, value, values))
			return false;
		if (KEY_IS("summary") || !parser->has_summary)
			memcpy(parser->stated, values, parser->graph.event_count * sizeof(*values));
		parser->has_summary |= KEY_IS("summary") && *values;
		return true;
	}
	if (parser->has_costs || parser->has_end)
		part_end(parser);
	if (KEY_IS("events"))
		return events_read(parser, value);
	if (KEY_IS("positions"))
		return positions_read(parser, value);
	if (KEY_IS("version") && g_ascii_strtoull(value, NULL, 10) > 1)
		return FAIL("version %.10s of the format is newer than Assay knows", value);
	if (KEY_IS("cmd"))
		profile_fact_set(parser->profile, "command", "%s", value);
	if (KEY_IS("creator"))
		profile_fact_set(parser->profile, "creator", "%s", value);
	// Valgrind and Xdebug end with a total, so without one they were cut short.
	parser->needs_end |= (KEY_IS("creator") && g_regex_match_simple("^(callgrind|assay|xdebug [3-9])",
									value, G_REGEX_RAW, 0)) ||
			     (KEY_IS("desc") && g_str_has_prefix(value, "I1 cache"));
	return true;
}

static bool lines_read(struct parser *parser)
{
	for (char *line; (line = lines_reader_next(parser->reader));) {
		size_t length = 0;
		while (g_ascii_isalpha(line[length]))
			length++;
		bool is_cost = g_ascii_isdigit(*line) || *line == '+' || *line == '-' || *line == '*';
		bool is_good = LIKELY(is_cost && parser->column_count) ? cost_line_read(parser, line)
			       : length && line[length] == '='	       ? body_line_read(parser, line, length)
			       : length && line[length] == ':' ? header_line_read(parser, line, length)
			       : parser->column_count ? FAIL("'%.40s' is not of Callgrind's format", line)
			       : parser->function != PROFILE_NONE
				       ? FAIL("a cost comes before any `events:` line")
				       : true; // a title
		if (!is_good)
			return false;
	}
	if (parser->is_call || !parser->column_count)
		return FAIL("the file ends before %s",
			    parser->is_call ? "the cost of its last call" : "its `events:` line");
	return true;
}

bool import_callgrind(struct profile_builder *builder, struct lines_reader *reader, struct error *err)
{
	struct parser parser = { .profile = builder->profile,
				 .reader = reader,
				 .err = err,
				 .position_count = 1,
				 .module = PROFILE_NONE,
				 .file = PROFILE_NONE,
				 .function = PROFILE_NONE,
				 .callee_name = INDEX_NONE,
				 .callee_module = IS_OWN,
				 .callee_file = IS_OWN };
	profile_fact_set(parser.profile, "kind", "callgrind");
	graph_init(&parser.graph, builder);
	bool is_read = lines_read(&parser);
	VEC_FREE(parser.names);
	index_deinit(&parser.name_by_number);
	index_deinit(&parser.name_by_text);
	if (is_read) {
		part_end(&parser);
		if (*parser.totals != *parser.counted)
			profile_note_add(parser.profile,
					 "The file states a total of %" G_GUINT64_FORMAT
					 ", of which shares are taken. Its costs add up to %" G_GINT64_FORMAT
					 ".",
					 *parser.totals, (int64_t)*parser.counted);
		graph_finish(&parser.graph, parser.totals);
	}
	graph_deinit(&parser.graph);
	return is_read;
}
