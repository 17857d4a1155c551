"""Confirms the errors and leaks of a heap run with Valgrind's Memcheck."""
import html
import re

# Memcheck's kinds of error for each of Assay's.
MEMCHECK_KINDS = {
    "overrun": "InvalidRead|InvalidWrite|SyscallParam",
    "underrun": "InvalidRead|InvalidWrite|SyscallParam",
    "use-after-free": "InvalidRead|InvalidWrite|SyscallParam",
    "double-free": "InvalidFree",
    "invalid-free": "InvalidFree",
    "mismatched-free": "MismatchedFree",
    "leak": "Leak_DefinitelyLost|Leak_IndirectlyLost",
}


def is_same_error(error, memcheck_xml):
    """Compares the kind and the innermost function, without its scope and template arguments. An unnamed function is MODULE+OFFSET."""
    function = (error.get("allocated_at") or error["stack"])[0]["function"]
    name = re.split(r"[<(]|\+0x", function)[0].split("::")[-1].lstrip("_")
    return bool(re.search(f"<kind>({MEMCHECK_KINDS[error['kind']]})<", memcheck_xml)) and name in html.unescape(memcheck_xml)


def find_unconfirmed_errors(workspace, errors):
    """Returns those of `errors`, from Assay's JSON, that Memcheck does not report."""
    workspace.run_program("valgrind", "--trace-children=yes", "--leak-check=full", "--show-leak-kinds=definite,indirect", "--undef-value-errors=no",
                          "--fair-sched=yes", "--xml=yes", "--xml-file=memcheck.%p.xml")
    # The file of a process that called exec or was killed is not well-formed XML.
    log = "".join(path.read_text(errors="replace") for path in workspace.directory.glob("memcheck.*.xml"))
    memcheck_errors = re.findall("<error>.*?</error>", log, re.DOTALL)
    return [error for error in errors if not any(is_same_error(error, xml) for xml in memcheck_errors)]
