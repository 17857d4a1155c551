// Every option of every command, in one table that gives parsing, environment variables and help.
#pragma once

#include <stdio.h>

#include "analysis/view.h"
#include "debug/targets.h"
#include "hardware/machine.h"
#include "launch/recording.h"

#define EXIT_USAGE 2

// X(id, name, arguments, what it answers, whether it runs a program)
#define COMMANDS(X) \
	X(PROFILE, profile, "[OPTION]... -- COMMAND...", "Run a program, and say where its time goes", true) \
	X(COUNT, count, "[OPTION]... -- COMMAND...", \
	  "Run a program, and count its instructions and calls exactly", true) \
	X(MEMORY, memory, "[OPTION]... -- COMMAND...", \
	  "Run a program, and say what its cache misses cost, by line and by array", true) \
	X(STAT, stat, "[OPTION]... -- COMMAND... | --from FILE", \
	  "Count hardware events, or read perf stat's, and say what they mean", true) \
	X(MACHINE, machine, "[OPTION]...", "Measure what the caches and RAM cost here", false) \
	X(HEAP, heap, "[OPTION]... -- COMMAND...", \
	  "Run a program, and find its overruns, bad frees and leaks", true) \
	X(STACKS, stacks, "[OPTION]... [PID... | PROGRAM | CORE...]", \
	  "Show where all the ranks of a running job are; with no target, list your jobs", false) \
	X(DEBUG, debug, "[OPTION]... -- COMMAND... | --attach PID...", \
	  "Debug a program, or a whole MPI job as one", true) \
	X(DOCTOR, doctor, "[OPTION]... [PROGRAM]", \
	  "Say why attaching, counting or showing source fails here", false) \
	X(REPORT, report, "[OPTION]... [FILE]", "Show a profile; without FILE, the newest in this folder", \
	  false) \
	X(HTML, html, "[OPTION]... [FILE]", "Write a profile as one page, for any browser", false) \
	X(EXPORT, export, "[OPTION]... [FILE]", "Write a profile in another tool's format", false) \
	X(DIFF, diff, "[OPTION]... [OLD NEW]", \
	  "Show what changed between two runs; without them, the newest two", false) \
	X(MERGE, merge, "[OPTION]... [FILE]", "Finish a recording that was killed", false)

#define AS_COMMAND(id, name, arguments, summary, runs_program) COMMAND_##id,
enum command {
	COMMANDS(AS_COMMAND) COMMAND_END
};

// COMMAND_END if there is none of that name.
enum command command_find(const char *name);

// Zeros are the defaults.
struct options {
	char **operands; // what follows the options
	char *output;
	bool is_output_default; // `output` is made from the input's name, not given by -o
	bool help, quiet, no_source, opens;
	struct source_search search;

	uint64_t pid, stack_bytes, clock;
	struct observer_settings sampling;
	uint64_t cpu, format;
	struct tally_triggers triggers;
	bool cache_sim, branch_sim, samples_loads;
	char *caches[SETUP_CACHES], *machine_path;
	char *ranks, *mpi_compiler;
	bool compiles_wrapper;

	bool json, csv, mpi, balance, functions, lines, tree, source, assembly, threads, timeline, objects;
	char **events, *stat_path, *explain, *ghz;
	uint64_t repeat;
	bool simulates, uses_machine, remeasures;

	uint64_t level, guard, alignment, check_interval, frame_count, guard_memory_bytes;
	char *guard_at, *quarantine, *memory_debugging, **suppressions;
	bool is_paused, keeps_going;

	char *slurm_job, *hosts, *node_list, *remote_exec, *gdb;
	bool is_whole, watches;
	uint64_t watch_ns, timeout_ns;
	char *script_path, *input_path, *heap_level, **break_at, **trace_at;
	bool attaches, is_launcher, is_offline, is_dap;

	bool wsl, html;
	char *callers, *in, *thread, *metric, *function, *fail_above;
	uint64_t from_ns, to_ns, top, view;

	char **settings;	   // the command's name, then each setting in force as an option
	GString *from_environment; // "NAME=VALUE, ..." for the settings that came from there
};

// `argv` starts with the command's name. Deinit the options even if this fails.
bool options_init(struct options *options, enum command command, int argc, char **argv, struct error *err);
void options_deinit(struct options *options);
void options_help(FILE *file, enum command command);

// protect.c
// Adds the files that the command line names to base/protected_files.h. Fails if `-o` names a protected file.
[[nodiscard]] bool options_protect_inputs(const struct options *options, enum command command,
					  struct error *err);

#define AS_MAIN(id, name, arguments, summary, runs_program) int command_##name(const struct options *options);
// Each returns the exit status.
COMMANDS(AS_MAIN)
// It takes Valgrind's options, not those of the table. `argv` starts after the command's name.
int command_valgrind(char **argv);
// Each takes the arguments that spool/job.h gives it.
int command_as_launcher(char **words);
int command_as_rank(char **words);

// stacks.c
struct target_request options_targets(const struct options *options);

// heap.c
// Reads --memory-debugging, if it is given. As a switch, it leaves the level alone.
bool heap_level_choose_preset(enum heap_level *level, bool *is_on, const struct options *options,
			      struct error *err);
// The caller frees the request's facts, even if this fails.
bool heap_request_fill(struct recording_request *request, const struct options *options, struct error *err);
// The exit status of a heap run whose program ended with `status`.
int heap_conclude(const struct recording *recording, const struct options *options, int status);

// machine.c
// Shows its progress on a terminal.
bool machine_load(struct machine *machine, bool remeasures, struct error *err);
// From `path`, which is what `assay machine --json` wrote, unless that is NULL.
bool machine_load_for_memory(struct machine *machine, const char *path, bool is_rank, struct error *err);

// record.c
// Completes `request`, which has its command, from the options. Records, and returns the exit status.
int record_run(enum command command, const struct options *options, struct recording_request *request);
// The same for a translated command that is not taken for a job, with nothing printed. `recording` starts as
// zeros.
bool record_quietly(enum command command, const struct options *options, struct recording_request *request,
		    struct recording *recording, struct error *err);
void record_summarize(struct recording *recording, const struct options *options);
