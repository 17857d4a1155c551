"""Programs and jobs that run while a test looks at them."""
import contextlib
import os
import shutil
import signal
import subprocess
import uuid
from pathlib import Path

from cluster import ALONE, MPIS, need_alone
from harness import build, line_of, usual_limits


def mpi_program(mpi, source, *flags):
    return build(source, "-O0", *flags, compiler={".c": MPIS[mpi].cc, ".F90": MPIS[mpi].fortran}[Path(source).suffix])


def renamed(program):
    """A copy with a name that no other process has."""
    return Path(shutil.copy(program, Path.cwd() / ("p" + uuid.uuid4().hex[:12])))


@contextlib.contextmanager
def running(*command, env=None):
    """A command that prints a line when it is ready. If it still runs at the end, its process group is told to end."""
    with subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE, stdin=subprocess.DEVNULL, text=True, start_new_session=True,
                          env={**os.environ, **(env or {})}, preexec_fn=usual_limits) as process:
        try:
            process.first_line = process.stdout.readline()
            assert process.first_line.startswith("ready")
            yield process
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
                os.killpg(process.pid, signal.SIGCONT)
                process.communicate(timeout=60)


def running_job(mpi, ranks, *command, env=None):
    need_alone()
    return running(*ALONE, *MPIS[mpi].launcher, "-n", ranks, *command, env={**MPIS[mpi].env, **(env or {})})


def finish(process):
    """Lets a program that waits for the file go on to its end."""
    Path("done").touch()
    assert process.communicate(timeout=60)[0].endswith("done\n") and process.returncode == 0


def places(stack):
    """The function and line of each frame that is the program's."""
    return [(frame["function"], frame["line"]) for frame in stack if "line" in frame and not frame.get("is_system")]


def at(function, source, mark):
    return function, line_of(source, mark)


def without_ptrace():
    """A prefix for a sandbox that refuses ptrace, as a container may. LeakSanitizer cannot work in it."""
    return ["env", "LSAN_OPTIONS=detect_leaks=0", build("deny_perf.c", "-DCALL=SYS_ptrace", "-DVERDICT=SECCOMP_RET_ERRNO|1")]
