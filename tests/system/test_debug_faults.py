"""assay debug: deadlines and cancellation, recovery from GDB's faults, signals, and output files."""
import contextlib
import itertools
import json
import os
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from cluster import ALONE, MPIS, need_alone
from debugging import debugging, status_of, wait_until_free
from harness import ASSAY, assay, build, complaint, line_of
from jobs import wait_for
from running import at, finish, mpi_program, running

SOURCE = "debug_calls.c"
ITERATION = f"{SOURCE}:{line_of(SOURCE, 'iteration')}"
MEMORY_CAP = ["prlimit", "--data=4000000000"] if "Sanitizer" not in Path(ASSAY).read_text(errors="replace") else []
# Stands for one of GDB's loops that never check for SIGINT.
HANG_GDB = "gdb python import signal; signal.pthread_sigmask(signal.SIG_BLOCK, [2]); open('hung', 'w').close(); any(iter(signal.pause, 1))"


def build_program():
    return build(SOURCE, "-O0")


def find_gdb_and_agent(pid):
    gdb = int(status_of(pid, "TracerPid"))
    return gdb, int(status_of(gdb, "PPid"))


def has_exited(pid):
    return status_of(pid, "State") in (None, "Z")


def send_signal(pids, signal_number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):  # it has exited because of an earlier one
            os.kill(pid, signal_number)


def test_fortran_arrays_with_extreme_bounds_print_promptly():
    with debugging("--", build("debug_bounds.f90", "-O0"), prefix=MEMORY_CAP) as debug:
        debug.run_to("debug_bounds.f90", "allocated")
        assert {row["name"]: row["value"] for row in debug("locals")["groups"]} == {
            "empty": "()", "outer": "( rows = () )", "large": "<large; print it by name>", "small": "((7, 7) (7, 7))"}
        assert debug.values("empty") == {"0": "()"}


@pytest.mark.parametrize("command, expected", [("continue", "exited"), ("next", "stopped")])
def test_rank_resumes_after_abandoned_call(command, expected):
    Path("done").touch()
    with debugging("--", build_program()) as debug:
        debug("break increment")
        assert "abandoned" in debug("print increment(3)")["groups"][0]["error"]
        debug("delete")
        assert debug.by_ranks(command, "state") == {"0": expected}


def test_failed_resume_is_reported():
    Path("done").touch()
    with debugging("--", build_program()) as debug:
        debug("break *1")
        [stop] = debug("continue")["groups"]
        assert stop["reason"] == "refused" and "Cannot insert breakpoint" in stop["error"]
        debug("delete")
        assert debug.by_ranks("continue", "exit_code") == {"0": 0}


def test_call_that_blocks_signals_times_out_once_for_all_ranks():
    with running(build_program()) as first, running(build_program()) as second:
        with debugging("--timeout", "0.1", "--attach", first.pid, second.pid) as debug:
            assert debug.by_ranks("print block_forever()", "error") == {"0-1": "timed out after 5 s; --timeout sets the limit"}
            assert debug.values("increment(1)") == {"0-1": "2"} and "restarted" not in debug.output()
        finish(first)
        finish(second)


def test_memory_growth_aborts_the_command():
    allocate = "gdb python import time; blocks = [(time.sleep(0.01 if i < 55 else 0.5), b'x' * (32 << 20)) for i in range(100)]"
    with debugging("--", build_program(), prefix=MEMORY_CAP) as debug:
        assert "GDB had allocated 1 GB" in debug(allocate)["groups"][0]["error"]


def test_unresponsive_gdb_is_restarted_and_ranks_survive():
    """Rank 0 is stopped at a breakpoint and has a watchpoint. Rank 1 hits a breakpoint while GDB is unresponsive."""
    with contextlib.ExitStack() as stack:
        for name in "abc":
            Path(name).mkdir()
        processes = sorted((stack.enter_context(running("env", "-C", name, build_program())) for name in "abc"), key=lambda process: process.pid)
        directories = [Path(f"/proc/{process.pid}/cwd").resolve() for process in processes]
        with debugging("--timeout", "0.1", "--attach", *(process.pid for process in processes)) as debug:
            debug("break handle_trigger")
            debug("focus 0")
            debug(f"break {ITERATION}")
            debug("watch trigger_count")
            debug("focus all")
            debug("continue")
            wait_for(lambda: debug.by_ranks("status", "state") == {"0": "stopped", "1-2": "running"})
            debug("focus 0")
            count = debug.values("iteration_count")
            debug.send(HANG_GDB)
            wait_for(Path("hung").exists)
            (directories[1] / "trigger").touch()
            assert "timed out" in debug.reply()["groups"][0]["error"] and "restarted" in debug.output()
            assert debug.values("iteration_count") == count
            assert debug.places("status") == {"0": at("main", SOURCE, "iteration"), "1": at("handle_trigger", SOURCE, "trigger"), "2": "running"}
            assert [point["kind"] for point in debug("points")["points"]] == ["break", "break"]
            debug("continue")
            wait_for(lambda: debug.values("iteration_count") not in (count, {"0": None}))
        (directories[0] / "trigger").touch()  # fatal if the watchpoint is left
        wait_for((directories[0] / "triggered").exists)
        for process, directory in zip(processes, directories):
            (directory / "done").touch()
            finish(process)


def test_sigterm_ends_a_script_whose_gdb_is_unresponsive():
    with running(build_program()) as process:
        with debugging("--attach", process.pid, status=128 + signal.SIGTERM) as debug:
            debug.send(HANG_GDB)
            wait_for(Path("hung").exists)
            debug.process.terminate()
            assert debug.reply()["groups"][0]["error"] == "interrupted"
        finish(process)


def test_offline_timeout_aborts_a_tracepoints_call():
    assay("debug", "--offline", "--timeout", "1", "-o", "report.txt", f"--trace-at={ITERATION},block_forever()", "--", build_program(), status=124)
    assert "the time-out has passed" in Path("report.txt").read_text()


def test_offline_sigterm_aborts_a_conditions_call():
    with subprocess.Popen([ASSAY, "debug", "--offline", "-o", "report.txt", f"--break-at={ITERATION} if block_forever()", "--", build_program()]) as process:
        wait_for(Path("blocked").exists)
        process.terminate()
        assert process.wait(timeout=60) == 124
    assert "Assay was told to end" in Path("report.txt").read_text()


@contextlib.contextmanager
def start_adapter():
    with subprocess.Popen([ASSAY, "debug", "--dap"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        sequence = itertools.count(1)

        def send_request(command, **arguments):
            number = next(sequence)
            body = json.dumps({"seq": number, "type": "request", "command": command, "arguments": arguments}).encode()
            process.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
            process.stdin.flush()
            return number

        def read_response(number):
            while True:
                size = int(process.stdout.readline().split()[1])
                message = json.loads(process.stdout.read(size + 2))
                if message.get("request_seq") == number:
                    return message

        yield send_request, read_response
    assert process.returncode == 0


@pytest.mark.parametrize("command", ["cancel", "disconnect"])
def test_editor_cancels_an_evaluation(command):
    with running(build_program()) as process:
        with start_adapter() as (send_request, read_response):
            assert read_response(send_request("initialize"))["body"]["supportsCancelRequest"]
            assert read_response(send_request("attach", pid=process.pid))["success"]
            evaluation = send_request("evaluate", expression="block_forever()")
            wait_for(Path("blocked").exists)
            cancellation = send_request(command, requestId=evaluation)
            assert read_response(evaluation)["message"] == "interrupted" and read_response(cancellation)["success"]
        finish(process)


SIGNAL_CASES = [(signal.SIGTERM, order) for order in itertools.permutations(range(3))] + [(signal.SIGHUP, (2, 1, 0)), (signal.SIGINT, (2, 1, 0))]


@pytest.mark.parametrize("signal_number, order", SIGNAL_CASES)
def test_signal_to_assay_agent_and_gdb_leaves_attached_processes_running(signal_number, order):
    with running(build_program()) as first, running(build_program()) as second:
        status = -signal.SIGHUP if signal_number == signal.SIGHUP else 128 + signal_number
        with debugging("--timeout", "0.05", "--attach", first.pid, second.pid, status=status) as debug:
            debug(f"break {ITERATION} if iteration_count < 0")
            debug("focus 1")
            debug("continue")
            pids = [debug.process.pid, *find_gdb_and_agent(first.pid)[::-1]]
            send_signal([pids[index] for index in order], signal_number)
            wait_for(lambda: all(map(has_exited, pids)))
        finish(first)
        finish(second)


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_signal_to_assay_agent_and_gdb_leaves_no_launched_process_stopped(signal_number):
    with debugging("--", build_program(), status=-signal.SIGHUP if signal_number == signal.SIGHUP else 128 + signal_number) as debug:
        pid = debug.pids()["0"]
        pids = [*find_gdb_and_agent(pid), debug.process.pid]
        send_signal(pids, signal_number)
        Path("done").touch()
        wait_for(lambda: all(map(has_exited, [pid, *pids])))


def test_new_script_output_survives_a_hangup():
    with debugging("-o", "log.json", "--", build_program(), status=-signal.SIGHUP) as debug:
        debug.send("info proc")
        wait_for(lambda: Path("log.json").exists() and Path("log.json").read_text().endswith("\n"))
        pid = int(json.loads(Path("log.json").read_text())["groups"][0]["output"].split()[1])
        pids = [pid, *find_gdb_and_agent(pid), debug.process.pid]
        debug.process.send_signal(signal.SIGHUP)
        Path("done").touch()
        wait_for(lambda: all(map(has_exited, pids)))
    assert json.loads(Path("log.json").read_text())["command"] == "info proc"


def test_process_stopped_before_attach_stays_stopped():
    with running(build_program()) as process:
        process.send_signal(signal.SIGSTOP)
        wait_for(lambda: status_of(process.pid, "State") == "T")
        with debugging("--attach", process.pid) as debug:
            assert debug.by_ranks("status", "state") == {"0": "stopped"}
        wait_for(lambda: (status_of(process.pid, "TracerPid"), status_of(process.pid, "State")) == ("0", "T"))


def test_killed_gdb_leaves_no_breakpoint_or_watchpoint():
    with running(build_program()) as process:
        with debugging("--timeout", "0.05", "--attach", process.pid) as debug:
            debug("break handle_trigger")
            debug("watch trigger_count")
            debug("continue")
            os.kill(find_gdb_and_agent(process.pid)[0], signal.SIGKILL)
            wait_for(lambda: debug.by_ranks("status", "state") == {"0": "lost"})
            Path("trigger").touch()
            wait_for(Path("triggered").exists)
        finish(process)


def test_killed_agent_keeps_the_output_of_launched_ranks():
    with debugging("--", build_program()) as debug:
        pid = debug.pids()["0"]
        os.kill(find_gdb_and_agent(pid)[1], signal.SIGKILL)
        wait_until_free(pid)
        Path("done").touch()
        wait_for(lambda: f"ready {pid}\ndone\n" in debug.output() and has_exited(pid))


def test_rank_killed_during_resume_stalls_no_other():
    """A hook in GDB kills rank 0 at the moment of its resume."""
    with running(build_program()) as first, running(build_program()) as second:
        with debugging("--attach", first.pid, second.pid) as debug:
            debug(f"break {ITERATION}")
            debug("continue")
            victim = debug.pids()["0"]
            debug(f"gdb python import os; gdb.events.cont.connect(lambda _: os.path.exists('/proc/{victim}') and os.kill({victim}, 9))")
            assert debug("continue")["groups"][-1]["state"] == "stopped"
            wait_for(lambda: debug.by_ranks("status", "state") == {"0": "exited", "1": "stopped"})
            assert debug.by_ranks("continue", "reason") == {"0": None, "1": "breakpoint"}


@pytest.mark.parametrize("uses_mpi", [False, True])
def test_resolved_breakpoint_is_hit_in_a_library_loaded_later(uses_mpi):
    source = "debug_loader.c"
    Path("libplugin.so").symlink_to(build(source, "-O0", "-DPLUGIN", "-shared", "-fPIC"))
    runpath = f"-Wl,--enable-new-dtags,-rpath,{Path.cwd()}"
    if uses_mpi:
        need_alone()
        command = [*MPIS["openmpi"].launcher, "-n", 2, mpi_program("openmpi", source, "-DUSES_MPI", runpath)]
    else:
        command = [build(source, "-O0", runpath)]
    ranks = "0-1" if uses_mpi else "0"
    with debugging("--", *command, prefix=ALONE if uses_mpi else (), env=MPIS["openmpi"].env) as debug:
        debug("break report_value")
        assert debug.places("continue") == {ranks: at("report_value", source, "program")}
        assert debug.places("continue") == {ranks: at("report_value", source, "plugin")}
        assert debug.by_ranks("continue", "exit_code") == {ranks: 0}


def test_outputs_are_private_and_replace_no_input():
    program = build("debug_bounds.f90", "-O0")
    script = f"break {line_of('debug_bounds.f90', 'allocated')}\ncontinue\n" + "".join(
        f"array --csv {name}\n" for name in ["small.csv small", "small.csv absent", "script small", f"{program} small"])
    Path("script").write_text(script)
    assay("debug", "--script", "script", "-o", "log", "--", program, umask=0)
    assay("debug", "--offline", "--", program, umask=0)
    assert {stat.S_IMODE(Path(name).stat().st_mode) for name in ("log", "small.csv", "debug_bounds.debug.html")} == {0o600}
    assert Path("small.csv").read_text() == "rank,position,value\n" + "".join(f"0,{index},7\n" for index in range(4))
    assert Path("log").read_text().count("would overwrite") == 2 and Path("script").read_text() == script
    assert "would overwrite" in complaint(assay("debug", "--offline", "-o", program, "--", program, status=125))


def test_failed_csv_write_keeps_the_earlier_file():
    Path("large.csv").write_text("earlier")
    with debugging("--", build("debug_bounds.f90", "-O0"), prefix=["env", "--ignore-signal=XFSZ", "prlimit", "--fsize=4000"]) as debug:
        debug.run_to("debug_bounds.f90", "allocated")
        assert "File too large" in debug("array --csv large.csv large(:, 1)")["error"]
    assert Path("large.csv").read_text() == "earlier"


def test_endless_script_line_is_rejected():
    assert "over the limit" in assay("debug", "--script", "/dev/zero", "--", build_program(), status=125).stderr


def test_endless_agent_message_drops_the_host():
    Path("remote").write_text("#!/bin/sh\ncat /dev/zero >&2 &\nexec cat /dev/zero\n")
    Path("remote").chmod(0o755)
    assert "over the size limit" in assay("stacks", "--remote-exec", "./remote", "--hosts", "mock", prefix=MEMORY_CAP).stderr
