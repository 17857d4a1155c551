// The code that a page shows: functions, lines, instructions and source files.
#include "analysis/loops.h"
#include "analysis/words.h"
#include "base/file.h"
#include "render/html_data.h"

#define MAX_INSTRUCTIONS 80000
#define MAX_SOURCE_BYTES (16 << 20)
#define MAX_NAME_BYTES 2000

static int64_t id_of(struct html_ids *ids, uint32_t row)
{
	if (row == PROFILE_NONE)
		return HTML_NONE;
	if (!ids->of[row])
		ids->of[row] = VEC_PUSH(ids->used, row) + 1;
	return ids->of[row] - 1;
}

int64_t html_function(struct html_data *data, uint32_t function)
{
	return id_of(&data->functions, function);
}

int64_t html_location(struct html_data *data, uint32_t location)
{
	return id_of(&data->locations, location);
}

int64_t html_instruction(const struct html_data *data, uint32_t instruction)
{
	return instruction == PROFILE_NONE ? HTML_NONE : (int64_t)data->instructions.of[instruction] - 1;
}

// Those of the hottest functions, each of which is listed whole.
static void instructions_choose(struct html_data *data)
{
	const struct profile *profile = data->view->profile;
	g_autofree uint64_t *amounts = g_new0(uint64_t, profile->functions.count + 1);
	g_autofree uint32_t *sizes = g_new0(uint32_t, profile->functions.count + 1);
	g_autofree bool *is_listed = g_new0(bool, profile->functions.count + 1);
	for (uint32_t node = 1; node < profile->nodes.count; node++)
		if (profile->nodes.at[node].instruction != PROFILE_NONE)
			amounts[profile->instructions.at[profile->nodes.at[node].instruction].function] +=
				costs_row(data->view->node_self, node)[COST_TIME];
	VEC_EACH(instruction, profile->instructions)
		sizes[instruction->function]++;
	g_autofree uint32_t *ranked = view_rank((struct costs){ amounts, 1 }, profile->functions.count, 0);
	uint32_t count = 0;
	for (uint32_t sum = 0; ranked[count] != PROFILE_NONE && sum < MAX_INSTRUCTIONS; count++) {
		sum += sizes[ranked[count]];
		is_listed[ranked[count]] = true;
	}
	if (ranked[count] != PROFILE_NONE)
		html_limit_note(data, "Only the %s hottest functions have their assembly here.",
				words_count(count).text);
	g_autofree uint32_t *order = loops_instructions_in_order(profile);
	for (uint32_t i = 0; i < profile->instructions.count; i++)
		if (is_listed[profile->instructions.at[order[i]].function])
			id_of(&data->instructions, order[i]);
}

void html_code_init(struct html_data *data)
{
	const struct profile *profile = data->view->profile;
	data->files.of = g_new0(uint32_t, profile->files.count + 1);
	data->functions.of = g_new0(uint32_t, profile->functions.count + 1);
	data->locations.of = g_new0(uint32_t, profile->locations.count + 1);
	data->instructions.of = g_new0(uint32_t, profile->instructions.count + 1);
	instructions_choose(data);
}

void html_code_deinit(struct html_data *data)
{
	struct html_ids *all[] = { &data->files, &data->functions, &data->locations, &data->instructions };
	for (size_t i = 0; i < COUNT_OF(all); i++) {
		g_free(all[i]->of);
		VEC_FREE(all[i]->used);
	}
}

static void instructions_put(struct html_data *data)
{
#define AS_CLASS_WORDS(id, name, words) words,
	static const char *const classes[] = { INSTRUCTION_CLASSES(AS_CLASS_WORDS) };
	struct html_table table = html_table_add(data->root, "instructions",
						 "function address size location callee class bits target");
	json_t *texts = json_array(), *names = json_array();
	VEC_EACH(id, data->instructions.used) {
		const struct profile_instruction *row = &data->view->profile->instructions.at[*id];
		const struct arch_instruction *decoded = &data->view->instructions[*id];
		char text[160] = "?";
		arch_instruction_format(row->code.bytes, row->code.size, row->address, text, sizeof(text));
		json_array_append_new(texts, text_of(text));
		HTML_ROW(table, html_function(data, row->function), (int64_t)row->address, row->code.size,
			 html_location(data, row->location), html_function(data, row->callee), decoded->class,
			 decoded->vector_bits,
			 decoded->step.flow == FLOW_CONDITIONAL ? (int64_t)decoded->step.target : 0);
	}
	for (size_t i = 0; i < COUNT_OF(classes); i++)
		json_array_append_new(names, text_of(classes[i]));
	put(json_object_get(data->root, "instructions"), "text", texts);
	put(data->root, "classes", names);
}

static void locations_put(struct html_data *data)
{
	const struct profile *profile = data->view->profile;
	struct html_table table = html_table_add(data->root, "locations", "function file line");
	VEC_EACH(id, data->locations.used) {
		struct profile_location row =
			*id < profile->locations.count
				? profile->locations.at[*id]
				: (struct profile_location){ profile->functions.count, PROFILE_NONE };
		HTML_ROW(table, html_function(data, row.function), id_of(&data->files, row.file), row.line);
	}
}

static json_t *function_of(struct html_data *data, uint32_t id)
{
	const struct profile *profile = data->view->profile;
	if (id == profile->functions.count)
		return json_pack("{sssisi}", "name", PROFILE_SMALL_CALLS, "file", HTML_NONE, "line", 0);
	const struct profile_function *row = &profile->functions.at[id];
	const struct profile_module *module =
		row->module == PROFILE_NONE ? NULL : &profile->modules.at[row->module];
	struct words name = words_function(data->view, id);
	g_autofree char *full = g_strndup(row->name, MIN(strlen(row->name), MAX_NAME_BYTES));
	bool is_own = row->file != PROFILE_NONE ? !profile->files.at[row->file].is_system
						: module && !module->is_system;
	return json_pack("{so so* so* sI so so*}", "name", text_of(name.text), "fullName",
			 text_of(strcmp(full, name.text) != 0 ? full : NULL), "module",
			 text_of(module ? file_base_name(module->path) : NULL), "file",
			 (json_int_t)id_of(&data->files, row->file), "line", integer_of(row->line), "isOwn",
			 is_own ? json_true() : NULL);
}

// Why a file has no text, or a doubtful one. NULL if all is well. The caller frees it.
static char *problem_of(const struct profile_file *file, const struct source_search *search)
{
#define AS_FAULT(id, name, words) words,
	static const char *const faults[] = { SOURCE_STATES(AS_FAULT) };
	enum source_state state = profile_file_state(file);
	if (file->is_system && !file->text)
		return g_strdup("belongs to the system or the compiler, so it is not in this page");
	if (state != SOURCE_MISSING)
		return g_strdup(faults[state]);
	g_autofree char *folders = search->folders ? g_strjoinv(", ", search->folders) : NULL;
	return g_strconcat(faults[state], ". It was looked for at that path", folders ? ", and under " : NULL,
			   folders, NULL);
}

static void files_put(struct html_data *data, const struct html_request *request)
{
	const struct view *view = data->view;
	const struct profile *profile = view->profile;
	json_t *list = json_array();
	VEC_EACH(id, data->files.used) {
		const struct profile_file *file = &profile->files.at[*id];
		g_autofree char *problem = request->embeds_source ? problem_of(file, request->search)
								  : g_strdup("was left out, by --no-source");
		json_array_append_new(list, json_pack("{so so sb so*}", "path", text_of(file->path), "name",
						      text_of(view->file_names[*id]), "isOwn",
						      !file->is_system, "problem", text_of(problem)));
	}
	put(data->root, "files", list);
	g_autofree uint64_t *amounts = g_new0(uint64_t, profile->files.count + 1);
	for (uint32_t id = 0; request->embeds_source && id < profile->locations.count; id++)
		if (profile->locations.at[id].file != PROFILE_NONE)
			amounts[profile->locations.at[id].file] +=
				costs_row(view->location_total, id)[COST_TIME];
	g_autofree uint32_t *ranked = view_rank((struct costs){ amounts, 1 }, profile->files.count, 0);
	size_t room = MAX_SOURCE_BYTES;
	for (const uint32_t *id = ranked; *id != PROFILE_NONE; id++) {
		if (!data->files.of[*id] || !profile->files.at[*id].text)
			continue;
		json_t *row = json_array_get(list, data->files.of[*id] - 1);
		size_t size;
		const char *text = g_bytes_get_data(profile->files.at[*id].text, &size);
		if (size > room) {
			put(row, "problem",
			    text_of("does not fit in this page; `assay report --source` shows it"));
			continue;
		}
		room -= size;
		g_autofree char *valid = g_utf8_make_valid(text ?: "", (gssize)size);
		put(row, "text", text_of(valid));
	}
}

void html_code_put(struct html_data *data, const struct html_request *request)
{
	instructions_put(data);
	locations_put(data);
	json_t *functions = json_array();
	VEC_EACH(id, data->functions.used)
		json_array_append_new(functions, function_of(data, *id));
	put(data->root, "functions", functions);
	files_put(data, request);
}
