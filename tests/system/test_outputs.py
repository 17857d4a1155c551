"""Every output is private, replaces an earlier file only when it is complete, and never replaces an input."""
import os
import resource
import shutil
import sqlite3
import stat
import subprocess
from pathlib import Path

import pytest
from harness import ASSAY, Report, assay, complaint, run

PERF_STAT_TEXT = "1000,,cycles,1,100.00\n2000,,instructions,1,100.00\n"
WRITING_COMMANDS = {
    "profile": ["profile", "-q", "-o", "output", "./app"],
    "count": ["count", "-q", "-o", "output", "./app"],
    "heap": ["heap", "-q", "-o", "output", "./app"],
    "valgrind": ["valgrind", "--tool=callgrind", "--callgrind-out-file=output", "./app"],
    "log": ["valgrind", "--tool=cachegrind", "--log-file=output", "./app"],
    "report": ["report", "-o", "output", "run.assay"],
    "html": ["html", "-o", "output", "run.assay"],
    "export": ["export", "--format", "pprof", "-o", "output", "run.assay"],
    "diff": ["diff", "-o", "output", "run.assay", "run.assay"],
    "stat": ["stat", "-o", "output", "--from", "counts.csv"],
    "explain": ["stat", "-o", "output", "--explain", "cycles"],
    "stacks": ["stacks", "--json", "-o", "output"],
}
REPORTING_COMMANDS = ["report", "html", "export", "diff", "stat"]


@pytest.fixture(scope="module")
def recorded_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("outputs")
    (directory / "app.c").write_text('#include "body.def"\nint main(void) { return work(); }\n')
    (directory / "body.def").write_text("static int work(void)\n{\n\treturn 0;\n}\n")
    (directory / "counts.csv").write_text(PERF_STAT_TEXT)
    run(["gcc", "-g", "app.c", "-o", "app"], cwd=directory)
    assay("count", "-q", "-o", "run.assay", "./app", cwd=directory)
    return directory


@pytest.fixture(autouse=True)
def copy_inputs(recorded_directory):
    shutil.copytree(recorded_directory, ".", dirs_exist_ok=True)


def get_mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def read_directory():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def limit_file_size():
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))


@pytest.mark.parametrize("name", WRITING_COMMANDS)
def test_output_has_mode_0600(name):
    for umask in (0, 0o277):
        assay(*WRITING_COMMANDS[name], umask=umask)
        assert get_mode("output") == 0o600 and os.path.getsize("output")
        os.chmod("output", 0o666)


@pytest.mark.parametrize("name", ["profile", *REPORTING_COMMANDS])
def test_failed_write_keeps_earlier_file(name):
    Path("output").write_text("earlier")
    before = read_directory()
    result = assay(*WRITING_COMMANDS[name], status=125 if name == "profile" else 1, preexec_fn=limit_file_size)
    assert "cannot write output: File too large" in result.stderr
    Path("output.spool").unlink(missing_ok=True)
    assert read_directory() == before


def test_failed_report_keeps_earlier_file():
    Path("output").write_text("earlier")
    assay("report", "--callers", "absent", "-o", "output", "run.assay", status=1)
    assert Path("output").read_text() == "earlier"


@pytest.mark.parametrize("arguments, status", [
    (["profile", "-o", "app", "./app"], 125),
    (["count", "-o", "symlink", "./app"], 125),
    (["heap", "-o", "bin/../hardlink", "./app"], 125),
    (["profile", "-o", "bin/tool", "tool"], 125),
    (["profile", "-o", "bin/tool", "env", "tool"], 125),
    (["profile", "-o", "app", "true"], 125),
    (["profile", "-o", "app.c", "./app"], 125),
    (["profile", "-o", "data", "./app", "data"], 125),
    (["profile", "-o", "data", "./app", "--input=data"], 125),
    (["profile", "-o", "data", "sh", "-c", "./app <data"], 125),
    (["profile", "-o", "with space", "sh", "-c", "cat 'with space'"], 125),
    (["profile", "-o", "input", "./app", "input.spool"], 125),
    (["profile", "-o", "run.assay", "cat", "run.assay"], 125),
    (["heap", "--suppressions", "data", "-o", "data", "./app"], 125),
    (["memory", "--machine", "data", "-o", "data", "./app"], 125),
    (["valgrind", "--tool=callgrind", "--callgrind-out-file=symlink", "./app"], 1),
    (["valgrind", "--tool=callgrind", "--log-file=data", "./app", "data"], 1),
    (["stat", "-o", "data", "./app", "data"], 125),
    (["stat", "--from", "counts.csv", "-o", "counts.csv"], 125),
    (["debug", "--script", "data", "-o", "data", "./app"], 125),
    (["stacks", "--node-list", "data", "-o", "data"], 2),
    (["doctor", "-o", "app", "app"], 2),
    (["report", "-o", "run.html", "run.assay"], 2),
    (["html", "run.assay"], 1),
    (["export", "-o", "app", "run.assay"], 2),
    (["diff", "-o", "run.html", "run.assay", "run.assay"], 2)])
def test_output_never_replaces_an_input(arguments, status):
    os.mkdir("bin")
    Path("bin/tool").write_text("#!/bin/sh\n")
    os.chmod("bin/tool", 0o755)
    for name in ("data", "with space", "input.spool"):
        Path(name).write_text("# input\n")
    os.symlink("app", "symlink")
    os.link("app", "hardlink")
    os.symlink("run.assay", "run.html")
    before = read_directory()
    result = assay(*arguments, status=status, env={"PATH": f"{os.getcwd()}/bin:{os.environ['PATH']}"})
    assert "would overwrite" in complaint(result) and read_directory() == before


def test_output_never_replaces_standard_input():
    with open("counts.csv") as standard_input:
        assert "would overwrite" in complaint(assay("profile", "-o", "counts.csv", "cat", stdin=standard_input, status=125))


def test_output_never_replaces_a_source_that_only_the_profile_names(recorded_directory):
    source = recorded_directory / "body.def"
    expected = source.read_text()
    assert "would overwrite" in complaint(assay("report", "-o", source, "run.assay", status=1))
    assert "is in" in complaint(assay("count", "-q", "-o", source, "./app", status=125, env={"TMPDIR": "."}))
    assert source.read_text() == expected


def test_recording_again_replaces_the_profile():
    for _ in range(2):
        assay("profile", "-q", "-o", "small", "./app", "small")
        assay("profile", "-q", "-o", "run.assay", "./app")
        assay("profile", "-q", "-o", "class.C", "./app")
    assert Report("small")["kind"] == Report("run.assay")["kind"] == "profile"


def test_symbolic_link_is_followed():
    os.symlink("target", "output")
    for name in ("report", "profile"):
        assay(*WRITING_COMMANDS[name])
        assert os.path.islink("output") and get_mode("target") == 0o600
    assert Report("target")["kind"] == "profile"


def test_symbolic_link_with_a_default_name_is_replaced():
    os.symlink("counts.csv", "run.html")
    assay("html", "run.assay")
    assert not os.path.islink("run.html") and Path("counts.csv").read_text() == PERF_STAT_TEXT


def test_longest_file_name():
    assay("report", "-o", "x" * 255, "run.assay")
    assert Path("x" * 255).read_text() == assay("report", "run.assay").stdout


def test_streams_are_written_directly():
    expected = assay("report", "run.assay").stdout
    assert assay("report", "-o", "/dev/stdout", "run.assay").stdout == expected
    assay("report", "-o", "/dev/null", "run.assay")
    assay("profile", "-o", "/dev/null", "./app")
    assert stat.S_ISCHR(os.stat("/dev/null").st_mode)
    Path("log").write_text("earlier\n")
    with open("log", "a") as log:
        subprocess.run([ASSAY, "report", "-o", "/dev/stdout", "run.assay"], stdout=log, check=True)
    assert Path("log").read_text() == "earlier\n" + expected
    os.mkfifo("pipe")
    with subprocess.Popen([ASSAY, "profile", "-q", "-o", "pipe", "./app"]):
        Path("piped.assay").write_bytes(Path("pipe").read_bytes())
    assert sqlite3.connect("piped.assay").execute("pragma integrity_check").fetchone() == ("ok",)


def test_file_that_is_a_mount_point():
    Path("mounted").write_text("earlier" * 10000)
    Path("output").touch()
    assay(*WRITING_COMMANDS["report"], prefix=["unshare", "-rm", "sh", "-c", 'mount --bind mounted output && exec "$@"', "sh"])
    assert Path("mounted").read_text() == assay("report", "run.assay").stdout and get_mode("mounted") == 0o600


def test_full_disk_keeps_earlier_file():
    os.mkdir("small")
    script = 'mount -t tmpfs -o size=8k none small && echo earlier >small/output; "$@"; ls -A small; cat small/output'
    result = assay("html", "-o", "small/output", "run.assay", prefix=["unshare", "-rm", "sh", "-c", script, "sh"])
    assert "No space left" in complaint(result) and result.stdout == "output\nearlier\n"
