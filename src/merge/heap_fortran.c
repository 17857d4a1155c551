// A main program's variables last for good, but the optimizer may keep one in a register and drop it after
// its last use. Such a block went to the main program's own machine code, and is the only one lost from its
// stack. The code is the same if the program really loses it, so only the source can show a leak.
#include "merge/heap_fortran.h"

#include <string.h>

#include "arch/instruction.h"
#include "merge/fortran_source.h"

#define MAX_INSTRUCTIONS_AFTER_CALL 12
#define RESULT_REGISTER_BIT UINT64_C(1)

static const struct profile_location *location_of(const struct profile *profile, uint32_t node)
{
	return &profile->locations.at[profile->nodes.at[node].location];
}

static const struct profile_function *function_of(const struct profile *profile, uint32_t node)
{
	return &profile->functions.at[location_of(profile, node)->function];
}

// The innermost frame outside the system's libraries and a runtime that is linked in, or PROFILE_ROOT.
static uint32_t own_node(const struct profile *profile, uint32_t node)
{
	for (uint32_t at = node; at != PROFILE_ROOT; at = profile->nodes.at[at].parent)
		if (g_str_has_prefix(function_of(profile, at)->name, "_gfortran_"))
			node = profile->nodes.at[at].parent;
	for (; node != PROFILE_ROOT; node = profile->nodes.at[node].parent) {
		uint32_t module = function_of(profile, node)->module;
		if (module != PROFILE_NONE && !profile->modules.at[module].is_system)
			break;
	}
	return node;
}

static uint32_t get_physical_frame(const struct profile *profile, uint32_t node)
{
	while (profile->nodes.at[node].is_inlined)
		node = profile->nodes.at[node].parent;
	return node;
}

static bool has_fortran_file(const struct profile *profile, uint32_t node)
{
	uint32_t file = location_of(profile, node)->file;
	return file != PROFILE_NONE && g_regex_match_simple("\\.f\\w*$", profile->files.at[file].path,
							    G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

static bool is_in_optimized_main(const struct profile *profile, uint32_t node)
{
	node = get_physical_frame(profile, node);
	const struct profile_function *function = function_of(profile, node);
	uint32_t caller = profile->nodes.at[node].parent;
	if (function->compiler == PROFILE_NONE)
		return false;
	// After link-time optimization, the compiler's name does not tell the language.
	return (strcmp(function->name, "main") == 0 ||
		(caller != PROFILE_ROOT && strcmp(function_of(profile, caller)->name, "main") == 0)) &&
	       has_fortran_file(profile, node) &&
	       g_regex_match_simple("^GNU (Fortran|GIMPLE).* -O(?!0)",
				    profile->compilers.at[function->compiler], G_REGEX_RAW, 0);
}

// Whether the code after the call at `frame` uses the result in a general register.
static bool uses_call_result(struct run *run, uint64_t frame)
{
	frame++;
	for (int i = 0; i < MAX_INSTRUCTIONS_AFTER_CALL; i++) {
		uint32_t id = code_instruction(&run->code, places_find(&run->places, frame));
		if (id == PROFILE_NONE)
			return false;
		const struct profile_instruction *row = &run->profile->instructions.at[id];
		struct arch_instruction instruction;
		if (!arch_instruction_decode(row->code.bytes, row->code.size, row->address, &instruction))
			return false;
		if (!instruction.clears &&
		    (instruction.reads | instruction.address_registers) & RESULT_REGISTER_BIT)
			return true;
		if (instruction.writes & RESULT_REGISTER_BIT || instruction.step.flow != FLOW_NEXT)
			return false;
		frame += instruction.step.size;
	}
	return false;
}

bool heap_fortran_is_received_by_main(struct run *run, const struct spool_heap_site *record)
{
	uint32_t depth = record->fortran_main_depth;
	if (!depth || depth > run->stack.count || record->lost_blocks[0] != 1)
		return false;
	for (uint32_t i = record->fortran_runtime_depth; i + 1 < depth; i++) {
		const struct places_module *module = places_module_of(&run->places, run->stack.frames[i]);
		if (!module || !module->is_system)
			return uses_call_result(run, run->stack.frames[depth - 1]);
	}
	return true;
}

static bool is_leak(const struct profile_heap_error *error, const char *way)
{
	return strcmp(error->found_by, way) == 0;
}

// Not by way of a library, other than the language's.
static bool is_programs(const struct profile *profile, const struct profile_heap_error *error)
{
	uint32_t module =
		error->node == PROFILE_ROOT ? PROFILE_NONE : function_of(profile, error->node)->module;
	return module != PROFILE_NONE && (!profile->modules.at[module].is_system ||
					  strstr(profile->modules.at[module].path, "/libgfortran"));
}

static bool is_variable(const struct profile *profile, const struct heap_fortran_leak *leak)
{
	const struct profile_heap_error *error = &profile->heap_errors.at[leak->error_index];
	uint32_t node = error->count == 1 ? own_node(profile, error->node) : PROFILE_ROOT, statement = node;
	if (node == PROFILE_ROOT)
		return false;
	if (location_of(profile, node)->file == PROFILE_NONE)
		return leak->is_received_by_main;
	if (!has_fortran_file(profile, node))
		return false;
	while (statement != PROFILE_ROOT && !is_in_optimized_main(profile, statement))
		statement = profile->nodes.at[get_physical_frame(profile, statement)].parent;
	if (statement == PROFILE_ROOT ||
	    (statement != node && !leak->is_received_by_main &&
	     !fortran_source_is_assignment(profile, location_of(profile, statement))))
		return false;
	// The block passes through the statements of inlined procedures and functions, up to the main
	// program's.
	uint32_t end = profile->nodes.at[get_physical_frame(profile, statement)].parent;
	for (; node != end; node = profile->nodes.at[node].parent)
		if (fortran_source_loses_target(profile, location_of(profile, node)))
			return false;
	return true;
}

// The variables' components go too. So do blocks with several owners, unless the program has a real leak.
void heap_fortran_drop_variables(struct profile *profile, uint32_t first_error,
				 const struct heap_fortran_leak *leaks, uint32_t leak_count)
{
	struct profile_heap_error *errors = profile->heap_errors.at;
	g_autoptr(GHashTable) variable_sites = g_hash_table_new(NULL, NULL);
	bool has_leak = false;
	for (const struct heap_fortran_leak *leak = leaks; leak < leaks + leak_count; leak++) {
		struct profile_heap_error *error = &errors[leak->error_index];
		if (!is_leak(error, "direct") || !is_programs(profile, error))
			continue;
		if (is_variable(profile, leak)) {
			error->count = 0;
			g_hash_table_add(variable_sites, GUINT_TO_POINTER(leak->site));
		} else {
			has_leak = true;
		}
	}
	for (const struct heap_fortran_leak *leak = leaks;
	     g_hash_table_size(variable_sites) && leak < leaks + leak_count; leak++)
		if (is_leak(&errors[leak->error_index], "indirect") &&
		    (leak->owner_site == HEAP_SEVERAL_SITES
			     ? !has_leak
			     : g_hash_table_contains(variable_sites, GUINT_TO_POINTER(leak->owner_site))))
			errors[leak->error_index].count = 0;
	uint32_t kept_count = first_error;
	for (uint32_t i = first_error; i < profile->heap_errors.count; i++)
		if (errors[i].count)
			errors[kept_count++] = errors[i];
	profile->heap_errors.count = kept_count;
}
