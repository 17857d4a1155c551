// What each node's cost is a part of. That depends on the profile's shape:
// - A tree, as sampling and folded stacks give. Every node is a part of everything.
// - A count has its costs twice: by calling context, and under PROFILE_BY_LINE. See merge/tally.h. Its data
// objects
//   have no role.
// - A call graph has its lines under PROFILE_BY_LINE, each with its calls below it. Its contexts are an
// estimate, for
//   drawing only, and the root holds the total that its file states.
#pragma once

#include "profile/profile.h"

enum role {
	ROLE_CONTEXT = 1 << 0,	      // it is in the call tree
	ROLE_RUN = 1 << 1,	      // its own cost is in the run's total
	ROLE_FUNCTION_SELF = 1 << 2,  // and in its function's own
	ROLE_FUNCTION_TOTAL = 1 << 3, // its total is in its function's, unless it is recursive
	ROLE_LINE = 1 << 4,	      // the same two for its location
	ROLE_CODE = 1 << 5,	      // its own cost was spent at its very line
	ROLE_CALL = 1 << 6,	      // it is a call from its parent
	// It sums up calls whose contexts were not kept, and its own cost is their total. The metrics of
	// PROFILE_OWN have the callee's.
	ROLE_SUMMED = 1 << 7,
};

// One for each node. The caller frees it.
uint8_t *roles_find(const struct profile *profile);
// Whether a node stands for no code, and has this name.
bool roles_is_label(const struct profile *profile, const struct profile_node *node, const char *name);
