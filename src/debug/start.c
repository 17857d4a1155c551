// Starting a job under the debugger or attaching to one, and the end of both. agent/agent.h gives the steps.
#include <fcntl.h>
#include <sys/stat.h>

#include "agent/agent.h"
#include "analysis/words.h"
#include "base/set.h"
#include "debug/debugger.h"
#include "formats/host_list.h"
#include "inspect/finder.h"
#include "launch/child.h"
#include "launch/preload.h"
#include "symbols/elf_file.h"

#define LOOK_NS (10 * NS_PER_MS)
#define UNSIZED_QUIET_NS (2 * NS_PER_S) // for more ranks, where the launcher does not say how many there are
#define STRAGGLER_NS (60 * NS_PER_S)
#define PARTING_NS (15 * NS_PER_S)
#define MAX_SCRIPT_BYTES (1 << 20)

struct launch {
	char *folder;
	char *id; // names the agents' sockets. Other users can see the folder's name, but not this
	GHashTable *announced;
	uint32_t size;
	bool has_fault; // some host's ranks will not come
};

static bool text_names_launcher(const char *text)
{
	g_auto(GStrv) words = g_strsplit_set(text, " \t\n;&|()`\"'=", 0);
	for (char **word = words; *word; word++)
		if (job_is_launcher(*word))
			return true;
	return false;
}

// The command is a launcher, or a script or a tool such as `time` that has one in its text.
static bool starts_ranks(const struct child *child)
{
	struct stat status;
	g_autofree char *script = NULL;
	if (stat(child->path, &status) == 0 && S_ISREG(status.st_mode) && status.st_size < MAX_SCRIPT_BYTES)
		g_file_get_contents(child->path, &script, NULL, NULL);
	g_autoptr(GRegex) comments = g_regex_new("^\\s*#.*", G_REGEX_MULTILINE | G_REGEX_RAW, 0, NULL);
	bool is_script = script && !g_str_has_prefix(script, "\177ELF");
	g_autofree char *words = g_strjoinv(" ", child->command),
			*code = is_script ? g_regex_replace_literal(comments, script, -1, 0, "", 0, NULL)
					  : NULL;
	return job_is_launcher(child->path) || (code && text_names_launcher(code)) ||
	       ((is_script || finder_is_wrapper(child->path)) && text_names_launcher(words));
}

// Every host of a job must see the folder. Its working folder is the likeliest, and /tmp will do for one
// host.
static char *folder_make(bool is_alone)
{
	g_autofree char *id = g_uuid_string_random(), *name = g_strconcat(AGENT_FOLDER_PREFIX, id, NULL);
	for (int choice = is_alone ? 2 : 0;; choice++) {
		char *folder = choice == 1 ? preload_cache_path(name)
					   : g_canonicalize_filename(name, choice ? "/tmp" : NULL);
		if (folder && (mkdir(folder, 0700) == 0 || choice == 2))
			return folder;
		g_free(folder);
	}
}

static bool is_static_program(const char *path)
{
	struct elf_file file;
	if (!elf_file_init_path(&file, path))
		return false;
	bool is_static = !elf_file_interpreter(&file);
	elf_file_deinit(&file);
	return is_static;
}

// No hook gets into a static program, so one that follows a launcher is put behind `as-rank` here. Each part
// of the launcher's command has one program: its first word that is the path of one, and of no mere wrapper.
static void ranks_command_add(GStrvBuilder *builder, char **command)
{
	g_autofree char *assay = g_file_read_link("/proc/self/exe", NULL);
	bool awaits_program = false;
	for (char **word = command; *word; word++) {
		if (job_is_launcher(*word) || (word > command && strcmp(*word, ":") == 0)) {
			awaits_program = true;
		} else if (awaits_program && g_file_test(*word, G_FILE_TEST_IS_REGULAR) &&
			   access(*word, X_OK) == 0 && !finder_is_wrapper(*word)) {
			g_autofree char *path = g_canonicalize_filename(*word, NULL);
			if (assay && is_static_program(path))
				g_strv_builder_add_many(builder, assay, JOB_RANK_COMMAND, path, NULL);
			awaits_program = false;
		}
		g_strv_builder_add(builder, *word);
	}
}

static void job_prepare(void *owner)
{
	const struct debugger_settings *settings = owner;
	setsid(); // Ctrl-C is for Assay
	child_stack_set(settings->stack_bytes);
}

// A program that is run alone goes straight to `as-rank`, so it may be static.
static bool job_spawn(struct debugger *debugger, const struct child *child, bool is_alone, struct error *err)
{
	struct debugger_settings *settings = &debugger->settings;
	const char *input = settings->input_path ?: settings->owns_input ? "/dev/null" : NULL;
	AUTO_CLOSE int input_fd = input ? open(input, O_RDONLY | O_CLOEXEC) : -1;
	if (input && input_fd < 0)
		return error_set(err, "cannot read %s: %s", input, strerror(errno));
	g_autoptr(GStrvBuilder) builder = g_strv_builder_new();
	if (is_alone)
		g_strv_builder_add_many(builder, "/proc/self/exe", "assay", JOB_RANK_COMMAND, NULL);
	g_strv_builder_add(builder, child->path);
	if (is_alone)
		g_strv_builder_addv(builder, (const char **)child->command);
	else
		ranks_command_add(builder, child->command);
	g_auto(GStrv) words = g_strv_builder_end(builder);
	g_autoptr(GError) failure = NULL;
	GSpawnFlags flags = G_SPAWN_FILE_AND_ARGV_ZERO | G_SPAWN_DO_NOT_REAP_CHILD |
			    G_SPAWN_LEAVE_DESCRIPTORS_OPEN | (input ? 0 : G_SPAWN_CHILD_INHERITS_STDIN);
	AUTO_CLOSE int output_fd = settings->owns_output ? fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0) : -1;
	return g_spawn_async_with_fds(NULL, words, NULL, flags, job_prepare, settings, &debugger->job_pid,
				      input_fd, output_fd, -1, &failure) ||
	       error_set(err, "%s", failure->message);
}

static bool job_start(struct debugger *debugger, struct launch *launch, const struct child *child,
		      struct error *err)
{
	const struct debugger_settings *settings = &debugger->settings;
	bool is_alone = !settings->is_launcher && !starts_ranks(child);
	launch->id = g_uuid_string_random();
	launch->folder = folder_make(is_alone);
	json_auto_t *own = json_pack("{ssss*ss*sb}", "id", launch->id, "ranks", settings->targets.ranks,
				     "heap", settings->heap_level, "is_alone", is_alone);
	g_autofree char *text = json_dumps(own, 0);
	GString *words = g_string_append(g_string_new_len("debug", sizeof("debug")), text);
	g_autoptr(GBytes) bytes = g_string_free_to_bytes(words);
	bool is_started = launcher_hook(launch->folder, bytes, err) &&
			  (!is_alone || g_setenv(JOB_ANY_VARIABLE, "1", true)) &&
			  job_spawn(debugger, child, is_alone, err);
	launcher_unhook();
	return is_started;
}

static void listen_ask(struct debugger *debugger, const struct launch *launch, struct host *host)
{
	hosts_ask(host, json_pack("{ssssso*so*}", "op", "listen", "id", launch->id, "gdb",
				  text_of(debugger->settings.gdb), "folder",
				  host->is_local ? text_of(launch->folder) : NULL));
}

static void announcement_read(struct debugger *debugger, struct launch *launch, const char *file)
{
	g_autofree char *path = g_build_filename(launch->folder, file, NULL);
	json_auto_t *said = json_load_file(path, 0, NULL);
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	struct error err;
	// A file that is still being written has a longer name.
	if (!text_is(said, "host_name", file + strlen(AGENT_HOST_PREFIX)) ||
	    !g_hash_table_add(launch->announced, g_strdup(file)))
		return;
	launch->size = MAX(launch->size, (uint32_t)number_at(said, "size"));
	if (!debugger->hosts.slurm_job)
		debugger->hosts.slurm_job = g_strdup(text_at(said, "slurm_job"));
	if (text_is(said, "host_name", g_get_host_name()))
		return;
	if (host_list_parse(names, text_at(said, "name") ?: "", &err) && names->len)
		listen_ask(debugger, launch, hosts_add(&debugger->hosts, names->pdata[0]));
}

static void hosts_follow(struct debugger *debugger, struct launch *launch)
{
	g_autoptr(GDir) files = g_dir_open(launch->folder, 0, NULL);
	for (const char *file; files && (file = g_dir_read_name(files));)
		if (g_str_has_prefix(file, AGENT_HOST_PREFIX) &&
		    !g_hash_table_contains(launch->announced, file))
			announcement_read(debugger, launch, file);
	VEC_EACH(each, debugger->hosts.list) {
		struct host *host = *each;
		if (text_at(host->reply, "error"))
			debugger_note(debugger, "on %s: %s", host->name, text_at(host->reply, "error"));
		launch->has_fault |= host->failure || text_at(host->reply, "error");
		g_clear_pointer(&host->reply, json_decref);
	}
}

// The chosen ranks that have not come. The caller frees it.
static char *absentees(const struct debugger *debugger, const struct launch *launch)
{
	GString *set = g_string_new(NULL);
	const char *chosen = debugger->settings.targets.ranks;
	for (uint32_t rank = 0; rank < launch->size; rank++)
		if ((!chosen || set_holds(chosen, rank)) && !debugger_rank(debugger, rank))
			set_append(set, rank);
	return g_string_free(set, false);
}

static void arrivals_await(struct debugger *debugger, struct launch *launch)
{
	for (uint64_t count = 0, last_ns = 0; debugger->job_pid && !debugger_is_cancelled(debugger);) {
		debugger_pump(debugger, -1, clock_now_ns() + LOOK_NS);
		hosts_follow(debugger, launch);
		if (count != debugger->ranks.count + g_hash_table_size(launch->announced))
			last_ns = clock_now_ns();
		count = debugger->ranks.count + g_hash_table_size(launch->announced);
		g_autofree char *absent = absentees(debugger, launch);
		uint64_t patience_ns = launch->has_fault || (!launch->size && debugger->ranks.count)
					       ? UNSIZED_QUIET_NS
					       : STRAGGLER_NS;
		if (count && ((launch->size && !*absent) || clock_now_ns() > last_ns + patience_ns))
			return;
	}
}

static int launch_run(struct debugger *debugger, struct launch *launch, const struct child *child,
		      struct error *err)
{
	if (!child_stack_check(debugger->settings.stack_bytes, err) ||
	    !job_start(debugger, launch, child, err))
		return EXIT_ASSAY_FAILED;
	struct host *local = hosts_add(&debugger->hosts, NULL);
	listen_ask(debugger, launch, local);
	hosts_await(&debugger->hosts);
	if (local->failure || text_at(local->reply, "error")) {
		error_set(err, "%s", local->failure ?: text_at(local->reply, "error"));
		return EXIT_ASSAY_FAILED;
	}
	arrivals_await(debugger, launch);
	if (!debugger->ranks.count) {
		error_set(
			err,
			debugger_is_cancelled(debugger) ? "interrupted before any rank had started"
			: debugger->job_pid		? "no rank could be reached"
			: debugger->settings.targets.ranks
				? "the command ended before Assay met any of the ranks in --ranks"
				: "the command ended before Assay met a program to debug. A launcher must pass on its environment, "
				  "and a static program must be named by its path in the launcher's own command");
		return debugger->job_pid || !debugger->exit_status ? EXIT_ASSAY_FAILED
								   : debugger->exit_status;
	}
	g_autofree char *absent = absentees(debugger, launch);
	if (*absent)
		debugger_note(debugger, "the debugger could not reach %s, which will run without it",
			      words_ranks(absent).text);
	launcher_folder_remove(launch->folder);
	hosts_await(&debugger->hosts);
	hosts_ask_all(&debugger->hosts, json_pack("{ss}", "op", "begin"));
	return 0;
}

static int launch(struct debugger *debugger, struct error *err)
{
	struct child child;
	struct launch launch = { .announced = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL) };
	int status = child_init(&child, debugger->settings.command, NULL, err)
			     ?: launch_run(debugger, &launch, &child, err);
	if (status && debugger->job_pid)
		kill(-debugger->job_pid, SIGTERM);
	if (launch.folder)
		launcher_folder_remove(launch.folder);
	g_free(launch.folder);
	g_free(launch.id);
	g_hash_table_destroy(launch.announced);
	child_deinit(&child);
	return status;
}

static int attach(struct debugger *debugger, struct error *err)
{
	struct targets targets;
	bool is_found = targets_find(&targets, &debugger->hosts, &debugger->settings.targets, err);
	for (uint32_t i = 0; is_found && i < targets.list.count; i++)
		debugger_rank_add(debugger, targets.list.at[i].host, targets.list.at[i].rank,
				  targets.list.at[i].pid);
	targets_deinit(&targets);
	debugger_attach(debugger, NULL);
	return is_found ? 0 : EXIT_ASSAY_FAILED;
}

int debugger_start(struct debugger *debugger, struct error *err)
{
	debugger_init(debugger);
	int status = debugger->settings.command ? launch(debugger, err) : attach(debugger, err);
	if (debugger->settings.is_interactive)
		hosts_interrupted = 0;
	if (status || debugger_count(debugger, NULL, "lost") < debugger->ranks.count)
		return status;
	error_set(err, "%s", text_at(debugger->ranks.at[0].status, "error"));
	return EXIT_ASSAY_FAILED;
}

static void job_await(struct debugger *debugger, uint64_t patience_ns)
{
	for (uint64_t end_ns = clock_now_ns() + patience_ns;
	     debugger->job_pid && clock_now_ns() < end_ns && !hosts_interrupted;)
		debugger_pump(debugger, -1, clock_now_ns() + LOOK_NS);
}

// A job that the user has detached from runs on. One that ends by itself gives its status.
static void job_end(struct debugger *debugger)
{
	bool is_held = debugger_count(debugger, NULL, "stopped") || debugger_count(debugger, NULL, "running"),
	     has_ended = debugger_count(debugger, NULL, "exited") == debugger->ranks.count;
	if (debugger_count(debugger, NULL, "detached") && !is_held)
		return;
	hosts_interrupted = 0;
	job_await(debugger, has_ended ? UINT64_MAX / 2 : 0);
	if (!debugger->job_pid && !is_held)
		return;
	if (debugger->job_pid && debugger->ranks.count > 1)
		debugger_note(debugger, "killing the job, of which its launcher may complain");
	if (debugger->job_pid)
		kill(debugger->job_pid, SIGTERM);
	json_decref(debugger_ask(debugger, NULL, json_pack("{ss}", "op", "kill")));
	hosts_interrupted = 0;
	job_await(debugger, PARTING_NS);
	if (debugger->job_pid)
		kill(-debugger->job_pid, SIGKILL);
	debugger->exit_status = 0;
}

int debugger_end(struct debugger *debugger)
{
	if (debugger->settings.command && debugger->ranks.count)
		job_end(debugger);
	debugger_pump(debugger, -1, 0);
	debugger_flush(debugger);
	hosts_deinit(&debugger->hosts);
	VEC_EACH(rank, debugger->ranks)
		json_decref(rank->status);
	VEC_FREE(debugger->ranks);
	json_decref(debugger->named_groups);
	json_decref(debugger->points);
	json_decref(debugger->listed);
	g_free(debugger->focus);
	return debugger->exit_status;
}
