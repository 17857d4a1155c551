#include "launch/spawn.h"

#include <glib.h>
#include <stdio.h>

#include "launch/job_folder.h"
#include "spool/job.h"

#define FIELD_SEPARATOR ","
#define FIXED_FIELD_COUNT 3
#define LINK_PREFIX "world."

static void export_text(const char *text)
{
	g_autofree char *assay = g_file_read_link("/proc/self/exe", NULL);
	g_autofree char *value = g_strconcat(text, " ", assay, NULL);
	if (assay)
		g_setenv(JOB_SPAWN_VARIABLE, value, true);
}

static void append_field(GString *text, const char *field)
{
	g_string_append_uri_escaped(g_string_append(text, FIELD_SEPARATOR), field, "/", false);
}

void spawn_export_description(const struct spawn_description *description)
{
	g_autoptr(GString) text = g_string_new(NULL);
	g_string_printf(text, "%u" FIELD_SEPARATOR "%d", description->parent_rank_end,
			description->has_gatherer);
	append_field(text, description->job_directory);
	for (char **setting = description->settings; *setting; setting++)
		append_field(text, *setting);
	export_text(text->str);
}

bool spawn_import_description(struct spawn_description *description, const char *text)
{
	g_auto(GStrv) fields = g_strsplit(text, FIELD_SEPARATOR, 0);
	if (g_strv_length(fields) <= FIXED_FIELD_COUNT)
		return false;
	for (char **field = fields; *field; field++) {
		g_autofree char *escaped = *field;
		*field = g_uri_unescape_string(escaped, NULL) ?: g_strdup("");
	}
	*description = (struct spawn_description){
		.parent_rank_end = (uint32_t)min_u64(g_ascii_strtoull(fields[0], NULL, 10), RANK_LIMIT),
		.has_gatherer = *fields[1] == '1',
		.job_directory = g_strdup(fields[2]),
		.settings = g_strdupv(fields + FIXED_FIELD_COUNT),
	};
	export_text(text);
	return true;
}

// Returns false if another process has that number in the job.
static bool claim_rank_number(const char *link_path, uint32_t number)
{
	g_autofree char *path = g_strdup_printf("%s.%u", link_path, number);
	return symlink("claimed", path) == 0 || errno != EEXIST;
}

bool spawn_assign_offset(struct rank *rank, const char *job_directory, uint32_t min_offset, struct error *err)
{
	if (!rank->is_spawned && !rank->is_first_on_host)
		return true;
	if (!job_folder_make(job_directory))
		return error_set(err, "%s: %s", job_directory, strerror(errno));
	g_autofree char *job_id = rank_job_id();
	uint32_t job_size = MAX(rank->job_size, rank->number + 1), next_offset = MAX(min_offset, 1);
	for (unsigned index = 0;; index++) {
		uint32_t offset = rank->is_spawned ? next_offset : 0;
		g_autofree char *path = g_strdup_printf("%s/" LINK_PREFIX "%u", job_directory, index);
		g_autofree char *entry = g_strdup_printf("%s %u %u", job_id, offset, offset + job_size);
		g_autofree char *target =
			symlink(entry, path) == 0 || errno == EEXIST ? g_file_read_link(path, NULL) : NULL;
		// Without a chain, only a spawned job is at a loss.
		if (!target)
			return !rank->is_spawned || error_set(err, "%s: %s", path, strerror(errno));
		g_auto(GStrv) fields = g_strsplit(target, " ", 0);
		if (g_strv_length(fields) != 3 || g_ascii_strtoull(fields[2], NULL, 10) > RANK_LIMIT)
			return !rank->is_spawned ||
			       error_set(err, "%s: it is not a valid range of ranks", path);
		next_offset = MAX(next_offset, (uint32_t)g_ascii_strtoull(fields[2], NULL, 10));
		if (strcmp(fields[0], job_id) == 0 &&
		    (!rank->is_spawned || claim_rank_number(path, rank->number))) {
			rank->offset = (uint32_t)g_ascii_strtoull(fields[1], NULL, 10);
			rank->number += rank->offset;
			rank->job_size += rank->offset;
			return true;
		}
	}
}

void spawn_remove_chain(const char *job_directory)
{
	g_autoptr(GDir) entries = g_dir_open(job_directory, 0, NULL);
	for (const char *name; entries && (name = g_dir_read_name(entries));) {
		g_autofree char *path = g_build_filename(job_directory, name, NULL);
		if (g_str_has_prefix(name, LINK_PREFIX))
			unlink(path);
	}
}
