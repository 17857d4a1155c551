// When GDB learns of the libraries that ranks load.
//
// Open MPI opens and closes about a hundred as it starts and ends. For each, GDB stops the rank twice, reads
// its whole list again and works through all breakpoints, and one GDB does so for all the ranks in turn. So a
// rank that Assay starts runs without GDB's breakpoint in the loader. GDB follows it again once a point needs
// that, or it stops with new code that is the program's or that its stack goes through.
//
// Any breakpoint may have further locations in a library that the program opens. So while the user has one,
// the agent has a breakpoint in the wrappers' dlopen(), which MPI's own calls bypass, and GDB follows each
// rank from its first hit. A rank that lacks the wrappers is then always followed.
#include "agent/state.h"
#include "base/process.h"
#include "spool/mpi_queue.h"

static uint64_t code_kb(const struct debuggee *rank)
{
	return process_status(rank->pid, "VmLib");
}

// The libraries that the program itself has opened, or UINT64_MAX if the rank lacks the wrappers.
static uint64_t read_dlopen_count(struct agent *agent, struct debuggee *rank)
{
	uint64_t address = frames_variable(agent, rank, "libassay-mpi", MPI_DLOPEN_COUNT_SYMBOL), count;
	return address && frames_read(rank, address, &count, sizeof(count)) ? count : UINT64_MAX;
}

void libraries_note_start(struct agent *agent, struct debuggee *rank)
{
	uint64_t kb = code_kb(rank);
	rank->libraries = (struct libraries){ .start_kb = kb,
					      .checked_kb = kb,
					      .start_dlopen_count = read_dlopen_count(agent, rank),
					      .own_count = frames_own_module_count(agent, rank) };
}

// Setting the path makes GDB put its breakpoint back, and read the list.
bool libraries_follow(struct agent *agent, struct debuggee *rank)
{
	const struct thread *stopped = NULL;
	VEC_EACH(thread, rank->threads)
		stopped = stopped ?: thread->is_running ? NULL : thread;
	if (!rank->libraries.are_overlooked || !stopped)
		return false;
	gdb_tell(agent, "-interpreter-exec --thread %u console \"set solib-search-path\"", stopped->id);
	rank->libraries.are_overlooked = false;
	return true;
}

void libraries_check(struct agent *agent, struct debuggee *rank)
{
	struct libraries *libraries = &rank->libraries;
	uint64_t kb = code_kb(rank);
	if (kb != libraries->checked_kb && frames_own_module_count(agent, rank) != libraries->own_count)
		libraries_follow(agent, rank);
	libraries->checked_kb = kb;
}

// GDB's own breakpoints have negative numbers, which `delete` takes only from a variable. It has one for each
// name of longjmp(), and each step takes time by the square of how many in all ranks share an address. So the
// spare ones go too.
static void all_overlook(struct agent *agent)
{
	json_auto_t *listed = gdb_ask(agent, "maint info breakpoints"), *seen = json_object();
	g_autoptr(GRegex) row =
		g_regex_new("^(-\\d+) +(shlib events|longjmp master) +(.*)", G_REGEX_MULTILINE, 0, NULL);
	g_autoptr(GMatchInfo) match = NULL;
	for (g_regex_match(row, text_at(listed, "console") ?: "", 0, &match); g_match_info_matches(match);
	     g_match_info_next(match, NULL)) {
		g_auto(GStrv) parts = g_match_info_fetch_all(match);
		if (*parts[2] == 's' || flag_at(seen, parts[3])) {
			gdb_tell(agent, "set var $_assay_point = %s", parts[1]);
			gdb_tell(agent, "delete $_assay_point");
		}
		put(seen, parts[3], json_true());
	}
	VEC_EACH(rank, agent->ranks)
		(*rank)->libraries.are_overlooked = records_is_held(*rank);
}

static void all_follow(struct agent *agent)
{
	control_pause(agent, NULL);
	VEC_EACH(rank, agent->ranks)
		libraries_follow(agent, *rank);
	control_unpause(agent);
}

// Sets or deletes the breakpoint in dlopen(). Returns whether a rank has opened a library before that, or may
// open one unnoticed.
static bool update_dlopen_breakpoint(struct agent *agent)
{
	if (!json_array_size(agent->points)) {
		json_auto_t *kind = json_string("dlopen");
		points_drop(agent, "kind", kind);
		return false;
	}
	bool is_set = points_add_own(agent, "dlopen", MPI_DLOPEN_HOOK_SYMBOL, false);
	VEC_EACH(each, agent->ranks) {
		struct debuggee *rank = *each;
		if (!records_is_held(rank))
			continue;
		uint64_t count = is_set ? read_dlopen_count(agent, rank) : UINT64_MAX;
		if (count == UINT64_MAX || count != rank->libraries.start_dlopen_count)
			return true;
	}
	return false;
}

// A point that is set while GDB follows some rank may be in a library that others have yet to load. A
// watchpoint is dropped if it is met where GDB cannot unwind.
void libraries_review(struct agent *agent)
{
	bool is_awaited = update_dlopen_breakpoint(agent), are_as_at_start = true, any_is_followed = false,
	     any_is_overlooked = false;
	const char *number;
	json_t *point;
	json_object_foreach(agent->point_by_number, number, point) is_awaited |=
		flag_at(point, "was_pending") || text_is(point, "kind", "watch");
	VEC_EACH(each, agent->ranks) {
		const struct libraries *libraries = &(*each)->libraries;
		if (!records_is_held(*each))
			continue;
		are_as_at_start &= libraries->start_kb && libraries->start_kb == code_kb(*each);
		any_is_overlooked |= libraries->are_overlooked;
		any_is_followed |= !libraries->are_overlooked;
	}
	if (!is_awaited && are_as_at_start && any_is_followed)
		all_overlook(agent);
	else if (any_is_overlooked && (is_awaited || any_is_followed))
		all_follow(agent);
}
