// What a thread can be doing. Every moment of a thread's life belongs to exactly one activity.
#pragma once

// X(id, name in files and JSON, words, runs on a CPU).
#define ACTIVITIES(X) \
	X(COMPUTE, "compute", "computing", true) \
	X(SYSCALL, "syscall", "system calls", true) \
	X(PAGE_FAULT, "page_fault", "page faults", true) \
	X(OPENMP_SPIN, "openmp_spin", "OpenMP waits (spinning)", true) \
	X(OPENMP_WAIT, "openmp_wait", "OpenMP waits (asleep)", false) \
	X(MPI_BUSY, "mpi_busy", "in MPI", true) \
	X(MPI_WAIT, "mpi_wait", "in MPI (asleep)", false) \
	X(MPI_READY, "mpi_ready", "in MPI (without a CPU)", false) \
	X(IO, "io", "waiting for I/O", false) \
	X(LOCK, "lock", "waiting for locks", false) \
	X(SLEEP, "sleep", "sleeping", false) \
	X(JOIN, "join", "waiting for its own threads and children", false) \
	X(IDLE, "idle", "idle in libraries' helper threads", false) \
	X(READY, "ready", "waiting for a CPU", false) \
	X(OTHER_WAIT, "other_wait", "other waits", false)

#define AS_ACTIVITY(id, name, words, on_cpu) ACTIVITY_##id,
enum activity {
	ACTIVITIES(AS_ACTIVITY) ACTIVITY_COUNT
};

#define AS_ON_CPU_BIT(id, name, words, on_cpu) | (unsigned)(on_cpu) << ACTIVITY_##id
#define ACTIVITIES_ON_CPU (0U ACTIVITIES(AS_ON_CPU_BIT))
#define ACTIVITIES_IN_MPI (1U << ACTIVITY_MPI_BUSY | 1U << ACTIVITY_MPI_WAIT | 1U << ACTIVITY_MPI_READY)
#define ACTIVITIES_OPENMP (1U << ACTIVITY_OPENMP_SPIN | 1U << ACTIVITY_OPENMP_WAIT)
#define ACTIVITIES_READY (1U << ACTIVITY_READY | 1U << ACTIVITY_MPI_READY)
