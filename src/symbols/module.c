#include "symbols/module.h"

#include "base/file.h"
#include "symbols/debug_file.h"

#define DELETED " (deleted)" // how /proc marks a path

static enum symbols_state file_open(struct symbols_module *module, int fd, const uint8_t *build_id,
				    size_t build_id_size)
{
	struct elf_file *file = &module->file;
	bool is_vdso = strcmp(module->path, "[vdso]") == 0;
	if (!is_vdso &&
	    (module->path[0] != '/' || (!build_id_size && g_str_has_prefix(module->path, "/memfd:"))))
		return SYMBOLS_NO_FILE;
	if (!(is_vdso ? elf_file_init_vdso(file)
		      : elf_file_init(file, fd) || elf_file_init_path(file, module->path)))
		return is_vdso || !build_id_size ? SYMBOLS_NO_FILE : SYMBOLS_MISSING;
	if (!build_id_size || elf_file_has_build_id(file, build_id, build_id_size))
		return SYMBOLS_OPEN;
	elf_file_deinit(file);
	return SYMBOLS_CHANGED;
}

void symbols_module_init(struct symbols_module *module, const char *path, int fd, const uint8_t *build_id,
			 size_t build_id_size)
{
	size_t length = strlen(path) - (g_str_has_suffix(path, DELETED) ? strlen(DELETED) : 0);
	*module = (struct symbols_module){ .path = g_strndup(path, length) };
	module->state = file_open(module, fd, build_id, build_id_size);
	if (module->state != SYMBOLS_OPEN)
		return;
	module->has_dwarf = debug_file_has_dwarf(&module->file) ||
			    (debug_file_find(&module->debug, &module->file, module->path) &&
			     debug_file_has_dwarf(&module->debug));
	symbol_table_init(&module->table, &module->file, &module->debug);
}

void symbols_module_deinit(struct symbols_module *module)
{
	lines_deinit(&module->lines);
	symbol_table_deinit(&module->table);
	elf_file_deinit(&module->debug);
	elf_file_deinit(&module->file);
	g_free(module->path);
}

size_t symbols_module_frames(struct symbols_module *module, uint64_t address,
			     struct lines_frame frames[LINES_MAX_FRAMES])
{
	if (module->has_dwarf && !module->has_read_lines)
		module->has_lines = lines_init(
			&module->lines, module->debug.elf ? &module->debug : &module->file, module->path);
	module->has_read_lines = true;
	return module->has_lines ? lines_find(&module->lines, address, frames) : 0;
}

char *symbols_pin_key(const char *path, uint64_t inode)
{
	return g_strdup_printf("%" G_GUINT64_FORMAT ":%s", inode, path);
}

static bool has_any_prefix(const char *text, const char *const *prefixes)
{
	while (*prefixes && !g_str_has_prefix(text, *prefixes))
		prefixes++;
	return *prefixes;
}

bool symbols_is_mpi_library(const char *path)
{
	static const char *const names[] = { "libmpi.",	     "libmpi_",	    "libmpich",	   "libmpifort",
					     "libmpicxx",    "libopen-pal", "libopen-rte", "libpmi",
					     "libmca_",	     "mca_",	    "libucp.",	   "libucs.",
					     "libuct",	     "libucm.",	    "libfabric",   "libevent_",
					     "libassay-mpi", NULL };
	return has_any_prefix(file_base_name(path), names);
}

bool symbols_is_system_library(const char *path)
{
	static const char *const folders[] = { "/usr/lib/",   "/usr/lib64/", "/lib/", "/lib64/",
					       "/opt/intel/", "/opt/cray/",  NULL };
	// Module systems and conda keep their own copies of these.
	static const char *const runtimes[] = { "libc.so",     "libm.so",   "libmvec.so", "libpthread",
						"ld-linux",    "libstdc++", "libc++",	  "libgcc_s",
						"libgomp",     "libomp",    "libiomp",	  "libgfortran",
						"libquadmath", "libifcore", "libmkl_",	  "libopenblas",
						"libassay-",   "[",	    NULL };
	const char *name = file_base_name(path);
	return has_any_prefix(name, runtimes) || symbols_is_mpi_library(path) ||
	       (has_any_prefix(path, folders) && strstr(name, ".so"));
}

bool symbols_is_system_source(const char *path)
{
	static const char *const folders[] = { "/usr/include/", "/usr/lib/", "/usr/lib64/", "/rustc/", NULL };
	return has_any_prefix(path, folders) || strstr(path, "/include/c++/") || strstr(path, "/lib/gcc/") ||
	       strstr(path, "/lib/clang/") || strstr(path, "/sysroot/usr/include/");
}

bool symbols_is_packaged(const char *path)
{
	return g_str_has_prefix(path, "/usr/") && !g_str_has_prefix(path, "/usr/local/");
}

char *symbols_mpi_needed(const char *path)
{
	struct elf_file file;
	if (!elf_file_init_path(&file, path))
		return NULL;
	char *needed = NULL;
	GElf_Shdr header;
	GElf_Dyn entry;
	for (Elf_Scn *section = NULL; (section = elf_nextscn(file.elf, section));) {
		Elf_Data *data = gelf_getshdr(section, &header) && header.sh_type == SHT_DYNAMIC
					 ? elf_getdata(section, NULL)
					 : NULL;
		for (int i = 0; data && !needed && gelf_getdyn(data, i, &entry); i++) {
			const char *name = entry.d_tag == DT_NEEDED
						   ? elf_strptr(file.elf, header.sh_link, entry.d_un.d_val)
						   : NULL;
			needed = name && g_str_has_prefix(file_base_name(name), "libmpi") ? g_strdup(name)
											  : NULL;
		}
	}
	elf_file_deinit(&file);
	return needed;
}

bool symbols_needs_mpi(const char *path)
{
	g_autofree char *needed = symbols_mpi_needed(path);
	return needed;
}
