"""What the parts of the benchmark share."""
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(sys.argv[1]).resolve()
ASSAY = str(BUILD / "bin/assay")
PROFILE = [ASSAY, "profile", "-q", "-o", "run.assay"]
COUNT = [ASSAY, "count", "-o", "run.assay"]


def run(*command: str) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True, errors="replace").stdout


def timed(*command: str) -> float:
    start = time.monotonic()
    run(*command)
    return time.monotonic() - start


def build(source: str, *flags: str) -> str:
    name = "./" + Path(source).stem + ("-static" if "-static" in flags else "")
    run("gcc", "-O2", "-g", "-D_GNU_SOURCE", "-pthread", f"-I{ROOT}/src", str(ROOT / source), "-o", name, *flags)
    return name


def report(*options: str) -> Any:
    return json.loads(run(ASSAY, "report", "--json", *options, "run.assay"))


def timed_with_memory(*command: str) -> tuple[float, int]:
    """Seconds, and the peak memory in MB of the largest process."""
    start = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.monotonic() - start, usage.ru_maxrss // 1024
