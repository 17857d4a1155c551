// Ways of making code executable, and of changing it. Each mode prints what it saw.
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/personality.h>
#include <sys/shm.h>
#include <unistd.h>

#include "work.h"

#define PAGE 4096
#define READ_WRITE (PROT_READ | PROT_WRITE)
#define READ_EXEC (PROT_READ | PROT_EXEC)
#define STUB_BYTES 6

// mov eax, value; ret
static const char *make_stub(int value)
{
	static char stub[] = "\xb8\0\0\0\0\xc3";
	memcpy(stub + 1, &value, sizeof(value));
	return stub;
}

static void write_stub(char *address, int value)
{
	memcpy(address, make_stub(value), STUB_BYTES);
}

static int call_code(const char *address)
{
	return ((int (*)(void))address)();
}

static char *map_anonymous(size_t size, int protection)
{
	char *address = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	CHECK(address != MAP_FAILED);
	return address;
}

static int create_file(void)
{
	int fd = memfd_create("code", 0);
	CHECK(fd >= 0 && ftruncate(fd, PAGE) == 0);
	return fd;
}

static void print_versions(char *writable, const char *executable)
{
	for (int version = 1; version <= 3; version++) {
		write_stub(writable, version);
		printf("%d\n", call_code(executable));
	}
}

static void shared_alias(void)
{
	int fd = create_file();
	char *executable = mmap(NULL, PAGE, PROT_NONE, MAP_SHARED, fd, 0);
	CHECK(mprotect(executable, PAGE, READ_EXEC) == 0);
	print_versions(mmap(NULL, PAGE, READ_WRITE, MAP_SHARED, fd, 0), executable);
}

static void mremap_alias(void)
{
	char *first = mmap(NULL, PAGE, READ_EXEC, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
	     *second = mremap(first, 0, PAGE, MREMAP_MAYMOVE);
	CHECK(second != MAP_FAILED && mprotect(first, PAGE, READ_WRITE) == 0);
	print_versions(first, second);
}

static void system_v_alias(void)
{
	int id = shmget(IPC_PRIVATE, PAGE, 0700);
	char *writable = shmat(id, NULL, 0), *executable = shmat(id, NULL, SHM_RDONLY | SHM_EXEC);
	CHECK(shmctl(id, IPC_RMID, NULL) == 0);
	print_versions(writable, executable);
	CHECK(shmdt(executable) == 0);
}

static void written_file(void)
{
	int fd = create_file();
	char *code = mmap(NULL, PAGE, READ_EXEC, MAP_PRIVATE, fd, 0);
	for (int version = 1; version <= 3; version++) {
		CHECK(pwrite(fd, make_stub(version), STUB_BYTES, 0) == STUB_BYTES);
		printf("%d\n", call_code(code));
	}
}

// The second page of the mapping is past the end of the file.
static void end_of_file(void)
{
	int fd = create_file();
	CHECK(pwrite(fd, make_stub(7), STUB_BYTES, PAGE - STUB_BYTES) == STUB_BYTES);
	printf("%d\n",
	       call_code((char *)mmap(NULL, 2 * PAGE, READ_EXEC, MAP_PRIVATE, fd, 0) + PAGE - STUB_BYTES));
}

int patched_function(void);
__asm__(".text; .p2align 12; patched_function: mov $1, %eax; ret; .p2align 12");

static void discarded_patch(void)
{
	char *code = (char *)patched_function;
	CHECK(mprotect(code, PAGE, READ_WRITE) == 0);
	write_stub(code, 2);
	CHECK(mprotect(code, PAGE, READ_EXEC) == 0);
	printf("%d\n", call_code(code));
	CHECK(madvise(code, PAGE, MADV_DONTNEED) == 0);
	printf("%d\n", call_code(code));
}

static void proc_self_mem(void)
{
	printf("%d\n", patched_function());
	int fd = open("/proc/self/mem", O_RDWR);
	for (int version = 2; version <= 3; version++)
		printf("%zd %d\n", pwrite(fd, make_stub(version), STUB_BYTES, (off_t)patched_function),
		       call_code((char *)patched_function));
}

// Without protection keys the key is -1, which makes it a plain mprotect().
static void protection_key(void)
{
	char *code = map_anonymous(PAGE, PROT_NONE);
	int key = pkey_alloc(0, 0);
	CHECK(pkey_mprotect(code, PAGE, READ_WRITE | PROT_EXEC, key) == 0);
	for (int version = 1; version <= 3; version++) {
		write_stub(code, version);
		CHECK(key < 0 || pkey_set(key, PKEY_DISABLE_ACCESS) == 0);
		printf("%d\n", call_code(code));
		CHECK(key < 0 || pkey_set(key, 0) == 0);
	}
}

static void read_implies_exec(void)
{
	CHECK(personality(READ_IMPLIES_EXEC) >= 0);
	char *code = map_anonymous(PAGE, READ_WRITE);
	print_versions(code, code);
}

static void store_into_own_block(void)
{
	static const char increment_next[] =
		"\xfe\x47\x04\xb8\0\0\0\0\xc3"; // inc byte [rdi + 4]; mov eax, 0; ret
	char *code =
		memcpy(map_anonymous(PAGE, READ_WRITE | PROT_EXEC), increment_next, sizeof(increment_next));
	for (int i = 0; i < 3; i++)
		printf("%d\n", ((int (*)(char *))code)(code));
}

// Maps a page of its own file a second time, with nothing around it, as V8 does with its builtins.
static void remapped_text(void)
{
	extern const char __executable_start[];
	char *middle = map_anonymous(64 << 20, PROT_NONE) + (32 << 20);
	CHECK(mmap(middle, PAGE, READ_EXEC, MAP_PRIVATE | MAP_FIXED, open("/proc/self/exe", O_RDONLY),
		   (char *)patched_function - __executable_start) == middle);
	printf("%d\n", call_code(middle));
}

static void *call_until_patched(void *code)
{
	while (call_code(code) != 1000)
		;
	return NULL;
}

// The value is aligned, so that each store is atomic.
static void concurrent_patch(void)
{
	char *page = map_anonymous(PAGE, READ_WRITE), *code = page + 3;
	write_stub(code, 0);
	CHECK(mprotect(page, PAGE, READ_EXEC) == 0);
	pthread_t threads[3];
	for (int i = 0; i < 3; i++)
		CHECK(pthread_create(&threads[i], NULL, call_until_patched, code) == 0);
	usleep(10000);
	for (int version = 1; version <= 1000; version++) {
		CHECK(mprotect(page, PAGE, READ_WRITE | PROT_EXEC) == 0);
		atomic_store((_Atomic int *)(code + 1), version);
		CHECK(mprotect(page, PAGE, READ_EXEC) == 0 && call_code(code) == version);
	}
	for (int i = 0; i < 3; i++)
		CHECK(pthread_join(threads[i], NULL) == 0);
	puts("patched");
}

// Runs more different blocks than the code cache holds.
static void millions_of_blocks(void)
{
	enum {
		JUMPS = 100000
	};
	char *code = map_anonymous(2 * JUMPS + PAGE, READ_WRITE);
	for (int i = 0; i < JUMPS; i++)
		memcpy(code + 2 * i, "\x74\x00", 2); // jz to the next
	long sum = 0;
	for (int version = 0; version < 44; version++) {
		CHECK(mprotect(code, 2 * JUMPS + PAGE, READ_WRITE) == 0);
		write_stub(code + 2 * JUMPS, version);
		CHECK(mprotect(code, 2 * JUMPS + PAGE, READ_EXEC) == 0);
		sum += call_code(code);
	}
	printf("%ld\n", sum);
}

static KEEP void count_down(long rounds)
{
	__asm__ volatile("1: dec %0; jnz 1b" : "+r"(rounds));
}

static KEEP void generate_code(int depth)
{
	if (depth) {
		generate_code(depth - 1);
		count_down(1000);
		return;
	}
	char *code = map_anonymous(PAGE, READ_WRITE | PROT_EXEC);
	for (int version = 0; version < 3000; version++) {
		write_stub(code, version);
		CHECK(call_code(code) == version);
	}
}

static atomic_bool is_generated;
static int pipe_fds[2];

static KEEP void *run_busy_thread(void *unused)
{
	for (int i = 0; i < 2000; i++)
		count_down(10000);
	return NULL;
}

static KEEP void *run_spinning_thread(void *unused)
{
	while (!is_generated)
		;
	return NULL;
}

static KEEP void *run_blocked_thread(void *unused)
{
	char byte;
	CHECK(read(pipe_fds[0], &byte, 1) == 1);
	count_down(500);
	return NULL;
}

// New code is translated under a deep stack, while other threads run, spin and block.
static void threads_and_new_code(void)
{
	void *(*const bodies[])(void *) = { run_busy_thread, run_spinning_thread, run_blocked_thread };
	pthread_t threads[3];
	CHECK(pipe(pipe_fds) == 0);
	for (int i = 0; i < 3; i++)
		CHECK(pthread_create(&threads[i], NULL, bodies[i], NULL) == 0);
	generate_code(50);
	is_generated = true;
	CHECK(write(pipe_fds[1], "", 1) == 1);
	for (int i = 0; i < 3; i++)
		CHECK(pthread_join(threads[i], NULL) == 0);
}

// Natively this fails, and the program exits with 1. Under the translator, which is linked at this address,
// it makes the translator's own data read-only.
static void break_translator(void)
{
	for (uintptr_t page = 0x5500ff000000; page < 0x5500ff200000; page += PAGE)
		mprotect((void *)page, PAGE, READ_EXEC);
	exit(1);
}

MAIN_OF_MODES(MODE(break_translator), MODE(shared_alias), MODE(mremap_alias), MODE(system_v_alias),
	      MODE(written_file), MODE(end_of_file), MODE(discarded_patch), MODE(proc_self_mem),
	      MODE(protection_key), MODE(read_implies_exec), MODE(store_into_own_block), MODE(remapped_text),
	      MODE(concurrent_patch), MODE(millions_of_blocks), MODE(threads_and_new_code))
