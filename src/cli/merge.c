// assay merge
#include "base/progress.h"
#include "cli/input.h"
#include "render/page.h"

int command_merge(const struct options *options)
{
	if (options->operands[0] && options->operands[1]) {
		page_complain("give one recording");
		return EXIT_USAGE;
	}
	g_auto(GStrv) names = *options->operands ? NULL : input_recordings(INPUT_KILLED | INPUT_LIVE);
	const char *given = *(names ?: options->operands);
	if (!given) {
		page_complain("there is no unfinished recording in this folder");
		return EXIT_FAILURE;
	}
	g_autofree char *path = output_path_of(given);
	struct error err;
	AUTO_CLOSE int lock_fd = -1;
	if (!recording_take_over(path, &lock_fd, &err)) {
		page_complain("cannot merge %s: %s", given, err.text);
		return EXIT_FAILURE;
	}
	if (!output_is_left(path) && access(path, F_OK) == 0) {
		page_complain("%s is finished already", path);
		return EXIT_SUCCESS;
	}
	struct recording recording;
	progress_begin("Merging");
	bool is_saved = recording_recover(&recording, path, options->output, &options->search, &err);
	progress_end();
	if (recording.profile.nodes.count && !options->quiet)
		record_summarize(&recording, options);
	if (!is_saved && recording.profile.nodes.count)
		page_complain("%s", err.text);
	else if (!is_saved)
		page_complain("cannot merge %s: %s", given, err.text);
	recording_deinit(&recording);
	return is_saved ? EXIT_SUCCESS : EXIT_FAILURE;
}
