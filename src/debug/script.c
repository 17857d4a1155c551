// Commands from a file or a pipe.
#include "base/file.h"
#include "debug/commands.h"
#include "debug/fronts.h"
#include "launch/child.h"
#include "render/json.h"

// Standard output is kept for results, where they are JSON.
static void line_print(void *owner, enum echo_kind kind, const char *ranks, const char *text)
{
	const bool *is_json = owner;
	g_autofree char *line = show_echo_text(kind, ranks, text);
	struct page page = { *is_json || kind == ECHO_ERROR || kind == ECHO_NOTE ? stderr : stdout };
	page_line(&page, PAGE_PLAIN, "%s", line);
	fflush(page.file);
}

static void command_do(struct debugger *debugger, struct page *page, const char *line, bool is_json)
{
	if (!is_json) {
		page_line(page, PAGE_FAINT, "(assay) %s", line);
		fflush(page->file);
	}
	json_auto_t *result = commands_run(debugger, line),
		    *news = json_pack("{so}", "groups", debugger_states(debugger, NULL, true));
	if (!is_json) {
		commands_show(page, debugger, result);
		show_states(page, debugger, news);
	} else {
		if (json_array_size(json_object_get(news, "groups")))
			json_object_set(result, "news", json_object_get(news, "groups"));
		json_write(page->file, json_incref(result));
	}
	fflush(page->file);
}

// The descriptor may be shared, so it is left blocking, and read only when it is ready.
static char *line_read(struct debugger *debugger, int fd, GString *unread)
{
	char bytes[4096];
	for (size_t searched = 0;
	     !memchr(unread->str + searched, '\n', unread->len - searched) && !hosts_interrupted;) {
		if ((searched = unread->len) > FILE_MAX_TEXT_BYTES)
			return NULL;
		ssize_t size = debugger_pump(debugger, fd, UINT64_MAX) ? read(fd, bytes, sizeof(bytes)) : -2;
		if (size > 0)
			g_string_append_len(unread, bytes, size);
		else if (!size || (size == -1 && errno != EINTR && errno != EAGAIN))
			break;
	}
	if (!unread->len || hosts_interrupted)
		return NULL;
	const char *end = memchr(unread->str, '\n', unread->len) ?: unread->str + unread->len - 1;
	size_t mark = g_str_has_prefix(unread->str, "\xef\xbb\xbf") ? 3 : 0;
	char *line = g_strstrip(g_strndup(unread->str + mark, (size_t)(end + 1 - unread->str) - mark));
	g_string_erase(unread, 0, end + 1 - unread->str);
	return line;
}

int script_run(const struct debugger_settings *settings, int script_fd, FILE *file, bool is_json)
{
	struct debugger debugger = { *settings, line_print, &is_json };
	struct error err;
	struct page page;
	page_init(&page, file);
	int failure = debugger_start(&debugger, &err);
	json_auto_t *start = json_pack("{so}", "groups", debugger_states(&debugger, NULL, false));
	if (failure)
		page_complain("%s", err.text);
	else if (!is_json)
		show_states(&page, &debugger, start);
	fflush(file);
	g_autoptr(GString) unread = g_string_new(NULL);
	for (char *line; !failure && !debugger.has_quit && !ferror(file) &&
			 (line = line_read(&debugger, script_fd, unread));
	     g_free(line))
		if (*line && *line != '#')
			command_do(&debugger, &page, line, is_json);
	if (unread->len > FILE_MAX_TEXT_BYTES) {
		page_complain("a line of the script is over the limit of %d MB", FILE_MAX_TEXT_BYTES >> 20);
		failure = EXIT_ASSAY_FAILED;
	}
	int signal = hosts_interrupted;
	int status = debugger_end(&debugger);
	return failure ?: signal ? 128 + signal : status;
}
