#include "simulate/objects.h"

#include "observe/pins.h"

struct objects_module {
	uint64_t bias, start, end;
	struct symbol_variables variables;
};

void objects_init(struct objects *objects, const struct counts_process *code, struct results_objects *list)
{
	*objects = (struct objects){ code, list };
	objects->names = g_string_chunk_new(PAGE_BYTES);
	map_init(&objects->map);
	g_mutex_init(&objects->lock);
	list->at[OBJECTS_STACKS].kind = RESULTS_STACK;
	list->count = MAX(list->count, OBJECTS_STACKS + 1);
}

void objects_deinit(struct objects *objects)
{
	VEC_EACH(module, objects->modules)
		VEC_FREE(module->variables.list);
	g_string_chunk_free(objects->names);
	VEC_FREE(objects->modules);
	index_deinit(&objects->by_key);
	g_mutex_clear(&objects->lock);
	map_deinit(&objects->map);
}

// Needs the lock.
static uint32_t intern(struct objects *objects, uint64_t key, const struct results_object *object)
{
	uint32_t count = objects->list->count,
		 id = index_get(&objects->by_key, key, object->module << 8 | object->kind);
	if (id != INDEX_NONE || count >= RESULTS_MAX_OBJECTS)
		return id == INDEX_NONE ? OBJECTS_OTHER : id;
	objects->list->at[count] = *object;
	objects->list->count++;
	return index_intern(&objects->by_key, key, object->module << 8 | object->kind, count);
}

// Once half of the room is used, only the nearest calls tell objects apart.
uint32_t objects_of_context(struct objects *objects, const struct counts_thread *counts, uint32_t node,
			    enum results_object_kind kind)
{
	struct results_object object = { kind };
	uint64_t hash = (uint64_t)objects->flush_count << 40;
	size_t depth = objects->list->count < RESULTS_MAX_OBJECTS / 2 ? RESULTS_OBJECT_FRAMES : 3;
	for (size_t i = 0; i < depth && node && counts->nodes[node].site; i++) {
		object.sites[i] = counts->nodes[node].site;
		hash = (hash ^ hash >> 29 ^ object.sites[i]) * UINT64_C(0x9e3779b97f4a7c15);
		node = (uint32_t)MIN(counts->nodes[node].parent / sizeof(struct counts_node), node - 1);
	}
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&objects->lock);
	return intern(objects, hash, &object);
}

// Nothing is left in the file, which the run may yet write over.
static struct objects_module module_read(struct objects *objects, const struct counts_module *shared)
{
	struct objects_module module = { .bias = shared->bias, .start = UINT64_MAX };
	union spool_buffer buffer;
	struct elf_file file;
	AUTO_CLOSE int fd = pins_open(NULL, counts_module_copy(&buffer, shared));
	if (!elf_file_init(&file, fd))
		return module;
	for (size_t i = 0; i < file.segment_count; i++) {
		const Elf64_Phdr *segment = &file.segments[i];
		if (segment->p_type != PT_LOAD)
			continue;
		module.start = min_u64(module.start, segment->p_vaddr);
		module.end = max_u64(module.end, segment->p_vaddr + segment->p_memsz);
	}
	symbol_variables_read(&module.variables, &file);
	VEC_EACH(variable, module.variables.list)
		variable->name = g_string_chunk_insert(objects->names, variable->name);
	elf_file_deinit(&file);
	return module;
}

static void modules_follow(struct objects *objects)
{
	while (objects->modules.count < MIN(objects->code->module_count, COUNTS_MAX_MODULES))
		VEC_PUSH(objects->modules,
			 module_read(objects, &objects->code->modules[objects->modules.count]));
}

// What lies between a module's variables is one object without a name.
static uint32_t global_find(struct objects *objects, struct objects_module *module, uint64_t address)
{
	uint64_t own = address - module->bias;
	const struct symbol *before = VEC_FLOOR(module->variables.list, start, own),
			    *found = before && own < before->end ? before : NULL;
	uint32_t next = before ? (uint32_t)(before - module->variables.list.at) + 1 : 0;
	uint64_t start = found	  ? found->start
			 : before ? before->end
				  : module->start,
		 end = next < module->variables.list.count ? module->variables.list.at[next].start
							   : module->end;
	struct results_object object = { RESULTS_GLOBAL, (uint32_t)(module - objects->modules.at) + 1 };
	g_strlcpy(object.name, found ? found->name : "", sizeof(object.name));
	uint32_t id = intern(objects, found ? start : UINT64_MAX, &object);
	map_complete(&objects->map, address, module->bias + start,
		     module->bias + (found ? min_u64(found->end, end) : end), id);
	return id;
}

uint32_t objects_of_unknown(struct objects *objects, uint64_t address)
{
	G_GNUC_UNUSED g_autoptr(GMutexLocker) locker = g_mutex_locker_new(&objects->lock);
	modules_follow(objects);
	for (uint32_t i = objects->modules.count; i--;) {
		struct objects_module *module = &objects->modules.at[i];
		if (address - module->bias >= module->start && address - module->bias < module->end)
			return global_find(objects, module, address);
	}
	map_complete(&objects->map, address, address & -UINT64_C(16), (address | 15) + 1, OBJECTS_OTHER);
	return OBJECTS_OTHER;
}
