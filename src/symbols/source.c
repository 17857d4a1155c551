#include "symbols/source.h"

#include "base/file.h"
#include "base/index.h"
#include "base/util.h"

// The first map whose OLD is a whole number of the path's leading folders applies.
char *source_path_map(const char *path, char **maps)
{
	for (; maps && *maps; maps++) {
		size_t length = strcspn(*maps, "=");
		const char *new = *maps + length + 1;
		while (length && (*maps)[length - 1] == '/')
			length--;
		if (strncmp(path, *maps, length) == 0 && (path[length] == '/' || !path[length]))
			return g_build_filename(*new ? new : ".", path + length, NULL);
	}
	return g_strdup(path);
}

static bool is_under(const char *real_path, const char *folder)
{
	g_autofree char *top = realpath(*folder ? folder : ".", NULL);
	size_t length = top && top[1] ? strlen(top) : 0;
	return top && strncmp(real_path, top, length) == 0 && real_path[length] == '/' &&
	       !strstr(real_path + length, "/.");
}

// The home directory and those above it hold the user's documents as well as projects.
static bool is_in_home_or_above(void)
{
	g_autofree char *home = realpath(g_get_home_dir(), NULL);
	g_autofree char *current = realpath(".", NULL);
	return !current || !current[1] || (home && (strcmp(home, current) == 0 || is_under(home, current)));
}

// By the file that was opened, so that neither a link nor `..` leads out.
static bool is_allowed(int fd, const struct source_search *search)
{
	g_autofree char *link = g_strdup_printf("/proc/self/fd/%d", fd), *path = g_file_read_link(link, NULL);
	bool is_inside =
		path && is_under(path, ".") && (file_has_source_suffix(path) || !is_in_home_or_above());
	for (char **folder = search->folders; path && folder && *folder; folder++)
		is_inside |= is_under(path, *folder);
	for (char **map = search->maps; path && map && *map; map++)
		is_inside |= is_under(path, strchr(*map, '=') + 1);
	return is_inside;
}

char *source_compute_hash(GBytes *text)
{
	g_autofree char *digest = g_compute_checksum_for_bytes(G_CHECKSUM_SHA256, text);
	return g_strdup_printf("%zu:%s", g_bytes_get_size(text), digest);
}

GHashTable *source_parse_hashes(const char *hashes)
{
	GHashTable *known_hashes = g_hash_table_new_full(index_text_hash, g_str_equal, g_free, NULL);
	g_auto(GStrv) list = g_strsplit(hashes, " ", 0);
	for (char **hash = list; *hash; hash++) {
		g_hash_table_add(known_hashes, g_strdup(*hash));
		g_hash_table_add(known_hashes, g_strndup(*hash, strcspn(*hash, ":")));
	}
	return known_hashes;
}

// Takes over `key`.
static bool is_known_hash(const struct source_search *search, char *key)
{
	bool is_known = search->known_hashes && g_hash_table_contains(search->known_hashes, key);
	g_free(key);
	return is_known;
}

// Sets source->text if the result is SOURCE_FOUND.
static enum source_state read_text(struct source *source, int fd, size_t size,
				   const struct source_search *search)
{
	bool needs_hash = search->is_confined && !is_allowed(fd, search);
	if (needs_hash && !is_known_hash(search, g_strdup_printf("%zu", size)))
		return SOURCE_OUTSIDE;
	if (size > SOURCE_MAX_BYTES)
		return SOURCE_TOO_LARGE;
	g_autofree char *buffer = g_malloc(size);
	ssize_t read_size = read(fd, buffer, size);
	if (read_size < 0)
		return SOURCE_UNREADABLE;
	source->read_bytes += size;
	g_autoptr(GBytes) text = g_bytes_new_take(g_steal_pointer(&buffer), (size_t)read_size);
	if (needs_hash && !is_known_hash(search, source_compute_hash(text)))
		return SOURCE_OUTSIDE;
	source->text = g_steal_pointer(&text);
	return SOURCE_FOUND;
}

// Takes over `path`. Returns whether the search is over.
static bool candidate_read(struct source *source, char *path, uint64_t built_ns,
			   const struct source_search *search)
{
	struct stat status;
	AUTO_CLOSE int fd = file_open_regular(path, &status);
	if (fd < 0 && (errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG)) {
		g_free(path);
		return false;
	}
	g_free(source->path);
	source->path = g_canonicalize_filename(path, NULL);
	g_free(path);
	source->state = fd < 0 ? SOURCE_UNREADABLE : read_text(source, fd, (size_t)status.st_size, search);
	if (source->state != SOURCE_FOUND)
		return false;
	if (built_ns && timespec_to_ns(status.st_mtim) > built_ns)
		source->state = SOURCE_NEWER;
	return true;
}

// The longest tail of the path comes first, so that a/util.c is not taken for b/util.c.
static bool folders_search(struct source *source, const char *path, uint64_t built_ns,
			   const struct source_search *search)
{
	char **folders = search->folders;
	for (const char *tail = path; folders && tail && *tail; tail = strchr(tail + 1, '/'))
		for (char **folder = folders; *folder; folder++)
			if (candidate_read(source, g_build_filename(*folder, tail, NULL), built_ns, search))
				return true;
	return false;
}

void source_init(struct source *source, const char *path, uint64_t built_ns,
		 const struct source_search *search)
{
	g_autofree char *mapped = source_path_map(path, search->maps);
	*source = (struct source){ .state = SOURCE_MISSING, .path = g_strdup(mapped) };
	candidate_read(source, g_strdup(mapped), built_ns, search);
	struct source moved = { .state = SOURCE_MISSING, .read_bytes = source->read_bytes };
	if (source->state != SOURCE_FOUND && (folders_search(&moved, mapped, built_ns, search) ||
					      (moved.path && source->state == SOURCE_MISSING))) {
		source_deinit(source);
		*source = moved;
	} else {
		source->read_bytes = moved.read_bytes;
		source_deinit(&moved);
	}
}

void source_deinit(struct source *source)
{
	g_free(source->path);
	g_bytes_unref(source->text);
}

struct source_lines source_lines_of(GBytes *bytes)
{
	size_t size = 0;
	const char *text = bytes ? g_bytes_get_data(bytes, &size) : NULL;
	size_t mark = size >= 3 && memcmp(text, "\xef\xbb\xbf", 3) == 0 ? 3 : 0;
	return size ? (struct source_lines){ text + mark, text + size } : (struct source_lines){};
}

bool source_line_next(struct source_lines *lines, const char **line, size_t *length)
{
	if (lines->at == lines->end)
		return false;
	for (*line = lines->at; lines->at < lines->end && *lines->at != '\n' && *lines->at != '\r';)
		lines->at++;
	*length = (size_t)(lines->at - *line);
	bool is_crlf = lines->end - lines->at >= 2 && lines->at[0] == '\r' && lines->at[1] == '\n';
	lines->at += (lines->at < lines->end) + is_crlf;
	return true;
}
