#include "launch/session.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "arch/instruction.h"
#include "base/progress.h"
#include "base/text.h"
#include "launch/interim.h"
#include "launch/job_merge.h"
#include "launch/launcher.h"
#include "launch/recording_lock.h"
#include "merge/merge.h"

// After their launcher, ranks that were killed have this long to hand over.
#define RANKS_PATIENCE_NS (20 * NS_PER_S)

// What Assay tells its guardian.
enum guardian_news {
	GUARDIAN_SAVED = 1, // only tidying is left
	GUARDIAN_DISMISSED,
};

// The name of a running process's program, for the default output.
static char *process_name(pid_t pid)
{
	g_autofree char *path = g_strdup_printf("/proc/%d/comm", pid);
	char *name = NULL;
	return g_file_get_contents(path, &name, NULL, NULL) ? g_strchomp(name) : g_strdup("process");
}

// A closed standard stream must not be given to one of Assay's files, and must reach the program closed.
static void standard_streams_hold(void)
{
	int fd;
	while ((fd = open("/dev/null", O_RDWR | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
		;
	fd_close(&fd);
}

bool session_init(struct session *session, const char *kind, struct recording *recording,
		  const struct recording_request *request, struct error *err)
{
	standard_streams_hold();
	*recording = (struct recording){};
	profile_init(&recording->profile);
	*session = (struct session){ request,	     recording,
				     kind,	     .output.spool_fd = -1,
				     .child.fd = -1, .guardian_fd = -1,
				     .lock_fd = -1,  .start_ns = clock_now_ns(),
				     .route_fd = -1, .member.fd = -1 };
	g_autofree char *program =
		request->command ? g_strdup(request->command[0]) : process_name(request->pid);
	session->command = request->command ? child_command_text(request->command)
					    : g_strdup_printf("%s (process %d)", program, request->pid);
	signals_init(&session->signals);
	int failure = request->command
			      ? child_init(&session->child, request->command, request->program_path, err)
			      : 0;
	recording->exit_status = failure ?: EXIT_ASSAY_FAILED;
	if (failure || !child_stack_check(request->stack_bytes, err))
		return false;
	if ((session->child.dies_with_assay = request->rank))
		session_rank_init(session);
	if (request->rank || request->saves_nothing)
		return true;
	if (!output_init(&session->output, request->output_path, program, kind, err))
		return false;
	g_autofree char *id = g_strdup_printf("%0*x", RANK_ID_DIGITS, g_random_int());
	session->job_folder = output_job_folder(&session->output, id);
	if (request->settings)
		session->route_fd =
			launcher_route_make(&session->route, session->job_folder, request->settings);
	session_prepare_spawn(session);
	return true;
}

static void guardian_tell(struct session *session, enum guardian_news news)
{
	if (write(session->guardian_fd, &(char){ (char)news }, 1) != 1)
		fd_close(&session->guardian_fd); // it is gone already
}

void session_guardian_dismiss(struct session *session)
{
	guardian_tell(session, GUARDIAN_DISMISSED);
	fd_close(&session->guardian_fd);
}

void session_merging_begin(const struct session *session)
{
	if (!session->request->rank)
		progress_begin("Making the profile");
}

void session_deinit(struct session *session)
{
	progress_end();
	if (!session->recording->profile.nodes.count)
		output_abandon(&session->output);
	session_guardian_dismiss(session);
	fd_close(&session->lock_fd);
	fd_close(&session->route_fd);
	g_free(session->job_folder);
	job_member_deinit(&session->member);
	output_deinit(&session->output);
	child_deinit(&session->child);
	signals_deinit(&session->signals);
	g_free(session->command);
}

int session_spool_fd(const struct session *session)
{
	return session->request->rank ? session->member.fd : session->output.spool_fd;
}

void session_facts(const struct session *session,
		   void (*add)(void *owner, const char *key, const char *value), void *owner)
{
	g_autoptr(GDateTime) now = g_date_time_new_now_utc();
	g_autofree char *started = g_date_time_format(now, "%FT%TZ"),
			*bits = g_strdup_printf("%u", arch_vector_bits_available());
	cpu_set_t cpus;
	g_autofree char *cpu_count = sched_getaffinity(session->request->pid, sizeof(cpus), &cpus) == 0
					     ? g_strdup_printf("%d", CPU_COUNT(&cpus))
					     : NULL;
	add(owner, "kind", session->kind);
	add(owner, "assay_version", ASSAY_VERSION);
	add(owner, "command", session->command);
	add(owner, "started", started);
	add(owner, "host", g_get_host_name());
	add(owner, "architecture", ARCH_NAME);
	add(owner, "vector_bits", bits);
	add(owner, "embeds_source", session->request->embeds_source ? "1" : "0");
	if (cpu_count)
		add(owner, "cpus", cpu_count);
	g_autofree char *host_cpus = g_strdup_printf("%ld", sysconf(_SC_NPROCESSORS_ONLN));
	add(owner, "host_cpus", host_cpus);
	if (session->request->wanted_ranks)
		add(owner, "wanted_ranks", session->request->wanted_ranks);
	for (char **fact = session->request->facts; fact && *fact; fact += 2)
		add(owner, fact[0], fact[1]);
}

bool session_save(struct recording *recording, struct output *output, const struct source_search *search,
		  struct error *err)
{
	profile_record_sources(&recording->profile, search);
	g_autofree char *intended = g_strdup(output->path);
	bool is_saved = output_save(output, &recording->profile, err);
	if (is_saved || strcmp(intended, output->path) != 0)
		recording->path = g_strdup(output->path);
	return is_saved;
}

bool session_spool_merge(struct profile *profile, int fd, const GString *pending, GHashTable *pinned_fds,
			 struct error *err)
{
	struct merge_input input = { .rank = PROFILE_NONE };
	if (interim_is_in(fd))
		return interim_read(fd, profile, err);
	if (!spool_contents_init(&input.contents, fd, pending, err))
		return false;
	merge_spools(profile, &input, 1, 0, pinned_fds);
	spool_contents_deinit(&input.contents);
	return true;
}

// A rank's spool is merged later, with those of its host.
bool session_spool_hand_over(struct session *session, struct spool_file *spool, GHashTable *pinned_fds,
			     struct error *err)
{
	spool_file_flush(spool);
	session_merging_begin(session);
	if (!session->request->rank)
		return session_spool_merge(&session->recording->profile, spool->fd, spool->pending,
					   pinned_fds, err);
	session->write_errno = spool->pending->len ? spool->write_errno ?: ENOSPC : 0;
	session->pinned_fds = pinned_fds;
	return true;
}

// A default name is the program's, which only the ranks know.
static void name_after_ranks(struct session *session)
{
	const struct profile *profile = &session->recording->profile;
	const struct profile_rank *first = profile->ranks.at;
	VEC_EACH(rank, profile->ranks)
		first = rank->number < first->number ? rank : first;
	g_auto(GStrv) words = NULL;
	struct output better;
	struct error ignored;
	if (!first || !g_shell_parse_argv(first->command, NULL, &words, NULL))
		return;
	if (output_init(&better, NULL, words[0], session->kind, &ignored)) {
		output_abandon(&session->output);
		struct output worse = session->output;
		session->output = better;
		better = worse;
	}
	output_deinit(&better);
}

static bool finish(struct session *session, uint64_t patience_ns, struct error *err)
{
	if (session->request->rank)
		return session_rank_end(session, err);
	const char *folder = session->job_folder;
	bool is_job = session->is_of_launcher || access(folder, F_OK) == 0;
	for (uint64_t start_ns = clock_now_ns();
	     is_job && job_folder_is_live(folder, false) && clock_now_ns() - start_ns < patience_ns;)
		g_usleep(10000);
	if (is_job) {
		job_folder_gather(folder, &session->recording->profile, NULL);
		job_conclude(&session->recording->profile, true);
	} else if (job_rank(environ, 0)) { // the only rank of its job
		job_check_spawned_ranks(&session->recording->profile);
	}
	if (session->is_of_launcher && !session->request->output_path)
		name_after_ranks(session);
	bool is_saved = session_save(session->recording, &session->output, &session->request->search, err);
	if (!session->recording->path)
		return false;
	guardian_tell(session, GUARDIAN_SAVED);
	job_folder_remove(folder);
	return is_saved;
}

[[noreturn]] static void guardian_run(struct session *session, int fd, pid_t group,
				      void (*rescue)(void *owner), void *owner)
{
	fd_close(&session->child.fd);
	fd_close(&session->signals.witness_fd);
	// Read-only, so that a save to /dev/stdout fails and goes to the temporary directory.
	int null_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
	dup2(null_fd, STDIN_FILENO);
	dup2(null_fd, STDOUT_FILENO);
	fd_close(&null_fd);
	fd_close(&session->guardian_fd);
	// A group's leader cannot start a session.
	if (setsid() < 0 && setpgid(0, group) == 0)
		setsid();
	prctl(PR_SET_NAME, "assay-guardian");
	char news = 0;
	while (news != GUARDIAN_DISMISSED && read(fd, &news, 1) == 1)
		;
	if (news == GUARDIAN_SAVED)
		job_folder_remove(session->job_folder);
	if (news)
		_exit(0);
	struct profile *profile = &session->recording->profile;
	// A rank that has ended has stored its recording. This process's copy is empty, and must not replace
	// that.
	if (session->request->rank && job_member_has_ended(&session->member))
		VEC_FREE(profile->nodes);
	else if (rescue)
		rescue(owner);
	if (!session->request->rank && !session->is_of_launcher && !profile->threads.count &&
	    !profile->notes.count) {
		output_abandon(&session->output);
		_exit(0);
	}
	struct error err;
	if (!finish(session, UINT64_MAX, &err))
		text_print_error("%s", err.text);
	else if (session->recording->path)
		text_print_error("killed; what was recorded is in %s", session->recording->path);
	_exit(0);
}

// A rank that a launcher's recording started knows the output only by the job's directory.
static int acquire_recording_lock(const struct session *session)
{
	g_autofree char *ranks_directory =
		g_path_get_dirname(session->request->rank ? session->member.folder : session->job_folder);
	g_autofree char *output_path = output_path_of(ranks_directory);
	return recording_lock_acquire(output_path);
}

// Returns the write end of the pipe to the new process, or -1 with errno.
static int fork_watchdog(struct session *session, void (*rescue)(void *owner), void *owner)
{
	int ends[2];
	if (pipe2(ends, O_CLOEXEC) != 0)
		return -1;
	pid_t group = getpgrp();
	pid_t watchdog = fork();
	if (!watchdog) {
		close(ends[1]);
		guardian_run(session, ends[0], group, rescue, owner);
	}
	fd_close(&ends[0]);
	if (watchdog < 0) {
		fd_close(&ends[1]);
		return -1;
	}
	setpgid(watchdog, watchdog); // the group may be killed before the watchdog has had a CPU
	session->guardian_pid = watchdog;
	return ends[1];
}

void session_guardian_start(struct session *session, void (*rescue)(void *owner), void *owner)
{
	if (session->request->saves_nothing)
		return;
	if (session->lock_fd < 0)
		session->lock_fd = acquire_recording_lock(session);
	int fd = fork_watchdog(session, rescue, owner);
	if (fd < 0) {
		text_print_error(
			"cannot start the watchdog process: %s. If Assay is killed, run `assay merge` to save the profile",
			strerror(errno));
		return;
	}
	session_guardian_dismiss(session);
	session->guardian_fd = fd;
}

bool session_end(struct session *session, int status, struct error *err)
{
	session_merging_begin(session);
	bool is_saved = session->request->saves_nothing || finish(session, RANKS_PATIENCE_NS, err);
	session->recording->status = status;
	// A rank that failed for Assay's sake would end its job.
	if (is_saved || session->request->rank)
		session->recording->exit_status = child_exit_status(status);
	return is_saved;
}

void recording_deinit(struct recording *recording)
{
	profile_deinit(&recording->profile);
	g_free(recording->path);
}
