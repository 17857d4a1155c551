"""The figures of `assay stacks` and `assay debug`, at 64 ranks of Open MPI."""
import contextlib
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

from common import ASSAY, BUILD, ROOT, run, timed
from jobs import ALONE, OPEN_MPI

RANKS = 64
LAUNCHER = [*OPEN_MPI, "--bind-to", "none", "--mca", "mpi_yield_when_idle", "1", "-n", str(RANKS)]
GDB = ["gdb", "-nx", "-batch", "-iex", "set debuginfod enabled off"]
SOURCE = ROOT / "bench/waiting.c"
MODES = ("sleep", "yield")


def program() -> str:
    run("mpicc.openmpi", "-O0", "-g", "-D_GNU_SOURCE", str(SOURCE), "-o", "waiting")
    Path("done").unlink(missing_ok=True)
    return "./waiting"


@contextlib.contextmanager
def job(mode: str) -> Iterator[tuple[str, IO[str]]]:
    """The launcher's process id, and the job's output."""
    with subprocess.Popen([*ALONE, *LAUNCHER, program(), mode], stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True) as process:
        assert process.stdout and process.stdout.readline() == "ready\n"
        try:
            yield str(process.pid), process.stdout
        finally:
            Path("done").touch()
            process.communicate()


def ranks_of(launcher: str) -> list[str]:
    pids = [str(row["pid"]) for row in json.loads(run(ASSAY, "stacks", "--json", launcher))["processes"]]
    assert len(pids) == RANKS
    return pids


def for_each(pids: list[str], look: Callable[[str], str], at_once: int) -> tuple[float, list[str]]:
    start = time.monotonic()
    with ThreadPoolExecutor(at_once) as pool:
        outputs = list(pool.map(look, pids))
    return time.monotonic() - start, outputs


def best_for_each(pids: list[str], look: Callable[[str], str], mode: str) -> tuple[float, list[str]]:
    """Ranks that yield still take the CPUs in turn, so a peer does better with many of its own at once."""
    return min(for_each(pids, look, at_once) for at_once in ((2,) if mode == "sleep" else (2, 16)))


def stacks() -> None:
    for mode in MODES:
        with job(mode) as (launcher, _):
            pids = ranks_of(launcher)
            ours = statistics.median(timed(ASSAY, "stacks", launcher) for _ in range(9))
            elfutils, seen = best_for_each(pids, lambda pid: run("env", "-u", "DEBUGINFOD_URLS", "eu-stack", "-s", "-p", pid), mode)
            gdb, traced = best_for_each(pids, lambda pid: run(*GDB, "-p", pid, "-ex", "thread apply all backtrace"), mode)
            assert all("waiting.c" in text for text in seen + traced)
        print(f"Stacks of {RANKS} ranks that {mode}: {ours:.3f} s; eu-stack {elfutils:.2f} s ({elfutils / ours:.0f}x); GDB {gdb:.1f} s ({gdb / ours:.0f}x)")


def stacks_pause() -> None:
    for looks in 0, 10:
        with job("pauses") as (launcher, output):
            time.sleep(0.5 if looks else 3)
            for _ in range(looks):
                ranks_of(launcher)
            Path("done").touch()
            pauses = sorted(float(line) * 1000 for line in output)
        print(f"A rank's longest pause, by its own clocks, over {looks} looks: median {statistics.median(pauses):.2f} ms, worst {pauses[-1]:.2f} ms")


def status(pid: str, key: str) -> str:
    return next(line.split()[1] for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(key + ":"))


@contextlib.contextmanager
def debugger(*arguments: str) -> Iterator[tuple[Callable[[str], Any], str]]:
    with subprocess.Popen([*ALONE, ASSAY, "debug", "--json", "--script", "-", *arguments], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                          stderr=subprocess.DEVNULL, text=True) as process:
        def ask(command: str) -> Any:
            assert process.stdin and process.stdout
            print(command, file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())["groups"]
        yield ask, str(process.pid)


def debug_attach() -> None:
    for mode in MODES:
        with job(mode) as (launcher, _):
            pids = ranks_of(launcher)
            times = []
            for _round in range(3):
                start = time.monotonic()
                with debugger("--attach", launcher) as (ask, front):
                    assert all("stack" in group for group in ask("where"))
                    times.append(time.monotonic() - start)
                    gdb = status(pids[0], "TracerPid")
                    ours_mb = sum(int(status(pid, "VmHWM")) for pid in (front, gdb, status(gdb, "PPid"))) // 1024
            theirs, outputs = best_for_each(pids, lambda pid: run(*GDB, "-p", pid, "-ex", "backtrace", "-ex", "shell grep VmHWM /proc/$PPID/status"), mode)
        ours, theirs_mb = statistics.median(times), sum(int(text.split("VmHWM:")[1].split()[0]) for text in outputs) // 1024
        print(f"Attached to {RANKS} ranks that {mode}: {ours:.2f} s, {ours_mb} MB; "
              f"one GDB each {theirs:.1f} s ({theirs / ours:.1f}x), {theirs_mb} MB ({theirs_mb / ours_mb:.0f}x)")


def debug_step() -> None:
    line = 1 + next(i for i, text in enumerate(SOURCE.read_text().splitlines()) if text.endswith("LINE steps"))
    start = time.monotonic()
    with debugger("--", *LAUNCHER, program()) as (ask, _):
        ask(f"break waiting.c:{line}")
        ready = time.monotonic()
        assert [group["reason"] for group in ask("continue")] == ["breakpoint"]
        print(f"{RANKS} ranks under the debugger: at main in {ready - start:.1f} s, through MPI_Init in {time.monotonic() - ready:.1f} s")
        ask("delete")
        times = []
        for _round in range(20):
            start = time.monotonic()
            assert [group["reason"] for group in ask("next")] == ["step"] and len(ask("print rank")) == RANKS
            times.append(time.monotonic() - start)
    print(f"next and print on all: median {statistics.median(times):.3f} s, worst {max(times):.3f} s")


def debug_merge() -> None:
    with job("sleep") as (launcher, _):
        real = run(ASSAY, "stacks", "--json", "--whole", launcher)
    for per_host, distinct in (64, 8), (1, 8), (64, 4096):
        where, values = subprocess.run([str(BUILD / "tests/merge_replies"), str(per_host), str(distinct)], input=real, text=True,
                                       capture_output=True, check=True).stdout.split()
        print(f"Merging 4,096 ranks, {per_host} a host, {distinct} answers: stacks of {len(json.loads(real)['groups'][0]['stack'])} frames "
              f"{where} ms, values {values} ms")
