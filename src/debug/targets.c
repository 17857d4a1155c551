#include "debug/targets.h"

#include "base/file.h"
#include "base/set.h"
#include "formats/host_list.h"
#include "inspect/groups.h"

static bool slurm_hosts_add(GPtrArray *names, struct hosts *hosts, const char *job, struct error *err)
{
	if (!g_regex_match_simple("^[0-9]+(\\.[0-9]+)?\\z", job, 0, 0))
		return error_set(err, "--job %s: expected a Slurm job's number, as in 1234 or 1234.0", job);
	hosts->slurm_job = g_strndup(job, strcspn(job, "."));
	g_autofree char *list = NULL, *complaint = NULL;
	int status;
	if (!g_spawn_sync(
		    NULL,
		    (char *[]){ "squeue", "--noheader", "--format=%N", "--jobs", hosts->slurm_job, NULL },
		    NULL, G_SPAWN_SEARCH_PATH, NULL, NULL, &list, &complaint, &status, NULL))
		return error_set(err, "--job needs Slurm's squeue, which is not in PATH");
	if (status)
		return error_set(err, "squeue: %s", g_strchomp(complaint));
	return *g_strstrip(list) ? host_list_parse(names, list, err)
				 : error_set(err, "job %s is not running", job);
}

static bool node_list_read(GPtrArray *names, const char *path, struct error *err)
{
	g_autofree char *text = file_read_text(path, err);
	struct error cause;
	if (!text)
		return false;
	return host_list_parse_file(names, text, &cause)
		       ? names->len || error_set(err, "%s names no host", path)
		       : error_set(err, "%s: %s", path, cause.text);
}

bool targets_reach(struct hosts *hosts, const struct target_request *request, struct error *err)
{
	g_autoptr(GPtrArray) names = g_ptr_array_new_with_free_func(g_free);
	if ((request->node_list_path && !node_list_read(names, request->node_list_path, err)) ||
	    (request->hosts && !host_list_parse(names, request->hosts, err)) ||
	    (request->slurm_job && !slurm_hosts_add(names, hosts, request->slurm_job, err)))
		return false;
	hosts_add(hosts, NULL);
	for (guint i = 0; i < names->len; i++)
		hosts_add(hosts, names->pdata[i]);
	return true;
}

static json_t *query_new(void)
{
	return json_pack("{ss}", "op", "find");
}

static void query_send(struct host *host, const json_t *query)
{
	json_t *own = json_deep_copy(query);
	put(own, "asker", host->is_local ? integer_of((uint64_t)getpid()) : NULL);
	hosts_ask(host, own);
}

static json_t *found_on(const struct host *host)
{
	return json_object_get(host->reply, "processes");
}

// A process id means something only here. The job that it belongs to may go on elsewhere.
static bool pids_find(struct hosts *hosts, char **operands, struct error *err)
{
	json_auto_t *query = query_new(), *pids = json_array(), *onward = query_new();
	for (; *operands; operands++) {
		uint64_t pid;
		g_autofree char *path = g_strconcat("/proc/", *operands, NULL);
		if (!g_ascii_string_to_unsigned(*operands, 10, 1, INT32_MAX, &pid, NULL))
			return error_set(err, "'%s' is not a process id; give ids, or one program's name",
					 *operands);
		if (access(path, F_OK) != 0)
			return error_set(err, "there is no process %s", *operands);
		json_array_append_new(pids, integer_of(pid));
	}
	json_object_set(query, "pids", pids);
	struct host *local = hosts_add(hosts, NULL);
	query_send(local, query);
	hosts_await(hosts);
	put_from(onward, json_array_get(found_on(local), 0), "job");
	if (hosts->list.count > 1 && !text_at(onward, "job"))
		return error_set(
			err,
			"no rank on this host descends from that process; to find the job on other hosts, "
			"give its program's name");
	VEC_EACH(host, hosts->list)
		if (*host != local)
			query_send(*host, onward);
	hosts_await(hosts);
	return true;
}

static bool search(struct hosts *hosts, const struct target_request *request, struct error *err)
{
	const char *first = request->operands[0];
	if (first && (request->operands[1] || !first[strspn(first, G_CSET_DIGITS)]))
		return pids_find(hosts, request->operands, err);
	json_auto_t *query = query_new();
	put(query, "name", text_of(first));
	put(query, "slurm_job", text_of(request->slurm_job));
	VEC_EACH(host, hosts->list)
		query_send(*host, query);
	hosts_await(hosts);
	return true;
}

static int target_compare(const void *first, const void *second)
{
	return compare_u64(((const struct target *)first)->rank, ((const struct target *)second)->rank);
}

static bool absence_explain(const struct hosts *hosts, const struct target_request *request,
			    struct error *err)
{
	VEC_EACH(host, hosts->list)
		if ((*host)->failure)
			return error_set(err, "nothing was found, and %s cannot be reached: %s",
					 (*host)->name, (*host)->failure);
	if (request->slurm_job)
		return error_set(err, "job %s has no rank of yours running", request->slurm_job);
	return error_set(err, "no running process matches '%s'", request->operands[0]);
}

// As in a profile, each job of MPI_Comm_spawn's is numbered after the jobs before it.
static void renumber_spawned_ranks(json_t *processes)
{
	json_auto_t *offsets = json_object(), *repeat_counts = json_object();
	uint64_t rank_end = 0;
	JSON_EACH(process, processes)
		if (text_at(process, "job") && !flag_at(process, "is_spawned"))
			rank_end = max_u64(rank_end, max_u64(number_at(process, "size"),
							     number_at(process, "rank") + 1));
	JSON_EACH(process, processes) {
		const char *id = text_at(process, "job");
		if (!id || !flag_at(process, "is_spawned"))
			continue;
		// Under Hydra, a repeated rank belongs to the next job with that id.
		g_autofree char *rank_key =
			g_strdup_printf("%s %ju", id, (uintmax_t)number_at(process, "rank"));
		uint64_t repeat_count = number_at(repeat_counts, rank_key);
		put(repeat_counts, rank_key, integer_of(repeat_count + 1));
		g_autofree char *job = g_strdup_printf("%s %ju", id, (uintmax_t)repeat_count);
		if (!json_object_get(offsets, job))
			put(offsets, job, integer_of(rank_end));
		uint64_t rank = number_at(offsets, job) + number_at(process, "rank");
		uint64_t job_end = max_u64(number_at(offsets, job) + number_at(process, "size"), rank + 1);
		put(process, "rank", integer_of(rank));
		put(process, "size", integer_of(job_end));
		rank_end = max_u64(rank_end, job_end);
	}
}

bool targets_find(struct targets *targets, struct hosts *hosts, const struct target_request *request,
		  struct error *err)
{
	*targets = (struct targets){};
	if (request->slurm_job && *request->operands)
		return error_set(err, "give either --job or processes, not both");
	if (!targets_reach(hosts, request, err) || !search(hosts, request, err))
		return false;
	json_auto_t *all = hosts_join(hosts, "processes");
	renumber_spawned_ranks(all);
	bool has_ranks = false;
	JSON_EACH(found, all)
		has_ranks |= text_at(found, "job") != NULL;
	uint32_t count = 0, lowest = UINT32_MAX;
	VEC_EACH(host, hosts->list) {
		JSON_EACH(found, found_on(*host)) {
			if (has_ranks && !text_at(found, "job"))
				continue;
			struct target target = { has_ranks ? (uint32_t)number_at(found, "rank") : count,
						 (uint32_t)number_at(found, "pid"), *host };
			count++;
			if (request->ranks && !set_holds(request->ranks, target.rank))
				continue;
			VEC_PUSH(targets->list, target);
			targets->job_size = MAX(targets->job_size, (uint32_t)number_at(found, "size"));
			if (target.rank < lowest) {
				g_free(targets->program);
				targets->program = g_strdup(text_at(found, "program") ?: "?");
				lowest = target.rank;
			}
		}
	}
	if (!targets->list.count)
		return count ? error_set(err, "none of the ranks that were found is in --ranks %s",
					 request->ranks)
			     : absence_explain(hosts, request, err);
	VEC_SORT(targets->list, target_compare);
	for (uint32_t i = 1; i < targets->list.count; i++)
		if (targets->list.at[i].rank == targets->list.at[i - 1].rank)
			return error_set(
				err,
				"that names several jobs; `assay stacks` lists them, with a way to name each");
	return true;
}

void targets_deinit(struct targets *targets)
{
	VEC_FREE(targets->list);
	g_free(targets->program);
}

void targets_ask(const struct targets *targets, struct hosts *hosts, json_t *request)
{
	VEC_EACH(host, hosts->list) {
		json_auto_t *processes = json_array(), *own = json_copy(request);
		VEC_EACH(target, targets->list)
			if (target->host == *host)
				json_array_append_new(processes,
						      json_pack("{sisi}", "rank", (int)target->rank, "pid",
								(int)target->pid));
		json_object_set(own, "processes", processes);
		hosts_ask(*host, json_array_size(processes) ? json_incref(own) : NULL);
	}
	json_decref(request);
	hosts_await(hosts);
}

json_t *targets_list_jobs(struct hosts *hosts)
{
	search(hosts, &(struct target_request){ (char *[]){ NULL } }, NULL);
	json_auto_t *jobs = json_object();
	struct groups ranks = {};
	VEC_EACH(host, hosts->list) {
		JSON_EACH(found, found_on(*host)) {
			const char *id = text_at(found, "job") ?: "";
			json_t *job = json_object_get(jobs, id);
			if (!job) {
				put(jobs, id, job = json_pack("{s[]}", "hosts"));
				put_from(job, found, "program");
				put_from(job, found, "slurm_job");
			}
			if ((*host)->is_local) {
				put_from(job, found, "launcher");
				put_from(job, found, "launcher_pid");
			}
			json_t *names = json_object_get(job, "hosts");
			if (g_strcmp0(json_string_value(json_array_get(names, json_array_size(names) - 1)),
				      (*host)->name))
				json_array_append_new(names, text_of((*host)->name));
			groups_add(&ranks, (uint32_t)number_at(found, "rank"), json_pack("{ss}", "job", id));
		}
	}
	json_t *list = groups_finish(&ranks);
	JSON_EACH(job, list) {
		json_object_update(job, json_object_get(jobs, text_at(job, "job")));
		json_object_del(job, "job");
	}
	return list;
}
