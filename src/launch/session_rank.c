// What a session does in one rank of a job, in place of keeping an output of its own.
#include <stdio.h>
#include <sys/wait.h>

#include "base/set.h"
#include "base/text.h"
#include "launch/interim.h"
#include "launch/job_merge.h"
#include "launch/session.h"
#include "launch/spawn.h"

// Ranks that make no MPI call may end before others have begun. The last to end waits until this long into
// its run.
#define LATE_RANKS_NS (2 * NS_PER_S)
#define POLL_US 10000

void recording_decline(const struct recording_request *request, const char *reason)
{
	if (reason && request->rank->is_first_on_host)
		text_print_error("rank %u and any others on %s run unrecorded: cannot use %s",
				 request->rank->number, g_get_host_name(), reason);
	child_stack_set(request->stack_bytes);
	execvp(request->program_path ?: request->command[0], request->command);
	int cause = errno;
	text_print_error("cannot run %s: %s", request->command[0], strerror(cause));
	_exit(cause == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN);
}

void session_prepare_spawn(const struct session *session)
{
	const struct recording_request *request = session->request;
	const struct rank *rank = request->rank;
	// Only the sampler has MPI wrappers.
	if (strcmp(session->kind, "profile") != 0 || !request->settings || !request->command ||
	    !(rank || job_rank(environ, 0)))
		return;
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	g_strv_builder_addv(builder, (const char **)request->settings);
	g_autofree char *output_path = g_canonicalize_filename(session->output.path, NULL);
	if (rank)
		g_strv_builder_add_many(builder, "-o", output_path, NULL);
	g_auto(GStrv) settings = g_strv_builder_end(builder);
	spawn_export_description(&(struct spawn_description){
		.job_directory = rank ? session->member.folder : session->job_folder,
		.settings = settings,
		.parent_rank_end = rank ? MAX(rank->job_size, rank->number + 1) : 1,
		.has_gatherer = !rank,
	});
}

void session_rank_init(struct session *session)
{
	const struct recording_request *request = session->request;
	bool is_wanted = !request->wanted_ranks || set_holds(request->wanted_ranks, request->rank->number);
	g_autofree char *folder = g_strdup(request->job_folder);
	if (is_wanted && !folder) {
		g_autofree char *id = g_strdup(request->rank->parent_job_id) ?: rank_job_id();
		output_init_shared(&session->output, request->output_path, request->command[0], session->kind,
				   id);
		folder = output_job_folder(&session->output, id);
	}
	struct error err;
	if (is_wanted) {
		job_member_init(&session->member, folder, request->rank);
		// From the moment that it joins, the other ranks may leave the merging to this one.
		session_guardian_start(session, NULL, NULL);
		if (job_member_join(&session->member, &err)) {
			if (!request->job_folder && !request->rank->parent_job_id)
				session_prepare_spawn(session);
			return;
		}
		session_guardian_dismiss(session);
		if (session->guardian_pid > 0)
			waitpid(session->guardian_pid, NULL, 0); // the program must not find a child
	}
	signals_restore(&session->signals);
	recording_decline(request, is_wanted ? err.text : NULL);
}

static int profile_store(struct session *session)
{
	struct profile *profile = &session->recording->profile;
	int cause = interim_write(session->member.fd, profile) ? 0 : errno;
	profile_deinit(profile);
	profile_init(profile);
	return cause;
}

// Returns false if a rank has begun meanwhile, to which this then falls.
static bool job_gather(struct session *session, GHashTable *taken)
{
	const char *folder = session->member.folder;
	struct profile *profile = &session->recording->profile;
	for (; !job_folder_has_hosts(folder); g_usleep(POLL_US)) {
		job_folder_gather(folder, profile, taken);
		if (!profile->nodes.count)
			return false;
		job_conclude(profile, false);
		if (!profile_fact(profile, "missing_ranks") ||
		    clock_now_ns() > session->start_ns + LATE_RANKS_NS)
			return true;
	}
	VEC_FREE(profile->nodes);
	return false;
}

static void path_remove(void *path, void *same, void *)
{
	unlink(path);
}

// Whichever rank finds every host done makes the output.
static bool job_end(struct session *session, struct error *err)
{
	const char *folder = session->member.folder;
	struct profile *profile = &session->recording->profile;
	if (job_folder_has_hosts(folder))
		return true;
	int claim = job_folder_claim(folder);
	g_autoptr(GHashTable) taken = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
	bool is_saved = true;
	if (job_gather(session, taken)) {
		job_merge_earlier(profile, session->output.path);
		job_conclude(profile, false);
		is_saved = session_save(session->recording, &session->output, &session->request->search, err);
	}
	if (session->recording->path) {
		g_hash_table_foreach(taken, path_remove, NULL);
		spawn_remove_chain(folder);
	}
	if (claim >= 0)
		job_folder_release(folder, claim);
	job_folder_tidy(folder);
	return is_saved;
}

bool session_rank_end(struct session *session, struct error *err)
{
	int cause = session->recording->profile.nodes.count ? profile_store(session) : session->write_errno;
	if (cause)
		text_print_error("part of rank %u's recording is lost: cannot write in %s: %s",
				 session->request->rank->number, session->member.folder, strerror(cause));
	job_member_end(&session->member, !cause);
	return !job_member_merge_host(&session->member, session->pinned_fds) ||
	       session->request->job_folder || job_end(session, err);
}
