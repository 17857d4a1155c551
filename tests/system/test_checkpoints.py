"""A failed checkpoint or watchdog start is reported, and nothing merges a recording that one of its processes still owns."""
import os
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from harness import ASSAY, Report, assay, build, complaint
from jobs import wait_for
from spools import wait_until_spooled
from stressing import Run, files, words

RANK = {"PMI_RANK": "0", "PMI_SIZE": "2"}


@pytest.mark.parametrize("recorder", ["profile", "heap"])
def test_failed_checkpoint_is_reported_once(recorder):
    with Run(words(recorder, build("stress.c"), "pauses", 100, 1000)) as recording:
        recording.await_line("ready\n")
        limits = resource.prlimit(recording.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(recording.process.pid, resource.RLIMIT_FSIZE, (16, limits[1]))
        assert recording.finish("\n") == 125
    assert recording.stderr.count("cannot write a checkpoint: File too large") == 1


@pytest.mark.parametrize("recorder", ["profile", "count", "heap"])
def test_failed_watchdog_start_is_reported(recorder):
    result = assay(recorder, "-q", "-o", "run.assay", "echo", "ran", env={"LD_PRELOAD": str(build("deny_pipe.c", "-shared", "-fPIC"))})
    assert result.stdout == "ran\n" and "cannot start the watchdog process: Too many open files" in complaint(result)
    assert Report("run.assay")["complete"]


def test_merge_waits_for_a_watchdog_that_holds_no_file_lock():
    with Run(words("profile", build("stress.c"), "pauses", 10, 1), env=RANK) as recording:
        recording.await_line("ready\n")
        wait_for(lambda: len(recording.named("assay-guardian")) == 1)
        watchdog, = recording.named("assay-guardian")
        os.kill(watchdog, signal.SIGSTOP)
        recording.process.kill()
        recording.process.wait()
        # As the watchdog does before it claims the host's directory.
        rank_file, = Path().glob("*.ranks/*/*.host/*.live")
        rank_file.rename(rank_file.with_suffix(".done"))
        assert "still being recorded" in complaint(assay("merge", "run.assay", status=1))
        os.kill(watchdog, signal.SIGCONT)
        recording.finish()
    assert files() == ["run.assay"] and len(Report("run.assay")["threads"]) == 1


def test_concurrent_merges_make_one_profile():
    with Run(words("profile", build("stress.c"), "pauses", 10, 1)) as recording:
        recording.await_line("ready\n")
    merges = [subprocess.Popen([ASSAY, "merge", "-q", "run.assay"], stderr=subprocess.PIPE, text=True) for _ in range(4)]
    messages = [merge.communicate(timeout=60)[1] for merge in merges]
    assert sorted(messages) == [""] + ["assay: run.assay is finished already\n"] * 3
    assert files() == ["run.assay"] and not Report("run.assay")["complete"]


@pytest.mark.parametrize("env", [{}, RANK], ids=["alone", "rank"])
def test_merge_without_the_program_keeps_the_spool(env):
    shutil.copy(build("stress.c"), "app")
    with Run(words("profile", "./app", "pauses", 400, 100000), env=env) as recording:
        recording.await_line("ready\n")
        wait_until_spooled("main")
    os.rename("app", "moved")
    assay("merge", "run.assay")
    first = Report("run.assay")
    assert any("raw recording is kept" in note for note in first["notes"]) and "main" not in [row["name"] for row in first["functions"]]
    os.rename("moved", "app")
    assay("merge", "run.assay")
    second = Report("run.assay")
    assert second.function("main") and len(second["threads"]) == len(first["threads"]) and files() == ["app", "run.assay"]
