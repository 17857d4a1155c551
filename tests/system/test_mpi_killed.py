"""What is kept of a count of MPI ranks that is killed."""
import os
import subprocess
from pathlib import Path

from cluster import ALONE, MPIS, need, need_alone
from harness import Report, assay
from jobs import each_form, get_call_count, program, wait_for, words

PARTIAL_PROFILE_MAGIC = b"Assay counts"


def read_partial_profiles():
    contents = [path.read_bytes() for path in sorted(Path().glob("job.assay.ranks/*/*/*.live"))]
    return [content if content.startswith(PARTIAL_PROFILE_MAGIC) else None for content in contents]


def wait_for_next_partial_profiles():
    previous = read_partial_profiles()
    wait_for(lambda: all(new and (not old or new[:32] != old[:32]) for new, old in zip(read_partial_profiles(), previous, strict=True)))


@each_form
def test_merge_keeps_the_counts_of_ranks_that_had_not_ended(form):
    """Ending a PID namespace kills the ranks, their recorders and the watchdogs at once."""
    namespace = [*ALONE, "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    need(*namespace)
    command = words([*MPIS["openmpi"].launcher, "-n", "2"], [program("openmpi"), "hangs"], form, "count")
    with subprocess.Popen([*namespace, *command], env={**os.environ, **MPIS["openmpi"].env}) as process:
        try:
            wait_for(Path("hanging").exists)
            wait_for_next_partial_profiles()
            wait_for_next_partial_profiles()  # the first may have begun before the last MPI_Bcast
        finally:
            process.kill()
    assert "Incomplete" in assay("merge").stderr
    report = Report("job.assay")
    assert not report["complete"] and [row["state"] for row in report["mpi"]["by_rank"]] == ["killed"] * 2
    assert get_call_count(report, "MPI_Bcast") == 14 and not list(Path().glob("job.assay.*"))


@each_form
def test_gathering_keeps_the_counts_of_a_killed_rank(form):
    need_alone()
    subprocess.run([*ALONE, *words([*MPIS["openmpi"].launcher, "-n", "2"], [program("openmpi"), "killed"], form, "count")],
                   env={**os.environ, **MPIS["openmpi"].env}, timeout=120)
    report = Report("job.assay")
    assert not report["complete"] and get_call_count(report, "MPI_Bcast") == 14
    assert "complete" not in [row["state"] for row in report["mpi"]["by_rank"]]
