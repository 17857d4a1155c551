// assay debug
#include <fcntl.h>

#include "base/file.h"
#include "cli/input.h"
#include "cli/values.h"
#include "debug/fronts.h"
#include "launch/child.h"
#include "launch/rank.h"
#include "render/page.h"

static const char *usage_fault(const struct options *options)
{
	bool attaches = options->attaches || options->slurm_job;
	if (options->is_dap + options->is_offline + !!options->script_path > 1)
		return "give only one of --script, --offline and --dap";
	if (options->is_dap)
		return *options->operands || attaches ? "with --dap, the editor says what to debug" : NULL;
	if (!*options->operands && !options->slurm_job)
		return attaches
			       ? "give process ids or a program's name"
			       : "give a command to run, as in `assay debug -- mpirun -n 4 ./app`, or --attach";
	if (!attaches && **options->operands &&
	    !(*options->operands)[strspn(*options->operands, G_CSET_DIGITS)])
		return "to attach to a process, write --attach before its id";
	struct rank rank;
	if (!attaches && rank_identify(&rank) && rank.job_size > 1 && !isatty(STDIN_FILENO))
		return "put the launcher after Assay, as in `assay debug -- mpirun -n 4 ./app`: one Assay debugs all ranks";
	if (!attaches && (options->hosts || options->node_list))
		return "--hosts and --node-list are for --attach; Assay finds the hosts of a job that it starts";
	if (attaches && (options->heap_level || options->input_path || options->is_launcher))
		return "--heap, --input and --launcher are for a job that Assay starts";
	if ((options->break_at || options->trace_at) && !options->is_offline)
		return "--break-at and --trace-at are for --offline";
	return options->json && options->is_offline ? "--offline writes a page or text, not JSON" : NULL;
}

static bool heap_level_choose(const char **name, const struct options *options, struct error *err)
{
	static const char *const names[] = { HEAP_LEVELS(AS_HEAP_NAME) };
	enum heap_level level = HEAP_MEDIUM;
	uint64_t position;
	bool is_on = options->memory_debugging;
	struct error cause;
	if (options->heap_level && !values_choice(options->heap_level, "low|medium|high", &position, &cause))
		return error_set(err, "--heap %s: %s", options->heap_level, cause.text);
	if (!options->heap_level && !heap_level_choose_preset(&level, &is_on, options, err))
		return false;
	*name = options->heap_level ?: is_on ? names[level] : NULL;
	return true;
}

// PROGRAM.debug.html, numbered when that exists.
static char *report_name(const struct debugger_settings *settings)
{
	const char *program = "job";
	for (char **word = settings->command; word && *word && strcmp(program, "job") == 0; word++)
		if (!job_is_launcher(*word) && g_file_test(*word, G_FILE_TEST_IS_REGULAR) &&
		    access(*word, X_OK) == 0)
			program = file_base_name(*word);
	char *name = g_strconcat(program, ".debug.html", NULL);
	for (unsigned number = 2; access(name, F_OK) == 0; number++) {
		g_free(name);
		name = g_strdup_printf("%s.debug.%u.html", program, number);
	}
	return name;
}

static int commands_read(struct debugger_settings *settings, const struct options *options)
{
	bool is_input = !options->script_path || strcmp(options->script_path, "-") == 0;
	settings->owns_input = is_input;
	settings->is_interactive = !options->script_path && !options->json && !options->output &&
				   isatty(STDIN_FILENO) && isatty(STDOUT_FILENO);
	if (settings->is_interactive)
		return prompt_run(settings);
	AUTO_CLOSE int fd = is_input ? fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0)
				     : open(options->script_path, O_RDONLY | O_CLOEXEC);
	struct error err;
	if (fd < 0 || (!is_input && g_file_test(options->script_path, G_FILE_TEST_IS_DIR))) {
		page_complain("cannot read %s: %s", options->script_path ?: "the input",
			      strerror(fd < 0 ? errno : EISDIR));
		return EXIT_ASSAY_FAILED;
	}
	FILE *file = input_output_open(options, &err);
	input_output_publish_early();
	int status = file ? script_run(settings, fd, file, options->json) : 0;
	if (file && input_output_close(file, options, &err))
		return status;
	page_complain("%s", err.text);
	return EXIT_ASSAY_FAILED;
}

int command_debug(const struct options *options)
{
	struct debugger_settings settings = { .command = options->attaches || options->slurm_job
								 ? NULL
								 : options->operands,
					      .targets = options_targets(options),
					      .remote_exec = options->remote_exec,
					      .gdb = options->gdb,
					      .input_path = options->input_path,
					      .search = &options->search,
					      .timeout_ns = options->timeout_ns,
					      .stack_bytes = options->stack_bytes,
					      .is_launcher = options->is_launcher,
					      .owns_input = options->is_dap,
					      .owns_output = options->is_dap || options->json };
	// With --offline, --timeout is for the whole job.
	if (options->timeout_ns && !options->is_offline)
		settings.request_timeout_ns = max_u64(options->timeout_ns, DEBUGGER_MIN_REQUEST_TIMEOUT_NS);
	struct error err;
	if (usage_fault(options) || !heap_level_choose(&settings.heap_level, options, &err)) {
		page_complain("%s", usage_fault(options) ?: err.text);
		return EXIT_ASSAY_FAILED;
	}
	if (options->is_dap)
		return dap_run(&settings);
	if (!options->is_offline)
		return commands_read(&settings, options);
	g_autofree char *path = g_strdup(options->output) ?: report_name(&settings);
	return offline_run(&settings,
			   &(struct offline_request){ path, options->break_at, options->trace_at });
}
