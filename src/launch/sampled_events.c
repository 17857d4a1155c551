#include "launch/sampled_events.h"

#include "hardware/encoding.h"
#include "hardware/events.h"
#include "profile/profile.h"

static char *metric_of(const char *name)
{
	int mode;
	g_autofree char *plain = event_name_plain(name, &mode);
	const struct event *known = event_find(plain);
	enum event_role role = known ? known->role : EVENT_OTHER;
	return g_strdelimit(g_strdup(role == EVENT_CYCLES	  ? PROFILE_CYCLES
				     : role == EVENT_INSTRUCTIONS ? PROFILE_RETIRED
								  : plain),
			    " ", '_');
}

bool sampled_events_choose(struct spool_file *spool, char **lists, bool has_default, struct error *err)
{
	if (lists ? strcmp(*lists, "none") == 0 : !has_default || !encoding_has_cores())
		return true;
	struct spool_events *events = &spool->pool->events;
	g_auto(GStrv) names = event_names_split(lists ?: (char *[]){ "cycles,instructions", NULL });
	if (g_strv_length(names) > SPOOL_MAX_EVENTS)
		return error_set(err, "a profile can sample at most %d events", SPOOL_MAX_EVENTS);
	char *metrics[SPOOL_MAX_EVENTS + 1] = { NULL };
	bool is_valid = true;
	for (char **name = names; is_valid && *name; name++) {
		struct encoding encoding;
		// On a hybrid processor, the first is for the largest cores.
		const struct perf_event_attr *first = encoding.attributes;
		char *metric = metric_of(*name);
		is_valid = encoding_find(&encoding, *name, err) &&
			   (!first->exclude_user ||
			    error_set(err, "a profile samples user code only, not %s", *name)) &&
			   (!g_strv_contains((const char **)metrics, metric) ||
			    error_set(err, "%s is there twice", *name));
		metrics[events->count] = metric;
		events->list[events->count++] =
			(struct spool_event){ first->type, first->config, first->config1,
					      strcmp(metric, SPOOL_LOADS_EVENT) == 0 };
	}
	events->are_asked_for = lists;
	g_autofree char *joined = g_strjoinv(" ", metrics);
	spool_file_add_fact(spool, "events", "%s", joined);
	for (char **metric = metrics; *metric; metric++)
		g_free(*metric);
	return is_valid;
}

// From Sapphire Rapids on, another event has to lead the group.
char **sampled_events_for_loads(struct error *err)
{
	static char *names[] = { SPOOL_LOADS_EVENT "-aux", SPOOL_LOADS_EVENT, NULL };
	struct encoding encoding;
	for (char **name = names; *name; name++)
		if (encoding_find(&encoding, *name, err))
			return name;
	error_set(err, "this machine cannot sample loads: its kernel lists no event " SPOOL_LOADS_EVENT
		       ". Leave out --sample, which needs Intel's counters");
	return NULL;
}

void sampled_events_review(struct spool_file *spool, bool is_inside)
{
	const struct spool_events *events = &spool->pool->events;
	if (events->lost)
		spool_file_add_note(spool,
				    "The kernel dropped some samples of the events, so their sums are low.");
	if (!events->are_asked_for)
		return;
	if (!is_inside)
		spool_file_add_note(spool,
				    "Events are not sampled in a program that is sampled from outside.");
	else if (events->refusal)
		spool_file_add_note(spool,
				    "The kernel refused to sample the events: %s. `assay stat` says more.",
				    strerror(events->refusal));
	else if (!spool->pool->settings.perf_allowed)
		spool_file_add_note(spool, "No events were sampled, since perf events were not in use.");
}
