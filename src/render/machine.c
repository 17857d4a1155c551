#include <math.h>

#include "render/hardware.h"
#include "render/text.h"

#define BAR_WIDTH 48

static void curve_show(struct page *page, const struct machine *machine)
{
	double most = 0;
	for (uint32_t i = 0; i < machine->point_count; i++)
		most = MAX(most, machine->points[i].latency_ns * machine->ghz);
	text_title(page, "Cycles for a load, by working set; the bars are logarithmic");
	for (const struct machine_point *point = machine->points;
	     point < machine->points + machine->point_count; point++) {
		double cycles = point->latency_ns * machine->ghz;
		g_autofree char *bar =
			g_strnfill((size_t)CLAMP(BAR_WIDTH * log(cycles) / log(most), 0, BAR_WIDTH), '#');
		if (!(point->size_bytes & (point->size_bytes - 1)))
			page_line(page, PAGE_PLAIN, "%8s %7.1f  %s", words_bytes(point->size_bytes).text,
				  cycles, bar);
	}
}

void machine_text(struct page *page, const struct machine *machine)
{
	page_line(page, PAGE_HEADING, "%s, measured at %.2f GHz (spread %s)", machine->cpu, machine->ghz,
		  words_share(machine->ghz_spread).text);
	page_gap(page);
	page_line(page, PAGE_FAINT, "level      size    listed   cycles        ns  spread    GB/s");
	for (const struct machine_level *level = machine->levels;
	     level < machine->levels + machine->level_count; level++)
		page_line(page, PAGE_PLAIN, "%-5s %9s %9s %8.1f %9.2f %7s %7.1f", level->name,
			  words_bytes(level->size_bytes).text, words_bytes(level->listed_bytes).text,
			  level->point.latency_ns * machine->ghz, level->point.latency_ns,
			  words_share(level->point.spread).text, 64 / level->line_ns);
	page_gap(page);
	page_paragraph(page, PAGE_PLAIN, 11,
		       "TLB:       about %u entries. A miss adds %.0f cycles with 4 KB pages; %s",
		       machine->tlb_entries, machine->small_page_ns * machine->ghz,
		       machine->has_huge_pages
			       ? words_make("the same loads add %.0f with 2 MB pages",
					    machine->huge_page_ns * machine->ghz)
					 .text
			       : "there were no huge pages, so the larger working sets include it");
	page_line(page, PAGE_PLAIN, "Bandwidth: %.1f GB/s read by one core, %.1f GB/s by all %u",
		  machine->one_core_gb_s, machine->all_cores_gb_s, machine->cpu_count);
	page_line(page, PAGE_PLAIN, "Overlap:   a core has up to %.0f misses to RAM on their way at once",
		  machine->overlap);
	page_paragraph(
		page, PAGE_PLAIN, 11,
		"Core:      up to %.1f instructions a cycle, and %.0f past a miss; a wrong prediction costs %.0f cycles",
		machine->width, machine->window, machine->mispredict_cycles);
	g_assert(machine->level_count > 0);
	page_paragraph(
		page, PAGE_PLAIN, 11,
		"RAM lines: one each %.1f ns in order, %.1f ns if written, %.1f ns with a stride, %.1f ns at random",
		machine->levels[machine->level_count - 1].line_ns, machine->changed_line_ns,
		machine->strided_line_ns, machine->random_line_ns);
	if (machine->cache_life_ms > 0)
		page_paragraph(
			page, PAGE_PLAIN, 11,
			"L3:        others use it too. A fast reader keeps %.0f MB, and an unused line lasts about %.0f ms",
			machine->busy_cache_mb, machine->cache_life_ms);
	if (machine->handover_ns > 0)
		page_paragraph(
			page, PAGE_PLAIN, 11,
			"Sharing:   a line takes %.0f ns from one core to another; if both keep writing to it, a write takes %.1f ns more",
			machine->handover_ns, machine->shared_write_ns);
	for (uint32_t node = 0; node < machine->node_count; node++)
		if (machine->node_latencies_ns[node] > 0)
			page_line(page, PAGE_PLAIN, "NUMA:      %.0f ns to node %u",
				  machine->node_latencies_ns[node], node);
	curve_show(page, machine);
	g_autoptr(GDateTime) when =
		g_date_time_new_from_unix_local((gint64)(machine->measured_ns / NS_PER_S));
	g_autofree char *day = g_date_time_format(when, "%F");
	if (machine->is_noisy || machine->is_cached)
		page_gap(page);
	if (machine->is_noisy)
		page_paragraph(
			page, PAGE_ALERT, 2,
			"The trials disagreed, so this result is not kept. Try again when the machine is quiet.");
	if (machine->is_cached)
		page_line(page, PAGE_FAINT, "Measured on %s; --remeasure does so again.", day);
}
