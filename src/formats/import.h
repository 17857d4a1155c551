// Other tools' files, as profiles.
#pragma once

#include "formats/lines.h"
#include "profile/builder.h"

// Fills a profile from profile_init() with a Callgrind, Cachegrind or folded file, and takes over the
// descriptor. Safe on any bytes. The profile has the fact `is_imported`.
bool import_read(struct profile *profile, int fd, struct error *err);

// Each format's reader. The profile has one thread, to which they give the costs.
bool import_callgrind(struct profile_builder *builder, struct lines_reader *reader, struct error *err);
bool import_folded(struct profile_builder *builder, struct lines_reader *reader, struct error *err);
