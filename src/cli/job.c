// The two commands that Assay runs for itself, on the way to a job's ranks. See spool/job.h.
#include "agent/agent.h"
#include "cli/options.h"
#include "launch/launcher.h"
#include "render/page.h"

int command_as_launcher(char **words)
{
	struct error err;
	if (!launcher_prepare(words[0], &err))
		page_complain("the ranks run unrecorded: %s", err.text);
	execvp(words[1], words + 2);
	page_complain("cannot run %s: %s", words[1], strerror(errno));
	return EXIT_CANNOT_RUN;
}

int command_as_rank(char **words)
{
	struct launcher_rank given;
	struct rank rank = { .is_first_on_host = true };
	struct options options;
	struct error err = { "its launcher's number for it" };
	g_auto(GStrv) hooked = g_get_environ();
	bool is_ready = launcher_rank_init(&given, words, &err);
	if (is_ready ? command_find(given.settings[0]) == COMMAND_DEBUG
		     : strstr(given.folder ?: "", AGENT_FOLDER_PREFIX) != NULL) {
		int failure = agent_rank_run(&given, hooked);
		launcher_rank_deinit(&given);
		return failure;
	}
	struct recording_request request = { .command = given.command,
					     .program_path = given.path,
					     .rank = &rank };
	if (!rank_identify(&rank) || !is_ready)
		recording_decline(&request, err.text);
	enum command command = command_find(given.settings[0]);
	if (command == COMMAND_END ||
	    !options_init(&options, command, (int)g_strv_length(given.settings), given.settings, &err))
		recording_decline(&request, err.text);
	if (!launcher_rank_join(&given, &rank, &request.job_folder, &err))
		recording_decline(&request, err.text);
	int status = record_run(command, &options, &request);
	options_deinit(&options);
	launcher_rank_deinit(&given);
	return status;
}
