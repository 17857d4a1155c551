"""Reaching the ranks through each launcher, and what is left when a job ends badly."""
import glob
import os
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

from cluster import ALONE, MPIS, need, need_alone
from harness import ASSAY, Report, assay, complaint, run
from jobs import calls, each_form, each_mpi, is_at, job, program, text, wait_for, words


def ranks_of(report):
    return [row["rank"] for row in report["mpi"]["by_rank"]]


def check_ring(report, size):
    assert report["complete"] and report["mpi"]["ranks"] == size and ranks_of(report) == list(range(size))
    assert next(row["calls"] for row in report["mpi"]["calls"] if row["name"] == "MPI_Sendrecv") == size * size
    assert {row["name"] for row in report["threads"] if row["role"] == "main"} == {"mpi_hello"}


@each_mpi
@each_form
@pytest.mark.parametrize("kind", ["profile", "count"])
def test_both_forms(mpi, form, kind):
    report = job(mpi, 3, program(mpi, "mpi_hello.c"), form=form, kind=kind)
    check_ring(report, 3)
    assert report["kind"] == kind and len(report.stdout.splitlines()) == 3 and report.summary.count("Saved job.assay") == 1
    assert kind == "profile" or report.function("main")["calls"] == 3


@each_form
@pytest.mark.parametrize("kind", ["profile", "count"])
def test_chosen_ranks(form, kind):
    report = job("openmpi", 4, program("openmpi", "mpi_hello.c"), form=form, kind=kind, options=["--ranks", "1,3"])
    assert report["complete"] and (report["mpi"]["ranks"], ranks_of(report)) == (4, [1, 3]) and len(report.stdout.splitlines()) == 4


@each_form
def test_ranks_that_are_not_chosen_get_the_stack_size_too(form):
    report = job("mpich", 2, "sh", "-c", "ulimit -s", form=form, options=["--ranks", "1", "--stack-size", "32M"])
    assert report.stdout.split() == ["32768"] * 2


@each_mpi
@pytest.mark.parametrize("kind", ["profile", "count"])
def test_a_script_that_launches_twice(mpi, kind):
    need_alone()
    launch = shlex.join([*MPIS[mpi].launcher, "-n", "2", str(program(mpi, "mpi_hello.c"))])
    assay(kind, "-o", "job.assay", "--", "sh", "-c", f"{launch} && {launch}; exit 3", prefix=ALONE, env=MPIS[mpi].env, status=3)
    report = Report("job.assay")
    assert next(row["calls"] for row in report["mpi"]["calls"] if row["name"] == "MPI_Sendrecv") == 8
    names = {row["name"] for row in report["threads"] if row["role"] == "main"}
    assert names - {os.path.basename(MPIS[mpi].launcher[0])[:15]} == {"sh", "mpi_hello"}  # it may be seen before it signs off
    assert any("several jobs" in note for note in report["notes"])


@each_mpi
@each_form
def test_default_names(mpi, form):
    need_alone()
    for _ in range(2):
        run([*ALONE, *words([*MPIS[mpi].launcher, "-n", "3"], [program(mpi, "mpi_hello.c")], form, options=())], env=MPIS[mpi].env)
    assert sorted(os.listdir()) == ["mpi_hello.profile.2.assay", "mpi_hello.profile.assay"]
    check_ring(Report("mpi_hello.profile.2.assay"), 3)


@each_mpi
def test_ranks_see_what_they_would_alone(mpi):
    need_alone()
    Path("show").write_text('#!/bin/sh\necho "$0" "$@" "$(cat)" "${LD_AUDIT-}${ASSAY_JOB-}${OMPI_MCA_orte_fork_agent-}"\nexit 5\n')
    os.chmod("show", 0o755)
    command = [*MPIS[mpi].launcher, "-n", "1", "./show" if mpi == "mpich" else "show", "a b", "c=d"]
    alone = run([*ALONE, *command], env=MPIS[mpi].env, input="typed", status=5).stdout
    assert assay("profile", "--", *command, prefix=ALONE, env=MPIS[mpi].env, input="typed", status=5).stdout.removeprefix("./") == \
        alone.removeprefix(f"{Path.cwd()}/").removeprefix("./")


def test_a_program_under_mpiruns_path():
    check_ring(job("openmpi", 2, "--path", program("openmpi", "mpi_hello.c").parent, "mpi_hello"), 2)


def test_a_rank_that_is_started_through_the_loader_runs():
    report = job("mpich", 2, "/lib64/ld-linux-x86-64.so.2", program("mpich", "mpi_hello.c"))
    assert len(report.stdout.splitlines()) == 2


def test_ranks_that_end_before_others_begin():
    for rank in range(3):
        assay("profile", "-o", "job.assay", "--", "true", env={"PMI_RANK": str(rank), "PMI_SIZE": "3", "PMI_KVSNAME": "one"})
        assert Report("job.assay")["mpi"].get("missing_ranks") == ["1-2", "2", None][rank]
    assert os.listdir() == ["job.assay"] and Report("job.assay")["complete"]


def test_a_rank_that_is_killed_while_it_gathers():
    with subprocess.Popen([ASSAY, "profile", "-o", "job.assay", "--", "true"], stderr=subprocess.PIPE,
                          env={**os.environ, "PMI_RANK": "0", "PMI_SIZE": "2"}) as process:
        wait_for(lambda: glob.glob("job.assay.ranks/*/merging") or Path("job.assay").exists())
        process.kill()
        process.communicate()
    assert os.listdir() == ["job.assay"] and ranks_of(Report("job.assay")) == [0]


@each_mpi
def test_two_programs_in_one_job(mpi):
    shutil.copy(program(mpi, "mpi_hello.c"), "other")
    report = job(mpi, 1, program(mpi, "mpi_hello.c"), ":", "-n", 2, "./other")
    assert report["complete"] and [Path(row["command"]).name for row in report["mpi"]["by_rank"]] == ["mpi_hello", "other", "other"]


def test_assay_on_some_ranks_only():
    hello = program("openmpi", "mpi_hello.c")
    report = job("openmpi", 1, hello, ":", "-n", 2, hello, form="after")
    assert not report["complete"] and report["mpi"]["missing_ranks"] == "1-2" and "ranks 1-2" in report.finding("missing-ranks")["text"]


def test_from_paths_with_spaces():
    installed = Path("my tools").resolve()
    shutil.copytree(Path(ASSAY).parent, installed / "bin")
    shutil.copytree(Path(ASSAY).parent.parent / "lib", installed / "lib", symlinks=True)
    need_alone()
    run([*ALONE, installed / "bin/assay", "profile", "-o", installed / "a job.assay", "--", *MPIS["openmpi"].launcher, "-n", 2,
         program("openmpi", "mpi_hello.c")], env=MPIS["openmpi"].env)
    check_ring(Report(installed / "a job.assay"), 2)


@each_mpi
@each_form
@pytest.mark.parametrize("mode", ["aborts", "crashes", "killed"])
def test_a_rank_that_ends_the_job(mpi, form, mode):
    need_alone()
    launcher = [*MPIS[mpi].launcher, "-n", "3"]
    env = {**MPIS[mpi].env, "OMPI_MCA_odls_base_sigkill_timeout": "0"}
    done = run([*ALONE, *words(launcher, [program(mpi), mode], form)], env=env, status=None)
    assert mpi == "mpich" or done.returncode == {"aborts": 7, "crashes": 139, "killed": 137}[mode]
    report = Report("job.assay")
    assert not report["complete"] and ranks_of(report) == [0, 1, 2] and "Incomplete" in text()
    assert calls(report)["MPI_Bcast"][0] == 21 and calls(report)["MPI_Barrier"][0] == 2
    assert report.line("mpi_jobs.c", "before")["self"]["cpu_s"] > 0.15
    if mode == "aborts":
        assert is_at(report.finding("mpi-abort"), "abort") and "by rank 1" in report.finding("mpi-abort")["text"]
    elif mode == "crashes":
        assert is_at(report.finding("crash"), "crash") and "Rank 1 crashed" in report.finding("crash")["text"]
    else:
        assert report["mpi"]["by_rank"][1]["state"] != "complete"


def test_an_error_handler_that_aborts():
    assert is_at(job("openmpi", 2, program("openmpi"), "fails", status=7).finding("mpi-abort"), "abort")


@each_mpi
@each_form
def test_srun(mpi, form, slurm):
    check_ring(job(mpi, 4, program(mpi, "mpi_hello.c"), form=form, prefix=slurm.prefix, launcher=slurm.srun(mpi), env=slurm.env), 4)


def submit(slurm, command, *options):
    Path("batch").write_text(f"#!/bin/sh\n{shlex.join(command)}\n")
    return run([*slurm.prefix, "sbatch", "--parsable", "-n", 2, "--output", "out", *options, "batch"], env=slurm.env).stdout.strip()


@pytest.mark.parametrize("mpi, uses_srun", [("openmpi", True), ("openmpi", False), ("mpich", False)])
def test_a_batch_script(mpi, uses_srun, slurm):
    submit(slurm, words(slurm.srun(mpi) if uses_srun else MPIS[mpi].launcher, [program(mpi, "mpi_hello.c")]))
    wait_for(lambda: Path("out").exists() and "Saved" in Path("out").read_text())
    check_ring(Report("job.assay"), 2)


@each_form
def test_the_schedulers_term_and_kill(form, slurm):
    number = submit(slurm, words(slurm.srun("openmpi"), [program("openmpi"), "hangs"], form))
    wait_for(Path("hanging").exists)
    run([*slurm.prefix, "scancel", number], env=slurm.env)
    wait_for(lambda: not run([*slurm.prefix, "squeue", "--noheader"], env=slurm.env).stdout)
    assay("merge", "job.assay")
    report = Report("job.assay")
    assert not report["complete"] and ranks_of(report) == [0, 1] and calls(report)["MPI_Bcast"][0] == 14
    assert not list(Path().glob("job.assay.*"))


@each_form
def test_merge_after_everything_is_killed(form):
    """Ending a PID namespace kills all of it at once, as a scheduler's control group does."""
    namespace = [*ALONE, "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    need(*namespace)
    command = words([*MPIS["openmpi"].launcher, "-n", "2"], [program("openmpi"), "hangs"], form)
    for name in "bin", "lib":
        shutil.copytree(Path(ASSAY).parent.parent / name, Path("installed", name), symlinks=True)
    command[command.index(ASSAY)] = "installed/bin/assay"
    with subprocess.Popen([*namespace, *command], env={**os.environ, **MPIS["openmpi"].env}) as process:
        try:
            wait_for(Path("hanging").exists)
            assert "still being recorded" in complaint(assay("merge", "job.assay", status=1))
        finally:
            process.kill()
    shutil.rmtree("installed")  # the merge cannot read the wrappers' symbols
    assert "Incomplete" in assay("merge").stderr
    report = Report("job.assay")
    assert [row["state"] for row in report["mpi"]["by_rank"]] == ["killed"] * 2 and calls(report)["MPI_Bcast"][0] == 14
    assert sorted(os.listdir()) == ["hanging", "job.assay"] and "finished already" in assay("merge", "job.assay").stderr


def test_merge_keeps_the_ranks_that_were_saved_before():
    namespace = ["unshare", *["--map-root-user"] * bool(os.geteuid()), "--pid", "--fork", "--kill-child", "--mount-proc"]
    need(*namespace)
    env = {"PMI_SIZE": "2", "PMI_KVSNAME": "one"}
    assay("profile", "-o", "job.assay", "--", "true", env={**env, "PMI_RANK": "0"})
    with subprocess.Popen([*namespace, ASSAY, "profile", "-o", "job.assay", "--", "sleep", "100"],
                          env={**os.environ, **env, "PMI_RANK": "1"}) as process:
        try:
            wait_for(lambda: any(os.path.getsize(path) > 100 for path in glob.glob("job.assay.ranks/*/*/*.live")))
        finally:
            process.kill()
    assay("merge", "job.assay")
    assert ranks_of(Report("job.assay")) == [0, 1]


@each_mpi
@each_form
def test_two_hosts(mpi, form, hosts):
    report = job(mpi, 4, program(mpi, "mpi_hello.c"), form=form, prefix=hosts.prefix, launcher=hosts.launcher(mpi), env=hosts.env)
    check_ring(report, 4)
    assert {row["name"]: row["ranks"] for row in report["mpi"]["hosts"]} == dict(zip(hosts.names, ["0-1", "2-3"]))
    assert report["wall_s"] < 120, "the hosts' own clocks are a day apart"


@each_form
def test_a_folder_that_one_host_cannot_reach(form, hosts):
    output = hosts.private / f"{form}.assay"
    command = words([*hosts.launcher("openmpi"), "-n", "4"], [program("openmpi", "mpi_hello.c")], form, options=("-o", output))
    done = run([*hosts.prefix, *command], env=hosts.env)
    assert len(done.stdout.splitlines()) == 4 and done.stderr.count(f"on {hosts.names[1]} run unrecorded") == 1
    run([*hosts.prefix, "cp", output, "job.assay"], env=hosts.env)
    assert Report("job.assay")["mpi"]["missing_ranks"] == "2-3" and "ranks 2-3: missing" in done.stderr


@each_form
def test_a_folder_that_fills_up(form):
    need_alone()
    need("unshare", "--mount", "--map-root-user")
    os.mkdir("small")
    command = words([*MPIS["openmpi"].launcher, "-n", "2"], [program("openmpi"), "timed"], form, options=("-o", "small/job.assay"))
    done = run([*ALONE, "unshare", "--mount", "sh", "-c", 'mount -t tmpfs -o size=32k none small && exec "$@"', "sh", *command],
               env={**MPIS["openmpi"].env, "TMPDIR": str(Path.cwd())}, status=125 if form == "before" else 0)
    assert len(done.stdout.splitlines()) == 2 and "No space left" in done.stderr and "ran out of space or quota" in done.stderr
    report = Report(next(Path().glob("assay-*.assay")))
    assert not report["complete"] and "no-room" in [row["state"] for row in report["mpi"]["by_rank"]]


def test_a_launcher_that_starts_nothing():
    need_alone()
    done = assay("profile", "-o", "job.assay", "--", *MPIS["openmpi"].launcher, "-n", "2", "./absent", prefix=ALONE, status=None)
    assert "No rank was recorded" in done.stderr and not Report("job.assay")["complete"]


def test_a_folder_of_the_users_is_left_alone():
    os.makedirs("job.assay.ranks/mine")
    Path("job.assay.ranks/mine/notes").write_text("kept")
    assay("profile", "-o", "job.assay", "--", "true")
    assert Path("job.assay.ranks/mine/notes").read_text() == "kept"


def test_64_ranks():
    check_ring(job("openmpi", 64, program("openmpi", "mpi_hello.c")), 64)
