// Ranks that are being started, from their connecting to their first statement. agent.h gives the steps.
#include <fcntl.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "agent/arrival.h"
#include "agent/state.h"
#include "base/process.h"
#include "diagnose/diagnose.h"
#include "launch/launcher.h"

void arrival_init(struct arrival *arrival)
{
	*arrival = (struct arrival){ .part = { &arrival->rank, sizeof(arrival->rank) },
				     .message = { .msg_iov = &arrival->part,
						  .msg_iovlen = 1,
						  .msg_control = arrival->control,
						  .msg_controllen = sizeof(arrival->control) } };
}

// Not under TMPDIR, which a launcher may set for its ranks alone.
struct sockaddr_un arrival_address(const char *id)
{
	struct sockaddr_un address = { AF_UNIX };
	snprintf(address.sun_path, sizeof(address.sun_path), "/tmp/assay-%.36s-%08x/agent", id,
		 g_str_hash(g_get_host_name()));
	return address;
}

pid_t arrival_peer(int fd)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);
	return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid() ? peer.pid
												   : 0;
}

json_t *arrivals_op_listen(struct agent *agent, const json_t *request)
{
	struct sockaddr_un address = arrival_address(text_at(request, "id") ?: "");
	g_autofree char *folder = g_path_get_dirname(address.sun_path);
	if (agent->socket_path)
		return NULL;
	agent->job_folder = g_strdup(text_at(request, "folder"));
	if (mkdir(folder, 0700) != 0)
		return message_error("cannot make %s: %s", folder, strerror(errno));
	agent->socket_path = g_strdup(address.sun_path);
	agent->listener_fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
	if (bind(agent->listener_fd, (struct sockaddr *)&address, sizeof(address)) != 0 ||
	    chmod(address.sun_path, 0600) != 0 || listen(agent->listener_fd, SOMAXCONN) != 0)
		return message_error("cannot listen at %s: %s", address.sun_path, strerror(errno));
	g_autofree char *fault = gdb_start(agent);
	return fault ? message_error("%s", fault) : NULL;
}

void arrivals_accept(struct agent *agent)
{
	for (int fd; (fd = accept4(agent->listener_fd, NULL, NULL, SOCK_CLOEXEC)) >= 0; fd_close(&fd)) {
		struct arrival arrival;
		int fds[ARRIVAL_FDS];
		arrival_init(&arrival);
		pid_t pid = arrival_peer(fd);
		setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ 10 }, sizeof(struct timeval));
		if (!pid || recvmsg(fd, &arrival.message, MSG_CMSG_CLOEXEC) != sizeof(arrival.rank) ||
		    arrival.message.msg_controllen != sizeof(arrival.control))
			continue;
		memcpy(fds, CMSG_DATA(CMSG_FIRSTHDR(&arrival.message)), sizeof(fds));
		struct debuggee *rank = agent_rank_add(agent, arrival.rank, (uint32_t)pid);
		rank->state = RANK_ARRIVED;
		rank->socket_fd = fcntl(fd, F_DUPFD_CLOEXEC, 0);
		for (size_t i = 0; i < COUNT_OF(rank->streams); i++)
			streams_open(agent, &rank->streams[i], fds[i], fds[COUNT_OF(rank->streams) + i]);
		message_send(&agent->front,
			     json_pack("{sssisi}", "event", "arrived", "rank", (int)rank->rank, "pid", pid));
	}
}

static void listener_close(struct agent *agent)
{
	fd_close(&agent->listener_fd);
	if (!agent->socket_path)
		return;
	g_autofree char *folder = g_path_get_dirname(agent->socket_path);
	unlink(agent->socket_path);
	rmdir(folder);
	g_clear_pointer(&agent->socket_path, g_free);
}

// A rank that still waits then runs by itself.
void arrivals_close(struct agent *agent)
{
	listener_close(agent);
	if (agent->job_folder)
		launcher_folder_remove(agent->job_folder);
	g_clear_pointer(&agent->job_folder, g_free);
	VEC_EACH(rank, agent->ranks)
		fd_close(&(*rank)->socket_fd);
}

// GDB is spared reading Assay itself: the agent sees the rank through its exec, and hands it over stopped.
static void exec_begin(struct debuggee *rank)
{
	if (ptrace(PTRACE_SEIZE, rank->pid, NULL, (long)PTRACE_O_TRACEEXEC) != 0) {
		g_autofree char *why = diagnose_attach(rank->pid, errno);
		records_part(rank, json_pack("{ssso}", "state", "lost", "error",
					     message_text("cannot trace it: %s", why)));
		kill((pid_t)rank->pid, SIGKILL);
	}
	send(rank->socket_fd, "", 1, MSG_NOSIGNAL);
	fd_close(&rank->socket_fd);
}

static void exec_await(struct debuggee *rank)
{
	int status = 0;
	while (waitpid((pid_t)rank->pid, &status, __WALL) > 0 && WIFSTOPPED(status) &&
	       status >> 16 != PTRACE_EVENT_EXEC)
		ptrace(PTRACE_CONT, rank->pid, NULL, (long)(status >> 16 ? 0 : WSTOPSIG(status)));
	if (!WIFSTOPPED(status)) {
		records_part(rank, json_pack("{sssi}", "state", "exited", "exit_code", WEXITSTATUS(status)));
		return;
	}
	kill((pid_t)rank->pid, SIGSTOP);
	ptrace(PTRACE_DETACH, rank->pid, NULL, NULL);
	rank->is_attaching = rank->is_starting = true;
}

// Fortran's `main` is the compiler's, and a stripped program has none.
static void start_choose(struct agent *agent, struct debuggee *rank)
{
	static const char *const names[] = { "MAIN__", "_QQmain", "main", "__libc_start_main" };
	g_autofree char *program = process_program(rank->pid);
	VEC_EACH(other, agent->ranks) {
		g_autofree char *same = (*other)->start_point ? process_program((*other)->pid) : NULL;
		if (same && g_strcmp0(same, program) == 0) {
			rank->start_point = (*other)->start_point;
			return;
		}
	}
	struct elf_file file;
	bool is_dynamic = program && elf_file_init_path(&file, program) && elf_file_interpreter(&file);
	for (size_t i = 0; program && file.elf && i < COUNT_OF(names) && !rank->start_point; i++)
		if (memmem(file.image, file.size, names[i], strlen(names[i]) + 1) &&
		    points_add_own(agent, "start", names[i], is_dynamic && i == COUNT_OF(names) - 1))
			rank->start_point = names[i];
	if (program)
		elf_file_deinit(&file);
}

static bool any_is_starting(const struct agent *agent)
{
	VEC_EACH(rank, agent->ranks)
		if ((*rank)->is_starting && !(*rank)->is_attaching && (*rank)->state == RANK_RUNNING)
			return true;
	return false;
}

json_t *arrivals_op_begin(struct agent *agent, const json_t *request)
{
	listener_close(agent);
	g_clear_pointer(&agent->job_folder, g_free);
	VEC_EACH(rank, agent->ranks)
		if ((*rank)->state == RANK_ARRIVED)
			exec_begin(*rank);
	VEC_EACH(rank, agent->ranks)
		if ((*rank)->state == RANK_ARRIVED)
			exec_await(*rank);
	if (!streams_start_watchdog(agent))
		agent_send_note(
			agent,
			"cannot start the watchdog process on %s: %s. If the agent is killed, its ranks lose their output",
			g_get_host_name(), strerror(errno));
	attach_all(agent);
	VEC_EACH(rank, agent->ranks) {
		if (!text_is((*rank)->news, "state", "exited"))
			kill((pid_t)(*rank)->pid, SIGCONT);
		if ((*rank)->state == RANK_STOPPED)
			start_choose(agent, *rank);
	}
	VEC_EACH(rank, agent->ranks)
		if ((*rank)->state == RANK_STOPPED && (*rank)->start_point)
			control_resume(agent, *rank, MOVE_CONTINUE, NULL);
	while (control_settle(agent),
	       any_is_starting(agent) && !agent->is_cancelled && !agent_is_leaving(agent))
		agent_pump(agent, UINT64_MAX);
	json_decref(control_op_interrupt(agent, NULL));
	VEC_EACH(rank, agent->ranks) {
		(*rank)->is_starting = false;
		g_clear_pointer(&(*rank)->code, g_free); // its libraries have come since
		if ((*rank)->state == RANK_STOPPED)
			libraries_note_start(agent, *rank);
	}
	json_auto_t *kind = json_string("start");
	points_drop(agent, "kind", kind);
	attach_guard(agent);
	libraries_review(agent);
	return NULL;
}
