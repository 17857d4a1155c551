"""Runs real programs under each recorder, and compares them with a native run."""
import json
import os
import subprocess
from pathlib import Path

import pytest

from catalog import CORE_PROGRAMS, OTHER_PROGRAMS
from execution import TIMEOUT_S, Workspace, generate_words
from memcheck import find_unconfirmed_errors

ASSAY = os.environ["TESTED_ASSAY"]
PROGRAMS = [pytest.param(program, id=("core-" if program in CORE_PROGRAMS else "") + program.name) for program in CORE_PROGRAMS + OTHER_PROGRAMS]
# The cost that shows that a recorder recorded something.
METRICS = {"profile": "cpu_s", "count": "instructions", "memory": "loads", "heap": "allocations"}
# Far below what any CPU executes in a second of user time.
MIN_INSTRUCTIONS_PER_S = 5e7


@pytest.fixture(scope="session")
def words():
    return generate_words()


@pytest.fixture(scope="session")
def machine_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("machine") / "machine.json"
    path.write_bytes(subprocess.check_output([ASSAY, "machine", "--json"], env={"HOME": path.parent}, timeout=TIMEOUT_S))
    return path


@pytest.fixture(scope="module", params=PROGRAMS)
def workspace(request, tmp_path_factory, words):
    return Workspace(request.param, tmp_path_factory.mktemp(request.param.name), words)


@pytest.fixture(scope="module")
def native(workspace):
    result = workspace.run_program()
    assert result.status == workspace.program.status and result.output, result
    return result


def get_expected_status(native, recorder, report):
    if native.status < 0:
        return 128 - native.status
    if native.status > 0 or recorder != "heap":
        return native.status
    if report["errors"]:
        return 1
    return 125 if report["heap"]["checked"] == "nothing" else 0


def check_recording(program, native, recorder, report):
    explanations = report["notes"] + [finding["text"] for finding in report["findings"]]
    assert not report.get("crashes"), explanations
    is_unchecked = any(finding["id"] in ("not-checked", "partly-checked") for finding in report["findings"])
    if recorder == "heap" and not program.has_libc_malloc:
        assert is_unchecked and not report["heap"]["clean"], explanations
        return
    if not report["complete"] or (recorder == "heap" and report["heap"]["checked"] != "all"):
        if recorder in program.incomplete.split():
            assert is_unchecked or report["notes"], explanations
            return
        assert native.status < 0, explanations
    assert report["totals"][METRICS[recorder]] > 0, explanations
    if recorder == "heap":
        return
    assert any(program.module in Path(function.get("module", "")).name for function in report["functions"]), explanations
    if recorder == "profile":
        assert report["totals"]["cpu_s"] > native.user_cpu_s / 4
    else:
        assert report["totals"]["instructions"] > native.user_cpu_s * MIN_INSTRUCTIONS_PER_S


@pytest.mark.parametrize("recorder", METRICS)
def test_program_runs_as_it_does_natively(workspace, native, recorder, request):
    path = workspace.directory / f"{recorder}.assay"
    options = ["--machine", request.getfixturevalue("machine_file")] if recorder == "memory" else []
    recorded = workspace.run_program(ASSAY, recorder, "-q", "-o", path, *options, "--")
    assert recorded.output == native.output, recorded.stderr
    if not workspace.program.client:  # a server's log has timestamps
        assert [line for line in recorded.stderr.splitlines() if not line.startswith("assay: ")] == native.stderr.splitlines()

    report = json.loads(subprocess.check_output([ASSAY, "report", "--json", path], timeout=TIMEOUT_S))
    assert report["kind"] == recorder
    assert (-report["signal"] if "signal" in report else report["exit_code"]) == native.status
    assert recorded.status == get_expected_status(native, recorder, report), recorded.stderr
    check_recording(workspace.program, native, recorder, report)
    if report.get("errors"):
        assert not find_unconfirmed_errors(workspace, report["errors"])
