"""Under the translator, a program's output and exit status are those of its native run, and no count is lost."""
import os
import resource
import shutil
import signal
from pathlib import Path

import pytest
from harness import Report, assay, build, run, start, usual_limits
from machines import machine

CODE_MODES = ["shared_alias", "mremap_alias", "system_v_alias", "written_file", "end_of_file", "discarded_patch", "proc_self_mem",
              "protection_key", "read_implies_exec", "store_into_own_block", "remapped_text", "concurrent_patch"]
PROCESS_MODES = ["flags", "interrupt_return", "changing_signal_action",
                 "pushed_flags_under_signals", "suspended_signals", "io_uring", "lock_all", "address_space_limit", "data_limit", "own_addresses",
                 "bad_pointers", "proc_self", "exec_from_memory", "seccomp_allow_list", "seccomp_trap", "many_mappings"]


def get_machine_options(recorder):
    return machine() if recorder == "memory" else []


def record(recorder, *command, options=(), **more):
    done = assay(recorder, "-o", "run.assay", *get_machine_options(recorder), *options, "--", *command, **more)
    report = Report("run.assay")
    report.stdout, report.stderr = done.stdout, done.stderr
    return report


def record_beside_native(recorder, *command, status=0, **more):
    expected = run(command, status=status, **more).stdout
    report = record(recorder, *command, status=status, **more)
    assert report.stdout == expected != ""
    return report


def get_costs(report, names):
    rows = {name: report.function(name) for name in names}
    return {name: (row["calls"], row["self"]["instructions"], row["total"]["instructions"]) for name, row in rows.items()}


@pytest.mark.parametrize("recorder", ["count", "memory"])
@pytest.mark.parametrize("source, mode", [*(("translator_code.c", mode) for mode in CODE_MODES),
                                          *(("translator_process.c", mode) for mode in PROCESS_MODES)])
def test_output_equals_native_and_everything_is_counted(source, mode, recorder):
    report = record_beside_native(recorder, build(source), mode)
    assert report["complete"] and not any("counted" in note for note in report.get("notes", []))


@pytest.mark.parametrize("recorder", ["count", "memory"])
@pytest.mark.parametrize("mode, reason", [
    ("seccomp_strict", "strict mode"), ("single_step", "trap flag"), ("gs_segment", "GS segment"), ("lowest_addresses", "addresses"),
    ("traced_child", "ptrace"), ("no_writable_code", "PR_SET_MDWE")])
def test_untranslatable_process_runs_natively_and_is_reported(mode, reason, recorder):
    report = record_beside_native(recorder, build("translator_process.c"), mode)
    assert not report["complete"] and any(reason in note for note in report["notes"])
    assert report.function("main")["total"]["instructions"] > 0 and "Incomplete: part of it ran uncounted" in report.stderr


@pytest.mark.parametrize("recorder", ["count", "memory"])
@pytest.mark.parametrize("sanitizer, arguments, status", [("thread", [], 0), ("leak", [], 0), ("leak", ["leak"], 23), ("address", ["leak"], 1)])
def test_sanitizer_build_is_counted(sanitizer, arguments, status, recorder):
    report = record_beside_native(recorder, build("sanitized.c", "-fsanitize=" + sanitizer), *arguments, status=status)
    assert report["complete"] and report.function("add_blocks")["calls"] == 2
    assert ("20000 byte(s) leaked in 200 allocation(s)" in report.stderr) == bool(arguments)


def test_crash_in_the_translator_is_not_blamed_on_the_program():
    report = record("count", build("translator_code.c"), "break_translator", status=139)
    assert not report["complete"] and report.finding("assay-crash") and not report.finding("crash")


def test_overwriting_the_program_file_does_not_crash_it():
    program = shutil.copy(build("translator_process.c"), "./program")
    assert record_beside_native("count", program, "overwritten")["complete"]


def test_exec_of_a_program_without_its_interpreter_fails_as_natively():
    program = build("translator_process.c", "-Wl,--dynamic-linker=/absent")
    assert record_beside_native("count", "sh", "-c", f"{program} 2>&1; echo $?")["complete"]


@pytest.mark.parametrize("hard_limit, is_counted", [(resource.RLIM_INFINITY, True), (100 << 40, False)])
def test_address_space_limit_of_the_shell_reaches_the_program(hard_limit, is_counted):
    def set_limits():
        usual_limits()
        resource.setrlimit(resource.RLIMIT_AS, (64 << 40, hard_limit))  # above what a sanitized Assay reserves

    report = record_beside_native("count", "sh", "-c", "ulimit -Sv; ulimit -Hv; exit 3", status=3, preexec_fn=set_limits)
    assert report["complete"] == is_counted and ("ulimit -v" in report.stderr) != is_counted


def test_child_that_outlives_the_command_makes_the_run_incomplete():
    os.mkfifo("release")
    report = record("count", "sh", "-c", "cat release >/dev/null 2>&1 </dev/null &")
    Path("release").write_text("")
    assert not report["complete"] and any("still running" in note for note in report["notes"])


def test_full_code_cache_is_flushed():
    report = record_beside_native("count", build("translator_code.c"), "millions_of_blocks")
    assert report["complete"] and report.function("millions_of_blocks")["total"]["instructions"] > 44 * 100002
    assert sum(row["self"]["instructions"] for row in report["functions"]) == report["totals"]["instructions"]


@pytest.mark.parametrize("recorder", ["count", "memory"])
def test_flushes_change_no_count_of_any_thread(recorder):
    command = [build("translator_code.c"), "threads_and_new_code"]
    expected, flushed = record(recorder, *command), record(recorder, *command, env={"ASSAY_FLUSH_BLOCKS": "300"})
    names = ["generate_code", "count_down", "run_busy_thread"]
    assert get_costs(flushed, names) == get_costs(expected, names)
    assert flushed["complete"] and len(flushed["threads"]) == 4 and flushed.function("run_blocked_thread")["calls"] == 1


@pytest.mark.parametrize("options", [[], ["--only-in", "flow_even"]])
def test_flushes_change_no_count_through_recursion_and_non_local_exits(options):
    program = build("flow.cpp")
    expected = record("count", program, options=options, env={"ASSAY_FLUSH_BLOCKS": "000"})
    flushed = record("count", program, options=options, env={"ASSAY_FLUSH_BLOCKS": "400"})
    names = [row["name"] for row in expected["functions"] if row["name"].startswith(("flow_", "after_"))]
    assert get_costs(flushed, names) == get_costs(expected, names) != {}
    assert flushed["totals"] == expected["totals"]


def test_flushes_keep_the_names_of_data_objects():
    def get_heap_objects(blocks):
        report = record("memory", build("accesses.c"), "transpose", env={"ASSAY_FLUSH_BLOCKS": blocks})
        return sorted((row["line"], row["bytes"]) for row in report["objects"] if row.get("file", "").endswith("accesses.c"))

    assert get_heap_objects("200") == get_heap_objects("000") != []


def read_stable(path):
    """The file's contents, from two reads that agree."""
    previous, current = None, path.read_bytes()
    while current != previous:
        previous, current = current, path.read_bytes()
    return current


@pytest.mark.parametrize("recorder, flush_blocks", [("count", "0"), ("memory", "700")])
def test_killed_count_loses_at_most_a_second(recorder, flush_blocks, monkeypatch):
    """A copy of the spool is what a kill of every process would leave. The program ticks at most 100 times a second."""
    monkeypatch.setenv("ASSAY_FLUSH_BLOCKS", flush_blocks)
    process = start(recorder, "-o", "run.assay", *get_machine_options(recorder), build("translator_process.c"), "ticks")
    spools = {}
    while (tick_count := int(process.stdout.readline())) <= 300:
        if tick_count > 100 and tick_count % 25 == 0:
            spools[tick_count] = read_stable(Path("run.assay.spool"))
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    for tick_count, spool in spools.items():
        Path(f"{tick_count}.assay.spool").write_bytes(spool)
        assay("merge", f"{tick_count}.assay")
        report = Report(f"{tick_count}.assay")
        assert not report["complete"] and report.function("count_down")["calls"] >= tick_count - 100
        assert len(report["threads"]) == 1 and report.function("ticks")["calls"] == 1
        assert sum(row["self"]["instructions"] for row in report["functions"]) == report["totals"]["instructions"]
