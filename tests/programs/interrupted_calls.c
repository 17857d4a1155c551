// System calls that a ptrace stop or the sampling signal could shorten or prolong. Each mode exits with 0 if
// every call behaved as it does natively.
#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/io_uring.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <sys/sendfile.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "work.h"

#define TRANSFER_BYTES (3 << 20)
#define TIMEOUT_MS 150

static uint32_t pattern[TRANSFER_BYTES / sizeof(uint32_t)], received[TRANSFER_BYTES / sizeof(uint32_t)];

static void fill_pattern(void)
{
	for (size_t i = 0; i < sizeof(pattern) / sizeof(*pattern); i++)
		pattern[i] = (uint32_t)i;
}

static void split_buffer(void *buffer, struct iovec parts[4])
{
	char *bytes = buffer;
	parts[0] = (struct iovec){ bytes, 1000001 };
	parts[1] = (struct iovec){ bytes + 1000001, 0 };
	parts[2] = (struct iovec){ bytes + 1000001, 7 };
	parts[3] = (struct iovec){ bytes + 1000008, TRANSFER_BYTES - 1000008 };
}

// Checks that the stream is `pattern` again and again.
static void receive_patterns(int fd)
{
	struct iovec parts[4];
	split_buffer(received, parts);
	for (int round = 0;; round++) {
		memset(received, 0, sizeof(received));
		ssize_t size = round % 2 ? recv(fd, received, sizeof(received), MSG_WAITALL)
					 : recvmsg(fd, &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 4 },
						   MSG_WAITALL);
		if (!size)
			return;
		CHECK(size == TRANSFER_BYTES && memcmp(received, pattern, TRANSFER_BYTES) == 0);
	}
}

static void transfers(void)
{
	int sockets[2], status, zero_fd = open("/dev/zero", O_RDONLY), file_fd = memfd_create("pattern", 0);
	fill_pattern();
	CHECK(write(file_fd, pattern, sizeof(pattern)) == TRANSFER_BYTES);
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
	if (fork() == 0) {
		close(sockets[0]);
		receive_patterns(sockets[1]);
		_exit(0);
	}
	close(sockets[1]);
	struct iovec parts[4], zero_parts[4];
	split_buffer(pattern, parts);
	split_buffer(received, zero_parts);
	FOR_CPU(0.3)
	{
		CHECK(writev(sockets[0], parts, 4) == TRANSFER_BYTES);
		CHECK(sendmsg(sockets[0], &(struct msghdr){ .msg_iov = parts, .msg_iovlen = 4 }, 0) ==
		      TRANSFER_BYTES);
		CHECK(sendfile(sockets[0], file_fd, &(off_t){ 0 }, TRANSFER_BYTES) == TRANSFER_BYTES);
		CHECK(readv(zero_fd, zero_parts, 4) == TRANSFER_BYTES);
	}
	close(sockets[0]);
	CHECK(wait(&status) > 0 && status == 0);
}

struct ring {
	int fd;
	struct io_uring_params parameters;
	char *queues;
	struct io_uring_sqe *entries;
};

static struct ring create_ring(void)
{
	struct ring ring = {};
	ring.fd = (int)syscall(SYS_io_uring_setup, 1, &ring.parameters);
	CHECK(ring.fd >= 0);
	ring.queues = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring.fd, IORING_OFF_SQ_RING);
	ring.entries = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring.fd, IORING_OFF_SQES);
	return ring;
}

static _Atomic unsigned *get_ring_field(const struct ring *ring, unsigned offset)
{
	return (_Atomic unsigned *)(ring->queues + offset);
}

// Submission and wait are one call in even rounds, and two in odd ones.
static void io_uring_waits(void)
{
	struct ring ring = create_ring();
	struct __kernel_timespec delay = { .tv_nsec = 50000 };
	for (unsigned round = 0; CPU() < 0.3; round++) {
		*ring.entries = (struct io_uring_sqe){ .opcode = IORING_OP_TIMEOUT,
						       .addr = (uintptr_t)&delay,
						       .len = 1 };
		*get_ring_field(&ring, ring.parameters.sq_off.tail) = round + 1;
		if (round % 2)
			CHECK(syscall(SYS_io_uring_enter, ring.fd, 1, 0, 0, NULL, 0) == 1);
		long count = round % 2 ? 0 : 1;
		CHECK(syscall(SYS_io_uring_enter, ring.fd, count, 1, IORING_ENTER_GETEVENTS, NULL, 0) ==
		      count);
		CHECK(*get_ring_field(&ring, ring.parameters.cq_off.tail) == round + 1);
		*get_ring_field(&ring, ring.parameters.cq_off.head) = round + 1;
	}
}

static const struct timespec timeout = { .tv_nsec = TIMEOUT_MS * 1000000 };

static int wait_for_signal(void)
{
	sigset_t none;
	sigemptyset(&none);
	return sigtimedwait(&none, NULL, &timeout) < 0 && errno == EAGAIN;
}

static int wait_for_semaphore(void)
{
	int id = semget(IPC_PRIVATE, 1, 0600);
	int has_timed_out =
		semtimedop(id, &(struct sembuf){ .sem_op = -1 }, 1, &timeout) < 0 && errno == EAGAIN;
	semctl(id, 0, IPC_RMID);
	return has_timed_out;
}

static int wait_for_epoll(void)
{
	return syscall(SYS_epoll_pwait2, epoll_create1(0), &(struct epoll_event){}, 1, &timeout, NULL, 0) ==
	       0;
}

static int wait_for_aio(void)
{
	aio_context_t context = 0;
	return syscall(SYS_io_setup, 1, &context) == 0 &&
	       syscall(SYS_io_getevents, context, 1, 1, &(struct io_event){}, &timeout) == 0;
}

static int wait_for_io_uring(void)
{
	struct io_uring_getevents_arg wait = { .ts = (uintptr_t)&timeout };
	return syscall(SYS_io_uring_enter, create_ring().fd, 0, 1,
		       IORING_ENTER_GETEVENTS | IORING_ENTER_EXT_ARG, &wait, sizeof(wait)) < 0 &&
	       errno == ETIME;
}

static int create_idle_socket(int timeout_option)
{
	int sockets[2];
	struct timeval time = { .tv_usec = TIMEOUT_MS * 1000 };
	CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets) == 0);
	CHECK(setsockopt(sockets[0], SOL_SOCKET, timeout_option, &time, sizeof(time)) == 0);
	return sockets[0];
}

static int wait_for_receive(void)
{
	return read(create_idle_socket(SO_RCVTIMEO), received, 1) < 0 && errno == EAGAIN;
}

static int wait_for_send(void)
{
	ssize_t size = write(create_idle_socket(SO_SNDTIMEO), pattern, sizeof(pattern));
	return size > 0 && size < TRANSFER_BYTES;
}

// Ignored signals arrive until the program ends, so a timeout that started again at each would never expire.
static void timeouts(void)
{
	int (*const waits[])(void) = { wait_for_signal,	  wait_for_semaphore, wait_for_epoll, wait_for_aio,
				       wait_for_io_uring, wait_for_receive,   wait_for_send };
	pid_t parent = getpid(), child = fork();
	while (!child && kill(parent, SIGWINCH) == 0)
		usleep(10000);
	if (!child)
		_exit(0);
	alarm(60);
	for (size_t i = 0; i < sizeof(waits) / sizeof(*waits); i++) {
		double start_s = WALL();
		CHECK(waits[i]() && WALL() - start_s >= (TIMEOUT_MS - 10) / 1000.0); // sockets count in ticks
	}
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
}

// One ignored signal arrives halfway. The call must end nearer to its own deadline than to a restarted one.
static void late_signal(void)
{
	sigset_t none;
	sigemptyset(&none);
	pid_t child = fork();
	if (!child)
		_exit(usleep(1000000));
	double start_s = WALL();
	CHECK(sigtimedwait(&none, NULL, &(struct timespec){ .tv_sec = 1, .tv_nsec = 500000000 }) < 0 &&
	      errno == EAGAIN);
	CHECK(WALL() - start_s >= 1.5 && WALL() - start_s < 2.4);
}

MAIN_OF_MODES(MODE(transfers), MODE(io_uring_waits), MODE(timeouts), MODE(late_signal))
