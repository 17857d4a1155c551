// A recording of a launcher: its ranks record themselves, and it is only waited for.
#include <sys/wait.h>

#include "launch/session.h"

struct launching {
	struct session session;
	struct spool_file spool; // has the facts, should everything be killed
};

static void fact_add(void *spool, const char *key, const char *value)
{
	spool_file_add_fact(spool, key, "%s", value);
}

static void rescue(void *owner)
{
	struct launching *launching = owner;
	struct error err;
	if (!session_spool_merge(&launching->session.recording->profile, launching->spool.fd, NULL, NULL,
				 &err))
		_exit(0);
}

static bool start(struct launching *launching, struct error *err)
{
	struct session *session = &launching->session;
	struct child *child = &session->child;
	uint32_t count = g_strv_length(child->command);
	const char *words[count + 5];
	g_autofree char *launcher = g_steal_pointer(&child->path);
	job_launcher_command(words, &session->route, launcher, child->command, count);
	if (!*session->route.assay_path)
		return error_set(err, "cannot make the job's description; lift `ulimit -f`");
	child->path = g_strdup(session->route.assay_path);
	child->command = (char **)words;
	signals_witness_start(&session->signals, NULL, NULL);
	// --stack-size is for the ranks.
	bool is_started = child_fork(child, environ, 0, &session->signals, err);
	child->command = session->request->command;
	if (is_started)
		session_guardian_start(session, rescue, launching);
	return is_started && !child_release(child, err);
}

static bool run(struct launching *launching, struct error *err)
{
	struct session *session = &launching->session;
	struct spool_file *spool = &launching->spool;
	const struct observer_settings *settings = &session->request->sampling;
	uint64_t now_ns = clock_now_ns();
	struct spool_window window = { spool_head(SPOOL_WINDOW, sizeof(window), 0, now_ns),
				       now_ns + settings->start_after_ns,
				       settings->stop_after_ns ? now_ns + settings->stop_after_ns
							       : UINT64_MAX,
				       clock_read_ns(CLOCK_REALTIME) };
	spool_file_add(spool, &window.head);
	session_facts(session, fact_add, spool);
	spool_file_flush(spool);
	if (!start(launching, err))
		return false;
	int status;
	while (waitpid(session->child.pid, &status, WNOHANG) <= 0)
		signals_wait(&session->signals, clock_now_ns() + NS_PER_S, session->child.pid);
	signals_wait(&session->signals, 0, 0); // the Ctrl-C that the launcher has just exited for
	spool_file_add_end(spool, (uint32_t)session->child.pid, clock_now_ns(), status,
			   session->signals.was_interrupted);
	return session_spool_merge(&session->recording->profile, spool->fd, spool->pending, NULL, err) &&
	       session_end(session, status, err);
}

bool recording_launch(struct recording *recording, const char *kind, const struct recording_request *request,
		      struct error *err)
{
	struct launching launching;
	bool is_saved = false;
	if (session_init(&launching.session, kind, recording, request, err)) {
		launching.session.is_of_launcher = true;
		is_saved = spool_file_init(&launching.spool, launching.session.output.spool_fd, err) &&
			   run(&launching, err);
		spool_file_deinit(&launching.spool);
	}
	session_deinit(&launching.session);
	return is_saved;
}
