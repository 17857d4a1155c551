#include "base/output_file.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sendfile.h>

#include "base/file.h"
#include "base/private.h"
#include "base/protected_files.h"
#include "base/util.h"

#define OUTPUT_MODE 0600

static bool set_write_error(struct error *err, const char *path, int error_number)
{
	error_set(err, "cannot write %s: %s", path, strerror(error_number));
	errno = error_number;
	return false;
}

static void handle_file_size_signal(int)
{
}

// Makes a write past RLIMIT_FSIZE fail with EFBIG. Unlike SIG_IGN, a handler does not survive exec.
static void catch_file_size_signal(void)
{
	struct sigaction action;
	if (sigaction(SIGXFSZ, NULL, &action) == 0 && action.sa_handler == SIG_DFL)
		sigaction(SIGXFSZ, &(struct sigaction){ .sa_handler = handle_file_size_signal }, NULL);
}

bool output_file_is_stream(const char *path)
{
	bool is_descriptor;
	struct stat status;
	g_autofree char *target = file_resolve_links(path, &is_descriptor);
	return is_descriptor ||
	       (lstat(target, &status) == 0 && !S_ISREG(status.st_mode) && !private_is_foreign(target));
}

// Reopening one of this process's descriptors would lose its offset and O_APPEND, and fails for a socket.
static int open_stream(const char *target)
{
	g_autofree char *directory = g_path_get_dirname(target);
	g_autofree char *real_directory = realpath(directory, NULL);
	g_autofree char *own_directory = realpath("/proc/self/fd", NULL);
	guint64 fd;
	if (real_directory && g_strcmp0(real_directory, own_directory) == 0 &&
	    g_ascii_string_to_unsigned(file_base_name(target), 10, 0, INT_MAX, &fd, NULL))
		return fcntl((int)fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
	return open(target, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOCTTY);
}

// The name does not extend the target's, which may already have NAME_MAX bytes.
static char *make_temporary_path(const char *target)
{
	g_autofree char *directory = g_path_get_dirname(target);
	return g_strdup_printf("%s/.assay-%08x%08x", directory, g_random_int(), g_random_int());
}

// An unnamed file leaves nothing behind if the process is killed. NFS has no O_TMPFILE.
static int create_temporary_file(struct output_file *file, const char *temporary_path)
{
	g_autofree char *directory = g_path_get_dirname(file->target_path);
	int fd = -1;
	if (temporary_path)
		unlink(temporary_path);
	else if (access("/proc/self/fd", X_OK) == 0)
		fd = open(directory, O_TMPFILE | O_RDWR | O_CLOEXEC, OUTPUT_MODE);
	if (fd < 0) {
		g_autofree char *path = g_strdup(temporary_path) ?: make_temporary_path(file->target_path);
		fd = open(path, O_CREAT | O_EXCL | O_RDWR | O_CLOEXEC, OUTPUT_MODE);
		if (fd >= 0)
			file->temporary_path = g_steal_pointer(&path);
	}
	if (fd >= 0)
		fchmod(fd, OUTPUT_MODE); // the umask may clear the owner's bits; FAT has no modes
	return fd;
}

static int open_replacement(struct output_file *file, const char *temporary_path)
{
	struct stat status;
	bool exists = lstat(file->target_path, &status) == 0 && S_ISREG(status.st_mode);
	if (exists && access(file->target_path, W_OK) != 0)
		return -1;
	int fd = create_temporary_file(file, temporary_path);
	file->is_in_memory = fd < 0 && exists && (errno == EACCES || errno == EROFS);
	return file->is_in_memory ? memfd_create("assay-output", MFD_CLOEXEC) : fd;
}

// Takes over `fd`, which is -1 if opening failed with errno.
static bool attach_stream(struct output_file *file, int fd, struct error *err)
{
	catch_file_size_signal();
	file->stream = fd < 0 ? NULL : fdopen(fd, "w");
	if (file->stream)
		return true;
	set_write_error(err, file->path, errno);
	fd_close(&fd);
	output_file_discard(file);
	return false;
}

static bool check_replaceable(const char *path, struct error *err)
{
	if (protected_files_check_output(path, err))
		return true;
	errno = EEXIST;
	return false;
}

bool output_file_open(struct output_file *file, const char *path, struct error *err)
{
	*file = (struct output_file){};
	if (!check_replaceable(path, err))
		return false;
	file->path = g_strdup(path);
	g_autofree char *target = file_resolve_links(path, &(bool){});
	if (output_file_is_stream(target))
		return attach_stream(file, open_stream(target), err);
	file->target_path = g_steal_pointer(&target);
	return attach_stream(file, open_replacement(file, NULL), err);
}

bool output_file_open_nofollow(struct output_file *file, const char *path, const char *temporary_path,
			       struct error *err)
{
	*file = (struct output_file){};
	if (!check_replaceable(path, err))
		return false;
	*file = (struct output_file){ .path = g_strdup(path), .target_path = g_strdup(path) };
	return attach_stream(file, open_replacement(file, temporary_path), err);
}

// For a file that cannot be replaced by name: a mount point, or one in a read-only directory. The space is
// allocated first, so a full disk leaves the earlier contents.
static bool overwrite_in_place(const char *target, int source_fd)
{
	struct stat source, earlier;
	AUTO_CLOSE int fd = open(target, O_RDWR | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
	if (fd < 0 || fstat(source_fd, &source) != 0 || fstat(fd, &earlier) != 0 ||
	    fchmod(fd, OUTPUT_MODE) != 0)
		return false;
	int error_number = source.st_size ? posix_fallocate(fd, 0, source.st_size) : 0;
	if (error_number) {
		if (ftruncate(fd, earlier.st_size) == 0)
			errno = error_number;
		return false;
	}
	for (off_t offset = 0; offset < source.st_size;)
		if (sendfile(fd, source_fd, &offset, (size_t)(source.st_size - offset)) <= 0)
			return false;
	return ftruncate(fd, source.st_size) == 0 && fsync(fd) == 0;
}

static bool replace_target(struct output_file *file, int fd)
{
	if (file->is_in_memory)
		return overwrite_in_place(file->target_path, fd);
	if (!file->temporary_path) {
		g_autofree char *fd_path = g_strdup_printf("/proc/self/fd/%d", fd);
		g_autofree char *path = make_temporary_path(file->target_path);
		if (linkat(AT_FDCWD, fd_path, AT_FDCWD, path, AT_SYMLINK_FOLLOW) != 0)
			return false;
		file->temporary_path = g_steal_pointer(&path);
	}
	if (rename(file->temporary_path, file->target_path) != 0)
		return errno == EBUSY && overwrite_in_place(file->target_path, fd);
	g_clear_pointer(&file->temporary_path, g_free);
	return true;
}

void output_file_publish_early(struct output_file *file)
{
	if (file->target_path && access(file->target_path, F_OK) != 0 &&
	    replace_target(file, fileno(file->stream)))
		g_clear_pointer(&file->target_path, g_free);
}

bool output_file_commit(struct output_file *file, struct error *err)
{
	bool is_written = fflush(file->stream) == 0 && !ferror(file->stream);
	// NFS may report a full disk only at a close, so the stream is closed before the rename.
	AUTO_CLOSE int fd = is_written ? fcntl(fileno(file->stream), F_DUPFD_CLOEXEC, 0) : -1;
	is_written = fd >= 0 && fclose(g_steal_pointer(&file->stream)) == 0 &&
		     (!file->target_path || replace_target(file, fd));
	if (!is_written)
		set_write_error(err, file->path, errno ?: EIO);
	output_file_discard(file);
	return is_written;
}

void output_file_discard(struct output_file *file)
{
	int saved_errno = errno;
	if (file->stream)
		fclose(file->stream);
	if (file->temporary_path)
		unlink(file->temporary_path);
	g_free(file->path);
	g_free(file->target_path);
	g_free(file->temporary_path);
	*file = (struct output_file){};
	errno = saved_errno;
}

static bool write_and_commit(struct output_file *file, GBytes *bytes, struct error *err)
{
	size_t size;
	const void *data = g_bytes_get_data(bytes, &size);
	if (size)
		fwrite(data, 1, size, file->stream);
	return output_file_commit(file, err);
}

bool output_file_write(const char *path, GBytes *bytes, struct error *err)
{
	struct output_file file;
	return output_file_open(&file, path, err) && write_and_commit(&file, bytes, err);
}

bool output_file_replace(const char *path, const char *temporary_path, GBytes *bytes, struct error *err)
{
	struct output_file file;
	return output_file_open_nofollow(&file, path, temporary_path, err) &&
	       write_and_commit(&file, bytes, err);
}
