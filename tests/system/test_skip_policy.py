"""An unexpected skip fails CI."""
import sys
from pathlib import Path

import pytest

from harness import run


@pytest.mark.parametrize("source, ci, expected_status", [
    ("def test_skip(): pytest.skip('gdb is missing')", "true", 1),
    ("def test_skip(): pytest.xfail('gdb is missing')", "true", 1),
    ("pytest.skip('gdb is missing', allow_module_level=True)", "true", 1),
    ("def test_skip(): pytest.skip('this CPU lacks AVX2')", "true", 0),
    ("def test_skip(): pytest.skip('gdb is missing')", "", 0),
], ids=["skip", "xfail", "module", "expected", "outside-ci"])
def test_unexpected_skip_fails_in_ci(source, ci, expected_status):
    Path("test_sample.py").write_text(f"import pytest\n{source}\n")
    result = run([sys.executable, "-B", "-m", "pytest", "-p", "skip_policy"], status=expected_status, env={"CI": ci, "PYTHONPATH": str(Path(__file__).parent)})
    assert ("Unexpected skip" in result.stdout) == bool(expected_status)
