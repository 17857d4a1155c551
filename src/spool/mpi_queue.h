// A rank's pending MPI operations, which the wrappers keep for a debugger to read from outside. They do so
// when MPI_QUEUE_VARIABLE is set and nothing is being recorded. Peers are ranks in the world.
#pragma once

#include <stdint.h>

#define MPI_QUEUE_VARIABLE "ASSAY_QUEUES"
#define MPI_QUEUE_SYMBOL "assay_mpi_queue"
// In record/mpi/dlopen.c
#define MPI_DLOPEN_COUNT_SYMBOL "assay_dlopen_count"
#define MPI_DLOPEN_HOOK_SYMBOL "assay_before_dlopen"
#define MPI_QUEUE_ROOM 4096
#define MPI_QUEUE_GROUPS 256
#define MPI_QUEUE_CONTEXTS 2048
#define MPI_QUEUE_ANY (-1)     // source or tag
#define MPI_QUEUE_UNKNOWN (-2) // a peer in another job, or a group that there was no room for

// X(id, name). A lock is on a window at `peer`. An epoch waits for the other side of MPI_Win_start or
// MPI_Win_post, which is its group.
#define MPI_ROLES(X) \
	X(FREE, NULL) \
	X(SEND, "send") \
	X(RECEIVE, "receive") \
	X(COLLECTIVE, "collective") \
	X(LOCK, "lock") \
	X(EPOCH, "epoch") \
	X(OTHER, "other")
#define AS_MPI_ROLE(id, name) MPI_ROLE_##id,
enum mpi_role {
	MPI_ROLES(AS_MPI_ROLE) MPI_ROLE_COUNT
};

struct mpi_pending {
	uint64_t handle, site_address, count;
	uint64_t sequence; // a collective's number among its context's, from 1
	uint32_t context_id;
	int32_t peer, tag, group;
	uint16_t function; // enum mpi_function
	uint8_t role;	   // set last
	bool is_active, is_persistent, is_complete, is_exclusive;
	// The call that is blocked on it, or has polled it with no other kind of call since.
	struct mpi_awaiting {
		uint64_t since_ns, site_address;
		uint64_t polled_ns; // 0 if it blocks
		uintptr_t call;
		uint16_t function;
		bool wants_any; // of the requests that it was given
	} awaiting;
};

// Communicators, windows and files that have the same ranks in the same order are one group. The first is the
// world.
struct mpi_queue_group {
	const int *members; // NULL for the world
	uint32_t size;
	uint64_t collectives;	 // begun so far, on the world or on communicators that have no context
	uint64_t creation_count; // of communicators that have no parent, such as MPI_Comm_create_group's
};

// A communicator, a window or a file that the rank has created. Its id is the same in all its ranks, and is 0
// only for a free entry. Operations on the world have the id 0.
struct mpi_queue_context {
	uint64_t handle, collectives;
	uint32_t id;
};

struct mpi_queue {
	uint32_t size; // of this structure, once it is kept
	uint32_t used, group_count, context_count;
	bool has_overflowed, lacks_abi, is_threaded;
	struct mpi_queue_group groups[MPI_QUEUE_GROUPS];
	struct mpi_queue_context contexts[MPI_QUEUE_CONTEXTS];
	struct mpi_pending list[MPI_QUEUE_ROOM];
};
