"""Text from a profile stays text, in a terminal and in a spreadsheet."""
import csv
import re
import shutil
import sqlite3
from pathlib import Path

import pytest
from harness import assay
from kept import KEPT

CONTROLS = "\x1b]0;title\x07\r\x08\x9b2J\n=1+1"
TEXT_COLUMNS = [("functions", "name"), ("files", "path"), ("modules", "path"), ("compilers", "name"), ("notes", "text"), ("threads", "name"),
                ("hosts", "name"), ("ranks", "command"), ("heap_errors", "function"), ("heap_processes", "program")]
VIEWS = [["report"], ["report", "--functions", "--lines", "--tree", "--threads", "--source"], ["report", "--json"], ["report", "--csv"],
         ["export"], ["export", "--format", "folded"], ["diff", KEPT / "1/{kind}.profile"]]


def find_controls(text):
    return re.findall(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]|^=", text, re.MULTILINE)


def run_view(*arguments):
    """Through a file, since a pipe in text mode would turn a carriage return into a newline."""
    assay(*arguments, "-o", "output", "input")
    return Path("output").read_bytes().decode()


@pytest.mark.parametrize("kind", ["job", "heap", "memory", "crashed"])
def test_no_output_has_control_characters(kind):
    shutil.copy(KEPT / f"1/{kind}.profile", "input")
    with sqlite3.connect("input") as database:
        for table, column in TEXT_COLUMNS:
            database.execute(f"UPDATE {table} SET {column} = {column} || ? WHERE {column} NOT LIKE '[%'", [CONTROLS])
        database.execute("UPDATE facts SET value = value || ? WHERE key IN ('command', 'host', 'D1')", [CONTROLS])
        database.execute("UPDATE metrics SET name = name || ? WHERE name IN ('Dr', 'page_faults')", [CONTROLS])
    database.close()
    for view in VIEWS + [["report", "--mpi", "--balance"]] * (kind == "job"):
        assert find_controls(run_view(*(str(argument).format(kind=kind) for argument in view))) == [], view


def test_csv_keys_are_escaped():
    Path("input").write_text('events: Ir a\x1b[2J,=cmd|"x" b;=1+1\ncmd:  @run;=2+2\nfn=main\n1 5 6 7\n')
    text = run_view("report", "--csv")
    rows = dict(csv.reader(text.splitlines()))
    assert rows['totals.a?[2J,=cmd|"x"'] == "6" and rows["totals.instructions"] == "5" and "\ntotals.instructions,5\n" in text
    for delimiter in ",;":
        cells = [cell for row in csv.reader(text.splitlines(), delimiter=delimiter) for cell in row]
        assert not [cell for cell in cells if cell.lstrip().startswith(("=", "@", "+"))]
