// Programs whose memory a recorder must not read or use without care. Each mode exits with 0 natively.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "work.h"

#define PAGE 4096

extern char __executable_start[];

// Position-independent and within one page, so that it runs from any mapping of that page.
static KEEP __attribute__((aligned(256))) void *spin_and_allocate(void *(*allocate)(size_t))
{
	for (unsigned i = 0; i < 200000000; i++)
		__asm__ volatile("" : "+r"(i));
	void *block = allocate(8);
	NO_TAIL_CALL();
	return block;
}

// The headers locate this mapping's frame information in the inaccessible reservation around it.
static void remapped_code(void)
{
	size_t offset = (size_t)((char *)spin_and_allocate - __executable_start);
	char *reservation = mmap(NULL, 1 << 24, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *copy = mmap(reservation + (1 << 23), PAGE, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED,
			  open("/proc/self/exe", O_RDONLY), (off_t)(offset / PAGE * PAGE));
	CHECK(copy != MAP_FAILED);
	free(((typeof(spin_and_allocate) *)(copy + offset % PAGE))(malloc));
}

static int find_frame_information(struct dl_phdr_info *module, size_t, void *page)
{
	for (int i = 0; i < module->dlpi_phnum; i++)
		if (module->dlpi_phdr[i].p_type == PT_GNU_EH_FRAME)
			*(uintptr_t *)page = (module->dlpi_addr + module->dlpi_phdr[i].p_vaddr) / PAGE * PAGE;
	return 1;
}

static void *frame_page;
static atomic_int is_done;

static void *toggle_protection(void *)
{
	while (!is_done) {
		mprotect(frame_page, PAGE, PROT_NONE);
		mprotect(frame_page, PAGE, PROT_READ);
	}
	return NULL;
}

// That page also holds the program's constants, so nothing here may use one meanwhile.
static void protected_frame_information(void)
{
	pthread_t thread;
	dl_iterate_phdr(find_frame_information, &frame_page);
	CHECK(mprotect(frame_page, PAGE, PROT_NONE) == 0);
	free(spin_and_allocate(malloc));
	pthread_create(&thread, NULL, toggle_protection, NULL);
	free(spin_and_allocate(malloc));
	is_done = 1;
	pthread_join(thread, NULL);
}

// Runs code from a copy of this program, whose file has lost everything after that code.
static void truncated_file(void)
{
	size_t offset = (size_t)((char *)spin_and_allocate - __executable_start);
	static char image[1 << 20];
	ssize_t size = read(open("/proc/self/exe", O_RDONLY), image, sizeof(image));
	int fd = open("copy", O_RDWR | O_CREAT | O_TRUNC, 0700);
	CHECK(write(fd, image, (size_t)size) == size);
	char *copy = mmap(NULL, (size_t)size, PROT_READ, MAP_PRIVATE, fd, 0);
	CHECK(mprotect(copy + offset / PAGE * PAGE, PAGE, PROT_READ | PROT_EXEC) == 0);
	CHECK(ftruncate(fd, (off_t)((offset / PAGE + 1) * PAGE)) == 0);
	free(((typeof(spin_and_allocate) *)(copy + offset))(malloc));
}

static char *map_guarded_stack(size_t size)
{
	char *memory = mmap(NULL, PAGE + size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(mprotect(memory, PAGE, PROT_NONE) == 0);
	return memory + PAGE;
}

static void *spin_in_guard_page(void *guard_page)
{
	unsigned long count = 200000000;
	__asm__ volatile("xchg %1, %%rsp; 1: dec %0; jnz 1b; xchg %1, %%rsp" : "+r"(count), "+r"(guard_page));
	return NULL;
}

// The stack pointer is in an inaccessible page of the thread's own stack.
static void wild_stack_pointer(void)
{
	enum {
		STACK_BYTES = 1 << 18
	};
	char *stack = map_guarded_stack(STACK_BYTES) - PAGE;
	pthread_attr_t attributes;
	pthread_t thread;
	pthread_attr_init(&attributes);
	pthread_attr_setstack(&attributes, stack, STACK_BYTES);
	CHECK(pthread_create(&thread, &attributes, spin_in_guard_page, stack + 64) == 0);
	pthread_join(thread, NULL);
}

static char *handler_frame;

static void work_in_handler(int)
{
	handler_frame = __builtin_frame_address(0);
	for (unsigned i = 0; i < 200000000; i++)
		__asm__ volatile("" : "+r"(i));
}

static void small_signal_stack(void)
{
	stack_t stack = { .ss_sp = map_guarded_stack(8192), .ss_size = 8192 }, seen;
	struct sigaction action = { .sa_handler = work_in_handler, .sa_flags = SA_ONSTACK }, seen_action;
	CHECK(sigaction(SIGUSR1, &action, NULL) == 0 && sigaltstack(&stack, NULL) == 0 &&
	      sigaction(SIGUSR2, &action, NULL) == 0);
	raise(SIGUSR1);
	raise(SIGUSR2);
	CHECK((size_t)(handler_frame - (char *)stack.ss_sp) < stack.ss_size);
	CHECK(sigaction(SIGUSR2, NULL, &seen_action) == 0 &&
	      memcmp(&seen_action.sa_mask, &action.sa_mask, 8) == 0);
	// No signal frame fits in this one, and natively no signal comes.
	stack = (stack_t){ .ss_sp = map_guarded_stack(2048), .ss_size = 2048 };
	CHECK(sigaltstack(&stack, NULL) == 0);
	BURN(0.05);
	CHECK(sigaltstack(NULL, &seen) == 0 && seen.ss_sp == stack.ss_sp && seen.ss_size == stack.ss_size);
}

static void exit_at_once(void)
{
	exit(0);
}

static void exit_on_small_stack(void)
{
	ucontext_t context;
	getcontext(&context);
	context.uc_stack = (stack_t){ .ss_sp = map_guarded_stack(PAGE), .ss_size = PAGE };
	makecontext(&context, exit_at_once, 0);
	setcontext(&context);
}

// Without the privilege, the kernel refuses if the whole address space is larger than the limit.
static void locked_memory(void)
{
	CHECK(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){ 6 << 20, 6 << 20 }) == 0);
	CHECK(geteuid() || setuid(65534) == 0);
	unsigned char is_resident;
	char *page = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(mlockall(MCL_CURRENT | MCL_FUTURE) == 0);
	CHECK(mincore(page, PAGE, &is_resident) == 0 && is_resident & 1);
	BURN(0.05);
	CHECK(munlockall() == 0 &&
	      mmap(NULL, 8 << 20, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
	CHECK(mlockall(MCL_CURRENT) != 0 && errno == ENOMEM);
}

// A tracer sees every signal of its child: here only the SIGTRAP of the exec.
static void traced_child(void)
{
	pid_t child = fork();
	if (!child) {
		CHECK(ptrace(PTRACE_TRACEME, 0, NULL, NULL) == 0);
		BURN(0.05);
		execl("/proc/self/exe", "address_space", "remapped_code", NULL);
	}
	int status;
	CHECK(waitpid(child, &status, 0) == child && WIFSTOPPED(status) && WSTOPSIG(status) == SIGTRAP);
	CHECK(ptrace(PTRACE_CONT, child, NULL, NULL) == 0);
	CHECK(waitpid(child, &status, 0) == child && status == 0);
}

// Makes the sampler's own data inaccessible, which is the one way to have it fault.
static void broken_recorder(void)
{
	char line[512];
	FILE *maps = fopen("/proc/self/maps", "r");
	while (fgets(line, sizeof(line), maps)) {
		unsigned long start = strtoul(line, NULL, 16), end = strtoul(strchr(line, '-') + 1, NULL, 16);
		if (strstr(line, "assay-pool"))
			mprotect((char *)start + PAGE, end - start - PAGE, PROT_NONE);
	}
	BURN(0.1);
	_exit(0);
}

MAIN_OF_MODES(MODE(remapped_code), MODE(protected_frame_information), MODE(truncated_file),
	      MODE(wild_stack_pointer), MODE(small_signal_stack), MODE(exit_on_small_stack),
	      MODE(locked_memory), MODE(traced_child), MODE(broken_recorder))
