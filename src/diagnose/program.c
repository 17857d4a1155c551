// What a program lacks, and the tools that go with it.
#include <dwarf.h>

#include "base/file.h"
#include "diagnose/diagnose.h"
#include "symbols/module.h"

static void sources_check(struct diagnoses *diagnoses, struct symbols_module *module,
			  const struct source_search *search)
{
#define AS_WORDS(id, name, words) words,
	static const char *const words[] = { SOURCE_STATES(AS_WORDS) };
	g_autofree char *first_fault = NULL;
	unsigned count = 0, faults = 0;
	Dwarf_Die unit;
	Dwarf_Attribute attribute;
	for (Dwarf_CU *at = NULL;
	     dwarf_get_units(module->lines.dwarf, at, &at, NULL, NULL, &unit, NULL) == 0;) {
		const char *name = dwarf_diename(&unit),
			   *folder = dwarf_formstring(dwarf_attr(&unit, DW_AT_comp_dir, &attribute));
		if (!name || *name == '<') // as link-time optimization makes
			continue;
		g_autofree char *path =
			g_canonicalize_filename(name, folder && *folder == '/' ? folder : NULL);
		struct source source;
		source_init(&source, path, module->file.modified_ns, search);
		count++;
		if (source.state != SOURCE_FOUND && !faults++)
			first_fault = g_strdup_printf("%s %s", source.path, words[source.state]);
		source_deinit(&source);
	}
	if (faults)
		diagnoses_add(diagnoses, (struct diagnosis){ "sources", DIAGNOSIS_LIMITED },
			      "%u of %u source files cannot be shown rightly: %s", faults, count,
			      first_fault);
	else
		diagnoses_add(diagnoses, (struct diagnosis){ "sources" },
			      "its source files are there, %u in all", count);
}

static bool defines_mpi(struct symbols_module *module)
{
	VEC_EACH(symbol, module->table.symbols)
		if (!symbol->is_stub && symbol->name && g_str_has_suffix(symbol->name, "MPI_Init"))
			return true;
	return false;
}

// Each family keeps one version in its libraries' names.
static void mpi_check(struct diagnoses *diagnoses, struct symbols_module *module, const char *compiler)
{
	g_autofree char *library = symbols_mpi_needed(module->path),
			*word = g_strndup(compiler, strcspn(compiler, " ")),
			*found = g_find_program_in_path(word);
	const char *family = !library				   ? NULL
			     : g_str_has_suffix(library, ".so.40") ? "Open MPI"
			     : g_str_has_suffix(library, ".so.12") ? "the MPICH family"
								   : NULL;
	if (family)
		diagnoses_add(diagnoses, (struct diagnosis){ "mpi" },
			      "it uses %s, of %s, which the wrappers know", library, family);
	else if (library && found)
		diagnoses_add(diagnoses, (struct diagnosis){ "mpi" },
			      "it uses %s; if the wrappers do not know that, %s compiles a description",
			      library, found);
	else if (library)
		diagnoses_add(
			diagnoses,
			(struct diagnosis){ "mpi", DIAGNOSIS_LIMITED, NULL,
					    "set MPICC to that MPI's C compiler", "none" },
			"it uses %s, which the wrappers may not know, and there is no %s to describe it",
			library, word);
	else if (defines_mpi(module))
		diagnoses_add(
			diagnoses,
			(struct diagnosis){ "mpi", DIAGNOSIS_LIMITED, NULL, "link MPI as a shared library",
					    "none" },
			"its MPI is linked statically, so calls are not counted and queues are not known");
	else
		diagnoses_add(diagnoses, (struct diagnosis){ "mpi" }, "it links no MPI");
}

void diagnose_program(struct diagnoses *diagnoses, const char *path, const struct source_search *search,
		      const char *mpi_compiler)
{
	g_autofree char *absolute = g_canonicalize_filename(path, NULL);
	struct symbols_module module;
	struct lines_frame frames[LINES_MAX_FRAMES];
	symbols_module_init(&module, absolute, -1, NULL, 0);
	symbols_module_frames(&module, 0, frames);
	if (module.state != SYMBOLS_OPEN)
		diagnoses_add(diagnoses,
			      (struct diagnosis){ "debug-info", DIAGNOSIS_BLOCKED, NULL,
						  "name the program that it runs", "none" },
			      "%s is not a readable program for this CPU; it may be a script", path);
	else if (!module.has_lines)
		diagnoses_add(diagnoses,
			      (struct diagnosis){ "debug-info", DIAGNOSIS_LIMITED, NULL,
						  DIAGNOSE_DEBUG_INFO_FIX, "none" },
			      "%s has no debug information, so it has no lines or variables", path);
	else
		diagnoses_add(diagnoses, (struct diagnosis){ "debug-info" }, "%s has debug information",
			      path);
	if (module.has_lines)
		sources_check(diagnoses, &module, search);
	if (module.state == SYMBOLS_OPEN)
		mpi_check(diagnoses, &module, mpi_compiler ?: "mpicc");
	symbols_module_deinit(&module);
}
