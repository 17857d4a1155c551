"""A damaged profile gives an error or an identical report, and a damaged spool never gives a complete run."""
import random
import resource
import shutil
import sqlite3
import subprocess
import zlib
from pathlib import Path

import pytest
from harness import ASSAY, Report, assay, build, complaint
from kept import KEPT

HEADER_BYTES = 100
RELEASED_PROFILE = KEPT / "1/job.profile"


@pytest.fixture(scope="module")
def profile_bytes(tmp_path_factory):
    path = tmp_path_factory.mktemp("damage") / "run.assay"
    assay("count", "-q", "-o", path, build("kept.c"), "work")
    return path.read_bytes()


def flip_bits(data, *bit_indexes):
    flipped = bytearray(data)
    for index in bit_indexes:
        flipped[index // 8] ^= 1 << index % 8
    return bytes(flipped)


def run_report(data):
    Path("input.assay").write_bytes(data)
    return subprocess.run([ASSAY, "report", "--json", "--tree", "input.assay"], capture_output=True, text=True, errors="replace", timeout=60)


def get_error(data):
    result = run_report(data)
    assert result.returncode == 1 and not result.stdout
    return complaint(result)


def test_every_bit_flip_is_detected(profile_bytes):
    generator = random.Random(14)
    nonzero_offsets = [offset for offset, byte in enumerate(profile_bytes) if byte]
    offsets = [*range(HEADER_BYTES), *generator.sample(range(len(profile_bytes)), 60), *generator.sample(nonzero_offsets, 120), len(profile_bytes) - 1]
    for offset in offsets:
        assert "damaged" in get_error(flip_bits(profile_bytes, 8 * offset + generator.randrange(8))), offset


def test_every_truncation_is_detected(profile_bytes):
    for size in [15, 16, 99, 100, *range(4096, len(profile_bytes), 8192), *random.Random(14).sample(range(16, len(profile_bytes)), 20), -1]:
        assert "cut short" in get_error(profile_bytes[:size]), size


def test_damage_cannot_disable_the_checksum(profile_bytes):
    name_bit = 8 * profile_bytes.index(b"work")
    for header_bits in ([8 * 27], [8 * 95], [8 * 27, 8 * 95], [8 * 96 + 6], [8 * 27, 8 * 95, 8 * 96 + 6]):
        assert "damaged" in get_error(flip_bits(profile_bytes, name_bit, *header_bits))
    damaged = flip_bits(profile_bytes, name_bit)
    for start, end in [(24, 28), (24, 60), (40, 44), (72, 100)]:
        assert "damaged" in get_error(damaged[:start] + bytes(end - start) + damaged[end:])


def test_checksum_is_as_documented(profile_bytes):
    assert profile_bytes[24:28] == profile_bytes[92:96] == b"CRC!"
    assert int.from_bytes(profile_bytes[40:44], "big") == zlib.crc32(profile_bytes[:40] + profile_bytes[44:])


@pytest.mark.parametrize("script", ["SELECT * FROM functions", "VACUUM", "CREATE INDEX names ON functions(name)",
                                    "UPDATE facts SET value = 'other' WHERE key = 'assay_version'"])
def test_profile_opens_after_use_by_sqlite(profile_bytes, script):
    expected = run_report(profile_bytes).stdout
    database = sqlite3.connect("input.assay")
    assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    database.executescript(script)
    database.close()
    assert expected and run_report(Path("input.assay").read_bytes()).stdout == expected


@pytest.mark.parametrize("text, offset", [(b"complete1", 2), (b"complete1", 8), (b"kindprofile", 5), (b"wall_ns", 1), (b"exact", 0), (b"found", 3)])
def test_released_profile_with_an_impossible_value_is_refused(text, offset):
    data = RELEASED_PROFILE.read_bytes()
    assert "damaged" in get_error(flip_bits(data, 8 * (data.rindex(text) + offset) + 1))


def test_released_profile_with_a_lost_row_is_refused():
    shutil.copy(RELEASED_PROFILE, "released.assay")
    page_number, = sqlite3.connect("released.assay").execute("SELECT rootpage FROM sqlite_master WHERE name = 'facts'").fetchone()
    data = bytearray(RELEASED_PROFILE.read_bytes())
    data[4096 * (page_number - 1) + 4] -= 1  # the page's cell count
    assert "table of facts" in get_error(data)
    assert Report("released.assay")["complete"]


@pytest.fixture(scope="module")
def spool_bytes(tmp_path_factory):
    """The spool of a whole run, which stays because the profile is over the file size limit."""
    path = tmp_path_factory.mktemp("spool") / "run.assay"
    assay("profile", "-q", "--interval", "10", "-o", path, build("kept.c"), "work", status=125,
          preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (60000, 60000)))
    return path.with_suffix(".assay.spool").read_bytes()


def is_merged_as_complete(data):
    Path("input.assay").unlink(missing_ok=True)
    Path("input.assay.spool").write_bytes(data)
    result = subprocess.run([ASSAY, "merge", "-q", "input.assay.spool"], capture_output=True, timeout=60)
    assert result.returncode in (0, 1)
    return result.returncode == 0 and sqlite3.connect("input.assay").execute("SELECT value FROM facts WHERE key = 'complete'").fetchone() == ("1",)


def test_damaged_spool_is_never_complete(spool_bytes):
    assert is_merged_as_complete(spool_bytes)
    generator = random.Random(14)
    bit_count = 8 * len(spool_bytes)
    for index in [*generator.sample(range(bit_count), 40), *range(bit_count - 8 * 64, bit_count, 27)]:
        assert not is_merged_as_complete(flip_bits(spool_bytes, index)), index
    for size in [len(spool_bytes) - 1, len(spool_bytes) - 24, *generator.sample(range(len(spool_bytes)), 10)]:
        assert not is_merged_as_complete(spool_bytes[:size]), size
    assert not is_merged_as_complete(flip_bits(spool_bytes, 8 * spool_bytes.index(b"sampled_from")))
    assert any("spool is damaged" in note for note in Report("input.assay")["notes"])


def test_merge_never_writes_over_its_spool(spool_bytes):
    Path("input.assay.spool").write_bytes(spool_bytes)
    result = assay("merge", "-q", "-o", "input.assay.spool", "input.assay", status=1)
    assert "would overwrite" in result.stderr and Path("input.assay.spool").read_bytes() == spool_bytes
