// The few functions of the C library that the compiler, Zydis and the shared sources call.
#include <string.h>

void *memcpy(void *restrict to, const void *restrict from, size_t size)
{
	char *out = to;
	const char *in = from;
	if (size >= 256)
		__asm__ volatile("rep movsb" : "+D"(out), "+S"(in), "+c"(size) : : "memory");
	for (; size >= 8; size -= 8, out += 8, in += 8)
		__builtin_memcpy(out, in, 8);
	while (size--)
		*out++ = *in++;
	return to;
}

void *memmove(void *to, const void *from, size_t size)
{
	char *out = to;
	const char *in = from;
	bool is_forward = out < in;
	size_t done = 0;
	for (unsigned long word; size - done >= sizeof(word); done += sizeof(word)) {
		size_t offset = is_forward ? done : size - done - sizeof(word);
		__builtin_memcpy(&word, in + offset, sizeof(word));
		__builtin_memcpy(out + offset, &word, sizeof(word));
	}
	for (; done < size; done++) {
		size_t offset = is_forward ? done : size - done - 1;
		out[offset] = in[offset];
	}
	return to;
}

// Zydis clears a few hundred bytes for each instruction, where `rep stosb` is slow to start.
void *memset(void *to, int value, size_t size)
{
	char *out = to;
	unsigned long word = (unsigned char)value * 0x0101010101010101UL,
		      words[4] = { word, word, word, word };
	for (; size >= sizeof(words); size -= sizeof(words), out += sizeof(words))
		__builtin_memcpy(out, words, sizeof(words));
	for (; size >= 8; size -= 8, out += 8)
		__builtin_memcpy(out, &word, 8);
	while (size--)
		*out++ = (char)value;
	return to;
}

int memcmp(const void *first, const void *second, size_t size)
{
	for (const unsigned char *a = first, *b = second; size--; a++, b++)
		if (*a != *b)
			return *a - *b;
	return 0;
}

size_t strnlen(const char *text, size_t limit)
{
	size_t length = 0;
	while (length < limit && text[length])
		length++;
	return length;
}

size_t strlen(const char *text)
{
	return strnlen(text, (size_t)-1 / 2);
}

int strncmp(const char *a, const char *b, size_t limit)
{
	size_t length = strnlen(a, limit);
	return memcmp(a, b, length + (length < limit));
}

int strcmp(const char *a, const char *b)
{
	return memcmp(a, b, strlen(a) + 1);
}
