"""Planted heap faults in C, C++ and Fortran, each with a corrected twin, and Memcheck's word on them."""
import shlex
import signal
from xml.etree import ElementTree

import pytest

from harness import ASSAY, PROGRAMS, Report, line_of, run
from heaps import clean, each_level, heap, is_at, line_in, old_kernel, program

C, CPP, FORTRAN = "heap_faults.c", "heap_faults.cpp", "heap_faults.f90"
STOPPED = 128 + signal.SIGSEGV
# For each fault: its kind, its block's size, and the lowest level that always finds it.
FAULTS = {
    C: {"overrun": ("overrun", 37, "low"), "overrun_kept": ("overrun", 32, "low"), "overrun_long": ("overrun", 208, "low"),
        "overrun_large": ("overrun", 100000, "low"), "overrun_aligned": ("overrun", 128, "low"), "overrun_shrunk": ("overrun", 48, "low"),
        "overread": ("overrun", 32, "high"), "underrun": ("underrun", 40, "low"), "underread": ("underrun", 40, "before"),
        "write_after_free": ("use-after-free", 24, "medium"), "read_after_free": ("use-after-free", 24, "high"),
        "write_after_realloc": ("use-after-free", 16, "medium"), "large_after_free": ("use-after-free", 300000, "medium"),
        "strcpy_overrun": ("overrun", 12, "low"), "memcpy_overread": ("overrun", 20, "medium"),
        "memset_after_free": ("use-after-free", 50, "medium"), "strlen_overread": ("overrun", 6, "medium"),
        "double_free": ("double-free", 10, "low"), "free_inside": ("invalid-free", 64, "low"), "free_stack": ("invalid-free", None, "low"),
        "leak": ("leak", 100, "low"), "leak_strdup": ("leak", 7, "low"), "leak_in_thread": ("leak", 77, "low"), "leak_list": ("leak", 32, "low")},
    CPP: {"vector_overrun": ("overrun", 48, "low"), "array_underrun": ("underrun", 24, "low"), "stale_reference": ("use-after-free", 16, "medium"),
          "double_delete": ("double-free", 4, "low"), "delete_inside": ("invalid-free", 32, "low"), "delete_for_array": ("mismatched-free", 32, "low"),
          "delete_for_objects": ("mismatched-free", 104, "low"), "free_for_new": ("mismatched-free", 4, "low"),
          "delete_for_malloc": ("mismatched-free", 4, "low"), "lost_object": ("leak", 32, "low")},
    FORTRAN: {"overrun": ("overrun", 80, "low"), "underrun": ("underrun", 96, "low"), "dangling": ("use-after-free", 32, "medium"),
              "double_free": ("double-free", 32, "low"), "free_section": ("invalid-free", 32, "low"), "leak": ("leak", 200, "low")},
}
ORDER = ["low", "medium", "high", "before"]
ACCESSES = ("overrun", "underrun", "use-after-free")
each_source = pytest.mark.parametrize("source", FAULTS)


def has_mark(source, mark):
    return f"LINE {mark}\n" in (PROGRAMS / source).read_text()


def error_check(report, source, name):
    """Returns the error of a fault, which must be at its lines."""
    kind, size, _ = FAULTS[source][name]
    error, = (row for row in report["errors"] if not row.get("indirect"))
    assert (error["kind"], error.get("bytes")) == (kind, size), report.summary
    for key, mark in {"allocated_at": f"{name} allocated", "freed_at": f"{name} freed", "stack": not error.get("found_late") and name}.items():
        assert not mark or not has_mark(source, mark) or is_at(error[key], source, mark), (key, report.summary)
    return error


@each_source
@pytest.mark.parametrize("level", ["low", "medium"])
def test_faults_are_found_and_the_program_goes_on(source, level):
    for name, (_, _, lowest) in FAULTS[source].items():
        if ORDER.index(lowest) <= ORDER.index(level):
            report = heap(program(source), name, "bad", 1, options=["--level", level])
            assert report.stdout == "done\n"
            assert error_check(report, source, name).get("found_late", False) == ("later than it was done" in report.summary)


@each_source
@pytest.mark.parametrize("kernel", ["new", "old"])
def test_the_high_level_stops_at_the_instruction(source, kernel):
    for name, (kind, size, _) in FAULTS[source].items():
        options = ["--level", "high", *(["--guard", "before"] if kind == "underrun" else ["--align", "1"])]
        report = heap(program(source), name, "bad", 1, options=options, prefix=old_kernel() if kernel == "old" else (),
                      status=STOPPED if kind in ACCESSES else 1)
        assert not error_check(report, source, name).get("found_late") and "crashes" not in report
        assert (report.stdout == "") == (kind in ACCESSES)
        assert (source, name) != (C, "overrun") or "Wrote 1 byte just past a 37-byte block." in report.summary


@each_source
@pytest.mark.parametrize("options", ["--level low", "--level medium", "--check-interval 1", "--level high", "--level high --guard before",
                                     "--level high --align 1"])
def test_corrected_twins_report_nothing(source, options):
    command = [program(source), "all", "good", 2]
    assert clean(*command, options=options.split()).stdout == run(command).stdout


@pytest.mark.parametrize("source, compiler, flags", [(C, "gcc", "-O0"), (C, "clang", "-O1"), (C, "gcc", "-O2 -no-pie -fno-pie"),
                                                     (CPP, "g++", "-O0"), (CPP, "clang++", "-O1 -fsized-deallocation")])
def test_other_builds(source, compiler, flags):
    built = program(source, "-std=gnu17" if source == C else "-std=c++17", *flags.split(), compiler=compiler)
    clean(built, "all", "good")
    for name in [name for name, (kind, _, lowest) in FAULTS[source].items() if lowest == "low" or "after_free" in name and lowest == "medium"][::2]:
        error_check(heap(built, name, "bad", 1), source, name)


def memcheck_errors(source):
    """Each error's kind, and the lines of its first two stacks."""
    run(["valgrind", "--xml=yes", "--xml-file=memcheck.xml", "--leak-check=full", "--show-leak-kinds=definite,indirect", "--redzone-size=320",
         "--partial-loads-ok=no", program(source), "all", "bad"])
    kinds = {"InvalidRead": "access", "InvalidWrite": "access", "InvalidFree": "free", "MismatchedFree": "free",
             "Leak_DefinitelyLost": "leak", "Leak_IndirectlyLost": "indirect"}
    found = set()
    for error in ElementTree.parse("memcheck.xml").getroot().iter("error"):
        line = next((int(frame.findtext("line")) for frame in error.find("stack") if frame.findtext("file") == source), None)
        if error.findtext("kind") in kinds:
            found.add((kinds[error.findtext("kind")], line, int(error.findtext("xwhat/leakedblocks") or 0)))
    return found


@each_source
def test_memcheck_finds_the_same_at_the_same_lines(source):
    found = set()
    for side in ("after", "before"):
        for error in heap(program(source), "all", "bad", options=["--level", "high", "--keep-going", "--align", "1", "--guard", side])["errors"]:
            kind = "access" if error["kind"] in ACCESSES else "indirect" if error.get("indirect") else error["kind"].split("-")[-1]
            if not error.get("found_late"):
                found.add((kind, line_in(error["stack"], source), error.get("blocks", 0)))
    # Memcheck cannot free the array that a plain delete was given, and counts it as lost too.
    extra = {("leak", line_of(CPP, "delete_for_objects allocated"), 1)} if source == CPP else set()
    assert found == memcheck_errors(source) - extra and len(found) >= len(FAULTS[source])


@pytest.mark.parametrize("flags", ["-O0", "-O2", "-O2 -fno-inline", "-O3 -flto -static-libgfortran"])
def test_a_fortran_main_programs_variables_are_no_leaks(flags):
    source = "heap_saved.f90"
    built = program(source, *flags.split())
    assert clean(built)["totals"]["leaked_bytes"] == 0
    lost = {line_in(error["stack"], source) for error in heap(built, "bad")["errors"]}
    assert lost == {line_of(source, mark) for mark in ("module", "main", "contained")}


@pytest.mark.parametrize("flags, least_leak_count", [("-O0", 3), ("-O0 -static-libgfortran", 3), ("-O2 -fno-inline", 2), ("-O2", 1),
                                                     ("-O3 -flto -static-libgfortran", 0)])
def test_stripped_fortran_main_variables_are_not_leaks(flags, least_leak_count):
    """Optimized code for a block that the main program loses, or a procedure inlined into it, is the same as for a variable."""
    built = program("heap_saved.f90", "-s", *flags.split())
    assert clean(built)["totals"]["leaked_bytes"] == 0
    if least_leak_count:
        errors = heap(built, "bad")["errors"]
        assert least_leak_count <= sum(error["blocks"] for error in errors) <= 3
        assert all(error["bytes"] == 404 * error["blocks"] for error in errors)


@each_level
def test_sentences(level):
    for name, text in {"overrun": "Wrote 1 byte just past a 37-byte block.", "underrun": "Wrote 8 bytes just before a 40-byte block.",
                       "free_inside": "Called free on an address 16 bytes after the start of a 64-byte block.",
                       "leak_list": "Lost 200 bytes in 1 block that only lost blocks point to."}.items():
        report = heap(program(C), name, "bad", 1, options=["--level", level])
        assert text in report.summary and report["errors"][-1]["text"] == text
        assert (PROGRAMS / C).read_text().splitlines()[line_of(C, f"{name} allocated") - 1].split("//")[0].strip() in report.summary


@pytest.mark.parametrize("source, name", [(C, "overrun"), (C, "underrun"), (C, "write_after_free"), (CPP, "vector_overrun"), (FORTRAN, "overrun")])
def test_the_printed_rerun_stops_at_the_instruction(source, name):
    first = heap(program(source), name, "bad", 1, options=["--level", "medium" if "free" in name else "low"])
    rerun = first["errors"][0]["rerun"]
    assert rerun in first.summary and f"--guard-at {source}:" in rerun
    run([*old_kernel(), ASSAY, *shlex.split(rerun)[1:]], env={"ASSAY_QUIET": "1"}, status=STOPPED)
    report = Report("heap_faults.heap.assay")
    assert not error_check(report, source, name)["found_late"] and report["heap"]["guarded_blocks"] <= 2


def test_medium_guards_the_first_block_of_each_stack():
    for name in ("overread", "read_after_free"):
        report = heap(program(C), name, "bad")
        assert error_check(report, C, name)["access"] == "read" and report.stdout == "done\n"


@each_level
def test_like_errors_merge_across_threads(level):
    error, = heap(program(CPP), "in_threads", "bad", options=["--level", level])["errors"]
    assert (error["count"], error["threads"]) == (15, 3)


def test_fortified_calls_are_checked():
    report = heap(program(C, "-fbuiltin", "-D_FORTIFY_SOURCE=3"), "strcpy_overrun", "bad", status=128 + signal.SIGABRT)
    assert error_check(report, C, "strcpy_overrun")["function"] in ("strcpy", "memcpy")
