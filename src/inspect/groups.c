#include "inspect/groups.h"

#include "base/set.h"

struct group {
	json_t *answer;
	GArray *ranks;
	uint64_t threads;
	uint32_t lowest_rank, order;
};

guint groups_hash(const void *key)
{
	json_t *value = (json_t *)key, *part;
	const char *name;
	guint hash = json_is_string(value) ? g_str_hash(json_string_value(value))
					   : (guint)json_integer_value(value);
	JSON_EACH(item, json_is_array(value) ? value : NULL)
		hash = hash * 31 + groups_hash(item);
	json_object_foreach(value, name, part) hash += groups_hash(part);
	return hash;
}

gboolean groups_equal(const void *first, const void *second)
{
	return json_equal(first, second);
}

static struct group *group_of(struct groups *groups, json_t *answer)
{
	if (!groups->ranks_by_answer)
		groups->ranks_by_answer = g_hash_table_new(groups_hash, groups_equal);
	struct group *group = g_hash_table_lookup(groups->ranks_by_answer, answer);
	if (group) {
		json_decref(answer);
		return group;
	}
	group = g_new(struct group, 1);
	*group = (struct group){ answer, g_array_new(false, false, sizeof(uint32_t)), 0, UINT32_MAX,
				 g_hash_table_size(groups->ranks_by_answer) };
	g_hash_table_insert(groups->ranks_by_answer, answer, group);
	return group;
}

static void rank_add(struct group *group, uint32_t rank)
{
	g_array_append_val(group->ranks, rank);
	group->lowest_rank = MIN(group->lowest_rank, rank);
}

void groups_add(struct groups *groups, uint32_t rank, json_t *answer)
{
	struct group *group = group_of(groups, answer);
	rank_add(group, rank);
	group->threads++;
}

void groups_add_all(struct groups *groups, json_t *list)
{
	JSON_EACH(given, list) {
		if (!text_at(given, "ranks"))
			continue;
		json_t *answer = json_copy(given);
		json_object_del(answer, "ranks");
		json_object_del(answer, "threads");
		struct group *group = group_of(groups, answer);
		SET_EACH(rank, text_at(given, "ranks"))
			rank_add(group, (uint32_t)rank);
		group->threads += number_at(given, "threads");
	}
}

static int rank_compare(const void *first, const void *second)
{
	return compare_u64(*(const uint32_t *)first, *(const uint32_t *)second);
}

char *groups_set_of(GArray *ranks)
{
	g_array_sort(ranks, rank_compare);
	GString *set = g_string_new(NULL);
	for (guint i = 0; i < ranks->len; i++)
		set_append(set, g_array_index(ranks, uint32_t, i));
	return g_string_free(set, false);
}

static int group_compare(const void *first, const void *second)
{
	const struct group *a = first, *b = second;
	return compare_u64(a->lowest_rank, b->lowest_rank) ?: compare_u64(a->order, b->order);
}

json_t *groups_finish(struct groups *groups)
{
	json_t *list = json_array();
	if (!groups->ranks_by_answer)
		return list;
	g_autoptr(GList) sorted =
		g_list_sort(g_hash_table_get_values(groups->ranks_by_answer), group_compare);
	g_clear_pointer(&groups->ranks_by_answer, g_hash_table_destroy);
	for (GList *link = sorted; link; link = link->next) {
		g_autofree struct group *group = link->data;
		g_autoptr(GArray) ranks = group->ranks;
		g_autofree char *set = groups_set_of(ranks);
		json_t *object = json_pack("{ss}", "ranks", set);
		put(object, "threads", groups->counts_threads ? integer_of(group->threads) : NULL);
		json_object_update_new(object, group->answer);
		json_array_append_new(list, object);
	}
	return list;
}
