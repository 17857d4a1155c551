// A rank's side of being started under the debugger. agent.h gives the steps.
#include <fcntl.h>
#include <sys/personality.h>
#include <sys/prctl.h>
#include <termios.h>

#include "agent/agent.h"
#include "agent/arrival.h"
#include "base/file.h"
#include "base/output_file.h"
#include "base/set.h"
#include "inspect/finder.h"
#include "launch/child.h"
#include "launch/preload.h"
#include "launch/rank.h"
#include "render/page.h"
#include "spool/heap_debugger.h"
#include "spool/mpi_queue.h"
#include "symbols/module.h"

#define AGENT_PATIENCE_NS (120 * NS_PER_S)
#define RETRY_US 10000

// What a script runs on the way to the program is let pass: the system's tools, unless they use MPI.
static bool is_on_the_way(const char *path, bool is_in_script)
{
	g_autofree char *real = realpath(path, NULL);
	struct elf_file file;
	if (!real || finder_is_wrapper(real) || job_is_daemon(path) || !elf_file_init_path(&file, real))
		return true;
	elf_file_deinit(&file);
	return is_in_script && (symbols_is_packaged(real) || g_str_has_prefix(real, "/bin/")) &&
	       !symbols_needs_mpi(real) && !g_str_has_prefix(file_base_name(real), "python");
}

static bool host_announce(const char *folder, const struct rank *rank, struct error *err)
{
	g_autofree char *path = g_strconcat(folder, "/" AGENT_HOST_PREFIX, g_get_host_name(), NULL);
	if (access(path, F_OK) == 0)
		return true;
	json_auto_t *host =
		json_pack("{sosi}", "name", text_of(g_getenv("SLURMD_NODENAME") ?: g_get_host_name()), "size",
			  (int)rank->job_size);
	put(host, "host_name", text_of(g_get_host_name()));
	put(host, "slurm_job", g_getenv("SLURMD_NODENAME") ? text_of(g_getenv("SLURM_JOB_ID")) : NULL);
	char *text = json_dumps(host, 0);
	g_autoptr(GBytes) bytes = g_bytes_new_with_free_func(text, strlen(text), free, text);
	return output_file_write(path, bytes, err);
}

// The front removes the folder when it waits for no more ranks.
static int agent_connect(const char *folder, const char *id)
{
	struct sockaddr_un address = arrival_address(id);
	for (uint64_t end_ns = clock_now_ns() + AGENT_PATIENCE_NS;
	     clock_now_ns() < end_ns && access(folder, F_OK) == 0; usleep(RETRY_US)) {
		int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
		if (connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0 && arrival_peer(fd))
			return fd;
		fd_close(&fd);
	}
	return -1;
}

// On a terminal, C's library writes each line as it is printed, so output keeps step with the program.
static bool terminal_open(int ends[2])
{
	struct termios modes;
	ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
	ends[1] = unlockpt(ends[0]) == 0 ? open(ptsname(ends[0]) ?: "", O_RDWR | O_NOCTTY | O_CLOEXEC) : -1;
	if (tcgetattr(ends[1], &modes) != 0) {
		fd_close(&ends[0]);
		return false;
	}
	cfmakeraw(&modes);
	return tcsetattr(ends[1], TCSANOW, &modes) == 0;
}

// Returns once the agent traces this process, or has gone.
static void agent_meet(int fd, uint32_t number)
{
	int out[2], errors[2];
	if ((!terminal_open(out) && pipe2(out, O_CLOEXEC) != 0) || pipe2(errors, O_CLOEXEC) != 0)
		return;
	struct arrival arrival;
	arrival_init(&arrival);
	arrival.rank = number;
	struct cmsghdr *header = CMSG_FIRSTHDR(&arrival.message);
	*header = (struct cmsghdr){ CMSG_LEN(sizeof(int[ARRIVAL_FDS])), SOL_SOCKET, SCM_RIGHTS };
	memcpy(CMSG_DATA(header), (int[]){ out[0], errors[0], STDOUT_FILENO, STDERR_FILENO },
	       sizeof(int[ARRIVAL_FDS]));
	prctl(PR_SET_PTRACER, arrival_peer(fd), 0, 0, 0); // and its descendants, so GDB
	char go;
	if (sendmsg(fd, &arrival.message, MSG_NOSIGNAL) > 0 && recv(fd, &go, 1, 0) == 1) {
		// As GDB does. Addresses are then alike from run to run, and so merge from rank to rank.
		personality((unsigned long)personality(UINT32_MAX) | ADDR_NO_RANDOMIZE);
		dup2(out[1], STDOUT_FILENO);
		dup2(errors[1], STDERR_FILENO);
	}
}

static void library_add(const char *name, const char *variable, const char *value)
{
	struct error err;
	if (launcher_preload(name, &err))
		g_setenv(variable, value, true);
	else
		page_complain("%s", err.text);
}

int agent_rank_run(const struct launcher_rank *given, char **hooked)
{
	json_auto_t *settings = given->settings ? json_loads(given->settings[1] ?: "", 0, NULL) : NULL;
	struct rank rank = { .job_size = 1 };
	bool is_alone = flag_at(settings, "is_alone");
	if (settings && is_on_the_way(given->path, g_environ_getenv(hooked, JOB_PASSED_VARIABLE))) {
		g_autofree char *real = realpath(given->path, NULL);
		g_auto(GStrv) onward =
			g_environ_setenv(g_strdupv(hooked), JOB_PASSED_VARIABLE, real ?: "", true);
		execvpe(given->path, given->command, onward);
	} else {
		const char *chosen = text_at(settings, "ranks");
		bool is_chosen = settings && (is_alone || rank_identify(&rank)) &&
				 (!chosen || set_holds(chosen, rank.number));
		struct error err;
		if (is_chosen && !host_announce(given->folder, &rank, &err)) {
			// The front removes the directory when it waits for no more ranks.
			if (access(given->folder, F_OK) == 0)
				page_complain("rank %u runs without the debugger: %s", rank.number, err.text);
			is_chosen = false;
		}
		AUTO_CLOSE int fd =
			is_chosen ? agent_connect(given->folder, text_at(settings, "id") ?: "") : -1;
		if (fd >= 0 && (!is_alone || symbols_needs_mpi(given->path)))
			library_add("libassay-mpi.so", MPI_QUEUE_VARIABLE, "1");
		if (fd >= 0 && text_at(settings, "heap"))
			library_add(HEAP_LIBRARY, HEAP_DEBUGGER_VARIABLE, text_at(settings, "heap"));
		if (fd >= 0)
			agent_meet(fd, rank.number);
		execvp(given->path, given->command);
	}
	page_complain("cannot run %s: %s", given->command[0], strerror(errno));
	return errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
