"""Unusual programs give the output and the exit status of a native run, and the report says what was not recorded."""
import os
import shutil
import signal
import statistics
import subprocess
from pathlib import Path

import pytest
from cluster import need
from harness import ASSAY, Report, assay, build, profile, run

RECORDERS = ["profile", "heap"]
STATIC = ("-static",)


def record_like_native(recorder, *command):
    """Returns the report of a run whose streams and status equal those of a native run."""
    native = run(command)
    recorded = assay(recorder, "-q", "-o", "run.assay", "--", *command)
    assert (recorded.stdout, recorded.stderr) == (native.stdout, native.stderr)
    return Report("run.assay")


def get_notes(report):
    return " ".join(report["notes"])


@pytest.mark.parametrize("recorder", RECORDERS)
@pytest.mark.parametrize("mode", ["remapped_code", "protected_frame_information", "truncated_file", "wild_stack_pointer",
                                  "small_signal_stack"])
def test_unusual_address_space_runs_as_native(mode, recorder):
    assert record_like_native(recorder, build("address_space.c", "-Wl,-z,now"), mode)["complete"]


@pytest.mark.parametrize("mode", ["exit_on_small_stack", "locked_memory"])
def test_sampler_memory_is_not_taken_from_the_program(mode):
    assert record_like_native("profile", build("address_space.c", "-Wl,-z,now"), mode)["complete"]


def test_traced_child_gets_no_sampling_signal():
    report = record_like_native("profile", build("address_space.c", "-Wl,-z,now"), "traced_child")
    assert "traced by a debugger" in get_notes(report)


def test_sampler_does_not_call_interposed_functions():
    report = record_like_native("profile", build("interposer.c", "-rdynamic"))
    assert report.cpu_share(report.function("main")) > 0.5


def test_musl_child_is_sampled_from_outside():
    program = build("regular_work.c", compiler="musl-gcc")
    report = record_like_native("profile", "sh", "-c", f"{program}; exec {program}")
    assert "another C library" in get_notes(report) and report.cpu_share(report.function("do_work"), "self") > 0.5


def test_32_bit_child_starts_without_a_loader_message():
    program = build("exit32.S", "-m32", "-nostdlib", "-pie", compiler="gcc")
    assert record_like_native("profile", "sh", "-c", f"{program}; exec {program}")["complete"]


@pytest.mark.parametrize("method, policy", [("prctl", "kill"), ("prctl", "errno"), ("prctl", "strict"), ("syscall", "trap"),
                                            ("syscall", "strict"), ("libseccomp", "kill"), ("threads", "kill")])
def test_seccomp_allow_list_is_sampled_from_outside(method, policy):
    report = record_like_native("profile", build("sandboxed.c"), method, policy)
    assert report["complete"] and "seccomp filter" in get_notes(report)
    assert report.cpu_share(report.function("sandboxed_work")) > 0.5


@pytest.mark.parametrize("method", ["prctl", "libseccomp"])
def test_inherited_seccomp_allow_list_is_sampled_from_outside(method):
    report = record_like_native("profile", build("sandboxed.c"), method, "kill", build("sandboxed.c"), "inherited", "kill")
    assert "seccomp filter" in get_notes(report) and report.cpu_share(report.function("sandboxed_work")) > 0.5


def test_permissive_seccomp_filter_keeps_the_sampler_inside():
    report = profile(build("sandboxed.c"), "libseccomp", "permissive", build("crashes.c"), "null_pointer", status=139)
    assert report.finding("crash") and "seccomp" not in get_notes(report)


@pytest.mark.parametrize("source, arguments, number", [("sandboxed.c", ["raw", "kill"], signal.SIGSYS),
                                                       ("address_space.c", ["broken_recorder"], signal.SIGSEGV)])
def test_death_in_the_sampler_is_blamed_on_assay(source, arguments, number):
    report = profile(build(source), *arguments, status=128 + number)
    assert "Assay is the likely cause" in get_notes(report) and not report.finding("crash")


@pytest.mark.parametrize("mode, flags", [("transfers", STATIC), ("io_uring_waits", ()), ("io_uring_waits", STATIC),
                                         ("timeouts", STATIC), ("late_signal", STATIC)])
def test_sampling_does_not_change_system_calls(mode, flags):
    assert record_like_native("profile", build("interrupted_calls.c", *flags), mode)["complete"]


@pytest.mark.parametrize("observer", ["profile -q -o run.assay --stop-after 0.05 --pid", "stacks"])
def test_repeated_attaching_does_not_shorten_transfers(observer):
    with subprocess.Popen([build("interrupted_calls.c"), "transfers"]) as program:
        attach_count = 0
        while program.poll() is None:
            attach_count += not subprocess.run([ASSAY, *observer.split(), str(program.pid)], capture_output=True).returncode
    assert program.returncode == 0 and attach_count


def test_thread_is_not_stopped_during_a_stack_scan():
    report = profile(build("no_frame_information.c", *STATIC, "-fno-asynchronous-unwind-tables", "-g0"))
    stopped_s = [float(line) for line in report.stdout.split()]
    assert statistics.mean(stopped_s) < 0.005 and report["sampling"]["samples"] > 10


@pytest.mark.parametrize("recorder", RECORDERS)
@pytest.mark.parametrize("directory", ["two\nlines", "two\\012lines"])
def test_program_path_with_a_newline_has_names(directory, recorder):
    Path(directory).mkdir()
    program = shutil.copy(build("regular_work.c"), directory)
    report = record_like_native(recorder, program)
    assert "do_work" in str(report) and "removed" not in get_notes(report)


@pytest.mark.parametrize("launch", ["sleep 60", "env -i sleep 60", "setsid sleep 60"])
def test_child_that_outlives_the_command_makes_the_run_incomplete(launch):
    report = profile("sh", "-c", f"{launch} >/dev/null 2>&1 & echo $!; sleep 0.1")
    os.kill(int(report.stdout), signal.SIGKILL)
    assert not report["complete"] and "still running" in get_notes(report)


def test_child_that_starts_as_the_command_ends_makes_the_run_incomplete():
    report = profile("sh", "-c", "sleep 60 >/dev/null 2>&1 & echo $!")
    os.kill(int(report.stdout), signal.SIGKILL)
    assert not report["complete"]


def test_child_that_is_killed_as_the_command_ends_leaves_the_run_complete():
    assert profile("sh", "-c", "sleep 60 & kill -KILL $!")["complete"]


def test_daemon_that_forks_twice_makes_the_run_incomplete():
    report = profile("setsid", "--fork", "setsid", "--fork", "sh", "-c", "echo $$; exec sleep 60 >/dev/null 2>&1")
    os.kill(int(report.stdout), signal.SIGKILL)
    assert not report["complete"]


def test_child_in_another_root_starts_without_a_loader_message():
    need("unshare", "--map-root-user")
    Path("root").mkdir()
    subprocess.run("cp -L --parents /bin/true $(ldd /bin/true | grep -o '/[^ ]*') root", shell=True, check=True)
    assert record_like_native("profile", "unshare", "--map-root-user", "--root=root", "/bin/true")["complete"]


def test_program_that_is_overwritten_after_it_ran_has_names():
    report = profile("sh", "-c", f"cp {build('regular_work.c')} program; ./program; cp /bin/true program; ./program")
    assert report.cpu_share(report.function("do_work")) > 0.5
