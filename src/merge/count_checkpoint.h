// A checkpoint of a running count, cheap enough to take every second.
//
// Making a profile of a large program takes too long for that. So a checkpoint has the profile of only those
// areas that have been read already, and a raw copy of the rest of the pool. The copy is read when the
// checkpoint is restored, which needs the program and its libraries at their paths.
#pragma once

#include "merge/tally.h"

// For a forked process, whose parent may only tally_hold() until this has cleared the pool's
// `is_being_copied`. The tally's profile must be from tally_complete_without_areas().
GBytes *count_checkpoint_create(struct tally *tally);
bool count_checkpoint_has_magic(const void *bytes, size_t size);
// `profile` is from profile_init(), and stays so on failure.
[[nodiscard]] bool count_checkpoint_restore(struct profile *profile, const void *bytes, size_t size,
					    struct error *err);
