#include "merge/places.h"

#include <fcntl.h>

#include "arch/frame.h"
#include "arch/instruction.h"
#include "base/file.h"
#include "observe/pins.h"
#include "spool/mpi.h"
#include "spool/stamp.h"
#include "symbols/names.h"

void places_init(struct places *places, struct profile_builder *builder, GHashTable *pinned_fds)
{
	*places = (struct places){ .builder = builder,
				   .pinned_fds = pinned_fds,
				   .module_by_name =
					   g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL),
				   .names = g_hash_table_new_full(NULL, NULL, NULL, g_free) };
}

void places_deinit(struct places *places)
{
	VEC_EACH(module, places->modules) {
		if ((*module)->id != PROFILE_NONE)
			symbols_module_deinit(&(*module)->symbols);
		g_free((*module)->record);
		g_free(*module);
	}
	VEC_FREE(places->modules);
	g_hash_table_destroy(places->module_by_name);
	g_hash_table_destroy(places->names);
	index_deinit(&places->module_by_id);
	index_deinit(&places->place_by_address);
	index_deinit(&places->place_by_alias);
	index_deinit(&places->rows_by_address);
	VEC_FREE(places->list);
	VEC_FREE(places->locations);
	VEC_FREE(places->calls);
	index_deinit(&places->call_by_places);
}

static size_t build_id_size_of(const struct spool_module *record)
{
	return min_u64(record->build_id_size, sizeof(record->build_id));
}

static char *build_id_text(const struct spool_module *record, size_t size)
{
	static const char digits[] = "0123456789abcdef";
	GString *text = g_string_sized_new(2 * sizeof(record->build_id));
	for (size_t i = 0; i < size; i++)
		g_string_append_c(g_string_append_c(text, digits[record->build_id[i] >> 4]),
				  digits[record->build_id[i] & 15]);
	return g_string_free(text, false);
}

void places_module_add(struct places *places, const struct spool_module *record)
{
	const char *path = spool_string_get(&record->head, record->path), *name = file_base_name(path);
	g_autofree char *id = build_id_text(record, build_id_size_of(record) ?: sizeof(struct stamp)),
			*file = record->build_id_size ? NULL : symbols_pin_key(path, record->inode);
	char *key = g_strconcat(id, file, NULL);
	uint32_t number = GPOINTER_TO_UINT(g_hash_table_lookup(places->module_by_name, key)); // from 1
	if (!number) {
		struct places_module module = {
			.record = g_memdup2(record, record->head.size),
			.id = PROFILE_NONE,
			.is_system = symbols_is_system_library(path),
			.is_openmp = g_str_has_prefix(name, "libgomp") || g_str_has_prefix(name, "libiomp") ||
				     g_str_has_prefix(name, "libomp.") || g_str_has_prefix(name, "libomp-"),
			.is_libc = g_str_has_prefix(name, "libc.so") || g_str_has_prefix(name, "libc-2") ||
				   g_str_has_prefix(name, "libpthread") || g_str_has_prefix(name, "ld-") ||
				   name[0] == '[',
			.is_recorder = g_str_has_prefix(name, "libassay-"),
			.is_mpi = symbols_is_mpi_library(path),
		};
		module.wants_lines = !module.is_system;
		number = VEC_PUSH(places->modules, g_memdup2(&module, sizeof(module))) + 1;
	}
	g_hash_table_insert(places->module_by_name, key, GUINT_TO_POINTER(number));
	index_set(&places->module_by_id, record->id, 0, number - 1);
}

void places_forget_ids(struct places *places)
{
	index_deinit(&places->module_by_id);
}

struct places_module *places_module_of(const struct places *places, uint64_t frame)
{
	uint32_t found = index_get(&places->module_by_id, frame_module_id(frame), 0);
	return found == INDEX_NONE ? NULL : places->modules.at[found];
}

// Makes the descriptor that of a copy in memory, if there is room.
static void file_copy(struct places *places, int fd)
{
	AUTO_CLOSE int copy = pins_copy_file(fd, &places->copy_room_bytes);
	if (copy >= 0)
		dup3(copy, fd, O_CLOEXEC);
}

static bool may_name_any_file(const struct places *places, const struct spool_module *record,
			      const char *path)
{
	return !places->pinned_fds && !record->build_id_size && !stamp_is_in(record) && path[0] == '/' &&
	       !g_str_has_prefix(path, "/memfd:");
}

static void read_module_file(struct places *places, struct symbols_module *symbols,
			     const struct spool_module *record, const char *path)
{
	AUTO_CLOSE int fd = pins_open(places->pinned_fds, record);
	if (!symbols_is_packaged(path))
		file_copy(places, fd);
	// A stamp is no file's build id, so whatever has the path now is refused.
	symbols_module_init(symbols, path, fd, record->build_id,
			    fd < 0 && stamp_is_in(record) ? sizeof(struct stamp) : build_id_size_of(record));
}

static void module_open(struct places *places, struct places_module *module)
{
	const struct spool_module *record = module->record;
	struct profile *profile = places->builder->profile;
	const char *path = spool_string_get(&record->head, record->path);
	g_autofree char *build_id = build_id_text(record, build_id_size_of(record));
	struct symbols_module *symbols = &module->symbols;
	if (may_name_any_file(places, record, path))
		*symbols = (struct symbols_module){ .path = g_strdup(path), .state = SYMBOLS_NO_FILE };
	else
		read_module_file(places, symbols, record, path);
	module->id = VEC_PUSH(profile->modules,
			      { profile_string(profile, symbols->path), profile_string(profile, build_id),
				module->is_system || symbols->state == SYMBOLS_NO_FILE, symbols->has_dwarf });
	if (symbols->state != SYMBOLS_MISSING && symbols->state != SYMBOLS_CHANGED)
		return;
	profile_note_add(profile, "%s was %s before Assay could read it, so its code has no names.",
			 symbols->path, symbols->state == SYMBOLS_MISSING ? "removed" : "rebuilt");
	if (!module->is_recorder)
		profile_fact_set(profile, "has_unresolved_modules", "1");
}

static bool is_openmp_name(const char *name)
{
	return name && (g_str_has_prefix(name, "GOMP_") || g_str_has_prefix(name, "gomp_") ||
			g_str_has_prefix(name, "__kmp"));
}

// Outside MPI's libraries, as in a static program, only the C names of the table tell MPI from the user's
// code.
static const char *mpi_name_of(struct places *places, const struct place *place)
{
	const char *name = place->symbol.is_stub ? NULL : place->symbol.name;
	const char *plain = name ? name + (g_ascii_tolower(*name) == 'p') : "";
	bool is_c = g_str_has_prefix(plain, "MPI_"), is_in_mpi = place->module && place->module->is_mpi;
	if (!is_c && !(g_str_has_prefix(plain, "mpi_") && is_in_mpi))
		return NULL;
	enum mpi_function function = mpi_function_find(name);
	if (function < MPI_FUNCTION_COUNT)
		return mpi_function_name(function);
	return is_c && is_in_mpi ? profile_string(places->builder->profile, plain) : NULL;
}

uint32_t places_find_in(struct places *places, struct places_module *module, uint64_t address)
{
	if (module && module->id == PROFILE_NONE)
		module_open(places, module);
	uint32_t id = index_intern(&places->place_by_address, address, module ? module->id : PROFILE_NONE,
				   places->list.count);
	if (id < places->list.count)
		return id;
	struct place place = { .module = module, .address = address };
	if (module && module->symbols.state == SYMBOLS_OPEN)
		symbol_table_find(&module->symbols.table, address, &place.symbol);
	place.is_openmp =
		module && (module->is_openmp || (!place.symbol.is_stub && is_openmp_name(place.symbol.name)));
	place.mpi_name = mpi_name_of(places, &place);
	return VEC_PUSH(places->list, place);
}

uint32_t places_find(struct places *places, uint64_t frame)
{
	struct places_module *module = places_module_of(places, frame);
	return places_find_in(places, module,
			      module		   ? frame_address(frame)
			      : frame == FRAME_GAP ? FRAME_GAP
						   : FRAME_UNKNOWN);
}

uint32_t places_alias(struct places *places, uint32_t place, const char *alias)
{
	if (!alias)
		return place;
	alias = profile_string(places->builder->profile, alias);
	uint32_t id = index_intern(&places->place_by_alias, (uintptr_t)alias, place, places->list.count);
	if (id < places->list.count)
		return id;
	struct place copy = places->list.at[place];
	copy.alias = alias;
	copy.location_count = copy.instruction_plus_one = 0;
	return VEC_PUSH(places->list, copy);
}

// The jump by which the function at `start` went on to `callee`: one to it, or else its only one through the
// PLT. Sets *slot for the second.
static uint64_t tail_call_find(struct places_module *module, uint64_t start, const struct place *callee,
			       uint64_t *slot)
{
	struct symbols_module *symbols = &module->symbols;
	struct symbol function;
	if (!symbol_table_find(&symbols->table, start, &function) || function.start != start ||
	    function.is_stub)
		return 0;
	struct arch_step step;
	uint64_t found = 0;
	size_t size, count = 0;
	const uint8_t *code = elf_file_bytes(&symbols->file, start, &size);
	size = min_u64(size, function.end - start);
	for (size_t at = 0; at < size && arch_step_decode(code + at, size - at, start + at, &step);
	     at += step.size) {
		if ((step.flow != FLOW_JUMP && step.flow != FLOW_CONDITIONAL) || step.target - start < size)
			continue;
		if (module == callee->module && step.target && step.target == callee->symbol.start)
			return start + at;
		uint64_t own_slot = module == callee->module ? 0
							     : arch_stub_slot(&symbols->file.memory,
									      step.target ?: start + at);
		const char *name = own_slot ? symbol_table_import(&symbols->table, own_slot) : NULL;
		if (name && symbol_table_export(&callee->module->symbols.table, name)) {
			found = start + at;
			count += own_slot != *slot;
			*slot = own_slot;
		}
	}
	return count == 1 ? found : 0;
}

static struct places_call call_resolve(struct places *places, uint32_t caller_id, uint32_t callee_id)
{
	struct place caller = places->list.at[caller_id], callee = places->list.at[callee_id];
	struct places_call found = { callee_id, { INDEX_NONE, INDEX_NONE } };
	struct arch_call call = arch_call_before(&caller.module->symbols.file.memory, caller.address + 1);
	uint64_t slot = call.kind == ARCH_CALL_SLOT ? call.address : 0;
	// The cold part of a function shares its frame, and its name.
	bool is_whole = !callee.symbol.name || !strstr(callee.symbol.name, ".cold");
	if (call.kind == ARCH_CALL_DIRECT && is_whole &&
	    (caller.module != callee.module || call.address != callee.symbol.start)) {
		uint64_t jump = tail_call_find(caller.module, call.address, &callee, &slot);
		found.between[0] = jump ? places_find_in(places, caller.module, jump) : INDEX_NONE;
		slot = jump ? slot : 0;
	}
	const char *name = slot && caller.module != callee.module
				   ? symbol_table_import(&caller.module->symbols.table, slot)
				   : NULL;
	const struct symbol *called = name ? symbol_table_export(&callee.module->symbols.table, name) : NULL;
	if (called && (called->is_indirect || called->start == callee.symbol.start))
		found.callee = places_alias(places, callee_id, name);
	else if (called)
		found.between[1] =
			places_alias(places, places_find_in(places, callee.module, called->start), name);
	return found;
}

struct places_call places_call(struct places *places, uint32_t caller, uint32_t callee)
{
	const struct places_module *from = places->list.at[caller].module,
				   *to = places->list.at[callee].module;
	if (!from || !to || from->symbols.state != SYMBOLS_OPEN || to->symbols.state != SYMBOLS_OPEN)
		return (struct places_call){ callee, { INDEX_NONE, INDEX_NONE } };
	uint32_t id = index_intern(&places->call_by_places, caller, callee, places->calls.count);
	if (id == places->calls.count)
		VEC_PUSH(places->calls, call_resolve(places, caller, callee));
	return places->calls.at[id];
}

uint32_t places_tail_call_out(struct places *places, uint32_t caller)
{
	VEC_EACH(module, places->modules)
		if ((*module)->is_recorder)
			return places_call(places, caller, places_find_in(places, *module, 0)).between[0];
	return INDEX_NONE;
}

static const char *readable(struct places *places, const char *symbol)
{
	char *name = g_hash_table_lookup(places->names, symbol);
	if (!name)
		g_hash_table_insert(places->names, (void *)symbol, name = names_readable(symbol));
	return name;
}

static const char *frame_name(struct places *places, const struct lines_frame *frame, const char *symbol)
{
	const char *linked = frame->linkage_name ?: symbol;
	const char *name = linked ? readable(places, linked) : NULL;
	if (lines_prefers_symbol(frame, name))
		return name;
	return frame->name ? readable(places, frame->name) : NULL;
}

// The name of the function that was really called.
static char *function_name(struct places *places, const struct place *place, const struct lines_frame *frame)
{
	const struct symbol *symbol = &place->symbol;
	if (!place->module)
		return g_strdup(place->address == FRAME_GAP ? "[frames left out]" : "[unknown code]");
	if (place->module->symbols.state == SYMBOLS_NO_FILE)
		return g_strdup("[code made at run time]");
	const char *name =
		place->alias ? readable(places, place->alias) : frame_name(places, frame, symbol->name);
	const char *file = file_base_name(place->module->symbols.path);
	if (symbol->is_stub)
		return g_strdup_printf("%s@plt", name ?: file);
	if (name)
		return g_strdup(name);
	return symbol->end ? g_strdup_printf("%s+%#" G_GINT64_MODIFIER "x", file, symbol->start)
			   : g_strdup(file);
}

// Paths and scopes are told apart by their addresses, which saves hashing their text for each place.
static uint32_t file_add(struct places *places, const struct places_module *module, const char *path)
{
	uint32_t id = path ? index_get(&places->rows_by_address, (uintptr_t)path, 0) : PROFILE_NONE;
	if (!path || id != INDEX_NONE)
		return id;
	g_assert(module); // only a module has line information
	id = profile_builder_file(places->builder, path, module->is_system || symbols_is_system_source(path),
				  module->symbols.file.modified_ns);
	return index_intern(&places->rows_by_address, (uintptr_t)path, 0, id);
}

static uint32_t function_add(struct places *places, const struct place *place,
			     const struct lines_frame *frame, bool is_outermost)
{
	const struct places_module *module = place->module;
	bool is_bare = !frame->scope && !frame->file && place->symbol.end;
	uint64_t key = frame->scope ? (uintptr_t)frame->scope : place->symbol.start;
	uint32_t kind = frame->scope ? 1 : is_bare ? 2 + module->id : 0;
	uint32_t id = kind && !place->alias ? index_get(&places->rows_by_address, key, kind) : INDEX_NONE;
	if (id != INDEX_NONE)
		return id;
	g_autofree char *name = is_outermost ? function_name(places, place, frame)
					     : g_strdup(frame_name(places, frame, NULL) ?: "[inlined code]");
	// A function written in assembly has lines, and no declaration.
	struct profile_function function = { .name = name,
					     .module = module ? module->id : PROFILE_NONE,
					     .file = file_add(places, module,
							      frame->declared_file
								      ?: is_outermost ? frame->file
										      : NULL),
					     .line = frame->declared_line,
					     .compiler = profile_builder_compiler(places->builder,
										  frame->compiler) };
	id = profile_builder_function(places->builder, function);
	return kind && !place->alias ? index_intern(&places->rows_by_address, key, kind, id) : id;
}

static const struct place *place_locate(struct places *places, uint32_t id)
{
	struct place *place = &places->list.at[id];
	if (place->location_count)
		return place;
	struct places_module *module = place->module;
	struct lines_frame frames[LINES_MAX_FRAMES];
	size_t count = module && module->wants_lines
			       ? symbols_module_frames(&module->symbols, place->address, frames)
			       : 0;
	if (!count)
		frames[count++] = (struct lines_frame){};
	place->first_location = places->locations.count;
	place->location_count = (uint32_t)count;
	for (size_t i = count; i--;) {
		const struct lines_frame *frame = &frames[i];
		struct profile_location location = { function_add(places, place, frame, i == count - 1),
						     file_add(places, module,
							      frame->line ? frame->file : NULL),
						     frame->file ? frame->line : 0 };
		VEC_PUSH(places->locations, profile_builder_location(places->builder, location));
	}
	return place;
}

uint32_t places_function(struct places *places, uint32_t place)
{
	uint32_t first = place_locate(places, place)->first_location;
	return places->builder->profile->locations.at[places->locations.at[first]].function;
}

uint32_t places_location(struct places *places, uint32_t id)
{
	const struct place *place = place_locate(places, id);
	return places->locations.at[place->first_location + place->location_count - 1];
}

uint32_t places_node(struct places *places, uint32_t parent, uint32_t id, uint32_t instruction)
{
	const struct place *place = place_locate(places, id);
	for (uint32_t i = 0; i < place->location_count; i++)
		parent = profile_builder_node(
			places->builder,
			(struct profile_node){ parent, places->locations.at[place->first_location + i],
					       i + 1 == place->location_count ? instruction : PROFILE_NONE,
					       i > 0 });
	return parent;
}

uint32_t places_node_near(struct places *places, uint32_t parent, uint32_t id, uint64_t address)
{
	struct place near = places->list.at[id];
	near.address = address;
	near.location_count = 0;
	uint32_t location_count = places->locations.count,
		 node = places_node(places, parent, VEC_PUSH(places->list, near), PROFILE_NONE);
	places->list.count--;
	places->locations.count = location_count;
	return node;
}

uint32_t places_node_mpi(struct places *places, uint32_t parent, uint32_t caller, uint32_t callee,
			 const char *name)
{
	uint32_t jump = caller == INDEX_NONE || callee == INDEX_NONE
				? INDEX_NONE
				: places_call(places, caller, callee).between[0];
	return profile_builder_label(
		places->builder,
		jump == INDEX_NONE ? parent : places_node(places, parent, jump, PROFILE_NONE), name);
}
