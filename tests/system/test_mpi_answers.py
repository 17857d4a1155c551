"""What the report says of a job: shares, spreads, efficiencies and findings."""
import csv
import os
from pathlib import Path

import pytest

from cluster import need
from harness import Report, assay, complaint, profile
from jobs import calls, each_mpi, is_at, job, program, text

two_cpus = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")


@each_mpi
def test_times_agree_with_the_ranks_own_clocks(mpi):
    report = job(mpi, 2, program(mpi), "timed")
    own = {int(rank): (float(computing), float(waiting)) for rank, computing, waiting in map(str.split, report.stdout.splitlines())}
    for rank, (_, waiting) in own.items():
        alone = Report("job.assay", "--ranks", rank)
        assert next(row["time_s"] for row in alone["mpi"]["calls"] if row["name"] == "MPI_Allreduce") == pytest.approx(waiting, abs=0.02)
        assert alone["totals"]["mpi_s"] == pytest.approx(alone["mpi"]["total"]["time_s"], abs=0.08, rel=0.1)
    useful = [computing + 0.4 for computing, _ in own.values()]
    assert report["mpi"]["load_balance"] == pytest.approx(sum(useful) / 2 / max(useful), abs=0.06)
    assert report["mpi"]["parallel_efficiency"] == pytest.approx(report["mpi"]["load_balance"] * report["mpi"]["communication_efficiency"])
    assert sum(report["shares"].values()) == pytest.approx(1)
    assert 5 << 20 < report["mpi"]["by_rank"][1]["peak_resident_bytes"] < report["mpi"]["hosts"][0]["peak_resident_bytes"]

    # The sleep parts the two calls.
    steps = Report("job.assay", "--timeline")["timeline"]
    middle = max(row["end_s"] for row in steps if row["total"].get("sleep_s")) - 0.2
    early, late = calls(Report("job.assay", "--to", middle)), calls(Report("job.assay", "--from", middle))
    assert "MPI_Bcast" not in early and "MPI_Allreduce" not in late
    assert early["MPI_Allreduce"][0] == 2 and late["MPI_Bcast"][0] == 20
    assert any(row["mpi"]["over_ranks"].get("high") == "1" for row in steps)
    assert "calls/s" in text("--timeline")


def test_a_rank_that_waits_by_yielding_its_cpu():
    report = job("openmpi", 2, "taskset", "-c", min(os.sched_getaffinity(0)), program("openmpi"), "timed")
    exact_s = next(row["time_s"] for row in report["mpi"]["calls"] if row["name"] == "MPI_Allreduce")
    assert report.function("MPI_Allreduce")["total"]["mpi_s"] == pytest.approx(exact_s, rel=0.25)


@two_cpus
def test_small_messages():
    report = job("openmpi", 2, program("openmpi"), "small")
    planted = report.finding("small-messages")
    if planted or not report.finding("cpu-wait"):
        assert is_at(planted, "small") and "200,000 of them, of 8 B" in planted["text"]
    assert not job("openmpi", 2, program("openmpi"), "batched").finding("small-messages")


@pytest.mark.parametrize("ranks", [2, 4])
def test_imbalance_names_the_rank_and_its_line(ranks):
    report = job("openmpi", ranks, program("openmpi"), "uneven")
    planted = report.finding("imbalance")
    assert is_at(planted, "extra") and "rank 1 is late" in planted["text"] and "MPI_Barrier" in planted["text"]
    extra = report.line("mpi_jobs.c", "extra")["over_ranks"]
    assert (extra["min_s"], extra["high"]) == (0, "1") and extra["mean_s"] == pytest.approx(extra["max_s"] / ranks)
    assert report.function("usleep")["over_ranks"]["high"] == "1"
    assert report.line("mpi_jobs.c", "wait")["total"]["mpi_s"] > 0.1
    assert is_at(next(row for row in report["mpi"]["sites"] if row["name"] == "MPI_Barrier"), "wait")
    assert "high on rank 1" in report.summary and "high on rank 1" in text("--balance")


def test_imbalance_names_the_call_that_waits_and_not_the_longest():
    report = job("openmpi", 2, program("openmpi"), "uneven_after_a_sum")
    assert report["mpi"]["calls"][0]["name"] == "MPI_Allreduce" and "mostly in MPI_Barrier" in report.finding("imbalance")["text"]


def test_imbalance_is_seen_without_the_wrappers():
    report = job("openmpi", 2, "env", "LD_PRELOAD=", program("openmpi"), "uneven")
    assert any("sampled but not counted" in note for note in report["notes"])
    assert sum(row["useful_s"] for row in report["mpi"]["by_rank"]) < report["totals"]["time_s"] - 0.8 * report["totals"]["mpi_s"]
    assert is_at(report.finding("imbalance"), "extra")


@two_cpus
def test_imbalance_that_evens_out_and_none():
    report = job("openmpi", 2, program("openmpi"), "in_turn")
    assert report["mpi"]["load_balance"] > 0.85
    if not report.finding("cpu-wait"):
        assert is_at(report.finding("imbalance"), "extra") and "ranks 0-1 are late in turn" in report.finding("imbalance")["text"]
    clean = job("openmpi", 2, program("openmpi"), "even")
    assert not {row["id"] for row in clean["findings"]} & {"imbalance", "small-messages", "oversubscribed", "bad-pinning", "memory-limit"}
    assert clean["verdict"] == "compute-bound" and "The job is compute-bound" in clean.summary


@two_cpus
def test_serial_sections_and_the_views():
    report = job("openmpi", 1, program("openmpi"), "serial")
    assert is_at(report.finding("openmp-serial"), "serial") and report["shares"]["openmp_overhead"] > 0.1
    roles = {view: {row["role"] for row in Report("job.assay", "--view", view)["threads"]} for view in ("main", "openmp", "all")}
    assert roles == {"main": {"main"}, "openmp": {"main", "openmp"}, "all": {"main", "openmp", "thread"}}
    assert not job("openmpi", 1, program("openmpi"), "parallel", env={"OMP_WAIT_POLICY": "passive"}).finding("openmp-serial")


@two_cpus
def test_threads_pinned_to_one_cpu():
    cpu = str(min(os.sched_getaffinity(0)))
    report = job("openmpi", 1, "taskset", "-c", cpu, program("openmpi"), "parallel", env={"OMP_WAIT_POLICY": "passive"})
    assert f"2 busy threads, among them rank 0's, are pinned to CPU {cpu}" in report.finding("bad-pinning")["text"]
    assert not report.finding("oversubscribed")
    in_turn = job("openmpi", 2, "taskset", "-c", cpu, program("openmpi"), "relay")
    assert " 2 busy threads" in in_turn.finding("bad-pinning")["text"] and not in_turn.finding("oversubscribed")


@pytest.mark.skipif(os.cpu_count() > 32, reason="would take too many ranks")
def test_more_threads_than_cpus():
    report = job("openmpi", os.cpu_count(), program("openmpi"), "parallel", env={"OMP_WAIT_POLICY": "passive"})
    assert f"for {2 * os.cpu_count()} busy threads" in report.finding("oversubscribed")["text"]


def test_file_writes_are_io():
    report = job("openmpi", 2, program("openmpi"), "writing")
    assert report["verdict"] == "I/O-bound" and not report.finding("small-messages")


@pytest.mark.parametrize("used_mb, cache_mb, is_full", [(960, 10, True), (960, 500, False)])
def test_memory_limit(used_mb, cache_mb, is_full):
    """The job sees a made-up control group, in a mount namespace of its own."""
    need("unshare", "--mount", "--map-root-user")
    for folder, names, prefix in (("groups", ("memory.max", "memory.current"), ""),
                                  ("groups/memory", ("memory.limit_in_bytes", "memory.usage_in_bytes"), "total_")):
        os.mkdir(folder)
        Path(folder, names[0]).write_text(f"{1000 << 20}\n")
        Path(folder, names[1]).write_text(f"{used_mb << 20}\n")
        Path(folder, "memory.stat").write_text(f"anon 5\n{prefix}inactive_file {cache_mb << 20}\n{prefix}active_file 0\n")
    report = job("openmpi", 2, program("openmpi", "mpi_hello.c"),
                 prefix=["unshare", "--mount", "sh", "-c", 'mount --bind groups /sys/fs/cgroup && exec "$@"', "sh"])
    assert report["mpi"]["hosts"][0]["memory_used_bytes"] == (used_mb - cache_mb) << 20
    assert ("950 MB of 1000 MB" in (report.finding("memory-limit") or {"text": ""})["text"]) == is_full


def test_csv_has_the_summary_and_keeps_text_as_text():
    os.symlink(program("openmpi"), '=1+2,"x"')
    report = job("openmpi", 2, './=1+2,"x"', "even", form="after", env={"PATH": ".:" + os.environ["PATH"]})
    rows = dict(csv.reader(text("--csv").splitlines()))
    assert (rows["verdict"], rows["advice"], rows["mpi.ranks"]) == (report["verdict"], report["advice"], "2")
    assert float(rows["shares.mpi"]) == pytest.approx(report["shares"]["mpi"]) and rows["command"] == report["command"]
    os.symlink("/bin/true", "=evil")
    assay("profile", "-o", "job.assay", "--", "=evil", env={"PATH": "."})
    assert dict(csv.reader(text("--csv").splitlines()))["command"] == "'=evil"


def test_options_that_do_not_apply():
    profile("true")
    assert "not of an MPI job" in complaint(assay("report", "--mpi", "run.assay", status=1))
    assert "not of an MPI job" in complaint(assay("report", "--ranks", "0", "run.assay", status=1))
    for bad in ("3-1", "a", "1;2", ""):
        assert "0-3,7" in complaint(assay("profile", "--ranks", bad, "--", "true", status=125))


def test_without_samples_there_are_no_shares():
    summary = job("openmpi", 2, program("openmpi", "mpi_hello.c"), options=["--start-after", "60"]).summary
    assert "0 samples" in summary and "%" not in summary


def test_a_count_does_not_advise_against_starting_mpi():
    finding = job("openmpi", 2, program("openmpi", "mpi_hello.c"), kind="count").finding("library-call")
    assert "MPI_Init" in finding["text"] and "fixed cost" in finding["text"]
