// Reading spool/mpi_queue.h out of ranks, whether they run or not.
#include "agent/state.h"
#include "base/process.h"
#include "launch/rank.h"
#include "spool/mpi.h"
#include "spool/mpi_queue.h"

#define MAX_MEMBERS (1 << 24)
#define POLL_GAP_NS (2 * NS_PER_S) // a rank that has not polled for longer is doing something else

static json_t *members_of(const struct debuggee *rank, const struct mpi_queue_group *group)
{
	if (!group->members)
		return group->size > 1 ? message_text("0-%u", group->size - 1) : json_string("0");
	g_autoptr(GArray) members = g_array_new(false, true, sizeof(int));
	g_array_set_size(members, MIN(group->size, MAX_MEMBERS));
	frames_read(rank, (uint64_t)group->members, members->data, members->len * sizeof(int));
	for (guint i = members->len; i--;)
		if (g_array_index(members, int, i) < 0)
			g_array_remove_index_fast(members, i);
	g_autofree char *set = groups_set_of(members);
	return json_string(set);
}

static json_t *site_of(struct agent *agent, struct debuggee *rank, uint64_t address)
{
	return json_incref(
		json_array_get(namer_frames(&agent->namer, frames_locate(agent, rank, address)), 0));
}

static json_t *function_of(uint16_t function)
{
	return json_string(function < MPI_FUNCTION_COUNT ? mpi_function_name(function) : "??");
}

// Time that a rank spent stopped shows nothing about what it waits for.
static uint64_t waited_ns(const struct debuggee *rank, uint64_t since_ns)
{
	return excess_u64(rank->state == RANK_RUNNING ? clock_now_ns() : rank->stopped_ns,
			  max_u64(since_ns, rank->resumed_ns));
}

static json_t *operation_of(struct agent *agent, struct debuggee *rank, const struct mpi_pending *pending,
			    const json_t *groups)
{
#define AS_NAME(id, name) name,
	static const char *const roles[] = { MPI_ROLES(AS_NAME) };
	const struct mpi_awaiting *awaiting = &pending->awaiting;
	json_t *operation =
		json_pack("{sssoso}", "kind", roles[pending->role], "call", function_of(pending->function),
			  "site", site_of(agent, rank, pending->site_address));
	bool is_transfer = pending->role == MPI_ROLE_SEND || pending->role == MPI_ROLE_RECEIVE;
	if (is_transfer || pending->role == MPI_ROLE_LOCK)
		put(operation, "peer",
		    pending->peer >= 0		     ? json_integer(pending->peer)
		    : pending->peer == MPI_QUEUE_ANY ? json_string("any")
						     : NULL);
	if (is_transfer) {
		put(operation, "tag", pending->tag >= 0 ? json_integer(pending->tag) : json_string("any"));
		put(operation, "count", integer_of(pending->count));
	}
	put(operation, "is_exclusive", pending->is_exclusive ? json_true() : NULL);
	if (pending->role != MPI_ROLE_OTHER && pending->group >= 0) {
		put_from(operation, json_array_get(groups, (size_t)pending->group), "members");
	}
	put(operation, "context", pending->context_id ? message_text("%08x", pending->context_id) : NULL);
	put(operation, "sequence", pending->sequence ? integer_of(pending->sequence) : NULL);
	if (awaiting->call && (!awaiting->polled_ns || waited_ns(rank, awaiting->polled_ns) < POLL_GAP_NS))
		put(operation, "blocks",
		    json_pack("{sososbsb}", "call", function_of(awaiting->function), "site",
			      site_of(agent, rank, awaiting->site_address), "wants_any", awaiting->wants_any,
			      "is_poll", awaiting->polled_ns != 0));
	return operation;
}

static json_t *queue_read(struct agent *agent, struct debuggee *rank)
{
	static struct mpi_queue queue;
	uint64_t address = frames_variable(agent, rank, "libassay-mpi", MPI_QUEUE_SYMBOL), since_ns = 0;
	if (!address || !frames_read(rank, address, &queue, offsetof(struct mpi_queue, list)) ||
	    queue.size != sizeof(queue))
		return message_error(
			"its queues are not kept: that needs MPI as a shared library, and a job that `assay debug` started");
	if (queue.lacks_abi)
		return message_error("its queues are not kept: the wrappers do not know its MPI");
	g_auto(GStrv) environment = process_words(rank->pid, "environ");
	struct rank identity;
	if (rank_identify_other(&identity, environment, rank->pid) && identity.is_spawned &&
	    identity.number != rank->rank)
		return message_error(
			"its queues name peers in a job of MPI_Comm_spawn's; attach to that job alone");
	queue.used = MIN(queue.used, MPI_QUEUE_ROOM);
	frames_read(rank, address + offsetof(struct mpi_queue, list), queue.list,
		    queue.used * sizeof(*queue.list));
	json_t *groups = json_array(), *operations = json_array();
	for (uint32_t i = 0; i < MIN(queue.group_count, MPI_QUEUE_GROUPS); i++)
		json_array_append_new(groups,
				      json_pack("{soso}", "members", members_of(rank, &queue.groups[i]),
						"collectives", integer_of(queue.groups[i].collectives)));
	json_t *collective_counts = json_object(); // by context
	for (uint32_t i = 0; i < MIN(queue.context_count, MPI_QUEUE_CONTEXTS); i++)
		if (queue.contexts[i].id)
			put(collective_counts, words_make("%08x", queue.contexts[i].id).text,
			    integer_of(queue.contexts[i].collectives));
	for (const struct mpi_pending *pending = queue.list; pending < queue.list + queue.used; pending++) {
		if (!pending->role || pending->role >= MPI_ROLE_COUNT || !pending->is_active ||
		    pending->is_complete)
			continue;
		json_auto_t *operation = operation_of(agent, rank, pending, groups);
		if (pending->handle || !pending->awaiting.polled_ns || json_object_get(operation, "blocks"))
			json_array_append(operations, operation);
		since_ns = max_u64(since_ns, pending->awaiting.since_ns);
	}
	return json_pack("{sosososbsbso}", "collective_counts", collective_counts, "operations", operations,
			 "groups", groups, "is_threaded", queue.is_threaded, "has_overflowed",
			 queue.has_overflowed, "waited_ns",
			 integer_of(since_ns ? waited_ns(rank, since_ns) : 0));
}

json_t *queues_op_queues(struct agent *agent, const json_t *request)
{
	json_t *queues = json_array();
	VEC_EACH(rank, agent->ranks) {
		if (!records_is_held(*rank))
			continue;
		json_t *queue = queue_read(agent, *rank);
		put(queue, "rank", integer_of((*rank)->rank));
		json_array_append_new(queues, queue);
	}
	return json_pack("{so}", "queues", queues);
}
