"""A made-up machine, so that what `assay memory` models does not depend on the real one."""
import json
from pathlib import Path

from harness import Report, assay


def level(size, latency_ns, line_ns, ways):
    return {"size_bytes": size, "listed_bytes": size, "ways": ways, "latency_ns": latency_ns, "line_ns": line_ns}


MACHINE = {
    "cpu": "made up", "cpus": 2, "cache_sharers": 2, "noisy": False, "huge_pages": True, "ghz": 2.0, "tlb_entries": 1024,
    "small_page_ns": 15, "huge_page_ns": 0,
    "levels": [level(32 << 10, 2, 0.5, 8), level(1 << 20, 7, 1, 16), level(4 << 20, 25, 2, 16), level(1 << 34, 100, 5, 0)],
    "one_core_gb_s": 12, "all_cores_gb_s": 24, "overlap": 12, "changed_line_ns": 7, "strided_line_ns": 9, "random_line_ns": 14,
    "random_page_ns": 4, "aliased_load_ns": 2, "aliased_store_ns": 7, "far_store_ns": 12, "handover_ns": 50, "shared_write_ns": 5, "width": 4, "window": 224,
    "mispredict_cycles": 16, "busy_cache_mb": 4, "cache_life_ms": 0, "busy_line_ns": 2.5}


def machine(**changes):
    Path("machine.json").write_text(json.dumps({**MACHINE, **changes}))
    return ["--machine", "machine.json"]


def memory(*command, options=(), **more):
    done = assay("memory", "-o", "run.assay", *machine(), *options, "--", *command, **more)
    report = Report("run.assay")
    report.stdout, report.summary = done.stdout, done.stderr
    return report
