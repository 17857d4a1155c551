"""The heap checker's entry points for a debugger, used from plain GDB as src/spool/heap_debugger.h says."""
import re
from pathlib import Path

from harness import ASSAY, line_of, run
from heaps import program

SOURCE = "heap_faults.c"
LIBRARY = Path(ASSAY).parent.parent / "lib/assay/libassay-heap.so"
ANSWER = 'printf "%s\\n", (char *)&assay_heap_answer'


def debugged(level, fault, *commands):
    setup = [f"set exec-wrapper env LD_PRELOAD={LIBRARY} ASSAY_HEAP_DEBUGGER={level}", "set breakpoint pending on", "break assay_heap_error"]
    return run(["gdb", "-nx", "-batch", *(word for each in [*setup, *commands] for word in ("-ex", each)),
                "--args", program(SOURCE, "-O0"), fault, "bad", 1]).stdout


def test_a_stop_gives_the_sentence_and_the_stacks():
    output = debugged("low", "double_free", "run", ANSWER, "continue")
    assert "Called free on a 10-byte block that had already been freed.\nkind double-free\nfound call\nblock 0x" in output
    assert "exited normally" in output
    for role in ("allocated", "freed"):
        address = re.search(rf"^{role} (\w+)", output, re.MULTILINE)[1]
        assert f"Line {line_of(SOURCE, 'double_free ' + role)} of" in debugged("low", "double_free", "run", f"info line *{address}")


def test_a_guards_signal_leads_to_the_stop():
    output = debugged("high", "overread", "run", "continue", ANSWER, "backtrace", "continue")
    assert "Read just past a 32-byte block.\nkind overrun\nfound guard\n" in output and "exited normally" in output
    assert f"{SOURCE}:{line_of(SOURCE, 'overread')}" in output.split("<signal handler called>")[1].splitlines()[1]


def test_pointers_are_described_and_checks_are_switched():
    questions = [f'printf "%s\\n", (char *)assay_heap_describe({pointer})' for pointer in ("block + 4", "block + 37", "&block")]
    output = debugged("medium", "overrun", f"tbreak {SOURCE}:{line_of(SOURCE, 'overrun')}", "run", *questions,
                      "print (int)assay_heap_switch(-1)", "print (int)assay_heap_switch(0)", "continue")
    assert re.findall("^The address is (.*)", output, re.MULTILINE) == [
        "4 bytes into a 37-byte block from malloc.", "just past a 37-byte block from malloc.", "in no block of the heap."]
    assert "$1 = 1\n$2 = 0\n" in output and "exited normally" in output
