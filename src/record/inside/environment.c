// Taking the recorder out of LD_PRELOAD, for programs that could not load it.
//
// The string is edited in place: setenv() allocates, and is neither thread-safe nor safe after vfork().
#include <limits.h>

#include "base/memory.h"
#include "record/inside/inside.h"

#define LIBRARY_PREFIX "/libassay-"
#define PLATFORM_DIRECTORY "/$PLATFORM" // see launch/preload.h

struct preload_entry {
	char *start, *name, *end; // `name` is at the last slash
};

static bool find_entry(char *const *environment, struct preload_entry *entry)
{
	char *list = (char *)job_variable(environment, "LD_PRELOAD");
	entry->start = entry->name = list ? strstr(list, LIBRARY_PREFIX) : NULL;
	if (!entry->name)
		return false;
	entry->end = entry->name + strcspn(entry->name, ": ");
	while (entry->start > list && entry->start[-1] != ':' && entry->start[-1] != ' ')
		entry->start--;
	return true;
}

void inside_environment_remove_recorder(char *const *environment)
{
	struct preload_entry entry;
	if (find_entry(environment, &entry))
		memmove(entry.start, entry.end, strlen(entry.end) + 1);
}

void inside_environment_prepare_exec(char *const *environment)
{
	struct preload_entry entry;
	if (inside_is_detached || !inside_recorder.pool ||
	    !memory_probe_local((uint64_t)environment, sizeof(*environment)) ||
	    !find_entry(environment, &entry) || entry.end - entry.start >= PATH_MAX)
		return;
	size_t directory_length = (size_t)(entry.name - entry.start),
	       platform_length = strlen(PLATFORM_DIRECTORY);
	if (directory_length >= platform_length &&
	    memcmp(entry.name - platform_length, PLATFORM_DIRECTORY, platform_length) == 0)
		directory_length -= platform_length;
	char path[entry.end - entry.start + 1];
	*(char *)mempcpy(mempcpy(path, entry.start, directory_length), entry.name,
			 (size_t)(entry.end - entry.name)) = '\0';
	int saved_errno = errno;
	if (access(path, R_OK) != 0)
		inside_environment_remove_recorder(environment);
	errno = saved_errno;
}
