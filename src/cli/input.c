#include "cli/input.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/output_file.h"
#include "base/progress.h"
#include "base/protected_files.h"
#include "formats/import.h"
#include "launch/recording.h"
#include "profile/header.h"
#include "profile/store.h"
#include "render/page.h"

static struct output_file command_output; // that of -o

struct found {
	uint64_t time_ns;
	char *name;
};

static int newest_first(const void *first, const void *second)
{
	const struct found *a = first, *b = second;
	return compare_u64(b->time_ns, a->time_ns) ?: strverscmp(b->name, a->name);
}

char **input_recordings(unsigned states)
{
	g_autoptr(GDir) folder = g_dir_open(".", 0, NULL);
	VEC(struct found) all = {};
	for (const char *name; folder && (name = g_dir_read_name(folder));) {
		struct stat status;
		g_autofree char *path = output_path_of(name);
		if (!g_str_has_suffix(path, OUTPUT_SUFFIX) || stat(name, &status) != 0)
			continue;
		unsigned state = strcmp(path, name) == 0   ? (S_ISREG(status.st_mode) ? INPUT_FINISHED : 0)
				 : recording_is_live(path) ? INPUT_LIVE
							   : INPUT_KILLED;
		if (state & states)
			VEC_PUSH(all, { timespec_to_ns(status.st_mtim), g_strdup(name) });
	}
	VEC_SORT(all, newest_first);
	char **names = g_new0(char *, all.count + 1);
	for (uint32_t i = 0; i < all.count; i++)
		names[i] = all.at[i].name;
	VEC_FREE(all);
	return names;
}

static bool spool_open(struct profile *profile, const char *path, const struct source_search *search,
		       struct error *err)
{
	struct recording recording;
	bool is_saved = recording_recover(&recording, path, NULL, search, err),
	     is_merged = recording.profile.nodes.count;
	if (is_saved)
		page_complain("made %s from what a killed recording left", recording.path);
	else if (is_merged)
		page_complain("%s", err->text);
	struct profile empty = *profile;
	*profile = recording.profile;
	recording.profile = empty;
	recording_deinit(&recording);
	return is_merged;
}

// A pipe can only be another tool's text.
static bool file_open(struct profile *profile, const char *path, struct error *err)
{
	struct stat status;
	char header[PROFILE_HEADER_BYTES];
	if (stat(path, &status) != 0 ||
	    (!S_ISFIFO(status.st_mode) && (!S_ISREG(status.st_mode) || !status.st_size)))
		return profile_load(profile, path, err);
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return error_set(err, "%s", strerror(errno));
	ssize_t header_size = pread(fd, header, sizeof(header), 0);
	if (header_size < 0 || !profile_header_has_signature(header, (size_t)header_size))
		return import_read(profile, fd, err);
	close(fd);
	return profile_load(profile, path, err);
}

// `path` is what the user gave: the profile's path, or that of its spool or its ranks' directory.
static bool open_recording(struct profile *profile, const char *path, const struct source_search *search,
			   struct error *err)
{
	g_autofree char *output = output_path_of(path);
	protected_files_add(output);
	AUTO_CLOSE int lock_fd = -1;
	bool is_live = output_is_left(output) && !recording_take_over(output, &lock_fd, err);
	bool needs_merge = output_is_left(output) && (strcmp(output, path) != 0 || access(output, F_OK) != 0);
	progress_begin(needs_merge ? "Merging" : "Reading");
	if (needs_merge)
		return !is_live && spool_open(profile, output, search, err);
	fd_close(&lock_fd);
	return file_open(profile, output, err);
}

bool input_open(struct profile *profile, const char *path, const struct options *options, struct error *err)
{
	struct error cause;
	return open_recording(profile, path, &options->search, &cause) ||
	       error_set(err, "cannot open %s: %s", path, cause.text);
}

bool input_view(struct view *view, const struct profile *profile, const struct options *options,
		struct error *err)
{
	struct view_filter filter = { options->from_ns,
				      options->to_ns,
				      options->thread,
				      options->ranks,
				      (enum view_threads)options->view,
				      options->metric };
	return view_init(view, profile, &filter, err);
}

bool input_would_overwrite(const struct options *options)
{
	return options->output && g_str_has_suffix(options->output, OUTPUT_SUFFIX);
}

char *input_output_name(const struct options *options, const char *suffix)
{
	g_auto(GStrv) newest = *options->operands ? NULL : input_recordings(INPUT_FINISHED | INPUT_KILLED);
	const char *input = *(newest ?: options->operands);
	if (options->output || !input)
		return g_strdup(options->output);
	struct stat status;
	g_autofree char *path =
		output_path_of(stat(input, &status) == 0 && S_ISFIFO(status.st_mode) ? "pipe" : input);
	if (g_str_has_suffix(path, OUTPUT_SUFFIX))
		path[strlen(path) - strlen(OUTPUT_SUFFIX)] = '\0';
	return g_strconcat(path, suffix, NULL);
}

FILE *input_output_open(const struct options *options, struct error *err)
{
	// A link with the default name may have come in one archive with a stranger's profile.
	if (options->output &&
	    !(options->is_output_default
		      ? output_file_open_nofollow(&command_output, options->output, NULL, err)
		      : output_file_open(&command_output, options->output, err)))
		return NULL;
	FILE *file = options->output ? command_output.stream : stdout;
	// What reads a pipe may be drawing on the terminal.
	struct stat status;
	if (fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode))
		progress_rename("Writing");
	else
		progress_end();
	return file;
}

void input_output_publish_early(void)
{
	output_file_publish_early(&command_output);
}

bool input_output_close(FILE *file, const struct options *options, struct error *err)
{
	progress_end();
	if (options->output)
		return output_file_commit(&command_output, err);
	bool has_failed = ferror(file);
	return (fclose(file) == 0 && !has_failed) ||
	       error_set(err, "cannot write the output: %s", strerror(errno));
}

void input_output_discard(void)
{
	output_file_discard(&command_output);
}

static bool view_write(const struct view *view, const struct options *options, input_printer *print,
		       struct error *err)
{
	profile_protect_sources(view->profile);
	FILE *file = input_output_open(options, err);
	bool is_printed = file && print(file, view, options, err);
	// A failure keeps the earlier file of -o, but standard output is flushed before the message.
	if (file && (is_printed || !options->output))
		return input_output_close(file, options, err) && is_printed;
	input_output_discard();
	return false;
}

static bool chosen_open(struct profile *profile, const struct options *options, struct error *err)
{
	g_auto(GStrv) names = *options->operands ? NULL : input_recordings(INPUT_FINISHED | INPUT_KILLED);
	const char *path = *(names ?: options->operands);
	if (!path)
		return error_set(
			err, "there is no recording in this folder; make one with `assay profile -- ./app`");
	if (names)
		page_complain("opening %s, the newest recording here", *names);
	return input_open(profile, path, options, err);
}

int input_show_after(const struct options *options, void (*prepare)(struct profile *, const struct options *),
		     input_printer *print)
{
	if (options->operands[0] && options->operands[1]) {
		page_complain("give one profile. To choose a function or a source file, use --in NAME");
		return EXIT_USAGE;
	}
	if (input_would_overwrite(options)) {
		page_complain("-o %s would overwrite a profile", options->output);
		return EXIT_USAGE;
	}
	struct profile profile;
	struct view view = {};
	struct error err;
	profile_init(&profile);
	bool is_open = chosen_open(&profile, options, &err);
	if (is_open)
		prepare(&profile, options);
	bool succeeded = is_open && input_view(&view, &profile, options, &err) &&
			 view_write(&view, options, print, &err);
	if (!succeeded)
		page_complain("%s", err.text);
	view_deinit(&view);
	profile_deinit(&profile);
	return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}

static void sources_read(struct profile *profile, const struct options *options)
{
	profile_sources_read(profile, &options->search);
}

int input_show(const struct options *options, input_printer *print)
{
	return input_show_after(options, sources_read, print);
}
