"""The events that a profile samples besides time, and CPI."""
from pathlib import Path

from counters import ICE_LAKE, need_perf_events, opened, processor
from harness import Report, assay, build, complaint, profile
from pytest import approx


def test_an_event_lands_on_its_line_and_callers():
    need_perf_events()
    report = profile(build("events.c"), options=["-e", "page-faults,task-clock"])
    assert report.line("events.c", "fault")["self"]["page-faults"] == approx(int(report.stdout), rel=0.1)
    faults = {name: report.function(name)["total"].get("page-faults", 0) for name in ("briefly", "at_length", "compute")}
    assert faults["at_length"] > 1.5 * faults["briefly"] > 100 * faults["compute"]
    assert report.function("compute")["self"]["task-clock"] == approx(0.6e9, rel=0.3)
    assert "page-faults" in report.summary and "cpi" not in report["totals"]
    assert f"{report.function('touch')['self']['page-faults']:,}" in assay("report", "--functions", "run.assay").stdout


def test_with_counters_functions_have_their_cpi():
    report = profile(build("events.c"), **processor(ICE_LAKE))
    assert opened()[:2] == [(0, 0, 0, 0), (0, 1, 0, 1)]
    touch = report.function("touch")["self"]
    assert touch["retired_instructions"] == approx(int(report.stdout), rel=0.1)
    assert touch["cpi"] == approx(touch["compute_s"] * 1e9 / int(report.stdout), rel=0.35)
    assert f"{touch['cpi']:.2f} in touch" in report.summary and "cpi" not in report.function("main")["self"]
    assert f"{touch['cpi']:.2f}  touch" in assay("report", "--functions", "run.assay").stdout


def test_the_counters_can_be_left_to_the_program():
    report = profile(build("shapes.c"), "deep", options=["-e", "none"], **processor(ICE_LAKE))
    assert not Path("opened").exists() and "cycles" not in report["totals"]


def test_it_says_why_an_event_is_missing():
    need_perf_events()
    assert "refused" in profile(build("shapes.c"), "deep", options=["-e", "software/config=99/"],
                                **processor({"software": {"type": "1", "format/config": "config:0-63"}}))["notes"][0]
    assert "from outside" in profile(build("shapes.c", "-static"), "deep", options=["-e", "faults"]).summary
    for events, cause in (("bogus", "no event"), ("cs,cs", "twice"), ("cs:k", "user code"), ("cs,faults,cycles,branches,instructions", "at most")):
        assert cause in complaint(assay("profile", "-e", events, "--", "true", status=125))
    assert [path.name for path in Path().glob("*.assay*")] == ["run.assay"]


def test_memory_can_sample_loads():
    aux = {"cpu": {**ICE_LAKE["cpu"], "events/mem-loads-aux": "event=0x03,umask=0x82"}}
    mocked = processor(aux)
    assay("memory", "--sample", "-o", "run.assay", build("events.c"), **mocked)
    assert opened()[:2] == [(4, 0x8203, 0, 0), (4, 0x1cd, 3, 1)]
    report = Report("run.assay")
    assert report.function("compute")["self"]["loads"] == approx(0.6e9, rel=0.3)  # the mock's are nanoseconds
    assert "llc_misses" in assay("report", "--functions", "run.assay").stdout
    for name in ("mem-loads", "mem-loads-aux"):
        Path("devices/cpu/events", name).unlink()
    assert "cannot sample loads" in complaint(assay("memory", "--sample", "true", status=125, **mocked))
