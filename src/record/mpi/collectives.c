// The data of a collective: what this rank's send and receive buffers hold, whatever MPI does in between.
// An argument that MPI ignores, off the root or under MPI_IN_PLACE, may be anything and is not read.
#include "record/mpi/wrapper.h"

struct roles {
	bool is_root, is_member;
	struct mpi_group group;
};

static struct mpi_volume both(uint64_t sent_bytes, uint64_t received_bytes)
{
	return (struct mpi_volume){ sent_bytes, received_bytes, MPI_NO_PEER, .moves = true };
}

static bool is_in_place(const struct mpi_call *call, unsigned buffer_at)
{
	return call->argument[buffer_at] == mpi_library.abi.in_place;
}

static uint64_t count_in(const struct mpi_call *call, unsigned array_at, int position)
{
	return call->is_large ? ((const uint64_t *)call->argument[array_at])[position]
			      : ((const uint32_t *)call->argument[array_at])[position];
}

static uint64_t counts_bytes(const struct mpi_call *call, unsigned array_at, int length, unsigned type_at)
{
	uint64_t count = 0;
	for (int i = 0; i < length; i++)
		count += count_in(call, array_at, i);
	return mpi_bytes(count, call->argument[type_at]);
}

static uint64_t typed_counts_bytes(const struct mpi_call *call, unsigned array_at, int length,
				   unsigned types_at)
{
	uint64_t bytes = 0;
	for (int i = 0; i < length; i++)
		bytes += mpi_bytes(count_in(call, array_at, i),
				   mpi_handle_at(call->argument[types_at], (size_t)i));
	return bytes;
}

static uint64_t times_bytes(const struct mpi_call *call, unsigned count_at, int times)
{
	return times ? (uint64_t)times * mpi_bytes_at(call, count_at) : 0;
}

// The communicator follows the root. Between two groups, the root's has no other part to play.
static struct roles roles_of(const struct mpi_call *call, unsigned root_at)
{
	struct mpi_group group = mpi_group_of(call->argument[root_at + 1]);
	int root = (int)call->argument[root_at];
	return (struct roles){ root == (group.is_inter ? mpi_library.abi.root : group.rank),
			       !group.is_inter || root >= 0, group };
}

// A gather and a scatter have a side for one rank's piece, and the root's side for all of them.
static struct mpi_volume rooted(const struct mpi_call *call, bool gathers, bool has_counts)
{
	struct roles roles = roles_of(call, has_counts ? 7 : 6);
	unsigned piece_at = gathers ? 0 : has_counts ? 4 : 3, all_at = gathers ? 4 : 1;
	uint64_t all = !roles.is_root ? 0
		       : has_counts   ? counts_bytes(call, all_at, roles.group.peer_count, all_at + 2)
				      : times_bytes(call, all_at, roles.group.peer_count);
	uint64_t piece =
		!roles.is_member	       ? 0
		: !is_in_place(call, piece_at) ? mpi_bytes_at(call, piece_at + 1)
		: has_counts ? mpi_bytes(count_in(call, all_at, roles.group.rank), call->argument[all_at + 2])
			     : mpi_bytes_at(call, all_at);
	return gathers ? both(piece, all) : both(all, piece);
}

static void neighbours_count(word communicator, int *sources, int *destinations)
{
	const struct mpi_abi *abi = &mpi_library.abi;
	int topology, is_weighted;
	*sources = *destinations = 0;
	MPI_ASK(Topo_test, communicator, &topology);
	if (topology == abi->dist_graph) {
		MPI_ASK(Dist_graph_neighbors_count, communicator, sources, destinations, &is_weighted);
	} else if (topology == abi->graph) {
		MPI_ASK(Graph_neighbors_count, communicator, mpi_group_of(communicator).rank, sources);
		*destinations = *sources;
	} else if (topology == abi->cart) {
		MPI_ASK(Cartdim_get, communicator, sources);
		*destinations = *sources *= 2;
	}
}

// Each rank with all others, or with its neighbours.
static struct mpi_volume exchange(const struct mpi_call *call)
{
	bool is_local = call->shape >= SHAPE_NEIGHBOR_ALLGATHER, sends = !is_in_place(call, 0);
	enum mpi_shape shape = call->shape - (is_local ? SHAPE_NEIGHBOR_ALLGATHER - SHAPE_ALLGATHER : 0);
	word communicator = call->argument[shape >= SHAPE_ALLTOALLV ? 8 : shape == SHAPE_ALLGATHERV ? 7 : 6];
	struct mpi_group group = mpi_group_of(communicator);
	int sources = group.peer_count, destinations = sources;
	if (is_local)
		neighbours_count(communicator, &sources, &destinations);
	uint64_t received;
	switch (shape) {
	case SHAPE_ALLGATHER:
		return both(times_bytes(call, sends ? 1 : 4, destinations > 0),
			    times_bytes(call, 4, sources));
	case SHAPE_ALLGATHERV:
		return both(sends ? times_bytes(call, 1, destinations > 0)
				  : mpi_bytes(count_in(call, 4, group.rank), call->argument[6]),
			    counts_bytes(call, 4, sources, 6));
	case SHAPE_ALLTOALL:
		return both(times_bytes(call, sends ? 1 : 4, destinations), times_bytes(call, 4, sources));
	case SHAPE_ALLTOALLV:
		received = counts_bytes(call, 5, sources, 7);
		return both(sends ? counts_bytes(call, 1, destinations, 3) : received, received);
	default:
		received = typed_counts_bytes(call, 5, sources, 7);
		return both(sends ? typed_counts_bytes(call, 1, destinations, 3) : received, received);
	}
}

struct mpi_volume mpi_volume_of_collective(const struct mpi_call *call)
{
	struct roles roles;
	switch (call->shape) {
	case SHAPE_BCAST:
		roles = roles_of(call, 3);
		return both(times_bytes(call, 1, roles.is_root),
			    times_bytes(call, 1, roles.is_member && !roles.is_root));
	case SHAPE_REDUCE:
		roles = roles_of(call, 5);
		return both(times_bytes(call, 2, roles.is_member), times_bytes(call, 2, roles.is_root));
	case SHAPE_ALLREDUCE:
	case SHAPE_EXSCAN: {
		uint64_t bytes = mpi_bytes_at(call, 2);
		return both(bytes, call->shape == SHAPE_ALLREDUCE || mpi_group_of(call->argument[5]).rank
					   ? bytes
					   : 0);
	}
	case SHAPE_REDUCE_SCATTER:
		roles.group = mpi_group_of(call->argument[5]);
		return both(counts_bytes(call, 2, roles.group.size, 3),
			    mpi_bytes(count_in(call, 2, roles.group.rank), call->argument[3]));
	case SHAPE_REDUCE_SCATTER_BLOCK:
		return both(times_bytes(call, 2, mpi_group_of(call->argument[5]).size),
			    mpi_bytes_at(call, 2));
	case SHAPE_GATHER:
	case SHAPE_GATHERV:
		return rooted(call, true, call->shape == SHAPE_GATHERV);
	case SHAPE_SCATTER:
	case SHAPE_SCATTERV:
		return rooted(call, false, call->shape == SHAPE_SCATTERV);
	default:
		return exchange(call);
	}
}
