// The checksum uses header fields whose values SQLite leaves to the writer, so the file stays a conforming
// database. Whenever SQLite writes to a file, it gives the change counter and its copy one new value, and
// stores its own version. Damage does not do all three, so it cannot turn the check off.
#include "profile/header.h"

#include <libdeflate.h>
#include <string.h>

#include "profile/schema.h"

#define SQLITE_MAGIC "SQLite format 3"
#define MIN_SQLITE_VERSION 3007000 // the first to store its version
#define MAX_SQLITE_VERSION 3999999
#define CHECKSUM_MARKER 0x43524321 // "CRC!"

// Offsets of big-endian 32-bit fields: https://sqlite.org/fileformat.html#the_database_header
enum header_field {
	FIELD_PAGE_SIZE = 16, // in the upper half
	FIELD_CHANGE_COUNTER = 24,
	FIELD_PAGE_COUNT = 28,
	FIELD_SCHEMA_COOKIE = 40, // holds the checksum
	FIELD_USER_VERSION = 60,
	FIELD_APPLICATION_ID = 68,
	FIELD_VERSION_VALID_FOR = 92, // the change counter's copy
	FIELD_SQLITE_VERSION = 96,
};

static uint32_t get_field(const uint8_t *header, enum header_field field)
{
	uint32_t value;
	memcpy(&value, header + field, sizeof(value));
	return GUINT32_FROM_BE(value);
}

static void set_field(uint8_t *header, enum header_field field, uint32_t value)
{
	value = GUINT32_TO_BE(value);
	memcpy(header + field, &value, sizeof(value));
}

static uint32_t compute_checksum(const uint8_t *bytes, size_t size)
{
	size_t rest_offset = FIELD_SCHEMA_COOKIE + sizeof(uint32_t);
	uint32_t checksum = libdeflate_crc32(0, bytes, FIELD_SCHEMA_COOKIE);
	return libdeflate_crc32(checksum, bytes + rest_offset, size - rest_offset);
}

static bool has_sqlite_magic(const uint8_t *bytes, size_t size)
{
	size_t length = strlen(SQLITE_MAGIC);
	return size >= length && memcmp(bytes, SQLITE_MAGIC, length) == 0;
}

static bool has_application_id(const uint8_t *bytes, size_t size)
{
	return size >= PROFILE_HEADER_BYTES &&
	       get_field(bytes, FIELD_APPLICATION_ID) == PROFILE_APPLICATION_ID;
}

bool profile_header_has_signature(const void *bytes, size_t size)
{
	// Another tool's text can have the id's four letters there, but no NUL.
	return has_sqlite_magic(bytes, size) ||
	       (has_application_id(bytes, size) && memchr(bytes, '\0', PROFILE_HEADER_BYTES));
}

void profile_header_set_checksum(uint8_t *bytes, size_t size)
{
	set_field(bytes, FIELD_CHANGE_COUNTER, CHECKSUM_MARKER);
	set_field(bytes, FIELD_VERSION_VALID_FOR, CHECKSUM_MARKER);
	set_field(bytes, FIELD_SQLITE_VERSION, 0);
	set_field(bytes, FIELD_SCHEMA_COOKIE, compute_checksum(bytes, size));
}

static bool check_integrity(const uint8_t *bytes, size_t size, enum profile_integrity *integrity,
			    struct error *err)
{
	uint32_t change_counter = get_field(bytes, FIELD_CHANGE_COUNTER);
	if (change_counter != get_field(bytes, FIELD_VERSION_VALID_FOR))
		return error_set(err, "it is damaged: the change counters in its header differ");
	uint32_t sqlite_version = get_field(bytes, FIELD_SQLITE_VERSION);
	if (change_counter != CHECKSUM_MARKER && sqlite_version >= MIN_SQLITE_VERSION &&
	    sqlite_version <= MAX_SQLITE_VERSION)
		*integrity = PROFILE_INTEGRITY_EDITED;
	else if (!change_counter)
		*integrity = PROFILE_INTEGRITY_NO_CHECKSUM;
	else if (get_field(bytes, FIELD_SCHEMA_COOKIE) == compute_checksum(bytes, size))
		*integrity = PROFILE_INTEGRITY_VERIFIED;
	else
		return error_set(err, "it is damaged: its checksum does not match its contents");
	return true;
}

bool profile_header_check(const uint8_t *bytes, size_t size, enum profile_integrity *integrity,
			  struct error *err)
{
	if (!size)
		return error_set(err, "it is empty");
	if (size < PROFILE_HEADER_BYTES && has_sqlite_magic(bytes, size))
		return error_set(err, "it is damaged: the file is cut short");
	if (size < PROFILE_HEADER_BYTES ||
	    (!has_application_id(bytes, size) && get_field(bytes, FIELD_CHANGE_COUNTER) != CHECKSUM_MARKER))
		return error_set(err, "it is not an Assay profile");
	uint64_t page_bytes = get_field(bytes, FIELD_PAGE_SIZE) >> 16;
	if (size < page_bytes * get_field(bytes, FIELD_PAGE_COUNT))
		return error_set(err, "it is damaged: the file is cut short");
	if (!check_integrity(bytes, size, integrity, err))
		return false;
	uint32_t version = get_field(bytes, FIELD_USER_VERSION);
	return version <= PROFILE_VERSION ||
	       error_set(
		       err,
		       "a newer Assay wrote it, in format %u; this one reads up to format %d, so upgrade it",
		       version, PROFILE_VERSION);
}
