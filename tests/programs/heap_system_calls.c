// Passes heap blocks to system calls, and prints each call's name and whether it failed with EFAULT.
// usage: heap_system_calls valid|short|freed
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const char *mode;
static void *block;

// A block that should have `size` bytes, a multiple of 16, which start with `contents`.
static void *make_buffer(size_t size, const void *contents, size_t content_bytes)
{
	size_t actual_size = strcmp(mode, "short") == 0 ? size - 16 : size;
	block = calloc(1, actual_size); // NOLINT(*.UnixAPI): every access overruns a block of 0 bytes
	memcpy(block, contents, content_bytes < actual_size ? content_bytes : actual_size);
	if (strcmp(mode, "freed") == 0)
		free(block);
	return block;
}

#define BUFFER(size) make_buffer(size, "", 0)
#define PATH() make_buffer(32, "/../../../../../../../dev/null", 31)
#define CALL(name, ...) \
	do { \
		errno = 0; \
		[[maybe_unused]] auto result = name(__VA_ARGS__); \
		printf("%s %s\n", #name, errno == EFAULT ? "EFAULT" : "ok"); \
		if (strcmp(mode, "freed") != 0) \
			free(block); \
	} while (0)

int main(int argc, char **argv)
{
	mode = argv[1];
	char bytes[64] = "";
	int zero_fd = open("/dev/zero", O_RDWR), file_fd = open("scratch", O_RDWR | O_CREAT, 0600),
	    sockets[2];
	int epoll_fd = epoll_create1(0);
	socketpair(AF_UNIX, SOCK_DGRAM, 0, sockets);
	for (int i = 0; i < 3; i++) {
		send(sockets[1], bytes, sizeof(bytes), 0);
		epoll_ctl(epoll_fd, EPOLL_CTL_ADD, dup(sockets[1]), &(struct epoll_event){ EPOLLOUT });
	}
	symlink("a-target-of-more-than-16-bytes", "link");
	FILE *stream = fopen("/dev/zero", "r");
	setbuf(stream, NULL);
	struct iovec pieces[2] = { { bytes, 8 }, { NULL, 64 } };
	struct mmsghdr message = { { .msg_iov = pieces + 1, .msg_iovlen = 1 } };

	CALL(read, zero_fd, BUFFER(64), 64);
	CALL(write, file_fd, BUFFER(64), 64);
	CALL(readv, zero_fd, (pieces[1].iov_base = BUFFER(64), pieces), 2);
	CALL(pwritev, file_fd, (pieces[1].iov_base = BUFFER(64), pieces), 2, 0);
	CALL(fread_unlocked, BUFFER(64), 1, 64, stream);
	CALL(recvfrom, sockets[0], BUFFER(64), 64, 0, NULL, NULL);
	CALL(recvmsg, sockets[0], (pieces[1].iov_base = BUFFER(64), &message.msg_hdr), 0);
	CALL(recvmmsg, sockets[0], (pieces[1].iov_base = BUFFER(64), &message), 1, 0, NULL);
	CALL(sendmsg, sockets[0], (pieces[1].iov_base = BUFFER(64), &message.msg_hdr), 0);
	CALL(sendto, sockets[0], BUFFER(64), 64, 0, NULL, 0);
	CALL(getrandom, BUFFER(64), 64, 0);
	CALL(fstat, file_fd, BUFFER(sizeof(struct stat)));
	CALL(getrusage, RUSAGE_SELF, BUFFER(sizeof(struct rusage)));
	CALL(uname, BUFFER(400));
	CALL(poll, BUFFER(32), 4, 0);
	CALL(epoll_wait, epoll_fd, BUFFER(48), 4, 0);
	CALL(readlink, "link", BUFFER(32), 32);
	CALL(getdents64, open("/", O_RDONLY), BUFFER(32), 32);
	CALL(clock_gettime, CLOCK_PROCESS_CPUTIME_ID, BUFFER(16));
	CALL(sigprocmask, SIG_BLOCK, NULL, BUFFER(16));
	CALL(prlimit, 0, RLIMIT_CORE, NULL, BUFFER(16));
	CALL(open, PATH(), O_RDONLY);
	CALL(access, PATH(), R_OK);
	CALL(fopen, PATH(), "r");
	CALL(posix_spawn, NULL, "/bin/true", NULL, NULL, (char *[]){ "true", PATH(), NULL }, environ);
	wait(NULL);
	// The kernel alone knows how much of these it accesses, so they do fail at a guard.
	chdir("/proc/sys/kernel/random");
	CALL(getcwd, BUFFER(32), 32);
	CALL(ioctl, sockets[0], FIONREAD, BUFFER(16));
	CALL(syscall, SYS_getrusage, RUSAGE_SELF, BUFFER(sizeof(struct rusage)));
	CALL(syscall, SYS_times, BUFFER(32));
	return 0;
}
