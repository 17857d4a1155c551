// How a recording reaches the ranks of a job, and how a rank is told from other processes.
//
//   a recorder meets a launcher -> `assay as-launcher` -> the launcher, with the hook in its environment
//   the hook meets a rank       -> `assay as-rank`     -> the rank, under a recorder of its own
//
// So launchers and their daemons run without a recorder, and their options need no parsing.
//
// This is compiled into code that has no C library.
#pragma once

#include <string.h>

#include "base/util.h"

#define JOB_LAUNCHER_COMMAND "as-launcher" // DESCRIPTION PATH ARGV...
#define JOB_RANK_COMMAND "as-rank"	   // PATH ARGV...
#define JOB_FOLDER_VARIABLE "ASSAY_JOB"
#define JOB_PROGRAM_VARIABLE "ASSAY_JOB_PROGRAM" // Assay itself
// For the debugger: a process is taken over even if it is no rank; and the program that has just been let
// pass.
#define JOB_ANY_VARIABLE "ASSAY_JOB_ANY"
#define JOB_PASSED_VARIABLE "ASSAY_JOB_PASSED"

// Where Assay comes after the launcher, this is "DESCRIPTION ASSAY", and the wrappers turn the command of an
// MPI_Comm_spawn into `ASSAY as-rank DESCRIPTION MARKER COMMAND ARGUMENT...`. See launch/spawn.h.
#define JOB_SPAWN_VARIABLE "ASSAY_JOB_SPAWN"
#define JOB_SPAWN_MARKER "assay-spawned-rank"

// What a recorder needs to start `as-launcher`. Empty if launchers are to be left alone.
struct job_route {
	char assay_path[32], description_path[48];
};

// Fills `words`, which has room for `argc` + 5.
static inline void job_launcher_command(const char **words, const struct job_route *route, const char *path,
					char *const *argv, size_t argc)
{
	memcpy(words, (const char *[]){ "assay", JOB_LAUNCHER_COMMAND, route->description_path, path },
	       sizeof(char *[4]));
	for (size_t i = 0; i <= argc; i++)
		words[4 + i] = i < argc ? argv[i] : NULL;
}

static inline const char *job_variable(char *const *environment, const char *name)
{
	for (size_t length = strlen(name); environment && *environment; environment++)
		if (strncmp(*environment, name, length) == 0 && (*environment)[length] == '=')
			return *environment + length + 1;
	return NULL;
}

// A name may go on after a dot, as Debian's do.
static inline bool job_is_named(const char *path, const char *const *names)
{
	for (const char *at = path; *at; at++)
		path = *at == '/' ? at + 1 : path;
	for (; *names; names++)
		if (strncmp(path, *names, strlen(*names)) == 0 &&
		    (!path[strlen(*names)] || path[strlen(*names)] == '.'))
			return true;
	return false;
}

// An Open MPI program that has no launcher starts one of the last two, which then starts what it spawns.
static inline bool job_is_launcher(const char *path)
{
	return job_is_named(path, (const char *const[]){ "mpirun", "mpiexec", "mpirun_rsh", "orterun",
							 "prterun", "oshrun", "srun", "aprun", "jsrun",
							 "orted", "prte", NULL });
}

// One launcher starts another's daemons as if they were ranks.
static inline bool job_is_daemon(const char *path)
{
	return job_is_launcher(path) ||
	       job_is_named(path, (const char *const[]){ "prted", "hydra_pmi_proxy", "hydra_bstrap_proxy",
							 "pmi_proxy", "mpispawn", "ssh", "rsh", NULL });
}

// The rank that a launcher has given this process, as text, or NULL. An inner launcher's variable comes
// first.
static inline const char *job_rank(char *const *environment, uint64_t pid)
{
	const char *const names[] = { "OMPI_COMM_WORLD_RANK", "PMI_RANK",   "PMI_ID",
				      "MV2_COMM_WORLD_RANK",  "PMIX_RANK",  "PALS_RANKID",
				      "FLUX_TASK_RANK",	      "ALPS_APP_PE" };
	for (size_t i = 0; i < COUNT_OF(names); i++)
		if (job_variable(environment, names[i]))
			return job_variable(environment, names[i]);
	// A batch script has no step. An interactive shell has one, with a terminal or a number near 2^32.
	const char *step = job_variable(environment, "SLURM_STEP_ID");
	uint64_t task_pid = 0;
	for (const char *digit = job_variable(environment, "SLURM_TASK_PID"); digit && *digit; digit++)
		task_pid = task_pid * 10 + (uint64_t)(*digit - '0');
	bool is_task = step && (task_pid == pid ||
				(strlen(step) < 10 && !job_variable(environment, "SLURM_PTY_PORT")));
	return is_task ? job_variable(environment, "SLURM_PROCID") : NULL;
}
