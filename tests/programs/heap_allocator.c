// An allocator of a program's own. Each block follows its size, and is never reused.
#include <malloc.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static _Alignas(64) char arena[64 << 20];
static atomic_size_t used;

void *malloc(size_t size)
{
	size_t *block = (size_t *)(arena + atomic_fetch_add(&used, (size + 127) & -64UL) + 64);
	block[-1] = size;
	return block;
}

void *calloc(size_t count, size_t size)
{
	return malloc(count * size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
	return malloc(size);
}

void *realloc(void *block, size_t size)
{
	size_t old_size = block ? ((size_t *)block)[-1] : 0;
	return block ? memcpy(malloc(size), block, old_size < size ? old_size : size) : malloc(size);
}

void free(void *block)
{
	if (block && (size_t)((char *)block - arena) >= sizeof(arena))
		abort();
}
