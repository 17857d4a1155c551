"""`assay memory`: the right lines, data and advice, on a made-up machine."""
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import jobs
import pytest
from harness import Report, assay, build, complaint, line_of, start
from machines import MACHINE, machine, memory

CAUSES = [f"{cause}_stall_cycles" for cause in ("l2", "l3", "ram", "tlb", "sharing")]
LINES = 4096


def way(name, **more):
    return memory(build("accesses.c"), name, **more)


def object_from(report, mark, source="accesses.c"):
    return next(row for row in report["objects"] if row.get("line") == line_of(source, mark) and row["file"].endswith(source))


def named(report, name):
    return next(row for row in report["objects"] if row["name"] == name)


def access_at(report, mark, source="accesses.c"):
    found = [access for row in report["objects"] for access in row["accesses"] if access.get("line") == line_of(source, mark)]
    return max(found, key=lambda access: access["stall_cycles"])


def check_sums(report):
    totals = report["totals"]
    assert sum(totals[cause] for cause in CAUSES) == totals["stall_cycles"] <= totals["cycles"]
    assert totals["loads"] + totals["stores"] >= totals["l1_misses"] >= totals["l2_misses"] >= totals["llc_misses"]
    for metric in ("l1_misses", "llc_misses", "loads", "stores"):
        assert sum(row["self"][metric] for row in report["functions"]) == totals[metric]
    assert sum(row["self"]["l1_misses"] for row in report["objects"]) == totals["l1_misses"]
    for rows in ("functions", "objects"):
        assert sum(row["self"]["stall_cycles"] for row in report[rows]) == pytest.approx(totals["stall_cycles"], rel=0.01)


@pytest.mark.parametrize("bad, good, mark, finding, pattern, stride, used", [
    ("columns", "rows", "matrix", "loop-order", "strided", 12000, None),
    ("records", "fields", "field", "layout", "strided", 192, 1 / 8),
    ("transpose", "tiles", "transpose", "blocking", "strided", 8192, 1 / 8),
    ("shuffled", "ordered", "index", "random-access", "random", None, 1 / 8),
    ("list", "ordered", "list", "pointer-chasing", "pointer-chasing", None, 1 / 4)])
def test_a_bad_access_is_named_and_its_twin_is_not(bad, good, mark, finding, pattern, stride, used):
    report, twin = way(bad), way(good)
    check_sums(report)
    assert report.finding(finding)["line"] == line_of("accesses.c", mark)
    access = access_at(report, mark)
    assert (access["pattern"], access.get("stride_bytes")) == (pattern, stride)
    assert used is None or access["line_used_share"] == pytest.approx(used, abs=0.03)
    assert twin["totals"]["stall_cycles"] < report["totals"]["stall_cycles"] / 1.5
    assert not twin.finding(finding)


def test_equal_misses_differ_in_cost():
    chased, overlapped = (way(name).line("accesses.c", mark)["self"] for name, mark in (("list", "list"), ("shuffled", "index")))
    assert chased["llc_misses"] == pytest.approx(overlapped["llc_misses"], rel=0.1)
    latency_s = (MACHINE["levels"][3]["latency_ns"] + MACHINE["small_page_ns"]) / 1e9
    assert chased["stall_s"] == pytest.approx(chased["llc_misses"] * latency_s, rel=0.15)
    assert chased["stall_cycles"] == pytest.approx(chased["stall_s"] * 2e9, rel=1e-3) and chased["stall_s"] > 4 * overlapped["stall_s"]


def test_the_headline():
    report = way("list")
    share = report["totals"]["stall_cycles"] / report["totals"]["cycles"]
    assert f"Memory-bound {100 * share:.0f}% (" in report.summary and "faster if everything hit L1" in report.summary
    assert report["memory"]["most_speed_up"] == pytest.approx(1 / (1 - share)) and report["kind"] == "memory"
    assert "pointer-chasing, using" in assay("report", "--objects", "run.assay").stdout
    assert "LLC misses" in assay("report", "--lines", "run.assay").stdout


@pytest.mark.parametrize("name, finding", [("neighbours", "false-sharing"), ("one_counter", "shared-writes"), ("padded", None)])
def test_lines_that_threads_fight_over(name, finding):
    report = way(name)
    assert [(row["id"], row["line"]) for row in report["findings"]] == ([(finding, line_of("accesses.c", "counter"))] if finding else [])
    assert (named(report, "counters")["self"]["sharing_stall_cycles"] > 0) == bool(finding)


@pytest.mark.parametrize("flags", [(), ("-static",), ("-O0",)])
def test_each_kind_of_object_gets_its_own_misses(flags):
    report = memory(build("accesses.c", *flags), "objects")
    check_sums(report)
    marks = ["first", "second", "calloc", "realloc", "posix_memalign", "aligned_alloc", "mmap"]
    rows = [*(object_from(report, mark) for mark in marks), named(report, "table"), named(report, "stack")]
    assert [round(row["self"]["l1_misses"] / LINES) for row in rows] == pytest.approx(list(range(10, 100, 10)), abs=1)
    assert [row["kind"] for row in rows] == ["heap"] * 6 + ["mapping", "global", "stack"]
    assert [row["bytes"] for row in rows[:7]] == pytest.approx([LINES * 64] * 7, abs=2)  # with what strdup() took


def test_objects_of_cpp():
    report = memory(build("accesses.cpp"))
    for row in (object_from(report, "new", "accesses.cpp"), object_from(report, "vector", "accesses.cpp"), named(report, "grid::cells")):
        assert 10 <= round(row["self"]["l1_misses"] / 8192) <= 11


def test_fortran_with_openmp():
    report = memory(build("accesses.f90", "-O1", "-fopenmp"), env={"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "passive"})
    assert object_from(report, "allocate", "accesses.f90") == report["objects"][0] and named(report, "fields::weights")
    assert report.finding("loop-order")["line"] == line_of("accesses.f90", "walk")
    assert report.line("accesses.f90", "walk")["self"]["loads"] == pytest.approx(1500 * 1500, abs=20)


def test_a_gather_is_its_lanes():
    if "avx2" not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("this CPU lacks AVX2")
    report = way("gathers")
    assert 4 << 18 <= report.function("gathers")["total"]["loads"] < 9 << 18
    assert access_at(report, "gather")["pattern"] == "random" and access_at(report, "gather")["l1_misses"] > 3 << 18


def test_a_child_is_followed():
    assert round(way("forked").line("accesses.c", "pass")["self"]["l1_misses"] / LINES) == 30


def test_part_of_a_run():
    whole, late = way("objects"), way("objects", options=["--start-at", "posix_memalign"])
    assert object_from(late, "mmap")["self"]["l1_misses"] == object_from(whole, "mmap")["self"]["l1_misses"]
    assert round(late.line("accesses.c", "pass")["self"]["l1_misses"] / LINES) == sum(range(50, 100, 10))
    inside = way("objects", options=["--only-in", "passes*"])
    assert inside["totals"]["stores"] == whole.line("accesses.c", "pass")["self"]["stores"]
    assert object_from(inside, "first")["bytes"] == LINES * 64  # though it was allocated outside
    early = memory("sh", "-c", f"sleep 1; {build('accesses.c')} list", options=["--stop-after", "0.3"])
    assert early.stdout == "524288\n" and not early.finding("pointer-chasing")


@pytest.mark.parametrize("source, mode", [
    *(("translated.c", mode) for mode in ("edited_context", "changing_code", "far_code", "restarted_faults", "family")),
    *(("behaviour.c", mode) for mode in ("blocking_calls", "own_signals", "handled_faults", "threads_and_forks", "cancellation"))])
def test_the_program_notices_nothing(source, mode):
    assert memory(build(source), mode)["complete"]


@pytest.mark.parametrize("command", [
    ["luajit", "-e", "local s = 0 for i = 1, 3e6 do s = s + (i % 7 == 0 and i or 1) end print(s, pcall(error))"],
    [sys.executable, "-c", "import hashlib, threading; threading.Thread(target=lambda: print(hashlib.sha1(bytes(9 ** 7)).hexdigest())).start()"]])
def test_real_programs(command):
    report = memory(*command)
    assert report.stdout == subprocess.check_output(command, text=True)
    check_sums(report)


def test_a_crash_and_a_kill_keep_what_ran():
    report = memory(build("crashes.c"), "null_pointer", status=139)
    assert not report["complete"] and report.finding("crash")["line"] == line_of("crashes.c", "null_pointer")
    process = start("memory", "-o", "killed.assay", *machine(), build("shapes.c"), "forever")
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert not Report("killed.assay")["complete"] and Report("killed.assay")["totals"]["loads"]


@jobs.each_form
def test_ranks_of_a_job(form):
    command = [build("accesses.c"), "objects"]
    both = jobs.job("mpich", 2, *command, form=form, kind="memory", options=machine())
    one = jobs.job("mpich", 2, *command, form=form, kind="memory", options=[*machine(), "--ranks", "1"])
    assert [round(object_from(report, "mmap")["self"]["l1_misses"] / LINES) for report in (both, one)] == [140, 70]
    assert object_from(both, "mmap")["blocks"] == 2 and both["memory"]["ghz"] == 2


def test_a_fix_shows_in_a_diff_and_an_export():
    way("columns")
    os.rename("run.assay", "old.assay")
    totals = way("rows")["totals"]
    assay("diff", "--fail-above", "20%", "old.assay", "run.assay")
    assay("diff", "--fail-above", "20%", "run.assay", "old.assay", status=3)
    exported = assay("export", "--format", "callgrind", "run.assay").stdout.splitlines()
    events, figures = (next(line for line in exported if line.startswith(key)).split()[1:] for key in ("events:", "totals:"))
    assert int(dict(zip(events, figures))["l1_misses"]) == totals["l1_misses"]


def test_stat_simulates_only_when_asked():
    script = ["sh", "-c", f"echo x >> runs; exec {build('accesses.c')} list > /dev/null"]
    report = json.loads(assay("stat", "--json", "--simulate", *machine(), "--", *script).stdout)
    assert Path("runs").read_text() == "x\nx\n" and sorted(os.listdir()) == ["machine.json", "runs"]
    assert report["simulated"]["cpi"] > 3 and report["simulated"]["llc_misses"] > 2 << 18 and report["cpi"]
    assert "(IPC), modelled" in assay("stat", "--simulate", *machine(), "true").stderr


@pytest.mark.parametrize("changes, cause", [({"ghz": 0}, "ghz"), ({"levels": []}, "levels"), ({"window": "wide"}, "string")])
def test_a_wrong_machine_is_refused(changes, cause):
    assert cause in complaint(assay("memory", *machine(**changes), "true", status=125))
    assert os.listdir() == ["machine.json"]
