"""`assay heap`: late starts, suppressions, settings and MPI jobs."""
from pathlib import Path

import pytest

from cluster import MPIS
from harness import Report, assay, complaint, line_of, run
from heaps import INCLUDE, clean, heap, is_at, program
from jobs import each_form, each_mpi, job

PHASES = "heap_phases.c"


def sizes(report):
    return sorted(error["bytes"] for error in report["errors"])


def test_the_header_switches_checks():
    alone = run([program(PHASES)]).stdout
    assert sizes(heap(program(PHASES))) == [11, 22]
    report = heap(program(PHASES), options=["--paused"])
    assert sizes(report) == [22] and report.stdout == alone and "from assay_heap_start" in report.summary
    for compiler, standard in (("gcc", "-std=c89"), ("g++", "-std=c++98")):
        run([compiler, standard, "-pedantic", "-Wall", "-Werror", "-fsyntax-only", INCLUDE / "assay.h"])


def test_the_fortran_module_switches_checks():
    built = program("heap_faults.f90")
    assert run([built, "phases", "good"]).stdout == "done\n"
    assert [error["kind"] for error in heap(built, "phases", "bad", options=["--paused"])["errors"]] == ["underrun"]


def test_start_at_a_function():
    built, library = program(PHASES), program(PHASES, "-shared", "-fPIC")
    alone = run([built, library]).stdout
    for name, found in {"first": [11, 22], "third": [22, 33, 44], "plugged_*": [22, 44]}.items():
        report = heap(built, library, options=["--start-at", name])
        assert sizes(report) == found and report.stdout == alone
    assert sizes(heap(program("heap_faults.f90", "-O0"), "all", "bad", options=["--start-at", "LEAK"])) == [200]


def test_start_at_a_function_without_its_scope():
    source = Path("scoped.cpp").resolve()
    source.write_text("namespace sim { struct Solver { template <class T> void step(T n) { delete new char[n]; } }; }\n"
                      "int main() { delete new char[3]; sim::Solver().step(5); }\n")
    for name in ("step", "Solver::step"):
        assert sizes(heap(program(str(source), "-O0"), options=["--start-at", name])) == [5]


@pytest.mark.parametrize("options, words", [("--start-at missing", "no function is named missing"), ("--paused", "assay_heap_start was not called"),
                                            ("--start-at thread_leak", "thread_leak was not called")])
def test_checks_that_never_begin_are_not_clean(options, words):
    report = heap(program("heap_faults.c"), "double_free", "bad", options=options.split(), status=125)
    assert report["heap"]["checked"] == "nothing" and "Nothing was checked" in report.summary and words in report.finding("not-checked")["text"]


def test_a_guarded_line_that_has_no_code():
    report = heap(program("heap_faults.c"), "overread", "bad", options=["--guard-at", "other.c:5"], status=0)
    assert "other.c:5 has no code" in report.finding("no-guards")["text"]


def test_the_sweep_finds_damage_before_the_end():
    def finder(*options):
        errors = heap(program("heap_faults.c"), "all", "bad", 1, options=options)["errors"]
        return next(error["found_by"] for error in errors if error["text"].endswith("24-byte block that had been freed."))

    assert (finder(), finder("--check-interval", "1"), finder("--quarantine", "1K")) == ("end", "sweep", "reuse")


SUPPRESSIONS = """\
# One of each form.
leak:^thread_leak$
double-free:heap_faults.c
{
   by strdup
   Memcheck:Leak
   match-leak-kinds: definite
   fun:malloc
   ...
   fun:leak_strdup
   obj:*/heap_faults
}
{
   another kind, which must not hide the leak
   Memcheck:Cond
   fun:leak
}
{
   not the caller
   Memcheck:Leak
   fun:malloc
   fun:main
}
"""


def test_suppressions():
    Path("known.supp").write_text("\ufeff" + SUPPRESSIONS.replace("\n", "\r\n"))
    built, options = program("heap_faults.c"), ["--suppressions", "known.supp"]
    for name in ("leak_in_thread", "double_free", "leak_strdup"):
        report = clean(built, name, "bad", options=options)
        assert len(report["heap"]["suppressed"]) == 1 and "your suppressions" in report.summary
    assert sizes(heap(built, "leak", "bad", options=options)) == [100]
    Path("known.supp").write_text(f"leak:heap_faults.c:{line_of('heap_faults.c', 'leak_list allocated')}$")
    assert [leak["indirect"] for leak in clean(built, "leak_list", "bad", options=options)["heap"]["suppressed"]] == [False, True]
    assert any(error.get("indirect") for error in heap(built, "all", "bad", options=options)["errors"])
    Path("known.supp").write_text("leak:a\nleek:b\n")
    assert "known.supp: line 2" in complaint(assay("heap", *options, "--", built, status=125))


def test_leaks_of_the_systems_libraries_are_set_aside():
    script = "import ctypes; ctypes.CDLL('libsqlite3.so.0').sqlite3_mprintf(b'lost' * 99)"
    report = clean("/usr/bin/python3", "-c", script)
    assert any("libsqlite3" in leak["library"] for leak in report["heap"]["library_leaks"]) and "Set aside" in report.summary


def test_settings():
    for env, level in (({"ALLINEA_MEMORY_DEBUGGING": "thorough"}, "high"), ({"FORGE_MEMORY_DEBUGGING": "Fast"}, "low"),
                       ({"ALLINEA_MEMORY_DEBUGGING": "1"}, "medium"), ({"ASSAY_LEVEL": "low", "FORGE_MEMORY_DEBUGGING": "high"}, "low"),
                       ({"ALLINEA_HEAP_CHECK_INTERVAL": "100"}, "medium")):
        report = clean("true", env=env)
        assert report["heap"]["level"] == level and next(iter(env)) in report.summary
    for options in ("--level extreme", "--align 3", "--guard-at nowhere", "--guard-at a.c:0", "--quarantine lots", "--suppressions absent"):
        complaint(assay("heap", *options.split(), "--", "true", status=125))
    complaint(assay("heap", status=125))
    complaint(assay("heap", "--", "./absent", status=127))


@each_mpi
@each_form
def test_a_jobs_errors_merge_across_ranks(mpi, form):
    report = job(mpi, 4, program(PHASES, "-DWITH_MPI", compiler=MPIS[mpi].cc), form=form, kind="heap", status=1)
    error, = report["errors"]
    assert (error["kind"], error["ranks"], error["count"]) == ("double-free", "1,3", 2) and is_at(error["stack"], PHASES, "again")
    assert "in ranks 1,3" in report.summary and report["heap"]["checked"] == "all"
    assert sorted(row["rank"] for row in report["heap"]["processes"] if row["peak_bytes"] > 400000) == [0, 1, 2, 3]
    assert Report("job.assay", "--ranks", "0,2")["errors"] == []


@each_mpi
@each_form
def test_job_with_no_checked_rank_exits_125(mpi, form):
    report = job(mpi, 2, program("heap_faults.c", "-static"), "leak", "bad", form=form, kind="heap", status=125)
    assert report["heap"]["checked"] == "nothing" and report.stdout.count("done\n") == 2


@pytest.mark.parametrize("level", ["medium", "high"])
@each_mpi
def test_messages_arrive_whole_and_one_that_overruns_is_found(mpi, level):
    report = job(mpi, 2, program("heap_messages.c", compiler=MPIS[mpi].cc), kind="heap", options=["--level", level, "--keep-going"], status=1)
    assert report["errors"] and all(error["kind"] == "overrun" and is_at(error["allocated_at"], "heap_messages.c", "short") for error in report["errors"])


@each_mpi
def test_chosen_ranks_at_the_high_level(mpi):
    built = program(PHASES, "-DWITH_MPI", compiler=MPIS[mpi].cc)
    report = job(mpi, 2, built, kind="heap", options=["--ranks", "1", "--level", "high"], status=1)
    assert [error["ranks"] for error in report["errors"]] == ["1"] == [str(row["rank"]) for row in report["heap"]["processes"]]


@pytest.mark.parametrize("call, is_counted", [("MPI_Init", False), ("MPI_Send", True)])
def test_what_mpi_overruns_as_it_starts_is_set_aside(call, is_counted):
    Path("mpi.c").write_text(f"""#include <stdlib.h>
        #include <string.h>
        char room[64];
        void {call}(void) {{ char *address = calloc(1, 8); memcpy(room, address, sizeof(room)); free(address); }}""")
    Path("app.c").write_text(f"void {call}(void); int main(void) {{ {call}(); }}")
    run(["gcc", "-fno-builtin", "-shared", "-fPIC", "mpi.c", "-o", "libmpi.so"])
    run(["gcc", "-w", "-g", "app.c", "./libmpi.so", "-o", "app"])
    report = heap("./app", status=int(is_counted))
    assert [row["kind"] for row in (report["errors"] if is_counted else report["heap"]["library_leaks"])] == ["overrun"]
    assert ("1 error of MPI's own" in report.summary) != is_counted
