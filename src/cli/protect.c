// Which files a command line makes inputs, so that no output replaces them.
#include "base/protected_files.h"
#include "cli/option_table.h"
#include "profile/store.h"

static void protect_option_files(const struct options *options, enum command command)
{
	for (const struct option_row *row = NULL; (row = option_row_next(command, row));) {
		if (g_strcmp0(row->value_name, "FILE") != 0 && g_strcmp0(row->value_name, "SCRIPT") != 0)
			continue;
		const void *field = (const char *)options + row->offset;
		if (row->kind == TEXT) {
			const char *path = *(char *const *)field;
			protected_files_add(g_strcmp0(path, "-") == 0 ? "/proc/self/fd/0" : path);
			continue;
		}
		for (char **path = *(char **const *)field; path && *path; path++)
			protected_files_add(*path);
	}
}

// In `assay profile -o small -- ./app small`, the argument names the profile only from the second run on.
static bool is_recording_again(const struct options *options)
{
	struct profile earlier;
	profile_init(&earlier);
	g_autofree char *command = child_command_text(options->operands);
	bool is_same_command = profile_load(&earlier, options->output, &(struct error){}) &&
			       g_strcmp0(profile_fact(&earlier, "command"), command) == 0;
	profile_deinit(&earlier);
	return is_same_command;
}

bool options_protect_inputs(const struct options *options, enum command command, struct error *err)
{
	protect_option_files(options, command);
	if (command_rows[command].runs_program)
		protected_files_add_command(options->operands);
	else if (command != COMMAND_MERGE) // whose operand is the name of its output
		for (char **path = options->operands; *path; path++)
			protected_files_add(*path);
	if (!options->output || protected_files_check_output(options->output, err))
		return true;
	if (!command_rows[command].runs_program || command == COMMAND_STAT || command == COMMAND_DEBUG ||
	    !is_recording_again(options))
		return false;
	protected_files_remove(options->output);
	return true;
}
