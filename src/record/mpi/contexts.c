// The ids of communicators, windows and files, for the queue. All ranks of one derive the same id without
// communicating: from the id of the communicator that it was created on, and the number of the creating call
// among that one's collectives. Hold the queue's lock.
#include "record/mpi/wrapper.h"

static struct mpi_queue *const queue = &assay_mpi_queue;

uint32_t mpi_context_derive_id(uint32_t parent_id, const struct mpi_queue_group *parent_group,
			       uint64_t sequence)
{
	constexpr uint64_t MULTIPLIER = 0x9e3779b97f4a7c15;
	uint64_t hash = (uint64_t)parent_id << 32 ^ sequence;
	// A parent without an id is known only by its ranks.
	for (uint32_t i = 0; !parent_id && parent_group->members && i < parent_group->size; i++)
		hash = (hash ^ hash >> 32) * MULTIPLIER + (uint32_t)parent_group->members[i];
	hash *= MULTIPLIER;
	return (uint32_t)((hash ^ hash >> 32) * MULTIPLIER >> 32) ?: 1;
}

static struct mpi_queue_context *find_context(word handle)
{
	for (uint32_t i = 0; i < queue->context_count; i++)
		if (queue->contexts[i].handle == handle)
			return &queue->contexts[i];
	return NULL;
}

void mpi_context_add(word handle, uint32_t id)
{
	struct mpi_queue_context *context = find_context(handle) ?: find_context(0);
	if (!context && queue->context_count < MPI_QUEUE_CONTEXTS)
		context = &queue->contexts[queue->context_count++];
	if (context)
		*context = (struct mpi_queue_context){ .handle = handle, .id = id };
	else
		queue->has_overflowed = true;
}

void mpi_context_remove(word handle)
{
	struct mpi_queue_context *context = find_context(handle);
	if (context)
		*context = (struct mpi_queue_context){};
}

uint32_t mpi_context_get_id(word handle)
{
	const struct mpi_queue_context *context = find_context(handle);
	return context ? context->id : 0;
}

uint64_t mpi_context_count_collective(uint32_t id, int group)
{
	for (uint32_t i = 0; id && i < queue->context_count; i++)
		if (queue->contexts[i].id == id)
			return ++queue->contexts[i].collectives;
	return id ? 0 : ++queue->groups[group].collectives;
}
