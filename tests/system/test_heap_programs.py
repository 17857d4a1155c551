"""Correct programs under `assay heap`: nothing is reported, and nothing changes. And what cannot be checked is said."""
import os
import signal
from pathlib import Path

import pytest

from cluster import need
from harness import ASSAY, PROGRAMS, Report, assay, build, complaint, line_of, run, start
from heaps import clean, each_level, heap, old_kernel, program

SOURCE = "heap_correct.c"


@each_level
@pytest.mark.parametrize("case", ["interface", "roots", "strings", "own_guard", "growing", "short_threads", "deep_binding"])
def test_correct_uses(case, level):
    env = {"LIBRARY": str(program(SOURCE, "-shared", "-fPIC"))}
    assert clean(program(SOURCE), case, options=["--level", level], env=env).stdout == run([program(SOURCE), case], env=env).stdout


@pytest.mark.parametrize("options", ["--level low", "--level medium", "--quarantine 0 --check-interval 16", "--quarantine 64K --check-interval 16",
                                     "--level high", "--level high --guard before", "--level high --guard-memory 200K"])
def test_random_use_by_threads_that_fork(options):
    for seed in range(4):
        clean(program(SOURCE), "random_use", env={"NUMBER": str(seed)}, options=options.split(), prefix=old_kernel() if seed % 2 else ())


@each_level
def test_real_programs(level):
    Path("input.cpp").write_text("#include <vector>\nint f(std::vector<int> v) { v.resize(9); return v[3]; }\n")
    rows = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 3000) select count(distinct hex(i * i)) from n"
    script = "import json, subprocess, threading; threading.Thread(target=print, args=[json.dumps([{i: i} for i in range(999)])]).start()"
    for command in (["sqlite3", ":memory:", rows], ["/usr/bin/python3", "-c", script], ["lua5.4", "-e", "print(('ab'):rep(9999):gsub('a', 'cc'))"],
                    ["sh", "-c", f"zstd -T2 -c {ASSAY} | zstd -d | cksum"]):
        assert clean(*command, options=["--level", level]).stdout == run(command).stdout
    # GCC does lose blocks, which count unless it is the system's own.
    Path("gcc.supp").write_text("leak:*\n")
    command = ["g++", "-O1", "-S", "input.cpp", "-o", "-"]
    assert clean(*command, options=["--level", level, "--suppressions", "gcc.supp"]).stdout == run(command).stdout


def guards_of(report):
    return report["heap"]["guarded_blocks"], report["heap"]["unguarded_blocks"]


def test_an_old_kernel_runs_short_of_guards_and_says_so():
    limit = int(Path("/proc/sys/vm/max_map_count").read_text())
    if limit > 300000:
        pytest.skip("vm.max_map_count is too high to reach")
    report = clean(program(SOURCE), "many", env={"NUMBER": str(limit)}, options=["--level", "high"], prefix=old_kernel())
    guarded, unguarded = guards_of(report)
    assert limit / 3 < guarded < limit / 2 and guarded + unguarded == limit + 1
    assert f"{unguarded:,} blocks got fences" in report.finding("few-guards")["text"] and "got fences" in report.summary


def test_guard_marks_do_not_run_out():
    if tuple(map(int, os.uname().release.split(".")[:2])) < (6, 13):
        pytest.skip("needs Linux 6.13")
    assert guards_of(clean(program(SOURCE), "many", env={"NUMBER": "70000"}, options=["--level", "high"])) == (70001, 0)


def test_guards_keep_within_a_control_groups_memory():
    namespace = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]
    need(*namespace)
    limited = ("mount -t tmpfs none /sys/fs/cgroup && cd /sys/fs/cgroup && mkdir memory && "
               'echo 40000000 | tee memory.max >memory/memory.limit_in_bytes && cd "$OLDPWD" && exec "$@"')
    guarded, unguarded = guards_of(clean(program(SOURCE), "many", env={"NUMBER": "20000"}, options=["--level", "high"],
                                         prefix=[*namespace, "sh", "-c", limited, "sh"]))
    assert 2000 < guarded < 2500 and guarded + unguarded == 20001


@each_level
def test_a_limit_on_address_space(level):
    clean("sh", "-c", 'ulimit -v 200000 && NUMBER=100000 exec "$0" many', program(SOURCE), options=["--level", level])


def test_the_peak_its_lines_and_the_churn():
    report = clean(program(SOURCE), "peak")
    use = report["heap"]
    assert use["peak_bytes"] == 40000000 and "peaked at 38.1 MB" in report.summary
    assert [(row["line"], row["peak_bytes"]) for row in use["peak_lines"]] == [
        (line_of(SOURCE, "most"), pytest.approx(30000000, rel=0.01)), (line_of(SOURCE, "rest"), 10000000)]
    churn = use["churn_lines"][0]
    assert (churn["line"], churn["allocations"], churn["allocated_bytes"]) == (line_of(SOURCE, "churn"), 5000, 100000000)
    assert report["totals"]["allocations"] == 5400 and report.function("peak")["total"]["allocated_bytes"] == 140000000
    timed = Report("run.assay", "--timeline")["heap"]
    heights = timed["processes"][0]["bytes_over_time"]
    assert max(heights) == 40000000 and heights[-2] < 1000000
    assert sum(height > 39000000 for height in heights) * timed["step_s"] > 0.045
    assert "38.1 MB" in assay("report", "--timeline", "run.assay").stdout
    for view in ("--functions", "--lines", "--tree", "--source", "--threads", "--csv"):
        assay("report", view, "--metric", "peak_bytes", "run.assay")


def test_counts_agree_with_memcheck():
    command = [program("heap_faults.c"), "all", "good", 3]
    totals = clean(*command)["totals"]
    assert f"{totals['allocations']:,} allocs" in run(["valgrind", "--run-libc-freeres=no", *command]).stderr


def unchecked(*command, status=125, **more):
    report = heap(*command, status=status, **more)
    assert not report["complete"] and not report["heap"]["clean"] and "Found no" not in report.summary
    assert "was not checked at all" in report.summary
    return report


def test_a_static_program_is_never_clean():
    static = program("heap_faults.c", "-static")
    report = unchecked(static, "leak", "bad")
    assert report.stdout == "done\n" and report["heap"]["checked"] == "nothing" and "statically linked" in report.finding("not-checked")["text"]
    assert "nothing was checked" in complaint(assay("heap", "-q", "--", static, "leak", "bad", status=125))
    assert unchecked("sh", "-c", '"$0" leak bad; :', static, status=0)["heap"]["checked"] == "part"
    assert "heap_faults was not" in unchecked("env", "-i", program("heap_faults.c"), "leak", "bad", status=0).summary


def test_a_program_with_its_own_allocator_keeps_it():
    library = build("heap_allocator.c", "-fno-builtin", "-shared", "-fPIC")
    for flags in ([PROGRAMS / "heap_allocator.c"], [library], ["-fsanitize=address"]):
        report = unchecked(program("heap_faults.c", *flags), "all", "good", env={"ASAN_OPTIONS": "detect_leaks=0"})
        assert report.stdout == "done\n" and "its own allocator" in report.finding("not-checked")["text"]


@pytest.mark.parametrize("flags", ["-DOWN_OPERATORS", "-static-libstdc++"])
def test_a_program_with_its_own_operators(flags):
    built = program("heap_faults.cpp", flags)
    report = clean(built, "all", "good")
    assert report.stdout == run([built, "all", "good"]).stdout and "an operator new or delete of its own" in report.summary
    assert heap(built, "vector_overrun", "bad")["errors"][0]["kind"] == "overrun"


def test_errors_outlast_a_kill():
    process = start("heap", "-o", "run.assay", "--", "sh", "-c", '"$0" double_free bad >/dev/null; echo ready; sleep 60', program("heap_faults.c"))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    report = Report("run.assay")
    assert not report["complete"] and report["heap"]["checked"] == "part" and report.finding("partly-checked")
    assert [error["kind"] for error in report["errors"]] == ["double-free"]


def test_a_process_that_is_killed_as_it_grows_names_its_holders():
    report = heap(program(SOURCE), "killed", status=128 + signal.SIGKILL)
    holder = report["heap"]["peak_lines"][0]
    assert holder["line"] == line_of(SOURCE, "grows") and 100e6 < holder["peak_bytes"] <= report["heap"]["peak_bytes"] <= 200e6


def test_a_crash_is_reported_with_its_stack():
    report = heap("/usr/bin/python3", "-c", "import ctypes; ctypes.string_at(8)", status=128 + signal.SIGSEGV)
    assert report["errors"] == [] and report.finding("crash") and not report["heap"]["clean"] and "Found no" not in report.summary


def test_the_programs_own_status_wins():
    assert heap("sh", "-c", '"$0" leak bad; exit 3', program("heap_faults.c"), status=3)["errors"]


def test_nonzero_status_of_an_unchecked_program_is_preserved():
    Path("fails.c").write_text("int main(void) { return 3; }\n")
    assert unchecked(build(str(Path("fails.c").resolve()), "-static"), status=3)["heap"]["checked"] == "nothing"
