"""Stacks are whole, through every kind of code and process."""
import shutil
from pathlib import Path

import pytest
from harness import Report, build, line_of, profile
from pytest import approx


def assert_whole(report):
    assert report["sampling"]["whole_stacks"] >= 0.99 * report["sampling"]["stacks"] > 0


@pytest.mark.parametrize("compiler, flags", [
    ("gcc", ()), ("gcc", ("-O0",)), ("gcc", ("-O3", "-fno-omit-frame-pointer")), ("clang", ()), ("gcc", ("-static",)),
    ("gcc", ("-static-pie",)), ("gcc", ("-no-pie",)), ("gcc", ("-fno-asynchronous-unwind-tables", "-fno-omit-frame-pointer")),
])
@pytest.mark.parametrize("mode", ["deep", "huge_frames", "in_handler"])
def test_awkward_stacks_reach_main(mode, compiler, flags):
    report = profile(build("shapes.c", *flags, compiler=compiler), mode, env={"SHAPE_SECONDS": "0.2"})
    assert_whole(report)
    bottom = report.function("bottom")["total"]["cpu_s"]
    assert bottom == approx(0.2, rel=0.2)
    assert bottom <= report.function(mode)["total"]["cpu_s"] <= report.function("main")["total"]["cpu_s"] <= report["totals"]["cpu_s"]


def test_the_middle_of_a_very_deep_stack_is_left_out():
    report = profile(build("shapes.c"), "very_deep")
    assert report.cpu_share(report.function("very_deep")) > 0.9 and report.function("[frames left out]")


def test_a_line_that_tail_calls_a_library_is_charged():
    assert f"shapes.c:{line_of('shapes.c', 'clear')}, in memset" in profile(build("shapes.c"), "tail_calls").summary


def test_forked_children():
    report = profile(build("shapes.c"), "forks")
    assert [report.function(name)["total"]["cpu_s"] for name in ("in_child", "bottom")] == approx([0.3, 0.3], rel=0.15)


@pytest.mark.parametrize("launcher, flags", [("", ()), ("exec", ()), ("env -i", ()), ("", ("-static",)), ("exec", ("-static",))])
def test_programs_under_a_script(launcher, flags):
    script = Path("job.sh")
    script.write_text(f"#!/bin/sh\nls / | sort >/dev/null\n{launcher} {build('shapes.c', *flags)} deep\n")
    script.chmod(0o755)
    assert profile("./job.sh").function("bottom")["total"]["cpu_s"] == approx(0.3, rel=0.15)


def test_libraries_that_come_and_go():
    for name in ("first", "second"):
        shutil.copy(build("plugin.c", "-shared", "-fPIC", f"-DWORK={name}_work"), name + ".so")
    report = profile(build("shapes.c", "-ldl"), "plugins")
    assert_whole(report)
    assert [report.function(name)["total"]["cpu_s"] for name in ("first_work", "second_work")] == approx([0.18, 0.18], rel=0.25)


def test_a_program_that_is_rebuilt_while_it_runs_keeps_its_names():
    shutil.copy(build("shapes.c"), "app")
    report = profile("sh", "-c", f"./app deep; rm app; cp {build('loops.c')} app")
    assert report.cpu_share(report.function("bottom")) > 0.8


OPENMP = pytest.mark.parametrize("compiler", ["gcc", "clang"])


def openmp(compiler, mode, **env):
    return profile(build("openmp.c", "-fopenmp", compiler=compiler), mode, env={"OMP_NUM_THREADS": "2", **env})


@OPENMP
def test_openmp_workers_appear_under_the_regions_caller(compiler):
    report = openmp(compiler, "even")
    workers = Report("run.assay", "--thread", "1")
    assert [workers.function(name)["total"]["compute_s"] for name in ("left", "right")] == approx([0.2, 0.4], rel=0.2)
    assert report.function("main")["total"]["compute_s"] == approx(1.2, rel=0.1)
    assert not report.finding("openmp-serial")


@OPENMP
@pytest.mark.parametrize("policy", ["active", "passive"])
def test_openmp_imbalance_is_a_wait_at_the_region(compiler, policy):
    report = openmp(compiler, "uneven", OMP_WAIT_POLICY=policy)
    cost = report.function("region")["total"]
    assert cost["compute_s"] == approx(0.63, rel=0.15)
    # On a busy machine, a thread that spins gives its CPU away.
    first = Report("run.assay", "--thread", "0").function("region")["total"]
    waiting_s, ready_s = first.get("openmp_spin_s", 0) + first.get("openmp_wait_s", 0), first.get("ready_s", 0)
    assert waiting_s + ready_s > 0.45 and not report.finding("lock-wait")
    if waiting_s > ready_s or policy == "passive":
        assert report.finding("openmp-wait")["function"] == "region"


@OPENMP
def test_openmp_serial_code_is_named(compiler):
    report = openmp(compiler, "serial", OMP_WAIT_POLICY="passive")
    assert report.finding("openmp-serial")["line"] == line_of("openmp.c", "serial")


def test_asking_for_the_threads_number_is_no_openmp_wait():
    assert not openmp("clang", "small_tasks").finding("openmp-wait")
