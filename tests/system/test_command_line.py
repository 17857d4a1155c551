"""Names, exit statuses, errors and the views of a report."""
import fcntl
import os
import pty
import re
import resource
import select
import shutil
import sqlite3
import subprocess
import termios
from pathlib import Path

import pytest
from harness import ASSAY, Report, assay, build, complaint, line_of, profile


def test_default_names_never_overwrite_and_report_opens_the_newest():
    for _ in range(3):
        assay("profile", "-q", "true")
    assert sorted(os.listdir()) == ["true.profile.2.assay", "true.profile.3.assay", "true.profile.assay"]
    os.utime("true.profile.2.assay", (0, 4e9))
    assert "true.profile.2.assay" in assay("report").stderr


def test_recordings_at_once_get_their_own_names():
    runs = [subprocess.Popen([ASSAY, "profile", "-q", "sleep", "0.1"]) for _ in range(6)]
    assert [run.wait() for run in runs] == [0] * 6 and len(os.listdir()) == 6


@pytest.mark.parametrize("command, status, cause", [
    ("./absent", 127, "No such file"), ("absent-program", 127, "not found"), ("./plain", 126, "Permission denied"),
    ("./folder", 126, "directory"), ("./crlf", 126, "CRLF"), ("crlf", 127, "./crlf"), ("app.cpp", 126, "compile it")])
def test_a_command_that_cannot_run(command, status, cause):
    os.mkdir("folder")
    Path("plain").touch()
    Path("app.cpp").touch()
    Path("crlf").write_bytes(b"#!/bin/sh\r\ntrue\r\n")
    os.chmod("crlf", 0o755)
    assert cause in complaint(assay("profile", "--", command, status=status))
    assert sorted(os.listdir()) == ["app.cpp", "crlf", "folder", "plain"]


@pytest.mark.parametrize("arguments, status, cause", [
    (["profile"], 125, "give a command"), (["profile", "--interval", "soon", "true"], 125, "expected a time"),
    (["profile", "--interval", "1,000", "true"], 125, "comma"), (["profile", "--nonsense", "true"], 125, "--nonsense"),
    (["profile", "--stack-size", "64", "true"], 125, "unit"), (["profile", "--pid", "2147483647"], 125, "no process"),
    (["profile", "--start-after", "2", "--stop-after", "1", "true"], 125, "later"),
    (["profile", "-o", "absent/run.assay", "touch", "ran"], 125, "No such file"),
    (["profile", "-o", ".", "touch", "ran"], 125, "directory"),
    (["report", "--top"], 2, "needs a value"), (["report", "--map-source", "x"], 2, "OLD=NEW"), (["frobnicate"], 2, "no command"),
    (["./app"], 2, "assay profile ./app"), (["app.profile.assay"], 2, "assay report app.profile.assay"),
    (["report"], 1, "no recording"), (["report", "absent.assay"], 1, "No such file"), (["report", "."], 1, "folder")])
def test_wrong_usage(arguments, status, cause):
    assert cause in complaint(assay(*arguments, status=status))
    assert not os.listdir()


def test_a_full_disk_keeps_what_was_recorded():
    line = complaint(assay("profile", "-q", "-o", "/dev/full", build("shapes.c"), "deep", status=125, env={"TMPDIR": "."}))
    assert "No space left" in line
    assert Report(re.search(r"is in (\S+)", line)[1]).function("bottom")


def test_with_no_room_anywhere_the_spool_is_kept():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40000, 40000))

    done = assay("profile", "-q", "-o", "run.assay", build("shapes.c"), "memory_and_files", status=125, preexec_fn=limit)
    assert done.stdout == "0123456789" and "assay merge run.assay" in done.stderr.splitlines()[-1]
    assert Report("run.assay.spool").function("memory_and_files")


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    path = tmp_path_factory.mktemp("recorded") / "phases.assay"
    assay("profile", "-o", path, build("phases.c"))
    return path


def change(recorded, sql):
    shutil.copy(recorded, "changed.assay")
    with sqlite3.connect("changed.assay") as database:
        database.executescript(sql)
    return "changed.assay"


@pytest.mark.parametrize("sql, cause", [
    ("pragma user_version = 2", "newer Assay"), ("pragma application_id = 1", "not an Assay profile"),
    ("update nodes set rows = (select rows from instructions)", "damaged"), ("update locations set function = 99999", "damaged"),
    ("update threads set costs = x'00'", "damaged"), ("drop table files", "damaged"),
    ("drop table notes; create view notes as with recursive n(id) as (select 0 union all select id + 1 from n) "
     "select id, '' as text from n", "damaged")])
def test_a_profile_that_cannot_be_trusted(recorded, sql, cause):
    assert cause in complaint(assay("report", change(recorded, sql), status=1))


@pytest.mark.parametrize("size, cause", [(0, "empty"), (10, "not an Assay profile"), (9000, "cut short")])
def test_a_profile_that_is_cut_short(recorded, size, cause):
    Path("cut.assay").write_bytes(recorded.read_bytes()[:size])
    assert cause in complaint(assay("report", "cut.assay", status=1))


def test_names_stay_text(recorded):
    path = change(recorded, "update functions set name = name || char(27) || '[2J%s' || char(10) || cast(x'ff' as text)")
    assert "\x1b" not in assay("report", "--functions", "--tree", "--asm", "--callers", "phase_io", path).stdout
    assert Report(path)["functions"][0]["name"].endswith("\x1b[2J%s\n\ufffd")


def test_the_profile_holds_no_environment():
    profile("true", env={"SECRET_TOKEN": "hunter2-hunter2"})
    assert b"hunter2" not in Path("run.assay").read_bytes()


def test_report_never_overwrites_a_profile(recorded):
    assert "overwrite" in complaint(assay("report", "-o", recorded, recorded, status=2))
    assay("report", "-o", "report.txt", recorded)
    assert Path("report.txt").read_text() == assay("report", recorded).stdout
    assert "No space" in complaint(assay("report", "-o", "/dev/full", recorded, status=1))


def test_the_summary_fits_one_screen(recorded):
    lines = assay("report", recorded).stdout.splitlines()
    assert 10 < len(lines) <= 28 and "sampled" in lines[1]


@pytest.mark.parametrize("options, pattern", [
    (["--functions"], r"% +\S+ m?s  phase_compute \(phases.c\)"),
    (["--lines"], rf"phases.c:{line_of('phases.c', 'sleep')}, in usleep"),
    (["--tree"], r"main\n(.*\n)*.*  phase_lock  \(from phases.c:\d+\)\n.*   pthread_mutex_lock"),
    (["--callers", "phase_io"], r"Called by\n.* main at phases.c:\d+\nCalls\n.* read at"),
    (["--source"], rf"% +{line_of('phases.c', 'compute')} +BURN"),
    (["--source", "--in", "phases.c"], r" 1  // Goes through"),
    (["--asm", "--in", "phase_page_fault"], r"% +[0-9a-f]+  mov byte ptr \[r\w+\], 0x1 +memory"),
    (["--threads"], r"\n +1 +\d+ +\d+  phases .*sleeping"),
    (["--timeline"], r"system calls(.*\n)+.*sleeping(.*\n)+.*waiting for I/O")])
def test_views(recorded, options, pattern):
    assert re.search(pattern, assay("report", *options, recorded).stdout)


def test_json_adds_up(recorded):
    report = Report(recorded, "--tree", "--callers", "main")
    total = pytest.approx(report["totals"]["time_s"])
    assert sum(row["self"]["time_s"] for row in report["functions"]) == total
    assert sum(row["total"]["time_s"] for row in report["tree"] if "parent" not in row) == total
    assert sum(row["total"]["time_s"] for row in report["threads"]) == total
    main = report.function("main")
    called = sum(row["total"]["time_s"] for row in report["calls"] if row["caller"]["function"] == "main")
    assert called + main["self"]["time_s"] == pytest.approx(main["total"]["time_s"])


@pytest.mark.parametrize("env, has_colour", [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(recorded, env, has_colour):
    ours, theirs = pty.openpty()
    subprocess.run([ASSAY, "report", recorded], stdout=theirs, env={"TERM": "xterm", **env}, check=True)
    assert (b"\x1b[" in os.read(ours, 4096)) == has_colour


def test_installed_under_a_path_with_a_space():
    root = Path(ASSAY).parent.parent
    for folder in ("bin", "lib"):
        shutil.copytree(root / folder, Path("my tools") / folder)
    subprocess.run(["my tools/bin/assay", "profile", "-q", "-o", "run.assay", "grep", "-q", "libassay", "/proc/self/maps"], check=True)


@pytest.mark.parametrize("at_terminal", [True, False])
def test_long_work_shows_its_progress_at_a_terminal(at_terminal):
    """The work lasts until the test has seen that, or for longer than it takes to appear."""
    os.mkfifo("slow")
    ours, theirs = pty.openpty() if at_terminal else os.pipe()
    take_terminal = (lambda: fcntl.ioctl(2, termios.TIOCSCTTY, 0)) if at_terminal else None
    process = subprocess.Popen([ASSAY, "report", "slow"], stdout=subprocess.PIPE, stderr=theirs, start_new_session=True,
                               preexec_fn=take_terminal, env={**os.environ, "TERM": "xterm"})
    with open("slow", "wb", buffering=0) as fifo:
        fifo.write(b"main;solve 3\n")
        assert bool(select.select([ours], [], [], 60 if at_terminal else 1.5)[0]) == at_terminal
    assert b"solve" in process.communicate(timeout=60)[0]
    if at_terminal:
        shown = b""
        while not shown.endswith(b"\r\033[K"):
            shown += os.read(ours, 1000)
        assert shown.startswith(b"\rReading")


def test_an_export_at_a_terminal_goes_to_a_file():
    assay("count", "-q", "--", "true")
    theirs = pty.openpty()[1]
    done = subprocess.run([ASSAY, "export", "--format", "folded"], stdout=theirs, stderr=subprocess.PIPE, text=True, timeout=60)
    assert "wrote true.count.folded" in done.stderr
    assert Path("true.count.folded").read_text() == assay("export", "--format", "folded").stdout
