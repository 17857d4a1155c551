// From the kernel's exec to the program's first instruction.
#include <asm/prctl.h>
#include <elf.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "record/translator/resource_limits.h"
#include "record/translator/trace.h"

struct translator translator;
bool translator_traces;

// What the kernel gave this process.
struct arguments {
	char **argv, **envp;
	Elf64_auxv_t *auxv;
	size_t argc, envc;
	const char *name; // of the program, as the caller of exec gave it
	const char *path; // by which to open it
	int fd;		  // what `path` leads to, or -1
	char fd_path[40];
	struct counts_limits limits;
};

static struct arguments arguments;

static uint64_t parse_field(const char **text)
{
	uint64_t number = system_parse_number(text, 10);
	*text += **text == ':';
	return number;
}

// The last variable is the translator's own.
static void arguments_read(const uint64_t *stack, struct arguments *given)
{
	*given = (struct arguments){ .argc = stack[0],
				     .argv = (char **)(stack + 1),
				     .envp = (char **)(stack + 2 + stack[0]) };
	while (given->envp[given->envc])
		given->envc++;
	given->auxv = (Elf64_auxv_t *)(given->envp + given->envc + 1);
	const char *own = given->envc ? given->envp[--given->envc] : "";
	if (strncmp(own, COUNTS_VARIABLE "=", sizeof(COUNTS_VARIABLE)) != 0)
		system_refuse("anything", "this program is a part of `assay count`");
	own += sizeof(COUNTS_VARIABLE);
	for (size_t i = 0; *own && *own != ':' && i + 1 < sizeof(translator.pool_path); i++)
		translator.pool_path[i] = *own++;
	own += *own == ':';
	given->fd = (int)parse_field(&own) - 1;
	given->limits.address_space.rlim_cur = parse_field(&own);
	given->limits.address_space.rlim_max = parse_field(&own);
	given->limits.data.rlim_cur = parse_field(&own);
	given->limits.data.rlim_max = parse_field(&own);
	char digits[SYSTEM_NUMBER_BYTES];
	system_join(given->fd_path, sizeof(given->fd_path), "/proc/self/fd/",
		    system_format_number(digits, (uint32_t)given->fd, 10), NULL);
	given->name = own;
	given->path = given->fd < 0 ? own : given->fd_path;
}

void start_exec_natively(void)
{
	arguments.envp[arguments.envc] = NULL;
	SYS(fcntl, arguments.fd, F_SETFD, FD_CLOEXEC);
	resource_limits_apply(&arguments.limits, LIMITS_SOFT_AND_HARD);
	GUEST_SYS(execve, arguments.path, arguments.argv, arguments.envp);
}

static uint64_t text_push(uint64_t *top, const char *text)
{
	size_t size = strlen(text) + 1;
	return (uint64_t)memcpy((void *)(*top -= size), text, size);
}

static uint64_t auxiliary_value(const Elf64_auxv_t *given, const struct loader_image *program,
				const struct loader_image *interpreter)
{
	enum {
		HAS_FSGSBASE = 2
	};
	switch (given->a_type) {
	case AT_PHDR:
		return program->headers;
	case AT_PHNUM:
		return program->header_count;
	case AT_ENTRY:
		return program->entry;
	case AT_BASE:
		return interpreter->bias;
	case AT_HWCAP2: // GS is taken
		return given->a_un.a_val & ~(uint64_t)HAS_FSGSBASE;
	default:
		return given->a_un.a_val;
	}
}

// Lays out the stack as the kernel does, and returns the stack pointer.
static uint64_t stack_build(const struct arguments *given, const struct loader_program *scripts,
			    const struct loader_image *program, const struct loader_image *interpreter)
{
	size_t dropped = scripts->prefix_count && given->argc,
	       argc = scripts->prefix_count + given->argc - dropped, auxc = 1;
	while (given->auxv[auxc - 1].a_type)
		auxc++;
	size_t word_count = 1 + argc + 1 + given->envc + 1 + 2 * auxc;
	uint64_t *words = system_reserve(word_count * 8), *argv = words + 1, *envp = argv + argc + 1,
		 *auxv = envp + given->envc + 1;
	// Above the vectors, the kernel's stack has the strings, up to the translator's variable and path.
	uint64_t needed = (uint64_t)given->name - (uint64_t)given->argv + (128 << 10),
		 size = (needed + (1 << 17)) & -(UINT64_C(1) << 17);
	uint32_t protection = PROT_READ | PROT_WRITE | (program->has_executable_stack ? PROT_EXEC : 0);
	system_map(STACK_TOP - size, size, (int)protection, MAP_GROWSDOWN);
	space_set_mapping(STACK_TOP - STACK_MAX_BYTES, STACK_MAX_BYTES, protection | RANGE_MAIN_STACK);

	uint64_t top = STACK_TOP - 8, path = text_push(&top, given->name);
	struct prctl_mm_map layout = { .start_code = program->start,
				       .end_code = program->end,
				       .start_data = program->end,
				       .end_data = program->end,
				       .env_end = top };
	for (size_t i = given->envc; i--;)
		envp[i] = text_push(&top, given->envp[i]);
	layout.env_start = layout.arg_end = top;
	for (size_t i = argc; i--;)
		argv[i] = text_push(&top, i < scripts->prefix_count
						  ? scripts->prefix[scripts->prefix_count - 1 - i]
						  : given->argv[i - scripts->prefix_count + dropped]);
	layout.arg_start = top;
	top &= -UINT64_C(16);
	uint64_t platform = text_push(&top, "x86_64"), random = text_push(&top, "same on each run");
	for (size_t i = 0; i < auxc; i++) {
		uint64_t type = auxv[2 * i] = given->auxv[i].a_type;
		auxv[2 * i + 1] = type == AT_EXECFN	? path
				  : type == AT_PLATFORM ? platform
				  : type == AT_RANDOM
					  ? random
					  : auxiliary_value(&given->auxv[i], program, interpreter);
	}
	words[0] = argc;
	layout.start_stack = (top - word_count * 8) & -UINT64_C(16);
	layout.auxv = (__u64 *)auxv;
	layout.auxv_size = (uint32_t)(auxc * sizeof(*given->auxv));
	proc_self_set_layout(&layout);
	return (uint64_t)memcpy((void *)layout.start_stack, words, word_count * 8);
}

static void vdso_note(const struct arguments *given)
{
	for (const Elf64_auxv_t *entry = given->auxv; entry->a_type; entry++) {
		if (entry->a_type != AT_SYSINFO_EHDR)
			continue;
		const Elf64_Ehdr *header = (const void *)entry->a_un.a_val;
		uint64_t size = header->e_shoff + (uint64_t)header->e_shnum * header->e_shentsize;
		space_set_mapping(entry->a_un.a_val, size, PROT_READ | PROT_EXEC);
		modules_add(-1, entry->a_un.a_val, size, 0);
	}
}

// A file that the kernel would refuse, or that must not be counted, can only be the command itself: exec.c
// checks the others. So it is not executed natively.
static void image_load(const char *path, const char *name, enum loader_role role,
		       struct loader_program *program, struct loader_image *image)
{
	const char *refusal = "it, or its interpreter, is missing or is not a program";
	if (loader_open(path, name, program) == 0)
		refusal = program->refusal;
	if (refusal) {
		translator.is_starting = false;
		system_refuse(name, refusal);
	}
	if (role == LOADER_PROGRAM) {
		struct stat status = {};
		SYS(fstat, program->fd, &status);
		system_fd_path(program->fd, translator.program_path);
		translator.program_device = status.st_dev;
		translator.program_inode = status.st_ino;
	}
	if (!loader_map(program->fd, role, image))
		system_refuse(name, "it is damaged, or it needs addresses that the translator occupies");
	SYS(close, program->fd);
}

void translator_main(const uint64_t *stack)
{
	// Zydis reads its stack canary through FS, which the program has yet to set.
	static uint64_t first_tls[16];
	static struct loader_program program, loader;
	static struct loader_image image, interpreter;
	arguments_read(stack, &arguments);
	translator.is_starting = true;
	translator.read_implies_exec = SYS(personality, UINT32_MAX) & READ_IMPLIES_EXEC;
	resource_limits_lift();
	areas_open_pool(arguments.name);
	SYS(arch_prctl, ARCH_SET_FS, first_tls);
	const char *name = arguments.name;
	for (const char *at = name; *at; at++)
		name = *at == '/' ? at + 1 : name;
	SYS(prctl, PR_SET_NAME, name);

	decode_init();
	cache_init();
	collect_init();
	system_lock();
	image_load(arguments.path, arguments.name, LOADER_PROGRAM, &program, &image);
	if (*image.interpreter)
		image_load(image.interpreter, image.interpreter, LOADER_INTERPRETER, &loader, &interpreter);
	vdso_note(&arguments);
	uint64_t stack_pointer = stack_build(&arguments, &program, &image, &interpreter);
	struct thread *thread = threads_create();
	if (!thread)
		system_refuse(arguments.name, TOO_MANY_THREADS);
	translator.is_starting = false;
	SYS(close, arguments.fd);
	thread->group = &thread->own_group;
	thread->group->limits = arguments.limits;
	thread->regs[RSP] = stack_pointer;
	thread->flags = INITIAL_FLAGS;
	trace_mapping(thread, STACK_TOP - STACK_MAX_BYTES, STACK_MAX_BYTES, TRACE_MAPS_STACK);
	cache_enter(thread, interpreter.entry ?: image.entry, ARRIVE_BY_JUMP);
	system_unlock();
	threads_begin(thread, true);
}
