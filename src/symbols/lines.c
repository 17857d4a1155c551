// libdw's own look-ups need .debug_aranges, which Clang omits, and walk a unit again for each address.
// Here a unit is walked once, when an address first falls in it.
#include "symbols/lines.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>

#include "base/file.h"
#include "base/index.h"
#include "symbols/debug_file.h"

#define MAX_NESTING 1024

// A function, or one inlined copy of it.
struct scope {
	Dwarf_Die die;
	uint32_t caller;	   // the scope it is inlined into, or INDEX_NONE
	struct lines_frame *frame; // made at first use; its file and line are those of the call to it
};

struct lines_unit {
	Dwarf_Die die;	   // has the line table
	Dwarf_Die content; // has the functions: in a .dwo file, under -gsplit-dwarf
	bool is_walked;
	struct lines_frame common; // what all its frames share
	VEC(struct scope) scopes;
	struct ranges scope_ranges;
};

// The linker leaves address 0, or nearly, on the functions that it dropped.
static bool ranges_add_die(struct ranges *ranges, Dwarf_Die *die, uint32_t value)
{
	uint32_t before = ranges->list.count;
	Dwarf_Addr base, start, end;
	for (ptrdiff_t at = 0; (at = dwarf_ranges(die, at, &base, &start, &end)) > 0;)
		if (start > 1)
			ranges_add(ranges, start, end, value);
	return ranges->list.count > before;
}

static void shared_open(struct lines *lines, const char *path)
{
	const char *name;
	const void *build_id;
	ssize_t size = dwelf_dwarf_gnu_debugaltlink(lines->dwarf, &name, &build_id);
	if (size <= 0)
		return;
	g_autofree char *folder = g_path_get_dirname(path),
			*shared_path = g_canonicalize_filename(name, folder);
	if (!elf_file_init_path(&lines->shared_file, shared_path) ||
	    !elf_file_has_build_id(&lines->shared_file, build_id, (size_t)size))
		return;
	debug_file_unpack(&lines->shared_file);
	lines->shared = dwarf_begin_elf(lines->shared_file.elf, DWARF_C_READ, NULL);
	if (lines->shared)
		dwarf_setalt(lines->dwarf, lines->shared);
}

bool lines_init(struct lines *lines, struct elf_file *file, const char *path)
{
	debug_file_unpack(file);
	*lines = (struct lines){ .dwarf = dwarf_begin_elf(file->elf, DWARF_C_READ, NULL) };
	if (!lines->dwarf)
		return false;
	lines->paths = g_hash_table_new_full(NULL, NULL, NULL, g_free);
	shared_open(lines, path);
	Dwarf_Die die;
	for (Dwarf_CU *unit = NULL; dwarf_get_units(lines->dwarf, unit, &unit, NULL, NULL, &die, NULL) == 0;)
		if (die.addr && ranges_add_die(&lines->unit_ranges, &die, lines->units.count))
			VEC_PUSH(lines->units,
				 g_memdup2(&(struct lines_unit){ .die = die }, sizeof(struct lines_unit)));
	ranges_flatten(&lines->unit_ranges);
	return lines->units.count;
}

void lines_deinit(struct lines *lines)
{
	VEC_EACH(unit, lines->units) {
		VEC_EACH(scope, (*unit)->scopes)
			g_free(scope->frame);
		VEC_FREE((*unit)->scopes);
		ranges_deinit(&(*unit)->scope_ranges);
		g_free(*unit);
	}
	VEC_FREE(lines->units);
	ranges_deinit(&lines->unit_ranges);
	g_clear_pointer(&lines->paths, g_hash_table_destroy);
	dwarf_end(lines->dwarf);
	dwarf_end(lines->shared);
	elf_file_deinit(&lines->shared_file);
}

// Types hold code only inside a function (lambdas and local classes), or in Rust.
static void children_walk(struct lines_unit *unit, Dwarf_Die *parent, uint32_t scope, bool enters_types,
			  int depth)
{
	Dwarf_Die die;
	if (depth > MAX_NESTING || dwarf_child(parent, &die) != 0)
		return;
	do {
		int tag = dwarf_tag(&die);
		if (tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine) {
			uint32_t own = scope;
			if (ranges_add_die(&unit->scope_ranges, &die, unit->scopes.count))
				own = VEC_PUSH(unit->scopes,
					       { die, tag == DW_TAG_subprogram ? INDEX_NONE : scope });
			children_walk(unit, &die, own, true, depth + 1);
		} else if (tag == DW_TAG_lexical_block || tag == DW_TAG_namespace || tag == DW_TAG_module ||
			   (enters_types && (tag == DW_TAG_structure_type || tag == DW_TAG_class_type))) {
			children_walk(unit, &die, scope, enters_types, depth + 1);
		}
	} while (dwarf_siblingof(&die, &die) == 0);
}

static void unit_walk(struct lines_unit *unit)
{
	uint8_t type = 0;
	dwarf_cu_info(unit->die.cu, NULL, &type, NULL, &unit->content, NULL, NULL, NULL);
	if (type != DW_UT_skeleton || !unit->content.addr)
		unit->content = unit->die;
	children_walk(unit, &unit->content, INDEX_NONE, dwarf_srclang(&unit->content) == DW_LANG_Rust, 0);
	ranges_flatten(&unit->scope_ranges);
	unit->is_walked = true;
}

static const char *text_of(Dwarf_Die *die, unsigned name)
{
	Dwarf_Attribute attribute;
	return dwarf_formstring(dwarf_attr_integrate(die, name, &attribute));
}

static uint32_t number_of(Dwarf_Die *die, unsigned name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word value;
	return dwarf_formudata(dwarf_attr_integrate(die, name, &attribute), &value) == 0 ? (uint32_t)value
											 : 0;
}

// Makes a path of the unit's absolute, if the unit says where it was compiled. A reproducible build
// gives a relative folder, which libdw has already put in front.
static const char *path_resolve(struct lines *lines, struct lines_unit *unit, const char *path)
{
	char *full = path ? g_hash_table_lookup(lines->paths, path) : NULL;
	if (!path || full)
		return full;
	const char *folder = text_of(&unit->die, DW_AT_comp_dir);
	if (path[0] == '/' || (folder && folder[0] == '/')) {
		g_autofree char *joined =
			path[0] == '/' ? g_strdup(path) : g_build_filename(folder, path, NULL);
		// "link/.." is not the folder that holds the link.
		full = (strstr(joined, "/../") ? realpath(joined, NULL) : NULL)
			       ?: g_canonicalize_filename(joined, "/");
	} else {
		full = g_strdup(path + (g_str_has_prefix(path, "./") ? 2 : 0));
	}
	g_hash_table_insert(lines->paths, (void *)path, full);
	return full;
}

// An attribute's file number belongs to the unit that holds it, which under -flto is another one.
static const char *file_of(struct lines *lines, struct lines_unit *unit, Dwarf_Die *die, unsigned name)
{
	Dwarf_Attribute attribute;
	Dwarf_Word number;
	Dwarf_Die holder;
	Dwarf_Files *files;
	if (dwarf_formudata(dwarf_attr_integrate(die, name, &attribute), &number) != 0 ||
	    !dwarf_cu_die(attribute.cu, &holder, NULL, NULL, NULL, NULL, NULL, NULL) ||
	    dwarf_getsrcfiles(holder.cu == unit->content.cu ? &unit->die : &holder, &files, NULL) != 0)
		return NULL;
	return path_resolve(lines, unit, dwarf_filesrc(files, number, NULL, NULL));
}

// Clang gives line 0 to code that serves several lines. The nearest line before it stands in.
static void line_find(struct lines *lines, struct lines_unit *unit, uint64_t address, uint64_t lowest,
		      struct lines_frame *frame)
{
	for (Dwarf_Line *row; address >= lowest && (row = dwarf_getsrc_die(&unit->die, address)); address--) {
		int line = 0;
		dwarf_lineno(row, &line);
		frame->file = path_resolve(lines, unit, dwarf_linesrc(row, NULL, NULL));
		frame->line = (uint32_t)line;
		if (line || dwarf_lineaddr(row, &address) != 0 || !address)
			return;
	}
}

static bool is_fortran(int language)
{
	return language == DW_LANG_Fortran77 || language == DW_LANG_Fortran90 ||
	       language == DW_LANG_Fortran95 || language == DW_LANG_Fortran03 ||
	       language == DW_LANG_Fortran08;
}

static struct lines_frame *scope_frame(struct lines *lines, struct lines_unit *unit, struct scope *scope)
{
	if (scope->frame)
		return scope->frame;
	struct lines_frame *frame = scope->frame = g_memdup2(&unit->common, sizeof(*frame));
	Dwarf_Die *die = &scope->die;
	frame->name = text_of(die, DW_AT_name);
	frame->linkage_name = text_of(die, DW_AT_linkage_name) ?: text_of(die, DW_AT_MIPS_linkage_name);
	frame->declared_file = file_of(lines, unit, die, DW_AT_decl_file);
	frame->declared_line = number_of(die, DW_AT_decl_line);
	frame->file = file_of(lines, unit, die, DW_AT_call_file);
	frame->line = number_of(die, DW_AT_call_line);
	frame->scope = frame;
	return frame;
}

size_t lines_find(struct lines *lines, uint64_t address, struct lines_frame frames[LINES_MAX_FRAMES])
{
	const struct range *range = ranges_find(&lines->unit_ranges, address);
	if (!range)
		return 0;
	struct lines_unit *unit = lines->units.at[range->value];
	if (!unit->is_walked) {
		unit_walk(unit);
		unit->common =
			(struct lines_frame){ .compiler = text_of(&unit->content, DW_AT_producer),
					      .is_fortran = is_fortran(dwarf_srclang(&unit->content)) };
	}
	range = ranges_find(&unit->scope_ranges, address);
	struct lines_frame place = unit->common;
	line_find(lines, unit, address, range ? range->start : 0, &place);
	frames[0] = place;
	size_t count = 0;
	for (uint32_t id = range ? range->value : INDEX_NONE; id != INDEX_NONE;
	     id = unit->scopes.at[id].caller) {
		const struct lines_frame *own = scope_frame(lines, unit, &unit->scopes.at[id]);
		count += count < LINES_MAX_FRAMES;
		frames[count - 1] = *own;
		frames[count - 1].file = place.line ? place.file : own->declared_file;
		frames[count - 1].line = place.line ?: own->declared_line;
		place = *own;
	}
	return count ?: frames[0].line != 0;
}

static bool is_path_of(const char *path, const char *file)
{
	size_t start = path && g_str_has_suffix(path, file) ? strlen(path) - strlen(file) : SIZE_MAX;
	return start != SIZE_MAX && (!start || path[start - 1] == '/');
}

static bool unit_may_have(struct lines_unit *unit, const char *file)
{
	Dwarf_Files *files;
	size_t count;
	if (dwarf_getsrcfiles(&unit->die, &files, &count) != 0)
		return false;
	while (count--)
		if (is_path_of(dwarf_filesrc(files, count, NULL, NULL), file_base_name(file)))
			return true;
	return false;
}

void lines_code_find(struct lines *lines, const char *file, uint32_t line,
		     void (*each)(uint64_t start, uint64_t end, void *owner), void *owner)
{
	VEC_EACH(unit, lines->units) {
		Dwarf_Lines *rows;
		size_t count;
		if (!unit_may_have(*unit, file) || dwarf_getsrclines(&(*unit)->die, &rows, &count) != 0)
			continue;
		for (size_t i = 0; i + 1 < count; i++) {
			Dwarf_Addr start = 0, end = 0;
			struct lines_frame frames[LINES_MAX_FRAMES];
			dwarf_lineaddr(dwarf_onesrcline(rows, i), &start);
			dwarf_lineaddr(dwarf_onesrcline(rows, i + 1), &end);
			size_t depth = start < end ? lines_find(lines, end - 1, frames) : 0;
			while (depth &&
			       !(frames[depth - 1].line == line && is_path_of(frames[depth - 1].file, file)))
				depth--;
			if (depth)
				each(start, end, owner);
		}
	}
}
