#include "record/translator/address_map.h"

// Four times the largest vm.max_map_count that distributions set.
#define MAX_RANGES (1 << 22)

// The ranges are sorted and disjoint, in a gap buffer: the first `gap_index` are at the start of `ranges`,
// and the rest at its end. Programs mostly change mappings near their last change, so few ranges move.
static struct address_range *ranges;
static size_t range_count, gap_index;
static struct address_map_usage usage;

static struct address_range *get_range(size_t index)
{
	return &ranges[index < gap_index ? index : index + MAX_RANGES - range_count];
}

static void move_gap(size_t index)
{
	size_t gap_size = MAX_RANGES - range_count;
	for (; gap_index < index; gap_index++)
		ranges[gap_index] = ranges[gap_index + gap_size];
	for (; gap_index > index; gap_index--)
		ranges[gap_index - 1 + gap_size] = ranges[gap_index - 1];
}

// The index of the first range that ends after `address`.
static size_t find_index(uint64_t address)
{
	size_t low = 0, high = range_count;
	while (low < high) {
		size_t middle = low + (high - low) / 2;
		if (get_range(middle)->end <= address)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

const struct address_range *address_map_find_next(uint64_t address)
{
	size_t index = find_index(address);
	return index < range_count ? get_range(index) : NULL;
}

const struct address_range *address_map_find(uint64_t address)
{
	// The decoder asks for one range many times in a row.
	static size_t last_index;
	if (last_index >= range_count || address < get_range(last_index)->start ||
	    address >= get_range(last_index)->end)
		last_index = find_index(address);
	return last_index < range_count && get_range(last_index)->start <= address ? get_range(last_index)
										   : NULL;
}

const struct address_range *address_map_find_code(uint64_t address)
{
	const struct address_range *range = address_map_find(address);
	return range && range->flags & PROT_EXEC ? range : NULL;
}

bool address_map_advance(struct address_range *range, uint64_t end)
{
	const struct address_range *next = range->end < end ? address_map_find_next(range->end) : NULL;
	if (!next || next->start >= end)
		return false;
	*range = (struct address_range){ .start = max_u64(next->start, range->end),
					 .end = min_u64(next->end, end),
					 .flags = next->flags };
	return true;
}

struct address_map_usage address_map_measure(uint64_t size, uint32_t flags)
{
	if (!flags || flags & RANGE_MAIN_STACK)
		return (struct address_map_usage){};
	bool is_data = (flags & (PROT_WRITE | RANGE_SHARED)) == PROT_WRITE;
	return (struct address_map_usage){ .total_bytes = size, .data_bytes = is_data ? size : 0 };
}

// `sign` is 1 or -1.
static void add_usage(const struct address_range *range, int64_t sign)
{
	struct address_map_usage part = address_map_measure(range->end - range->start, range->flags);
	usage.total_bytes += (uint64_t)sign * part.total_bytes;
	usage.data_bytes += (uint64_t)sign * part.data_bytes;
}

struct address_map_usage address_map_get_usage(void)
{
	return usage;
}

// Returns the new `count`.
static size_t append_piece(struct address_range *pieces, size_t count, struct address_range piece)
{
	if (!piece.flags || piece.start >= piece.end)
		return count;
	if (count && pieces[count - 1].end == piece.start && pieces[count - 1].flags == piece.flags) {
		pieces[count - 1].end = piece.end;
		return count;
	}
	pieces[count] = piece;
	return count + 1;
}

void address_map_set(uint64_t start, uint64_t end, uint32_t flags)
{
	ranges = ranges ?: system_reserve(MAX_RANGES * sizeof(*ranges));
	// The ranges in [first, last) overlap or touch the new one, and `pieces` replaces them.
	size_t first = find_index(excess_u64(start, 1)), last = first, count = 0;
	for (; last < range_count && get_range(last)->start <= end; last++)
		add_usage(get_range(last), -1);
	struct address_range pieces[3];
	if (last > first)
		count = append_piece(pieces, count,
				     (struct address_range){ .start = get_range(first)->start,
							     .end = start,
							     .flags = get_range(first)->flags });
	count = append_piece(pieces, count,
			     (struct address_range){ .start = start, .end = end, .flags = flags });
	if (last > first)
		count = append_piece(pieces, count,
				     (struct address_range){ .start = end,
							     .end = get_range(last - 1)->end,
							     .flags = get_range(last - 1)->flags });
	if (range_count + count > MAX_RANGES)
		system_refuse(translator.program_path, "it has over 4 million mappings");
	move_gap(last);
	gap_index = first + count;
	for (size_t i = 0; i < count; i++) {
		ranges[first + i] = pieces[i];
		add_usage(&pieces[i], 1);
	}
	range_count += count - (last - first);
}

uint64_t address_map_find_gap(uint64_t start, uint64_t size, uint64_t alignment)
{
	start = (start + alignment - 1) & -alignment;
	for (size_t i = find_index(start); i < range_count && excess_u64(get_range(i)->start, start) < size;
	     i++)
		start = max_u64(start, (get_range(i)->end + alignment - 1) & -alignment);
	return start;
}
