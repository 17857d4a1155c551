"""Other tools' files, checked against those tools."""
import collections
import gzip
import json
import os
import random
import re
import shutil
from pathlib import Path

import pytest

from harness import Report, assay, build, complaint, profile, run

SMALL = """\
# callgrind format
version: 1
creator: callgrind-3.19.0
cmd: ./café
positions: instr line
events: Ir Dr
summary: 1000 70

ob=(1) /bin/café
fl=(1) main.c
fn=(1) main
0x10 16 20 5
jcnd=1/2 +8 +1
* *
cfn=(2) naïve
calls=3 0x40 50
+2 * 380 5
cfi=(2) other.c
cfn=(3) (anonymous namespace)::deep(int)
calls=2 0x80 20
* +1 600 60

fn=(2)
0x40 51 80
fi=(3) inline.h
+4 -48 300 5
fe=(1)

fl=(2)
fn=(3)
0x80 20 600 60
cfn=(3)
calls=9 * *
* +1 500 50

totals: 1000 70
"""


def opened(text, *options):
    Path("input").write_bytes(text if isinstance(text, bytes) else text.encode())
    return Report("input", *options)


def own_costs(report):
    costs = collections.Counter()
    for row in report["functions"]:
        costs[row["name"]] += row["self"]["instructions"]
    return costs


def annotated_totals(path):
    line = re.search(r"^(.*)PROGRAM TOTALS", run(["callgrind_annotate", path]).stdout, re.MULTILINE)[1]
    return [int(word.replace(",", "").replace(".", "0")) for word in re.sub(r"\(.*?\)", "", line).split()]


def test_the_format_by_its_manual():
    report = opened(SMALL, "--callers", "main", "--tree")
    assert (report["kind"], report["complete"], report["totals"]) == ("callgrind", True, {"instructions": 1000, "Dr": 70})
    assert {row["name"]: (row["self"]["instructions"], row["total"]["instructions"], row["calls"]) for row in report["functions"]} == {
        "main": (20, 1000, 0), "naïve": (380, 380, 3), "(anonymous namespace)::deep(int)": (600, 600, 11)}
    assert {(Path(row["file"]).name, row["line"]): row["total"]["instructions"] for row in report["lines"]} == {
        ("main.c", 16): 400, ("main.c", 17): 600, ("main.c", 51): 80, ("inline.h", 3): 300, ("other.c", 20): 600}
    assert [(row["caller"]["line"], row["calls"], row["total"]["Dr"]) for row in report["calls"]] == [(17, 2, 60), (16, 3, 5)]
    assert report["tree_is_estimated"] and [row["total"]["instructions"] for row in report["tree"] if row["function"] == "main"] == [1000]
    assert "an estimate" in assay("report", "--tree", "input").stdout
    assert "86% at other.c:20" in assay("report", "--metric", "Dr", "input").stdout
    assert "it has instructions, Dr" in complaint(assay("report", "--metric", "Dw", "input", status=1))


@pytest.mark.parametrize("text", [SMALL, "main;é a;b 30\nmain;b 12\nmain 1\n"])
def test_how_a_file_is_saved_changes_nothing(text):
    clean = opened(text)
    for variant in (text.replace("\n", "\r\n"), text.replace("\n", "\r"), "\ufeff" + text, "\n \n" + text.replace("\n", "\n\n"),
                    text.replace("\n", " \t\n"), text.rstrip(), gzip.compress(text.encode())):
        assert opened(variant) == clean
    assert json.loads(assay("report", "--json", "/dev/stdin", input=text).stdout) == clean
    assert opened(text.encode("latin-1"))["totals"] == clean["totals"]


def test_a_title_and_several_parts():
    assert opened("My run, 2 May\n" + SMALL) == opened(SMALL)
    assert opened(SMALL + SMALL)["totals"] == {"instructions": 2000, "Dr": 140} and own_costs(Report("input"))["main"] == 40
    assert [row["total"]["instructions"] / 3 for row in opened(SMALL * 3)["lines"]] == [row["total"]["instructions"] for row in opened(SMALL)["lines"]]
    assert not opened(SMALL[:SMALL.index("fl=(2)")])["complete"]


@pytest.mark.parametrize("text, message", [
    (SMALL.replace("51 80", "51 8o"), "line 24: '8o' is not a whole number"),
    (SMALL.replace("51 80", "51 80 1 2"), "line 24: there are more costs than the 2"),
    (SMALL.replace("51 80", "51 " + "9" * 20), "line 24: '9999"),
    (SMALL.replace("fn=(2)\n", "fn=(7)\n"), "line 23: the name (7) is used before"),
    (SMALL.replace("+2 * 380 5\n", "fn=x\n"), "line 17: `calls=` must be followed"),
    (SMALL[:SMALL.index("+2 *")], "line 16: the file ends before the cost"),
    (SMALL.replace("version: 1", "version: 2"), "line 2: version 2"),
    ("fl=a.c\nfn=f\n1 5\n", "line 3: a cost comes before any `events:`"),
    ("a;b 1\na;c 1,000\n", "line 2: a folded stack must end in a blank and a whole number, not '1,000'"),
    (SMALL.encode("utf-16"), "UTF-16"),
    (gzip.compress(SMALL.encode())[:-30], "cut short"),
    ("a;b 1\n" + "x" * (40 << 20), "limit of 16 MB"),
], ids=range(12))
def test_a_malformed_file_gets_its_line_and_the_cause(text, message):
    Path("input").write_bytes(text if isinstance(text, bytes) else text.encode())
    assert message in complaint(assay("report", "input", status=1))


def test_damaged_files_never_crash():
    chance = random.Random(5)
    for _ in range(60):
        words = re.split(r"(\W)", SMALL)
        for _ in range(chance.randint(1, 3)):
            words[chance.randrange(len(words))] = chance.choice([*words, "-7", "9" * 19, "\0"])
        Path("input").write_text("".join(words))
        for command in (["report", "--json", "--tree"], ["report", "--functions", "--lines", "--tree"], ["export", "--format", "folded"]):
            done = run(["sh", "-c", '"$@" || [ $? = 1 ]', "sh", os.environ["TESTED_ASSAY"], *command, "input"])
            assert "runtime error" not in done.stderr and "Sanitizer" not in done.stderr


@pytest.mark.parametrize("options", [
    ["--tool=callgrind"], ["--tool=callgrind", "--dump-instr=yes", "--collect-jumps=yes", "--cache-sim=yes", "--branch-sim=yes"],
    ["--tool=callgrind", "--compress-strings=no", "--compress-pos=no", "--separate-callers=2"], ["--tool=cachegrind"]])
def test_valgrinds_own_files(options):
    run(["valgrind", *options, options[0].replace("--tool=", "--") + "-out-file=out", "ls", "/"])
    report, expected = Report("out"), annotated_totals("out")
    assert list(report["totals"].values())[:len(expected)] == expected and report["complete"]
    assert sum(own_costs(report).values()) == pytest.approx(expected[0], abs=10)
    listed = re.findall(r"^ *([\d,]+) .*:(_dl_relocate_object)(?: \[.*)?$", run(["callgrind_annotate", "--threshold=100", "--auto=no", "out"]).stdout, re.M)
    assert sum(int(count.replace(",", "")) for count, _ in listed) == own_costs(report).get("_dl_relocate_object", 0)
    assert len(expected) == 1 or report["totals"]["l1_misses"] == report["totals"]["D1mr"] + report["totals"]["D1mw"]
    assay("export", "-o", "again", "out")
    assert own_costs(Report("again")) == own_costs(report)


def test_parts_of_one_file():
    run(["valgrind", "--tool=callgrind", "--callgrind-out-file=whole", "ls", "/"])
    run(["valgrind", "--tool=callgrind", "--callgrind-out-file=parts", "--dump-every-bb=20000", "--combine-dumps=yes", "ls", "/"])
    assert Path("parts").read_text().count("\npart:") > 1
    assert Report("parts")["totals"]["instructions"] == pytest.approx(annotated_totals("whole")[0], rel=0.001)


def test_xdebug():
    Path("a.php").write_text("<?php function fib($n) { return $n < 2 ? $n : fib($n - 1) + fib($n - 2); } echo str_repeat('x', fib(10));")
    run(["php", "-d", "xdebug.mode=profile", "-d", f"xdebug.output_dir={Path.cwd()}", "-d", "xdebug.profiler_output_name=out", "a.php"])
    path = next(Path().glob("out*"))
    Path("plain").write_bytes(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes())
    report = Report(path)
    assert list(report["totals"].values()) == annotated_totals("plain") and report["complete"] and report.function("fib")["calls"] == 177
    assert "function fib" in assay("report", "--source", path).stdout


def test_python_converter():
    Path("a.py").write_text("def leaf(): return sum(range(999))\nfor _ in range(50): leaf()\n")
    run(["/usr/bin/python3", "-m", "cProfile", "-o", "stats", "a.py"])
    run(["pyprof2calltree", "-i", "stats", "-o", "out"])
    assert list(Report("out")["totals"].values()) == annotated_totals("out") and Report("out").function("leaf")["calls"] == 50


def test_an_import_reads_only_sources_that_the_user_allows(tmp_path):
    for path in ("work/own.c", "work/.hidden/key", "elsewhere/other.c"):
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(f"text of {path}\n")
    os.symlink(tmp_path / "elsewhere/other.c", "work/link.c")
    os.chdir("work")
    names = ["own.c", ".hidden/key", "../elsewhere/other.c", "link.c", "/etc/passwd"]
    text = "events: Ir\n" + "".join(f"fl={name}\nfn=f{i}\n1 10\n" for i, name in enumerate(names))
    assert [row["state"] for row in opened(text)["sources"]] == ["found"] + ["outside"] * 4
    assert [row["state"] for row in opened(text, "--source-dir", "../elsewhere")["sources"]] == ["found", "outside", "found", "found", "outside"]
    assert "root:" not in assay("report", "input").stdout


def pprof_top(*options):
    rows = re.findall(r"^ *(\d+)\w* +\S+% +\S+% +(\d+)\w* +\S+% +(.*)$",
                      run(["go", "tool", "pprof", "-top", "-symbolize=none", "-nodefraction=0", *options, "out.pb.gz"]).stdout, re.MULTILINE)
    return {name: (int(own), int(total)) for own, total, name in rows}


def flame_total(path):
    script = shutil.which("flamegraph.pl") or "/usr/share/perl5/Devel/NYTProf/flamegraph.pl"
    done = run(["perl", script, path])
    assert done.stderr == ""
    return int(re.search(r"<title>all \(([\d,]+) samples", done.stdout)[1].replace(",", ""))


def export_all(path):
    for name, output in (("callgrind", "out.callgrind"), ("pprof", "out.pb.gz"), ("folded", "out.folded")):
        assay("export", "--format", name, "-o", output, path)


def test_exports_of_a_sampled_profile():
    report = profile(build("phases.c"), "0.05", options=["--clock", "tick"])
    export_all("run.assay")
    main = report.function("main")["total"]
    whole_us = 1e6 * (report["totals"]["time_s"] - report["totals"].get("join_s", 0))
    assert annotated_totals("out.callgrind") == [pytest.approx(whole_us, rel=0.002)] == [flame_total("out.folded")]
    assert pprof_top("-unit=ns", "-sample_index=cpu")["main"][1] == pytest.approx(1e9 * main["cpu_s"], abs=2)
    assert Report("out.folded")["totals"] == {"samples": flame_total("out.folded")}


def test_exports_of_a_count_and_of_an_import():
    assay("count", "-o", "run.assay", "--", "ls")
    total = Report("run.assay")["totals"]["instructions"]
    export_all("run.assay")
    assert annotated_totals("out.callgrind") == [total] == [flame_total("out.folded")]
    assert sum(own for own, _ in pprof_top("-unit=count").values()) == total
    opened(SMALL)
    export_all("input")
    assert annotated_totals("out.callgrind") == [1000, 70] and flame_total("out.folded") == 1000
    assert pprof_top()["main"] == (20, 1000) and pprof_top("-sample_index=Dr")["main"] == (5, 70)


def test_export_maps_paths():
    opened("events: Ir\nfl=/home/me/src/a.c\nfn=f\n1 5\nfl=/mnt/d/b.c\nfn=g\n1 5\nfl=/mnt/data/c.c\nfn=h\n1 5\n")
    options = ["--map-source", "/home/me=/mnt/c/Users/me", "--wsl", "input"]
    assert re.findall(r"fl=\(\d\) (.*)", assay("export", *options).stdout) == ["C:/Users/me/src/a.c", "D:/b.c", "/mnt/data/c.c"]
    assay("export", "--format", "pprof", "-o", "out.pb.gz", *options)
    assert "C:/Users/me/src/a.c" in pprof_top("-files")
