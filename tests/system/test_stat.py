"""assay stat: counting a run, reading other tools' counts, and the arithmetic."""
import json
import random
from pathlib import Path

import pytest
from counters import HYBRID, ICE_LAKE, need_perf_events, opened, processor
from harness import assay, build, complaint, run
from pytest import approx

TEXT = """
 Performance counter stats for './app 1' (3 runs):

          2,500.25 msec task-clock:u              #    0.998 CPUs utilized            ( +-  1.50% )
             1,204      page-faults:u             #    0.482 K/sec
     7,500,000,000      cycles:u                  #    3.000 GHz                      ( +-  0.20% )  (80.00%)
     3,000,000,000      instructions:u            #    0.40  insn per cycle
                                                  #    0.10  stalled cycles per insn  (50.00%)
   <not supported>      LLC-loads:u

       2.505000000 seconds time elapsed
"""
EVENTS = {"task-clock": 2500.25, "page-faults": 1204, "cycles": 7500000000, "instructions": 3000000000}
VTUNE = """\
Hardware Event Type  Hardware Event Count
CPU_CLK_UNHALTED.THREAD 38,904,000,000
MEM_TRANS_RETIRED.LOAD_LATENCY_GT_4 403,612,108
Total_Latency_MEM_TRANS_RETIRED.LOAD_LATENCY_GT_4 4,158,524,752
"""


def read(text, *options):
    Path("counts").write_bytes(text.encode())
    done = assay("stat", "--json", *options, "--from", "counts")
    return {**json.loads(done.stdout), "warning": done.stderr, "text": assay("stat", *options, "--from", "counts").stdout}


def listed(counts, *options):
    return read("".join(f"{count} {name}\n" for name, count in counts.items()), *options)


def counted(*arguments, **more):
    assay("stat", "--json", "-o", "stat.json", *arguments, **more)
    return json.loads(Path("stat.json").read_text())


def in_locale(thousands, fraction):
    return TEXT.translate({ord(","): thousands, ord("."): fraction})


@pytest.mark.parametrize("text", [
    TEXT, in_locale("", "."), in_locale(".", ","), in_locale(" ", ","), in_locale("\u202f", ","), in_locale("\u2019", "."),
    "\ufeff" + TEXT.replace("\n", "\r\n"), TEXT.replace("(80.00%)", "\x1b[31m(80.00%)\x1b[0m"),
    "\n".join(" ".join(line.split()) for line in in_locale("\xa0", ",").splitlines()), "It printed 12 lines:\n" + TEXT + "Why so slow?\n",
], ids=["en", "C", "de", "fr", "narrow", "ch", "windows", "colours", "pasted", "prose"])
def test_text_in_any_locale(text):
    found = read(text)
    assert (found["events"], found["cpi"], found["runs"], found["elapsed_s"], found["warning"]) == (EVENTS, 2.5, 3, 2.505, "")
    details = found["event_details"]
    assert [details[name]["running_share"] for name in ("page-faults", "cycles", "instructions")] == [1, 0.8, 0.5]
    assert details["task-clock"]["spread"] == 0.015 and not details["LLC-loads"]["counted"] and found["ghz"] == approx(3, rel=0.001)


@pytest.mark.parametrize("text", [
    "30,,cycles,1000,100.00,,\n12,,instructions,1000,100.00,0.40,insn per cycle\n",
    "1.000000001;CPU0;10;;cycles;9;100,00;;\n1.000000001;CPU1;5;;cycles;9;100,00;;\n2.000000001;CPU0;15;;cycles;9;100,00;;\n"
    "2.000000001;CPU0;12;;instructions;9;100,00;;\n",
    "# time core cpus counts events\n1.000000001 S0-C0 2 10 cycles\n1.000000001 S0-C1 2 20 cycles\n2.000000001 S0-C0 2 12 instructions\n",
    "1.000000001 10 cycles\n2.000000001 20 cycles\n2.000000001 12 instructions\n Performance counter stats for 'a':\n30 cycles\n",
    "20 cycles:u\n10 cycles:k\n12 instructions\n9 instructions:u\n",
    "30 cycles (50.00%)\n12 instructions\n30 cycles (50.00%)\n",
    '{"cpu" : "0", "counter-value" : "10,000000", "unit" : "", "event" : "cycles", "pcnt-running" : 100,00}\n'
    '{"counter-value": "20.000000", "cpu": "1", "event": "cycles", "unit": ""}\n'
    '{"cpu" : "0", "counter-value" : "12.000000", "unit" : "", "event" : "instructions"}\n',
    '{"interval" : 1.1, "counter-value" : "10", "unit" : "", "event" : "cycles"}\n'
    '{"interval" : 2.1, "counter-value" : "20", "unit" : "", "event" : "cycles"}\n'
    '{"interval" : 2.1, "counter-value" : "12", "unit" : "", "event" : "instructions"}\n',
    "40 cpu_core/cycles/ (50.00%)\n20 cpu_atom/cycles/ (50.00%)\n12 cpu_core/instructions/\n<not counted> cpu_atom/instructions/ (0.00%)\n",
    "40 cpu_core/cycles:u/ (25.00%)\n20 cpu_atom/cycles:u/ (25.00%)\n12 instructions:u\n",
    "cycles: 30\ninstructions = 12\n",
], ids=["csv", "intervals", "cores", "summary", "modes", "groups", "json", "json-intervals", "hybrid", "hybrid-shared", "list"])
def test_rows_are_summed_once(text):
    assert read(text)["events"] == {"cycles": 30, "instructions": 12}


def test_perfs_own_output():
    need_perf_events()
    if run(["sh", "-c", "perf stat true 2>/dev/null; echo $?"]).stdout != "0\n":
        pytest.skip("there is no perf")
    for options in ([], ["-x", ","], ["-x", ";", "-r", "2"], ["-I", "100"]):
        done = run(["perf", "stat", "-e", "page-faults,task-clock", *options, build("events.c")])
        assert read(done.stderr)["events"]["page-faults"] == approx(int(done.stdout.split()[0]), rel=0.5)


@pytest.mark.parametrize("text, cause", [
    ("", "no counts"), ("2.500 msec task-clock\n", "line 1: nothing in the file tells"), ("1" * 30 + " cycles\n", "too large"),
    (TEXT + TEXT, "a second run"),
], ids=["empty", "ambiguous", "large", "twice"])
def test_a_file_that_cannot_be_trusted(text, cause):
    assert cause in complaint(assay("stat", "--from", "-", input=text, status=1))


def test_a_count_that_is_not_understood_is_not_dropped_in_silence():
    assert "line 2 is left out" in read("12 instructions\n30 more cycles or so\n")["warning"]
    assert "line 2 is left out, since its event" in read("30 cycles\n31 cycles\n")["warning"]


def test_damaged_files_never_crash():
    chance = random.Random(1)
    for _ in range(60):
        data = bytearray((TEXT + VTUNE).encode())
        for _ in range(12):
            data[chance.randrange(len(data))] = chance.choice(b"0,. \n\0\xff/:%<")
        Path("counts").write_bytes(data)
        done = run(["sh", "-c", '"$TESTED_ASSAY" stat --json --from counts; echo $?'])
        assert done.stdout.endswith(("0\n", "1\n")) and all(line.startswith("assay: ") for line in done.stderr.splitlines())


def test_misses_give_a_range_inside_the_run():
    found = listed({"cycles": 1234063672432, "instructions": 572761379098, "LLC-load-misses": 6030530728})
    assert found["cpi"] == approx(2.15, abs=0.005) and found["lost_cycles"]["method"] == "modelled"
    assert 0 < found["lost_cycles"]["low"] < found["lost_cycles"]["high"] < 1234063672432
    assert all(words in found["text"] for words in ("exceeds the run's", "RAM 300 cycles", "cycle_activity.stalls_l1d_miss"))
    few = {"cycles": 10**9, "L1-dcache-load-misses": 6000, "LLC-loads": 3000, "LLC-load-misses": 1000}
    assert listed(few)["lost_cycles"]["high"] == 3000 * 9 + 2000 * 45 + 1000 * 295
    assert listed({**few, "stalled-cycles-backend": 50000})["lost_cycles"]["high"] == 50000


def test_cache_misses_may_be_of_any_level():
    lost = listed({"cycles": 10**9, "cache-references": 10**8, "cache-misses": 3000})["lost_cycles"]
    assert (lost["low"], lost["high"]) == (3000 * 9 / 30, 3000 * 295)


def test_stall_events_give_the_loss():
    stalls = {"cycles": 1000, "cycle_activity.stalls_l2_miss": 500, "cycle_activity.stalls_l3_miss": 400}
    found = listed({**stalls, "cycle_activity.stalls_l1d_miss": 550, "LLC-load-misses": 900})
    assert found["lost_cycles"] == {"low": 550, "high": 550, "method": "stall events"} and "advice" not in found
    assert found["stall_shares"] == approx({"L2": 0.05, "L3": 0.1, "RAM": 0.4}) and "40% for RAM" in found["text"]
    assert listed({**stalls, "cycle_activity.stalls_mem_any": 600})["lost_cycles"] == {"low": 500, "high": 600, "method": "stall events"}


@pytest.mark.parametrize("counts", [
    {"slots": 6000, "topdown-mem-bound": 1800},
    {"slots": 5000, "topdown-be-bound": 2500, "topdown-retiring": 1250, "cycle_activity.stalls_mem_any": 280, "cycle_activity.stalls_total": 380,
     "exe_activity.bound_on_stores": 20, "exe_activity.1_ports_util": 80, "exe_activity.2_ports_util": 80},
    {"slots": 6000, "de_no_dispatch_per_slot.backend_stalls": 3600, "ex_no_retire.load_not_complete": 250, "ex_no_retire.not_complete": 500},
], ids=["sapphire-rapids", "ice-lake", "zen"])
def test_top_down(counts):
    found = listed({"cycles": 1000, **counts})
    assert found["memory_bound"] == approx(0.3) and found["lost_cycles"]["high"] == 300


def test_amds_top_down_without_the_cores_width():
    found = listed({"cycles": 1000, "de_no_dispatch_per_slot.backend_stalls": 4800, "ex_no_retire.load_not_complete": 250,
                    "ex_no_retire.not_complete": 500})
    assert found["lost_cycles"] == {"low": 300, "high": 400, "method": "stall events"}


def test_vtunes_latencies():
    found = read(VTUNE, "--ghz", "2.4")
    assert [found["cpu_s"], found["load_latency_cycles"], found["load_s"]] == approx([16.21, 10.3, 1.733], rel=0.001)
    assert "10.7%" in found["text"] and "--ghz" in read(VTUNE)["text"]
    more = read(VTUNE + "Total_Latency_MEM_UOPS_RETIRED.ALL_LOADS_PS 429,400,644,100\n", "--ghz", "2,4 GHz")
    assert "179 s, and yet fit in 16.2 s" in more["text"] and more["lost_cycles"] == found["lost_cycles"]


def test_explanations_and_wrong_usage():
    assert "in cycles of the core's clock" in assay("stat", "--explain", "cpu_clk_unhalted.thread").stdout
    assert "CPI is under 1 because" in listed({"cycles": 10, "instructions": 30})["text"]
    assert "cannot explain" in complaint(assay("stat", "--explain", "bogus", status=1))
    for arguments in ([], ["--from", "a", "--explain", "b"], ["--from", "a", "--ghz", "fast"]):
        complaint(assay("stat", *arguments, status=2))
    assert "no event 'bogus'" in complaint(assay("stat", "-e", "bogus", "--", "touch", "ran", status=125)) and not Path("ran").exists()


def test_a_run_keeps_its_streams_and_status_and_happens_once():
    done = assay("stat", "--", "sh", "-c", "cat; echo >>runs; exit 3", input="in\n", status=3)
    assert done.stdout == "in\n" and "task-clock" in done.stderr and Path("runs").read_text() == "\n"
    assert assay("stat", "-q", "--", "sh", "-c", "kill -TERM $$", status=143).stderr == ""
    assert "not found" in complaint(assay("stat", "--", "no-such-program", status=127))


def test_counts_cover_children_and_repeats():
    done = assay("stat", "--json", "-o", "stat.json", "-r", "2", "-e", "task-clock,page-faults:u", "--", "sh", "-c", f"{build('events.c')}; true")
    found, faults = json.loads(Path("stat.json").read_text()), [int(line) for line in done.stdout.split()]
    assert found["runs"] == len(faults) == 2 and found["events"]["page-faults"] == approx(sum(faults) / 2, abs=1000)
    assert found["cpu_s"] == approx(1.2, rel=0.25) and "spread" in found["event_details"]["task-clock"]


def test_without_counters_it_says_why():
    found = counted("--", "true", **processor({}, MOCK_DENIES="1"))
    assert "the kernel sees none" in found["no_counters"] and found["events"]["page-faults"] > 10 and "cpi" not in found


def test_where_perf_events_are_denied_the_kernels_accounts_stand_in():
    found = counted("--", build("shapes.c"), "deep", **processor(ICE_LAKE, MOCK_DENIES="1"))
    assert "seccomp" in found["no_counters"] or "paranoid" in found["no_counters"]
    assert found["events"]["task-clock"] == approx(300, rel=0.2) and "cpu-migrations" not in found["events"]


def test_the_usual_events_of_an_intel_core():
    found = counted("--", "true", **processor(ICE_LAKE, LIBPFM_FORCE_PMU="icx"))
    assert found["cpi"] == approx(found["events"]["cycles"] / found["events"]["page-faults"], rel=0.1) and "memory_bound" in found
    # Intel's codes for STALLS_L1D_MISS, and for slots, which lead the top-down events.
    assert {(0, 0, 0, 0), (3, 0x10002, 0, 0), (4, 0xc000ca3, 0, 0), (4, 0x400, 0, 0), (4, 0x8300, 0, 1)} <= set(opened())


def test_events_by_code_and_on_each_type_of_core():
    found = counted("-e", "cycles,r1c2", "-e", "cpu_core/event=0xa3,umask=6,cmask=6,edge/,mem-loads", "--", "true", **processor(HYBRID))
    assert [row[:3] for row in opened()] == [(0, 4 << 32, 0), (0, 10 << 32, 0), (4, 0x1c2, 0), (10, 0x1c2, 0), (4, 0x60406a3, 0), (4, 0x1cd, 3)]
    assert any("several types of core" in text for text in found["explanations"])
