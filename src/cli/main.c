#include <malloc.h>
#include <sys/auxv.h>

#include "agent/agent.h"
#include "base/file.h"
#include "cli/input.h"
#include "cli/option_table.h"
#include "inspect/finder.h"
#include "launch/starter/starter.h"
#include "render/page.h"

#define AS_FUNCTION(id, name, arguments, summary, runs_program) command_##name,
static int (*const functions[])(const struct options *) = { COMMANDS(AS_FUNCTION) };

static void usage(FILE *file)
{
	fprintf(file, "usage: assay COMMAND [OPTION]...\n\nAssay says " ASSAY_PURPOSE ".\n\n");
	for (size_t i = 0; i < COUNT_OF(command_rows); i++)
		fprintf(file, "  %-9s %s\n", command_rows[i].name, command_rows[i].summary);
	fprintf(file,
		"\nStart with `assay profile -- ./app`. `assay COMMAND --help` lists a command's options.\n");
}

static void help_print(enum command command)
{
	const struct command_row *about = &command_rows[command];
	printf("usage: assay %s %s\n\n%s.\n\n", about->name, about->arguments, about->summary);
	options_help(stdout, command);
}

static int command_run(enum command command, int argc, char **argv)
{
	struct options options;
	struct error err;
	int status = EXIT_SUCCESS;
	int usage_status = command_rows[command].runs_program ? EXIT_ASSAY_FAILED : EXIT_USAGE;
	if (!options_init(&options, command, argc, argv, &err)) {
		page_complain("%s; see `assay %s --help`", err.text, command_rows[command].name);
		status = usage_status;
	} else if (options.help) {
		help_print(command);
	} else if (!options_protect_inputs(&options, command, &err)) {
		page_complain("%s", err.text);
		status = usage_status;
	} else {
		status = functions[command](&options);
	}
	input_output_discard(); // if the command failed before it closed its output
	options_deinit(&options);
	return status;
}

int main(int argc, char **argv)
{
	environ = (char **)getauxval(STARTER_ENVIRONMENT) ?: environ;
	// Large tables grow by doubling. As mappings of their own, they leave no holes in the heap.
	mallopt(M_MMAP_THRESHOLD, 256 << 10);
	if (argc && strcmp(file_base_name(argv[0]), "valgrind") == 0)
		return command_valgrind(argv + 1);
	if (argc > 1 && strcmp(argv[1], "valgrind") == 0)
		return command_valgrind(argv + 2);
	if (argc > 4 && strcmp(argv[1], JOB_LAUNCHER_COMMAND) == 0)
		return command_as_launcher(argv + 2);
	if (argc > 3 && strcmp(argv[1], JOB_RANK_COMMAND) == 0)
		return command_as_rank(argv + 2);
	if (argc == 3 && strcmp(argv[1], AGENT_COMMAND) == 0)
		return agent_serve(argv[2]);
	if (argc < 2) {
		usage(stderr);
		return EXIT_USAGE;
	}
	if (strcmp(argv[1], "--version") == 0)
		return puts("assay " ASSAY_VERSION) < 0;
	bool asks_help =
		strcmp(argv[1], "--help") == 0 || strcmp(argv[1], "-h") == 0 || strcmp(argv[1], "help") == 0;
	if (asks_help && argc == 2) {
		usage(stdout);
		return EXIT_SUCCESS;
	}
	const char *name = argv[1 + asks_help];
	enum command command = command_find(name);
	if (asks_help && strcmp(name, command_rows[command].name) == 0) {
		help_print(command);
		return EXIT_SUCCESS;
	}
	if (command != COMMAND_END)
		return command_run(command, argc - 1, argv + 1);
	const char *meant = g_str_has_suffix(name, OUTPUT_SUFFIX) ? "report"
			    : strchr(name, '/') || strcmp(name, "--") == 0 || job_is_launcher(name)
				    ? "profile"
				    : NULL;
	if (meant)
		page_complain("there is no command '%s'; try `assay %s %s%s`", name, meant, name,
			      argc > 2 ? " ..." : "");
	else
		page_complain("there is no command '%s'; see `assay --help`", name);
	return EXIT_USAGE;
}
