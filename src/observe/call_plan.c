#include "observe/call_plan.h"

#include <fcntl.h>
#include <glib.h>
#include <limits.h>
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>

#define MAX_TRANSFER_BYTES 0x7ffff000 // of one call
#define MEMORY_DEVICE_MAJOR 1	      // /dev/zero, /dev/urandom and the like
#define MAX_TIMEOUT_S (INT64_C(1) << 32)
// Newer than the oldest headers that Assay builds with.
#define URING_ENTER_ABS_TIMER (1U << 5)
#define URING_ENTER_EXT_ARG_REG (1U << 6)

// How a call describes its data.
enum layout {
	LAYOUT_BUFFER,	 // a pointer, then a size
	LAYOUT_SIZE,	 // a size alone: the kernel advances the offsets
	LAYOUT_IOVEC,	 // an array of struct iovec, then its length
	LAYOUT_MSGHDR,	 // a struct msghdr
	LAYOUT_MMSGHDR,	 // an array of struct mmsghdr, then its length
	LAYOUT_EVENTS,	 // the minimum, the maximum, then an array of struct io_event
	LAYOUT_IO_URING, // submissions, whose count is the result even if the wait for completions ends early
};

// When a short result is due to the stop. Otherwise another call could block where the first had returned.
enum condition {
	WHEN_ALWAYS,
	WHEN_NOT_REGULAR_FILE, // a file's short write is real, and another would raise SIGXFSZ
	WHEN_NOT_PIPE,
	WHEN_MEMORY_DEVICE,
	WHEN_WAITALL,
	WHEN_NOT_WAITFORONE,
	WHEN_FROM_PIPE,
};

struct call_transfer {
	int64_t number;
	enum layout layout;
	int index; // of the first argument that the layout names
	enum condition condition;
	int flags_index;      // 0 if the call has no flags
	uint64_t added_flags; // for the further calls
};

static const struct call_transfer transfers[] = {
	{ SYS_write, LAYOUT_BUFFER, 1, WHEN_NOT_REGULAR_FILE },
	{ SYS_writev, LAYOUT_IOVEC, 1, WHEN_NOT_REGULAR_FILE },
	{ SYS_pwritev2, LAYOUT_IOVEC, 1, WHEN_NOT_REGULAR_FILE },
	{ SYS_sendto, LAYOUT_BUFFER, 1, WHEN_ALWAYS, 3, MSG_NOSIGNAL },
	{ SYS_sendmsg, LAYOUT_MSGHDR, 1, WHEN_ALWAYS, 2, MSG_NOSIGNAL },
	{ SYS_sendmmsg, LAYOUT_MMSGHDR, 1, WHEN_ALWAYS, 3, MSG_NOSIGNAL },
	{ SYS_read, LAYOUT_BUFFER, 1, WHEN_MEMORY_DEVICE },
	{ SYS_pread64, LAYOUT_BUFFER, 1, WHEN_MEMORY_DEVICE },
	{ SYS_readv, LAYOUT_IOVEC, 1, WHEN_MEMORY_DEVICE },
	{ SYS_preadv, LAYOUT_IOVEC, 1, WHEN_MEMORY_DEVICE },
	{ SYS_preadv2, LAYOUT_IOVEC, 1, WHEN_MEMORY_DEVICE },
	{ SYS_getrandom, LAYOUT_BUFFER, 0, WHEN_ALWAYS },
	{ SYS_recvfrom, LAYOUT_BUFFER, 1, WHEN_WAITALL, 3 },
	{ SYS_recvmsg, LAYOUT_MSGHDR, 1, WHEN_WAITALL, 2 },
	{ SYS_recvmmsg, LAYOUT_MMSGHDR, 1, WHEN_NOT_WAITFORONE, 3 },
	{ SYS_sendfile, LAYOUT_SIZE, 3, WHEN_NOT_PIPE },
	{ SYS_copy_file_range, LAYOUT_SIZE, 4, WHEN_ALWAYS },
	{ SYS_splice, LAYOUT_SIZE, 4, WHEN_FROM_PIPE, 5, SPLICE_F_NONBLOCK },
	{ SYS_io_getevents, LAYOUT_EVENTS, 1, WHEN_ALWAYS },
	{ SYS_io_pgetevents, LAYOUT_EVENTS, 1, WHEN_ALWAYS },
	{ SYS_io_uring_enter, LAYOUT_IO_URING, 1, WHEN_ALWAYS },
};

enum timeout_source {
	TIMEOUT_MILLISECONDS,
	TIMEOUT_TIMESPEC,
	TIMEOUT_RECEIVE, // of the socket at `index`
	TIMEOUT_SEND,
	TIMEOUT_IO_URING,
};

// The calls whose relative timeout would start again if they were simply repeated.
static const struct call_timeout {
	int64_t number;
	enum timeout_source source;
	int index; // of the argument
	int error; // when it expires
} timeouts[] = {
	{ SYS_epoll_wait, TIMEOUT_MILLISECONDS, 3, 0 },
	{ SYS_epoll_pwait, TIMEOUT_MILLISECONDS, 3, 0 },
	{ SYS_epoll_pwait2, TIMEOUT_TIMESPEC, 3, 0 },
	{ SYS_rt_sigtimedwait, TIMEOUT_TIMESPEC, 2, EAGAIN },
	{ SYS_semtimedop, TIMEOUT_TIMESPEC, 3, EAGAIN },
	{ SYS_io_getevents, TIMEOUT_TIMESPEC, 4, 0 },
	{ SYS_io_pgetevents, TIMEOUT_TIMESPEC, 4, 0 },
	{ SYS_io_uring_enter, TIMEOUT_IO_URING, 4, ETIME },
	{ SYS_read, TIMEOUT_RECEIVE, 0, EAGAIN },
	{ SYS_readv, TIMEOUT_RECEIVE, 0, EAGAIN },
	{ SYS_recvfrom, TIMEOUT_RECEIVE, 0, EAGAIN },
	{ SYS_recvmsg, TIMEOUT_RECEIVE, 0, EAGAIN },
	{ SYS_accept, TIMEOUT_RECEIVE, 0, EAGAIN },
	{ SYS_accept4, TIMEOUT_RECEIVE, 0, EAGAIN },
	{ SYS_recvmmsg, TIMEOUT_RECEIVE, 0, EAGAIN },
	{ SYS_write, TIMEOUT_SEND, 0, EAGAIN },
	{ SYS_writev, TIMEOUT_SEND, 0, EAGAIN },
	{ SYS_sendto, TIMEOUT_SEND, 0, EAGAIN },
	{ SYS_sendmsg, TIMEOUT_SEND, 0, EAGAIN },
	{ SYS_sendmmsg, TIMEOUT_SEND, 0, EAGAIN },
	{ SYS_sendfile, TIMEOUT_SEND, 0, EAGAIN },
	{ SYS_connect, TIMEOUT_SEND, 0, EINPROGRESS },
	// The kernel resumes these by restart_syscall(2), which a seccomp filter may forbid.
	{ SYS_poll, TIMEOUT_MILLISECONDS, 2, 0 },
	{ SYS_nanosleep, TIMEOUT_TIMESPEC, 0, 0 },
	{ SYS_clock_nanosleep, TIMEOUT_TIMESPEC, 2, 0 },
	{ SYS_futex, TIMEOUT_TIMESPEC, 3, ETIMEDOUT },
};

static bool read_memory(const struct call_plan *plan, uint64_t address, void *out, size_t size)
{
	AUTO_CLOSE int fd = openat(plan->task_fd, "mem", O_RDONLY | O_CLOEXEC);
	return pread(fd, out, size, (off_t)address) == (ssize_t)size;
}

// Returns the type and device of the descriptor in argument `index`, or zeros.
static struct stat stat_argument(const struct call_plan *plan, int index)
{
	g_autofree char *name = g_strdup_printf("fd/%d", (int)plan->call.argument[index]);
	struct stat file;
	return fstatat(plan->task_fd, name, &file, 0) == 0 ? file : (struct stat){};
}

// Leaves `out` unchanged unless the call's first argument is a socket.
static void get_socket_option(const struct call_plan *plan, int option, void *out, socklen_t size)
{
	if (!S_ISSOCK(stat_argument(plan, 0).st_mode))
		return;
	AUTO_CLOSE int process_fd = (int)syscall(SYS_pidfd_open, plan->pid, 0);
	AUTO_CLOSE int fd = (int)syscall(SYS_pidfd_getfd, process_fd, (int)plan->call.argument[0], 0);
	getsockopt(fd, SOL_SOCKET, option, out, &size);
}

static int get_socket_int(const struct call_plan *plan, int option)
{
	int value = 0;
	get_socket_option(plan, option, &value, sizeof(value));
	return value;
}

static bool is_condition_met(const struct call_plan *plan, const struct call_transfer *transfer)
{
	uint64_t flags = plan->call.argument[transfer->flags_index];
	switch (transfer->condition) {
	case WHEN_NOT_REGULAR_FILE:
		return !S_ISREG(stat_argument(plan, 0).st_mode);
	case WHEN_NOT_PIPE:
		return !S_ISFIFO(stat_argument(plan, 0).st_mode);
	case WHEN_FROM_PIPE:
		return S_ISFIFO(stat_argument(plan, 0).st_mode) && !S_ISFIFO(stat_argument(plan, 2).st_mode);
	case WHEN_MEMORY_DEVICE:
		struct stat file = stat_argument(plan, 0);
		return S_ISCHR(file.st_mode) && major(file.st_rdev) == MEMORY_DEVICE_MAJOR;
	case WHEN_WAITALL:
		return (flags & (MSG_WAITALL | MSG_PEEK | MSG_OOB)) == MSG_WAITALL &&
		       get_socket_int(plan, SO_TYPE) == SOCK_STREAM;
	case WHEN_NOT_WAITFORONE:
		return !(flags & MSG_WAITFORONE);
	default:
		return true;
	}
}

static uint64_t read_timespec_ns(const struct call_plan *plan, uint64_t address)
{
	struct timespec time;
	return read_memory(plan, address, &time, sizeof(time)) && time.tv_sec < MAX_TIMEOUT_S
		       ? timespec_to_ns(time)
		       : 0;
}

static uint64_t get_timeout_ns(const struct call_plan *plan, const struct call_timeout *timeout)
{
	const struct arch_syscall *call = &plan->call;
	uint64_t argument = call->argument[timeout->index];
	switch (timeout->source) {
	case TIMEOUT_MILLISECONDS:
		return (uint64_t)MAX((int)argument, 0) * NS_PER_MS;
	case TIMEOUT_TIMESPEC:
		bool is_absolute = (call->number == SYS_futex &&
				    ((int)call->argument[1] & FUTEX_CMD_MASK) != FUTEX_WAIT) ||
				   (call->number == SYS_clock_nanosleep && call->argument[1] & TIMER_ABSTIME);
		// A sleep has written its remaining time over its request.
		bool is_updated = (call->number == SYS_nanosleep || call->number == SYS_clock_nanosleep) &&
				  argument == call->argument[timeout->index + 1];
		return is_absolute || is_updated ? 0 : read_timespec_ns(plan, argument);
	case TIMEOUT_IO_URING:
		struct io_uring_getevents_arg wait;
		uint64_t form = call->argument[3] &
				(IORING_ENTER_EXT_ARG | URING_ENTER_ABS_TIMER | URING_ENTER_EXT_ARG_REG);
		return form == IORING_ENTER_EXT_ARG && read_memory(plan, argument, &wait, sizeof(wait))
			       ? read_timespec_ns(plan, wait.ts)
			       : 0;
	default:
		struct timeval time = {};
		get_socket_option(plan, timeout->source == TIMEOUT_SEND ? SO_SNDTIMEO : SO_RCVTIMEO, &time,
				  sizeof(time));
		return (uint64_t)MIN(time.tv_sec, MAX_TIMEOUT_S) * NS_PER_S +
		       (uint64_t)time.tv_usec * NS_PER_US;
	}
}

bool call_plan_make(struct call_plan *plan)
{
	const struct arch_syscall *call = &plan->call;
	for (size_t i = 0; i < COUNT_OF(transfers); i++)
		if (transfers[i].number == call->number && is_condition_met(plan, &transfers[i]))
			plan->transfer = &transfers[i];
	if (!call_is_interrupted(call->result) && !(plan->transfer && call->result > 0))
		return false;
	plan->done = (uint64_t)MAX(call->result, 0);
	for (size_t i = 0; i < COUNT_OF(timeouts); i++) {
		if (timeouts[i].number == call->number) {
			plan->timeout_ns = get_timeout_ns(plan, &timeouts[i]);
			plan->timeout_result = -timeouts[i].error;
		}
	}
	if (call->number == SYS_connect && get_socket_int(plan, SO_DOMAIN) == AF_UNIX)
		plan->timeout_result = -EAGAIN;
	return true;
}

// What the further calls point to. The program's own structures may be shared with other threads.
struct scratch {
	struct msghdr message;
	struct iovec partial_element;
};

static uint64_t get_scratch_address(const struct call_plan *plan)
{
	return (plan->stack_pointer - ARCH_RED_ZONE_BYTES - sizeof(struct scratch)) & -UINT64_C(16);
}

static bool write_scratch(const struct call_plan *plan, const struct scratch *scratch)
{
	AUTO_CLOSE int fd = openat(plan->task_fd, "mem", O_WRONLY | O_CLOEXEC);
	return pwrite(fd, scratch, sizeof(*scratch), (off_t)get_scratch_address(plan)) == sizeof(*scratch);
}

// Moves the vector of `scratch->message` past `done` bytes. A partly transferred element becomes a vector of
// its own. Returns false if nothing is left.
static bool skip_iovec_bytes(const struct call_plan *plan, uint64_t done, struct scratch *scratch)
{
	struct msghdr *message = &scratch->message;
	struct iovec elements[IOV_MAX];
	if (message->msg_iovlen > IOV_MAX ||
	    !read_memory(plan, (uint64_t)message->msg_iov, elements, message->msg_iovlen * sizeof(*elements)))
		return false;
	size_t index = 0;
	for (; index < message->msg_iovlen && done >= elements[index].iov_len; index++)
		done -= elements[index].iov_len;
	if (index == message->msg_iovlen)
		return false;
	scratch->partial_element =
		(struct iovec){ (char *)elements[index].iov_base + done, elements[index].iov_len - done };
	message->msg_iov =
		done ? (void *)(get_scratch_address(plan) + offsetof(struct scratch, partial_element))
		     : message->msg_iov + index;
	message->msg_iovlen = done ? 1 : message->msg_iovlen - index;
	return true;
}

static bool advance_iovec(const struct call_plan *plan, uint64_t *arguments)
{
	struct scratch scratch = { .message = { .msg_iov = (void *)arguments[0],
						.msg_iovlen = arguments[1] } };
	if (!skip_iovec_bytes(plan, plan->done, &scratch))
		return false;
	arguments[0] = (uint64_t)scratch.message.msg_iov;
	arguments[1] = scratch.message.msg_iovlen;
	return write_scratch(plan, &scratch);
}

static bool advance_msghdr(const struct call_plan *plan, uint64_t *arguments)
{
	struct scratch scratch = {};
	struct msghdr *message = &scratch.message;
	if (!read_memory(plan, arguments[0], message, sizeof(*message)) ||
	    !skip_iovec_bytes(plan, plan->done, &scratch))
		return false;
	// Passed descriptors end a receive, and the first call has overwritten the size of their buffer.
	if (plan->call.number == SYS_recvmsg && message->msg_control &&
	    get_socket_int(plan, SO_DOMAIN) == AF_UNIX)
		return false;
	*message = (struct msghdr){ .msg_iov = message->msg_iov, .msg_iovlen = message->msg_iovlen };
	arguments[0] = get_scratch_address(plan);
	return write_scratch(plan, &scratch);
}

static bool advance_mmsghdr(const struct call_plan *plan, uint64_t *arguments)
{
	uint64_t count = min_u64((uint32_t)arguments[1], IOV_MAX);
	struct mmsghdr last;
	arguments[0] += plan->done * sizeof(last);
	arguments[1] = count - plan->done;
	if (plan->done >= count || !read_memory(plan, arguments[0] - sizeof(last), &last, sizeof(last)))
		return false;
	// On a stream, the next message must not follow a part of the last.
	return plan->call.number == SYS_recvmmsg ||
	       !skip_iovec_bytes(plan, last.msg_len, &(struct scratch){ .message = last.msg_hdr });
}

bool call_plan_get_next(const struct call_plan *plan, struct arch_syscall *next)
{
	*next = plan->call;
	if (!plan->done)
		return true;
	const struct call_transfer *transfer = plan->transfer;
	uint64_t *arguments = &next->argument[transfer->index], done = plan->done;
	next->argument[transfer->flags_index] |= transfer->added_flags;
	if (done >= MAX_TRANSFER_BYTES)
		return false;
	switch (transfer->layout) {
	case LAYOUT_BUFFER:
		arguments[0] += done;
		return (arguments[1] = excess_u64(min_u64(arguments[1], MAX_TRANSFER_BYTES), done));
	case LAYOUT_SIZE:
		return (arguments[0] = excess_u64(min_u64(arguments[0], MAX_TRANSFER_BYTES), done));
	case LAYOUT_IOVEC:
		return advance_iovec(plan, arguments);
	case LAYOUT_MSGHDR:
		return advance_msghdr(plan, arguments);
	case LAYOUT_MMSGHDR:
		return advance_mmsghdr(plan, arguments);
	case LAYOUT_EVENTS:
		arguments[1] -= done;
		arguments[2] += done * sizeof(struct io_event);
		return (arguments[0] = excess_u64(arguments[0], done));
	default:
		bool has_submitted_all = done == (uint32_t)arguments[0];
		arguments[0] = 0;
		return has_submitted_all && (uint32_t)arguments[1] && arguments[2] & IORING_ENTER_GETEVENTS;
	}
}

bool call_plan_advance(struct call_plan *plan, int64_t result)
{
	if (result > 0 && plan->transfer)
		plan->done += (uint64_t)result;
	return call_is_interrupted(result) || (result > 0 && plan->transfer);
}

int64_t call_plan_get_result(const struct call_plan *plan, int64_t last_result)
{
	return plan->done ? (int64_t)plan->done : last_result;
}
