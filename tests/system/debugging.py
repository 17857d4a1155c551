"""Drives `assay debug` one command at a time."""
import contextlib
import json
import os
import select
import subprocess
import tempfile
from pathlib import Path

from cluster import ALONE, MPIS, need_alone
from harness import ASSAY, line_of, usual_limits
from jobs import wait_for
from running import mpi_program, places


class Debugger:
    def __init__(self, process, errors):
        self.process, self.errors = process, errors

    def send(self, command):
        self.process.stdin.write(command + "\n")
        self.process.stdin.flush()

    def reply(self):
        assert select.select([self.process.stdout], [], [], 60)[0], self.output()
        line = self.process.stdout.readline()
        assert line, self.output()
        return json.loads(line)

    def __call__(self, command):
        self.send(command)
        result = self.reply()
        assert result["command"] == command
        return result

    def by_ranks(self, command, key):
        return {group["ranks"]: group.get(key) for group in self(command)["groups"]}

    def values(self, expression):
        return self.by_ranks(f"print {expression}", "value")

    def pids(self):
        return {ranks: int(text.split()[1]) for ranks, text in self.by_ranks("info proc", "output").items()}

    def places(self, command):
        """Each group's innermost place in the program, or else its state."""
        return {group["ranks"]: (places(group.get("stack", [])) or [group["state"]])[0] for group in self(command)["groups"]}

    def run_to(self, source, mark):
        point = self(f"break {source}:{line_of(source, mark)}")["point"]
        assert {place[1] for place in self.places("continue").values()} == {line_of(source, mark)}
        self(f"delete {point}")

    def output(self):
        return Path(self.errors.name).read_text(errors="replace")

    def end(self, status=0):
        self.process.stdin.close()
        assert self.process.wait(timeout=60) == status, self.output()
        assert "Sanitizer" not in self.output() and "runtime error: " not in self.output().replace("Fortran runtime error", "")
        assert not list(Path().glob(".assay-debug-*"))


@contextlib.contextmanager
def debugging(*arguments, prefix=(), env=None, status=0):
    with tempfile.NamedTemporaryFile(dir=".", delete=False) as errors, subprocess.Popen(
            [*map(str, [*prefix, ASSAY, "debug", "--json", "--script", "-", *arguments])], stdin=subprocess.PIPE, stdout=subprocess.PIPE,
            stderr=errors, text=True, env={**os.environ, **(env or {})}, preexec_fn=usual_limits) as process:
        debugger = Debugger(process, errors)
        try:
            yield debugger
            debugger.end(status)
        except BaseException:
            process.send_signal(2)
            raise


def debugging_job(mpi, ranks, source, *arguments, options=(), flags=(), status=0):
    need_alone()
    return debugging(*options, "--", *MPIS[mpi].launcher, "-n", ranks, mpi_program(mpi, source, *flags), *arguments,
                     prefix=ALONE, env=MPIS[mpi].env, status=status)


def status_of(pid, key):
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        return next(line.split()[1] for line in Path(f"/proc/{pid}/status").read_text().splitlines() if line.startswith(key + ":"))


def wait_until_free(pid):
    wait_for(lambda: status_of(pid, "TracerPid") == "0" and status_of(pid, "State") in "RS")
