// Signal masks. The kernel kills a thread that touches a guard page with SIGSEGV blocked, and nothing could
// be reported. So a request to block all signals leaves that one out. A request that names it apart stands.
#include "record/heap/bounds.h"

#define FUNCTIONS(X) X(sigprocmask) X(pthread_sigmask)
FUNCTIONS(AS_NEXT)

void heap_masks_init(void)
{
	FUNCTIONS(AS_LOOK_UP)
}

// Nothing uses SIGSTKFLT, so only a mask that is meant for everything has it.
static const sigset_t *mask_spare(int how, const sigset_t *asked, sigset_t *spared)
{
	if (!asked || how == SIG_UNBLOCK || heap.mode != HEAP_CHECKING || !heap.poisons ||
	    !sigismember(asked, SIGSTKFLT))
		return asked;
	*spared = *asked;
	sigdelset(spared, SIGSEGV);
	return spared;
}

#define AS_MASKER(name) \
	INSIDE_EXPORT int name(int how, const sigset_t *asked, sigset_t *old) \
	{ \
		sigset_t spared; \
		KERNEL_WRITES(old, sizeof(uint64_t)); \
		return NEXT(name)(how, mask_spare(how, asked, &spared), old); \
	}
FUNCTIONS(AS_MASKER)
