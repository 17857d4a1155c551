"""Builds the test programs, and runs Assay as a user would."""
import functools
import json
import os
import resource
import subprocess
from pathlib import Path

ASSAY = os.environ["TESTED_ASSAY"]
PROGRAMS = Path(__file__).resolve().parent.parent / "programs"
built_folder = None

# The ways in which a program can be sampled: what to add to the compiler's and to Assay's options.
WAYS = {
    "default": ((), ()),
    "tick": ((), ("--clock", "tick")),
    "user-tick": ((), ("--clock", "user-tick")),
    "static": (("-static",), ()),
}


@functools.cache
def build(source, *flags, compiler=None):
    compiler = compiler or {".c": "gcc", ".cpp": "g++", ".f90": "gfortran"}[Path(source).suffix]
    folder = built_folder / str(len(list(built_folder.iterdir())))
    folder.mkdir()
    program = folder / Path(source).stem
    subprocess.run([compiler, "-O2", "-g", "-D_GNU_SOURCE", "-pthread", "-w", PROGRAMS / source, "-o", program, *flags],
                   check=True, cwd=folder)
    return program


def line_of(source, mark):
    lines = (PROGRAMS / source).read_text().splitlines()
    return 1 + next(i for i, text in enumerate(lines) if text.endswith("LINE " + mark))


def usual_limits():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_STACK, (8 << 20, resource.getrlimit(resource.RLIMIT_STACK)[1]))


def run(command, status=0, env=None, **more):
    """A `status` of None stands for any failure."""
    more.setdefault("preexec_fn", usual_limits)
    done = subprocess.run([*map(str, command)], capture_output=True, text=True, errors="replace",
                          timeout=120, env={**os.environ, **(env or {})}, **more)
    assert done.returncode != 0 if status is None else done.returncode == status, done.stderr
    return done


def assay(*arguments, prefix=(), **more):
    return run([*prefix, ASSAY, *arguments], **more)


def start(*arguments):
    """Starts Assay in a process group of its own, on a program that prints a line when it is ready."""
    process = subprocess.Popen([ASSAY, *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.PIPE,
                               text=True, start_new_session=True)
    assert process.stdout.readline() == "ready\n"
    return process


class Report(dict):
    def __init__(self, path, *options):
        super().__init__(json.loads(assay("report", "--json", *options, path).stdout))

    def function(self, name):
        found = [row for row in self["functions"] if row["name"] == name]
        assert len(found) == 1, [row["name"] for row in self["functions"]]
        return found[0]

    def line(self, source, mark):
        number = line_of(source, mark)
        return next(row for row in self["lines"] if row["file"].endswith("/" + source) and row["line"] == number)

    def cpu_share(self, row, part="total"):
        return row[part]["cpu_s"] / self["totals"]["cpu_s"]

    def finding(self, name):
        return next((row for row in self["findings"] if row["id"] == name), None)


def profile(*command, options=(), **more):
    done = assay("profile", "-o", "run.assay", *options, "--", *command, **more)
    report = Report("run.assay")
    report.stdout, report.summary = done.stdout, done.stderr
    return report


def complaint(done):
    """The one line that a failure must consist of."""
    assert len(done.stderr.splitlines()) == 1 and done.stderr.startswith("assay: "), done.stderr
    return done.stderr
