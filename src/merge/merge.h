// Makes a profile from spools: one for all of a program's processes, or one for each rank on a host. It runs
// outside the program.
#pragma once

#include "profile/profile.h"
#include "spool/file.h"

struct merge_input {
	struct spool_contents contents;
	uint32_t rank;	   // or PROFILE_NONE
	const char *state; // the rank's, if the spool cannot tell it
};

// Fills a profile from profile_init(). Any bytes give some profile: damage ends a spool early. The last
// spool's facts are kept. With a `job_size`, the profile is ready to be combined, and has less detail for
// each rank the more there are. `pinned_fds` maps symbols_pin_key() to the descriptors of files kept open
// since the run, or is NULL.
void merge_spools(struct profile *profile, const struct merge_input *inputs, uint32_t count,
		  uint32_t job_size, GHashTable *pinned_fds);
