#include "analysis/calls.h"
#include "base/text.h"
#include "render/stacks.h"

void folded_write(FILE *file, const struct view *view)
{
	struct call_tree tree;
	call_tree_init(&tree, view);
	g_autoptr(GString) path = g_string_new(NULL);
	g_autofree size_t *ends = g_new0(size_t, tree.nodes.count); // of each node's part of the path
	VEC(uint32_t) pending = {};
	VEC_PUSH(pending, tree.nodes.at->first_child);
	while (pending.count) {
		uint32_t id = pending.at[--pending.count];
		if (id == PROFILE_NONE)
			continue;
		const struct call_node *node = &tree.nodes.at[id];
		g_string_append(g_string_truncate(path, ends[node->parent]), node->parent ? ";" : "");
		size_t name_offset = path->len;
		text_append_without_controls(path, view->profile->functions.at[node->function].name);
		g_strdelimit(path->str + name_offset, ";", ':');
		ends[id] = path->len;
		uint64_t amount = view_exported(view, costs_row(tree.self, id));
		if (amount)
			fprintf(file, "%s %" G_GUINT64_FORMAT "\n", path->str, amount);
		VEC_PUSH(pending, node->next_sibling);
		VEC_PUSH(pending, node->first_child);
	}
	VEC_FREE(pending);
	call_tree_deinit(&tree);
}
