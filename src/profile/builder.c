#include "profile/builder.h"

static uint64_t pair(uint32_t high, uint32_t low)
{
	return (uint64_t)high << 32 | low;
}

// Appends the row to `vec` unless `index` has one for the key.
#define INTERN(index, a, b, vec, ...) \
	({ \
		uint32_t position = index_intern(&(index), a, b, (vec).count); \
		position == (vec).count ? VEC_PUSH(vec, __VA_ARGS__) : position; \
	})

void profile_builder_init(struct profile_builder *builder, struct profile *profile)
{
	*builder = (struct profile_builder){ .profile = profile };
	VEC_PUSH(profile->nodes, { PROFILE_NONE, PROFILE_NONE, PROFILE_NONE, false });
}

void profile_builder_deinit(struct profile_builder *builder)
{
	index_deinit(&builder->files);
	index_deinit(&builder->compilers);
	index_deinit(&builder->functions);
	index_deinit(&builder->locations);
	index_deinit(&builder->nodes);
	profile_builder_costs_forget(builder);
}

uint32_t profile_builder_file(struct profile_builder *builder, const char *path, bool is_system,
			      uint64_t built_ns)
{
	if (!path)
		return PROFILE_NONE;
	path = profile_string(builder->profile, path);
	uint32_t id = INTERN(builder->files, (uintptr_t)path, 0, builder->profile->files,
			     { path, is_system, "unread", built_ns, NULL });
	struct profile_file *file = &builder->profile->files.at[id];
	file->is_system &= is_system;
	file->built_ns = MIN(file->built_ns, built_ns);
	return id;
}

uint32_t profile_builder_compiler(struct profile_builder *builder, const char *name)
{
	if (!name)
		return PROFILE_NONE;
	name = profile_string(builder->profile, name);
	return INTERN(builder->compilers, (uintptr_t)name, 0, builder->profile->compilers, name);
}

uint32_t profile_builder_function(struct profile_builder *builder, struct profile_function function)
{
	function.name = profile_string(builder->profile, function.name);
	// An address leaves its top 16 bits free.
	uint64_t key = (uintptr_t)function.name ^ (uint64_t)function.module << 48;
	return INTERN(builder->functions, key, function.file, builder->profile->functions, function);
}

uint32_t profile_builder_location(struct profile_builder *builder, struct profile_location location)
{
	return INTERN(builder->locations, pair(location.function, location.file), location.line,
		      builder->profile->locations, location);
}

uint32_t profile_builder_node(struct profile_builder *builder, struct profile_node node)
{
	return INTERN(builder->nodes, pair(node.parent, node.location),
		      node.instruction << 1 | node.is_inlined, builder->profile->nodes, node);
}

uint32_t profile_builder_label(struct profile_builder *builder, uint32_t parent, const char *name)
{
	uint32_t function = profile_builder_function(
		builder, (struct profile_function){ name, PROFILE_NONE, PROFILE_NONE, 0, PROFILE_NONE });
	uint32_t location =
		profile_builder_location(builder, (struct profile_location){ function, PROFILE_NONE, 0 });
	return profile_builder_node(builder, (struct profile_node){ parent, location, PROFILE_NONE, false });
}

uint32_t profile_builder_metric(struct profile_builder *builder, struct profile_metric metric)
{
	uint32_t known = profile_metric_find(builder->profile, metric.name);
	return known == PROFILE_NONE ? VEC_PUSH(builder->profile->metrics, metric) : known;
}

void profile_builder_costs_forget(struct profile_builder *builder)
{
	index_deinit(&builder->rings);
	VEC_FREE(builder->links);
}

// Finds or adds the link of the cost's row. Metrics mostly come in one order, so the search starts where the
// last one ended.
static uint32_t link_of(struct profile_builder *builder, struct profile_costs *costs,
			const struct profile_cost *cost)
{
	uint32_t count = builder->links.count, first = builder->last_link;
	g_assert(!count || costs->list.at);
	const struct profile_cost *last = count ? &costs->list.at[builder->links.at[first].cost] : NULL;
	if (!last || last->node != cost->node || last->slice != cost->slice)
		first = index_intern(&builder->rings, pair(cost->slice, cost->node), 0, count);
	for (uint32_t at = first; at < count;) {
		if (costs->list.at[builder->links.at[at].cost].metric == cost->metric)
			return at;
		if ((at = builder->links.at[at].next) == first)
			break;
	}
	uint32_t row = VEC_PUSH(costs->list, { cost->slice, cost->node, cost->metric, 0, 0 });
	VEC_PUSH(builder->links, { row, first < count ? builder->links.at[first].next : count });
	return builder->links.at[first].next = count;
}

void profile_builder_cost(struct profile_builder *builder, uint32_t thread, struct profile_cost cost)
{
	if (!cost.value && !cost.samples)
		return;
	if (thread != builder->costs_thread)
		profile_builder_costs_forget(builder);
	builder->costs_thread = thread;
	struct profile_costs *costs = &builder->profile->threads.at[thread].costs;
	builder->last_link = link_of(builder, costs, &cost);
	struct profile_cost *row = &costs->list.at[builder->links.at[builder->last_link].cost];
	row->samples += cost.samples;
	row->value += cost.value;
}
