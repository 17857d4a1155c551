"""Checks that a preloaded library needs only glibc, and none newer than RHEL 8's. usage: check_preload.py LIBRARY..."""
import re
import subprocess
import sys

OLDEST_GLIBC = (2, 28)
GLIBC_PARTS = {"libc.so.6", "libdl.so.2", "libpthread.so.0", "ld-linux-x86-64.so.2"}


def faults(library: str) -> list[str]:
    tables = subprocess.check_output(["objdump", "-p", "-T", library], text=True)
    needed = re.findall(r"NEEDED +(\S+)", tables)
    imports = re.findall(r"\*UND\*\s+\w+\s+\(?GLIBC_([\d.]+)\)?\s+(\S+)", tables)
    found = [f"{library} needs {name}" for name in needed if name not in GLIBC_PARTS]
    found += [f"{library} needs {name} of glibc {version}" for version, name in imports
              if tuple(map(int, version.split("."))) > OLDEST_GLIBC]
    found += [f"{library} needs {name}" for name in re.findall(r" (GLIBC_[A-Z]\w+)$", tables, re.MULTILINE)]
    return found if imports else [f"{library}: objdump shows no imports from glibc"]


if __name__ == "__main__":
    sys.exit("\n".join(fault for library in sys.argv[1:] for fault in faults(library)) or None)
