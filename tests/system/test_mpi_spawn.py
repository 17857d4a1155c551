"""Ranks that MPI_Comm_spawn starts. Debian's MPICH cannot spawn, so these use Open MPI."""
import json
from pathlib import Path

import pytest

from cluster import ALONE, MPIS, need_alone
from harness import Report, assay
from jobs import each_form, get_call_count, job, program
from running import running_job

SOURCE = "mpi_spawn.c"


@pytest.fixture(autouse=True)
def allow_loopback(monkeypatch):
    """Two jobs talk over TCP, and the test's network namespace has no other interface."""
    monkeypatch.setenv("OMPI_MCA_btl_tcp_if_include", "lo")


def check_spawned_ranks(report, parent_count):
    rank_count = parent_count + 3
    assert report["mpi"]["ranks"] == rank_count
    assert [(row["rank"], row["command"].split()[-1]) for row in report["mpi"]["by_rank"]] == list(
        enumerate(["100"] * parent_count + ["200", "200", "300"]))
    assert {(row["from"], row["to"], row["bytes"]) for row in report["mpi"]["matrix"]} == {
        (0, parent_count - 1, 100), (parent_count, parent_count + 1, 200), (rank_count - 1, rank_count - 1, 300)}


@each_form
@pytest.mark.parametrize("parent_count", [1, 2])
def test_spawned_ranks_are_numbered_after_their_parents(form, parent_count):
    report = job("openmpi", parent_count, program("openmpi", SOURCE), "100", form=form)
    assert report["complete"]
    check_spawned_ranks(report, parent_count)


def test_spawn_without_a_launcher_is_recorded():
    """Open MPI terminates the spawned ranks when their parent exits, so the profile may be incomplete."""
    need_alone()
    env = {**MPIS["openmpi"].env, "OMPI_MCA_rmaps_base_oversubscribe": "1", "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    assay("profile", "-o", "job.assay", "--", program("openmpi", SOURCE), "100", prefix=ALONE, env=env)
    check_spawned_ranks(Report("job.assay"), 1)
    assay("count", "-o", "job.assay", "--", program("openmpi", SOURCE), "100", prefix=ALONE, env=env)
    assert [row["rank"] for row in Report("job.assay")["mpi"]["by_rank"]] == [0, 1, 2, 3]


def test_count_before_the_launcher_has_the_spawned_ranks():
    report = job("openmpi", 1, program("openmpi", SOURCE), "100", kind="count", options=["--ranks", "1,3"])
    assert [(row["rank"], row["command"].split()[-1]) for row in report["mpi"]["by_rank"]] == [(1, "200"), (3, "300")]
    assert report["complete"] and get_call_count(report, "MPI_Isend") == 2


@pytest.mark.parametrize("parent_count", [1, 2])
def test_count_after_the_launcher_is_incomplete(parent_count):
    report = job("openmpi", parent_count, program("openmpi", SOURCE), "100", kind="count", form="after")
    assert not report["complete"] and any("no spawned rank was recorded" in note for note in report["notes"])


def test_hydra_jobs_of_one_size_get_distinct_numbers():
    """Hydra gives spawned jobs no id. The script sets its variables."""
    Path("mpiexec").write_text("#!/bin/sh\nfor job in 0 1 2; do for rank in 1 0; do\n"
                               'PMI_SPAWNED=$((job > 0)) PMI_RANK=$rank PMI_SIZE=2 MPI_LOCALRANKID=$rank "$@" $job$rank\ndone; done\n')
    Path("mpiexec").chmod(0o755)
    assay("profile", "-o", "job.assay", "--", "./mpiexec", "/bin/true")
    report = Report("job.assay")
    assert report["complete"] and [(row["rank"], row["command"].split()[-1]) for row in report["mpi"]["by_rank"]] == list(
        enumerate(["00", "01", "10", "11", "20", "21"]))


def test_stacks_numbers_spawned_ranks_after_their_parents():
    Path("hold").touch()
    with running_job("openmpi", 2, program("openmpi", SOURCE), "100") as launcher:
        processes = json.loads(assay("stacks", "--json", launcher.pid).stdout)["processes"]
        arguments = {row["rank"]: Path(f"/proc/{row['pid']}/cmdline").read_text().split("\0")[1] for row in processes}
        Path("done").touch()
        assert launcher.wait(timeout=60) == 0
    assert arguments == dict(enumerate(["100", "100", "200", "200", "300"]))
