"""The figures of `assay html`: a page's size, and how soon Chromium draws and refilters it."""
import json
import os

import jobs
from common import ASSAY, COUNT, PROFILE, ROOT, run, timed_with_memory


def measure(name: str, profile: str) -> None:
    seconds, memory = timed_with_memory(ASSAY, "html", "-o", "page.html", profile)
    times = json.loads(run("node", str(ROOT / "viewer/tests/timing.js"), "page.html"))
    view = max(times["refiltered"], key=times["refiltered"].get)
    print(f"  {name}: {os.path.getsize('page.html') / 1e6:.1f} MB, written in {seconds:.1f} s and {memory} MB; drawn in {times['drawn']:.0f} ms; "
          f"refiltered in {times['refiltered'][view]:.0f} ms in its slowest view, {view}", flush=True)


def pages(compiler: list[str]) -> None:
    print("Pages, as medians:")
    for name, recorder in {"cc1plus, sampled": PROFILE, "cc1plus, counted": COUNT}.items():
        run(*recorder, *compiler)
        measure(name, "run.assay")
    jobs.spools_copy(jobs.spools_keep(jobs.lammps(4000)), 4096)
    run(ASSAY, "merge", "-q", "big.assay")
    measure("lammps, copied to 4,096 ranks", "big.assay")
