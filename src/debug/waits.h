// Who waits for whom, from the ranks' pending MPI operations.
#pragma once

#include "inspect/message.h"

// `queues` are the agents', each with its rank's `state`. Gives:
//   groups     {ranks, operations} or {ranks, error}
//   deadlocks  [{ranks, text, is_certain}]
//   held       the set that has long been waiting for ranks that are stopped, have ended or are deadlocked
json_t *waits_analyze(json_t *queues);
