// A whole recording: from the command, or the running process, to the saved profile.
#pragma once

#include "launch/child.h"
#include "launch/output.h"
#include "launch/rank.h"
#include "merge/tally.h"
#include "observe/observer.h"

struct heap_request {
	struct heap_settings settings;
	char *guarded_line;	    // FILE:LINE, or NULL
	uint64_t guard_limit_bytes; // 0 for a share of the host's free memory
};

struct recording_request {
	char **command;		  // or NULL, to attach to `pid`
	const char *program_path; // NULL to look for the command's name
	pid_t pid;
	const char *output_path; // NULL for the default
	uint64_t stack_bytes;
	struct observer_settings sampling; // `stop_after_ns` serves counting too
	char **events;			   // to sample besides time, in lists; NULL for the usual
	struct counts_settings counting;
	struct setup setup;
	struct tally_triggers triggers;
	struct heap_request heap;
	char **facts;		     // more for the profile, as keys and values in turn; or NULL
	bool keeps_all_instructions; // even of cold code without lines
	bool embeds_source, saves_nothing;
	struct source_search search;

	char **settings; // the command's name and options, for ranks that it may start; NULL leaves launchers
			 // alone
	const char *wanted_ranks; // a set, or NULL for all
	const struct rank *rank;  // which this process is, or NULL
	const char *job_folder;	  // the rank's, if a recording of its launcher will gather the job
	const char *mpi_compiler;
	bool compiles_wrapper;
};

struct recording {
	struct profile profile; // without nodes if nothing was recorded
	char *path;		// where it was saved, or NULL
	pid_t pid;
	int status; // the program's, from waitpid()
	int exit_status;
};

// If one returns false, `err` has the reason, and there may be a profile all the same.
bool recording_count(struct recording *recording, const struct recording_request *request, struct error *err);
bool recording_sample(struct recording *recording, const struct recording_request *request,
		      struct error *err);
bool recording_heap(struct recording *recording, const struct recording_request *request, struct error *err);
// For a command that is a launcher. `kind` is what its ranks are to record.
bool recording_launch(struct recording *recording, const char *kind, const struct recording_request *request,
		      struct error *err);
// Runs a rank's program in Assay's place. `reason` is what could not be used, or NULL to say nothing.
[[noreturn]] void recording_decline(const struct recording_request *request, const char *reason);

// Whether a profile is being recorded or merged.
bool recording_is_live(const char *output_path);
// Gives a killed recording's watchdogs time to exit, and keeps other processes from merging it until *lock_fd
// is closed. Fails if the recording is still live.
[[nodiscard]] bool recording_take_over(const char *output_path, int *lock_fd, struct error *err);
// After recording_take_over(), makes and saves the profile that a killed recording was to write, at
// `other_path` if that is not NULL.
bool recording_recover(struct recording *recording, const char *output_path, const char *other_path,
		       const struct source_search *search, struct error *err);
void recording_deinit(struct recording *recording);
