// Whether two runs can be compared, and whether the new one is worse.
#include <string.h>

#include "analysis/calls.h"
#include "analysis/diff.h"
#include "analysis/words.h"
#include "base/file.h"

#define NOTED_WAIT_SHARE 0.02
#define ROUNDING_ERROR 1e-12

static const char *const sides[] = { "old", "new" };

// Why a run's figures must not be trusted, or nothing.
static struct words fault_of(const struct view *view)
{
	const struct profile *profile = view->profile;
	if (!profile_fact_number(profile, "complete"))
		return words_make("is incomplete");
	uint64_t status = profile_fact_number(profile, "exit_code");
	VEC_EACH(rank, profile->ranks)
		status = status ?: rank->exit_code;
	if (status)
		return words_make("failed, with status %u", (unsigned)status);
	return words_make("%s", view->total[COST_MAIN] ? "" : "is empty");
}

static const char *fact_of(const struct diff *diff, int side, const char *key, const char *otherwise)
{
	return profile_fact(diff->views[side]->profile, key) ?: otherwise;
}

// The first setting that makes the figures mean different things, or nothing.
static struct words mismatch_of(const struct diff *diff)
{
	static const char *const settings[][3] = { { "kind", "kinds", "" },
						   { "cpu", "--cpu", "native" },
						   { "wanted_ranks", "--ranks", "all" } };
	for (size_t i = 0; i < COUNT_OF(settings); i++) {
		const char *old = fact_of(diff, 0, settings[i][0], settings[i][2]),
			   *new = fact_of(diff, 1, settings[i][0], settings[i][2]);
		if (strcmp(old, new) != 0)
			return words_make("The runs differ in their %s: %s, then %s.", settings[i][1], old,
					  new);
	}
	return words_make("%s", "");
}

static const char *libc_of(const struct profile *profile)
{
	VEC_EACH(module, profile->modules)
		if (g_str_has_prefix(file_base_name(module->path), "libc.so") ||
		    g_str_has_prefix(file_base_name(module->path), "libc-2"))
			return *module->build_id ? module->build_id : file_base_name(module->path);
	return NULL;
}

// Of the user's function that has most cost and names one.
static const char *compiler_of(const struct view *view)
{
	const struct profile *profile = view->profile;
	g_autofree uint32_t *ranked = view_rank(view->function_total, profile->functions.count, COST_MAIN);
	for (const uint32_t *id = ranked; *id != PROFILE_NONE; id++) {
		const struct profile_function *function = &profile->functions.at[*id];
		if (function->compiler != PROFILE_NONE && function->module != PROFILE_NONE &&
		    !profile->modules.at[function->module].is_system)
			return profile->compilers.at[function->compiler];
	}
	return NULL;
}

static void difference_note(struct diff *diff, const char *what, const char *old, const char *new)
{
	if (old && new && strcmp(old, new) != 0)
		g_ptr_array_add(diff->notes, g_strdup_printf("%s changed, from %s to %s.", what, old, new));
}

static void cpu_wait_note(struct diff *diff)
{
	double shares[2];
	for (int side = 0; side < 2; side++)
		shares[side] = view_share(diff->views[side],
					  diff->views[side]->total[COST_MAIN] - diff->total.amounts[side]);
	if (MAX(shares[0], shares[1]) >= NOTED_WAIT_SHARE)
		g_ptr_array_add(
			diff->notes,
			g_strdup_printf(
				"Waiting for a CPU is left out: %s of the old run's time, and %s of the new one's.",
				words_share(shares[0]).text, words_share(shares[1]).text));
}

void diff_notes_add(struct diff *diff)
{
	for (int side = 0; side < 2; side++)
		if (*fault_of(diff->views[side]).text)
			g_ptr_array_add(diff->notes, g_strdup_printf("The %s run %s.", sides[side],
								     fault_of(diff->views[side]).text));
	if (*mismatch_of(diff).text)
		g_ptr_array_add(diff->notes, g_strdup(mismatch_of(diff).text));
	cpu_wait_note(diff);
	difference_note(diff, "The build of the C library (libc)", libc_of(diff->views[0]->profile),
			libc_of(diff->views[1]->profile));
	difference_note(diff, "The compiler, or its options,", compiler_of(diff->views[0]),
			compiler_of(diff->views[1]));
	difference_note(diff, "The number of ranks", fact_of(diff, 0, "ranks", NULL),
			fact_of(diff, 1, "ranks", NULL));
	difference_note(diff, "The host", fact_of(diff, 0, "host", NULL), fact_of(diff, 1, "host", NULL));
}

// The old run chooses it, so that a function which is gone is not mistaken for another.
static const struct change *function_find(const struct diff *diff, const char *name)
{
	uint32_t id = calls_function_find(diff->views[0], name);
	VEC_EACH(row, diff->functions)
		if (id != PROFILE_NONE && row->ids[0] == id && row->ids[1] != PROFILE_NONE)
			return &row->total;
	return NULL;
}

bool diff_gate(const struct diff *diff, const char *function, double limit, struct error *verdict)
{
	for (int side = 0; side < 2; side++)
		if (*fault_of(diff->views[side]).text)
			return error_set(verdict, "The %s run %s.", sides[side],
					 fault_of(diff->views[side]).text);
	if (*mismatch_of(diff).text)
		return error_set(verdict, "%s", mismatch_of(diff).text);
	const struct change *change = function ? function_find(diff, function) : &diff->total;
	if (!change)
		return error_set(verdict, "No function with any cost in both runs is called '%s'.", function);
	struct words subject =
		function ? words_function(diff->views[0], calls_function_find(diff->views[0], function))
			 : words_make("The total");
	if (!change->amounts[0])
		return error_set(verdict, "%s has no cost in the old run, apart from waiting for a CPU.",
				 subject.text);
	double rise = change_size(change) / (double)change->amounts[0];
	double noise = change->noise / (double)change->amounts[0];
	// Within the noise, a rise above the limit would look like no change.
	if (limit < noise - ROUNDING_ERROR && rise <= noise)
		return error_set(
			verdict,
			"%s changed by %+.2f%%, but the limit of %g%% is below its noise of %.2f%%, so these runs cannot "
			"show that it holds. Raise the limit above the noise, or compare runs of `assay count`, which are exact.",
			subject.text, 100 * rise, 100 * limit, 100 * noise);
	error_set(verdict, "%s changed by %+.2f%%, which is %s the limit of %g%%.", subject.text, 100 * rise,
		  rise > limit ? "above" : "within", 100 * limit);
	return rise <= limit;
}
