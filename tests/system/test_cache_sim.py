"""`--cache-sim` and `--branch-sim`, against Cachegrind."""
import collections
import re
import subprocess
from pathlib import Path

import pytest
from harness import Report, assay, build, complaint, run

USUAL = ["--I1=32768,8,64", "--D1=32768,8,64", "--LL=1048576,16,64"]
SMALL = ["--I1=1024,2,32", "--D1=6144,3,64", "--LL=49152,6,128"]


def by_function(path):
    costs = collections.defaultdict(collections.Counter)
    for line in Path(path).read_text().splitlines():
        if line.startswith("events:"):
            events = line.split()[1:]
        elif line.startswith("fn="):
            function = line[3:]
        elif line[:1].isdigit():
            costs[function].update(dict(zip(events, map(int, line.split()[1:]))))
    return costs


def both(options, *command):
    common = ["--tool=cachegrind", "--cache-sim=yes", *options]
    assert run(["valgrind", *common, "--cachegrind-out-file=theirs", *command]).stdout == \
        assay("valgrind", *common, "--cachegrind-out-file=ours", *command).stdout
    return by_function("ours"), by_function("theirs")


@pytest.mark.parametrize("name, function", [("columns", "matrix_scale"), ("tiles", "transposition"), ("list", "walk")])
@pytest.mark.parametrize("shapes", [USUAL, SMALL])
def test_data_misses_equal_cachegrinds(shapes, name, function):
    ours, theirs = (sum((cost for key, cost in costs.items() if key.startswith(function)), collections.Counter())
                    for costs in both(shapes, build("accesses.c"), name))
    assert ours["D1mr"] > 100000
    for event in ("Ir", "Dr", "Dw"):
        assert ours[event] == pytest.approx(theirs[event], abs=10), event  # Cachegrind counts PLT stubs apart
    for event in ("D1mr", "D1mw", "DLmr", "DLmw"):
        assert ours[event] == pytest.approx(theirs[event], rel=0.01, abs=20), event


def test_code_misses_and_branches_equal_cachegrinds():
    ours, theirs = (sum((cost for key, cost in costs.items() if key.startswith(("level_", "leaf"))), collections.Counter())
                    for costs in both(["--I1=128,2,32", *USUAL[1:], "--branch-sim=yes"], build("contexts.c", "-O0", "-no-pie")))
    assert ours["I1mr"] > 10000
    for event in ("Ir", "I1mr", "Bc", "Bcm", "Bi", "Bim"):
        assert ours[event] == pytest.approx(theirs[event], rel=0.01, abs=20), event


def test_a_real_programs_totals_equal_cachegrinds():
    script = "local t = {} for i = 1, 1e5 do t[i] = i * 7919 % 10007 end table.sort(t) print(t[500])"
    ours, theirs = (sum(costs.values(), collections.Counter()) for costs in both([*USUAL, "--branch-sim=yes"], "lua5.4", "-e", script))
    for event in ("Ir", "Dr", "Dw", "Bc", "Bi"):
        assert ours[event] == pytest.approx(theirs[event], rel=0.01), event
    assert ours["D1mr"] + ours["D1mw"] == pytest.approx(theirs["D1mr"] + theirs["D1mw"], rel=0.03)


def test_a_count_has_the_events_with_totals_by_call():
    done = assay("count", "-o", "run.assay", "--branch-sim", *USUAL, "--", build("accesses.c"), "objects")
    report = Report("run.assay")
    own = report.line("accesses.c", "pass")["self"]
    assert own["Dw"] == 450 * 4096 and own["D1mw"] == own["l1_misses"] == pytest.approx(own["Dw"], abs=100)
    assert report.function("objects")["total"]["D1mw"] >= own["D1mw"]
    assert "Simulated misses" in done.stderr and "wrong predictions" in done.stderr
    assert re.search(r"(99|100)% at accesses.c", assay("report", "--metric", "D1mw", "run.assay").stdout)
    assay("export", "-o", "out", "run.assay")
    assert "D1mw" in subprocess.check_output(["callgrind_annotate", "out"], text=True)


def test_flags_and_signals_are_kept_around_the_trace():
    options = ["count", "-q", "-o", "run.assay", "--cache-sim", "--branch-sim"]
    assay(*options, build("known.S", "-nostdlib", "-static", compiler="gcc"))
    for mode in ("many_signals", "restarted_faults", "changing_code", "family"):
        assay(*options, build("translated.c"), mode)
        assert Report("run.assay")["complete"]
        assay("valgrind", "--tool=cachegrind", "--cachegrind-out-file=flat", build("translated.c"), mode)


@pytest.mark.parametrize("shape, cause", [("32768,8", "SIZE,WAYS,LINE"), ("30000,8,64", "powers of two"), ("16777216,8,64", "fewer than")])
def test_a_wrong_shape_is_refused(shape, cause):
    assert cause in complaint(assay("count", "--D1", shape, "true", status=125))
