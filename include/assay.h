/* Switches the checks of `assay heap` on and off. Without Assay these do nothing, and need no library.
 * Run with `assay heap --paused` to leave out all that comes before the first assay_heap_start(). */
#ifndef ASSAY_H
#define ASSAY_H

#include <malloc.h>

/* An option that the C library does not know, and so ignores. */
#define ASSAY_HEAP_OPTION 0x41737379

static __inline__ void assay_heap_start(void)
{
	mallopt(ASSAY_HEAP_OPTION, 1);
}

static __inline__ void assay_heap_stop(void)
{
	mallopt(ASSAY_HEAP_OPTION, 0);
}

#endif
