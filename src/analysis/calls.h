// Who calls whom.
#pragma once

#include "analysis/view.h"

// The calling-context tree with each function's lines merged. A parent comes before its children.
struct call_tree {
	VEC(struct call_node) nodes;
	struct costs self, total;
};

struct call_node {
	uint32_t function;			    // PROFILE_NONE at the root
	uint32_t parent, first_child, next_sibling; // siblings go from highest to lowest
	uint32_t call;				    // the location in the parent that gave it most
	bool is_inlined;
};

void call_tree_init(struct call_tree *tree, const struct view *view);
void call_tree_deinit(struct call_tree *tree);

// The calls to and from one function, by the calling line and the function called.
struct call_edges {
	VEC(struct call_edge) list;
	struct costs costs;
};

struct call_edge {
	uint32_t location, callee;
	uint64_t calls;
};

// Under recursion, an edge counts each moment once. A `function` of PROFILE_NONE gives all edges.
void call_edges_init(struct call_edges *edges, const struct view *view, uint32_t function);
void call_edges_deinit(struct call_edges *edges);

// The function with the highest total among those that `name` names best: in full, without its
// parameters and scope, or in part. PROFILE_NONE if there is none.
uint32_t calls_function_find(const struct view *view, const char *name);
