// The SQLite header of a profile: its signature, its version, and the checksum of the whole file.
// docs/file-format.md gives the layout.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "base/error.h"

#define PROFILE_HEADER_BYTES 100

// What can be known about the bytes of a file whose header is valid.
enum profile_integrity {
	PROFILE_INTEGRITY_VERIFIED,    // they are as Assay wrote them
	PROFILE_INTEGRITY_EDITED,      // SQLite has changed them since, so the checksum no longer applies
	PROFILE_INTEGRITY_NO_CHECKSUM, // release 0.1.0 wrote them
};

// Whether these first bytes of a file are those of a database or a profile, even of a damaged one.
bool profile_header_has_signature(const void *bytes, size_t size);
// Fills in the checksum of a serialized database of at least PROFILE_HEADER_BYTES.
void profile_header_set_checksum(uint8_t *bytes, size_t size);
// Safe on any bytes. On failure, `err` says what they are not.
[[nodiscard]] bool profile_header_check(const uint8_t *bytes, size_t size, enum profile_integrity *integrity,
					struct error *err);
