"""A guard page never makes a system call fail unreported."""
import pytest

from harness import PROGRAMS, run
from heaps import clean, each_level, heap, line_in, program

SOURCE = "heap_system_calls.c"
CALL_LINES = [number for number, text in enumerate((PROGRAMS / SOURCE).read_text().splitlines(), 1) if text.startswith("\tCALL(")]
UNSIZED_CALL_COUNT = 4  # the last ones


@each_level
def test_valid_buffers_match_native_run(level):
    command = [program(SOURCE, "-O0"), "valid"]
    assert clean(*command, options=["--level", level]).stdout == run(command).stdout


@pytest.mark.parametrize("mode, kind", [("short", "overrun"), ("freed", "use-after-free")])
@pytest.mark.parametrize("level", ["medium", "high"])
def test_every_invalid_buffer_is_reported(level, mode, kind):
    report = heap(program(SOURCE, "-O0"), mode, options=["--level", level])
    assert [(error["kind"], line_in(error["stack"], SOURCE)) for error in report["errors"]] == [(kind, line) for line in CALL_LINES]
    if level == "medium":  # at which the program goes on as it does natively
        assert "EFAULT" not in "".join(report.stdout.splitlines()[:-UNSIZED_CALL_COUNT])
