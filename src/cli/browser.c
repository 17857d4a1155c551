#include "cli/browser.h"

#include <glib.h>

#define QUIET (G_SPAWN_SEARCH_PATH | G_SPAWN_STDERR_TO_DEV_NULL)

static bool program_start(const char *program, const char *argument)
{
	return g_spawn_async(NULL, (char *[]){ (char *)program, (char *)argument, NULL }, NULL,
			     QUIET | G_SPAWN_STDOUT_TO_DEV_NULL, NULL, NULL, NULL, NULL);
}

// Only WSL has wslpath. Explorer takes the path as one argument, where cmd.exe would parse it again.
static bool windows_open(const char *path)
{
	g_autofree char *windows_path = NULL;
	int status;
	if (!g_spawn_sync(NULL, (char *[]){ "wslpath", "-w", (char *)path, NULL }, NULL, QUIET, NULL, NULL,
			  &windows_path, NULL, &status, NULL) ||
	    status != 0)
		return false;
	g_strchomp(windows_path);
	return program_start("explorer.exe", windows_path) ||
	       program_start("/mnt/c/Windows/explorer.exe", windows_path);
}

static bool is_set(const char *variable)
{
	return *(g_getenv(variable) ?: "");
}

bool browser_open(const char *path, struct error *err)
{
	g_autofree char *absolute = g_canonicalize_filename(path, NULL);
	if (windows_open(absolute))
		return true;
	if (!is_set("DISPLAY") && !is_set("WAYLAND_DISPLAY") && !is_set("BROWSER"))
		return error_set(err, "there is no display here; copy %s to a machine with a browser", path);
	return program_start("xdg-open", absolute) ||
	       error_set(err, "xdg-open is not installed; open %s in a browser", path);
}
