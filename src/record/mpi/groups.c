// Who is in a communicator or a window. The answers are kept, since MPI's take time in proportion to the
// group.
#include <stdlib.h>

#include "record/mpi/wrapper.h"

#define SLOT_BITS 7

struct slot {
	word handle;
	uint32_t generation;	  // 0: empty
	bool is_window, is_world; // it has the world's ranks, in their order
	struct mpi_group group;
	int *peers; // each a rank in the world plus 2; 0 until it is asked for
};

static struct slot slots[1 << SLOT_BITS];
static _Atomic uint32_t generation = 1;

void mpi_groups_forget(void)
{
	generation++;
}

// The group that a rank argument counts in. The caller frees it.
static word peers_group(const struct slot *slot)
{
	word group = 0;
	if (slot->is_window)
		MPI_ASK(Win_get_group, slot->handle, &group);
	else if (slot->group.is_inter)
		MPI_ASK(Comm_remote_group, slot->handle, &group);
	else
		MPI_ASK(Comm_group, slot->handle, &group);
	return group;
}

static __attribute__((noinline)) void slot_fill(struct slot *slot, word handle, bool is_window)
{
	free(slot->peers);
	*slot = (struct slot){ handle, generation, is_window };
	struct mpi_group *group = &slot->group;
	if (is_window) {
		word members = peers_group(slot);
		MPI_ASK(Group_size, members, &group->peer_count);
		MPI_ASK(Group_free, &members);
		return;
	}
	int is_inter = 0;
	MPI_ASK(Comm_test_inter, handle, &is_inter);
	MPI_ASK(Comm_rank, handle, &group->rank);
	MPI_ASK(Comm_size, handle, &group->size);
	group->peer_count = group->size;
	group->is_inter = is_inter;
	if (is_inter)
		MPI_ASK(Comm_remote_size, handle, &group->peer_count);
}

static struct slot *slot_find(word argument, bool is_window)
{
	word handle = mpi_handle(argument);
	struct slot *slot = &slots[handle * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SLOT_BITS)];
	if (UNLIKELY(slot->handle != handle || slot->generation != generation ||
		     slot->is_window != is_window))
		slot_fill(slot, handle, is_window);
	return slot;
}

struct mpi_group mpi_group_of(word communicator)
{
	mpi_library_lock();
	struct mpi_group group = slot_find(communicator, false)->group;
	mpi_library_unlock();
	return group;
}

static __attribute__((noinline)) int peer_translate(struct slot *slot, int rank)
{
	const struct mpi_abi *abi = &mpi_library.abi;
	if (!slot->peers && !slot->is_window && slot->group.size == mpi_library.world_size) {
		int likeness;
		MPI_ASK(Comm_compare, slot->handle, abi->world, &likeness);
		if ((slot->is_world = likeness == abi->ident || likeness == abi->congruent))
			return rank;
	}
	word members = peers_group(slot), world = 0;
	int peer = MPI_NO_PEER;
	MPI_ASK(Comm_group, abi->world, &world);
	MPI_ASK(Group_translate_ranks, members, 1, &rank, world, &peer);
	MPI_ASK(Group_free, &members);
	MPI_ASK(Group_free, &world);
	peer = peer < 0 ? MPI_NO_PEER : peer; // of another job
	slot->peers = slot->peers ?: calloc((size_t)slot->group.peer_count, sizeof(int));
	if (slot->peers)
		slot->peers[rank] = peer + 2;
	return peer;
}

int mpi_group_peer(word handle, bool is_window, int rank)
{
	if (!is_window && mpi_handle(handle) == mpi_library.abi.world)
		return rank;
	if (!mpi_library.has_world)
		return MPI_NO_PEER;
	mpi_library_lock();
	struct slot *slot = slot_find(handle, is_window);
	int peer = slot->is_world					? rank
		   : (unsigned)rank >= (unsigned)slot->group.peer_count ? MPI_NO_PEER
		   : slot->peers && slot->peers[rank]			? slot->peers[rank] - 2
									: peer_translate(slot, rank);
	mpi_library_unlock();
	return peer;
}
