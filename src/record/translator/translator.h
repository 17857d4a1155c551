// The x86-64 binary translator behind `assay count` and `assay memory`. It is a static program without a C
// library. Assay starts it in the program's place, and it loads the program beside itself and runs it from a
// code cache.
//
// - It shares no heap, lock or stack with the program. It takes GS, and leaves FS.
// - It uses no vector registers, so the program's stay where they are. Zydis's use is saved around it.
// - It keeps no descriptor open.
// - One lock guards the cache and the tables. Translated code takes none.
// - It validates each address of the program's before it reads or writes there.
// - A process that it cannot translate runs on natively (detach.c).
#pragma once

#include <signal.h>
#include <string.h>
#include <sys/syscall.h>

#include "record/translator/layout.h"
#include "spool/counts.h"
#include "unwind/cfi.h"

#pragma GCC visibility push(hidden)

// As instructions number them.
enum reg {
	RAX,
	RCX,
	RDX,
	RBX,
	RSP,
	RBP,
	RSI,
	RDI,
	R8,
	R9,
	R10,
	R11,
	R12,
	R13,
	R14,
	R15,
	NO_REGISTER
};

struct kernel_action {
	uint64_t handler, flags, restorer, mask;
};

// A step's `borrowed` is this, or a register that was put in the first spill, or 0.
#define BORROWED_RAX_RCX 0xff
#define MAX_PENDING_SIGNALS 8
#define MAX_TOGGLES 32

// What threads share when they share their signal actions.
struct thread_group {
	struct kernel_action actions[NSIG];
	struct counts_limits limits;
	const char *_Atomic detach_reason; // NULL unless the threads are to leave the translator
	_Atomic bool is_detached;
};

struct thread {
	// The program's state while the translator runs, and where in the cache it goes on.
	uint64_t regs[16], flags, next;
	uint64_t stack;
	struct thread *self;
	volatile uint32_t pending_count;

	// Translated code's own variables.
	uint32_t exit, site, node_before_return;
	uint64_t target, repeat_count;
	uint64_t spills[3], saved_flags;
	uint64_t fs_base;
	uint32_t newest_code[64];      // the last line fetched from each set of the simulated cache, or from
				       // several
	uint64_t result_at, result_sp; // of a call of posix_memalign() that has yet to return

	struct counts_thread *counts;
	struct trace_ring *ring; // in the pool's own mapping, where its chunks are aligned
	uint32_t area;		 // 0 once the thread has ended
	int pid, tid;
	struct thread *next_thread;
	_Atomic uint32_t is_free;
	_Atomic bool is_at_safe_point;
	uint32_t last_stop; // the stop of the world for which it was last signalled

	uint32_t inherited_nodes; // from the last generation
	bool is_vfork_child;
	struct thread_stop {
		uint32_t block, step;
		bool is_counted; // the block's counters had risen
	} stopped;
	bool is_stepping_pushf;
	struct thread_group *group;
	stack_t signal_stack;
	uint64_t mask_before_pending;
	uint64_t syscall_mask; // with `has_syscall_mask`: that of the sigsuspend(2) or the like that was
			       // interrupted
	bool has_syscall_mask;
	struct pending_signal {
		siginfo_t info;
		uint64_t error, trap, fault_address;
	} pending[MAX_PENDING_SIGNALS];
	uint32_t vector_description[12]; // the kernel's words about the vector state in its last signal frame
	struct thread_group own_group;	 // of a group's first thread

	bool is_toggled;
	uint32_t toggle_count;
	struct {
		uint64_t sp, pc;
	} toggles[MAX_TOGGLES];
};

// A frame of the stack's shadow, at the low 32 bits of the address of its return address.
struct shadow {
	uint32_t landing; // the place in the cache to return to; 0 leads to the translator
	uint32_t node;
};

struct translator {
	struct counts_pool *pool; // its mapping covers `mapped_area_count` areas
	uint32_t mapped_area_count;
	struct counts_process *process;
	uint32_t process_area;
	int pid; // of the process that owns that area
	char pool_path[64];
	char program_path[PATH_MAX]; // what /proc/self/exe should say
	uint64_t program_device, program_inode;
	struct thread *threads;
	uint64_t lock_flags;	   // of the last mlockall(2)
	bool is_starting;	   // the program has yet to run, so it can still be executed natively
	bool shares_pid_namespace; // with Assay
	bool read_implies_exec;	   // see personality(2)
	bool has_protection_keys;
	bool has_opened_own_memory; // /proc/self/mem, for writing
	bool has_flushed;
};

// The threads that are being counted. Needs the lock.
#define EACH_THREAD(each) \
	for (struct thread *each = translator.threads; each; each = each->next_thread) \
		if (each->area)

extern struct translator translator;
extern bool translator_traces;

static inline struct thread *thread_self(void)
{
	struct thread *self;
	__asm__("mov %%gs:%c1, %0" : "=r"(self) : "i"(THREAD_SELF));
	return self;
}

static inline char *thread_base(const struct thread *thread)
{
	return (char *)thread - THREAD_AT;
}

static inline struct shadow *thread_shadow(const struct thread *thread, uint64_t sp)
{
	return (struct shadow *)(thread_base(thread) + (uint32_t)sp);
}

static inline struct counts_node *thread_node(const struct thread *thread, uint32_t node)
{
	return (struct counts_node *)((char *)thread->counts->nodes + node);
}

// system.c
// A system call of the translator's own. It returns -errno.
#define SYS(name, ...) SYS_WITH(system_call, SYS_##name __VA_OPT__(, ) __VA_ARGS__, 0, 0, 0, 0, 0, 0)
// One that stands for a call of the program's, so that the program's seccomp filters apply to it.
#define GUEST_SYS(name, ...) SYS_WITH(seccomp_make_guest_call, SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define SYS_WITH(function, number, a, b, c, d, e, f, ...) \
	function(number, (uint64_t)(a), (uint64_t)(b), (uint64_t)(c), (uint64_t)(d), (uint64_t)(e), \
		 (uint64_t)(f))
int64_t system_call(int64_t number, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f);
static inline bool system_failed(int64_t result)
{
	return result < 0 && result > -4096;
}
// Zeroed memory, at an address that the kernel chooses. Only what is touched costs anything. Returns NULL on
// failure.
void *system_try_reserve(uint64_t size);
// The same, with system_refuse() on failure.
void *system_reserve(uint64_t size);
// Private anonymous memory at `address`, with system_refuse() on failure.
void *system_map(uint64_t address, uint64_t size, int protection, int flags);
// A memfd that RLIMIT_FSIZE does not restrict, or a negative number.
int64_t system_create_memfd(const char *name);
bool system_can_read(uint64_t address, uint64_t size);
bool system_can_write(uint64_t address, uint64_t size);
// These return false where the kernel would give EFAULT, or for a string that does not fit in `size`.
[[nodiscard]] bool system_read_guest(void *out, uint64_t address, size_t size);
[[nodiscard]] bool system_write_guest(uint64_t address, const void *bytes, size_t size);
[[nodiscard]] bool system_read_guest_string(char *out, uint64_t address, size_t size);
uint64_t system_now_ns(void);
void system_pause(void);
void system_lock(void);
void system_unlock(void);
// Joins strings, up to a NULL. Returns false if they did not fit.
bool system_join(char *out, size_t size, ...);
// If `*text` starts with `prefix`, moves it past that.
bool system_skip_prefix(const char **text, const char *prefix);
// `base` is 10 or 16, with lower-case digits. Parsing moves `*text` past them.
#define SYSTEM_NUMBER_BYTES 21
const char *system_format_number(char buffer[SYSTEM_NUMBER_BYTES], uint64_t number, unsigned base);
uint64_t system_parse_number(const char **text, unsigned base);
// Whether `path` is in a directory that the system's package manager owns.
bool system_is_packaged(const char *path);
// The path of an open file.
void system_fd_path(int fd, char path[PATH_MAX]);
// Leaves Assay the reason why it cannot go on. While `is_starting`, it then executes the program natively.
// Otherwise it ends the process.
[[noreturn]] void system_refuse(const char *subject, const char *reason);

// switch.S
void switch_to_translator(void); // translated code jumps here, with `exit` set
[[noreturn]] void switch_to_program(void);
extern const char switch_to_program_end[];
// Makes the program's system call, unless a signal is pending.
int64_t switch_syscall(const uint64_t regs[16]);
extern const char switch_syscall_instruction[], switch_syscall_not_made[];
int64_t switch_emulated_syscall(int64_t number, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e,
				uint64_t f);
// The `syscall` instructions between these two make the program's calls, and all others the translator's.
extern const char switch_guest_syscalls_start[], switch_guest_syscalls_end[];
// clone(2), with a child that calls threads_begin().
int64_t switch_clone(uint64_t flags, uint64_t stack, uint64_t parent_tid, uint64_t child_tid, uint64_t tls,
		     struct thread *child);
[[noreturn]] void switch_exit(_Atomic uint32_t *is_free, uint64_t status);
void switch_signal_entry(void); // calls signals_handle()
void switch_signal_return(void);
// What `iretq` pops.
struct interrupt_frame {
	uint64_t rip, cs, rflags, rsp, ss;
};
struct native_state {
	uint64_t regs[16];
	struct interrupt_frame frame;
};
[[noreturn]] void switch_to_native(const struct native_state *state);

// start.c
[[noreturn]] void translator_main(const uint64_t *stack);
// Returns only if the exec fails.
void start_exec_natively(void);

// loader.c
#define LOADER_MAX_SCRIPTS 4
#define PROGRAM_COPY_NAME "assay-program"
struct loader_program {
	int fd;
	const char *refusal;				// why it cannot be translated, or NULL
	const char *prefix[2 * LOADER_MAX_SCRIPTS + 1]; // what scripts put in place of argv[0], last first
	size_t prefix_count;
	char lines[LOADER_MAX_SCRIPTS][256];
};
struct loader_image {
	uint64_t start, end, bias, entry, headers, header_count, dynamic;
	bool has_executable_stack;
	char interpreter[PATH_MAX];
};
enum loader_role {
	LOADER_PROGRAM,
	LOADER_INTERPRETER,
	LOADER_OWN_LIBRARY,
};
// Follows `#!` lines to an ELF file, and opens it. A script's interpreter gets `name` as the script's path.
// Returns 0, or -errno as execve() would.
int loader_open(const char *path, const char *name, struct loader_program *program);
bool loader_map(int fd, enum loader_role role, struct loader_image *image);
// Loads a library for the translator's own use, and looks up the functions in `names`, up to a NULL.
bool loader_own_library(const char *path, const char *const *names, void **functions);

// space.c: the program's address space. The first four need the lock, and the rest take it.
// Records a mapping with the flags of address_map.h, or with 0 none, and invalidates the code that was there.
void space_set_mapping(uint64_t start, uint64_t size, uint32_t flags);
// The address to ask the kernel for, or 0 to let it choose.
uint64_t space_choose(uint64_t size, bool holds_code);
void space_note_taken(uint64_t start, uint64_t size);
uint64_t space_get_break(void);
int64_t space_syscall(struct thread *thread);
// The kernel has dropped the contents of these pages.
void space_note_discarded(uint64_t start, uint64_t size);
// From now on, every block is compared with its code each time that it runs.
void space_check_all_code(struct thread *thread);

// modules.c, with the lock
// By where its arguments give the size.
enum allocator {
	ALLOCATOR_NONE,
	ALLOCATOR_FIRST,
	ALLOCATOR_SECOND,
	ALLOCATOR_PRODUCT,
	ALLOCATOR_POSIX,
};
struct module {
	uint32_t id; // from 1
	uint64_t start, end;
	uint8_t *entries; // a bit for each byte at which a function starts
	struct cfi_index cfi;
	uint64_t cfi_start, cfi_size; // the mapping that holds it
	struct {
		uint64_t start, size;
	} stubs[3];
	uint32_t allocator_count;
	struct {
		uint32_t offset;
		enum allocator kind;
	} allocators[32];
};
// Notes an executable mapping of a file. The kernel's shared object has no descriptor: give -1.
void modules_add(int fd, uint64_t start, uint64_t size, uint64_t file_offset);
// Where a library was when it was last loaded, or 0.
uint64_t modules_former_place(int fd);
void modules_remove(uint64_t start, uint64_t end);
const struct module *modules_find(uint64_t address);
// A module that has PLT stubs in [start, end), or NULL.
const struct module *modules_find_by_stubs(uint64_t start, uint64_t end);
bool modules_is_entry(uint64_t address);
bool modules_is_stub(uint64_t address);
// The start of the function around `address` by its call frame information, or 0.
uint64_t modules_function_start(uint64_t address);
// The nearest entry at or before `address`, or 0.
uint64_t modules_entry_before(uint64_t address);
// Whether a function starts inside another's frame, as the cold part of one does.
bool modules_is_fragment(uint64_t address);
const struct counts_trigger *modules_trigger(uint64_t address);
enum allocator modules_allocator(uint64_t address);

// cache.c, with the lock
enum arrival {
	ARRIVE_BY_JUMP,
	ARRIVE_BY_CALL,
	ARRIVE_INSIDE, // counts no call, even at a function's start
};
void cache_init(void);
// Has the thread go on at `pc`. Translates it if need be.
void cache_enter(struct thread *thread, uint64_t pc, enum arrival arrival);
// The place for a branch to `pc` that comes with this debt.
uint32_t cache_link(uint64_t pc, enum arrival arrival, int32_t debt);
// From now on, indirect branches find `pc` by themselves.
void cache_link_indirect(uint64_t pc, enum arrival arrival);
// Forgets the translations of this code.
void cache_invalidate(uint64_t start, uint64_t end);
// A block that stands for some of another's steps, so that a part run can be counted.
uint32_t cache_part(uint32_t block, uint32_t first_step, uint32_t step_count);
// Whether it is time to flush. There is room left for what threads translate until they have stopped. This
// one needs no lock.
bool cache_is_full(void);
// Uses half of that room, for a flush that could not stop the world.
void cache_postpone_flush(void);
// Drops all blocks.
void cache_clear(void);
// Frees the addresses of the cache and its tables, once no thread will run there again. After that, the cache
// is never full, and an invalidation does nothing.
void cache_unmap(void);
// Anchor blocks (flush.c) come first after cache_clear(). A calling context names one by its id or its site.
void cache_add_anchor(uint64_t pc, uint32_t module);
uint32_t cache_get_anchor_site(uint32_t anchor_id);

// flush.c. The caller is at a safe point, without the lock.
void flush_code_cache(struct thread *thread);

// detach.c
// Has the thread's group leave the translator at the next safe point. `reason` is static, and completes the
// sentence "It was not counted because". Returns SYSCALL_NOT_MADE, so that a system call is then made
// natively.
int64_t detach_request(struct thread *thread, const char *reason);
#define MAKES_FAR_TRANSFER "it makes a far jump, call or return"
#define USES_GS "it uses the GS segment"
#define SINGLE_STEPS_ITSELF "it sets the trap flag"
// The caller is at a safe point, with every signal blocked.
[[noreturn]] void detach_thread(struct thread *thread, uint64_t pc, uint64_t signal_mask);

// dispatch.c
void dispatch(struct thread *thread);
// Sets where the program goes on.
void dispatch_to(struct thread *thread, uint64_t pc, enum arrival arrival);

// contexts.c
static inline uint32_t contexts_bucket(uint32_t anchor, uint32_t site, uint32_t callee)
{
	return anchor + 4 * site + callee * 0x9e3779b1U * 4;
}

// Makes the node that a call did not find.
uint32_t contexts_add(struct thread *thread, uint32_t site, uint32_t callee);
// Keeps only the contexts that frames use, and clears the frames' cache offsets. Needs the lock.
void contexts_prepare_flush(struct thread *thread);
void contexts_switch(struct thread *thread, uint32_t node);
// Finds the context again after the program has gone to `pc` by longjmp, an exception or an odd return.
void contexts_recover(struct thread *thread, uint64_t pc);

// collect.c: switching collection on and off
void collect_init(void);
void collect_follow_settings(struct thread *thread);
// Gives Assay a copy of what the thread has collected: as a part, or, for part 0, only its contexts.
void collect_hand_over(struct thread *thread, uint32_t part);
void collect_trigger(struct thread *thread, uint32_t block);
// Ends the toggles of the functions whose frames lie below `sp`.
void collect_unwind(struct thread *thread, uint64_t sp);
void collect_client_request(struct thread *thread, uint32_t block);

// signals.c
void signals_init(struct thread *thread);
void signals_thread_begin(struct thread *thread);
// The kernel's handler of every signal that the translator takes.
void signals_handle(int signal, siginfo_t *info, ucontext_t *context);
// Goes on at `pc`, by way of a safe point and the handlers of any pending signals.
void signals_resume_at(struct thread *thread, uint64_t pc);
// Has the thread come to a safe point at the start of its next block, as STOP_SIGNAL does.
void signals_request_stop(struct thread *thread);
// If such a request is all that is pending, withdraws it and returns true.
bool signals_cancel_stop(struct thread *thread);
// Gives the kernel the program's own actions, but for `kept_signal`, which may be 0.
void signals_install_native_actions(const struct thread_group *group, int kept_signal);
// Goes on after the translator's handler has stopped the thread.
void signals_resume_stopped(struct thread *thread);
// The program has jumped to memory that it may not run.
void signals_raise_fault(struct thread *thread, uint64_t pc);
int64_t signals_action(struct thread *thread);
int64_t signals_stack(struct thread *thread);
void signals_return(struct thread *thread);
// Sets the kernel's mask, and returns the old one.
uint64_t signals_mask(uint64_t mask);
// Around an exec, the kernel must have the program's own actions for the signals that it ignores.
void signals_prepare_exec(struct thread *thread, bool is_over);

// areas.c: the pool, and the areas in it
// Maps the pool, with system_refuse() on failure.
void areas_open_pool(const char *subject);
#define TOO_MANY_THREADS "the run has too many threads and processes at once"
// Returns 0 if no area is to be had. Needs the lock.
uint32_t areas_claim(uint32_t process_area);
void areas_publish(uint32_t area);
// Whether Assay still answers requests.
bool areas_is_watched(void);
// Whether Assay is reading every area for the last time, as at the end of --stop-after.
bool areas_is_being_read(void);

// threads.c
// Returns NULL if no memory or area is available. Needs the lock.
struct thread *threads_create(void);
[[noreturn]] void threads_begin(struct thread *thread, bool is_first);
// False if the thread has gone without a system call of its own, and Assay has read its area.
bool threads_owns_area(const struct thread *thread);
// Tells Assay that the thread goes on uncounted, in the program `subject`.
void threads_note_uncounted(struct thread *thread, enum counts_uncounted kind, const char *subject,
			    const char *reason);
// Hands the thread's area to Assay.
void threads_end_counting(struct thread *thread);
int64_t threads_clone(struct thread *thread, uint64_t pc, uint64_t flags, uint64_t stack);
void threads_note_end(struct thread *thread);
[[noreturn]] void threads_exit(struct thread *thread);

// syscalls.c
// `pc` is that of the instruction.
void syscalls_make(struct thread *thread, uint64_t pc);
// Makes a system call for the program, at a safe point (stop_the_world.h). Not with the lock.
int64_t syscalls_forward(struct thread *thread, const uint64_t regs[16]);
// The thread's own call, with `value` in place of the argument in `reg`.
int64_t syscalls_forward_with(struct thread *thread, enum reg reg, uint64_t value);

// Each *_make_syscall() makes or emulates the call in the thread's registers, and returns its result.
// exec.c
int64_t exec_make_syscall(struct thread *thread);

// seccomp.c
int64_t seccomp_make_syscall(struct thread *thread);
// Whether a filter has just answered a call with SIGSYS. The result is then only the call's number.
bool seccomp_has_trapped(const struct thread *thread);
// For GUEST_SYS(). A call that a filter traps gives -ENOSYS.
int64_t seccomp_make_guest_call(int64_t number, uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e,
				uint64_t f);

// ptrace.c
int64_t ptrace_make_syscall(struct thread *thread);
// The process that traces this one, or 0.
uint32_t ptrace_get_tracer_pid(void);

// proc_self.c
// For the calls that take a path.
int64_t proc_self_make_syscall(struct thread *thread);
// Whether `path`, relative to `directory_fd`, is /proc/self/exe by any of its names.
bool proc_self_is_exe(int directory_fd, const char *path);
// Tells the kernel where the program's arguments, environment and stack are.
struct prctl_mm_map;
void proc_self_set_layout(const struct prctl_mm_map *program_layout);
// The same again, with the current break, for a program that is going to call brk(2) natively.
void proc_self_update_layout(void);

// cpuid.c
void cpuid_answer(uint64_t regs[16]);

#pragma GCC visibility pop
