#include "agent/mi.h"

#define MAX_DEPTH 64
#define NAME_LETTERS G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "-_"

static char escape_read(const char **at)
{
	static const char letters[] = "ntrbfave", meanings[] = "\n\t\r\b\f\a\v\033";
	unsigned code = 0, digits = 0;
	for (; digits < 3 && **at >= '0' && **at <= '7'; digits++)
		code = code * 8 + (unsigned)(*(*at)++ - '0');
	if (digits || !**at)
		return (char)(code & 0xff ?: '?');
	const char *letter = strchr(letters, *(*at)++);
	return *(letter ? &meanings[letter - letters] : *at - 1);
}

static json_t *string_parse(const char **at)
{
	g_autoptr(GString) text = g_string_new(NULL);
	for (++*at; **at != '"';) {
		size_t plain = strcspn(*at, "\\\"");
		g_string_append_len(text, *at, (gssize)plain);
		*at += plain;
		if (!**at)
			return NULL;
		if (**at == '\\') {
			++*at;
			g_string_append_c(text, escape_read(at));
		}
	}
	++*at;
	return text_of(text->str);
}

static json_t *value_parse(const char **at, unsigned depth);

// Reads "name=value" or "value", again and again, into an object or an array.
static bool items_parse(const char **at, json_t *into, char end, unsigned depth)
{
	while (**at != end) {
		size_t length = strspn(*at, NAME_LETTERS);
		g_autofree char *name = g_strndup(*at, length);
		*at += length + ((*at)[length] == '=');
		json_t *value = value_parse(at, depth + 1);
		if (!value)
			return false;
		if (json_is_array(into))
			json_array_append_new(into, value);
		else
			json_object_set_new_nocheck(into, name, value);
		*at += **at == ',';
	}
	*at += end != '\0';
	return true;
}

static json_t *value_parse(const char **at, unsigned depth)
{
	if (**at == '"')
		return string_parse(at);
	if (depth > MAX_DEPTH || (**at != '{' && **at != '['))
		return NULL;
	bool is_list = *(*at)++ == '[';
	json_auto_t *value = is_list ? json_array() : json_object();
	return items_parse(at, value, is_list ? ']' : '}', depth) ? json_incref(value) : NULL;
}

json_t *mi_parse(const char *line)
{
	const char *at = line + strspn(line, G_CSET_DIGITS), *sign = at;
	if (!*at || !strchr("^*=+~@&", *at++))
		return NULL;
	json_auto_t *record = json_object();
	size_t length = strspn(at, NAME_LETTERS);
	if (*at == '"') {
		put(record, "text", string_parse(&at));
	} else {
		at += length + (at[length] == ',');
		if (!items_parse(&at, record, '\0', 0))
			return NULL;
		put(record, "class", json_stringn(sign + 1, length));
	}
	put(record, "type", json_stringn(sign, 1));
	put(record, "token", sign > line ? integer_of(g_ascii_strtoull(line, NULL, 10)) : NULL);
	return json_incref(record);
}

char *mi_quote(const char *text)
{
	g_autofree char *escaped = g_strescape(text, NULL);
	return g_strconcat("\"", escaped, "\"", NULL);
}
