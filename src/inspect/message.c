#include "inspect/message.h"

#include "base/set.h"
#include "base/util.h"
#include "launch/rank.h"
#include "render/page.h"

#define MAX_GROUP_RANKS (1 << 20)
#define MAX_MESSAGE_BYTES ((size_t)128 << 20)
#define MAX_ARRAY_MESSAGE_BYTES ((size_t)4 << 30)

static G_GNUC_PRINTF(1, 0) json_t *formatted(const char *format, va_list args)
{
	g_autofree char *text = g_strdup_vprintf(format, args);
	return text_of(text);
}

json_t *message_text(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	json_t *text = formatted(format, args);
	va_end(args);
	return text;
}

json_t *message_error(const char *format, ...)
{
	va_list args;
	va_start(args, format);
	json_t *error = json_pack("{so}", "error", formatted(format, args));
	va_end(args);
	return error;
}

size_t message_get_size_limit(const json_t *request)
{
	bool is_array = text_is(request, "op", "evaluate") && flag_at(request, "is_whole");
	return is_array ? MAX_ARRAY_MESSAGE_BYTES : MAX_MESSAGE_BYTES;
}

void message_send(struct channel *channel, json_t *message)
{
	char *text = json_dumps(message, JSON_COMPACT);
	size_t size = strlen(text);
	text[size] = '\n';
	channel_send(channel, text, size + 1);
	free(text);
	json_decref(message);
}

// Whether the front can go through a set one by one, and has the texts that it takes for granted.
static bool is_sound(const char *key, const json_t *value)
{
	const char *text = json_string_value(value);
	if (strcmp(key, "ranks") == 0)
		return text && set_is_valid(text) && set_size(text) <= MAX_GROUP_RANKS;
	if (strcmp(key, "members") == 0)
		return text && set_size(text) <= RANK_LIMIT;
	if (strcmp(key, "blocks") == 0 && json_is_object(value))
		return text_at(value, "call");
	bool is_whole = true;
	JSON_EACH(item, (json_t *)value)
		is_whole &= strcmp(key, "operations") == 0 ? text_at(item, "call") != NULL
			    : strcmp(key, "groups") == 0   ? !text_at(item, "name") || text_at(item, "value")
							   : true;
	return is_whole;
}

// The first key at any depth whose value is not sound, or NULL. A request's own `ranks` only choose among an
// agent's, so they may be any set.
static const char *fault_find(json_t *value, bool is_message)
{
	const char *key, *fault = NULL;
	json_t *part;
	JSON_EACH(item, value)
		fault = fault ?: fault_find(item, false);
	json_object_foreach(value, key, part) fault =
		fault
			?: (is_message && strcmp(key, "ranks") == 0) || is_sound(key, part)
			   ? fault_find(part, false)
			   : key;
	return fault;
}

json_t *message_take(struct channel *channel)
{
	for (const char *line; (line = channel_line(channel));) {
		json_auto_t *message = *line == '{' ? json_loads(line, 0, NULL) : NULL;
		const char *fault = fault_find(message, true);
		if (fault) {
			page_complain("an agent sent malformed `%s`, or too many", fault);
			fd_close(&channel->in_fd);
		} else if (message) {
			return json_incref(message);
		}
	}
	return NULL;
}
