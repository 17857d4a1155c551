#include "observe/pins.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include "base/file.h"
#include "observe/outside.h"
#include "spool/stamp.h"
#include "symbols/module.h"

static void fd_value_close(void *fd)
{
	fd_close(&(int){ GPOINTER_TO_INT(fd) });
}

GHashTable *pins_create(void)
{
	return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, fd_value_close);
}

static const char *path_of(const struct spool_module *record)
{
	return spool_string_get(&record->head, record->path);
}

static bool pin_find(GHashTable *pins, const struct spool_module *record, int *fd)
{
	g_autofree char *key = symbols_pin_key(path_of(record), record->inode);
	void *value = GINT_TO_POINTER(-1);
	bool is_known = pins && g_hash_table_lookup_extended(pins, key, NULL, &value);
	*fd = GPOINTER_TO_INT(value);
	return is_known;
}

int pins_add(GHashTable *pins, const struct spool_module *record, uint32_t tid)
{
	const char *path = path_of(record);
	int fd;
	if (pin_find(pins, record, &fd))
		return fd;
	fd = path[0] == '/' ? remote_file_open(path, tid) : -1;
	g_hash_table_insert(pins, symbols_pin_key(path, record->inode), GINT_TO_POINTER(fd));
	return fd;
}

static bool is_of_build(int fd, const struct spool_module *record)
{
	struct stat status;
	struct elf_file file;
	if (!record->build_id_size)
		return fstat(fd, &status) == 0 && (!stamp_is_in(record) || stamp_matches(record, &status));
	bool is_same = elf_file_init(&file, fd) &&
		       elf_file_has_build_id(&file, record->build_id,
					     min_u64(record->build_id_size, sizeof(record->build_id)));
	elf_file_deinit(&file);
	return is_same;
}

int pins_copy_file(int fd, uint64_t *budget_bytes)
{
	struct stat file;
	if (fstat(fd, &file) != 0 || (uint64_t)file.st_size > *budget_bytes)
		return -1;
	int copy = memfd_create("assay-module", MFD_CLOEXEC);
	if (sendfile(copy, fd, &(off_t){}, (size_t)file.st_size) == file.st_size &&
	    futimens(copy, (struct timespec[]){ file.st_atim, file.st_mtim }) == 0)
		*budget_bytes -= (uint64_t)file.st_size;
	else
		fd_close(&copy);
	return copy;
}

// One file may hold several builds in turn. No path starts like this key.
static char *make_copy_key(const struct spool_module *record)
{
	g_autofree char *build = g_base64_encode(record->build_id, sizeof(record->build_id));
	return g_strconcat("copy:", build, path_of(record), NULL);
}

void pins_add_copy(GHashTable *pins, const struct spool_module *record, uint64_t *budget_bytes)
{
	int fd;
	g_autofree char *key = make_copy_key(record);
	if (!pin_find(pins, record, &fd) || symbols_is_packaged(path_of(record)) ||
	    symbols_is_system_library(path_of(record)) || g_hash_table_contains(pins, key))
		return;
	g_hash_table_insert(pins, g_steal_pointer(&key), GINT_TO_POINTER(pins_copy_file(fd, budget_bytes)));
}

int pins_open(GHashTable *pins, const struct spool_module *record)
{
	struct stat status;
	int fd;
	if (pin_find(pins, record, &fd) && is_of_build(fd, record))
		return fcntl(fd, F_DUPFD_CLOEXEC, 0);
	g_autofree char *key = make_copy_key(record);
	void *copy;
	if (pins && g_hash_table_lookup_extended(pins, key, NULL, &copy) &&
	    is_of_build(GPOINTER_TO_INT(copy), record))
		return fcntl(GPOINTER_TO_INT(copy), F_DUPFD_CLOEXEC, 0);
	fd = path_of(record)[0] == '/' ? file_open_regular(path_of(record), &status) : -1;
	if (!is_of_build(fd, record))
		fd_close(&fd);
	return fd;
}
