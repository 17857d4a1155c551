#include <linux/futex.h>
#include <sys/syscall.h>

#include "bare_call.h"
#include "record/heap/heap.h"

#define SPINS 200
#define PATIENCE_US 2000000
#define NAP_US 100

enum {
	FREE,
	HELD,
	WANTED,
};

static struct {
	alignas(64) _Atomic uint32_t state;
	_Atomic pthread_t owner;
} locks[HEAP_LOCK_COUNT];

// Other libraries' fork handlers may allocate after this one's has taken the locks.
static _Atomic pthread_t owner_of_all;

static bool holds_all(void)
{
	pthread_t owner = atomic_load_explicit(&owner_of_all, memory_order_relaxed);
	return UNLIKELY(owner) && owner == pthread_self();
}

static void owner_set(enum heap_lock lock, pthread_t owner)
{
	atomic_store_explicit(&locks[lock].owner, owner, memory_order_relaxed);
}

inline __attribute__((always_inline)) bool heap_lock_try(enum heap_lock lock)
{
	uint32_t expected = FREE;
	if (locks[lock].state != FREE || !atomic_compare_exchange_strong(&locks[lock].state, &expected, HELD))
		return holds_all();
	owner_set(lock, pthread_self());
	return true;
}

void heap_lock(enum heap_lock lock)
{
	for (int i = 0; i < SPINS; i++)
		if (heap_lock_try(lock))
			return;
	while (atomic_exchange(&locks[lock].state, WANTED) != FREE)
		arch_system_call(SYS_futex, (uint64_t)&locks[lock].state, FUTEX_WAIT_PRIVATE, WANTED, 0, 0,
				 0);
	owner_set(lock, pthread_self());
}

void heap_unlock(enum heap_lock lock)
{
	if (holds_all())
		return;
	owner_set(lock, 0);
	if (atomic_exchange(&locks[lock].state, FREE) == WANTED)
		arch_system_call(SYS_futex, (uint64_t)&locks[lock].state, FUTEX_WAKE_PRIVATE, 1, 0, 0, 0);
}

bool heap_holds_a_lock(void)
{
	for (enum heap_lock lock = 0; lock < HEAP_LOCK_COUNT; lock++)
		if (locks[lock].owner == pthread_self())
			return true;
	return false;
}

bool heap_lock_all(bool is_patient)
{
	if (!is_patient && heap_holds_a_lock())
		return false;
	for (enum heap_lock lock = 0; lock < HEAP_LOCK_COUNT; lock++) {
		if (is_patient)
			heap_lock(lock);
		for (int waited_us = 0; !is_patient && !heap_lock_try(lock); waited_us += NAP_US) {
			if (waited_us >= PATIENCE_US) {
				while (lock--)
					heap_unlock(lock);
				return false;
			}
			heap_nap(NAP_US);
		}
	}
	owner_of_all = pthread_self();
	return true;
}

void heap_unlock_all(void)
{
	owner_of_all = 0;
	for (enum heap_lock lock = HEAP_LOCK_COUNT; lock--;)
		heap_unlock(lock);
}

void heap_nap(uint64_t us)
{
	struct timespec time = timespec_from_ns(us * NS_PER_US);
	arch_system_call(SYS_nanosleep, (uint64_t)&time, 0, 0, 0, 0, 0);
}
