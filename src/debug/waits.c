// A blocked rank has needs: each is a list of ranks, any one of which could meet it. It can go on if all its
// needs can be met, or for MPI_Waitany one. Ranks that are not blocked can go on, and so can any that Assay
// knows nothing of. Those that are left when that has spread as far as it can are deadlocked.
//
// A second pass finds the ranks that are held: they cannot go on while the stopped ones stay stopped.
#include "debug/waits.h"

#include "base/file.h"
#include "base/index.h"
#include "base/set.h"
#include "inspect/groups.h"

// A message may be on its way, which the wrappers cannot see. After this long, it would have come.
#define CERTAIN_NS (500 * NS_PER_MS)
#define HELD_NS (2 * NS_PER_S)
#define MAX_NAMED_WAITS 8

struct need {
	GArray *ranks; // of uint32_t
	bool wants_all;
	json_t *operation;
};

struct waiter {
	uint32_t rank;
	json_t *queue;
	VEC(struct need) needs;
	bool wants_any, polls, can_go_on;
	uint32_t walk; // that has been here, from 1
};

struct analysis {
	VEC(struct waiter) list;
	struct index by_rank;
	GHashTable *laggards; // by collective
	bool finds_held;
};

static struct waiter *waiter_of(const struct analysis *analysis, uint64_t rank)
{
	uint32_t at = index_get(&analysis->by_rank, rank, 0);
	return at == INDEX_NONE ? NULL : &analysis->list.at[at];
}

static json_t *operations_of(const struct waiter *waiter)
{
	return waiter ? json_object_get(waiter->queue, "operations") : NULL;
}

// What it has begun may need more of it.
static bool stays_put(const struct analysis *analysis, const struct waiter *waiter)
{
	return analysis->finds_held && waiter && text_is(waiter->queue, "state", "stopped");
}

static bool are_alike(const json_t *first, const json_t *second, const char *key)
{
	return json_equal(json_object_get(first, key), json_object_get(second, key));
}

// Whether two operations are on the same communicator, window or file.
static bool have_same_context(const json_t *first, const json_t *second)
{
	return g_strcmp0(text_at(first, "members"), text_at(second, "members")) == 0 &&
	       g_strcmp0(text_at(first, "context"), text_at(second, "context")) == 0;
}

static bool meet(const json_t *send, uint64_t sender, const json_t *receive, uint64_t receiver)
{
	return text_is(send, "kind", "send") && text_is(receive, "kind", "receive") &&
	       number_at(send, "peer") == receiver &&
	       (text_is(receive, "peer", "any") || number_at(receive, "peer") == sender) &&
	       (text_is(receive, "tag", "any") || are_alike(send, receive, "tag")) &&
	       have_same_context(send, receive);
}

// The peer, or for "any" and for an epoch all the others. NULL if the other side has been posted, so that it
// is only a matter of time.
static GArray *partners_of(const struct analysis *analysis, const struct waiter *waiter,
			   const json_t *operation)
{
	g_autoptr(GArray) ranks = g_array_new(false, false, sizeof(uint32_t));
	bool is_from_any = text_is(operation, "peer", "any") || text_is(operation, "kind", "epoch");
	if (!is_from_any && !json_object_get(operation, "peer"))
		return NULL;
	g_autofree char *peer = g_strdup_printf("%u", (unsigned)number_at(operation, "peer"));
	SET_EACH(rank, is_from_any ? text_at(operation, "members") ?: "" : peer) {
		const struct waiter *partner = waiter_of(analysis, rank);
		JSON_EACH(other, stays_put(analysis, partner) ? NULL : operations_of(partner))
			if (meet(operation, waiter->rank, other, rank) ||
			    meet(other, rank, operation, waiter->rank))
				return NULL;
		if (!is_from_any || rank != waiter->rank)
			g_array_append_val(ranks, (uint32_t){ (uint32_t)rank });
	}
	return ranks->len ? g_steal_pointer(&ranks) : NULL;
}

static bool bars(const json_t *held, const json_t *wanted)
{
	return text_is(held, "kind", "lock") && !json_object_get(held, "blocks") &&
	       have_same_context(held, wanted) &&
	       (flag_at(held, "is_exclusive") || flag_at(wanted, "is_exclusive")) &&
	       (are_alike(held, wanted, "peer") || text_is(held, "peer", "any") ||
		text_is(wanted, "peer", "any"));
}

static GArray *holders_of(const struct analysis *analysis, const json_t *lock)
{
	g_autoptr(GArray) ranks = g_array_new(false, false, sizeof(uint32_t));
	SET_EACH(rank, text_at(lock, "members") ?: "")
		JSON_EACH(other, operations_of(waiter_of(analysis, rank)))
			if (bars(other, lock))
				g_array_append_val(ranks, (uint32_t){ (uint32_t)rank });
	return ranks->len ? g_steal_pointer(&ranks) : NULL;
}

// It has not come to the collective, or is in another in its place.
static bool lags(const struct analysis *analysis, const struct waiter *member, const json_t *collective)
{
	if (!member || text_at(member->queue, "error"))
		return false;
	uint64_t begun = 0, sequence = number_at(collective, "sequence");
	const char *context = text_at(collective, "context");
	const json_t *counts = json_object_get(member->queue, "collective_counts");
	// A member that lacks the context has freed it, or is about to return from creating it.
	if (context)
		begun = json_object_get(counts, context) ? number_at(counts, context) : sequence;
	JSON_EACH(group, context ? NULL : json_object_get(member->queue, "groups"))
		begun += are_alike(group, collective, "members") ? number_at(group, "collectives") : 0;
	JSON_EACH(other, operations_of(member))
		if (text_is(other, "kind", "collective") && have_same_context(other, collective) &&
		    are_alike(other, collective, "sequence"))
			return !are_alike(other, collective, "call") || stays_put(analysis, member);
	return begun < sequence;
}

static GArray *laggards_of(struct analysis *analysis, const json_t *collective)
{
	const char *members = text_at(collective, "members") ?: "";
	g_autofree char *key =
		g_strdup_printf("%s %s %ju %s", members, text_at(collective, "context") ?: "",
				(uintmax_t)number_at(collective, "sequence"), text_at(collective, "call"));
	GArray *ranks = g_hash_table_lookup(analysis->laggards, key);
	if (!ranks) {
		g_hash_table_insert(analysis->laggards, g_steal_pointer(&key),
				    ranks = g_array_new(false, false, sizeof(uint32_t)));
		SET_EACH(rank, members)
			if (lags(analysis, waiter_of(analysis, rank), collective))
				g_array_append_val(ranks, (uint32_t){ (uint32_t)rank });
	}
	return ranks->len ? g_array_ref(ranks) : NULL;
}

static void needs_clear(struct waiter *waiter)
{
	VEC_EACH(need, waiter->needs)
		g_array_unref(need->ranks);
	VEC_FREE(waiter->needs);
}

// The send of an MPI_Sendrecv has most likely gone. A rank that polls may be working too, so it is not held.
static void needs_find(struct analysis *analysis, struct waiter *waiter)
{
	bool has_met = false;
	needs_clear(waiter);
	JSON_EACH(operation, operations_of(waiter)) {
		json_t *blocks = json_object_get(operation, "blocks");
		bool is_collective = text_is(operation, "kind", "collective"),
		     is_lock = text_is(operation, "kind", "lock");
		if (!blocks || (text_is(operation, "kind", "send") &&
				strcasestr(text_at(operation, "call"), "sendrecv")))
			continue;
		GArray *ranks = is_collective ? laggards_of(analysis, operation)
				: is_lock     ? holders_of(analysis, operation)
					      : partners_of(analysis, waiter, operation);
		waiter->polls |= flag_at(blocks, "is_poll");
		waiter->wants_any |= flag_at(blocks, "wants_any");
		has_met |= !ranks;
		if (ranks)
			VEC_PUSH(waiter->needs, { ranks, is_collective || is_lock, operation });
	}
	if ((waiter->wants_any && has_met) || (waiter->polls && analysis->finds_held))
		needs_clear(waiter);
}

// A rank that keeps the need from being met, or NULL.
static struct waiter *obstacle_of(const struct analysis *analysis, const struct need *need)
{
	struct waiter *first = NULL;
	for (guint i = 0; i < need->ranks->len; i++) {
		struct waiter *other = waiter_of(analysis, g_array_index(need->ranks, uint32_t, i));
		if (other && !other->can_go_on)
			first = first ?: other;
		else if (!need->wants_all)
			return NULL;
		if (first && need->wants_all)
			break;
	}
	return first;
}

static const struct need *unmet_need(const struct analysis *analysis, const struct waiter *waiter)
{
	const struct need *first = NULL;
	VEC_EACH(need, waiter->needs) {
		if (obstacle_of(analysis, need))
			first = first ?: need;
		else if (waiter->wants_any)
			return NULL;
	}
	return first;
}

static void freedom_spread(struct analysis *analysis, bool finds_held)
{
	analysis->finds_held = finds_held;
	g_hash_table_remove_all(analysis->laggards);
	VEC_EACH(waiter, analysis->list) {
		needs_find(analysis, waiter);
		waiter->can_go_on = false;
	}
	for (bool has_spread = true, is_forward = true; has_spread; is_forward = !is_forward) {
		has_spread = false;
		for (uint32_t i = 0; i < analysis->list.count; i++) {
			struct waiter *waiter =
				&analysis->list.at[is_forward ? i : analysis->list.count - 1 - i];
			if (waiter->can_go_on || text_is(waiter->queue, "state", "exited") ||
			    stays_put(analysis, waiter) || unmet_need(analysis, waiter))
				continue;
			waiter->can_go_on = has_spread = true;
		}
	}
}

static struct waiter *awaited_by(const struct analysis *analysis, const struct waiter *waiter)
{
	const struct need *need = unmet_need(analysis, waiter);
	return need ? obstacle_of(analysis, need) : NULL;
}

static char *place_of(const struct analysis *analysis, const struct waiter *waiter)
{
	const json_t *site =
		json_object_get(json_object_get(unmet_need(analysis, waiter)->operation, "blocks"), "site");
	return text_at(site, "file") ? g_strdup_printf("at %s:%u", file_base_name(text_at(site, "file")),
						       (unsigned)number_at(site, "line"))
				     : g_strdup_printf("in %s", text_at(site, "function") ?: "??");
}

// From `first`, round to it again or to a rank that has ended.
static json_t *deadlock_of(const struct analysis *analysis, const struct waiter *first)
{
	g_autoptr(GString) text = g_string_new(NULL);
	g_autoptr(GArray) ranks = g_array_new(false, false, sizeof(uint32_t));
	g_autofree char *last_place = NULL;
	bool is_certain = true, polls = false;
	const struct waiter *waiter = first, *next;
	for (; (waiter != first || !ranks->len) && (next = awaited_by(analysis, waiter)); waiter = next) {
		g_array_append_val(ranks, waiter->rank);
		polls |= waiter->polls;
		is_certain &= number_at(waiter->queue, "waited_ns") >= CERTAIN_NS &&
			      !flag_at(waiter->queue, "is_threaded") &&
			      !flag_at(waiter->queue, "has_overflowed");
		if (ranks->len > MAX_NAMED_WAITS && next != first)
			continue;
		char *place = place_of(analysis, waiter);
		g_string_append_printf(text, "%s%u waits for %u",
				       ranks->len > MAX_NAMED_WAITS + 1 ? ", ..., "
				       : text->len			? ", "
									: "",
				       waiter->rank, next->rank);
		if (g_strcmp0(place, last_place) != 0)
			g_string_append_printf(text, " %s", place);
		g_free(last_place);
		last_place = place;
	}
	if (waiter != first)
		g_string_append(text, ", which has ended");
	g_autofree char *set = groups_set_of(ranks);
	return json_pack("{sssosbso*}", "ranks", set, "text", text_of(text->str), "is_certain",
			 is_certain && !polls, "polls", polls ? json_true() : NULL);
}

// Each deadlocked rank leads to one other, so every walk ends in a cycle or at a rank that has ended.
static json_t *deadlocks_find(struct analysis *analysis)
{
	json_t *found = json_array();
	for (uint32_t walk = 1; walk <= analysis->list.count; walk++) {
		struct waiter *waiter = &analysis->list.at[walk - 1], *before = NULL;
		for (; waiter && !waiter->can_go_on && !waiter->walk; waiter = awaited_by(analysis, waiter)) {
			if (text_is(waiter->queue, "state", "exited") && !before)
				break;
			waiter->walk = walk;
			if (text_is(waiter->queue, "state", "exited"))
				break;
			before = waiter;
		}
		if (before && waiter && waiter->walk == walk)
			json_array_append_new(found,
					      deadlock_of(analysis, text_is(waiter->queue, "state", "exited")
									    ? before
									    : waiter));
	}
	return found;
}

static json_t *groups_of(const struct analysis *analysis)
{
	struct groups groups = {};
	VEC_EACH(waiter, analysis->list) {
		json_t *answer = json_object();
		put_from(answer, waiter->queue, "operations");
		put_from(answer, waiter->queue, "error");
		put(answer, "has_overflowed", flag_at(waiter->queue, "has_overflowed") ? json_true() : NULL);
		if (!json_object_size(answer))
			put_from(answer, waiter->queue, "state");
		groups_add(&groups, waiter->rank, answer);
	}
	return groups_finish(&groups);
}

static int rank_compare(const void *first, const void *second)
{
	return compare_u64(((const struct waiter *)first)->rank, ((const struct waiter *)second)->rank);
}

json_t *waits_analyze(json_t *queues)
{
	struct analysis analysis = { .laggards = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
								       (GDestroyNotify)g_array_unref) };
	JSON_EACH(queue, queues)
		VEC_PUSH(analysis.list, { (uint32_t)number_at(queue, "rank"), queue });
	VEC_SORT(analysis.list, rank_compare);
	for (uint32_t i = 0; i < analysis.list.count; i++)
		index_set(&analysis.by_rank, analysis.list.at[i].rank, 0, i);
	freedom_spread(&analysis, false);
	json_t *result =
		json_pack("{soso}", "groups", groups_of(&analysis), "deadlocks", deadlocks_find(&analysis));
	freedom_spread(&analysis, true);
	g_autoptr(GString) held = g_string_new(NULL);
	VEC_EACH(waiter, analysis.list) {
		if (!waiter->can_go_on && text_is(waiter->queue, "state", "running") &&
		    !flag_at(waiter->queue, "is_threaded") &&
		    number_at(waiter->queue, "waited_ns") >= HELD_NS)
			set_append(held, waiter->rank);
		needs_clear(waiter);
	}
	put(result, "held", held->len ? json_string(held->str) : NULL);
	VEC_FREE(analysis.list);
	index_deinit(&analysis.by_rank);
	g_hash_table_destroy(analysis.laggards);
	return result;
}
