#include "profile/profile.h"

#include <string.h>

void profile_init(struct profile *profile)
{
	*profile = (struct profile){ .strings = g_string_chunk_new(1 << 16),
				     .known_strings = g_hash_table_new(index_text_hash, g_str_equal) };
}

void profile_deinit(struct profile *profile)
{
	VEC_EACH(file, profile->files)
		g_bytes_unref(file->text);

	VEC_EACH(thread, profile->threads) {
		VEC_FREE(thread->costs.list);
		VEC_FREE(thread->traffic.list);
	}
	VEC_FREE(profile->hosts);
	VEC_FREE(profile->ranks);
	VEC_FREE(profile->facts);
	VEC_FREE(profile->notes);
	VEC_FREE(profile->compilers);
	VEC_FREE(profile->modules);
	VEC_FREE(profile->files);
	VEC_FREE(profile->functions);
	VEC_FREE(profile->locations);
	VEC_FREE(profile->instructions);
	VEC_FREE(profile->nodes);
	VEC_FREE(profile->metrics);
	VEC_FREE(profile->threads);
	VEC_FREE(profile->events);
	VEC_FREE(profile->details);
	VEC_FREE(profile->heap_errors);
	VEC_FREE(profile->heap_processes);
	g_clear_pointer(&profile->strings, g_string_chunk_free);
	g_clear_pointer(&profile->known_strings, g_hash_table_destroy);
}

const char *profile_string(struct profile *profile, const char *text)
{
	char *kept = g_hash_table_lookup(profile->known_strings, text);
	if (!kept)
		g_hash_table_add(profile->known_strings,
				 kept = g_string_chunk_insert(profile->strings, text));
	return kept;
}

static struct profile_fact *fact_find(const struct profile *profile, const char *key)
{
	VEC_EACH(fact, profile->facts)
		if (strcmp(fact->key, key) == 0)
			return fact;
	return NULL;
}

void profile_fact_set(struct profile *profile, const char *key, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *value = g_strdup_vprintf(format, args);
	va_end(args);
	struct profile_fact *known = fact_find(profile, key);
	if (known)
		known->value = profile_string(profile, value);
	else
		VEC_PUSH(profile->facts, { profile_string(profile, key), profile_string(profile, value) });
}

void profile_fact_remove(struct profile *profile, const char *key)
{
	struct profile_fact *known = fact_find(profile, key);
	if (known)
		*known = profile->facts.at[--profile->facts.count];
}

const char *profile_fact(const struct profile *profile, const char *key)
{
	const struct profile_fact *fact = fact_find(profile, key);
	return fact ? fact->value : NULL;
}

uint64_t profile_fact_number(const struct profile *profile, const char *key)
{
	return g_ascii_strtoull(profile_fact(profile, key) ?: "0", NULL, 10);
}

bool profile_is_count(const struct profile *profile)
{
	const char *kind = profile_fact(profile, "kind") ?: "";
	return strcmp(kind, "count") == 0 || strcmp(kind, "memory") == 0;
}

void profile_note_add(struct profile *profile, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	g_autofree char *text = g_strdup_vprintf(format, args);
	va_end(args);
	const char *kept = profile_string(profile, text);
	VEC_EACH(note, profile->notes)
		if (*note == kept)
			return;
	VEC_PUSH(profile->notes, kept);
}

uint32_t profile_metric_find(const struct profile *profile, const char *name)
{
	for (uint32_t i = 0; i < profile->metrics.count; i++)
		if (strcmp(profile->metrics.at[i].name, name) == 0)
			return i;
	return PROFILE_NONE;
}

const struct profile_detail *profile_details_of(const struct profile *profile, uint32_t event,
						uint32_t *count)
{
	const struct profile_detail *first = VEC_FLOOR(profile->details, event, event);
	*count = first && first->event == event;
	for (; *count && first > profile->details.at && first[-1].event == event; first--)
		++*count;
	return first;
}

const struct profile_detail *profile_detail_find(const struct profile *profile, uint32_t event,
						 const char *key)
{
	uint32_t count;
	for (const struct profile_detail *detail = profile_details_of(profile, event, &count); count--;
	     detail++)
		if (strcmp(detail->key, key) == 0)
			return detail;
	return NULL;
}
