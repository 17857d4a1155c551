#include "analysis/roles.h"

#include <string.h>

#define FUNCTION_ROLES (ROLE_FUNCTION_SELF | ROLE_FUNCTION_TOTAL)

bool roles_is_label(const struct profile *profile, const struct profile_node *node, const char *name)
{
	const struct profile_function *function =
		&profile->functions.at[profile->locations.at[node->location].function];
	return function->module == PROFILE_NONE && strcmp(function->name, name) == 0;
}

// As in Callgrind, inlined code is its holder's own. An inlined function has only a total.
static unsigned count_role(const struct profile *profile, const struct profile_node *node, bool is_by_line,
			   bool is_call)
{
	if (!is_by_line && roles_is_label(profile, node, PROFILE_SMALL_CALLS))
		return ROLE_CONTEXT | ROLE_RUN | ROLE_LINE;
	if (!is_by_line)
		return ROLE_CONTEXT | ROLE_RUN | ROLE_LINE | FUNCTION_ROLES | ROLE_CALL;
	if (is_call)
		return ROLE_SUMMED | ROLE_LINE | ROLE_CALL;
	return ROLE_LINE | ROLE_CODE | (node->is_inlined ? ROLE_FUNCTION_TOTAL : 0);
}

uint8_t *roles_find(const struct profile *profile)
{
	bool is_graph = profile_fact_number(profile, "is_graph"),
	     is_count = !is_graph && profile_is_count(profile);
	uint8_t *roles = g_new(uint8_t, profile->nodes.count);
	g_autofree bool *is_of_object = g_new0(bool, profile->nodes.count);
	roles[PROFILE_ROOT] = ROLE_CONTEXT | ROLE_RUN;
	for (uint32_t id = 1; id < profile->nodes.count; id++) {
		const struct profile_node *node = &profile->nodes.at[id];
		if (is_count && (is_of_object[id] = node->parent == PROFILE_ROOT
							    ? roles_is_label(profile, node, PROFILE_OBJECTS)
							    : is_of_object[node->parent])) {
			roles[id] = 0;
			continue;
		}
		bool is_first = node->parent == PROFILE_ROOT,
		     is_by_line = is_first ? roles_is_label(profile, node, PROFILE_BY_LINE)
					   : !(roles[node->parent] & ROLE_CONTEXT),
		     is_call = !is_first && !node->is_inlined &&
			       profile->nodes.at[node->parent].parent != PROFILE_ROOT;
		unsigned role = !is_graph && !is_count	 ? UINT8_MAX & ~ROLE_SUMMED
				: is_first && is_by_line ? 0
				: is_count		 ? count_role(profile, node, is_by_line, is_call)
				: !is_by_line		 ? ROLE_CONTEXT
				: is_call		 ? ROLE_CALL
							 : FUNCTION_ROLES | ROLE_LINE | ROLE_CODE;
		roles[id] = (uint8_t)(is_first ? role & ~(unsigned)ROLE_CALL : role);
	}
	return roles;
}
