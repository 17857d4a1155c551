// Starting the user's command.
#pragma once

#include "base/error.h"
#include "launch/signals.h"

// As a shell's, and `env`'s.
enum {
	EXIT_ASSAY_FAILED = 125,
	EXIT_CANNOT_RUN = 126,
	EXIT_NOT_FOUND = 127,
};

struct child {
	char **command;
	char *path;	      // of the program that the command names
	bool dies_with_assay; // a launcher kills only the process that it started
	pid_t pid;
	int fd; // lets the child go on, and brings back the reason why its exec failed
};

// Finds the program, unless `path` gives it. Returns 0, or the exit status for `err`.
int child_init(struct child *child, char **command, const char *path, struct error *err);
void child_deinit(struct child *child);
// Checks that the program may have a stack of this size.
bool child_stack_check(uint64_t stack_bytes, struct error *err);
// Gives it to the program that this process runs next. 0 leaves the limit alone.
bool child_stack_set(uint64_t stack_bytes);
// Forks a child that waits for child_release(). `stack_bytes` may be 0, to leave the limit alone.
bool child_fork(struct child *child, char **environment, uint64_t stack_bytes, const struct signals *signals,
		struct error *err);
// Returns 0 once the program runs, or the exit status for `err`.
int child_release(struct child *child, struct error *err);

// As a shell would take it. The caller frees it.
char *child_command_text(char **words);
// As a shell gives it, from that of waitpid().
int child_exit_status(int status);
