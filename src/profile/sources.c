// A profile's source files: embedding them in a recording, and finding those that a profile lacks.
#include <string.h>

#include "base/protected_files.h"
#include "profile/profile.h"

#define SOURCE_HASHES_FACT "source_hashes"
// A profile can name one large file any number of times.
#define MAX_TOTAL_SOURCE_BYTES (UINT64_C(256) << 20)

#define AS_NAME(id, name, words) name,
static const char *const state_names[] = { SOURCE_STATES(AS_NAME) };

enum source_state profile_file_state(const struct profile_file *file)
{
	for (enum source_state state = 0; state < SOURCE_STATE_COUNT; state++)
		if (strcmp(file->state, state_names[state]) == 0)
			return state;
	return SOURCE_UNREAD;
}

static bool is_over_budget(const struct source_search *search, uint64_t read_bytes)
{
	return search->is_confined && read_bytes > MAX_TOTAL_SOURCE_BYTES;
}

static void read_sources(struct profile *profile, const struct source_search *search)
{
	bool has_search_paths = search->folders || search->maps;
	uint64_t read_bytes = 0;
	VEC_EACH(file, profile->files) {
		bool is_settled =
			file->text && (!has_search_paths || profile_file_state(file) == SOURCE_FOUND);
		if (file->is_system || is_settled || is_over_budget(search, read_bytes))
			continue;
		struct source source;
		source_init(&source, file->path, file->built_ns, search);
		read_bytes += source.read_bytes;
		if (!file->text || source.state == SOURCE_FOUND) {
			g_bytes_unref(file->text);
			file->text = g_steal_pointer(&source.text);
			file->path = profile_string(profile, source.path);
			file->state = state_names[source.state];
		}
		source_deinit(&source);
	}
}

static void record_source_hashes(struct profile *profile, const struct source_search *search)
{
	g_autoptr(GString) hashes = g_string_new(NULL);
	uint64_t read_bytes = 0;
	VEC_EACH(file, profile->files) {
		if (file->is_system || is_over_budget(search, read_bytes))
			continue;
		struct source source;
		source_init(&source, file->path, file->built_ns, search);
		read_bytes += source.read_bytes;
		if (source.text) {
			g_autofree char *hash = source_compute_hash(source.text);
			g_string_append_printf(hashes, "%s%s", hashes->len ? " " : "", hash);
		}
		source_deinit(&source);
	}
	profile_fact_set(profile, SOURCE_HASHES_FACT, "%s", hashes->str);
}

void profile_record_sources(struct profile *profile, const struct source_search *search)
{
	if (profile_fact_number(profile, "embeds_source"))
		read_sources(profile, search);
	else
		record_source_hashes(profile, search);
}

void profile_sources_read(struct profile *profile, const struct source_search *search)
{
	g_autoptr(GHashTable) known_hashes =
		source_parse_hashes(profile_fact(profile, SOURCE_HASHES_FACT) ?: "");
	read_sources(profile, &(struct source_search){ .folders = search->folders,
						       .maps = search->maps,
						       .is_confined = true,
						       .known_hashes = known_hashes });
}

void profile_protect_sources(const struct profile *profile)
{
	VEC_EACH(file, profile->files)
		protected_files_add(file->path);
}
