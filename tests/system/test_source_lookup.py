"""A profile may name any local file as a source. Only files that the reader allows, or that its author had, are shown."""
import base64
import gzip
import os
import re
import shutil
import sqlite3
from pathlib import Path

import pytest
from harness import ASSAY, Report, assay, build, run
from kept import KEPT
from spools import wait_until_spooled
from stressing import Run

SECRET = "confidential-line"
PROGRAM = """#include <stdio.h>
#include <stdlib.h>
int main(int argc, char **argv)
{
    void *volatile block = malloc(8); // visible-line
    free(block);
    free(block);
    puts("ready");
    fflush(stdout);
    return argc > 1 && getchar() == 0;
}
"""


@pytest.fixture(autouse=True)
def enter_project_directory(monkeypatch):
    os.mkdir("project")
    os.mkdir("private")
    Path("private/secret.c").write_text(f"{SECRET}\n" * 200)
    monkeypatch.chdir("project")


def make_foreign_profile(source_path):
    shutil.copy(KEPT / "1/count.profile", "foreign.assay")
    with sqlite3.connect("foreign.assay") as database:
        database.execute("UPDATE files SET path = ?, text = NULL, built_ns = 0 WHERE NOT is_system", [str(source_path)])
    database.close()


def read_html_data(path):
    return gzip.decompress(base64.b64decode(max(re.findall(r"H4sI[\w+/=]+", Path(path).read_text()), key=len))).decode()


def collect_outputs(path, *options, **more):
    assay("html", "-o", "page.html", *options, path, **more)
    commands = [["report", "--lines"], ["report"], ["report", "--json"], ["export"], ["diff", "--json", path]]
    return [read_html_data("page.html"), *(assay(*command, *options, path, **more).stdout for command in commands)]


@pytest.mark.parametrize("name", ["{parent}/private/secret.c", "../private/secret.c", "link.c", "directory_link/secret.c", ".hidden/secret.c",
                                  "/proc/self/root{parent}/private/secret.c", "/proc/self/cwd/../private/secret.c"])
def test_file_outside_the_current_directory_is_not_shown(name):
    os.symlink("../private/secret.c", "link.c")
    os.symlink("../private", "directory_link")
    shutil.copytree("../private", ".hidden")
    os.mkdir("sources")
    make_foreign_profile(name.format(parent=Path.cwd().parent))
    for options in ([], ["--source-dir", "sources", "--map-source", "/elsewhere=sources"]):
        assert not [text for text in collect_outputs("foreign.assay", *options) if SECRET in text]
    assert Report("foreign.assay")["sources"][0]["state"] == "outside"


def test_allowed_directory_is_read():
    make_foreign_profile(Path.cwd().parent / "private/secret.c")
    assert SECRET in assay("report", "--source", "--source-dir", "../private", "foreign.assay").stdout
    assert SECRET in assay("report", "--source", "project/foreign.assay", cwd="..").stdout


def test_home_and_root_directories_allow_only_source_files():
    Path("passwords.txt").write_text(f"{SECRET}\n" * 200)
    make_foreign_profile(Path.cwd() / "passwords.txt")
    profile_path = Path.cwd() / "foreign.assay"
    for directory in (Path.cwd(), Path.cwd().parent, "/"):
        assert SECRET not in assay("report", profile_path, cwd=directory, env={"HOME": os.getcwd()}).stdout
    assert SECRET in assay("report", profile_path, env={"HOME": str(Path.cwd().parent)}).stdout


def test_no_source_profile_finds_unchanged_sources_by_hash():
    source = Path("../private/app.c")
    source.write_text(PROGRAM.replace("free(block);\n    free", "free"))
    run(["gcc", "-g", source.resolve(), "-o", "app"])
    assay("count", "-q", "--no-source", "-o", "run.assay", "./app")
    assert sqlite3.connect("run.assay").execute("SELECT count(text) FROM files").fetchone() == (0,)
    assert "visible-line" in assay("report", "--source", "run.assay").stdout
    source.write_text(source.read_text().replace("visible-line", "private-line"))
    assert Report("run.assay")["sources"][0]["state"] == "outside"


@pytest.mark.parametrize("command", ["merge", "report"])
def test_merge_of_a_foreign_spool_embeds_no_outside_file(command):
    Path("app.c").write_text(f'#line 1 "{Path.cwd().parent}/private/secret.c"\n' + PROGRAM)
    run(["gcc", "-g", "-w", "app.c", "-o", "app"])
    with Run([ASSAY, "heap", "-o", "run.assay", "./app", "wait"]) as recording:
        recording.await_line("ready\n")
        wait_until_spooled("main")
    result = assay(command, "run.assay.spool")
    assert SECRET not in result.stdout + result.stderr
    files = sqlite3.connect("run.assay").execute("SELECT state, text FROM files WHERE path LIKE '%secret.c'").fetchall()
    assert files == [("outside", None)]


def test_merge_reads_no_binary_that_the_spool_does_not_identify():
    program = build("stress.c")
    with Run([ASSAY, "profile", "-o", "run.assay", program, "pauses", 400, 100000]) as recording:
        recording.await_line("ready\n")
        wait_until_spooled("main")
    data = Path("run.assay.spool").read_bytes()
    Path("intact.assay.spool").write_bytes(data)
    assert Report("intact.assay.spool").function("main")
    path = os.fsencode(program) + b"\0"
    identity_bytes = 44  # from build_id_size to path, in struct spool_module
    *prefixes, rest = data.split(path)
    Path("run.assay.spool").write_bytes(b"".join(prefix[:-identity_bytes] + bytes(identity_bytes) + path for prefix in prefixes) + rest)
    assert "main" not in [row["name"] for row in Report("run.assay.spool")["functions"]]
