"""Prepares a program's directory and runs the program, natively or under a recorder."""
import contextlib
import hashlib
import os
import random
import re
import resource
import shlex
import shutil
import signal
import socket
import string
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

WORKLOADS = Path(__file__).resolve().parent / "workloads"
CONDA_ROOT = WORKLOADS.parents[2] / "build-programs"
TIMEOUT_S = int(os.environ.get("TIMEOUT_S", 180))


@dataclass
class Result:
    status: int
    output: bytes
    stderr: str
    user_cpu_s: float


def generate_words():
    """Returns about 2 MB of text: 300,000 lines of one word each."""
    generator = random.Random(1)
    vocabulary = ["".join(generator.choices(string.ascii_lowercase, k=generator.randint(2, 10))) for _ in range(20000)]
    return "".join(word + "\n" for word in generator.choices(vocabulary, k=300000))


def install_conda_packages(packages):
    """Returns the prefix of an environment that has the space-separated `packages`. It is named after the first."""
    prefix = CONDA_ROOT / packages.split()[0]
    marker = prefix / "installed-packages"
    if not marker.exists() or marker.read_text() != packages:
        shutil.rmtree(prefix, ignore_errors=True)
        subprocess.run(["micromamba", "create", "-q", "-y", "-p", prefix, "--override-channels", "-c", "conda-forge", *packages.split()], check=True)
        marker.write_text(packages)
    return prefix


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for_listener(port, process):
    """Returns the pid of the process in the session of `process` that listens on `port`; of several, the one whose parent does not."""
    deadline = time.monotonic() + TIMEOUT_S
    while process.poll() is None and time.monotonic() < deadline:
        sockets = subprocess.check_output(["ss", "--listening", "--tcp", "--processes", f"src 127.0.0.1:{port}"], text=True)
        for pid in (pids := re.findall(r"pid=(\d+)", sockets)):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                _, parent_pid, _, session_id = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[:4]
                if int(session_id) == process.pid and parent_pid not in pids:
                    return pid
        time.sleep(0.05)
    raise AssertionError(f"nothing listens on port {port}; the server's exit status is {process.returncode}")


class Workspace:
    """A directory with the workloads and the results of the program's `setup`."""

    def __init__(self, program, directory, words):
        self.program, self.directory, self.port = program, directory, find_free_port()
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(directory), "TMPDIR": str(directory), "LANG": "C.UTF-8", "PORT": str(self.port)}
        if program.conda:
            prefix = install_conda_packages(program.conda)
            self.environment.update(PREFIX=str(prefix), PATH=f"{prefix}/bin:{prefix}/sbin:{os.environ['PATH']}")
        shutil.copytree(WORKLOADS, directory, dirs_exist_ok=True)
        (directory / "words.txt").write_text(words)
        setup = self.run_script(program.setup)
        assert setup.returncode == 0, setup.stderr.decode()

    def run_script(self, script):
        return subprocess.run(["bash", "-ec", script], cwd=self.directory, env=self.environment, stdin=subprocess.DEVNULL,
                              capture_output=True, timeout=TIMEOUT_S)

    def run_program(self, *prefix):
        """Runs the command after `prefix`. A server's output is that of its client, which also shuts it down."""
        program = self.program
        command = shlex.split(program.command.replace("$PORT", str(self.port)).replace("$PREFIX", self.environment.get("PREFIX", "")))
        with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile("w+", errors="replace") as stderr:
            process = subprocess.Popen([*shlex.split(program.wrapper), *prefix, *command], cwd=self.directory, env=self.environment, stdin=subprocess.DEVNULL,
                                       stdout=stdout, stderr=stderr, start_new_session=True)
            try:
                if program.client:
                    client = self.run_script(f"SERVER_PID={wait_for_listener(self.port, process)}; {program.client}")
                    assert client.returncode == 0, client.stderr.decode()
                start_cpu_s = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
                process.wait(TIMEOUT_S)
            finally:
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)
                    process.wait()
            stdout.seek(0)
            stderr.seek(0)
            result = Result(process.returncode, stdout.read(), stderr.read(), resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - start_cpu_s)
        if program.client:
            result.output = client.stdout
        if program.output_file and (path := self.directory / program.output_file).exists():
            result.output += path.read_bytes()
            path.unlink()
        if len(result.output) > 2000:
            result.output = result.output[:1000] + b"... SHA-256 " + hashlib.sha256(result.output).hexdigest().encode()
        return result
