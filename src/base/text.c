#include "base/text.h"

#include <stdio.h>

#include "base/progress.h"

char *text_make_printable(const char *text)
{
	g_autofree char *valid = g_utf8_make_valid(text, -1);
	GString *printable = g_string_new(NULL);
	for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
		gunichar character = g_utf8_get_char(at);
		g_string_append_unichar(printable, g_unichar_isprint(character) ? character : '?');
	}
	return g_string_free(printable, false);
}

void text_append_without_controls(GString *output, const char *text)
{
	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		bool is_c1_control = at[0] == 0xc2 && at[1] >= 0x80 && at[1] <= 0x9f;
		g_string_append_c(output, is_c1_control || g_ascii_iscntrl(*at) ? '?' : (char)*at);
		at += is_c1_control;
	}
}

void text_print_error(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *message = g_strdup_vprintf(format, args);
	va_end(args);
	g_autofree char *printable = text_make_printable(message);
	progress_end();
	fprintf(stderr, "assay: %s\n", g_strchomp(printable));
}
