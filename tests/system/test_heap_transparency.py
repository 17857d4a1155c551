"""Under `assay heap`, programs with little stack or an unusual address space run as they do natively, and killed ones keep their counts."""
import os
import shutil
import signal
from pathlib import Path

import pytest

from harness import ASSAY, Report, build, run, start
from heaps import clean, each_level, heap, is_at, old_kernel, program

SOURCE = "heap_transparency.c"


def build_command(*arguments):
    """Lazy binding alone would take kilobytes of a small stack."""
    return [program(SOURCE, "-Wl,-z,now"), *arguments]


def assert_matches_native_run(command, level="medium", **more):
    assert clean(*command, options=["--level", level], **more).stdout == run(command).stdout


@each_level
def test_allocator_uses_no_more_stack_than_glibc(level):
    command = build_command("print_stack_use")
    native_bytes = max(map(int, run(command).stdout.split()))
    assert max(map(int, clean(*command, options=["--level", level]).stdout.split())) <= native_bytes


@each_level
@pytest.mark.parametrize("case", ["exit_on_small_stack", "allocate_on_signal_stack", "suspend_allocating_thread", "protect_heap_pages",
                                  "reallocate_untouched_pages", "reuse_limited_address_space 1", "allocate_with_locked_memory", "exit_beside_small_stack"])
def test_output_matches_native_run(case, level):
    assert_matches_native_run(build_command(*case.split()), level)


@pytest.mark.parametrize("case", ["map_fixed_addresses 0", "map_fixed_addresses 1", "map_above_heap 1", "map_above_heap 3000",
                                  "reserve_address_space 4000", "reserve_address_space 65536", "use_up_descriptors"])
def test_leak_search_completes_beside_program_resources(case):
    assert_matches_native_run(build_command(*case.split()))


def test_leak_search_skips_untouched_memory_without_pagemap_scan():
    assert_matches_native_run(build_command("reserve_address_space", 1000), prefix=old_kernel())


def test_address_limit_set_before_assay_starts():
    """A sanitized Assay reserves terabytes, so there the limit is set only before the checker starts."""
    limit, command = ["prlimit", f"--as={500 << 20}"], build_command("reuse_limited_address_space")
    report = clean(*limit, *command) if b"__asan_init" in Path(ASSAY).read_bytes() else clean(*command, prefix=limit)
    assert report.stdout == run([*limit, *command]).stdout


def test_allocation_failure_under_address_limit_is_reported():
    command = build_command("exceed_address_space")
    report = clean(*command)
    assert report.stdout == run(command).stdout == "1\n"
    assert f"An allocation of {300 << 20} bytes failed" in " ".join(report["notes"])


def test_exhausted_heap_range_falls_back_to_glibc():
    command = build_command("map_above_heap", 9 << 20)
    report = heap(*command, status=0)
    assert report.stdout == "intact: 1\n" and report["errors"] == [] and report["heap"]["checked"] == "part"
    assert "came from glibc's allocator" in " ".join(report["notes"])


def assert_has_counts_of_killed_run(report):
    assert [report.line(SOURCE, mark)["total"]["allocations"] for mark in ("thread", "main")] == [50000, 100000]
    assert report.line(SOURCE, "main")["total"]["allocated_bytes"] == 100 * 100000
    assert 150001 <= report["totals"]["allocations"] < 150010 and report["heap"]["peak_bytes"] >= 3 << 20
    assert not report["complete"] and report["heap"]["processes"][0]["state"] == "unfinished"


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL], ids=lambda number: number.name)
def test_signal_preserves_counts(signal_number):
    assert_has_counts_of_killed_run(heap(*build_command("allocate_then_die", int(signal_number)), status=128 + signal_number))


def test_killing_assay_preserves_counts():
    process = start("heap", "-o", "run.assay", "--", *build_command("allocate_then_die"))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert_has_counts_of_killed_run(Report("run.assay"))


def test_killed_children_preserve_counts():
    report = heap(*build_command("kill_children", 50), status=0)
    assert report.line(SOURCE, "child")["total"]["allocations"] == 50 * 1000 and report["heap"]["checked"] == "part"


def test_child_that_outlives_the_command_makes_the_run_incomplete():
    os.mkfifo("release")
    report = heap("sh", "-c", "cat release >/dev/null 2>&1 </dev/null &", status=0)
    Path("release").write_text("")
    assert not report["complete"] and not report["heap"]["clean"] and "was still running" in " ".join(report["notes"])


@each_level
def test_blocks_from_before_a_seccomp_filter_stay_usable(level):
    command = build_command("allocate_in_sandbox")
    report = heap(*command, options=["--level", level], status=0)
    assert report.stdout == run(command).stdout == "start\nsmall large 1 0\n"
    assert report.line(SOURCE, "before filter")["total"]["allocations"] == 2 and report["heap"]["checked"] == "part"
    assert "seccomp filter" in report.finding("partly-checked")["text"]


@pytest.mark.parametrize("method, policy", [("prctl", "errno"), ("prctl", "strict"), ("syscall", "trap"), ("libseccomp", "kill"), ("threads", "kill")])
def test_seccomp_allow_list_detaches_the_checker(method, policy):
    report = heap(build("sandboxed.c"), method, policy, status=0)
    assert report.stdout == "done\n" and [row["state"] for row in report["heap"]["processes"]] == ["detached"]


def test_inherited_seccomp_allow_list_runs_unchecked():
    report = heap(build("sandboxed.c"), "prctl", "kill", build("sandboxed.c"), "inherited", "kill", status=0)
    assert report.stdout == "done\n" and report["heap"]["checked"] == "part"


def test_permissive_seccomp_filter_keeps_the_checker():
    report = heap(build("sandboxed.c"), "libseccomp", "permissive", program("heap_faults.c"), "leak", "bad")
    assert [error["kind"] for error in report["errors"]] == ["leak"] and report["heap"]["checked"] == "all"


def test_death_in_the_checker_is_blamed_on_assay():
    report = heap(build("sandboxed.c"), "raw", "kill", status=128 + signal.SIGSYS)
    assert "Assay is the likely cause" in " ".join(report["notes"]) and not report.finding("crash")


@pytest.mark.parametrize("shell, status, checked", [([], 125, "nothing"), (["sh", "-c", '"$0" "$@"; :'], 0, "part")])
def test_musl_program_runs_unchecked(shell, status, checked):
    report = heap(*shell, program("heap_faults.c", compiler="musl-gcc"), "leak", "bad", status=status)
    assert report.stdout == "done\n" and report["heap"]["checked"] == checked and "heap_faults was not" in report.finding("not-checked")["text"]


def test_shell_without_the_checker_is_reported():
    report = heap("/usr/bin/python3", "-c", "import os; del os.environ['LD_PRELOAD']; os.system('true')", status=0)
    assert report["heap"]["checked"] == "part" and report.finding("not-checked")


def test_path_with_a_newline_is_symbolized():
    Path("two\nlines").mkdir()
    report = heap(shutil.copy(program("heap_faults.c"), "./two\nlines"), "leak", "bad")
    assert is_at(report["errors"][0]["stack"], "heap_faults.c", "leak allocated") and not report["notes"]
