#include "launch/interim.h"

#include "base/file.h"
#include "merge/count_checkpoint.h"
#include "profile/store.h"

#define INTERIM_MAGIC "Assay counts 1\n"

// It takes the place of the spool's magic number, in one write, once the profile is in the file.
struct head {
	char magic[sizeof(INTERIM_MAGIC)];
	uint64_t offset, size;
};

static bool head_read(int fd, struct head *head)
{
	return pread(fd, head, sizeof(*head), 0) == sizeof(*head) &&
	       memcmp(head->magic, INTERIM_MAGIC, sizeof(head->magic)) == 0;
}

bool interim_is_in(int fd)
{
	return head_read(fd, &(struct head){});
}

bool interim_write(int fd, const struct profile *profile)
{
	g_autoptr(GBytes) bytes = profile_serialize(profile);
	return interim_write_bytes(fd, bytes);
}

// The new bytes go before the last ones if they fit there, and otherwise after them.
bool interim_write_bytes(int fd, GBytes *bytes)
{
	struct head last, head = { INTERIM_MAGIC, sizeof(head), g_bytes_get_size(bytes) };
	struct stat before;
	if (head_read(fd, &last) && head.offset + head.size > last.offset)
		head.offset = last.offset + last.size;
	if (fstat(fd, &before) != 0)
		return false;
	bool is_written = lseek(fd, (off_t)head.offset, SEEK_SET) >= 0 &&
			  file_write_all(fd, g_bytes_get_data(bytes, NULL), head.size) &&
			  pwrite(fd, &head, sizeof(head), 0) == sizeof(head);
	int cause = errno;
	if (ftruncate(fd, is_written ? (off_t)(head.offset + head.size) : before.st_size) == 0)
		errno = cause;
	return is_written;
}

bool interim_read(int fd, struct profile *profile, struct error *err)
{
	struct head head;
	g_autoptr(GMappedFile) file = g_mapped_file_new_from_fd(fd, false, NULL);
	if (!file || !head_read(fd, &head) || head.offset > g_mapped_file_get_length(file) ||
	    head.size > g_mapped_file_get_length(file) - head.offset)
		return error_set(err, "it is cut short");
	const char *bytes = g_mapped_file_get_contents(file) + head.offset;
	if (count_checkpoint_has_magic(bytes, head.size))
		return count_checkpoint_restore(profile, bytes, head.size, err);
	if (profile_deserialize(profile, bytes, head.size, err))
		return true;
	profile_deinit(profile);
	profile_init(profile);
	return false;
}
