"""A made-up processor with counters, in a mount namespace of the test's own."""
import functools
import json
from pathlib import Path

import pytest

from cluster import need
from harness import assay, build

INTEL = {"format/event": "config:0-7", "format/umask": "config:8-15", "format/edge": "config:18", "format/cmask": "config:24-31",
         "format/ldlat": "config1:0-15", "events/slots": "event=0x00,umask=0x4", "events/topdown-retiring": "event=0x00,umask=0x80",
         "events/topdown-be-bound": "event=0x00,umask=0x83", "events/mem-loads": "event=0xcd,umask=0x1,ldlat=3"}
ICE_LAKE = {"cpu": {"type": "4", **INTEL}}
HYBRID = {"cpu_core": {"type": "4", **INTEL, "events/topdown-mem-bound": "event=0x00,umask=0x87"}, "cpu_atom": {"type": "10"}}


@functools.cache
def has_perf_events():
    return "cpu-migrations" in json.loads(assay("stat", "--json", "-e", "cpu-migrations", "--", "true").stdout)["events"]


def need_perf_events():
    if not has_perf_events():
        pytest.skip("perf events are not allowed here")


def processor(pmus, **env):
    """Returns what to add to the arguments of assay()."""
    need("unshare", "--mount", "--map-root-user")
    need_perf_events()
    Path("devices").mkdir()
    for pmu, files in pmus.items():
        for name, text in files.items():
            Path("devices", pmu, name).parent.mkdir(parents=True, exist_ok=True)
            Path("devices", pmu, name).write_text(text + "\n")
    mock = build("mock_counters.c", "-shared", "-fPIC", "-ldl")
    script = f'mount --bind devices /sys/bus/event_source/devices && LD_PRELOAD={mock} exec "$@"'
    return {"prefix": ["unshare", "--mount", "--map-root-user", "sh", "-c", script, "sh"],
            "env": {"ASAN_OPTIONS": "verify_asan_link_order=0", **env}}


def opened():
    """Type, config, config1, and whether it joined a group, of each distinct request in turn."""
    return [tuple(int(word, 0) for word in line.split()) for line in dict.fromkeys(Path("opened").read_text().splitlines())]
