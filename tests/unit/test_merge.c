// From a made-up spool, whose true times are known, to a saved profile and its reports.
#include "unit.h"

#include "merge/merge.h"
#include "profile/combine.h"
#include "profile/store.h"
#include "render/json.h"
#include "render/text.h"
#include "spool/stamp.h"

#define START_NS NS_PER_S
#define OWN_PROGRAM "/proc/self/exe" // gives the frames real code and lines

extern const char __executable_start[];

struct made_run {
	GString *spool;
	uint64_t time_ns, cpu_ns;
};

static void put(struct made_run *run, const struct spool_record *record)
{
	g_string_append_len(run->spool, (const char *)record, record->size);
}

static void thread_make(struct made_run *run, GRand *random, uint32_t tid)
{
	static union spool_buffer buffer;
	static struct stack stack = { .is_complete = true };
	uint64_t first_ns = START_NS + below(random, 1000000), now_ns = first_ns;
	put(run, &(struct spool_thread){ spool_head(SPOOL_THREAD, sizeof(struct spool_thread), tid, now_ns),
					 .pid = 1 }
			  .head);
	struct spool_usage usage = {};
	for (uint32_t left = 1 + below(random, 60); left--;) {
		uint64_t length_ns = 1 + below(random, 4000000);
		enum activity activity = below(random, 3) ? ACTIVITY_COMPUTE : ACTIVITY_IO;
		now_ns += length_ns;
		usage.usage.cpu_ns += activity == ACTIVITY_COMPUTE ? length_ns : 0;
		usage.usage.waits += activity != ACTIVITY_COMPUTE;
		stack.count = 1 + below(random, 6);
		for (uint32_t i = 0; i < stack.count; i++)
			stack.frames[i] =
				frame_make(1, (uintptr_t)merge_spools - (uintptr_t)__executable_start +
						      0x100 * (uint64_t)below(random, 24));
		buffer.sample = (struct spool_sample){ .weight_ns = NS_PER_MS,
						       .count = 1,
						       .activity = (uint8_t)activity };
		spool_stack_put(&buffer, buffer.sample.stack, &stack, SPOOL_SAMPLE, tid, now_ns);
		if (below(random, 4))
			put(run, &buffer.head);
		usage.head = spool_head(SPOOL_USAGE, sizeof(usage), tid, now_ns);
		usage.is_last = !left;
		if (!left || !below(random, 8))
			put(run, &usage.head);
	}
	run->time_ns += now_ns - first_ns;
	run->cpu_ns += usage.usage.cpu_ns;
}

static struct made_run run_make(GRand *random)
{
	static union spool_buffer buffer;
	struct made_run run = { g_string_new(NULL) };
	put(&run, &(struct spool_window){ spool_head(SPOOL_WINDOW, sizeof(struct spool_window), 0, START_NS),
					  START_NS, UINT64_MAX }
			   .head);
	buffer.module = (struct spool_module){
		spool_head(SPOOL_MODULE, sizeof(buffer.module) + sizeof(OWN_PROGRAM), 1, 0), .id = 1
	};
	memcpy(buffer.module.path, OWN_PROGRAM, sizeof(OWN_PROGRAM));
	struct stat status;
	assert_int_equal(stat(OWN_PROGRAM, &status), 0);
	stamp_put(&buffer.module, &status);
	put(&run, &buffer.head);
	for (uint32_t tid = 1, count = 1 + below(random, 4); tid <= count; tid++)
		thread_make(&run, random, tid);
	return run;
}

static void merge(struct profile *profile, const GString *spool)
{
	profile_init(profile);
	struct merge_input input = { { .pieces = { cursor_over(spool->str, spool->len) } }, PROFILE_NONE };
	merge_spools(profile, &input, 1, 0, NULL);
}

// Every report, as one string.
static char *reports_of(const struct profile *profile)
{
	char *text;
	size_t size;
	struct page page = { .file = open_memstream(&text, &size), .width = 80 };
	struct view view;
	struct error err;
	if (view_init(&view, profile, &(struct view_filter){}, &err)) {
		text_heading(&page, &view);
		text_summary(&page, &view);
		text_functions(&page, &view, 9);
		text_lines(&page, &view, 9);
		text_tree(&page, &view);
		text_threads(&page, &view);
		text_timeline(&page, &view, 9);
		text_source(&page, &view, NULL, &err);
		text_assembly(&page, &view, NULL, &err);
		json_report(
			page.file, &view,
			&(struct json_request){ true, false, profile->functions.count ? 0 : PROFILE_NONE });
	}
	view_deinit(&view);
	assert_int_equal(fclose(page.file), 0);
	return text;
}

static void all_time_is_accounted_for(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	for (int round = 0; round < 60; round++) {
		struct made_run run = run_make(random);
		struct profile profile;
		struct view view;
		struct error err;
		merge(&profile, run.spool);
		assert_true(view_init(&view, &profile, &(struct view_filter){}, &err));
		assert_in_range(view.total[COST_TIME], run.time_ns - 200, run.time_ns + 200);
		assert_in_range(view.total[COST_CPU] + 200, run.cpu_ns, run.cpu_ns + 400);
		uint64_t own_ns = 0;
		for (uint32_t i = 0; i < profile.functions.count; i++) {
			own_ns += costs_row(view.function_self, i)[COST_TIME];
			assert_in_range(costs_row(view.function_total, i)[COST_TIME],
					costs_row(view.function_self, i)[COST_TIME], view.total[COST_TIME]);
		}
		assert_int_equal(own_ns, view.total[COST_TIME]);
		view_deinit(&view);
		profile_deinit(&profile);
		g_string_free(run.spool, true);
	}
}

static void a_saved_profile_gives_the_same_reports_and_a_damaged_one_is_survived(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	struct made_run run = run_make(random);
	struct profile profile;
	struct error err;
	merge(&profile, run.spool);
	profile_sources_read(&profile, &(struct source_search){});
	g_autofree char *expected = reports_of(&profile);
	g_autoptr(GBytes) saved = profile_serialize(&profile);
	size_t size = g_bytes_get_size(saved);
	profile_deinit(&profile);
	for (int round = 0; round < 400; round++) {
		g_autofree uint8_t *bytes = g_memdup2(g_bytes_get_data(saved, NULL), size);
		if (round)
			bytes_damage(random, bytes, size);
		profile_init(&profile);
		g_autofree char *text =
			profile_deserialize(&profile, bytes, size, &err) ? reports_of(&profile) : NULL;
		if (!round)
			assert_string_equal(text ?: err.text, expected);
		profile_deinit(&profile);
	}
	g_string_free(run.spool, true);
}

static void a_damaged_spool_gives_a_profile_that_opens(void **state)
{
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	for (int round = 0; round < 200; round++) {
		struct made_run run = run_make(random);
		struct profile profile, back;
		struct error err;
		bytes_damage(random, (uint8_t *)run.spool->str, run.spool->len);
		merge(&profile, g_string_truncate(run.spool, run.spool->len - below(random, 64)));
		g_autoptr(GBytes) saved = profile_serialize(&profile);
		profile_init(&back);
		assert_true(profile_deserialize(&back, g_bytes_get_data(saved, NULL), g_bytes_get_size(saved),
						&err));
		g_free(reports_of(&back));
		profile_deinit(&back);
		profile_deinit(&profile);
		g_string_free(run.spool, true);
	}
}

// Hosts begin at different times, and so have different slices. The larger jobs keep only some of their
// samples.
static void a_job_keeps_every_ranks_time_and_moment(void **state)
{
	enum {
		RANKS = 12
	};
	g_autoptr(GRand) random = g_rand_new_with_seed(SEED);
	for (int round = 0; round < 20; round++) {
		struct made_run runs[RANKS];
		struct merge_input inputs[RANKS];
		uint64_t epochs_ns[RANKS];
		for (uint32_t rank = 0; rank < RANKS; rank++) {
			runs[rank] = run_make(random);
			epochs_ns[rank] = ((struct spool_window *)runs[rank].spool->str)->epoch_ns =
				1000 * NS_PER_S + below(random, 1U << (10 + round));
			inputs[rank] = (struct merge_input){
				{ .pieces = { cursor_over(runs[rank].spool->str, runs[rank].spool->len) } },
				rank
			};
		}
		struct profile job, part;
		struct profile_combination combination;
		profile_init(&job);
		profile_combination_init(&combination, &job);
		for (uint32_t first = 0; first < RANKS; first += 3) {
			profile_init(&part);
			merge_spools(&part, inputs + first, MIN(RANKS - first, 4),
				     round % 2 ? RANKS : 1000000, NULL); // they overlap
			profile_combination_add(&combination, &part);
			profile_deinit(&part);
		}
		profile_combination_finish(&combination);
		assert_int_equal(job.ranks.count, RANKS);
		for (uint32_t rank = 0; rank < RANKS; rank++) {
			struct view view;
			struct error err;
			assert_true(view_init(&view, &job,
					      &(struct view_filter){ .ranks = words_make("%u", rank).text },
					      &err));
			assert_in_range(view.total[COST_TIME], runs[rank].time_ns - 200,
					runs[rank].time_ns + 200);
			uint64_t start_ns = epochs_ns[rank] - profile_fact_number(&job, "epoch_ns"),
				 slice_ns = profile_fact_number(&job, "slice_ns");
			VEC_EACH(thread, job.threads) {
				if (job.ranks.at[thread->rank].number != rank)
					continue;
				assert_in_range(thread->start_ns, start_ns, start_ns + NS_PER_MS);
				VEC_EACH(cost, thread->costs.list)
					assert_in_range(cost->slice, start_ns / slice_ns,
							thread->end_ns / slice_ns);
			}
			view_deinit(&view);
			g_string_free(runs[rank].spool, true);
		}
		g_free(reports_of(&job));
		profile_deinit(&job);
	}
}

UNIT_MAIN(TEST(a_job_keeps_every_ranks_time_and_moment), TEST(all_time_is_accounted_for),
	  TEST(a_saved_profile_gives_the_same_reports_and_a_damaged_one_is_survived),
	  TEST(a_damaged_spool_gives_a_profile_that_opens))
