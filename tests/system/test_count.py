"""`assay count`: programs run as they do alone, and the counts equal Callgrind's."""
import collections
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import ASSAY, Report, assay, build, complaint, line_of, start

VALGRIND_LINK = Path(ASSAY).parent.parent / "lib/assay/bin/valgrind"


def count(*command, options=(), **more):
    done = assay("count", "-o", "run.assay", *options, "--", *command, **more)
    report = Report("run.assay")
    report.stdout, report.summary = done.stdout, done.stderr
    return report


def own(report, name):
    return report.function(name)["self"]["instructions"]


def total(report, name):
    return report.function(name)["total"]["instructions"]


def callgrind_read(path):
    """Each function's own count, and the calls to it."""
    names, costs, calls = {}, collections.Counter(), collections.Counter()
    function = callee = None
    is_call = False
    for line in Path(path).read_text().splitlines():
        if match := re.fullmatch(r"(c?fn)=(\(\d+\))? ?(.*)", line):
            name = names.setdefault(match[2] or match[3], match[3].split("'")[0])
            function, callee = (name, callee) if match[1] == "fn" else (function, name)
        elif line.startswith("calls="):
            calls[callee] += int(line[6:].split()[0])
            is_call = True
        elif re.match(r"[\d+*-]", line):
            costs[function] += 0 if is_call else int(line.split()[-1])
            is_call = False
    return costs, calls


def valgrind(program, *arguments, **more):
    return subprocess.run([program, "--tool=callgrind", "--callgrind-out-file=out", *arguments], capture_output=True, text=True,
                          check=True, **more)


KNOWN = {"counted_loop": 2 * 2002, "short_branches": 53, "fill": 306, "scan": 319, "set_carry": 4, "need_carry": 2, "keeps_state": 12,
         "reads_return_address": 6, "pops_argument": 1, "odd_returns": 6, "tail_caller": 2, "_start": 11}


def test_assembly_whose_counts_are_known():
    report = count(build("known.S", "-nostdlib", "-static", compiler="gcc"))
    assert {name: own(report, name) for name in KNOWN} == KNOWN
    assert report["totals"]["instructions"] == sum(KNOWN.values()) == sum(row["self"]["instructions"] for row in report["lines"])
    assert total(report, "tail_caller") == 2004 and report.function("counted_loop")["calls"] == 2


@pytest.mark.parametrize("compiler, flags", [
    ("g++", ()), ("g++", ("-O0",)), ("g++", ("-fno-plt", "-fcf-protection")), ("g++", ("-static",)), ("g++", ("-no-pie",)),
    ("clang++", ("-gdwarf-4",))])
def test_counts_and_calls_equal_callgrinds(compiler, flags):
    program = build("flow.cpp", "-Wl,-z,now", *flags, compiler=compiler)
    report = count(program)
    assert report.stdout == valgrind("valgrind", program).stdout
    costs, calls = callgrind_read("out")
    names = [name for name in costs if name.startswith("flow_") and "." not in name]
    assert len(names) == 8
    assert {name: (own(report, name), report.function(name)["calls"]) for name in names} == {name: (costs[name], calls[name]) for name in names}


@pytest.mark.parametrize("flags", [(), ("-O0",), ("-static",), ("-static-pie",)])
def test_totals_are_right_through_recursion_and_non_local_exits(flags):
    report = count(build("flow.cpp", *flags))
    per_round = report.line("flow.cpp", "work")["self"]["instructions"] // 3100000
    assert total(report, "flow_fibonacci") == own(report, "flow_fibonacci")
    assert total(report, "flow_even") > total(report, "flow_odd") > own(report, "flow_odd") + 300 * per_round
    assert total(report, "flow_tail") > 5000 * per_round
    for outer, inner in (("after_longjmp", "leaps"), ("after_throw", "throws"), ("after_swap", "coroutine")):
        assert total(report, outer) - total(report, inner) > 1000000 * per_round and total(report, inner)
    assert "qsort" in [row["callee"] for row in Report("run.assay", "--callers", "flow_library")["calls"] if row["calls"] == 2]
    assert report.line("flow.cpp", "sort")["total"]["instructions"] > own(report, "flow_compare")
    assert sum(row["self"]["instructions"] for row in report["functions"]) == report["totals"]["instructions"]


@pytest.mark.parametrize("flags", [(), ("-static",)])
@pytest.mark.parametrize("source, mode", [
    *(("translated.c", mode) for mode in ("edited_context", "changing_code", "far_code")),
    *(("behaviour.c", mode) for mode in ("blocking_calls", "whole_transfers", "own_signals", "handled_faults", "descriptors",
                                         "threads_and_forks", "cancellation", "small_stacks"))])
def test_the_program_notices_nothing(source, mode, flags):
    assert count(build(source, *flags), mode)["complete"]


def test_totals_stay_exact_with_more_contexts_than_are_kept():
    report = count(build("contexts.c"))
    names = ["leaf"] + [f"level_{n}" for n in range(1, 11)]
    for n, name in enumerate(names):
        assert report.function(name)["calls"] == 4 ** (10 - n)
        assert total(report, name) == sum(own(report, below) for below in names[:n + 1])
    assert own(report, "sleeper") > 300000 and os.path.getsize("run.assay") < 1 << 20
    assert sum(row["self"]["instructions"] for row in report["functions"]) == report["totals"]["instructions"]
    assay("export", "-o", "out")
    assert callgrind_read("out")[1]["level_2"] == 4 ** 8


def test_signals_and_faults_do_not_change_counts():
    program = build("translated.c")
    assert own(count(program, "restarted_faults"), "touch_pages") == own(count(program, "restarted_faults", env={"OPEN_PAGES": "1"}), "touch_pages")
    report = count(program, "many_signals")
    assert report.function("add_one")["calls"] == 30000000 and own(report, "add_one") % 30000000 == 0
    # The export sums the blocks' counters, and the totals sum the contexts.
    assert assay("export", "run.assay").stdout.endswith(f"totals: {report['totals']['instructions']}\n")


def test_threads_forks_and_execs_are_all_counted():
    report = count(build("translated.c"), "family")
    assert report.function("spin")["calls"] == 7 and own(report, "spin") == 7 * 2000001
    assert report.function("pthread_create")["calls"] == 4


def test_the_program_sees_its_own_surroundings():
    command = [str(build("translated.c")), "surroundings"]
    assert count(*command).stdout == subprocess.check_output(command, text=True)


def test_scripts_run_with_their_arguments():
    Path("script").write_text('#!/bin/sh -e\necho "$0" "$@" | cat; exit 5\n')
    os.chmod("script", 0o755)
    assert count("./script", "a b", status=5).stdout == "./script a b\n"


def test_a_run_repeats_to_the_instruction():
    first, second = (count(build("translated.c"), "addresses") for _ in range(2))
    assert first.stdout == second.stdout and first["totals"] == second["totals"]


@pytest.mark.parametrize("level, needs, features", [("2", "sse4_2", "1 0 0\n"), ("3", "avx2", "1 1 0\n"), ("4", "avx512f", "1 1 1\n")])
def test_the_cpu_can_be_pinned(level, needs, features):
    if needs not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("this CPU lacks " + needs)
    assert count(build("translated.c"), "features", options=["--cpu", "x86-64-v" + level]).stdout == features


def test_avx512():
    if "avx512f" not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("this CPU lacks AVX-512")
    line = count(build("loops.c", "-O3", "-mavx512f", "-mprefer-vector-width=512"), "floats").line("loops.c", "floats")
    assert line["instruction_classes"]["vector_512"] == line["self"]["instructions"]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_openmp_spinning_is_shown_apart(compiler):
    report = count(build("openmp.c", "-fopenmp", compiler=compiler), "uneven", env={"OMP_NUM_THREADS": "2", "OMP_WAIT_POLICY": "active"})
    assert report["totals"]["spin_instructions"] > 0 and "spin-waiting" in report.summary


def test_fortran_with_openmp():
    report = count(build("solver.f90", "-fopenmp"), env={"OMP_NUM_THREADS": "2"})
    assert report.line("solver.f90", "smooth")["self"]["instructions"] > 999998 and report.function("heat::smooth")["total"]


@pytest.mark.parametrize("command", [
    ["luajit", "-e", "local s = 0 for i = 1, 3e6 do s = s + (i % 7 == 0 and i or 1) end print(s, pcall(error))"],
    ["pcre2grep", "-c", "(a|b)+c[^d]", __file__],
    ["python3", "-c", "import subprocess, threading; threading.Thread(target=lambda: subprocess.run(['echo', 'x'])).start()"]])
def test_real_programs(command):
    assert count(*command).stdout == subprocess.check_output(command, text=True)


def test_a_crash_keeps_the_counts_and_gives_its_stack():
    report = count(build("crashes.c"), "null_pointer", status=139)
    assert not report["complete"] and report.finding("crash")["line"] == line_of("crashes.c", "null_pointer") and own(report, "null_pointer")
    assert not count(build("crashes.c"), "runaway", status=139)["complete"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_a_killed_run_keeps_the_counts(number):
    process = start("count", "-o", "run.assay", build("shapes.c"), "forever")
    os.killpg(process.pid, number)
    process.communicate()
    assert not Report("run.assay")["complete"] and own(Report("run.assay"), "forever") > 400000


def test_what_cannot_be_run_is_refused():
    header = bytearray(Path(build("flow.cpp")).read_bytes())
    header[4] = 1
    Path("old").write_bytes(header)
    os.chmod("old", 0o755)
    os.chmod(shutil.copy(build("flow.cpp"), "privileged"), 0o4755)
    assert "32-bit" in complaint(assay("count", "./old", status=126))
    assert "set-uid" in complaint(assay("count", "./privileged", status=126))
    assert sorted(os.listdir()) == ["old", "privileged"]
    assert "was not counted: ./privileged" in count("sh", "-c", "./privileged").summary


def test_part_of_a_run():
    program = build("flow.cpp")
    whole, part = count(program), count(program, options=["--only-in", "flow_even"])
    assert part["totals"]["instructions"] == total(whole, "flow_even")
    assert part.function("flow_even")["calls"] == whole.function("flow_even")["calls"]
    late = count(program, options=["--start-at", "after_sw*"])
    assert own(late, "flow_fibonacci") == own(whole, "flow_fibonacci") and "flow_switch" not in [row["name"] for row in late["functions"]]
    assert "No function has the name" in count(program, options=["--start-at", "absent"]).summary
    early = count("sh", "-c", f"sleep 1; {program}", options=["--stop-after", "0.3"])
    assert early.stdout == whole.stdout and "flow_work" not in [row["name"] for row in early["functions"]]


def test_only_in_follows_threads():
    assert count(build("shapes.c"), "threads", options=["--only-in", "threads"]).function("worker")["calls"] == 3


def annotated(*arguments):
    text = subprocess.run(["callgrind_annotate", "--threshold=100", *arguments], capture_output=True, text=True, check=True)
    assert not text.stderr
    return {name: int(figure.replace(",", "")) for figure, name in re.findall(r"^ *([\d,]+) \(.*\)  \S*flow.cpp:(\w+) \[", text.stdout, re.MULTILINE)}


def test_callgrind_annotate_reads_the_export():
    report = count(build("flow.cpp", "-Wl,-z,now"))
    assay("export", "--format", "callgrind", "-o", "out", "run.assay")
    selves, totals = annotated("out"), annotated("--inclusive=yes", "out")
    for name in ("flow_work", "flow_even", "flow_odd", "flow_library", "flow_fibonacci", "flow_tail"):
        assert (selves[name], totals[name]) == (own(report, name), total(report, name))
    assert f"totals: {report['totals']['instructions']}\n" in Path("out").read_text()


@pytest.mark.parametrize("flags", [[], ["--toggle-collect=flow_even"], ["--collect-atstart=no", "--toggle-collect=flow_l*"],
                                   ["--dump-instr=yes", "--compress-strings=no", "--compress-pos=no", "--fair-sched=yes"]])
def test_the_valgrind_command_equals_callgrind(flags):
    program, results = build("flow.cpp", "-Wl,-z,now"), []
    for command in ("valgrind", VALGRIND_LINK):
        assert "I   refs:" in valgrind(command, *flags, program).stderr
        results.append({name: cost for name, cost in callgrind_read("out")[0].items() if name.startswith("flow_") and cost})
    assert results[0] == results[1] != {}


def test_client_requests_equal_callgrinds():
    results = []
    for command in ("valgrind", VALGRIND_LINK):
        assert valgrind(command, "--instr-atstart=no", build("translated.c"), "requests").stdout == "1\n"
        results.append([callgrind_read(name)[0]["spin"] for name in ("out.1", "out")])
    assert results[0] == results[1] == [20001, 2000001]
    assert count(build("translated.c"), "requests").stdout == "1\n"


def test_valgrinds_file_names():
    assay("valgrind", "--tool=callgrind", "--separate-threads=yes", "--log-file=log", build("shapes.c"), "threads", env={"SHAPE_SECONDS": "0.01"})
    assert [re.sub(r"\.\d+", ".PID", name) for name in sorted(os.listdir())] == [f"callgrind.out.PID-0{n}" for n in range(1, 5)] + ["log"]
    assay("valgrind", "-q", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=cg.%q{TAG}", build("flow.cpp"), env={"TAG": "x"})
    assert "flow_fibonacci" in subprocess.check_output(["cg_annotate", "cg.x"], text=True)
    for children, files in (("no", 1), ("yes", 2)):
        os.mkdir(children)
        assay("valgrind", "--tool=callgrind", "--trace-children=" + children, f"--callgrind-out-file={children}/%p", "sh", "-c", "/bin/true; :")
        assert sum("/true" in path.read_text().split("positions:")[1] for path in Path(children).iterdir()) == files - 1


def test_valgrind_refuses_what_it_lacks_and_hands_over_other_tools():
    assert "--simulate-wb=yes" in complaint(assay("valgrind", "--tool=callgrind", "--simulate-wb=yes", "true", status=1))
    assert assay("valgrind", "--version").stdout.startswith("valgrind-3.")
    path = {"PATH": f"{VALGRIND_LINK.parent}:{os.environ['PATH']}"}
    assert "Memcheck" in assay("valgrind", "true", env=path).stderr
    assert "no real Valgrind" in complaint(assay("valgrind", "/bin/true", env={"PATH": str(VALGRIND_LINK.parent)}, status=1))


@pytest.mark.parametrize("options, pattern", [
    (["--functions"], r"57,313  flow_fibonacci"), (["--callers", "flow_odd"], r"30  flow_even at flow.cpp"),
    (["--source", "--in", "flow_work"], r"[\d,]{9,} +\d+ +sink = sink \* 3"), (["--asm"], r"[\d,]{9} +[0-9a-f]+  "),
    (["--tree"], r"after_throw.*\n.*flow_work"), (["--lines"], rf"flow.cpp:{line_of('flow.cpp', 'work')}"), (["--threads"], r"flow .* [\d,]{10}")])
def test_views(options, pattern):
    count(build("flow.cpp"))
    assert re.search(pattern, assay("report", *options).stdout)
