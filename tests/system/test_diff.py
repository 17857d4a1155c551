"""assay diff, and its gate."""
import json
import os
import random
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

from harness import PROGRAMS, Report, assay, complaint, run
from kept import packed, tables

SOURCE = """\
#include "work.h"
KEEP void steady(void)
{
    for (volatile int i = 0; i < 300000; i++);
}
KEEP void growing(void)
{
    for (volatile int j = 0; j < 100000; j++);
}
int main(int argc, char **argv)
{
    steady();
    growing();
    if (argc > 1 && *argv[1] == 'c')
        abort();
    if (argc > 1 && *argv[1] == 't') {
        BURN(0.3);
        BURN(atof(argv[2]));
    }
    return argc > 1 && *argv[1] == 'f';
}
"""
EDITED = "// Two lines\n// more.\n" + SOURCE.replace("j < 100000", "j < 200000")


def record(name, text, *arguments, kind="count", options=(), compiler="gcc", status=0):
    Path(name + ".c").write_text(text)
    run([compiler, "-O2", "-g", "-I", PROGRAMS, name + ".c", "-o", name])
    assay(kind, "-o", name + ".assay", *options, "--", "./" + name, *arguments, status=status)


def diff(*options, status=0):
    return json.loads(assay("diff", "--json", *options, "old.assay", "new.assay", status=status).stdout)


def test_exact_changes_follow_lines_through_an_edit_and_a_rename():
    record("old", SOURCE)
    record("new", EDITED)
    found = diff()
    function, line = found["functions"][0], found["lines"][0]
    assert function["name"] == "growing" and function["self"]["new"] == pytest.approx(2 * function["self"]["old"], rel=0.001)
    assert (line["old_line"], line["new_line"], line["self"]["change"]) == (8, 10, function["self"]["change"]) and "200000" in line["text"]
    moved = next(row for row in found["lines"] if row.get("old_line") == 4 and row["function"] == "steady")
    assert (moved["new_line"], moved["self"]["change"], moved["self"]["is_significant"]) == (6, 0, False)
    assert found["total"]["noise"] == 0 and found["notes"] == []
    assert "new.c:10 (was 8)" in assay("diff", "old.assay", "new.assay").stdout

    assert not diff("--fail-above", "2%", status=3)["gate"]["passed"]
    assert diff("--fail-above", "30%")["gate"]["passed"] and diff("--fail-above", "0", "--function", "steady")["gate"]["passed"]
    assert "growing changed by +100" in diff("--fail-above", "30,5 %", "--function", "growing", status=3)["gate"]["text"]
    assert "No function" in diff("--fail-above", "30%", "--function", "absent", status=3)["gate"]["text"]
    assay("diff", "--fail-above", "0%", "new.assay", "old.assay")


def test_without_sources_lines_follow_their_function():
    record("old", SOURCE, options=["--no-source"])
    record("new", EDITED, options=["--no-source"])
    assert (diff()["lines"][0]["old_line"], diff()["lines"][0]["new_line"]) == (8, 10)


def test_shuffled_functions_keep_their_lines():
    bodies = [f"KEEP void f{i}(void)\n{{\n\tfor (volatile int i = 0; i < {1000 + i}; i++);\n}}\n" for i in range(20)]
    main = "int main(void) {" + "".join(f"f{i}();" for i in range(20)) + "}\n"
    record("old", '#include "work.h"\n' + "".join(bodies) + main)
    record("new", '#include "work.h"\n' + "".join(random.Random(3).sample(bodies, 20)) + main)
    loops = [row for row in diff()["lines"] if "volatile" in row.get("text", "")]
    assert len(loops) == 20 and all(row["self"]["change"] == 0 for row in loops)


def test_sampling_noise_is_not_a_change():
    record("old", SOURCE, "t", "0.1", kind="profile")
    record("new", SOURCE, "t", "0.6", kind="profile")
    found = diff("--fail-above", "20%", status=3)
    assert (found["unit"], found["lines"][0]["new_line"], found["lines"][0]["self"]["is_significant"]) == ("s", 18, True)
    Path("old.assay").write_text("main;a 500\nmain;b 500\nmain;c 100\n")
    Path("new.assay").write_text("main;a 520\nmain;b 380\nmain;c 200\n")
    assert {row["name"]: row["self"]["is_significant"] for row in diff()["functions"]} == {"main": False, "a": False, "b": True, "c": True}


@pytest.mark.parametrize("new_samples, limit, options, status, reason", [
    (500, "2%", [], 3, "limit of 2% is below its noise of 3.00%"),
    (520, "1%", [], 3, "below its noise"),
    (100, "2%", [], 3, "below its noise"),
    (500, "5%", ["--function", "a"], 3, "below its noise"),
    (600, "2%", [], 3, "above the limit"),
    (560, "5%", [], 3, "above the limit"),
    (500, "3%", [], 0, "within the limit"),
    (520, "5%", [], 0, "within the limit")])
def test_gate_never_passes_a_limit_below_the_noise(new_samples, limit, options, status, reason):
    Path("old.assay").write_text("main;a 500\nmain;b 500\n")
    Path("new.assay").write_text(f"main;a {new_samples}\nmain;b 500\n")
    gate = diff("--fail-above", limit, *options, status=status)["gate"]
    assert gate["passed"] == (status == 0) and reason in gate["text"]


def copy_without_metric(source, destination, metric_name):
    stored = tables(source)
    shutil.copy(source, destination)
    with sqlite3.connect(destination) as database:
        for thread in stored["threads"]:
            rows = [cost.values() for cost in thread["costs"] if stored["metrics"][cost["metric"]]["name"] != metric_name]
            database.execute("UPDATE threads SET costs = ? WHERE id = ?", [packed(*zip(*rows)), thread["id"]])
    database.close()


def test_waiting_for_a_cpu_is_not_a_change():
    pinned = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    record("new", SOURCE, "t", "0.3", kind="profile")
    with subprocess.Popen([*pinned, "./new", "t", "60"]) as rival:
        try:
            assay("profile", "-o", "old.assay", "--", *pinned, "./new", "t", "0.3")
        finally:
            rival.kill()
    totals = Report("old.assay")["totals"]
    assert totals["ready_s"] > 0.2 and totals["cpu_s"] == pytest.approx(0.6, rel=0.1)
    copy_without_metric("old.assay", "new.assay", "ready")
    assert not Report("new.assay")["totals"].get("ready_s")
    found = diff()
    assert any("Waiting for a CPU" in note for note in found["notes"])
    assert found["total"]["change"] == 0 and found["total"]["old"] == pytest.approx(totals["time_s"] - totals["ready_s"])


@pytest.mark.parametrize("arguments, more, reason", [
    (["crash"], {"status": 134}, "new run is incomplete"),
    (["fail"], {"status": 1}, "new run failed, with status 1"),
    ([], {"options": ["--start-at", "absent"]}, "new run is empty"),
    ([], {"options": ["--cpu", "x86-64-v2"]}, "--cpu: native, then x86-64-v2"),
    ([], {"kind": "profile"}, "different kinds"),
])
def test_the_gate_fails_runs_that_cannot_be_compared(arguments, more, reason):
    record("old", EDITED)
    record("new", SOURCE, *arguments, **more)
    done = assay("diff", "--fail-above", "1000%", "old.assay", "new.assay", status=3)
    assert reason in done.stdout + done.stderr
    assay("diff", "--fail-above", "1000%", "new.assay", "old.assay", status=3)


def test_it_says_when_the_compiler_or_libc_changed():
    record("old", SOURCE)
    libc = Path(run(["gcc", "-print-file-name=libc.so.6"]).stdout.strip()).read_bytes()
    at = libc.index(b"\x03\0\0\0GNU\0") + 8  # its build id
    Path("libc.so.6").write_bytes(libc[:at] + bytes([libc[at] ^ 1]) + libc[at + 1:])
    record("new", SOURCE, compiler="clang")
    assay("count", "-o", "new.assay", "--", "./new", env={"LD_LIBRARY_PATH": str(Path.cwd())})
    notes = " ".join(diff()["notes"])
    assert "libc" in notes and "compiler" in notes and "clang" in notes


def test_without_files_it_takes_the_programs_newest_two():
    assert "no recording" in complaint(assay("diff", status=1))
    for age, command in enumerate(["true", "true", "pwd", "true"]):
        assay("count", "--", command)
        os.utime(max(Path().glob("*.assay"), key=os.path.getmtime), (age, age))
    assert "true.count.2.assay with true.count.3.assay" in assay("diff").stderr
    for arguments in (["true.count.assay"], ["--fail-above", "much"], ["--function", "main"], ["-o", "true.count.assay"]):
        complaint(assay("diff", *arguments, status=2))
