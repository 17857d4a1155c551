// assay export
#include "cli/input.h"
#include "render/callgrind.h"
#include "render/page.h"
#include "render/stacks.h"

enum format {
	FORMAT_CALLGRIND,
	FORMAT_PPROF,
	FORMAT_FOLDED,
};

static bool export_print(FILE *file, const struct view *view, const struct options *options,
			 struct error *err)
{

	if (options->format == FORMAT_CALLGRIND)
		callgrind_write(file, view,
				&(struct callgrind_style){ .has_lines = true, .compresses_names = true });
	else
		(options->format == FORMAT_PPROF ? pprof_write : folded_write)(file, view);
	if (options->format != FORMAT_CALLGRIND && view->tree_is_estimated)
		page_complain("a call graph does not determine its stacks, so these are an estimate");
	return true;
}

// WSL mounts the drive C: at /mnt/c.
static char *windows_path(const char *path)
{
	bool is_drive = g_str_has_prefix(path, "/mnt/") && g_ascii_isalpha(path[5]) && path[6] == '/';
	return is_drive ? g_strdup_printf("%c:%s", g_ascii_toupper(path[5]), path + 6) : g_strdup(path);
}

// An export names sources, and has no need of their text.
static void paths_rewrite(struct profile *profile, const struct options *options)
{
	VEC_EACH(file, profile->files) {
		g_autofree char *mapped = source_path_map(file->path, options->search.maps);
		file->path = profile_string(profile, mapped);
	}
	if (options->search.folders)
		profile_sources_read(profile, &(struct source_search){ options->search.folders });
	for (uint32_t i = 0; options->wsl && i < profile->files.count; i++) {
		g_autofree char *path = windows_path(profile->files.at[i].path);
		profile->files.at[i].path = profile_string(profile, path);
	}
}

int command_export(const struct options *options)
{
	static const char *const suffixes[] = { ".callgrind", ".pprof", ".folded" };
	bool is_named = !options->output && isatty(STDOUT_FILENO);
	g_autofree char *path = is_named ? input_output_name(options, suffixes[options->format]) : NULL;
	struct options named = *options;
	named.output = path ?: options->output;
	named.is_output_default = path;
	int status = input_show_after(&named, paths_rewrite, export_print);
	if (status == EXIT_SUCCESS && path)
		page_complain("wrote %s", path);
	return status;
}
