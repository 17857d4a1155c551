// How a debugger uses the heap checker. It needs no recording, and no debug information for the library.
//
// Start the program with HEAP_LIBRARY in LD_PRELOAD, and HEAP_DEBUGGER_VARIABLE set to `low`, `medium` or
// `high`. The other settings are the usual ones, nothing is recorded, and leaks are not looked for. In a
// program that is static or has its own allocator, the answers say that nothing is checked, or are not there.
//
// Stopping at errors: `break assay_heap_error`, which is pending until the library loads. There, read
// `(char *)&assay_heap_answer`. The thread that is stopped is the one that found the error, and its innermost
// frames are the checker's. Each distinct error stops once. A touch of a guard page is first a SIGSEGV at an
// address for which heap_debugger_holds(). Pass that on to the program (`continue`) and the breakpoint
// follows, with the access just beyond <signal handler called>. The program can go on at every level.
//
// An answer is lines of text. The first is a sentence, and the others are there if they apply:
//
//   Wrote 1 byte just past a 37-byte block.
//   kind overrun             for an error: a name from HEAP_FAULTS
//   found free               for an error: a name from HEAP_FINDERS. After `call`, the deed was done earlier
//   block 0x400000001008 37  its start and size
//   allocated 0x5555555551a8 0x7ffff7dd3249
//   freed 0x5555555551c0 0x7ffff7dd3249
//
// A stack's addresses come innermost first. Each lies within its call, so `info line *ADDRESS` gives its
// line. A block that was allocated while checks were off has no stack.
#pragma once

#include "spool/heap.h"

#define HEAP_LIBRARY "libassay-heap.so"
#define HEAP_DEBUGGER_VARIABLE "ASSAY_HEAP_DEBUGGER"
#define HEAP_ANSWER_BYTES 1024

static inline bool heap_debugger_holds(uint64_t address)
{
	return address - HEAP_START < HEAP_BYTES;
}

// The rest is in the checker. The two that a debugger calls take no lock, so other threads may be stopped
// anywhere.

// The latest error. No other thread changes it until assay_heap_error() has returned.
extern char assay_heap_answer[HEAP_ANSWER_BYTES];
// Does nothing. `answer` is the above.
void assay_heap_error(const char *answer);
// The answer for any address, which lasts until the next call: `print (char *)assay_heap_describe(p)`.
const char *assay_heap_describe(const void *address);
// Switches checks on (1) or off (0), or only asks (-1): `print (int)assay_heap_switch(0)`. Returns whether
// they are now on, or -1 if the checker is not this program's allocator.
int assay_heap_switch(int setting);
