"""assay debug on MPI jobs: stepping, values, faults, queues, and the ways to reach ranks."""
import csv
import json
import os
import re
import signal
from pathlib import Path

import pytest

from cluster import ALONE, MPIS, need_alone
from debugging import debugging, debugging_job, status_of
from harness import ASSAY, assay, build, line_of
from jobs import each_mpi, wait_for
from running import at, finish, mpi_program, places, running, running_job

SOURCE = "mpi_debugged.c"
FORTRAN = "mpi_debugged.F90"


def in_main(mark):
    return at("main", SOURCE, mark)


def line(mark):
    return f"{SOURCE}:{line_of(SOURCE, mark)}"


@each_mpi
def test_stepping_and_values(mpi):
    with debugging_job(mpi, 4, SOURCE) as debug:
        assert debug.places("where") == {"0-3": in_main("first")}
        assert debug.places(f"until {line('parity')}") == {"0-3": in_main("parity")}
        assert debug.places("next") == {"0-3": in_main("own")}
        assert debug.values("parity") == {"0,2": "0", "1,3": "1"}
        summary = debug("print share")["summary"]
        assert [summary[key] for key in ("min", "min_ranks", "max", "max_ranks", "nan_count", "nan_ranks")] == [0, "0", 1.5, "3", 1, "2"]
        assert debug.places("step") == {"0-3": at("square", SOURCE, "square")}
        debug("focus 3")
        debug("set var number = 10")
        assert [(row["name"], row["value"]) for row in debug("locals")["groups"]][0] == ("number", "10")
        assert debug("up")["groups"][0]["frame"]["function"] == "main" and debug.values("parity") == {"3": "1"}
        debug("down")
        debug("focus all")
        assert debug.by_ranks("finish", "returned") == {"0": "0", "1": "1", "2": "4", "3": "100"}
        assert debug.by_ranks("ptype field", "output") == {"0-3": "type = double [100]"} and debug.values("/x size + 12") == {"0-3": "0x10"}
        assert "No symbol" in debug("print absent")["groups"][0]["error"] and list(debug.by_ranks("array &field[rank]", "error")) == ["0-3"]

        arrays = debug("array --csv 'a b.csv' field[10:20]")
        assert [(row["count"], row["min"], row["mean"]) for row in arrays["groups"]] == [(10, 100 * i + 10, 100 * i + 14.5) for i in range(4)]
        assert (arrays["summary"]["max"], arrays["summary"]["max_ranks"], arrays["groups"][3]["plot"]) == (319, "3", "█" * 10)
        assert list(csv.reader(open("a b.csv")))[1:] == [[str(rank), str(i), str(100 * rank + 10 + i)] for rank in range(4) for i in range(10)]

        debug(f"until {line('hello')}")
        assert debug.places("step") == {"0-3": ("main", line_of(SOURCE, "hello") + 1)}  # not into printf
        labels = re.findall(r"^\[(.*)\] hello$", debug.output(), re.MULTILINE)  # one, unless the ranks are far apart in time
        spans = [span.split("-") for span in ",".join(labels).split(",")]
        assert sorted(rank for span in spans for rank in range(int(span[0]), int(span[-1]) + 1)) == [0, 1, 2, 3]
        assert debug.by_ranks("gdb stepi", "state") == {"0-3": "stopped"} and debug("gdb run")["error"]
        assert debug.by_ranks("continue", "exit_code") == {"0-3": 0}
    assert "[2] rank 2 ?[31m<b>\n" in debug.output()


@each_mpi
def test_points_and_groups(mpi):
    with debugging_job(mpi, 3, SOURCE) as debug:
        debug.run_to(SOURCE, "parity")
        debug("group rest 1-2")
        debug("focus rest")
        debug("break square if number == 3")
        debug("focus all")
        debug(f"trace {line('round')}, round, total")
        debug(f"break {line('total')}")
        assert debug.places("continue") == {"0": in_main("total"), "1-2": at("square", SOURCE, "square")}
        debug("delete 2")
        debug("focus rest")
        debug("watch total")
        assert [(row["ranks"], row["old"], row["new"]) for row in debug("continue")["groups"]] == [("1-2", "4", "13")]
        debug("delete 5")
        assert debug.places("continue") == {"1-2": in_main("total")}
        traces = [row for row in debug.output().splitlines() if " trace " in row]
        assert {row.split("] ")[1] for row in traces} == {f"trace {line('round')}: round = {i}, total = {total}" for i, total in enumerate([0, 4, 13])}


@each_mpi
def test_a_rank_that_blocks_in_a_step(mpi):
    with debugging_job(mpi, 3, SOURCE, options=["--timeout", "0.2"]) as debug:
        debug(f"break {line('barrier')}")
        debug("continue")
        wait_for(lambda: debug.places("wait") == {"0-2": in_main("barrier")})
        debug("focus 0")
        assert debug("next")["timed_out"] and debug.by_ranks("print rank", "state") == {"0": "running"}
        wait_for(lambda: debug("where")["groups"][0]["stack"][0]["function"] == "MPI_Barrier")
        debug("focus 1")
        debug("step")
        wait_for(lambda: debug("where")["groups"][0]["stack"][0]["function"] == "MPI_Barrier")
        assert debug.places("interrupt") == {"1": in_main("barrier")} and debug.values("own") == {"1": "1"}
        assert debug("queues")["deadlocks"] == []
        debug("focus all")
        debug("next")
        wait_for(lambda: debug.places("wait") == {"0-2": ("main", line_of(SOURCE, "barrier") + 1)})


@pytest.mark.parametrize("mpi, fault, reason", [("openmpi", "segv", "signal"), ("mpich", "abort", "signal"), ("openmpi", "mpi-abort", "mpi-abort"),
                                                ("mpich", "mpi-abort", "mpi-abort"), ("openmpi", "mpi-error", "mpi-error"),
                                                ("mpich", "mpi-error", "mpi-error")])
def test_it_stops_before_a_rank_dies(mpi, fault, reason):
    with debugging_job(mpi, 2, SOURCE, fault) as debug:
        debug("focus 0")
        debug(f"break {line('barrier')}")
        debug("focus all")
        stop = debug("continue")["groups"][1]
        assert (stop["ranks"], stop["reason"], places(stop["stack"])[0]) == ("1", reason, at("fail", SOURCE, fault))
        assert debug.values("rank") == {"0": "0", "1": "1"}


@each_mpi
def test_fortran(mpi):
    with debugging_job(mpi, 2, FORTRAN, "fail", flags=["-fcheck=bounds"]) as debug:
        function, first = debug.places("where")["0-1"]
        assert function == "debugged" and first <= line_of(FORTRAN, "first")
        debug(f"break {FORTRAN}:{line_of(FORTRAN, 'built')} if rank .ge. 0 .and. one%id == rank")
        assert debug.by_ranks("continue", "reason") == {"0-1": "breakpoint"}
        assert debug.values("field") == {"0": "(-2, -1, 0, 1, 2, 3)", "1": "(8, 9, 10, 11, 12, 13)"}
        assert debug.values("Rank + size(field)") == {"0": "6", "1": "7"}
        assert debug.values("field(-2)") == {"0": "-2", "1": "8"} and debug.values("unused") == {"0-1": "<not allocated>"}
        assert debug.values("one%sides") == {"0-1": "(1.5, 2.5)"} and debug.values("one")["1"] == "( id = 1, size = 2, sides = (1.5, 2.5) )"
        assert debug.values("grid(0, 2)") == {"0-1": "4"} and debug("array grid")["summary"]["mean"] == 3.5
        assert debug.by_ranks("array field(0:2)", "mean") == {"0": 1, "1": 11} and debug.values("strided(2)") == {"0": "0", "1": "10"}
        assert debug.values("field(one%size) + one % SIZE") == {"0": "4", "1": "14"}
        debug("focus 1")
        for watched, value in ("one%size", "5"), ("Rank if rank > 1", "3"):
            point = debug(f"watch {watched}")["point"]
            assert debug.by_ranks("continue", "new") == {"1": value}
            debug(f"delete {point}")
        [stop] = debug("continue")["groups"]
        assert (stop["reason"], places(stop["stack"])[0][1]) == ("fortran-error", line_of(FORTRAN, "bounds"))
    assert "[1] Fortran runtime error: Index '4'" in debug.output()


def deadlock(debug, count=1, key="is_certain"):
    debug("continue")
    results = []
    wait_for(lambda: results.append(debug("queues")) or [row.get(key) for row in results[-1]["deadlocks"]] == [True] * count)
    return results[-1]


def waits(*steps):
    return ", ".join(f"{rank} waits for {other} at mpi_stuck.c:{line_of('mpi_stuck.c', mark)}" for rank, other, mark in steps)


@each_mpi
def test_a_deadlock_of_polls(mpi):
    with debugging_job(mpi, 3, "mpi_stuck.c", "polls", options=["--timeout", "0.1"]) as debug:
        wait_for(lambda: [(row["text"], row["is_certain"]) for row in deadlock(debug, key="polls")["deadlocks"]] == [
            (waits((0, 1, "testall"), (1, 2, "test"), (2, 0, "iprobe")), False)])
        assert [len(row) for row in debug.by_ranks("queues", "operations").values()] == [1, 1, 1]


@each_mpi
def test_communicators_with_the_same_ranks_are_distinct(mpi):
    with debugging_job(mpi, 4, "mpi_stuck.c", "duplicates", options=["--timeout", "0.1"]) as debug:
        assert [row["text"] for row in deadlock(debug, 2)["deadlocks"]] == [
            waits((0, 1, "duplicate-barrier")) + ", 1 waits for 0", waits((2, 3, "duplicate-send"), (3, 2, "duplicate-receive"))]


def test_deadlocks_on_windows_and_files():
    with debugging_job("openmpi", 8, "mpi_stuck.c", "objects", options=["--timeout", "0.1"]) as debug:
        assert [row["text"] for row in deadlock(debug, 4)["deadlocks"]] == [
            waits((2 * i, 2 * i + 1, mark), (2 * i + 1, 2 * i, "second")) for i, mark in enumerate(["fence", "close", "lock", "wait"])]


@each_mpi
@pytest.mark.parametrize("source, mode, size, text", [
    ("mpi_stuck.c", ["ring"], 3, "0 waits for 1 at mpi_stuck.c:{ring}, 1 waits for 2, 2 waits for 0"),
    ("mpi_stuck.c", ["skip"], 2, "0 waits for 1 at mpi_stuck.c:{ring}, 1 waits for 0 at mpi_stuck.c:{allreduce}"),
    (FORTRAN, [], 2, f"0 waits for 1 at {FORTRAN}:{line_of(FORTRAN, 'recv')}, 1 waits for 0")], ids=["ring", "collective", "fortran"])
def test_deadlocks(mpi, source, mode, size, text):
    with debugging_job(mpi, size, source, *mode, options=["--timeout", "0.1"]) as debug:
        assert deadlock(debug)["deadlocks"][0]["text"] == text.format(**{mark: line_of("mpi_stuck.c", mark) for mark in ("ring", "allreduce")})


@each_mpi
def test_requests_that_have_completed_are_left_out(mpi):
    with debugging_job(mpi, 3, "mpi_stuck.c", "requests", options=["--timeout", "0.1"]) as debug:
        queues = deadlock(debug)
    assert queues["deadlocks"][0]["ranks"] == "0-1"
    first = queues["groups"][0]["operations"]
    assert [(row["call"], row["peer"], row["tag"], row["count"], row["blocks"]["call"]) for row in first] == [
        ("MPI_Irecv", 1, 2, 5, "MPI_Waitall"), ("MPI_Issend", 1, 3, 9, "MPI_Waitall")]
    assert first[0]["site"]["line"] == line_of("mpi_stuck.c", "irecv")


@each_mpi
def test_every_kind_of_call_leaves_the_queue_as_it_found_it(mpi):
    with debugging_job(mpi, 3, "mpi_calls.c", options=["--heap", "low"]) as debug:
        debug("break MPI_Finalize")
        assert set(debug.by_ranks("continue", "reason").values()) == {"breakpoint"}
        assert debug.by_ranks("queues", "operations") == {"0-2": []}
        assert debug.by_ranks("continue", "exit_code") == {"0-2": 0}


def test_a_late_rank_is_no_deadlock():
    with debugging_job("openmpi", 3, "mpi_stuck.c", "lag", options=["--timeout", "0.1"]) as debug:
        debug("continue")
        wait_for(lambda: debug.by_ranks("queues", "operations").get("0,2") and debug.places("where").get("1") == at("lag", "mpi_stuck.c", "lag"))
        assert debug("queues")["deadlocks"] == []
        Path("done").touch()
        wait_for(lambda: debug.by_ranks("wait", "exit_code") == {"0-2": 0})


@each_mpi
def test_attaching_to_some_ranks_and_again(mpi):
    with running_job(mpi, 3, mpi_program(mpi, "mpi_stuck.c"), "lag") as job:
        wait_for(lambda: "lag at" in assay("stacks", job.pid).stdout)
        with debugging("--attach", job.pid, "--ranks", "1-2") as debug:
            assert debug.values("rank") == {"1": "1", "2": "2"} and "not kept" in debug("queues")["groups"][0]["error"]
            debug(f"break mpi_stuck.c:{line_of('mpi_stuck.c', 'lag')} if rank == 1 && size == 3")
            assert "No symbol" in debug("break lag if absent")["groups"][0]["error"]
            debug("focus 1")
            for _ in range(2):
                assert debug.by_ranks("continue", "reason") == {"1": "breakpoint"}
                assert debug.by_ranks("detach", "state") == {"1": "detached"} and debug.by_ranks("print rank", "state") == {"1": "detached"}
                assert debug.by_ranks("attach", "reason") == {"1": "attach"}
        finish(job)


def test_scripts_around_the_launcher_and_the_program():
    need_alone()
    Path("rank").write_text('#!/bin/sh\nname=$(basename "$1")\nenv NAME="$name" "$@"\n')
    Path("job").write_text(f"#!/bin/sh\n{' '.join(MPIS['mpich'].launcher)} -n 3 ./rank {mpi_program('mpich', SOURCE)}\nexit 4\n")
    for name in "rank", "job":
        os.chmod(name, 0o755)
    with debugging("--ranks", "0,2", "--", "./job", prefix=ALONE, env=MPIS["mpich"].env, status=4) as debug:
        assert debug.places("where") == {"0,2": in_main("first")}
        assert debug.by_ranks("continue", "exit_code") == {"0,2": 0}


@each_mpi
def test_static_ranks(mpi):
    need_alone()
    with debugging("--", *MPIS[mpi].launcher, "-n", 2, build("stuck.c", "-static"), "crash", prefix=ALONE, env=MPIS[mpi].env) as debug:
        assert debug.by_ranks("continue", "signal") == {"0-1": "SIGSEGV"}


def test_gdb_hears_of_mpis_plugins_only_when_they_matter():
    Path("gdb").write_text('#!/bin/bash\nexec gdb "$@" > >(tee said)\n')
    os.chmod("gdb", 0o755)
    with debugging_job("openmpi", 1, SOURCE, options=["--gdb", "./gdb"]) as debug:
        debug("break misspelt")
        debug("delete")
        debug.run_to(SOURCE, "parity")
        assert "libmpi.so" in Path("said").read_text() and "mca_pml_ob1.so" not in Path("said").read_text()
        debug("break mca_pml_ob1_del_comm")
        assert debug.by_ranks("continue", "reason") == {"0": "breakpoint"}


def test_a_watchpoint_that_is_met_inside_mpi():
    with debugging_job("openmpi", 1, SOURCE) as debug:
        debug.run_to(SOURCE, "total")
        debug("watch sum")
        [stop] = debug("continue")["groups"]
        assert (stop["reason"], stop["stack"][0]["function"]) == ("watchpoint", "MPI_Allreduce")


def test_a_dead_rank_is_reported_and_the_rest_go_on():
    Path("mpirun").write_text('#!/bin/sh\nfor rank in 0 1; do PMI_RANK=$rank PMI_SIZE=2 "$@" & done\nwait\n')
    os.chmod("mpirun", 0o755)
    with debugging("--", "./mpirun", mpi_program("mpich", "mpi_stuck.c")) as debug:
        pids = debug.pids()
        os.kill(pids["1"], signal.SIGKILL)
        wait_for(lambda: debug.by_ranks("status", "signal") == {"0": None, "1": "SIGKILL"})
        assert debug.by_ranks("next", "state") == {"0": "stopped", "1": "exited"}
    wait_for(lambda: status_of(pids["0"], "State") in (None, "Z"))


@each_mpi
def test_two_hosts(hosts, mpi):
    with debugging("--", *hosts.launcher(mpi), "-n", 4, mpi_program(mpi, SOURCE), prefix=hosts.prefix, env=hosts.env) as debug:
        debug.run_to(SOURCE, "own")
        assert debug.values("parity") == {"0,2": "0", "1,3": "1"}
        assert debug.by_ranks("continue", "exit_code") == {"0-3": 0}
    assert "total 29" in debug.output()


def test_a_lost_host_leaves_the_rest(hosts):
    Path("reach").write_text('#!/bin/sh\necho $$ >carrier\nexec ssh "$@"\n')
    os.chmod("reach", 0o755)
    with debugging("--remote-exec", "./reach", "--", *hosts.launcher("openmpi"), "-n", 4, mpi_program("openmpi", SOURCE),
                   prefix=hosts.prefix, env=hosts.env) as debug:
        debug.run_to(SOURCE, "parity")
        assert os.spawnvp(os.P_WAIT, "sh", [*hosts.prefix, "sh", "-c", "kill $(cat carrier)"]) == 0
        wait_for(lambda: debug.by_ranks("status", "state") == {"0-1": "stopped", "2-3": "lost"})
        assert debug.places("next") == {"0-1": in_main("own"), "2-3": "lost"}


@each_mpi
def test_under_slurm_from_a_login_node(slurm, mpi):
    login = [*slurm.prefix, "unshare", "--uts", "sh", "-c", 'hostname login && exec "$@"', "login"]
    with debugging("--", *slurm.srun(mpi), "-n", 2, mpi_program(mpi, SOURCE), prefix=login, env=slurm.env) as debug:
        debug.run_to(SOURCE, "own")
        assert debug.values("rank") == {"0": "0", "1": "1"}
        assert debug.by_ranks("continue", "exit_code") == {"0-1": 0}


def test_attaching_to_a_slurm_job_that_keeps_its_queues(slurm):
    wrappers = Path(ASSAY).parent.parent / "lib/assay/libassay-mpi.so"
    rank = ["env", "ASSAY_QUEUES=1", f"LD_PRELOAD={wrappers}", mpi_program("mpich", "mpi_stuck.c"), "lag"]
    with running(*slurm.prefix, *slurm.srun("mpich"), "-n", 2, *rank, env=slurm.env) as job:
        number = json.loads(assay("stacks", "--json", prefix=slurm.prefix).stdout)["jobs"][0]["slurm_job"]
        with debugging("--timeout", "0.1", "--job", number, prefix=slurm.prefix) as debug:
            debug("continue")
            wait_for(lambda: [row["call"] for row in debug("queues")["groups"][0]["operations"]] == ["MPI_Allreduce"])
        finish(job)
