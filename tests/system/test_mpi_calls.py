"""The wrappers: each call is counted once, with its bytes, whatever the MPI and the language."""
import collections
import os
import re
from pathlib import Path

import pytest

from cluster import ALONE, MPIS, need_alone
from harness import Report, assay, build, run
from jobs import calls, each_mpi, is_at, job, program, text

TABLE = Path(__file__).resolve().parents[2] / "src/spool/mpi_table.h"


def check_expectations(report):
    totals, pairs = collections.defaultdict(lambda: (0, 0, 0)), collections.Counter()
    for line in "".join(path.read_text() for path in Path().glob("expected.*")).splitlines():
        kind, first, *rest = line.split()
        if kind == "call":
            totals[first] = tuple(a + int(b) for a, b in zip(totals[first], rest))
        else:
            pairs[int(first), int(rest[0])] += int(rest[1])
    assert calls(report) == totals
    assert {(row["from"], row["to"]): row["bytes"] for row in report["mpi"]["matrix"]} == pairs


@each_mpi
def test_every_shape_of_call(mpi):
    report = job(mpi, 3, program(mpi, "mpi_calls.c"))
    check_expectations(report)
    # MPICH leaves the status of an MPI_Isendrecv unset.
    assert report["complete"] and ["upper bound" in note for note in report["notes"]] == ([True] if mpi == "mpich" else [])
    site = next(row for row in report["mpi"]["sites"] if is_at(row, "send", "mpi_calls.c"))
    assert (site["name"], site["calls"], site["bytes_sent"]) == ("MPI_Send", 3, 144)
    sizes = next(row["sizes"] for row in report["mpi"]["calls"] if row["name"] == "MPI_Isend")
    assert [(row["min_bytes"], row["max_bytes"], row["messages"]) for row in sizes] == [(4, 7, 3), (8, 15, 6), (16, 31, 15), (32, 63, 3)]
    assert re.search(r"600 +2.34 KB +0 B +MPI_Issend at mpi_calls.c", text("--mpi", "--top", "999"))


def test_the_table_agrees_with_the_header():
    header = run([MPIS["mpich"].cc, "-E", "-P", "-x", "c", "-"], input="#include <mpi.h>\n").stdout
    prototypes = {name: arguments.split(",") for name, arguments in re.findall(r"int MPI_(\w+)\(([^()]*)\)", header)}
    rows = re.findall(r"([XL])\((\w+), (\w+), (\d+), \w+, \w+, (\w+)\)", TABLE.read_text())
    assert len(rows) > 200
    for macro, name, fortran, count, form in rows:
        arguments = [argument for argument in prototypes[name] if argument != "void"]
        assert (fortran, int(count)) == (name.lower(), len(arguments))
        assert macro == "L" or name + "_c" not in prototypes
        assert form == "BLOCKING" or ("MPI_Status" if form == "STATUS" else "MPI_Request") in arguments[-1]


@each_mpi
@pytest.mark.parametrize("interface", ["HEADER", "MODULE", "F08"])
def test_fortran(mpi, interface):
    report = job(mpi, 2, program(mpi, "mpi_bindings.F90", "-D" + interface, "-fallow-argument-mismatch"))
    once = (2, 0, 0)
    assert calls(report) == {
        "MPI_Init": once, "MPI_Allreduce": (2, 8, 8), "MPI_Irecv": (6, 0, 120), "MPI_Isend": (6, 120, 0), "MPI_Waitall": (8, 0, 0),
        "MPI_Sendrecv": (2, 16, 16), "MPI_File_open": once, "MPI_File_write": (2, 32, 0), "MPI_File_close": once,
        "MPI_Barrier": once, "MPI_Finalize": once}
    assert is_at(next(row for row in report["mpi"]["sites"] if row["name"] == "MPI_Allreduce"), "allreduce", "mpi_bindings.F90")


def test_cpp_bindings_and_an_exception_through_a_call():
    report = job("openmpi", 2, program("openmpi", "mpi_bindings.cpp"))
    assert calls(report)["MPI_Allreduce"] == (2, 8, 8)
    assert calls(report)["MPI_Send"] == calls(report)["MPI_Barrier"] == (2, 0, 0)


@each_mpi
def test_calls_from_every_thread(mpi):
    report = job(mpi, 2, program(mpi), "threads")
    assert calls(report)["MPI_Isend"] == (3000, 24000, 0) and calls(report)["MPI_Irecv"] == (3000, 0, 24000)
    assert sum(row["mpi"]["bytes_sent"] for row in Report("job.assay", "--timeline")["timeline"]) == 24000
    assert "MPI_Isend" not in calls(Report("job.assay", "--view", "main"))


@each_mpi
def test_polls_without_pause(mpi):
    report = job(mpi, 2, program(mpi), "polls")
    counted = calls(report)
    assert counted["MPI_Iprobe"][0] == counted["MPI_Test"][0] + counted["MPI_Testany"][0] == int(report.stdout)
    assert counted["MPI_Irecv"] == (2, 0, 56)
    polls = [row for row in report["mpi"]["calls"] if row.get("time_is_sampled")]
    assert {row["name"] for row in polls} == {"MPI_Iprobe", "MPI_Test", "MPI_Testany"}
    assert 0.25 < sum(row["time_s"] for row in polls) < report["wall_s"] and "~" in text("--mpi")


def test_mpi_that_a_plugin_brings():
    plugin = program("openmpi", "mpi_hello.c", "-shared", "-fPIC")
    report = job("openmpi", 2, "/usr/bin/python3", "-c", f"import ctypes; ctypes.CDLL('{plugin}').main(0, None)")
    assert calls(report)["MPI_Sendrecv"] == (4, 16, 16)


@each_mpi
@pytest.mark.parametrize("is_plugin", [False, True])
def test_functions_that_an_mpi_lacks_stay_absent(mpi, is_plugin):
    built = program(mpi, "mpi_optional.c", "-fPIC", "-Wl,-z,relro,-z,now", *["-shared"] * is_plugin)
    command = ["/usr/bin/python3", "-c", f"import ctypes; ctypes.CDLL('{built}').main()"] if is_plugin else [built]
    report = job(mpi, 1, *command)
    assert report.stdout == run([*ALONE, *MPIS[mpi].launcher, "-n", 1, *command], env=MPIS[mpi].env).stdout
    assert calls(report)["MPI_Bcast"] == (1, 4, 0)


def test_a_rank_without_mpi_finds_none():
    Path("main.c").write_text("int MPI_Init(void *, void *) __attribute__((weak)); int main(void) { return MPI_Init ? 9 : 0; }")
    job("openmpi", 1, build(Path("main.c").resolve()))


def test_totals_stay_right_when_counters_run_out():
    report = job("openmpi", 2, program("openmpi"), "many_counters", env={"FORGE_REDUCE_MEMORY_USAGE": "1"})
    assert calls(report)["MPI_Bcast"] == (10000, 1000 * 1023, 0)
    assert "[other sites]" in report["notes"][0] and "FORGE_REDUCE_MEMORY_USAGE=1" in report.summary


@each_mpi
def test_a_compiled_wrapper_is_cached(mpi):
    Path("compiler").write_text(f'#!/bin/sh\necho >>{Path.cwd()}/compiled\nexec {MPIS[mpi].cc} "$@"\n')
    os.chmod("compiler", 0o755)
    for _ in range(2):
        check_expectations(job(mpi, 3, program(mpi, "mpi_calls.c"), env={"ALLINEA_WRAPPER_COMPILE": "1", "MPICC": str(Path("compiler").resolve())}))
    assert Path("compiled").read_text() == "\n"


def test_the_compiler_of_another_mpi_is_refused():
    report = job("mpich", 2, program("mpich", "mpi_hello.c"), options=["--wrapper-compile", "--mpicc", MPIS["openmpi"].cc])
    assert "it is for another MPI" in report["notes"][0]
    assert calls(report)["MPI_Sendrecv"] == (4, 16, 16)


def test_an_unknown_mpi_is_counted_without_bytes():
    Path("stub.c").write_text("int MPI_Init(void) { return 0; } int MPI_Send(void) { return 0; }")
    Path("main.c").write_text("int MPI_Init(int, ...), MPI_Send(int, ...);\n"
                              "int main(void) { return MPI_Init(0, 0) + MPI_Send(0, 5, 1, 2, 3, 4); }")
    run(["gcc", "-shared", "-fPIC", "stub.c", "-o", "libmpi_stub.so"])
    assay("profile", "-o", "job.assay", "--", build(Path("main.c").resolve(), f"{Path.cwd()}/libmpi_stub.so"))
    report = Report("job.assay")
    assert calls(report)["MPI_Send"] == (1, 0, 0) and "does not know this MPI" in report["notes"][0]


@each_mpi
def test_a_program_without_a_launcher_is_a_job_of_one(mpi):
    need_alone()
    assay("profile", "-o", "job.assay", "--", program(mpi, "mpi_hello.c"), prefix=ALONE, env=MPIS[mpi].env)
    report = Report("job.assay")
    assert report["mpi"]["ranks"] == 1 and calls(report)["MPI_Sendrecv"] == (1, 4, 4)
