"""assay doctor. A kernel's settings are made up in a mount namespace of the test's own."""
import json
import os
import resource
import shutil
from pathlib import Path

import pytest

from cluster import need
from harness import PROGRAMS, assay, build, complaint, run
from jobs import each_mpi
from running import mpi_program, running, without_ptrace

APART = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() else [])]


def checks(*arguments, **more):
    return {row.get("host", "") + row["id"]: row for row in json.loads(assay("doctor", "--json", *arguments, **more).stdout)["checks"]}


def pretending(folder, files):
    """A prefix under which `folder` has only these files, and Assay has no right to trace others."""
    need(*APART)
    for name, text in files.items():
        Path("fake", name).parent.mkdir(parents=True, exist_ok=True)
        Path("fake", name).write_text(f"{text}\n")
    return [*APART, "sh", "-c", f'mount -n --bind fake {folder} && exec "$@"', "fake", "setpriv", "--bounding-set=-sys_ptrace"]


def test_every_fault_that_has_a_fix_gives_its_cost():
    found = checks(build("stuck.c"))
    assert {"yama", "selinux", "container", "perf-events", "counters", "guards", "stack", "gdb", "wrappers"} < set(found)
    assert all(("fix" in row) == ("security_cost" in row) and not (row["state"] == "ok" and "fix" in row) for row in found.values())
    assert [found[name]["state"] for name in ("gdb", "debug-info", "sources", "mpi")] == ["ok"] * 4


@pytest.mark.parametrize("scope, state, fix", [(0, "ok", None), (1, "limited", "ptrace_scope=0"), (2, "blocked", "ptrace_scope=0"), (3, "blocked", "reboot")])
def test_yama(scope, state, fix):
    found = checks(prefix=pretending("/proc/sys/kernel/", {"yama/ptrace_scope": scope}), status=int(state == "blocked"))["yama"]
    assert found["state"] == state and (not fix or fix in found["fix"])


def test_selinux():
    prefix = pretending("/sys/fs", {"selinux/enforce": 1, "selinux/booleans/deny_ptrace": "1 1"})
    assert "Fix: sudo setsebool deny_ptrace off\n         Cost to security: any" in assay("doctor", prefix=prefix, status=1).stdout


def test_a_sandbox_that_refuses_ptrace_gets_one_diagnosis():
    found = checks(prefix=without_ptrace(), status=1)["container"]
    with running(build("stuck.c"), "spin") as process:
        assert f"{found['text']}. Fix: {found['fix']}." in complaint(assay("stacks", process.pid, prefix=without_ptrace(), status=1))


@pytest.mark.parametrize("level, fix", [(2, "--cap-add=PERFMON"), (3, "perf_event_paranoid=2")])
def test_denied_perf_events(level, fix):
    found = checks(prefix=[*pretending("/proc/sys/kernel/", {"perf_event_paranoid": level}), build("deny_perf.c")])
    assert fix in found["perf-events"]["fix"] and found["counters"]["state"] == "limited"


def test_an_older_kernels_guards():
    found = checks(prefix=[*pretending("/proc/sys/vm/", {"max_map_count": 65530}), build("no_guard_marks.c")])["guards"]
    assert "65530" in found["text"] and "vm.max_map_count=" in found["fix"]


def test_a_small_stack():
    found = checks(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_STACK, (2 << 20, 16 << 20)))["stack"]
    assert "2048 KB" in found["text"] and "ulimit -s" in found["fix"]


def test_an_old_gdb():
    Path("old").write_text("#!/bin/sh\necho 'GNU gdb (GDB) Red Hat Enterprise Linux 8.2-20.el8'\n")
    os.chmod("old", 0o755)
    assert "version 8, too old" in checks("--gdb", "./old")["gdb"]["text"]
    assert "cannot be run" in checks("--gdb", "./absent")["gdb"]["text"]


def test_what_a_program_lacks():
    assert "-g" in checks(build("stuck.c", "-g0"))["debug-info"]["fix"]
    shutil.copy(PROGRAMS / "stuck.c", ".")
    run(["gcc", "-g", "-w", f"-I{PROGRAMS}", "-D_GNU_SOURCE", "stuck.c", "-o", "app"])
    os.mkdir("moved")
    os.rename("stuck.c", "moved/stuck.c")
    assert "stuck.c is missing; --source-dir" in checks(Path.cwd() / "app", cwd="/")["sources"]["text"]
    assert checks("--source-dir", "moved", "app")["sources"]["state"] == "ok"
    assert "script" in checks("moved/stuck.c", status=1)["debug-info"]["text"]
    assert "no program" in complaint(assay("doctor", "absent", status=2))


@each_mpi
def test_the_programs_mpi(mpi):
    assert {"openmpi": "of Open MPI", "mpich": "of the MPICH family"}[mpi] in checks(mpi_program(mpi, "mpi_stuck.c"))["mpi"]["text"]


def test_reaching_hosts(hosts):
    found = checks("--hosts", "first,second,typo", "--gdb", "absent", prefix=hosts.prefix, status=1)
    assert found["secondreach"]["state"] == "ok" and "cannot be run" in found["secondgdb"]["text"]
    assert "Could not resolve hostname typo" in found["typoreach"]["text"]
    Path("nodes").write_text("first\nsecond;reboot\n")
    assert "not a host's name" in checks("--node-list", "nodes", prefix=hosts.prefix, status=1)["node-list"]["text"]
