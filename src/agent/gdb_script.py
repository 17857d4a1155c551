"""What each host's GDB runs as it starts, if it has Python. That may be as old as 3.6."""
import glob
import importlib
import os
import sys
from typing import Any, Callable, Dict, List

gdb: Any = importlib.import_module("gdb")
ASSAY_MAX_ELEMENTS = 64 << 20  # MAX_VALUE_BYTES of values.c
assay_conditions: Dict[int, str] = {}  # points.c fills these
assay_words: List[str] = []  # and gdb.c these, for values.c


def assay_define(name: str, body: Callable[..., Any]) -> None:
    type(name, (gdb.Function,), {"invoke": lambda self, *given: body(*given)})(name)


def assay_is_trusted(folder: str) -> bool:
    """Root may be debugging another user's program, which chooses its own libraries."""
    status = os.stat(folder)
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022


def assay_printers_load(event: Any) -> None:
    """GDB loads the printers of STL containers by itself only for the system's own libstdc++."""
    library = os.path.realpath(event.new_objfile.filename or "")
    if not os.path.basename(library).startswith("libstdc++.so"):
        return
    gdb.events.new_objfile.disconnect(assay_printers_load)
    for prefix in os.path.dirname(os.path.dirname(library)), "/usr":
        for package in glob.glob(glob.escape(prefix) + "/share/gcc*/python/libstdcxx"):
            folder = os.path.dirname(os.path.realpath(package))
            if assay_is_trusted(folder):
                sys.path.insert(0, folder)
                importlib.import_module("libstdcxx.v6").register_libstdcxx_printers(None)
                return


class AssayTextPrinter:
    def __init__(self, text: str) -> None:
        self.text = text

    def to_string(self) -> str:
        return self.text


def assay_find_printer(value: Any) -> Any:
    """Before a Fortran array's bounds are set, it can have billions of empty rows, or of elements with a stride of 0. Its size
    is then within max-value-size, and GDB iterates over all of them, ignoring `print elements` and SIGINT."""
    array_type = value.type
    if array_type.code != gdb.TYPE_CODE_ARRAY:
        return None
    element_count = 1
    try:
        while array_type.code == gdb.TYPE_CODE_ARRAY:
            lower_bound, upper_bound = array_type.range()
            element_count *= max(upper_bound - lower_bound + 1, 0)
            array_type = array_type.target()
    except gdb.error:
        return None
    if 0 < element_count <= ASSAY_MAX_ELEMENTS or not str(value.type).endswith(")"):  # C's array types end in "]"
        return None
    return AssayTextPrinter("<invalid array bounds>" if element_count else "()")


gdb.pretty_printers.append(assay_find_printer)
assay_define("_assay_holds", lambda key: bool(gdb.parse_and_eval(assay_conditions[int(key)])))
assay_define("_assay_variable", lambda at: gdb.selected_frame().read_var(assay_words[int(at)]))
assay_define("_assay_component", lambda whole, at: whole[assay_words[int(at)]])
gdb.events.new_objfile.connect(assay_printers_load)
