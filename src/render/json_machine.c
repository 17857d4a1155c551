#include "base/file.h"
#include "render/hardware.h"
#include "render/json_values.h"

#define MAX_FIGURE 1e5
#define MAX_CACHE_BYTES (INT64_C(1) << 32)

// clang-format off
#define FIGURE(field) { #field, offsetof(struct machine, field) }
static const struct {
	const char *key;
	size_t offset;
} figures[] = { FIGURE(ghz), FIGURE(small_page_ns), FIGURE(huge_page_ns), FIGURE(one_core_gb_s), FIGURE(all_cores_gb_s),
		FIGURE(overlap), FIGURE(changed_line_ns), FIGURE(strided_line_ns), FIGURE(random_line_ns), FIGURE(random_page_ns),
		FIGURE(aliased_load_ns), FIGURE(aliased_store_ns), FIGURE(far_store_ns), FIGURE(handover_ns), FIGURE(shared_write_ns), FIGURE(width), FIGURE(window), FIGURE(mispredict_cycles), FIGURE(busy_cache_mb), FIGURE(cache_life_ms), FIGURE(busy_line_ns) };
// clang-format on

static json_t *point_of(const struct machine *machine, const struct machine_point *point)
{
	return json_pack("{so sf sf sf}", "size_bytes", integer_of(point->size_bytes), "latency_cycles",
			 point->latency_ns * machine->ghz, "latency_ns", point->latency_ns, "spread",
			 point->spread);
}

json_t *machine_json(const struct machine *machine)
{
	json_t *levels = json_array(), *curve = json_array(), *nodes = NULL;
	for (const struct machine_level *level = machine->levels;
	     level < machine->levels + machine->level_count; level++) {
		json_t *row = json_pack("{ss so si sf}", "name", level->name, "listed_bytes",
					integer_of(level->listed_bytes), "ways", level->ways, "line_ns",
					level->line_ns);
		json_object_update_new(row, point_of(machine, &level->point));
		put(row, "size_bytes", integer_of(level->size_bytes));
		json_array_append_new(levels, row);
	}
	for (uint32_t i = 0; i < machine->point_count; i++)
		json_array_append_new(curve, point_of(machine, &machine->points[i]));
	for (uint32_t node = 0; node < machine->node_count; node++)
		if (machine->node_latencies_ns[node] > 0)
			json_array_append_new(nodes = nodes ?: json_array(),
					      json_pack("{so sf}", "node", integer_of(node), "latency_ns",
							machine->node_latencies_ns[node]));
	json_t *object =
		json_pack("{so si si si sf so so* so sb sb sb}", "cpu", text_of(machine->cpu), "cpus",
			  machine->cpu_count, "cache_sharers", machine->cache_sharers, "tlb_entries",
			  machine->tlb_entries, "ghz_spread", machine->ghz_spread, "levels", levels, "numa",
			  nodes, "curve", curve, "huge_pages", machine->has_huge_pages, "noisy",
			  machine->is_noisy, "cached", machine->is_cached);
	for (size_t i = 0; i < COUNT_OF(figures); i++)
		put(object, figures[i].key,
		    json_real(*(const double *)((const char *)machine + figures[i].offset)));
	return object;
}

static bool levels_read(struct machine *machine, json_t *levels, json_error_t *fault)
{
	machine->level_count = (uint32_t)json_array_size(levels);
	g_strlcpy(fault->text, "its levels are out of range", sizeof(fault->text));
	for (uint32_t i = 0; i < MIN(machine->level_count, MACHINE_MAX_LEVELS); i++) {
		struct machine_level *level = &machine->levels[i];
		json_int_t size, listed;
		if (json_unpack_ex(json_array_get(levels, i), &(json_error_t){}, 0, "{sI sI si sF sF}",
				   "size_bytes", &size, "listed_bytes", &listed, "ways", &level->ways,
				   "latency_ns", &level->point.latency_ns, "line_ns", &level->line_ns) != 0 ||
		    size <= 0 || listed <= 0 ||
		    (i + 1 < machine->level_count && MAX(size, listed) > MAX_CACHE_BYTES) ||
		    !(level->point.latency_ns > 0 && level->point.latency_ns < MAX_FIGURE &&
		      level->line_ns >= 0 && level->line_ns < MAX_FIGURE))
			return false;
		level->size_bytes = (uint64_t)size;
		level->listed_bytes = (uint64_t)listed;
	}
	return machine->level_count >= 2 && machine->level_count <= MACHINE_MAX_LEVELS;
}

static bool all_read(struct machine *machine, json_t *object, json_error_t *fault)
{
	const char *cpu;
	json_t *levels;
	int is_noisy, has_huge_pages;
	if (!object || json_unpack_ex(object, fault, 0, "{ss si si si so sb sb}", "cpu", &cpu, "cpus",
				      &machine->cpu_count, "cache_sharers", &machine->cache_sharers,
				      "tlb_entries", &machine->tlb_entries, "levels", &levels, "noisy",
				      &is_noisy, "huge_pages", &has_huge_pages) != 0)
		return false;
	g_strlcpy(machine->cpu, cpu, sizeof(machine->cpu));
	machine->is_noisy = is_noisy;
	machine->has_huge_pages = has_huge_pages;
	for (size_t i = 0; i < COUNT_OF(figures); i++) {
		double *figure = (double *)((char *)machine + figures[i].offset);
		if (json_unpack_ex(object, fault, 0, "{sF}", figures[i].key, figure) != 0)
			return false;
		g_snprintf(fault->text, sizeof(fault->text), "its %s is out of range", figures[i].key);
		if (*figure < (figure == &machine->ghz ? 0.1 : 0) || *figure > MAX_FIGURE)
			return false;
	}
	return levels_read(machine, levels, fault);
}

bool machine_json_read(struct machine *machine, const char *path, struct error *err)
{
	g_autofree char *text = file_read_text(path, err);
	if (!text)
		return false;
	json_error_t fault;
	json_t *object = json_loads(strchr(text, '{') ?: text, 0, &fault);
	*machine = (struct machine){};
	bool is_read = all_read(machine, object, &fault);
	json_decref(object);
	machine->code = *machine->levels;
	return is_read ||
	       error_set(err, "%s is not what `assay machine --json` writes: %s", path, fault.text);
}
