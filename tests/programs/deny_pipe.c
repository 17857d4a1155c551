// A preloaded library under which no pipe can be made, as at the limit of open files.
#include <errno.h>

int pipe2(int fds[2], int flags)
{
	errno = EMFILE;
	return -1;
}
