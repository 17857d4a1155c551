// The walk. Nearly every frame's rule fits in 64 bits and comes from a cache keyed by address, so a
// frame costs a hash look-up and a few loads. The rest go through the full interpreter each time.
//
// Three things leave a frame without a usable rule: code with no frame information, hand-written
// assembly whose information is wrong (most BLAS kernels), and a blocked thread, of whose registers
// /proc shows only two. Then the stack is scanned for a return address that can be proved: it follows
// a call, the call leads to this function, and unwinding carries on from there.
#include "unwind/unwind.h"

#include "unwind/cfi_cache.h"

#define RECENT_MODULES 4
#define OUTERMOST_FRAMES_KEPT 511
#define MAX_DEPTH (1U << 22)
#define MAX_SCAN_BYTES (256U << 20)
// In the process, each read of code or of a distant word is a system call. These take a few milliseconds.
#define MAX_COPIES_FOR_SCANS 2048
// A trail of a call may be taken at every allocation.
#define MAX_COPIES_FOR_CALL_SCANS 32
#define MAX_CANDIDATES 64
#define TRIAL_STEPS 12
// The loader's entry point has no frame information, and no caller.
#define ENTRY_CODE_BYTES 128

// A packed rule. Bits 0-3: its kind. 4-7: the register that locates the frame. 8-31: for each saved
// register, how many words below the frame's address it lies, or 0. 32-63: the frame's offset.
enum rule_kind {
	RULE_NONE = 1,
	RULE_SIMPLE,
	RULE_GENERAL,
	RULE_OUTERMOST,
};

enum step {
	STEP_MOVED,
	STEP_OUTERMOST,
	STEP_NO_RULE, // there is none, or it needs a register that is not known
	STEP_BROKEN,  // it leads nowhere
};

struct walk {
	struct unwind_space *space;
	struct memory *memory;
	struct unwind_summary *summary;
	struct unwind_module recent[RECENT_MODULES]; // checked to be in place during this walk
	size_t recent_count;
	uint64_t max_copy_count; // of `memory`, beyond which no stack is scanned
};

struct position {
	struct arch_regs regs;
	uint64_t address; // the program counter, or the byte before it in a frame that made a call
	uint64_t frame;
};

static const uint8_t saved_regs[ARCH_SAVED_REG_COUNT] = { ARCH_SAVED_REGS };

// The result is valid until the next call.
static inline const struct unwind_module *module_at(struct walk *w, uint64_t address)
{
	for (size_t i = 0; i < RECENT_MODULES && i < w->recent_count; i++)
		if (address - w->recent[i].start < w->recent[i].end - w->recent[i].start)
			return &w->recent[i];
	struct unwind_module found;
	if (!unwind_space_find(w->space, w->memory, address, &found))
		return NULL;
	struct unwind_module *slot = &w->recent[w->recent_count++ % RECENT_MODULES];
	*slot = found;
	return slot;
}

static inline bool position_locate(struct walk *w, struct position *p, uint64_t address)
{
	const struct unwind_module *module = module_at(w, address);
	p->address = address;
	p->frame = module ? frame_make(module->id, address - module->bias) : FRAME_UNKNOWN;
	return module;
}

// Finds the function at `address` and, if asked, its rules there.
static bool cfi_find(struct walk *w, uint64_t address, struct cfi_function *function, struct cfi_row *row)
{
	const struct unwind_module *module = module_at(w, address);
	if (!module)
		return false;
	struct cfi_cache_view cached;
	struct memory *memory = w->memory;
	if (memory->is_own)
		memory = cfi_cache_view_init(&cached, (struct memory_own *)memory, module);
	return cfi_function_find(memory, &module->cfi, address, function) &&
	       (!row || cfi_row_find(memory, function, address, row));
}

static uint64_t rule_pack(const struct cfi_row *row)
{
	const struct cfi_rule *frame = &row->frame, *return_rule = &row->regs[ARCH_REG_PC];
	if (return_rule->kind == CFI_UNDEFINED)
		return RULE_OUTERMOST;
	if (row->is_signal_frame || frame->kind != CFI_IS_REGISTER || frame->reg >= ARCH_REG_PC ||
	    frame->value > UINT32_MAX || return_rule->kind != CFI_AT_OFFSET ||
	    return_rule->value != -UINT64_C(8) || row->regs[ARCH_REG_SP].kind != CFI_SAME)
		return RULE_GENERAL;
	uint64_t rule = RULE_SIMPLE | (uint64_t)frame->reg << 4 | frame->value << 32;
	for (size_t i = 0; i < ARCH_SAVED_REG_COUNT; i++) {
		const struct cfi_rule *saved = &row->regs[saved_regs[i]];
		uint64_t below = -saved->value;
		if (saved->kind == CFI_SAME)
			continue;
		if (saved->kind != CFI_AT_OFFSET || below % 8 || below / 8 < 1 || below / 8 > 15)
			return RULE_GENERAL;
		rule |= below / 8 << (8 + 4 * i);
	}
	return rule;
}

static __attribute__((noinline)) uint64_t rule_learn(struct walk *w, uint64_t address)
{
	struct cfi_function function;
	struct cfi_row row;
	if (cfi_find(w, address, &function, &row))
		return rule_pack(&row);
	const struct unwind_module *module = module_at(w, address);
	bool at_entry = module && module->entry != module->bias && address - module->entry < ENTRY_CODE_BYTES;
	return at_entry ? RULE_OUTERMOST : RULE_NONE;
}

static inline uint64_t rule_at(struct walk *w, const struct position *p)
{
	struct unwind_cached_rule *cached =
		&w->space->rules[p->frame * UINT64_C(0x9e3779b97f4a7c15) >> (64 - UNWIND_RULE_CACHE_BITS)];
	uint64_t rule = atomic_load_explicit(&cached->rule, memory_order_relaxed);
	if (LIKELY((atomic_load_explicit(&cached->check, memory_order_relaxed) ^ rule) == p->frame))
		return rule;
	rule = p->frame == FRAME_UNKNOWN ? RULE_NONE : rule_learn(w, p->address);
	atomic_store_explicit(&cached->rule, rule, memory_order_relaxed);
	atomic_store_explicit(&cached->check, rule ^ p->frame, memory_order_relaxed);
	return rule;
}

// Locates a caller, which may be in a library loaded since the last look.
static inline bool caller_locate(struct walk *w, struct position *p, uint64_t return_address)
{
	return LIKELY(position_locate(w, p, return_address - 1)) ||
	       (arch_call_before(w->memory, return_address).kind != ARCH_CALL_NONE &&
		unwind_space_scan(w->space, w->memory) && position_locate(w, p, return_address - 1));
}

static void interrupted_locate(struct walk *w, struct position *p)
{
	uint64_t pc = p->regs.value[ARCH_REG_PC];
	if (!position_locate(w, p, pc) && unwind_space_scan(w->space, w->memory))
		position_locate(w, p, pc);
}

static __attribute__((noinline)) enum step step_general(struct walk *w, struct position *p)
{
	struct cfi_function function;
	struct cfi_row row;
	struct position caller = *p;
	if (!cfi_find(w, p->address, &function, &row) || !cfi_row_apply(w->memory, &row, &caller.regs))
		return STEP_NO_RULE;
	if (row.is_signal_frame)
		interrupted_locate(w, &caller);
	else if (caller.regs.value[ARCH_REG_SP] < p->regs.value[ARCH_REG_SP] ||
		 !caller_locate(w, &caller, caller.regs.value[ARCH_REG_PC]) ||
		 (caller.regs.value[ARCH_REG_SP] == p->regs.value[ARCH_REG_SP] &&
		  caller.address == p->address))
		return STEP_BROKEN;
	*p = caller;
	return STEP_MOVED;
}

// Moves to the caller by the frame's rule. Unless it moves, `p` is unchanged.
static inline enum step step_by_rule(struct walk *w, struct position *p)
{
	uint64_t rule = rule_at(w, p);
	if (UNLIKELY((rule & 15) != RULE_SIMPLE))
		return rule == RULE_GENERAL	? step_general(w, p)
		       : rule == RULE_OUTERMOST ? STEP_OUTERMOST
						: STEP_NO_RULE;
	struct arch_regs *regs = &p->regs;
	unsigned base = rule >> 4 & 15;
	if (UNLIKELY(!(regs->known >> base & 1)))
		return STEP_NO_RULE;
	uint64_t frame = regs->value[base] + (rule >> 32), return_address;
	if (UNLIKELY(frame <= regs->value[ARCH_REG_SP] ||
		     !memory_read(w->memory, frame - 8, &return_address, 8)))
		return STEP_BROKEN;
	uint64_t address = p->address, own_frame = p->frame;
	if (UNLIKELY(!caller_locate(w, p, return_address))) {
		p->address = address;
		p->frame = own_frame;
		return STEP_BROKEN;
	}
	uint32_t places = rule >> 8 & 0xffffff;
	for (size_t i = 0; places; i++, places >>= 4)
		if (places & 15 && memory_read(w->memory, frame - (uint64_t)(places & 15) * 8,
					       &regs->value[saved_regs[i]], 8))
			regs->known |= 1U << saved_regs[i];
	regs->value[ARCH_REG_SP] = frame;
	regs->value[ARCH_REG_PC] = return_address;
	return STEP_MOVED;
}

// How well a candidate for the return address is supported.
enum proof {
	PROOF_NONE,
	PROOF_WEAK,	// a call on the way leads elsewhere: a stale address, or a tail call by pointer
	PROOF_POSSIBLE, // it follows a call by pointer
	PROOF_PARTIAL,	// its call leads here, but the caller's caller's does not fit
	PROOF_FULL,
};

static bool proof_suffices(enum proof proof)
{
	return proof == PROOF_FULL || proof == PROOF_POSSIBLE;
}

// Whether the call before `caller` leads to the function around `callee_address`.
static enum proof link_check(struct walk *w, uint64_t callee_address, const struct position *caller)
{
	struct arch_call call = arch_call_before(w->memory, caller->regs.value[ARCH_REG_PC]);
	if (call.kind == ARCH_CALL_NONE)
		return rule_at(w, caller) == RULE_GENERAL ? PROOF_WEAK : PROOF_NONE; // a signal's return
	uint64_t target = call.address;
	if (call.kind == ARCH_CALL_COMPUTED ||
	    (call.kind == ARCH_CALL_SLOT && !memory_read(w->memory, call.address, &target, sizeof(target))))
		return PROOF_POSSIBLE;
	struct cfi_function callee, called;
	bool called_has_rules = cfi_find(w, target, &called, NULL);
	if (cfi_find(w, callee_address, &callee, NULL))
		return target == callee.start ||
				       (called_has_rules &&
					arch_code_jumps_to(w->memory, target, called.end, callee.start))
			       ? PROOF_FULL
			       : PROOF_WEAK;
	// The function's start is not known. It is before the address, in code that no rule covers.
	const struct unwind_module *module = module_at(w, callee_address);
	bool is_near = module && target >= module->start && target <= callee_address;
	return is_near && !called_has_rules ? PROOF_POSSIBLE : PROOF_WEAK;
}

static enum proof candidate_check(struct walk *w, const struct position *callee, struct position trial)
{
	enum proof proof = link_check(w, callee->address, &trial);
	for (int steps = 0; proof != PROOF_NONE && steps < TRIAL_STEPS; steps++) {
		uint64_t address = trial.address;
		enum step step = step_by_rule(w, &trial);
		if (step != STEP_MOVED)
			return step == STEP_BROKEN ? PROOF_NONE : proof;
		if (steps == 0 && !proof_suffices(link_check(w, address, &trial)))
			proof = proof == PROOF_FULL ? PROOF_PARTIAL : PROOF_WEAK;
	}
	return proof;
}

// Weighs the word at `slot` as the return address of `callee`, and fills in the caller it would give.
static enum proof slot_check(struct walk *w, const struct position *callee, uint64_t slot, uint64_t word,
			     struct position *caller)
{
	*caller = (struct position){ .regs.known = 1U << ARCH_REG_SP | 1U << ARCH_REG_PC };
	caller->regs.value[ARCH_REG_SP] = slot + 8;
	caller->regs.value[ARCH_REG_PC] = word;
	return position_locate(w, caller, word - 1) ? candidate_check(w, callee, *caller) : PROOF_NONE;
}

// Scans up from `start` for a caller with a better proof than `best`, and returns the best proof so far.
static enum proof scan_from(struct walk *w, const struct position *callee, uint64_t start, uint64_t size,
			    enum proof best, struct position *found)
{
	uint64_t low, high, word;
	unwind_space_bounds(w->space, &low, &high);
	uint64_t max_words = (w->memory->max_scan_bytes ?: MAX_SCAN_BYTES) / sizeof(word);
	int candidates = 0;
	for (uint64_t slot = start & -UINT64_C(8); slot - start + 8 < size && candidates < MAX_CANDIDATES;
	     slot += 8) {
		if (++w->summary->words_scanned > max_words || w->memory->copy_count > w->max_copy_count ||
		    !memory_read(w->memory, slot, &word, sizeof(word)))
			break;
		if (word <= low || word > high)
			continue;
		struct position caller;
		enum proof proof = slot_check(w, callee, slot, word, &caller);
		candidates += proof != PROOF_NONE;
		if (proof > best) {
			best = proof;
			*found = caller;
		}
		if (proof_suffices(best) || (proof != PROOF_NONE && rule_at(w, &caller) == RULE_OUTERMOST))
			break;
	}
	return best;
}

// A signal's return follows no call, so it never has a better proof.
static bool fits_frame_pointer(struct walk *w, enum proof proof, const struct position *caller)
{
	return proof > PROOF_WEAK || (proof == PROOF_WEAK && rule_at(w, caller) == RULE_GENERAL);
}

static bool find_caller_by_scan(struct walk *w, struct position *p)
{
	enum {
		LEAF_BYTES = 16,
		NEAR_BYTES = 256
	};
	const struct arch_regs *regs = &p->regs;
	uint64_t sp = regs->value[ARCH_REG_SP], word;
	struct position found = *p;
	// A frame pointer gives the return address, and the next frame pointer too.
	uint64_t fp = regs->value[ARCH_REG_FP];
	if (regs->known >> ARCH_REG_FP & 1 && fp - sp < MAX_SCAN_BYTES && rule_at(w, p) == RULE_NONE &&
	    !proof_suffices(scan_from(w, p, sp, min_u64(fp - sp + 8, LEAF_BYTES), PROOF_NONE, &found)) &&
	    memory_read(w->memory, fp + 8, &word, 8) &&
	    fits_frame_pointer(w, slot_check(w, p, fp + 8, word, &found), &found)) {
		if (memory_read(w->memory, fp, &found.regs.value[ARCH_REG_FP], 8))
			found.regs.known |= 1U << ARCH_REG_FP;
		*p = found;
		return true;
	}
	// Assembly that makes room for a buffer keeps its old stack pointer in a register. Starting there
	// passes over the stale addresses in the buffer.
	uint64_t nearest = UINT64_MAX;
	for (size_t i = 0; i < ARCH_SAVED_REG_COUNT; i++) {
		uint64_t value = regs->value[saved_regs[i]];
		if (regs->known >> saved_regs[i] & 1 && value > sp + PAGE_BYTES &&
		    value - sp < MAX_SCAN_BYTES)
			nearest = min_u64(nearest, value);
	}
	bool has_buffer = nearest != UINT64_MAX && sp % NEAR_BYTES == 0;
	enum proof proof = has_buffer ? scan_from(w, p, nearest, NEAR_BYTES, PROOF_NONE, &found) : PROOF_NONE;
	if (!proof_suffices(proof))
		proof = scan_from(w, p, sp, MAX_SCAN_BYTES, proof, &found);
	if (proof == PROOF_NONE)
		return false;
	// A function that has left the frame pointer alone passes on its caller's.
	if (regs->known >> ARCH_REG_FP & 1 && found.regs.value[ARCH_REG_SP] == sp + 8) {
		found.regs.value[ARCH_REG_FP] = fp;
		found.regs.known |= 1U << ARCH_REG_FP;
	}
	*p = found;
	return true;
}

// A scan leaves the frames that rules vouch for, and may meet a guard page within the thread's stack. So only
// the page of the last return address is read in place.
static __attribute__((noinline)) bool step_by_scan(struct walk *w, struct position *p)
{
	struct memory *memory = w->memory;
	if (memory->copy_count > w->max_copy_count)
		return false;
	uint64_t direct_start = memory->direct_start, direct_size = memory->direct_size;
	uint64_t sp = p->regs.value[ARCH_REG_SP];
	memory->direct_start = sp;
	memory->direct_size = sp - direct_start < direct_size ? page_up(sp) - sp : 0;
	bool is_found = find_caller_by_scan(w, p);
	memory->direct_start = direct_start;
	memory->direct_size = direct_size;
	return is_found;
}

static void frames_reverse(uint64_t *first, uint64_t *end)
{
	while (first < --end) {
		uint64_t frame = *first;
		*first++ = *end;
		*end = frame;
	}
}

void unwind_stack(struct unwind_space *space, struct memory *memory, const struct arch_regs *regs,
		  struct stack *stack, struct unwind_summary *summary)
{
	// Past the stack's capacity, its tail is a ring that ends up with the outermost frames.
	enum {
		RING_START = STACK_MAX_FRAMES - OUTERMOST_FRAMES_KEPT
	};
	*summary = (struct unwind_summary){};
	struct walk w;
	w.space = space;
	w.memory = memory;
	w.summary = summary;
	w.max_copy_count = MAX_COPIES_FOR_SCANS;
	w.recent_count = 0;
	struct position p = { .regs = *regs };
	interrupted_locate(&w, &p);
	// A function that probes its frame page by page may have only part of it yet. Its rule has the whole.
	summary->largest_frame = p.frame;
	summary->largest_frame_bytes = rule_at(&w, &p) >> 32;
	size_t at = 0, depth = 0;
	enum step step;
	do {
		if (UNLIKELY(at == STACK_MAX_FRAMES))
			at = RING_START;
		uint64_t frame = p.frame, sp = p.regs.value[ARCH_REG_SP];
		stack->frames[at++] = frame;
		step = step_by_rule(&w, &p);
		if (UNLIKELY(step > STEP_OUTERMOST) && step_by_scan(&w, &p))
			step = STEP_MOVED;
		uint64_t size = p.regs.value[ARCH_REG_SP] - sp;
		if (UNLIKELY(size > summary->largest_frame_bytes) && size <= INT64_MAX) {
			summary->largest_frame = frame;
			summary->largest_frame_bytes = size;
		}
	} while (++depth < MAX_DEPTH && step == STEP_MOVED);
	if (depth > STACK_MAX_FRAMES) {
		frames_reverse(stack->frames + RING_START, stack->frames + at);
		frames_reverse(stack->frames + at, stack->frames + STACK_MAX_FRAMES);
		frames_reverse(stack->frames + RING_START, stack->frames + STACK_MAX_FRAMES);
		stack->frames[RING_START - 1] = FRAME_GAP;
	}
	stack->count = (uint32_t)min_u64(depth, STACK_MAX_FRAMES);
	stack->is_complete = step == STEP_OUTERMOST;
	summary->depth = depth;
	summary->outermost_sp = p.regs.value[ARCH_REG_SP];
}

// Notes a word that the walk relied on, which must be where it was thought to be.
static void trail_note(struct walk *w, struct unwind_trail *trail, uint64_t address, uint64_t value)
{
	uint64_t word;
	trail->is_repeatable &= memory_read(w->memory, address, &word, sizeof(word)) && word == value;
	trail->words[trail->word_count++] = (struct unwind_word){ address, value };
}

// Where a simple rule has the caller's frame pointer, in bytes below the frame's address; 0 if it is kept.
static uint64_t rule_fp_place(uint64_t rule)
{
	size_t i = 0;
	while (saved_regs[i] != ARCH_REG_FP)
		i++;
	return (rule >> (8 + 4 * i) & 15) * 8;
}

void unwind_trail(struct unwind_space *space, struct memory *memory, struct arch_regs *regs,
		  uint64_t fp_address, uint32_t max_frames, struct unwind_trail *trail)
{
	struct unwind_summary summary = {};
	struct walk w;
	w.space = space;
	w.memory = memory;
	w.summary = &summary;
	w.max_copy_count = MAX_COPIES_FOR_SCANS;
	bool is_of_call = fp_address;
	w.recent_count = 0;
	struct position p = { .regs = *regs };
	const uint64_t *value = p.regs.value;
	caller_locate(&w, &p, value[ARCH_REG_PC]);
	trail->frame_count = trail->word_count = 0;
	trail->is_repeatable = true;
	enum step step = STEP_MOVED;
	while (step == STEP_MOVED) {
		trail_note(&w, trail, value[ARCH_REG_SP] - 8, value[ARCH_REG_PC]);
		trail->frames[trail->frame_count++] = p.frame;
		if (trail->frame_count == max_frames || p.frame == FRAME_UNKNOWN)
			break;
		uint64_t rule = rule_at(&w, &p), fp = value[ARCH_REG_FP];
		bool is_simple = (rule & 15) == RULE_SIMPLE;
		unsigned base = is_simple ? rule >> 4 & 15 : ARCH_REG_FP;
		// A register that an earlier scan has lost decides nothing.
		bool uses_base = p.regs.known >> base & 1 && rule != RULE_OUTERMOST;
		if (uses_base && base == ARCH_REG_FP)
			trail_note(&w, trail, fp_address, fp);
		trail->is_repeatable &= !uses_base || base == ARCH_REG_FP || base == ARCH_REG_SP;
		step = step_by_rule(&w, &p);
		// The copies so far have filled the cache of frame information, and do not recur.
		if (is_of_call && step > STEP_OUTERMOST)
			w.max_copy_count =
				min_u64(w.max_copy_count, memory->copy_count + MAX_COPIES_FOR_CALL_SCANS);
		// A call's trail on a coroutine's stack ends with its rules, so that it can be cached.
		bool may_scan =
			!is_of_call || value[ARCH_REG_SP] - memory->direct_start < memory->direct_size;
		if (step > STEP_OUTERMOST && may_scan && step_by_scan(&w, &p)) {
			step = STEP_MOVED;
			// Past a coroutine's stack, the scan may have reached memory that is unmapped later.
			trail->is_repeatable &=
				value[ARCH_REG_SP] - 8 - memory->direct_start < memory->direct_size;
		}
		if (is_simple && rule_fp_place(rule))
			fp_address = value[ARCH_REG_SP] - rule_fp_place(rule);
		else if (value[ARCH_REG_FP] != fp)
			fp_address = fp;
	}
	trail->is_complete = step == STEP_OUTERMOST;
	*regs = p.regs;
}
