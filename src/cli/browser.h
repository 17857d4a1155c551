// Showing a page to the user.
#pragma once

#include "base/error.h"

// Starts the user's browser on a file, and does not wait for it. Under WSL, that is the browser of Windows.
bool browser_open(const char *path, struct error *err);
