// The buffers of the C library's functions that pass them to the kernel without touching them first.
//
// A row is X(function, system call or NONE, buffers...). It has a system call if the function takes the same
// arguments. A buffer's numbers are the indexes of the arguments that hold its address and its length.
#pragma once

// clang-format off
#define WITH_64(X, name, ...) X(name, __VA_ARGS__) X(name##64, __VA_ARGS__)

#define TRANSFER_CALLS(X) \
	X(read, read, FILLED(1, 2, 1)) \
	X(__read_chk, NONE, FILLED(1, 2, 1)) \
	X(write, write, INPUT_ARRAY(1, 2, 1)) \
	WITH_64(X, pread, pread64, FILLED(1, 2, 1)) \
	X(__pread_chk, NONE, FILLED(1, 2, 1)) \
	X(__pread64_chk, NONE, FILLED(1, 2, 1)) \
	WITH_64(X, pwrite, pwrite64, INPUT_ARRAY(1, 2, 1)) \
	X(readv, readv, OUTPUT_IOVEC(1, 2)) \
	X(writev, writev, INPUT_IOVEC(1, 2)) \
	WITH_64(X, preadv, preadv, OUTPUT_IOVEC(1, 2)) \
	WITH_64(X, pwritev, pwritev, INPUT_IOVEC(1, 2)) \
	X(preadv2, preadv2, OUTPUT_IOVEC(1, 2)) \
	X(preadv64v2, NONE, OUTPUT_IOVEC(1, 2)) \
	X(pwritev2, pwritev2, INPUT_IOVEC(1, 2)) \
	X(pwritev64v2, NONE, INPUT_IOVEC(1, 2)) \
	X(process_vm_readv, process_vm_readv, OUTPUT_IOVEC(1, 2)) \
	X(process_vm_writev, process_vm_writev, PARTIAL_INPUT_IOVEC(1, 2)) \
	X(vmsplice, vmsplice, PARTIAL_INPUT_IOVEC(1, 2)) \
	WITH_64(X, sendfile, sendfile, OUTPUT(2, off_t)) \
	X(splice, splice, OUTPUT(1, off_t), OUTPUT(3, off_t)) \
	X(copy_file_range, copy_file_range, OUTPUT(1, off_t), OUTPUT(3, off_t)) \
	X(getrandom, getrandom, FILLED(0, 1, 1)) \
	X(getentropy, NONE, OUTPUT_ARRAY(0, 1, 1)) \
	X(getdents64, getdents64, FILLED(1, 2, 1)) \
	X(eventfd_read, NONE, OUTPUT(1, uint64_t)) \
	X(klogctl, syslog, FILLED(1, 2, 1)) \
	X(setvbuf, NONE, OUTPUT_ARRAY(1, 3, 1)) \
	X(setbuffer, NONE, OUTPUT_ARRAY(1, 2, 1)) \
	X(setbuf, NONE, OUTPUT(1, char[BUFSIZ])) \
	X(ioctl, ioctl, UNSIZED(2)) \
	WITH_64(X, fcntl, fcntl, UNSIZED(2))

#define SOCKET_CALLS(X) \
	X(recv, NONE, RECEIVED(1, 2, 3)) \
	X(__recv_chk, NONE, RECEIVED(1, 2, 4)) \
	X(recvfrom, recvfrom, RECEIVED(1, 2, 3), UNSIZED(4), UNSIZED(5)) \
	X(__recvfrom_chk, NONE, RECEIVED(1, 2, 4), UNSIZED(5)) \
	X(recvmsg, recvmsg, OUTPUT_MESSAGE(1)) \
	X(recvmmsg, recvmmsg, OUTPUT_MESSAGES(1, 2), OUTPUT(4, struct timespec)) \
	X(send, NONE, INPUT_ARRAY(1, 2, 1)) \
	X(sendto, sendto, INPUT_ARRAY(1, 2, 1), UP_TO(4, 5)) \
	X(sendmsg, sendmsg, INPUT_MESSAGE(1)) \
	X(sendmmsg, sendmmsg, INPUT_MESSAGES(1, 2)) \
	X(bind, bind, INPUT_ARRAY(1, 2, 1)) \
	X(connect, connect, INPUT_ARRAY(1, 2, 1)) \
	X(accept, accept, UNSIZED(1), UNSIZED(2)) \
	X(accept4, accept4, UNSIZED(1), UNSIZED(2)) \
	X(getsockname, getsockname, UNSIZED(1), OUTPUT(2, socklen_t)) \
	X(getpeername, getpeername, UNSIZED(1), OUTPUT(2, socklen_t)) \
	X(getsockopt, getsockopt, UNSIZED(3), OUTPUT(4, socklen_t)) \
	X(setsockopt, setsockopt, UNSIZED(3)) \
	X(socketpair, socketpair, OUTPUT(3, int[2])) \
	X(pipe, pipe, OUTPUT(0, int[2])) \
	X(pipe2, pipe2, OUTPUT(0, int[2]))

#define WAIT_CALLS(X) \
	X(poll, poll, OUTPUT_ARRAY(0, 1, sizeof(struct pollfd))) \
	X(__poll_chk, NONE, OUTPUT_ARRAY(0, 1, sizeof(struct pollfd))) \
	X(ppoll, ppoll, OUTPUT_ARRAY(0, 1, sizeof(struct pollfd)), INPUT(3, uint64_t)) \
	X(__ppoll_chk, NONE, OUTPUT_ARRAY(0, 1, sizeof(struct pollfd)), INPUT(3, uint64_t)) \
	X(select, select, UNSIZED(1), UNSIZED(2), UNSIZED(3)) \
	X(pselect, NONE, UNSIZED(1), UNSIZED(2), UNSIZED(3), INPUT(5, uint64_t)) \
	X(epoll_ctl, epoll_ctl, UNSIZED(3)) \
	X(epoll_wait, epoll_wait, FILLED(1, 2, sizeof(struct epoll_event))) \
	X(epoll_pwait, epoll_pwait, FILLED(1, 2, sizeof(struct epoll_event)), INPUT(4, uint64_t)) \
	X(nanosleep, nanosleep, INPUT(0, struct timespec), UNSIZED(1)) \
	X(clock_nanosleep, clock_nanosleep, INPUT(2, struct timespec)) \
	X(wait, NONE, UNSIZED(0)) \
	X(waitpid, NONE, UNSIZED(1)) \
	X(wait3, NONE, UNSIZED(0), UNSIZED(2)) \
	X(wait4, wait4, UNSIZED(1), UNSIZED(3)) \
	X(waitid, NONE, UNSIZED(2)) \
	X(sigtimedwait, NONE, INPUT(0, uint64_t), UNSIZED(1), INPUT(2, struct timespec)) \
	X(sigwaitinfo, NONE, INPUT(0, uint64_t), UNSIZED(1)) \
	X(sigpending, NONE, OUTPUT(0, uint64_t)) \
	X(signalfd, NONE, INPUT(1, uint64_t))

#define FILE_STATUS_CALLS(X) \
	WITH_64(X, stat, stat, PATH(0), OUTPUT(1, struct stat)) \
	WITH_64(X, lstat, lstat, PATH(0), OUTPUT(1, struct stat)) \
	WITH_64(X, fstat, fstat, OUTPUT(1, struct stat)) \
	WITH_64(X, fstatat, newfstatat, PATH(1), OUTPUT(2, struct stat)) \
	WITH_64(X, __xstat, NONE, PATH(1), OUTPUT(2, struct stat)) \
	WITH_64(X, __lxstat, NONE, PATH(1), OUTPUT(2, struct stat)) \
	WITH_64(X, __fxstat, NONE, OUTPUT(2, struct stat)) \
	WITH_64(X, __fxstatat, NONE, PATH(2), OUTPUT(3, struct stat)) \
	X(statx, statx, PATH(1), OUTPUT(4, struct statx)) \
	WITH_64(X, statfs, statfs, PATH(0), OUTPUT(1, struct statfs)) \
	WITH_64(X, fstatfs, fstatfs, OUTPUT(1, struct statfs)) \
	WITH_64(X, statvfs, NONE, PATH(0)) \
	X(access, access, PATH(0)) \
	X(eaccess, NONE, PATH(0)) \
	X(euidaccess, NONE, PATH(0)) \
	X(faccessat, NONE, PATH(1)) \
	X(pathconf, NONE, PATH(0)) \
	X(readlink, readlink, PATH(0), FILLED(1, 2, 1)) \
	X(__readlink_chk, NONE, PATH(0), FILLED(1, 2, 1)) \
	X(readlinkat, readlinkat, PATH(1), FILLED(2, 3, 1)) \
	X(__readlinkat_chk, NONE, PATH(1), FILLED(2, 3, 1)) \
	X(getcwd, getcwd, UP_TO(0, 1)) \
	X(__getcwd_chk, NONE, UP_TO(0, 1)) \
	X(getxattr, getxattr, PATH(0), PATH(1), FILLED(2, 3, 1)) \
	X(lgetxattr, lgetxattr, PATH(0), PATH(1), FILLED(2, 3, 1)) \
	X(fgetxattr, fgetxattr, PATH(1), FILLED(2, 3, 1)) \
	X(listxattr, listxattr, PATH(0), FILLED(1, 2, 1)) \
	X(llistxattr, llistxattr, PATH(0), FILLED(1, 2, 1)) \
	X(flistxattr, flistxattr, FILLED(1, 2, 1))

#define FILE_CHANGE_CALLS(X) \
	WITH_64(X, open, open, PATH(0)) \
	WITH_64(X, openat, openat, PATH(1)) \
	X(__open_2, NONE, PATH(0)) \
	X(__open64_2, NONE, PATH(0)) \
	X(__openat_2, NONE, PATH(1)) \
	X(__openat64_2, NONE, PATH(1)) \
	WITH_64(X, creat, creat, PATH(0)) \
	WITH_64(X, fopen, NONE, PATH(0)) \
	WITH_64(X, freopen, NONE, PATH(0)) \
	X(opendir, NONE, PATH(0)) \
	X(memfd_create, memfd_create, PATH(0)) \
	X(inotify_add_watch, inotify_add_watch, PATH(1)) \
	X(chdir, chdir, PATH(0)) \
	X(chroot, chroot, PATH(0)) \
	X(mkdir, mkdir, PATH(0)) \
	X(mkdirat, mkdirat, PATH(1)) \
	X(mknod, mknod, PATH(0)) \
	X(mknodat, mknodat, PATH(1)) \
	X(mkfifo, NONE, PATH(0)) \
	X(mkfifoat, NONE, PATH(1)) \
	X(rmdir, rmdir, PATH(0)) \
	X(remove, NONE, PATH(0)) \
	X(unlink, unlink, PATH(0)) \
	X(unlinkat, unlinkat, PATH(1)) \
	X(rename, rename, PATH(0), PATH(1)) \
	X(renameat, renameat, PATH(1), PATH(3)) \
	X(renameat2, renameat2, PATH(1), PATH(3)) \
	X(link, link, PATH(0), PATH(1)) \
	X(linkat, linkat, PATH(1), PATH(3)) \
	X(symlink, symlink, PATH(0), PATH(1)) \
	X(symlinkat, symlinkat, PATH(0), PATH(2)) \
	WITH_64(X, truncate, truncate, PATH(0)) \
	X(chmod, chmod, PATH(0)) \
	X(fchmodat, NONE, PATH(1)) \
	X(chown, chown, PATH(0)) \
	X(lchown, lchown, PATH(0)) \
	X(fchownat, fchownat, PATH(1)) \
	X(lutimes, NONE, PATH(0)) \
	X(name_to_handle_at, name_to_handle_at, PATH(1), UNSIZED(2), UNSIZED(3)) \
	X(utime, utime, PATH(0)) \
	X(utimes, utimes, PATH(0)) \
	X(utimensat, utimensat, PATH(1), INPUT(2, struct timespec[2])) \
	X(futimens, NONE, INPUT(1, struct timespec[2])) \
	X(setxattr, setxattr, PATH(0), PATH(1), INPUT_ARRAY(2, 3, 1)) \
	X(lsetxattr, lsetxattr, PATH(0), PATH(1), INPUT_ARRAY(2, 3, 1)) \
	X(fsetxattr, fsetxattr, PATH(1), INPUT_ARRAY(2, 3, 1)) \
	X(removexattr, removexattr, PATH(0), PATH(1)) \
	X(lremovexattr, lremovexattr, PATH(0), PATH(1)) \
	X(fremovexattr, fremovexattr, PATH(1)) \
	X(mount, mount, PATH(0), PATH(1), UNSIZED(2), UNSIZED(4)) \
	X(umount, NONE, PATH(0)) \
	X(umount2, umount2, PATH(0))

#define PROCESS_CALLS(X) \
	X(uname, uname, OUTPUT(0, struct utsname)) \
	X(sysinfo, sysinfo, OUTPUT(0, struct sysinfo)) \
	X(getrusage, getrusage, OUTPUT(1, struct rusage)) \
	WITH_64(X, getrlimit, getrlimit, OUTPUT(1, struct rlimit)) \
	X(getgroups, getgroups, UNSIZED(1)) \
	X(setgroups, setgroups, INPUT_ARRAY(1, 0, sizeof(gid_t))) \
	X(getresuid, getresuid, OUTPUT(0, uid_t), OUTPUT(1, uid_t), OUTPUT(2, uid_t)) \
	X(getresgid, getresgid, OUTPUT(0, gid_t), OUTPUT(1, gid_t), OUTPUT(2, gid_t)) \
	X(sethostname, sethostname, INPUT_ARRAY(0, 1, 1)) \
	X(capget, capget, UNSIZED(0), UNSIZED(1)) \
	X(capset, capset, UNSIZED(0), UNSIZED(1)) \
	X(sched_getaffinity, sched_getaffinity, UP_TO(2, 1)) \
	X(sched_setaffinity, sched_setaffinity, UP_TO(2, 1)) \
	X(sched_getparam, sched_getparam, OUTPUT(1, int)) \
	X(sched_setparam, sched_setparam, INPUT(1, int)) \
	X(sched_setscheduler, sched_setscheduler, INPUT(2, int)) \
	X(sched_rr_get_interval, sched_rr_get_interval, OUTPUT(1, struct timespec)) \
	X(pthread_getaffinity_np, NONE, OUTPUT_ARRAY(2, 1, 1)) \
	X(pthread_setaffinity_np, NONE, INPUT(2, uint64_t)) \
	X(pthread_getname_np, NONE, OUTPUT(1, char[16])) \
	X(adjtimex, adjtimex, UNSIZED(0)) \
	X(ptrace, NONE, UNSIZED(3)) \
	X(mincore, mincore, UNSIZED(2)) \
	X(getitimer, getitimer, OUTPUT(1, struct itimerval)) \
	X(setitimer, setitimer, INPUT(1, struct itimerval), OUTPUT(2, struct itimerval)) \
	X(timerfd_gettime, timerfd_gettime, OUTPUT(1, struct itimerspec)) \
	X(timerfd_settime, timerfd_settime, INPUT(2, struct itimerspec), OUTPUT(3, struct itimerspec)) \
	X(msgsnd, msgsnd, UP_TO_AFTER_WORD(1, 2)) \
	X(msgrcv, msgrcv, UP_TO_AFTER_WORD(1, 2)) \
	X(msgctl, msgctl, UNSIZED(2)) \
	X(shmctl, shmctl, UNSIZED(2)) \
	X(semop, semop, INPUT_ARRAY(1, 2, sizeof(struct sembuf))) \
	X(semtimedop, semtimedop, INPUT_ARRAY(1, 2, sizeof(struct sembuf)), INPUT(3, struct timespec)) \
	X(semctl, semctl, UNSIZED(3)) \
	X(mq_getattr, NONE, UNSIZED(1)) \
	X(mq_setattr, NONE, UNSIZED(1), UNSIZED(2)) \
	X(mq_send, NONE, INPUT_ARRAY(1, 2, 1)) \
	X(mq_timedsend, mq_timedsend, INPUT_ARRAY(1, 2, 1)) \
	X(mq_receive, NONE, FILLED(1, 2, 1)) \
	X(mq_timedreceive, mq_timedreceive, FILLED(1, 2, 1))

#define SYSTEM_CALLS(X) \
	TRANSFER_CALLS(X) SOCKET_CALLS(X) WAIT_CALLS(X) FILE_STATUS_CALLS(X) FILE_CHANGE_CALLS(X) PROCESS_CALLS(X)
// clang-format on
