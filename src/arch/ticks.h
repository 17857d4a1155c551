// A clock that costs half of what clock_gettime() does. Its rate is steady, and must be measured.
#pragma once

#include <stdint.h>

#include "cpu.h"

static inline uint64_t arch_ticks(void)
{
	return ARCH_TICKS();
}
