#include "render/callgrind.h"

#include <inttypes.h>

#include "base/text.h"

// A cost of a function's own, or of a call that it makes.
struct entry {
	uint32_t function, callee; // `callee` is PROFILE_NONE for its own
	uint32_t file, line;
	uint64_t address, calls;
	uint32_t row; // of `costs`
};

struct writer {
	FILE *file;
	const struct view *view;
	const struct callgrind_style *style;
	VEC(uint32_t) events;
	VEC(struct entry) entries;
	struct costs costs;
	struct index entry_by_key, names;
	uint64_t address, line; // of the last cost
};

static struct entry *entry_at(struct writer *writer, uint32_t function, uint32_t node, uint32_t callee)
{
	const struct profile *profile = writer->view->profile;
	const struct profile_node *row = &profile->nodes.at[node];
	uint32_t instruction = writer->style->has_addresses ? row->instruction : PROFILE_NONE;
	uint32_t place = index_intern(&writer->entry_by_key, (uint64_t)row->location << 32 | instruction,
				      PROFILE_NONE, (uint32_t)writer->entry_by_key.count);
	uint32_t id = index_intern(&writer->entry_by_key, (uint64_t)function << 32 | callee, place,
				   writer->entries.count);
	const struct profile_location *location = &profile->locations.at[row->location];
	if (id == writer->entries.count)
		VEC_PUSH(writer->entries,
			 { function, callee,
			   location->file == PROFILE_NONE ? profile->functions.at[function].file
							  : location->file,
			   location->line,
			   instruction == PROFILE_NONE ? 0 : profile->instructions.at[instruction].address, 0,
			   id });
	return &writer->entries.at[id];
}

// The sums that Assay adds to Valgrind's events are left out. Cachegrind has each miss beside its kind of
// access.
static void events_choose(struct writer *writer)
{
	static const char *const order[] = { "instructions", "I1mr", "ILmr", "Dr",  "D1mr", "DLmr", "Dw",
					     "D1mw",	     "DLmw", "Bc",   "Bcm", "Bi",   "Bim" };
	const struct view *view = writer->view;
	bool has_parts = profile_metric_find(view->profile, "D1mr") != PROFILE_NONE;
	for (size_t i = 0; writer->style->is_cachegrind && i < COUNT_OF(order); i++)
		if (profile_metric_find(view->profile, order[i]) != PROFILE_NONE)
			VEC_PUSH(writer->events, profile_metric_find(view->profile, order[i]));
	VEC_EACH(event, view->events) {
		const char *name = view->profile->metrics.at[*event].name;
		bool is_sum = has_parts && event > view->events.at &&
			      (strcmp(name, "l1_misses") == 0 || strcmp(name, "llc_misses") == 0);
		if (!writer->style->is_cachegrind && !is_sum)
			VEC_PUSH(writer->events, *event);
	}
}

static uint64_t event_of(const struct writer *writer, const uint64_t *cost, uint32_t position)
{
	return position ? cost[COST_METRICS + writer->events.at[position]]
			: view_exported(writer->view, cost);
}

static uint32_t event_count(const struct writer *writer)
{
	return MAX(writer->events.count, 1);
}

static bool has_any(const struct writer *writer, const uint64_t *cost)
{
	bool has = cost[writer->view->is_count ? COST_TIME : COST_MAIN];
	for (uint32_t i = 1; i < writer->events.count; i++)
		has |= event_of(writer, cost, i) != 0;
	return has;
}

// Readers take a function's total to be the sum of the calls to it, so a call that is recursive gets no cost.
static void entries_gather(struct writer *writer)
{
	const struct view *view = writer->view;
	const struct profile *profile = view->profile;
	g_autofree uint32_t *holders = g_new0(uint32_t, profile->nodes.count);
	for (uint32_t node = 1; node < profile->nodes.count; node++) {
		const struct profile_node *row = &profile->nodes.at[node];
		const uint64_t *self = costs_row(view->node_self, node);
		bool is_call = !row->is_inlined || row->parent == PROFILE_ROOT;
		holders[node] = is_call ? view_location_of(view, node)->function : holders[row->parent];
		if (has_any(writer, self) && view->roles[node] & ROLE_CODE)
			costs_add(writer->costs, entry_at(writer, holders[node], node, PROFILE_NONE)->row,
				  self);
		if (!is_call || !(view->roles[node] & ROLE_CALL) || writer->style->is_cachegrind)
			continue;
		const uint64_t *total = costs_row(view->node_total, node);
		uint64_t calls = view_metric(view, self, "calls");
		bool has_cost = !view->is_recursive[node] && has_any(writer, total);
		if (!has_cost && !calls)
			continue;
		struct entry *call = entry_at(writer, holders[row->parent], row->parent, holders[node]);
		call->calls = view->calls_metric == PROFILE_NONE ? 1 : call->calls + calls;
		if (has_cost)
			costs_add(writer->costs, call->row, total);
	}
}

static int in_file_order(const void *first, const void *second)
{
	const struct entry *a = first, *b = second;
	return compare_u64(a->function, b->function) ?: compare_u64(a->address, b->address) ?: compare_u64(a->file, b->file)
	       ?: compare_u64(a->line, b->line) ?: compare_u64(b->callee, a->callee);
}

static void text_put(struct writer *writer, const char *text)
{
	g_autoptr(GString) line = g_string_new(NULL);
	text_append_without_controls(line, text);
	fputs_unlocked(line->str, writer->file);
	fputc_unlocked('\n', writer->file);
}

// `kind` tells apart the three sets of numbered names.
static void name_put(struct writer *writer, const char *key, char kind, uint32_t id, const char *name)
{
	fprintf(writer->file, "%s=", key);
	if (!writer->style->compresses_names || writer->style->is_cachegrind) {
		text_put(writer, name);
		return;
	}
	uint32_t next = (uint32_t)writer->names.count + 1,
		 number = index_intern(&writer->names, id, (uint32_t)kind, next);
	fprintf(writer->file, number == next ? "(%u) " : "(%u)\n", number);
	if (number == next)
		text_put(writer, name);
}

static void file_put(struct writer *writer, const char *key, uint32_t file)
{
	name_put(writer, key, 'f', file,
		 file == PROFILE_NONE ? "???" : writer->view->profile->files.at[file].path);
}

static void function_put(struct writer *writer, uint32_t id, bool is_callee)
{
	const struct profile *profile = writer->view->profile;
	const struct profile_function *function = &profile->functions.at[id];
	if (!writer->style->is_cachegrind)
		name_put(writer, is_callee ? "cob" : "ob", 'o', function->module,
			 function->module == PROFILE_NONE ? "???"
							  : profile->modules.at[function->module].path);
	file_put(writer, is_callee ? "cfi" : "fl", function->file);
	name_put(writer, is_callee ? "cfn" : "fn", 'n', id, function->name);
}

static void number_put(struct writer *writer, uint64_t value, uint64_t *last, bool is_address)
{
	int64_t change = (int64_t)(value - *last);
	if (!writer->style->compresses_positions || writer->style->is_cachegrind || !*last ||
	    change <= -100 || change >= 100)
		fprintf(writer->file, is_address ? "%#" PRIx64 " " : "%" PRIu64 " ", value);
	else
		fprintf(writer->file, change ? "%+" PRId64 " " : "* ", change);
	*last = value;
}

static void events_put(struct writer *writer, const uint64_t *values)
{
	for (uint32_t i = 0; i < event_count(writer); i++)
		fprintf(writer->file, i ? " %" PRIu64 : "%" PRIu64, values[i]);
	fputc_unlocked('\n', writer->file);
}

static void entry_put(struct writer *writer, const struct entry *entry)
{
	const struct callgrind_style *style = writer->style;
	if (entry->callee != PROFILE_NONE) {
		function_put(writer, entry->callee, true);
		fprintf(writer->file, "calls=%" PRIu64 "%s", entry->calls, style->has_addresses ? " 0" : "");
		fprintf(writer->file, style->has_lines ? " %u\n" : "\n",
			writer->view->profile->functions.at[entry->callee].line);
	}
	if (style->has_addresses)
		number_put(writer, entry->address, &writer->address, true);
	if (style->has_lines)
		number_put(writer, entry->line, &writer->line, false);
	uint64_t values[PROFILE_MAX_METRICS];
	for (uint32_t i = 0; i < event_count(writer); i++)
		values[i] = event_of(writer, costs_row(writer->costs, entry->row), i);
	events_put(writer, values);
}

static void header_put(struct writer *writer, const uint64_t *totals)
{
	const struct callgrind_style *style = writer->style;
	g_autoptr(GString) names = g_string_new(writer->view->is_count ? "" : " Microseconds");
	VEC_EACH(event, writer->events) {
		const char *name = writer->view->profile->metrics.at[*event].name;
		text_append_without_controls(g_string_append_c(names, ' '),
					     strcmp(name, "instructions") == 0 ? "Ir" : name);
	}
	const char *events = names->str + 1;
	fputs(style->is_cachegrind ? "desc: Counted by Assay " ASSAY_VERSION "\n"
				   : "# callgrind format\nversion: 1\ncreator: assay-" ASSAY_VERSION "\n",
	      writer->file);
	for (const char *const *cache = (const char *const[]){ "I1", "D1", "LL", NULL }; *cache; cache++) {
		if (!profile_fact(writer->view->profile, *cache))
			continue;
		fprintf(writer->file, "desc: %s cache: ", *cache);
		text_put(writer, profile_fact(writer->view->profile, *cache));
	}
	if (style->pid && !style->is_cachegrind)
		fprintf(writer->file, "pid: %u\n", style->pid);
	fputs("cmd: ", writer->file);
	text_put(writer, profile_fact(writer->view->profile, "command") ?: "");
	if (style->is_cachegrind) {
		fprintf(writer->file, "events: %s\n", events);
		return;
	}
	fprintf(writer->file, "part: %u\n", style->part ?: 1);
	if (style->thread)
		fprintf(writer->file, "thread: %u\n", style->thread);
	fprintf(writer->file, "\npositions:%s%s\nevents: %s\nsummary: ", style->has_addresses ? " instr" : "",
		style->has_lines ? " line" : "", events);
	events_put(writer, totals);
}

void callgrind_write(FILE *file, const struct view *view, const struct callgrind_style *style)
{
	struct writer writer = { file, view, style,
				 .costs = costs_make(view, 2 * view->profile->nodes.count) };
	events_choose(&writer);
	entries_gather(&writer);
	VEC_SORT(writer.entries, in_file_order);
	uint64_t totals[PROFILE_MAX_METRICS] = {};
	VEC_EACH(entry, writer.entries)
		for (uint32_t i = 0; entry->callee == PROFILE_NONE && i < event_count(&writer); i++)
			totals[i] += event_of(&writer, costs_row(writer.costs, entry->row), i);
	header_put(&writer, totals);
	uint32_t function = PROFILE_NONE, source = PROFILE_NONE;
	VEC_EACH(entry, writer.entries) {
		if (entry->callee != PROFILE_NONE &&
		    !entry->calls) // readers would take its cost for the function's own
			continue;
		if (entry->function != function) {
			fputs(style->is_cachegrind ? "" : "\n", file);
			function_put(&writer, function = entry->function, false);
			source = view->profile->functions.at[function].file;
			writer.address = writer.line = 0;
		}
		if (entry->file != source && style->is_cachegrind) {
			file_put(&writer, "fl", source = entry->file);
			name_put(&writer, "fn", 'n', function, view->profile->functions.at[function].name);
		} else if (entry->file != source) {
			file_put(&writer,
				 entry->file == view->profile->functions.at[function].file ? "fe" : "fi",
				 entry->file);
			source = entry->file;
		}
		entry_put(&writer, entry);
	}
	fputs(style->is_cachegrind ? "summary: " : "\ntotals: ", file);
	events_put(&writer, totals);
	g_free(writer.costs.at);
	VEC_FREE(writer.entries);
	VEC_FREE(writer.events);
	index_deinit(&writer.entry_by_key);
	index_deinit(&writer.names);
}
