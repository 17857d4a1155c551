#include "hardware/machine.h"

#include <fcntl.h>
#include <glib.h>
#include <hwloc.h>
#include <math.h>
#include <sys/file.h>
#include <sys/mman.h>

#include "base/proc.h"
#include "hardware/probes.h"

#define FIRST_BYTES (UINT64_C(4) << 10)
#define LEAST_RAM_BYTES (UINT64_C(256) << 20)
#define MOST_RAM_BYTES (UINT64_C(1) << 30)
#define TLB_PAGES 8192 // more than any TLB holds, with few enough lines for level 2 or 3
#define NOISY_SPREAD 0.1
#define RANKS_START_NS (60 * NS_PER_S) // a host's ranks all begin within this
#define STRIDE_BYTES 448
#define ALIASED_LINES 96
#define LONGEST_LIFE_MS 64
#define CORE_ROUNDS 5
// A level that is not this much faster than RAM is not there for a program, whatever the processor says.
#define LEVEL_GAIN 1.3

struct measuring {
	struct machine *machine;
	hwloc_topology_t topology;
	int cpus[CPU_SETSIZE];
	char *mapping, *memory;
	uint64_t size;
	void (*progress)(double);
	double instruction_ns; // the least so far
};

static struct machine_level level_of(hwloc_obj_t cache)
{
	return (struct machine_level){ .listed_bytes = cache->attr->cache.size,
				       .ways = (uint32_t)MAX(cache->attr->cache.associativity, 0) };
}

static void topology_read(struct measuring *measuring)
{
	static const hwloc_obj_type_t caches[] = { HWLOC_OBJ_L1CACHE, HWLOC_OBJ_L2CACHE, HWLOC_OBJ_L3CACHE,
						   HWLOC_OBJ_L4CACHE };
	struct machine *machine = measuring->machine;
	cpu_set_t allowed;
	sched_getaffinity(0, sizeof(allowed), &allowed);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET((size_t)cpu, &allowed))
			measuring->cpus[machine->cpu_count++] = cpu;
	hwloc_obj_t unit = hwloc_get_pu_obj_by_os_index(measuring->topology, (unsigned)*measuring->cpus),
		    package = unit ? hwloc_get_ancestor_obj_by_type(measuring->topology, HWLOC_OBJ_PACKAGE,
								    unit)
				   : NULL;
	g_strlcpy(machine->cpu,
		  (package ? hwloc_obj_get_info_by_name(package, "CPUModel") : NULL) ?: "an unknown CPU",
		  sizeof(machine->cpu));
	g_strstrip(machine->cpu);
	for (size_t i = 0; unit && i < COUNT_OF(caches); i++) {
		hwloc_obj_t cache = hwloc_get_ancestor_obj_by_type(measuring->topology, caches[i], unit);
		if (!cache || !cache->attr->cache.size)
			continue;
		machine->levels[machine->level_count++] = level_of(cache);
		machine->cache_sharers = (uint32_t)hwloc_bitmap_weight(cache->cpuset);
	}
	hwloc_obj_t code =
		unit ? hwloc_get_ancestor_obj_by_type(measuring->topology, HWLOC_OBJ_L1ICACHE, unit) : NULL;
	machine->code = code ? level_of(code) : *machine->levels;
	machine->levels[machine->level_count++].listed_bytes =
		hwloc_get_root_obj(measuring->topology)->total_memory;
	machine->node_count = (uint32_t)CLAMP(
		hwloc_get_nbobjs_by_type(measuring->topology, HWLOC_OBJ_NUMANODE), 1, MACHINE_MAX_NODES);
}

static char *cache_path_of(const struct measuring *measuring, const char *folder)
{
	const struct machine *machine = measuring->machine;
	hwloc_obj_t package = hwloc_get_obj_by_type(measuring->topology, HWLOC_OBJ_PACKAGE, 0);
	g_autoptr(GString) key = g_string_new(NULL);
	g_string_printf(key, ASSAY_VERSION " %zu %s %u %u", sizeof(*machine), machine->cpu,
			machine->cpu_count, machine->node_count);
	for (unsigned i = 0; package && i < package->infos_count; i++)
		g_string_append(key, package->infos[i].value);
	for (uint32_t i = 0; i + 1 < machine->level_count; i++)
		g_string_append_printf(key, " %" G_GUINT64_FORMAT, machine->levels[i].listed_bytes);
	g_autofree char *digest = g_compute_checksum_for_string(G_CHECKSUM_SHA1, key->str, -1);
	return g_strdup_printf("%s/machine-%s", folder, digest);
}

// The file is the struct, and then its checksum.
static bool cache_read(struct machine *machine, const char *path)
{
	g_autofree char *bytes = NULL, *digest = NULL;
	size_t size;
	if (!g_file_get_contents(path, &bytes, &size, NULL) || size < sizeof(*machine))
		return false;
	digest = g_compute_checksum_for_data(G_CHECKSUM_SHA1, (guchar *)bytes, sizeof(*machine));
	if (strcmp(digest, bytes + sizeof(*machine)) != 0)
		return false;
	memcpy(machine, bytes, sizeof(*machine));
	return machine->is_cached = true;
}

static void cache_write(const struct machine *machine, const char *path)
{
	g_autofree char *digest =
		g_compute_checksum_for_data(G_CHECKSUM_SHA1, (const guchar *)machine, sizeof(*machine));
	g_autoptr(GString) bytes =
		g_string_append(g_string_new_len((const char *)machine, sizeof(*machine)), digest);
	g_file_set_contents_full(path, bytes->str, (gssize)bytes->len, G_FILE_SET_CONTENTS_CONSISTENT, 0600,
				 NULL);
}

// The last point at or below a size.
static const struct machine_point *point_at(const struct machine *machine, uint64_t size)
{
	const struct machine_point *point = machine->points;
	while (point + 1 < machine->points + machine->point_count && point[1].size_bytes <= size)
		point++;
	return point;
}

// A level's latency is taken well past the level before, where that serves next to none of the loads, and
// early enough that a share of a virtual machine's cache still holds it. Its size is where the latency is
// halfway to the next level's, on a logarithmic scale.
void machine_levels_find(struct machine *machine)
{
	struct machine_level *levels = machine->levels, ram = levels[machine->level_count - 1];
	ram.point = machine->points[machine->point_count - 1];
	ram.size_bytes = ram.listed_bytes;
	g_strlcpy(ram.name, "RAM", sizeof(ram.name));
	uint32_t count = 0;
	for (; count + 1 < machine->level_count; count++) {
		uint64_t half = levels[count].listed_bytes / 2;
		levels[count].point =
			*point_at(machine, count ? min_u64(4 * levels[count - 1].listed_bytes, half) : half);
		const struct machine_point *nearer =
			point_at(machine, count ? 2 * levels[count - 1].listed_bytes : half);
		if (levels[count].point.latency_ns > 2 * nearer->latency_ns)
			levels[count].point = *nearer;
		g_snprintf(levels[count].name, sizeof(levels[count].name), "L%c", '1' + count);
		if (levels[count].point.latency_ns * LEVEL_GAIN > ram.point.latency_ns)
			break;
	}
	levels[count] = ram;
	machine->level_count = count + 1;
	for (uint32_t i = 0; i < count; i++) {
		double edge_ns = sqrt(levels[i].point.latency_ns * levels[i + 1].point.latency_ns);
		for (const struct machine_point *point = machine->points;
		     point < machine->points + machine->point_count; point++)
			if (point->latency_ns <= edge_ns && point->size_bytes <= levels[i].listed_bytes)
				levels[i].size_bytes = point->size_bytes;
	}
}

// Sizes rise by a half and then by a third.
static void curve_measure(struct measuring *measuring)
{
	struct machine *machine = measuring->machine;
	for (uint64_t size = FIRST_BYTES;
	     size <= measuring->size && machine->point_count < MACHINE_MAX_POINTS;
	     size += size & (size - 1)		   ? size / 3
		     : size >= LEAST_RAM_BYTES / 4 ? size
						   : size / 2) {
		machine->points[machine->point_count++] =
			probe_latency(measuring->memory, size / PROBE_LINE_BYTES, PROBE_LINE_BYTES);
		measuring->instruction_ns = fmin(measuring->instruction_ns, probe_instruction_ns());
		measuring->progress(0.6 * log2((double)size / FIRST_BYTES) /
				    log2((double)measuring->size / FIRST_BYTES));
	}
	machine_levels_find(machine);
}

static bool has_huge_pages(uint64_t size)
{
	g_autofree char *text = NULL;
	return g_file_get_contents("/proc/self/smaps_rollup", &text, NULL, NULL) &&
	       proc_labelled(text, "\nAnonHugePages:", 10) * 1024 > size / 2;
}

static void pages_choose(const struct measuring *measuring, int advice)
{
	madvise(measuring->memory, measuring->size, advice);
	madvise(measuring->memory, measuring->size, MADV_DONTNEED);
}

// The same number of lines, one to a page and then side by side.
static double page_miss_ns(const struct measuring *measuring, uint64_t count)
{
	double apart_ns = probe_latency(measuring->memory, count, PAGE_BYTES).latency_ns;
	return fmax(apart_ns - probe_latency(measuring->memory, count, PROBE_LINE_BYTES).latency_ns, 0);
}

// Most programs have these.
static void small_pages_measure(struct measuring *measuring)
{
	struct machine *machine = measuring->machine;
	char *memory = measuring->memory;
	uint64_t size = min_u64(measuring->size, 2 * LEAST_RAM_BYTES);
	pages_choose(measuring, MADV_NOHUGEPAGE);
	memset(memory, 1, size);
	machine->small_page_ns = page_miss_ns(measuring, TLB_PAGES);
	machine->tlb_entries = TLB_PAGES / 16;
	// Half again as many pages as it holds would miss most of the time.
	while (machine->tlb_entries < TLB_PAGES / 2 &&
	       page_miss_ns(measuring, 3 * machine->tlb_entries / 2) < machine->small_page_ns / 2)
		machine->tlb_entries *= 2;
	machine->random_page_ns = probe_random(memory, 2 * TLB_PAGES, true);
	machine->random_line_ns = probe_random(memory, size / PROBE_LINE_BYTES, false);
	machine->strided_line_ns = probe_stream(memory, size, STRIDE_BYTES, false);
	machine->aliased_load_ns = probe_stream(memory, ALIASED_LINES * PAGE_BYTES, PAGE_BYTES, false);
	machine->aliased_store_ns = probe_stream(memory, ALIASED_LINES * PAGE_BYTES, PAGE_BYTES / 2, true);
	machine->far_store_ns = probe_stream(memory, (uint64_t)2 * ALIASED_LINES * MACHINE_FAR_BYTES,
					     MACHINE_FAR_BYTES, true);
	machine->changed_line_ns = probe_stream(memory, size, PROBE_LINE_BYTES, true);
	for (struct machine_level *level = machine->levels; level < machine->levels + machine->level_count;
	     level++)
		level->line_ns =
			probe_stream(memory, min_u64(level->point.size_bytes, size), PROBE_LINE_BYTES, false);
}

static void nodes_measure(struct measuring *measuring)
{
	struct machine *machine = measuring->machine;
	for (uint32_t i = 0; machine->node_count > 1 && i < machine->node_count; i++) {
		hwloc_obj_t node = hwloc_get_obj_by_type(measuring->topology, HWLOC_OBJ_NUMANODE, i);
		pages_choose(measuring, MADV_HUGEPAGE);
		if (hwloc_set_area_membind(measuring->topology, measuring->memory, measuring->size,
					   node->nodeset, HWLOC_MEMBIND_BIND,
					   HWLOC_MEMBIND_BYNODESET | HWLOC_MEMBIND_STRICT) == 0)
			machine->node_latencies_ns[i] =
				probe_latency(measuring->memory, measuring->size / PROBE_LINE_BYTES,
					      PROBE_LINE_BYTES)
					.latency_ns;
	}
}

// Work on the core's other hardware thread halves its width and its window, and shows in no latency. So they
// count only while instructions run as fast as they ever have. Returns false if that never happens.
static bool core_measure(struct measuring *measuring, const struct machine_point *ring)
{
	struct machine *machine = measuring->machine;
	bool is_alone = false;
	machine->mispredict_cycles = G_MAXDOUBLE;
	for (int round = 0; round < CORE_ROUNDS && !is_alone; round++) {
		probe_pin(measuring->cpus[(uint32_t)round % machine->cpu_count]);
		double before_ns = probe_instruction_ns();
		machine->overlap = fmax(machine->overlap, probe_overlap(measuring->memory,
									ring->size_bytes / PROBE_LINE_BYTES));
		machine->window = fmax(machine->window,
				       probe_window(measuring->memory, ring->size_bytes / PROBE_LINE_BYTES,
						    ring->latency_ns));
		machine->mispredict_cycles =
			fmin(machine->mispredict_cycles, probe_mispredict_ns() * machine->ghz);
		double after_ns = probe_instruction_ns();
		measuring->instruction_ns = fmin(measuring->instruction_ns, fmin(before_ns, after_ns));
		is_alone = round &&
			   fmax(before_ns, after_ns) < (1 + 2 * NOISY_SPREAD) * measuring->instruction_ns;
	}
	machine->width = 1 / (measuring->instruction_ns * machine->ghz);
	return is_alone;
}

// The largest working set whose random loads are less than a third of the way from that cache's time to
// RAM's.
static void busy_cache_measure(struct measuring *measuring)
{
	struct machine *machine = measuring->machine;
	if (machine->level_count < 4)
		return;
	const struct machine_level *last = &machine->levels[2];
	uint64_t size = last->point.size_bytes;
	double ram_ns = probe_random(measuring->memory, measuring->size / PROBE_LINE_BYTES, false),
	       own_ns = probe_random_warm(measuring->memory, size / PROBE_LINE_BYTES);

	machine->busy_line_ns = own_ns;
	// Some failures may be the work of others.
	uint64_t most = min_u64(last->listed_bytes, LEAST_RAM_BYTES / 2);
	for (uint64_t next = last->size_bytes, failures = 0; next <= most && failures < 4; next += next / 12)
		if (probe_random_warm(measuring->memory, next / PROBE_LINE_BYTES) < (2 * own_ns + ram_ns) / 3)
			size = next;
		else
			failures++;
	machine->busy_cache_mb = (double)max_u64(size, last->size_bytes) / (1 << 20);
}

// The wait after which a third of a working set that fits level 3 has gone from it.
static void cache_life_measure(struct measuring *measuring)
{
	struct machine *machine = measuring->machine;
	const struct machine_point *own = &machine->levels[2].point,
				   *ram = &machine->levels[machine->level_count - 1].point;
	uint64_t count = own->size_bytes / PROBE_LINE_BYTES;
	if (machine->level_count < 4)
		return;
	probe_latency(measuring->memory, count, PROBE_LINE_BYTES);
	for (uint64_t wait_ms = 1; wait_ms <= LONGEST_LIFE_MS && machine->cache_life_ms <= 0;
	     wait_ms += wait_ms / 2 + 1) {
		int losses = 0;
		while (losses < 3 && probe_latency_after(measuring->memory, count, wait_ms * NS_PER_MS) >
					     (2 * own->latency_ns + ram->latency_ns) / 3)
			losses++;
		machine->cache_life_ms = losses == 3 ? (double)wait_ms : 0;
	}
}

static void all_measure(struct measuring *measuring)
{
	struct machine *machine = measuring->machine;
	double spread;
	machine->ghz = probe_ghz(&machine->ghz_spread);
	curve_measure(measuring);
	machine->is_noisy = !core_measure(measuring, point_at(machine, measuring->size));
	probe_pin(*measuring->cpus);
	busy_cache_measure(measuring);
	cache_life_measure(measuring);
	if (machine->cpu_count > 1) {
		int other = measuring->cpus[machine->cpu_count > 2 ? machine->cpu_count / 4 + 1 : 1];
		machine->handover_ns = probe_handover_ns(other);
		machine->is_noisy |= machine->handover_ns == 0;
		machine->shared_write_ns = probe_shared_write_ns(other);
	}
	double later_ghz = probe_ghz(&spread);
	machine->ghz_spread = MAX(machine->ghz_spread, fabs(later_ghz - machine->ghz) / machine->ghz);
	machine->ghz = MAX(machine->ghz, later_ghz);
	machine->one_core_gb_s = probe_bandwidth(measuring->memory, measuring->size, measuring->cpus, 1);
	machine->all_cores_gb_s =
		probe_bandwidth(measuring->memory, measuring->size, measuring->cpus, machine->cpu_count);
	machine->has_huge_pages = has_huge_pages(measuring->size);
	machine->huge_page_ns = page_miss_ns(measuring, TLB_PAGES);
	measuring->progress(0.7);
	small_pages_measure(measuring);
	nodes_measure(measuring);
	measuring->progress(1);
	machine->measured_ns = clock_read_ns(CLOCK_REALTIME);
	machine->is_noisy |= machine->ghz_spread > NOISY_SPREAD;
	for (uint32_t i = 0; i < machine->level_count; i++)
		machine->is_noisy |=
			machine->levels[i].point.spread > (i < 2 ? NOISY_SPREAD : 2 * NOISY_SPREAD);
}

static bool measure(struct measuring *measuring, struct error *err)
{
	const struct machine *machine = measuring->machine;
	uint64_t cache_bytes =
		machine->level_count > 1 ? machine->levels[machine->level_count - 2].listed_bytes : 0;
	for (measuring->size = LEAST_RAM_BYTES; measuring->size < MIN(8 * cache_bytes, MOST_RAM_BYTES);)
		measuring->size *= 2;
	measuring->mapping = mmap(NULL, measuring->size + HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE,
				  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (measuring->mapping == MAP_FAILED)
		return error_set(err, "cannot have the %u MB that it takes to measure RAM: %s",
				 (unsigned)(measuring->size >> 20), strerror(errno));
	measuring->memory = measuring->mapping + (-(uintptr_t)measuring->mapping & (HUGE_PAGE_BYTES - 1));
	madvise(measuring->memory, measuring->size, MADV_HUGEPAGE);
	probe_pin(*measuring->cpus);
	all_measure(measuring);
	munmap(measuring->mapping, measuring->size + HUGE_PAGE_BYTES);
	return true;
}

// Where the kept result is not to be had, the first rank on a host measures and the others wait for it.
static bool measure_once(struct measuring *measuring, const struct machine_request *request,
			 struct error *err)
{
	if (!request->cache_folder)
		return measure(measuring, err);
	struct machine *machine = measuring->machine, recent;
	g_autofree char *path = cache_path_of(measuring, request->cache_folder),
			*recent_path = g_strconcat(path, ".", g_get_host_name(), NULL),
			*lock_path = g_strconcat(recent_path, ".lock", NULL);
	if (!request->remeasures && cache_read(machine, path))
		return true;
	AUTO_CLOSE int lock = request->is_rank ? open(lock_path, O_RDWR | O_CREAT | O_CLOEXEC, 0600) : -1;
	flock(lock, LOCK_EX);
	if (request->is_rank && cache_read(&recent, recent_path) &&
	    clock_read_ns(CLOCK_REALTIME) - recent.measured_ns < RANKS_START_NS) {
		*machine = recent;
		return true;
	}
	if (!measure(measuring, err))
		return false;
	if (!machine->is_noisy)
		cache_write(machine, path);
	if (request->is_rank)
		cache_write(machine, recent_path);
	return true;
}

// hwloc's plug-ins are for devices. They would bring in the host's X11, OpenCL and XML libraries, which may
// not suit the libraries that the tarball carries.
static int topology_init(hwloc_topology_t *topology)
{
	char **own = environ;
	environ = (char *[]){ "HWLOC_PLUGINS_PATH=", NULL };
	int result = hwloc_topology_init(topology);
	environ = own;
	return result;
}

static bool topology_load(struct measuring *measuring, struct error *err)
{
	memset(measuring->machine, 0, sizeof(*measuring->machine));
	if (topology_init(&measuring->topology) != 0 ||
	    hwloc_topology_set_icache_types_filter(measuring->topology, HWLOC_TYPE_FILTER_KEEP_ALL) != 0 ||
	    hwloc_topology_load(measuring->topology) != 0)
		return error_set(err, "cannot read this machine's topology: %s", strerror(errno));
	topology_read(measuring);
	return true;
}

bool machine_describe(struct machine *machine, struct error *err)
{
	struct measuring measuring = { machine };
	if (!topology_load(&measuring, err))
		return false;
	hwloc_topology_destroy(measuring.topology);
	return true;
}

bool machine_get(struct machine *machine, const struct machine_request *request, struct error *err)
{
	struct measuring measuring = { machine, .progress = request->progress,
				       .instruction_ns = G_MAXDOUBLE };
	cpu_set_t own, all;
	sched_getaffinity(0, sizeof(own), &own);
	if (request->is_rank) // the kernel cuts that to the cpuset
		sched_setaffinity(0, sizeof(all), memset(&all, 0xff, sizeof(all)));
	bool has_topology = topology_load(&measuring, err),
	     is_known = has_topology && measure_once(&measuring, request, err);
	if (has_topology)
		hwloc_topology_destroy(measuring.topology);
	sched_setaffinity(0, sizeof(own), &own);
	return is_known;
}
