// A count has no records for its spool file. It keeps its latest checkpoint or profile there instead, so that
// a kill of every process loses only the end of the run. A kill at any moment leaves the last whole one
// readable.
#pragma once

#include "profile/profile.h"

// `fd` is that of a spool file. These two set errno if they fail.
[[nodiscard]] bool interim_write(int fd, const struct profile *profile);
// `bytes` is a serialized profile, or a checkpoint (merge/count_checkpoint.h).
[[nodiscard]] bool interim_write_bytes(int fd, GBytes *bytes);
bool interim_is_in(int fd);
// Fills a profile from profile_init().
bool interim_read(int fd, struct profile *profile, struct error *err);
