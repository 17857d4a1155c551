#include "launch/recording_lock.h"

#include <fcntl.h>
#include <glib.h>
#include <libdeflate.h>
#include <string.h>

#include "base/file.h"
#include "base/util.h"

static int open_directory(const char *output_path)
{
	g_autofree char *directory = g_path_get_dirname(output_path);
	return open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static struct flock make_lock_range(const char *output_path, short type)
{
	const char *name = file_base_name(output_path);
	return (struct flock){ .l_type = type,
			       .l_start = libdeflate_crc32(0, name, strlen(name)),
			       .l_len = 1 };
}

int recording_lock_acquire(const char *output_path)
{
	int fd = open_directory(output_path);
	struct flock range = make_lock_range(output_path, F_RDLCK);
	if (fd >= 0 && fcntl(fd, F_OFD_SETLK, &range) != 0)
		fd_close(&fd);
	return fd;
}

bool recording_lock_is_held(const char *output_path, int own_fd)
{
	AUTO_CLOSE int fd = own_fd < 0 ? open_directory(output_path) : -1;
	struct flock range = make_lock_range(output_path, F_WRLCK);
	// A lock of another length is some other program's.
	return fcntl(own_fd < 0 ? fd : own_fd, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK &&
	       range.l_len == 1;
}
