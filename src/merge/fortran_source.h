// What a Fortran source file says about the pointers that one of its statements allocates or associates.
#pragma once

#include "profile/profile.h"

// Whether the statement at `location` assigns to a variable or a pointer.
bool fortran_source_is_assignment(const struct profile *profile, const struct profile_location *location);
// Whether the statement gives a target to a pointer that then certainly loses it: one that is local to a
// procedure, or is later nullified, associated or allocated again. False without the source.
bool fortran_source_loses_target(const struct profile *profile, const struct profile_location *location);
