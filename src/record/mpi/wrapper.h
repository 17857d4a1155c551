// The MPI wrappers. With the sampler, they make the library that is preloaded into ranks.
//
// - Every argument of MPI is an integer or a pointer, so one set of wrappers passes on words for any MPI.
//   What they mean comes from a `struct mpi_abi`, chosen at run time.
// - A Fortran binding calls the C function, as MPI_X or PMPI_X. Only the outermost wrapper counts the call.
//   The C one inside it measures the data, so no Fortran argument is ever read.
// - They ask MPI only local questions, about arguments that it has just accepted.
#pragma once

#include "arch/ticks.h"
#include "record/mpi/abi.h"
#include "record/sampler/sampler.h"
#include "spool/mpi_queue.h"

typedef uintptr_t word;

#define MPI_MAX_WORDS 16
#define MPI_MAX_STATUS_BYTES 128

// Which arguments describe the data.
enum mpi_shape {
	SHAPE_NONE,
	SHAPE_INIT,
	SHAPE_SPAWN,
	SHAPE_GROUP_FREE,
	SHAPE_IPROBE,
	// requests.c
	SHAPE_START,
	SHAPE_STARTALL,
	SHAPE_REQUEST_FREE,
	SHAPE_WAIT,
	SHAPE_TEST,
	SHAPE_WAITALL,
	SHAPE_TESTALL,
	SHAPE_WAITANY,
	SHAPE_TESTANY,
	SHAPE_WAITSOME,
	// volumes.c
	SHAPE_SEND,
	SHAPE_RECV,
	SHAPE_MRECV,
	SHAPE_SENDRECV,
	SHAPE_SENDRECV_REPLACE,
	SHAPE_PSEND,
	SHAPE_PRECV,
	SHAPE_PUT,
	SHAPE_GET,
	SHAPE_ACCUMULATE,
	SHAPE_GET_ACCUMULATE,
	SHAPE_FETCH_AND_OP,
	SHAPE_COMPARE_AND_SWAP,
	SHAPE_READ,
	SHAPE_READ_AT,
	SHAPE_WRITE,
	SHAPE_WRITE_AT,
	// collectives.c
	SHAPE_BCAST,
	SHAPE_REDUCE,
	SHAPE_ALLREDUCE,
	SHAPE_EXSCAN,
	SHAPE_REDUCE_SCATTER,
	SHAPE_REDUCE_SCATTER_BLOCK,
	SHAPE_GATHER,
	SHAPE_GATHERV,
	SHAPE_SCATTER,
	SHAPE_SCATTERV,
	SHAPE_ALLGATHER,
	SHAPE_ALLGATHERV,
	SHAPE_ALLTOALL,
	SHAPE_ALLTOALLV,
	SHAPE_ALLTOALLW,
	SHAPE_NEIGHBOR_ALLGATHER,
	SHAPE_NEIGHBOR_ALLGATHERV,
	SHAPE_NEIGHBOR_ALLTOALL,
	SHAPE_NEIGHBOR_ALLTOALLV,
	SHAPE_NEIGHBOR_ALLTOALLW,
};

// What the last argument is.
enum mpi_form {
	FORM_BLOCKING,	  // nothing of note
	FORM_STATUS,	  // a status
	FORM_NONBLOCKING, // a request
	FORM_PERSISTENT,  // a request that moves nothing until it is started
};

struct mpi_site {
	uint64_t address;
	uint64_t function; // enum mpi_function. A narrower store would stall the load that copies the site
};

// A call in C. The counts of a large one are 64 bits wide.
struct mpi_call {
	word argument[MPI_MAX_WORDS];
	struct mpi_site site;
	uint64_t entered_ticks;
	enum mpi_shape shape;
	bool is_large;
};

#define MPI_NO_PEER (-1)

struct mpi_volume {
	uint64_t sent_bytes, received_bytes;
	int peer;	     // its rank in the world
	bool moves;	     // even if no bytes
	bool awaits_status;  // which has the bytes received
	bool is_from_window; // the peer has no call that sends them
};

// The local questions.
#define MPI_QUESTIONS(X) \
	X(Type_size_x) \
	X(Get_elements_x) \
	X(Test_cancelled) \
	X(Query_thread) \
	X(Comm_size) \
	X(Comm_rank) \
	X(Comm_remote_size) \
	X(Comm_test_inter) \
	X(Comm_compare) \
	X(Comm_group) \
	X(Comm_remote_group) \
	X(Win_get_group) \
	X(Group_size) \
	X(Group_translate_ranks) \
	X(Group_free) \
	X(Topo_test) \
	X(Cartdim_get) \
	X(Graph_neighbors_count) \
	X(Dist_graph_neighbors_count)
#define AS_QUESTION(name) int (*name)(word, word, word, word, word);
#define MPI_ASK(name, ...) MPI_ASK_WITH(name, __VA_ARGS__, 0, 0, 0, 0, 0)
#define MPI_ASK_WITH(name, a, b, c, d, e, ...) \
	mpi_library.name((word)(a), (word)(b), (word)(c), (word)(d), (word)(e))

struct mpi_library {
	bool is_known; // otherwise calls are only counted and timed
	bool is_threaded, has_world;
	bool sizes_exchanges; // the status of an MPI_Isendrecv has its size. MPICH leaves that unset
	struct mpi_abi abi;
	word handle_mask;
	word null_communicator; // set for the recognized ABIs, which alone have a queue
	int world_size;
	MPI_QUESTIONS(AS_QUESTION)
};

extern __attribute__((visibility("hidden"))) struct mpi_library mpi_library;

// A handle that came as an argument. The upper half of an `int`'s register may hold anything.
static inline word mpi_handle(word argument)
{
	return argument & mpi_library.handle_mask;
}

static inline word mpi_handle_at(word array, size_t position)
{
	return mpi_library.abi.handle_bytes == sizeof(word) ? ((const word *)array)[position]
							    : ((const uint32_t *)array)[position];
}

static inline uint64_t mpi_count(const struct mpi_call *call, unsigned position)
{
	return call->is_large ? call->argument[position] : (uint32_t)call->argument[position];
}

// A type is looked at only if there is some of it.
static inline uint64_t mpi_bytes(uint64_t count, word type)
{
	uint64_t size = 0;
	if (count)
		MPI_ASK(Type_size_x, type, &size);
	return count * size;
}

// The count at `position`, of the type that follows it.
static inline uint64_t mpi_bytes_at(const struct mpi_call *call, unsigned position)
{
	return mpi_bytes(mpi_count(call, position), call->argument[position + 1]);
}

// library.c
// The definition of a symbol that the wrappers hide, or of any other of MPI's. NULL if there is none.
void *mpi_library_symbol(const char *name);
bool mpi_library_is_own(const void *function);
void mpi_library_detect(void);
// After MPI_Init.
void mpi_library_started(void);
void mpi_library_lock(void);
void mpi_library_unlock(void);

// entries.c. Whether the calling thread is inside a wrapped MPI function.
bool mpi_is_in_call(void);

// absent.c. Once an MPI is loaded, takes away the wrappers of the functions that it lacks.
void mpi_absent_hide(void);

// counters.c. Each finds, or makes, the calling thread's counter.
struct mpi_counter *mpi_counter_of_calls(struct mpi_site site);
void mpi_counters_add_volume(struct mpi_site site, const struct mpi_volume *volume);

static inline void mpi_counter_add(const struct mpi_counter *counter, _Atomic uint64_t *total,
				   uint64_t amount)
{
	if (UNLIKELY(counter->is_spare))
		*total += amount;
	else
		atomic_store_explicit(total, atomic_load_explicit(total, memory_order_relaxed) + amount,
				      memory_order_release);
}

// groups.c
struct mpi_group {
	int rank, size;
	int peer_count; // the other group's size, in an intercommunicator
	bool is_inter;
};
struct mpi_group mpi_group_of(word communicator);
// The rank in the world of a rank in a communicator or a window, or MPI_NO_PEER.
int mpi_group_peer(word handle, bool is_window, int rank);
// A handle is about to be freed, and may then be used again.
void mpi_groups_forget(void);

// volumes.c and collectives.c: what a call that has succeeded moves
struct mpi_volume mpi_volume_of(const struct mpi_call *call, enum mpi_form form);
struct mpi_volume mpi_volume_of_collective(const struct mpi_call *call);
// Adds what a status tells.
void mpi_volume_settle(struct mpi_volume *volume, word status);

// requests.c
void mpi_request_add(const struct mpi_call *call, word request, const struct mpi_volume *volume,
		     bool is_persistent);
void mpi_request_completed(word handle, word status, uint64_t entered_ticks);
// What is kept from before a call on requests until after it.
struct mpi_requests {
	word *handles;
	word room[128];
};
// Returns false if the call is of no interest. May point its status argument at `kept`.
bool mpi_requests_before(struct mpi_call *call, struct mpi_requests *kept);
void mpi_requests_after(const struct mpi_call *call, struct mpi_requests *kept, bool has_succeeded);

// spawn.c
// The replaced arguments of one MPI_Comm_spawn or MPI_Comm_spawn_multiple.
struct mpi_spawn {
	char *description;
	const char **commands;
	const char ***argvs; // ends in NULL
};
// Points the call's commands at Assay, if it is to record them. Deinit `spawn` after the call in any case.
void mpi_spawn_rewrite(struct mpi_call *call, struct mpi_spawn *spawn);
void mpi_spawn_deinit(struct mpi_spawn *spawn);

// contexts.c. Hold the queue's lock.
extern INSIDE_EXPORT struct mpi_queue assay_mpi_queue;
uint32_t mpi_context_derive_id(uint32_t parent_id, const struct mpi_queue_group *parent_group,
			       uint64_t sequence);
void mpi_context_add(word handle, uint32_t id);
void mpi_context_remove(word handle);
// 0 if the handle has no context.
uint32_t mpi_context_get_id(word handle);
// Returns the number of the collective that begins. The id 0 counts in `group`.
uint64_t mpi_context_count_collective(uint32_t id, int group);

// queue.c, for a rank that runs under a debugger
// Each returns whether the queue is kept.
bool mpi_queue_start(void);
bool mpi_queue_is_kept(void);
// After MPI_Init.
void mpi_queue_started(void);
// Around every call. `word_count` is how many arguments it has.
void mpi_queue_enter(const struct mpi_call *call, enum mpi_form form, unsigned word_count);
void mpi_queue_leave(const struct mpi_call *call, enum mpi_form form, unsigned word_count,
		     bool has_succeeded);
// Before a call that waits for requests, or polls them.
void mpi_queue_await(const struct mpi_call *call, const word *handles, int count);
// The call has started, completed or freed the request.
void mpi_queue_request_act(const struct mpi_call *call, word handle);
