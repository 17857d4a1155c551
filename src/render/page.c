#include "render/page.h"

#include <string.h>
#include <sys/ioctl.h>

#include "base/text.h"

void page_init(struct page *page, FILE *file)
{
	struct winsize size = {};
	bool is_terminal = ioctl(fileno(file), TIOCGWINSZ, &size) == 0;
	*page = (struct page){ file,
			       is_terminal && !*(g_getenv("NO_COLOR") ?: "") &&
				       g_strcmp0(g_getenv("TERM"), "dumb") != 0,
			       size.ws_col >= 40 ? size.ws_col : 0 };
}

static G_GNUC_PRINTF(1, 0) char *safe_text(const char *format, va_list args)
{
	g_autofree char *text = g_strdup_vprintf(format, args);
	return g_strchomp(text_make_printable(text));
}

static void line_put(struct page *page, enum page_style style, unsigned indent, const char *text,
		     size_t length)
{
	static const char *const codes[] = { "", "\033[1m", "\033[2m", "\033[1;31m" };
	bool is_styled = page->has_colour && style != PAGE_PLAIN;
	fprintf(page->file, "%s%*s%.*s%s\n", is_styled ? codes[style] : "", (int)indent, "", (int)length,
		text, is_styled ? "\033[0m" : "");
}

void page_line(struct page *page, enum page_style style, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = safe_text(format, args);
	va_end(args);
	line_put(page, style, 0, text, strlen(text));
}

void page_paragraph(struct page *page, enum page_style style, unsigned indent, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = safe_text(format, args);
	va_end(args);
	const char *rest = text;
	for (unsigned column = 0; *rest; column = indent) {
		size_t length = strlen(rest), room = page->width - column;
		const char *space =
			page->width && length > room ? memrchr(rest + indent, ' ', room - indent) : NULL;
		length = space ? (size_t)(space - rest) : length;
		line_put(page, style, column, rest, length);
		rest += length + (space != NULL);
	}
}

void page_gap(struct page *page)
{
	fputc('\n', page->file);
}

void page_complain(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	text_print_error("%s", text);
}

struct page *page_capture_open(struct page_capture *capture)
{
	capture->page = (struct page){ open_memstream(&capture->text, &capture->size) };
	return &capture->page;
}

char *page_capture_close(struct page_capture *capture)
{
	fclose(capture->page.file);
	return capture->text;
}
