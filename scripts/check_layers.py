"""Checks that includes point down the layers of docs/architecture.md. usage: check_layers.py SRC"""
import re
import sys
from pathlib import Path

LAYERS = ["base", "arch", "unwind", "spool", "symbols", "profile", "hardware", "formats", "record", "diagnose", "observe", "simulate", "merge",
          "launch", "analysis", "render", "inspect", "agent", "debug", "cli"]


def faults(root: Path) -> list[str]:
    found = []
    for path in sorted(root.rglob("*.[ch]")):
        own = path.relative_to(root).parts[0]
        for layer in re.findall(r'^#include "(\w+)/', path.read_text(), re.MULTILINE):
            if LAYERS.index(layer) > LAYERS.index(own):
                found.append(f"{path}: {own} includes {layer}, which is above it")
    return found


if __name__ == "__main__":
    sys.exit("\n".join(faults(Path(sys.argv[1]))) or None)
