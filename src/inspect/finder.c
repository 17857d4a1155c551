#include "inspect/finder.h"

#include "base/file.h"
#include "base/index.h"
#include "base/proc.h"
#include "base/process.h"
#include "launch/rank.h"
#include "spool/job.h"
#include "symbols/module.h"

struct process {
	uint32_t pid, parent_pid, uid;
	char **words;
};

struct finder {
	const json_t *query;
	VEC(struct process) list;
	struct index by_pid;
};

bool finder_is_wrapper(const char *path)
{
	return job_is_named(
		path, (const char *const[]){ "sh",     "bash",	  "dash",    "zsh",	"ksh",	      "csh",
					     "tcsh",   "env",	  "numactl", "taskset", "hwloc-bind", "nice",
					     "nohup",  "time",	  "timeout", "stdbuf",	"setarch",    "chrt",
					     "ionice", "unshare", "flock",   "assay",	NULL });
}

static void processes_read(struct finder *finder)
{
	g_autoptr(GArray) pids = process_list("/proc");
	for (guint i = 0; i < pids->len; i++) {
		uint32_t pid = g_array_index(pids, uint32_t, i);
		g_autofree char *status = process_text(pid, "status");
		if (!status || !strstr(status, "\nVmSize:")) // a zombie, or the kernel's
			continue;
		struct process process = { pid, (uint32_t)proc_labelled(status, "\nPPid:", 10),
					   (uint32_t)proc_labelled(status, "\nUid:", 10),
					   process_words(pid, "cmdline") };
		index_set(&finder->by_pid, pid, 0, VEC_PUSH(finder->list, process));
	}
}

static const struct process *parent_of(const struct finder *finder, const struct process *process)
{
	uint32_t at = index_get(&finder->by_pid, process->parent_pid, 0);
	return at == INDEX_NONE ? NULL : &finder->list.at[at];
}

// Under srun, agents and their GDBs look like ranks.
static bool is_assays(const struct finder *finder, const struct process *process)
{
	if (process->pid == number_at(finder->query, "asker"))
		return true;
	for (const struct process *at = process; at; at = parent_of(finder, at))
		if (at->words[0] && g_strcmp0(at->words[1], AGENT_COMMAND) == 0)
			return true;
	return false;
}

static bool descends(const struct finder *finder, const struct process *process, json_t *pids)
{
	for (; process; process = parent_of(finder, process))
		JSON_EACH(pid, pids)
			if (json_integer_value(pid) == process->pid)
				return true;
	return false;
}

static bool has_name(const struct process *process, const char *program, const char *name)
{
	const char *base = file_base_name(name);
	g_autofree char *title = process_text(process->pid, "comm");
	return (program && strcmp(file_base_name(program), base) == 0) ||
	       (title && strcmp(g_strchomp(title), base) == 0) ||
	       (process->words[0] && strcmp(file_base_name(process->words[0]), base) == 0);
}

static void launcher_put(json_t *found, const struct finder *finder, const struct process *process)
{
	const struct process *launcher = NULL;
	while ((process = parent_of(finder, process)))
		if (process->words[0] && job_is_daemon(process->words[0]) &&
		    !(launcher && job_is_launcher(launcher->words[0])))
			launcher = process;
	if (!launcher)
		return;
	put(found, "launcher", text_of(file_base_name(launcher->words[0])));
	put(found, "launcher_pid", integer_of(launcher->pid));
}

static void rank_put(json_t *found, const struct finder *finder, const struct process *process)
{
	g_auto(GStrv) environment = process_words(process->pid, "environ");
	struct rank rank;
	if (!process->words[0] || job_is_daemon(process->words[0]) ||
	    !rank_identify_other(&rank, environment, process->pid))
		return;
	g_autofree char *job = rank_job_id_other(environment, process->parent_pid);
	const char *slurm_job = job_variable(environment, "SLURM_JOB_ID"),
		   *step = job_variable(environment, "SLURM_STEP_ID");
	put(found, "rank", integer_of(rank.number));
	put(found, "size", rank.job_size ? integer_of(rank.job_size) : NULL);
	put(found, "job", text_of(job));
	put(found, "is_spawned", rank.is_spawned ? json_true() : NULL);
	// Under Hydra, only this tells apart the ranks of two spawned jobs of one size.
	put(found, "pmi_fd", rank.is_spawned ? text_of(job_variable(environment, "PMI_FD")) : NULL);
	put(found, "slurm_job",
	    slurm_job ? message_text("%s%s%s", slurm_job, step ? "." : "", step ?: "") : NULL);
	launcher_put(found, finder, process);
}

static bool is_in_slurm_job(const char *own, const char *wanted)
{
	return own && g_str_has_prefix(own, wanted) && strchr(".", own[strlen(wanted)]);
}

static json_t *process_match(const struct finder *finder, const struct process *process)
{
	json_t *pids = json_object_get(finder->query, "pids");
	const char *name = text_at(finder->query, "name"), *job = text_at(finder->query, "job"),
		   *slurm_job = text_at(finder->query, "slurm_job");
	if (is_assays(finder, process) ||
	    (pids ? !descends(finder, process, pids) : process->uid != getuid()))
		return NULL;
	g_autofree char *program = process_program(process->pid);
	if (name && !has_name(process, program, name))
		return NULL;
	json_auto_t *found = json_pack("{sIso}", "pid", (json_int_t)process->pid, "program",
				       text_of(program ?: process->words[0] ?: "?"));
	rank_put(found, finder, process);
	bool matches = pids || name ||
		       (slurm_job ? is_in_slurm_job(text_at(found, "slurm_job"), slurm_job)
			: job	  ? text_is(found, "job", job)
				  : text_at(found, "job") != NULL);
	return matches ? json_incref(found) : NULL;
}

// A rank's scripts, tools and children all have its environment. The one that uses MPI is the rank.
static unsigned likelihood(const json_t *found)
{
	g_autofree char *maps = process_text((uint32_t)number_at(found, "pid"), "maps");
	const char *program = text_at(found, "program");
	return finder_is_wrapper(program)	 ? 0
	       : maps && strstr(maps, "/libmpi") ? 3
	       : symbols_is_packaged(program)	 ? 1
						 : 2;
}

static void rank_keep(json_t *ranks, const struct finder *finder, json_t *found)
{
	g_autofree char *key =
		g_strdup_printf("%s %u %s", text_at(found, "job"), (unsigned)number_at(found, "rank"),
				text_at(found, "pmi_fd") ?: "");
	json_t *rival = json_object_get(ranks, key);
	int lead = rival ? (int)likelihood(found) - (int)likelihood(rival) : 1;
	// Process ids wrap round, so a parent may be the later one.
	if (lead > 0 ||
	    (!lead && finder->list.at[index_get(&finder->by_pid, number_at(rival, "pid"), 0)].parent_pid ==
			      number_at(found, "pid")))
		json_object_set(ranks, key, found);
}

json_t *finder_find(const json_t *query)
{
	struct finder finder = { query };
	processes_read(&finder);
	json_auto_t *ranks = json_object();
	json_t *list = json_array(), *rank;
	VEC_EACH(process, finder.list) {
		json_auto_t *found = process_match(&finder, process);
		if (text_at(found, "job"))
			rank_keep(ranks, &finder, found);
		else if (found)
			json_array_append(list, found);
	}
	if (json_object_size(ranks))
		json_array_clear(list);
	const char *key;
	json_object_foreach(ranks, key, rank) json_array_append(list, rank);
	VEC_EACH(process, finder.list)
		g_strfreev(process->words);
	VEC_FREE(finder.list);
	index_deinit(&finder.by_pid);
	return list;
}
