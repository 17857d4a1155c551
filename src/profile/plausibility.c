// These lists describe one release, so they never grow.
#include "profile/plausibility.h"

#include <string.h>

#include "base/util.h"
#include "profile/schema.h"

// Each list has its words between spaces.
static const char numeric_keys[] =
	"complete exit_code signal cpus host_cpus vector_bits epoch_ns began_ns wall_ns start_ns stop_ns slice_ns "
	"tick_ns first_interval_ns last_interval_ns stacks whole_stacks ranks chunks timed_chunks "
	"memory_limit_bytes memory_used_bytes alignment quarantine_bytes embeds_source";

// A column may have other words too, but none that differs from one of these in a single bit.
static const struct {
	const char *table, *column, *words;
} vocabularies[] = {
	{ "facts", "key", numeric_keys },
	{ "facts", "key",
	  "kind command host started architecture wanted_ranks missing_ranks clock sampled_from events cpu level "
	  "guard guard_at start_at has_start has_guarded_line job mpi_abi" },
	{ "files", "state", "found newer missing unreadable outside too_large unread" },
	// Without the events that a user could spell in another case.
	{ "metrics", "name",
	  "compute syscall page_fault openmp_spin openmp_wait mpi_busy mpi_wait mpi_ready io lock sleep join idle ready other_wait "
	  "calls spin_instructions stall_cycles read_bytes written_bytes page_faults "
	  "context_switches resident_bytes allocations allocated_bytes peak_bytes leaked_bytes heap_bytes" },
	{ "metrics", "unit", "ns bytes count" },
	{ "metrics", "method", "exact sampled modelled" },
	{ "ranks", "state", "complete cut-short killed no-room" },
	{ "threads", "role", "main openmp thread" },
	{ "events", "kind", "crash stack-overflow" },
	{ "heap_processes", "state",
	  "checked replaced unfinished no-leak-search never-started own-allocator not-entered" },
};

static bool differs_in_one_bit(const char *text, const char *word)
{
	if (strlen(text) != strlen(word))
		return false;
	int bit_count = 0;
	for (; *word; text++, word++)
		bit_count += __builtin_popcount((unsigned char)(*text ^ *word));
	return bit_count == 1;
}

static bool is_corrupted_word(const char *text, char **words)
{
	for (; *words; words++)
		if (differs_in_one_bit(text, *words))
			return true;
	return false;
}

static bool has_corrupted_word(const struct profile *profile, const struct schema_table *table,
			       const struct schema_column *column, const char *vocabulary)
{
	const struct schema_rows *rows = schema_rows_of(profile, table);
	g_auto(GStrv) words = g_strsplit(vocabulary, " ", 0);
	for (uint32_t id = 0; id < rows->count; id++)
		if (is_corrupted_word(*(const char **)(rows->at + id * table->row_size + column->offset),
				      words))
			return true;
	return false;
}

static bool is_column_plausible(const struct profile *profile, const struct schema_table *table,
				const struct schema_column *column)
{
	for (size_t i = 0; i < COUNT_OF(vocabularies); i++)
		if (strcmp(vocabularies[i].table, table->name) == 0 &&
		    strcmp(vocabularies[i].column, column->name) == 0 &&
		    has_corrupted_word(profile, table, column, vocabularies[i].words))
			return false;
	return true;
}

static bool is_metadata_plausible(const struct profile *profile)
{
	g_auto(GStrv) keys = g_strsplit(numeric_keys, " ", 0);
	for (char **key = keys; *key; key++) {
		const char *value = profile_fact(profile, *key) ?: "";
		if (value[strspn(value, G_CSET_DIGITS)])
			return false;
	}
	g_auto(GStrv) kinds = g_strsplit("profile count memory heap", " ", 0);
	return profile_fact_number(profile, "complete") <= 1 &&
	       !is_corrupted_word(profile_fact(profile, "kind"), kinds);
}

const char *profile_find_implausible_table(const struct profile *profile)
{
	for (const struct schema_table *table = schema_tables; table->name; table++)
		for (const struct schema_column *column = table->columns; column->name; column++)
			if (!is_column_plausible(profile, table, column))
				return table->name;
	return is_metadata_plausible(profile) ? NULL : "facts";
}
