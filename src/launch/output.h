// Where a recording goes: its name, the spool beside it, and saving the profile.
#pragma once

#include "profile/profile.h"

#define OUTPUT_SUFFIX ".assay"
#define OUTPUT_SPOOL_SUFFIX ".spool"
#define OUTPUT_RANKS_SUFFIX ".ranks" // see job_folder.h

struct output {
	char *path;
	char *spool_path; // NULL if there is no spool, or it is in memory because the output is not a regular
			  // file
	int spool_fd;	  // holds SPOOL_MAGIC; locked while a recording owns it
	bool keeps_spool; // even after the profile is saved
	bool is_stream;	  // see output_file_is_stream()
};

// Makes the spool for `path` or, if that is NULL, for the first free name of PROGRAM.KIND.assay,
// PROGRAM.KIND.2.assay and so on. Touches no profile.
bool output_init(struct output *output, const char *path, const char *program, const char *kind,
		 struct error *err);
// The same for one of a job's ranks, which all come to the same name. It has no spool.
void output_init_shared(struct output *output, const char *path, const char *program, const char *kind,
			const char *id);
// Takes over the spool that a killed recording of `path` left. If there is none, errno says why.
void output_init_left(struct output *output, const char *path);
void output_deinit(struct output *output);
// The profile is to go to `path` after all.
void output_redirect(struct output *output, const char *path);
// The absolute path for the ranks of job `id`. The caller frees it.
char *output_job_folder(const struct output *output, const char *id);
// The profile's path, given that or the path of its spool or its ranks' folder. The caller frees it.
char *output_path_of(const char *name);
// Whether the profile at `path` has a spool or a ranks' folder.
bool output_is_left(const char *path);
// Fails if another user has taken the name of this profile, or of a file that goes with it.
bool output_names_check(const char *path, struct error *err);
bool output_spool_is_empty(const struct output *output);
// Whether a recording is writing this spool.
bool output_spool_is_in_use(const char *spool_path);

// Writes the profile, and removes the spool. If the folder fails it, writes it to the temporary folder,
// changes `path` to that, and fails all the same. If that fails too, keeps the spool.
bool output_save(struct output *output, const struct profile *profile, struct error *err);
// Removes the spool of a recording that never began.
void output_abandon(struct output *output);
