// assay heap: its settings and its exit status.
#include "analysis/heap.h"
#include "base/file.h"
#include "cli/options.h"
#include "cli/values.h"
#include "formats/suppressions.h"
#include "launch/heap_targets.h"
#include "render/page.h"
#include "unwind/unwind.h"

#define MAX_QUARANTINE_BYTES (UINT64_C(64) << 30)

bool heap_level_choose_preset(enum heap_level *level, bool *is_on, const struct options *options,
			      struct error *err)
{
	static const struct {
		const char *name;
		enum heap_level level;
	} presets[] = { { "minimal", HEAP_LOW },     { "fast", HEAP_LOW },	{ "low", HEAP_LOW },
			{ "balanced", HEAP_MEDIUM }, { "medium", HEAP_MEDIUM }, { "thorough", HEAP_HIGH },
			{ "high", HEAP_HIGH } };
	if (!options->memory_debugging)
		return true;
	for (size_t i = 0; i < COUNT_OF(presets); i++) {
		if (g_ascii_strcasecmp(options->memory_debugging, presets[i].name) == 0) {
			*level = presets[i].level;
			return true;
		}
	}
	return values_switch(options->memory_debugging, is_on, err) ||
	       error_set(err, "memory debugging '%s': expected fast, balanced or thorough",
			 options->memory_debugging);
}

static bool level_choose(enum heap_level *level, const struct options *options, struct error *err)
{
	*level = options->guard_at ? HEAP_HIGH : (enum heap_level)options->level;
	for (char **setting = options->settings; *setting; setting++)
		if (g_str_has_prefix(*setting, "--level="))
			return true;
	return options->guard_at || heap_level_choose_preset(level, &(bool){ true }, options, err);
}

static bool settings_fill(struct heap_settings *settings, const struct options *options, struct error *err)
{
	*settings = (struct heap_settings){ .alignment = (uint32_t)(options->alignment ?: HEAP_ALIGNMENT),
					    .frame_count = (uint32_t)options->frame_count,
					    .check_interval = options->check_interval,
					    .quarantine_bytes = HEAP_USUAL_QUARANTINE_BYTES,
					    .guards_before = options->guard,
					    .starts_paused = options->is_paused || options->triggers.starts,
					    .has_starts = options->triggers.starts,
					    .has_guarded_site = options->guard_at };
	struct error cause;
	if (options->alignment > HEAP_ALIGNMENT || options->alignment & (options->alignment - 1))
		return error_set(err, "--align must be 1, 2, 4, 8 or 16");
	if (options->frame_count > UNWIND_TRAIL_FRAMES)
		return error_set(err, "--frames must be at most %d", UNWIND_TRAIL_FRAMES);
	if (options->guard_at && !heap_targets_line(options->guard_at))
		return error_set(err, "--guard-at %s: expected FILE:LINE, as in solver.c:42",
				 options->guard_at);
	if (options->quarantine && strcmp(options->quarantine, "0") == 0)
		settings->quarantine_bytes = 0;
	else if (options->quarantine &&
		 !values_size(options->quarantine, &settings->quarantine_bytes, &cause))
		return error_set(err, "--quarantine %s: %s", options->quarantine, cause.text);
	if (settings->quarantine_bytes > MAX_QUARANTINE_BYTES)
		return error_set(err, "--quarantine must be at most 64G");
	if (!level_choose(&settings->level, options, err))
		return false;
	settings->keeps_going = options->keeps_going || settings->level != HEAP_HIGH;
	return true;
}

static void fact_add(GPtrArray *facts, const char *key, const char *value)
{
	if (!value)
		return;
	g_ptr_array_add(facts, g_strdup(key));
	g_ptr_array_add(facts, g_strdup(value));
}

static bool suppressions_add(GPtrArray *facts, char **paths, struct error *err)
{
	g_autoptr(GPtrArray) rules = g_ptr_array_new_with_free_func(g_free);
	for (; paths && *paths; paths++) {
		g_autofree char *text = file_read_text(*paths, err);
		struct error cause;
		if (!text)
			return false;
		if (!suppressions_parse(rules, text, &cause))
			return error_set(err, "%s: %s", *paths, cause.text);
	}
	for (guint i = 0; i < rules->len; i++)
		fact_add(facts, words_make(HEAP_SUPPRESSION_FACT "%u", i).text, rules->pdata[i]);
	return true;
}

bool heap_request_fill(struct recording_request *request, const struct options *options, struct error *err)
{
	static const char *const levels[] = { HEAP_LEVELS(AS_HEAP_NAME) };
	const struct heap_settings *settings = &request->heap.settings;
	request->heap.guarded_line = options->guard_at;
	request->heap.guard_limit_bytes = options->guard_memory_bytes;
	if (!settings_fill(&request->heap.settings, options, err))
		return false;
	GPtrArray *facts = g_ptr_array_new();
	g_autofree char *starts = settings->has_starts ? g_strjoinv(" or ", options->triggers.starts) : NULL;
	fact_add(facts, "level", levels[settings->level]);
	fact_add(facts, "guard", settings->guards_before ? "before" : "after");
	fact_add(facts, "guard_at", options->guard_at);
	fact_add(facts, "alignment", words_make("%u", settings->alignment).text);
	fact_add(facts, "quarantine_bytes",
		 words_make("%" G_GUINT64_FORMAT, settings->quarantine_bytes).text);
	fact_add(facts, "start_at", starts ?: settings->starts_paused ? "assay_heap_start" : NULL);
	fact_add(facts, "has_start", settings->starts_paused && !starts ? "1" : NULL);
	// The launcher's recording has read them, and a rank may be in another folder.
	bool is_read = request->job_folder || suppressions_add(facts, options->suppressions, err);
	g_ptr_array_add(facts, NULL);
	request->facts = (char **)g_ptr_array_free(facts, false);
	return is_read;
}

int heap_conclude(const struct recording *recording, const struct options *options, int status)
{
	struct view view;
	struct error err;
	// Of a job's ranks, only the last to end saves a profile and decides the status.
	if (!recording->profile.nodes.count)
		return status || !recording->path ? status : EXIT_ASSAY_FAILED;
	if (view_init(&view, &recording->profile, &(struct view_filter){}, &err)) {
		struct heap_report report;
		heap_report_init(&report, &view);
		if (!status && report.counts[HEAP_COUNTED])
			status = EXIT_FAILURE;
		else if (!status && !report.has_checked)
			status = EXIT_ASSAY_FAILED;
		// Silence would pass for a clean run.
		if (options->quiet && (!report.has_checked || heap_lacks_program(view.profile)))
			page_complain("%s; see `assay report`", report.has_checked
									? "a program could not be checked"
									: "nothing was checked");
		heap_report_deinit(&report);
	}
	view_deinit(&view);
	return status;
}
