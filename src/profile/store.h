// The profile as a file: one SQLite database, built and read in memory, so it needs no locks.
#pragma once

#include "profile/profile.h"

GBytes *profile_serialize(const struct profile *profile);
// Fills a profile from profile_init(). Safe on any bytes. On failure, `err` says what they are not.
bool profile_deserialize(struct profile *profile, const void *bytes, size_t size, struct error *err);
// The same for the file at `path`.
bool profile_load(struct profile *profile, const char *path, struct error *err);
