// Stopping all other threads at safe points, where a thread's whole state is the program's registers and an
// address in the program's code.
//
// A thread is at a safe point during a system call of the program's, and where signals are delivered. One
// that runs in the code cache is sent STOP_SIGNAL, which takes it to the second kind. A thread in a system
// call is never signalled, so no call is interrupted.
//
// Whoever stops the world may set a thread's `next` to 0. That thread then resumes through
// signals_resume_at(), not where it left the cache. No function here may be called with the lock.
#pragma once

#include "record/translator/translator.h"

#pragma GCC visibility push(hidden)

// glibc's SIGCANCEL, which it does not let programs block. Its own use is told apart by the siginfo.
#define STOP_SIGNAL 32

// Both wait while the world is stopped.
void world_enter_safe_point(struct thread *thread);
void world_leave_safe_point(struct thread *thread);
// Passes through a safe point.
void world_poll(struct thread *thread);
// The caller is at a safe point, and follows with world_resume() whatever the result. Returns false if a
// thread did not stop in time, as when a debugger holds it.
bool world_stop(struct thread *thread);
// Also for the child of a fork, in which the thread that was stopping the world does not exist.
void world_resume(void);

siginfo_t world_make_stop_signal(void);
bool world_is_stop_signal(const siginfo_t *info);

#pragma GCC visibility pop
