// usage: heap_calls bad|good
// Calls each checked function of the C library on a block that is a little too short for it, or just long
// enough. Prints each function's name and what it returned.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>
#include <sys/uio.h>
#include <unistd.h>
#include <wchar.h>

#define SIZE 16
#define TEXT "aaaaaaaaaaaaaaa"
#define PIECE(start) &(struct iovec){ start, SIZE }, 1

static char other[2 * SIZE];

// It holds as much of TEXT as fits.
static char *block_make(size_t size)
{
	return memcpy(malloc(size), TEXT, size);
}

static long freed(char *copy)
{
	long first = (unsigned char)*copy;
	free(copy);
	return first;
}

// A block has the call's line in its stack, so no two errors are alike.
#define CALL(name, result) \
	do { \
		char *p = block_make(size); \
		wchar_t *w = (wchar_t *)p; \
		(void)w; \
		printf("%s %ld\n", #name, (long)(result)); \
		free(p); \
	} while (0)

int main(int argc, char **argv)
{
	size_t size = strcmp(argv[1], "bad") == 0 ? SIZE - 4 : SIZE;
	int zeros = open("/dev/zero", O_RDWR), pair[2];
	FILE *file = fopen("/dev/zero", "r+");
	socketpair(AF_UNIX, SOCK_STREAM, 0, pair);
	CALL(memcpy, (char *)memcpy(other, p, SIZE) - other);
	CALL(memmove, (char *)memmove(p, other, SIZE) - p);
	CALL(mempcpy, (char *)mempcpy(p, other, SIZE) - p);
	CALL(memccpy, (char *)memccpy(p, TEXT, 0, 99) - p);
	CALL(memset, (char *)memset(p, 1, SIZE) - p);
	CALL(bzero, (bzero(p, SIZE), *p));
	CALL(explicit_bzero, (explicit_bzero(p, SIZE), *p));
	CALL(memcmp, memcmp(p, TEXT, SIZE));
	CALL(memchr, !memchr(p, 'z', SIZE));
	CALL(memrchr, (char *)memrchr(p, 'a', SIZE) - p);
	CALL(rawmemchr, (char *)rawmemchr(p, 0) - p);
	CALL(memmem, !memmem(p, SIZE, "z", 1));
	CALL(strcpy, strcpy(p, TEXT) - p);
	CALL(stpcpy, stpcpy(p, TEXT) - p);
	CALL(strncpy, strncpy(p, "b", SIZE)[1]);
	CALL(stpncpy, stpncpy(p, "b", SIZE) - p);
	CALL(strcat, (*p = 0, strcat(p, TEXT) - p));
	CALL(strncat, (*p = 0, strncat(p, TEXT "b", SIZE - 1)[SIZE - 2]));
	CALL(strlen, strlen(p));
	CALL(strnlen, strnlen(p, SIZE));
	CALL(strcmp, strcmp(p, TEXT));
	CALL(strncmp, strncmp(TEXT, p, SIZE));
	CALL(strcasecmp, strcasecmp(p, "AAAAAAAAAAAAAAA"));
	CALL(strncasecmp, strncasecmp(TEXT, p, SIZE));
	CALL(strcoll, strcoll(p, TEXT));
	CALL(strchr, !strchr(p, 'z'));
	CALL(strrchr, strrchr(p, 'a') - p);
	CALL(strchrnul, strchrnul(p, 'z') - p);
	CALL(strstr, !strstr(p, "z"));
	CALL(strcasestr, strcasestr(TEXT, p) != NULL);
	CALL(strpbrk, !strpbrk(p, "yz"));
	CALL(strspn, strspn(p, "a"));
	CALL(strcspn, strcspn(p, "z"));
	CALL(strdup, freed(strdup(p)));
	CALL(strndup, freed(strndup(p, SIZE)));
	CALL(wmemcpy, wmemcpy(w, L"abc", 4)[1]);
	CALL(wmemmove, wmemmove(w, L"abc", 4)[2]);
	CALL(wmemset, wmemset(w, L'b', 4)[0]);
	CALL(wcscpy, wcscpy(w, L"abc")[0]);
	CALL(wcslen, (size < SIZE || (w[3] = 0), wcslen(w)));
	CALL(read, read(zeros, p, SIZE));
	CALL(pread, pread(zeros, p, SIZE, 0));
	CALL(fread, fread(p, 4, 4, file));
	CALL(write, write(zeros, p, SIZE));
	CALL(pwrite, pwrite(zeros, p, SIZE, 0));
	CALL(fwrite, fwrite(p, 4, 4, file));
	CALL(process_vm_readv, process_vm_readv(getpid(), PIECE(p), PIECE(other), 0));
	CALL(process_vm_writev, process_vm_writev(getpid(), PIECE(p), PIECE(other), 0));
	CALL(send, send(pair[0], p, SIZE, 0));
	CALL(recv, (send(pair[0], TEXT, SIZE, 0), recv(pair[1], p, SIZE, 0)));
	return 0;
}
