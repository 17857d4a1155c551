// Keeping spool/mpi_queue.h. Unlike the counting, this looks at arguments before MPI has accepted them, since
// the call may never return.
#include <stdlib.h>

#include "record/mpi/wrapper.h"

#define OBJECT_ROOM 256
#define CHEAP_POLL 4096 // requests times pending operations
#define COSTLY_POLL_GAP_NS (100 * NS_PER_MS)

// A window or a file.
struct object {
	word handle; // 0 in a free one
	bool is_file;
	int group, posted_group;
	uint32_t context_id;
};

// The communicator, window or file of an operation.
struct scope {
	int group;
	uint32_t context_id;
};

static struct object objects[OBJECT_ROOM] = { [OBJECT_ROOM - 1] = { .group = MPI_QUEUE_UNKNOWN,
								    .posted_group = MPI_QUEUE_UNKNOWN } };

INSIDE_EXPORT struct mpi_queue assay_mpi_queue;
static struct mpi_queue *const queue = &assay_mpi_queue;
// The table's own, since mpi_library_lock() is taken by what is called from here.
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

__attribute__((constructor)) bool mpi_queue_start(void)
{
	if (!job_variable(environ, SPOOL_POOL_VARIABLE) && job_variable(environ, MPI_QUEUE_VARIABLE))
		queue->size = sizeof(*queue);
	return queue->size;
}

bool mpi_queue_is_kept(void)
{
	return queue->size;
}

// Takes over `members`, which may be NULL.
static int group_intern(int *members, int size)
{
	size_t bytes = (size_t)size * sizeof(int);
	bool is_world = size == mpi_library.world_size;
	for (int i = 0; members && i < size; i++)
		is_world &= members[i] == i;
	int found = !members ? MPI_QUEUE_UNKNOWN : !is_world;
	pthread_mutex_lock(&lock);
	while (found > 0 && found < (int)queue->group_count &&
	       (queue->groups[found].size != (uint32_t)size ||
		memcmp(queue->groups[found].members, members, bytes) != 0))
		found++;
	if (found == (int)queue->group_count && found < MPI_QUEUE_GROUPS) {
		queue->groups[found] = (struct mpi_queue_group){ members, (uint32_t)size };
		queue->group_count++;
		members = NULL;
	}
	pthread_mutex_unlock(&lock);
	free(members);
	return found < MPI_QUEUE_GROUPS ? found : MPI_QUEUE_UNKNOWN;
}

static int group_find(word communicator)
{
	if (mpi_handle(communicator) == mpi_library.abi.world)
		return 0;
	struct mpi_group group = mpi_group_of(communicator);
	int *members = group.is_inter || !group.size ? NULL : malloc((size_t)group.size * sizeof(int));
	for (int i = 0; members && i < group.size; i++)
		members[i] = mpi_group_peer(communicator, false, i);
	return group_intern(members, group.size);
}

static struct scope get_communicator_scope(word communicator)
{
	pthread_mutex_lock(&lock);
	uint32_t context_id = mpi_context_get_id(mpi_handle(communicator));
	pthread_mutex_unlock(&lock);
	return (struct scope){ group_find(communicator), context_id };
}

// For an MPI_Group.
static int group_translate(word given)
{
	int size = 0;
	word world = 0;
	MPI_ASK(Group_size, given, &size);
	int *members = size > 0 ? malloc((size_t)size * sizeof(int)) : NULL;
	MPI_ASK(Comm_group, mpi_library.abi.world, &world);
	for (int i = 0; members && i < size; i++)
		MPI_ASK(Group_translate_ranks, given, 1, &i, world, &members[i]);
	MPI_ASK(Group_free, &world);
	return group_intern(members, size);
}

// They come last in the table.
static bool is_file_call(const struct mpi_call *call)
{
	return call->site.function >= MPI_FUNCTION_File_open;
}

// The window or file that is an argument, or that the argument points to. A file's handle is a pointer in
// every MPI.
static word object_handle(const struct mpi_call *call, unsigned position, bool is_pointed_to)
{
	word given = call->argument[position];
	if (!is_pointed_to || !given)
		return is_file_call(call) ? given : mpi_handle(given);
	return is_file_call(call) ? *(const word *)given : mpi_handle_at(given, 0);
}

// The last entry stands for all that are not known.
static struct object *object_of(const struct mpi_call *call, word handle)
{
	struct object *object = objects;
	while (object < objects + OBJECT_ROOM - 1 &&
	       (object->handle != handle || (handle && object->is_file != is_file_call(call))))
		object++;
	return object;
}

static struct scope get_object_scope(const struct mpi_call *call, unsigned position, bool is_pointed_to)
{
	const struct object *object = object_of(call, object_handle(call, position, is_pointed_to));
	return (struct scope){ object->group, object->context_id };
}

static bool only_polls(const struct mpi_call *call)
{
	return call->shape == SHAPE_TEST || call->shape == SHAPE_TESTALL || call->shape == SHAPE_TESTANY ||
	       call->shape == SHAPE_IPROBE || call->site.function == MPI_FUNCTION_Testsome ||
	       call->site.function == MPI_FUNCTION_Improbe;
}

static struct mpi_awaiting awaiting_of(const struct mpi_call *call)
{
	uint64_t now_ns = clock_now_ns();
	return (struct mpi_awaiting){ now_ns,
				      call->site.address,
				      only_polls(call) ? now_ns : 0,
				      (uintptr_t)call,
				      (uint16_t)call->site.function,
				      call->shape == SHAPE_WAITANY || call->shape == SHAPE_WAITSOME ||
					      only_polls(call) };
}

// One poll after another is one wait.
static void awaiting_set(struct mpi_pending *pending, struct mpi_awaiting awaiting)
{
	if (awaiting.polled_ns && pending->awaiting.polled_ns)
		awaiting.since_ns = pending->awaiting.since_ns;
	pending->awaiting = awaiting;
}

// Hold the lock.
static void pending_begin(struct mpi_pending *pending)
{
	pending->is_active = true;
	pending->is_complete = false;
	if (pending->role == MPI_ROLE_COLLECTIVE)
		pending->sequence = mpi_context_count_collective(pending->context_id, pending->group);
}

static void pending_add(const struct mpi_call *call, enum mpi_form form, word request,
			struct mpi_pending pending)
{
	pending.handle = request;
	pending.site_address = call->site.address;
	pending.function = (uint16_t)call->site.function;
	pending.is_persistent = form == FORM_PERSISTENT;
	if (form < FORM_NONBLOCKING)
		pending.awaiting = awaiting_of(call);
	pthread_mutex_lock(&lock);
	if (!pending.is_persistent)
		pending_begin(&pending);
	uint32_t at = 0;
	while (at < queue->used && queue->list[at].role)
		at++;
	for (struct mpi_pending *same = queue->list; only_polls(call) && same < queue->list + queue->used;
	     same++) {
		if (same->role && !same->handle && same->site_address == pending.site_address &&
		    same->peer == pending.peer && same->tag == pending.tag && same->group == pending.group &&
		    same->context_id == pending.context_id) {
			awaiting_set(same, pending.awaiting);
			pthread_mutex_unlock(&lock);
			return;
		}
	}
	queue->has_overflowed |= at == MPI_QUEUE_ROOM;
	if (at < MPI_QUEUE_ROOM) {
		uint8_t role = pending.role;
		pending.role = MPI_ROLE_FREE;
		queue->list[at] = pending;
		__atomic_store_n(&queue->list[at].role, role, __ATOMIC_RELEASE);
		queue->used += at == queue->used;
	}
	pthread_mutex_unlock(&lock);
}

// The tag follows the peer.
static void transfer_add(const struct mpi_call *call, enum mpi_form form, word request, enum mpi_role role,
			 uint64_t count, unsigned peer_at, unsigned communicator_at)
{
	int peer = (int)call->argument[peer_at], tag = (int)call->argument[peer_at + 1];
	word communicator = call->argument[communicator_at];
	if (peer == mpi_library.abi.proc_null)
		return;
	int world_peer = peer < 0 ? MPI_QUEUE_ANY : mpi_group_peer(communicator, false, peer);
	struct scope scope = get_communicator_scope(communicator);
	pending_add(
		call, form, request,
		(struct mpi_pending){ .role = (uint8_t)role,
				      .count = count,
				      .peer = peer >= 0 && world_peer < 0 ? MPI_QUEUE_UNKNOWN : world_peer,
				      .tag = tag < 0 ? MPI_QUEUE_ANY : tag,
				      .group = scope.group,
				      .context_id = scope.context_id });
}

// Where a call that makes a window or a file has its communicator, or -1.
static int making_place(const struct mpi_call *call)
{
	switch (call->site.function) {
	case MPI_FUNCTION_File_open:
		return 0;
	case MPI_FUNCTION_Win_create_dynamic:
		return 1;
	case MPI_FUNCTION_Win_allocate:
	case MPI_FUNCTION_Win_allocate_shared:
		return 3;
	case MPI_FUNCTION_Win_create:
		return 4;
	default:
		return -1;
	}
}

// The index of the argument in which a call returns a new communicator, or -1.
static int get_new_communicator_index(const struct mpi_call *call, unsigned word_count)
{
	switch (call->site.function) {
	case MPI_FUNCTION_Comm_idup:
	case MPI_FUNCTION_Comm_idup_with_info:
		return (int)word_count - 2;
	case MPI_FUNCTION_Comm_create:
	case MPI_FUNCTION_Comm_create_group:
	case MPI_FUNCTION_Comm_create_from_group:
	case MPI_FUNCTION_Comm_dup:
	case MPI_FUNCTION_Comm_dup_with_info:
	case MPI_FUNCTION_Comm_split:
	case MPI_FUNCTION_Comm_split_type:
	case MPI_FUNCTION_Intercomm_merge:
	case MPI_FUNCTION_Cart_create:
	case MPI_FUNCTION_Cart_sub:
	case MPI_FUNCTION_Graph_create:
	case MPI_FUNCTION_Dist_graph_create:
	case MPI_FUNCTION_Dist_graph_create_adjacent:
		return (int)word_count - 1;
	default:
		return -1;
	}
}

// Its group has the ranks that must all make the call, or is MPI_QUEUE_UNKNOWN.
static struct scope get_collective_scope(const struct mpi_call *call, enum mpi_form form, unsigned word_count)
{
	switch (call->site.function) {
	case MPI_FUNCTION_Finalize:
		return (struct scope){};
	case MPI_FUNCTION_Comm_idup:
	case MPI_FUNCTION_Comm_idup_with_info:
	case MPI_FUNCTION_Barrier:
	case MPI_FUNCTION_Ibarrier:
	case MPI_FUNCTION_Barrier_init:
	case MPI_FUNCTION_Comm_create:
	case MPI_FUNCTION_Comm_dup:
	case MPI_FUNCTION_Comm_dup_with_info:
	case MPI_FUNCTION_Comm_split:
	case MPI_FUNCTION_Comm_split_type:
	case MPI_FUNCTION_Cart_create:
	case MPI_FUNCTION_Cart_sub:
	case MPI_FUNCTION_Graph_create:
	case MPI_FUNCTION_Dist_graph_create:
	case MPI_FUNCTION_Dist_graph_create_adjacent:
		return get_communicator_scope(call->argument[0]);
	case MPI_FUNCTION_Win_fence:
		return get_object_scope(call, 1, false);
	case MPI_FUNCTION_Win_free:
	case MPI_FUNCTION_File_close:
		return get_object_scope(call, 0, true);
	case MPI_FUNCTION_File_sync:
	case MPI_FUNCTION_File_preallocate:
	case MPI_FUNCTION_File_set_size:
	case MPI_FUNCTION_File_set_info:
	case MPI_FUNCTION_File_set_view:
	case MPI_FUNCTION_File_set_atomicity:
	case MPI_FUNCTION_File_seek_shared:
	case MPI_FUNCTION_File_read_all:
	case MPI_FUNCTION_File_read_at_all:
	case MPI_FUNCTION_File_read_ordered:
	case MPI_FUNCTION_File_write_all:
	case MPI_FUNCTION_File_write_at_all:
	case MPI_FUNCTION_File_write_ordered:
		return get_object_scope(call, 0, false);
	default:
		if (making_place(call) >= 0)
			return get_communicator_scope(call->argument[making_place(call)]);
		if (call->shape < SHAPE_BCAST || call->shape >= SHAPE_NEIGHBOR_ALLGATHER)
			return (struct scope){ .group = MPI_QUEUE_UNKNOWN };
		// A request follows the communicator, and for a persistent call an info before that.
		unsigned trailing_count = form == FORM_PERSISTENT ? 2 : form == FORM_NONBLOCKING;
		return get_communicator_scope(call->argument[word_count - 1 - trailing_count]);
	}
}

// The lock that a call takes or gives up. The window is its last argument, and the rank of one that is not on
// all comes at `rank_at`.
static struct mpi_pending lock_of(const struct mpi_call *call, unsigned word_count, unsigned rank_at)
{
	enum mpi_function function = (enum mpi_function)call->site.function;
	const struct object *window = object_of(call, object_handle(call, word_count - 1, false));
	bool is_on_all = function == MPI_FUNCTION_Win_lock_all || function == MPI_FUNCTION_Win_unlock_all;
	int peer = is_on_all || window->group < 0
			   ? MPI_QUEUE_ANY
			   : mpi_group_peer(window->handle, true, (int)call->argument[rank_at]);
	return (struct mpi_pending){
		.role = window->group < 0 || (!is_on_all && peer < 0) ? MPI_ROLE_OTHER : MPI_ROLE_LOCK,
		.context_id = window->context_id,
		.peer = peer,
		.group = window->group,
		// MPI_LOCK_EXCLUSIVE, in Open MPI and in MPICH. MPI_LOCK_SHARED is the next number in both.
		.is_exclusive = !is_on_all && ((int)call->argument[0] == 1 || (int)call->argument[0] == 234)
	};
}

static struct mpi_pending group_operation(enum mpi_role role, int group)
{
	return (struct mpi_pending){ .role = (uint8_t)(group < 0 ? MPI_ROLE_OTHER : role), .group = group };
}

static struct mpi_pending make_collective(struct scope scope)
{
	struct mpi_pending pending = group_operation(MPI_ROLE_COLLECTIVE, scope.group);
	pending.context_id = scope.context_id;
	return pending;
}

static void operations_add(const struct mpi_call *call, enum mpi_form form, unsigned word_count, word request)
{
	enum mpi_function function = (enum mpi_function)call->site.function;
	bool exchanges = call->shape == SHAPE_SENDRECV || call->shape == SHAPE_SENDRECV_REPLACE;
	unsigned source_at = call->shape == SHAPE_SENDRECV ? 8 : exchanges ? 5 : 3;
	if (call->shape == SHAPE_SEND || exchanges)
		transfer_add(call, form, request, MPI_ROLE_SEND, mpi_count(call, 1), 3, source_at + 2);
	if (call->shape == SHAPE_RECV || exchanges)
		transfer_add(call, form, request, MPI_ROLE_RECEIVE, mpi_count(call, source_at == 8 ? 6 : 1),
			     source_at, source_at + 2);
	else if (function == MPI_FUNCTION_Probe || function == MPI_FUNCTION_Mprobe || only_polls(call))
		transfer_add(call, form, request, MPI_ROLE_RECEIVE, 0, 0, 2);
	else if (function == MPI_FUNCTION_Win_lock || function == MPI_FUNCTION_Win_lock_all)
		pending_add(call, form, 0, lock_of(call, word_count, 1));
	else if (function == MPI_FUNCTION_Win_start)
		pending_add(call, form, 0,
			    group_operation(MPI_ROLE_EPOCH, group_translate(call->argument[0])));
	else if (function == MPI_FUNCTION_Win_wait)
		pending_add(call, form, 0,
			    group_operation(MPI_ROLE_EPOCH,
					    object_of(call, object_handle(call, 0, false))->posted_group));
	else if (call->shape != SHAPE_SEND)
		pending_add(call, form, request,
			    make_collective(get_collective_scope(call, form, word_count)));
}

// Hold the lock. It ends the waits of a call that blocks or, for NULL, all polling.
static void waits_end(const struct mpi_call *call, bool keeps_locks)
{
	for (struct mpi_pending *pending = queue->list; pending < queue->list + queue->used; pending++) {
		if (pending->awaiting.polled_ns ? call != NULL
						: !call || pending->awaiting.call != (uintptr_t)call)
			continue;
		pending->awaiting = (struct mpi_awaiting){};
		if (!pending->handle && !(keeps_locks && pending->role == MPI_ROLE_LOCK))
			pending->role = MPI_ROLE_FREE;
	}
	while (queue->used && !queue->list[queue->used - 1].role)
		queue->used--;
}

void mpi_queue_enter(const struct mpi_call *call, enum mpi_form form, unsigned word_count)
{
	enum mpi_function function = (enum mpi_function)call->site.function;
	if (!only_polls(call)) {
		pthread_mutex_lock(&lock);
		waits_end(NULL, false);
		pthread_mutex_unlock(&lock);
	}
	if (form < FORM_NONBLOCKING && (call->shape < SHAPE_START || call->shape >= SHAPE_SEND))
		operations_add(call, form, word_count, 0);
	bool frees_object = function == MPI_FUNCTION_Win_free || function == MPI_FUNCTION_File_close;
	if (!frees_object && call->shape != SHAPE_GROUP_FREE)
		return;
	word handle = object_handle(call, 0, true);
	if (frees_object)
		object_of(call, handle)->handle = 0;
	pthread_mutex_lock(&lock);
	mpi_context_remove(handle);
	pthread_mutex_unlock(&lock);
}

// Hold the lock. The entry of a collective call that has just returned, or NULL. `request` is 0 if it blocks.
static const struct mpi_pending *find_collective(const struct mpi_call *call, word request)
{
	for (const struct mpi_pending *pending = queue->list; pending < queue->list + queue->used; pending++)
		if (pending->role == MPI_ROLE_COLLECTIVE && pending->function == call->site.function &&
		    (request ? pending->handle == request : pending->awaiting.call == (uintptr_t)call))
			return pending;
	return NULL;
}

static uint32_t derive_context_id(const struct mpi_pending *creation)
{
	return mpi_context_derive_id(creation->context_id, &queue->groups[creation->group],
				     creation->sequence);
}

// Hold the lock.
static void object_add(const struct mpi_call *call, word handle)
{
	struct object *object = object_of(call, 0);
	const struct mpi_pending *creation = find_collective(call, 0);
	queue->has_overflowed |= object == objects + OBJECT_ROOM - 1;
	if (!creation || object == objects + OBJECT_ROOM - 1)
		return;
	*object = (struct object){ handle, is_file_call(call), creation->group, MPI_QUEUE_UNKNOWN,
				   derive_context_id(creation) };
	mpi_context_add(handle, object->context_id);
}

static void add_communicator(const struct mpi_call *call, word handle, word request)
{
	enum mpi_function function = (enum mpi_function)call->site.function;
	bool lacks_parent = function == MPI_FUNCTION_Comm_create_group ||
			    function == MPI_FUNCTION_Comm_create_from_group ||
			    function == MPI_FUNCTION_Intercomm_merge;
	if (handle == mpi_library.null_communicator)
		return;
	int group = lacks_parent ? group_find(handle) : MPI_QUEUE_UNKNOWN;
	pthread_mutex_lock(&lock);
	const struct mpi_pending *creation = find_collective(call, request);
	if (creation)
		mpi_context_add(handle, derive_context_id(creation));
	else if (group >= 0) // the complement keeps these apart from the numbers of collectives
		mpi_context_add(handle, mpi_context_derive_id(0, &queue->groups[group],
							      ~++queue->groups[group].creation_count));
	pthread_mutex_unlock(&lock);
}

static void lock_remove(struct mpi_pending given)
{
	pthread_mutex_lock(&lock);
	for (struct mpi_pending *held = queue->list; held < queue->list + queue->used; held++)
		if (held->role == MPI_ROLE_LOCK && held->group == given.group &&
		    held->context_id == given.context_id && held->peer == given.peer)
			held->role = MPI_ROLE_FREE;
	pthread_mutex_unlock(&lock);
}

void mpi_queue_leave(const struct mpi_call *call, enum mpi_form form, unsigned word_count, bool has_succeeded)
{
	enum mpi_function function =
		has_succeeded ? (enum mpi_function)call->site.function : MPI_FUNCTION_COUNT;
	if (has_succeeded && form >= FORM_NONBLOCKING)
		operations_add(call, form, word_count, mpi_handle_at(call->argument[word_count - 1], 0));
	else if (function == MPI_FUNCTION_Win_unlock || function == MPI_FUNCTION_Win_unlock_all)
		lock_remove(lock_of(call, word_count, 0));
	else if (function == MPI_FUNCTION_Win_post)
		object_of(call, object_handle(call, 2, false))->posted_group =
			group_translate(call->argument[0]);
	int new_index = has_succeeded ? get_new_communicator_index(call, word_count) : -1;
	if (new_index >= 0)
		add_communicator(call, mpi_handle_at(call->argument[new_index], 0),
				 form == FORM_NONBLOCKING ? mpi_handle_at(call->argument[word_count - 1], 0)
							  : 0);
	pthread_mutex_lock(&lock);
	if (has_succeeded && making_place(call) >= 0)
		object_add(call, object_handle(call, word_count - 1, true));
	waits_end(call, has_succeeded);
	pthread_mutex_unlock(&lock);
}

// MPI gives one handle to all the requests that were complete from the start, so all that have it go
// together.
void mpi_queue_request_act(const struct mpi_call *call, word handle)
{
	bool is_known = false;
	pthread_mutex_lock(&lock);
	for (struct mpi_pending *pending = queue->list; pending < queue->list + queue->used; pending++) {
		if (!pending->role || !handle || pending->handle != handle)
			continue;
		is_known = true;
		if (call->shape <= SHAPE_STARTALL)
			pending_begin(pending);
		else if (pending->is_persistent && call->shape != SHAPE_REQUEST_FREE)
			pending->is_active = false;
		else
			pending->role = MPI_ROLE_FREE;
	}
	if (is_known) // the rank has got on
		waits_end(NULL, false);
	pthread_mutex_unlock(&lock);
}

// Returns how many are not complete.
static int completions_note(const struct mpi_call *call)
{
	static int (*status_get)(word, int *, word);
	if (!status_get)
		status_get = mpi_library_symbol("PMPI_Request_get_status");
	int open_count = 0;
	for (struct mpi_pending *pending = queue->list; status_get && pending < queue->list + queue->used;
	     pending++) {
		int is_complete = pending->is_complete || !pending->role || !pending->handle ||
				  pending->awaiting.call != (uintptr_t)call;
		if (!is_complete &&
		    status_get(pending->handle, &is_complete, mpi_library.abi.status_ignore) != 0)
			return 0;
		pending->is_complete |= is_complete && pending->awaiting.call == (uintptr_t)call;
		open_count += !is_complete;
	}
	return open_count;
}

// MPI_Waitall does not tell which of its requests it still waits for. So they are polled, which leaves them
// as they are, until all are complete.
void mpi_queue_await(const struct mpi_call *call, const word *handles, int count)
{
	static uint64_t costly_ns;
	struct mpi_awaiting awaiting = awaiting_of(call);
	if (awaiting.polled_ns && (uint64_t)count * queue->used > CHEAP_POLL) {
		if (awaiting.polled_ns < costly_ns + COSTLY_POLL_GAP_NS)
			return;
		costly_ns = awaiting.polled_ns;
	}
	pthread_mutex_lock(&lock);
	for (struct mpi_pending *pending = queue->list; pending < queue->list + queue->used; pending++)
		for (int i = 0; pending->role && pending->is_active && i < count; i++)
			if (pending->handle && pending->handle == handles[i])
				awaiting_set(pending, awaiting);
	pthread_mutex_unlock(&lock);
	if (call->shape == SHAPE_TESTALL && count > 1)
		completions_note(call);
	while (call->shape == SHAPE_WAITALL && count > 1 && completions_note(call))
		;
}

void mpi_queue_started(void)
{
	queue->lacks_abi = !mpi_library.is_known;
	queue->is_threaded = mpi_library.is_threaded;
	queue->groups[0].size = (uint32_t)mpi_library.world_size;
	queue->group_count = 1;
}
