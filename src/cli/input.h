// What the commands that show a profile share.
#pragma once

#include "cli/options.h"

typedef bool input_printer(FILE *file, const struct view *view, const struct options *options,
			   struct error *err);

// Opens the profile that the options name or else the newest recording in this folder, which it names on
// standard error. Reads the sources that it lacks. Has `print` write to the output, and returns the exit
// status.
int input_show(const struct options *options, input_printer *print);
// The same, with `prepare` in place of the reading of sources.
int input_show_after(const struct options *options, void (*prepare)(struct profile *, const struct options *),
		     input_printer *print);

// Opens a profile or another tool's file, and finishes a recording that was killed. `profile` is from
// profile_init().
bool input_open(struct profile *profile, const char *path, const struct options *options, struct error *err);
bool input_view(struct view *view, const struct profile *profile, const struct options *options,
		struct error *err);
// `-o` names the profile for a recording command, so it is easily given to another by mistake.
bool input_would_overwrite(const struct options *options);
// That of `-o`, or else the input's with this suffix in place of ".assay". NULL if there is no input. The
// caller frees it.
char *input_output_name(const struct options *options, const char *suffix);
// Opens the command's one output: that of `-o` (see base/output_file.h), or standard output.
FILE *input_output_open(const struct options *options, struct error *err);
// See output_file_publish_early().
void input_output_publish_early(void);
bool input_output_close(FILE *file, const struct options *options, struct error *err);
// If the output of `-o` is still open, drops it and keeps the earlier file.
void input_output_discard(void);

enum input_state {
	INPUT_FINISHED = 1,
	INPUT_KILLED = 2,
	INPUT_LIVE = 4,
};

// The names of the recordings in this folder that are in one of these states, the newest first. The caller
// frees them.
char **input_recordings(unsigned states);
