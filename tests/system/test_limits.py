"""The limits of docs/limits.md. Past one, input is refused; below them, the worst input costs little. Caps enforce both."""
import gzip
import itertools
import json
import resource
import shutil
import sqlite3
from pathlib import Path

import pytest
from harness import ASSAY, assay, complaint
from kept import KEPT, packed, zstd

IS_SANITIZED = b"__asan_init" in Path(ASSAY).read_bytes()
# Each of these takes under a second. Quadratic work would take minutes.
CPU_SECONDS = 60 if IS_SANITIZED else 15
MEMORY_BYTES = 400 << 20
DEPTH = 65536
VIEWS = [["report", "--functions", "--lines", "--tree", "--threads"], ["report", "--json", "--tree"], ["html"], ["export"], ["diff", "input"]]


def caps():
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    resource.setrlimit(resource.RLIMIT_STACK, (8 << 20, 8 << 20))
    if not IS_SANITIZED:  # which reserves terabytes
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))


def refusal(*arguments, status=1):
    return complaint(assay(*arguments or ("report", "input"), status=status, preexec_fn=caps))


def show(views=VIEWS[:1]):
    for view in views:
        assay(*view, "-o", "output", "input", preexec_fn=caps)


def edit(script, *values, kind="sampled"):
    shutil.copy(KEPT / "1" / f"{kind}.profile", "input")
    with sqlite3.connect("input") as file:
        file.execute(script, values) if values else file.executescript(script)
    file.close()


def swollen(size):
    """A zstd frame of zeros, which states its size."""
    block = 128 << 10
    return b"\x28\xb5\x2f\xfd\xa0" + size.to_bytes(4, "little") + b"".join(
        (block << 3 | 2 | (at + block == size)).to_bytes(3, "little") + b"\0" for at in range(0, size, block))


def chain(count):
    return packed([-1, *range(count)], [-1] + [0] * count, [-1] * (count + 1), [0] * (count + 1))


def numbers(count):
    return f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"


def test_a_profile_that_unpacks_too_far_is_refused():
    edit("UPDATE nodes SET rows = ?", swollen(2 << 30))
    assert "limit of 2048 times its size" in refusal()
    # Few bytes, but many rows.
    edit("UPDATE threads SET traffic = ?", zstd("compress", b"\x80\x80\x80\x04" + bytes(9 << 23)))
    assert "limit of 2048 times its size" in refusal()
    edit("UPDATE files SET text = ?", swollen(33 << 20))
    assert "table of files" in refusal()


def test_a_profiles_own_sql_is_never_run():
    forever = "WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n) SELECT i AS id, 'a' AS text FROM n"
    edit(f"DROP TABLE notes; CREATE VIEW notes AS {forever}")
    assert "table of notes" in refusal()
    edit(f"""DROP TABLE notes; CREATE TABLE notes(id INTEGER PRIMARY KEY); {numbers(1000)} INSERT INTO notes SELECT i - 1 FROM n;
             ALTER TABLE notes ADD text AS (substr(hex(zeroblob(100000000 + id)), 1, 1))""")
    assert "table of notes" in refusal()
    edit(f"CREATE VIEW mine AS {forever}; CREATE INDEX names ON functions(name); CREATE TRIGGER t AFTER INSERT ON notes BEGIN {forever}; END")
    assert assay("report", "--json", "input").stdout == assay("report", "--json", KEPT / "1/sampled.profile").stdout
    edit(f"""PRAGMA writable_schema = ON;
             {numbers(100000)} INSERT INTO sqlite_master SELECT 'view', 'v' || i, 'v' || i, 0, 'CREATE VIEW v' || i || ' AS SELECT 1' FROM n""")
    assert "list of tables" in refusal()


@pytest.mark.parametrize("table, row, words", [("facts", "i, 1", "16384 facts"), ("metrics", "i, 'count', 'exact', 0", "table of")])
def test_too_many_rows_are_refused(table, row, words):
    edit(f"{numbers(20000)} INSERT INTO {table} SELECT NULL, {row} FROM n")
    assert words in refusal()


def test_the_deepest_stack_is_shown_and_a_deeper_one_is_refused():
    Path("input").write_text(";".join(f"f{i}" for i in range(DEPTH)) + " 5\n")
    show([*VIEWS, ["export", "--format", "pprof"], ["export", "--format", "folded"]])
    Path("input").write_text("f;" * DEPTH + "f 5\n")
    assert "line 1: the stack is over the limit of 65536 frames" in refusal()
    edit("UPDATE nodes SET rows = ?", chain(DEPTH), kind="crashed")
    show()
    edit("UPDATE nodes SET rows = ?", chain(DEPTH + 1), kind="crashed")
    assert "limit of 65536 frames" in refusal()


def test_text_that_unpacks_too_far_is_refused():
    Path("input").write_bytes(gzip.compress(b"a;b 1\n") + gzip.compress((b" " * 9999 + b"\n") * 1000) * 10000)
    assert "limit of 500 times its size" in refusal()


def calls(pairs, total=""):
    return f"events: Ir\n{total}" + "".join(f"fn=f{a}\n1 1\ncfn=f{b}\ncalls=1 1\n2 {cost}\n" for a, b, cost in pairs)


def colliding(count):
    """Names that GLib's and Java's string hashes cannot tell apart."""
    return map("".join, itertools.product(["az", "bY"], repeat=count))


WORST = {
    "chain": lambda: calls((i, i + 1, 50000 - i) for i in range(50000)),
    "cycle": lambda: calls((i, (i + 1) % 50000, 10 ** 9) for i in range(50000)),
    # There are 2 to the 40th paths, the total makes each seem to matter, and each ends in a function with many callees.
    "paths": lambda: calls([*((a, b, 2 ** 50) for a in range(80) for b in (a // 2 * 2 + 2, a // 2 * 2 + 3)), *((80, 100 + i, 1) for i in range(20000))],
                           "summary: 1\nfn=f81\n1 4000000000000000000\n"),
    "parts": lambda: "".join(f"part: {i}\ncmd: a{i}\nevents: Ir\nfn=f{i % 7}\n{i} 1\ntotals: 1\n" for i in range(100000)),
    "names": lambda: "".join(f"main;{name} 1\n" for name in colliding(17)),
}


@pytest.mark.parametrize("name", WORST)
def test_the_worst_imports_cost_little(name):
    Path("input").write_text(WORST[name]())
    show([VIEWS[0], *[["diff", "input"], ["export", "--format", "pprof"]] * (name == "names")])


def test_host_lists_and_suppressions_are_bounded():
    for hosts, words in [("n[0-4000000000]", "over 16384 hosts"), ("n" + "[1,1,1,1,1,1,1,1,1,1,1,1]" * 8, "over 524288 names"),
                         ("n" + "[1]" * 30000, "not a host's name"), ("n[99999999999]", "bad range")]:
        # The last name is a bad one, so that no list here can be accepted.
        assert words in refusal("stacks", "--hosts", hosts + ",$", "nothing")
    for text, words in [("leak:f\n" * 10001, "line 10001: there are over 10000"), ("leak:" + "f" * 20000, "limit of 16000 bytes")]:
        Path("input").write_text(text)
        assert words in refusal("heap", "--suppressions", "input", "--", "true", status=125)


@pytest.mark.parametrize("arguments, status", [
    (["heap", "--suppressions", "/dev/zero", "true"], 125), (["memory", "--machine", "/dev/zero", "true"], 125),
    (["stacks", "--node-list", "/dev/zero"], 1), (["stat", "--from", "/dev/zero"], 1)])
def test_endless_file_of_an_option_is_refused(arguments, status):
    assert "limit of 16 MB" in refusal(*arguments, status=status)


def test_profile_that_names_one_source_many_times_is_bounded():
    Path("large.c").write_bytes(bytes(16 << 20))
    edit(f"{numbers(5000)} INSERT INTO files SELECT NULL, 'large.c', 0, 'unread', 0, NULL FROM n")
    show()


def test_a_wide_set_chooses_without_being_expanded():
    edit("UPDATE facts SET value = 4000000000 WHERE key = 'ranks'; UPDATE ranks SET number = 4000000000 WHERE id = 1", kind="job")
    show(VIEWS + [["report", "--mpi", "--balance"]])
    report = json.loads(assay("report", "--json", "--ranks", "0-4000000000", "input", preexec_fn=caps).stdout)
    assert {thread["rank"] for thread in report["threads"]} == {0, 4000000000}
    assert "--ranks" in refusal("report", "--ranks", "0-5000000000", "input", status=2)


def test_deep_json_is_refused():
    Path("input").write_text('{"a":' + "[" * 1000000)
    assert "depth" in refusal("memory", "--machine", "input", "--", "true", status=125)


def test_an_endless_request_of_an_editor():
    with open("/dev/zero") as endless:
        assert "limit of 16 MB" in complaint(assay("debug", "--dap", stdin=endless, status=125, preexec_fn=caps))
