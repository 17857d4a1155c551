"""Every command of an installed Assay, for an ordinary user.

With INSTALLED_PREFIX, this tests what is installed there, in each of the WAYS. Without it, this lays the build out as the tarball
does, and tests that with all the obstacles at once.
"""
import contextlib
import filecmp
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from cluster import ALONE, MPIS, need_alone
from harness import ASSAY, PROGRAMS, build, line_of, run
from jobs import is_at, wait_for
from machines import MACHINE
from running import places

SOURCE = "installed.c"
CHECKOUT = PROGRAMS.parents[1]
PREFIX = os.environ.get("INSTALLED_PREFIX")
WAYS = ["plain", "space", "link", "denied", "modules"] * bool(PREFIX) + ["space+home+link+denied+modules"]
NOBODY = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] * (os.geteuid() == 0)
TOUCHES = (8 << 20) // 64
each_mpi = pytest.mark.parametrize("mpi", [name for name in MPIS if shutil.which(MPIS[name].cc)] if PREFIX else ["openmpi"])
only_whole = pytest.mark.skipif(not PREFIX, reason="`make test-packages` runs it")

# A module system's library, which ends any process of Assay's that loads it.
TRAP = """#include <errno.h>
#include <string.h>
#include <unistd.h>
__attribute__((constructor)) static void trap(void) { if (!strcmp(program_invocation_short_name, "assay")) _exit(98); }
"""


@contextlib.contextmanager
def open_folder():
    """pytest's own folders are closed to other users."""
    with tempfile.TemporaryDirectory(prefix="installed-") as name:
        os.chmod(name, 0o777)
        yield Path(name)


@pytest.fixture(scope="module")
def shelf():
    with open_folder() as folder:
        yield folder
    for link in Path(f"/tmp/assay-{65534 if NOBODY else os.geteuid()}").glob("*"):
        if link.is_symlink() and folder in link.readlink().parents:
            link.unlink()


@pytest.fixture(scope="module")
def prefix(shelf, pytestconfig):
    if not PREFIX:
        if pytestconfig.getoption("--brief"):
            pytest.skip("the tarball is made without sanitizers")
        if not shutil.which("dpkg-query"):
            pytest.skip("the tarball is made on Debian or Ubuntu")
        run([CHECKOUT / "scripts/package", Path(ASSAY).parents[1], shelf / "tree"])
    return Path(PREFIX or shelf / "tree")


class User:
    def __init__(self, prefix, shelf, way):
        self.prefix, self.shelf, self.folder = prefix, shelf, shelf / way
        self.folder.mkdir()
        self.is_portable = (prefix / "lib/assay/runtime").exists()
        self.tree, self.before = prefix, [*NOBODY]
        self.env = {"HOME": str(self.folder / ("my home" if "home" in way else "home")), "XDG_CACHE_HOME": ""}
        Path(self.env["HOME"]).mkdir()
        os.chmod(self.env["HOME"], 0o777)
        if "space" in way:
            self.tree = self.folder / "my tools"
            shutil.copytree(prefix / "lib/assay", self.tree / "lib/assay", symlinks=True)
            (self.tree / "bin").mkdir()
            shutil.copy(prefix / "bin/assay", self.tree / "bin")
        self.path = self.tree / "bin/assay"
        if "link" in way:
            self.path = self.folder / "assay"
            self.path.symlink_to(self.tree / "bin/assay")
        if "denied" in way:
            self.before.append(self.program("deny_perf.c"))
        if "modules" in way:
            self.modules_load()

    def modules_load(self):
        """Only the tarball is proof against libraries of the same names as its own."""
        modules = self.folder / "modules"
        modules.mkdir()
        run(["gcc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-xc", "-", "-o", modules / "trap.so"], input=TRAP if self.is_portable else "")
        for library in self.prefix.glob("lib/assay/runtime/libZydis*"):
            (modules / library.name).write_text("not a library")
        self.env.update(LD_LIBRARY_PATH=f"{modules}::/absent", LD_PRELOAD=str(modules / "trap.so"))

    def program(self, source=SOURCE, *flags, mpi=None):
        built = build(source, "-O1", f"-I{self.prefix}/include", *flags, *["-DWITH_MPI"] * bool(mpi), compiler=mpi and MPIS[mpi].cc)
        copy = self.shelf / f"{built.stem}{built.parent.name}"
        return copy if copy.exists() else Path(shutil.copy(built, copy))

    def run(self, *command, env=None, alone=False, **more):
        return run([*ALONE * alone, *self.before, *command], env={**self.env, **(env or {})}, **more)

    def assay(self, *arguments, **more):
        return self.run(self.path, *arguments, **more)

    def json(self, command, *arguments, **more):
        return json.loads(self.assay(command, "--json", *arguments, **more).stdout)

    def record(self, kind, *arguments, **more):
        done = self.assay(kind, "-o", "run.assay", *arguments, **more)
        assert "ld.so" not in done.stderr
        assert os.stat("run.assay").st_uid != 0
        return self.json("report", "run.assay")

    @contextlib.contextmanager
    def resting(self, *command):
        with subprocess.Popen([*map(str, [*self.before, *command, self.program(), "rest"])], env={**os.environ, **self.env}, text=True,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline() == "ready\n"
            yield process


@pytest.fixture(scope="module", params=WAYS)
def user(prefix, shelf, request):
    return User(prefix, shelf, request.param)


@pytest.fixture(autouse=True)
def in_open_folder(in_own_folder, monkeypatch):
    with open_folder() as folder:
        monkeypatch.chdir(folder)
        yield


def as_grandchild(*command):
    return ["sh", "-c", 'cd / && env "$@"; exit', "sh", *command]


def hottest(report, metric):
    return max(report["lines"], key=lambda row: row["total"].get(metric, 0) * (row["function"] in ("spin", "touch")))


def calls_of(report, name):
    return next(row["calls"] for row in report["functions"] if row["name"] == name)


def job(mpi, *command):
    need_alone()
    return [*MPIS[mpi].launcher, "-n", "2", *command]


def script(name, text):
    Path(name).write_text("#!/bin/sh\n" + text)
    os.chmod(name, 0o755)
    return Path(name).resolve()


def test_the_files_beside_the_program(prefix):
    for name in "include/assay.h", "include/assay.f90":
        assert filecmp.cmp(CHECKOUT / name, prefix / name, shallow=False)
    for name in "README.md", "docs/install.md", "examples/two_sum.cpp":
        assert filecmp.cmp(CHECKOUT / name, prefix / "share/doc/assay" / name, shallow=False)
    for pattern in "man/man1/assay.1*", "bash-completion/completions/assay", "zsh/*/_assay", "fish/vendor_completions.d/assay.fish":
        assert list(prefix.glob("share/" + pattern)), pattern
    assert "MIT License" in (prefix / "share/doc/assay/LICENSE").read_text()
    assert f"## {run([prefix / 'bin/assay', '--version']).stdout.split()[1]}\n" in (CHECKOUT / "CHANGELOG.md").read_text()


def test_the_tarball_loads_its_own_libraries_and_has_their_licences(prefix):
    runtime = prefix / "lib/assay/runtime"
    if not runtime.exists():
        pytest.skip("this is not the tarball")
    for library in runtime.glob("lib*"):
        Path(library.name).write_text("not a library")
    hostile = {"LD_LIBRARY_PATH": os.getcwd(), "LD_PRELOAD": "./libz.so.1", "LD_AUDIT": "./libz.so.1", "LD_DEBUG": "all"}
    done = run([prefix / "bin/assay", "--version"], env=hostile)
    assert done.stdout.startswith("assay ") and not done.stderr
    maps = run([prefix / "bin/assay", "count", "-q", "--", "sh", "-c", "cat /proc/$PPID/maps"]).stdout
    loaded = {Path(line.split(None, 5)[5]) for line in maps.splitlines() if " r-xp " in line and ".so" in line}
    assert runtime / "libc.so.6" in loaded and {path.parent for path in loaded} == {runtime}
    licences = prefix / "share/doc/assay/licences"
    for name in "libc6", "libglib2*", "libzydis*", "libdw1*", "libpfm4", "libiberty-dev", "common-licenses/LGPL-2.1":
        assert "Copyright" in next(licences.glob(name)).read_text()


def test_profile_report_html_export(user):
    report = user.record("profile", "--", *as_grandchild(user.program(), "spin"))
    line = hottest(report, "cpu_s")
    assert report["complete"] and is_at(line, "spin", SOURCE) and line["total"]["cpu_s"] > 0.1
    assert "spin" in user.assay("report", "--tree").stdout
    user.assay("html", "-o", "run.html")
    assert "<script" in Path("run.html").read_text() and os.path.getsize("run.html") > 20000
    user.assay("export", "--format", "folded", "-o", "run.folded")
    assert ";modes_run;spin" in Path("run.folded").read_text()


def test_count_diff_valgrind(user):
    report = user.record("count", "--", *as_grandchild(user.program(), "walk"))
    assert calls_of(report, "touch") == TOUCHES
    user.assay("count", "-o", "less.assay", "--", "true")
    assert "touch" in user.assay("diff", "--fail-above", "10", "less.assay", "run.assay", status=3).stdout
    for name in [user.path, "valgrind"], ["valgrind"]:
        user.run(*name, "--tool=callgrind", f"--callgrind-out-file={len(name)}.out", user.program(), "walk",
                 env={"PATH": f"{user.tree}/lib/assay/bin:{os.environ['PATH']}"})
        text = Path(f"{len(name)}.out").read_text()
        assert "creator: assay" in text and f"calls={TOUCHES} " in text


def test_memory(user):
    Path("machine.json").write_text(json.dumps(MACHINE))
    report = user.record("memory", "--machine", "machine.json", "--", user.program(), "walk")
    line = hottest(report, "l1_misses")
    assert is_at(line, "touch", SOURCE) and line["self"]["l1_misses"] == pytest.approx(TOUCHES, rel=0.1)
    assert report["objects"][0]["name"] == "table"


@only_whole
def test_machine(user):
    levels = user.json("machine")["levels"]
    assert (levels[0]["name"], levels[-1]["name"]) == ("L1", "RAM") and levels[0]["latency_ns"] < levels[-1]["latency_ns"]


def test_stat(user):
    assert user.json("stat", "--", user.program(), "walk")["events"]["page-faults"] >= 4
    assert user.json("stat", "--from", "-", input="3,000 cycles\n1,500 instructions\n")["cpi"] == 2


def test_heap(user):
    (error,) = user.record("heap", "--paused", "--", *as_grandchild(user.program(), "overrun"), status=1)["errors"]
    assert error["kind"] == "overrun" and ("overrun", line_of(SOURCE, "allocate")) in places(error["allocated_at"])


def test_a_child_that_outlives_the_run(user):
    os.mkfifo("gate")
    os.chmod("gate", 0o666)
    user.assay("profile", "--", "sh", "-c", "(read line <gate; exec sh -c 'echo late') >late 2>&1 &")
    Path("gate").write_text("\n")
    wait_for(lambda: "late" in Path("late").read_text())
    assert Path("late").read_text() == "late\n"


def test_stacks(user):
    with user.resting() as process:
        wait_for(lambda: ("rest", line_of(SOURCE, "rest")) in places(user.json("stacks", process.pid)["groups"][0]["stack"]))


def test_merge(user):
    """A copy of a spool is what a killed recording leaves."""
    def has_samples():
        os.chmod(shutil.copy("run.assay.spool", "killed.assay.spool"), 0o666)
        return any(row["name"] == "spin" for row in user.json("report", "killed.assay.spool")["functions"])

    with user.resting(user.path, "profile", "-o", "run.assay", "--"):
        wait_for(has_samples)
    user.assay("merge", "killed.assay")
    report = user.json("report", "killed.assay")
    assert not report["complete"] and is_at(hottest(report, "cpu_s"), "spin", SOURCE)


def debugged(user, commands, *arguments, **more):
    done = user.assay("debug", "--json", "--script", "-", *arguments, input="\n".join(commands) + "\n", **more)
    return [json.loads(line)["groups"] for line in done.stdout.splitlines() if line.startswith("{")]


def test_debug(user):
    stop, *_ = debugged(user, ["continue", "quit"], "--heap", "high", "--", user.program(), "overrun")
    assert "24-byte block" in json.dumps(stop) and places(stop[0]["stack"])[0][0] == "overrun"


def test_doctor(user):
    checks = {row["id"]: row["state"] for row in user.json("doctor", user.program())["checks"]}
    assert checks["gdb"] == checks["wrappers"] == checks["debug-info"] == "ok"


@each_mpi
def test_a_job(user, mpi):
    program, more = user.program(mpi=mpi), {"alone": True, "env": MPIS[mpi].env}
    report = user.record("profile", "--", *job(mpi, *as_grandchild(program, "spin")), **more)
    assert report["mpi"]["ranks"] == 2 and {row["name"]: row["calls"] for row in report["mpi"]["calls"]}["MPI_Barrier"] == 2
    assert is_at(hottest(report, "cpu_s"), "spin", SOURCE)
    _, _, values, _ = debugged(user, ["break walk", "continue", "print rank", "quit"], "--", *job(mpi, program, "walk"), **more)
    assert {group["ranks"]: group["value"] for group in values} == {"0": "0", "1": "1"}


@only_whole
@each_mpi
def test_a_job_counted_and_checked(user, mpi):
    program, more = user.program(mpi=mpi), {"alone": True, "env": MPIS[mpi].env}
    user.run(*job(mpi, user.path, "count", "-o", "after.assay", "--", program, "walk"), **more)
    assert calls_of(user.json("report", "after.assay"), "touch") == 2 * TOUCHES
    report = user.record("heap", "--", *job(mpi, program, "overrun"), status=1, **more)
    assert [error["ranks"] for error in report["errors"] if (error["kind"], error["bytes"]) == ("overrun", 24)] == ["0-1"]


def environment_of(text):
    return dict(entry.split("=", 1) for entry in text.split("\0")[:-1])


@pytest.mark.parametrize("kind", ["profile", "count", "heap", "stat"])
def test_the_programs_environment(user, kind):
    alone = environment_of(user.run("env", "-0").stdout)
    seen = environment_of(user.assay(kind, "-q", "--", "env", "-0").stdout)
    if kind in ("profile", "heap"):
        assert seen.pop("LD_PRELOAD").rpartition(":")[0] == alone.pop("LD_PRELOAD", "") and seen.pop("ASSAY_POOL")
    assert seen == alone


@each_mpi
def test_the_helpers_environment(user, mpi):
    """The made-up ssh starts the agent on this host."""
    keep = 'cat /proc/$$/environ >"$0.environment"\n'
    helpers = [script("gdb", keep + f'exec {shutil.which("gdb")} "$@"'), script("mpicc", keep + f'exec {MPIS[mpi].cc} "$@"'),
               script("ssh", keep + 'for last; do :; done; exec sh -c "$last"')]
    env = {**MPIS[mpi].env, "PATH": f"{os.getcwd()}:{os.environ['PATH']}", "XDG_CACHE_HOME": os.getcwd()}
    checks = user.json("doctor", "--hosts", "other.invalid", env=env, alone=True)["checks"]
    assert [row["state"] for row in checks if row["id"] == "reach"] == ["ok"]
    debugged(user, ["quit"], "--", user.program(), "walk", env=env)
    report = user.record("profile", "--wrapper-compile", "--", *job(mpi, user.program(mpi=mpi), "walk"), env=env, alone=True)
    assert report["mpi"]["ranks"] == 2
    for helper in helpers:
        seen = environment_of(Path(f"{helper}.environment").read_text())
        assert {name: text for name, text in seen.items() if name.startswith("LD_")} == \
            {name: text for name, text in {**os.environ, **user.env}.items() if name.startswith("LD_")}, helper
