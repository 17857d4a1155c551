// A hash table from a pair of numbers to an array index, for the tables that hold millions of rows.
// All zeros is an empty one.
#pragma once

#include <stddef.h>
#include <stdint.h>

#define INDEX_NONE UINT32_MAX

struct index {
	struct index_slot *slots;
	size_t count, capacity;
};

// The value stored for the key, or INDEX_NONE.
uint32_t index_get(const struct index *index, uint64_t a, uint32_t b);
// The value stored for the key. If there is none, stores and returns `value`.
uint32_t index_intern(struct index *index, uint64_t a, uint32_t b, uint32_t value);
#ifdef __clang_analyzer__
// Shows the analyzer that an empty index returns `value`, so that the caller appends a row before it reads
// one.
static inline uint32_t index_intern_model(struct index *index, uint64_t a, uint32_t b, uint32_t value)
{
	bool is_empty = index->count == 0;
	uint32_t stored_value = index_intern(index, a, b, value);
	return is_empty ? value : stored_value;
}
#define index_intern(...) index_intern_model(__VA_ARGS__)
#endif
// Stores `value` for the key, in place of any other.
void index_set(struct index *index, uint64_t a, uint32_t b, uint32_t value);
void index_deinit(struct index *index);

// For a GHashTable of names from a file. With g_str_hash(), it is easy to write many that collide. The order
// of such a table differs from run to run.
unsigned index_text_hash(const void *text);
