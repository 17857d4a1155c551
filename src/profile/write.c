#include <sqlite3.h>

#include "profile/header.h"
#include "profile/pack.h"
#include "profile/store.h"

// The database is in memory, so only a bug or the end of memory fails a call.
static void expect(sqlite3 *db, int result)
{
	if (result != SQLITE_OK && result != SQLITE_DONE)
		g_error("SQLite: %s", sqlite3_errmsg(db));
}

// Takes over `bytes`.
static int bytes_bind(sqlite3_stmt *insert, int position, GBytes *bytes)
{
	size_t size;
	const void *data = g_bytes_get_data(bytes, &size);
	int result = sqlite3_bind_blob64(insert, position, data ?: "", size, SQLITE_TRANSIENT);
	g_bytes_unref(bytes);
	return result;
}

static int column_bind(sqlite3_stmt *insert, int position, const struct schema_column *column,
		       const void *field)
{
	enum column_type type = column->type;
	switch (type) {
	case COLUMN_U64:
		return sqlite3_bind_int64(insert, position, *(const int64_t *)field);
	case COLUMN_TEXT:
		return sqlite3_bind_text(insert, position, *(const char *const *)field, -1, SQLITE_STATIC);

	case COLUMN_PACKED_BYTES:
		return *(GBytes *const *)field
			       ? bytes_bind(insert, position, pack_bytes(*(GBytes *const *)field))
			       : sqlite3_bind_null(insert, position);
	case COLUMN_ROWS:
		return bytes_bind(insert, position, pack_rows(column->rows, field));
	default:
		return type == COLUMN_OPTIONAL_REFERENCE && *(const uint32_t *)field == PROFILE_NONE
			       ? sqlite3_bind_null(insert, position)
			       : sqlite3_bind_int64(insert, position, *(const uint32_t *)field);
	}
}

static sqlite3_stmt *table_create(sqlite3 *db, const struct schema_table *table)
{
	g_autoptr(GString) create = g_string_new(NULL);
	g_autoptr(GString) insert = g_string_new(NULL);
	g_string_printf(create, "CREATE TABLE %s(id INTEGER PRIMARY KEY", table->name);
	g_string_printf(insert, "INSERT INTO %s VALUES(?", table->name);
	if (table->is_packed) {
		g_string_append(create, ", rows BLOB");
		g_string_append(insert, ",?");
	}
	for (const struct schema_column *column = table->columns; column->name && !table->is_packed;
	     column++) {
		const char *type = column->type == COLUMN_TEXT		 ? "TEXT"
				   : column->type >= COLUMN_PACKED_BYTES ? "BLOB"
									 : "INTEGER";
		g_string_append_printf(create, ", %s %s", column->name, type);
		if (column->target)
			g_string_append_printf(create, " REFERENCES %s", column->target);
		g_string_append(insert, ",?");
	}
	expect(db, sqlite3_exec(db, g_string_append_c(create, ')')->str, NULL, NULL, NULL));
	sqlite3_stmt *statement;
	expect(db, sqlite3_prepare_v2(db, g_string_append_c(insert, ')')->str, -1, &statement, NULL));
	return statement;
}

GBytes *profile_serialize(const struct profile *profile)
{
	sqlite3 *db;
	int opened = sqlite3_open_v2(":memory:", &db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL);
	expect(db, opened);
	g_autofree char *start = g_strdup_printf(
		"PRAGMA journal_mode=OFF; PRAGMA application_id=%d; PRAGMA user_version=%d; BEGIN",
		PROFILE_APPLICATION_ID, PROFILE_VERSION);
	expect(db, sqlite3_exec(db, start, NULL, NULL, NULL));
	for (const struct schema_table *table = schema_tables; table->name; table++) {
		sqlite3_stmt *insert = table_create(db, table);
		const struct schema_rows *rows = schema_rows_of(profile, table);
		if (table->is_packed) {
			sqlite3_bind_int64(insert, 1, 0);
			expect(db, bytes_bind(insert, 2, pack_rows(table, rows)));
			expect(db, sqlite3_step(insert));
		}
		for (uint32_t id = 0; id < rows->count && !table->is_packed; id++) {
			const char *row = rows->at + id * table->row_size;
			sqlite3_bind_int64(insert, 1, id);
			for (int i = 0; table->columns[i].name; i++)
				expect(db, column_bind(insert, i + 2, &table->columns[i],
						       row + table->columns[i].offset));
			expect(db, sqlite3_step(insert));
			sqlite3_reset(insert);
		}
		sqlite3_finalize(insert);
	}
	expect(db, sqlite3_exec(db, "COMMIT", NULL, NULL, NULL));
	sqlite3_int64 size;
	void *bytes = sqlite3_serialize(db, "main", &size, 0);
	expect(db, bytes ? SQLITE_OK : SQLITE_NOMEM);
	sqlite3_close(db);
	profile_header_set_checksum(bytes, (size_t)size);
	return g_bytes_new_with_free_func(bytes, (size_t)size, sqlite3_free, bytes);
}
