#include "launch/rank.h"

#include <glib.h>

#include "base/proc.h"
#include "base/process.h"
#include "spool/job.h"

#define MAX_ANCESTORS 8

// The first of these variables that is set, or `otherwise`.
static uint32_t number_of(char *const *environment, const char *const *names, uint32_t otherwise)
{
	for (; *names; names++) {
		const char *text = job_variable(environment, *names);
		if (text)
			return (uint32_t)min_u64(proc_number(&text, 10), RANK_LIMIT);
	}
	return otherwise;
}

#define NUMBER_OF(otherwise, ...) \
	number_of(environment, (const char *const[]){ __VA_ARGS__, NULL }, otherwise)

bool rank_identify(struct rank *rank)
{
	return rank_identify_other(rank, environ, (uint32_t)getpid());
}

bool rank_identify_other(struct rank *rank, char *const *environment, uint32_t pid)
{
	uint64_t number;
	const char *text = job_rank(environment, pid);
	if (!text || !g_ascii_string_to_unsigned(text, 10, 0, RANK_LIMIT - 1, &number, NULL))
		return false;
	*rank = (struct rank){
		(uint32_t)number,
		NUMBER_OF(0, "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE", "FLUX_JOB_SIZE",
			  "SLURM_STEP_NUM_TASKS"),
		NUMBER_OF(0, "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "MV2_COMM_WORLD_LOCAL_SIZE",
			  "PALS_LOCAL_SIZE", "SLURM_STEP_TASKS_PER_NODE"),
		!NUMBER_OF(0, "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "MV2_COMM_WORLD_LOCAL_RANK",
			   "PALS_LOCAL_RANKID", "SLURM_LOCALID"),
		.is_spawned = job_variable(environment, "OMPI_PARENT_PORT") || NUMBER_OF(0, "PMI_SPAWNED"),
	};
	return true;
}

// Hydra puts nothing of the job in the environment. Its daemons all name the port of its mpiexec.
static void hydra_port_add(GString *text, uint32_t pid)
{
	for (int i = 0; i < MAX_ANCESTORS && pid > 1; i++, pid = (uint32_t)process_status(pid, "PPid")) {
		g_auto(GStrv) words = process_words(pid, "cmdline");
		for (char **word = words; *word; word++) {
			if (strcmp(*word, "--control-port") == 0 || strcmp(*word, "--upstream-port") == 0) {
				g_string_append(text, word[1] ?: "");
				return;
			}
		}
	}
}

char *rank_job_id(void)
{
	return rank_job_id_other(environ, (uint32_t)getppid());
}

char *rank_job_id_other(char *const *environment, uint32_t parent_pid)
{
	g_autoptr(GString) text = g_string_new(NULL);
	if (job_variable(environment, "OMPI_COMM_WORLD_RANK"))
		g_string_printf(text, "%s %s", job_variable(environment, "PMIX_NAMESPACE") ?: "",
				job_variable(environment, "OMPI_MCA_orte_precondition_transports") ?: "");
	else
		hydra_port_add(text, parent_pid);
	// Under one of those, each host's daemon may be a step of its own.
	static const char *const names[] = { "SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE", "PMI_KVSNAME",
					     "PALS_APID",    "ALPS_APP_ID",   "FLUX_JOB_ID" };
	for (size_t i = 0, count = text->len ? 0 : COUNT_OF(names); i < count; i++)
		g_string_append_printf(text, "%s ", job_variable(environment, names[i]) ?: "");
	// Spawned jobs of the same size still share an id under Hydra.
	if (NUMBER_OF(0, "PMI_SPAWNED"))
		g_string_append_printf(text, " spawned %u", NUMBER_OF(0, "PMI_SIZE"));
	char *id = g_compute_checksum_for_string(G_CHECKSUM_SHA1, text->str, -1);
	id[RANK_ID_DIGITS] = '\0';
	return id;
}
