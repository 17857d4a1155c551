#include "unit.h"

#include <execinfo.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "spool/record.h"
#include "unwind/unwind.h"

static struct unwind_space space = { .maps_path = "/proc/self/maps" };
static struct stack stack;
static uint64_t biases[UNWIND_MAX_MODULES];

static void module_found(struct unwind_module *module, const struct unwind_module_name *name,
			 struct memory *memory, void *owner)
{
	static uint32_t count;
	module->id = ++count;
	biases[count % UNWIND_MAX_MODULES] = module->bias;
}

static void walk(const struct arch_regs *regs)
{
	struct memory_own own;
	struct unwind_summary summary;
	memory_own_init(&own);
	space.module_found = module_found;
	unwind_stack(&space, &own.memory, regs, &stack, &summary);
}

// libgcc's unwinder, through backtrace(), is the independent answer.
static __attribute__((noinline)) void compare(void)
{
	void *expected[256];
	int count = backtrace(expected, COUNT_OF(expected));
	ucontext_t context;
	struct arch_regs regs;
	getcontext(&context);
	arch_regs_from_context(&regs, &context);
	walk(&regs);
	assert_true(stack.is_complete);
	assert_in_range(count, stack.count, stack.count + 1); // ASan adds a frame of its own
	for (uint32_t i = 1; i < stack.count; i++) {
		uint64_t frame = stack.frames[stack.count - i];
		assert_int_equal(biases[frame_module_id(frame)] + frame_address(frame) + 1,
				 (uintptr_t)expected[(uint32_t)count - i]);
	}
}

static __attribute__((noinline)) void descend(GRand *random, unsigned depth)
{
	char room[1 + below(random, 20000)];
	memset(room, 0, sizeof(room));
	if (depth)
		descend(random, depth - 1);
	else
		compare();
	__asm__ volatile("" : : "r"(room) : "memory");
}

static void stacks_equal_libgccs(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	for (int round = 0; round < 50; round++)
		descend(random, below(random, 40));
}

static void any_registers_are_survived(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	// Mapped, with a closed page after it, since ASan would stop a scan that left an array.
	uint64_t *garbage = mmap(NULL, 3 * PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_int_equal(mprotect(garbage, 2 * PAGE_BYTES, PROT_READ | PROT_WRITE), 0);
	for (int round = 0; round < 500; round++) {
		struct arch_regs regs = { .known = ARCH_REGS_ALL };
		uint64_t kinds[] = { (uintptr_t)walk, (uintptr_t)garbage, (uintptr_t)getcontext, 0 };
		for (size_t i = 0; i < 256; i++)
			garbage[i] = kinds[below(random, 4)] + below(random, 2048);
		memcpy(regs.value, garbage, sizeof(regs.value));
		regs.value[ARCH_REG_SP] = round % 10 ? (uintptr_t)garbage : below(random, 1 << 20);
		walk(&regs);
		assert_in_range(stack.count, 1, STACK_MAX_FRAMES);
	}
}

static void stacks_survive_the_spool(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	static union spool_buffer buffer;
	static struct stack back;
	for (int round = 0; round < 200; round++) {
		stack.count = below(random, STACK_MAX_FRAMES + 1);
		stack.is_complete = round % 2;
		for (uint32_t i = 0; i < stack.count; i++)
			stack.frames[i] = i && below(random, 4) == 0
						  ? stack.frames[i - 1]
						  : frame_make(1 + below(random, 5), g_rand_int(random));
		spool_stack_put(&buffer, buffer.sample.stack, &stack, SPOOL_SAMPLE, 1, 2);
		assert_true(spool_stack_get(&buffer.head, buffer.sample.stack, &back));
		assert_true(back.count == stack.count && back.is_complete == stack.is_complete);
		assert_memory_equal(back.frames, stack.frames, stack.count * sizeof(*stack.frames));
	}
}

UNIT_MAIN(TEST(stacks_equal_libgccs), TEST(any_registers_are_survived), TEST(stacks_survive_the_spool))
