#include "unwind/cfi_cache.h"

#define MAX_PAGES 1024
#define BUCKET_BITS 11
#define BUCKET_COUNT (1U << BUCKET_BITS)

static_assert(BUCKET_COUNT > MAX_PAGES, "a probe sequence must end at an empty bucket");

// Open addressing. A bucket holds a page's index plus 1, and is set after the page and its key are written.
static _Atomic uint16_t buckets[BUCKET_COUNT];
static _Atomic uint32_t page_count;
static uint64_t keys[MAX_PAGES];
static uint8_t pages[MAX_PAGES][PAGE_BYTES];

// Returns the copy of the page at `page_address`, or NULL if it is unreadable or the cache is full.
static const uint8_t *get_page(struct cfi_cache_view *view, uint64_t page_address)
{
	// Module ids are not reused, so a later library at the same address has other keys.
	uint64_t key = (uint64_t)view->module->id << 32 |
		       (page_address / PAGE_BYTES - view->module->cfi_start / PAGE_BYTES);
	uint64_t bucket = key * UINT64_C(0x9e3779b97f4a7c15) >> (64 - BUCKET_BITS);
	for (uint16_t entry; (entry = buckets[bucket]); bucket = (bucket + 1) % BUCKET_COUNT)
		if (keys[entry - 1] == key)
			return pages[entry - 1];
	if (page_count >= MAX_PAGES)
		return NULL;
	uint32_t index = page_count++;
	if (index >= MAX_PAGES)
		return NULL;
	if (!memory_copy_local(view->source, page_address, pages[index], PAGE_BYTES)) {
		atomic_compare_exchange_strong(&page_count, &(uint32_t){ index + 1 }, index);
		return NULL;
	}
	keys[index] = key;
	while (!atomic_compare_exchange_strong(&buckets[bucket], &(uint16_t){ 0 }, (uint16_t)(index + 1)))
		bucket = (bucket + 1) % BUCKET_COUNT;
	return pages[index];
}

static const void *get_view(struct memory *memory, uint64_t address, size_t size)
{
	struct cfi_cache_view *view = (struct cfi_cache_view *)memory;
	uint64_t offset = address % PAGE_BYTES;
	bool is_cacheable =
		address - view->module->cfi_start < view->module->cfi_size && offset + size <= PAGE_BYTES;
	const uint8_t *page = is_cacheable ? get_page(view, address - offset) : NULL;
	return page ? page + offset : memory_view(&view->source->memory, address, size);
}

struct memory *cfi_cache_view_init(struct cfi_cache_view *view, struct memory_own *source,
				   const struct unwind_module *module)
{
	*view = (struct cfi_cache_view){ .memory = { .view = get_view }, .source = source, .module = module };
	return &view->memory;
}
