// A profile may come from anyone, so nothing in it is trusted: not its SQL, and not its references.
#include <fcntl.h>
#include <sqlite3.h>
#include <string.h>
#include <sys/stat.h>

#include "base/util.h"
#include "profile/header.h"
#include "profile/pack.h"
#include "profile/plausibility.h"
#include "profile/store.h"
#include "spool/mpi.h"

// Reading a file may take this much memory, and this much more for each of its bytes.
#define BASE_BUDGET_BYTES (UINT64_C(256) << 20)
#define MAX_EXPANSION 2048
// What a view keeps of each metric, for each node, location and function.
#define SUM_BYTES (2 * sizeof(uint64_t))
// Enough for SQLite to read the definitions of a thousand tables.
#define MAX_SCHEMA_STEPS 16384
#define MAX_DEFINITION_BYTES 65536

struct reader {
	struct profile *profile;
	sqlite3 *db;
	struct pack_reader packs;
	enum profile_integrity integrity;
};

static bool column_read(struct reader *reader, sqlite3_stmt *select, int position,
			const struct schema_column *column, void *field)
{
	enum column_type type = column->type;
	sqlite3_value *value = sqlite3_column_value(select, position);
	int stored = sqlite3_value_type(value);
	if (stored == SQLITE_NULL && type == COLUMN_OPTIONAL_REFERENCE)
		*(uint32_t *)field = PROFILE_NONE;
	if (stored == SQLITE_NULL)
		return type == COLUMN_OPTIONAL_REFERENCE || type == COLUMN_PACKED_BYTES;
	if (stored != (type == COLUMN_TEXT	     ? SQLITE_TEXT
		       : type >= COLUMN_PACKED_BYTES ? SQLITE_BLOB
						     : SQLITE_INTEGER))
		return false;
	const void *bytes = stored == SQLITE_BLOB ? sqlite3_value_blob(value) : NULL;
	size_t size = stored == SQLITE_INTEGER ? 0 : (size_t)sqlite3_value_bytes(value);
	if (!pack_reader_take(&reader->packs, size)) // rows may share their pages, or a default value
		return false;
	switch (type) {
	case COLUMN_U64:
		*(uint64_t *)field = (uint64_t)sqlite3_value_int64(value);
		return true;
	case COLUMN_TEXT:
		*(const char **)field =
			profile_string(reader->profile, (const char *)sqlite3_value_text(value) ?: "");
		return reader->integrity != PROFILE_INTEGRITY_NO_CHECKSUM ||
		       strlen(*(const char **)field) == size;
	case COLUMN_PACKED_BYTES:
		*(GBytes **)field = pack_bytes_read(bytes, size, SOURCE_MAX_BYTES, &reader->packs);
		return *(GBytes **)field;
	case COLUMN_ROWS:
		return pack_rows_read(column->rows, bytes, size, field, &reader->packs);
	default:
		*(uint32_t *)field = (uint32_t)sqlite3_value_int64(value);
		return *(uint32_t *)field == sqlite3_value_int64(value);
	}
}

static bool packed_table_read(struct reader *reader, const struct schema_table *table)
{
	g_autofree char *sql = g_strdup_printf("SELECT rows FROM %s", table->name);
	sqlite3_stmt *select;
	bool has_row = sqlite3_prepare_v2(reader->db, sql, -1, &select, NULL) == SQLITE_OK &&
		       sqlite3_step(select) == SQLITE_ROW;
	const void *bytes = has_row ? sqlite3_column_blob(select, 0) : NULL;
	bool is_good = bytes && pack_rows_read(table, bytes, (size_t)sqlite3_column_bytes(select, 0),
					       schema_rows_of(reader->profile, table), &reader->packs);
	sqlite3_finalize(select);
	return is_good;
}

static bool table_read(struct reader *reader, const struct schema_table *table)
{
	g_autoptr(GString) sql = g_string_new("SELECT id");
	for (const struct schema_column *column = table->columns; column->name; column++)
		g_string_append_printf(sql, ",%s", column->name);
	g_string_append_printf(sql, " FROM %s NOT INDEXED", table->name);
	sqlite3_stmt *select;
	bool is_good = sqlite3_prepare_v2(reader->db, sql->str, -1, &select, NULL) == SQLITE_OK;
	struct schema_rows *rows = schema_rows_of(reader->profile, table);
	int result = SQLITE_OK;
	while (is_good && (result = sqlite3_step(select)) == SQLITE_ROW) {
		is_good = sqlite3_column_int64(select, 0) == rows->count;
		rows->at = vec_make_room(rows->at, rows->count, &rows->capacity, table->row_size);
		char *row = memset(rows->at + rows->count++ * table->row_size, 0, table->row_size);
		for (int i = 0; is_good && table->columns[i].name; i++)
			is_good = column_read(reader, select, i + 1, &table->columns[i],
					      row + table->columns[i].offset);
	}
	sqlite3_finalize(select);
	return is_good && result == SQLITE_DONE;
}

static bool references_check(const struct profile *profile, const struct schema_table *table)
{
	const struct schema_rows *rows = schema_rows_of(profile, table);
	for (const struct schema_column *column = table->columns; column->name; column++) {
		const struct schema_table *target = schema_tables;
		while (column->target && strcmp(target->name, column->target) != 0)
			target++;
		for (uint32_t id = 0; column->target && id < rows->count; id++) {
			uint32_t value =
				*(const uint32_t *)(rows->at + id * table->row_size + column->offset);
			if (value >= schema_rows_of(profile, target)->count &&
			    (value != PROFILE_NONE || column->type != COLUMN_OPTIONAL_REFERENCE))
				return false;
		}
	}
	return true;
}

static bool tree_check(const struct profile *profile)
{
	for (uint32_t id = 0; id < profile->nodes.count; id++) {
		const struct profile_node *node = &profile->nodes.at[id];
		if (id == PROFILE_ROOT ? (node->parent & node->location & node->instruction) != PROFILE_NONE
				       : node->parent >= id || node->location == PROFILE_NONE)
			return false;
	}
	return profile->nodes.count;
}

static bool costs_check(const struct profile *profile)
{
	VEC_EACH(thread, profile->threads)
		VEC_EACH(cost, thread->costs.list)
			if (cost->slice >= PROFILE_MAX_SLICES || cost->node >= profile->nodes.count ||
			    cost->metric >= profile->metrics.count)
				return false;
	VEC_EACH(thread, profile->threads)
		VEC_EACH(row, thread->traffic.list)
			if (row->subject >= MPI_SUBJECT_COUNT || row->node >= profile->nodes.count ||
			    (row->subject != MPI_OF_PEER && row->node == PROFILE_ROOT) ||
			    row->first_slice > row->last_slice || row->last_slice >= PROFILE_MAX_SLICES)
				return false;
	return profile->metrics.count <= PROFILE_MAX_METRICS;
}

static bool details_check(const struct profile *profile)
{
	for (uint32_t id = 1; id < profile->details.count; id++)
		if (profile->details.at[id].event < profile->details.at[id - 1].event)
			return false;
	return true;
}

// A view gives the metrics that only describe a count's events no column, so there must be such events.
static bool metrics_check(const struct profile *profile)
{
	VEC_EACH(metric, profile->metrics)
		if (profile_is_count(profile) &&
		    g_regex_match_simple("^(own|access|object)_", metric->name, G_REGEX_RAW, 0))
			return profile_metric_find(profile, "instructions") != PROFILE_NONE;
	return true;
}

// A generated column would run the file's own SQL.
static bool is_plain(sqlite3 *db, const struct schema_table *table)
{
	enum {
		HIDDEN_AT = 6
	};
	g_autofree char *sql = g_strdup_printf("PRAGMA table_xinfo(%s)", table->name);
	sqlite3_stmt *columns;
	int result = sqlite3_prepare_v2(db, sql, -1, &columns, NULL);
	while ((result == SQLITE_OK || result == SQLITE_ROW) &&
	       (result = sqlite3_step(columns)) == SQLITE_ROW && !sqlite3_column_int(columns, HIDDEN_AT))
		;
	sqlite3_finalize(columns);
	return result == SQLITE_DONE;
}

// Finds what a query passes over, such as a page that has lost a row. CHECK constraints are off.
static bool check_table_structure(sqlite3 *db, const struct schema_table *table)
{
	g_autofree char *sql = g_strdup_printf("PRAGMA quick_check(%s)", table->name);
	sqlite3_stmt *check;
	bool is_valid = sqlite3_prepare_v2(db, sql, -1, &check, NULL) == SQLITE_OK &&
			sqlite3_step(check) == SQLITE_ROW &&
			g_strcmp0((const char *)sqlite3_column_text(check, 0), "ok") == 0;
	sqlite3_finalize(check);
	return is_valid;
}

static int give_up(void *)
{
	return true;
}

// The first statement makes SQLite read every definition in the file.
static bool schema_read(sqlite3 *db)
{
	sqlite3_limit(db, SQLITE_LIMIT_SQL_LENGTH, MAX_DEFINITION_BYTES);
	sqlite3_progress_handler(db, MAX_SCHEMA_STEPS, give_up, NULL);
	int result = sqlite3_exec(
		db,
		"PRAGMA cell_size_check=ON; PRAGMA ignore_check_constraints=ON; SELECT 1 FROM sqlite_master LIMIT 0",
		NULL, NULL, NULL);
	sqlite3_progress_handler(db, 0, NULL, NULL);
	return result == SQLITE_OK;
}

// The name of the first table that is damaged, or NULL.
static const char *tables_read(struct reader *reader)
{
	const struct profile *profile = reader->profile;
	for (const struct schema_table *table = schema_tables; table->name; table++)
		if (!is_plain(reader->db, table) ||
		    !(table->is_packed ? packed_table_read : table_read)(reader, table) ||
		    !references_check(profile, table) ||
		    (reader->integrity != PROFILE_INTEGRITY_VERIFIED &&
		     !check_table_structure(reader->db, table)))
			return table->name;
	if (!profile_fact(profile, "kind") || !profile_fact_number(profile, "slice_ns"))
		return "facts";
	return !tree_check(profile)	 ? "nodes"
	       : !costs_check(profile)	 ? "threads"
	       : !details_check(profile) ? "details"
	       : !metrics_check(profile) ? "metrics"
					 : NULL;
}

static uint32_t depth_of(const struct profile *profile)
{
	g_autofree uint32_t *depths = g_new0(uint32_t, profile->nodes.count);
	uint32_t deepest = 0;
	for (uint32_t id = 1; id < profile->nodes.count; id++) {
		depths[id] = depths[profile->nodes.at[id].parent] + 1;
		deepest = MAX(deepest, depths[id]);
	}
	return deepest;
}

static bool all_read(struct reader *reader, struct error *err)
{
	const struct profile *profile = reader->profile;
	if (!schema_read(reader->db))
		return error_set(err,
				 "it is damaged: its list of tables cannot be read, or is over the limit");
	const char *damaged = tables_read(reader);
	if (!damaged && reader->integrity == PROFILE_INTEGRITY_NO_CHECKSUM)
		damaged = profile_find_implausible_table(profile);
	uint64_t summed =
		(uint64_t)profile->nodes.count + profile->locations.count + profile->functions.count;
	if (!pack_reader_take(&reader->packs, damaged ? 0 : summed * profile->metrics.count * SUM_BYTES))
		return error_set(err, "it would unpack to over the limit of %d times its size",
				 MAX_EXPANSION);
	if (damaged)
		return error_set(err, "it is damaged: the table of %s cannot be read", damaged);
	if (profile->facts.count > PROFILE_MAX_FACTS)
		return error_set(err, "it is over the limit of %d facts", PROFILE_MAX_FACTS);
	return depth_of(profile) <= PROFILE_MAX_DEPTH ||
	       error_set(err, "it has a stack over the limit of %d frames", PROFILE_MAX_DEPTH);
}

bool profile_deserialize(struct profile *profile, const void *bytes, size_t size, struct error *err)
{
	enum profile_integrity integrity;
	if (!profile_header_check(bytes, size, &integrity, err))
		return false;
	sqlite3 *db;
	sqlite3_open_v2(":memory:", &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL);
	sqlite3_db_config(db, SQLITE_DBCONFIG_DEFENSIVE, 1, NULL);
	sqlite3_db_config(db, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, NULL);
	sqlite3_db_config(db, SQLITE_DBCONFIG_ENABLE_VIEW, 0, NULL);
	sqlite3_drop_modules(db, NULL);
	sqlite3_deserialize(db, "main", (void *)bytes, (sqlite3_int64)size, (sqlite3_int64)size,
			    SQLITE_DESERIALIZE_READONLY);
	struct reader reader = { profile,
				 db,
				 { ZSTD_createDCtx(), BASE_BUDGET_BYTES + (uint64_t)MAX_EXPANSION * size },
				 integrity };
	bool is_read = all_read(&reader, err);
	ZSTD_freeDCtx(reader.packs.context);
	sqlite3_close(db);
	return is_read;
}

bool profile_load(struct profile *profile, const char *path, struct error *err)
{
	struct stat status;
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	if (fd < 0 || fstat(fd, &status) != 0)
		return error_set(err, "%s", strerror(errno));
	if (!S_ISREG(status.st_mode))
		return error_set(err,
				 S_ISDIR(status.st_mode) ? "it is a folder" : "it is not a regular file");
	g_autoptr(GError) failure = NULL;
	g_autoptr(GMappedFile) file = g_mapped_file_new_from_fd(fd, false, &failure);
	return file ? profile_deserialize(profile, g_mapped_file_get_contents(file),
					  g_mapped_file_get_length(file), err)
		    : error_set(err, "%s", failure->message);
}
