// The variables of a Fortran main program, as roots for the leak search.
//
// The standard saves them for good, but gfortran keeps them in a frame, which exit() writes over once main()
// has returned. So main() runs below a gap in the stack, and that frame is read from within the gap.
// merge/heap_fortran.c deals with the variables that the optimizer kept in registers.
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "bare_call.h"
#include "record/heap/heap.h"

#define GAP_WORDS 2048
#define STARTUP_CALL_COUNT 3
#define MAX_STARTUP_BYTES 128
#define MAX_CALL_BYTES 6
#define MAX_EPILOGUE_BYTES 10
// At -O0, main() also stores its arguments.
#define MIN_UNOPTIMIZED_MAIN_BYTES 56

typedef int main_function(int count, char **arguments, char **environment);
INSIDE_EXPORT int __libc_start_main(main_function *main, int count, char **arguments, void *init, void *fini,
				    void *loader_fini, void *stack_end);

static main_function *real_main;
static uint64_t code_start, code_bytes;	      // of MAIN__, or of main() if it was inlined there
static uint64_t code_frame;		      // `code_start` as a frame
static uint64_t runtime_frame, runtime_bytes; // of a runtime that is linked in
static bool is_optimized;
static uint64_t *pointers, pointer_count;

static const void *part_of(struct cursor file, uint64_t offset, uint64_t size)
{
	cursor_take(&file, offset);
	return cursor_take(&file, size);
}

// What one symbol table says.
struct symbol_summary {
	const Elf64_Sym *main, *program;
	bool has_runtime_entry, has_newlocale, has_secure_getenv;
};

static void symbols_search(struct cursor file, const Elf64_Shdr *table, const Elf64_Shdr *names,
			   struct symbol_summary *summary)
{
	const Elf64_Sym *symbols = part_of(file, table->sh_offset, table->sh_size);
	const char *text = part_of(file, names->sh_offset, names->sh_size);
	if (!symbols || !text || !names->sh_size || text[names->sh_size - 1])
		return;
	for (const Elf64_Sym *symbol = symbols; symbol < symbols + table->sh_size / sizeof(*symbol);
	     symbol++) {
		const char *name = symbol->st_name < names->sh_size ? text + symbol->st_name : "";
		summary->main = strcmp(name, "main") == 0 ? symbol : summary->main;
		summary->program = strcmp(name, "MAIN__") == 0 ? symbol : summary->program;
		summary->has_runtime_entry |= heap_starts_with(name, "_gfortran_set_options");
		if (symbol->st_shndx == SHN_UNDEF) {
			summary->has_newlocale |= strcmp(name, "newlocale") == 0;
			summary->has_secure_getenv |= strcmp(name, "secure_getenv") == 0;
		}
	}
}

// A stripped program with the runtime linked into it shows only that runtime's imports and strings.
static bool has_static_runtime(struct cursor file, const Elf64_Shdr *sections, size_t count,
			       const struct symbol_summary *summary)
{
	static const char variable[] = "GFORTRAN_STDIN_UNIT";
	for (size_t i = 0; summary->has_newlocale && summary->has_secure_getenv && i < count; i++) {
		const void *bytes = part_of(file, sections[i].sh_offset, sections[i].sh_size);
		if (bytes && sections[i].sh_type == SHT_PROGBITS &&
		    (sections[i].sh_flags & (SHF_ALLOC | SHF_WRITE | SHF_EXECINSTR)) == SHF_ALLOC &&
		    memmem(bytes, sections[i].sh_size, variable, sizeof(variable)))
			return true;
	}
	return false;
}

static bool find_function(struct memory *memory, const struct unwind_module *module, uint64_t address,
			  struct cfi_function *function)
{
	return cfi_function_find(memory, &module->cfi, address, function) && function->start == address;
}

// The first calls in main(): two of the runtime's functions, and then MAIN__ unless that is inlined.
struct startup_calls {
	uint64_t return_addresses[STARTUP_CALL_COUNT];
	struct cfi_function callees[STARTUP_CALL_COUNT]; // zero for a shared library's
};

static void find_startup_calls(struct startup_calls *calls, struct memory *memory,
			       const struct unwind_module *module, const struct cfi_function *main)
{
	*calls = (struct startup_calls){};
	uint64_t limit = min_u64(main->end, main->start + MAX_STARTUP_BYTES);
	for (uint64_t end = main->start + 1, count = 0; end <= limit && count < STARTUP_CALL_COUNT; end++) {
		struct arch_call call = arch_call_before(memory, end);
		struct cfi_function callee = {};
		if (call.kind == ARCH_CALL_SLOT ||
		    (call.kind == ARCH_CALL_DIRECT && find_function(memory, module, call.address, &callee))) {
			calls->return_addresses[count] = end;
			calls->callees[count++] = callee;
		}
	}
}

static void locate_main_program(const struct symbol_summary *summary)
{
	struct memory_own own;
	struct unwind_module module;
	struct cfi_function main;
	struct startup_calls calls;
	memory_own_init(&own);
	if (!unwind_space_find(&heap.space, &own.memory, (uint64_t)real_main, &module) ||
	    !find_function(&own.memory, &module, (uint64_t)real_main, &main))
		return;
	find_startup_calls(&calls, &own.memory, &module, &main);
	uint64_t main_bytes = main.end - main.start;
	struct cfi_function program = main;
	if (summary->main && summary->program) {
		program.start = main.start - summary->main->st_value + summary->program->st_value;
		program.end = program.start + summary->program->st_size;
	} else if (!summary->main && calls.callees[2].start &&
		   calls.return_addresses[2] - calls.return_addresses[1] <= MAX_CALL_BYTES &&
		   main.end - calls.return_addresses[2] <= MAX_EPILOGUE_BYTES) {
		program = calls.callees[2];
	}
	// The linker puts a static runtime after the program's own code, and these two near its start.
	uint64_t runtime_start = min_u64(calls.callees[0].start, calls.callees[1].start);
	if (runtime_start) {
		runtime_frame = frame_make(module.id, runtime_start - module.bias);
		runtime_bytes = module.end - runtime_start;
	}
	code_start = program.start;
	code_frame = frame_make(module.id, program.start - module.bias);
	code_bytes = program.end - program.start;
	is_optimized = program.start == main.start || main_bytes < MIN_UNOPTIMIZED_MAIN_BYTES;
}

// MAIN__ is a local symbol, which only the file has.
static void code_find(void)
{
	AUTO_CLOSE int fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC);
	size_t size = (size_t)lseek(fd, 0, SEEK_END);
	void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
	if (bytes == MAP_FAILED)
		return;
	struct cursor file = cursor_over(bytes, size);
	const Elf64_Ehdr *header = bytes;
	const Elf64_Shdr *sections = part_of(file, header->e_shoff, header->e_shnum * sizeof(*sections)),
			 *table = NULL;
	for (size_t i = 0; sections && i < header->e_shnum; i++)
		if (sections[i].sh_link < header->e_shnum &&
		    (sections[i].sh_type == SHT_SYMTAB || (sections[i].sh_type == SHT_DYNSYM && !table)))
			table = &sections[i];
	struct symbol_summary summary = {};
	if (table)
		symbols_search(file, table, &sections[table->sh_link], &summary);
	if (table && table->sh_type == SHT_DYNSYM)
		summary.main = NULL; // it may be exported, and MAIN__ not
	if (summary.has_runtime_entry || (table && table->sh_type == SHT_DYNSYM &&
					  has_static_runtime(file, sections, header->e_shnum, &summary)))
		locate_main_program(&summary);
	munmap(bytes, size);
}

// The frame ends at the return address of the program's last call. If there is none, it had no variables.
static void frame_keep(const uint64_t *top)
{
	const uint64_t *word = top;
	do {
		// Reading past the stack's end would make it grow.
		if ((uint64_t)word % PAGE_BYTES == 0 &&
		    arch_system_call(SYS_msync, (uint64_t)word - PAGE_BYTES, PAGE_BYTES, MS_ASYNC, 0, 0, 0))
			return;
	} while (*--word - code_start - 1 >= code_bytes);
	pointers = heap_own_allocate((uint64_t)(top - word) * sizeof(*word));
	for (; pointers && word < top; word++)
		if (heap_holds(*word))
			pointers[pointer_count++] = *word;
}

static __attribute__((noinline)) int gap_cross(int count, char **arguments, char **environment)
{
	volatile uint64_t gap[GAP_WORDS] = {};
	return real_main(count, arguments, environment) + (int)gap[0];
}

static int fortran_main(int count, char **arguments, char **environment)
{
	int status = gap_cross(count, arguments, environment);
	frame_keep((const uint64_t *)__builtin_frame_address(0) - GAP_WORDS);
	return status;
}

int __libc_start_main(main_function *main, int count, char **arguments, void *init, void *fini,
		      void *loader_fini, void *stack_end)
{
	static void *_Atomic next___libc_start_main;
	int saved_errno = errno;
	real_main = main;
	if (heap_start() && !heap.is_debugged)
		code_find();
	errno = saved_errno;
	return INSIDE_NEXT(__libc_start_main)(code_bytes ? fortran_main : main, count, arguments, init, fini,
					      loader_fini, stack_end);
}

const uint64_t *heap_fortran_pointers(uint64_t *count)
{
	*count = pointer_count;
	return pointers;
}

bool heap_fortran_is_main_optimized(void)
{
	return is_optimized;
}

void heap_fortran_describe_stack(const struct heap_site *site, struct spool_heap_site *record)
{
	for (uint8_t i = 0; is_optimized && i < site->frame_count && !record->fortran_main_depth; i++) {
		if (site->frames[i] - code_frame < code_bytes)
			record->fortran_main_depth = i + 1;
		else if (site->frames[i] - runtime_frame < runtime_bytes)
			record->fortran_runtime_depth = i + 1;
	}
}
