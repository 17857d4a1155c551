// assay diff
#include "render/diff.h"

#include "base/file.h"
#include "cli/input.h"
#include "cli/values.h"
#include "profile/store.h"
#include "render/html.h"
#include "render/json.h"

#define DEFAULT_TOP 15
#define EXIT_GATE_FAILED 3

// "KIND PROGRAM". The caller frees it.
static char *subject_of(const char *path)
{
	struct profile profile;
	struct error ignored;
	g_auto(GStrv) words = NULL;
	profile_init(&profile);
	bool is_known = profile_load(&profile, path, &ignored) &&
			g_shell_parse_argv(profile.ranks.count ? profile.ranks.at->command : profile_fact(&profile, "command") ?: "", NULL, &words, NULL);
	char *subject =
		is_known ? g_strdup_printf("%s %s", profile_fact(&profile, "kind"), file_base_name(*words))
			 : NULL;
	profile_deinit(&profile);
	return subject;
}

// The newest recording, and the one before it of the same kind and program.
static bool newest_two_find(char *paths[2], struct error *err)
{
	g_auto(GStrv) names = input_recordings(INPUT_FINISHED);
	g_autofree char *subject = *names ? subject_of(*names) : NULL;
	for (char **name = names + 1; subject && *name; name++) {
		g_autofree char *other = subject_of(*name);
		if (g_strcmp0(subject, other) != 0)
			continue;
		paths[0] = g_strdup(*name);
		paths[1] = g_strdup(*names);
		page_complain("comparing %s with %s, the newest two of that program here", paths[0],
			      paths[1]);
		return true;
	}
	return error_set(err, "%s%s; name two, as in `assay diff OLD NEW`",
			 *names ? "this folder has no earlier recording like "
				: "there is no recording in this folder",
			 *names ?: "");
}

static bool report_write(const struct diff_report *report, const struct options *options, struct error *err)
{
	FILE *file = input_output_open(options, err);
	if (!file)
		return false;
	struct page page;
	page_init(&page, file);
	bool is_page = options->html || (!options->json && g_str_has_suffix(options->output ?: "", ".html"));
	if (is_page)
		html_write_diff(file, diff_page_data(report));
	else if (options->json)
		diff_json_write(file, report);
	else
		diff_text(&page, report, (uint32_t)(options->top ?: DEFAULT_TOP));

	return input_output_close(file, options, err);
}

static int compare(const struct view views[2], char *const paths[2], const struct options *options,
		   double limit)
{
	struct diff diff;
	struct error err, verdict;
	struct diff_report report = {
		&diff, { paths[0], paths[1] }, options->fail_above ? verdict.text : NULL, true
	};
	bool is_made = diff_init(&diff, &views[0], &views[1], &err);
	if (options->fail_above)
		report.has_passed = is_made && diff_gate(&diff, options->function, limit, &verdict);
	bool is_written = is_made && report_write(&report, options, &err);
	if (!is_written)
		page_complain("%s", err.text);
	else if (!report.has_passed && (options->output || options->json || options->html))
		page_complain("the gate fails. %s", verdict.text);
	diff_deinit(&diff);
	return !report.has_passed ? EXIT_GATE_FAILED : is_written ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_diff(const struct options *options)
{
	double limit = 0;
	struct error err;
	unsigned count = g_strv_length(options->operands);
	const char *fault = count && count != 2 ? "give two profiles, OLD and NEW, or none"
			    : options->function && !options->fail_above
				    ? "--function says what --fail-above is of; give both"
			    : options->fail_above && !values_percent(options->fail_above, &limit, &err)
				    ? err.text
			    : input_would_overwrite(options) ? "-o would overwrite a profile"
							     : NULL;
	if (fault) {
		page_complain("%s", fault);
		return EXIT_USAGE;
	}
	char *paths[2] = { g_strdup(count ? options->operands[0] : NULL),
			   g_strdup(count ? options->operands[1] : NULL) };
	struct profile profiles[2];
	struct view views[2] = {};
	bool is_open = count || newest_two_find(paths, &err);
	for (int side = 0; side < 2; side++) {
		profile_init(&profiles[side]);
		is_open = is_open && input_open(&profiles[side], paths[side], options, &err) &&
			  input_view(&views[side], &profiles[side], options, &err);
	}
	for (int side = 0; is_open && side < 2; side++)
		profile_protect_sources(&profiles[side]);
	if (!is_open)
		page_complain("%s", err.text);
	int status = is_open ? compare(views, paths, options, limit) : EXIT_FAILURE;
	for (int side = 0; side < 2; side++) {
		view_deinit(&views[side]);
		profile_deinit(&profiles[side]);
		g_free(paths[side]);
	}
	return status;
}
