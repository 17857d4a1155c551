"""The program behaves as it does alone, and a run that is cut short still leaves its profile."""
import os
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import ASSAY, WAYS, Report, assay, build, line_of, profile, start

MODES = ["blocking_calls", "whole_transfers", "own_signals", "handled_faults", "descriptors", "threads_and_forks",
         "cancellation", "small_stacks", "ignored_signals"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("mode", MODES)
def test_the_program_notices_nothing(mode, way):
    flags, options = WAYS[way]
    report = profile(build("behaviour.c", *flags), mode, options=["--interval", "0.2", *options])
    assert report["complete"] and report["sampling"]["samples"] > 0 and "crashes" not in report


def test_streams_arguments_and_status_pass_through():
    done = assay("profile", "-q", "sh", "-c", 'cat; echo "$0" >&2; exit 7', "-q a", input="in", status=7)
    assert (done.stdout, done.stderr) == ("in", "-q a\n")


def test_limits_and_signal_settings_pass_through():
    def unusual():
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        os.close(0)

    # The last seven digits leave out signal 32, which is glibc's own.
    masks = ["sed", "-nE", r"s/^(SigBlk|SigIgn).*(.{7})$/\1 \2/p", "/proc/self/status"]
    for command in (masks, ["cat", "/proc/self/limits"], ["ls", "/proc/self/fd"]):
        alone = subprocess.run(command, capture_output=True, text=True, preexec_fn=unusual)
        assert assay("profile", "-q", "--", *command, preexec_fn=unusual).stdout == alone.stdout


@pytest.mark.parametrize("to_group", [True, False])
def test_an_interrupt_arrives_once(to_group):
    process = start("profile", "-o", "run.assay", build("behaviour.c"), "count_interrupts")
    (os.killpg if to_group else os.kill)(process.pid, signal.SIGINT)
    assert "Incomplete" in process.communicate()[1] and process.returncode == 1
    assert not Report("run.assay")["complete"]


@pytest.mark.parametrize("way", ["default", "static"])
@pytest.mark.parametrize("number, target", [(signal.SIGINT, "group"), (signal.SIGTERM, "assay"),
                                            (signal.SIGKILL, "program"), (signal.SIGKILL, "group")])
def test_a_killed_run_leaves_its_profile(number, target, way):
    process = start("profile", "-o", "run.assay", build("shapes.c", *WAYS[way][0]), "forever")
    if target == "program":
        os.kill(child_named(process.pid, "shapes"), number)
    else:
        (os.killpg if target == "group" else os.kill)(process.pid, number)
    process.communicate()
    assert process.returncode == (-number if (number, target) == (signal.SIGKILL, "group") else 128 + number)
    report = Report("run.assay")
    assert not report["complete"] and report.function("forever")["total"]["cpu_s"] > 0.15
    assert os.listdir() == ["run.assay"]


def child_named(pid, name):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return next(int(child) for child in children if Path(f"/proc/{child}/comm").read_text().strip() == name)


def test_report_finishes_a_spool_when_every_process_was_killed():
    process = start("profile", build("shapes.c"), "forever")
    assert "still being recorded" in assay("report", "shapes.profile.assay", status=1).stderr
    os.kill(child_named(process.pid, "assay-guardian"), signal.SIGKILL)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert os.listdir() == ["shapes.profile.assay.spool"]
    assert "Incomplete" in assay("report").stdout
    assert os.listdir() == ["shapes.profile.assay"]
    assert Report("shapes.profile.assay").function("forever")["total"]["cpu_s"] > 0.15


@pytest.mark.parametrize("way", ["default", "static"])
@pytest.mark.parametrize("mode, mark, number", [("null_pointer", "null_pointer", 11), ("aborts", "aborts", 6),
                                                ("in_thread", "null_pointer", 11)])
def test_a_crash_prints_its_stack(mode, mark, number, way):
    report = profile(build("crashes.c", *WAYS[way][0]), mode, status=128 + number)
    assert not report["complete"] and report.finding("crash")["line"] == line_of("crashes.c", mark)
    assert f"  {mark} at crashes.c:{line_of('crashes.c', mark)}\n" in report.summary
    assert ("fail" if mode == "in_thread" else "main") in [frame["function"] for frame in report["crashes"][0]["stack"]]


def test_a_crash_under_a_script_is_found():
    report = profile("sh", "-c", f"{build('crashes.c')} null_pointer; exit 0")
    assert not report["complete"] and report.finding("crash")["line"] == line_of("crashes.c", "null_pointer")


def test_fortrans_own_handler_runs_and_the_fault_is_shown():
    report = profile(build("solver.f90"), "crash", status=139)
    assert "Program received signal SIGSEGV" in report.summary
    assert report.finding("crash")["line"] == line_of("solver.f90", "crash")


@pytest.mark.parametrize("flags", [(), ("-static",), ("-O0",), ("-fstack-clash-protection",)])
def test_a_stack_overflow_names_the_frame_and_the_limit(flags):
    text = profile(build("crashes.c", *flags), "big_array", status=139).finding("stack-overflow")["text"]
    assert "big_array" in text and "25.0 MB" in text and "8 MB" in text and "--stack-size 64M" in text


def test_endless_recursion_is_told_from_a_large_frame():
    text = profile(build("crashes.c"), "runaway", status=139).finding("stack-overflow")["text"]
    assert "nested calls" in text and "8 MB" in text


def test_with_more_stack_the_array_is_the_hot_line():
    report = profile(build("crashes.c"), "big_array", options=["--stack-size", "64M"])
    assert f"% at crashes.c:{line_of('crashes.c', 'big_array')}, in memset" in report.summary
    assert report.cpu_share(report.line("crashes.c", "big_array"), "charged") > 0.9
    assert "clearing less" in report.finding("library-call")["text"]


@pytest.mark.parametrize("mode", ["blocking_calls", "whole_transfers"])
def test_attaching_disturbs_nothing(mode):
    # The shell lets Assay's ancestor, and so Assay, attach under Yama too: it becomes Assay.
    done = subprocess.run(["sh", "-c", f"({build('behaviour.c')} {mode}; echo $?) & exec {ASSAY} profile -o run.assay --pid $!"],
                          capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout) == (0, "0\n"), done.stderr
    assert Report("run.assay").function(mode)["total"]["cpu_s"] > 0.1


def test_attaching_for_a_while_leaves_the_process_running():
    program = build("shapes.c")
    process = subprocess.Popen(["sh", "-c", f"{program} forever >/dev/null & echo $!; sleep 0.2; "
                                f"exec {ASSAY} profile -q -o run.assay --stop-after 0.5 --pid $! >/dev/null"],
                               stdout=subprocess.PIPE, text=True)
    pid = int(process.stdout.readline())
    try:
        assert process.wait() == 0
        time.sleep(0.05)
        status = Path(f"/proc/{pid}/status").read_text()
        assert "TracerPid:\t0" in status and "State:\tR" in status
    finally:
        os.kill(pid, signal.SIGKILL)
    report = Report("run.assay")
    assert report["complete"] and report["totals"]["time_s"] == pytest.approx(0.5, abs=0.1)
    assert report.cpu_share(report.function("forever")) > 0.95


@pytest.mark.parametrize("way", ["default", "static"])
def test_a_threads_overflow_names_its_own_limit(way):
    report = profile(build("crashes.c", *WAYS[way][0]), "small_thread", status=139)
    text = report.finding("stack-overflow")["text"]
    assert "256 KB" in text and "pthread_attr_setstacksize" in text and "thread 1 (crashes)" in report.summary


@pytest.mark.parametrize("way", ["default", "static"])
def test_an_openmp_workers_overflow_names_its_variable(way):
    report = profile(build("openmp.c", "-fopenmp", *WAYS[way][0]), "overflow", status=139,
                     env={"OMP_NUM_THREADS": "2", "OMP_STACKSIZE": "1M"})
    assert "OMP_STACKSIZE=" in report.finding("stack-overflow")["text"]


def test_a_crash_is_found_behind_a_slow_handler():
    report = profile(build("crashes.c"), "slow_handler", status=3)
    assert not report["complete"] and report.finding("crash")["line"] == line_of("crashes.c", "null_pointer")
