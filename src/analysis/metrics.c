#include "analysis/metrics.h"

#include <string.h>

#include "base/activity.h"
#include "base/util.h"

#define AS_ROW(id, name, words, on_cpu) \
	{ name, { words, "Thread time in this activity: samples, scaled to the kernel's totals" } },

static const struct {
	const char *name;
	struct metric_words words;
} rows[] = {
	{ "time_s", { "time", "Thread time, running or waiting, summed over threads and ranks" } },
	{ "cpu_s", { "CPU time", "The part of the time that is spent running" } },
	{ "vector_s", { "vector time", "Computing time at vector instructions" } },
	{ "mpi_s", { "MPI time", "Time inside MPI: running + asleep + without a CPU" } },
	ACTIVITIES(AS_ROW) //
	{ "read_bytes", { "bytes read", "The kernel's count, from files, pipes and sockets" } },
	{ "written_bytes", { "bytes written", "The kernel's count, to files, pipes and sockets" } },
	{ "page_faults", { "page faults", "Minor + major" } },
	{ "context_switches", { "context switches", "Times that a thread was given a CPU" } },
	{ "resident_bytes", { "memory", "Resident bytes, summed over processes" } },
	{ "instructions", { "instructions", "Instructions run (Ir). A rep of N rounds counts N + 1" } },
	{ "spin_instructions",
	  { "spin-waiting instructions", "Those in the waiting loops of OpenMP and MPI" } },
	{ "calls", { "calls", "Arrivals at the function's start" } },
	{ "cycles", { "cycles", "The core's cycles in user code, from samples of its counter" } },
	{ "retired_instructions",
	  { "retired instructions", "Instructions of user code, from samples of the core's counter" } },
	{ "samples", { "samples", "The number at the end of each folded stack" } },
	{ "l1_misses",
	  { "L1 data misses", "D1mr + D1mw where they are simulated; only loads where they are sampled" } },
	{ "llc_misses",
	  { "last-level data misses",
	    "DLmr + DLmw where they are simulated; only loads where they are sampled" } },
	{ "l2_misses", { "L2 data misses", "Of loads, and of stores where they are simulated" } },
	{ "tlb_misses", { "TLB misses", "Of loads, and of stores where they are simulated" } },
	{ "loads", { "loads", "Reads of memory. An instruction that changes memory is a load and a store" } },
	{ "stores", { "stores", "Writes to memory" } },
	{ "cycles", { "cycles", "Of the core's clock" } },
	{ "stall_cycles", { "cycles lost", "What the run would save if these accesses hit L1; modelled" } },
	{ "l2_stall_cycles", { "cycles lost to L2", "The part of the loss that waits for L2; modelled" } },
	{ "l3_stall_cycles", { "cycles lost to L3", "The part of the loss that waits for L3; modelled" } },
	{ "ram_stall_cycles", { "cycles lost to RAM", "The part of the loss that waits for RAM; modelled" } },
	{ "tlb_stall_cycles",
	  { "cycles lost to the TLB", "The part of the loss that waits for page walks; modelled" } },
	{ "sharing_stall_cycles",
	  { "cycles lost to sharing",
	    "The part of the loss that waits for lines that other threads write; modelled" } },
	{ "load_cycles",
	  { "cycles of load latency",
	    "Summed over sampled loads. They overlap, so this can exceed the run" } },
	{ "load_wait_cycles",
	  { "cycles of load latency beyond L1's",
	    "Summed over loads. They overlap, so this can exceed the run; modelled" } },
	{ "allocated_bytes", { "bytes allocated", "The sizes of all blocks, freed or not" } },
	{ "allocations", { "allocations", "Calls of malloc, realloc, new and their kin" } },
	{ "peak_bytes", { "bytes at the peak", "The blocks in use when each process's heap was largest" } },
	{ "leaked_bytes", { "bytes leaked", "The blocks that nothing pointed to at the end" } },
	// Valgrind's events.
	{ "Dr", { "data reads", "Dr" } },
	{ "Dw", { "data writes", "Dw" } },
	{ "I1mr", { "L1 instruction misses", "I1mr, simulated" } },
	{ "D1mr", { "L1 read misses", "D1mr, simulated" } },
	{ "D1mw", { "L1 write misses", "D1mw, simulated" } },
	{ "ILmr", { "last-level instruction misses", "ILmr, simulated" } },
	{ "DLmr", { "last-level read misses", "DLmr, simulated" } },
	{ "DLmw", { "last-level write misses", "DLmw, simulated" } },
	{ "I2mr", { "L2 instruction misses", "I2mr, simulated" } },
	{ "D2mr", { "L2 read misses", "D2mr, simulated" } },
	{ "D2mw", { "L2 write misses", "D2mw, simulated" } },
	{ "Bc", { "conditional branches", "Bc" } },
	{ "Bcm", { "mispredicted conditional branches", "Bcm, simulated" } },
	{ "Bi", { "indirect branches", "Bi" } },
	{ "Bim", { "mispredicted indirect branches", "Bim, simulated" } },
	{ "Ge", { "atomic operations", "Ge" } },
	{ "sysCount", { "system calls", "sysCount" } },
	// Xdebug's, and the Python converters'.
	{ "Time_(10ns)", { "steps of 10 ns", "Time_(10ns)" } },
	{ "Memory_(bytes)", { "bytes of memory", "Memory_(bytes)" } },
	{ "ns", { "nanoseconds", "ns" } },
	{ "Microseconds", { "microseconds", "" } },
};

struct metric_words metric_words(const char *name)
{
	for (size_t i = 0; i < COUNT_OF(rows); i++)
		if (strcmp(rows[i].name, name) == 0)
			return rows[i].words;
	return (struct metric_words){ name, "" };
}
