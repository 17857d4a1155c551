"""Runs MPI jobs under Assay, in either form."""
import os
import time
from pathlib import Path

import pytest

from cluster import ALONE, MPIS, need_alone
from harness import ASSAY, Report, assay, build, line_of, run

each_mpi = pytest.mark.parametrize("mpi", MPIS)
each_form = pytest.mark.parametrize("form", ["before", "after"])


def program(mpi, source="mpi_jobs.c", *flags):
    compiler = {".c": MPIS[mpi].cc, ".cpp": MPIS[mpi].cxx, ".F90": MPIS[mpi].fortran}[Path(source).suffix]
    return build(source, "-fopenmp", *flags, compiler=compiler)


def words(launcher, command, form="before", kind="profile", options=("-o", "job.assay")):
    """Assay goes before the launcher, or after it."""
    own = [ASSAY, kind, *options, "--"]
    return [*map(str, own + launcher + command if form == "before" else launcher + own + command)]


def job(mpi, ranks, *command, form="before", kind="profile", options=(), prefix=(), launcher=None, env=None, status=0):
    if launcher is None:
        need_alone()
        prefix, launcher = [*ALONE, *prefix], MPIS[mpi].launcher
    done = run([*prefix, *words([*launcher, "-n", ranks], [*command], form, kind, ("-o", "job.assay", *options))],
               env={**MPIS[mpi].env, **(env or {})}, status=status)
    report = Report("job.assay")
    report.stdout, report.summary = done.stdout, done.stderr
    assert not [name for name in os.listdir() if name.startswith("job.assay.")]
    return report


def calls(report):
    return {row["name"]: (row["calls"], row["bytes_sent"], row["bytes_received"]) for row in report["mpi"]["calls"]}


def get_call_count(report, name):
    return next(row["calls"] for row in report["mpi"]["calls"] if row["name"] == name)


def is_at(row, mark, source="mpi_jobs.c"):
    return row["file"].endswith(source) and row["line"] == line_of(source, mark)


def text(*options):
    return assay("report", *options, "job.assay").stdout


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
