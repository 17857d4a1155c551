// A lock that every process of a recording holds from before its watchdog starts until it exits, so that
// nothing merges the recording's files while one of them may still do so.
//
// The spool and the ranks' files have locks of their own, but those files are renamed and removed on the way
// to a profile. This one is a read lock on one byte of the output's directory, chosen by the output's name.
// It belongs to the open file description, so a forked watchdog shares it. Other hosts do not see it.
#pragma once

// Returns the descriptor that holds the lock, or -1 if the directory cannot be read or locked.
int recording_lock_acquire(const char *output_path);
// Whether any open file description but that of `own_fd` holds it. `own_fd` may be -1.
bool recording_lock_is_held(const char *output_path, int own_fd);
