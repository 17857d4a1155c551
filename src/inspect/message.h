// JSON as the debugger's parts pass it around. A value that is missing, or of another type, reads as empty.
#pragma once

#include "base/channel.h"
#include "render/json_values.h"

// Declares `item`.
#define JSON_EACH(item, array) \
	for (json_t *item##_list = (array), *item = NULL; item##_list; item##_list = NULL) \
		for (size_t item##_at = 0; (item = json_array_get(item##_list, item##_at)); item##_at++)

// NULL if there is none.
static inline const char *text_at(const json_t *object, const char *key)
{
	return json_string_value(json_object_get(object, key));
}

// GDB gives its numbers as text, in base 10 or 16.
static inline uint64_t number_at(const json_t *object, const char *key)
{
	const json_t *value = json_object_get(object, key);
	return json_is_string(value) ? g_ascii_strtoull(json_string_value(value), NULL, 0)
				     : (uint64_t)json_integer_value(value);
}

static inline bool flag_at(const json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

static inline bool text_is(const json_t *object, const char *key, const char *text)
{
	return g_strcmp0(text_at(object, key), text) == 0;
}

// Shares `from`'s value for the key, if it has one.
static inline void put_from(json_t *object, const json_t *from, const char *key)
{
	put(object, key, json_incref(json_object_get(from, key)));
}

json_t *message_text(const char *format, ...) G_GNUC_PRINTF(1, 2);
// An object with only an `error`.
json_t *message_error(const char *format, ...) G_GNUC_PRINTF(1, 2);
// The size limit of an agent's messages while `request`, which may be NULL, is the current one.
size_t message_get_size_limit(const json_t *request);
// As one line. Takes over the message.
void message_send(struct channel *channel, json_t *message);
// The next one, or NULL. Lines that are not messages, such as a login's greeting, are passed over.
// One that the front could not safely use closes the channel.
json_t *message_take(struct channel *channel);
