// Finding damage in a profile of release 0.1.0, which has no checksum, by values that it never wrote.
#pragma once

#include "profile/profile.h"

// The name of the first table with such a value, or NULL.
const char *profile_find_implausible_table(const struct profile *profile);
