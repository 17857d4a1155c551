#include "base/index.h"

#include <glib.h>
#include <string.h>
#include <sys/auxv.h>

struct index_slot {
	uint64_t a;
	uint32_t b;
	uint32_t value_plus_one; // 0: empty
};

// Keys come from files. They are hashed with a secret, so that no file can be made whose keys all collide.
static uint64_t secrets[2];

static __attribute__((constructor)) void secrets_draw(void)
{
	memcpy(secrets, (const void *)getauxval(AT_RANDOM), sizeof(secrets));
}

static uint64_t folded_product(uint64_t a, uint64_t b)
{
	unsigned __int128 product = (unsigned __int128)a * b;
	return (uint64_t)product ^ (uint64_t)(product >> 64);
}

static uint64_t pair_hash(uint64_t a, uint64_t b)
{
	return folded_product(folded_product(a ^ secrets[0], b ^ secrets[1]), UINT64_C(0x9e3779b97f4a7c15));
}

unsigned index_text_hash(const void *text)
{
	uint64_t hash = 0, word;
	size_t left = strlen(text);
	const char *at = text;
	for (; left >= sizeof(word); left -= sizeof(word), at += sizeof(word)) {
		memcpy(&word, at, sizeof(word));
		hash = pair_hash(word, hash);
	}
	for (word = 0; left--;)
		word = word << 8 | (uint8_t)at[left];
	return (unsigned)pair_hash(word, hash);
}

static struct index_slot *slot_find(const struct index *index, uint64_t a, uint32_t b)
{
	for (size_t at = pair_hash(a, b);; at++) {
		struct index_slot *slot = &index->slots[at & (index->capacity - 1)];
		if (!slot->value_plus_one || (slot->a == a && slot->b == b))
			return slot;
	}
}

static void grow(struct index *index)
{
	struct index old = *index;
	index->capacity = old.capacity ? old.capacity * 2 : 64;
	index->slots = g_new0(struct index_slot, index->capacity);
	for (size_t i = 0; i < old.capacity; i++)
		if (old.slots[i].value_plus_one)
			*slot_find(index, old.slots[i].a, old.slots[i].b) = old.slots[i];
	g_free(old.slots);
}

static struct index_slot *slot_claim(struct index *index, uint64_t a, uint32_t b, uint32_t value)
{
	if (index->count * 3 >= index->capacity * 2)
		grow(index);
	struct index_slot *slot = slot_find(index, a, b);
	if (!slot->value_plus_one) {
		*slot = (struct index_slot){ a, b, value + 1 };
		index->count++;
	}
	return slot;
}

uint32_t index_get(const struct index *index, uint64_t a, uint32_t b)
{
	return index->count ? slot_find(index, a, b)->value_plus_one - 1 : INDEX_NONE;
}

#undef index_intern
uint32_t index_intern(struct index *index, uint64_t a, uint32_t b, uint32_t value)
{
	return slot_claim(index, a, b, value)->value_plus_one - 1;
}

void index_set(struct index *index, uint64_t a, uint32_t b, uint32_t value)
{
	slot_claim(index, a, b, value)->value_plus_one = value + 1;
}

void index_deinit(struct index *index)
{
	g_free(index->slots);
	*index = (struct index){};
}
