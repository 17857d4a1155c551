// Puts `assay as-rank` in front of the commands of MPI_Comm_spawn, if JOB_SPAWN_VARIABLE asks for that.
#include <stdio.h>
#include <stdlib.h>

#include "record/mpi/wrapper.h"

#define PREFIX_ARGUMENT_COUNT 4

// stat() would need glibc 2.33. With a trailing slash, only a directory's path exists.
static bool is_executable(const char *path)
{
	char directory_path[PATH_MAX + 1];
	snprintf(directory_path, sizeof(directory_path), "%s/", path);
	return access(path, X_OK) == 0 && access(directory_path, F_OK) != 0;
}

// A command that cannot be found is passed on unchanged, so that MPI reports the error as it does natively.
static bool can_find_command(const char *command)
{
	if (!command || is_executable(command))
		return command;
	const char *directory = strchr(command, '/') ? NULL : job_variable(environ, "PATH");
	while (directory && *directory) {
		char path[PATH_MAX];
		size_t length = strcspn(directory, ":");
		snprintf(path, sizeof(path), "%.*s/%s", (int)length, directory, command);
		if (is_executable(path))
			return true;
		directory += length + (directory[length] == ':');
	}
	return false;
}

// The caller frees the result, which may be NULL. `argv` may be MPI_ARGV_NULL.
static const char **build_arguments(const char *description, const char *command, const char *const *argv)
{
	size_t count = 0;
	while (argv && argv[count])
		count++;
	const char **arguments = calloc(PREFIX_ARGUMENT_COUNT + count + 1, sizeof(*arguments));
	if (!arguments)
		return NULL;
	memcpy(arguments, (const char *[]){ JOB_RANK_COMMAND, description, JOB_SPAWN_MARKER, command },
	       sizeof(char *[PREFIX_ARGUMENT_COUNT]));
	for (size_t i = 0; i < count; i++)
		arguments[PREFIX_ARGUMENT_COUNT + i] = argv[i];
	return arguments;
}

void mpi_spawn_rewrite(struct mpi_call *call, struct mpi_spawn *spawn)
{
	*spawn = (struct mpi_spawn){};
	word *argument = call->argument;
	bool is_multiple = call->site.function == MPI_FUNCTION_Comm_spawn_multiple;
	const char *value = job_variable(environ, JOB_SPAWN_VARIABLE),
		   *assay = value ? strchr(value, ' ') : NULL;
	// The other arguments are valid only at the root.
	if (!assay || mpi_group_of(argument[5 + is_multiple]).rank != (int)argument[4 + is_multiple])
		return;
	int count = is_multiple ? (int)argument[0] : 1;
	const char *const *commands = (const char *const *)(is_multiple ? argument[1] : (word)&argument[0]);
	const char *const *const *argvs =
		(const char *const *const *)(is_multiple ? argument[2] : (word)&argument[1]);
	if (count <= 0 || !commands)
		return;
	spawn->description = strndup(value, (size_t)(assay - value));
	spawn->commands = calloc((size_t)count, sizeof(*spawn->commands));
	spawn->argvs = calloc((size_t)count + 1, sizeof(*spawn->argvs));
	if (!spawn->description || !spawn->commands || !spawn->argvs)
		return;
	for (int i = 0; i < count; i++) {
		if (!can_find_command(commands[i]) ||
		    !(spawn->argvs[i] =
			      build_arguments(spawn->description, commands[i], argvs ? argvs[i] : NULL)))
			return;
		spawn->commands[i] = assay + 1;
	}
	argument[is_multiple] = is_multiple ? (word)spawn->commands : (word)spawn->commands[0];
	argument[1 + is_multiple] = is_multiple ? (word)spawn->argvs : (word)spawn->argvs[0];
}

void mpi_spawn_deinit(struct mpi_spawn *spawn)
{
	for (size_t i = 0; spawn->argvs && spawn->argvs[i]; i++)
		free(spawn->argvs[i]);
	free(spawn->argvs);
	free(spawn->commands);
	free(spawn->description);
}
