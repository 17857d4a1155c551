// assay stat
#include "launch/stat.h"

#include <fcntl.h>

#include "cli/input.h"
#include "cli/values.h"
#include "formats/perf_stat.h"
#include "hardware/events.h"
#include "render/hardware.h"
#include "render/json.h"

static bool event_explain(FILE *file, const char *name, struct error *err)
{
	g_autofree char *plain = g_strndup(name, strcspn(name, ":"));
	const struct event *event = event_find(plain);
	if (!event)
		return error_set(
			err,
			"Assay cannot explain '%s'; `perf list -v` has the maker's words for this machine's events",
			name);
	struct page page;
	page_init(&page, file);
	page_line(&page, PAGE_HEADING, "%s, in %s", plain, event->unit);
	page_paragraph(&page, PAGE_PLAIN, 0, "%s", event->meaning);
	return true;
}

static bool file_read(struct readings *readings, const char *path, struct error *err)
{
	int fd = strcmp(path, "-") == 0 ? dup(STDIN_FILENO) : open(path, O_RDONLY | O_CLOEXEC);
	struct error cause;
	if (fd < 0)
		return error_set(err, "cannot open %s: %s", path, strerror(errno));
	struct lines_reader reader;
	lines_reader_init(&reader, fd);
	bool is_read = perf_stat_read(readings, &reader, &cause);
	lines_reader_deinit(&reader);
	if (is_read && readings->unread_line)
		page_complain("%s: line %" G_GUINT64_FORMAT " is left out, since %s", path,
			      readings->unread_line, readings->unread_reason);
	VEC_EACH(reading, readings->list)
		if (!reading->is_counted && !readings->lack && !event_reading(readings, EVENT_CYCLES) &&
		    event_find(reading->name) && event_find(reading->name)->role == EVENT_CYCLES)
			readings->lack = g_strdup(
				"perf could not count them, as in most virtual machines, containers and WSL");
	return is_read || error_set(err, "cannot read %s: %s", path, cause.text);
}

static bool latencies_measure(struct latencies *latencies, struct error *err)
{
	struct machine machine;
	if (!machine_load(&machine, false, err))
		return false;
	double cycles[MACHINE_MAX_LEVELS];
	for (uint32_t i = 0; i < MACHINE_MAX_LEVELS; i++)
		cycles[i] = machine.levels[MIN(i, machine.level_count - 1)].point.latency_ns * machine.ghz;
	*latencies = (struct latencies){ cycles[0], cycles[1], cycles[2], cycles[MACHINE_MAX_LEVELS - 1],
					 "this machine's measured" };
	return true;
}

// Where the program has had the standard output, its report goes to standard error.
static bool uses_stderr(const struct options *options)
{
	return *options->operands && !options->output && !options->json;
}

static bool report_write(FILE *file, const struct readings *readings, const struct latencies *latencies,
			 double ghz, const struct view *simulated, const struct options *options,
			 struct error *err)
{
	bool is_aside = uses_stderr(options);
	struct cycles cycles;
	struct page page;
	cycles_init(&cycles, readings, latencies, ghz);
	page_init(&page, file);
	if (is_aside && !options->quiet)
		page_gap(&page);
	if (options->json)
		json_write(file, stat_json(readings, &cycles, simulated));
	else if (!is_aside || !options->quiet)
		stat_text(&page, readings, &cycles, simulated);
	cycles_deinit(&cycles);
	return is_aside || input_output_close(file, options, err);
}

// Runs the command again, unless the first run was ended by a signal. Returns whether there is a view of
// that.
static bool simulate(struct recording *recording, struct view *view, const struct options *options,
		     int *status)
{
	struct recording_request request = { .command = options->operands, .saves_nothing = true };
	struct error err = { "the first was cut short" };
	bool has_run = *status <= 128 && record_quietly(COMMAND_MEMORY, options, &request, recording, &err) &&
		       view_init(view, &recording->profile, &(struct view_filter){}, &err);
	if (!has_run)
		page_complain("there is no simulated run: %s", err.text);
	else if (recording->exit_status != *status)
		page_complain("the simulated run ended with status %d, and the first with %d",
			      recording->exit_status, *status);
	*status = *status ?: has_run ? recording->exit_status : EXIT_ASSAY_FAILED;
	return has_run;
}

int command_stat(const struct options *options)
{
	bool runs = *options->operands;
	int status = runs ? EXIT_ASSAY_FAILED : EXIT_FAILURE, own_failure = status;
	double ghz = 0;
	struct error err;
	bool has_one_job = runs + !!options->stat_path + !!options->explain == 1;
	if (!has_one_job || (options->ghz && !values_frequency(options->ghz, &ghz, &err))) {
		page_complain(
			"%s",
			has_one_job
				? err.text
				: "give a command, as in `assay stat -- ./app`, or --from FILE, or --explain EVENT");
		return runs ? EXIT_ASSAY_FAILED : EXIT_USAGE;
	}
	struct readings readings = {};
	struct latencies latencies = cycles_typical_latencies;
	// Opened first, so that a bad -o does not cost a whole run.
	FILE *file = uses_stderr(options) ? stderr : input_output_open(options, &err);
	bool succeeded = file;
	if (succeeded && options->explain)
		succeeded = event_explain(file, options->explain, &err) &&
			    input_output_close(file, options, &err);
	else if (succeeded)
		succeeded = (!options->uses_machine || latencies_measure(&latencies, &err)) &&
			    (runs ? stat_run(&readings, options->operands, options->events,
					     (unsigned)(options->repeat ?: 1), &status, &err)
				  : file_read(&readings, options->stat_path, &err));
	struct recording recording = {};
	struct view view = {};
	bool is_simulated =
		succeeded && runs && options->simulates && simulate(&recording, &view, options, &status);
	if (succeeded && !options->explain &&
	    !(succeeded = report_write(file, &readings, &latencies, ghz, is_simulated ? &view : NULL, options,
				       &err)))
		status = own_failure;
	if (!succeeded)
		page_complain("%s", err.text);
	view_deinit(&view);
	recording_deinit(&recording);
	readings_deinit(&readings);
	return succeeded && !runs ? EXIT_SUCCESS : status;
}
