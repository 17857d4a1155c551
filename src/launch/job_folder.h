// The folder in which a job's ranks leave their recordings, beside the output:
//
//   OUTPUT.ranks/ID/settings                   for the ranks of a launcher that Assay started
//   OUTPUT.ranks/ID/HOST.host/R.SIZE.PID.live  a rank's spool; .done or .full once it has ended. A spawned
//                                              rank has its job's offset after PID
//   OUTPUT.ranks/ID/world.N                    see launch/spawn.h
//   OUTPUT.ranks/ID/HOST.PID.part              a profile of the host's ranks, made by the last of them to end
//
// Ranks never wait for each other, and Assay makes no MPI call. A file is removed only after what was made
// from it is in place, and a rank that turns up twice is taken once, so a kill at any moment loses nothing.
// Locks only tell what is alive; nothing needs them to work between hosts.
#pragma once

#include "launch/rank.h"
#include "profile/profile.h"

#define JOB_SETTINGS_NAME "settings"

struct job_member {
	char *folder; // OUTPUT.ranks/ID
	char *host_folder, *path;
	int fd;
};

void job_member_init(struct job_member *member, const char *folder, const struct rank *rank);
void job_member_deinit(struct job_member *member);
// Makes the rank's file, which holds SPOOL_MAGIC.
bool job_member_join(struct job_member *member, struct error *err);
bool job_member_has_ended(const struct job_member *member);
// Marks the rank's file as ended, and as cut short if there was no room for it. An empty one is removed.
void job_member_end(struct job_member *member, bool has_room);
// Makes the host's part, if no other rank is left on the host. Returns whether that was so.
bool job_member_merge_host(struct job_member *member, GHashTable *pinned_fds);

// Makes a job's folder and the one above it, unless another user has taken either name. Sets errno if it
// fails.
bool job_folder_make(const char *folder);
// Takes the right to gather the job. Returns a descriptor for job_folder_release(), or -1.
int job_folder_claim(const char *folder);
void job_folder_release(const char *folder, int fd);
// Whether some host has ranks that are not in a part yet.
bool job_folder_has_hosts(const char *folder);
// Whether a rank or a merge is at work. If it `doubts_locks`, it may take a few seconds to watch other hosts.
bool job_folder_is_live(const char *folder, bool doubts_locks);
// Whether any rank has left more than an empty file.
bool job_folder_has_recordings(const char *folder);
// The newest job under OUTPUT.ranks, or NULL.
char *job_folder_find(const char *ranks_folder);
// Adds the ranks in the folder to `profile`, which has no nodes or is that of what started the job. With a
// set of the paths `taken` so far, it takes only other ones, of hosts that are done, and adds them to it.
void job_folder_gather(const char *folder, struct profile *profile, GHashTable *taken);
// Removes the folder if it is empty, and what dead jobs have left beside it.
void job_folder_tidy(const char *folder);
void job_folder_remove(const char *folder);
