// Lost blocks that belong to a Fortran main program's variables, and so are no leaks.
#pragma once

#include "merge/run.h"
#include "spool/heap.h"

// What the recorder knew of one row of `heap_errors` that is a leak.
struct heap_fortran_leak {
	uint32_t error_index;
	uint32_t site, owner_site; // as in `struct spool_heap_site`
	bool is_received_by_main;
};

// Whether the machine code of an optimized main program was handed the block's address. `run->stack` is the
// stack of `record`.
bool heap_fortran_is_received_by_main(struct run *run, const struct spool_heap_site *record);
// Removes the variables from the errors of one process, which are those from `first_error` on.
void heap_fortran_drop_variables(struct profile *profile, uint32_t first_error,
				 const struct heap_fortran_leak *leaks, uint32_t leak_count);
