// The targets whose input is binary: call frame information, a spool, a library, and a core file.
#include <dwarf.h>
#include <sys/procfs.h>
#include <sys/user.h>

#include "base/activity.h"
#include "debug/stacks.h"
#include "fuzz.h"
#include "merge/merge.h"
#include "profile/combine.h"
#include "profile/store.h"
#include "spool/heap.h"
#include "spool/mpi.h"
#include "spool/stamp.h"
#include "symbols/elf_file.h"
#include "unwind/cfi.h"

#define IMAGE_AT 0x10000
#define MOST_ADDRESSES 24

#define APPEND(bytes, ...) g_string_append_len(bytes, (const char *)&(__VA_ARGS__), sizeof(__VA_ARGS__))

// Each view is a block of its own, which the next one frees, so that ASan sees any read outside it.
struct image {
	struct memory memory;
	const char *bytes;
	size_t size;
	void *viewed;
};

static const void *image_view(struct memory *memory, uint64_t address, size_t size)
{
	struct image *image = (struct image *)memory;
	uint64_t offset = address - IMAGE_AT;
	g_clear_pointer(&image->viewed, g_free);
	if (offset < image->size && size <= image->size - offset)
		image->viewed = g_memdup2(image->bytes + offset, size);
	return image->viewed;
}

static void function_unwind(struct memory *memory, const struct cfi_index *index, uint64_t address)
{
	struct cfi_function function;
	if (!cfi_function_find(memory, index, address, &function))
		return;
	FUZZ_CHECK(function.start <= address && address < function.end);
	for (uint64_t at = address; at < function.end && at - address < MOST_ADDRESSES; at += 4) {
		struct cfi_row row;
		struct arch_regs regs = { .known = ARCH_REGS_ALL };
		for (size_t i = 0; i < COUNT_OF(regs.value); i++)
			regs.value[i] = IMAGE_AT + i;
		if (cfi_row_find(memory, &function, at, &row))
			cfi_row_apply(memory, &row, &regs);
	}
}

// The input is `.eh_frame_hdr` with one entry, and then `.eh_frame`. It is the stack too.
void eh_frame_run(const char *bytes, size_t size)
{
	enum {
		HEADER_BYTES = 20
	};
	struct image image = { { image_view }, bytes, size };
	size_t frame_size = excess_u64(size, HEADER_BYTES);
	g_autofree struct cfi_entry *entries =
		g_new(struct cfi_entry, frame_size / CFI_MIN_DESCRIPTION_BYTES);
	struct cfi_index index = { IMAGE_AT + HEADER_BYTES, entries };
	index.entry_count = cfi_index_build(&image.memory, index.base, frame_size, entries);
	g_assert(index.entry_count <= frame_size / CFI_MIN_DESCRIPTION_BYTES);
	for (size_t i = 0; i < index.entry_count; i++) {
		uint64_t address = index.base + (uint64_t)(int64_t)entries[i].function;
		function_unwind(&image.memory, &index, address);
		function_unwind(&image.memory, &(struct cfi_index){ IMAGE_AT }, address);
	}
	g_free(image.viewed);
}

void eh_frame_cases(GPtrArray *cases)
{
	// clang-format off
	static const uint8_t header[] = { 1, 0x1b, 3, 0x3b, 16, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0, 0, 52, 0, 0, 0 },
		common[] = { 28, 0, 0, 0, 0, 0, 0, 0, 1, 'z', 'P', 'L', 'R', 'S', 0, 1, 0x78, 16, 7, 0x9b, 1, 2, 3, 4, 0x1b, 0x1b,
			     DW_CFA_def_cfa, 7, 8, DW_CFA_offset | 16, 1, DW_CFA_nop },
		description[] = { 72, 0, 0, 0, 36, 0, 0, 0, 0, 16, 0, 0, 64, 0, 0, 0, 0,
			DW_CFA_def_cfa_offset, 16, DW_CFA_offset | 6, 2, DW_CFA_advance_loc | 4, DW_CFA_remember_state,
			DW_CFA_def_cfa_register, 6, DW_CFA_register, 3, 4, DW_CFA_val_offset_sf, 5, 0x7f, DW_CFA_advance_loc1, 4,
			DW_CFA_restore_state, DW_CFA_restore | 6, DW_CFA_GNU_args_size, 8, DW_CFA_advance_loc2, 4, 0,
			DW_CFA_def_cfa_expression, 11, DW_OP_breg7, 8, DW_OP_breg16, 0, DW_OP_lit15, DW_OP_and, DW_OP_lit11, DW_OP_ge,
			DW_OP_lit3, DW_OP_shl, DW_OP_plus,
			DW_CFA_expression, 3, 7, DW_OP_dup, DW_OP_deref, DW_OP_drop, DW_OP_const2s, 0xff, 0xff, DW_OP_minus,
			DW_CFA_val_expression, 12, 2, DW_OP_plus_uconst, 9, DW_CFA_undefined, 2, DW_CFA_same_value, 1,
			DW_CFA_nop, DW_CFA_nop, DW_CFA_nop, DW_CFA_nop };
	// clang-format on
	GString *bytes = g_string_new(NULL);
	APPEND(bytes, header);
	APPEND(bytes, common);
	APPEND(bytes, description);
	g_ptr_array_add(cases, bytes);
}

// Where the small library that the cases name has its code.
static Elf64_Phdr code_segment(void)
{
	struct elf_file file;
	FUZZ_CHECK(elf_file_init_path(&file, SMALL_LIBRARY_PATH));
	const Elf64_Phdr *segment = file.segments;
	while (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X))
		segment++;
	Elf64_Phdr code = *segment;
	elf_file_deinit(&file);
	return code;
}

// A spool is merged alone or as two ranks, by its size. Whatever it holds, the profile must open.
void spool_run(const char *bytes, size_t size)
{
	struct merge_input inputs[2];
	bool is_job = size / 8 % 2;
	for (uint32_t i = 0; i < COUNT_OF(inputs); i++)
		inputs[i] = (struct merge_input){ { .pieces = { cursor_over(bytes, size) } },
						  is_job ? i : PROFILE_NONE };
	struct profile merged, job, back;
	profile_init(&merged);
	profile_init(&job);
	profile_init(&back);
	merge_spools(&merged, inputs, 1U + is_job, is_job ? 2 : 0, NULL);
	if (is_job) {
		struct profile_combination combination;
		profile_combination_init(&combination, &job);
		profile_combination_add(&combination, &merged);
		profile_combination_finish(&combination);
	}
	g_autoptr(GBytes) saved = profile_serialize(is_job ? &job : &merged);
	struct error err;
	if (!profile_deserialize(&back, g_bytes_get_data(saved, NULL), g_bytes_get_size(saved), &err))
		g_error("%s", err.text);
	views_run_saved(&back, false);
	profile_deinit(&back);
	profile_deinit(&job);
	profile_deinit(&merged);
}

static uint64_t now_ns;

// `tail` follows the first `size` bytes of the record.
static void record_add(GString *spool, enum spool_type type, uint32_t tid, void *record, size_t size,
		       const void *tail, size_t tail_size)
{
	*(struct spool_record *)record = spool_head(type, size + tail_size, tid, now_ns += NS_PER_MS);
	g_string_append_len(spool, record, (gssize)size);
	g_string_append_len(spool, tail, (gssize)tail_size);
	g_string_append_len(spool, "\0\0\0\0\0\0\0", (gssize)(-spool->len % 8));
}

#define RECORD(type, name, tid, ...) \
	record_add(spool, SPOOL_##type, tid, &(struct spool_##name){ __VA_ARGS__ }, \
		   sizeof(struct spool_##name), NULL, 0)
#define RECORD_WITH(type, name, tid, last, tail, ...) \
	record_add(spool, SPOOL_##type, tid, &(struct spool_##name){ __VA_ARGS__ }, \
		   offsetof(struct spool_##name, last), tail, sizeof(tail))

static void add_module_record(GString *spool, const char *path)
{
	struct spool_module record = { .id = 1 };
	struct stat status;
	FUZZ_CHECK(stat(path, &status) == 0);
	stamp_put(&record, &status);
	record_add(spool, SPOOL_MODULE, 1, &record, offsetof(struct spool_module, path), path,
		   strlen(path) + 1);
}

static void heap_records_add(GString *spool, const uint8_t *frames)
{
	uint8_t stack[16];
	memcpy(stack, frames, sizeof(stack));
	RECORD_WITH(FACT, text, 0, text, "kind\0heap");
	RECORD_WITH(HEAP_PROCESS, heap_process, 1, path, "/srv/app", .is_first = true);
	RECORD_WITH(HEAP_ERROR, heap_error, 2, stack, stack, .count = 1, .block_bytes = 9, .offset = 9,
		    .allocated_at = offsetof(struct spool_heap_error, stack), .has_block = true,
		    .function = "memset");
	RECORD_WITH(HEAP_SITE, heap_site, 1, stack, stack, .allocations = 2, .allocated_bytes = 50,
		    .peak_bytes = 9, .lost_blocks = { 1, 1 }, .lost_bytes = { 9, 9 });
	RECORD(HEAP_USE, heap_use, 1, .bytes = 9, .highest_bytes = 50);
	RECORD_WITH(HEAP_PROCESS, heap_process, 1, path, "/srv/app", .peak_bytes = 50,
		    .state = HEAP_FINISHED);
	RECORD_WITH(HEAP_EXEC, heap_exec, 1, path, "/srv/next", .drops_checker = true);
}

static void sampled_records_add(GString *spool, const uint8_t *frames, uint64_t site)
{
	uint8_t stack[16], rows[] = { 1, 3, 50, 0, 2, 3, 40, 40, 3, 3, 40, 0, 0 };
	struct spool_hit hits[] = { { site, 1000, 90, 1 } };
	memcpy(stack, frames, sizeof(stack));
	RECORD_WITH(FACT, text, 0, text, "events\0cycles " SPOOL_LOADS_EVENT);
	RECORD_WITH(FACT, text, 0, text,
		    "tick_ns\0"
		    "4000000");
	for (uint32_t activity = 0; activity < ACTIVITY_COUNT; activity++)
		RECORD_WITH(SAMPLE, sample, 1 + activity % 2, stack, stack, .weight_ns = NS_PER_MS,
			    .count = 1, .activity = (uint8_t)activity);
	for (uint64_t event = 0; event < 2; event++)
		RECORD_WITH(HITS, hits, 1, hits, hits, .event = event);
	for (uint32_t subject = 0; subject < MPI_SUBJECT_COUNT; subject++)
		RECORD(MPI_COUNTER, mpi_counter, 1, .site_frame = site, .id = subject, .key = 1,
		       .function = MPI_FUNCTION_Send, .subject = (uint8_t)subject);
	RECORD_WITH(MPI_TOTALS, mpi_totals, 1, rows, rows, .is_baseline = false);
	RECORD(OWN_READ, own_read, 1, .bytes = 10);
	RECORD_WITH(CRASH, crash, 2, stack, stack, .depth = 2, .stack_limit_bytes = 4096,
		    .largest_frame = site, .signal = SIGSEGV, .is_fault = true);
}

void spool_cases(GPtrArray *cases)
{
	static union spool_buffer buffer;
	static struct stack stack = { 2, true };
	stack.frames[0] = frame_make(1, code_segment().p_vaddr + 40);
	stack.frames[1] = stack.frames[0] + 200;
	spool_stack_put(&buffer, buffer.sample.stack, &stack, SPOOL_SAMPLE, 0, 0);
	for (int kind = 0; kind < 4; kind++) {
		GString *spool = g_string_new(NULL);
		now_ns = NS_PER_S;
		RECORD(WINDOW, window, 0, .start_ns = now_ns, .stop_ns = UINT64_MAX,
		       .epoch_ns = 9 * NS_PER_S);
		RECORD_WITH(NOTE, text, 0, text, "A note.");
		add_module_record(spool, SMALL_LIBRARY_PATH);
		for (uint32_t tid = 1; tid <= 2; tid++) {
			RECORD(THREAD, thread, tid, .pid = 1, .creator_tid = tid - 1,
			       .entry_frame = stack.frames[1]);
			RECORD(USAGE, usage, tid, .usage = { .name = "app" });
			RECORD_WITH(CPUS, text, tid, text, "0-3");
		}
		if (kind / 2)
			heap_records_add(spool, buffer.sample.stack);
		else
			sampled_records_add(spool, buffer.sample.stack, stack.frames[1]);
		for (uint32_t tid = 2; tid; tid--)
			RECORD(USAGE, usage, tid, .usage = { .cpu_ns = 9 * NS_PER_MS, .waits = 2 },
			       .is_last = true);
		RECORD(END, end, 1, .signal = kind / 2 ? 0 : SIGSEGV);
		g_ptr_array_add(cases, g_string_append_len(spool, "\0\0\0\0\0\0\0", kind % 2 * 8));
	}
}

void elf_cases(GPtrArray *cases)
{
	g_autofree char *library = NULL;
	size_t size;
	FUZZ_CHECK(g_file_get_contents(SMALL_LIBRARY_PATH, &library, &size, NULL));
	g_ptr_array_add(cases, g_string_new_len(library, (gssize)size));
	// Again, with sections that only claim to be compressed.
	const Elf64_Ehdr *header = (const void *)library;
	for (size_t i = 0; i < header->e_shnum; i++) {
		Elf64_Shdr *section = (Elf64_Shdr *)(library + header->e_shoff) + i;
		section->sh_flags |=
			section->sh_type == SHT_PROGBITS && !section->sh_addr ? SHF_COMPRESSED : 0;
	}
	g_ptr_array_add(cases, g_string_new_len(library, (gssize)size));
}

// Samples all over its code make the merge read a library's symbols, lines and instructions.
void elf_run(const char *bytes, size_t size)
{
	static union spool_buffer buffer;
	static struct stack stack = { 2, true };
	g_autoptr(GString) spool = g_string_new(NULL);
	char path[32] = "";
	g_strlcpy(path, fuzz_file(bytes, size), sizeof(path));
	RECORD(WINDOW, window, 0, .stop_ns = UINT64_MAX);
	add_module_record(spool, path);
	RECORD(THREAD, thread, 1, .pid = 1);
	Elf64_Phdr code = code_segment();
	for (uint64_t at = 0; at < code.p_filesz; at += code.p_filesz / MOST_ADDRESSES) {
		stack.frames[1] = stack.frames[0] = frame_make(1, code.p_vaddr + at);
		buffer.sample = (struct spool_sample){ .weight_ns = NS_PER_MS, .count = 1 };
		spool_stack_put(&buffer, buffer.sample.stack, &stack, SPOOL_SAMPLE, 1, now_ns += NS_PER_MS);
		g_string_append_len(spool, (const char *)&buffer, buffer.head.size);
	}
	struct profile profile;
	profile_init(&profile);
	merge_spools(
		&profile,
		&(struct merge_input){ { .pieces = { cursor_over(spool->str, spool->len) } }, PROFILE_NONE },
		1, 0, NULL);
	FUZZ_CHECK(profile.nodes.count > 1);
	profile_deinit(&profile);
}

void core_file_run(const char *bytes, size_t size)
{
	struct error err;
	json_auto_t *report =
		stacks_read_cores((char *[]){ (char *)fuzz_file(bytes, size), NULL }, false, &err);
	if (report)
		stacks_print(&(struct page){ .file = stderr, .width = 80 }, report);
}

static void note_add(GString *notes, uint32_t type, const void *bytes, size_t size)
{
	APPEND(notes, (Elf64_Nhdr){ sizeof("CORE"), (uint32_t)size, type });
	g_string_append_len(notes, "CORE\0\0\0", 8);
	g_string_append_len(notes, bytes, (gssize)size);
	g_string_append_len(notes, "\0\0\0", (gssize)(-size % 4));
}

// One thread in the small library, whose first page is dumped, with a stack that ends in an environment.
void core_file_cases(GPtrArray *cases)
{
	enum {
		LIBRARY_AT = 0x400000,
		STACK_AT = 0x800000,
		STACK_WORDS = 64,
		HEAD_BYTES = 1024
	};
	static const char strings[] = "\0PMI_RANK=1\0PMI_SIZE=2\0app";
	Elf64_Phdr code = code_segment();
	uint64_t pc = LIBRARY_AT + code.p_vaddr + 40;
	struct user_regs_struct regs = { .rip = pc, .rsp = STACK_AT, .rbp = STACK_AT + 64 };
	prstatus_t thread = { .pr_cursig = SIGABRT, .pr_pid = 7 };
	memcpy(thread.pr_reg, &regs, sizeof(regs));
	struct {
		uint64_t count, page_bytes, rows[2][3];
		char paths[2 * sizeof(SMALL_LIBRARY_PATH)];
	} files = { 2,
		    PAGE_BYTES,
		    { { LIBRARY_AT, LIBRARY_AT + code.p_vaddr, 0 },
		      { LIBRARY_AT + code.p_vaddr, LIBRARY_AT + 8 * PAGE_BYTES,
			code.p_offset / PAGE_BYTES } },
		    SMALL_LIBRARY_PATH "\0" SMALL_LIBRARY_PATH };
	uint64_t stack_bytes = 8 * STACK_WORDS + sizeof(strings),
		 vector[] = { AT_EXECFN, STACK_AT + stack_bytes - sizeof("app"), AT_SYSINFO_EHDR, 1 };
	g_autoptr(GString) notes = g_string_new(NULL);
	note_add(notes, NT_PRSTATUS, &thread, sizeof(thread));
	note_add(notes, NT_PRPSINFO, &(prpsinfo_t){ .pr_pid = 7, .pr_fname = "app" }, sizeof(prpsinfo_t));
	note_add(notes, NT_AUXV, vector, sizeof(vector));
	note_add(notes, NT_FILE, &files, sizeof(files));

	GString *core = g_string_new(NULL);
	uint64_t at = sizeof(Elf64_Ehdr) + 3 * sizeof(Elf64_Phdr);
	APPEND(core,
	       (Elf64_Ehdr){ ELFMAG "\2\1\1", ET_CORE, EM_X86_64, EV_CURRENT, .e_phoff = sizeof(Elf64_Ehdr),
			     .e_ehsize = sizeof(Elf64_Ehdr), sizeof(Elf64_Phdr), 3 });
	APPEND(core, (Elf64_Phdr){ PT_NOTE, 0, at, .p_filesz = notes->len });
	APPEND(core, (Elf64_Phdr){ PT_LOAD, PF_R, at += notes->len, LIBRARY_AT, .p_filesz = HEAD_BYTES });
	APPEND(core, (Elf64_Phdr){ PT_LOAD, PF_R, at + HEAD_BYTES, STACK_AT, .p_filesz = stack_bytes });
	g_autofree char *library = NULL;
	FUZZ_CHECK(g_file_get_contents(SMALL_LIBRARY_PATH, &library, NULL, NULL));
	g_string_append_len(core, notes->str, (gssize)notes->len);
	g_string_append_len(core, library, HEAD_BYTES);
	for (uint64_t i = 0; i < STACK_WORDS; i++)
		APPEND(core, (uint64_t){ i % 2 ? pc + 7 * i : STACK_AT + 8 * i + 32 });
	g_ptr_array_add(cases, APPEND(core, strings));
}
