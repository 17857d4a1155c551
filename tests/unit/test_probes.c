// The probes of `assay machine`.
#include <sched.h>

#include "hardware/probes.h"
#include "unit.h"

// With both threads on one CPU, each transfer takes a time slice, as on a busy machine.
static void test_scheduler_delay_is_not_core_to_core_latency(void **state)
{
	int cpu = sched_getcpu();
	probe_pin(cpu);
	assert_true(probe_handover_ns(cpu) == 0);
}

UNIT_MAIN(cmocka_unit_test(test_scheduler_delay_is_not_core_to_core_latency))
