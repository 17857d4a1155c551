// The data that a call moves between two ranks, or to a file. Positions are those of the C arguments.
#include "record/mpi/wrapper.h"

static const struct mpi_volume nothing = { .peer = MPI_NO_PEER };

static bool is_nobody(const struct mpi_call *call, unsigned rank_at)
{
	return (int)call->argument[rank_at] == mpi_library.abi.proc_null;
}

static struct mpi_volume sending(const struct mpi_call *call, uint64_t bytes, unsigned rank_at,
				 unsigned communicator_at)
{
	if (is_nobody(call, rank_at))
		return nothing;
	return (struct mpi_volume){ .sent_bytes = bytes,
				    .peer = mpi_group_peer(call->argument[communicator_at], false,
							   (int)call->argument[rank_at]),
				    .moves = true };
}

static struct mpi_volume receiving(struct mpi_volume volume, bool is_from_somebody)
{
	volume.awaits_status = is_from_somebody;
	return volume;
}

// Where no status gives the bytes received, they are taken to fill their buffer, and the report says so.
static uint64_t assume_full_buffer(const struct mpi_call *call, unsigned count_at)
{
	sampler.pool->mpi.has_unsized_receives = true;
	return mpi_bytes_at(call, count_at);
}

static struct mpi_volume exchanging(const struct mpi_call *call, enum mpi_form form, unsigned count_at,
				    unsigned source_at)
{
	struct mpi_volume volume = sending(call, mpi_bytes_at(call, 1), 3, source_at + 2);
	if (form == FORM_STATUS || mpi_library.sizes_exchanges || is_nobody(call, source_at))
		return receiving(volume, !is_nobody(call, source_at));
	volume.received_bytes = assume_full_buffer(call, count_at);
	volume.moves = true;
	return volume;
}

static struct mpi_volume accessing(const struct mpi_call *call, uint64_t sent_bytes, uint64_t received_bytes,
				   unsigned rank_at, unsigned window_at)
{
	if (is_nobody(call, rank_at))
		return nothing;
	return (struct mpi_volume){ sent_bytes, received_bytes,
				    mpi_group_peer(call->argument[window_at], true,
						   (int)call->argument[rank_at]),
				    .moves = true, .is_from_window = true };
}

static bool only_reads(const struct mpi_call *call, unsigned operation_at)
{
	return mpi_handle(call->argument[operation_at]) == mpi_library.abi.no_op;
}

// The file may end first. Only a split read has no status to say so.
static struct mpi_volume reading(const struct mpi_call *call, unsigned count_at, enum mpi_form form)
{
	if (form != FORM_BLOCKING)
		return receiving(nothing, true);
	return (struct mpi_volume){ 0, assume_full_buffer(call, count_at), MPI_NO_PEER, .moves = true };
}

struct mpi_volume mpi_volume_of(const struct mpi_call *call, enum mpi_form form)
{
	const word *a = call->argument;
	switch (call->shape) {
	case SHAPE_SEND:
		return sending(call, mpi_bytes_at(call, 1), 3, 5);
	case SHAPE_RECV:
		return receiving(nothing, !is_nobody(call, 3));
	case SHAPE_MRECV:
		return receiving(nothing, true);
	case SHAPE_SENDRECV:
		return exchanging(call, form, 6, 8);
	case SHAPE_SENDRECV_REPLACE:
		return exchanging(call, form, 1, 5);
	case SHAPE_PSEND:
		return sending(call, mpi_bytes((uint32_t)a[1] * a[2], a[3]), 4, 6);
	case SHAPE_PRECV:
		return (struct mpi_volume){ 0, mpi_bytes((uint32_t)a[1] * a[2], a[3]), MPI_NO_PEER,
					    .moves = true };
	case SHAPE_PUT:
		return accessing(call, mpi_bytes_at(call, 1), 0, 3, 7);
	case SHAPE_GET:
		return accessing(call, 0, mpi_bytes_at(call, 1), 3, 7);
	case SHAPE_ACCUMULATE:
		return accessing(call, mpi_bytes_at(call, 1), 0, 3, 8);
	case SHAPE_GET_ACCUMULATE:
		return accessing(call, only_reads(call, 10) ? 0 : mpi_bytes_at(call, 1),
				 mpi_bytes_at(call, 4), 6, 11);
	case SHAPE_FETCH_AND_OP:
		return accessing(call, mpi_bytes(!only_reads(call, 5), a[2]), mpi_bytes(1, a[2]), 3, 6);
	case SHAPE_COMPARE_AND_SWAP:
		return accessing(call, mpi_bytes(2, a[3]), mpi_bytes(1, a[3]), 4, 6);
	case SHAPE_READ:
	case SHAPE_READ_AT:
		return reading(call, call->shape == SHAPE_READ ? 2 : 3, form);
	case SHAPE_WRITE:
	case SHAPE_WRITE_AT:
		return (struct mpi_volume){ mpi_bytes_at(call, call->shape == SHAPE_WRITE ? 2 : 3), 0,
					    MPI_NO_PEER, .moves = true };
	default:
		return call->shape >= SHAPE_BCAST ? mpi_volume_of_collective(call) : nothing;
	}
}

void mpi_volume_settle(struct mpi_volume *volume, word status)
{
	if (!volume->awaits_status)
		return;
	int64_t bytes = 0;
	int was_cancelled = 0;
	MPI_ASK(Get_elements_x, status, mpi_library.abi.byte, &bytes);
	if (bytes <= 0)
		MPI_ASK(Test_cancelled, status, &was_cancelled);
	volume->received_bytes = bytes > 0 ? (uint64_t)bytes : 0;
	volume->moves |= !was_cancelled;
}
