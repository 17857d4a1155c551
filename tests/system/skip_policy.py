"""A pytest plugin: if the environment variable CI is set, a skip that EXPECTED_SKIPS does not list fails the run."""
import os
import re

import pytest

# Each row has a regular expression for the start of "NODE-ID: REASON", and why CI may skip that test.
EXPECTED_SKIPS = [
    (r".*: this CPU lacks ", "CI's CPU may lack an instruction set extension"),
    (r".*test_installed\.py.*: (`make test-packages` runs it|this is not the tarball)", "these need an installed package"),
    (r".*test_installed\.py.*: the tarball is made without sanitizers", "the unsanitized pass runs these"),
    (r".*test_private\.py.*: it measures the machine", "it runs with --full"),
]


def describe_skip(report):
    reason = report.wasxfail if hasattr(report, "wasxfail") else report.longrepr[2].removeprefix("Skipped: ")
    return f"{report.nodeid}: {reason}"


def pytest_sessionfinish(session):
    if not os.environ.get("CI"):
        return
    terminal = session.config.pluginmanager.get_plugin("terminalreporter")
    for description in map(describe_skip, terminal.stats.get("skipped", []) + terminal.stats.get("xfailed", [])):
        if not any(re.match(pattern, description) for pattern, _ in EXPECTED_SKIPS):
            terminal.write(f"\nUnexpected skip, not in tests/system/skip_policy.py: {description}\n", red=True)
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
