// A checkpoint is one zstd frame with a checksum. It holds a `struct header`, each extent of the pool as a
// `struct extent` and its bytes, and then the size and the bytes of the serialized profile.
#include "merge/count_checkpoint.h"

#include <zstd.h>

#include "profile/combine.h"
#include "profile/store.h"

#define COMPRESSION_LEVEL (-10) // compression is most of a checkpoint's time
// As for a profile, what it unpacks to is limited to the first plus the second times its size.
#define UNPACKED_BASE_BYTES (UINT64_C(256) << 20)
#define UNPACKED_RATIO 2048

struct header {
	// The pool's layout is that of one release.
	char version[16];
	uint64_t layout_bytes;
	struct trace_settings trace;
	uint64_t start_ns, taken_ns;
};

struct extent {
	uint64_t pool_offset, size; // a size of 0 ends the list
};

static const struct header own_layout = {
	.version = ASSAY_VERSION,
	.layout_bytes = sizeof(struct counts_pool) + sizeof(struct counts_process) +
			sizeof(struct counts_thread) + sizeof(struct results),
};

struct writer {
	const struct tally *tally;
	ZSTD_CCtx *context;
	GByteArray *output;
};

static void compress_bytes(struct writer *writer, const void *bytes, size_t size, ZSTD_EndDirective directive)
{
	ZSTD_inBuffer input = { .src = bytes, .size = size };
	uint8_t chunk[1 << 16];
	size_t remaining;
	do {
		ZSTD_outBuffer output = { .dst = chunk, .size = sizeof(chunk) };
		remaining = ZSTD_compressStream2(writer->context, &output, &input, directive);
		g_assert(!ZSTD_isError(remaining));
		g_byte_array_append(writer->output, chunk, (guint)output.pos);
	} while (directive == ZSTD_e_end ? remaining : input.pos < input.size);
}

static void write_extent(struct writer *writer, uint64_t pool_offset, const void *bytes, uint64_t size)
{
	compress_bytes(writer, &(struct extent){ .pool_offset = pool_offset, .size = size },
		       sizeof(struct extent), ZSTD_e_continue);
	compress_bytes(writer, bytes, size, ZSTD_e_continue);
}

// Only pages that have been touched are read, since reading another would allocate it.
static void write_touched_pages(struct writer *writer, const void *first_byte, uint64_t size)
{
	const char *pool = (const char *)writer->tally->pool;
	off_t start = (const char *)first_byte - pool, end = start + (off_t)size;
	while ((start = lseek(writer->tally->pool_fd, start, SEEK_DATA)) >= 0 && start < end) {
		off_t hole = MIN(lseek(writer->tally->pool_fd, start, SEEK_HOLE), end);
		write_extent(writer, (uint64_t)start, pool + start, (uint64_t)(hole - start));
		start = hole;
	}
}

// Threads come before processes, so that every block that a thread's counts name is in its process's table.
static void write_pool(struct writer *writer)
{
	const struct counts_pool *live = writer->tally->pool;
	g_autofree struct counts_pool *pool = g_memdup2(live, sizeof(*live));
	uint32_t end = MIN(pool->areas_touched + 1, COUNTS_MAX_AREAS);
	write_extent(writer, 0, pool, offsetof(struct counts_pool, areas) + end * sizeof(*pool->areas));
	for (int is_process = 0; is_process < 2; is_process++) {
		for (uint32_t id = 1; id < end; id++) {
			if (pool->areas[id].state < COUNTS_LIVE ||
			    (pool->areas[id].process == 0) != is_process)
				continue;
			write_touched_pages(writer, counts_area_at(live, id),
					    is_process ? offsetof(struct counts_process, code)
						       : offsetof(struct counts_thread, ring));
			write_touched_pages(writer, results_at(live, id),
					    COUNTS_AREA_BYTES - COUNTS_TRANSLATOR_BYTES);
		}
	}
}

GBytes *count_checkpoint_create(struct tally *tally)
{
	struct header header = own_layout;
	header.trace = tally->pool->settings.trace;
	header.start_ns = tally->start_ns;
	header.taken_ns = clock_now_ns();
	struct writer writer = { .tally = tally, .context = ZSTD_createCCtx(), .output = g_byte_array_new() };
	ZSTD_CCtx_setParameter(writer.context, ZSTD_c_compressionLevel, COMPRESSION_LEVEL);
	ZSTD_CCtx_setParameter(writer.context, ZSTD_c_checksumFlag, 1);
	compress_bytes(&writer, &header, sizeof(header), ZSTD_e_continue);
	write_pool(&writer);
	tally->pool->is_being_copied = false;
	write_extent(&writer, 0, NULL, 0);
	g_autoptr(GBytes) profile = profile_serialize(tally->profile);
	uint64_t profile_bytes = g_bytes_get_size(profile);
	compress_bytes(&writer, &profile_bytes, sizeof(profile_bytes), ZSTD_e_continue);
	compress_bytes(&writer, g_bytes_get_data(profile, NULL), profile_bytes, ZSTD_e_end);
	ZSTD_freeCCtx(writer.context);
	return g_byte_array_free_to_bytes(writer.output);
}

bool count_checkpoint_has_magic(const void *bytes, size_t size)
{
	return size >= sizeof(uint32_t) &&
	       memcmp(bytes, &(uint32_t){ ZSTD_MAGICNUMBER }, sizeof(uint32_t)) == 0;
}

struct reader {
	ZSTD_DCtx *context;
	ZSTD_inBuffer input;
	uint64_t budget_bytes;
	bool is_verified; // the frame has ended, with the right checksum
};

static bool decompress_bytes(struct reader *reader, void *out, uint64_t size)
{
	if (size > reader->budget_bytes)
		return false;
	reader->budget_bytes -= size;
	for (ZSTD_outBuffer output = { .dst = out, .size = size }; output.pos < size;) {
		size_t done_before = output.pos + reader->input.pos,
		       result = ZSTD_decompressStream(reader->context, &output, &reader->input);
		if (ZSTD_isError(result) || output.pos + reader->input.pos == done_before)
			return false;
		reader->is_verified = !result;
	}
	return true;
}

static bool read_pool(struct reader *reader, struct counts_pool *pool)
{
	const uint64_t pool_bytes = COUNTS_MAX_AREAS * COUNTS_AREA_BYTES;
	for (struct extent extent; decompress_bytes(reader, &extent, sizeof(extent));) {
		if (!extent.size)
			return true;
		if (extent.size > excess_u64(pool_bytes, extent.pool_offset) ||
		    !decompress_bytes(reader, (char *)pool + extent.pool_offset, extent.size))
			return false;
	}
	return false;
}

static bool read_profile(struct reader *reader, struct profile *profile, struct error *err)
{
	uint64_t size;
	if (!decompress_bytes(reader, &size, sizeof(size)) || size > reader->budget_bytes)
		return error_set(err, "it is damaged");
	g_autofree void *bytes = g_try_malloc(size);
	if (!bytes || !decompress_bytes(reader, bytes, size) || !reader->is_verified)
		return error_set(err, "it is damaged");
	return profile_deserialize(profile, bytes, size, err);
}

// Reads what follows the header: the profile into `earlier`, and the areas into `profile`.
static bool read_areas(struct reader *reader, const struct header *header, struct profile *earlier,
		       struct profile *profile, struct error *err)
{
	struct tally tally;
	struct setup setup = { .trace = header->trace };
	bool is_read = tally_init(&tally, profile, &(struct tally_triggers){}, &setup, err);
	if (is_read && tally.pool->has_no_areas)
		is_read = error_set(
			err, "reading it needs terabytes of address space; lift `ulimit -v` and `ulimit -f`");
	if (is_read && !read_pool(reader, tally.pool))
		is_read = error_set(err, "it is damaged");
	is_read = is_read && read_profile(reader, earlier, err);
	if (is_read)
		tally_read_copied_pool(&tally, header->start_ns, header->taken_ns);
	tally_deinit(&tally);
	return is_read;
}

// A thread that was read in part before the checkpoint has a row among the first `earlier_count`, and one
// after.
static void join_split_threads(struct profile *profile, uint32_t earlier_count)
{
	struct index earlier = {};
	g_autofree uint32_t *new_indexes = g_new(uint32_t, profile->threads.count);
	uint32_t count = 0;
	for (uint32_t i = 0; i < profile->threads.count; i++) {
		struct profile_thread thread = profile->threads.at[i];
		uint32_t index = INDEX_NONE;
		if (i < earlier_count && !thread.part)
			index_set(&earlier, thread.start_ns, thread.tid, i);
		else if (i >= earlier_count)
			index = index_get(&earlier, thread.start_ns, thread.tid);
		if (index == INDEX_NONE || thread.part) {
			profile->threads.at[new_indexes[i] = count++] = thread;
			continue;
		}
		struct profile_thread *first = &profile->threads.at[new_indexes[i] = index];
		VEC_EACH(cost, thread.costs.list)
			VEC_PUSH(first->costs.list, *cost);
		first->end_ns = thread.end_ns;
		VEC_FREE(thread.costs.list);
	}
	profile->threads.count = count;
	VEC_EACH(event, profile->events)
		event->thread = new_indexes[event->thread];
	index_deinit(&earlier);
}

static void combine_parts(struct profile *profile, struct profile *earlier, struct profile *later)
{
	static const char *const shared_facts[] = { "epoch_ns", "stop_ns", "slice_ns", "wall_ns" };
	for (size_t i = 0; i < COUNT_OF(shared_facts); i++)
		profile_fact_set(later, shared_facts[i], "%s", profile_fact(earlier, shared_facts[i]) ?: "0");
	uint32_t earlier_count = earlier->threads.count;
	struct profile_combination combination;
	profile_combination_init(&combination, profile);
	profile_combination_add(&combination, earlier);
	profile_combination_add(&combination, later);
	profile_combination_finish(&combination);
	join_split_threads(profile, earlier_count);
}

static bool read_parts(struct reader *reader, struct profile *earlier, struct profile *later,
		       struct error *err)
{
	struct header header;
	if (!decompress_bytes(reader, &header, sizeof(header)))
		return error_set(err, "it is damaged");
	if (memcmp(header.version, own_layout.version, sizeof(header.version)) != 0 ||
	    header.layout_bytes != own_layout.layout_bytes)
		return error_set(err,
				 "it is an unfinished count that only the Assay which wrote it can merge");
	return read_areas(reader, &header, earlier, later, err);
}

bool count_checkpoint_restore(struct profile *profile, const void *bytes, size_t size, struct error *err)
{
	struct reader reader = { .context = ZSTD_createDCtx(),
				 .input = { .src = bytes, .size = size },
				 .budget_bytes = UNPACKED_BASE_BYTES + UNPACKED_RATIO * size };
	struct profile earlier, later;
	profile_init(&earlier);
	profile_init(&later);
	bool is_read = read_parts(&reader, &earlier, &later, err);
	if (is_read)
		combine_parts(profile, &earlier, &later);
	profile_deinit(&earlier);
	profile_deinit(&later);
	ZSTD_freeDCtx(reader.context);
	return is_read;
}
