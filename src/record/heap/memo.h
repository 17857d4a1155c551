// The stack of a call, without unwinding.
//
// A thread remembers which words of its stack decided each walk: the return addresses, and some frame
// pointers. If they are still there, so is the stack, and the loads that show it do not wait for each other.
// Stacks that share their first words are told apart as in a trie: the first word that differs goes into the
// next key. A stack with more words than a memo has room for takes several. Each but the last ends in a
// link: a check at place 0 that cannot hold, whose value stands for all the words so far and goes into the
// next key.
#pragma once

#include "record/heap/heap.h"

#define HEAP_CHECK_PLACE_BITS 16

static inline uint64_t heap_mix(uint64_t key, uint64_t word)
{
	return ((key >> 32 | key << 32) ^ word) * UINT64_C(0x9e3779b97f4a7c15);
}

static inline uint16_t *heap_memo_place(struct heap_thread *thread, uint64_t key)
{
	return &thread->memos.index[key >> thread->memos.index_shift];
}

HEAP_INLINE struct heap_memo *heap_memo_find(struct heap_thread *thread, struct heap_call call)
{
	const uint64_t *words = (const uint64_t *)call.sp - 1;
	uint64_t key =
		heap_mix(call.sp + atomic_load_explicit(&heap.code_version, memory_order_relaxed), *words);
	for (uint32_t passed_count = 0;;) {
		struct heap_memo *memo = &thread->memos.ring[*heap_memo_place(thread, key)];
		if (UNLIKELY(memo->key != key))
			return heap_memo_make(thread, key, passed_count, call);
		uint64_t word = call.fp;
		if (!memo->checks_fp || word == memo->fp) {
			const uint64_t *check = memo->checks;
			while ((word = words[(uint16_t)*check]) == *check >> HEAP_CHECK_PLACE_BITS)
				check++;
			if (LIKELY(!*check))
				return memo;
			if (UNLIKELY(!(uint16_t)*check)) {
				word = *check;
				passed_count++;
			}
		}
		key = heap_mix(key, word);
	}
}
