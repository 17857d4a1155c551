// Finding and reading source files.
#pragma once

#include <glib.h>
#include <stdint.h>

#define SOURCE_MAX_BYTES (32 << 20)

// Where else to look. Each list ends in NULL, or is NULL.
struct source_search {
	char **folders;
	char **maps; // "OLD=NEW"
	// The names may be a stranger's. Only what is under the current directory or one of those above is
	// read, and nothing hidden there.
	bool is_confined;
	// Where a confined search also reads any file: a set of source_compute_hash() strings, and of the
	// sizes that they begin with. May be NULL.
	GHashTable *known_hashes;
};

// X(id, name in files and JSON, what to tell the reader)
#define SOURCE_STATES(X) \
	X(UNREAD, "unread", "was not read") \
	X(FOUND, "found", NULL) \
	X(NEWER, "newer", "is newer than its binary, so its lines may have moved; rebuild") \
	X(MISSING, "missing", "is missing; --source-dir DIR or --map-source OLD=NEW finds it") \
	X(UNREADABLE, "unreadable", "is unreadable; check its permissions") \
	X(OUTSIDE, "outside", \
	  "is outside this folder, or hidden, so it was not read; --source-dir DIR allows it") \
	X(TOO_LARGE, "too_large", "is over the 32 MB limit for a source file")

#define AS_SOURCE_STATE(id, name, words) SOURCE_##id,
enum source_state {
	SOURCE_STATES(AS_SOURCE_STATE) SOURCE_STATE_COUNT
};

struct source {
	enum source_state state;
	char *path;	     // where it was found, or else was looked for first
	GBytes *text;	     // NULL unless it was read
	uint64_t read_bytes; // with those of the candidates that were rejected
};

// Looks for the file that debug information calls `path`. `built_ns` is its binary's time of change.
void source_init(struct source *source, const char *path, uint64_t built_ns,
		 const struct source_search *search);
void source_deinit(struct source *source);
// "SIZE:SHA256". The caller frees it.
char *source_compute_hash(GBytes *text);
// Makes a `known_hashes` from hashes between spaces.
GHashTable *source_parse_hashes(const char *hashes);
// The path after the first of `maps` that applies to it. The caller frees it.
char *source_path_map(const char *path, char **maps);

// Compilers end a line at LF, CRLF or CR.
struct source_lines {
	const char *at, *end;
};

// `text` may be NULL.
struct source_lines source_lines_of(GBytes *text);
bool source_line_next(struct source_lines *lines, const char **line, size_t *length);
