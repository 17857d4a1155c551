// assay stacks
#include "debug/stacks.h"
#include "cli/input.h"
#include "render/json.h"
#include "symbols/elf_file.h"

#define USUAL_WATCH_NS (3 * NS_PER_S)

// A number is a process, and a program's path is its name.
static bool names_cores(char **operands)
{
	struct elf_file file;
	if (!*operands || !(*operands)[strspn(*operands, G_CSET_DIGITS)])
		return false;
	if (!elf_file_init_path(&file, *operands))
		return operands[1] || (access(*operands, F_OK) == 0 && access(*operands, X_OK) != 0);
	bool is_core = elf64_getehdr(file.elf)->e_type == ET_CORE;
	elf_file_deinit(&file);
	return is_core;
}

static json_t *report_get(const struct options *options, struct hosts *hosts, struct error *err)
{
	struct target_request request = options_targets(options);
	uint64_t watch_ns = options->watch_ns ?: options->watches ? USUAL_WATCH_NS : 0;
	if (names_cores(options->operands))
		return stacks_read_cores(options->operands, options->is_whole, err);
	if (!*options->operands && !request.slurm_job)
		return targets_reach(hosts, &request, err)
			       ? json_pack("{so}", "jobs", targets_list_jobs(hosts))
			       : NULL;
	struct targets targets;
	json_t *report = targets_find(&targets, hosts, &request, err)
				 ? stacks_take(&targets, hosts, options->is_whole, watch_ns, request.ranks)
				 : NULL;
	targets_deinit(&targets);
	if (report && !json_array_size(json_object_get(report, "groups"))) {
		json_t *first = json_array_get(json_object_get(report, "errors"), 0);
		error_set(err, "cannot attach to process %u: %s",
			  (unsigned)json_integer_value(json_array_get(json_object_get(first, "pids"), 0)),
			  text_at(first, "error") ?: "its host was lost");
		g_clear_pointer(&report, json_decref);
	}
	return report;
}

struct target_request options_targets(const struct options *options)
{
	return (struct target_request){ options->operands, options->slurm_job, options->hosts,
					options->node_list, options->ranks };
}

int command_stacks(const struct options *options)
{
	struct hosts hosts = { options->remote_exec };
	struct error err;
	json_auto_t *report = report_get(options, &hosts, &err);
	json_t *jobs = json_object_get(report, "jobs");
	VEC_EACH(host, hosts.list)
		if (jobs && (*host)->failure)
			page_complain("cannot reach %s: %s", (*host)->name, (*host)->failure);
	hosts_deinit(&hosts);
	signal(SIGPIPE, SIG_DFL);
	FILE *file = report ? input_output_open(options, &err) : NULL;
	struct page page;
	if (file)
		page_init(&page, file);
	if (file && options->json)
		json_write(file, json_incref(report));
	else if (file && jobs)
		stacks_print_jobs(&page, jobs);
	else if (file)
		stacks_print(&page, report);
	if (file && input_output_close(file, options, &err))
		return EXIT_SUCCESS;
	page_complain("%s", err.text);
	return EXIT_FAILURE;
}
