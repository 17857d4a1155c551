// Finding the processes that outlive the command, and so make its recording incomplete.
#pragma once

#include <glib.h>
#include <stdint.h>

// The metadata key that names them. A profile that has it is incomplete.
#define SURVIVORS_KEY "outlived_by"
// The note for the reader, as a format for those names.
#define SURVIVORS_NOTE \
	"The recording ended with the command, while %s was still running, so that process's later work is " \
	"missing. To record it, have the command wait for its children."

// Call it once the command has been reaped. Processes that are about to exit get a fraction of a second to do
// so, during which `poll` is called every millisecond. Returns the names of the others, which the caller
// frees, or NULL if there is none. MPI's daemons do not count.
//
// A process is the command's if its environment names one of this process's descriptors, or if it is among
// `known_pids` (of uint32_t; may be NULL).
char *survivors_await(const GArray *known_pids, void (*poll)(void *owner), void *owner);
