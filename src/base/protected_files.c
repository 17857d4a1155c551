#include "base/protected_files.h"

#include <elf.h>
#include <glib.h>
#include <string.h>

#include "base/file.h"
#include "base/util.h"

#define ARGUMENT_SEPARATORS " \t\n=,:;@<>|&()'\"`"
#define SNIFFED_BYTES 64

static GHashTable *input_paths;

void protected_files_add(const char *path)
{
	if (!input_paths)
		input_paths = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	if (path && *path)
		g_hash_table_add(input_paths, g_strdup(path));
}

static void add_argument(const char *argument)
{
	protected_files_add(argument);
	const char *equals_sign = strchr(argument, '=');
	if (equals_sign)
		protected_files_add(equals_sign + 1);
	if (argument[0] == '-' && g_ascii_isalpha(argument[1])) // as in -fFILE
		protected_files_add(argument + 2);
	g_auto(GStrv) parts = g_strsplit_set(argument, ARGUMENT_SEPARATORS, 0);
	for (char **part = parts; *part; part++)
		protected_files_add(*part);
}

void protected_files_add_command(char *const *argv)
{
	protected_files_add("/proc/self/fd/0");
	if (!*argv)
		return;
	g_autofree char *program = g_find_program_in_path(argv[0]);
	protected_files_add(program);
	for (argv++; *argv; argv++) {
		add_argument(*argv);
		g_auto(GStrv) shell_argv = NULL;
		if (g_shell_parse_argv(*argv, NULL, &shell_argv, NULL))
			for (char **argument = shell_argv; *argument; argument++)
				protected_files_add(*argument);
	}
}

static gboolean is_same_file(void *path, void *, void *other_status)
{
	const struct stat *other = other_status;
	struct stat status;
	return stat(path, &status) == 0 && status.st_dev == other->st_dev && status.st_ino == other->st_ino;
}

void protected_files_remove(const char *path)
{
	struct stat status;
	if (input_paths && stat(path, &status) == 0)
		g_hash_table_foreach_remove(input_paths, is_same_file, &status);
}

// A command line does not name a program's libraries and sources, or the programs that a script starts.
static const char *describe_by_contents(const char *path)
{
	struct stat status;
	char start[SNIFFED_BYTES] = {};
	AUTO_CLOSE int fd = file_open_regular(path, &status);
	ssize_t size = fd < 0 ? 0 : read(fd, start, sizeof(start));
	if (memcmp(start, ELFMAG, SELFMAG) == 0 || memcmp(start, "#!", 2) == 0)
		return "a program, library or core file";
	bool is_text = size > 0 && !memchr(start, '\0', (size_t)size);
	return is_text && file_has_source_suffix(path) ? "a source file" : NULL;
}

bool protected_files_check_output(const char *path, struct error *err)
{
	bool is_descriptor;
	struct stat status;
	g_autofree char *target = file_resolve_links(path, &is_descriptor);
	if (is_descriptor || lstat(target, &status) != 0 || !S_ISREG(status.st_mode))
		return true;
	const char *description = describe_by_contents(target);
	if (!description && input_paths && g_hash_table_find(input_paths, is_same_file, &status))
		description = "an input of this command";
	return !description || error_set(err, "cannot write %s: that would overwrite %s", path, description);
}
