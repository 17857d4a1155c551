"""assay html: the command here, and its pages in viewer/tests."""
import base64
import gzip
import json
import os
import re
from pathlib import Path

import pytest

import heaps
import jobs
import machines
from harness import PROGRAMS, assay, build, complaint, run

ROOT = PROGRAMS.parent.parent
MARKUP = "<b id=made>"
CALLGRIND = f"""cmd: </title>{MARKUP}
events: Ir D1mr
fl={MARKUP}.c
fn={MARKUP}
1 100 2
cfl=gone.c
cfn=gone
calls=1 40
1 COST 7
fl=gone.c
fn=gone
40 COST 7
"""


def data_of(path):
    packed = re.search(r'<script id="data"[^>]*>([^<]*)<', Path(path).read_text())[1]
    return json.loads(gzip.decompress(base64.b64decode(packed)))["profile"]


def callgrind(path="in.callgrind", cost=20):
    Path(path).write_text(CALLGRIND.replace("COST", str(cost)))
    Path(MARKUP + ".c").write_text(f"</script>{MARKUP}é\n")
    return path


def page(name, *command, kind="profile", **more):
    assay(kind, "-o", name + ".assay", "--", *command, **more)
    assay("html", name + ".assay")


def tool(name, script):
    Path("bin").mkdir(exist_ok=True)
    Path("bin", name).write_text("#!/bin/sh\n" + script + "\n")
    Path("bin", name).chmod(0o755)


def opened():
    jobs.wait_for(lambda: Path("opened").exists() and Path("opened").read_text().endswith("\n"))
    return Path("opened").read_text().strip()


def test_pages_in_chromium(pytestconfig):
    if not (ROOT / "viewer/node_modules").exists():
        pytest.skip("viewer/node_modules is missing; `make test` installs it")
    two_sum = ROOT / "examples/two_sum.cpp"
    page("two_sum", build(two_sum))
    Path("two_sum.cpp").write_text(two_sum.read_text().replace("8000", "8"))
    page("count", build(Path("two_sum.cpp").resolve()), kind="count")
    page("phases", build("phases.c"), 0.1)
    page("deep", build("shapes.c"), "deep")
    page("split", build("crowd.c"), 2, kind="count")
    page("crowd", build("crowd.c"), 300)
    page("crash", "sh", "-c", "kill -SEGV $$", status=139)
    page("empty", "true")
    page("heap", heaps.program("heap_faults.c"), "all", "bad", 1, kind="heap", status=1)
    assay("memory", "-o", "memory.assay", *machines.machine(), build("accesses.c"), "shuffled")
    assay("html", "memory.assay")
    assay("html", "--no-source", "-o", "bare.html", "two_sum.assay")
    assay("html", "--source-dir", "elsewhere", "-o", "markup.html", callgrind())
    assay("diff", "--html", "--fail-above", "1%", "-o", "diff.html", "in.callgrind", callgrind("new.callgrind", 50), status=3)
    Path("stacks.folded").write_text("main;parse;read 30\nmain;parse 10\nmain;solve 60\n")
    assay("html", "-o", "folded.html", "stacks.folded")
    try:
        jobs.job("openmpi", 2, jobs.program("openmpi"), "batched", kind="count")
        assay("html", "-o", "counted_job.html", "job.assay")
        os.rename("job.assay", "counted_job.assay")
        jobs.job("openmpi", 2, jobs.program("openmpi"), "batched")
        assay("html", "job.assay")
    except pytest.skip.Exception:
        pass  # the test of its page says so
    if not pytestconfig.getoption("--brief"):
        run(["sh", "-c", 'node --test "$@" >&2', "sh", *sorted(ROOT.glob("viewer/tests/*.test.js"))])


def test_the_page_is_named_after_the_profile():
    assay("count", "-o", "a.count.assay", "--", "true")
    assert assay("html").stderr.splitlines()[-1] == "assay: wrote a.count.html"
    assert assay("html", callgrind()).stderr == "assay: wrote in.callgrind.html\n"
    assert "overwrite" in complaint(assay("html", "-o", "a.count.assay", "a.count.assay", status=2))
    assert "cannot write" in complaint(assay("html", "-o", "/dev/full", "a.count.assay", status=1))
    assert "cannot open" in complaint(assay("html", "none.assay", status=1))
    assert not Path("none.html").exists()


def test_there_is_nothing_to_show():
    assert "no recording" in complaint(assay("html", status=1))


def test_the_policy_allows_only_the_viewer():
    assay("html", "-o", "page.html", callgrind())
    text = Path("page.html").read_text()
    policy = re.search(r'Content-Security-Policy" content="([^"]*)"', text)[1]
    assert "default-src 'none'" in policy and "unsafe" not in policy and MARKUP not in text


def test_only_sources_with_cost_are_embedded():
    Path("hot.c").write_text("hot")
    Path("cold.c").write_text("cold")
    Path("in.callgrind").write_text("events: Ir\nfl=hot.c\nfn=f\n1 5\nfl=cold.c\nfn=g\n1 0\n")
    for options, texts in (((), ["hot"]), (("--no-source",), [])):
        assay("html", *options, "-o", "page.html", "in.callgrind")
        assert [file["text"] for file in data_of("page.html")["files"] if "text" in file] == texts


def test_an_import_embeds_nothing_from_outside_the_folder():
    Path("private.c").write_text("private")
    Path("work").mkdir()
    Path("work/in.callgrind").write_text(f"events: Ir\nfl={os.getcwd()}/private.c\nfn=f\n1 5\nfl=../private.c\nfn=g\n1 5\n")
    assay("html", "-o", "../page.html", "in.callgrind", cwd="work")
    files = data_of("page.html")["files"]
    assert files and all("text" not in file and "outside" in file["problem"] for file in files)
    assay("html", "--source-dir", "..", "-o", "../page.html", "in.callgrind", cwd="work")
    assert {file["text"] for file in data_of("page.html")["files"]} == {"private"}


def test_the_reports_filters_apply():
    assay("profile", "-o", "run.assay", "--", build("phases.c"), 0.05)
    assay("html", "--thread", "1", "--from", "0.1", "run.assay")
    data = data_of("run.html")
    assert [lane["threads"] for lane in data["lanes"]] == ["1"]
    assert data["samples"]["fromNs"] == pytest.approx(1e8, rel=0.2)


def test_open():
    env = {"PATH": os.path.abspath("bin"), "DISPLAY": "", "WAYLAND_DISPLAY": "", "BROWSER": ""}
    command = ["html", "--open", "-o", "a b.html", callgrind()]
    assert "no display" in assay(*command, env=env, status=1).stderr
    env["DISPLAY"] = "none"
    assert "xdg-open is not installed" in assay(*command, env=env, status=1).stderr
    tool("xdg-open", 'echo "xdg-open $1" >opened')
    assay(*command, env=env)
    assert opened() == "xdg-open " + os.path.abspath("a b.html")
    os.unlink("opened")
    tool("wslpath", r'printf "%s\n" "C:\\${2##*/}"')
    tool("explorer.exe", 'printf "%s\\n" "explorer $1" >opened')
    assay(*command, env={**env, "DISPLAY": ""})
    assert opened() == "explorer C:\\a b.html"
