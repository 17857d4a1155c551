// The stacks of processes on this host, at one moment, without a debugger.
#pragma once

#include "inspect/namer.h"

// The request has `processes`: [{rank, pid}], and may have `is_whole` and `has_marks`.
//
// The answer has groups of `main` threads and of `other` threads, each with a `stack` or an `error`; `notes`;
// and `held_ns`, the longest that a thread was kept from running. With `has_marks` it has `marks`:
// [{rank, mark, is_waiting}], where a mark changes when the rank gets on with its work.
json_t *snapshot_take(struct namer *namer, const json_t *request);

// The same for core files, in `paths`, with `processes`: [{rank, pid, program, path, signal}].
json_t *snapshot_read_cores(struct namer *namer, char **paths, bool is_whole, struct error *err);
