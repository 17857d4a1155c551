#include "unit.h"

#include <sys/mman.h>

#include "arch/instruction.h"
#include "symbols/module.h"
#include "symbols/names.h"

static void names_are_as_people_wrote_them(void **state)
{
	static const char *const pairs[][2] = {
		{ "_ZN7physics4Grid4stepEi", "physics::Grid::step(int)" },
		{ "_ZN7physics4Grid4stepEi.isra.0.cold", "physics::Grid::step(int)" },
		{ "_Z4workv._omp_fn.1", "work()._omp_fn.1" },
		{ "__heat_MOD_smooth", "heat::smooth" },
		{ "heat_mp_smooth_", "heat::smooth" },
		{ "_QMheatPsmooth", "heat::smooth" },
		{ "s_mp_add", "s_mp_add" },
		{ "__memset_avx2_unaligned_erms", "memset" },
		{ "__sin_fma", "sin" },
		{ "memcpy@@GLIBC_2.14", "memcpy" },
		{ ".omp_outlined..3", ".omp_outlined..3" },
		{ "_Zbroken", "_Zbroken" },
	};
	for (size_t i = 0; i < COUNT_OF(pairs); i++) {
		g_autofree char *name = names_readable(pairs[i][0]);
		assert_string_equal(name, pairs[i][1]);
	}
}

static void instructions_have_their_classes(void **state)
{
	static const struct {
		const char *code, *text;
		enum instruction_class class;
		unsigned bits;
	} cases[] = {
		{ "\xf2\x0f\x58\xc1", "addsd xmm0, xmm1", CLASS_SCALAR_FLOAT, 0 },
		{ "\x66\x0f\x58\xc1", "addpd xmm0, xmm1", CLASS_VECTOR_FLOAT, 128 },
		{ "\xc4\xe2\xf5\xb8\xc2", "vfmadd231pd ymm0, ymm1, ymm2", CLASS_VECTOR_FLOAT, 256 },
		{ "\xc4\xe2\xf1\xb9\xc2", "vfmadd231sd xmm0, xmm1, xmm2", CLASS_SCALAR_FLOAT, 0 },
		{ "\x62\xf1\x74\x48\x59\xc2", "vmulps zmm0, zmm1, zmm2", CLASS_VECTOR_FLOAT, 512 },
		{ "\x62\xf1\x75\x48\xfe\xc2", "vpaddd zmm0, zmm1, zmm2", CLASS_VECTOR_INTEGER, 512 },
		{ "\x66\x0f\x38\x3d\xc1", "pmaxsd xmm0, xmm1", CLASS_VECTOR_INTEGER, 128 },
		{ "\x66\x0f\xef\xc0", "pxor xmm0, xmm0", CLASS_SCALAR_FLOAT, 0 },
		{ "\xc5\xfd\x10\x07", "vmovupd ymm0, [rdi]", CLASS_MEMORY, 256 },
		{ "\xd8\xc1", "fadd st0, st1", CLASS_SCALAR_FLOAT, 0 },
		{ "\x48\x0f\xaf\xc7", "imul rax, rdi", CLASS_SCALAR_INTEGER, 0 },
		{ "\x48\x8b\x07", "mov rax, [rdi]", CLASS_MEMORY, 0 },
		{ "\xf3\xaa", "rep stosb", CLASS_MEMORY, 0 },
		{ "\x75\x02", "jnz 0x4", CLASS_BRANCH, 0 },
	};
	for (size_t i = 0; i < COUNT_OF(cases); i++) {
		struct arch_instruction decoded;
		const uint8_t *code = (const uint8_t *)cases[i].code;
		assert_true(arch_instruction_decode(code, strlen(cases[i].code), 0, &decoded));
		if (decoded.class != cases[i].class || decoded.vector_bits != cases[i].bits)
			fail_msg("%s: class %d, %d bits", cases[i].text, decoded.class, decoded.vector_bits);
	}
}

// Looks up addresses all over a module. Returns how many have a line.
static size_t module_search(int fd, GRand *random)
{
	struct symbols_module module;
	struct lines_frame frames[LINES_MAX_FRAMES];
	struct symbol symbol;
	size_t found = 0;
	symbols_module_init(&module, "/damaged.so", fd, NULL, 0);
	for (int i = 0; module.state == SYMBOLS_OPEN && i < 200; i++) {
		uint64_t address = below(random, 0x8000);
		if (symbol_table_find(&module.table, address, &symbol))
			assert_in_range(address, symbol.start, symbol.end);
		found += symbols_module_frames(&module, address, frames) > 0;
		symbol_table_export(&module.table, "sigaction");
	}
	symbols_module_deinit(&module);
	return found;
}

static void a_damaged_library_is_survived(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	g_autofree char *original = NULL;
	size_t size;
	assert_true(g_file_get_contents(SAMPLER_PATH, &original, &size, NULL));
	for (int round = 0; round < 300; round++) {
		g_autofree uint8_t *bytes = g_memdup2(original, size);
		size_t part = round % 3 ? 4096 : size; // the headers are at the two ends
		if (round)
			bytes_damage(random, round % 3 == 1 ? bytes + size - part : bytes, part);
		AUTO_CLOSE int fd = memfd_create("library", 0);
		assert_int_equal(write(fd, bytes, size), size);
		assert_true(module_search(fd, random) || round);
	}
}

UNIT_MAIN(TEST(names_are_as_people_wrote_them), TEST(instructions_have_their_classes),
	  TEST(a_damaged_library_is_survived))
