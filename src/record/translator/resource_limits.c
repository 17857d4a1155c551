#include "record/translator/resource_limits.h"

#include <linux/capability.h>

static bool has_capability(unsigned capability)
{
	struct __user_cap_header_struct header = { .version = _LINUX_CAPABILITY_VERSION_3 };
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {};
	SYS(capget, &header, sets);
	return sets[CAP_TO_INDEX(capability)].effective & CAP_TO_MASK(capability);
}

static int64_t exchange_limit(struct rlimit *limit, uint64_t new_address, uint64_t old_address)
{
	struct rlimit old = *limit, requested = old;
	if (new_address && !system_read_guest(&requested, new_address, sizeof(requested)))
		return -EFAULT;
	if (requested.rlim_cur > requested.rlim_max)
		return -EINVAL;
	if (requested.rlim_max > old.rlim_max && !has_capability(CAP_SYS_RESOURCE))
		return -EPERM;
	*limit = requested;
	return !old_address || system_write_guest(old_address, &old, sizeof(old)) ? 0 : -EFAULT;
}

int64_t resource_limits_make_syscall(struct thread *thread)
{
	const uint64_t *regs = thread->regs;
	bool is_prlimit = regs[RAX] == SYS_prlimit64;
	int pid = is_prlimit ? (int)regs[RDI] : 0, resource = (int)regs[is_prlimit ? RSI : RDI];
	if ((resource != RLIMIT_AS && resource != RLIMIT_DATA) || (pid && pid != SYS(getpid)))
		return syscalls_forward(thread, thread->regs);
	struct counts_limits *limits = &thread->group->limits;
	struct rlimit *limit = resource == RLIMIT_AS ? &limits->address_space : &limits->data;
	if (is_prlimit)
		return exchange_limit(limit, regs[RDX], regs[R10]);
	if (!regs[RSI])
		return -EFAULT;
	return regs[RAX] == SYS_setrlimit ? exchange_limit(limit, regs[RSI], 0)
					  : exchange_limit(limit, 0, regs[RSI]);
}

bool resource_limits_allow(const struct thread *thread, struct address_map_usage growth)
{
	const struct counts_limits *limits = &thread->group->limits;
	struct address_map_usage usage = address_map_get_usage();
	// As in the kernel's may_expand_vm(), a soft RLIMIT_DATA of 0 stands for the hard one.
	return growth.total_bytes <= excess_u64(limits->address_space.rlim_cur, usage.total_bytes) &&
	       growth.data_bytes <=
		       excess_u64(limits->data.rlim_cur ?: limits->data.rlim_max, usage.data_bytes);
}

static void apply_limit(int resource, struct rlimit limit, enum limits_scope scope)
{
	struct rlimit actual = {};
	SYS(getrlimit, resource, &actual);
	actual.rlim_cur = min_u64(limit.rlim_cur, actual.rlim_max);
	if (scope == LIMITS_SOFT_AND_HARD)
		actual.rlim_max = min_u64(limit.rlim_max, actual.rlim_max);
	SYS(setrlimit, resource, &actual);
}

void resource_limits_apply(const struct counts_limits *limits, enum limits_scope scope)
{
	apply_limit(RLIMIT_AS, limits->address_space, scope);
	apply_limit(RLIMIT_DATA, limits->data, scope);
}

void resource_limits_lift(void)
{
	resource_limits_apply(&(struct counts_limits){ .address_space.rlim_cur = RLIM_INFINITY,
						       .data.rlim_cur = RLIM_INFINITY },
			      LIMITS_SOFT);
}

// mlock(2) also fails on pages that it cannot read in, which mlockall(2) skips. So only the first call, which
// reads none, gives the result.
static int64_t lock_range(uint64_t start, uint64_t size, uint64_t lock_flags)
{
	int64_t result = SYS(mlock2, start, size, MLOCK_ONFAULT);
	if (!result && !(lock_flags & MCL_ONFAULT))
		SYS(mlock, start, size);
	return result;
}

bool resource_limits_lock_new_range(uint64_t start, uint64_t size)
{
	return !(translator.lock_flags & MCL_FUTURE) || lock_range(start, size, translator.lock_flags) == 0;
}

static int64_t lock_current_ranges(uint64_t lock_flags)
{
	ADDRESS_MAP_EACH(range, 0, UINT64_MAX) {
		if (range.flags & RANGE_MAIN_STACK) {
			// msync(2) fails on the pages that the stack has yet to grow into.
			uint64_t bottom = range.end;
			while (bottom > range.start &&
			       SYS(msync, bottom - PAGE_BYTES, PAGE_BYTES, MS_ASYNC) == 0)
				bottom -= PAGE_BYTES;
			range.start = bottom;
		}
		int64_t result = lock_range(range.start, range.end - range.start, lock_flags);
		if (result) {
			SYS(munlockall);
			return result;
		}
	}
	return 0;
}

int64_t resource_limits_lock_all(struct thread *thread)
{
	uint64_t lock_flags = thread->regs[RAX] == SYS_mlockall ? (uint32_t)thread->regs[RDI] : 0;
	bool is_valid = lock_flags & (MCL_CURRENT | MCL_FUTURE) &&
			!(lock_flags & ~(uint64_t)(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT));
	system_lock();
	// An empty mlock(2) checks the permission. munlockall(2) and an invalid call go to the kernel.
	int64_t result =
		is_valid ? SYS(mlock, 0, 0)
			 : seccomp_make_guest_call((int64_t)thread->regs[RAX], lock_flags, 0, 0, 0, 0, 0);
	if (!result && lock_flags & MCL_CURRENT)
		result = lock_current_ranges(lock_flags);
	if (!result)
		translator.lock_flags = lock_flags;
	system_unlock();
	return result;
}
