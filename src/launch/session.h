// What every kind of recording does around its own work.
#pragma once

#include "launch/job_folder.h"
#include "launch/recording.h"

struct session {
	const struct recording_request *request;
	struct recording *recording;
	const char *kind;
	char *command;
	struct output output;
	struct signals signals;
	struct child child;
	int lock_fd; // see recording_lock.h
	int guardian_fd;
	pid_t guardian_pid;
	uint64_t start_ns;

	// For a command that is, or may start, a launcher.
	struct job_route route;
	int route_fd;
	char *job_folder;
	bool is_of_launcher;

	// For a rank. Its recording leaves a spool, or a profile without saving it.
	struct job_member member;
	int write_errno; // why the spool is not whole
	GHashTable *pinned_fds;
};

// Finds the program, and reserves the output. Until session_end(), the recording's exit status is that of a
// failure. Deinit the session even if this fails.
bool session_init(struct session *session, const char *kind, struct recording *recording,
		  const struct recording_request *request, struct error *err);
void session_deinit(struct session *session);

// The file that the recording is kept in until it is saved, or -1.
int session_spool_fd(const struct session *session);
// Gives `add` each fact about where and when the run is.
void session_facts(const struct session *session,
		   void (*add)(void *owner, const char *key, const char *value), void *owner);
// Starts a process that waits for Assay to be killed, as with the rest of its process group. It then has
// `rescue` fill the recording's profile, and saves that. It takes the place of any earlier one. If it cannot
// start, the recording continues after a warning on standard error.
void session_guardian_start(struct session *session, void (*rescue)(void *owner), void *owner);
void session_guardian_dismiss(struct session *session);
// Shows progress from the program's end until the session's.
void session_merging_begin(const struct session *session);
// Saves the recording's profile. `status` is the program's, from waitpid().
bool session_end(struct session *session, int status, struct error *err);

// Embeds sources, and saves a profile.
bool session_save(struct recording *recording, struct output *output, const struct source_search *search,
		  struct error *err);
// Merges the spool of one program.
bool session_spool_merge(struct profile *profile, int fd, const GString *pending, GHashTable *pinned_fds,
			 struct error *err);
// Makes the recording's profile from its spool, or leaves that for the job.
bool session_spool_hand_over(struct session *session, struct spool_file *spool, GHashTable *pinned_fds,
			     struct error *err);

// session_rank.c
// Joins the job. A rank that is not wanted, or cannot, goes on to its program unrecorded.
void session_rank_init(struct session *session);
// Has the ranks that the program starts with MPI_Comm_spawn join this recording, where no hook does so.
void session_prepare_spawn(const struct session *session);
// Leaves the job, and does the merging that falls to this rank.
bool session_rank_end(struct session *session, struct error *err);
