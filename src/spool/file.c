#include "spool/file.h"

#include <libdeflate.h>
#include <stdio.h>
#include <sys/mman.h>

#include "arch/ticks.h"
#include "base/text.h"

#define DRAINED_BYTES (SPOOL_POOL_CHUNKS * sizeof(uint32_t))

// A block is a run of records and their checksum. Readers take only whole blocks, so this bounds the loss
// from a write that is cut short.
#define BLOCK_BYTES 4096
#define MAX_BLOCK_BYTES (BLOCK_BYTES + UINT16_MAX + sizeof(struct spool_checksum))

struct spool_checksum {
	struct spool_record head;
	uint64_t crc32; // of its block, up to here
};

#define DAMAGE_NOTE "The spool is damaged, so records may be missing or wrong."

static const struct {
	struct spool_record head;
	char text[sizeof(DAMAGE_NOTE)];
} damage_record = { { .type = SPOOL_NOTE, .size = sizeof(damage_record) }, DAMAGE_NOTE };

static void *shared_map(int fd, size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
}

bool spool_file_init(struct spool_file *spool, int fd, struct error *err)
{
	*spool = (struct spool_file){ .fd = fd,
				      .pending = g_string_new(NULL),
				      .written_bytes = sizeof(SPOOL_MAGIC),
				      .first_ns = clock_now_ns(),
				      .first_ticks = arch_ticks() };
	spool->pool_fd = memfd_create(SPOOL_POOL_NAME, MFD_CLOEXEC);
	if (ftruncate(spool->pool_fd, sizeof(*spool->pool)) != 0)
		fd_close(&spool->pool_fd);
	void *pool = shared_map(spool->pool_fd, sizeof(*spool->pool));
	void *drained = pool == MAP_FAILED ? MAP_FAILED : shared_map(-1, DRAINED_BYTES);
	if (drained == MAP_FAILED)
		return error_set(err, "cannot make shared memory for the recording: %s", strerror(errno));
	spool->pool = pool;
	spool->drained = drained;
	memcpy(spool->pool->magic, SPOOL_MAGIC, sizeof(SPOOL_MAGIC));
	spool->pool->observer_pid = (uint32_t)getpid();
	spool->pool->pid_namespace = spool_pid_namespace();
	return true;
}

void spool_file_deinit(struct spool_file *spool)
{
	if (spool->pool) {
		munmap(spool->pool, sizeof(*spool->pool));
		munmap(spool->drained, DRAINED_BYTES);
	}
	fd_close(&spool->pool_fd);
	g_string_free(spool->pending, true);
	VEC_FREE(spool->counter_sums);
}

static void end_block(struct spool_file *spool)
{
	struct spool_record head = spool_head(SPOOL_CHECKSUM, sizeof(struct spool_checksum), 0, 0);
	GString *pending = g_string_append_len(spool->pending, (const char *)&head, sizeof(head));
	size_t size = spool->open_block_bytes + sizeof(head);
	uint64_t crc32 = libdeflate_crc32(0, pending->str + pending->len - size, size);
	g_string_append_len(pending, (const char *)&crc32, sizeof(crc32));
	spool->open_block_bytes = 0;
}

void spool_file_add(struct spool_file *spool, const struct spool_record *record)
{
	g_string_append_len(spool->pending, (const char *)record, record->size);
	spool->open_block_bytes += record->size;
	if (spool->open_block_bytes >= BLOCK_BYTES)
		end_block(spool);
}

static G_GNUC_PRINTF(4, 0) void text_add(struct spool_file *spool, enum spool_type type, const char *key,
					 const char *format, va_list args)
{
	union spool_buffer buffer = {};
	char *at = key ? stpcpy(buffer.text.text, key) + 1 : buffer.text.text;
	vsnprintf(at, (size_t)((char *)(&buffer + 1) - at), format, args);
	buffer.head = spool_head(type, (size_t)(at + strlen(at) + 1 - (char *)&buffer), 0, clock_now_ns());
	spool_file_add(spool, &buffer.head);
}

void spool_file_add_fact(struct spool_file *spool, const char *key, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	text_add(spool, SPOOL_FACT, key, format, args);
	va_end(args);
}

void spool_file_add_note(struct spool_file *spool, const char *format, ...)
{
	va_list args;
	va_start(args, format);
	text_add(spool, SPOOL_NOTE, NULL, format, args);
	va_end(args);
}

void spool_file_add_cpus(struct spool_file *spool, uint32_t tid, const char *set)
{
	union spool_buffer buffer = {};
	char *end = stpncpy(buffer.text.text, set, sizeof(buffer) - sizeof(buffer.text) - 1);
	buffer.head = spool_head(SPOOL_CPUS, (size_t)(end + 1 - (char *)&buffer), tid, clock_now_ns());
	spool_file_add(spool, &buffer.head);
}

void spool_file_add_end(struct spool_file *spool, uint32_t pid, uint64_t time_ns, int status,
			bool is_cut_short)
{
	struct spool_end end = { .head = spool_head(SPOOL_END, sizeof(end), pid, time_ns),
				 .exit_code = WIFEXITED(status) ? (uint32_t)WEXITSTATUS(status) : 0,
				 .signal = WIFSIGNALED(status) ? (uint32_t)WTERMSIG(status) : 0,
				 .lost_records = spool->pool->lost_records,
				 .is_cut_short = is_cut_short };
	spool_file_add(spool, &end.head);
}

void spool_file_drain(struct spool_file *spool, void (*seen)(const struct spool_record *, void *),
		      void *owner)
{
	struct spool_pool *pool = spool->pool;
	union spool_buffer copy; // the program can write to the pool, so only a copy can be checked
	for (size_t i = 0; i < min_u64(pool->chunks_touched, SPOOL_POOL_CHUNKS); i++) {
		struct spool_chunk *chunk = &pool->chunks[i];
		// First, so that a closed chunk's `used` is final.
		uint32_t closed = SPOOL_CHUNK_CLOSED;
		bool is_closed = chunk->state == closed &&
				 atomic_compare_exchange_strong(&chunk->state, &closed, SPOOL_CHUNK_DRAINING);
		size_t size = excess_u64(min_u64(chunk->used, sizeof(chunk->bytes)), spool->drained[i]);
		memcpy(copy.bytes, chunk->bytes + spool->drained[i], size);
		spool->drained[i] += (uint32_t)size;
		struct cursor c = cursor_over(copy.bytes, size);
		while (cursor_left(&c)) {
			const struct spool_record *record = spool_record_next(&c);
			if (!record || record->type == SPOOL_CHECKSUM) {
				pool->lost_records++;
				break;
			}
			spool_file_add(spool, record);
			if (seen)
				seen(record, owner);
		}
		if (is_closed) {
			spool->drained[i] = 0;
			chunk->used = 0;
			chunk->tid = 0;
			chunk->state = SPOOL_CHUNK_FREE;
		}
	}
}

struct block_scan {
	size_t size;		  // of the whole blocks
	size_t end_record_offset; // of SPOOL_END, or SIZE_MAX
	bool is_damaged;
};

static struct block_scan scan_blocks(const void *bytes, size_t size)
{
	struct block_scan scan = { .end_record_offset = SIZE_MAX };
	struct cursor c = cursor_over(bytes, size);
	for (const struct spool_record *record; (record = spool_record_next(&c));) {
		size_t offset = (size_t)((const char *)record - (const char *)bytes);
		if (record->type == SPOOL_END)
			scan.end_record_offset = min_u64(scan.end_record_offset, offset);
		if (record->type != SPOOL_CHECKSUM)
			continue;
		uint32_t crc32 = libdeflate_crc32(0, (const char *)bytes + scan.size,
						  offset + sizeof(*record) - scan.size);
		scan.is_damaged |= crc32 != ((const struct spool_checksum *)record)->crc32;
		scan.size = offset + record->size;
	}
	// A write that was cut short leaves less than a block.
	scan.is_damaged |= size - scan.size > MAX_BLOCK_BYTES;
	return scan;
}

void spool_report_checkpoint_failure(const char *reason)
{
	static bool is_reported;
	if (!is_reported)
		text_print_error(
			"cannot write a checkpoint: %s. The recording continues in memory, and is lost from here on if Assay is killed",
			reason);
	is_reported = true;
}

void spool_file_flush(struct spool_file *spool)
{
	GString *pending = spool->pending;
	if (spool->open_block_bytes)
		end_block(spool);
	size_t size = 0;
	while (size < pending->len) {
		ssize_t written = pwrite(spool->fd, pending->str + size, pending->len - size,
					 (off_t)(spool->written_bytes + size));
		if (written <= 0) {
			spool->write_errno = written < 0 ? errno : ENOSPC;
			spool_report_checkpoint_failure(strerror(spool->write_errno));
			// The part of a block that fitted is written again next time. A reader stops before
			// it.
			size = scan_blocks(pending->str, size).size;
			break;
		}
		size += (size_t)written;
	}
	spool->written_bytes += size;
	g_string_erase(pending, 0, (gssize)size);
}

void spool_file_resume(struct spool_file *spool)
{
	struct spool_contents contents;
	struct error ignored;
	g_string_truncate(spool->pending, 0);
	spool->open_block_bytes = 0;
	if (!spool_contents_init(&contents, spool->fd, NULL, &ignored))
		return;
	spool->written_bytes = sizeof(SPOOL_MAGIC) + cursor_left(contents.pieces);
	spool_contents_deinit(&contents);
}

bool spool_contents_init(struct spool_contents *contents, int fd, const GString *pending, struct error *err)
{
	g_autoptr(GError) failure = NULL;
	*contents = (struct spool_contents){ .mapping = g_mapped_file_new_from_fd(fd, false, &failure) };
	if (!contents->mapping)
		return error_set(err, "%s", failure->message);
	struct cursor *file = &contents->pieces[0];
	*file = cursor_over(g_mapped_file_get_contents(contents->mapping),
			    g_mapped_file_get_length(contents->mapping));
	const void *magic = cursor_take(file, sizeof(SPOOL_MAGIC));
	if (!magic || memcmp(magic, SPOOL_MAGIC, sizeof(SPOOL_MAGIC)) != 0) {
		spool_contents_deinit(contents);
		return error_set(err, "it is not a spool of this release of Assay");
	}
	struct block_scan scan = scan_blocks(file->at, cursor_left(file));
	// Without the record of its end, a run is incomplete.
	*file = cursor_over(file->at,
			    scan.is_damaged ? min_u64(scan.size, scan.end_record_offset) : scan.size);
	if (scan.is_damaged)
		contents->pieces[1] = cursor_over(&damage_record, sizeof(damage_record));
	else if (pending)
		contents->pieces[1] = cursor_over(pending->str, pending->len);
	return true;
}

void spool_contents_deinit(struct spool_contents *contents)
{
	g_mapped_file_unref(contents->mapping);
}

void spool_contents_release(const struct spool_contents *contents)
{
	if (contents->mapping)
		madvise(g_mapped_file_get_contents(contents->mapping),
			g_mapped_file_get_length(contents->mapping), MADV_DONTNEED);
}
