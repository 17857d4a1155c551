#include "observe/host.h"

#include <glib.h>
#include <string.h>

#include "base/proc.h"

#define CGROUP_ROOT "/sys/fs/cgroup"

// The two versions of control groups: how /proc/self/cgroup names each, and its files.
static const struct version {
	const char *mark, *root, *limit, *used, *caches[2];
} versions[] = {
	{ "\n0::", CGROUP_ROOT, "memory.max", "memory.current", { "\nactive_file ", "\ninactive_file " } },
	{ ":memory:",
	  CGROUP_ROOT "/memory",
	  "memory.limit_in_bytes",
	  "memory.usage_in_bytes",
	  { "\ntotal_active_file ", "\ntotal_inactive_file " } },
};

// With a newline before it, so that every line follows one.
static char *text_read(const char *folder, const char *name)
{
	g_autofree char *path = g_build_filename(folder, name, NULL), *text = NULL;
	return g_strconcat("\n", g_file_get_contents(path, &text, NULL, NULL) ? text : "", NULL);
}

static uint64_t number_read(const char *folder, const char *name)
{
	g_autofree char *text = text_read(folder, name);
	return proc_labelled(text, "\n", 10);
}

static void group_weigh(struct host_memory *fullest, const struct version *version, const char *folder,
			uint64_t machine_bytes)
{
	struct host_memory group = { number_read(folder, version->limit) };
	if (!group.limit_bytes || group.limit_bytes >= machine_bytes)
		return;
	g_autofree char *details = text_read(folder, "memory.stat");
	group.used_bytes = excess_u64(number_read(folder, version->used),
				      proc_labelled(details, version->caches[0], 10) +
					      proc_labelled(details, version->caches[1], 10));
	if (excess_u64(group.limit_bytes, group.used_bytes) <
	    excess_u64(fullest->limit_bytes, fullest->used_bytes))
		*fullest = group;
}

struct host_memory host_memory_read(void)
{
	g_autofree char *machine = text_read("/proc", "meminfo"), *groups = text_read("/proc/self", "cgroup");
	uint64_t machine_bytes = proc_labelled(machine, "\nMemTotal:", 10) * 1024;
	struct host_memory fullest = {
		machine_bytes, excess_u64(machine_bytes, proc_labelled(machine, "\nMemAvailable:", 10) * 1024)
	};
	for (const struct version *version = versions; version < versions + COUNT_OF(versions); version++) {
		const char *own = strstr(groups, version->mark);
		if (!own)
			continue;
		own += strlen(version->mark);
		g_autofree char *folder =
			g_strdup_printf("%s%.*s", version->root, (int)strcspn(own, "\n"), own);
		for (; strlen(folder) >= strlen(version->root); *strrchr(folder, '/') = '\0')
			group_weigh(&fullest, version, folder, machine_bytes);
	}
	return fullest;
}
