// The code cache and its tables. Until a flush (flush.c), code is never moved or freed: a thread may be
// running it, or may yet return to it. A block that is out of date has its start replaced by a jump to the
// translator.
#include <sys/mman.h>

#include "record/translator/emit.h"

#define PC_BUCKETS (1 << 17)
#define CHUNK_BITS 14
#define CHUNK_BUCKETS (1 << 12)
#define TABLE_SLOTS (1 << 16)
#define MAX_BLOCK_BYTES 2048 // of the program's code
#define CACHE_MARGIN (1 << 20)
// The cache is flushed when one of its resources is used up to this many parts of CAPACITY_PARTS.
#define CAPACITY_PARTS 1024
#define FLUSH_PARTS 896
// One invalidation may add two exits for each block, so cold code counts as full at this size.
#define COLD_CAPACITY (CACHE_BYTES - CACHE_HOT_BYTES - COUNTS_MAX_BLOCKS * 2 * 40)

static uint32_t by_pc[PC_BUCKETS], by_chunk[CHUNK_BUCKETS];
static uint32_t entry_bytes[2];	   // of the spills, and of those and emit_frame()
static uint32_t shared_code_bytes; // at the start of the cache, which a flush keeps
static bool is_unmapped;
static uint32_t anchor_count, flush_parts = FLUSH_PARTS;

static struct counts_block *block_of(uint32_t id)
{
	return &translator.process->blocks[id];
}

// Near addresses share pages of the table.
static uint32_t *pc_bucket(uint64_t pc)
{
	return &by_pc[(pc / 4 + (pc >> 19) * 40503) % PC_BUCKETS];
}

static uint64_t *table_slot(uint64_t pc, enum arrival arrival)
{
	return (uint64_t *)(uintptr_t)(arrival == ARRIVE_BY_CALL ? CALL_TABLE : JUMP_TABLE) +
	       pc % TABLE_SLOTS;
}

static void slots_reset(uint64_t pc)
{
	*table_slot(pc, ARRIVE_BY_JUMP) = CACHE_BASE + emitter.jump_miss;
	*table_slot(pc, ARRIVE_BY_CALL) = CACHE_BASE + emitter.call_miss;
}

static uint32_t miss_emit(enum exit_kind kind, enum arrival arrival)
{
	uint32_t place = emit_here();
	emit_gs(OP_STORE | WIDE, RAX, NO_BASE, IN_THREAD(target));
	emit_unspill(2);
	emit_exit((struct exit){ .kind = (uint8_t)kind, .arrival = (uint8_t)arrival });
	return place;
}

static void reset_tables(void)
{
	emitter.at = emit_address(shared_code_bytes);
	emitter.other = emit_address(CACHE_HOT_BYTES);
	for (uint64_t pc = 0; pc < TABLE_SLOTS; pc++)
		slots_reset(pc);
	translator.process->block_count = 1;
	translator.process->step_count = anchor_count = 0;
	flush_parts = FLUSH_PARTS;
}

void cache_init(void)
{
	uint8_t *cache = system_map(CACHE_BASE, CACHE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC, 0);
	system_map(JUMP_TABLE, sizeof(uint64_t) * 2 * TABLE_SLOTS, PROT_READ | PROT_WRITE, MAP_POPULATE);
	// Past what a small program needs, large pages spare faults and TLB misses.
	SYS(madvise, cache + (2 << 20), CACHE_HOT_BYTES - (2 << 20), MADV_HUGEPAGE);
	SYS(madvise, cache + CACHE_HOT_BYTES + (2 << 20), CACHE_BYTES - CACHE_HOT_BYTES - (2 << 20),
	    MADV_HUGEPAGE);
	emitter = (struct emitter){ .at = cache, .other = cache + CACHE_HOT_BYTES };
	emit_spill(2);
	entry_bytes[0] = emit_here();
	emit_frame();
	entry_bytes[1] = emit_here();
	emitter.at = cache; // place 0 is where a return lands that no call made
	emit_gs(OP_LOAD, RCX, NO_BASE, IN_THREAD(node_before_return));
	emit_gs(OP_STORE, RCX, NO_BASE, IN_COUNTS(node));
	emitter.odd_jump = miss_emit(EXIT_ODD_RETURN, ARRIVE_BY_JUMP);
	emitter.jump_miss = miss_emit(EXIT_INDIRECT, ARRIVE_BY_JUMP);
	emitter.call_miss = miss_emit(EXIT_INDIRECT, ARRIVE_BY_CALL);
	emitter.signal_exit = emit_here();
	emit_bytes(&(struct exit){ .kind = EXIT_SIGNAL }, sizeof(struct exit));
	emitter.check_fault_exit = emit_here();
	emit_bytes(&(struct exit){ .kind = EXIT_CHECK_FAULT }, sizeof(struct exit));
	shared_code_bytes = (emit_here() + 63) & ~63U;
	reset_tables();
}

static uint32_t get_step_capacity(void)
{
	return translator_traces ? TRACE_MAX_STEPS : COUNTS_MAX_STEPS;
}

static uint32_t get_cold_bytes(void)
{
	return (uint32_t)((uint64_t)emitter.other - CACHE_BASE - CACHE_HOT_BYTES);
}

// Without the lock, another thread may have swapped the two cursors.
bool cache_is_full(void)
{
	if (is_unmapped)
		return false;
	const struct counts_process *process = translator.process;
	uint64_t first = (uint64_t)*(uint8_t *volatile *)&emitter.at - CACHE_BASE,
		 second = (uint64_t)*(uint8_t *volatile *)&emitter.other - CACHE_BASE;
	uint64_t hot_bytes = min_u64(first, second) % CACHE_HOT_BYTES,
		 cold_bytes = excess_u64(max_u64(first, second), CACHE_HOT_BYTES);
	uint32_t block_limit = translator.pool->settings.flush_block_count;
	if (block_limit && flush_parts == FLUSH_PARTS && process->block_count > anchor_count + block_limit)
		return true;
	return process->block_count > COUNTS_MAX_BLOCKS / CAPACITY_PARTS * flush_parts ||
	       process->step_count > get_step_capacity() / CAPACITY_PARTS * flush_parts ||
	       hot_bytes > CACHE_HOT_BYTES / CAPACITY_PARTS * flush_parts ||
	       cold_bytes > COLD_CAPACITY / CAPACITY_PARTS * flush_parts;
}

void cache_postpone_flush(void)
{
	flush_parts = (flush_parts + CAPACITY_PARTS + 1) / 2;
}

void cache_clear(void)
{
	uint64_t kept_bytes = page_up(shared_code_bytes);
	SYS(madvise, CACHE_BASE + kept_bytes, CACHE_BYTES - kept_bytes, MADV_DONTNEED);
	memset(by_pc, 0, sizeof(by_pc));
	memset(by_chunk, 0, sizeof(by_chunk));
	reset_tables();
}

void cache_unmap(void)
{
	SYS(munmap, JUMP_TABLE, TABLES_END - JUMP_TABLE);
	SYS(munmap, CACHE_BASE, CACHE_BYTES);
	memset(by_chunk, 0, sizeof(by_chunk));
	is_unmapped = true;
}

// An anchor block has one byte of the cache, which never runs.
void cache_add_anchor(uint64_t pc, uint32_t module)
{
	*block_of(++anchor_count) = (struct counts_block){ .pc = pc, .module = module, .code = emit_here() };
	EMIT(0xcc);
	translator.process->block_count++;
}

uint32_t cache_get_anchor_site(uint32_t anchor_id)
{
	return shared_code_bytes + anchor_id;
}

uint32_t cache_find(uint64_t pc)
{
	uint32_t id = *pc_bucket(pc);
	while (id && (block_of(id)->pc != pc || !block_of(id)->body))
		id = block_of(id)->next_by_pc;
	return id;
}

static uint32_t block_begin(uint64_t pc)
{
	struct counts_process *process = translator.process;
	uint32_t id = process->block_count;
	if (id == COUNTS_MAX_BLOCKS || process->step_count > get_step_capacity() - UINT8_MAX ||
	    emit_here() > CACHE_HOT_BYTES - CACHE_MARGIN ||
	    get_cold_bytes() > CACHE_BYTES - CACHE_HOT_BYTES - CACHE_MARGIN)
		system_refuse(translator.program_path,
			      "the code cache is full, and one of its threads cannot be stopped for a flush");
	*block_of(id) = (struct counts_block){ .pc = pc, .code = emit_here(), .next_by_pc = *pc_bucket(pc) };
	return *pc_bucket(pc) = id;
}

uint32_t cache_block_add(uint64_t pc)
{
	const struct module *module = modules_find(pc);
	uint32_t id = block_begin(pc), *chunk = &by_chunk[(pc >> CHUNK_BITS) % CHUNK_BUCKETS];
	block_of(id)->module = module ? module->id : 0;
	block_of(id)->first_step = translator.process->step_count;
	block_of(id)->next_by_chunk = *chunk;
	return *chunk = id;
}

void cache_block_publish(void)
{
	translator.process->step_count += block_of(translator.process->block_count)->step_count;
	translator.process->block_count++;
}

uint32_t cache_part(uint32_t whole_id, uint32_t first_step, uint32_t step_count)
{
	const struct counts_block *whole = block_of(whole_id);
	uint64_t pc = counts_step_pc(translator.process, whole, first_step);
	first_step += whole->first_step;
	uint32_t id = *pc_bucket(pc);
	while (id && (block_of(id)->body || block_of(id)->first_step != first_step ||
		      block_of(id)->step_count != step_count))
		id = block_of(id)->next_by_pc;
	if (id)
		return id;
	struct counts_block *part = block_of(id = block_begin(pc));
	part->module = whole->module;
	part->first_step = first_step;
	part->step_count = (uint8_t)step_count;
	part->stub_count =
		first_step + step_count == whole->first_step + whole->step_count ? whole->stub_count : 0;
	translator.process->block_count++;
	return id;
}

uint32_t cache_entry_ready(uint32_t id, enum arrival arrival)
{
	const struct counts_block *block = block_of(id);
	if (arrival == ARRIVE_INSIDE || (arrival == ARRIVE_BY_JUMP && !block->is_entry))
		return block->body;
	return arrival == ARRIVE_BY_CALL && block->is_entry ? block->code : block->other_entry;
}

int32_t cache_entry_debt(uint32_t id, enum arrival arrival)
{
	return arrival == ARRIVE_BY_CALL ? 0 : block_of(id)->debt;
}

// Leads into a block, with rax and rcx spilled and no debt.
static void spilled_entry_emit(const struct counts_block *block, enum arrival arrival)
{
	if (block->is_entry && arrival == ARRIVE_BY_CALL) {
		emit_branch(ALWAYS, block->code + entry_bytes[0]);
	} else if (block->is_entry) {
		emit_gs(OP_LOAD, RAX, NO_BASE, IN_THREAD(site));
		emit_gs(OP_LOAD, RCX, NO_BASE, IN_COUNTS(node));
		emit_branch(ALWAYS, block->code + entry_bytes[1]);
	} else {
		if (arrival == ARRIVE_BY_CALL) { // a stub, perhaps, which will pass the call on
			emit_frame();
			emit_gs(OP_STORE, RAX, NO_BASE, IN_THREAD(site));
		}
		emit_unspill(2);
		if (block->debt)
			emit_count(0, -block->debt, true);
		emit_branch(ALWAYS, block->body);
	}
}

static uint32_t entry_make(uint32_t id, enum arrival arrival)
{
	if (cache_entry_ready(id, arrival))
		return cache_entry_ready(id, arrival);
	block_of(id)->other_entry = emit_here();
	emit_spill(2);
	spilled_entry_emit(block_of(id), arrival);
	return block_of(id)->other_entry;
}

void cache_enter(struct thread *thread, uint64_t pc, enum arrival arrival)
{
	uint32_t id = cache_find(pc) ?: blocks_translate(pc, 0);
	thread->counts->unassigned -= (uint64_t)cache_entry_debt(id, arrival);
	thread->next = CACHE_BASE + entry_make(id, arrival);
}

uint32_t cache_link(uint64_t pc, enum arrival arrival, int32_t debt)
{
	uint32_t id = cache_find(pc) ?: blocks_translate(pc, debt), entry = entry_make(id, arrival),
		 detour = emit_here();
	if (debt == cache_entry_debt(id, arrival))
		return entry;
	decode_begin();
	emit_count(0, debt - cache_entry_debt(id, arrival), !decode_flags_are_dead(pc, false));
	decode_end();
	emit_branch(ALWAYS, entry);
	return detour;
}

// The check for an address that is new falls straight into its block.
void cache_link_indirect(uint64_t pc, enum arrival arrival)
{
	uint64_t *slot = table_slot(pc, arrival);
	bool is_entry = modules_is_entry(pc),
	     is_in_line = !cache_find(pc) && is_entry == (arrival == ARRIVE_BY_CALL);
	uint32_t id = is_in_line ? 0 : cache_find(pc) ?: blocks_translate(pc, 0), check = emit_here();
	emit_check(pc, (uint32_t)(*slot - CACHE_BASE));
	if (!is_in_line)
		spilled_entry_emit(block_of(id), arrival);
	else if (is_entry)
		emitter.at[-6] += (uint8_t)entry_bytes[0]; // its `jrcxz` leaps the spills too
	else
		emit_unspill(2);
	if (is_in_line)
		blocks_translate(pc, 0);
	atomic_store_explicit((_Atomic uint64_t *)slot, CACHE_BASE + check, memory_order_release);
}

// Every block's code is longer than this jump, which is written in one store.
static void redirect(uint32_t place, uint64_t pc, enum arrival arrival, int32_t debt)
{
	uint32_t exit = emit_cold_exit(
		(struct exit){ .kind = EXIT_LINK, .pc = pc, .debt = debt, .arrival = (uint8_t)arrival });
	uint64_t bytes;
	memcpy(&bytes, emit_address(place), sizeof(bytes));
	bytes = (bytes >> 40 << 40) | (uint64_t)(exit - (place + 5)) << 8 | 0xe9;
	__asm__ volatile("movq %1, (%0)" : : "r"(emit_address(place)), "r"(bytes) : "memory");
	((struct exit *)emitter.other)[-1].place = (place + 1) % 64 <= 60 ? place + 5 : 0;
}

static void block_kill(uint32_t id)
{
	struct counts_block *block = block_of(id);
	uint32_t *link = pc_bucket(block->pc);
	while (*link != id)
		link = &block_of(*link)->next_by_pc;
	*link = block->next_by_pc;
	slots_reset(block->pc);
	redirect(block->body, block->pc, ARRIVE_INSIDE, block->debt);
	if (block->is_entry)
		redirect(block->code, block->pc, ARRIVE_BY_CALL, 0);
}

static uint64_t block_end(const struct counts_block *block)
{
	return counts_step_pc(translator.process, block, block->step_count) + !block->step_count;
}

void cache_invalidate(uint64_t start, uint64_t end)
{
	uint64_t first = excess_u64(start, MAX_BLOCK_BYTES) >> CHUNK_BITS;
	for (uint64_t chunk = first; chunk <= (end - 1) >> CHUNK_BITS && chunk < first + CHUNK_BUCKETS;
	     chunk++) {
		for (uint32_t *link = &by_chunk[chunk % CHUNK_BUCKETS]; *link;) {
			struct counts_block *block = block_of(*link);
			if (block->pc < end && block->pc + MAX_BLOCK_BYTES > start &&
			    block_end(block) > start) {
				block_kill(*link);
				*link = block->next_by_chunk;
			} else {
				link = &block->next_by_chunk;
			}
		}
	}
}
