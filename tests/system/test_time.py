"""All wall time is accounted for, and lands where the program's own timers say."""
import os
import resource
import signal
import time

import pytest
from harness import WAYS, Report, assay, build, profile, start
from pytest import approx


def own_times(report):
    return {name: float(seconds) for name, seconds in map(str.split, report.stdout.splitlines())}


@pytest.mark.parametrize("way", WAYS)
def test_phases_match_the_programs_own_timers(way):
    flags, options = WAYS[way]
    whole = profile(build("phases.c", *flags), options=options)
    report, times = Report("run.assay", "--thread", "0"), own_times(whole)
    assert whole["complete"] and len(times) == 6
    assert report["totals"]["time_s"] == approx(whole["wall_s"], rel=0.02, abs=0.02)
    # On the oldest kernels, a phase that is all kernel time is seen only when it is over.
    for name in times if way != "user-tick" else ("phase_sleep", "phase_lock", "phase_io"):
        share = report.function(name)["total"]["time_s"] / report["totals"]["time_s"]
        assert share == approx(times[name] / sum(times.values()), abs=0.03), name
    for activity in ("compute", "sleep", "lock", "io") + (("syscall", "page_fault") if way != "user-tick" else ()):
        cost = report.line("phases.c", activity)["total"]
        assert cost[activity + "_s"] > 0.5 * report["totals"][activity + "_s"], activity
        assert cost[activity + "_s"] > 0.7 * (cost["time_s"] - cost.get("ready_s", 0)), activity
    assert report["totals"]["syscall_s"] + report["totals"].get("page_fault_s", 0) > 0.3


def test_cpu_time_equals_the_kernels_count():
    report = profile(build("shapes.c"), "threads")
    assert report.function("worker")["total"]["cpu_s"] == approx(0.9, rel=0.06)
    assert len(report["threads"]) == 4
    assert report["threads"][0]["total"]["join_s"] > 0.25
    for thread in report["threads"]:
        assert thread["total"]["time_s"] == approx(thread["end_s"] - thread["start_s"], abs=0.001)


def test_runs_where_perf_events_are_fatal_and_says_that_the_rate_is_capped():
    report = profile(build("shapes.c"), "deep", prefix=[build("deny_perf.c")], env={"SHAPE_SECONDS": "1.2"})
    assert report["sampling"]["clock"] == "tick" and "capped by the kernel's tick" in report.summary
    assert report.cpu_share(report.function("bottom")) > 0.9


def test_a_fifth_of_a_second_gives_a_verdict():
    report = profile(build("shapes.c"), "deep", env={"SHAPE_SECONDS": "0.2"})
    if report["sampling"]["clock"] != "perf":
        pytest.skip("perf events are not allowed here")
    assert report["sampling"]["samples"] > 200 and report.finding("hot-spot")


def test_a_loop_in_step_with_the_samples_is_seen_whole():
    report = profile(build("regular.c", "-fno-ipa-icf"), options=["--interval", "4"])
    if report["sampling"]["clock"] != "perf":
        pytest.skip("perf events are not allowed here")
    assert [report.cpu_share(report.function(name)) for name in ("first", "second", "third", "fourth")] == approx([0.25] * 4, abs=0.14)


def test_a_tiny_run_gives_no_verdict():
    report = profile("true", options=["--interval", "50"])
    assert [row["id"] for row in report["findings"] if row["id"] != "no-debug-info"] == ["few-samples"]
    assert "assay count" in report.summary and "Hottest" not in report.summary


def test_the_rate_falls():
    sampling = profile("sleep", "1.7")["sampling"]
    assert sampling["last_interval_s"] >= 8 * sampling["first_interval_s"]


@pytest.mark.parametrize("options, env, interval_s", [
    (["--interval", "20"], {}, 0.02),
    ([], {"ASSAY_INTERVAL": "20ms\r"}, 0.02),
    ([], {"ALLINEA_SAMPLER_INTERVAL": "20"}, 0.02),
    (["--interval", "0,02s"], {"FORGE_SAMPLER_INTERVAL": "1"}, 0.02),
    ([], {"FORGE_SAMPLER_INTERVAL_PER_THREAD": "5"}, 0.02),
])
def test_the_interval_can_be_set(options, env, interval_s):
    report = profile(build("shapes.c"), "threads", options=options, env=env)
    workers = Report("run.assay", "--thread", "1-3")
    assert workers["sampling"]["samples"] == approx(0.9 / interval_s, rel=0.4)
    assert ("from the environment" in report.summary) == (not options)


@pytest.mark.parametrize("way", ["default", "static"])
def test_a_window_leaves_out_the_rest(way):
    report = profile(build("mixed.c", *WAYS[way][0]), "1.5", options=["--start-after", "0.4", "--stop-after", "1"])
    assert report["complete"] and report["wall_s"] > 1.5
    assert report["totals"]["time_s"] == approx(0.6, abs=0.1)
    assert "shown: 400 ms to 1.00 s" in report.summary


def test_memory_and_io_over_time():
    report = profile(build("shapes.c"), "memory_and_files")
    assert report["totals"]["written_bytes"] == (64 << 20) + 10
    assert report["threads"][0]["peak_resident_bytes"] == approx(66 << 20, rel=0.05)
    slices = [row["total"] for row in Report("run.assay", "--timeline")["timeline"]]
    early, late = slices[:len(slices) // 8], slices[len(slices) // 2:]
    assert max(row.get("resident_bytes", 0) for row in early) < 16 << 20 < max(row.get("resident_bytes", 0) for row in late)
    assert not any("written_bytes" in row for row in early)
    for key in ("written_bytes", "page_faults", "context_switches", "time_s"):
        assert sum(row.get(key, 0) for row in slices) == approx(report["totals"][key])


def test_page_faults_equal_a_native_runs():
    program = build("shapes.c")
    before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
    assert os.spawnl(os.P_WAIT, program, program, "memory_and_files") == 0
    native = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt - before
    assert profile(program, "memory_and_files")["totals"]["page_faults"] == approx(native, abs=1500)


def test_a_time_range_shows_one_phase():
    times = own_times(profile(build("phases.c")))
    begin = times["phase_compute"] + times["phase_syscall"] + times["phase_page_fault"]
    report = Report("run.assay", "--thread", "main", "--from", begin + 0.07, "--to", begin + 0.2)
    assert report["totals"]["time_s"] == approx(0.13, abs=0.01)
    assert report.function("phase_sleep")["total"]["sleep_s"] > 0.1
    assert "nothing was recorded" in assay("report", "--from", "1000", "run.assay", status=1).stderr


@pytest.mark.parametrize("way", ["default", "static"])
def test_a_stopped_job_is_not_blamed_on_the_programs_waits(way):
    process = start("profile", "-o", "run.assay", build("shapes.c", *WAYS[way][0]), "naps")
    time.sleep(0.25)
    os.killpg(process.pid, signal.SIGSTOP)
    time.sleep(1)
    os.killpg(process.pid, signal.SIGCONT)
    process.communicate()
    report = Report("run.assay")
    assert report.function("[stopped]")["total"]["other_wait_s"] > 0.8
    assert report["totals"].get("sleep_s", 0) < 0.3 and not report.finding("sleep")


def test_joining_a_thread_that_has_not_announced_itself_is_no_lock_wait():
    report = profile(build("shapes.c"), "c11_thread")
    assert report["totals"]["join_s"] > 0.25 and not report.finding("lock-wait")


def test_threads_that_wait_for_work_are_not_told_to_hold_a_lock_less():
    text = profile(build("shapes.c"), "idle_pool").finding("lock-wait")["text"]
    assert "the thread that they wait for" in text and "holding the lock" not in text


def test_thousands_of_threads_at_once_lose_no_record():
    report = profile(build("shapes.c"), "crowd")
    assert len(report["threads"]) == 2501 and "were lost" not in report.summary


def test_a_static_programs_short_children_are_sampled():
    report = profile(build("shapes.c", "-static"), "short_children")
    assert len(report["threads"]) == 61 and report.function("short_children")["total"]["cpu_s"] > 0.1


@pytest.mark.parametrize("way", ["default", "static"])
def test_a_program_started_by_a_second_thread_is_sampled(way):
    report = profile(build("shapes.c", *WAYS[way][0]), "exec_in_thread")
    assert report.function("bottom")["total"]["cpu_s"] == approx(0.3, rel=0.2)


def test_threads_shorter_than_a_tick_are_charged_to_their_code():
    report = profile(build("shapes.c"), "short_threads")
    assert report.function("errand")["total"]["cpu_s"] == approx(0.85, rel=0.2)


def test_a_wait_that_ends_with_the_process_is_kept():
    report = profile(build("shapes.c"), "idle_pool", options=["--interval", "10"], env={"SHAPE_SECONDS": "1"})
    assert report.function("await_work")["total"]["lock_s"] == approx(3 * report["wall_s"], rel=0.2)
