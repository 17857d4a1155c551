"""`assay machine`. Only what holds however busy the machine is."""
import json
import os
from pathlib import Path

from harness import Report, assay


def test_a_measurement_is_kept_unless_noisy_and_serves_as_a_model():
    done = assay("machine", "--json")
    first, kept = json.loads(done.stdout), list(Path(os.environ["XDG_CACHE_HOME"]).rglob("machine-*"))
    names = [level["name"] for level in first["levels"]]
    assert names == [f"L{n}" for n in range(1, len(names))] + ["RAM"] and 0.1 < first["ghz"] < 10 and not first["cached"]
    assert first["levels"][0]["latency_ns"] < first["levels"][-1]["latency_ns"] and len(first["curve"]) > 20
    assert len(kept) == (not first["noisy"])
    if kept:
        assert json.loads(assay("machine", "--json").stdout) == {**first, "cached": True}
        assert "Cycles for a load" in assay("machine").stdout
    Path("machine.json").write_text(done.stdout)
    assay("memory", "--machine", "machine.json", "-o", "run.assay", "true")
    assert abs(Report("run.assay")["memory"]["ghz"] - first["ghz"]) < 1e-3
