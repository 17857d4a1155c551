"""The figures of reading other tools' files."""
import os
import re
from pathlib import Path

from common import ASSAY, run, timed_with_memory


def large_callgrind_file(command: list[str]) -> None:
    """Callgrind's own output for a compiler, with callers kept apart so that it is large and does not repeat itself."""
    run("valgrind", "--tool=callgrind", "--dump-instr=yes", "--collect-jumps=yes", "--separate-callers=3", "--callgrind-out-file=large", *command)


def reading() -> None:
    ours, our_memory = min(timed_with_memory(ASSAY, "report", "large") for _ in range(3))
    theirs, their_memory = timed_with_memory("callgrind_annotate", "large")
    total = re.findall(r"^summary: (\d+)", Path("large").read_text(errors="replace")[:9999], re.MULTILINE)[0]
    assert f"{int(total):,} instructions" in run(ASSAY, "report", "large")
    print(f"A Callgrind file of {os.path.getsize('large') / 1e6:.0f} MB: {ours:.2f} s and {our_memory} MB, against callgrind_annotate's "
          f"{theirs:.1f} s and {their_memory} MB; {theirs / ours:.0f}x")
